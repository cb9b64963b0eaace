"""Sparse tensors, and those that relight only keeps, to and from PyTorch's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from relight.bridge.values import dtype_name, to_array
from relight.errors import unsupported
from relight.tensor.composite import Composite
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BY_NAME
from relight.tensor.interop import copy_of, to_numpy
from relight.tensor.opaque import FOREIGN_DTYPES, Opaque
from relight.tensor.sparse import COO, CSC, CSR, Sparse, check_indices, checked_sparse

_LAYOUTS = {COO: torch.sparse_coo, CSR: torch.sparse_csr, CSC: torch.sparse_csc}
_FOREIGN = {dtype.name: dtype for dtype in FOREIGN_DTYPES}


def is_sparse(tensor: Any) -> bool:
    return tensor.layout in _LAYOUTS.values()


def sparse_from_torch(original: Any, take: Callable[[Any], Tensor]) -> Sparse:
    """`take` converts each of its dense parts."""
    if original.layout == torch.sparse_coo:
        # `_values` would hide that it requires grad.
        values = original._values().detach().requires_grad_(original.requires_grad)
        parts = [take(original._indices()), take(values)]
        return checked_sparse(COO, original.shape, parts, original.is_coalesced())
    if original.layout == torch.sparse_csr:
        layout, indices = CSR, (original.crow_indices(), original.col_indices())
    else:
        layout, indices = CSC, (original.ccol_indices(), original.row_indices())
    return checked_sparse(layout, original.shape, [*map(take, (*indices, original.values()))])


def snapshot(tensor: Any) -> Any:
    """A copy of its values, as an array or a `SparseArray`."""
    if not is_sparse(tensor):
        return to_array(tensor, is_constant=True).copy("K")
    return to_numpy(sparse_from_torch(tensor, lambda part: copy_of(snapshot(part))))


def opaque_from_torch(original: Any, take: Callable[[Any], Tensor]) -> Opaque | None:
    """`take` converts the bytes of its storage. Gives None for a tensor that relight can use."""
    name = dtype_name(original.dtype)
    if not (dtype := _FOREIGN.get(name) or (BY_NAME.get(name) if original.is_meta else None)):
        return None
    memory = torch.empty(0, dtype=torch.uint8, device="cpu")
    if not original.is_meta:
        memory = memory.set_(original.untyped_storage().cpu())
    layout = original.storage_offset(), tuple(original.shape), tuple(original.stride())
    flags = ("conj",) * original.is_conj() + ("neg",) * original.is_neg()
    return Opaque(take(memory), dtype, layout, original.is_meta, flags)


def composite_to_torch(tensor: Composite, give: Callable[[Tensor], Any]) -> Any:
    """`give` converts each of its parts."""
    if isinstance(tensor, Opaque):
        return _opaque_to_torch(tensor, give(tensor.parts[0]))
    assert isinstance(tensor, Sparse)
    # PyTorch would read outside its memory.
    check_indices(tensor)
    parts = map(give, tensor.parts)
    options: Any = {"size": tensor.sizes, "check_invariants": False}
    if tensor.layout == COO:
        return torch.sparse_coo_tensor(*parts, is_coalesced=tensor.is_coalesced, **options)
    return torch.sparse_compressed_tensor(*parts, layout=_LAYOUTS[tensor.layout], **options)


def _opaque_to_torch(tensor: Opaque, memory: Any) -> Any:
    if (dtype := getattr(torch, tensor.dtype.name, None)) is None:
        raise unsupported(f"the dtype {tensor.dtype} in this version of PyTorch")
    offset, sizes, strides = tensor.layout
    if tensor.is_meta:
        return torch.empty_strided(sizes, strides, dtype=dtype, device="meta")
    result = memory.new_empty(0, dtype=dtype).set_(memory.untyped_storage(), offset, sizes, strides)
    result = result.conj() if "conj" in tensor.flags else result
    return result._neg_view() if "neg" in tensor.flags else result
