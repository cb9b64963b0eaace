"""A stable sort of int keys that finds only the ranks that are wanted, in linear time.

Keys are dealt into buckets by the leading bits of their range, and only buckets that hold a wanted
rank are dealt again. Short runs are ranked by comparing all pairs, which needs no branches.
Nothing here depends on a dtype, so all sorting kernels share this code.
"""

from __future__ import annotations

from typing import NamedTuple

from relight.native.llvm.builder import I8, I64, Function, Ty, Val
from relight.native.routines.language import (
    Pointer,
    Struct,
    intrinsic,
    is_below,
    leading_zeros,
    macro,
    routine,
    shift_in_zeros,
    stack,
    stack_struct,
)

LANES = 8
LARGEST_KEY = (1 << 63) - 1
_VECTOR = Ty("i64", LANES)
_MOST_TO_COMPARE, _SHORT_RUN = 96, 24
_MOST_BITS = 11
# Each level of buckets uses up bits of the keys, which bounds the counts of all levels together.
MOST_COUNTS, MOST_COUNTS_PER_KEY = 6 << _MOST_BITS, 11


class Entries(NamedTuple):
    """Keys, and where each came from. Both have room for `LANES` more."""

    keys: Pointer[int]
    places: Pointer[int]


class Wanted(Struct):
    """The places of `count` ranks from `first` on are written to `order`."""

    order: Pointer[int]
    stride: int
    first: int
    count: int


def _emit_ranks(function: Function, keys: Val, count: Val, start: Val, ranks: Val) -> None:
    own = keys.at(I64, start).load(_VECTOR)
    places = function.lane_numbers(LANES) + start.splat(LANES)
    total, end = function.variable(own.like(0)), count.intrinsic("smin", start + LANES)
    for bounds, predicate in (((0, start), "sle"), ((start, end), ""), ((end, count), "slt")):
        with function.loop(*bounds) as place:
            other = keys.at(I64, place).load(I64).splat(LANES)
            if predicate:
                precedes = other.compare(predicate, own)
            else:
                precedes = (other < own) | (other.equals(own) & (place.splat(LANES) < places))
            total.set(total.get() - precedes.cast("sext", "i64"))
    ranks.store(total.get())


@macro(_emit_ranks)
def _find_ranks(keys: Pointer[int], count: int, start: int, ranks: Pointer[int]) -> None:
    """Those of `LANES` keys from `start` on."""
    raise NotImplementedError


def _emit_lanes_up_to(function: Function, keys: Val, bound: Val) -> Val:
    holds = keys.load(_VECTOR).compare("sle", bound.splat(LANES))
    return function.emit(I8, f"bitcast {holds} to i8").cast("zext", "i64")


@macro(_emit_lanes_up_to)
def _lanes_up_to(keys: Pointer[int], bound: int) -> int:
    """A bit for each of `LANES` keys that does not exceed `bound`."""
    raise NotImplementedError


def _emit_least(function: Function, least: Val, keys: Val, end: Val, step: Val) -> None:
    found = function.variable(keys.load(_VECTOR))
    with function.loop(step, end, step) as row:
        found.set(found.get().intrinsic("smin", keys.at(I64, row).load(_VECTOR)))
    least.store(found.get())


@macro(_emit_least)
def _find_least(least: Pointer[int], keys: Pointer[int], end: int, step: int) -> None:
    """Those of `LANES` columns, over the rows that start before `end`."""
    raise NotImplementedError


@routine(inline=True)
def _from(entries: Entries, start: int) -> Entries:
    return Entries(entries.keys + start, entries.places + start)


@routine
def _compare_all(wanted: Wanted, entries: Entries, start: int, end: int) -> None:
    keys, places = _from(entries, start)
    count, shift, ranks = end - start, start - wanted.first, stack(int, LANES)
    order, stride, wanted_count = wanted.order, wanted.stride, wanted.count
    if shift >= wanted_count or shift + count <= 0:
        return
    for block in range(0, count, LANES):
        _find_ranks(keys, count, block, ranks)
        for lane in range(min(LANES, count - block)):
            if is_below(ranks[lane] + shift, wanted_count):
                order[(ranks[lane] + shift) * stride] = places[block + lane]


