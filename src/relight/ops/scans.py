"""Operators in which each element of a line depends on those before it or beside it."""

from __future__ import annotations

import functools
from collections.abc import Callable

from relight.errors import runtime_error
from relight.ops.indexing import at_least_1d
from relight.ops.joining import cat, flip
from relight.ops.reductions import sum_, widened
from relight.ops.shapes import existing_dim, slice_
from relight.ops.support import floating, promoted, require_rank, require_real, require_shape
from relight.ops.table import operator, register
from relight.tensor import pointwise as p
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, UINT8, Scalar
from relight.tensor.layout import replaced, wrap_dim, wrap_dims
from relight.tensor.movement import full, gather, positions, write
from relight.tensor.pointwise import Operand
from relight.tensor.primitive import Form
from relight.tensor.promotion import as_tensor, cast, duplicate, result_type
from relight.tensor.reductions import (
    running_extreme_index,
    running_log_total,
    running_product,
    running_total,
)


def _scan(primitive: Callable[[Tensor, int], Tensor], self: Tensor, dim: int) -> Tensor:
    dim = wrap_dim(dim, self.ndim)
    return views.reshape(promoted(lambda x: primitive(x, dim), at_least_1d(self)), self.sizes)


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


@operator("aten::vander(Tensor x, int? N=None, bool increasing=False) -> Tensor")
def vander(self: Tensor, count: int | None, increasing: bool) -> Tensor:
    require_rank("vander", "x", self, 1)
    if count is not None and count < 0:
        raise runtime_error(f"vander cannot have {count} columns")
    degrees = positions(self.numel if count is None else count)
    column = views.unsqueeze(widened(self, None), 1)
    powers = cumprod(p.where(p.equal(degrees, 0), as_tensor(1, column.dtype), column), 1)
    return powers if increasing else flip(powers, [1])


@operator("aten::logcumsumexp(Tensor self, int dim) -> Tensor")
@floating
def logcumsumexp(self: Tensor, dim: int) -> Tensor:
    return _scan(running_log_total, self, dim)


