"""Diagonals, triangles, and matrices that are built around them."""

from __future__ import annotations

import functools
from typing import Any

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.registry.updating import register_update
from relight.ops.support import require_rank
from relight.ops.tensors.conversion import fill_
from relight.ops.tensors.creation import INTEGER_OPTIONS, chosen_dtype
from relight.ops.tensors.reductions import sum_
from relight.ops.tensors.shapes import atleast
from relight.tensor import dtypes, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT32, INT64, Scalar
from relight.tensor.layout import has_negative, wrap_dims
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.compaction import triangle_places
from relight.tensor.primitives.movement import full, positions, write
from relight.tensor.promotion import cast
from relight.tensor.sizes import is_zero, least, most
from relight.tensor.updates import Update, masked


@operator(
    "aten::diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)",
    "aten::linalg_diagonal(Tensor(a) A, *, int offset=0, int dim1=-2, int dim2=-1) -> Tensor(a)",
)
def diagonal(self: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    row, column = wrap_dims([dim1, dim2], self.ndim)
    top, left = most(-offset, 0), most(offset, 0)
    length = most(least(self.sizes[row] - top, self.sizes[column] - left), 0)
    others = views.pick(self, [dim for dim in range(self.ndim) if dim not in (row, column)])
    down, across = self.strides[row], self.strides[column]
    shift = 0 if is_zero(length) else top * down + left * across
    return self.view((*others.sizes, length), (*others.strides, down + across), shift)


@operator("aten::diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor")
def diag_embed(self: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    rank, square = self.ndim + 1, wrap_dims([dim1, dim2], self.ndim + 1)
    batch, side = iter(self.sizes), self.sizes[-1] + abs(offset)
    sizes = tuple(side if dim in square else next(batch) for dim in range(rank))
    result = full(Form(self.dtype, sizes), 0)
    write(diagonal(result, offset, *square), self)
    return result


@operator("aten::diag(Tensor self, int diagonal=0) -> Tensor")
def diag(self: Tensor, offset: int) -> Tensor:
    require_rank("diag", "self", self, 1, 2)
    return diag_embed(self, offset) if self.ndim == 1 else views.copied(diagonal(self, offset))


register(
    "aten::diagflat(Tensor self, int offset=0) -> Tensor",
    lambda self, offset: diag_embed(views.flat(self), offset),
)


@operator("aten::trace(Tensor self) -> Tensor")
def trace(self: Tensor) -> Tensor:
    require_rank("trace", "self", self, 2)
    return sum_(diagonal(self), None)


@operator("aten::fill_diagonal_(Tensor(a!) self, Scalar fill_value, bool wrap=False) -> Tensor(a!)")
def fill_diagonal_(self: Tensor, value: Scalar, wrap: bool) -> Tensor:
    if self.ndim < 2 or (self.ndim > 2 and any(size != self.sizes[0] for size in self.sizes)):
        raise runtime_error(f"fill_diagonal_ needs a matrix or a cube, not {self}")
    height, width = self.sizes[:2]
    # A tall matrix wraps around: after one row left out, the diagonal starts again.
    for top in range(0, height, width + 1) if wrap and width else [0]:
        length = least(height - top, width)
        fill_(self.view((length,), (sum(self.strides),), top * self.strides[0]), value)
    return self


def _triangle(is_upper: bool, self: Tensor, offset: int = 0) -> Update:
    if self.ndim < 2:
        raise runtime_error(f"a triangle needs at least 2 dimensions, not {self}")
    rows, columns = self.sizes[-2:]
    above = p.subtract(positions(columns), views.unsqueeze(positions(rows), 1))
    is_cleared = (p.less if is_upper else p.greater)(above, offset)
    update = masked(self, is_cleared, full(Form(self.dtype, ()), 0))
    return update._replace(result=lambda: views.contiguous(update.result()))


def triu(self: Tensor, offset: int = 0) -> Tensor:
    return _triangle(True, self, offset).result()


def tril(self: Tensor, offset: int = 0) -> Tensor:
    return _triangle(False, self, offset).result()


def _triangle_indices(
    is_upper: bool, rows: int, columns: int, offset: int, *options: Any
) -> Tensor:
    dtype = chosen_dtype(INT64, *options)
    if has_negative((rows, columns)):
        raise runtime_error(f"a matrix cannot have shape {[rows, columns]}")
    if dtype not in (INT32, INT64):
        raise unsupported(f"indices of {dtype}")
    offset = least(most(offset, -rows), columns)
    below = _lower_count(rows, columns, offset - is_upper)
    count = rows * columns - below if is_upper else below
    return cast(triangle_places(is_upper, rows, columns, offset, count), dtype)


def _lower_count(rows: int, columns: int, offset: int) -> int:
    """Row `i` has `i + offset + 1` elements on or below the diagonal, within 0 and `columns`."""

    def twice_sum_to(last: int) -> int:
        return most(last, 0) * (most(last, 0) + 1)

    unlimited = twice_sum_to(rows + offset) - twice_sum_to(offset)
    beyond = twice_sum_to(rows + offset - columns) - twice_sum_to(offset - columns)
    return (unlimited - beyond) // 2


for _name in ("triu", "tril"):
    register_update(
        f"aten::{_name}(Tensor self, SymInt diagonal=0) -> Tensor",
        functools.partial(_triangle, _name == "triu"),
    )
    register(
        f"aten::{_name}_indices(int row, int col, int offset=0, *, {INTEGER_OPTIONS}) -> Tensor",
        functools.partial(_triangle_indices, _name == "triu"),
    )


@operator("aten::block_diag(Tensor[] tensors) -> Tensor")
def block_diag(tensors: list[Tensor]) -> Tensor:
    if not tensors:
        return full(Form(dtypes.default_float(), (1, 0)), 0)
    for tensor in tensors:
        require_rank("block_diag", "tensors", tensor, 0, 1, 2)
    blocks = [atleast(2, tensor) for tensor in tensors]
    dtype = functools.reduce(dtypes.promote, [block.dtype for block in blocks])
    result = full(Form(dtype, tuple(map(sum, zip(*(block.sizes for block in blocks))))), 0)
    top = left = 0
    for block in blocks:
        height, width = block.sizes
        place = views.narrow(views.narrow(result, 0, top, height), 1, left, width)
        write(place, cast(block, dtype))
        top, left = top + height, left + width
    return result
