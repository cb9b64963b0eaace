"""Making, filling and unpacking lists, tuples, dicts and sets."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from relight.errors import an
from relight.frontend.python.core import arguments, declarations
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.items import Elements, Items
from relight.frontend.python.datamodel import conversions, members, protocols
from relight.frontend.python.inference.bounds import SETS, item_types, mixed_in
from relight.ir import kinds
from relight.ir.graph import Node, Value
from relight.types.python import (
    HIDDEN,
    NESTED,
    RANGE,
    FrozenSetType,
    IteratorType,
    SetType,
    StaticType,
    VarTupleType,
)
from relight.types.structural import (
    NEVER,
    TENSOR,
    Compound,
    DictType,
    ListType,
    TupleType,
    Type,
    UnionType,
)


def unnested(c: Compiler, value: Value) -> Value:
    """`value` with a type that tells its items.

    What `tolist` gave is taken for a list: if it is a number, Python's own operation fails. A named
    tuple that holds its own kind becomes a plain one.
    """
    if HIDDEN in value.type.parts and not members.has_container_methods(value.type):
        return c.make_tuple(elements(c, value))
    return c.cast(value, ListType(NESTED)) if value.type is NESTED else value


def has_lenient_items(c: Compiler, container: Value) -> bool:
    return container in c.lenient or c.facts.is_open(container.type)


def item_of(c: Compiler, container: Value, item: Value) -> Value:
    if has_lenient_items(c, container) and not item.is_constant:
        c.lenient.add(item)
    return c.reachable(item)


def elements(c: Compiler, whole: Value) -> Sequence[Value]:
    """The items of a tuple whose length is known."""
    maker = whole.definer
    if isinstance(maker, Node) and maker.kind == kinds.TUPLE_CONSTRUCT:
        parts = list(maker.inputs)
    else:
        unpacked = c.emit(kinds.TUPLE_UNPACK, [whole], whole.type.parts).outputs
        parts = [item_of(c, whole, part) for part in unpacked]
    if HIDDEN not in whole.type.parts:
        return parts
    real = c.program.classes.parts_of(whole.type)
    parts = [c.reachable(c.cast(part, type_)) for part, type_ in zip(parts, real)]
    c.lenient.update(parts)
    return parts


def item_at(c: Compiler, sequence: Value, index: Value) -> Value:
    type_ = sequence.type
    held = c.facts.unify(item_types(mixed_in(type_) or type_) or ())
    if isinstance(type_, TupleType) and index.is_constant:
        if not -len(type_.parts) <= index.constant < len(type_.parts):
            raise c.error(f"the index {index.constant} is out of range for {an(type_)}")
        return elements(c, sequence)[int(index.constant)]
    item = c.op("py::getitem", sequence, index, result=held)
    if isinstance(type_, TupleType):
        c.lenient.add(item)
    return item_of(c, sequence, item)


def length(c: Compiler, value: Value) -> Value:
    value = unnested(c, value)
    type_ = value.type
    if c.must_split(value):
        return c.split(value, lambda one: length(c, one))
    if members.has_special(type_, "__len__"):
        count = conversions.as_index(c, c.call_method(value, "__len__", Arguments()))
        c.fail_if(
            c.op("aten::lt", count, c.constant(0)), ValueError, "__len__() should return >= 0"
        )
        return count
    if isinstance(type_, TupleType):
        return c.constant(len(type_.parts))
    if isinstance(type_, StaticType) and hasattr(type_.value, "__members__"):
        return c.constant(len(type_.value))
    value = c.tuple_sources.get(value, value)
    if type_ is TENSOR:
        c.fail_if(
            c.op("aten::eq", c.op("aten::dim", value), c.constant(0)),
            TypeError,
            "len() of a 0-d tensor",
        )
    if isinstance(value.type, ListType) or type_ is TENSOR:
        return c.op("aten::len", value)
    if item_types(mixed_in(type_) or type_) is None or isinstance(type_, IteratorType):
        raise c.error(f"{an(type_)} has no length")
    return c.op("py::len", value)


def new_list(c: Compiler, values: Sequence[Value]) -> Value:
    type_ = c.fresh(ListType(c.facts.unify(value.type for value in values)))
    return c.emit(kinds.LIST_CONSTRUCT, values, [type_]).output


class Collector:
    """Fills a new container. Nothing else can see it yet, so its type is set as items arrive."""

    def __init__(self, c: Compiler, kind: type[Compound], purpose: str = "made") -> None:
        self._c = c
        self._kind = kind
        self._origin = c.stable_key((purpose, kind))
        empty = kind(*[NEVER] * (2 if kind is DictType else 1))
        if kind is SetType:
            self._value = c.op("py::set", result=empty)
        else:
            maker = kinds.LIST_CONSTRUCT if kind is ListType else kinds.DICT_CONSTRUCT
            self._value = c.emit(maker, (), [empty]).output
        self._same = [self._value]

    def _hold(self, types: Sequence[Type]) -> Type:
        type_ = self._c.facts.container(self._origin, self._kind(*types))
        for value in self._same:
            value.type = type_
        return type_

    def add(self, *values: Value) -> None:
        c = self._c
        type_ = self._hold([value.type for value in values])
        if self._kind is ListType:
            self._same.append(c.op("aten::append", self._value, values[0]))
        else:
            key = protocols.as_key(c, values[0], type_.parts[0])
            c.op("py::setitem" if values[1:] else "py::set_add", self._value, key, *values[1:])

    def add_all(self, items: Items) -> None:
        if self._kind is DictType:
            _each_entry(self._c, items, self.add)
        else:
            items.each(self._c, self.add, ())

    def finish(self) -> Value:
        self._hold([NEVER] * len(self._value.type.parts))
        return self._value


def _built_in_source(c: Compiler, items: Items) -> tuple[Value, Type] | None:
    """The container behind `items` and the type of its items, if Python itself can iterate it."""
    if not isinstance(items, Elements):
        return None
    value = unnested(c, items.value)
    held = item_types(value.type)
    if held is None or value.type is TENSOR or value.type == RANGE:
        return None
    if isinstance(value.type, IteratorType):
        c.doubt()
    return value, c.facts.unify(held)


def collect(c: Compiler, kind: type[Compound], items: Items, purpose: str = "made") -> Value:
    """A new list, set or dict."""
    known = _built_in_source(c, items)
    if known and kind is not DictType:
        if kind is SetType:
            protocols.require_hashable(c, known[1], known[1])
            known = protocols.marked_as_keys(c, known[0]), known[1]
        name = "py::set" if kind is SetType else "py::list"
        return c.op(name, known[0], result=c.fresh(kind(known[1]), purpose))
    result = Collector(c, kind, purpose)
    result.add_all(items)
    return result.finish()


def readable_list(c: Compiler, value: Value, most: int | None = None) -> Value:
    """The items of `value` as a list, which may be `value` itself. An iterator gives `most`."""
    value = unnested(c, c.tuple_sources.get(value, value))
    if isinstance(value.type, ListType):
        return value
    if most is not None and isinstance(value.type, IteratorType):
        value = c.op(
            "py::apply", c.static(itertools.islice), value, c.constant(most), result=value.type
        )
    return collect(c, ListType, Elements(value), f"items of {value.type}")


def frozen(c: Compiler, items: Value, type_: Type | None = None) -> Value:
    """A tuple of the items of a list that nothing else holds."""
    name = "py::Size" if type_ else "py::tuple"
    result = c.op(name, items, result=type_ or VarTupleType(items.type.parts[0]))
    c.tuple_sources[result] = items
    if isinstance(items.type.parts[0], UnionType) and has_lenient_items(c, items):
        c.lenient.add(result)
    return result


def operator_result(c: Compiler, items: Value, type_: Type | None = None) -> Value:
    """A tuple, as in Python, unless the program changes it, as TorchScript allows of `x.size()`."""
    fact = c.stable_key("is changed")
    if c.facts.holds(fact):
        if type_:
            c.facts.widen(declarations.SHAPE_AS_LIST)
        return c.emit(kinds.CAST, [items], [c.fresh(items.type)]).output
    result = frozen(c, items, type_)
    c.list_facts[result] = fact
    return result


def expect_list(c: Compiler, value: Value) -> None:
    """Goes before a change to `value`, and compiles again if `operator_result` made it a tuple."""
    if fact := c.list_facts.get(value):
        c.facts.widen(fact)


def append(c: Compiler, target: Value, item: Value) -> None:
    c.op("aten::append", target, declarations.stored(c, target.type, 0, item))


def extend(c: Compiler, target: Value, items: Items) -> None:
    if not (known := _built_in_source(c, items)):
        items.each(c, lambda item: append(c, target, item), ())
        return
    declarations.hold(c, target.type, 0, known[1])
    c.op("py::extend", target, known[0])


def set_entry(c: Compiler, target: Value, key: Value, value: Value) -> None:
    key, value = (
        declarations.stored(c, target.type, i, each) for i, each in enumerate((key, value))
    )
    c.op("py::setitem", target, protocols.as_key(c, key, target.type.parts[0]), value)


def _each_entry(c: Compiler, items: Items, body: Callable[[Value, Value], None]) -> None:
    if isinstance(items, Elements):
        source = items.value
        if c.must_split(source):
            c.split(source, lambda one: _each_entry(c, Elements(one), body))
            return
        if isinstance(source.type, DictType):
            items = Elements(c.call_method(source, "items", Arguments()))
        elif arguments.is_keyword_pack(source.type):
            for name, value in zip(arguments.keyword_names(source.type), elements(c, source)):
                body(c.constant(name), value)
            return
    items.each(c, lambda pair: body(*unpack(c, pair, 2)), ())


def update_dict(c: Compiler, target: Value, items: Items) -> None:
    _each_entry(c, items, lambda key, value: set_entry(c, target, key, value))


def set_operands(c: Compiler, left: Value, others: Sequence[Value]) -> tuple[list[Value], Type]:
    """`others` as containers that Python can iterate, and the type of the items of all."""
    given = [
        each if _built_in_source(c, Elements(each)) else readable_list(c, each) for each in others
    ]
    item = c.facts.unify(part for each in (left, *given) for part in item_types(each.type) or ())
    protocols.require_hashable(c, item, item)
    return [protocols.marked_as_keys(c, unnested(c, each)) for each in given], item


def set_algebra(
    c: Compiler, name: str, left: Value, others: Sequence[Value], keeps_left: bool
) -> Value:
    given, item = set_operands(c, left, others)
    item = left.type.parts[0] if keeps_left else item
    is_frozen = isinstance(left.type, FrozenSetType) and all(
        isinstance(each.type, SETS) or not name.endswith(("or", "and", "sub")) for each in given
    )
    return c.op(
        name, left, *given, result=FrozenSetType(item) if is_frozen else c.fresh(SetType(item))
    )


def new_dict(c: Compiler, entries: Sequence[Value], purpose: str = "made") -> Value:
    """`entries` are keys and values in turn."""
    columns = (c.facts.unify(value.type for value in entries[start::2]) for start in (0, 1))
    type_ = c.fresh(DictType(*columns), purpose)
    inputs = [
        value if i % 2 else protocols.as_key(c, value, type_.parts[0])
        for i, value in enumerate(entries)
    ]
    return c.emit(kinds.DICT_CONSTRUCT, inputs, [type_]).output


def unpack(c: Compiler, value: Value, count: int, star: int | None = None) -> Sequence[Value]:
    """`count` values. The one at `star` is a list of all that the others leave."""
    if c.must_split(value):
        return _unpack_union(c, value, count, star)
    fixed, after = count - (star is not None), count - (star or 0) - 1
    if isinstance(value.type, TupleType):
        parts = elements(c, value)
        if len(parts) < fixed or (star is None and len(parts) > fixed):
            raise c.error(f"{an(value.type)} cannot be unpacked into {fixed} values")
        if star is None:
            return parts
        end = len(parts) - after
        return [*parts[:star], new_list(c, parts[star:end]), *parts[end:]]
    items = readable_list(c, value, most=fixed + 1 if star is None else None)
    length = c.op("aten::len", items)
    c.op("py::require_length", length, c.constant(fixed), c.constant(star is not None))
    (element,) = items.type.parts
    if star is None:
        found = c.emit(kinds.LIST_UNPACK, [items], [element] * count).outputs
        return [item_of(c, items, part) for part in found]

    def item(index: int) -> Value:
        return item_of(c, items, c.op("py::getitem", items, c.constant(index), result=element))

    bounds = map(c.constant, (star, -after or None, None))
    rest = c.op("py::slice", items, *bounds, result=c.fresh(ListType(element), "rest"))
    return [*map(item, range(star)), rest, *map(item, range(-after, 0))]


def _unpack_union(c: Compiler, value: Value, count: int, star: int | None) -> Sequence[Value]:
    """Tuples of unrelated types do not join, so then each item is widened before they meet."""
    is_ragged = c.stable_key(("is ragged", count, star))

    def row(one: Value) -> Value:
        parts = unpack(c, one, count, star)
        if not c.facts.holds(is_ragged):
            return c.make_tuple(parts)
        for position, part in enumerate(parts):
            c.facts.widen((is_ragged, position), part.type)
        return c.make_tuple([c.cast(p, c.facts.get((is_ragged, i))) for i, p in enumerate(parts)])

    whole = c.split(value, row)
    if isinstance(whole.type, UnionType):
        c.facts.widen(is_ragged)
    return elements(c, whole)
