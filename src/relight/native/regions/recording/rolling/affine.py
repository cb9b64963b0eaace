"""Ints that change by the same amount in each trip of a loop, such as its index.

A comparison gives its answer for the first trip, and cuts the trips short before it would change.
So what is recorded holds for all the trips that are left, and the rest are recorded anew.
"""

from __future__ import annotations

from typing import Any, NoReturn

from relight.native.regions.operands import constant
from relight.native.regions.recording.tracer import TracedStorage
from relight.tensor.core import Number
from relight.tensor.dtypes import INT64
from relight.tensor.primitive import UntraceableError

# Within these limits, no value overflows.
MOST_TRIPS = 1 << 31
_LARGEST_STEP, _LARGEST_FIRST = 1 << 28, 1 << 60


class NotAffineError(UntraceableError):
    """The result does not change by the same amount in each trip."""


class Trips:
    """The trips for which one recording of a body stands. `depth` is 1 for an outermost loop."""

    def __init__(self, count: int, depth: int) -> None:
        self.count = count
        self.depth = depth


# The step for each loop, innermost first.
Movement = tuple[tuple[Trips, int], ...]


class Affine:
    """`first`, plus for each loop its step times the number of its trip."""

    __slots__ = ("first", "movement")

    def __init__(self, first: int, movement: Movement) -> None:
        self.first = first
        self.movement = movement

    def __add__(self, other: Any) -> Any:
        steps = dict(self.movement)
        for trips, step in movement_of(other):
            steps[trips] = steps.get(trips, 0) + step
        inner_first = sorted(steps.items(), key=lambda pair: -pair[0].depth)
        return affine(self.first + first_of(other), tuple(inner_first))

    def __mul__(self, other: Any) -> Any:
        if type(other) is Affine:
            _refuse()
        return affine(self.first * other, tuple((t, step * other) for t, step in self.movement))

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, other: Any) -> Any:
        if type(other) is Affine or any(step % other for _, step in self.movement):
            _refuse()
        return affine(self.first // other, tuple((t, step // other) for t, step in self.movement))

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __rfloordiv__(self, other: Any) -> Any:
        _refuse()

    __rmod__ = __rfloordiv__

    def __pos__(self) -> Any:
        return self

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __lt__(self, other: Any) -> bool:
        return _stays_negative(self - other)

    def __gt__(self, other: Any) -> bool:
        return _stays_negative(other - self)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __eq__(self, other: object) -> bool:
        return not (self < other or self > other)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        _refuse()


def _refuse() -> NoReturn:
    raise NotAffineError("it needs the very value of its index")


def affine(first: int, movement: Movement) -> Any:
    """A plain int if it does not move."""
    movement = tuple(pair for pair in movement if pair[1])
    return Affine(first, movement) if movement else first


def first_of(value: Any) -> int:
    return value.first if type(value) is Affine else value


def movement_of(value: Any) -> Movement:
    return value.movement if type(value) is Affine else ()


def separated(value: Any, trips: Trips) -> tuple[Any, int]:
    """The value in the first of these trips, which an outer loop may still move, and its step."""
    steps = dict(movement_of(value))
    step = steps.pop(trips, 0)
    return affine(first_of(value), tuple(steps.items())), step


def _stays_negative(value: Any) -> bool:
    is_negative = first_of(value) < 0
    margin = -1 - value if is_negative else value
    room = first_of(margin)
    for trips, step in movement_of(margin):
        if step < 0:
            trips.count = min(trips.count, room // -step + 1)
            room += step * (trips.count - 1)
    return is_negative


# A storage whose element at each offset is that offset, so an index is a moving view like others.
INTEGERS = TracedStorage(constant(0, INT64), ())


def as_program_value(value: Any) -> Any:
    """The program sees an `Affine` as a changing number."""
    if type(value) is not Affine:
        return value
    if abs(value.first) > _LARGEST_FIRST or any(abs(s) > _LARGEST_STEP for _, s in value.movement):
        raise UntraceableError("its index may overflow")
    return Number(INTEGERS, INT64, (), (), value)  # type: ignore[arg-type]


def is_index(value: Any) -> bool:
    return type(value) is Number and value.storage is INTEGERS


def as_affine(value: Any) -> Any:
    return value.offset if is_index(value) else value


def is_whole(value: Any) -> bool:
    """Whether it is an int or an `Affine`."""
    return isinstance(value, (int, Affine)) and not isinstance(value, bool)
