"""Ranges, views of dicts, and iterators, which become a list and a position in it."""

from __future__ import annotations

import functools
from typing import Any

from relight.archive.writing.lowering import hazards
from relight.archive.writing.lowering.emitter import Emitter, rule
from relight.archive.writing.lowering.library import sequences, strings
from relight.archive.writing.problems import UnsavableError
from relight.errors import an
from relight.ir import kinds
from relight.ir.graph import Value
from relight.types.python import NESTED, RANGE, SLICE, IteratorType, VarTupleType, ViewType
from relight.types.structural import (
    BOOL,
    INT,
    NONE,
    STR,
    DictType,
    ListType,
    TupleType,
    Type,
    union,
)

_FRESH = ("py::iter", "py::reversed", "py::enumerate", "py::zip")


def listed(e: Emitter, value: Value) -> Value:
    """The items as a list, which is the value itself where it has the form of one."""
    type_ = value.type
    if isinstance(type_, (ListType, VarTupleType, ViewType)):
        return value if type(type_) is ListType else e.cast(value, ListType(type_.parts[0]))
    if isinstance(type_, TupleType):
        return e.make_list(e.unpack(value), ListType(union(type_.parts)))
    if isinstance(type_, DictType):
        return e.op("keys", ListType(type_.key), value)
    if isinstance(type_, IteratorType):
        items, position = _state(e, value)
        e.emit(kinds.SET_ATTR, [value, e.op("len", INT, items)], name="position")
        return e.op("slice", items.type, items, position)
    if type_ is STR:
        return e.call(strings.characters, value)
    if type_ == RANGE:
        return e.call(sequences.from_range, *e.unpack(value))
    if type_ is NESTED:
        return e.apply("unnest", ListType(NESTED), value)
    raise UnsavableError(f"iterating over {an(type_)}")


def _note_copy(e: Emitter, source: Type) -> None:
    if hazards.may_go_stale(e.node, source):
        e.caution(f"the saved code takes a copy here, and misses later changes to the `{source}`")


def _view(name: str, e: Emitter, entries: Value) -> Value:
    # While its keys are iterated over, Python lets no key come or go.
    users = [getattr(user, "kind", "") for user, _ in e.node.output.uses]
    if name != "keys" or users != ["py::iter"]:
        _note_copy(e, entries.type)
    key, value = entries.type.parts
    item = {"keys": key, "values": value, "items": TupleType(key, value)}[name]
    return e.op(name, ListType(item), entries)


for _name in ("keys", "values", "items"):
    rule(_name)(functools.partial(_view, _name))


@rule("range")
def _range(e: Emitter, start: Value, stop: Value, step: Value) -> Value:
    # This raises for a step of 0.
    e.op("__range_length", INT, start, stop, step)
    return e.make_tuple([start, stop, step], RANGE)


rule("make_slice")(lambda e, *bounds: e.make_tuple(bounds, SLICE))


def _state(e: Emitter, iterator: Value) -> tuple[Value, Value]:
    items = e.emit(kinds.GET_ATTR, [iterator], ListType(*iterator.type.parts), name="items").output
    return items, e.emit(kinds.GET_ATTR, [iterator], INT, name="position").output


def _over(e: Emitter, items: Value) -> Value:
    held = ListType(*e.result.parts)
    items = items if e.form(items.type) == e.form(held) else e.copied(items, held)
    iterator = e.emit(kinds.CREATE_OBJECT, (), e.result).output
    e.emit(kinds.SET_ATTR, [iterator, items], name="items")
    e.emit(kinds.SET_ATTR, [iterator, 0], name="position")
    return iterator


@rule("iter")
def _iterate(e: Emitter, source: Value) -> Value:
    return source if isinstance(source.type, IteratorType) else _over(e, listed(e, source))


@rule("reversed")
def _reversed(e: Emitter, source: Value) -> Value:
    if isinstance(source.type, ListType):
        _note_copy(e, source.type)
    items = listed(e, source)
    return _over(e, e.op("slice", items.type, items, None, None, -1))


def _drained(e: Emitter, position: int, source: Value) -> Value:
    """All the items at once, of an iterator that nothing else draws from."""
    original = e.node.inputs[position]
    maker: Any = original.definer
    if len(original.uses) > 1 or getattr(maker, "kind", "") not in _FRESH:
        raise UnsavableError("an iterator that draws on another which is also used elsewhere")
    if isinstance(maker.inputs[0].type, ListType):
        _note_copy(e, maker.inputs[0].type)
    return listed(e, source)


def _rows(e: Emitter, count: Value, row: Any) -> Value:
    rows = e.make_list([], ListType(*e.result.parts))
    e.each(count, lambda index: e.append(rows, e.make_tuple(row(index))))
    return _over(e, rows)


@rule("enumerate")
def _enumerate(e: Emitter, source: Value, start: Value) -> Value:
    items = _drained(e, 0, source)
    count = e.op("len", INT, items)
    return _rows(e, count, lambda i: [e.apply("add", INT, start, i), e.item(items, i)])


@rule("zip")
def _zip(e: Emitter, is_strict: Value, *sources: Value) -> Value:
    if not is_strict.is_constant or not sources:
        raise UnsavableError("this form of `zip`")
    lists = [_drained(e, position, each) for position, each in enumerate(sources, 1)]
    lengths = e.make_list([e.op("len", INT, each) for each in lists], ListType(INT))
    count = e.op("prim::min", INT, lengths)
    if is_strict.constant:
        is_uneven = e.op("ne", BOOL, count, e.op("prim::max", INT, lengths))
        e.choose(
            is_uneven,
            lambda: e.fail(ValueError, "zip() arguments differ in length"),
            lambda: None,
            NONE,
        )
    return _rows(e, count, lambda i: [e.item(each, i) for each in lists])


@rule("next")
def _next(e: Emitter, iterator: Value) -> list[Value]:
    (items, position), (type_,) = _state(e, iterator), iterator.type.parts

    def advance() -> Value:
        e.emit(kinds.SET_ATTR, [iterator, e.op("add", INT, position, 1)], name="position")
        return e.item(items, position)

    def stay_finished() -> Value:
        e.emit(kinds.SET_ATTR, [iterator, e.make_list([], items.type)], name="items")
        return e.emit(kinds.UNINITIALIZED, (), type_).output

    has_item = e.op("lt", BOOL, position, e.op("len", INT, items))
    return [has_item, e.choose(has_item, advance, stay_finished, type_)]
