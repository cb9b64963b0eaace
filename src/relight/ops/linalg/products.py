"""Cross, inner, Kronecker, grouped and int8 products, Vandermonde matrices, and matrix chains."""

from __future__ import annotations

import functools

from relight.errors import runtime_error, unsupported
from relight.ops.linalg.einsum import tensordot
from relight.ops.linalg.matrix_products import matmul, ranked_product
from relight.ops.pointwise.arithmetic import mul
from relight.ops.registry.table import operator
from relight.ops.support import (
    promoted,
    refuse_bool,
    require_floating,
    require_rank,
    require_same_dtype,
    require_shape,
)
from relight.ops.tensors.joining import flip
from relight.ops.tensors.reductions import sum_, widened
from relight.ops.tensors.scans import cumprod
from relight.ops.tensors.shapes import atleast
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT32, INT8, INT32
from relight.tensor.layout import wrap_dim
from relight.tensor.parts import conjugate
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.contraction import grouped_matmul
from relight.tensor.primitives.movement import concatenate, positions
from relight.tensor.promotion import as_tensor, cast, duplicate


@operator("aten::linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor")
def linalg_cross(self: Tensor, other: Tensor, dim: int) -> Tensor:
    require_same_dtype("cross", self=self, other=other)
    require_rank("cross", "other", other, self.ndim)
    dim = wrap_dim(dim, self.ndim)
    refuse_bool("cross", self.dtype)
    if not self.ndim or (self.sizes[dim], other.sizes[dim]) != (3, 3):
        raise runtime_error(
            f"cross: dimension {dim} of {list(self.sizes)} and {list(other.sizes)} must have size 3"
        )

    def formula(left: Tensor, right: Tensor) -> Tensor:
        a, b = ([views.narrow(x, dim, i, 1) for i in range(3)] for x in (left, right))
        components = [
            p.subtract(p.multiply(a[i], b[j]), p.multiply(a[j], b[i]))
            for i, j in ((1, 2), (2, 0), (0, 1))
        ]
        return concatenate(components, dim, None)

    return promoted(formula, self, other)


@operator("aten::cross(Tensor self, Tensor other, int? dim=None) -> Tensor")
def cross(self: Tensor, other: Tensor, dim: int | None) -> Tensor:
    if dim is None and 3 not in self.sizes:
        raise runtime_error(f"cross: shape {list(self.sizes)} has no dimension of size 3")
    return linalg_cross(self, other, self.sizes.index(3) if dim is None else dim)


@operator("aten::inner(Tensor self, Tensor other) -> Tensor")
def inner(self: Tensor, other: Tensor) -> Tensor:
    if not self.ndim or not other.ndim:
        return mul(self, other)
    if self.sizes[-1] != other.sizes[-1]:
        raise runtime_error(
            f"inner: shapes {list(self.sizes)} and {list(other.sizes)} must end in the same size"
        )
    return tensordot(self, other, [-1], [-1])


@operator("aten::vdot(Tensor self, Tensor other) -> Tensor")
def vdot(self: Tensor, other: Tensor) -> Tensor:
    require_rank("vdot", "self", self, 1)
    require_rank("vdot", "other", other, 1)
    return matmul(conjugate(self), other)


@operator("aten::linalg_vecdot(Tensor x, Tensor y, *, int dim=-1) -> Tensor")
def vecdot(x: Tensor, y: Tensor, dim: int) -> Tensor:
    require_same_dtype("vecdot", x=x, y=y)
    require_floating("vecdot", x.dtype, takes_complex=True)
    return promoted(lambda a, b: sum_(p.multiply(conjugate(a), b), dim), x, y)


@operator("aten::kron(Tensor self, Tensor other) -> Tensor")
def kron(self: Tensor, other: Tensor) -> Tensor:
    rank = max(self.ndim, other.ndim)
    blocks, within = ((1,) * (rank - x.ndim) + x.sizes for x in (self, other))
    product = mul(
        views.reshape(self, tuple(size for count in blocks for size in (count, 1))),
        views.reshape(other, tuple(size for count in within for size in (1, count))),
    )
    return views.reshape(views.contiguous(product), tuple(a * b for a, b in zip(blocks, within)))


