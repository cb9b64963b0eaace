"""Running sums, products and extremes along a dimension."""

from __future__ import annotations

import functools
from collections.abc import Callable

from relight.errors import runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.support import floating, promoted, require_real
from relight.ops.tensors.reductions import widened
from relight.ops.tensors.shapes import atleast
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.layout import wrap_dim
from relight.tensor.primitives.movement import gather, write
from relight.tensor.primitives.reductions import (
    running_extreme_index,
    running_log_total,
    running_product,
    running_total,
)
from relight.tensor.promotion import cast


def _scan(primitive: Callable[[Tensor, int], Tensor], self: Tensor, dim: int) -> Tensor:
    dim = wrap_dim(dim, self.ndim)
    return views.reshape(promoted(lambda x: primitive(x, dim), atleast(1, self)), self.sizes)


@operator("aten::cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor")
def cumsum(self: Tensor, dim: int, dtype: int | None = None) -> Tensor:
    return _scan(running_total, widened(self, dtype), dim)


@operator("aten::cumprod(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor")
def cumprod(self: Tensor, dim: int, dtype: int | None = None) -> Tensor:
    return _scan(running_product, widened(self, dtype), dim)


def _scan_in_place(
    scan: Callable[..., Tensor], self: Tensor, dim: int, dtype: int | None
) -> Tensor:
    if dtype not in (None, self.dtype.code):
        raise runtime_error(f"a scan in place cannot change the dtype of {self}")
    write(self, scan(self, dim, self.dtype.code))
    return self


for _name, _function in {"cumsum": cumsum, "cumprod": cumprod}.items():
    register(
        f"aten::{_name}_(Tensor(a!) self, int dim, *, ScalarType? dtype=None) -> Tensor(a!)",
        functools.partial(_scan_in_place, _function),
    )


@operator("aten::logcumsumexp(Tensor self, int dim) -> Tensor")
@floating
def logcumsumexp(self: Tensor, dim: int) -> Tensor:
    return _scan(running_log_total, self, dim)


def _running_extreme(is_largest: bool, self: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    require_real("a running extreme", self)
    dim, lines = wrap_dim(dim, self.ndim), atleast(1, self)
    index = running_extreme_index(cast(lines, self.dtype.computed_as), dim, is_largest)
    return views.reshape(gather(lines, dim, index), self.sizes), views.reshape(index, self.sizes)


for _name in ("cummax", "cummin"):
    register(
        f"aten::{_name}(Tensor self, int dim) -> (Tensor values, Tensor indices)",
        functools.partial(_running_extreme, _name == "cummax"),
    )
