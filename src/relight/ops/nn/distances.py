"""Distances and similarities between vectors."""

from __future__ import annotations

import numpy as np

from relight.errors import runtime_error
from relight.ops.linalg.matrix_products import matmul
from relight.ops.pointwise.arithmetic import add, sub
from relight.ops.registry.table import operator
from relight.ops.support import (
    floating,
    promoted,
    require_floating,
    require_rank,
    require_same_dtype,
)
from relight.ops.tensors.indexing import index_select
from relight.ops.tensors.reductions import norm, sum_
from relight.tensor import views
from relight.tensor.array_counter import reserve
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64, Scalar
from relight.tensor.layout import broadcast_sizes
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import concatenate, full, literal
from relight.tensor.promotion import result_type
from relight.tensor.sizes import most

_PRODUCT_IF_LARGE, _ALWAYS_PRODUCT, _NEVER_PRODUCT = range(3)
_MOST_ROWS_WITHOUT_PRODUCT = 25


@operator("aten::dist(Tensor self, Tensor other, Scalar p=2) -> Tensor")
def dist(self: Tensor, other: Tensor, order: Scalar) -> Tensor:
    return norm(sub(self, other), order)


@operator(
    "aten::pairwise_distance(Tensor x1, Tensor x2, float p=2., float eps=9.9999999999999995e-07, bool keepdim=False) -> Tensor"
)
def pairwise_distance(
    x1: Tensor, x2: Tensor, order: float, eps: float, keepdim: bool = False
) -> Tensor:
    return norm(add(sub(x1, x2), eps), order, -1, keepdim)


@operator("aten::cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int, eps: float) -> Tensor:
    require_floating("cosine_similarity", result_type((x1, x2)))
    if eps < 0:
        raise runtime_error(f"cosine_similarity: `eps` cannot be negative, as {eps} is")
    sizes = broadcast_sizes(x1.sizes, x2.sizes)

    def direction(x: Tensor) -> Tensor:
        x = views.broadcast(x, sizes)
        return p.divide(x, p.maximum(norm(x, 2, dim, True), eps))

    return promoted(lambda a, b: sum_(p.multiply(direction(a), direction(b)), dim), x1, x2)


def _lengths(operation: str, gaps: Tensor, order: float) -> Tensor:
    if not order >= 0:
        raise runtime_error(f"{operation}: `p` cannot be negative, as {order} is")
    if not gaps.sizes[-1]:
        return full(Form(gaps.dtype, gaps.sizes[:-1]), 0.0)
    return norm(gaps, order, -1)


def _by_product(x1: Tensor, x2: Tensor) -> Tensor:
    """`|a|² - 2 a·b + |b|²`, which is much faster, and loses digits where `a` is near `b`."""
    own1, own2 = (sum_(p.multiply(x, x), -1, True) for x in (x1, x2))
    ones1, ones2 = (full(Form(own.dtype, own.sizes), 1.0) for own in (own1, own2))
    left = concatenate([p.multiply(x1, -2.0), own1, ones1], x1.ndim - 1, None)
    right = concatenate([x2, ones2, own2], x2.ndim - 1, None)
    return p.sqrt(p.maximum(matmul(left, views.transpose(right, -1, -2)), 0.0))


@operator(
    "aten::cdist(Tensor x1, Tensor x2, float p=2., int? compute_mode=None) -> Tensor",
    "aten::_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode) -> Tensor",
)
@floating
def cdist(x1: Tensor, x2: Tensor, order: float, mode: int | None) -> Tensor:
    require_same_dtype("cdist", x1=x1, x2=x2)
    if min(x1.ndim, x2.ndim) < 2 or x1.sizes[-1] != x2.sizes[-1]:
        raise runtime_error(f"cdist needs matrices with rows of one length, not {x1} and {x2}")
    if mode not in (None, _PRODUCT_IF_LARGE, _ALWAYS_PRODUCT, _NEVER_PRODUCT):
        raise runtime_error(f"cdist: `compute_mode` is 0, 1 or 2, not {mode}")
    is_large = most(x1.sizes[-2], x2.sizes[-2]) > _MOST_ROWS_WITHOUT_PRODUCT
    if order == 2 and (mode == _ALWAYS_PRODUCT or (is_large and mode != _NEVER_PRODUCT)):
        return _by_product(x1, x2)
    gaps = p.subtract(views.unsqueeze(x1, x1.ndim - 1), views.unsqueeze(x2, x2.ndim - 2))
    return _lengths("cdist", gaps, order)


@operator(
    "aten::pdist(Tensor self, float p=2.) -> Tensor",
    "aten::_pdist_forward(Tensor self, float p=2.) -> Tensor",
)
@floating
def pdist(self: Tensor, order: float) -> Tensor:
    require_rank("pdist", "self", self, 2)
    reserve(self.sizes[0], self.sizes[0])
    pairs = np.triu_indices(self.sizes[0], 1)
    first, second = (index_select(self, 0, literal(rows, INT64)) for rows in pairs)
    return _lengths("pdist", p.subtract(first, second), order)
