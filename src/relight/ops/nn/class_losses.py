"""Losses of predicted classes: negative log likelihood, cross entropy and CTC."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from relight.errors import runtime_error
from relight.ops.nn.activations import log_softmax
from relight.ops.nn.losses import MEAN, reduced
from relight.ops.pointwise.arithmetic import add, mul
from relight.ops.registry.table import operator, register
from relight.ops.support import floating, require_rank, require_same_dtype, require_shape
from relight.ops.tensors.indexing import index_select
from relight.ops.tensors.reductions import sum_
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64, UINT8, Category
from relight.tensor.layout import without
from relight.tensor.primitive import read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.ctc import alignment_likelihood
from relight.tensor.primitives.movement import gather, literal
from relight.tensor.promotion import cast

_ARGUMENTS = (
    "Tensor self, Tensor target, Tensor? weight=None, int reduction=1, SymInt ignore_index=-100"
)


def _class_dim(operation: str, self: Tensor, weight: Tensor | None) -> int:
    if not self.ndim:
        raise runtime_error(f"{operation} does not take 0-d tensors")
    dim = min(self.ndim - 1, 1)
    require_shape(operation, "weight", weight, (self.sizes[dim],))
    return dim


def _class_weighted(values: Tensor, weight: Tensor | None) -> Tensor:
    return values if weight is None else mul(values, views.per_channel(weight, values.ndim))


@operator(f"aten::nll_loss_nd({_ARGUMENTS}) -> Tensor")
@floating
def nll_loss(
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    smoothing: float = 0.0,
) -> Tensor:
    dim = _class_dim("nll_loss", self, weight)
    require_same_dtype("nll_loss", self=self, weight=weight)
    if target.dtype not in (INT64, UINT8):
        raise runtime_error(f"nll_loss needs int64 targets, not {target.dtype}")
    if self.ndim == 1 and target.sizes == (1,):
        target = views.select(target, 0, 0)
    require_shape("nll_loss", "target", target, without(self.sizes, dim))
    counts = p.not_equal(cast(target, INT64), ignore_index)
    chosen = p.where(counts, cast(target, INT64), 0)
    losses = p.negate(views.select(gather(self, dim, views.unsqueeze(chosen, dim)), dim, 0))
    shares = cast(counts, self.dtype)
    if weight is not None:
        listed = index_select(weight, 0, views.flat(chosen))
        shares = p.where(counts, views.reshape(listed, chosen.sizes), 0.0)
        losses = p.multiply(losses, shares)
    if smoothing > 0:
        evenly = p.divide(sum_(_class_weighted(self, weight), dim), float(self.sizes[dim]))
        losses = p.subtract(p.multiply(losses, 1 - smoothing), p.multiply(evenly, smoothing))
    losses = views.contiguous(p.where(counts, losses, 0.0))
    if reduction == MEAN:
        return p.divide(sum_(losses, None), sum_(shares, None))
    return reduced(losses, reduction)


def _ranked_nll_loss(ranks: tuple[int, ...], self: Tensor, *rest: Any) -> Tensor:
    require_rank("nll_loss", "self", self, *ranks)
    return nll_loss(self, *rest)


register(f"aten::nll_loss({_ARGUMENTS}) -> Tensor", functools.partial(_ranked_nll_loss, (1, 2)))
register(f"aten::nll_loss2d({_ARGUMENTS}) -> Tensor", functools.partial(_ranked_nll_loss, (4,)))


@operator(f"aten::cross_entropy_loss({_ARGUMENTS}, float label_smoothing=0.) -> Tensor")
@floating
def cross_entropy(
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    smoothing: float,
) -> Tensor:
    dim = _class_dim("cross_entropy", self, weight)
    if smoothing > 1:
        raise runtime_error(f"cross_entropy: `label_smoothing` is at most 1, not {smoothing}")
    log_chances = log_softmax(self, dim, None)
    if target.sizes != self.sizes:
        return nll_loss(log_chances, target, weight, reduction, ignore_index, smoothing)
    if not target.dtype.is_floating or ignore_index >= 0:
        raise runtime_error(
            "cross_entropy: a target of the input's shape holds probabilities, "
            "so it must be floating and can have no `ignore_index`"
        )
    if smoothing > 0 and self.numel:
        target = add(mul(target, 1 - smoothing), smoothing / self.sizes[dim])
    losses = mul(sum_(_class_weighted(mul(log_chances, target), weight), dim), -1)
    if reduction == MEAN and not self.numel:
        return mul(sum_(losses, None), math.nan)
    return reduced(losses, reduction)


def _lengths(given: list[int] | Tensor, batch: int, most: int) -> tuple[int, ...]:
    if isinstance(given, Tensor):
        if given.dtype.category is not Category.INTEGER:
            raise runtime_error(f"ctc_loss needs integer lengths, not {given.dtype}")
        given = read(given).ravel().tolist()
    if len(given) != batch or not all(0 <= length <= most for length in given):
        raise runtime_error(f"ctc_loss needs {batch} lengths from 0 to {most}, not {given}")
    return tuple(given)


@operator(
    "aten::ctc_loss.IntList(Tensor log_probs, Tensor targets, int[] input_lengths, int[] target_lengths, int blank=0, int reduction=1, bool zero_infinity=False) -> Tensor",
    "aten::ctc_loss.Tensor(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, int blank=0, int reduction=1, bool zero_infinity=False) -> Tensor",
)
@floating
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: list[int] | Tensor,
    target_lengths: list[int] | Tensor,
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Tensor:
    require_rank("ctc_loss", "log_probs", log_probs, 2, 3)
    require_rank("ctc_loss", "targets", targets, 1, 2)
    batched = log_probs if log_probs.ndim == 3 else views.unsqueeze(log_probs, 1)
    time, batch, classes = batched.sizes
    if not log_probs.numel or not 0 <= blank < classes:
        raise runtime_error(
            f"ctc_loss: {log_probs} is empty, or has no class {blank} for the blank"
        )
    heard = _lengths(input_lengths, batch, time)
    spelled = _lengths(target_lengths, batch, targets.sizes[-1])
    expected = (sum(spelled),) if targets.ndim == 1 else (batch, targets.sizes[1])
    require_shape("ctc_loss", "targets", targets, expected)
    losses = p.negate(alignment_likelihood(batched, cast(targets, INT64), heard, spelled, blank))
    if zero_infinity:
        losses = p.where(p.equal(losses, math.inf), 0.0, losses)
    if reduction == MEAN:
        losses = p.divide(losses, literal(np.maximum(spelled, 1), losses.dtype))
    return reduced(views.reshape(losses, log_probs.sizes[1:-1]), reduction)
