"""Subscripts as operators that are right at any size.

PyTorch's own subscripts leave out a slice that covers the example, and expand an assigned value to
the example's sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

aten = torch.ops.aten
_MASKS = (torch.bool, torch.uint8)


def get_item(tensor: Any, index: Any) -> Any:
    view, indices = _narrowed(tensor, index)
    if indices:
        return aten.index(view, indices)
    return aten.alias(view) if view is tensor else view


def set_item(tensor: Any, index: Any, value: Any) -> None:
    view, indices = _narrowed(tensor, index)
    if not torch.is_tensor(value):
        if not indices:
            view.fill_(value)
            return
        value = torch.scalar_tensor(value, dtype=view.dtype)
    if not value.dim():
        value = value.to(view.dtype)
    else:
        # A value may have more dimensions than its place, if they have size 1.
        extra = value.dim() - (aten.index(view, indices) if indices else view).dim()
        value = value.reshape(value.shape[extra:]) if extra > 0 else value
    if indices:
        aten.index_put_(view, indices, value)
    else:
        view.copy_(value)


def _narrowed(view: Any, index: Any) -> tuple[Any, list[Any]]:
    """The view that numbers and slices select, and the tensors that index it in turn."""
    items = [_normalised(item) for item in _items(index)]
    indices: list[Any] = []
    dim = 0
    for position, item in enumerate(items):
        if item is ...:
            skipped = view.dim() - dim - sum(map(_width, items[position + 1 :]))
            indices += [None] * skipped
            dim += skipped
        elif item is None or isinstance(item, bool):
            view = view.unsqueeze(dim)
            indices.append(None if item is None else torch.zeros(int(item), dtype=torch.long))
            dim += 1
        elif isinstance(item, slice):
            start, stop, step = map(_number, (item.start, item.stop, item.step))
            if any(part is not None for part in (start, stop, step)):
                view = aten.slice(view, dim, start, stop, 1 if step is None else step)
            indices.append(None)
            dim += 1
        elif torch.is_tensor(item):
            indices.append(item)
            dim += _width(item)
        else:
            view = view.select(dim, item)
    while indices and indices[-1] is None:
        indices.pop()
    return view, indices


def _items(index: Any) -> Sequence[Any]:
    """A short list that holds more than numbers means a tuple, as it once did in NumPy."""
    if isinstance(index, list) and len(index) < 32:
        kinds = (torch.Tensor, Sequence, np.ndarray, slice, type(...), type(None))
        return index if any(isinstance(item, kinds) for item in index) else [index]
    return index if isinstance(index, tuple) else [index]


def _normalised(item: Any) -> Any:
    if isinstance(item, (Sequence, np.ndarray)):
        item = torch.tensor(item if isinstance(item, np.ndarray) else list(item))
        item = item.long() if item.is_floating_point() else item
    if torch.is_tensor(item):
        if item.dim():
            return item
        return bool(item) if item.dtype in _MASKS else item.item()
    if isinstance(item, (bool, np.bool_, torch.SymBool)):
        return bool(item)
    return item if item is ... or isinstance(item, slice) else _number(item)


def _number(value: Any) -> Any:
    if value is None or isinstance(value, torch.SymInt):
        return value
    return value.item() if torch.is_tensor(value) else operator.index(value)


def _width(item: Any) -> int:
    """How many dimensions of the tensor an item stands for."""
    if torch.is_tensor(item):
        return int(item.dim()) if item.dtype in _MASKS else 1
    return int(not (item is None or isinstance(item, bool)))
