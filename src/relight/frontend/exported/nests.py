"""Takes nested arguments apart, and puts nested results together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from relight.frontend.builder import Builder
from relight.frontend.exported.guards import Checker
from relight.frontend.exported.names import ClassNames
from relight.frontend.exported.operands import operand
from relight.frontend.exported.program import Leaf, Nest, NestKind
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Value
from relight.tensor.budget import spend
from relight.types.nominal import type_text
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
    alternatives,
    union,
    without_none,
)
from relight.values.conformance import type_of

Part = Nest | Leaf | None

# In characters. Each leaf has a copy of the path to it, for messages.
_LONGEST_PATH = 200


class NestTypes:
    """The type of each part of some nests."""

    def __init__(self, names: ClassNames) -> None:
        self._names = names
        self._records: dict[object, Type] = {}
        self._types: dict[int, Type] = {id(None): NONE}

    def __getitem__(self, part: Part) -> Type:
        return self._types[id(part)]

    def add(self, part: Part, leaves: Sequence[Type]) -> Type:
        spend(0)
        if isinstance(part, Leaf):
            self._types[id(part)] = leaves[part.index]
        elif part:
            self._types[id(part)] = self._container(part, [self.add(p, leaves) for p in part.parts])
        return self[part]

    def _container(self, nest: Nest, parts: list[Type]) -> Type:
        if nest.kind is NestKind.TUPLE:
            return TupleType(*parts)
        if nest.kind is NestKind.RECORD:
            if (key := (nest.class_name, *nest.keys, *parts)) not in self._records:
                self._records[key] = NamedTupleType(
                    self._names.qualify(nest.class_name), nest.keys, parts
                )
            return self._records[key]
        element = union(parts or [TENSOR])
        if nest.kind is NestKind.LIST:
            return ListType(element)
        return DictType(union(map(type_of, nest.keys)) if nest.keys else STR, element)


def take_apart(
    b: Builder, checker: Checker, types: NestTypes, part: Part, value: Value, path: str
) -> Iterator[tuple[Value, str]]:
    """Each leaf of an argument, with its path, after checks that the containers are as exported."""
    spend(0)
    path = path if len(path) <= _LONGEST_PATH else f"...{path[-_LONGEST_PATH:]}"
    if value.type != types[part]:
        test = b.emit(kinds.ISINSTANCE, [value], [BOOL])
        test.attributes.set("types", Kind.TYPES, [types[part]])
        checker.require(test.output, f"`{path}` must be {type_text(types[part])}")
        value = b.cast(value, types[part])
    if isinstance(part, Leaf):
        yield value, path
    if not isinstance(part, Nest):
        return
    if part.kind in (NestKind.LIST, NestKind.DICT):
        count = b.call("aten::len", value)
        holds = b.call("aten::eq", count, b.constant(len(part.parts)))
        checker.require(holds, f"`len({path})` must be {len(part.parts)}, not ", count)
    if part.is_ordered and value.type.parts[0] in (STR, INT):
        keys = operand(b, part.keys, ListType(value.type.parts[0]))
        is_in_order = b.call("aten::eq", b.call("aten::keys", value), keys)
        checker.require(is_in_order, f"`{path}` must have the keys {part.keys}, in that order")
    # Where items differ in type, each is read only once the one before it is checked. Otherwise a
    # library would need code for every combination of those types.
    items: Iterable[Value]
    if part.kind is NestKind.DICT:
        items = (_entry(b, checker, value, key, path) for key in part.keys)
    elif part.kind is NestKind.LIST and _is_mixed(value.type.parts[0]):
        items = (b.call("aten::__getitem__", value, b.constant(key)) for key in part.keys)
    elif part.kind is NestKind.LIST:
        items = b.emit(kinds.LIST_UNPACK, [value], value.type.parts * len(part.parts)).outputs
    else:
        items = b.emit(kinds.TUPLE_UNPACK, [value], value.type.parts).outputs
    for key, inner, item in zip(part.keys, part.parts, items):
        step = f".{key}" if part.kind is NestKind.RECORD else f"[{key!r}]"
        yield from take_apart(b, checker, types, inner, item, path + step)


def _is_mixed(element: Type) -> bool:
    return len(alternatives(without_none(element))) > 1


def _entry(b: Builder, checker: Checker, entries: Value, key: object, path: str) -> Value:
    constant = b.constant(key)
    checker.require(
        b.call("aten::__contains__", entries, constant), f"`{path}` must have the key {key!r}"
    )
    return b.call("aten::__getitem__", entries, constant)


def put_together(b: Builder, types: NestTypes, part: Part, leaves: Sequence[Value]) -> Value:
    if not isinstance(part, Nest):
        return leaves[part.index] if part else b.constant(None)
    items = [put_together(b, types, each, leaves) for each in part.parts]
    if part.kind is NestKind.DICT:
        pairs = [each for key, item in zip(part.keys, items) for each in (b.constant(key), item)]
        return b.emit(kinds.DICT_CONSTRUCT, pairs, [types[part]]).output
    kind = kinds.LIST_CONSTRUCT if part.kind is NestKind.LIST else kinds.TUPLE_CONSTRUCT
    return b.emit(kind, items, [types[part]]).output
