"""Batches of sequences of several lengths: padded, or packed one time step after another."""

from __future__ import annotations

import numpy as np

from relight.errors import runtime_error
from relight.ops.nn.sliding import constant_along, take
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.tensors.joining import stack
from relight.tensor import views
from relight.tensor.array_counter import reserve
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import BOOL, INT64, Scalar
from relight.tensor.padding import extended
from relight.tensor.primitive import read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import literal
from relight.tensor.promotion import cast


def _counts(name: str, tensor: Tensor) -> Array:
    if tensor.dtype is not INT64 or tensor.ndim != 1 or not tensor.numel:
        raise runtime_error(f"`{name}` must be a vector of int64 values, not {tensor}")
    counts = read(tensor)
    if counts[-1] < 1 or (np.diff(counts) > 0).any():
        raise runtime_error(f"`{name}` must be above 0 and in decreasing order, not {counts}")
    return counts


def step_sizes(data: Tensor, batch_sizes: Tensor) -> list[int]:
    """How many sequences are still going at each step."""
    counts = _counts("batch_sizes", batch_sizes)
    if not data.ndim or data.sizes[0] != counts.sum():
        raise runtime_error(f"`batch_sizes` {counts} do not fit shape {list(data.sizes)}")
    return [int(count) for count in counts]


@operator(
    "aten::_pack_padded_sequence(Tensor input, Tensor lengths, bool batch_first) -> (Tensor, Tensor)"
)
def pack(input: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    counts = _counts("lengths", lengths)
    if input.ndim < 2 or not input.numel:
        raise runtime_error(f"a tensor of shape {list(input.sizes)} holds no sequences to pack")
    padded = views.transpose(input, 0, 1) if batch_first else input
    steps, batch, *features = padded.sizes
    if counts.size != batch or counts[0] > steps:
        raise runtime_error(f"`lengths` {counts} do not fit shape {list(input.sizes)}")
    reserve(steps, batch, width=1)
    is_going = np.arange(counts[0])[:, None] < counts
    rows = views.reshape(padded, (steps * batch, *features))
    return take(rows, 0, np.flatnonzero(is_going)), literal(is_going.sum(1), INT64)


@operator(
    "aten::_pad_packed_sequence(Tensor data, Tensor batch_sizes, bool batch_first, Scalar padding_value, int total_length) -> (Tensor, Tensor)"
)
def unpack(
    data: Tensor, batch_sizes: Tensor, batch_first: bool, value: Scalar, total_length: int
) -> tuple[Tensor, Tensor]:
    counts = step_sizes(data, batch_sizes)
    if 0 < total_length < len(counts):
        raise runtime_error(f"sequences of {len(counts)} steps do not fit in {total_length}")
    reserve(max(total_length, len(counts)), counts[0] + 1)
    counts += [0] * (total_length - len(counts))
    is_going = np.arange(counts[0]) < np.array(counts)[:, None]
    rows = take(data, 0, is_going.cumsum() - 1)
    rows = p.where(constant_along(is_going, BOOL, 0, data.ndim), rows, data.dtype.checked(value))
    padded = views.reshape(rows, (*is_going.shape, *data.sizes[1:]))
    return views.transpose(padded, 0, int(batch_first)), literal(is_going.sum(0), INT64)


@operator(
    'aten::pad_sequence(Tensor[] sequences, bool batch_first=False, float padding_value=0., str padding_side="right") -> Tensor'
)
def pad_sequence(sequences: list[Tensor], batch_first: bool, value: float, side: str) -> Tensor:
    if not sequences or not all(sequence.ndim for sequence in sequences):
        raise runtime_error("pad_sequence needs at least one sequence, and none that is 0-d")
    if side not in ("left", "right"):
        raise runtime_error(f"`padding_side` is 'left' or 'right', not {side!r}")
    first, longest = sequences[0], max(sequence.sizes[0] for sequence in sequences)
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
