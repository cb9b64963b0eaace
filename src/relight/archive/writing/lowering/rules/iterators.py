"""Ranges, views of dicts, and iterators, which become a list and a position in it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from relight.archive.writing.lowering import snapshots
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
    STR,
    DictType,
    ListType,
    TupleType,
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
        _finish(e, value)
        return e.op("slice", items.type, items, position)
    if type_ is STR:
        return e.call(strings.characters, value)
    if type_ == RANGE:
        return e.call(sequences.from_range, *e.unpack(value))
    if type_ is NESTED:
        return e.apply("unnest", ListType(NESTED), value)
    raise UnsavableError(f"iterating over {an(type_)}")


def _watch(e: Emitter, source: Value, parts: Sequence[str] = ("keys", "values")) -> None:
    """For a node that copies `source` where Python would not: raises if that could have shown."""
    last = snapshots.last_at_risk(e, {source.type})
    if last is None:
        return

    def contents() -> list[Value]:
        if isinstance(source.type, ListType):
            return [e.op("copy", source.type, source)]
        return [_entries(e, name, source) for name in parts]

    def compare() -> None:
        for pair in zip(contents(), before):
            e.call(sequences.require_unchanged, *pair)

    before = contents()
    e.checks_after.setdefault(last, []).append(compare)


def _entries(e: Emitter, name: str, entries: Value) -> Value:
    key, value = entries.type.parts
    item = {"keys": key, "values": value, "items": TupleType(key, value)}[name]
    return e.op(name, ListType(item), entries)


def _view(name: str, e: Emitter, entries: Value) -> Value:
    if not all(snapshots.is_loop_over_dict(user) for user, _ in e.node.output.uses):
        _watch(e, entries, ["keys"] if name == "keys" else ["keys", "values"])
    return _entries(e, name, entries)


for _name in ("keys", "values", "items"):
    rule(_name)(functools.partial(_view, _name))


@rule("range")
def _range(e: Emitter, start: Value, stop: Value, step: Value) -> Value:
    if not (step.is_constant and step.constant):
        e.fail_if(e.op("eq", BOOL, step, 0), ValueError, "range() arg 3 must not be zero")
    return e.make_tuple([start, stop, step], RANGE)


rule("make_slice")(lambda e, *bounds: e.make_tuple(bounds, SLICE))


def _state(e: Emitter, iterator: Value) -> tuple[Value, Value]:
    items = e.emit(kinds.GET_ATTR, [iterator], ListType(*iterator.type.parts), name="items").output
    return items, e.emit(kinds.GET_ATTR, [iterator], INT, name="position").output


def _finish(e: Emitter, iterator: Value) -> None:
    """Lets go of the list, whose later items a finished iterator must not yield."""
    nothing = e.make_list([], ListType(*iterator.type.parts))
    e.emit(kinds.SET_ATTR, [iterator, nothing], name="items")


def _over(e: Emitter, items: Value) -> Value:
    held = ListType(*e.result.parts)
    items = items if e.form(items.type) == e.form(held) else e.copied(items, held)
    iterator = e.emit(kinds.CREATE_OBJECT, (), e.result).output
    e.emit(kinds.SET_ATTR, [iterator, items], name="items")
    e.emit(kinds.SET_ATTR, [iterator, 0], name="position")
    return iterator


@rule("iter")
def _iterate(e: Emitter, source: Value) -> Value:
    if isinstance(source.type, IteratorType):
        return source
    if snapshots.is_loop_over_dict(e.node):
        name, entries = snapshots.dict_behind(e.node)
        if snapshots.last_at_risk(e, {entries.type}):
            e.loops_over_dicts[e.node.output] = (
                name,
                e.values[entries],
                _entries(e, "keys", e.values[entries]),
            )
    elif isinstance(source.type, DictType):
        _watch(e, source, ["keys"])
    elif isinstance(source.type, ListType) and e.form(source.type).parts != (
        e.form(*e.result.parts),
    ):
        _watch(e, source)
    return _over(e, listed(e, source))


@rule("reversed")
def _reversed(e: Emitter, source: Value) -> Value:
    if isinstance(source.type, (ListType, DictType)):
        _watch(e, source, ["keys"])
    items = listed(e, source)
    return _over(e, e.op("slice", items.type, items, None, None, -1))


def _is_fresh(iterator: Value) -> bool:
    maker: Any = iterator.definer
    if len(iterator.uses) > 1 or getattr(maker, "kind", "") not in _FRESH:
        return False
    is_handed_on = maker.kind == "py::iter" and isinstance(maker.inputs[0].type, IteratorType)
    return not is_handed_on or _is_fresh(maker.inputs[0])


def _drained(e: Emitter, position: int, source: Value) -> Value:
    """All the items at once, of an iterator that nothing else draws from."""
    original = e.node.inputs[position]
    maker: Any = original.definer
    if not _is_fresh(original):
        raise UnsavableError("an iterator that draws on another which is also used elsewhere")
    if maker.kind == "py::iter" and isinstance(maker.inputs[0].type, ListType):
        _watch(e, e.values[maker.inputs[0]])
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
        e.fail_if(is_uneven, ValueError, "zip() arguments differ in length")
    return _rows(e, count, lambda i: [e.item(each, i) for each in lists])


@rule("next")
def _next(e: Emitter, iterator: Value) -> list[Value]:
    (items, position), (type_,) = _state(e, iterator), iterator.type.parts
    name, entries, keys = e.loops_over_dicts.get(e.node.inputs[0], ("", None, None))
    if entries:
        e.call(sequences.require_key, entries, keys, position)

    def advance() -> Value:
        e.emit(kinds.SET_ATTR, [iterator, e.op("add", INT, position, 1)], name="position")
        if not (entries and keys) or name == "keys":
            return e.item(items, position)
        key = e.item(keys, position)
        value = e.op("__getitem__", entries.type.parts[1], entries, key)
        return value if name == "values" else e.make_tuple([key, value])

    def stay_finished() -> Value:
        _finish(e, iterator)
        return e.emit(kinds.UNINITIALIZED, (), type_).output

    has_item = e.op("lt", BOOL, position, e.op("len", INT, items))
    return [has_item, e.choose(has_item, advance, stay_finished, type_)]
