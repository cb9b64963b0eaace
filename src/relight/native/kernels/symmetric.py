"""The eigenvalues and eigenvectors of one small symmetric matrix of doubles.

Reflections make it tridiagonal, and implicit QR steps with Wilkinson's shift make that diagonal
(Golub and Van Loan, Matrix Computations, section 8.3). Matrices are stored by columns.
"""

from __future__ import annotations

from relight.native.kernels.abi import Strip, each_vector
from relight.native.kernels.factoring import EPSILON, WIDTHS, subtract_multiple
from relight.native.llvm.builder import F64, Function, Ty, Val
from relight.native.routines.language import (
    Decline,
    Pointer,
    bits_of,
    float_from_bits,
    intrinsic,
    macro,
    routine,
)
from relight.tensor.matrices.elimination import SIGN_WEIGHT_OFFSET

# In a matrix scaled to about 1, less than this counts as 0, so that no square underflows.
NEGLIGIBLE = 1e-140
_MOST_STEPS_PER_VALUE = 30
_EXPONENT_BITS = 0x7FF << 52


def _emit_rotation(
    function: Function, first: Val, second: Val, cosine: Val, sine: Val, count: Val
) -> None:
    def turn(strip: Strip) -> None:
        places = [each.at(F64, strip.start) for each in (first, second)]
        x, y = (place.load(Ty("double", strip.lanes)) for place in places)
        c, s = cosine.splat(strip.lanes), sine.splat(strip.lanes)
        places[0].store(c * x + s * y)
        places[1].store(c * y - s * x)

    each_vector(count.like(0), count, WIDTHS, turn)


@macro(_emit_rotation)
def rotate(
    first: Pointer[float], second: Pointer[float], cosine: float, sine: float, count: int
) -> None:
    raise NotImplementedError


def _emit_dot(function: Function, first: Val, second: Val, count: Val) -> Val:
    totals = {n: function.variable(function.constant(Ty("double", n), 0)) for n in WIDTHS}

    def add(strip: Strip) -> None:
        total = totals[strip.lanes]
        x, y = (each.at(F64, strip.start).load(total.type) for each in (first, second))
        total.set(total.get() + x * y)

    each_vector(count.like(0), count, WIDTHS, add)
    head, *rest = (total.get().lane(n) for lanes, total in totals.items() for n in range(lanes))
    return sum(rest, head)


@macro(_emit_dot)
def dot(first: Pointer[float], second: Pointer[float], count: int) -> float:
    raise NotImplementedError


@routine(declines=True)
def normalise(matrix: Pointer[float], count: int) -> float:
    """Divides by a power of two, which it gives. Declines NaN and infinity."""
    largest = 1 << 52
    for place in range(count):
        largest = max(largest, bits_of(matrix[place]) & _EXPONENT_BITS)
    if largest == _EXPONENT_BITS:
        raise Decline
    scale = float_from_bits(largest)
    for place in range(count):
        matrix[place] *= 1 / scale
    return scale


@routine
def _make_tridiagonal(
    matrix: Pointer[float], size: int, subdiagonal: Pointer[float], work: Pointer[float]
) -> None:
    """Leaves below each diagonal element the `v` of a reflection `I - v v'`, which may be 0."""
    for step in range(size - 1):
        count, v = size - step - 1, matrix + step * size + step + 1
        head, tail = v[0], dot(v + 1, v + 1, count - 1)
        if tail < NEGLIGIBLE**2:
            subdiagonal[step] = head
            for row in range(count):
                v[row] = 0.0
            continue
        length = intrinsic("sqrt", head * head + tail)
        subdiagonal[step] = -length if head >= 0 else length
        v[0] = head - subdiagonal[step]
        factor = 1 / intrinsic("sqrt", length * abs(v[0]))
        for row in range(count):
            v[row] *= factor
            work[row] = 0.0
        rest = v + size
        for column in range(count):
            subtract_multiple(work, rest + column * size, -v[column], count)
        subtract_multiple(work, v, dot(work, v, count) / 2, count)
        for column in range(count):
            subtract_multiple(rest + column * size, v, work[column], count)
            subtract_multiple(rest + column * size, work, v[column], count)


@routine
def _multiply_reflections(
    matrix: Pointer[float], size: int, vectors: Pointer[float], work: Pointer[float]
) -> None:
    for column in range(size):
        for row in range(size):
            vectors[column * size + row] = float(row == column)
    for step in range(size - 2):
        v = matrix + step * size
        for row in range(size):
            work[row] = 0.0
        for column in range(step + 1, size):
            subtract_multiple(work, vectors + column * size, -v[column], size)
        for column in range(step + 1, size):
            subtract_multiple(vectors + column * size, work, v[column], size)


@routine(inline=True)
def _is_split(values: Pointer[float], subdiagonal: Pointer[float], place: int) -> bool:
    around = abs(values[place]) + abs(values[place + 1])
    return abs(subdiagonal[place]) <= EPSILON / 2 * around + NEGLIGIBLE


@routine(declines=True)
def _make_diagonal(
    values: Pointer[float],
    subdiagonal: Pointer[float],
    size: int,
    vectors: Pointer[float],
    rows: int,
) -> None:
    last = size - 1
    for _ in range(_MOST_STEPS_PER_VALUE * size + 1):
        while last > 0 and _is_split(values, subdiagonal, last - 1):
            last -= 1
        if last <= 0:
            return
        first = last - 1
        while first > 0 and not _is_split(values, subdiagonal, first - 1):
            first -= 1
        half, square = (
            (values[last - 1] - values[last]) / 2,
            subdiagonal[last - 1] * subdiagonal[last - 1],
        )
        root = intrinsic("sqrt", half * half + square)
        shift = values[last] - square / (half + root if half >= 0 else half - root)
        x, bulge = values[first] - shift, subdiagonal[first]
        for place in range(first, last):
            length = intrinsic("sqrt", x * x + bulge * bulge)
            if length < NEGLIGIBLE:
                raise Decline
            c, s = x / length, bulge / length
            if place > first:
                subdiagonal[place - 1] = length
            mixed = (values[place + 1] - values[place]) * s + 2 * c * subdiagonal[place]
            values[place] += s * mixed
            values[place + 1] -= s * mixed
            x = subdiagonal[place] = c * mixed - subdiagonal[place]
            if place + 1 < last:
                bulge = s * subdiagonal[place + 1]
                subdiagonal[place + 1] *= c
            rotate(vectors + place * size, vectors + (place + 1) * size, c, s, rows)
    raise Decline


@routine(declines=True)
def diagonalise(
    matrix: Pointer[float], size: int, values: Pointer[float], vectors: Pointer[float], rows: int
) -> None:
    """As the primitive `eigh`. `values` has room for twice as many.

    `rows` is `size`, or 0 if no vectors are wanted.
    """
    subdiagonal, scale = values + size, normalise(matrix, size * size)
    _make_tridiagonal(matrix, size, subdiagonal, values)
    _multiply_reflections(matrix, rows, vectors, values)
    for place in range(size):
        values[place] = matrix[place * size + place]
    _make_diagonal(values, subdiagonal, size, vectors, rows)
    for place in range(size):
        least = place
        for other in range(place + 1, size):
            if values[other] < values[least]:
                least = other
        values[least], values[place] = values[place], values[least] * scale
        vector, swapped, weighted = vectors + place * size, vectors + least * size, 0.0
        for row in range(rows):
            vector[row], swapped[row] = swapped[row], vector[row]
            weighted += vector[row] / (row + SIGN_WEIGHT_OFFSET)
        if weighted < 0:
            for row in range(rows):
                vector[row] = -vector[row]
