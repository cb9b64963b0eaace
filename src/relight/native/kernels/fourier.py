"""Fourier transforms of any length, as routines.

A complex signal lies in scratch memory with its imaginary parts `gap` numbers after its real ones.
Several signals lie side by side, `width` numbers for each point, so that each has a lane of a
vector. A lone signal has a width of 1, and only its later passes work on vectors.

| Length | Method |
|---|---|
| No large prime factor | Stockham's passes, which need no bit reversal |
| Any other | Bluestein's: a convolution with a chirp, by transforms of a padded length |
| Even, of a real signal | A complex transform of half the length, which is then untangled |

An inverse transform is a forward one with the two parts exchanged. The table of a length holds
complex numbers as pairs; `fill_table` lists them.
"""

from __future__ import annotations

import enum
import math
from typing import NamedTuple

from relight.native.kernels.butterflies import butterfly, transpose
from relight.native.routines.language import (
    Element,
    Other,
    Pointer,
    Static,
    as_vectors,
    convert,
    intrinsic,
    routine,
    stack,
)

# A pass of a larger radix would take longer than Bluestein's method.
_LARGEST_RADIX = 47
# The most lanes of any vector. A gap is a multiple of this.
_WIDEST = 16
# Added to a gap, so that the parts of a signal of 2**n points do not compete for cache sets.
SPARE = 5 * _WIDEST
_FINE_ROOTS = 32


class Kind(enum.IntEnum):
    FORWARD = 0
    INVERSE = 1
    FROM_REAL = 2
    TO_REAL = 3


class _Lines(NamedTuple):
    """The lines of one transform side by side, described as for `transform_lines`."""

    rows: int
    length: int
    kind: int
    padded: int
    target_part: int
    step: int
    source_part: int
    pitch: int


def complex_points(length: int, is_real: bool) -> int:
    return length // 2 if is_real and length % 2 == 0 else length


