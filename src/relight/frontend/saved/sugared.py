"""Sugared values: what an expression is at compile time, before it has to be a graph value.

Each answers the few things that can be done to it. Anything else is an error at that span.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from relight.frontend.builder import Arguments, Builder
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Value
from relight.types.nominal import ClassType, EnumType, InterfaceType
from relight.types.schema import Argument, Schema
from relight.types.structural import (
    INT,
    STR,
    TENSOR,
    DictType,
    ListType,
    NamedTupleType,
    TupleType,
    Type,
)
from relight.types.subtyping import join
from relight.values.objects import EnumMember

# `x.shape` and the like: attributes of a tensor that are operators.
TENSOR_PROPERTIES = {
    "shape": "aten::size",
    "ndim": "aten::dim",
    "T": "aten::numpy_T",
    "H": "aten::matrix_H",
    "mT": "aten::mT",
    "mH": "aten::mH",
    "real": "aten::real",
    "imag": "aten::imag",
    **{name: f"prim::{name}" for name in ("dtype", "device", "layout", "data")},
    **{name: f"prim::{name}" for name in ("is_cuda", "requires_grad", "grad")},
}


class Sugared:
    description: str
    # Whether `as_value` succeeds.
    is_value = False

    def member(self, name: str) -> Sugared | None:
        """An attribute that is known without running anything, as in `package.Class`."""
        return None

    def as_value(self, builder: Builder) -> Value:
        raise builder.error(f"{self.description} cannot be used as a value")

    def attribute(self, builder: Builder, name: str) -> Sugared:
        if found := self.member(name):
            return found
        raise builder.error(f"{self.description} has no attribute `{name}`")

    def set_attribute(self, builder: Builder, name: str, value: Value) -> None:
        raise builder.error(f"cannot assign to an attribute of {self.description}")

    def call(self, builder: Builder, arguments: Arguments) -> Sugared:
        raise builder.error(f"{self.description} cannot be called")

    def index(self, builder: Builder, key: Value) -> Sugared:
        return GraphValue(self.as_value(builder)).index(builder, key)

    def unpack(self, builder: Builder, count: int) -> Sequence[Sugared]:
        return GraphValue(self.as_value(builder)).unpack(builder, count)

    def iterate(self, builder: Builder) -> tuple[Value, Callable[[Value], Sugared]]:
        """How many items there are, and how to get the one at an index."""
        raise builder.unsupported(f"iterating over {self.description}")


class GraphValue(Sugared):
    is_value = True

    def __init__(self, value: Value) -> None:
        self.value = value

    @property
    def description(self) -> str:  # type: ignore[override]
        return f"`{self.value.type}`"

    def as_value(self, builder: Builder) -> Value:
        return self.value

    def attribute(self, builder: Builder, name: str) -> Sugared:
        value, type_ = self.value, self.value.type
        if isinstance(type_, ClassType):
            return self._class_attribute(builder, type_, name)
        if isinstance(type_, InterfaceType) and name in type_.methods:
            return BoundMethod(value, name, type_.methods[name])
        if isinstance(type_, NamedTupleType) and name in type_.fields:
            return self.index(builder, builder.constant(type_.fields.index(name)))
        if isinstance(type_, EnumType) and name in ("name", "value"):
            node = builder.call_operator(f"prim::Enum{name.title()}", Arguments([value]))
            if name == "value":
                node.output.type = type_.value_type
                node.schema = _enum_value_overload(builder, type_)
            return GraphValue(node.output)
        if type_ is TENSOR and name in TENSOR_PROPERTIES:
            return GraphValue(builder.call(TENSOR_PROPERTIES[name], value))
        if isinstance(type_, (InterfaceType, TupleType, EnumType)):
            return super().attribute(builder, name)
        return Operator(f"aten::{name}", value)

    def _class_attribute(self, builder: Builder, owner: ClassType, name: str) -> Sugared:
        _require_usable(builder, owner)
        if name in owner.slots:
            held = owner.attribute_type(name)
            return GraphValue(builder.emit(kinds.GET_ATTR, [self.value], [held], name).output)
        if name in owner.methods:
            return BoundMethod(self.value, name, owner.methods[name].schema)
        if name in owner.constants:
            return Constant(*owner.constants[name])
        return super().attribute(builder, name)

    def set_attribute(self, builder: Builder, name: str, value: Value) -> None:
        owner = self.value.type
        if not isinstance(owner, ClassType) or name not in owner.slots:
            raise builder.error(f"{self.description} has no attribute `{name}` to assign to")
        value = builder.convert(value, owner.attribute_type(name), f"`{name}`")
        builder.emit(kinds.SET_ATTR, [self.value, value], (), name)

    def index(self, builder: Builder, key: Value) -> Sugared:
        type_ = self.value.type
        if not isinstance(type_, TupleType):
            container = self._submodules(builder, key) or self.value
            return GraphValue(builder.call("aten::__getitem__", container, key))
        key, parts = builder.convert(key, INT, "a tuple index"), type_.parts
        if not parts or (key.is_constant and not -len(parts) <= key.constant < len(parts)):
            raise builder.error(f"the index is out of range for {self.description}")
        result = parts[key.constant] if key.is_constant else functools.reduce(join, parts)
        return GraphValue(builder.emit(kinds.TUPLE_INDEX, [self.value, key], [result]).output)

    def _submodules(self, builder: Builder, key: Value) -> Value | None:
        """A `ModuleList` as a list, or a `ModuleDict` as a dict, for a `key` that is computed."""
        owner = self.value.type
        if not (isinstance(owner, ClassType) and owner.is_module):
            return None
        modules = {
            name: self.attribute(builder, name).as_value(builder)
            for name in owner.slots
            if getattr(owner.attribute_type(name), "is_module", False)
        }
        if not modules:
            return None
        held = functools.reduce(join, [module.type for module in modules.values()])
        if key.type is INT:
            return builder.emit(kinds.LIST_CONSTRUCT, modules.values(), [ListType(held)]).output
        entries = [part for name in modules for part in (builder.constant(name), modules[name])]
        return builder.emit(kinds.DICT_CONSTRUCT, entries, [DictType(STR, held)]).output

    def unpack(self, builder: Builder, count: int) -> Sequence[Sugared]:
        type_ = self.value.type
        if isinstance(type_, ListType):
            node = builder.emit(kinds.LIST_UNPACK, [self.value], [type_.element] * count)
        elif isinstance(type_, TupleType) and len(type_.parts) == count:
            node = builder.emit(kinds.TUPLE_UNPACK, [self.value], type_.parts)
        else:
            raise builder.error(f"{self.description} cannot be unpacked into {count} values")
        return [GraphValue(output) for output in node.outputs]


def _require_usable(builder: Builder, class_: ClassType) -> None:
    if class_.lack:
        raise builder.unsupported(class_.lack)


def _enum_value_overload(builder: Builder, enum: EnumType) -> Schema:
    """These overloads differ only in their result."""
    overloads = builder.context.find_overloads("prim::EnumValue")
    return next(schema for schema in overloads if schema.result is enum.value_type)


class Several(Sugared):
    """Values side by side, which become a tuple only if something needs one."""

    description = "a tuple"
    is_value = True

    def __init__(self, values: Sequence[Value]) -> None:
        self.values = values

    def as_value(self, builder: Builder) -> Value:
        return builder.make_tuple(self.values)

    def unpack(self, builder: Builder, count: int) -> Sequence[Sugared]:
        if count != len(self.values):
            raise builder.error(f"{len(self.values)} values cannot be unpacked into {count}")
        return [GraphValue(value) for value in self.values]


class Constant(Sugared):
    description = "a constant"
    is_value = True

    def __init__(self, value: Any, type_: Type | None = None) -> None:
        self.value = value
        self.type = type_

    def as_value(self, builder: Builder) -> Value:
        return builder.constant(self.value, self.type)

    def attribute(self, builder: Builder, name: str) -> Sugared:
        return GraphValue(self.as_value(builder)).attribute(builder, name)


class Namespace(Sugared):
    """A package, a module, or anything else that only has members."""

    def __init__(self, name: str, find: Callable[[str], Sugared | None]) -> None:
        self.description = f"`{name}`"
        self._find = find

    def member(self, name: str) -> Sugared | None:
        return self._find(name)


class Operator(Sugared):
    """`torch.add`, or with a `receiver`, `x.add`."""

    def __init__(self, name: str, receiver: Value | None = None) -> None:
        self.description = f"the operator `{name}`"
        self.name = name
        self.receiver = receiver

    def member(self, name: str) -> Sugared | None:
        """`torch.autograd.grad` is the operator `aten::grad`."""
        return Operator(f"aten::{name}") if self.name == "aten::autograd" else None

    def call(self, builder: Builder, arguments: Arguments) -> Sugared:
        if self.receiver:
            arguments = arguments.after(self.receiver)
        outputs = builder.call_operator(self.name, arguments).outputs
        if not outputs:
            return Constant(None)
        return GraphValue(outputs[0]) if len(outputs) == 1 else Several(outputs)


class BoundMethod(Sugared):
    def __init__(self, receiver: Value, name: str, schema: Schema) -> None:
        self.description = f"the method `{name}`"
        self.receiver = receiver
        self.name = name
        self.schema = schema

    def call(self, builder: Builder, arguments: Arguments) -> Sugared:
        match, inputs = builder.bind([self.schema], arguments.after(self.receiver))
        return GraphValue(builder.emit(kinds.CALL_METHOD, inputs, match.results, self.name).output)


class FunctionValue(Sugared):
    def __init__(self, function: Function) -> None:
        self.description = f"the function `{function.name}`"
        self.function = function

    def call(self, builder: Builder, arguments: Arguments) -> Sugared:
        match, inputs = builder.bind([self.function.schema], arguments)
        node = builder.emit(kinds.CALL_FUNCTION, inputs, match.results)
        node.attributes.set("callee", Kind.VALUE, self.function)
        return GraphValue(node.output)


class TypeValue(Sugared):
    """A class, named tuple, enum or interface, by its name."""

    def __init__(self, type_: Type) -> None:
        self.description = f"the type `{type_}`"
        self.type = type_

    def member(self, name: str) -> Sugared | None:
        type_ = self.type
        if isinstance(type_, EnumType) and name in type_.members:
            return Constant(EnumMember(type_, name))
        if isinstance(type_, ClassType) and isinstance(found := type_.methods.get(name), Function):
            return FunctionValue(found)
        return None

    def attribute(self, builder: Builder, name: str) -> Sugared:
        if isinstance(self.type, ClassType):
            _require_usable(builder, self.type)
        return super().attribute(builder, name)

    def allocate(self, builder: Builder) -> GraphValue:
        if not isinstance(self.type, ClassType):
            raise builder.error(f"{self.description} cannot be instantiated")
        _require_usable(builder, self.type)
        return GraphValue(builder.emit(kinds.CREATE_OBJECT, (), [self.type]).output)

    def call(self, builder: Builder, arguments: Arguments) -> Sugared:
        type_ = self.type
        if isinstance(type_, NamedTupleType):
            fields = tuple(map(Argument, type_.fields, type_.parts))
            _, inputs = builder.bind([Schema(type_.name, fields, ())], arguments)
            return GraphValue(builder.emit(kinds.TUPLE_CONSTRUCT, inputs, [type_]).output)
        instance = self.allocate(builder)
        instance.attribute(builder, "__init__").call(builder, arguments)
        return instance


class Range(Sugared):
    description = "`range`"

    def __init__(self, count: Value | None = None) -> None:
        self.count = count

    def call(self, builder: Builder, arguments: Arguments) -> Sugared:
        if len(arguments.positional) != 1 or arguments.keywords:
            raise builder.unsupported("`range` with more than one argument")
        return Range(builder.convert(arguments.positional[0], INT, "the end of a range"))

    def iterate(self, builder: Builder) -> tuple[Value, Callable[[Value], Sugared]]:
        return (self.count, GraphValue) if self.count else super().iterate(builder)
