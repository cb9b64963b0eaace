"""The methods of built-in types. Each is compiled by a function that has its Python signature."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relight.errors import an
from relight.frontend.python.core import arguments, declarations, handlers
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.items import Source, as_items, value_behind
from relight.frontend.python.datamodel import (
    containers,
    conversions,
    members,
    protocols,
    truthiness,
)
from relight.frontend.python.inference.bounds import NUMBERS, SETS, TUPLES, mixed_in, user_class
from relight.frontend.python.objects import construction, foreign, remote_calls
from relight.frontend.python.operators import comparisons, reductions, text
from relight.frontend.python.pytorch import overloads, tensors
from relight.ir.graph import Value
from relight.ops.registry import table
from relight.types.python import (
    NESTED,
    RANGE,
    SIZE,
    SLICE,
    FrozenSetType,
    ItemsType,
    IteratorType,
    KeysType,
    RecordType,
    RRefType,
    SetType,
    ValuesType,
)
from relight.types.structural import (
    BOOL,
    INT,
    NONE,
    STR,
    TENSOR,
    AwaitType,
    DictType,
    FutureType,
    ListType,
    TupleType,
    Type,
    alternatives,
)
from relight.values.instances import InstanceType

Handler = Callable[..., Value | None]

# By the class of the type, or for a type with no parts, the type.
_METHODS: dict[tuple[Any, str], Handler] = {}
# The handlers that take the whole `Arguments`.
_RAW: set[Handler] = set()
_CONSUMERS = {(ListType, "extend"), (DictType, "update"), (STR, "join")}
LIST_METHODS = frozenset(dir(list)) - frozenset(dir(object))


def _method(owners: Any, *names: str, is_raw: bool = False) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        for owner in owners if isinstance(owners, tuple) else [owners]:
            _METHODS.update(dict.fromkeys(((owner, name) for name in names), handler))
        _RAW.update([handler] * is_raw)
        return handler

    return register


def _named(owners: Any, *names: str) -> Callable[[Handler], Handler]:
    """Registers one handler for several methods. Its first argument is the method's name."""

    def register(handler: Handler) -> Handler:
        for name in names:
            _method(owners, name)(functools.partial(handler, name))
        return handler

    return register


def _handler(type_: Type, name: str) -> Handler | None:
    type_ = ListType(NESTED) if type_ is NESTED else mixed_in(type_) or type_
    if name in ("_replace", "_asdict") and not user_class(type_):
        return None
    return next(
        filter(None, (_METHODS.get((key, name)) for key in (type_, *type(type_).__mro__))), None
    )


def _schemas(type_: Type, name: str) -> list[Any]:
    atom = INT if type_ in (BOOL, NESTED) else mixed_in(type_) or type_
    is_scalar = atom in (*NUMBERS, STR)
    return [each.schema for each in table.overloads(f"py::{atom}_{name}")] if is_scalar else []


def exists(type_: Type, name: str) -> bool:
    return bool(_handler(type_, name) or _schemas(type_, name))


def consumes(type_: Type, name: str) -> bool:
    return (type_ if type_ is STR else type(type_), name) in _CONSUMERS


def call(c: Compiler, receiver: Value, name: str, args: Arguments) -> Value:
    receiver = conversions.plain(c, receiver)
    title = f"{getattr(members.python_class(receiver.type), '__name__', receiver.type)}.{name}"
    handler = _handler(receiver.type, name)
    if not handler:
        return overloads.emit_call(c, title, _schemas(receiver.type, name), args.after(receiver), 1)
    if handler in _RAW:
        return handler(c, receiver, args) or c.constant(None)
    return handlers.call_handler(c, title, handler, args, receiver)


_method(STR, "format", is_raw=True)(lambda c, self, args: text.fill(c, self, args))
_method(RecordType, "_replace", is_raw=True)(
    lambda c, self, args: construction.replaced(c, self, args)
)


@_method(STR, "format_map")
def _format_map(c: Compiler, self: Value, mapping: Value, /) -> Value:
    if not any(isinstance(part, DictType) for part in alternatives(mapping.type)):
        raise c.unsupported(f"`format_map` of {an(mapping.type)}")
    return text.fill(c, self, Arguments(mapping=mapping))


