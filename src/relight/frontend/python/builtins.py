"""Python's built-in functions. Each is compiled by a function that has its signature."""

from __future__ import annotations

import ast
import functools
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from relight.frontend.python import (
    attributes,
    calls,
    closures,
    conditions,
    constants,
    construction,
    containers,
    expressions,
    iteration,
    methods,
    operators,
    prelude,
    protocols,
    reductions,
    subscripts,
    tensors,
    text,
    type_tests,
)
from relight.frontend.python.bounds import is_function, is_numeric, item_types
from relight.frontend.python.flow import Label
from relight.frontend.python.sources import MISSING
from relight.ir import kinds
from relight.ir.graph import Value
from relight.types.python import (
    CLASS,
    NESTED,
    RANGE,
    ExceptionType,
    FrozenSetType,
    IteratorType,
    SetType,
    StaticType,
    VarTupleType,
)
from relight.types.structural import (
    ANY,
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    NEVER,
    NONE,
    STR,
    TENSOR,
    DictType,
    ListType,
    TupleType,
    Type,
    alternatives,
    union,
)
from relight.values.instances import InstanceType

if TYPE_CHECKING:
    from relight.frontend.python.compiler import Compiler

    Source = Value | iteration.Items

Handler = Callable[..., Value | None]
Typed = TypeVar("Typed", bound=Handler)
Form = Callable[["Compiler", ast.Call], Value]

_HANDLERS: dict[Any, tuple[Handler, str]] = {}
# How a handler takes its arguments: as its signature says, with an iterable first, as one
# `Arguments` (with or without an iterable), or as syntax.
VALUES, CONSUMER, RAW, RAW_CONSUMER, SYNTAX = "values", "consumer", "raw", "raw consumer", "syntax"


def handles(*functions: Any, style: str = VALUES) -> Callable[[Typed], Typed]:
    def register(handler: Typed) -> Typed:
        _HANDLERS.update(dict.fromkeys(functions, (handler, style)))
        return handler

    return register


def _find(target: Any) -> tuple[Handler | None, str]:
    return _HANDLERS.get(target, (None, "")) if isinstance(target, Hashable) else (None, "")


def special_form(target: Any) -> Form | None:
    handler, style = _find(target)
    return handler if style == SYNTAX else None  # type: ignore[return-value]


def consumes(target: Any, node: ast.Call) -> bool:
    style = _find(target)[1]
    return style == CONSUMER or (style == RAW_CONSUMER and len(node.args) == 1)


def call(c: Compiler, target: Any, args: calls.Arguments) -> Value | None:
    """None if `target` is no built-in."""
    handler, style = _find(target)
    if not handler:
        return None
    name = getattr(target, "__name__", str(target))
    if style == SYNTAX:
        raise c.unsupported(f"`{name}` as a value")
    if style in (RAW, RAW_CONSUMER):
        return handler(c, args) or c.constant(None)
    return calls.call_handler(c, name, handler, args)


def _splitting(handler: Handler) -> Handler:
    """For a handler that wants its first argument to be of one type, or else a number."""

    @functools.wraps(handler)
    def split(c: Compiler, *args: Value, **keywords: Value) -> Value | None:
        if args and c.must_split(args[0]) and not is_numeric(args[0].type):
            return c.split(args[0], lambda one: handler(c, one, *args[1:], **keywords))
        return handler(c, *args, **keywords)

    return split


def _number(c: Compiler, value: Value, result: Type, *specials: str) -> Value:
    name = f"__{result}__"
    for special in (name, *specials):
        if attributes.has_special(value.type, special):
            return _number(c, calls.call_method(c, value, special, calls.Arguments()), result)
    value = operators.plain(c, value)
    if value.type is result:
        return value
    if value.type is TENSOR:
        if result is FLOAT:
            return c.op("aten::Float", value)
        value = c.op("aten::item", value)
    elif (value.type, result) == (INT, FLOAT):
        return (
            c.constant(float(value.constant)) if value.is_constant else c.op("aten::Float", value)
        )
    elif not (is_numeric(value.type) or value.type is STR) or value.type is COMPLEX:
        raise c.error(f"a `{value.type}` cannot be converted to `{result}`")
    return c.op(f"py::{result}", value, result=result)


