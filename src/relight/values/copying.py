"""Deep and shallow copies."""

from __future__ import annotations

from typing import Any

from relight.errors import an, program_error
from relight.tensor.core import Storage, Tensor
from relight.values.capsules import CustomClass, PackedClass
from relight.values.futures import Future
from relight.values.objects import Object, new_object
from relight.values.traversal import reachable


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
    """

    def __init__(self, uses_state_methods: bool = True) -> None:
        self._uses_state_methods = uses_state_methods
        # Each original is kept, since a state from `__getstate__` would otherwise give up its id.
        self._copies: dict[int, tuple[Any, Any]] = {}

    def copy(self, value: Any) -> Any:
        if known := self._copies.get(id(value)):
            return known[1]
        if isinstance(value, Tensor):
            # The whole storage is copied, so that views of it stay views of one another.
            layout = value.dtype, value.sizes, value.strides, value.offset
            tensor = Tensor(self.copy(value.storage), *layout)
            self._note(value, tensor).mark(value.marks._replace(grad=self.copy(value.marks.grad)))
            return tensor
        if isinstance(value, Storage):
            storage = Storage(value.data.copy())
            if value.is_fixed:
                storage.fix()
            return self._note(value, storage)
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
        if isinstance(value, Object) and isinstance(value.type, PackedClass):
            return self._note(value, shallow_copy(value))
        if isinstance(value, Object):
            return self._fill(self._note(value, new_object(value.type)), value)
        if isinstance(value, Future):
            raise program_error(TypeError, f"{an(value.type)} cannot be copied")
        return value

    def _note(self, original: Any, copy: Any) -> Any:
        """A tuple in a cycle is copied twice, and the first copy stands."""
        return self._copies.setdefault(id(original), (original, copy))[1]

    def _fill(self, result: Object, original: Object) -> Object:
        class_ = original.type
        save, restore = map(class_.methods.get, ("__getstate__", "__setstate__"))
        if save and restore and (self._uses_state_methods or isinstance(class_, CustomClass)):
            restore.run(result, self.copy(save.run(original)))
        elif isinstance(class_, CustomClass):
            raise program_error(
                TypeError,
                f"{an(class_.registered_name)} can be copied only if its class defines both "
                "`__getstate__` and `__setstate__`",
            )
        else:
            result.slots[:] = map(self.copy, original.slots)
        return result


def replace_capsules(root: Any) -> None:
    """Puts copies in the place of the custom instances under `root`, for calls that must not last.

    A `Checkpoint` cannot see inside an instance, but it does put the original back.
    """
    copier = Copier()
    holders = [v for v in reachable(root) if isinstance(v, Object) and type(v.type) is CustomClass]
    for holder, copy in zip(holders, copier.copy(holders)):
        assert isinstance(holder.type, CustomClass)
        holder.type.fill(holder, holder.type.unwrap(copy))
