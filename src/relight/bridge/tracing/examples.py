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
        if hasattr(value, "exotic_example"):
            return value.exotic_example
        # Export updates only the constant of a tensor whose value it has worked out.
        return value.real_tensor if value.constant is None else value.constant
    if not isinstance(value, SYMBOLS):
        return value
    node, known = value.node, value.node.shape_env
    if node.hint is not None:
        return node.hint
    found = node.expr.xreplace(versions.values_of_sizes(known) | versions.values_from_data(known))
    return None if getattr(found, "free_symbols", None) else node.pytype(found)


def forget_constant(tensor: Any) -> None:
    if getattr(tensor, "constant", None) is not None:
        tensor.real_tensor, tensor.constant = tensor.constant, None


def is_exotic(value: Any) -> bool:
    """Whether it is sparse or quantized. Export sees a plain fake tensor in its place."""
    tensor = getattr(value, "exotic_example", value)
    with torch._C.DisableTorchFunction():
        is_tensor = isinstance(tensor, torch.Tensor)
        return is_tensor and bool(tensor.is_quantized or tensor.layout != torch.strided)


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
        if tensor.is_nested:
            raise UnsupportedError("tracing this use of a nested tensor")
        if is_exotic(tensor):
            dtype = torch.uint8 if tensor.is_quantized else tensor.dtype
            meta = torch.empty(tensor.shape, dtype=dtype, device="meta")
            plain = FakeTensor(mode, meta, tensor.device)
            plain.exotic_example = tensor
            return plain
        count = tensor.untyped_storage().nbytes() // tensor.element_size()
        memory = torch.empty(count, dtype=tensor.dtype, device="meta")
        view = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return FakeTensor(mode, view, tensor.device, real_tensor=tensor)

    return tree_map_only(torch.Tensor, fake, nest)
