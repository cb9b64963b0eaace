"""Matrix products."""

from __future__ import annotations

from math import prod

from relight.errors import runtime_error
from relight.ops.pointwise import arithmetic
from relight.ops.registry.table import operator, register
from relight.ops.support import refuse_bool, require_rank, require_same_dtype
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT8, INT32, UINT8, Scalar
from relight.tensor.primitives import contraction
from relight.tensor.primitives.reductions import total
from relight.tensor.promotion import cast, result_type


def _product(operation: str, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    dtype = left.dtype
    if left.sizes[-1] != right.sizes[-2]:
        raise runtime_error(
            f"{operation}: shapes {list(left.sizes)} and {list(right.sizes)} cannot be multiplied"
        )
    refuse_bool(operation, dtype)
    if not dtype.is_half:
        return contraction.matmul(left, right, bias)
    work = dtype.computed_as
    return cast(
        contraction.matmul(cast(left, work), cast(right, work), bias and cast(bias, work)), dtype
    )


def _rows_times(operation: str, rows: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    """Any number of leading dimensions, merged so that one product serves them all."""
    if rows.ndim == 2:
        return _product(operation, rows, matrix, bias)
    *leading, depth = rows.sizes
    result = _product(operation, views.reshape(rows, (prod(leading), depth)), matrix, bias)
    return views.reshape(result, (*leading, matrix.sizes[1]))


@operator(
    "aten::matmul(Tensor self, Tensor other) -> Tensor",
    "aten::linalg_matmul(Tensor self, Tensor other) -> Tensor",
)
def matmul(self: Tensor, other: Tensor) -> Tensor:
    require_same_dtype("matmul", self=self, other=other)
    if not self.ndim or not other.ndim:
        raise runtime_error("matmul does not take 0-d tensors")
    if other.ndim == 1:
        result = matmul(self, views.unsqueeze(other, 1))
        return views.select(result, result.ndim - 1, 0)
    if other.ndim == 2:
        return _rows_times("matmul", self, other, None)
    if self.ndim == 1:
        return views.select(_product("matmul", views.unsqueeze(self, 0), other), other.ndim - 2, 0)
    return _product("matmul", self, other)


@operator("aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor")
def linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    require_same_dtype("linear", input=input, weight=weight, bias=bias)
    require_rank("linear", "weight", weight, 1, 2)
    if input.sizes[-1:] != weight.sizes[-1:]:
        raise runtime_error(
            f"linear: the input has shape {list(input.sizes)}, "
            f"but its last dimension must be {weight.sizes[-1]}"
        )
    transposed = weight.view(weight.sizes[::-1], weight.strides[::-1])
    if weight.ndim == 2 and (bias is None or bias.sizes == weight.sizes[:1]):
        return _rows_times("linear", input, transposed, bias)
    result = matmul(input, transposed)
    return arithmetic.add(result, views.broadcast(bias, result.sizes)) if bias else result


def ranked_product(operation: str, self: Tensor, other: Tensor, ranks: tuple[int, int]) -> Tensor:
    require_rank(operation, "self", self, ranks[0])
    require_rank(operation, "other", other, ranks[1])
    if self.sizes[:-2] != other.sizes[:-2]:
        raise runtime_error(
            f"{operation}: shapes {list(self.sizes)} and {list(other.sizes)} differ in batch size"
        )
    return matmul(self, other)


@operator("aten::_int_mm(Tensor self, Tensor mat2) -> Tensor")
def byte_product(self: Tensor, other: Tensor) -> Tensor:
    if self.dtype not in (INT8, UINT8) or other.dtype is not INT8:
        raise runtime_error(f"_int_mm multiplies int8 or uint8 by int8, not {self} by {other}")
    return ranked_product("_int_mm", cast(self, INT32), cast(other, INT32), (2, 2))


register(
    "aten::mm(Tensor self, Tensor mat2) -> Tensor", lambda a, b: ranked_product("mm", a, b, (2, 2))
)
register(
    "aten::bmm(Tensor self, Tensor mat2) -> Tensor",
    lambda a, b: ranked_product("bmm", a, b, (3, 3)),
)
register(
    "aten::mv(Tensor self, Tensor vec) -> Tensor", lambda a, b: ranked_product("mv", a, b, (2, 1))
)
register(
    "aten::dot(Tensor self, Tensor tensor) -> Tensor",
    lambda a, b: ranked_product("dot", a, b, (1, 1)),
)


@operator(
    "aten::addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
    in_place=True,
)
def addmm(self: Tensor, mat1: Tensor, mat2: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    require_same_dtype("addmm", mat1=mat1, mat2=mat2, self=self)
    if (
        (mat1.ndim, mat2.ndim, beta, alpha) == (2, 2, 1, 1)
        and self.ndim == 1
        and self.sizes == mat2.sizes[1:]
    ):
        return _product("addmm", mat1, mat2, self)
    return scaled_sum(self, ranked_product("addmm", *_widened(mat1, mat2), (2, 2)), beta, alpha)


def _widened(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    return cast(left, left.dtype.computed_as), cast(right, right.dtype.computed_as)


def scaled_sum(self: Tensor, product: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    """`beta * self + alpha * product`, in the dtype of `self`."""
    addend = views.broadcast(self, product.sizes)
    if alpha != 1:
        product = arithmetic.mul(product, self.dtype.computed_as.checked(alpha))
    # A `beta` of 0 ignores `self` altogether, NaN included.
    if beta:
        product = arithmetic.add(product, addend, self.dtype.computed_as.checked(beta))
    return cast(product, self.dtype)


@operator(
    "aten::addmv(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
    in_place=True,
)
def addmv(self: Tensor, mat: Tensor, vec: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    require_same_dtype("addmv", mat=mat, vec=vec, self=self)
    return scaled_sum(self, ranked_product("addmv", *_widened(mat, vec), (2, 1)), beta, alpha)


@operator(
    "aten::baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
    in_place=True,
)
def baddbmm(self: Tensor, batch1: Tensor, batch2: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    require_same_dtype("baddbmm", batch1=batch1, batch2=batch2, self=self)
    products = ranked_product("baddbmm", *_widened(batch1, batch2), (3, 3))
    return scaled_sum(self, products, beta, alpha)


@operator(
    "aten::addbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
    in_place=True,
)
def addbmm(self: Tensor, batch1: Tensor, batch2: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    require_same_dtype("addbmm", batch1=batch1, batch2=batch2, self=self)
    products = ranked_product("addbmm", *_widened(batch1, batch2), (3, 3))
    return scaled_sum(self, views.select(total(products, (0,)), 0, 0), beta, alpha)


@operator(
    "aten::outer(Tensor self, Tensor vec2) -> Tensor",
    "aten::ger(Tensor self, Tensor vec2) -> Tensor",
)
def outer(self: Tensor, vec2: Tensor) -> Tensor:
    require_rank("outer", "self", self, 1)
    require_rank("outer", "vec2", vec2, 1)
    return arithmetic.mul(views.unsqueeze(self, 1), vec2)


@operator(
    "aten::addr(Tensor self, Tensor vec1, Tensor vec2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
    in_place=True,
)
def addr(self: Tensor, vec1: Tensor, vec2: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    dtype = result_type((self, vec1, vec2))
    if not dtype.is_inexact and any(isinstance(factor, float) for factor in (beta, alpha)):
        raise runtime_error(f"addr: `beta` and `alpha` cannot be floats for {dtype} tensors")
    column, row = _widened(cast(vec1, dtype), cast(vec2, dtype))
    # `alpha` comes first, since it may bring the product into range.
    product = outer(arithmetic.mul(column, column.dtype.checked(alpha)), row)
    return scaled_sum(cast(self, dtype), product, beta, 1)
