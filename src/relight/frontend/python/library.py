"""What compiles from Python's standard library, from `relight` and from `torch.jit`."""

from __future__ import annotations

import ast
import bisect
import cmath
import copy
import dataclasses
import functools
import heapq
import itertools
import math
import operator
import typing
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from relight.frontend import markers
from relight.frontend.forking import close_graph
from relight.frontend.python import (
    assignments,
    attributes,
    calls,
    comparisons,
    conditions,
    constants,
    containers,
    declarations,
    expressions,
    iteration,
    methods,
    operators,
    overloads,
    prelude,
    protocols,
    reductions,
    subscripts,
    type_tests,
)
from relight.frontend.python.bounds import DTYPE, MUTABLE, is_numeric, user_class
from relight.frontend.python.builtins import CONSUMER, RAW, SYNTAX, derived, handles, iterators
from relight.frontend.python.flow import PathEnded
from relight.frontend.python.torch_names import CONSTANTS, TORCH
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Graph, Value
from relight.ops import table
from relight.ops.python.numbers import CMATH, MATH
from relight.types.python import NESTED, SIZE, VarTupleType
from relight.types.structural import (
    INT,
    NEVER,
    NONE,
    STR,
    TENSOR,
    DictType,
    FutureType,
    ListType,
    TupleType,
    Type,
    alternatives,
)

if TYPE_CHECKING:
    from relight.frontend.python.compiler import Compiler

    Source = Value | iteration.Items

JIT = TORCH.jit


def _numbers(c: Compiler, name: str, values: Value) -> Value:
    """A sequence that holds only numbers."""
    items = containers.readable_list(c, values)
    if not is_numeric(items.type.parts[0]) and items.type.parts[0] is not NESTED:
        raise c.error(f"`{name}` takes numbers, not `{items.type.parts[0]}`")
    return items


def _math(module: str, name: str, c: Compiler, args: calls.Arguments) -> Value:
    title, operator_name = f"{module}.{name}", f"py::{module}_{name}"
    schemas = [each.schema for each in table.overloads(operator_name)]
    if len(args.positional) == 1 and attributes.has_special(args.positional[0].type, f"__{name}__"):
        return calls.call_method(c, args.positional[0], f"__{name}__", calls.Arguments())
    if not schemas[0].is_variadic:
        return overloads.emit_call(c, title, schemas, args)
    if args.keywords or args.mapping:
        raise c.error(f"`{title}` takes no keywords")
    if name in ("dist", "fsum"):
        return c.op(operator_name, *(_numbers(c, title, each) for each in args.positional))
    if args.rest:
        spread = c.static(_spread), c.static(table.overloads(operator_name)[0].function, name)
        return c.op(
            "py::apply",
            *spread,
            _numbers(c, title, calls.positional_list(c, args)),
            result=schemas[0].result,
        )
    given = [operators.plain(c, each) for each in args.positional]
    if not all(is_numeric(each.type) for each in given):
        raise c.error(f"`{title}` takes numbers, not ({args})")
    return c.op(operator_name, *given)


def _spread(function: Callable[..., Any], values: list[Any]) -> Any:
    return function(*values)


for _module, _names in ((math, MATH), (cmath, CMATH)):
    for _name in _names:
        handles(getattr(_module, _name), style=RAW)(
            functools.partial(_math, _module.__name__, _name)
        )
handles(math.prod, style=CONSUMER)(
    lambda c, iterable, /, *, start=None: reductions.product(c, iterable, start=start)
)
handles(math.fsum, style=CONSUMER)(
    lambda c, iterable, /: _math(
        "math",
        "fsum",
        c,
        calls.Arguments([containers.collect(c, ListType, iteration.as_items(iterable))]),
    )
)

for _kind, _operator in operators.BINARY.items():
    handles(getattr(operator, f"__{_operator.name}__"))(
        functools.partial(lambda kind, c, a, b, /: operators.binary(c, kind, a, b), _kind)
    )
for _kind, (_name, _, _) in comparisons.RELATIONS.items():
    handles(getattr(operator, _name))(
        functools.partial(lambda kind, c, a, b, /: comparisons.relation(c, kind, a, b), _kind)
    )
handles(operator.neg)(lambda c, a, /: operators.unary(c, ast.USub, a))
handles(operator.not_)(lambda c, a, /: c.negated(conditions.truth(c, a)))
handles(operator.index)(lambda c, a, /: containers.as_index(c, a))
handles(operator.getitem)(lambda c, a, key, /: subscripts.get_item(c, a, key))