@_method(STR, "join")
def _join(c: Compiler, self: Value, parts: Source, /) -> Value:
    items = as_items(parts)
    listed = value_behind(items, ListType) or containers.collect(c, ListType, items, "joined")
    item = listed.type.parts[0]
    if not any(STR in (part, mixed_in(part)) for part in alternatives(item) or [STR]):
        raise c.error(f"`join` takes strings, not `{item}`", "convert each with `str(...)`")
    return c.op("py::str_join", self, listed)


@_method(RecordType, "_asdict")
def _asdict(c: Compiler, self: Value) -> Value:
    pairs = zip(arguments.keyword_names(self.type), containers.elements(c, self))
    return containers.new_dict(
        c, [part for name, value in pairs for part in (c.constant(name), value)]
    )


@_method(ListType, "append")
def _append(c: Compiler, self: Value, item: Value, /) -> None:
    containers.append(c, self, item)


@_method(ListType, "extend")
def _extend(c: Compiler, self: Value, items: Source, /) -> None:
    containers.extend(c, self, as_items(items))


@_method(ListType, "insert")
def _insert(c: Compiler, self: Value, index: Value, item: Value, /) -> None:
    c.op(
        "aten::insert",
        self,
        conversions.as_index(c, index),
        declarations.stored(c, self.type, 0, item),
    )


@_method(ListType, "pop")
def _pop_item(c: Compiler, self: Value, index: Value | None = None, /) -> Value:
    position = conversions.as_index(c, index) if index else c.constant(-1)
    return containers.item_of(c, self, c.op("py::pop", self, position, result=self.type.parts[0]))


@_method(ListType, "reverse")
def _reverse(c: Compiler, self: Value) -> None:
    c.op("aten::reverse", self)


@_method(ListType, "sort")
def _sort(
    c: Compiler, self: Value, *, key: Value | None = None, reverse: Value | None = None
) -> None:
    reductions.sort(c, self, key, reverse)


def _searched(c: Compiler, sequence: Value, item: Value) -> list[Value]:
    for part in sequence.type.parts:
        protocols.require_comparison(c, part, item.type, "eq")
    return list(comparisons.comparable(c, sequence, item))


@_method((ListType, *TUPLES, RANGE), "count")
def _count(c: Compiler, self: Value, item: Value, /) -> Value:
    return c.op("py::count", *_searched(c, self, item), result=INT)


@_method((ListType, *TUPLES, RANGE), "index")
def _index(c: Compiler, self: Value, item: Value, /, *bounds: Value) -> Value:
    return c.op(
        "py::index_of",
        *_searched(c, self, item),
        *(conversions.as_index(c, each) for each in bounds),
    )


@_method(ListType, "remove")
def _remove(c: Compiler, self: Value, item: Value, /) -> None:
    searched = _searched(c, self, item)
    if searched[0] is self:
        c.op("py::remove", self, item)
    else:
        c.op("py::delitem", self, c.op("py::index_of", *searched))


@_method((ListType, DictType, SetType), "clear")
def _clear(c: Compiler, self: Value) -> None:
    c.op("py::clear", self)


@_method((ListType, DictType, SetType, FrozenSetType), "copy")
def _copy(c: Compiler, self: Value) -> Value:
    if isinstance(self.type, FrozenSetType):
        return self
    return c.op("py::copy", self, result=c.fresh(self.type.with_parts(self.type.parts)))


@_method(SIZE, "numel")
def _numel(c: Compiler, self: Value) -> Value:
    return reductions.product(c, self)


@_method(SLICE, "indices")
def _indices(c: Compiler, self: Value, length: Value, /) -> Value:
    given = c.static(slice.indices), self, conversions.as_index(c, length)
    return c.op("py::apply", *given, result=TupleType(INT, INT, INT))


@_named(DictType, "keys", "values", "items")
def _view(name: str, c: Compiler, self: Value) -> Value:
    key, value = self.type.parts
    type_ = {
        "keys": KeysType(key),
        "values": ValuesType(value),
        "items": ItemsType(TupleType(key, value)),
    }[name]
    return containers.item_of(c, self, c.op(f"py::{name}", self, result=type_))


@_named(DictType, "get", "pop")
def _look_up(name: str, c: Compiler, self: Value, key: Value, /, *default: Value) -> Value:
    if len(default) > 1:
        raise c.error(f"`dict.{name}` takes a key and a default")
    otherwise = [value.type for value in default] or [NONE] * (name == "get")
    result = c.facts.unify([self.type.parts[1], *otherwise])
    value = c.op(
        f"py::{name}", self, protocols.as_key(c, key, self.type.parts[0]), *default, result=result
    )
    return containers.item_of(c, self, value) if default or name == "pop" else value


