"""The operators of `torch.fft`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from relight.errors import index_error, runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.tensors import creation, joining
from relight.tensor import parts, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT64, Category, default_float
from relight.tensor.layout import Dims, inverse_order, wrap_dim, wrap_dims
from relight.tensor.padding import extended
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.fourier import fourier, inverse_real_fourier, real_fourier
from relight.tensor.primitives.movement import full, positions
from relight.tensor.promotion import cast, duplicate
from relight.tensor.sizes import is_symbolic

Lengths = Sequence[int] | None
# The power of the signal's size that divides a forward transform. An inverse one has the rest.
_FORWARD_POWER = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


def _scaled(values: Tensor, lengths: Sequence[int], norm: str | None, is_inverse: bool) -> Tensor:
    if norm not in _FORWARD_POWER:
        raise runtime_error(f"`norm` is 'backward', 'ortho' or 'forward', not {norm!r}")
    power = 1 - _FORWARD_POWER[norm] if is_inverse else _FORWARD_POWER[norm]
    if not power:
        return values
    count = math.prod(lengths)
    if not is_symbolic(count):
        return p.multiply(values, count**-power)
    # A power of a symbolic size would pin it.
    return p.multiply(values, cast(p.power(full(Form(FLOAT64, ()), count), -power), values.dtype))


def _plan(self: Tensor, lengths: Lengths, chosen: Lengths, to_real: bool) -> dict[int, int]:
    """The length of the signal along each dimension that is transformed."""
    if chosen is None:
        if len(lengths or ()) > self.ndim:
            raise runtime_error(f"a tensor of shape {list(self.sizes)} has no shape {lengths}")
        chosen = range(0 if lengths is None else self.ndim - len(lengths), self.ndim)
    if chosen and not self.ndim:
        raise index_error("a 0-d tensor has no dimension to transform")
    if lengths is not None and len(lengths) != len(chosen):
        raise runtime_error(f"the lengths {lengths} do not go with the dimensions {chosen}")
    plan = {}
    for place, dim in enumerate(wrap_dims(chosen, self.ndim)):
        size = self.sizes[dim]
        natural = 2 * (size - 1) if to_real and place == len(chosen) - 1 else size
        plan[dim] = natural if lengths is None or lengths[place] == -1 else lengths[place]
        if plan[dim] < 1:
            raise runtime_error(f"a Fourier transform cannot have {plan[dim]} points")
    return plan


def _fitted(values: Tensor, plan: dict[int, int]) -> Tensor:
    """Cut, or padded with zeros."""
    for dim, length in plan.items():
        values = extended(values, dim, 0, length - values.sizes[dim], 0.0)
    return values


def _inexact(self: Tensor) -> Tensor:
    if self.dtype.is_half:
        raise runtime_error(f"a Fourier transform does not take {self.dtype} tensors")
    return self if self.dtype.is_inexact else cast(self, default_float())


def _pairs(self: Tensor, conjugated: bool = False) -> Tensor:
    self = _inexact(self)
    if not self.dtype.is_complex:
        return parts.as_pairs(parts.from_parts(self, full(Form(self.dtype, ()), 0.0)))
    return _conjugated(parts.as_pairs(self)) if conjugated else parts.as_pairs(self)


def _conjugated(pairs: Tensor) -> Tensor:
    signs = p.subtract(1.0, p.multiply(cast(positions(2), pairs.dtype), 2.0))
    return p.multiply(pairs, signs)


def _innermost(self: Tensor, dims: Dims, transform: Callable[[Tensor], Tensor]) -> Tensor:
    """Applies `transform` with `dims` last, which is also how PyTorch lays the result out."""
    others = [dim for dim in range(self.ndim) if dim not in dims]
    order = [*sorted(others, key=lambda dim: -self.strides[dim]), *dims]
    result = transform(views.pick(self, order))
    return views.pick(result, inverse_order(order))


def _along(pairs: Tensor, dims: range, is_inverse: bool) -> Tensor:
    for dim in dims:
        pairs = fourier(pairs, dim, is_inverse)
    return pairs


def complex_transform(
    self: Tensor, lengths: Lengths, chosen: Lengths, norm: str | None, is_inverse: bool = False
) -> Tensor:
    plan = _plan(self, lengths, chosen, to_real=False)
    dims = tuple(sorted(plan, key=lambda dim: -self.strides[dim]))
    last = range(self.ndim - len(dims), self.ndim)

    def transform(signal: Tensor) -> Tensor:
        pairs = _fitted(_pairs(signal), {place: plan[dim] for place, dim in zip(last, dims)})
        pairs = _along(pairs, last, is_inverse) if dims else duplicate(pairs, pairs.dtype)
        return parts.from_pairs(_scaled(pairs, list(plan.values()), norm, is_inverse))

    return _innermost(self, dims, transform)


def _real_plan(self: Tensor, lengths: Lengths, chosen: Lengths, to_real: bool) -> dict[int, int]:
    plan = _plan(self, lengths, chosen, to_real)
    if not plan:
        raise runtime_error("a real Fourier transform needs a dimension to transform")
    return plan


def from_real(
    self: Tensor, lengths: Lengths, chosen: Lengths, norm: str | None, is_inverse: bool = False
) -> Tensor:
    """Gives the first half of the last dimension."""
    if self.dtype.is_complex:
        raise runtime_error(f"this Fourier transform needs a real tensor, not {self.dtype}")
    plan = _real_plan(self, lengths, chosen, to_real=False)

    def transform(signal: Tensor) -> Tensor:
        pairs = _along(real_fourier(signal), range(self.ndim - len(plan), self.ndim - 1), False)
        pairs = _conjugated(pairs) if is_inverse else pairs
        return parts.from_pairs(_scaled(pairs, list(plan.values()), norm, is_inverse))

    return _innermost(_fitted(_inexact(self), plan), tuple(plan), transform)


def to_real(
    self: Tensor, lengths: Lengths, chosen: Lengths, norm: str | None, is_inverse: bool = True
) -> Tensor:
    """Takes the first half of the last dimension."""
    plan = _real_plan(self, lengths, chosen, to_real=True)
    *leading, length = plan.values()
    last = range(self.ndim - len(plan), self.ndim)

    def transform(half: Tensor) -> Tensor:
        pairs = _pairs(half, conjugated=not is_inverse)
        pairs = _fitted(pairs, dict(zip(last, (*leading, length // 2 + 1))))
        signal = inverse_real_fourier(_along(pairs, last[:-1], True), length)
        return _scaled(signal, list(plan.values()), norm, is_inverse)

    return _innermost(self, tuple(plan), transform)


def _register_transform(name: str, function: Callable[..., Tensor], is_inverse: bool) -> None:
    transform = functools.partial(function, is_inverse=is_inverse)

    def along_one(self: Tensor, length: int | None, dim: int, norm: str | None) -> Tensor:
        if length is not None and length < 1:
            raise runtime_error(f"a Fourier transform cannot have {length} points")
        return transform(self, None if length is None else [length], [dim], norm)

    for suffix, arguments, body in (
        ("", "SymInt? n=None, int dim=-1", along_one),
        ("2", "SymInt[1]? s=None, int[1] dim=[-2, -1]", transform),
        ("n", "SymInt[1]? s=None, int[1]? dim=None", transform),
    ):
        register(
            f"aten::fft_{name}{suffix}(Tensor self, {arguments}, str? norm=None) -> Tensor", body
        )


_register_transform("fft", complex_transform, False)
_register_transform("ifft", complex_transform, True)
_register_transform("rfft", from_real, False)
_register_transform("irfft", to_real, True)
_register_transform("hfft", to_real, False)
_register_transform("ihfft", from_real, True)


def _norm_named(normalization: int, is_inverse: bool) -> str:
    """The operators below divide by 1, by the root of the signal's size, or by that size."""
    if normalization not in range(3):
        raise runtime_error(f"`normalization` is 0, 1 or 2, not {normalization}")
    return ("backward", "ortho", "forward")[2 - normalization if is_inverse else normalization]


