"""Values while a routine is translated. What is not a `Typed` is a constant of Python's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from relight.native.llvm.builder import I1, Function, Val
from relight.native.routines.kinds import (
    ADDRESS,
    BOOL,
    FLOAT,
    INT,
    Bindings,
    FunctionPointer,
    Integer,
    Kind,
    PointerTo,
    Real,
    Record,
    Reference,
    RoutineError,
    StructPointer,
    Vector,
)


@dataclass(frozen=True, eq=False)
class Typed:
    """A value that is known only when the code runs."""

    val: Val
    kind: Kind


@dataclass(frozen=True, eq=False)
class Place:
    """Memory that holds a value."""

    address: Val
    kind: Kind

    def load(self) -> Typed:
        return Typed(self.kind.load(self.address), self.kind.widened)

    def store(self, value: Any) -> None:
        self.kind.store(self.address, coerced(self.address.function, value, self.kind))


class Caller(Protocol):
    """The code that makes a call."""

    function: Function
    bindings: Bindings

    def decline_if(self, condition: Val) -> None: ...


class Callee:
    """What a routine can call."""

    def call(self, caller: Caller, args: Sequence[Any]) -> Any:
        raise NotImplementedError

    def pointer(self, function: Function) -> Val:
        raise RoutineError(f"{self} has no address")


class Builtin(Callee):
    """`expand` takes the caller and the arguments, and emits the code."""

    def __init__(self, expand: Callable[..., Any]) -> None:
        self._expand = expand

    def call(self, caller: Caller, args: Sequence[Any]) -> Any:
        return self._expand(caller, *args)


def is_constant(value: Any) -> bool:
    return all(map(is_constant, value)) if isinstance(value, tuple) else type(value) is not Typed


def typed(function: Function, value: Any) -> Typed:
    """`value` in a register. A bytes object or an array becomes the address of constant data."""
    if isinstance(value, Typed):
        return value
    if isinstance(value, (bool, int, float)):
        kind = BOOL if isinstance(value, bool) else INT if isinstance(value, int) else FLOAT
        return Typed(function.constant(kind.stored, value), kind)
    if isinstance(value, tuple):
        parts = [typed(function, part) for part in value]
        record = Record(tuple(part.kind for part in parts), getattr(value, "_fields", ()))
        return Typed(record.pack([part.val for part in parts]), record)
    if isinstance(value, bytes):
        return Typed(function.data(value + b"\0"), ADDRESS)
    if isinstance(value, np.ndarray):
        bits, letter = value.itemsize * 8, value.dtype.kind
        element = Real(bits) if letter == "f" else Integer(bits, letter == "i")
        return Typed(function.data(value.tobytes()), PointerTo(element))
    raise RoutineError(f"{value!r} has no type of its own; annotate the variable")


def parts_of(value: Any) -> Sequence[Any]:
    if isinstance(value, Typed) and isinstance(value.kind, Record):
        parts = zip(value.kind.unpack(value.val), value.kind.parts)
        return [Typed(val, kind.widened) for val, kind in parts]
    if not isinstance(value, tuple):
        raise RoutineError(f"{value} is no tuple")
    return value


def coerced(function: Function, value: Any, kind: Kind) -> Val:
    """`value` in a register of `kind`, where the language converts it by itself."""
    kind = kind.widened
    if isinstance(kind, Record) and getattr(value, "kind", None) != kind:
        parts = zip(parts_of(value), kind.parts, strict=True)
        return kind.pack([coerced(function, part, wanted) for part, wanted in parts])
    if value is None and isinstance(kind, Reference):
        return function.null
    if isinstance(value, Callee) and (isinstance(kind, FunctionPointer) or kind == ADDRESS):
        return value.pointer(function)
    if isinstance(value, (int, float)) and isinstance(kind, Real):
        return function.constant(kind.stored, value)
    given = typed(function, value)
    if given.kind == kind or _is_upcast(given.kind, kind):
        return given.val
    if (given.kind, kind) == (BOOL, INT) or isinstance(kind, Real):
        return converted(given, kind)
    raise RoutineError(f"{given.kind} is no {kind}")


def _is_upcast(source: Kind, target: Kind) -> bool:
    if isinstance(source, StructPointer) and isinstance(target, StructPointer):
        return issubclass(source.struct, target.struct)
    return isinstance(source, Reference) and target == ADDRESS


def converted(value: Typed, kind: Kind) -> Val:
    """As a cast in C. A float that is NaN or too large gives 0 or the nearest integer."""
    val, source, function = value.val, value.kind, value.val.function
    if source == kind or (isinstance(source, Reference) and isinstance(kind, Reference)):
        return val
    if isinstance(kind, Vector):
        return converted(value, Real(kind.bits)).splat(kind.lanes)
    if kind == BOOL:
        return truth(function, value)
    if isinstance(kind, Real) and isinstance(source, Real):
        return val.cast("fpext" if kind.bits > source.bits else "fptrunc", kind.stored.scalar)
    if isinstance(kind, Real) and source in (BOOL, INT):
        return val.cast("sitofp" if source == INT else "uitofp", kind.stored.scalar)
    if isinstance(kind, Reference) and source == INT:
        return val.cast("inttoptr", "ptr")
    if not isinstance(kind, Integer) or isinstance(source, Record):
        raise RoutineError(f"{source} does not convert to {kind}")
    if isinstance(source, Real):
        val = function.call(INT.stored, f"llvm.fptosi.sat.i64.{val.type.mangled}", val)
    elif source != INT:
        val = val.cast("zext" if source == BOOL else "ptrtoint", "i64")
    return kind.widen(kind.narrow(val))


def truth(function: Function, value: Any) -> Val:
    if not isinstance(value, Typed):
        return function.constant(I1, bool(value))
    if isinstance(value.kind, Reference):
        return value.val.differs(function.null)
    return value.val if value.kind == BOOL else value.val.differs(0)


def common_kind(function: Function, *values: Any) -> Kind:
    """What operands are converted to. A constant float takes the width of the other floats."""
    kinds = [value.kind for value in values if isinstance(value, Typed)]
    if reals := [kind for kind in kinds if isinstance(kind, Real)]:
        return max(reals, key=lambda kind: (isinstance(kind, Vector), kind.bits))
    kinds += [
        typed(function, each).kind for each in values if is_constant(each) and each is not None
    ]
    if isinstance(kinds[0], Reference):
        return next((k for k in kinds if all(_is_upcast(o, k) or o == k for o in kinds)), ADDRESS)
    return next((kind for kind in (FLOAT, INT) if kind in kinds), kinds[0])
