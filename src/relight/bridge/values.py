"""PyTorch's tensors, dtypes and devices, to and from relight's. Tensors keep their memory."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from relight.errors import an, unsupported
from relight.tensor import dtypes
from relight.tensor.core import Array

_ADVICE = "`relight.to_torch(model)` gives a `torch.nn.Module` that does"


def _lack(tensor: Any, is_constant: bool) -> str | None:
    if not tensor.is_cpu:
        return f"a tensor on {tensor.device}; {_ADVICE}, once moved there with `.to(device)`"
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return f"a block-sparse, MKL-DNN, nested or quantized torch tensor; {_ADVICE}"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return f"{an(type(tensor).__name__)}; {_ADVICE}"
    if is_constant:
        return None
    if tensor.requires_grad and torch.is_grad_enabled():
        return f"a tensor that requires grad; {_ADVICE}, or use `torch.no_grad()`"
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    if is_wrapped or torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        return f"a tensor of `torch.func` or one with a tangent; {_ADVICE}"
    return None


def to_array(tensor: Any, is_constant: bool = False) -> Array:
    """A constant is one whose gradient nobody can be waiting for."""
    if lack := _lack(tensor, is_constant):
        raise unsupported(lack)
    plain = tensor.detach().resolve_conj().resolve_neg()
    if plain.dtype == torch.bfloat16:
        bits: Array = plain.view(torch.int16).numpy()
        return bits.view(dtypes.BFLOAT16.numpy)
    array: Array = plain.numpy()
    if tensor.is_conj() or tensor.is_neg():
        # It is a copy, so a write to it would be lost.
        array.flags.writeable = False
    return array


def to_tensor(array: Array) -> Any:
    # PyTorch has no read-only tensors.
    array = array if array.flags.writeable else array.copy()
    if array.dtype.kind == "V":  # bfloat16, whose name takes a microsecond to get.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def to_dtype(dtype: dtypes.DType) -> Any:
    return getattr(torch, dtype.name)


def to_device(name: str) -> Any:
    return torch.device(name)


def to_size(sizes: tuple[int, ...]) -> Any:
    return torch.Size(sizes)


def mapped(nest: Any, function: Callable[[Any], Any]) -> Any:
    """The same tuples, lists and dicts, with `function` applied to all else in them."""
    if isinstance(nest, Mapping):
        return {key: mapped(item, function) for key, item in nest.items()}
    if not isinstance(nest, (tuple, list)):
        return function(nest)
    items = [mapped(item, function) for item in nest]
    if isinstance(nest, list):
        return items
    if hasattr(nest, "_fields"):
        return tuple.__new__(type(nest), items)
    # Those of `torch.return_types` have `n_fields`.
    return type(nest)(items) if hasattr(nest, "n_fields") else tuple(items)
