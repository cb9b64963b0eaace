"""Copies the tensors of a module that is being scripted or traced."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from relight.bridge.composites import is_sparse, opaque_from_torch, sparse_from_torch
from relight.bridge.values import to_array
from relight.errors import UnsupportedError
from relight.tensor.core import TRAINABLE, Storage, Tensor
from relight.tensor.interop import dtype_of
from relight.tensor.lazy_views import lazy_storage, settle_lazy_storages


class TensorCopier:
    """Tensors that share memory get copies that do. A GPU's are copied to the CPU."""

    def __init__(self) -> None:
        self._storages: dict[object, Storage] = {}

    def copy(self, original: Any, name: str) -> Tensor:
        if original.is_meta and isinstance(original, torch.nn.Parameter):
            # The model has not been given its weights yet.
            raise UnsupportedError(f"a module with a meta tensor, as `{name}` is")
        result = self._copy(original, name)
        if original.requires_grad and original.is_leaf:
            result.mark(TRAINABLE)
        return result

    def _copy(self, original: Any, name: str) -> Tensor:
        if is_sparse(original):
            return sparse_from_torch(original.detach(), lambda part: self._copy(part, name))
        if original.is_quantized or original.is_nested or original.layout != torch.strided:
            kind = "nested" if original.is_nested else original.layout
            kind = "quantized" if original.is_quantized else kind
            raise UnsupportedError(f"a module with a {kind} tensor, as `{name}` is")
        if opaque := opaque_from_torch(original, lambda part: self._copy(part, name)):
            opaque.name = name
            return opaque
        return self._dense(original.detach())

    def _dense(self, original: Any) -> Tensor:
        tensor = original.resolve_conj().resolve_neg()
        memory = tensor.untyped_storage()
        # Holding it keeps its address from being used again.
        key = memory, tensor.dtype
        if key not in self._storages:
            whole = tensor.as_strided([memory.nbytes() // tensor.element_size()], [1], 0)
            self._storages[key] = Storage(to_array(whole.cpu()).copy())
        storage = self._storages[key]
        layout = tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset()
        return Tensor(storage, dtype_of(storage.data), *layout)


class ViewCopier(TensorCopier):
    """Also keeps conjugated, negated and other-dtype views on one memory. Call `settle` last."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[Storage] = set()

    def _dense(self, original: Any) -> Tensor:
        memory = original.untyped_storage()
        dtype = dtype_of(to_array(torch.empty(0, dtype=original.dtype, device="cpu")))
        if type(original).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or (
            not memory.nbytes()
        ):
            return super()._dense(original)
        if memory not in self._storages:
            whole = torch.empty(0, dtype=torch.uint8, device=original.device).set_(memory)
            count = -(-memory.nbytes() // dtype.size)
            data = np.zeros(count, dtype.numpy)
            data.view(np.uint8)[: memory.nbytes()] = to_array(whole.cpu())
            self._storages[memory] = Storage(data)
        storage = self._storages[memory]
        if flags := ("conj",) * original.is_conj() + ("neg",) * original.is_neg():
            storage = lazy_storage(storage, dtype, flags)
        self._shown.add(storage)
        layout = tuple(original.shape), tuple(original.stride()), original.storage_offset()
        return Tensor(storage, dtype, *layout)

    def settle(self) -> None:
        settle_lazy_storages({*self._storages.values()} - self._shown)


def holder_of_packed(weights: Any) -> Any:
    """A module with a quantized layer's packed `weights`, which relight reads in saved form."""
    holder = torch._C.ScriptModule("Holder", torch._C.CompilationUnit(), True)
    holder._register_attribute("weights", weights._type(), weights)
    return holder
