"""Differences between neighbours, and the slopes and integrals that they estimate."""

from __future__ import annotations

import functools
from collections.abc import Callable

from relight.errors import runtime_error
from relight.ops.pointwise.arithmetic import add, mul, sub, true_divide
from relight.ops.registry.table import operator, register
from relight.ops.support import promoted, require_shape
from relight.ops.tensors.joining import cat
from relight.ops.tensors.reductions import sum_
from relight.ops.tensors.scans import cumsum
from relight.ops.tensors.shapes import existing_dim, slice_
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, UINT8, Scalar
from relight.tensor.layout import dims_or_all, replaced
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.promotion import duplicate, result_type
from relight.tensor.sizes import least, most


def _neighbours(self: Tensor, dim: int, count: int = 2) -> list[Tensor]:
    """Of each run of `count` elements along `dim`: the first, the second and so on."""
    runs = most(self.sizes[dim] - count + 1, 0)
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
    for _ in range(most(least(order, self.sizes[dim]), 1)):
        earlier, later = _neighbours(self, dim)
        self = promoted(subtract, later, earlier)
    return self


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
            spacing = views.along(spacing, dim, heights.ndim)
        places = views.broadcast(spacing, (1,) * (heights.ndim - spacing.ndim) + spacing.sizes)
        spacing = diff(places, 1, dim)
    else:
        spacing = float(spacing)
        if accumulate is sum_ and heights.sizes[dim]:
            # As in PyTorch, which never forms the sum of two neighbours: it may overflow.
            first, last = (views.select(heights, dim, at) for at in (0, heights.sizes[dim] - 1))
            return mul(sub(sum_(heights, dim), mul(add(first, last), 0.5)), spacing)
    left, right = _neighbours(heights, dim)
    return true_divide(accumulate(mul(add(left, right), spacing), dim), 2.0)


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
        widths = views.along(diff(spacing), dim, self.ndim)
    else:
        widths = full(
            Form(result_type([self, spacing, 1.0]), replaced((1,) * self.ndim, dim, size - 1)),
            spacing,
        )
    chords = true_divide(diff(self, 1, dim), widths)
    (left, right), (before, after) = _neighbours(widths, dim), _neighbours(chords, dim)
    bends = true_divide(sub(after, before), add(left, right))
    inner = true_divide(add(mul(before, right), mul(after, left)), add(left, right))

    def edge(ends: tuple[int, int | None], adjust: Callable[..., Tensor]) -> Tensor:
        chord, bend, width = (slice_(each, dim, *ends, 1) for each in (chords, bends, widths))
        return adjust(chord, mul(bend, width)) if edge_order == 2 else chord

    return cat([edge((0, 1), sub), inner, edge((-1, None), add)], dim)


def gradient(
    self: Tensor,
    spacing: Scalar | list[Operand] | None,
    dims: int | list[int] | None,
    edge_order: int,
) -> list[Tensor]:
    if self.dtype in (BOOL, UINT8):
        raise runtime_error(f"gradient does not take {self.dtype} tensors")
    listed = dims_or_all(dims, self.ndim)
    if not isinstance(spacing, list):
        spacing = [1 if spacing is None else spacing] * len(listed)
    if len(spacing) != len(listed):
        raise runtime_error(f"gradient has {len(spacing)} spacings for {len(listed)} dimensions")
    return [_slopes(self, *pair, edge_order) for pair in zip(listed, spacing)]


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
