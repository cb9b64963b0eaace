"""The derivatives of operators whose primitives would give NaN, or differ from PyTorch's at a kink.

A formula takes the result's gradient `g`, the result `y`, and the operator's arguments.
"""

from __future__ import annotations

from collections.abc import Callable

from relight.errors import unsupported
from relight.tensor.core import Tensor, current_tape
from relight.tensor.dtypes import Scalar
from relight.tensor.gradient_overrides import Rule, derivative, reading, reads
from relight.tensor.layout import Dims, wrap_dim
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full, scatter
from relight.tensor.primitives.reductions import total
from relight.tensor.promotion import cast

Bound = p.Operand | None

# From here on `tanh` rounds to 1, and `exp` is still finite.
_TANH_IS_ONE = 40.0


def square(x: Tensor) -> Tensor:
    return p.multiply(x, x)


def sign(x: Tensor) -> Tensor:
    return p.subtract(cast(p.greater(x, 0), x.dtype), cast(p.less(x, 0), x.dtype))


def is_nan(x: Tensor) -> Tensor:
    return p.not_equal(x, x)


def times(slope: Callable[[Tensor, Tensor], Tensor], of: str = "x y") -> Rule:
    """The rule of a function of one tensor. `slope` takes that and the result, and reads `of`."""
    return [reading(of, lambda g, y, x: p.multiply(g, slope(x, y)))]


@reads("x low high")
def clamp_by_input(g: Tensor, y: Tensor, x: Tensor, low: Bound, high: Bound) -> Tensor:
    """An element that lies on a bound keeps its whole gradient."""
    for holds, bound in ((p.greater_equal, low), (p.less_equal, high)):
        g = g if bound is None else p.where(holds(x, bound), g, 0.0)
    return g


def clamp_by_low(g: Tensor, y: Tensor, x: Tensor, low: Tensor, high: Bound) -> Tensor:
    g = g if high is None else p.where(p.less(low, high), g, 0.0)
    return p.where(p.less(x, low), g, 0.0)


def clamp_by_high(g: Tensor, y: Tensor, x: Tensor, low: Bound, high: Tensor) -> Tensor:
    is_cut = p.greater(x, high)
    return p.where(is_cut if low is None else p.bitwise_or(is_cut, p.less(high, low)), g, 0.0)


@reads("x slope")
def prelu_by_input(g: Tensor, y: Tensor, x: Tensor, slope: Tensor) -> Tensor:
    share = p.where(p.greater(x, 0.0), g, p.multiply(g, slope))
    if current_tape() is None:
        return share
    # At zero, PyTorch takes the first derivative from the left and the second from the right.
    at_zero = p.add(share.detached(), p.subtract(g, g.detached()))
    return p.where(p.equal(x, 0.0), at_zero, share)


@reads("x")
def prelu_by_slope(g: Tensor, y: Tensor, x: Tensor, slope: Tensor) -> Tensor:
    return p.where(p.greater_equal(x, 0.0), 0.0, p.multiply(g, x))


@reads("x")
def elu(g: Tensor, y: Tensor, x: Tensor, alpha: Scalar, scale: Scalar, inner: Scalar) -> Tensor:
    is_positive = p.greater(x, 0.0)
    curve = p.exp(p.multiply(p.where(p.less(x, 0.0), x, 0.0), float(inner)))
    slope = p.where(is_positive, float(scale), p.multiply(curve, float(alpha * scale * inner)))
    return p.multiply(g, slope)


@reads("x")
def softplus(g: Tensor, y: Tensor, x: Tensor, beta: Scalar, limit: Scalar) -> Tensor:
    scaled = p.multiply(x, float(beta))
    return p.where(p.greater(scaled, float(limit)), g, p.multiply(g, p.sigmoid(scaled)))


@reads("x")
def mish(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    curve = p.tanh(p.log1p(p.exp(p.minimum(x, _TANH_IS_ONE))))
    bend = p.multiply(p.multiply(x, p.sigmoid(x)), p.subtract(1.0, square(curve)))
    return p.multiply(g, p.add(curve, bend))


@reads("x")
def log_sigmoid(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return p.multiply(g, p.sigmoid(p.negate(x)))


@reads("y")
def softmax(g: Tensor, y: Tensor, x: Tensor, dim: int, is_log: bool) -> Tensor:
    dims = (wrap_dim(dim, x.ndim),)[: x.ndim]
    if is_log:
        return p.subtract(g, p.multiply(p.exp(y), total(g, dims)))
    return p.multiply(y, p.subtract(g, total(p.multiply(g, y), dims)))


@reads("y")
def _flat_root(g: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return unless_zero(y, lambda root: p.divide(g, p.multiply(root, 2.0)))


@derivative(_flat_root)
def flat_root(x: Tensor) -> Tensor:
    """The square root for a length or a deviation, whose gradient at zero is zero."""
    return p.sqrt(x)


def norm(g: Tensor, y: Tensor, x: Tensor, order: Scalar, dims: Dims) -> Tensor:
    """For a finite order other than 0."""
    if order == 1:
        return p.multiply(g, sign(x))
    if order == 2:
        return unless_zero(y, lambda length: p.multiply(g, p.divide(x, length)))
    size = p.absolute(x)
    slope = unless_zero(y, lambda length: p.divide(size, length))
    slope = unless_zero(slope, lambda share: p.power(share, order - 1.0))
    return p.multiply(g, p.multiply(sign(x), slope))


def embedding(
    g: Tensor,
    y: Tensor,
    weight: Tensor,
    places: Tensor,
    padding: int,
    by_frequency: bool,
    sparse: bool,
) -> Tensor:
    if sparse:
        raise unsupported("sparse gradients")
    zeros = full(Form(g.dtype, weight.sizes), 0.0)
    sums = scatter(zeros, 0, places, p.where(p.equal(places, padding), 0.0, g), True)
    if not by_frequency:
        return sums
    counts = scatter(zeros, 0, places, full(Form(g.dtype, places.sizes), 1.0), True)
    return p.divide(sums, p.maximum(counts, 1.0))


def unless_zero(x: Tensor, formula: Callable[[Tensor], Tensor]) -> Tensor:
    """`formula` never sees the zeros, so that its own derivative is finite too."""
    is_zero = p.equal(x, 0.0)
    return p.where(is_zero, 0.0, formula(p.where(is_zero, 1.0, x)))
