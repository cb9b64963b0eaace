"""Python's lists, tuples, dicts, sets, ranges and iterators."""

from __future__ import annotations

import itertools
import operator as python
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from relight.errors import an, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.tensor.primitive import forbid_tracing
from relight.types.python import Size
from relight.values.copying import deep_copy, shallow_copy
from relight.values.objects import UNINITIALIZED
from relight.values.presentation import compared

_MISSING = object()
_WRITTEN = "s(a!) self"


@operator("py::key(t(a) key) -> t(a)")
def key(value: Any) -> Any:
    """Marks a key that may go by identity, which is more than a plan guards."""
    forbid_tracing("it uses tensors or objects as keys")
    return value


@operator("py::copy_of(Any value, bool is_deep) -> r", traits=Trait.OPAQUE)
def copy_of(value: Any, is_deep: bool) -> Any:
    forbid_tracing("it copies a value whole")
    return deep_copy(value) if is_deep else shallow_copy(value)


register(
    "py::len(Any a) -> int",
    len,
    traits=Trait.SIZES_IN_SEQUENCE | Trait.ONLY_MOVES | Trait.NEVER_RAISES,
)
register("py::hash(Any a) -> int", hash, traits=Trait.ASKS_IDENTITY)
register("py::getitem(Any a, Any key) -> r(*)", python.getitem, traits=Trait.SIZES_IN_SEQUENCE)
register(
    f"py::setitem({_WRITTEN}, Any key, Any value) -> ()",
    python.setitem,
    traits=Trait.SIZES_IN_SEQUENCE,
)
register(f"py::delitem({_WRITTEN}, Any key) -> ()", python.delitem)
register("py::contains(Any a, Any item) -> bool", python.contains)
register("py::concat(Any a, Any b) -> r", python.concat, traits=Trait.SIZES_IN_SEQUENCE)
register("py::repeat(Any a, int count) -> r", python.mul)
register("py::make_slice(Any start, Any end, Any step) -> r", slice, traits=Trait.SIZES_ANYWHERE)
register(
    "py::slice(Any a, int? start, int? end, int? step) -> r",
    lambda items, start, end, step: items[start:end:step],
    traits=Trait.SIZES_IN_SEQUENCE,
)
register("py::Size(Any sizes) -> r", Size, traits=Trait.SIZES_IN_SEQUENCE | Trait.NEVER_RAISES)
for _sequence in (list, tuple):
    register(f"py::{_sequence.__name__}(...) -> r", _sequence, traits=Trait.SIZES_IN_SEQUENCE)
for _class in (set, frozenset, dict, OrderedDict, range):
    register(f"py::{_class.__name__}(...) -> r", _class)
register("py::is_ordered(Any mapping) -> bool", lambda mapping: isinstance(mapping, OrderedDict))


@operator("py::id(Any a) -> int", traits=Trait.ASKS_IDENTITY)
def identity(value: Any) -> int:
    forbid_tracing("it asks for an identity")
    return id(value)


def _method(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self, name)(*args)


for _name in ("pop", "popitem", "setdefault"):
    register(f"py::{_name}({_WRITTEN}, ...) -> r(*)", _method(_name))
for _name in (
    *("remove", "discard", "clear", "extend", "update", "move_to_end"),
    *("intersection_update", "difference_update", "symmetric_difference_update"),
):
    register(f"py::{_name}({_WRITTEN}, ...) -> ()", _method(_name))
register(f"py::set_add({_WRITTEN}, Any item) -> ()", set.add)
for _name in (
    *("copy", "get", "keys", "values", "items", "count", "issubset", "issuperset", "isdisjoint"),
    *("union", "intersection", "difference", "symmetric_difference"),
):
    register(f"py::{_name}(Any self, ...) -> r", _method(_name))
register("py::index_of(Any self, ...) -> int", _method("index"))


@operator("py::compared(...) -> r")
def compared_(*values: Any) -> Any:
    return compared(*values)


@operator(f"py::sort({_WRITTEN}, Any keys, bool reverse) -> ()")
def sort(items: list[Any], keys: list[Any] | None, reverse: bool) -> None:
    if keys is None:
        items.sort(reverse=reverse)
    else:
        order = sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)
        items[:] = [items[position] for position in order]


@operator("py::require_length(int length, int wanted, bool at_least) -> int")
def require_length(length: int, wanted: int, at_least: bool) -> int:
    if length < wanted:
        expected = f"at least {wanted}" if at_least else wanted
        raise ValueError(f"not enough values to unpack (expected {expected}, got {length})")
    if length > wanted and not at_least:
        raise ValueError(f"too many values to unpack (expected {wanted})")
    return length


@operator("py::require_class(Any value, str names) -> ()")
def require_class(value: Any, names: str) -> None:
    classes = [bool] if type(value) is bool else type(value).__mro__
    if value is not UNINITIALIZED and {each.__name__ for each in classes}.isdisjoint(names.split()):
        raise unsupported(
            f"{an(type(value).__name__)} in a large global container whose items were `{names}` "
            "when the script was compiled; script it again"
        )


register("py::iter(Any source) -> r", iter)
register("py::reversed(Any source) -> r", reversed)
register("py::enumerate(Any source, int start) -> r", enumerate)
register("py::zip(bool strict, ...) -> r", lambda strict, *parts: zip(*parts, strict=strict))
register("py::zip_rows(bool strict, Any rows) -> r", lambda strict, rows: zip(*rows, strict=strict))


@operator("py::next(Any iterator) -> (bool, r)")
def next_(iterator: Iterator[Any]) -> tuple[bool, Any]:
    """Whether there was another item, and that item."""
    item = next(iterator, _MISSING)
    return (False, UNINITIALIZED) if item is _MISSING else (True, item)


# Host code iterates over a dict or a set by counting, since Python's iterators have no native form.
@operator("py::advance(Any container, int[](a!) state) -> int")
def advance(container: Any, state: list[int]) -> int:
    """The next item's number, or -1. `state` has that number, and the length at the start."""
    number, length = state
    is_ordered = isinstance(container, OrderedDict)
    if number >= 0 and len(container) != length and not (is_ordered and number == length):
        state[1] = -1
        if is_ordered:
            state[0] = -1
            raise RuntimeError("OrderedDict mutated during iteration")
        name = "dictionary" if isinstance(container, dict) else "Set"
        raise RuntimeError(f"{name} changed size during iteration")
    state[0] = number + 1 if 0 <= number < length else -1
    return number if state[0] >= 0 else -1


def _numbered(items: Iterable[Any], number: int) -> Any:
    return next(itertools.islice(items, number, None))


register("py::key_at(Any container, int number) -> r(*)", _numbered)
register(
    "py::value_at(Any container, int number) -> r(*)",
    lambda entries, number: _numbered(entries.values(), number),
)
register("py::close(Any iterator) -> ()", _method("close"))

_BUILT_IN = "<built-in>"


def _mark_as_built_in(generator: Any) -> None:
    """Marks a generator that stands for an iterator with no `close`, such as a `map`."""
    generator.__name__ = _BUILT_IN


def _close_delegate(iterator: Any) -> None:
    """Closes what a `yield from` reads, if Python would."""
    if hasattr(iterator, "close") and getattr(iterator, "__name__", None) != _BUILT_IN:
        iterator.close()


register("py::mark_as_built_in(Any generator) -> ()", _mark_as_built_in)
register("py::close_delegate(Any iterator) -> ()", _close_delegate)
