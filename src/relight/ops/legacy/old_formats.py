"""The meanings that operators had in older archive formats."""

from __future__ import annotations

import functools
from typing import Any

from relight.errors import runtime_error, unsupported
from relight.ops.pointwise import arithmetic
from relight.ops.registry.table import operator, register
from relight.ops.signal import fourier
from relight.ops.tensors.creation import OPTIONS, full_of
from relight.ops.tensors.ranges import linspace, logspace
from relight.tensor import parts, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import Scalar
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.promotion import result_type

_DEFAULT_STEPS = 100


@operator(
    "legacy::div.Tensor(Tensor self, Tensor other) -> Tensor",
    "legacy::div.Scalar(Tensor self, Scalar other) -> Tensor",
    in_place=True,
    operands=("other",),
)
def div(self: Tensor, other: Operand) -> Tensor:
    """Integers divided to an integer."""
    return arithmetic.div(self, other, None if result_type((self, other)).is_inexact else "trunc")


@operator(f"legacy::full(SymInt[] size, Scalar fill_value, *, {OPTIONS}) -> Tensor")
def full(size: list[int], value: Scalar, dtype: int | None, *options: Any) -> Tensor:
    """An integer value still made a float tensor."""
    return full_of(size, float(value) if dtype is None else value, dtype, *options)


@operator(f"legacy::linspace(Scalar start, Scalar end, int? steps=None, *, {OPTIONS}) -> Tensor")
def linear_steps(start: Scalar, end: Scalar, steps: int | None, *options: Any) -> Tensor:
    """The number of steps could be left out."""
    return linspace(start, end, _DEFAULT_STEPS if steps is None else steps, *options)


@operator(
    f"legacy::logspace(Scalar start, Scalar end, int? steps=None, float base=10., *, {OPTIONS}) -> Tensor"
)
def logarithmic_steps(start: Scalar, end: Scalar, steps: int | None, *rest: Any) -> Tensor:
    return logspace(start, end, _DEFAULT_STEPS if steps is None else steps, *rest)


def _signal_dims(count: int) -> range:
    if not 1 <= count <= 3:
        raise runtime_error(f"`signal_ndim` is 1, 2 or 3, not {count}")
    return range(-count, 0)


def _transform_pairs(is_inverse: bool, self: Tensor, count: int, normalized: bool) -> Tensor:
    signal, norm = parts.from_pairs(views.contiguous(self)), "ortho" if normalized else None
    result = fourier.complex_transform(signal, None, _signal_dims(count), norm, is_inverse)
    return views.contiguous(parts.as_pairs(result))


for _prefix in ("", "i"):
    register(
        f"legacy::{_prefix}fft(Tensor self, int signal_ndim, bool normalized=False) -> Tensor",
        functools.partial(_transform_pairs, bool(_prefix)),
    )


@operator(
    "legacy::rfft(Tensor self, int signal_ndim, bool normalized=False, bool onesided=True) -> Tensor"
)
def rfft(self: Tensor, count: int, normalized: bool, onesided: bool) -> Tensor:
    transform = fourier.from_real if onesided else fourier.complex_transform
    result = transform(self, None, _signal_dims(count), "ortho" if normalized else None)
    return views.contiguous(parts.as_pairs(result))


@operator(
    "legacy::irfft(Tensor self, int signal_ndim, bool normalized=False, bool onesided=True, int[] signal_sizes=[]) -> Tensor"
)
def irfft(self: Tensor, count: int, normalized: bool, onesided: bool, sizes: list[int]) -> Tensor:
    spectrum = parts.from_pairs(views.contiguous(self))
    if onesided and not sizes:
        # The length is ambiguous, and no release of PyTorch that can be asked has this operator.
        raise unsupported("the old `irfft` of a one-sided spectrum without `signal_sizes`")
    lengths = sizes or spectrum.sizes[-count:]
    norm = "ortho" if normalized else None
    return views.contiguous(fourier.to_real(spectrum, lengths, _signal_dims(count), norm))


# The sizes of an adaptive pooling's result. None could not yet stand for the input's own size.
register(
    "legacy::list_with_default(int[] list, int[] defaults) -> int[]",
    lambda sizes, defaults: list(sizes),
)