for _function, _body in (
    (functools.reduce, prelude.reduce),
    (functools.partial, prelude.partial),
    (operator.itemgetter, prelude.itemgetter),
    (itertools.chain, prelude.chain),
    (itertools.chain.from_iterable, prelude.flatten),
    (functools.wraps, prelude.wraps),
    (itertools.count, prelude.count),
    (itertools.accumulate, prelude.accumulate),
    (itertools.starmap, prelude.starmap),
    (itertools.takewhile, prelude.takewhile),
    (itertools.dropwhile, prelude.dropwhile),
    (TORCH.no_grad, prelude.no_grad),
    (TORCH.inference_mode, prelude.no_grad),
    (TORCH.enable_grad, prelude.enable_grad),
    (TORCH.set_grad_enabled, prelude.set_grad_enabled),
    (TORCH._assert, prelude.check),
):
    handles(_function, style=RAW)(
        functools.partial(lambda body, c, args: calls.call_function(c, body, args), _body)
    )


@handles(operator.attrgetter)
def _attribute_getter(c: Compiler, *names: Value) -> Value:
    paths = [str(name.constant) if name.is_constant else "" for name in names]
    if not paths or not all(part.isidentifier() for path in paths for part in path.split(".")):
        raise c.unsupported("`attrgetter` of anything but names that are spelled out")
    return c.static(_getter_of(tuple(paths)), "attrgetter")


@functools.cache
def _getter_of(paths: tuple[str, ...]) -> Callable[..., Any]:
    def compile(c: Compiler, owner: Value, /) -> Value:
        step = functools.partial(attributes.attribute, c)
        found = [functools.reduce(step, path.split("."), owner) for path in paths]
        return found[0] if len(found) == 1 else c.make_tuple(found)

    getter = operator.attrgetter(*paths)
    handles(getter)(compile)
    return getter


def _from_library(c: Compiler, function: Any, inputs: list[Value], item: Type) -> Value:
    return derived(c, "py::apply", [c.static(function), *inputs], item)


def _row(count: Value | None, item: Type) -> Type:
    is_short = count and count.is_constant and count.type is INT and 0 <= count.constant <= 16
    return TupleType(*[item] * count.constant) if count and is_short else VarTupleType(item)


@handles(itertools.islice)
def _islice(c: Compiler, iterable: Value, /, *bounds: Value) -> Value:
    source = iteration.iterator(c, iterable)
    limits = [subscripts.as_bound(c, each) for each in bounds]
    return _from_library(c, itertools.islice, [source, *limits], source.type.parts[0])


@handles(itertools.repeat)
def _repeat(c: Compiler, object: Value, times: Value | None = None) -> Value:
    count = [containers.as_index(c, times)] if times else []
    return _from_library(c, itertools.repeat, [object, *count], object.type)


@handles(itertools.cycle)
def _cycle(c: Compiler, iterable: Value, /) -> Value:
    source = iteration.iterator(c, iterable)
    return _from_library(c, itertools.cycle, [source], source.type.parts[0])


@handles(itertools.pairwise)
def _pairwise(c: Compiler, iterable: Value, /) -> Value:
    source = iteration.iterator(c, iterable)
    return _from_library(c, itertools.pairwise, [source], TupleType(*source.type.parts * 2))


@handles(itertools.product)
def _product(c: Compiler, *iterables: Value, repeat: Value | None = None) -> Value:
    sources, times = iterators(c, iterables), containers.as_index(c, repeat or c.constant(1))
    items = [source.type.parts[0] for source in sources]
    row = _row(times, NEVER)
    row = (
        TupleType(*items * len(row.parts))
        if isinstance(row, TupleType)
        else VarTupleType(c.facts.unify(items))
    )
    return _from_library(c, _cartesian, [times, *sources], row)


def _cartesian(repeat: int, *sources: Any) -> Any:
    return itertools.product(*sources, repeat=repeat)


def _selections(function: Any, c: Compiler, iterable: Value, r: Value | None = None) -> Value:
    source, size = iteration.iterator(c, iterable), [containers.as_index(c, r)] if r else []
    return _from_library(c, function, [source, *size], _row(r, source.type.parts[0]))


for _function in (
    itertools.combinations,
    itertools.combinations_with_replacement,
    itertools.permutations,
):
    handles(_function)(functools.partial(_selections, _function))


@handles(itertools.zip_longest)
def _zip_longest(c: Compiler, *iterables: Value, fillvalue: Value | None = None) -> Value:
    sources, filler = iterators(c, iterables), fillvalue or c.constant(None)
    row = TupleType(*(c.facts.unify([*source.type.parts, filler.type]) for source in sources))
    return _from_library(c, _padded, [filler, *sources], row)


