"""Lists and dicts."""

from __future__ import annotations

import functools
import operator as python
from collections.abc import Callable
from typing import Any

from relight.errors import index_error, program_error, runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64
from relight.tensor.primitive import forbid_tracing
from relight.values.comparison import equal, less
from relight.values.display import display


def _position(items: list[Any], index: int) -> int:
    if not -len(items) <= index < len(items):
        raise index_error(f"index {index} is out of range for a list of {len(items)}")
    return index


@operator(
    "aten::__getitem__.t(t[](a) list, int idx) -> t(*)",
    traits=Trait.SIZES_IN_SEQUENCE | Trait.ONLY_MOVES,
)
@operator("aten::select.t(t[](a) list, int idx) -> t(*)", traits=Trait.SIZES_IN_SEQUENCE)
def get_item(items: list[Any], index: int) -> Any:
    return items[_position(items, index)]


@operator(
    "aten::_set_item.t(t[](a!) l, int idx, t(b -> *) el) -> t[](a!)",
    traits=Trait.SIZES_IN_SEQUENCE | Trait.ONLY_MOVES,
)
def set_item(items: list[Any], index: int, value: Any) -> list[Any]:
    items[_position(items, index)] = value
    return items


@operator(
    "aten::append.t(t[](a!) self, t(c -> *) el) -> t[](a!)",
    traits=Trait.SIZES_IN_SEQUENCE | Trait.ONLY_MOVES,
)
def append(items: list[Any], value: Any) -> list[Any]:
    items.append(value)
    return items


@operator(
    "aten::slice.t(t[] l, int? start=None, int? end=None, int step=1) -> t[]",
    traits=Trait.NEW_CONTAINER | Trait.SIZES_IN_SEQUENCE,
)
def slice_(items: Any, start: int | None, end: int | None, step: int) -> Any:
    if not step:
        raise program_error(ValueError, "a slice needs a step other than 0")
    # Old code wrote the largest int for a missing bound, also when stepping backwards.
    start, end = (None if bound == (1 << 63) - 1 else bound for bound in (start, end))
    return items[start:end:step]


register(
    "aten::len.t(t[] a) -> int",
    len,
    traits=Trait.SIZES_IN_SEQUENCE | Trait.ONLY_MOVES | Trait.NEVER_RAISES,
)
register("aten::list.t(t[] l) -> t[]", list, traits=Trait.NEW_CONTAINER | Trait.SIZES_IN_SEQUENCE)
register(
    "aten::copy.t(t[](a) self) -> t[]", list, traits=Trait.NEW_CONTAINER | Trait.SIZES_IN_SEQUENCE
)
register(
    "aten::add.t(t[] a, t[] b) -> t[]",
    list.__add__,
    traits=Trait.NEW_CONTAINER | Trait.SIZES_IN_SEQUENCE,
)
register("aten::add_.t(t[](a!) self, t[] b) -> t[]", list.__iadd__, traits=Trait.SIZES_IN_SEQUENCE)
register("aten::mul.left_t(t[] l, int n) -> t[]", list.__mul__, traits=Trait.NEW_CONTAINER)
register("aten::mul_.t(t[](a!) l, int n) -> t[](a!)", list.__imul__)
register(
    "aten::mul.right_(int n, t[] l) -> t[]",
    lambda count, items: items * count,
    traits=Trait.NEW_CONTAINER,
)
register(
    "aten::extend.t(t[](a!) self, t[] other) -> ()", list.extend, traits=Trait.SIZES_IN_SEQUENCE
)
register(
    "aten::insert.t(t[](a!) self, int idx, t(b -> *) el) -> ()",
    list.insert,
    traits=Trait.SIZES_IN_SEQUENCE,
)
register("aten::reverse.t(t[](a!) self) -> ()", list.reverse, traits=Trait.SIZES_IN_SEQUENCE)
register("aten::clear.t(t[](a!) self) -> ()", list.clear)
register(
    "aten::pop.t(t[](a!) self, int idx=-1) -> t(*)",
    lambda items, index: items.pop(_position(items, index)),
    traits=Trait.SIZES_IN_SEQUENCE,
)
register(
    "aten::Delete.t(t[](a!) self, int idx) -> ()",
    lambda items, index: items.__delitem__(_position(items, index)),
)


