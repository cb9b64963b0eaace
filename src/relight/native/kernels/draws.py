"""Random draws, as routines. `tensor.primitives.randomness` defines the stream and its state.

None changes the state that it is given. `draw` gives values, and `advance` the state after them.
"""

from __future__ import annotations

import math
from typing import Annotated

from relight.native.kernels import scalars
from relight.native.llvm.builder import Function, Val
from relight.native.routines.language import (
    Element,
    Float32,
    Inline,
    Int32,
    Other,
    Pointer,
    Static,
    Struct,
    UInt32,
    as_vectors,
    convert,
    external,
    intrinsic,
    is_below,
    macro,
    routine,
    stack,
    stack_struct,
)
from relight.tensor.dtypes import FLOAT32, FLOAT64
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.randomness import BLOCK, KEY_WORDS, STATE_WORDS, Draw

# The Mersenne Twister's constants (Matsumoto and Nishimura, 1998).
_MIDDLE, _MATRIX, _SEED_FACTOR = 397, 0x9908B0DF, 1812433253
# How many values are made at a time.
_CHUNK = 16 * BLOCK


class State(Struct):
    key: Annotated[Pointer[UInt32], Inline(KEY_WORDS)]
    position: UInt32
    has_spare: UInt32
    spare: float


@external
def log1p(x: float) -> float:
    """The C library's."""
    raise NotImplementedError


@macro(lambda function, value, divisor: value.binary("urem", divisor))
def _unsigned_remainder(value: int, divisor: int) -> int:
    raise NotImplementedError


@macro(lambda function, value: value.cast("trunc", "i32").cast("sitofp", "double"))
def _small_float(value: int) -> float:
    """Before AVX-512, only ints of 32 bits convert by the vector."""
    raise NotImplementedError


def _emit_box_muller(function: Function, turns: Val, tails: Val) -> list[Val]:
    dtype = FLOAT32 if turns.type.scalar == "float" else FLOAT64
    logarithm, cos, sin = (scalars.known_lowering(each, dtype) for each in (p.log1p, p.cos, p.sin))
    radius, angle = (logarithm(-tails) * -2.0).intrinsic("sqrt"), turns * (2 * math.pi)
    return [radius * cos(angle), radius * sin(angle)]


@macro(_emit_box_muller)
def _box_muller(turns: Other, tails: Other) -> tuple[Other, Other]:
    raise NotImplementedError


@routine(inline=True)
def _mixed(word: int, following: int, distant: int) -> int:
    joined = word & 0x80000000 | following & 0x7FFFFFFF
    return distant ^ joined >> 1 ^ (_MATRIX if following & 1 else 0)


@routine
def _twist(state: State) -> None:
    key, turn = state.key, KEY_WORDS - _MIDDLE
    for k in range(KEY_WORDS - _MIDDLE):
        key[k] = _mixed(key[k], key[k + 1], key[k + _MIDDLE])
    for k in range(turn, KEY_WORDS - 1):
        key[k] = _mixed(key[k], key[k + 1], key[k - turn])
    key[KEY_WORDS - 1] = _mixed(key[KEY_WORDS - 1], key[0], key[_MIDDLE - 1])
    state.position = 0


@routine
def _take(state: State, words: Pointer[UInt32] | None, count: int) -> None:
    """The next words of the stream. With nowhere to put them, it passes over them."""
    while count > 0:
        if not is_below(state.position, KEY_WORDS):
            _twist(state)
        key, run = state.key + state.position, min(count, KEY_WORDS - state.position)
        if words:
            for k in range(run):
                word = key[k] ^ key[k] >> 11
                word ^= word << 7 & 0x9D2C5680
                word ^= word << 15 & 0xEFC60000
                words[k] = word ^ word >> 18
            words += run
        state.position += run
        count -= run


@routine
def _copy(target: Pointer[Int32], source: Pointer[Int32]) -> State:
    for k in range(STATE_WORDS):
        target[k] = source[k]
    return convert(State, target)


@routine
def _singles(state: State, values: Pointer[Float32], count: int) -> None:
    words = stack(UInt32, _CHUNK)
    for start in range(0, count, _CHUNK):
        run = min(count - start, _CHUNK)
        _take(state, words, run)
        for k in range(run):
            values[start + k] = convert(Float32, words[k] & 0xFFFFFF) * 2.0**-24


@routine
def _doubles(state: State, values: Pointer[float], count: int) -> None:
    words = stack(UInt32, 2 * _CHUNK)
    for start in range(0, count, _CHUNK):
        run = min(count - start, _CHUNK)
        _take(state, words, 2 * run)
        for k in range(run):
            low = _small_float(words[2 * k + 1] ^ 0x80000000) + 2.0**31
            values[start + k] = (_small_float(words[2 * k] & 0x1FFFFF) * 2.0**32 + low) * 2.0**-53