def _padded(filler: Any, *sources: Any) -> Any:
    return itertools.zip_longest(*sources, fillvalue=filler)


def _on_ordered_list(function: Any, c: Compiler, items: Value, /, *given: Value) -> Value:
    """The functions of `heapq` and `bisect`, which compare items by `<`."""
    name = function.__name__
    if not isinstance(items.type, ListType) or TENSOR in items.type.walk():
        raise c.error(f"`{name}` takes a list that holds no tensors, not a `{items.type}`")
    if given and not name.startswith("bisect"):
        declarations.stored(c, items.type, 0, given[0])
    held = items.type.element
    protocols.require_comparison(
        c, held, c.facts.unify([held, *(each.type for each in given[:1])]), "lt"
    )
    result = (
        INT if name.startswith("bisect") else held if name.endswith(("pop", "replace")) else NONE
    )
    bounds = [containers.as_index(c, each) for each in given[1:]]
    c.doubt("[")
    c.program.changed.add(items.type)
    return containers.item_of(
        c, items, c.op("py::apply", c.static(function), items, *given[:1], *bounds, result=result)
    )


for _function in (
    *(heapq.heappush, heapq.heappop, heapq.heapify, heapq.heappushpop, heapq.heapreplace),
    *(bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right),
):
    handles(_function)(functools.partial(_on_ordered_list, _function))


def _copy(is_deep: bool, c: Compiler, x: Value) -> Value:
    if c.must_split(x):
        return c.split(x, lambda one: _copy(is_deep, c, one))
    special = "__deepcopy__" if is_deep else "__copy__"
    if not is_deep and attributes.has_special(x.type, special):
        return calls.call_method(c, x, special, calls.Arguments())
    holds_objects = is_deep and any(map(user_class, x.type.walk()))
    for owner in c.program.classes.instance_types.values() if holds_objects else [x.type]:
        found = (
            attributes.member_of(owner, name) for name in (special, "__getstate__", "__reduce__")
        )
        if any(each[1].__module__ != "dataclasses" for each in found if each):
            raise c.unsupported(f"copying where `{owner}` has its own way of being copied")
    if x.type is TENSOR and not is_deep:
        return c.op("aten::detach", x)
    result = c.fresh(x.type.with_parts(x.type.parts)) if isinstance(x.type, MUTABLE) else x.type
    return c.op("py::copy_of", x, c.constant(is_deep), result=result)


handles(copy.copy)(functools.partial(_copy, False))
handles(copy.deepcopy)(functools.partial(_copy, True))


def _dataclass_of(c: Compiler, name: str, instance: Value) -> Any:
    class_ = user_class(instance.type)
    if not dataclasses.is_dataclass(class_):
        raise c.error(f"`{name}` takes an instance of a dataclass, not a `{instance.type}`")
    return class_


@handles(dataclasses.replace)
def _replace(c: Compiler, instance: Value, /, **changes: Value) -> Value:
    if c.must_split(instance):
        return c.split(instance, lambda one: _replace(c, one, **changes))
    class_ = _dataclass_of(c, "replace", instance)
    kept = [f.name for f in dataclasses.fields(class_) if f.init and f.name not in changes]
    fields = {name: attributes.attribute(c, instance, name) for name in kept}
    return calls.call_static(c, class_, calls.Arguments((), fields | changes))


def _fields(name: str, c: Compiler, instance: Value) -> Value:
    """`asdict` or `astuple`, which go into dataclasses and copy the rest."""
    entries = []
    for field in dataclasses.fields(_dataclass_of(c, name, instance)):
        with c.variant(field.name):
            value = attributes.attribute(c, instance, field.name)
            nested = [
                part for part in value.type.walk() if dataclasses.is_dataclass(user_class(part))
            ]
            if nested and (nested != [value.type] or value.type == instance.type):
                raise c.unsupported(f"`{name}` of a field that is a `{value.type}`")
            entries += [
                c.constant(field.name),
                _fields(name, c, value) if nested else _copy(True, c, value),
            ]
    return containers.new_dict(c, entries) if name == "asdict" else c.make_tuple(entries[1::2])


handles(dataclasses.asdict)(functools.partial(_fields, "asdict"))
handles(dataclasses.astuple)(functools.partial(_fields, "astuple"))


@handles(warnings.warn)
def _warn(
    c: Compiler, message: Value, category: Value | None = None, stacklevel: Value | None = None
) -> None:
    text = containers.as_type(c, message, STR, "a warning")
    c.op("py::warn", text, category or c.static(UserWarning))