@handles(int)
@_splitting
def _int(c: Compiler, value: Value | None = None, /, base: Value | None = None) -> Value:
    if value and base:
        digits = containers.as_type(c, value, STR, "what `int` reads in a base")
        return c.op("py::int", digits, containers.as_index(c, base), result=INT)
    return _number(c, value or c.constant(0), INT, "__index__")


@handles(float)
@_splitting
def _float(c: Compiler, value: Value | None = None, /) -> Value:
    return _number(c, value or c.constant(0.0), FLOAT, "__index__")


@handles(complex)
def _complex(c: Compiler, real: Value | None = None, imag: Value | None = None) -> Value:
    parts = [operators.plain(c, each) for each in (real or c.constant(0), imag) if each]
    given = [p if is_numeric(p.type) or p.type is STR else _number(c, p, FLOAT) for p in parts]
    return c.op("py::complex", *given, result=COMPLEX)


@handles(bool)
def _bool(c: Compiler, value: Value | None = None, /) -> Value:
    return conditions.truth(c, value or c.constant(False))


@handles(str)
def _str(c: Compiler, object: Value | None = None) -> Value:
    return text.convert(c, object or c.constant(""), "str")


handles(repr)(lambda c, value, /: text.convert(c, value, "repr"))
handles(ascii)(lambda c, value, /: text.convert(c, value, "ascii"))
handles(len)(lambda c, value, /: containers.length(c, value))
handles(abs)(lambda c, value, /: operators.unary(c, abs, value))
handles(id)(lambda c, value, /: c.op("py::id", value))
handles(chr)(lambda c, code, /: c.op("py::chr", containers.as_index(c, code)))
handles(ord)(lambda c, one, /: c.op("py::ord", containers.as_type(c, one, STR, "what `ord` takes")))
handles(print, style=RAW)(lambda c, args: text.print_(c, args))
handles(isinstance)(lambda c, value, classes, /: type_tests.isinstance_(c, value, classes))
handles(issubclass)(lambda c, class_, classes, /: type_tests.issubclass_(c, class_, classes))
handles(object.__new__)(lambda c, class_, /: construction.allocate_only(c, class_))
for _function in (bin, oct, hex):
    handles(_function)(
        functools.partial(
            lambda name, c, n, /: c.op(f"aten::{name}", containers.as_index(c, n)),
            _function.__name__,
        )
    )
for _extreme in (min, max):
    handles(_extreme, style=RAW_CONSUMER)(
        functools.partial(lambda *args: reductions.extreme(*args), _extreme.__name__)
    )
handles(any, style=CONSUMER)(lambda c, iterable, /: reductions.quantify(True, c, iterable))
handles(all, style=CONSUMER)(lambda c, iterable, /: reductions.quantify(False, c, iterable))
handles(sum, style=CONSUMER)(
    lambda c, iterable, /, start=None: reductions.total(c, iterable, start)
)


@handles(sorted, style=CONSUMER)
def _sorted(
    c: Compiler, iterable: Source, /, *, key: Value | None = None, reverse: Value | None = None
) -> Value:
    result = containers.collect(c, ListType, iteration.as_items(iterable))
    reductions.sort(c, result, key, reverse)
    return result


@handles(format)
def _format(c: Compiler, value: Value, spec: Value | None = None, /) -> Value:
    return text.formatted(c, value, containers.as_type(c, spec or c.constant(""), STR, "a format"))


@handles(hash)
def _hash(c: Compiler, value: Value, /) -> Value:
    return c.op("py::hash", protocols.as_key(c, value, NEVER, compares=False))


