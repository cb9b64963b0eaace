"""Python's rules for indices and slices, which lists, strings and tensors share."""

from __future__ import annotations

from relight.native.routines.language import Decline, is_below, rarely, routine
from relight.native.runtime.values import Cell, Tag

LARGEST_INT = (1 << 63) - 1


@routine(inline=True, declines=True)
def position(index: int, length: int) -> int:
    """`index` counted from the front. It declines one that is out of range."""
    found = index + length if index < 0 else index
    if rarely(not is_below(found, length)):
        raise Decline
    return found


@routine(inline=True, declines=True)
def int_or(given: Cell, default: int) -> int:
    """The value of an optional int."""
    if rarely(given.tag not in (Tag.NONE, Tag.BOOL, Tag.INT)):
        raise Decline
    return default if given.tag == Tag.NONE else given.word


@routine(inline=True)
def clamped(index: int, length: int, least: int) -> int:
    """A slice's bound, from `least` to `length + least`."""
    return max(index + length, least) if index < 0 else min(index, length + least)


@routine(inline=True, declines=True)
def slice_bounds(start: Cell, end: Cell, step: int, length: int) -> tuple[int, int]:
    """The start and the stop that `slice.indices` gives. It declines a step of 0."""
    if rarely(not step):
        raise Decline
    first = int_or(start, 0 if step > 0 else LARGEST_INT)
    last = int_or(end, LARGEST_INT if step > 0 else -LARGEST_INT)
    least = 0 if step > 0 else -1
    return clamped(first, length, least), clamped(last, length, least)


@routine(inline=True)
def saved_bound(given: Cell) -> Cell:
    """A slice's bound in an archive. Old ones wrote the largest int for a missing bound."""
    return Cell(Tag.NONE, 0) if given.word == LARGEST_INT else given
