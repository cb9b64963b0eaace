"""Operators that are another one by a different name, and small questions about a tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from relight.errors import runtime_error
from relight.ops import conversion, diagonals, shapes, storage
from relight.ops.table import operator, register
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, INT64, UINT8, Category
from relight.tensor.movement import literal, positions
from relight.tensor.pointwise import Operand
from relight.tensor.promotion import duplicate
from relight.values.comparison import truth

register("aten::lift_fresh(Tensor(a) self) -> Tensor(a)", lambda self: self)
register("aten::_unsafe_view(Tensor self, SymInt[] size) -> Tensor", shapes.view)
register(
    "aten::unsafe_split.Tensor(Tensor self, SymInt split_size, int dim=0) -> Tensor[]", shapes.split
)
register(
    "aten::unsafe_split_with_sizes(Tensor self, SymInt[] split_sizes, int dim=0) -> Tensor[]",
    shapes.split_with_sizes,
)


@operator("aten::narrow.Tensor(Tensor(a) self, int dim, Tensor start, SymInt length) -> Tensor(a)")
def narrow_from(self: Tensor, dim: int, start: Tensor, length: int) -> Tensor:
    if start.ndim or start.dtype.category is not Category.INTEGER:
        raise runtime_error(f"narrow needs a 0-d integer start, not {start}")
    return shapes.narrow(self, dim, conversion.to_int(start), length)


def _copying(view: Callable[..., Tensor | list[Tensor]], *args: Any) -> Tensor | list[Tensor]:
    result = view(*args)
    return list(map(views.copied, result)) if isinstance(result, list) else views.copied(result)


_SLICE = "int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1"
_COPIES: dict[str, Callable[..., Any]] = {
    "alias_copy(Tensor self) -> Tensor": shapes.alias,
    "detach_copy(Tensor self) -> Tensor": shapes.alias,
    "lift_fresh_copy(Tensor self) -> Tensor": shapes.alias,
    "as_strided_copy(Tensor self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None) -> Tensor": storage.as_strided,
    "diagonal_copy(Tensor self, int offset=0, int dim1=0, int dim2=1) -> Tensor": diagonals.diagonal,
    "expand_copy(Tensor self, SymInt[] size, *, bool implicit=False) -> Tensor": shapes.expand,
    "narrow_copy(Tensor self, int dim, SymInt start, SymInt length) -> Tensor": shapes.narrow,
    "permute_copy(Tensor self, int[] dims) -> Tensor": shapes.permute,
    "select_copy.int(Tensor self, int dim, SymInt index) -> Tensor": shapes.select,
    f"slice_copy.Tensor(Tensor self, {_SLICE}) -> Tensor": shapes.slice_,
    "split_copy.Tensor(Tensor self, SymInt split_size, int dim=0) -> Tensor[]": shapes.split,
    "split_with_sizes_copy(Tensor self, SymInt[] split_sizes, int dim=0) -> Tensor[]": shapes.split_with_sizes,
    "squeeze_copy(Tensor self) -> Tensor": shapes.squeeze,
    "squeeze_copy.dim(Tensor self, int dim) -> Tensor": shapes.squeeze,
    "squeeze_copy.dims(Tensor self, int[] dim) -> Tensor": shapes.squeeze,
    "t_copy(Tensor self) -> Tensor": shapes.transpose_matrix,
    "transpose_copy.int(Tensor self, int dim0, int dim1) -> Tensor": shapes.transpose,
    "unbind_copy.int(Tensor self, int dim=0) -> Tensor[]": shapes.unbind,
    "unfold_copy(Tensor self, int dimension, int size, int step) -> Tensor": shapes.unfold,
    "unsqueeze_copy(Tensor self, int dim) -> Tensor": shapes.unsqueeze,
    "view_copy(Tensor self, SymInt[] size) -> Tensor": shapes.reshape,
    "view_copy.dtype(Tensor self, ScalarType dtype) -> Tensor": storage.view_bits,
    "_reshape_copy(Tensor self, SymInt[] size) -> Tensor": shapes.reshape,
}
for _signature, _view in _COPIES.items():
    register(f"aten::{_signature}", functools.partial(_copying, _view))


@operator(
    "aten::fill.Scalar(Tensor self, Scalar value) -> Tensor",
    "aten::fill.Tensor(Tensor self, Tensor value) -> Tensor",
)
def fill(self: Tensor, value: Operand) -> Tensor:
    return conversion.fill_(duplicate(self, self.dtype), value)


@operator(
    "aten::_to_copy(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None, bool non_blocking=False, MemoryFormat? memory_format=None) -> Tensor"
)
def to_copy(*args: Any) -> Tensor:
    *options, memory_format = args
    return conversion.to_options(*options, True, memory_format)


register("aten::is_nonzero(Tensor self) -> bool", truth)
register("aten::is_same_size(Tensor self, Tensor other) -> bool", lambda a, b: a.sizes == b.sizes)
register("aten::is_signed(Tensor self) -> bool", lambda self: self.dtype not in (BOOL, UINT8))
register("aten::is_neg(Tensor self) -> bool", lambda self: False)
register("aten::is_pinned(Tensor self, Device? device=None) -> bool", lambda self, device: False)
register("aten::get_device(Tensor self) -> int", lambda self: -1)
register("aten::element_size(Tensor self) -> int", lambda self: self.dtype.size)
register("prim::itemsize(Tensor a) -> int", lambda self: self.dtype.size)
register("prim::nbytes(Tensor a) -> int", lambda self: self.numel * self.dtype.size)
register(
    "aten::_shape_as_tensor(Tensor self) -> Tensor",
    lambda self: literal(np.array(self.sizes), INT64),
)
register(
    "aten::_dim_arange(Tensor like, int dim) -> Tensor",
    lambda like, dim: positions(shapes.size(like, dim)),
)
