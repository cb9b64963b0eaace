"""Lists, tuples and dicts. Strings come here too where they are sequences."""

from __future__ import annotations

from typing import Any

from relight.archive.writing.lowering.emitter import Emitter, rule
from relight.archive.writing.lowering.library import sequences, strings
from relight.archive.writing.lowering.rules.iterators import listed
from relight.archive.writing.lowering.rules.objects import member_named
from relight.archive.writing.problems import UnsavableError
from relight.errors import an
from relight.ir import kinds
from relight.ir.graph import UNBOUNDED, Value
from relight.types.python import RANGE, SLICE, StaticType
from relight.types.structural import (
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
    UnionType,
    alternatives,
)

# Whether this Python's `sum` makes up for the rounding of such items.
_COMPENSATES = {FLOAT: bool(sum([1e16, 1.0, -1e16])), INT: bool(sum([1e16, 1, -1e16]))}


def _require(value: Value, *allowed: type, doing: str) -> None:
    if not isinstance(value.type, allowed):
        raise UnsavableError(f"{doing} {an(value.type)}")


def _key(e: Emitter, entries: Value, key: Value) -> Value:
    """Python finds 1 under 1.0, where TorchScript's keys all have one type."""
    if key.type != entries.type.parts[0]:
        raise UnsavableError(f"{an(key.type)} as a key of {an(entries.type)}")
    if key.type in (FLOAT, COMPLEX):
        e.call(sequences.require_known_key, entries, key)
    return key


def _index(e: Emitter, index: Value) -> Value:
    return e.apply("index", INT, index)


def _bound(e: Emitter, bound: Value) -> Value:
    """TorchScript takes the largest int for no bound."""
    if bound.type is NONE or (bound.is_constant and bound.constant != UNBOUNDED):
        return bound
    if bound.type is INT:
        return e.op("prim::min", INT, bound, UNBOUNDED - 1)
    return e.split(bound, lambda one: _bound(e, one), bound.type)


def _step(e: Emitter, step: Value) -> Value:
    is_given = (
        e.value(step.type is INT)
        if step.type in (INT, NONE)
        else e.op("__isnot__", BOOL, step, None)
    )
    return e.choose(is_given, lambda: e.cast(step, INT), lambda: e.value(1), INT)


@rule("len", splits=1, goes_by_form=True)
def _length(e: Emitter, value: Value) -> Value | int:
    if isinstance(value.type, TupleType):
        return len(value.type.parts)
    users = [getattr(user, "kind", "") for output in e.node.outputs for user, _ in output.uses]
    if value.type is STR and e.node.kind == "py::len" and users == ["aten::Bool"]:
        # Bytes say as well as characters whether it is empty.
        return e.op("len", INT, value)
    if value.type == RANGE:
        return e.call(sequences.range_length, *e.unpack(value))
    return e.op("len", INT, value if isinstance(value.type, DictType) else listed(e, value))


@rule("getitem")
def _get_item(e: Emitter, owner: Value, key: Value) -> Value | None:
    if isinstance(owner.type, StaticType):
        return member_named(e, key)
    if owner.type.parts[-1:] == (NEVER,):
        e.fail(LookupError, "the container is empty")
        return e.emit(kinds.UNINITIALIZED, (), e.result).output
    if isinstance(owner.type, DictType):
        return _checked_item(e, owner, _key(e, owner, key))
    if key.type == SLICE:
        return _slice(e, owner, *e.unpack(key))
    if owner.type == RANGE:
        return e.call(sequences.range_item, *e.unpack(owner), _index(e, key))
    if isinstance(owner.type, TupleType) and key.is_constant:
        return e.unpack(owner)[int(key.constant)]
    return _checked_item(e, listed(e, owner), _index(e, key))


def _checked_item(e: Emitter, owner: Value, key: Value) -> Value:
    """PyTorch would drop a bare `table[key]`, which is there to raise."""
    item = e.op("__getitem__", owner.type.parts[-1], owner, key)
    if not any(output.uses for output in e.node.outputs):
        e.keep_alive(item)
    return item