@operator(
    "aten::_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, ScalarType? out_dtype=None) -> Tensor"
)
def grouped_mm(
    rows: Tensor, matrices: Tensor, ends: Tensor | None, bias: Tensor | None, dtype: int | None
) -> Tensor:
    """Each group of rows has a matrix of its own, as in a mixture of experts."""
    if bias or dtype not in (None, rows.dtype.code):
        raise runtime_error("grouped_mm takes no bias, and no dtype other than its input's")
    if ends is None:
        return ranked_product("grouped_mm", rows, matrices, (3, 3))
    if (rows.ndim, matrices.ndim) != (2, 3):
        raise unsupported("grouped_mm with groups of anything but rows")
    require_floating("grouped_mm", rows.dtype)
    require_same_dtype("grouped_mm", self=rows, mat2=matrices)
    require_shape("grouped_mm", "self", rows, (rows.sizes[0], matrices.sizes[1]))
    require_shape("grouped_mm", "offs", ends, matrices.sizes[:1])
    if ends.dtype is not INT32:
        raise runtime_error(f"grouped_mm needs int32 offsets, not {ends.dtype}")
    work = rows.dtype.computed_as
    return cast(grouped_matmul(cast(rows, work), cast(matrices, work), ends), rows.dtype)


@operator("aten::_weight_int8pack_mm(Tensor self, Tensor mat2, Tensor scales) -> Tensor")
def int8_weight_mm(self: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    """`codes` has a row for each output, as a linear layer's weight has."""
    require_floating("_weight_int8pack_mm", self.dtype)
    require_rank("_weight_int8pack_mm", "mat2", codes, 2)
    require_shape("_weight_int8pack_mm", "scales", scales, codes.sizes[:1])
    if codes.dtype is not INT8:
        raise runtime_error(f"_weight_int8pack_mm needs an int8 weight, not {codes.dtype}")
    weight = views.transpose(cast(codes, FLOAT32), 0, 1)
    sums = ranked_product("_weight_int8pack_mm", cast(self, FLOAT32), weight, (2, 2))
    return cast(mul(sums, cast(scales, FLOAT32)), self.dtype)


def _powers(x: Tensor, count: int) -> Tensor:
    """Each element's powers from the zeroth on, along a new last dimension."""
    column = views.unsqueeze(widened(x, None), x.ndim)
    return cumprod(p.where(p.equal(positions(count), 0), as_tensor(1, column.dtype), column), -1)


@operator("aten::vander(Tensor x, int? N=None, bool increasing=False) -> Tensor")
def vander(x: Tensor, count: int | None, increasing: bool) -> Tensor:
    require_rank("vander", "x", x, 1)
    if count is not None and count < 0:
        raise runtime_error(f"vander cannot have {count} columns")
    powers = _powers(x, x.numel if count is None else count)
    return powers if increasing else flip(powers, [1])


@operator("aten::linalg_vander(Tensor x, *, SymInt? N=None) -> Tensor")
def linalg_vander(x: Tensor, count: int | None) -> Tensor:
    x = atleast(1, x)
    count = x.sizes[-1] if count is None else count
    if count < 2:
        raise runtime_error(f"vander needs at least 2 columns, not {count}")
    return _powers(x, count)


def _cheapest_product(matrices: list[Tensor]) -> Tensor:
    """Multiplies in the order that takes the fewest multiplications."""
    edges = [matrices[0].sizes[0], *(matrix.sizes[1] for matrix in matrices)]

    @functools.cache
    def best(start: int, end: int) -> tuple[int, int]:
        """The cost of `matrices[start:end]`, and where to split them."""
        splits = (
            (best(start, at)[0] + best(at, end)[0] + edges[start] * edges[at] * edges[end], at)
            for at in range(start + 1, end)
        )
        return min(splits, default=(0, start))

    def product(start: int, end: int) -> Tensor:
        if end - start == 1:
            return matrices[start]
        split = best(start, end)[1]
        return matmul(product(start, split), product(split, end))

    return product(0, len(matrices))


@operator("aten::linalg_multi_dot(Tensor[] tensors) -> Tensor")
def multi_dot(tensors: list[Tensor]) -> Tensor:
    if len(tensors) < 2:
        raise runtime_error(f"multi_dot needs at least 2 tensors, not {len(tensors)}")
    first, *middle, last = tensors
    for index, tensor in enumerate(tensors):
        ranks = (2,) if 0 < index <= len(middle) else (1, 2)
        require_rank("multi_dot", f"tensors[{index}]", tensor, *ranks)
    row = first if first.ndim == 2 else views.unsqueeze(first, 0)
    column = last if last.ndim == 2 else views.unsqueeze(last, 1)
    product = _cheapest_product([row, *middle, column])
    return views.reshape(product, first.sizes[:-1] + last.sizes[1:])


@operator("aten::chain_matmul(Tensor[] matrices) -> Tensor")
def chain_matmul(matrices: list[Tensor]) -> Tensor:
    for index, matrix in enumerate(matrices):
        require_rank("chain_matmul", f"matrices[{index}]", matrix, 2)
    return duplicate(matrices[0], matrices[0].dtype) if len(matrices) == 1 else multi_dot(matrices)
