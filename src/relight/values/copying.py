"""Deep and shallow copies."""

from __future__ import annotations

import re
from typing import Any

from relight.errors import an, program_error
from relight.tensor.composite import Composite
from relight.tensor.core import Storage, Tensor
from relight.values.capsules import CustomClass, PackedClass
from relight.values.futures import Future
from relight.values.objects import UNINITIALIZED, Object, new_object
from relight.values.traversal import ATOMS, fix_weights, reachable

# The state methods of PyTorch's quantized layers only unpack the weights and pack them again.
_QUANTIZED_LAYER = re.compile(r"__torch__\.torch\.(ao\.)?nn\.(intrinsic\.)?quantized\.")


def shallow_copy(value: Any) -> Any:
    """A new object or container that holds the same values."""
    if isinstance(value, Object):
        result = new_object(value.type)
        result.slots[:] = value.slots
        return result
    return value.copy() if isinstance(value, (list, dict, set)) else value


def deep_copy(value: Any) -> Any:
    return Copier().copy(value)


class Copier:
    """Makes deep copies. What the values given to one copier share, their copies share too.

    Without `uses_state_methods`, `__getstate__` and `__setstate__` serve custom instances alone.
    With `shares_weights`, the copy is of the original's family: it shares the memory of each weight
    until either writes to that, and it may use the same plans.
    """

    def __init__(self, uses_state_methods: bool = True, shares_weights: bool = False) -> None:
        self._shares_weights = shares_weights
        self._uses_state_methods = uses_state_methods
        # Each original is kept, since a state from `__getstate__` would otherwise give up its id.
        self._originals: list[Any] = []
        self._copies: dict[int, Any] = {}

    def copy(self, value: Any) -> Any:
        if type(value) in ATOMS:
            return value
        if (known := self._copies.get(id(value))) is not None:
            return known
        self._originals.append(value)
        if isinstance(value, Object):
            return self._object(value)
        if isinstance(value, Composite):
            return self._note(value, value.with_parts(map(self.copy, value.parts)))
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, (tuple, set, frozenset)):
            return self._note(value, type(value)(map(self.copy, value)))
        # What can be part of a cycle is noted before it is filled.
        if isinstance(value, list):
            items = self._note(value, [])
            items += map(self.copy, value)
            return items
        if isinstance(value, dict):
            entries = self._note(value, type(value)())
            entries.update((self.copy(key), self.copy(item)) for key, item in value.items())
            return entries
        if isinstance(value, Future):
            raise program_error(TypeError, f"{an(value.type)} cannot be copied")
        return value

    def _note(self, original: Any, copy: Any) -> Any:
        """A tuple in a cycle is copied twice, and the first copy stands."""
        return self._copies.setdefault(id(original), copy)

    def _tensor(self, original: Tensor) -> Tensor:
        """The whole storage is copied, so that views of it stay views of one another."""
        storage, marks = original.storage, original.marks
        if (copied := self._copies.get(id(storage))) is None:
            copied = (
                storage.sharing_copy() if self._shares_weights else Storage(storage.data.copy())
            )
            self._originals.append(storage)
            self._copies[id(storage)] = copied
        result = Tensor(copied, original.dtype, original.sizes, original.strides, original.offset)
        self._copies[id(original)] = result
        if not self._shares_weights and storage.is_fixed:
            result.fix()
        result.marks = marks._replace(grad=self.copy(marks.grad)) if marks.grad else marks
        return result

    def _object(self, original: Object) -> Object:
        class_ = original.type
        result = original.new_relative() if self._shares_weights else shallow_copy(original)
        self._copies[id(original)] = result
        if "__getstate__" in class_.methods or isinstance(class_, CustomClass):
            if isinstance(class_, PackedClass) or self._restore(result, original):
                return result
        slots = result.slots
        for slot, value in enumerate(slots):
            if type(value) not in ATOMS:
                slots[slot] = self.copy(value)
        return result

    def _restore(self, result: Object, original: Object) -> bool:
        """Fills `result` through the class's state methods, if those are to be used."""
        class_ = original.type
        if self._shares_weights and _QUANTIZED_LAYER.match(class_.name):
            return False
        save, restore = map(class_.methods.get, ("__getstate__", "__setstate__"))
        if save and restore and (self._uses_state_methods or isinstance(class_, CustomClass)):
            result.slots[:] = [UNINITIALIZED] * len(result.slots)
            restore.run(result, self.copy(save.run(original)))
            if self._shares_weights:
                fix_weights(result)
            return True
        if isinstance(class_, CustomClass):
            raise program_error(
                TypeError,
                f"{an(class_.registered_name)} can be copied only if its class defines both "
                "`__getstate__` and `__setstate__`",
            )
        return False


def replace_capsules(root: Any) -> None:
    """Puts copies in the place of the custom instances under `root`, for calls that must not last.

    A `Checkpoint` cannot see inside an instance, but it does put the original back.
    """
    copier = Copier()
    holders = [v for v in reachable(root) if isinstance(v, Object) and type(v.type) is CustomClass]
    for holder, copy in zip(holders, copier.copy(holders)):
        assert isinstance(holder.type, CustomClass)
        holder.type.fill(holder, holder.type.unwrap(copy))
