"""The types of a routine's values: how each is held in a register, and laid out in memory."""

from __future__ import annotations

import collections.abc
import functools
import types
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from relight.native.llvm.builder import F64, I1, I8, I64, PTR, VOID, Ty, Val

T = TypeVar("T")


class RoutineError(Exception):
    """A routine uses something outside the language. This is a bug in relight."""


class Pointer(Generic[T]):
    """The address of the first of some consecutive values. Nothing checks an index."""

    if typing.TYPE_CHECKING:

        def __getitem__(self, index: int) -> T: ...
        def __setitem__(self, index: int, value: T) -> None: ...
        def __add__(self, count: int) -> Pointer[T]: ...
        def __sub__(self, count: int) -> Pointer[T]: ...


class Struct:
    """A subclass declares a record in memory, laid out as in C. A value of it is its address.

    The fields of a base class come first.
    """


@dataclass(frozen=True)
class Inline:
    """`Annotated[Pointer[T], Inline(n)]` is a field of `n` values. With 0, they follow the rest."""

    count: int = 0


class Kind:
    """Equal kinds compare equal. `stored` is its type in memory and in a function's signature."""

    @property
    def stored(self) -> Ty:
        raise NotImplementedError

    @property
    def size(self) -> int:
        return 8

    @property
    def alignment(self) -> int:
        return self.size

    @property
    def widened(self) -> Kind:
        """The kind of what a load gives."""
        return self

    def widen(self, value: Val) -> Val:
        return value

    def narrow(self, value: Val) -> Val:
        return value

    def load(self, address: Val) -> Val:
        return self.widen(address.load(self.stored))

    def store(self, address: Val, value: Val) -> None:
        address.store(self.narrow(value))


@dataclass(frozen=True)
class Void(Kind):
    @property
    def stored(self) -> Ty:
        return VOID


@dataclass(frozen=True)
class Boolean(Kind):
    @property
    def stored(self) -> Ty:
        return I1

    @property
    def size(self) -> int:
        return 1

    def load(self, address: Val) -> Val:
        return address.load(I8).differs(0)

    def store(self, address: Val, value: Val) -> None:
        address.store(value.cast("zext", "i8"))


@dataclass(frozen=True)
class Integer(Kind):
    """In a register, every integer has 64 bits."""

    bits: int
    is_signed: bool = True

    @property
    def stored(self) -> Ty:
        return Ty(f"i{self.bits}")

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def widened(self) -> Kind:
        return INT

    def widen(self, value: Val) -> Val:
        return value if self.bits == 64 else value.cast("sext" if self.is_signed else "zext", "i64")

    def narrow(self, value: Val) -> Val:
        return value if self.bits == 64 else value.cast("trunc", self.stored.scalar)


@dataclass(frozen=True)
class Real(Kind):
    bits: int

    @property
    def stored(self) -> Ty:
        return F64 if self.bits == 64 else Ty("float")

    @property
    def size(self) -> int:
        return self.bits // 8


@dataclass(frozen=True)
class Vector(Real):
    """Floats side by side. It has arithmetic, in which a lone number goes to every lane."""

    lanes: int

    @property
    def stored(self) -> Ty:
        return Ty(super().stored.scalar, self.lanes)

    @property
    def size(self) -> int:
        return super().size * self.lanes


class Reference(Kind):
    @property
    def stored(self) -> Ty:
        return PTR


@dataclass(frozen=True)
class PointerTo(Reference):
    element: Kind


@dataclass(frozen=True)
class StructPointer(Reference):
    struct: type


@dataclass(frozen=True)
class FunctionPointer(Reference):
    parameters: tuple[Kind, ...]
    result: Kind


