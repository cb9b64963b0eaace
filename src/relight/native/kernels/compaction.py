"""Kernels that count, and that fill in a result whose size was counted.

Another thread may change an input between the two, so each checks that the count still fits.
"""

from __future__ import annotations

from relight.native.llvm.builder import I1, I64, Function, Ty, Val
from relight.native.routines.language import Byte, Decline, Pointer, is_below, macro, routine

# As many bools as an int has bits.
_BLOCK = 64


def _true_bits(function: Function, bools: Val) -> Val:
    return function.emit(I64, f"bitcast {bools.load(Ty('i8', _BLOCK)).differs(0)} to i64")


@macro(_true_bits)
def true_bits(bools: Pointer[Byte]) -> int:
    """A bit for each of a block of bools, from the lowest."""
    raise NotImplementedError


@macro(lambda function, bits: bits.intrinsic("cttz", function.constant(I1, True)))
def lowest_bit(bits: int) -> int:
    raise NotImplementedError


@macro(lambda function, bits: bits.intrinsic("ctpop"))
def count_bits(bits: int) -> int:
    raise NotImplementedError


@routine(inline=True)
def count_true(count: Pointer[int], mask: Pointer[Byte], stride: int, length: int) -> None:
    found, in_blocks = 0, length & -_BLOCK if stride == 1 else 0
    for start in range(0, in_blocks, _BLOCK):
        found += count_bits(true_bits(mask + start))
    for place in range(in_blocks, length):
        found += int(mask[place * stride] != 0)
    count[0] = found


@routine(inline=True, declines=True)
def true_places(
    places: Pointer[int], count: int, mask: Pointer[Byte], stride: int, length: int
) -> None:
    found, in_blocks = 0, length & -_BLOCK if stride == 1 else 0
    for start in range(0, in_blocks, _BLOCK):
        bits = true_bits(mask + start)
        if found + count_bits(bits) > count:
            raise Decline
        while bits:
            places[found] = start + lowest_bit(bits)
            found, bits = found + 1, bits & (bits - 1)
    place = in_blocks
    while place < length and found < count:
        # With no branch on the mask: a false place is overwritten by the next.
        places[found] = place
        found, place = found + int(mask[place * stride] != 0), place + 1
    if found != count:
        raise Decline


@routine(inline=True, declines=True)
def repeated_positions(
    positions: Pointer[int], total: int, counts: Pointer[int], stride: int, length: int
) -> None:
    done = 0
    for position in range(length):
        count = counts[position * stride]
        if not is_below(count, total - done + 1):
            raise Decline
        for place in range(done, done + count):
            positions[place] = position
        done += count
    if done != total:
        raise Decline


@routine(inline=True, declines=True)
def triangle_places(
    places: Pointer[int], count: int, is_upper: int, rows: int, columns: int, offset: int
) -> None:
    """`offset` lies between `-rows` and `columns`."""
    done, row = 0, 0 if is_upper else max(-offset, 0)
    while done < count:
        edge = min(max(row + offset + 1 - is_upper, 0), columns)
        start, length = (edge, columns - edge) if is_upper else (0, edge)
        if row >= rows or length > count - done:
            raise Decline
        for place in range(length):
            places[done + place] = row
        for place in range(length):
            places[count + done + place] = start + place
        done, row = done + length, row + 1
