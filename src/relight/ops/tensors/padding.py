"""Pads the last dimensions with a constant, a reflection, the edge or the other end."""

from __future__ import annotations

import functools

from relight.errors import runtime_error
from relight.ops.registry.table import operator, register
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.layout import (
    channels_last_strides,
    is_channels_last,
    replaced,
)
from relight.tensor.primitive import Form
from relight.tensor.primitives.movement import concatenate, convert, full
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.promotion import duplicate
from relight.tensor.sizes import is_zero, least, most


def _margin(
    self: Tensor, dim: int, width: int, is_after: bool, mode: str, value: Operand
) -> Tensor:
    """The `width` elements that padding adds at one end of a dimension."""
    size, sizes = self.sizes[dim], replaced(self.sizes, dim, width)
    if mode == "constant":
        if isinstance(value, Tensor):
            return views.broadcast(value, sizes)
        return full(Form(self.dtype, sizes), self.dtype.checked(value))
    widest = {"reflect": size - 1, "circular": size}.get(mode, width * least(size, 1))
    if width > most(widest, 0):
        raise runtime_error(
            f"{mode} padding of {width} is too wide for dimension {dim} of shape {list(self.sizes)}"
        )
    if mode == "reflect":
        return views.narrow(self, dim, size - 2 if is_after else width, width, -1)
    if mode == "replicate":
        return views.broadcast(views.narrow(self, dim, size - 1 if is_after else 0, 1), sizes)
    return views.narrow(self, dim, 0 if is_after else size - width, width)


@operator('aten::pad(Tensor self, SymInt[] pad, str mode="constant", float? value=None) -> Tensor')
def pad(self: Tensor, widths: list[int], mode: str, value: Operand | None = None) -> Tensor:
    """A plan may give `value` as a 0-d tensor of the same dtype."""
    count, rank = len(widths) // 2, self.ndim
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise runtime_error(f"unknown padding mode {mode!r}")
    fits = count <= rank if mode == "constant" else 1 <= count <= 3 and rank - count in (1, 2)
    if len(widths) % 2 or not fits:
        raise runtime_error(f"{mode} padding {widths} does not fit shape {list(self.sizes)}")
    if mode != "constant" and value:
        raise runtime_error(f"{mode} padding takes no value")
    result = self
    for dim, before, after in zip(reversed(range(rank)), widths[::2], widths[1::2]):
        size = self.sizes[dim]
        cut_before, cut_after = (-width if width < 0 else 0 for width in (before, after))
        if cut_before + cut_after > size:
            raise runtime_error(f"padding {widths} cuts more than all of shape {list(self.sizes)}")
        parts = [views.narrow(result, dim, cut_before, size - cut_before - cut_after)]
        # Circular padding wraps around the cropped tensor; other modes read the uncropped one.
        source = parts[0] if mode == "circular" else result
        if before >= 0 and not is_zero(before):
            parts.insert(0, _margin(source, dim, before, False, mode, value or 0))
        if after >= 0 and not is_zero(after):
            parts.append(_margin(source, dim, after, True, mode, value or 0))
        result = concatenate(parts, dim, None) if len(parts) > 1 else parts[0]
    if mode == "circular":
        return convert(result, self.dtype, None)
    if result.storage is self.storage:
        return duplicate(result, self.dtype)
    if is_channels_last(self.sizes, self.strides):
        return convert(result, self.dtype, channels_last_strides(result.sizes))
    return views.contiguous(result)


def _pad_of_rank(rank: int, mode: str, self: Tensor, widths: list[int]) -> Tensor:
    if len(widths) != 2 * rank:
        raise runtime_error(f"{rank}-d {mode} padding needs {2 * rank} widths, not {widths}")
    return pad(self, widths, mode)


register(
    "aten::constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor",
    lambda self, widths, value: pad(self, widths, "constant", value),
)
register(
    "aten::_pad_circular(Tensor self, SymInt[] pad) -> Tensor",
    functools.partial(pad, mode="circular"),
)
for _rank in (1, 2, 3):
    for _name, _mode in (("reflection", "reflect"), ("replication", "replicate")):
        register(
            f"aten::{_name}_pad{_rank}d(Tensor self, SymInt[{2 * _rank}] padding) -> Tensor",
            functools.partial(_pad_of_rank, _rank, _mode),
        )
