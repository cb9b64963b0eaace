"""Types that Python source has and archives lack."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relight.types.structural import INT, Atom, Compound, NamedTupleType, Type


class OpaqueType(Type):
    """Its values are the instances of one Python class."""

    python_class: type

    def __init__(self, python_class: type, name: str = "") -> None:
        self.python_class = python_class
        self._name = name or python_class.__name__

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.python_class is self.python_class

    def __hash__(self) -> int:
        return hash(self.python_class)

    def __str__(self) -> str:
        return self._name


class ExceptionType(OpaqueType):
    """The one kind of class type that also holds the instances of subclasses."""

    python_class: type[BaseException]


class StaticType(Type):
    """The type of one function, class or module, which is so known at compile time."""

    def __init__(self, value: Any, name: str) -> None:
        self.value = value
        self._name = name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StaticType) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)

    def __str__(self) -> str:
        return self._name


RANGE = OpaqueType(range)
SLICE = OpaqueType(slice)
# The class of an exception, which is known only when it is caught.
CLASS = OpaqueType(type)
# What `tolist` gives: a number, or a list of these, as the tensor's rank will have it.
NESTED = Atom("NestedList")
# A field of a named tuple that holds its own kind. The frontend keeps its real type aside.
HIDDEN = Atom("Hidden")


class SetType(Compound):
    head = "Set"
    python_class: type = set


class FrozenSetType(Compound):
    head = "FrozenSet"
    python_class = frozenset


class IteratorType(Compound):
    head = "Iterator"


class RRefType(Compound):
    """A reference to a value on a cluster."""

    head = "RRef"


class ViewType(Compound):
    """A live view of a dict. Its one part is the type of what it yields."""


class KeysType(ViewType):
    head = "KeysView"
    python_class: type = type({}.keys())


class ValuesType(ViewType):
    head = "ValuesView"
    python_class: type = type({}.values())


class ItemsType(ViewType):
    head = "ItemsView"
    python_class: type = type({}.items())


class VarTupleType(Compound):
    """A tuple of any length."""

    head = "Tuple"

    def schema_text(self) -> str:
        return f"({self.parts[0].schema_text()}, ...)"

    def __str__(self) -> str:
        return f"Tuple[{self.parts[0]}, ...]"


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class SizeType(VarTupleType):
    python_class = Size

    def schema_text(self) -> str:
        return "Size"

    __str__ = schema_text


SIZE = SizeType(INT)


class RecordType(NamedTupleType):
    """A named tuple whose values have a class of their own, so that a union can tell them apart.

    `python_class` makes one from a plain tuple. `meaning` is what the frontend knows of it.
    """

    python_class: type

    def __init__(
        self, python_class: type, fields: Sequence[str], parts: Sequence[Type], meaning: Any
    ) -> None:
        super().__init__(python_class.__name__, fields, parts)
        self.python_class = python_class
        self.meaning = meaning

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return RecordType(self.python_class, self.fields, parts, self.meaning)

    def __eq__(self, other: object) -> bool:
        is_same = isinstance(other, RecordType) and other.python_class is self.python_class
        return is_same and super().__eq__(other)

    __hash__ = Compound.__hash__
