"""Losses that compare two tensors element by element, and what all losses share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from relight.errors import runtime_error
from relight.ops.nn.activations import log_sigmoid
from relight.ops.pointwise.arithmetic import absolute, add, mul, power, sub, where
from relight.ops.registry.table import operator, register
from relight.ops.support import (
    floating,
    promoted,
    require_all,
    require_floating,
    require_same_dtype,
    require_shape,
)
from relight.ops.tensors.reductions import mean, sum_
from relight.ops.tensors.shapes import squeeze
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import promote
from relight.tensor.gradient_overrides import derivative
from relight.tensor.primitives import pointwise as p
from relight.tensor.promotion import cast, result_type

NONE, MEAN, SUM = range(3)


def reduced(losses: Tensor, reduction: int) -> Tensor:
    if reduction not in (NONE, MEAN, SUM):
        raise runtime_error(f"a reduction is 0 (none), 1 (mean) or 2 (sum), not {reduction}")
    return losses if reduction == NONE else (mean if reduction == MEAN else sum_)(losses, None)


def _loss(penalty: Callable[..., Tensor], self: Tensor, target: Tensor, reduction: int) -> Tensor:
    require_floating("a loss", result_type((self, target)), takes_complex=True)
    return promoted(lambda x, y: reduced(penalty(x, y), reduction), self, target)


register(
    "aten::mse_loss(Tensor self, Tensor target, int reduction=1) -> Tensor",
    functools.partial(_loss, lambda x, y: power(p.subtract(x, y), 2)),
)


@operator("aten::l1_loss(Tensor self, Tensor target, int reduction=1) -> Tensor")
def l1_loss(self: Tensor, target: Tensor, reduction: int) -> Tensor:
    return reduced(absolute(sub(self, target)), reduction)


def _rounded_corner(width: float, slope: float, x: Tensor, y: Tensor) -> Tensor:
    """`slope * |x - y|`, lowered so as to meet a parabola at `width`."""
    gap = p.absolute(p.subtract(x, y))
    line = p.multiply(p.subtract(gap, width / 2), slope)
    if not width:
        return line
    is_near = p.less(gap, width)
    # The parabola never sees an infinite gap, which would make the line's gradient NaN.
    near = p.where(is_near, gap, 0.0)
    return p.where(is_near, p.multiply(p.multiply(near, near), slope / width / 2), line)


@operator(
    "aten::smooth_l1_loss(Tensor self, Tensor target, int reduction=1, float beta=1.) -> Tensor"
)
def smooth_l1_loss(self: Tensor, target: Tensor, reduction: int, beta: float) -> Tensor:
    if not beta >= 0:
        raise runtime_error(f"smooth_l1_loss: `beta` cannot be negative, as {beta} is")
    return _loss(functools.partial(_rounded_corner, beta, 1.0), self, target, reduction)


@operator("aten::huber_loss(Tensor self, Tensor target, int reduction=1, float delta=1.) -> Tensor")
def huber_loss(self: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    if not delta > 0:
        raise runtime_error(f"huber_loss: `delta` must be positive, not {delta}")
    return _loss(functools.partial(_rounded_corner, delta, delta), self, target, reduction)


@operator("aten::soft_margin_loss(Tensor self, Tensor target, int reduction=1) -> Tensor")
def soft_margin_loss(self: Tensor, target: Tensor, reduction: int) -> Tensor:
    require_floating("soft_margin_loss", self.dtype)
    losses = mul(self, views.broadcast(cast(target, self.dtype), self.sizes))
    # Step by step, so that half types round and overflow at each step, as in PyTorch.
    for step in (p.negate, p.exp, p.log1p):
        losses = promoted(step, losses)
    return reduced(losses, reduction)


def _weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    return p.multiply(losses, views.broadcast(cast(weight, losses.dtype), losses.sizes))


@operator(
    "aten::binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=1) -> Tensor"
)
@floating
def binary_cross_entropy(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int
) -> Tensor:
    require_same_dtype("binary_cross_entropy", self=self, target=target)
    sizes = tuple(size for size in self.sizes if size != 1)
    require_shape(
        "binary_cross_entropy", "target", squeeze(target, list(range(target.ndim))), sizes
    )
    target = views.reshape(target, self.sizes)
    require_all(
        p.bitwise_and(
            p.greater_equal(p.minimum(self, target), 0.0),
            p.less_equal(p.maximum(self, target), 1.0),
        ),
        "binary_cross_entropy: the input and the target must lie between 0 and 1",
    )
    return reduced(_weighted(_binary_entropy(self, target), weight), reduction)


def _entropy_by_chance(g: Tensor, y: Tensor, chance: Tensor, target: Tensor) -> Tensor:
    variance = p.maximum(p.multiply(p.subtract(1.0, chance), chance), 1e-12)
    return p.divide(p.multiply(g, p.subtract(chance, target)), variance)


def _entropy_by_target(g: Tensor, y: Tensor, chance: Tensor, target: Tensor) -> Tensor:
    return p.multiply(g, p.log(p.divide(p.subtract(1.0, chance), chance)))


@derivative(_entropy_by_chance, _entropy_by_target)
def _binary_entropy(chance: Tensor, target: Tensor) -> Tensor:
    if_true, if_false = (p.maximum(x, -100.0) for x in (p.log(chance), p.log1p(p.negate(chance))))
    return p.subtract(p.multiply(p.subtract(target, 1.0), if_false), p.multiply(target, if_true))


@operator(
    "aten::binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, Tensor? pos_weight=None, int reduction=1) -> Tensor"
)
@floating
def binary_cross_entropy_with_logits(
    self: Tensor, target: Tensor, weight: Tensor | None, pos_weight: Tensor | None, reduction: int
) -> Tensor:
    if not target.dtype.is_floating:
        raise runtime_error(f"binary cross entropy needs a floating target, not {target.dtype}")
    work = promote(self.dtype, target.dtype)
    logits, wanted = views.broadcast(cast(self, work), target.sizes), cast(target, work)
    log_chance = log_sigmoid(logits)
    if pos_weight is not None:
        extra = _weighted(wanted, sub(pos_weight, 1))
        log_chance = p.multiply(log_chance, p.add(extra, 1.0))
    losses = p.subtract(p.multiply(p.subtract(1.0, wanted), logits), log_chance)
    return cast(reduced(_weighted(losses, weight), reduction), target.dtype)


@operator(
    "aten::kl_div(Tensor self, Tensor target, int reduction=1, *, bool log_target=False) -> Tensor"
)
def kl_div(self: Tensor, target: Tensor, reduction: int, log_target: bool) -> Tensor:
    if not (self.dtype.is_floating and target.dtype.is_floating):
        raise runtime_error(f"kl_div needs floating dtypes, not {self.dtype} and {target.dtype}")

    def penalty(x: Tensor, y: Tensor) -> Tensor:
        if log_target:
            return p.multiply(p.exp(y), p.subtract(y, x))
        return p.multiply(y, p.subtract(p.log(p.where(p.equal(y, 0.0), 1.0, y)), x))

    return _loss(penalty, self, target, reduction)


@operator(
    "aten::poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps, int reduction) -> Tensor"
)
def poisson_nll_loss(
    input: Tensor, target: Tensor, log_input: bool, full: bool, eps: float, reduction: int
) -> Tensor:
    # Step by step, since the terms cancel and PyTorch rounds half types at each.
    exp, log = (functools.partial(promoted, step, floating=True) for step in (p.exp, p.log))
    rate, log_rate = (exp(input), input) if log_input else (input, log(add(input, eps)))
    losses = sub(rate, mul(target, log_rate))
    if full:  # Stirling's approximation of log(target!).
        leading = sub(mul(target, log(target)), target)
        stirling = add(leading, mul(log(mul(target, 2 * math.pi)), 0.5))
        extra = where(promoted(p.less_equal, target, 1), 0, stirling)
        losses = cast(add(losses, extra), losses.dtype)
    return reduced(losses, reduction)
