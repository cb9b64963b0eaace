"""PyTorch's tensors, dtypes and devices, to and from relight's. Tensors keep their memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from relight.errors import unsupported
from relight.tensor import dtypes
from relight.tensor.core import Array


def to_array(tensor: Any, is_constant: bool = False) -> Array:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        raise unsupported(f"a tensor on {tensor.device} with the layout {tensor.layout}")
    if tensor.requires_grad and torch.is_grad_enabled() and not is_constant:
        raise unsupported(
            "a tensor that requires grad; call it under `torch.no_grad()`, or detach it"
        )
    plain = tensor.detach().resolve_conj().resolve_neg()
    if plain.dtype == torch.bfloat16:
        bits: Array = plain.view(torch.int16).numpy()
        return bits.view(dtypes.BFLOAT16.numpy)
    array: Array = plain.numpy()
    return array


def to_tensor(array: Array) -> Any:
    # PyTorch has no read-only tensors.
    array = array if array.flags.writeable else array.copy()
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_dtype(dtype: dtypes.DType) -> Any:
    return getattr(torch, dtype.name)


def to_device(name: str) -> Any:
    return torch.device(name)


def to_size(sizes: tuple[int, ...]) -> Any:
    return torch.Size(sizes)
