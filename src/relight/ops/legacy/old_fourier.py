"""The Fourier transforms of older archive formats, which took complex numbers as real pairs."""

from __future__ import annotations

import functools

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.signal import fourier
from relight.tensor import parts, views
from relight.tensor.core import Tensor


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