def _lists_equal(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(equal, first, second))


def _index_of(items: list[Any], value: Any) -> int:
    for index, item in enumerate(items):
        if equal(item, value):
            return index
    raise program_error(ValueError, f"{display(value)} is not in the list")


def _extreme(choose: Callable[[list[Any]], Any], items: list[Any]) -> Any:
    if not items:
        raise runtime_error(f"{choose.__name__}() of an empty list")
    return choose(items)


def _extreme_list(beats: Callable[[Any, Any], bool], first: list[Any], second: list[Any]) -> Any:
    """One of the two lists itself: the second, unless the first beats it lexicographically."""
    for a, b in zip(first, second):
        if a != b:
            return first if beats(a, b) else second
    return first if beats(len(first), len(second)) else second


for _kind in ("int", "float", "bool", "str", "Tensor"):
    register(
        f"aten::eq.{_kind}_list({_kind}[] a, {_kind}[] b) -> bool",
        _lists_equal,
        traits=Trait.SIZES_IN_SEQUENCE,
    )
    register(
        f"aten::ne.{_kind}_list({_kind}[] a, {_kind}[] b) -> bool",
        lambda a, b: not _lists_equal(a, b),
        traits=Trait.SIZES_IN_SEQUENCE,
    )
    register(
        f"aten::remove.{_kind}({_kind}[](a!) self, {_kind} el) -> ()",
        lambda items, value: items.__delitem__(_index_of(items, value)),
    )
    register(f"aten::index.list_{_kind}({_kind}[] self, {_kind} el) -> int", _index_of)
    register(
        f"aten::count.{_kind}({_kind}[] self, {_kind} el) -> int",
        lambda items, value: sum(equal(item, value) for item in items),
    )
for _kind in ("int", "float", "str"):
    register(
        f"aten::__contains__.{_kind}_list({_kind}[] l, {_kind} item) -> bool",
        lambda items, value: value == value and value in items,
        traits=Trait.SIZES_IN_SEQUENCE,
    )
for _kind in ("int", "float", "bool"):
    register(f"aten::any.{_kind}({_kind}[] self) -> bool", any)
    register(f"aten::all.{_kind}({_kind}[] self) -> bool", all)
    register(f"prim::max.self_{_kind}({_kind}[] self) -> {_kind}", functools.partial(_extreme, max))
    register(f"prim::min.self_{_kind}({_kind}[] self) -> {_kind}", functools.partial(_extreme, min))
    for _name, _beats in (("max", python.gt), ("min", python.lt)):
        register(
            f"prim::{_name}.{_kind}_list({_kind}[] l, {_kind}[] r) -> {_kind}[]",
            functools.partial(_extreme_list, _beats),
        )
register("aten::any.str(str[] self) -> bool", any)
register("prim::rangelist(int n) -> int[]", lambda count: list(range(count)))
register("aten::sum.int(int[] self) -> int", lambda items: INT64.wrap(sum(items)))
register("aten::sum.bool(bool[] self) -> int", sum)
# Not `sum`, which compensates for rounding from Python 3.12 on.
register(
    "aten::sum.float(float[] self) -> float",
    lambda items: functools.reduce(float.__add__, items, 0.0),
)


@operator("aten::sort.any(t[](a!) self, bool reverse=False) -> ()")
def sort(items: list[Any], reverse: bool) -> None:
    items.sort(key=functools.cmp_to_key(lambda a, b: -less(a, b)), reverse=reverse)


@operator("aten::sorted.any(t[](a) self) -> t[]", traits=Trait.NEW_CONTAINER)
def sorted_(items: list[Any]) -> list[Any]:
    result = list(items)
    sort(result, False)
    return result


