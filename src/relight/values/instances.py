"""Instances of classes from Python source."""

from __future__ import annotations

from typing import Any

from relight.errors import an, unsupported
from relight.tensor.primitive import forbid_tracing
from relight.types.nominal import ClassType, Method
from relight.values.objects import Object

# The name of a special method, and the class of its other operand.
SpecialKey = tuple[str, type | None]


class Instance(Object):
    """Python's own dicts, sets and sorts reach its class's compiled methods through these."""

    __slots__ = ()
    type: InstanceType

    def _compare(self, name: str, other: object) -> Any:
        if not self.type.defines(name):
            return NotImplemented
        return self.special((name, type(other)), other)

    def special(self, key: SpecialKey, *args: object) -> Any:
        forbid_tracing(f"a container calls `{key[0]}` of {self.type.short_name}")
        if key not in self.type.specials:
            others = "".join(f" with {an(type(arg).__name__)}" for arg in args)
            raise unsupported(f"`{key[0]}` of {self.type.short_name}{others} inside a container")
        return self.type.specials[key].run(self, *args)

    def __eq__(self, other: object) -> Any:
        return self._compare("__eq__", other)

    def __lt__(self, other: object) -> Any:
        return self._compare("__lt__", other)

    def __le__(self, other: object) -> Any:
        return self._compare("__le__", other)

    def __gt__(self, other: object) -> Any:
        return self._compare("__gt__", other)

    def __ge__(self, other: object) -> Any:
        return self._compare("__ge__", other)

    def __hash__(self) -> int:
        if not self.type.defines("__hash__"):
            return object.__hash__(self)
        if self.type.original.__hash__ is None:
            raise TypeError(f"unhashable type: '{self.type.original.__name__}'")
        result: int = self.special(("__hash__", None))
        return result


class InstanceType(ClassType):
    """Holds the instances of exactly one class, and not those of its subclasses.

    `specials` has the compiled special methods that containers need.
    """

    python_class: type

    def __init__(self, original: type) -> None:
        super().__init__(original.__name__)
        self.original = original
        self.python_class = type(original.__name__, (Instance,), {"__slots__": ()})
        self.specials: dict[SpecialKey, Method] = {}

    def defines(self, name: str) -> bool:
        return any(name in vars(base) for base in self.original.__mro__[:-1])
