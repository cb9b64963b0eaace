"""The `_copy` form of each view, which functionalized programs call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relight.ops.registry.table import overloads, register
from relight.ops.tensors import diagonals, shapes, storage
from relight.tensor import views
from relight.tensor.core import Tensor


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
for _name in ("view_as_real", "view_as_complex", "_conj"):
    _view = overloads(f"aten::{_name}")[0].function
    register(f"aten::{_name}_copy(Tensor self) -> Tensor", functools.partial(_copying, _view))