@handles(round)
@_splitting
def _round(c: Compiler, number: Value, ndigits: Value | None = None) -> Value:
    if ndigits and c.must_split(ndigits):
        return c.split(ndigits, lambda one: _round(c, number, one))
    digits = [ndigits] if ndigits and ndigits.type is not NONE else []
    if attributes.has_special(number.type, "__round__"):
        return calls.call_method(c, number, "__round__", calls.Arguments(digits))
    number = operators.plain(c, number)
    if not is_numeric(number.type) or number.type is COMPLEX:
        raise c.error(f"`round` cannot take a `{number.type}`")
    result = union(
        INT if part is BOOL or not digits else part for part in alternatives(number.type)
    )
    return c.op(
        "py::round", number, *(containers.as_index(c, each) for each in digits), result=result
    )


@handles(divmod)
def _divmod(c: Compiler, a: Value, b: Value, /) -> Value:
    if attributes.has_special(a.type, "__divmod__"):
        return calls.call_method(c, a, "__divmod__", calls.Arguments([b]))
    a, b = operators.plain(c, a), operators.plain(c, b)
    if not all(is_numeric(each.type) and each.type is not COMPLEX for each in (a, b)):
        raise c.error(f"`divmod` cannot take a `{a.type}` and a `{b.type}`")
    pairs = ((x, y) for x in alternatives(a.type) for y in alternatives(b.type))
    part = union(FLOAT if FLOAT in pair else INT for pair in pairs)
    return c.op("py::divmod", a, b, result=TupleType(part, part))


@handles(pow)
def _pow(c: Compiler, base: Value, exp: Value, mod: Value | None = None) -> Value:
    if mod is None or mod.type is NONE:
        return operators.binary(c, ast.Pow, base, exp)
    return c.op("py::modular_pow", *(containers.as_index(c, each) for each in (base, exp, mod)))


@handles(range)
def _range(c: Compiler, *bounds: Value) -> Value:
    return c.op("py::range", *iteration.range_bounds(c, bounds), result=RANGE)


@handles(slice)
def _slice(
    c: Compiler, first: Value, stop: Value | None = None, step: Value | None = None, /
) -> Value:
    none = c.constant(None)
    return subscripts.key_value(
        c, subscripts.Bounds(first if stop else none, stop or first, step or none)
    )


def _items(given: Source | None) -> iteration.Items:
    return iteration.as_items(given) if given else iteration.Unrolled(())


handles(list, style=CONSUMER)(
    lambda c, given=None, /: containers.collect(c, ListType, _items(given))
)
handles(set, style=CONSUMER)(lambda c, given=None, /: containers.collect(c, SetType, _items(given)))


@handles(frozenset, style=CONSUMER)
def _frozenset(c: Compiler, given: Source | None = None, /) -> Value:
    members = containers.collect(c, SetType, _items(given))
    return c.op("py::frozenset", members, result=FrozenSetType(*members.type.parts))


@handles(tuple, style=CONSUMER)
def _tuple(c: Compiler, given: Source | None = None, /) -> Value:
    items = _items(given)
    if not given:
        return c.make_tuple(())
    if isinstance(items, iteration.Elements) and isinstance(items.value.type, TupleType):
        return c.make_tuple(containers.elements(c, items.value))
    return containers.frozen(c, containers.collect(c, ListType, items))


@handles(dict, style=RAW_CONSUMER)
def _dict(c: Compiler, args: calls.Arguments) -> Value:
    if len(args.positional) > 1 or args.rest:
        raise c.error("`dict` takes one positional argument at most")
    result = containers.Collector(c, DictType)
    result.add_all(_items(args.items or next(iter(args.positional), None)))
    for name, value in args.keywords.items():
        result.add(c.constant(name), value)
    result.add_all(_items(args.mapping))
    return result.finish()


@handles(dict.fromkeys, style=CONSUMER)
def _from_keys(c: Compiler, keys: Source, value: Value | None = None, /) -> Value:
    result = containers.Collector(c, DictType)
    _items(keys).each(c, lambda key: result.add(key, value or c.constant(None)), ())
    return result.finish()


@handles(OrderedDict, style=RAW_CONSUMER)
def _ordered_dict(c: Compiler, args: calls.Arguments) -> Value:
    entries = _dict(c, args)
    return c.op("py::OrderedDict", entries, result=entries.type)