def _running_extreme(is_largest: bool, self: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    require_real("a running extreme", self)
    dim, lines = wrap_dim(dim, self.ndim), at_least_1d(self)
    index = running_extreme_index(cast(lines, self.dtype.computed_as), dim, is_largest)
    return views.reshape(gather(lines, dim, index), self.sizes), views.reshape(index, self.sizes)


for _name in ("cummax", "cummin"):
    register(
        f"aten::{_name}(Tensor self, int dim) -> (Tensor values, Tensor indices)",
        functools.partial(_running_extreme, _name == "cummax"),
    )


def _neighbours(self: Tensor, dim: int, count: int = 2) -> list[Tensor]:
    """Of each run of `count` elements along `dim`: the first, the second and so on."""
    runs = max(self.sizes[dim] - count + 1, 0)
    return [slice_(self, dim, start, start + runs, 1) for start in range(count)]


@operator(
    "aten::diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor"
)
def diff(
    self: Tensor,
    order: int = 1,
    dim: int = -1,
    before: Tensor | None = None,
    after: Tensor | None = None,
) -> Tensor:
    dim = existing_dim(self, dim)
    if order < 0:
        raise runtime_error(f"a difference cannot have order {order}")
    if not order:
        return duplicate(self, self.dtype)
    if before or after:
        self = cat([part for part in (before, self, after) if part], dim)
    subtract = p.bitwise_xor if self.dtype is BOOL else p.subtract
    for _ in range(min(order, self.sizes[dim]) or 1):
        earlier, later = _neighbours(self, dim)
        self = promoted(subtract, later, earlier)
    return self


def _along(vector: Tensor, dim: int, rank: int) -> Tensor:
    return views.reshape(vector, replaced((1,) * rank, dim, vector.numel))


_add, _subtract, _multiply = (
    functools.partial(promoted, f) for f in (p.add, p.subtract, p.multiply)
)
_divide = functools.partial(promoted, p.divide, floating=True)


def _trapezoids(
    accumulate: Callable[[Tensor, int], Tensor], heights: Tensor, spacing: Operand, dim: int
) -> Tensor:
    """`spacing` is the width of each trapezoid, or a tensor of where the heights are taken."""
    dim = existing_dim(heights, dim)
    if BOOL in (heights.dtype, result_type([spacing])) or isinstance(spacing, complex):
        raise runtime_error("the trapezoid rule takes neither bools nor a complex width")
    if isinstance(spacing, Tensor):
        if spacing.ndim == 1:
            require_shape("trapezoid", "x", spacing, (heights.sizes[dim],))
            spacing = _along(spacing, dim, heights.ndim)
        places = views.broadcast(spacing, (1,) * (heights.ndim - spacing.ndim) + spacing.sizes)
        spacing = diff(places, 1, dim)
    else:
        spacing = float(spacing)
    return _divide(accumulate(_multiply(_add(*_neighbours(heights, dim)), spacing), dim), 2.0)


for _name, _accumulate, _width in (
    ("trapezoid", sum_, "Scalar dx=1"),
    ("trapz", sum_, "float dx=1."),
    ("cumulative_trapezoid", cumsum, "Scalar dx=1"),
):
    for _signature in ("x(Tensor y, Tensor x, *", f"dx(Tensor y, *, {_width}"):
        register(
            f"aten::{_name}.{_signature}, int dim=-1) -> Tensor",
            functools.partial(_trapezoids, _accumulate),
        )


def _slopes(self: Tensor, dim: int, spacing: Operand, edge_order: int) -> Tensor:
    """The slope, at each point, of the parabola through it and its nearest neighbours."""
    size = self.sizes[dim]
    if edge_order not in (1, 2) or size <= edge_order:
        raise runtime_error(
            f"a gradient of edge order {edge_order} cannot be taken of {size} points"
        )
    if isinstance(spacing, Tensor):
        require_shape("gradient", "spacing", spacing, (size,))
        widths = _along(diff(spacing), dim, self.ndim)
    else:
        widths = full(
            Form(result_type([self, spacing, 1.0]), replaced((1,) * self.ndim, dim, size - 1)),
            spacing,
        )
    chords = _divide(diff(self, 1, dim), widths)
    (left, right), (before, after) = _neighbours(widths, dim), _neighbours(chords, dim)
    bends = _divide(_subtract(after, before), _add(left, right))
    inner = _divide(_add(_multiply(before, right), _multiply(after, left)), _add(left, right))

    def edge(ends: tuple[int, int | None], adjust: Callable[..., Tensor]) -> Tensor:
        chord, bend, width = (slice_(each, dim, *ends, 1) for each in (chords, bends, widths))
        return adjust(chord, _multiply(bend, width)) if edge_order == 2 else chord

    return cat([edge((0, 1), _subtract), inner, edge((-1, None), _add)], dim)


def gradient(
    self: Tensor,
    spacing: Scalar | list[Operand] | None,
    dims: int | list[int] | None,
    edge_order: int,
) -> list[Tensor]:
    if self.dtype in (BOOL, UINT8):
        raise runtime_error(f"gradient does not take {self.dtype} tensors")
    listed = range(self.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    if not isinstance(spacing, list):
        spacing = [1 if spacing is None else spacing] * len(listed)
    if len(spacing) != len(listed):
        raise runtime_error(f"gradient has {len(spacing)} spacings for {len(listed)} dimensions")
    return [_slopes(self, *pair, edge_order) for pair in zip(wrap_dims(listed, self.ndim), spacing)]


for _overload, _arguments in {
    "scalarint": "Scalar? spacing=None, int? dim=None",
    "scalararray": "Scalar spacing, int[] dim",
    "scalarrayint": "Scalar[] spacing, int? dim=None",
    "scalarrayarray": "Scalar[] spacing, int[] dim",
    "tensorarrayint": "Tensor[] spacing, int? dim=None",
    "tensorarray": "Tensor[] spacing, int[] dim",
}.items():
    register(
        f"aten::gradient.{_overload}(Tensor self, *, {_arguments}, int edge_order=1) -> Tensor[]",
        gradient,
    )
register(
    "aten::gradient.array(Tensor self, *, int[] dim, int edge_order=1) -> Tensor[]",
    lambda self, *rest: gradient(self, None, *rest),
)
