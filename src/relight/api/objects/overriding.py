"""Lets a model's own attributes and methods win over those that every module has."""

from __future__ import annotations

from typing import Any, TypeVar

Class = TypeVar("Class", bound=type)


class _Overridable:
    """A member that a model's own attribute or method of the same name overrides."""

    def __init__(self, name: str, member: Any) -> None:
        self._name = name
        self._member = member
        self.__doc__ = member.__doc__

    def __get__(self, module: Any, owner: type) -> Any:
        class_, name = module and module._relight_object.type, self._name
        if name == "state_dict":
            # No script overrides `state_dict`, but a customised one has a member that raises.
            if class_ and name in class_.python_members:
                return class_.python_members[name](module)
        elif class_ and name in class_.methods:
            return module._relight_method(class_.methods[name])
        elif class_ and (
            name in class_.slots
            or name in class_.constants
            or name in class_.python_members
            or f"__{name}_getter" in class_.methods
        ):
            return module.__getattr__(name)
        return self._member.__get__(module, owner)


def overridable(class_: Class) -> Class:
    """Lets a model's own names win over the public members of `class_`."""
    for name, member in list(vars(class_).items()):
        is_public = not name.startswith("_") or name in ("__len__", "__getitem__")
        if is_public and name not in ("train", "eval"):
            setattr(class_, name, _Overridable(name, member))
    return class_
