"""Losses that ask for one score to beat another by a margin."""

from __future__ import annotations

from relight.errors import runtime_error
from relight.ops.nn.distances import pairwise_distance
from relight.ops.nn.losses import reduced
from relight.ops.pointwise.arithmetic import add, clamp, mul, sub, where
from relight.ops.registry.table import operator
from relight.ops.support import (
    floating,
    promoted,
    require_all,
    require_rank,
    require_same_dtype,
    require_shape,
)
from relight.ops.tensors.indexing import index_select
from relight.ops.tensors.reductions import sum_
from relight.ops.tensors.shapes import atleast
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64, Scalar
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import gather, positions
from relight.tensor.primitives.reductions import smallest, total

# Keeps the cosine of a zero vector finite.
_TINY_SQUARE = 1e-12


def _hinge(shortfall: Tensor) -> Tensor:
    return clamp(shortfall, 0, None)


@operator(
    "aten::margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0., int reduction=1) -> Tensor"
)
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float, reduction: int
) -> Tensor:
    require_rank("margin_ranking_loss", "input2", input2, input1.ndim)
    require_rank("margin_ranking_loss", "target", target, input1.ndim)
    return reduced(_hinge(add(mul(mul(target, -1), sub(input1, input2)), margin)), reduction)


@operator(
    "aten::hinge_embedding_loss(Tensor self, Tensor target, float margin=1., int reduction=1) -> Tensor"
)
def hinge_embedding_loss(self: Tensor, target: Tensor, margin: float, reduction: int) -> Tensor:
    apart = where(promoted(p.not_equal, target, 1), _hinge(sub(margin, self)), 0)
    together = where(promoted(p.not_equal, target, -1), self, 0)
    return reduced(add(apart, together), reduction)


@operator(
    "aten::cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float margin=0., int reduction=1) -> Tensor"
)
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float, reduction: int
) -> Tensor:
    require_rank("cosine_embedding_loss", "target", target, 0, 1)
    require_rank("cosine_embedding_loss", "input1", input1, target.ndim + 1)
    require_rank("cosine_embedding_loss", "input2", input2, target.ndim + 1)
    squares = [add(sum_(mul(x, x), -1), _TINY_SQUARE) for x in (input1, input2)]
    cosine = promoted(p.divide, sum_(mul(input1, input2), -1), promoted(p.sqrt, mul(*squares)))
    together = where(promoted(p.equal, target, 1), sub(1, cosine), 0)
    apart = where(promoted(p.equal, target, -1), _hinge(sub(cosine, margin)), 0)
    return reduced(add(together, apart), reduction)


@operator(
    "aten::triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1., float p=2., float eps=9.9999999999999995e-07, bool swap=False, int reduction=1) -> Tensor"
)
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float,
    order: float,
    eps: float,
    swap: bool,
    reduction: int,
) -> Tensor:
    require_rank("triplet_margin_loss", "positive", positive, anchor.ndim)
    require_rank("triplet_margin_loss", "negative", negative, anchor.ndim)
    near, far = (pairwise_distance(anchor, other, order, eps) for other in (positive, negative))
    if swap:
        far = promoted(p.minimum, far, pairwise_distance(positive, negative, order, eps))
    return reduced(_hinge(sub(add(near, margin), far)), reduction)


def _positive(shortfall: Tensor) -> Tensor:
    """Unlike `_hinge`, drops NaN, as PyTorch's losses over many classes do."""
    return p.where(p.greater(shortfall, 0.0), shortfall, 0.0)


def _scores(operation: str, self: Tensor, target: Tensor) -> Tensor:
    """A row for each sample, and a column for each class."""
    require_rank(operation, "self", self, 0, 1, 2)
    if target.dtype is not INT64:
        raise runtime_error(f"{operation} needs int64 targets, not {target.dtype}")
    if self.sizes[-1:] == (0,):
        raise runtime_error(f"{operation} needs at least one class")
    return self if self.ndim == 2 else views.unsqueeze(atleast(1, self), 0)


@operator(
    "aten::multi_margin_loss(Tensor self, Tensor target, Scalar p=1, Scalar margin=1, Tensor? weight=None, int reduction=1) -> Tensor"
)
@floating
def multi_margin_loss(
    self: Tensor,
    target: Tensor,
    power: Scalar,
    margin: Scalar,
    weight: Tensor | None,
    reduction: int,
) -> Tensor:
    scores = _scores("multi_margin_loss", self, target)
    count, classes = scores.sizes
    if int(power) not in (1, 2):
        raise runtime_error(f"multi_margin_loss: `p` is 1 or 2, not {power}")
    require_same_dtype("multi_margin_loss", self=self, weight=weight)
    require_shape("multi_margin_loss", "target", atleast(1, target), (count,))
    require_shape("multi_margin_loss", "weight", weight and atleast(1, weight), (classes,))
    column = views.reshape(target, (count, 1))
    shortfall = _positive(add(sub(margin, gather(scores, 1, column)), scores))
    terms = p.multiply(shortfall, shortfall) if int(power) == 2 else shortfall
    losses = sum_(p.where(p.equal(positions(classes), column), 0.0, terms), 1)
    if weight is not None:
        losses = p.multiply(losses, index_select(atleast(1, weight), 0, target))
    return reduced(views.reshape(p.divide(losses, float(classes)), target.sizes), reduction)


@operator("aten::multilabel_margin_loss(Tensor self, Tensor target, int reduction=1) -> Tensor")
@floating
def multilabel_margin_loss(self: Tensor, target: Tensor, reduction: int) -> Tensor:
    """Each row of `target` lists classes up to its first negative element."""
    scores = _scores("multilabel_margin_loss", self, target)
    classes = scores.sizes[1]
    require_shape("multilabel_margin_loss", "target", atleast(1, target), atleast(1, self).sizes)
    target, places = views.reshape(target, scores.sizes), positions(classes)
    require_all(
        p.bitwise_and(p.greater_equal(target, -1), p.less(target, classes)),
        f"multilabel_margin_loss: the targets must lie between -1 and {classes - 1}",
    )
    end = smallest(p.where(p.less(target, 0), places, classes), (1,))
    listed = p.where(p.less(places, end), target, -1)
    # From here on the dimensions are: sample, place in the list, class.
    labels = views.unsqueeze(listed, 2)
    is_rival = p.bitwise_not(total(p.equal(labels, places), (1,)))
    wanted = views.unsqueeze(gather(scores, 1, p.maximum(listed, 0)), 2)
    shortfall = _positive(add(sub(1.0, wanted), views.unsqueeze(scores, 1)))
    terms = p.where(p.bitwise_and(is_rival, p.greater_equal(labels, 0)), shortfall, 0.0)
    losses = p.divide(sum_(terms, [1, 2]), float(classes))
    return reduced(views.reshape(losses, self.sizes[:-1]), reduction)
