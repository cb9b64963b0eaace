"""Builds the function that `relight.grad` runs: a call, and the backward pass after it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from relight.errors import program_error
from relight.errors.suggestions import with_suggestion
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Graph, Node, Value
from relight.types.python import VarTupleType
from relight.types.schema import Argument, Schema
from relight.types.structural import (
    BOOL,
    INT,
    NONE,
    STR,
    TENSOR,
    DictType,
    ListType,
    NamedTupleType,
    TupleType,
    Type,
    without_none,
)
from relight.types.subtyping import is_subtype

Mode = Literal["gradient", "jacobian", "vjp"]
Selector = int | str


class Request(NamedTuple):
    """The options of `relight.grad`."""

    argnums: Selector | tuple[Selector, ...]
    output: Selector | None
    mode: Mode
    value: bool

    @property
    def selectors(self) -> tuple[Selector, ...]:
        return self.argnums if isinstance(self.argnums, tuple) else (self.argnums,)


class _Place(NamedTuple):
    """An argument, or with `key` an entry of one."""

    position: int
    key: str | None


def differentiated(function: Function, request: Request, bound: int, added: str | None) -> Function:
    """`argnums` leaves out the first `bound` arguments. `added` names a vjp's cotangent."""
    formals, name = function.schema.arguments, function.display_name
    places = [_place(name, formals, bound, each) for each in request.selectors]
    builder = _Builder()
    args = [builder.graph.add_parameter(formal.type, formal.name) for formal in formals]
    cotangents = [builder.graph.add_parameter(TENSOR, added)] if added else []

    is_nested = builder.value("relight::tracks_gradients", (), BOOL)
    # As with `torch.func.grad`, the caller's `no_grad` does not reach inside.
    grad_mode = builder.value("aten::is_grad_enabled", (), BOOL)
    builder.emit("aten::set_grad_enabled", [builder.constant(True, BOOL)])
    variables = _put_variables(builder, args, formals, places)
    call = builder.emit(kinds.CALL_FUNCTION, args, function.schema.result)
    call.attributes.set("callee", Kind.VALUE, function)
    output = _output(builder, name, call.output, request.output)
    listed = builder.value(kinds.LIST_CONSTRUCT, variables, ListType(TENSOR))
    inputs = [output, listed, is_nested, *cotangents]
    found = builder.value(f"relight::{request.mode}", inputs, listed.type)
    builder.emit("aten::set_grad_enabled", [grad_mode])

    gradients = builder.emit(kinds.LIST_UNPACK, [found], *[TENSOR] * len(places)).outputs
    result = builder.tuple(gradients) if isinstance(request.argnums, tuple) else gradients[0]
    if request.value:
        result = builder.tuple([call.output, result])
    builder.graph.add_return(result)
    if added:
        formals = (*formals, Argument(added, TENSOR, keyword_only=formals[-1].keyword_only))
    schema = Schema(function.schema.name, formals, (Argument("", result.type),))
    return function.derived(schema, builder.graph)


class _Builder:
    def __init__(self) -> None:
        self.graph = Graph()

    def emit(self, kind: str, inputs: Sequence[Value], *types: Type) -> Node:
        return self.graph.append(Node(kind, inputs, types))

    def value(self, kind: str, inputs: Sequence[Value], type_: Type) -> Value:
        return self.emit(kind, inputs, type_).output

    def constant(self, value: Any, type_: Type) -> Value:
        return self.graph.append(Node.constant(value, type_)).output

    def tuple(self, items: Sequence[Value]) -> Value:
        return self.value(kinds.TUPLE_CONSTRUCT, items, TupleType(*(each.type for each in items)))

    def narrowed(self, value: Value, type_: Type, fault: str) -> Value:
        """`value` as a `type_`. A call in which it is something else, such as None, raises."""
        if value.type == type_:
            return value
        test = self.emit(kinds.ISINSTANCE, [value], BOOL)
        test.attributes.set("types", Kind.TYPES, (type_,))
        error = [self.constant(fault, STR), self.constant(None, NONE)]
        branch = self.emit(kinds.IF, [test.output])
        branch.add_block()
        branch.add_block().append(Node("prim::RaiseException", error))
        return self.value(kinds.CAST, [value], type_)


