"""Operators that put or combine elements at indexed places along one dimension."""

from __future__ import annotations

from relight.errors import runtime_error
from relight.ops.indexing import along, as_index, at_least_1d
from relight.ops.support import promoted, require_rank, require_same_dtype
from relight.ops.table import operator
from relight.tensor import pointwise as p
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT64, Scalar
from relight.tensor.layout import replaced, wrap_dim
from relight.tensor.movement import gather, positions, scatter
from relight.tensor.primitive import read
from relight.tensor.promotion import cast
from relight.tensor.reductions import largest


@operator(
    "aten::index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1) -> Tensor",
    in_place=True,
)
def index_add(self: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Scalar) -> Tensor:
    require_rank("index_add", "index", index, 0, 1)
    require_same_dtype("index_add", self=self, source=source)
    dim, base, values = wrap_dim(dim, self.ndim), at_least_1d(self), at_least_1d(source)
    if values.sizes != replaced(base.sizes, dim, index.numel):
        raise runtime_error(
            f"index_add: {index.numel} slices of shape {list(self.sizes)} along dimension {dim} "
            f"cannot come from a source of shape {list(source.sizes)}"
        )
    if alpha != 1:
        values = promoted(p.multiply, values, self.dtype.checked(alpha))
    places = along(as_index("index_add", index), dim, base)
    return views.reshape(scatter(base, dim, places, values, True), self.sizes)


@operator("aten::one_hot(Tensor self, int num_classes=-1) -> Tensor")
def one_hot(self: Tensor, count: int) -> Tensor:
    if self.dtype is not INT64:
        raise runtime_error(f"one_hot needs int64 classes, not {self.dtype}")
    flat = views.reshape(self, (self.numel,))
    if count == -1 and self.numel:
        count = max(int(read(largest(flat, (0,)))[0]) + 1, 1)
    if count <= 0:
        raise runtime_error(f"one_hot of {self} needs a positive number of classes, not {count}")
    classes = positions(count)
    # Looking the classes up checks their range.
    checked = views.reshape(gather(classes, 0, flat), (*self.sizes, 1))
    return cast(p.equal(checked, classes), INT64)
