"""The operators that make runs, that work on lists with runs, and that index a list by the trip."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relight.native.regions.operands import constant
from relight.native.regions.recording.rolling import indexing, runs
from relight.native.regions.recording.rolling.affine import as_affine, as_program_value, movement_of
from relight.native.regions.recording.rolling.body import Rows
from relight.native.regions.recording.rolling.runs import DeferredTuple, Earlier, Run, Series
from relight.native.regions.recording.tracer import Tracer, storage_of
from relight.ops.registry.table import Operator
from relight.ops.tensors import joining
from relight.ops.tensors.shapes import existing_dim
from relight.tensor import views
from relight.tensor.core import Number, Tensor
from relight.tensor.dtypes import FLOAT64, INT64
from relight.tensor.layout import channels_last_strides, is_channels_last, replaced, wrap_dim
from relight.tensor.primitive import UntraceableError
from relight.tensor.primitives.movement import concatenate
from relight.tensor.promotion import cast
from relight.tensor.sizes import is_empty

# They move entries without looking at them, so they are right as they are.
_MOVERS = {
    *("aten::append", "aten::extend", "aten::add", "aten::add_", "aten::list", "aten::copy"),
    *("py::extend", "py::concat", "py::list", "py::copy"),
}
GETTERS = ("aten::__getitem__", "aten::select", "py::getitem")
_JOINS = {"aten::stack": True, "aten::cat": False, "aten::concat": False}
SPLITS = ("aten::unbind", "aten::split", "aten::chunk")
# What a `DeferredTuple` may be given to as it is.
TAKE_DEFERRED = {*GETTERS, "aten::len", "py::len", "py::list"}
KINDS = {
    *(*_MOVERS, *_JOINS, *TAKE_DEFERRED),
    *("aten::insert", "aten::reverse", "aten::slice", "py::slice", "py::tuple"),
}


def split(kind: str, inputs: Sequence[Any], fewest: float) -> list[Any] | None:
    """Many even parts of a tensor as one run."""
    tensor, *amount, dim = inputs
    if (
        type(tensor) is not Tensor
        or is_empty(tensor.sizes)
        or not all(isinstance(n, int) and n > 0 for n in amount)
    ):
        return None
    dim = existing_dim(tensor, dim)
    size, stride = tensor.sizes[dim], tensor.strides[dim]
    width = amount[0] if amount else 1
    if kind == "aten::chunk":
        if width < fewest or not size:
            return None
        width = -(-size // width)
    count = size // width
    if count < fewest or tensor.dtype.is_complex:
        return None
    first = views.narrow(tensor, dim, 0, width) if amount else views.select(tensor, dim, 0)
    storage_of(tensor).is_shared_by_trips = True
    rows = first.view((count, *first.sizes), (width * stride, *first.strides))

    def make(position: int) -> Tensor:
        # Not by `view`, which would tell a tape that has begun since.
        layout = first.dtype, first.sizes, first.strides, first.offset + position * width * stride
        return Tensor(first.storage, *layout, None, first.lineage)

    rest = [views.narrow(tensor, dim, count * width, size % width)] if size % width else []
    return [Run(Series(count, make, lambda: [rows]), 0, count), *rest]


def apply(tracer: Tracer, operator: Operator, inputs: Sequence[Any]) -> Any:
    """The result, or `NotImplemented` if the operator needs its lists spelt out.

    It is one of `KINDS`, and its first input is a list or a tuple.
    """
    kind, plain, (items, *rest) = operator.schema.name, operator.function, inputs
    if kind in GETTERS and type(rest[0]) is not slice:
        return _item(tracer, items, as_affine(rest[0]))
    if not isinstance(items, list):
        return NotImplemented
    if kind in _MOVERS and (kind == "aten::append" or all(type(each) is list for each in rest)):
        return plain(items, *rest)
    if kind in ("aten::len", "py::len"):
        return as_program_value(runs.length(items)) if runs.has_runs(items) else len(items)
    if not runs.has_runs(items):
        return NotImplemented
    if kind == "aten::insert" and rest[0] == 0:
        return plain(items, *rest)
    if kind == "aten::reverse":
        items[:] = runs.backwards(items)
        return None
    if kind in ("aten::slice", "py::slice"):
        return _slice(items, *rest)
    if kind == "py::tuple":
        return DeferredTuple(items)
    if kind in _JOINS and len(rest) == 1 and isinstance(rest[0], int):
        return join(items, rest[0], _JOINS[kind]) or NotImplemented
    return NotImplemented


def _slice(items: list[Any], start: int | None, end: int | None, step: int | None) -> Any:
    if step == -1 and start is None and end is None:
        return runs.backwards(items)
    count = runs.length(items)
    if step not in (None, 1) or movement_of(count):
        return NotImplemented
    start, end = start or 0, count if end is None else end
    return runs.between(items, *(each + count if each < 0 else each for each in (start, end)))


def _item(tracer: Tracer, items: Sequence[Any], index: Any) -> Any:
    if not (movement_of(index) or runs.has_runs(items)):
        return items[index] if -len(items) <= index < len(items) else NotImplemented
    position = index + runs.length(items) if index < 0 else index
    if position < 0:
        return NotImplemented
    for group, count in runs.groups(items):
        if position >= count:
            position -= count
        elif isinstance(group, Earlier):
            if not movement_of(count - position):
                group.ask_for(count - position)
            raise UntraceableError("it reads back in a list that it makes longer")
        elif movement_of(position):
            return _moving_item(tracer, group, position)
        else:
            return group.item(position) if isinstance(group, Run) else group[position]
    return NotImplemented


def _moving_item(tracer: Tracer, group: Run | list[Any], position: Any) -> Tensor:
    if isinstance(group, list) and {*map(type, group)} in ({int}, {float}):
        table = tracer.stand_in(constant(group, INT64 if type(group[0]) is int else FLOAT64))
        item = indexing.select(table, 0, position)
        return Number(item.storage, item.dtype, (), (), item.offset)
    rows = _rows_of_run(group) if isinstance(group, Run) else _rows_of_items(tracer, group)
    if rows is None:
        raise UntraceableError("it goes through a list whose items are not alike")
    storage, (outermost, _) = storage_of(rows), position.movement[-1]
    if isinstance(storage, Rows):
        made_at = storage.parts if isinstance(group, list) else [storage]
        if any(each.depth >= outermost.depth for each in made_at):
            raise UntraceableError("it indexes a list that changes from trip to trip")
    return indexing.select(rows, 0, position)


def _rows_of_run(run: Run) -> Tensor | None:
    rows = run.series.rows()
    if not rows or len(rows) > 1:
        return None
    storage_of(rows[0]).is_shared_by_trips = True
    return views.narrow(rows[0], 0, run.first, run.count, run.direction)


def _are_alike(items: Sequence[Any]) -> bool:
    first = items[0]
    return all(
        type(item) is Tensor
        and (item.dtype, item.sizes, item.strides) == (first.dtype, first.sizes, first.strides)
        for item in items
    )


def _rows_of_items(tracer: Tracer, items: list[Any]) -> Tensor | None:
    first: Tensor = items[0]
    count = len(items)
    if count < 2 or not _are_alike(items) or any(movement_of(item.offset) for item in items):
        return None
    step = items[1].offset - first.offset
    if all(
        (item.storage, item.lineage) == (first.storage, first.lineage)
        and item.offset == first.offset + position * step
        for position, item in enumerate(items)
    ):
        storage_of(first).is_shared_by_trips = True
        return first.view((count, *first.sizes), (step, *first.strides))
    # Weights are better left apart, so that each is packed for its product.
    if not first.is_contiguous or not first.numel or any(map(tracer.is_constant, items)):
        return None
    strides = (first.numel, *first.strides)
    storage = Rows(tracer.operand(joining.stack(items, 0)), strides, depth=tracer.depth)
    storage.parts, storage.is_shared_by_trips = {storage_of(item) for item in items}, True
    return Tensor(storage, first.dtype, storage.sizes, strides)


def join(items: Sequence[Any], dim: int, is_stack: bool) -> Tensor | None:
    """`stack` or `cat` with each run as one piece, or None if the list must be spelt out."""
    blocks = []
    for group, _ in runs.groups(items):
        if isinstance(group, list):
            blocks += [(item, views.unsqueeze(item, 0)) for item in group]
        elif isinstance(group, Run) and (block := _block(group)):
            blocks.append(block)
        else:
            return None
    samples = [sample for sample, _ in blocks]
    if not all(sample.numel for sample in samples):
        return None
    # This raises what the whole would, and has its dtype.
    dtype = (joining.stack if is_stack else joining.cat)(samples, dim).dtype
    dim = wrap_dim(dim, samples[0].ndim + is_stack)
    pieces = []
    for _, rows in blocks:
        order = [*range(1, dim + 1), 0, *range(dim + 1, rows.ndim)]
        piece, sizes = views.pick(cast(rows, dtype), order), rows.sizes[1:]
        pieces.append(
            piece
            if is_stack
            else views.reshape(piece, replaced(sizes, dim, rows.sizes[0] * sizes[dim]))
        )
    parts = [cast(views.unsqueeze(each, dim) if is_stack else each, dtype) for each in samples]
    sizes = replaced(pieces[0].sizes, dim, sum(piece.sizes[dim] for piece in pieces))
    is_image = all(is_channels_last(part.sizes, part.strides) for part in parts)
    return concatenate(pieces, dim, channels_last_strides(sizes) if is_image else None)


def _block(run: Run) -> tuple[Tensor, Tensor] | None:
    """A tensor that is laid out as its items are, and their values with a leading dimension."""
    rows = run.series.rows()
    samples = [views.select(each, 0, 0) for each in rows or ()]
    if not rows or not _are_alike(samples):
        return None
    whole = rows[0]
    if len(rows) > 1:
        whole = views.reshape(joining.stack(rows, 1), (run.series.count, *samples[0].sizes))
    return samples[0], views.narrow(whole, 0, run.first, run.count, run.direction)
