"""Torch tensors on relight's memory, with the version counters that autograd relies on.

Autograd saves a tensor with the count of writes to it, and raises if that has changed by the time
of the backward pass. So all torch tensors on one storage share a counter, which the model's own
writes advance too.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch

from relight.bridge.values import to_array, to_tensor
from relight.tensor.core import Marks, Storage, Tensor
from relight.tensor.interop import share


class Counter:
    """The version counter of one torch tensor."""

    def __init__(self, tensor: Any) -> None:
        self.tensor = tensor

    def increment(self) -> None:
        torch.autograd.graph.increment_version(self.tensor)

    def note_grad(self, tensor: Tensor) -> None:
        """An argument's is handed over when its call ends."""


class _GlobalCounter(Counter):
    """A global belongs to no one call, so it gets its `.grad` at once."""

    def __init__(self, tensor: Tensor, original: Any) -> None:
        super().__init__(original.detach())
        self._stand_in, self._original = weakref.ref(tensor), original

    def note_grad(self, tensor: Tensor) -> None:
        if tensor is self._stand_in():
            gradient = tensor.marks.grad
            self._original.grad = gradient and shared(gradient, None)


def follow_global(tensor: Tensor, original: Any) -> None:
    """`tensor` is on the memory of a script's global, and shares its counter and its marks."""
    tensor.mark(Marks(original.requires_grad, is_leaf=original.is_leaf, grad=grad_of(original)))
    tensor.storage.counter = _GlobalCounter(tensor, original)


def grad_of(original: Any) -> Tensor | None:
    """On the memory of the caller's own `.grad`."""
    held = original.grad if original.is_leaf else None
    if held is None or held.is_sparse:
        return None
    if gradient := share(to_array(held, is_constant=True)):
        count_writes(gradient.storage, held)
    return gradient


def count_writes(storage: Storage, original: Any) -> None:
    """For a storage on the memory of the caller's tensor."""
    # Detached, so that a model which keeps its argument does not keep that one's graph.
    storage.counter = Counter(original.detach() if original.requires_grad else original)


def shared(tensor: Tensor, base: Any | None) -> Any:
    """A torch tensor on the same memory. `base` is one that the caller has on this storage."""
    storage = tensor.storage
    if storage.data.flags.writeable:
        # The caller may write to it, so it cannot be a weight.
        storage.release()
    result = to_tensor(tensor.array)
    if not tensor.array.flags.writeable:
        return result
    counter = storage.counter
    # A tensor made under `inference_mode` has no counter.
    if not isinstance(counter, Counter) or counter.tensor.is_inference():
        storage.counter = Counter(result.detach())
        return result
    if base is not None and tensor.lineage is None and (view := _view(base, result)) is not None:
        return view
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False):
            return _with_counter(to_tensor(tensor.array), counter)
    return _with_counter(result, counter)


def _with_counter(tensor: Any, counter: Counter) -> Any:
    result = counter.tensor.detach()
    # This replaces all but the version counter.
    result.data = tensor
    return result


def _view(base: Any, like: Any) -> Any | None:
    """`like` as a view of `base`, so that autograd also follows what is written to either."""
    if base.dtype != like.dtype or base.requires_grad or not like.numel():
        return None
    memory, size = base.untyped_storage(), like.element_size()
    start = like.data_ptr() - memory.data_ptr()
    if start < 0 or start % size or start + like.untyped_storage().nbytes() > memory.nbytes():
        return None
    return base.as_strided(like.shape, like.stride(), start // size)