@handles(iter)
def _iter(c: Compiler, source: Value, sentinel: Value | None = None, /) -> Value:
    if sentinel:
        return calls.call_prelude(c, prelude.until, source, sentinel)
    if attributes.has_special(source.type, "__iter__"):
        return calls.call_method(c, source, "__iter__", calls.Arguments())
    return iteration.iterator(c, source)


@handles(next)
@_splitting
def _next(c: Compiler, source: Value, default: Value | None = None, /) -> Value:
    if attributes.has_special(source.type, "__next__"):
        if default:
            return calls.call_prelude(c, prelude.next_or, source, default)
        return calls.call_method(c, source, "__next__", calls.Arguments())
    if not isinstance(source.type, IteratorType):
        raise c.error(
            f"`next` takes an iterator, not a `{source.type}`", "make one with `iter(...)`"
        )
    root, done, finished = c.block, Label(), Label()
    c.reach(done, lambda: iteration.advance(c, source, finished))
    if end := c.take(finished):
        c.resume(end)
        c.reach(done, lambda: default or c.fail(StopIteration, None))
    result = c.land(done, root)
    assert result
    return result


def iterators(c: Compiler, sources: tuple[Value, ...]) -> list[Value]:
    result = []
    for position, source in enumerate(sources):
        with c.variant(position):
            result.append(iteration.iterator(c, source))
    return result


def derived(c: Compiler, name: str, inputs: list[Value], item: Type) -> Value:
    """An iterator over others, whose items are as lenient as theirs."""
    result = c.op(name, *inputs, result=IteratorType(item))
    if not c.lenient.isdisjoint(inputs):
        c.lenient.add(result)
    return result


@handles(enumerate)
def _enumerate(c: Compiler, iterable: Value, start: Value | None = None) -> Value:
    source, first = iteration.iterator(c, iterable), containers.as_index(c, start or c.constant(0))
    return derived(c, "py::enumerate", [source, first], TupleType(INT, *source.type.parts))


@handles(zip, style=RAW)
def _zip(c: Compiler, args: calls.Arguments) -> Value:
    if args.keywords.keys() - {"strict"} or args.mapping:
        raise c.error("`zip` takes only the keyword `strict`")
    is_strict = conditions.truth(c, args.keywords.get("strict", c.constant(False)))
    if not args.rest:
        sources = iterators(c, tuple(args.positional))
        return derived(
            c, "py::zip", [is_strict, *sources], TupleType(*(s.type.parts[0] for s in sources))
        )
    rows = containers.Collector(c, ListType, "rows")
    iteration.Elements(calls.positional_list(c, args)).each(
        c, lambda row: rows.add(iteration.iterator(c, row)), ()
    )
    listed = rows.finish()
    c.lenient.add(listed)
    item = c.facts.unify(part for each in alternatives(listed.type.parts[0]) for part in each.parts)
    return derived(c, "py::zip_rows", [is_strict, listed], VarTupleType(item))


@handles(reversed)
@_splitting
def _reversed(c: Compiler, source: Value, /) -> Value:
    source = containers.unnested(c, source)
    type_ = source.type
    if attributes.has_special(type_, "__reversed__"):
        return calls.call_method(c, source, "__reversed__", calls.Arguments())
    if type_ is TENSOR:
        return calls.call_method(c, source, "flip", calls.Arguments([c.constant(0)]))
    if attributes.has_special(type_, "__getitem__"):
        return calls.call_prelude(c, prelude.count_down, source, containers.length(c, source))
    if isinstance(type_, StaticType):
        source = containers.readable_list(c, source)
    held = item_types(source.type)
    if held is None or isinstance(type_, (IteratorType, SetType, FrozenSetType)):
        raise c.error(f"a `{type_}` cannot be reversed")
    return derived(c, "py::reversed", [source], c.facts.unify(held))


@handles(map)
def _map(c: Compiler, function: Value, first: Value, /, *others: Value) -> Value:
    rows = _zip(c, calls.Arguments([first, *others]))
    return calls.call_prelude(c, prelude.starmap, function, rows)


handles(filter)(
    lambda c, function, source, /: calls.call_prelude(
        c, prelude.keep, function, iteration.iterator(c, source)
    )
)


