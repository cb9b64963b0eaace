"""Custom classes: Python classes whose instances archive code can hold but not look into."""

from __future__ import annotations

import weakref
from typing import Any

from relight.errors import an, runtime_error
from relight.types.nominal import ClassType
from relight.types.structural import CAPSULE
from relight.values.objects import UNINITIALIZED, Object

# What saved code puts before `namespace.Name`.
CLASS_PREFIX = "__torch__.torch.classes."


class Capsule:
    """Hides a Python object from every walk over values, even if it is a list or a tuple."""

    __slots__ = ("instance",)

    def __init__(self, instance: Any) -> None:
        self.instance = instance


class CustomClass(ClassType):
    """Its objects have one slot, for a capsule. The slot has no name, so no code can reach it."""

    def __init__(self, registered_name: str, python_type: type) -> None:
        super().__init__(CLASS_PREFIX + registered_name.replace("::", "."))
        self.registered_name = registered_name
        self.python_type = python_type
        self.slot_types.append(CAPSULE)
        # By the id of the instance, so that `is` means the same in Python and in the model.
        self._holders: weakref.WeakValueDictionary[int, Object] = weakref.WeakValueDictionary()

    def fill(self, holder: Object, instance: Any) -> Object:
        holder.set(0, Capsule(instance))
        self._holders[id(instance)] = holder
        return holder

    def wrap(self, instance: Any) -> Object:
        holder = self._holders.get(id(instance))
        # The holder may have been emptied or filled again since, and the id reused.
        if holder and holder.slots[0] is not UNINITIALIZED and self.unwrap(holder) is instance:
            return holder
        return self.fill(Object(self), instance)

    def unwrap(self, holder: Object) -> Any:
        if holder.slots[0] is UNINITIALIZED:
            raise runtime_error(f"{an(self.registered_name)} is used before it is initialised")
        return holder.slots[0].instance


class PackedClass(CustomClass):
    """One of PyTorch's own classes of packed weights. Nothing changes an instance.

    So copies share its capsule, and a plan takes its weights for constants.
    """


# By their names in saved code.
PACKED_CLASSES: dict[str, PackedClass] = {}
