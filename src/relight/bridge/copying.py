"""Copies the tensors of a module that is being scripted or traced."""

from __future__ import annotations

from typing import Any

import torch

from relight.bridge.values import to_array
from relight.errors import UnsupportedError
from relight.tensor.core import TRAINABLE, Storage, Tensor
from relight.tensor.interop import dtype_of


class TensorCopier:
    """Tensors that share memory get copies that do. A GPU's are copied to the CPU."""

    def __init__(self) -> None:
        self._storages: dict[object, Storage] = {}

    def copy(self, original: Any, name: str) -> Tensor:
        lacks = {
            "meta": original.is_meta,
            "quantized": original.is_quantized,
            "sparse": original.layout != torch.strided,
        }
        for kind, applies in lacks.items():
            if applies:
                raise UnsupportedError(f"a module with a {kind} tensor, as `{name}` is")
        tensor = original.detach().resolve_conj().resolve_neg()
        memory = tensor.untyped_storage()
        # Holding it keeps its address from being used again.
        key = memory, tensor.dtype
        if key not in self._storages:
            whole = tensor.as_strided([memory.nbytes() // tensor.element_size()], [1], 0)
            self._storages[key] = Storage(to_array(whole.cpu()).copy())
        storage = self._storages[key]
        layout = tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset()
        result = Tensor(storage, dtype_of(storage.data), *layout)
        if original.requires_grad and original.is_leaf:
            result.mark(TRAINABLE)
        return result
