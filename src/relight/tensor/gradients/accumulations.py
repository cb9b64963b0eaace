"""The derivatives of scans and of scatters that do more than add."""

from __future__ import annotations

from relight.tensor.core import Tensor
from relight.tensor.padding import extended
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full, gather, scatter, scatter_product
from relight.tensor.promotion import cast


def _shifted(x: Tensor, dim: int, distance: int, filler: float) -> Tensor:
    """`result[i] = x[i + distance]`, and `filler` beyond the ends."""
    return extended(x, dim, -distance, distance, filler)


def _carried_back(g: Tensor, factors: Tensor, dim: int) -> Tensor:
    """Solves `r[i] = g[i] + factors[i] * r[i + 1]`, doubling the reach at each step."""
    reach = 1
    while reach < g.sizes[dim]:
        g = p.add(g, p.multiply(factors, _shifted(g, dim, reach, 0.0)))
        factors, reach = p.multiply(factors, _shifted(factors, dim, reach, 0.0)), 2 * reach
    return g


def running_product(g: Tensor, y: Tensor, x: Tensor, dim: int) -> Tensor:
    return p.multiply(_shifted(y, dim, -1, 1.0), _carried_back(g, _shifted(x, dim, 1, 0.0), dim))


def running_log_total(g: Tensor, y: Tensor, x: Tensor, dim: int) -> Tensor:
    decays = p.exp(p.subtract(y, _shifted(y, dim, 1, float("inf"))))
    return p.multiply(p.exp(p.subtract(x, y)), _carried_back(g, decays, dim))


def product_by_base(
    g: Tensor, y: Tensor, base: Tensor, dim: int, index: Tensor, values: Tensor
) -> Tensor:
    return scatter_product(g, dim, index, values)


def product_by_values(
    g: Tensor, y: Tensor, base: Tensor, dim: int, index: Tensor, values: Tensor
) -> Tensor:
    """The product of the others: those that are not zero, times a zero if there is one."""
    is_zero = p.equal(values, 0.0)
    zeros, nonzero = cast(is_zero, g.dtype), p.where(is_zero, 1.0, values)
    counts = scatter(full(Form(g.dtype, base.sizes), 0.0), dim, index, zeros, True)
    products = p.multiply(g, scatter_product(base, dim, index, nonzero))
    others = p.divide(gather(products, dim, index), nonzero)
    other_zeros = p.subtract(gather(counts, dim, index), zeros)
    # A lone zero stays a factor, though its value is known, since it has a derivative.
    at_zeros = p.where(is_zero, values, 0.0)
    sums = scatter(full(Form(g.dtype, base.sizes), 0.0), dim, index, at_zeros, True)
    lone_zero = p.subtract(gather(sums, dim, index), at_zeros)
    factor = p.where(p.equal(other_zeros, 0.0), 1.0, lone_zero)
    return p.where(p.less(other_zeros, 2.0), p.multiply(others, factor), 0.0)


def _shares_of_ties(
    g: Tensor, y: Tensor, base: Tensor, dim: int, index: Tensor, values: Tensor, is_largest: bool
) -> tuple[Tensor, Tensor]:
    in_base = cast(p.equal(base, y), g.dtype)
    in_values = cast(p.equal(values, gather(y, dim, index)), g.dtype)
    share = p.divide(g, scatter(in_base, dim, index, in_values, True))
    return p.multiply(in_base, share), p.multiply(in_values, gather(share, dim, index))


EXTREME = [
    lambda *args: _shares_of_ties(*args)[0],
    None,
    None,
    lambda *args: _shares_of_ties(*args)[1],
]
