"""The unrolled parts of a Fourier transform, which routines call: butterflies and transposes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from relight.native.llvm.builder import Ty, Val
from relight.native.routines.kinds import PointerTo
from relight.native.routines.values import Builtin, Caller, Typed


class _Complex(NamedTuple):
    real: Val
    imaginary: Val

    def plus(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imaginary + other.imaginary)

    def minus(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imaginary - other.imaginary)

    def plus_multiple(self, other: _Complex, factor: float) -> _Complex:
        return _Complex(*(b.intrinsic("fmuladd", factor, a) for a, b in zip(self, other)))

    def times(self, other: _Complex) -> _Complex:
        (a, b), (c, d) = self, other
        return _Complex(a.intrinsic("fmuladd", c, -(b * d)), a.intrinsic("fmuladd", d, b * c))

    def turned(self) -> _Complex:
        """Times -1j."""
        return _Complex(self.imaginary, -self.real)


def _transformed(x: Sequence[_Complex]) -> list[_Complex]:
    """For 2, 4 or an odd number of points."""
    count = len(x)
    if count == 2:
        return [x[0].plus(x[1]), x[0].minus(x[1])]
    if count == 4:
        (a, b), (c, d) = _transformed(x[::2]), _transformed(x[1::2])
        return [a.plus(c), b.plus(d.turned()), a.minus(c), b.minus(d.turned())]
    # Points that mirror each other share their cosines, and have opposite sines.
    half = range(1, count // 2 + 1)
    sums, differences = [x[k].plus(x[-k]) for k in half], [x[k].minus(x[-k]) for k in half]
    y = [x[0]] * count
    for j in half:
        angles = [2 * math.pi * j * k / count for k in half]
        even, odd = x[0], _Complex(*(part * math.sin(angles[0]) for part in differences[0]))
        for term, angle in zip(sums, angles):
            even = even.plus_multiple(term, math.cos(angle))
        for term, angle in zip(differences[1:], angles[1:]):
            odd = odd.plus_multiple(term, math.sin(angle))
        y[0], y[j], y[-j] = (
            y[0].plus(sums[j - 1]),
            even.plus(odd.turned()),
            even.minus(odd.turned()),
        )
    return y


def _pointee(pointer: Typed) -> Ty:
    assert isinstance(pointer.kind, PointerTo)
    return pointer.kind.element.stored


def _butterfly(caller: Caller, radix: int, *args: Typed) -> None:
    """Transforms points that lie `apart`, and stores point `j` times the root at `j * step`."""
    target, run, source, apart, gap, roots, step = (arg.val for arg in args)
    vector = _pointee(args[0])
    number = Ty(vector.scalar)

    def twiddle(j: int) -> _Complex:
        parts = (roots.at(number, step * j + part).load(number) for part in range(2))
        return _Complex(*(part.splat(vector.lanes) if vector.lanes else part for part in parts))

    places = [source.at(vector, apart * k) for k in range(radix)]
    points = [_Complex(at.load(vector), at.at(vector, gap).load(vector)) for at in places]
    for j, point in enumerate(_transformed(points)):
        real, imaginary = point.times(twiddle(j)) if j else point
        place = target.at(vector, run * j)
        place.store(real)
        place.at(vector, gap).store(imaginary)


def _exchanged(vectors: Sequence[Val], grain: int) -> Sequence[Val]:
    """Transposes each square across these vectors, whose items are runs of `grain` lanes."""
    half, lanes = len(vectors) // 2, vectors[0].type.lanes

    def source(lane: int, first_item: int) -> int:
        item = lane // grain % len(vectors)
        return lane + (first_item + item // 2 - item) * grain + item % 2 * lanes

    for _ in range(half.bit_length()):
        vectors = [
            first.shuffled(second, [source(lane, start) for lane in range(lanes)])
            for first, second in zip(vectors, vectors[half:])
            for start in (0, half)
        ]
    return vectors


def _transpose(caller: Caller, lanes: int, stores: bool, *args: Typed) -> None:
    """Moves a square between lines, and vectors that start at `first` and `second` in turn."""
    lines, pitch, last_row, first, second, advance = (arg.val for arg in args)
    number, half = _pointee(args[0]), lanes // 2
    rows = [lines.at(number, last_row.intrinsic("smin", row) * pitch) for row in range(lanes)]
    columns = [start.at(number, advance * k) for k in range(half) for start in (first, second)]
    sources, targets = (columns, rows) if stores else (rows, columns)
    vectors = [place.load(Ty(number.scalar, lanes)) for place in sources]
    # First within each 128 bits, where shuffles are cheapest, and then by whole such blocks.
    block = 4 if number.scalar == "float" else 2
    squares = [_exchanged(vectors[k : k + block], 1) for k in range(0, lanes, block)]
    columns_by_place = [_exchanged(each, block) for each in zip(*squares)]
    vectors = [vector for each in zip(*columns_by_place) for vector in each]
    for place, vector in zip(targets, vectors):
        place.store(vector)


butterfly: Any = Builtin(_butterfly)
transpose: Any = Builtin(_transpose)
