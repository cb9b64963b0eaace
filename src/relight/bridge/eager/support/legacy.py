"""What operators meant in old archives, and no longer do in PyTorch."""

from __future__ import annotations

import typing

import torch
import torch.nn.functional as F


def _old_rounding(a: torch.Tensor, b: typing.Any, out: torch.Tensor | None = None) -> str | None:
    """In old archives, integers divide to an integer."""
    dtype = torch.result_type(a, b) if out is None else out.dtype
    return None if dtype.is_floating_point or dtype.is_complex else "trunc"


def _old_fourier(
    transform: typing.Any,
    signal: torch.Tensor,
    count: int,
    normalized: bool,
    is_pairs: bool = False,
    sizes: list[int] | None = None,
) -> typing.Any:
    """Old archives hold complex numbers as pairs of reals."""
    signal = torch.view_as_complex(signal.contiguous()) if is_pairs else signal
    result = transform(signal, sizes, list(range(-count, 0)), "ortho" if normalized else None)
    return (torch.view_as_real(result) if result.is_complex() else result).contiguous()


def _old_irfft(
    spectrum: torch.Tensor, count: int, normalized: bool, onesided: bool, sizes: list[int]
) -> typing.Any:
    if onesided and not sizes:
        raise NotImplementedError("the old `irfft` of a one-sided spectrum needs `signal_sizes`")
    sizes = sizes or list(spectrum.shape[-count - 1 : -1])
    return _old_fourier(torch.fft.irfftn, spectrum, count, normalized, True, sizes)


def _old_symeig(matrix: torch.Tensor, wants_vectors: bool, upper: bool) -> typing.Any:
    values, vectors = torch.linalg.eigh(matrix, "U" if upper else "L")
    return values, vectors if wants_vectors else matrix.new_empty(0)


def _old_interpolate(input: torch.Tensor, **options: typing.Any) -> typing.Any:
    """Unless told otherwise, it works the factors out again from the rounded sizes."""
    recompute = options.pop("recompute_scale_factor", None) is not False
    recompute &= options.get("scale_factor") is not None
    return F.interpolate(input, recompute_scale_factor=recompute, **options)


def _stft(signal: torch.Tensor, n_fft: int, **options: typing.Any) -> typing.Any:
    """Unless asked for complex numbers, it gives pairs of reals."""
    wants_complex = options.pop("return_complex", None)
    if wants_complex is None:
        given = (signal, options.get("window"))
        wants_complex = any(each is not None and each.is_complex() for each in given)
    result = torch.stft(signal, n_fft, **{"center": False, **options}, return_complex=True)
    return result if wants_complex else torch.view_as_real(result)


def _istft(spectrum: torch.Tensor, n_fft: int, **options: typing.Any) -> typing.Any:
    is_pairs = not spectrum.is_complex()
    spectrum = torch.view_as_complex(spectrum.contiguous()) if is_pairs else spectrum
    return torch.istft(spectrum, n_fft, **options)
