"""Reductions that are built from sums: of logarithms, around NaN, and covariances."""

from __future__ import annotations

import math

from relight.errors import runtime_error, unsupported
from relight.ops.linalg import matrix_products
from relight.ops.pointwise.arithmetic import clamp, mul, sub, true_divide
from relight.ops.registry.table import operator
from relight.ops.registry.traits import Trait
from relight.ops.support import (
    promoted,
    refuse_bool,
    require_rank,
    require_shape,
)
from relight.ops.tensors.diagonals import diagonal
from relight.ops.tensors.reductions import Chosen, reduce, sum_
from relight.ops.tensors.shapes import atleast, squeeze
from relight.tensor import dtypes, parts, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, Category, default_float
from relight.tensor.layout import Dims, broadcast_strides
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full
from relight.tensor.primitives.reductions import everywhere, peak, total
from relight.tensor.promotion import as_tensor, cast
from relight.tensor.sizes import is_empty


def _log_total(x: Tensor, dims: Dims) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    if is_empty(x.sizes):
        return p.log(total(x, dims))
    top = peak(parts.real(x.detached()), dims)
    shift = cast(p.where(p.equal(p.absolute(top), math.inf), 0.0, top), x.dtype)
    return p.add(p.log(total(p.exp(p.subtract(x, shift)), dims)), shift)


@operator(
    "aten::logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
    "aten::special_logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
)
def logsumexp(self: Tensor, chosen: Chosen, keepdim: bool = False) -> Tensor:
    return reduce(
        _log_total, self if self.dtype.is_inexact else cast(self, default_float()), chosen, keepdim
    )


_SKIPPING = "Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None"


@operator(f"aten::nansum({_SKIPPING}) -> Tensor")
def nansum(self: Tensor, chosen: Chosen, keepdim: bool, dtype: int | None) -> Tensor:
    return sum_(
        p.where(p.equal(self, self), self, as_tensor(0, self.dtype)), chosen, keepdim, dtype
    )


@operator(f"aten::nanmean({_SKIPPING}) -> Tensor")
def nanmean(self: Tensor, chosen: Chosen, keepdim: bool, dtype: int | None) -> Tensor:
    if not (self.dtype.is_inexact and dtypes.from_code(dtype, self.dtype).is_inexact):
        raise runtime_error(
            f"nanmean needs a floating dtype, not {dtypes.from_code(dtype, self.dtype)} from {self.dtype}"
        )
    return true_divide(
        nansum(self, chosen, keepdim, dtype), sum_(p.equal(self, self), chosen, keepdim)
    )


@operator(
    "aten::count_nonzero.dim_IntList(Tensor self, int[] dim) -> Tensor",
    "aten::count_nonzero(Tensor self, int? dim=None) -> Tensor",
)
def count_nonzero(self: Tensor, chosen: Chosen) -> Tensor:
    return sum_(cast(self, BOOL), chosen)


@operator("aten::sum_to_size(Tensor self, SymInt[] size) -> Tensor", traits=Trait.MAY_ALIAS)
def sum_to_size(self: Tensor, shape: list[int]) -> Tensor:
    strides = broadcast_strides(tuple(shape), (1,) * len(shape), self.sizes)
    dims = [dim for dim, stride in enumerate(strides) if not stride]
    return views.reshape(sum_(self, dims, True), tuple(shape)) if dims or not shape else self


def _observation_weights(name: str, weights: Tensor, category: Category, count: int) -> Tensor:
    if weights.dtype.category is not category:
        raise runtime_error(f"cov: `{name}` must be {category.name.lower()}, not {weights.dtype}")
    weights = atleast(1, weights)
    require_shape("cov", name, weights, (count,))
    if not everywhere(p.greater_equal(weights, 0)):
        raise runtime_error(f"cov: `{name}` cannot be negative")
    return weights


@operator(
    "aten::cov(Tensor self, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None) -> Tensor"
)
def cov(
    self: Tensor,
    correction: int = 1,
    frequencies: Tensor | None = None,
    importances: Tensor | None = None,
) -> Tensor:
    require_rank("cov", "self", self, 0, 1, 2)
    refuse_bool("cov", self.dtype)
    rows = atleast(2, self)
    count = rows.sizes[1]
    weights = full(Form(dtypes.INT64, (count,)), 1)
    if frequencies:
        weights = _observation_weights("fweights", frequencies, Category.INTEGER, count)
    if importances:
        importances = _observation_weights("aweights", importances, Category.FLOATING, count)
        weights = mul(weights, importances)
    mass = sum_(weights, None)
    if (frequencies or importances) and not everywhere(p.not_equal(mass, 0)):
        raise runtime_error("cov: the weights sum to zero")
    centred = sub(rows, true_divide(sum_(mul(rows, weights), 1, True), mass))
    lost = true_divide(sum_(mul(weights, importances), None), mass) if importances else 1
    freedom = sub(mass, mul(as_tensor(lost, mass.dtype), correction))
    weighted = parts.conjugate(views.transpose(mul(centred, weights), 0, 1))
    return squeeze(
        true_divide(matrix_products.matmul(centred, weighted), promoted(p.maximum, freedom, 0)),
        [0, 1],
    )


@operator("aten::corrcoef(Tensor self) -> Tensor")
def corrcoef(self: Tensor) -> Tensor:
    if self.dtype.is_complex:
        raise unsupported("corrcoef of complex tensors")
    covariances = cov(self)
    if not covariances.ndim:
        return true_divide(covariances, covariances)
    deviations = promoted(p.sqrt, diagonal(covariances))
    ratios = true_divide(true_divide(covariances, views.unsqueeze(deviations, 1)), deviations)
    return clamp(ratios, -1, 1)
