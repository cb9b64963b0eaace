"""Says whether a host's tensors may share memory. They have all been found valid."""

from __future__ import annotations

from relight.native.library.interface.arguments import item_at, view_in
from relight.native.library.interface.records import TensorView, Value
from relight.native.library.protocol import Kind
from relight.native.routines.language import Address, convert, routine


@routine(compact=True)
def _edge(view: TensorView, direction: int) -> int:
    """The address of its lowest byte if `direction` is -1, and past its highest if that is 1."""
    steps, count, width = 0, 1, view.dtype >> 11
    for dim in range(view.rank - 1, -1, -1):
        stride = view.strides[dim] if view.strides else count
        steps += max(direction * stride * (view.sizes[dim] - 1), 0)
        count *= view.sizes[dim]
    start = convert(int, view.data) + view.byte_offset
    return start + (direction * steps + int(direction > 0)) * width if count else 0


@routine(inline=True)
def views_overlap(first: TensorView, second: TensorView) -> bool:
    return _edge(first, -1) < _edge(second, 1) and _edge(second, -1) < _edge(first, 1)


@routine(inline=True)
def _item_count(value: Value) -> int:
    is_sequence = value.kind in (Kind.TUPLE, Kind.LIST)
    return value.count if is_sequence else 2 * value.count if value.kind == Kind.DICT else 0


@routine(compact=True)
def values_overlap(first: Value, second: Value) -> bool:
    """Whether a tensor in the first overlaps another in the second."""
    if first.kind == Kind.TENSOR and second.kind == Kind.TENSOR:
        return first is not second and views_overlap(view_in(first), view_in(second))
    outer = second if first.kind == Kind.TENSOR else first
    for index in range(_item_count(outer)):
        item = item_at(convert(Address, outer.word), index)
        if values_overlap(item, first if outer is second else second):
            return True
    return False
