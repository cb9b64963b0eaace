"""Calls whose tensors are PyTorch's, in and out."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from relight.bridge.values import to_tensor
from relight.native.dispatch import MISS, WRITES_ARGUMENTS, Entry
from relight.tensor.core import Array, Tensor
from relight.tensor.interop import to_numpy
from relight.types.structural import Type, is_ordinary

_PLAIN = frozenset((type(None), bool, int, float, str))
# An array and the torch tensor on its memory, by the id of either.
_Known = dict[int, tuple[Array, Any]]


class TorchTensors:
    """Those of one call. A tensor that the program gives back is the caller's own again."""

    def __init__(self) -> None:
        self._taken: dict[Tensor, tuple[Array, Any]] = {}
        self._given: dict[Tensor, Any] = {}

    def note(self, tensor: Tensor, original: Any) -> None:
        self._taken[tensor] = tensor.array, original

    def give(self, tensor: Tensor) -> Any:
        array, original = self._taken.get(tensor, (None, None))
        if tensor not in self._given:
            is_unchanged = array is tensor.array
            self._given[tensor] = original if is_unchanged else to_tensor(to_numpy(tensor))
        return self._given[tensor]

    def finish(self, shortcut: Shortcut | None, *options: Any) -> Shortcut:
        """Tells autograd of writes, since it may have saved the old values.

        Gives the shortcut for later calls.
        """
        for tensor, (_, original) in self._taken.items():
            if tensor.storage.is_written:
                torch.autograd.graph.increment_version(original)
        return shortcut or Shortcut(*options)


class Shortcut:
    """Takes a steady call's torch tensors straight to its plan, as arrays.

    With `copies_containers`, also those in lists and dicts.
    """

    def __init__(self, entries: Iterable[Entry], result: Type, copies_containers: bool) -> None:
        self._entries = entries
        self._copies_containers = copies_containers
        self._is_open = is_ordinary(result)

    def call(self, args: tuple[Any, ...], export: Callable[[Any], Any]) -> Any:
        """Gives `MISS` for anything unusual."""
        if not self._is_open:
            return MISS
        known: _Known = {}
        try:
            arrays = _lowered(args, known, self._copies_containers)
        except (RuntimeError, TypeError):  # PyTorch has no plain array for it.
            return MISS
        if known and forward_ad._current_level < 0:
            for entry in self._entries:
                if hasattr(entry, WRITES_ARGUMENTS):
                    # Autograd would not hear of a write to an array.
                    self._is_open = False
                    break
                result = entry(arrays, export)
                if result is not MISS:
                    return _raised(result, known)
        return MISS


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


def _raised(value: Any, known: _Known) -> Any:
    if type(value) is np.ndarray:
        if (held := known.get(id(value))) is None:
            held = known[id(value)] = value, to_tensor(value)
        return held[1]
    if type(value) is tuple:
        return tuple([_raised(item, known) for item in value])
    # A script may give back the caller's own container of numbers, which must stay that one.
    if type(value) is list and not _PLAIN.issuperset(map(type, value)):
        return [_raised(item, known) for item in value]
    if type(value) is dict and not _PLAIN.issuperset(map(type, value.values())):
        return {key: _raised(item, known) for key, item in value.items()}
    return value
