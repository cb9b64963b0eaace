"""Norms of matrices, and condition numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from relight.errors import runtime_error
from relight.ops.linalg.eigenvalues import svdvals
from relight.ops.linalg.linear_systems import inv_ex
from relight.ops.linalg.matrices import require_factorable, require_matrices
from relight.ops.pointwise.arithmetic import mul
from relight.ops.registry.table import operator, register
from relight.ops.support import inexact, require_rank
from relight.ops.tensors.reductions import norm
from relight.tensor import dtypes, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import Scalar
from relight.tensor.layout import without, wrap_dim, wrap_dims
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full
from relight.tensor.promotion import cast

Order = Scalar | str


def _of_last_two(matrices: Tensor, order: Order) -> Tensor:
    if order == "fro":
        return norm(matrices, 2, [-2, -1])
    if order == "nuc":
        return norm(svdvals(matrices), 1, -1)
    if isinstance(order, str) or abs(order) not in (1, 2, math.inf):
        raise runtime_error(f"a matrix norm's order is 'fro', 'nuc', ±1, ±2 or ±inf, not {order!r}")
    sizes = (
        svdvals(matrices) if abs(order) == 2 else norm(matrices, 1, -2 if abs(order) == 1 else -1)
    )
    if order > 0 and not sizes.sizes[-1]:
        return full(Form(sizes.dtype, sizes.sizes[:-1]), 0.0)
    return norm(sizes, math.copysign(math.inf, order), -1)


@operator(
    "aten::linalg_matrix_norm(Tensor self, Scalar ord, int[] dim=[-2, -1], bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
    'aten::linalg_matrix_norm.str_ord(Tensor self, str ord="fro", int[] dim=[-2, -1], bool keepdim=False, *, ScalarType? dtype=None) -> Tensor',
)
def matrix_norm(
    self: Tensor,
    order: Order,
    chosen: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    require_matrices("matrix_norm", self)
    if len(chosen) != 2:
        raise runtime_error(f"a matrix norm is over 2 dimensions, not {list(chosen)}")
    dims = wrap_dims(chosen, self.ndim)
    matrices = views.pick(self, [*(dim for dim in range(self.ndim) if dim not in dims), *dims])
    result = _of_last_two(cast(matrices, dtypes.from_code(dtype, self.dtype)), order)
    kept = tuple(1 if dim in dims else size for dim, size in enumerate(self.sizes))
    return views.reshape(result, kept) if keepdim else result


@operator(
    "aten::linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
    "aten::linalg_norm.ord_str(Tensor self, str ord, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
)
def linalg_norm(
    self: Tensor, order: Order | None, chosen: list[int] | None, keepdim: bool, dtype: int | None
) -> Tensor:
    if chosen is not None and len(chosen) not in (1, 2):
        raise runtime_error(f"linalg.norm is over 1 or 2 dimensions, not {chosen}")
    if order is None:
        return norm(self, order, chosen, keepdim, dtype)
    if chosen is None:
        require_rank("linalg.norm", "self", self, 1, 2)
        chosen = list(range(self.ndim))
    if isinstance(order, str) or len(chosen) == 2:
        return matrix_norm(self, order, chosen, keepdim, dtype)
    return norm(self, order, chosen, keepdim, dtype)


register(
    "aten::nuclear_norm(Tensor self, bool keepdim=False) -> Tensor",
    lambda self, keepdim: linalg_norm(self, "nuc", None, keepdim, None),
)
register(
    "aten::nuclear_norm.dim(Tensor self, int[2] dim, bool keepdim=False) -> Tensor",
    lambda self, dims, keepdim: matrix_norm(self, "nuc", dims, keepdim),
)


@operator("aten::renorm(Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor", in_place=True)
@inexact
def renorm(self: Tensor, order: Scalar, dim: int, most: Scalar) -> Tensor:
    require_matrices("renorm", self)
    if order <= 0 or most < 0:
        raise runtime_error(f"renorm: `p` must be above 0 and `maxnorm` no less: {order}, {most}")
    norms = norm(self, order, without(tuple(range(self.ndim)), wrap_dim(dim, self.ndim)), True)
    shrinking = p.divide(float(most), p.add(norms, 1e-7))
    return mul(self, p.where(p.greater(norms, float(most)), shrinking, 1.0))


@operator(
    "aten::linalg_cond(Tensor self, Scalar? p=None) -> Tensor",
    "aten::linalg_cond.p_str(Tensor self, str p) -> Tensor",
)
def cond(self: Tensor, order: Order | None) -> Tensor:
    require_factorable("cond", self, square=order not in (None, 2, -2))
    if not self.numel:
        return full(Form(self.dtype.real, self.sizes[:-2]), 0.0)
    if order is None or order in (2, -2):
        values = svdvals(self)
        most, least = (norm(values, extreme, -1) for extreme in (math.inf, -math.inf))
        return p.divide(least, most) if order == -2 else p.divide(most, least)
    if order == "nuc":
        values = svdvals(self)
        return p.multiply(norm(values, 1, -1), norm(p.divide(1.0, values), 1, -1))
    inverse, info = inv_ex(self, False)
    result = p.multiply(matrix_norm(self, order), matrix_norm(inverse, order))
    is_unbounded = p.bitwise_or(p.greater(info, 0), p.not_equal(result, result))
    return p.where(is_unbounded, math.inf, result)
