"""Batches of sequences of several lengths: padded, or packed one time step after another."""

from __future__ import annotations

from relight.errors import runtime_error
from relight.ops.nn.sliding import take
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.tensors.joining import stack
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64, Scalar
from relight.tensor.padding import extended
from relight.tensor.primitive import Form, read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.compaction import measured, places_of
from relight.tensor.primitives.movement import full, positions
from relight.tensor.primitives.reductions import everywhere, running_total, total
from relight.tensor.promotion import cast
from relight.tensor.sizes import most


def _largest_count(name: str, counts: Tensor) -> int:
    if counts.dtype is not INT64 or counts.ndim != 1 or not counts.numel:
        raise runtime_error(f"`{name}` must be a vector of int64 values, not {counts}")
    if not everywhere(p.greater_equal(counts, extended(counts, 0, -1, 1, 1))):
        raise runtime_error(f"`{name}` must be above 0 and in decreasing order, not {read(counts)}")
    return measured(views.select(counts, 0, 0), is_size=True)


def _total(counts: Tensor, dim: int) -> Tensor:
    return views.flat(total(cast(counts, INT64), (dim,)))


def batch_of(data: Tensor, batch_sizes: Tensor) -> int:
    """How many sequences are packed."""
    batch = _largest_count("batch_sizes", batch_sizes)
    rows = full(Form(INT64, ()), data.sizes[0] if data.ndim else -1)
    if not everywhere(p.equal(_total(batch_sizes, 0), rows)):
        raise runtime_error(
            f"`batch_sizes` {read(batch_sizes)} do not fit shape {list(data.sizes)}"
        )
    return batch


def going(batch_sizes: Tensor, batch: int) -> Tensor:
    """For each step and each sequence, whether that is still going."""
    return p.less(views.unsqueeze(positions(batch), 0), views.unsqueeze(batch_sizes, 1))


def spread(data: Tensor, is_going: Tensor) -> Tensor:
    """A row of `data` for each element of `is_going`. Where that is false, the last one repeats."""
    return take(data, 0, p.subtract(running_total(cast(views.flat(is_going), INT64), 0), 1))


@operator(
    "aten::_pack_padded_sequence(Tensor input, Tensor lengths, bool batch_first) -> (Tensor, Tensor)"
)
def pack(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    longest = _largest_count("lengths", lengths)
    if input.ndim < 2 or not input.numel:
        raise runtime_error(f"a tensor of shape {list(input.sizes)} holds no sequences to pack")
    padded = views.transpose(input, 0, 1) if batch_first else input
    steps, batch, *features = padded.sizes
    if lengths.numel != batch or longest > steps:
        raise runtime_error(f"`lengths` {read(lengths)} do not fit shape {list(input.sizes)}")
    is_going = views.transpose(going(lengths, longest), 0, 1)
    rows = views.reshape(padded, (steps * batch, *features))
    return take(rows, 0, places_of(views.flat(is_going))), _total(is_going, 1)


@operator(
    "aten::_pad_packed_sequence(Tensor data, Tensor batch_sizes, bool batch_first, Scalar padding_value, int total_length) -> (Tensor, Tensor)",
    traits=Trait.SIZES_ANYWHERE,
)
def unpack(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, value: Scalar, total_length: int
) -> tuple[Tensor, Tensor]:
    batch, steps = batch_of(data, batch_sizes), batch_sizes.numel
    if 0 < total_length < steps:
        raise runtime_error(f"sequences of {steps} steps do not fit in {total_length}")
    is_going = going(extended(batch_sizes, 0, 0, most(total_length, steps) - steps), batch)
    is_kept = views.along(views.flat(is_going), 0, data.ndim)
    rows = p.where(is_kept, spread(data, is_going), data.dtype.checked(value))
    padded = views.reshape(rows, (*is_going.sizes, *data.sizes[1:]))
    return views.transpose(padded, 0, int(batch_first)), _total(is_going, 0)


@operator(
    'aten::pad_sequence(Tensor[] sequences, bool batch_first=False, float padding_value=0., str padding_side="right") -> Tensor'
)
def pad_sequence(sequences: list[Tensor], batch_first: bool, value: float, side: str) -> Tensor:
    if not sequences or not all(sequence.ndim for sequence in sequences):
        raise runtime_error("pad_sequence needs at least one sequence, and none that is 0-d")
    if side not in ("left", "right"):
        raise runtime_error(f"`padding_side` is 'left' or 'right', not {side!r}")
    first, longest = sequences[0], most(*(sequence.sizes[0] for sequence in sequences))
    padded = []
    for sequence in sequences:
        fitted = views.broadcast(cast(sequence, first.dtype), (sequence.sizes[0], *first.sizes[1:]))
        missing = longest - sequence.sizes[0]
        before = missing if side == "left" else 0
        padded.append(extended(fitted, 0, before, missing - before, first.dtype.checked(value)))
    return views.contiguous(stack(padded, 0 if batch_first else 1))


register(
    "aten::_pack_sequence(Tensor output, Tensor batch_sizes, Tensor? sorted_indices, Tensor? unsorted_indices) -> (Tensor, Tensor, Tensor?, Tensor?)",
    lambda *fields: fields,
    traits=Trait.MAY_ALIAS,
)