def checked_key(key: Any) -> Any:
    if isinstance(key, Tensor):
        forbid_tracing("it uses tensors as dict keys")
    return key


def _present(entries: dict[Any, Any], key: Any) -> Any:
    if checked_key(key) not in entries:
        raise program_error(KeyError, f"the dict has no key {display(key)!r}")
    return key


def _pop_oldest(entries: dict[Any, Any]) -> tuple[Any, Any]:
    if not entries:
        raise program_error(KeyError, "popitem() of an empty dict")
    key = checked_key(next(iter(entries)))
    return key, entries.pop(key)


register("aten::dict() -> Dict(str, Tensor)", dict, traits=Trait.NEW_CONTAINER)
# PyTorch has an overload for each type of key; one generic overload serves them all.
register(
    "aten::len.Dict(Dict(k, t) self) -> int", len, traits=Trait.ONLY_MOVES | Trait.NEVER_RAISES
)
register(
    "aten::__getitem__.Dict(Dict(k, t) self, k key) -> t(*)",
    lambda d, key: d[_present(d, key)],
    traits=Trait.SIZES_IN_DICT | Trait.ONLY_MOVES,
)
register(
    "aten::__contains__.Dict(Dict(k, t) dict, k key) -> bool",
    lambda d, key: checked_key(key) in d,
    traits=Trait.SIZES_IN_DICT,
)
register(
    "aten::_set_item.Dict(Dict(k, t)(a!) l, k(b -> *) idx, t(c -> *) v) -> ()",
    lambda d, key, value: d.__setitem__(checked_key(key), value),
    traits=Trait.SIZES_IN_DICT | Trait.ONLY_MOVES,
)
for _name in ("copy", "dict"):
    register(
        f"aten::{_name}.Dict(Dict(k, t)(a) self) -> Dict(k, t)", dict, traits=Trait.NEW_CONTAINER
    )
register(
    "aten::dict.Dict_pairs((k, t)[] inputs) -> Dict(k, t)",
    lambda pairs: {checked_key(key): value for key, value in pairs},
    traits=Trait.NEW_CONTAINER,
)
for _name, _rest, _function in (
    (
        "Delete",
        "(Dict(k, t)(a!) self, k key) -> ()",
        lambda d, key: d.__delitem__(_present(d, key)),
    ),
    ("keys", "(Dict(k, t) self) -> k[](*)", list),
    ("values", "(Dict(k, t) self) -> t[](*)", lambda d: list(d.values())),
    ("items", "(Dict(k, t) self) -> ((k, t)[])", lambda d: list(d.items())),
    ("get", "(Dict(k, t) self, k key) -> t(*)?", lambda d, key: d.get(checked_key(key))),
    (
        "get",
        "_default(Dict(k, t) self, k key, t default_value) -> t(*)",
        lambda d, key, default: d.get(checked_key(key), default),
    ),
    ("pop", "(Dict(k, t)(a!) self, k key) -> t(*)", lambda d, key: d.pop(_present(d, key))),
    (
        "pop",
        "_default(Dict(k, t)(a!) self, k key, t default_value) -> t(*)",
        lambda d, key, default: d.pop(checked_key(key), default),
    ),
    (
        "setdefault",
        "(Dict(k, t)(a!) self, k(b -> *) key, t(c -> *) default_value) -> t(*)",
        lambda d, key, default: d.setdefault(checked_key(key), default),
    ),
    ("popitem", "(Dict(k, t)(a!) self) -> ((k, t))", _pop_oldest),
    (
        "update",
        "(Dict(k, t)(a!) self, Dict(k, t)(a!) to_add) -> ()",
        lambda d, other: d.update(other),
    ),
    ("clear", "(Dict(k, t)(a!) self) -> ()", lambda d: d.clear()),
):
    register(f"aten::{_name}.Dict{_rest}", _function)