def _place(name: str, formals: Sequence[Argument], bound: int, given: Selector) -> _Place:
    names, key = [formal.name for formal in formals[bound:]], None
    if isinstance(given, str):
        # A parameter's name has no dot, and a key may.
        head, dot, tail = given.partition(".")
        if head not in names:
            fault = f"`argnums` has {given!r}, but {name} has no argument `{head}`"
            raise program_error(ValueError, with_suggestion(fault, head, names))
        given, key = names.index(head), tail if dot else None
    elif not -len(names) <= given < len(names):
        raise program_error(
            ValueError, f"`argnums` has {given}, but {name} takes {len(names)} arguments"
        )
    position = bound + given % len(names)
    formal = formals[position]
    core = without_none(formal.type)
    has_entries = isinstance(core, DictType) and core.key is STR and is_subtype(TENSOR, core.value)
    actual = f"`{formal.name}` is `{formal.type}`"
    if key is not None and not has_entries:
        raise program_error(
            TypeError, f"grad by entry {key!r} needs a dict of tensors by strings, but {actual}"
        )
    if key is None and not is_subtype(TENSOR, formal.type):
        advice = f'; name one of its entries, as in "{formal.name}.key"' if has_entries else ""
        raise program_error(TypeError, f"grad needs a tensor argument, but {actual}{advice}")
    return _Place(position, key)


def _put_variables(
    builder: _Builder, args: list[Value], formals: Sequence[Argument], places: Sequence[_Place]
) -> list[Value]:
    """Gives a variable for each place, and puts them in `args`, within copies of its dicts."""
    for position in dict.fromkeys(each.position for each in places if each.key is not None):
        type_, name = without_none(formals[position].type), formals[position].name
        fault = f"grad needs a dict for `{name}`, not None"
        args[position] = builder.value(
            "aten::copy", [builder.narrowed(args[position], type_, fault)], type_
        )

    def variable(value: Value, label: str) -> Value:
        tensor = builder.narrowed(value, TENSOR, f"grad needs `{label}` to be a tensor")
        return builder.value("relight::variable", [tensor], TENSOR)

    variables: dict[_Place, Value] = {}
    for place in dict.fromkeys(places):
        argument, name = args[place.position], formals[place.position].name
        if place.key is None:
            variables[place] = args[place.position] = variable(argument, name)
        else:
            key = builder.constant(place.key, STR)
            entry = builder.value("aten::__getitem__", [argument, key], argument.type.parts[1])
            variables[place] = variable(entry, f"{name}.{place.key}")
            builder.emit("aten::_set_item", [argument, key, variables[place]])
    return [variables[place] for place in places]


def _output(builder: _Builder, name: str, result: Value, output: Selector | None) -> Value:
    """The tensor to differentiate."""
    gives = f"{name} gives `{result.type}`"
    if output is None:
        if not is_subtype(TENSOR, result.type):
            has_entries = isinstance(result.type, (DictType, TupleType, ListType, VarTupleType))
            advice = "; choose an entry with `output`" if has_entries else ""
            raise program_error(
                TypeError, f"grad needs a result that is one tensor, but {gives}{advice}"
            )
        return builder.narrowed(result, TENSOR, f"grad needs {name} to give a tensor")
    result = builder.narrowed(
        result, without_none(result.type), f"`output` is {output!r}, but {name} gave None"
    )
    entry = _entry(builder, result, output, f"`output` is {output!r}, but {gives}")
    fault = f"grad needs entry {output!r} of the result of {name} to be a tensor"
    if not is_subtype(TENSOR, entry.type):
        raise program_error(TypeError, f"{fault}, not `{entry.type}`")
    return builder.narrowed(entry, TENSOR, fault)


def _entry(builder: _Builder, result: Value, key: Selector, fault: str) -> Value:
    type_, key_type = result.type, STR if isinstance(key, str) else INT
    if isinstance(type_, NamedTupleType) and isinstance(key, str):
        if key not in type_.fields:
            fault += ", which has no such field"
            raise program_error(ValueError, with_suggestion(fault, key, type_.fields))
        key = type_.fields.index(key)
    if isinstance(type_, TupleType) and isinstance(key, int):
        if not -len(type_.parts) <= key < len(type_.parts):
            raise program_error(ValueError, f"{fault}, which has {len(type_.parts)} entries")
        return builder.emit(kinds.TUPLE_UNPACK, [result], *type_.parts).outputs[key]
    if isinstance(type_, VarTupleType):
        type_ = ListType(*type_.parts)
        result = builder.value("py::list", [result], type_)
    is_list = isinstance(type_, ListType) and key_type is INT
    if not (is_list or (isinstance(type_, DictType) and is_subtype(key_type, type_.key))):
        raise program_error(TypeError, f"{fault}, which has no such entry")
    inputs = [result, builder.constant(key, key_type)]
    return builder.value("aten::__getitem__", inputs, type_.parts[-1])