@handles(str.maketrans)
def _maketrans(c: Compiler, *given: Value) -> Value:
    held = (
        given[0].type.parts[1] if len(given) == 1 and isinstance(given[0].type, DictType) else INT
    )
    return c.op("py::maketrans", *given, result=DictType(INT, c.facts.unify([held, NONE])))


def _two_arguments(c: Compiler, node: ast.Call) -> list[ast.expr]:
    if len(node.args) != 2 or node.keywords:
        raise c.error(f"`{ast.unparse(node.func)}` takes a type and a value")
    return node.args


@handles(markers.annotate, JIT.annotate, style=SYNTAX)
def _annotate(c: Compiler, node: ast.Call) -> Value:
    annotation, given = _two_arguments(c, node)
    if c.definition.is_library:
        return expressions.value(c, given)
    return assignments.annotated_value(
        c, given, c.annotations.read(annotation), "the annotated value"
    )


@handles(typing.cast, style=SYNTAX)
def _cast(c: Compiler, node: ast.Call) -> Value:
    """It checks nothing in Python, so what it rules out fails only if it turns up."""
    value = expressions.value(c, _two_arguments(c, node)[1])
    value = c.emit(kinds.CAST, [value], [value.type]).output if c.must_split(value) else value
    c.lenient.update([value] * (not value.is_constant))
    return value


@handles(JIT._unwrap_optional)
def _unwrap(c: Compiler, value: Value, /) -> Value:
    c.fail_if(
        comparisons.identical(c, value, c.constant(None)),
        AssertionError,
        "Unwrapping null optional",
    )
    return c.reachable(
        c.cast(value, c.facts.unify(p for p in alternatives(value.type) if p is not NONE))
    )


handles(markers.is_scripting, JIT.is_scripting)(lambda c: c.constant(True))
handles(markers.isinstance, JIT.isinstance)(type_tests.isinstance_)
handles(markers.wait, JIT.wait, JIT._wait)(methods.wait)
handles(TORCH.is_tensor)(lambda c, obj: type_tests.is_instance(c, obj, [TORCH.Tensor]))
handles(TORCH.get_default_dtype)(lambda c: constants.from_python(c, CONSTANTS["float32"]))
handles(
    *(
        JIT.is_tracing,
        TORCH.compiler.is_compiling,
        TORCH.onnx.is_in_onnx_export,
        TORCH.cuda.is_available,
    ),
    *(
        getattr(home, f"{mark}has_torch_function{form}")
        for home, mark in ((TORCH, "_"), (TORCH._C, "_"), (TORCH.overrides, ""))
        for form in ("", "_unary", "_variadic")
    ),
    style=RAW,
)(lambda c, args: c.constant(False))


def _limits(name: str, c: Compiler, type: Value | None = None) -> Value:
    dtype = type or constants.from_python(c, CONSTANTS["float32"])
    dtype = c.op("py::dtype_of_code", dtype, result=DTYPE) if dtype.type is INT else dtype
    dtype = containers.as_type(c, dtype, DTYPE, f"what `{name}` takes")
    return c.emit(
        kinds.TUPLE_CONSTRUCT, [dtype], [c.program.classes.record(name, ["of"], [DTYPE], name)]
    ).output


handles(TORCH.finfo)(functools.partial(_limits, "finfo"))
handles(TORCH.iinfo)(functools.partial(_limits, "iinfo"))


@handles(TORCH.Size, style=CONSUMER)
def _size(c: Compiler, sizes: Source | None = None, /) -> Value:
    result = containers.Collector(c, ListType)
    if sizes:
        iteration.as_items(sizes).each(c, lambda size: result.add(containers.as_index(c, size)), ())
    return containers.frozen(c, result.finish(), SIZE)


@handles(markers.fork, JIT.fork, JIT._fork, style=RAW)
def _fork(c: Compiler, args: calls.Arguments) -> Value:
    if not args.positional:
        raise c.error("`fork` needs a function to call")
    (callee, *rest), graph, scope = args.positional, Graph(), c.scope.copy()
    try:
        with c.inside(graph):
            try:
                result = calls.call(c, callee, dataclasses.replace(args, positional=rest))
            except PathEnded:
                result = c.uninitialized(NEVER)
        graph.add_return(result)
    finally:
        captured = close_graph(graph)
    c.scope = scope
    c.doubt()
    node = c.emit(kinds.FORK, captured, [FutureType(result.type)])
    node.attributes.set("Subgraph", Kind.GRAPH, graph)
    return node.output
