"""Python's comparisons and truth, for numbers and for tuples of them in registers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relight.native.host.exits import Exits
from relight.native.host.number_operators import COMPARISONS, is_nan
from relight.native.host.tagged import Real, as_float, as_whole, has_kind, kinds_of
from relight.native.host.values import Items, Maybe, NoNativeCodeError, number, real
from relight.native.llvm.builder import Val
from relight.types.structural import FLOAT

_SPECIAL_METHODS = [f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "len")]


def _lost_to_rounding(value: Real) -> Val:
    """How much an int exceeds the float that is nearest to it."""
    nearest, whole = as_float(value), as_whole(value)
    # The one float here that is no int64 is 2**63, which wraps.
    converted = (nearest < 2.0**63).select(nearest.cast("fptosi", "i64"), -1 << 63)
    return has_kind(value, [FLOAT]).select(whole.like(0), whole - converted)


def _compare_numbers(name: str, a: Real, b: Real) -> Val:
    holds, kinds = COMPARISONS[name], kinds_of(a) | kinds_of(b)
    if FLOAT not in kinds:
        return holds(as_whole(a), as_whole(b))
    x, y = as_float(a), as_float(b)
    if kinds == {FLOAT}:
        return holds(x, y)
    return x.equals(y).select(holds(_lost_to_rounding(a), _lost_to_rounding(b)), holds(x, y))


def _only_if(condition: Val, test: Callable[[], Val]) -> Val:
    result = condition.function.variable(condition)
    with condition.function.when(condition):
        result.set(test())
    return result.get()


def _presence(exits: Exits, value: Any) -> Maybe:
    if isinstance(value, Maybe):
        return value
    if not (value is None or _is_plain_tuple(value)):
        value = real(exits.function, value)
    return Maybe(number(exits.function, value is not None), value)


def _is_plain_tuple(value: Any) -> bool:
    """A named tuple may have comparisons of its own."""
    class_ = (value.class_ or tuple) if isinstance(value, Items) else None
    return all(getattr(class_, name, None) is getattr(tuple, name) for name in _SPECIAL_METHODS)


def _same(exits: Exits, a: Any, b: Any, as_items: bool = True) -> Val:
    """`a == b`. Items also match by identity: two NaNs count as one object if their bits agree."""
    function = exits.function
    if a is None or b is None:
        return ~(_presence(exits, a).is_present | _presence(exits, b).is_present)
    if isinstance(a, Maybe) or isinstance(b, Maybe):
        x, y = _presence(exits, a), _presence(exits, b)
        return ~(x.is_present | y.is_present) | _only_if(
            x.is_present & y.is_present, lambda: _same(exits, x.value, y.value, as_items)
        )
    if _is_plain_tuple(a) and _is_plain_tuple(b):
        matches = (_same(exits, *pair) for pair in zip(a, b))
        return functools.reduce(Val.__and__, matches, number(function, len(a) == len(b)))
    a, b = real(function, a), real(function, b)
    if as_items and FLOAT in kinds_of(a) & kinds_of(b):
        first, second = (as_float(each).cast("bitcast", "i64") for each in (a, b))
        return _compare_numbers("eq", a, b) | (is_nan(as_float(a)) & first.equals(second))
    return _compare_numbers("eq", a, b)


def _ordered(name: str, exits: Exits, a: Any, b: Any) -> Val:
    """`a < b` or one of its like. The first items that differ decide, or else the lengths."""
    if not (_is_plain_tuple(a) and _is_plain_tuple(b)):
        return _compare_numbers(name, real(exits.function, a), real(exits.function, b))
    result = _ordered(name, exits, len(a), len(b))
    for x, y in reversed(list(zip(a, b))):
        result = _same(exits, x, y).select(result, _ordered(name, exits, x, y))
    return result


def _contains(exits: Exits, items: Any, wanted: Any) -> Val:
    if not _is_plain_tuple(items):
        raise NoNativeCodeError
    matches = (_same(exits, item, wanted) for item in items)
    return functools.reduce(Val.__or__, matches, number(exits.function, False))


def _truth(exits: Exits, value: Any) -> Val:
    if isinstance(value, Maybe):
        return value.is_present & _truth(exits, value.value)
    if value is None or _is_plain_tuple(value):
        return number(exits.function, bool(value))
    return as_float(real(exits.function, value)).differs(0)


OPERATORS: dict[str, Callable[..., Val]] = {
    "py::eq": lambda exits, a, b: _same(exits, a, b, as_items=False),
    "py::ne": lambda exits, a, b: ~_same(exits, a, b, as_items=False),
    **{f"py::{name}": functools.partial(_ordered, name) for name in ("lt", "le", "gt", "ge")},
    "py::contains": _contains,
    "py::bool": _truth,
}
