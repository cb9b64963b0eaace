"""Discrete Fourier transforms, unscaled.

Complex numbers are pairs along the last dimension, so that a plan can hold the operands.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from relight.tensor.core import Array, Tensor
from relight.tensor.layout import replaced
from relight.tensor.primitive import Form, primitive


def _joined(pairs: Tensor) -> Array:
    return np.ascontiguousarray(pairs.array).view(pairs.dtype.complex.numpy)[..., 0]


def _split(values: Array) -> Any:
    return np.ascontiguousarray(values)[..., None].view(values.real.dtype)


@primitive(lambda pairs, dim, is_inverse: Form(pairs.dtype, pairs.sizes))
def fourier(pairs: Tensor, dim: int, is_inverse: bool) -> Any:
    values = _joined(pairs)
    return _split(
        np.fft.ifft(values, None, dim, "forward") if is_inverse else np.fft.fft(values, None, dim)
    )


def _real_rule(signal: Tensor) -> Form:
    return Form(signal.dtype, (*signal.sizes[:-1], signal.sizes[-1] // 2 + 1, 2))


@primitive(_real_rule)
def real_fourier(signal: Tensor) -> Any:
    """The first half of the transform along the last dimension; the rest mirrors it."""
    return _split(np.fft.rfft(signal.array))


def _inverse_rule(pairs: Tensor, length: int) -> Form:
    return Form(pairs.dtype, replaced(pairs.sizes[:-1], pairs.ndim - 2, length))


@primitive(_inverse_rule)
def inverse_real_fourier(pairs: Tensor, length: int) -> Any:
    """`pairs` holds `length // 2 + 1` frequencies."""
    return np.fft.irfft(_joined(pairs), length, norm="forward")