@dataclass(frozen=True)
class Record(Kind):
    """A tuple, which is passed by value. A `NamedTuple` has `names`."""

    parts: tuple[Kind, ...]
    names: tuple[str, ...] = ()

    @property
    def stored(self) -> Ty:
        return Ty(f"{{{', '.join(str(part.widened.stored) for part in self.parts)}}}")

    @property
    def size(self) -> int:
        return _laid_out([(part, 1) for part in self.parts])[1]

    @property
    def alignment(self) -> int:
        return max(part.alignment for part in self.parts)

    def pack(self, values: Sequence[Val]) -> Val:
        packed = Val(values[0].function, self.stored, "poison")
        for number, value in enumerate(values):
            packed = packed.function.emit(self.stored, f"insertvalue {packed}, {value}, {number}")
        return packed

    def unpack(self, value: Val) -> list[Val]:
        return [
            value.function.emit(part.widened.stored, f"extractvalue {value}, {number}")
            for number, part in enumerate(self.parts)
        ]

    def _places(self, address: Val) -> list[Val]:
        offsets, _ = _laid_out([(part, 1) for part in self.parts])
        return [address.at(I8, offset) for offset in offsets]

    def load(self, address: Val) -> Val:
        return self.pack([part.load(at) for part, at in zip(self.parts, self._places(address))])

    def store(self, address: Val, value: Val) -> None:
        for part, place, each in zip(self.parts, self._places(address), self.unpack(value)):
            part.store(place, each)


NOTHING, BOOL, INT, FLOAT = Void(), Boolean(), Integer(64), Real(64)
BYTE = Integer(8, is_signed=False)
ADDRESS = PointerTo(BYTE)
_PLAIN: dict[object, Kind] = {
    None: NOTHING,
    type(None): NOTHING,
    bool: BOOL,
    int: INT,
    float: FLOAT,
}
OF_REGISTER: dict[Ty, Kind] = {I1: BOOL, I64: INT, F64: FLOAT, Ty("float"): Real(32), PTR: ADDRESS}
Bindings = Mapping[str, Kind]


def kind_of(annotation: Any, bindings: Bindings = types.MappingProxyType({})) -> Kind:
    """`bindings` has the kind of each type variable, by its name."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, Kind):
        return annotation
    if isinstance(annotation, TypeVar):
        return bindings[annotation.__name__]
    if origin is Pointer:
        return PointerTo(kind_of(parts[0], bindings))
    if origin in (typing.Annotated, typing.Union, types.UnionType):
        return kind_of(parts[0], bindings)  # `T | None` is a `T` that may be null.
    if origin is tuple:
        return Record(tuple(kind_of(part, bindings) for part in parts))
    if origin is collections.abc.Callable:
        parameters = tuple(kind_of(part, bindings) for part in parts[0])
        return FunctionPointer(parameters, kind_of(parts[1], bindings))
    if annotation in _PLAIN:
        return _PLAIN[annotation]
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return StructPointer(annotation)
    if isinstance(annotation, type) and issubclass(annotation, tuple):
        return _named_record(annotation)
    if isinstance(annotation, type) and issubclass(annotation, int):
        return INT
    raise RoutineError(f"{annotation} is no type of a routine")


@functools.cache
def _named_record(class_: type) -> Record:
    hints = typing.get_type_hints(class_)
    return Record(tuple(map(kind_of, hints.values())), tuple(hints))


def _laid_out(runs: Sequence[tuple[Kind, int]]) -> tuple[list[int], int]:
    """The offset of each run of values, and the size of them all."""
    offsets, end = [], 0
    for kind, count in runs:
        offsets.append(end + -end % kind.alignment)
        end = offsets[-1] + kind.size * count
    return offsets, end + -end % max(kind.alignment for kind, _ in runs)


class Field(typing.NamedTuple):
    offset: int
    # For an inline field, that of its elements.
    kind: Kind
    is_inline: bool


class Layout(typing.NamedTuple):
    fields: dict[str, Field]
    size: int


@functools.cache
def layout_of(struct: type) -> Layout:
    hints = typing.get_type_hints(struct, include_extras=True)
    inlines = [getattr(hint, "__metadata__", (None,))[0] for hint in hints.values()]
    runs = []
    for hint, inline in zip(hints.values(), inlines):
        kind = kind_of(hint)
        runs.append(
            (kind.element, inline.count) if isinstance(kind, PointerTo) and inline else (kind, 1)
        )
    offsets, size = _laid_out(runs)
    fields = (
        Field(at, kind, bool(inline)) for at, (kind, _), inline in zip(offsets, runs, inlines)
    )
    return Layout(dict(zip(hints, fields)), size)