@rule("slice")
def _slice(e: Emitter, owner: Value, start: Value, stop: Value, step: Value) -> Value:
    if owner.type == RANGE:
        raise UnsavableError("a slice of a range")
    items = listed(e, owner)
    part = e.op("slice", items.type, items, _bound(e, start), _bound(e, stop), _step(e, step))
    return e.op("join", STR, "", part) if owner.type is STR else _as_result(e, part)


def _as_result(e: Emitter, fresh: Value) -> Value:
    """A new list may get a wider type of item than it was made with."""
    return fresh if e.form(fresh.type) == e.form(e.result) else e.copied(fresh, e.result)


@rule("setitem")
def _set_item(e: Emitter, owner: Value, key: Value, value: Value) -> None:
    if key.type == SLICE and isinstance(owner.type, ListType):
        e.call(
            sequences.assign_slice, owner, *e.unpack(key), e.copied(listed(e, value), owner.type)
        )
        return
    key = _key(e, owner, key) if isinstance(owner.type, DictType) else _index(e, key)
    e.emit("aten::_set_item", [owner, key, e.fit(value, owner.type.parts[-1])])


@rule("delitem")
def _delete_item(e: Emitter, owner: Value, key: Value) -> None:
    if isinstance(owner.type, DictType):
        e.emit("aten::Delete", [owner, _key(e, owner, key)])
    elif key.type == SLICE:
        e.call(sequences.delete_slice, owner, *e.unpack(key))
    else:
        e.emit("aten::Delete", [owner, _index(e, key)])


@rule("contains")
def _contains(e: Emitter, owner: Value, item: Value) -> Value | bool:
    if owner.type is STR:
        return e.op("ge", BOOL, e.op("find", INT, owner, item), 0)
    if isinstance(owner.type, DictType):
        if isinstance(item.type, UnionType):
            return e.split(item, lambda one: e.apply("contains", BOOL, owner, one), BOOL)
        if item.type == owner.type.key:
            return e.op("__contains__", BOOL, owner, _key(e, owner, item))
    if owner.type == RANGE and item.type is INT:
        return e.call(sequences.range_has, *e.unpack(owner), item)
    if isinstance(owner.type, TupleType) and len(owner.type.parts) == 1:
        return e.apply("same", BOOL, *e.unpack(owner), item)
    items = listed(e, owner)
    if item.type in (INT, STR) and items.type == ListType(item.type):
        return e.op("__contains__", BOOL, items, item)
    return e.op("ge", BOOL, e.call(sequences.find, items, item, 0, UNBOUNDED), 0)


@rule("concat")
def _concatenate(e: Emitter, a: Value, b: Value) -> Value:
    if e.form(a.type) == e.form(b.type) == e.form(e.result):
        return e.op("add", e.result, a, b)
    result = e.copied(listed(e, a), ListType(*e.result.parts))
    return e.op("add", result.type, result, e.copied(listed(e, b), result.type))


@rule("repeat")
def _repeat(e: Emitter, items: Value, count: Value) -> Value:
    if items.type is STR:
        return e.call(strings.repeated, items, count)
    items = listed(e, items)
    return _as_result(e, e.op("mul", items.type, items, e.op("prim::max", INT, count, 0)))


@rule("list", "tuple", "Size", splits=1, goes_by_form=True)
def _collect(e: Emitter, source: Value | None = None) -> Value:
    if source is None or isinstance(source.type, TupleType):
        return e.make_list(e.unpack(source) if source else [], e.result)
    items = listed(e, source)
    if e.form(items.type) != e.form(e.result):
        return e.copied(items, e.result)
    # Nothing can tell a new list from its copy.
    maker: Any = e.node.inputs[0]
    is_new = getattr(maker.definer, "kind", "") == "aten::size" and len(maker.uses) == 1
    is_new = is_new and maker.definer.block is e.node.block
    return items if is_new else e.op("list", items.type, items)


@rule("is_ordered")
def _is_ordered(e: Emitter, mapping: Value) -> Value:
    if mapping.type in e.lowering.survey.ordered_dicts:
        raise UnsavableError(f"the class of {an(mapping.type)} that may be an `OrderedDict`")
    return e.value(False)


