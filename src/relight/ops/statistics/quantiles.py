"""Medians, quantiles and the other statistics that are read off sorted lines."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from relight.errors import index_error, runtime_error
from relight.ops.pointwise.elementary import lerp
from relight.ops.registry.table import operator, register
from relight.ops.support import require_rank, require_real, require_same_dtype
from relight.ops.tensors.rearranging import movedim
from relight.ops.tensors.reductions import squeezed
from relight.ops.tensors.shapes import atleast
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from relight.tensor.layout import replaced, wrap_dim
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import concatenate, full, gather, positions
from relight.tensor.primitives.reductions import (
    everywhere,
    extreme_index,
    ranked_index,
    running_extreme_index,
    sorting_order,
    total,
)
from relight.tensor.promotion import cast

_PAIR = "(Tensor values, Tensor indices)"


def _sorted(lines: Tensor, dim: int) -> Tensor:
    return gather(lines, dim, sorting_order(lines, dim, False, lines.sizes[dim]))


def _ranked(
    name: str, choose: Callable[[Tensor, int], Tensor], self: Tensor, dim: int, keepdim: bool
) -> tuple[Tensor, Tensor]:
    """The element of each line at the index that `choose` finds, and that index."""
    dim, keepdim = wrap_dim(dim, self.ndim), keepdim and self.ndim > 0
    lines = atleast(1, self)
    require_real(name, lines)
    if not lines.sizes[dim]:
        raise index_error(
            f"{name} needs elements along dimension {dim} of shape {list(lines.sizes)}"
        )
    index = choose(cast(lines, self.dtype.computed_as), dim)
    return squeezed(gather(lines, dim, index), (dim,), keepdim), squeezed(index, (dim,), keepdim)


def _count_numbers(lines: Tensor, dim: int) -> Tensor:
    return total(cast(p.equal(lines, lines), INT64), (dim,))


def _middle(skips_nan: bool, lines: Tensor, dim: int) -> Tensor:
    if lines.dtype is BOOL:
        raise runtime_error("a median cannot be taken of bool tensors")
    count = _count_numbers(lines, dim)
    middle = p.floor_divide(p.maximum(p.subtract(count, 1), 0), 2)
    # NaN sorts last, so the count of numbers is the rank of the first NaN.
    ranks = middle if skips_nan else p.where(p.less(count, lines.sizes[dim]), count, middle)
    return ranked_index(lines, dim, ranks)


def _median(skips_nan: bool, self: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _ranked("median", functools.partial(_middle, skips_nan), self, dim, keepdim)


def _median_of_all(skips_nan: bool, self: Tensor) -> Tensor:
    if not self.numel:
        return cast(full(Form(FLOAT32, ()), math.nan), self.dtype)
    return _median(skips_nan, views.flat(self), 0, False)[0]


for _name in ("median", "nanmedian"):
    register(
        f"aten::{_name}(Tensor self) -> Tensor",
        functools.partial(_median_of_all, _name != "median"),
    )
    register(
        f"aten::{_name}.dim(Tensor self, int dim, bool keepdim=False) -> {_PAIR}",
        functools.partial(_median, _name != "median"),
    )


@operator(f"aten::kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False) -> {_PAIR}")
def kthvalue(self: Tensor, rank: int, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    def choose(lines: Tensor, dim: int) -> Tensor:
        if not 1 <= rank <= lines.sizes[dim] or lines.dtype is BOOL:
            raise runtime_error(
                f"kthvalue cannot take element {rank} along dimension {dim} of {self}"
            )
        return ranked_index(lines, dim, full(Form(INT64, replaced(lines.sizes, dim, 1)), rank - 1))

    return _ranked("kthvalue", choose, self, dim, keepdim)


def _end_of_longest_run(lines: Tensor, dim: int) -> Tensor:
    size = lines.sizes[dim]
    order = sorting_order(lines, dim, False, size)
    ordered = gather(lines, dim, order)
    changes = p.not_equal(*(views.narrow(ordered, dim, start, size - 1) for start in (0, 1)))
    is_first = concatenate(
        [full(Form(BOOL, replaced(lines.sizes, dim, 1)), True), changes], dim, None
    )
    places = views.along(positions(size), dim, lines.ndim)
    runs = p.subtract(places, running_extreme_index(is_first, dim, True))
    return gather(order, dim, extreme_index(runs, dim, True))


register(
    f"aten::mode(Tensor self, int dim=-1, bool keepdim=False) -> {_PAIR}",
    functools.partial(_ranked, "mode", _end_of_longest_run),
)

_ROUNDINGS = {"lower": p.floor, "higher": p.ceil, "nearest": p.round_to_even}


def _interpolated(lines: Tensor, ranks: Tensor, method: str) -> Tensor:
    def at(rounding: Callable[[Tensor], Tensor]) -> Tensor:
        return gather(lines, lines.ndim - 1, cast(rounding(ranks), INT64))

    if method in _ROUNDINGS:
        return at(_ROUNDINGS[method])
    if method not in ("linear", "midpoint"):
        raise runtime_error(f"a quantile has no interpolation {method!r}")
    weight = p.subtract(ranks, p.floor(ranks)) if method == "linear" else 0.5
    return lerp(at(p.floor), at(p.ceil), weight)


def _quantile(
    skips_nan: bool,
    self: Tensor,
    levels: Tensor | float,
    dim: int | None,
    keepdim: bool,
    method: str,
) -> Tensor:
    if self.dtype not in (FLOAT32, FLOAT64) or not self.numel:
        raise runtime_error(f"a quantile needs float32 or float64 elements, not {self}")
    if not isinstance(levels, Tensor):
        levels = full(Form(self.dtype, ()), levels)
    require_rank("quantile", "q", levels, 0, 1)
    require_same_dtype("quantile", self=self, q=levels)
    if not everywhere(p.bitwise_and(p.greater_equal(levels, 0.0), p.less_equal(levels, 1.0))):
        raise runtime_error("a quantile's `q` must be between 0 and 1")
    dims = range(self.ndim) if dim is None else [wrap_dim(dim, self.ndim)]
    lines = views.flat(self) if dim is None else movedim(atleast(1, self), [dim], [-1])
    last = lines.ndim - 1
    lines, size = _sorted(lines, last), lines.sizes[last]
    count = _count_numbers(lines, last)
    ranks = p.multiply(cast(p.maximum(p.subtract(count, 1), 0), self.dtype), views.flat(levels))
    if not skips_nan:
        ranks = p.where(p.less(count, size), size - 1, ranks)
    sizes = [1 if d in dims else n for d, n in enumerate(self.sizes) if keepdim or d not in dims]
    result = movedim(_interpolated(lines, ranks, method), [-1], [0])
    return views.reshape(result, (*levels.sizes, *sizes))


for _name in ("quantile", "nanquantile"):
    for _signature in ("(Tensor self, Tensor q", ".scalar(Tensor self, float q"):
        register(
            f'aten::{_name}{_signature}, int? dim=None, bool keepdim=False, *, str interpolation="linear") -> Tensor',
            functools.partial(_quantile, _name == "nanquantile"),
        )