def padded_length(points: int) -> int:
    """The length of the passes: `points`, or for Bluestein's method, up to three times that."""
    rest = points
    for factor in range(2, _LARGEST_RADIX + 1):
        while rest > 1 and rest % factor == 0:
            rest //= factor
        if rest <= 1:
            return points
    unit = 1
    while 6 * unit < 2 * points:
        unit *= 2
    return max(4, (2 * points + unit - 1) // unit) * unit


# The planner calls the same two functions from Python.
_complex_points = routine(inline=True)(complex_points)
_padded_length = routine(inline=True)(padded_length)


@routine(inline=True)
def _gap(padded: int, width: int) -> int:
    """A real signal's spectrum has one point more than its passes."""
    return ((padded * width + _WIDEST - 1) & -_WIDEST) + SPARE - _WIDEST


@routine(inline=True)
def _butterflies(
    y: Pointer[Other],
    x: Pointer[Other],
    gap: int,
    groups: int,
    run: int,
    roots: Pointer[Element],
    step: int,
    radix: Static[int],
) -> None:
    for group in range(groups):
        for place in range(run):
            source, target = x + run * group + place, y + run * radix * group + place
            butterfly(radix, target, run, source, run * groups, gap, roots, 2 * group * step)


@routine(compact=True)
def _pass(
    y: Pointer[Other],
    x: Pointer[Other],
    gap: int,
    groups: int,
    run: int,
    roots: Pointer[Element],
    step: int,
    radix: int,
) -> None:
    """Splits `run` interleaved transforms of `radix * groups` points into ones of `groups`."""
    match radix:
        case 2:
            _butterflies(y, x, gap, groups, run, roots, step, 2)
        case 3:
            _butterflies(y, x, gap, groups, run, roots, step, 3)
        case 4:
            _butterflies(y, x, gap, groups, run, roots, step, 4)
        case 5:
            _butterflies(y, x, gap, groups, run, roots, step, 5)
        case _:
            for group in range(groups):
                for output in range(radix):
                    for place in range(run):
                        source = x + run * group + place
                        real, imaginary, turn = source[0], source[gap], 0
                        for _term in range(1, radix):
                            source += run * groups
                            turn += output - (radix if turn + output >= radix else 0)
                            a, b = _times(source[0], source[gap], roots + 2 * turn * groups * step)
                            real, imaginary = real + a, imaginary + b
                        target = y + run * (radix * group + output) + place
                        twiddle = roots + 2 * group * output * step
                        target[0], target[gap] = _times(real, imaginary, twiddle)


@routine(inline=True)
def _times(real: Other, imaginary: Other, factor: Pointer[Element]) -> tuple[Other, Other]:
    return real * factor[0] - imaginary * factor[1], real * factor[1] + imaginary * factor[0]


@routine(compact=True)
def _passes(
    x: Pointer[Element],
    y: Pointer[Element],
    gap: int,
    length: int,
    width: int,
    roots: Pointer[Element],
    lanes: Static[int],
) -> tuple[Pointer[Element], Pointer[Element]]:
    """Transforms `x`. Gives the buffer that holds the result, and then the other."""
    groups, step, radix = length, 1, 4
    while groups > 1:
        # Even radices come first, so that runs soon fill vectors.
        while groups % radix:
            radix = 2 if radix == 4 else (radix + 1) | 1
        groups //= radix
        run = step * width
        if run % lanes == 0:
            target, source = as_vectors(y, lanes), as_vectors(x, lanes)
            _pass(target, source, gap // lanes, groups, run // lanes, roots, step, radix)
        elif lanes > 4 and run % 4 == 0:
            _pass(
                as_vectors(y, 4), as_vectors(x, 4), gap // 4, groups, run // 4, roots, step, radix
            )
        else:
            _pass(y, x, gap, groups, run, roots, step, radix)
        x, y, step = y, x, step * radix
    return x, y


@routine
def _scale(x: Pointer[Other], gap: int, count: int, factors: Pointer[Element], flips: bool) -> None:
    """With `flips`, it conjugates before it multiplies."""
    for k in range(count):
        x[k], x[gap + k] = _times(x[k], -x[gap + k] if flips else x[gap + k], factors + 2 * k)


@routine(inline=True)
def _transform(
    x: Pointer[Element],
    y: Pointer[Element],
    gap: int,
    points: int,
    padded: int,
    roots: Pointer[Element],
    width: Static[int],
    lanes: Static[int],
) -> tuple[Pointer[Element], Pointer[Element]]:
    if padded == points:
        return _passes(x, y, gap, points, width, roots, lanes)
    chirp = roots + 2 * padded
    _scale(as_vectors(x, width), gap // width, points, chirp, False)
    for k in range(points * width, padded * width):
        x[k] = x[gap + k] = 0.0
    x, y = _passes(x, y, gap, padded, width, roots, lanes)
    # Conjugating before and after makes the second transform an inverse one.
    _scale(as_vectors(x, width), gap // width, padded, chirp + 2 * points, True)
    x, y = _passes(x, y, gap, padded, width, roots, lanes)
    _scale(as_vectors(x, width), gap // width, points, chirp, True)
    return x, y


@routine
def _untangle(
    y: Pointer[Other], x: Pointer[Other], gap: int, half: int, turns: Pointer[Element]
) -> None:
    """From the transform of a real signal taken in pairs, to the signal's own."""
    y[0], y[gap], y[half], y[gap + half] = x[0] + x[gap], 0.0, x[0] - x[gap], 0.0
    for k in range(1, half // 2 + 1):
        mirror = half - k
        a, b, c, d = 0.5 * x[k], 0.5 * x[gap + k], 0.5 * x[mirror], 0.5 * x[gap + mirror]
        real, imaginary = _times(b + d, c - a, turns + 2 * k)
        y[mirror], y[gap + mirror] = a + c - real, imaginary - (b - d)
        y[k], y[gap + k] = a + c + real, imaginary + (b - d)


@routine
def _tangle(
    y: Pointer[Other], x: Pointer[Other], gap: int, half: int, turns: Pointer[Element]
) -> None:
    """The inverse of `_untangle`, doubled, and with the parts of its result exchanged."""
    y[gap], y[0] = x[0] + x[half], x[0] - x[half]
    for k in range(1, half // 2 + 1):
        mirror = half - k
        a, b, c, d = x[k], x[gap + k], x[mirror], x[gap + mirror]
        real, imaginary = _times(b + d, a - c, turns + 2 * k)
        y[gap + mirror], y[mirror] = a + c + real, imaginary - (b - d)
        y[gap + k], y[k] = a + c - real, imaginary + (b - d)


@routine(compact=True)
def _mirror(y: Pointer[Other], x: Pointer[Other], gap: int, length: int) -> None:
    """The whole spectrum of a real signal of odd length, with its parts exchanged."""
    y[gap], y[0] = x[0], 0.0
    for k in range(1, length // 2 + 1):
        y[gap + k] = y[gap + length - k] = x[k]
        y[k], y[length - k] = x[gap + k], -x[gap + k]


@routine
def _move(
    lines: Pointer[Element],
    pitch: int,
    rows: int,
    count: int,
    points: Pointer[Element],
    odd: int,
    advance: int,
    stores: Static[bool],
    width: Static[int],
) -> None:
    """Loads or stores `count` numbers of each line. Lanes past the last line repeat it.

    Number `k` goes with `points[k // 2 * advance + k % 2 * odd]`.
    """
    if width > 1 and count >= width:
        for start in range(0, count, width):
            k = min(start, count - width)
            first = points + (k >> 1) * advance + (k & 1) * odd
            second = first + (advance - odd if k & 1 else odd)
            transpose(width, stores, lines + k, pitch, rows - 1, first, second, advance)
        return
    for lane in range(rows if stores else width):
        line = lines + min(lane, rows - 1) * pitch
        if width == 1 and advance == 2 * odd:
            for k in range(count):
                _copy(line + k, points + k, stores)
            return
        for pair in range(count >> 1):
            _copy(line + 2 * pair, points + pair * advance + lane, stores)
            _copy(line + 2 * pair + 1, points + pair * advance + odd + lane, stores)
        if count & 1:
            _copy(line + count - 1, points + (count >> 1) * advance + lane, stores)


@routine(inline=True)
def _copy(number: Pointer[Element], point: Pointer[Element], stores: Static[bool]) -> None:
    if stores:
        number[0] = point[0]
    else:
        point[0] = number[0]


@routine(compact=True)
def _side_by_side(
    target: Pointer[Element],
    source: Pointer[Element],
    lines: _Lines,
    table: Pointer[Element],
    x: Pointer[Element],
    width: Static[int],
    lanes: Static[int],
) -> None:
    rows, length, kind, padded, target_part, step, source_part, pitch = lines
    points = _complex_points(length, kind >= Kind.FROM_REAL)
    bins = length // 2 + 1 if kind >= Kind.FROM_REAL else length
    gap = _gap(padded, width)
    y = x + 2 * gap
    roots = table + (length if points < length else 0)
    # Where the two parts lie in a buffer.
    real, imaginary = (gap, 0) if kind == Kind.INVERSE else (0, gap)
    if kind == Kind.FROM_REAL and points < length:
        _move(source, pitch, rows, length, x, gap, width, False, width)
    elif kind == Kind.FROM_REAL:
        _move(source, pitch, rows, length, x, width, 2 * width, False, width)
        for k in range(length * width):
            x[gap + k] = 0.0
    elif step == 1:
        _move(source, pitch, rows, bins, x + real, width, 2 * width, False, width)
        _move(
            source + source_part, pitch, rows, bins, x + imaginary, width, 2 * width, False, width
        )
    else:
        _move(source, pitch, rows, 2 * bins, x + real, imaginary - real, width, False, width)
    if kind == Kind.TO_REAL:
        if points < length:
            _tangle(as_vectors(y, width), as_vectors(x, width), gap // width, points, table)
        else:
            _mirror(as_vectors(y, width), as_vectors(x, width), gap // width, length)
        x, y = y, x
    x, y = _transform(x, y, gap, points, padded, roots, width, lanes)
    if kind == Kind.TO_REAL:
        odd, advance = (-gap, width) if points < length else (width, 2 * width)
        _move(target, length, rows, length, x + gap, odd, advance, True, width)
        return
    if points < length:
        _untangle(as_vectors(y, width), as_vectors(x, width), gap // width, points, table)
        x = y
    elif kind == Kind.FROM_REAL:
        as_vectors(x + gap, width)[0] = 0.0
    _move(target, bins, rows, bins, x + real, width, 2 * width, True, width)
    _move(target + target_part, bins, rows, bins, x + imaginary, width, 2 * width, True, width)


@routine
def transform_lines(
    target: Pointer[Element],
    target_part: int,
    source: Pointer[Element],
    step: int,
    source_part: int,
    pitch: int,
    rows: int,
    length: int,
    kind: int,
    table: Pointer[Element],
    scratch: Pointer[Element],
    room: int,
    lanes: Static[int],
) -> None:
    """Transforms `rows` lines, which lie `pitch` apart in the source.

    A complex line's imaginary parts lie `part` after its real ones, or with a `step` of 2,
    alternate with them. The scratch memory has four buffers of `room + SPARE` numbers.
    """
    if rows == 0 or length == 0:
        return
    padded = _padded_length(_complex_points(length, kind >= Kind.FROM_REAL))
    target_pitch = length // 2 + 1 if kind == Kind.FROM_REAL else length
    while rows > 0:
        count = min(rows, lanes) if 8 * rows > max(lanes, 8) and padded * lanes <= room else 1
        lines = _Lines(count, length, kind, padded, target_part, step, source_part, pitch)
        if count > 1:
            _side_by_side(target, source, lines, table, scratch, lanes, lanes)
        else:
            _side_by_side(target, source, lines, table, scratch, 1, lanes)
        target, source, rows = target + count * target_pitch, source + count * pitch, rows - count


@routine(compact=True)
def _fill_roots(roots: Pointer[Element], count: int, order: int) -> None:
    """The first powers of `exp(-2j * pi / order)`, each a product of a coarse and a fine one."""
    angle = -2 * math.pi / order
    fine = stack(float, 2 * _FINE_ROOTS)
    for k in range(min(count, _FINE_ROOTS)):
        fine[2 * k], fine[2 * k + 1] = intrinsic("cos", angle * k), intrinsic("sin", angle * k)
    for start in range(0, count, _FINE_ROOTS):
        real, imaginary = intrinsic("cos", angle * start), intrinsic("sin", angle * start)
        for k in range(min(count - start, _FINE_ROOTS)):
            root = roots + 2 * (start + k)
            root[0], root[1] = _times(real, imaginary, fine + 2 * k)


@routine(compact=True)
def fill_table(
    table: Pointer[Element], length: int, kind: int, x: Pointer[Element], lanes: Static[int]
) -> None:
    """The table of a length that changes from call to call. It has, in order:

    - for a real signal of even length, the first half of the length's roots of unity;
    - the roots of unity of the padded length;
    - for Bluestein's method, the chirp, and then the conjugate of the filter's spectrum.
    """
    points = _complex_points(length, kind >= Kind.FROM_REAL)
    padded = _padded_length(points)
    if points < length:
        _fill_roots(table, points, length)
        table += length
    _fill_roots(table, padded, padded)
    if padded == points:
        return
    gap, chirp, square = _gap(padded, 1), table + 2 * padded, 0
    y = x + 2 * gap
    _fill_roots(y, 2 * points, 2 * points)
    for k in range(2 * gap):
        x[k] = 0.0
    for k in range(points):
        chirp[2 * k], chirp[2 * k + 1] = y[2 * square], y[2 * square + 1]
        mirror = padded - k if k else 0
        x[k] = x[mirror] = chirp[2 * k]
        x[gap + k] = x[gap + mirror] = -chirp[2 * k + 1]
        square += 2 * k + 1
        square -= 2 * points if square >= 2 * points else 0
    x, y = _passes(x, y, gap, padded, 1, table, lanes)
    spectrum, scale = chirp + 2 * points, convert(Element, 1 / padded)
    for k in range(padded):
        spectrum[2 * k], spectrum[2 * k + 1] = x[k] * scale, -x[gap + k] * scale