@rule("copy", "OrderedDict")
def _copy(e: Emitter, source: Value) -> Value:
    _require(source, ListType, DictType, doing="copying")
    if isinstance(source.type, ListType):
        return _as_result(e, e.op("copy", source.type, source))
    if e.form(source.type) != e.form(e.result):
        raise UnsavableError(f"a copy of {an(source.type)} that becomes {an(e.result)}")
    return e.op("copy", e.result, source)


@rule("extend")
def _extend(e: Emitter, target: Value, source: Value) -> None:
    # A copy, since the two may be one list.
    e.emit("aten::extend", [target, e.copied(listed(e, source), target.type)])


rule("clear")(lambda e, target: e.emit("aten::clear", [target]))
rule("key")(lambda e, key: key)


@rule("pop")
def _pop(e: Emitter, owner: Value, key: Value, *default: Value) -> Value:
    if isinstance(owner.type, ListType):
        return e.op("pop", owner.type.element, owner, key)
    return _look_up(e, "pop", owner, key, *default)


@rule("get")
def _get(e: Emitter, owner: Value, key: Value, default: Value | None = None) -> Value:
    return _look_up(e, "__getitem__", owner, key, e.value(default))


def _look_up(
    e: Emitter, name: str, owner: Value, key: Value, default: Value | None = None
) -> Value:
    def found() -> Value:
        return e.op(name, owner.type.parts[1], owner, _key(e, owner, key))

    if default is None:
        return found()
    if owner.type.parts[0] is NEVER:
        return default
    return e.choose(e.apply("contains", BOOL, owner, key), found, lambda: default, e.result)


@rule("setdefault")
def _set_default(e: Emitter, owner: Value, key: Value, default: Value) -> Value:
    held = owner.type.parts[1]
    return e.op("setdefault", held, owner, _key(e, owner, key), e.retyped(default, held))


@rule("popitem")
def _pop_item(e: Emitter, owner: Value, *options: Value) -> Value:
    if options:
        raise UnsavableError("`popitem` with an argument")
    return e.call(sequences.pop_newest, owner)


@rule("index_of")
def _index_of(e: Emitter, owner: Value, item: Value, start: Any = 0, end: Any = UNBOUNDED) -> Value:
    return e.call(sequences.index, listed(e, owner), item, start, end)


@rule("remove")
def _remove(e: Emitter, owner: Value, item: Value) -> None:
    e.emit("aten::Delete", [owner, _index_of(e, owner, item)])


@rule("sort")
def _sort(e: Emitter, items: Value, keys: Value, reverse: Value) -> None:
    if keys.type is NONE and items.type.parts[0] in (INT, STR):
        e.emit("aten::sort", [items, reverse])
    else:
        e.call(sequences.sort, items, items if keys.type is NONE else keys, reverse)


@rule("sum")
def _sum(e: Emitter, items: Value, start: Value) -> Value:
    if FLOAT in alternatives(e.result) and _COMPENSATES[FLOAT]:
        return e.call(sequences.compensated_total, listed(e, items), start, _COMPENSATES[INT])
    return e.call(sequences.total, listed(e, items), start)


rule("count")(lambda e, owner, item: e.call(sequences.count, listed(e, owner), item))
rule("max")(lambda e, items: e.call(sequences.extreme, listed(e, items), True))
rule("min")(lambda e, items: e.call(sequences.extreme, listed(e, items), False))
# Saved code has its own copies of the globals.
rule("require_class")(lambda e, *args: None)
rule("require_length")(lambda e, *args: e.call(sequences.require_length, *args))


@rule("aten::mul_")
def _repeat_in_place(e: Emitter, target: Value, *rest: Value) -> Value:
    if isinstance(target.type, ListType):
        rest = (e.op("prim::max", INT, *rest, 0),)
    if e.node.schema and e.node.schema.overload == "eager" and rest[0].type in (INT, FLOAT):
        # TorchScript would round a number to a half target's dtype, but does not round a tensor.
        return e.op("mul_", target.type, target, e.op("prim::NumToTensor", TENSOR, *rest))
    return e.op("mul_", target.type, target, *rest)
