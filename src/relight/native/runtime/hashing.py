"""Hashes and compares the keys of dicts and sets, as Python does: `1`, `1.0` and `True` are one.

A key is *opaque* if only Python can compare it: NaN and tensors go by identity, objects may define
`__eq__`, and a foreign value may equal a number. These routines decline such keys.
"""

from __future__ import annotations

import os

from relight.native.llvm.builder import Function, Ty, Val
from relight.native.routines.language import (
    Byte,
    Decline,
    Pointer,
    convert,
    float_from_bits,
    macro,
    multiply_wide,
    rarely,
    routine,
)
from relight.native.runtime.c_library import memcmp
from relight.native.runtime.context import Context
from relight.native.runtime.sites import work
from relight.native.runtime.values import Cell, String, Tag, Tuple

# The `hash_seed` of this process's contexts.
SEED = int.from_bytes(os.urandom(8), signed=True)
# Routines leave values that nest more deeply to Python, so that the stack cannot overflow.
MOST_DEPTH = 32
# Odd numbers with no pattern: the fractions of the golden ratio and of the root of 2.
_GOLDEN, _ROOT = 0x9E3779B97F4A7C15 - (1 << 64), 0x6A09E667F3BCC909
_INT_LIMIT = 2.0**63


@routine(inline=True)
def _mix(first: int, second: int) -> int:
    high, low = multiply_wide(first, second)
    return high ^ low


def _emit_read(function: Function, start: Val, scalar: str) -> Val:
    return function.emit(Ty(scalar), f"load {scalar}, {start}, align 1")


@macro(lambda function, start: _emit_read(function, start, "i64"))
def _eight_bytes(start: Pointer[Byte]) -> int:
    raise NotImplementedError


@macro(lambda function, start: _emit_read(function, start, "i32").cast("zext", "i64"))
def _four_bytes(start: Pointer[Byte]) -> int:
    raise NotImplementedError


@routine(inline=True)
def _packed(start: Pointer[Byte], size: int) -> int:
    """A word that tells apart all runs of this many bytes, which is at most 8."""
    if size >= 4:
        return _four_bytes(start) << 32 | _four_bytes(start + (size - 4))
    return start[0] << 16 | start[size >> 1] << 8 | start[size - 1] if size else 0


@routine(inline=True)
def hash_word(seed: int, word: int) -> int:
    return _mix(_mix(word ^ seed, _GOLDEN) ^ seed, _ROOT)


@routine
def _hash_bytes(context: Context, string: String) -> int:
    state, start, left = _mix(context.hash_seed ^ string.size, _ROOT), string.bytes, string.size
    while left > 8:
        state = _mix(state ^ _eight_bytes(start), _GOLDEN) + context.hash_seed
        start, left = start + 8, left - 8
    found = string.hash = hash_word(state, _packed(start, left))
    context.fuel -= string.size >> 2
    return found


@routine(inline=True)
def hash_string(context: Context, string: String) -> int:
    found = string.hash
    return found if found else _hash_bytes(context, string)


@routine(inline=True)
def same_string(first: String, second: String) -> bool:
    if first is second:
        return True
    size = first.size
    if size != second.size or first.form != second.form:
        return False
    if size <= 8:
        return _packed(first.bytes, size) == _packed(second.bytes, size)
    return memcmp(first.bytes, second.bytes, size) == 0


@routine(inline=True)
def is_whole(number: float) -> bool:
    """Whether it equals an int."""
    return -_INT_LIMIT <= number < _INT_LIMIT and float(int(number)) == number


@routine(inline=True, declines=True)
def _canonical(key: Cell) -> Cell:
    """An int in place of any number that equals one."""
    if key.tag == Tag.FLOAT:
        number = float_from_bits(key.word)
        if number != number:
            raise Decline
        return Cell(Tag.INT, int(number)) if is_whole(number) else key
    return Cell(Tag.INT, key.word) if key.tag == Tag.BOOL else key


@routine(declines=True)
def _hash_nested(context: Context, key: Cell, depth: int) -> int:
    tag, word = _canonical(key)
    match tag:
        case Tag.INT:
            return hash_word(context.hash_seed, word)
        case Tag.NONE | Tag.FLOAT | Tag.ATOM:
            return hash_word(context.hash_seed + tag, word)
        case Tag.STRING:
            return hash_string(context, convert(String, word))
    if tag != Tag.TUPLE or depth == MOST_DEPTH:
        raise Decline
    items = convert(Tuple, word)
    # Tuples may share their parts, so a small one can stand for a huge tree.
    work(context, 4 * items.length)
    state = context.hash_seed ^ items.length
    for index in range(items.length):
        state = _mix(state ^ _hash_nested(context, items.items[index], depth + 1), _GOLDEN)
    return state


@routine(inline=True, declines=True)
def hash_of(context: Context, key: Cell) -> int:
    if key.tag == Tag.STRING:
        return hash_string(context, convert(String, key.word))
    if key.tag == Tag.INT:
        return hash_word(context.hash_seed, key.word)
    return _hash_nested(context, key, 0)


@routine(declines=True)
def _same_nested(context: Context, first: Cell, second: Cell, depth: int) -> bool:
    first, second = _canonical(first), _canonical(second)
    if max(first.tag, second.tag) > Tag.TUPLE or depth > MOST_DEPTH:
        raise Decline
    if first.tag != second.tag or first.word == second.word:
        return first.tag == second.tag
    if first.tag == Tag.STRING:
        return same_string(convert(String, first.word), convert(String, second.word))
    if first.tag != Tag.TUPLE:
        return False
    left, right = convert(Tuple, first.word), convert(Tuple, second.word)
    if left.length != right.length:
        return False
    work(context, 4 * left.length)
    for index in range(left.length):
        if not _same_nested(context, left.items[index], right.items[index], depth + 1):
            return False
    return True


@routine(inline=True, declines=True)
def same_key(context: Context, first: Cell, second: Cell) -> bool:
    if rarely(first.tag != second.tag) or second.tag not in (Tag.STRING, Tag.INT):
        return _same_nested(context, first, second, 0)
    if second.tag == Tag.STRING:
        return same_string(convert(String, first.word), convert(String, second.word))
    return first.word == second.word