@_method(DictType, "setdefault")
def _setdefault(c: Compiler, self: Value, key: Value, default: Value | None = None, /) -> Value:
    key = declarations.stored(c, self.type, 0, key)
    default = declarations.stored(c, self.type, 1, default or c.constant(None))
    given = self, protocols.as_key(c, key, self.type.parts[0]), default
    return containers.item_of(c, self, c.op("py::setdefault", *given, result=self.type.parts[1]))


@_method(DictType, "popitem")
def _popitem(c: Compiler, self: Value, last: Value | None = None) -> Value:
    given = [truthiness.truth(c, last)] if last else []
    return containers.item_of(
        c, self, c.op("py::popitem", self, *given, result=TupleType(*self.type.parts))
    )


@_method(DictType, "move_to_end")
def _move_to_end(c: Compiler, self: Value, key: Value, last: Value | None = None) -> None:
    key = protocols.as_key(c, key, self.type.parts[0])
    c.op("py::move_to_end", self, key, truthiness.truth(c, last or c.constant(True)))


@_method(DictType, "update")
def update_dict(c: Compiler, self: Value, entries: Source | None = None, /, **named: Value) -> None:
    if entries:
        containers.update_dict(c, self, as_items(entries))
    for name, value in named.items():
        containers.set_entry(c, self, c.constant(name), value)


@_method(SetType, "add")
def _add(c: Compiler, self: Value, item: Value, /) -> None:
    item = declarations.stored(c, self.type, 0, item)
    c.op("py::set_add", self, protocols.as_key(c, item, self.type.parts[0]))


@_named(SetType, "remove", "discard")
def _discard(name: str, c: Compiler, self: Value, item: Value) -> None:
    c.op(f"py::{name}", self, protocols.as_key(c, item, self.type.parts[0]))


@_method(SetType, "pop")
def _pop_any(c: Compiler, self: Value) -> Value:
    return containers.item_of(c, self, c.op("py::pop", self, result=self.type.parts[0]))


@_named(
    SetType, "update", "intersection_update", "difference_update", "symmetric_difference_update"
)
def _update_set(name: str, c: Compiler, self: Value, *others: Value) -> None:
    given, item = containers.set_operands(c, self, others)
    if name != "difference_update":
        declarations.hold(c, self.type, 0, item)
    c.op(f"py::{name}", self, *given)


@_named(SETS, "union", "intersection", "difference", "symmetric_difference")
def _combine(name: str, c: Compiler, self: Value, *others: Value) -> Value:
    return containers.set_algebra(c, f"py::{name}", self, others, keeps_left=name == "difference")


@_named((*SETS, KeysType), "issubset", "issuperset", "isdisjoint")
def _relate(name: str, c: Compiler, self: Value, other: Value) -> Value:
    return c.op(f"py::{name}", self, *containers.set_operands(c, self, [other])[0], result=BOOL)


@_method(IteratorType, "close")
def _close(c: Compiler, self: Value) -> None:
    c.doubt()
    c.op("py::close", self)


@_method(IteratorType, "__next__")
def _next(c: Compiler, self: Value) -> Value:
    return c.call_static(next, Arguments([self]))


_method(RRefType, "to_here")(lambda c, self, timeout=None: remote_calls.to_here(c, self, timeout))
_method(RRefType, "owner")(lambda c, self: remote_calls.owner(c, self))


@_method(FutureType, "wait")
def wait(c: Compiler, future: Value, /) -> Value:
    if c.must_split(future):
        return c.split(future, lambda one: wait(c, one))
    if not isinstance(future.type, FutureType):
        raise c.error(f"`wait` takes a future, not {an(future.type)}")
    c.doubt()
    return c.op(
        "prim::awaitable_wait" if isinstance(future.type, AwaitType) else "aten::wait", future
    )


def is_method(c: Compiler, type_: Type, name: str) -> bool:
    if isinstance(type_, InstanceType) and c.program.classes.has_attribute(type_, name):
        return False
    if found := members.member_of(type_, name):
        return members.is_function_member(found[1])
    if members.is_super(type_) or name in getattr(type_, "fields", ()):
        return members.is_super(type_)
    if type_ is TENSOR:
        return not tensors.has_property(name) and tensors.has_method(name)
    return foreign.has_method(type_, name) or exists(type_, name)
