"""The example's values, which export computes beside the fake tensors that Python gets."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from relight.bridge.tracing import versions
from relight.errors import UnsupportedError

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def example_of(value: Any) -> Any:
    """Of a tensor or a symbol. None while the operator that makes a symbol is still running."""
    if isinstance(value, FakeTensor):
        # Export updates only the constant of a tensor whose value it has worked out.
        return value.real_tensor if value.constant is None else value.constant
    if not isinstance(value, SYMBOLS):
        return value
    node, known = value.node, value.node.shape_env
    if node.hint is not None:
        return node.hint
    found = node.expr.xreplace(versions.values_of_sizes(known) | versions.values_from_data(known))
    return None if getattr(found, "free_symbols", None) else node.pytype(found)


def is_quantized(value: Any) -> bool:
    with torch._C.DisableTorchFunction():
        return bool(getattr(getattr(value, "real_tensor", None), "is_quantized", False))


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Inside, PyTorch computes as if nothing were being exported."""
    with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
        yield


def as_fakes(nest: Any, mode: Any) -> Any:
    """A new fake tensor for each real one, which becomes its example. Only while `unrecorded`."""

    def fake(tensor: Any) -> Any:
        if isinstance(tensor, FakeTensor):
            return tensor
        if tensor.layout != torch.strided or tensor.is_nested:
            raise UnsupportedError("tracing this use of a sparse or a nested tensor")
        dtype = tensor.int_repr().dtype if tensor.is_quantized else tensor.dtype
        count = tensor.untyped_storage().nbytes() // tensor.element_size()
        memory = torch.empty(count, dtype=dtype, device="meta")
        view = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return FakeTensor(mode, view, tensor.device, real_tensor=tensor)

    return tree_map_only(torch.Tensor, fake, nest)
