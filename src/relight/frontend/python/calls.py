"""Compiles calls."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from relight.frontend.markers import modifier_of
from relight.frontend.python import (
    assignments,
    attributes,
    binding,
    builtins,
    closures,
    conditions,
    constants,
    construction,
    containers,
    expressions,
    foreign,
    functions,
    iteration,
    methods,
    prelude,
    tensors,
)
from relight.frontend.python.bounds import MethodName, user_class
from relight.frontend.python.compiler import uncast
from relight.frontend.python.sources import Definition
from relight.frontend.python.torch_names import TorchName
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Value
from relight.types.python import RecordType, StaticType
from relight.types.structural import (
    NEVER,
    STR,
    TENSOR,
    DictType,
    ListType,
    TupleType,
    Type,
    alternatives,
)
from relight.values.instances import InstanceType

if TYPE_CHECKING:
    from relight.frontend.python.compiler import Compiler
    from relight.frontend.python.program import Unit

# The meaning of a record that holds `**kwargs` which are only passed on.
KEYWORDS = "keywords"


@dataclass
class Arguments:
    """`rest` is a list of further positional values, and `mapping` a dict of further keywords.

    `items` stands for the first argument of a function that consumes an iterable.
    """

    positional: Sequence[Value] = ()
    keywords: Mapping[str, Value] = field(default_factory=dict)
    rest: Value | None = None
    mapping: Value | None = None
    items: iteration.Items | None = None
    # Python makes this call, with what it has, whatever the annotations say.
    is_unchecked: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.positional or self.keywords or self.rest or self.mapping or self.items)

    def after(self, first: Value) -> Arguments:
        return replace(self, positional=[first, *self.positional])

    def replacing(self, old: Value, new: Value) -> Arguments:
        positional = [new if value is old else value for value in self.positional]
        keywords = {name: new if value is old else value for name, value in self.keywords.items()}
        return replace(self, positional=positional, keywords=keywords)

    def __str__(self) -> str:
        named = (f"{name}={value.type}" for name, value in self.keywords.items())
        more = [f"*{self.rest.type}"] if self.rest else []
        return ", ".join([*(str(value.type) for value in self.positional), *more, *named])


def is_keyword_pack(type_: Type) -> bool:
    return isinstance(type_, RecordType) and type_.meaning == KEYWORDS


def keyword_names(type_: Type) -> Sequence[str]:
    assert isinstance(type_, RecordType)
    return type_.fields


def positional_arguments(c: Compiler, nodes: Sequence[ast.expr]) -> Arguments:
    known: list[Value] = []
    rest: containers.Collector | None = None
    for node in nodes:
        with c.at(node):
            if not isinstance(node, ast.Starred):
                values = [expressions.value(c, node)]
            else:
                items = iteration.items(c, node.value)
                if isinstance(items, iteration.Elements) and isinstance(
                    items.value.type, TupleType
                ):
                    values = list(containers.elements(c, items.value))
                else:
                    rest, values = rest or containers.Collector(c, ListType, "starred"), []
                    rest.add_all(items)
            for value in values:
                rest.add(value) if rest else known.append(value)
    return Arguments(known, rest=rest.finish() if rest else None)


def _arguments(c: Compiler, node: ast.Call, consumes: bool) -> Arguments:
    consumes = (
        consumes and bool(node.args) and not any(isinstance(n, ast.Starred) for n in node.args)
    )
    items = iteration.items(c, node.args[0]) if consumes else None
    args, keywords = positional_arguments(c, node.args[consumes:]), dict[str, Value]()

    def add(name: str, value: Value) -> None:
        if keywords.setdefault(name, value) is not value:
            raise c.error(f"the keyword `{name}` is given twice")

    def add_entries(given: ast.expr) -> None:
        """A display of literal keys and of `**kwargs` keeps the type of each entry."""
        entries = _static_entries(c, given)
        for name, value in entries.items() if isinstance(entries, dict) else ():
            add(name, value)
        if isinstance(entries, Value):
            args.mapping = binding.merged_mapping(c, args.mapping, entries)

    for keyword in node.keywords:
        with c.at(keyword.value):
            add(keyword.arg, expressions.value(c, keyword.value)) if keyword.arg else add_entries(
                keyword.value
            )
    return replace(args, keywords=keywords, items=items)


def _static_entries(c: Compiler, node: ast.expr) -> dict[str, Value] | Value:
    if isinstance(node, ast.Dict) and all(
        isinstance(key, ast.Constant) and isinstance(key.value, str) if key else _is_pack(c, item)
        for key, item in zip(node.keys, node.values)
    ):
        entries: dict[str, Value] = {}
        for key, item in zip(node.keys, node.values):
            inner = (
                {getattr(key, "value", ""): expressions.value(c, item)}
                if key
                else _static_entries(c, item)
            )
            assert isinstance(inner, dict)
            entries |= inner
        return entries
    value = expressions.value(c, node)
    if is_keyword_pack(value.type):
        return dict(zip(keyword_names(value.type), containers.elements(c, value)))
    if c.must_split(value):
        value = containers.collect(c, DictType, iteration.Elements(value), "keywords")
    if not isinstance(value.type, DictType) or value.type.key not in (STR, NEVER):
        raise c.error(f"`**` takes a dict with strings for keys, not a `{value.type}`")
    return value


def _is_pack(c: Compiler, node: ast.expr) -> bool:
    variable = c.scope.variables.get(c.key_of(node.id)) if isinstance(node, ast.Name) else None
    return variable is not None and is_keyword_pack(variable.type)


def positional_list(c: Compiler, args: Arguments, purpose: str = "arguments") -> Value:
    """A new list of all the positional arguments."""
    result = containers.Collector(c, ListType, purpose)
    for value in args.positional:
        result.add(value)
    if args.rest:
        result.add_all(iteration.Elements(args.rest))
    return result.finish()


def all_positional(c: Compiler, args: Arguments) -> Value:
    """A tuple of all the positional arguments."""
    if not args.rest:
        return c.make_tuple(args.positional)
    return containers.frozen(c, positional_list(c, args) if args.positional else args.rest)


def all_keywords(c: Compiler, args: Arguments) -> Value:
    """A new dict of all the keyword arguments."""
    entries = [part for name, value in args.keywords.items() for part in (c.constant(name), value)]
    result = containers.new_dict(c, entries, "keywords")
    return binding.merged_mapping(c, result, args.mapping) if args.mapping else result


def call_node(c: Compiler, node: ast.Call) -> Value:
    if isinstance(node.func, ast.Attribute):
        receiver, name = expressions.value(c, node.func.value), c.definition.mangled(node.func.attr)
        if any(attributes.is_method(c, part, name) for part in alternatives(receiver.type)):
            return call_method(
                c, receiver, name, _arguments(c, node, methods.consumes(receiver.type, name))
            )
        with c.at(node.func):
            callee = attributes.attribute(c, receiver, name, expressions.place_of(c, node.func))
    else:
        callee = expressions.value(c, node.func)
    target = callee.type.value if isinstance(callee.type, StaticType) else None
    if form := builtins.special_form(target):
        return form(c, node)
    return call(c, callee, _arguments(c, node, builtins.consumes(target, node)))


def call(c: Compiler, callee: Value, args: Arguments) -> Value:
    type_ = callee.type
    if c.must_split(callee):
        return c.split(callee, lambda one: call(c, one, args))
    if isinstance(type_, StaticType):
        return call_static(c, type_.value, args)
    if isinstance(type_, closures.ClosureType):
        return call_definition(c, type_.definition, args, callee)
    if isinstance(type_, RecordType) and isinstance(type_.meaning, MethodName):
        return call_method(c, containers.elements(c, callee)[0], str(type_.meaning), args)
    if attributes.has_special(type_, "__call__"):
        return call_method(c, callee, "__call__", args)
    if foreign.is_loaded(type_):
        return foreign.call_method(c, callee, "forward", args)
    raise c.error(f"a `{type_}` cannot be called")


def call_static(c: Compiler, target: Any, args: Arguments) -> Value:
    if (result := builtins.call(c, target, args)) is not None:
        return result
    if isinstance(target, TorchName):
        return tensors.call_named(c, target, args)
    if isinstance(target, FunctionType):
        return call_function(c, target, args)
    if hasattr(target, "cache_parameters") and not target.cache_parameters()["typed"]:
        results = constants.from_python(c, c.program.once((target, "results"), dict))
        given = args.after(constants.from_python(c, target.__wrapped__)).after(results)
        return call_function(c, prelude.call_cached, given)
    if isinstance(target, MethodType) and target.__name__ == "_make" and len(args.positional) == 1:
        fields = assignments.unpack(
            c, args.positional[0], len(getattr(target.__self__, "_fields", ()))
        )
        return call_static(c, target.__self__, Arguments(fields))
    if isinstance(target, MethodType):
        return call_static(
            c, target.__func__, args.after(constants.from_python(c, target.__self__))
        )
    if type(target).__name__ in ("method_descriptor", "wrapper_descriptor") and args.positional:
        receiver, *rest = args.positional
        if not user_class(receiver.type):
            return call_method(c, receiver, target.__name__, replace(args, positional=rest))
    class_ = getattr(target, "__origin__", target)
    if isinstance(class_, type):
        return (
            construction.construct(c, class_, args)
            if class_ is target
            else call_static(c, class_, args)
        )
    name = ".".join(
        filter(None, (getattr(target, "__module__", ""), getattr(target, "__name__", str(target))))
    )
    raise c.unsupported(
        f"calling `{name.removeprefix('builtins.')}`, which has no Python source",
        "call it from a function that is marked `@relight.ignore`, which stays in Python",
    )


def call_function(c: Compiler, function: Any, args: Arguments, owner: type | None = None) -> Value:
    """`owner` is the class that it was found in."""
    if modifier_of(function) in ("ignore", "unused") or foreign.operator_of(function):
        return foreign.call_python(c, function, args)
    if not isinstance(function, FunctionType):
        return call_static(c, function, args)
    if function.__code__.co_qualname.startswith("boolean_dispatch."):
        return _dispatch_on_flag(c, inspect.getclosurevars(function).nonlocals, args)
    classes = c.program.classes
    definition = (
        classes.method_definition(owner, function) if owner else c.program.definition(function)
    )
    return call_definition(c, definition, args)


def _dispatch_on_flag(c: Compiler, cells: Mapping[str, Any], args: Arguments) -> Value:
    """PyTorch has two functions behind `max_pool2d` and its kin, for `return_indices`."""
    by_position = args.positional[cells["arg_index"] :][:1] or [c.constant(cells["default"])]
    flag = conditions.truth(c, args.keywords.get(cells["arg_name"], by_position[0]))
    if_true, if_false = (
        functools.partial(call_function, c, cells[n], args) for n in ("if_true", "if_false")
    )
    return c.choose(flag, if_true, if_false)


def call_prelude(c: Compiler, function: Any, *values: Value) -> Value:
    return call_function(c, function, Arguments(values))


def call_definition(
    c: Compiler, definition: Definition, args: Arguments, closure: Value | None = None
) -> Value:
    values = [*filter(None, [closure]), *binding.bind(c, definition, args, closure)]
    lenient = [value in c.lenient for value in values]
    unit = c.program.specialise(definition, [value.type for value in values], lenient)
    c.unit.events.append((c.span, unit))
    node = c.emit(kinds.CALL_FUNCTION, values, [functions.result_of(c.program, unit)])
    node.attributes.set("callee", Kind.VALUE, unit.function)
    _note_effects(c, unit, values)
    if node.output.type is NEVER:
        c.refuse(f"a result from `{definition.name}`, which has none")
    if unit.is_lenient:
        c.lenient.add(node.output)
    return node.output


def _note_effects(c: Compiler, unit: Unit, values: Sequence[Value]) -> None:
    c.unit.attributes_read |= unit.attributes_read
    c.last_callee = unit
    if unit.may_assign or not unit.is_done:
        c.doubt()
    if not c.constructed or c.constructed not in map(uncast, values):
        return
    if isinstance(c.constructed.type, InstanceType):
        for name in unit.attributes_read - c.scope.initialised - unit.initialised:
            c.facts.widen((c.constructed.type, name, "may be unset"))
    if uncast(values[0]) is c.constructed:
        c.scope.initialised |= unit.initialised


def call_method(
    c: Compiler, receiver: Value, name: str, args: Arguments, is_exact: bool = False
) -> Value:
    """With `is_exact`, an exception is known to be of no subclass of its type."""
    receiver = containers.unnested(c, receiver) if name in methods.LIST_METHODS else receiver
    type_ = receiver.type
    if c.must_split(receiver):
        return c.split(receiver, lambda one: call_method(c, one, name, args))
    if not is_exact and (
        result := attributes.by_subclass(
            c, receiver, name, lambda one: call_method(c, one, name, args, True)
        )
    ):
        return result
    if not attributes.is_method(c, type_, name):
        return call(c, attributes.attribute(c, receiver, name), args)
    if found := attributes.member_of(type_, name):
        owner, member = found
        actual = containers.elements(c, receiver)[0] if attributes.is_super(type_) else receiver
        if isinstance(member, classmethod):
            args = args.after(
                actual if isinstance(actual.type, StaticType) else c.static(user_class(actual.type))
            )
        elif not isinstance(member, staticmethod):
            args = args.after(actual)
        function = c.program.host.unwrap(getattr(member, "__func__", member))
        return call_function(c, function, args, owner)
    if attributes.is_super(type_):
        return construction.call_built_in_base(c, containers.elements(c, receiver)[0], name, args)
    if type_ is TENSOR:
        return tensors.call_method(c, receiver, name, args)
    if foreign.is_loaded(type_):
        return foreign.call_method(c, receiver, name, args)
    return methods.call(c, receiver, name, args)


def call_special(c: Compiler, receiver: Value, name: str, result: Type, *values: Value) -> Value:
    given = call_method(c, receiver, name, Arguments(values))
    return containers.as_type(c, given, result, f"the result of `{name}`")


_signature = functools.cache(inspect.signature)


def call_handler(
    c: Compiler, name: str, handler: Callable[..., Any], args: Arguments, *leading: Value
) -> Value:
    """Calls a part of the compiler whose Python signature is that of the function `name`."""
    if args.rest or args.mapping:
        raise c.unsupported(f"`*` or `**` of unknown length in a call of `{name}`")
    given = [c, *leading, *filter(None, [args.items]), *args.positional]
    try:
        _signature(handler).bind(*given, **args.keywords)
    except TypeError as fault:
        raise c.error(f"`{name}` cannot be called so: {fault}") from None
    return handler(*given, **args.keywords) or c.constant(None)