@routine
def _integers(state: State, values: Pointer[int], count: int, bound: int, is_wide: bool) -> None:
    words = stack(UInt32, 2 * _CHUNK)
    for start in range(0, count, _CHUNK):
        run = min(count - start, _CHUNK)
        _take(state, words, 2 * run if is_wide else run)
        for k in range(run):
            value = words[2 * k] << 32 | words[2 * k + 1] if is_wide else words[k]
            values[start + k] = _unsigned_remainder(value, bound) if bound else value


@routine
def _permutation(state: State, order: Pointer[int], count: int) -> None:
    words = stack(UInt32, _CHUNK)
    for place in range(count):
        order[place] = place
    for place in range(count - 1):
        if place % _CHUNK == 0:
            _take(state, words, min(count - 1 - place, _CHUNK))
        other = place + _unsigned_remainder(words[place % _CHUNK], count - place)
        order[place], order[other] = order[other], order[place]


@routine
def _normal(state: State) -> float:
    if state.has_spare:
        state.has_spare = 0
        return state.spare
    uniform = stack(float, 2)
    _doubles(state, uniform, 2)
    radius, angle = intrinsic("sqrt", -2 * log1p(-uniform[1])), 2 * math.pi * uniform[0]
    state.has_spare, state.spare = 1, radius * intrinsic("sin", angle)
    return convert(float, radius * intrinsic("cos", angle))


@routine
def _blocks(
    state: State, values: Pointer[Element], count: int, uniform: Pointer[Other], kind: Static[Draw]
) -> None:
    """`count` is a multiple of `BLOCK`."""
    halves = as_vectors(uniform, BLOCK // 2)
    for start in range(0, count, _CHUNK):
        run = min(count - start, _CHUNK)
        if kind == Draw.DOUBLE_BLOCKS:
            _doubles(state, uniform, run)
        else:
            _singles(state, uniform, run)
        for k in range(0, run // (BLOCK // 2), 2):
            halves[k], halves[k + 1] = _box_muller(halves[k + 1], halves[k])
        for k in range(run):
            values[start + k] = uniform[k]


@routine(inline=True)
def _unused_words(count: int, kind: int) -> int:
    """Those that are drawn for the end of a tensor that blocks do not cover, and then replaced."""
    return 0 if kind == Draw.HALF_BLOCKS else count % BLOCK * (1 + (kind == Draw.DOUBLE_BLOCKS))


@routine
def draw(
    values: Pointer[Element], given: Pointer[Int32], count: int, bound: int, kind: Static[Draw]
) -> None:
    state = _copy(convert(Pointer[Int32], stack_struct(State)), given)
    if kind in (Draw.NARROW, Draw.WIDE):
        _integers(state, values, count, bound, kind == Draw.WIDE)
    elif kind == Draw.PERMUTATION:
        _permutation(state, values, count)
    elif kind == Draw.SINGLE:
        _singles(state, values, count)
    elif kind == Draw.DOUBLE:
        _doubles(state, values, count)
    elif kind == Draw.NORMAL or count < BLOCK:
        for k in range(count):
            values[k] = _normal(state)
    else:
        uniform = stack(float if kind == Draw.DOUBLE_BLOCKS else Float32, _CHUNK)
        _blocks(state, values, count - count % BLOCK, uniform, kind)
        if count % BLOCK:
            _take(state, None, _unused_words(count, kind))
            _blocks(state, values + count - BLOCK, BLOCK, uniform, kind)


@routine
def advance(target: Pointer[Int32], given: Pointer[Int32], count: int, kind: int) -> None:
    state = _copy(target, given)
    width = 2 if kind in (Draw.WIDE, Draw.DOUBLE, Draw.DOUBLE_BLOCKS) else 1
    if kind < Draw.NORMAL:
        _take(state, None, (count - (kind == Draw.PERMUTATION)) * width)
    elif kind > Draw.NORMAL and count >= BLOCK:
        _take(state, None, ((count + BLOCK - 1) & -BLOCK) * width + _unused_words(count, kind))
    elif count > 0:
        count, state.has_spare = count - state.has_spare, 0
        _take(state, None, count // 2 * 4)
        if count % 2:
            _normal(state)


@routine
def seed(target: Pointer[Int32], number: Pointer[int]) -> None:
    state, word = convert(State, target), number[0] & 0xFFFFFFFF
    for k in range(KEY_WORDS):
        state.key[k] = word
        word = (_SEED_FACTOR * (word ^ word >> 30) + k + 1) & 0xFFFFFFFF
    state.position, state.has_spare, state.spare = KEY_WORDS, 0, 0.0


@routine
def shares(target: Pointer[Element], weights: Pointer[Element], step: int, count: int) -> None:
    total = convert(Element, 0.0)
    for k in range(count):
        total += weights[k * step]
        target[k] = total
    for k in range(count):
        target[k] /= total
