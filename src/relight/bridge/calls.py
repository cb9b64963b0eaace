"""Calls whose tensors are PyTorch's, in and out."""

from __future__ import annotations

import contextvars
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad
from torch.utils.weak import WeakIdKeyDictionary

from relight.bridge.composites import composite_to_torch
from relight.bridge.sharing import count_writes, grad_of, shared
from relight.bridge.values import dtype_name, to_tensor
from relight.errors import raise_if_from_handler
from relight.native.dispatch.dispatcher import Dispatcher
from relight.native.dispatch.engine import Engine
from relight.native.entry_protocol import MISS, Entry, site_of
from relight.tensor.composite import Composite
from relight.tensor.core import UNMARKED, Array, Marks, Storage, Tensor
from relight.tensor.dtypes import BY_NAME
from relight.tensor.interop import Exchange
from relight.tensor.modes import HAS_TORCH_CALLER
from relight.types.structural import Type, is_ordinary

_PLAIN = frozenset((type(None), bool, int, float, str))
# An array and the torch tensor on its memory, by the id of either.
_Known = dict[int, tuple[Array, Any]]


# The caller's tensors that a model has made to require grad. To set that on the tensor itself would
# have the caller's own code track gradients, which no result could pass back.
_MARKED = WeakIdKeyDictionary()


class TorchTensors:
    """Those of one call. A tensor that the program gives back is the caller's own again."""

    def __init__(self) -> None:
        self._taken: dict[Tensor, tuple[Array, Any, Marks]] = {}
        self._given: dict[Tensor, Any] = {}
        self._bases: dict[Storage, Any] = {}

    def take(self, tensor: Tensor, original: Any) -> None:
        """`tensor` is on the memory of `original`, and gets its marks."""
        if tensor not in self._taken:
            tensor.storage.is_resizable = True
            tensor.storage.bytes_before = original.storage_offset() * tensor.dtype.size
            if _is_marked(original):
                tensor.marks = self._marks_of(original)
            self.note(tensor, original, tensor.marks)

    def note(self, tensor: Tensor, original: Any, marks: Marks) -> None:
        self._taken[tensor] = tensor.array, original, marks
        self._bases[tensor.storage] = original
        count_writes(tensor.storage, original)

    def _marks_of(self, original: Any) -> Marks:
        if gradient := grad_of(original):
            self.note(gradient, original.grad, UNMARKED)
        requires_grad = original.requires_grad or original in _MARKED
        return Marks(requires_grad, is_leaf=original.is_leaf, grad=gradient)

    def give(self, tensor: Tensor) -> Any:
        if taken := self._taken.get(tensor):
            array, original, marks = taken
            if array is not tensor.array:
                # The program has reshaped or resized its argument in place.
                original.data = shared(tensor, self._bases.get(tensor.storage))
                self._taken[tensor] = tensor.array, original, marks
            return original
        if isinstance(tensor, Composite) and tensor not in self._given:
            self._given[tensor] = composite_to_torch(tensor, self.give)
        if tensor not in self._given:
            given = self._given[tensor] = shared(tensor, self._bases.get(tensor.storage))
            if tensor.lineage is None:
                self._bases.setdefault(tensor.storage, given)
        return self._given[tensor]

    def give_marks(self) -> None:
        """Lets the caller's tensors keep what the call has left on them."""
        for tensor, (_, original, before) in list(self._taken.items()):
            after = tensor.marks
            if after.grad is not before.grad:
                original.grad = after.grad and self.give(after.grad)
            if after.requires_grad and not before.requires_grad:
                _MARKED[original] = True
            elif before.requires_grad and not after.requires_grad:
                _MARKED.pop(original, None)

    def dispatcher(self, engine: Engine, plain: Dispatcher) -> Dispatcher:
        """The one to call, which is another inside the caller's own autocast block."""
        if not torch.is_autocast_enabled("cpu"):
            return plain
        from relight.passes.autocast import under_autocast

        dtype = BY_NAME[dtype_name(torch.get_autocast_dtype("cpu"))]
        return engine.dispatcher(under_autocast(plain.function, dtype.code), plain.receiver)

    def finish(self, shortcut: Shortcut | None, *options: Any) -> Shortcut:
        """Gives the shortcut for later calls."""
        for tensor in list(self._taken):
            self.give(tensor)
        self.give_marks()
        return shortcut or Shortcut(*options)