@operator("aten::_fft_c2c(Tensor self, SymInt[] dim, int normalization, bool forward) -> Tensor")
def fft_c2c(self: Tensor, dims: list[int], normalization: int, is_forward: bool) -> Tensor:
    norm = _norm_named(normalization, not is_forward)
    return complex_transform(self, None, dims, norm, not is_forward)


@operator("aten::_fft_r2c(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor")
def fft_r2c(self: Tensor, dims: list[int], normalization: int, is_one_sided: bool) -> Tensor:
    transform = from_real if is_one_sided else complex_transform
    return transform(self, None, dims, _norm_named(normalization, False))


@operator(
    "aten::_fft_c2r(Tensor self, int[] dim, int normalization, SymInt last_dim_size) -> Tensor"
)
def fft_c2r(self: Tensor, dims: list[int], normalization: int, length: int) -> Tensor:
    lengths = [*[-1] * (len(dims) - 1), length]
    return to_real(self, lengths, dims, _norm_named(normalization, True))


def _shift(rounding: int, self: Tensor, chosen: list[int] | None) -> Tensor:
    dims = list(range(self.ndim) if chosen is None else chosen)
    if not self.ndim or not dims:
        raise runtime_error("there is no dimension to shift")
    sizes = [self.sizes[wrap_dim(dim, self.ndim)] for dim in dims]
    return joining.roll(self, [(size + rounding) // 2 for size in sizes], dims)


def _frequencies(is_real: bool, length: int, spacing: float, *options: Any) -> Tensor:
    dtype = creation.chosen_dtype(Category.FLOATING, *options)
    if length < 0 or not dtype.is_inexact:
        raise runtime_error(f"there are no {dtype} frequencies for {length} points")
    index = positions(length // 2 + 1 if is_real else length)
    if not is_real:
        index = p.where(p.less(index, (length + 1) // 2), index, p.subtract(index, length))
    step = 1 / (length * spacing) if length * spacing else math.inf
    return cast(p.multiply(cast(index, dtype.real.computed_as), step), dtype)


for _prefix, _rounding in {"": 0, "i": 1}.items():
    register(
        f"aten::fft_{_prefix}fftshift(Tensor self, int[1]? dim=None) -> Tensor",
        functools.partial(_shift, _rounding),
    )
for _prefix in ("", "r"):
    register(
        f"aten::fft_{_prefix}fftfreq(int n, float d=1., *, {creation.OPTIONS}) -> Tensor",
        functools.partial(_frequencies, bool(_prefix)),
    )