@routine
def _order(
    wanted: Wanted, entries: Entries, spare: Entries, counts: Pointer[int], start: int, end: int
) -> None:
    """The entries from `start` to `end` are those of these very ranks, in their first order."""
    if end - start <= _MOST_TO_COMPARE:
        _compare_all(wanted, entries, start, end)
        return
    first, last = max(start, wanted.first), min(end, wanted.first + wanted.count)
    if first >= last:
        return
    keys, places = entries
    lowest = highest = keys[start]
    for place in range(start, end):
        lowest, highest = min(lowest, keys[place]), max(highest, keys[place])
    if lowest == highest:
        for rank in range(first, last):
            wanted.order[(rank - wanted.first) * wanted.stride] = places[rank]
        return
    bits = min(63 - leading_zeros(end - start), _MOST_BITS)
    shift = max(64 - leading_zeros(highest - lowest) - bits, 0)
    buckets = shift_in_zeros(highest - lowest, shift) + 1
    for bucket in range(buckets):
        counts[bucket] = 0
    for place in range(start, end):
        counts[shift_in_zeros(keys[place] - lowest, shift)] += 1
    reached = start
    for bucket in range(buckets):
        counts[bucket], reached = reached, reached + counts[bucket]
    for place in range(start, end):
        key = keys[place]
        bucket = shift_in_zeros(key - lowest, shift)
        slot = counts[bucket]
        counts[bucket] = slot + 1
        spare.keys[slot], spare.places[slot] = key, places[place]
    # Neighbouring small buckets are ranked as one run.
    reached = start
    for bucket in range(buckets):
        if counts[bucket] - start > _SHORT_RUN:
            _order(wanted, spare, entries, counts + buckets, start, reached)
            start = reached
        reached = counts[bucket]
    _order(wanted, spare, entries, counts + buckets, start, end)


@routine
def _keep_contenders(
    entries: Entries, spare: Entries, counts: Pointer[int], length: int, needed: int, groups: int
) -> int:
    """Moves at least the `needed` least keys to the front, and gives how many it has moved.

    Of the least keys of so many groups, the `needed`-th is a bound on all that matter.
    """
    keys, places = entries
    least = spare.keys
    for group in range(0, groups, LANES):
        _find_least(least + group, keys + group, length - groups + 1, groups)
    # Ordering overwrites the keys, so it is given a copy.
    copy = Entries(least + groups, spare.places)
    for group in range(groups):
        copy.keys[group], copy.places[group] = least[group], group
    wanted, chosen = stack_struct(Wanted), stack(int, 1)
    wanted.order, wanted.stride, wanted.first, wanted.count = chosen, 0, needed - 1, 1
    _order(wanted, copy, _from(spare, 2 * groups), counts, 0, groups)
    bound, kept = least[chosen[0]], 0
    for block in range(0, length, LANES):
        lanes = _lanes_up_to(keys + block, bound)
        while lanes:
            place = block + intrinsic("ctpop", (lanes - 1) & ~lanes)
            keys[kept], places[kept] = keys[place], place
            kept += place < length
            lanes &= lanes - 1
    return kept


@routine
def order_keys(
    order: Pointer[int], stride: int, room: Pointer[int], length: int, first: int, count: int
) -> None:
    """Writes where `count` ranks from `first` on come from.

    `room` starts with the keys. It has four times `length + LANES` words, and then the counts.
    """
    if count <= 0:
        return
    span = length + LANES
    entries, spare = Entries(room, room + span), Entries(room + 2 * span, room + 3 * span)
    counts, wanted = room + 4 * span, stack_struct(Wanted)
    wanted.order, wanted.stride, wanted.first, wanted.count = order, stride, first, count
    groups = max(2 * (first + count) + LANES - 1, 2 * LANES) & -LANES
    if 3 * groups <= length:
        length = _keep_contenders(entries, spare, counts, length, first + count, groups)
    else:
        for place in range(length):
            entries.places[place] = place
    _order(wanted, entries, spare, counts, 0, length)
