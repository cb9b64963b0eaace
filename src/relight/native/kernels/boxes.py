"""Non-maximum suppression."""

from __future__ import annotations

from relight.native.routines.language import Decline, Element, Pointer, routine

# The work is quadratic, and a kernel cannot be interrupted. Past about a second's worth, the step
# fails, and the Python engine does it under the call's limits.
_MOST_PAIRS = 1 << 30
_BLOCK = 64
ROOM_PER_BOX = 5


@routine(inline=True)
def _shared(low: Element, high: Element, other_low: Element, other_high: Element) -> Element:
    length = min(high, other_high) - max(low, other_low)
    return length if length > 0 else 0.0


@routine(declines=True)
def suppress(
    is_kept: Pointer[bool],
    boxes: Pointer[Element],
    count: int,
    down: int,
    across: int,
    threshold: Pointer[float],
    room: Pointer[Element],
) -> None:
    """Compares each box with those kept so far, whose coordinates `room` has in columns."""
    lefts, tops, rights = room, room + count, room + 2 * count
    bottoms, areas = room + 3 * count, room + 4 * count
    kept, pairs, limit = 0, 0, threshold[0]
    for number in range(count):
        box = boxes + number * down
        left, top, right, bottom = box[0], box[across], box[2 * across], box[3 * across]
        area, start, overlaps = (right - left) * (bottom - top), 0, 0
        while start < kept and not overlaps:
            for other in range(start, min(start + _BLOCK, kept)):
                width = _shared(left, right, lefts[other], rights[other])
                shared = width * _shared(top, bottom, tops[other], bottoms[other])
                overlaps |= int(float(shared / (areas[other] + area - shared)) > limit)
            start += _BLOCK
        is_kept[number] = not overlaps
        lefts[kept], tops[kept], rights[kept], bottoms[kept] = left, top, right, bottom
        areas[kept] = area
        kept, pairs = kept + 1 - overlaps, pairs + start
        if pairs > _MOST_PAIRS:
            raise Decline
