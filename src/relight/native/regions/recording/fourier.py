"""Lays out the operands of Fourier transforms, whose kernel takes evenly spaced, unbroken lines.

A complex result has all its real parts first, so that work on it fills vectors.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from relight.native.regions.trace import Call, Operand
from relight.tensor.layout import Dims, coalesce, strides_in_order, without
from relight.tensor.primitive import Form, Primitive
from relight.tensor.primitives import fourier
from relight.tensor.sizes import same

if TYPE_CHECKING:
    from relight.native.regions.recording.tracer import Tracer


def _by_parts(sizes: Dims, dim: int) -> Dims:
    *dims, parts = range(len(sizes))
    return strides_in_order(sizes, (parts, *without(tuple(dims), dim), dim))


def _is_one_loop(sizes: Dims, strides: Dims) -> bool:
    return len(coalesce(sizes, [strides])[0]) <= 1


def _complex_lines(tracer: Tracer, pairs: Operand, dim: int) -> Operand:
    step, part = pairs.strides[dim], pairs.strides[-1]
    is_unbroken = same((step, part), (2, 1)) or same((step,), (1,))
    if is_unbroken and _is_one_loop(
        without(pairs.sizes[:-1], dim), without(pairs.strides[:-1], dim)
    ):
        return pairs
    return tracer.copy(pairs, _by_parts(pairs.sizes, dim))


def _complex(tracer: Tracer, form: Form, pairs: Operand, dim: int, is_inverse: bool) -> Operand:
    args = [_complex_lines(tracer, pairs, dim), dim, is_inverse]
    return tracer.add(
        Call(fourier.fourier, args, form.dtype, form.sizes, _by_parts(form.sizes, dim))
    )


def _from_real(tracer: Tracer, form: Form, signal: Operand) -> Operand:
    is_unbroken = same(signal.strides[-1:], (1,))
    if not (is_unbroken and _is_one_loop(signal.sizes[:-1], signal.strides[:-1])):
        signal = tracer.copy(signal, None)
    strides = _by_parts(form.sizes, form.ndim - 2)
    return tracer.add(Call(fourier.real_fourier, [signal], form.dtype, form.sizes, strides))


def _to_real(tracer: Tracer, form: Form, pairs: Operand, length: int) -> Operand:
    args = [_complex_lines(tracer, pairs, form.ndim - 1), length]
    return tracer.add(Call(fourier.inverse_real_fourier, args, form.dtype, form.sizes, None))


LOWERINGS: dict[Primitive, Callable[..., Operand | None]] = {
    fourier.fourier: _complex,
    fourier.real_fourier: _from_real,
    fourier.inverse_real_fourier: _to_real,
}
