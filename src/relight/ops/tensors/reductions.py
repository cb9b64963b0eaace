"""Sums, extremes, norms and statistics."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from math import prod

from relight.errors import runtime_error
from relight.ops.pointwise import arithmetic
from relight.ops.registry.table import operator, register
from relight.ops.support import (
    floating,
    inexact,
    promoted,
    require_floating,
)
from relight.tensor import dtypes, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, INT64, UINT8, Scalar
from relight.tensor.gradient_overrides import derivative
from relight.tensor.gradients import formulas
from relight.tensor.layout import Dims, wrap_dim, wrap_dims
from relight.tensor.parts import magnitude, squared_magnitude
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import gather
from relight.tensor.primitives.reductions import (
    extreme_index,
    largest,
    product,
    smallest,
    total,
)
from relight.tensor.promotion import cast
from relight.tensor.sizes import most

Chosen = Sequence[int] | int | None


def chosen_dims(self: Tensor, chosen: Chosen) -> Dims:
    """The dimensions to reduce. None, or an empty list, means all of them."""
    listed = [chosen] if isinstance(chosen, int) else chosen
    return wrap_dims(listed, self.ndim)[: self.ndim] if listed else tuple(range(self.ndim))


def squeezed(result: Tensor, dims: Dims, keepdim: bool) -> Tensor:
    return (
        result if keepdim else views.pick(result, [d for d in range(result.ndim) if d not in dims])
    )


def reduce(
    formula: Callable[[Tensor, Dims], Tensor],
    self: Tensor,
    chosen: Chosen = None,
    keepdim: bool = False,
) -> Tensor:
    dims = chosen_dims(self, chosen)
    return squeezed(promoted(lambda x: formula(x, dims), self), dims, keepdim)


def widened(self: Tensor, dtype: int | None) -> Tensor:
    return cast(self, dtypes.from_code(dtype, self.dtype if self.dtype.is_inexact else INT64))


@operator(
    "aten::sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor"
)
def sum_(self: Tensor, chosen: Chosen, keepdim: bool = False, dtype: int | None = None) -> Tensor:
    return reduce(total, widened(self, dtype), chosen, keepdim)


@operator(
    "aten::prod.dim_int(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor"
)
def prod_(self: Tensor, chosen: Chosen, keepdim: bool, dtype: int | None) -> Tensor:
    return reduce(product, widened(self, dtype), chosen, keepdim)


def average(self: Tensor, dims: Dims) -> Tensor:
    return p.divide(total(self, dims), prod(self.sizes[dim] for dim in dims))


@operator(
    "aten::mean.dim(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor"
)
def mean(self: Tensor, chosen: Chosen, keepdim: bool = False, dtype: int | None = None) -> Tensor:
    self = cast(self, dtypes.from_code(dtype, self.dtype))
    require_floating("mean", self.dtype, takes_complex=True)
    return reduce(average, self, chosen, keepdim)


def _of_everything(function: Callable[..., Tensor], self: Tensor, dtype: int | None) -> Tensor:
    return function(self, None, False, dtype)


for _name, _function in {"sum": sum_, "prod": prod_, "mean": mean}.items():
    register(
        f"aten::{_name}(Tensor self, *, ScalarType? dtype=None) -> Tensor",
        functools.partial(_of_everything, _function),
    )


def _extreme(is_largest: bool, self: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    dim = wrap_dim(dim, self.ndim)
    if not self.ndim:
        return _extreme(is_largest, views.unsqueeze(self, 0), 0, False)
    index = extreme_index(cast(self, self.dtype.computed_as), dim, is_largest)
    return squeezed(gather(self, dim, index), (dim,), keepdim), squeezed(index, (dim,), keepdim)


def _extreme_index(is_largest: bool, self: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    if self.dtype is BOOL:
        raise runtime_error("argmax and argmin do not take bool tensors")
    if dim is not None:
        return _extreme(is_largest, self, dim, keepdim)[1]
    index = _extreme(is_largest, views.flat(self), 0, False)[1]
    return views.reshape(index, (1,) * self.ndim) if keepdim else index


def _extreme_of_all(formula: Callable[[Tensor, Dims], Tensor], self: Tensor) -> Tensor:
    # Along a dimension that is named, PyTorch raises an `IndexError` instead.
    if any(size == 0 for size in self.sizes):
        raise runtime_error(f"a tensor of shape {list(self.sizes)} has no extreme")
    return reduce(formula, self)


for _name, _primitive in {"max": largest, "min": smallest}.items():
    register(
        f"aten::{_name}(Tensor self) -> Tensor", functools.partial(_extreme_of_all, _primitive)
    )
    register(
        f"aten::a{_name}(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor",
        functools.partial(reduce, _primitive),
    )
    register(
        f"aten::{_name}.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
        functools.partial(_extreme, _name == "max"),
    )
    register(
        f"aten::arg{_name}(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
        functools.partial(_extreme_index, _name == "max"),
    )


for _name in (
    "aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)",
    "_aminmax(Tensor self) -> (Tensor, Tensor)",
    "_aminmax.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)",
):
    register(f"aten::{_name}", lambda *args: (reduce(smallest, *args), reduce(largest, *args)))


def _quantify(
    primitive: Callable[[Tensor, Dims], Tensor],
    self: Tensor,
    chosen: Chosen = None,
    keepdim: bool = False,
) -> Tensor:
    dtype, truths = UINT8 if self.dtype is UINT8 else BOOL, cast(self, BOOL)
    if chosen == []:
        # For `any` and `all`, unlike other reductions, an empty list means no dimension.
        return cast(views.copied(truths), dtype)
    return cast(reduce(primitive, truths, chosen, keepdim), dtype)


for _name, _primitive in {"any": total, "all": product}.items():
    for _signature in (
        f"{_name}(Tensor self)",
        f"{_name}.dim(Tensor self, int dim, bool keepdim=False)",
        f"{_name}.dims(Tensor self, int[]? dim=None, bool keepdim=False)",
        f"_is_{_name}_true(Tensor self)",
    ):
        register(f"aten::{_signature} -> Tensor", functools.partial(_quantify, _primitive))


@derivative(formulas.norm)
def _power_norm(x: Tensor, order: Scalar, dims: Dims) -> Tensor:
    return arithmetic.power(total(arithmetic.power(p.absolute(x), order), dims), 1 / order)


@floating
def _vector_norm(self: Tensor, order: Scalar, chosen: Chosen, keepdim: bool) -> Tensor:
    def formula(x: Tensor, dims: Dims) -> Tensor:
        if order == 0:
            return total(cast(p.not_equal(x, 0.0), x.dtype), dims)
        if math.isinf(order):
            return (largest if order > 0 else smallest)(p.absolute(x), dims)
        return _power_norm(x, order, dims)

    return reduce(formula, self, chosen, keepdim)


@operator(
    "aten::linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
    "aten::norm.Scalar(Tensor self, Scalar p=2) -> Tensor",
    "aten::norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False) -> Tensor",
    "aten::norm.ScalarOpt_dim_dtype(Tensor self, Scalar? p, int[1] dim, bool keepdim, *, ScalarType dtype) -> Tensor",
)
def norm(
    self: Tensor,
    order: Scalar | None,
    chosen: Chosen = None,
    keepdim: bool = False,
    dtype: int | None = None,
) -> Tensor:
    self = cast(self, dtypes.from_code(dtype, self.dtype))
    self = magnitude(self) if self.dtype.is_complex else self
    return _vector_norm(self, 2 if order is None else order, chosen, keepdim)


register(
    "aten::norm.ScalarOpt_dtype(Tensor self, Scalar? p, *, ScalarType dtype) -> Tensor",
    lambda self, order, dtype: norm(self, order, dtype=dtype),
)
register(
    "aten::frobenius_norm.dim(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
    lambda self, dims, keepdim: norm(self, 2, dims, keepdim),
)


def moments(self: Tensor, dims: Dims, correction: Scalar = 0) -> tuple[Tensor, Tensor]:
    """The variance and the mean."""
    centre = average(self, dims)
    deviation = p.subtract(self, centre)
    if isinstance(correction, float) and correction.is_integer():
        correction = int(correction)
    freedom = most(prod(self.sizes[dim] for dim in dims) - correction, 0)
    return p.divide(total(squared_magnitude(deviation), dims), freedom), centre


@inexact
def spread(
    self: Tensor, name: str, chosen: Chosen, correction: Scalar | None, keepdim: bool
) -> Tensor | tuple[Tensor, Tensor]:
    dims = chosen_dims(self, chosen)
    # In double precision, as in PyTorch: the square of a float32 may be beyond its range.
    wide = cast(self, dtypes.WIDEST[self.dtype.category])
    variance, centre = moments(wide, dims, 1 if correction is None else correction)
    size = formulas.flat_root(variance) if name.startswith("std") else variance
    result = squeezed(cast(size, self.dtype.real), dims, keepdim)
    if not name.endswith("mean"):
        return result
    return result, squeezed(cast(centre, self.dtype), dims, keepdim)


def _register_spread(name: str, returns: str) -> None:
    # `unbiased=True` is a correction of 1.
    register(
        f"aten::{name}(Tensor self, bool unbiased=True) -> {returns}",
        lambda self, unbiased: spread(self, name, None, unbiased, False),
    )
    for overload in (
        "dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False)",
        "correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False)",
    ):
        register(
            f"aten::{name}.{overload} -> {returns}", lambda self, *args: spread(self, name, *args)
        )


for _name in ("var", "std"):
    _register_spread(_name, "Tensor")
    _register_spread(f"{_name}_mean", "(Tensor, Tensor)")