@handles(callable)
def _callable(c: Compiler, value: Value, /) -> Value:
    return type_tests.having(
        c, value, lambda part: is_function(part) or attributes.has_special(part, "__call__")
    )


@handles(type)
def type_of(c: Compiler, value: Value, /) -> Value:
    if c.must_split(value):
        return c.split(value, lambda one: type_of(c, one))
    if isinstance(value.type, ExceptionType) or value.type in (NESTED, ANY):
        return c.op("py::class_of", value, result=CLASS)
    return constants.from_python(c, type_tests.class_of(value.type))


def _attribute_name(c: Compiler, name: Value) -> str:
    if not (name.is_constant and name.type is STR):
        raise c.unsupported("an attribute whose name is known only at run time", "use a dict")
    return str(name.constant)


def _has(c: Compiler, type_: Type, name: str) -> bool:
    if isinstance(type_, InstanceType) and c.program.classes.has_attribute(type_, name):
        return True
    if type_ is TENSOR:
        return name in tensors.PROPERTIES or tensors.has_method(name)
    holder = type_.value if isinstance(type_, StaticType) else methods.python_class(type_)
    found = getattr(holder, name, MISSING)
    is_own = name in getattr(type_, "fields", ()) or name in getattr(type_, "slots", ())
    return (is_own and not isinstance(type_, InstanceType)) or (
        found is not MISSING and type(found).__name__ != "member_descriptor"
    )


@handles(hasattr)
def _hasattr(c: Compiler, value: Value, name: Value, /) -> Value:
    written, type_ = _attribute_name(c, name), value.type
    if type_ is ANY:
        raise c.error("an `Any` has no known attributes", "tell its type first, with `isinstance`")
    if isinstance(type_, ExceptionType):
        return c.op("py::apply", c.static(hasattr), value, name, result=BOOL)
    unsure = [
        p
        for p in alternatives(type_)
        if isinstance(p, InstanceType) and c.program.classes.may_be_unset(p, written)
    ]
    if (
        isinstance(type_, InstanceType)
        and (unsure or value is c.constructed)
        and not hasattr(type_.original, written)
    ):
        if c.program.classes.has_attribute(type_, written):
            held = c.program.classes.attribute_type(type_, written)
            return c.op("py::is_set", c.emit(kinds.GET_ATTR, [value], [held], written).output)
    elif unsure and not isinstance(type_, InstanceType):
        return c.split(value, lambda one: _hasattr(c, one, name))
    return type_tests.having(c, value, lambda part: _has(c, part, written))


@handles(getattr)
def _getattr(c: Compiler, value: Value, name: Value, default: Value | None = None, /) -> Value:
    written = _attribute_name(c, name)
    if not default:
        return attributes.attribute(c, value, written)
    if c.must_split(value):
        return c.split(value, lambda one: _getattr(c, one, name, default))
    is_there = _hasattr(c, value, name)
    return c.choose(is_there, lambda: attributes.attribute(c, value, written), lambda: default)


@handles(setattr)
def _setattr(c: Compiler, owner: Value, name: Value, value: Value, /) -> None:
    attributes.set_attribute(c, owner, _attribute_name(c, name), value)


@handles(object.__setattr__)
def _force_attribute(c: Compiler, owner: Value, name: Value, value: Value, /) -> None:
    attributes.set_attribute(c, owner, _attribute_name(c, name), value, is_forced=True)


@handles(super, style=SYNTAX)
def _super(c: Compiler, node: ast.Call) -> Value:
    if len(node.args) == 2:
        class_, instance = (expressions.value(c, each) for each in node.args)
        after = subscripts.static_object(c, class_)
    else:
        after = c.definition.lookup("__class__")
        if node.args or after is MISSING or not c.names.parameters:
            raise c.error("`super()` is only for methods")
        instance = closures.read(c, c.names.parameters[0])
    type_ = c.program.classes.record("super", ["self"], [instance.type], attributes.Super(after))
    return c.emit(kinds.TUPLE_CONSTRUCT, [instance], [type_]).output
