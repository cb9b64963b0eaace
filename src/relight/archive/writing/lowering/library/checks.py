"""The checks of `torch.export` programs, as branches that raise."""

from __future__ import annotations

from typing import Any

from relight.archive.writing.lowering.library.primitives import aten


def require(condition: Any, message: str) -> None:
    if not condition:
        raise RuntimeError(message or "an assertion failed")


def require_range(number: Any, lowest: Any, highest: Any) -> None:
    if lowest is not None and number < lowest:
        raise RuntimeError("a number is below its range")
    if highest is not None and number > highest:
        raise RuntimeError("a number is above its range")


def require_layout(tensor: Any, sizes: Any, strides: Any) -> None:
    if sizes is not None:
        require(aten("eq", aten("size", tensor), sizes), "a tensor has an unexpected shape")
    if strides is not None:
        fits = len(strides) == tensor.dim()
        for dim in range(tensor.dim() if tensor.numel() else 0):
            fits = fits and (tensor.size(dim) == 1 or tensor.stride(dim) == strides[dim])
        require(fits, "a tensor has unexpected strides")


def require_success(info: Any, operation: str) -> None:
    require(not info.any(), operation + ": a matrix is singular or not positive definite")
