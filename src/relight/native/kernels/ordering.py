"""Routines that put the elements of a line in order, or look a value up among them."""

from __future__ import annotations

from relight.native.kernels.radix import LARGEST_KEY, order_keys
from relight.native.llvm.builder import F64, I1, Function, Val
from relight.native.routines.language import (
    Decline,
    Element,
    Pointer,
    Static,
    is_below,
    leading_zeros,
    macro,
    routine,
)
from relight.native.runtime.c_library import exp, log1p


def _emit_key(function: Function, value: Val) -> Val:
    if not value.type.is_float:
        return value.cast("zext", "i64") if value.type == I1 else value
    wide = value if value.type == F64 else value.cast("fpext", "double")
    # Adding zero makes -0.0 the equal of 0.0.
    bits = (wide + 0.0).cast("bitcast", "i64")
    key = bits.binary("xor", bits.binary("ashr", 63) & LARGEST_KEY)
    return value.equals(value).select(key, LARGEST_KEY)


@macro(_emit_key)
def _key(value: Element) -> int:
    """An int that orders as the value does, with NaN last."""
    raise NotImplementedError


def _emit_choice(function: Function, condition: Val, then: Val, otherwise: Val) -> Val:
    text = f"select {condition}, {then}, {otherwise}, !unpredictable !{{}}"
    return function.emit(then.type, text)


@macro(_emit_choice)
def _choose(condition: bool, then: int, otherwise: int) -> int:
    """Never a branch, which LLVM would make of a plain choice, and the processor guess wrong."""
    raise NotImplementedError


@routine
def order_line(
    order: Pointer[int],
    order_stride: int,
    line: Pointer[Element],
    stride: int,
    length: int,
    room: Pointer[int],
    is_descending: int,
    first: int,
    count: int,
) -> None:
    if stride == 1:  # So that this loop is vectorised.
        for place in range(length):
            room[place] = _key(line[place]) ^ -is_descending
    else:
        for place in range(length):
            room[place] = _key(line[place * stride]) ^ -is_descending
    order_keys(order, order_stride, room, length, first, count)


@routine(declines=True)
def find_rank(
    found: Pointer[int],
    line: Pointer[Element],
    stride: int,
    length: int,
    room: Pointer[int],
    rank: Pointer[int],
) -> None:
    if not is_below(rank[0], length):
        raise Decline
    order_line(found, 0, line, stride, length, room, 0, rank[0], 1)


@routine
def sort_keys(
    keys: Pointer[int], line: Pointer[Element], stride: int, length: int, room: Pointer[int]
) -> None:
    order_line(keys, 1, line, stride, length, room, 0, 0, length)
    for rank in range(length):
        keys[rank] = _key(line[keys[rank] * stride])


@routine
def look_up(found: Pointer[bool], value: Pointer[Element], keys: Pointer[int], length: int) -> None:
    key = _key(value[0])
    while length > 1:
        half = length >> 1
        keys += _choose(keys[half] <= key, half, 0)
        length -= half
    found[0] = length > 0 and (keys[0] == key) & (value[0] == value[0])


@routine
def bisect(
    found: Pointer[int],
    value: Pointer[Element],
    line: Pointer[Element],
    stride: int,
    length: int,
    is_right: Static[bool],
) -> None:
    """Takes the steps of `insertion_points`. A fixed number of them leaves no branch to guess."""
    low, high = 0, length
    for _ in range(64 - leading_zeros(length)):
        middle = (low + high) >> 1
        met = line[min(middle, length - 1) * stride]
        is_before = met > value[0] if is_right else met >= value[0]
        low, high = _choose(is_before, low, min(middle + 1, high)), _choose(is_before, middle, high)
    found[0] = low


@routine
def follow_extreme(
    places: Pointer[int],
    places_stride: int,
    line: Pointer[Element],
    stride: int,
    length: int,
    is_largest: Static[bool],
) -> None:
    if not length:
        return
    best, best_place = line[0], 0
    for place in range(length):
        value = line[place * stride]
        if (value >= best if is_largest else value <= best) | (value != value):
            best, best_place = value, place
        places[place * places_stride] = best_place


@routine
def accumulate_logarithms(
    totals: Pointer[Element], totals_stride: int, line: Pointer[Element], stride: int, length: int
) -> None:
    """The total is `exp(highest) * (1 + rest)`, so no step waits for the logarithm before it."""
    highest, rest = -float("inf"), 0.0
    for place in range(length):
        value = float(line[place * stride])
        # Equal infinities have no difference.
        ratio = 1.0 if value == highest else exp(-abs(value - highest))
        if value > highest:
            highest, rest = value, (1.0 + rest) * ratio
        else:
            rest += ratio
        totals[place * totals_stride] = highest + log1p(rest)
