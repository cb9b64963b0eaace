"""Emits PyTorch's constants, nests of values, and the checks that a call fits its trace."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from relight.bridge.tracing import places
from relight.bridge.tracing.nests import Leaf, items_of
from relight.bridge.tracing.reading import MEMORY_FORMATS
from relight.bridge.values import dtype_name
from relight.errors import UnsupportedError, an
from relight.frontend.builder import Builder
from relight.frontend.exported.operands import operand, require
from relight.frontend.exported.program import DTypeName
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Value
from relight.tensor import quantization
from relight.types.structural import (
    BOOL,
    NONE,
    DictType,
    ListType,
    TupleType,
    Type,
    alternatives,
    without_none,
)
from relight.values.objects import Device

_QUANTIZED = {kind.name: kind.code for kind in quantization.KINDS}
# In the order of the ints that TorchScript has for them.
_LAYOUTS = (torch.strided, torch.sparse_coo, torch.sparse_csr)
_CONTAINERS = {tuple: TupleType, list: ListType, dict: DictType}


def plain(value: Any) -> Any:
    """An operand as the frontend of exported programs takes it."""
    if isinstance(value, (list, tuple)):
        return [*map(plain, value)]
    if isinstance(value, torch.dtype):
        return _QUANTIZED.get(dtype_name(value)) or DTypeName(dtype_name(value))
    if isinstance(value, torch.memory_format):
        return MEMORY_FORMATS.index(value)
    if isinstance(value, torch.device):
        return Device.parse(str(value))
    if isinstance(value, torch.layout) and value in _LAYOUTS:
        return _LAYOUTS.index(value)
    if value is not None and not isinstance(value, (Value, bool, int, float, complex, str)):
        raise UnsupportedError(f"`{value}` as a constant in a trace")
    return value


class Emitter:
    """`name` is the traced method's."""

    def __init__(self, builder: Builder, name: str) -> None:
        self.builder = builder
        self._name = name

    def value(self, given: Any, formal: Type | None = None) -> Value:
        """A constant, a value or a nest of them, as the `formal` type where that is another."""
        b, wanted = self.builder, formal and without_none(formal)
        if isinstance(given, dict) and isinstance(wanted, DictType):
            kind, types = kinds.DICT_CONSTRUCT, wanted.parts * len(given)
            given = [each for pair in given.items() for each in pair]
        elif isinstance(given, (tuple, list)) and isinstance(wanted, TupleType):
            kind, types = kinds.TUPLE_CONSTRUCT, wanted.parts
        elif isinstance(given, (tuple, list)) and isinstance(wanted, ListType):
            kind, types = kinds.LIST_CONSTRUCT, wanted.parts * len(given)
        else:
            return operand(b, plain(given), formal)
        items = [
            b.convert(self.value(item, self._fitting(item, type_)), type_, "an item")
            for item, type_ in zip(given, types)
        ]
        return b.emit(kind, items, [wanted]).output

    def _fitting(self, nest: Any, type_: Type) -> Type:
        """For a container, the alternative of a union that is of its kind."""
        kind = next((each for c, each in _CONTAINERS.items() if isinstance(nest, c)), None)
        fitting = [each for each in alternatives(type_) if kind and isinstance(each, kind)]
        if len(fitting) > 1:
            raise self.builder.unsupported(f"tracing with {an(type_)}", "use a tuple")
        return fitting[0] if fitting else type_

    def require(self, condition: Value, assumption: str) -> None:
        message = f"this call does not fit the trace of `{self._name}`, in which {assumption}"
        require(self.builder, condition, message)

    def require_equal(self, value: Value, constant: Any, assumption: str) -> None:
        self.require(self.builder.call("aten::eq", value, self.value(constant)), assumption)

    def require_dtype(self, tensor: Value, dtype: Any, path: str) -> None:
        self.require_equal(self.builder.call("prim::dtype", tensor), dtype, f"{path} is of {dtype}")

    def unpacked(self, items: Value, count: int, subject: str) -> list[Value]:
        b = self.builder
        where = "" if b.span is places.NOWHERE else f" at {places.described(b.span)}"
        self.require_equal(b.call("aten::len", items), count, f"{subject} {count} items{where}")
        return b.emit(kinds.LIST_UNPACK, [items], items.type.parts * count).outputs

    def take_apart(
        self, value: Value, nest: Any, path: str, types: Sequence[Type]
    ) -> Iterator[tuple[Value, str]]:
        """Its leaves, of these `types`. All else about it was plain to Python, and is checked."""
        b = self.builder
        value = self._narrowed(value, nest, path, types)
        if isinstance(nest, Leaf):
            yield value, path
            return
        if isinstance(nest, tuple):
            parts = b.emit(kinds.TUPLE_UNPACK, [value], value.type.parts).outputs
        elif isinstance(nest, list):
            parts = self.unpacked(value, len(nest), f"`{path}` has")
        elif isinstance(nest, dict):
            assumption = f"`{path}` has the keys {list(nest)}, in that order"
            keys = self.value(list(nest), ListType(value.type.parts[0]))
            self.require(b.call("aten::eq", b.call("aten::keys", value), keys), assumption)
            parts = [b.call("aten::__getitem__", value, b.constant(key)) for key in nest]
        else:
            if nest is not None:
                self.require_equal(value, nest, f"`{path}` is {nest!r}")
            return
        names = nest if isinstance(nest, dict) else range(len(nest))
        for key, item, part in zip(names, items_of(nest), parts):
            yield from self.take_apart(part, item, f"{path}[{key!r}]", types)

    def _narrowed(self, value: Value, nest: Any, path: str, types: Sequence[Type]) -> Value:
        """With the type of the example, which is one of several for a union."""
        b = self.builder
        if isinstance(nest, Leaf):
            type_ = types[nest.index]
        elif isinstance(nest, tuple(_CONTAINERS)):
            type_ = self._fitting(nest, value.type)
        else:
            type_ = NONE if nest is None else self.value(nest).type
        if type_ == value.type:
            return value
        test = b.emit(kinds.ISINSTANCE, [value], [BOOL])
        test.attributes.set("types", Kind.TYPES, [type_])
        self.require(test.output, f"`{path}` is {'None' if nest is None else an(type_)}")
        return value if nest is None else b.cast(value, type_)