def _is_marked(tensor: Any) -> bool:
    return tensor.requires_grad or tensor.grad is not None or (bool(_MARKED) and tensor in _MARKED)


class Shortcut:
    """Takes a steady call's torch tensors straight to its plan, as arrays.

    With `copies_containers`, also those in lists and dicts.
    """

    def __init__(self, entries: Iterable[Entry], result: Type, copies_containers: bool) -> None:
        self._entries = entries
        self._copies_containers = copies_containers
        self._is_open = is_ordinary(result)

    def call(self, args: tuple[Any, ...]) -> Any:
        """Gives `MISS` for anything unusual."""
        # The public query takes several times as long.
        if not self._is_open or torch._C._is_any_autocast_enabled():
            return MISS
        known: _Known = {}
        try:
            arrays = _lowered(args, known, self._copies_containers)
        except (RuntimeError, TypeError) as error:  # PyTorch has no plain array for it.
            raise_if_from_handler(error)
            return MISS
        if known and forward_ad._current_level < 0:
            exchange = Exchange()
            for entry in self._entries:
                site = site_of(entry)
                if site.writes_arguments:
                    # Autograd would not hear of a write to an array.
                    self._is_open = False
                    break
                if not site.sees_marks:
                    result = entry(arrays, exchange)
                elif any(_is_marked(tensor) for _, tensor in known.values()):
                    break
                else:
                    result = contextvars.copy_context().run(_from_torch, entry, arrays, exchange)
                if result is MISS:
                    continue
                if type(result) is np.ndarray and not exchange.taken:
                    return to_tensor(result)
                return self._give(result, known, exchange)
        return MISS

    def _give(self, result: Any, known: _Known, exchange: Exchange) -> Any:
        tensors = TorchTensors()
        for array, tensor in exchange.taken:
            if held := known.get(id(array)):
                tensors.note(tensor, held[1], UNMARKED)
        result = _raised(result, known, tensors, self._copies_containers)
        tensors.give_marks()
        return result


def _from_torch(entry: Entry, arrays: tuple[Any, ...], exchange: Exchange) -> Any:
    HAS_TORCH_CALLER.set(True)
    return entry(arrays, exchange)


def _lowered(items: Iterable[Any], known: _Known, in_lists: bool) -> tuple[Any, ...]:
    lowered = []
    for item in items:
        class_ = type(item)
        if class_ is torch.Tensor or class_ is torch.nn.Parameter:
            # Plans tell arguments that are one tensor by their being one array.
            if (held := known.get(id(item))) is None:
                array = item.numpy()
                held = known[id(item)] = known[id(array)] = array, item
            item = held[0]
        elif class_ is tuple:
            item = _lowered(item, known, in_lists)
        elif in_lists and class_ is list and not _PLAIN.issuperset(map(type, item)):
            item = list(_lowered(item, known, True))
        elif in_lists and class_ is dict:
            item = dict(zip(item, _lowered(item.values(), known, True)))
        lowered.append(item)
    return tuple(lowered)


def _raised(value: Any, known: _Known, tensors: TorchTensors, copies: bool) -> Any:
    if type(value) is np.ndarray:
        if (held := known.get(id(value))) is None:
            held = known[id(value)] = value, to_tensor(value)
        return held[1]
    if type(value) is Tensor or isinstance(value, Composite):
        return tensors.give(value)
    if type(value) is tuple:
        return tuple([_raised(item, known, tensors, copies) for item in value])
    # A script may give back the caller's own container of numbers, which must stay that one.
    if type(value) is list and (copies or not _PLAIN.issuperset(map(type, value))):
        return [_raised(item, known, tensors, copies) for item in value]
    if type(value) is dict and (copies or not _PLAIN.issuperset(map(type, value.values()))):
        return {key: _raised(item, known, tensors, copies) for key, item in value.items()}
    return value
