"""The language of routines means what the same text means to Python."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable
from typing import Annotated, NamedTuple

import numpy as np
import pytest

from relight.native.llvm import jit
from relight.native.llvm.builder import I64, PTR, Function
from relight.native.routines.kinds import RoutineError, layout_of
from relight.native.routines.language import (
    Byte,
    Decline,
    Element,
    Float32,
    Inline,
    Int16,
    Pointer,
    Static,
    Struct,
    address_of,
    address_of_routine,
    convert,
    emit_call,
    routine,
    stack_struct,
)

PRIMES = np.array([2, 3, 5, 7], np.int16)


class Pair(NamedTuple):
    first: int
    second: int


class Base(Struct):
    flag: bool
    small: Int16


class Derived(Base):
    pair: Pair
    apply: Callable[[int, int], int]
    tail: Annotated[Pointer[Byte], Inline(3)]


@routine
def arithmetic(a: int, b: int) -> int:
    if b == 0 or not -5 < a <= 7:
        return -a if a in (9, -9) else ~a
    return a // b * 1000 + a % b * 100 + (a >> 1) * 10 + max(a, b, 1) - abs(b) + int(a / b * 2.5)


@routine
def control(a: int, b: int) -> int:
    total = 0
    for index in range(a, b, -1):
        if index == 3:
            continue
        while total > 20 and index:
            total -= 7
            if total % 2:
                break
        match index:
            case 1 | 2:
                total += PRIMES[index]
            case -1:
                return total
            case _:
                total += index
    return total


@routine(declines=True)
def divide(a: int, b: int) -> Pair:
    if b == 0:
        raise Decline
    return Pair(a // b, a % b)


@routine(inline=True, declines=True)
def rest(a: int, b: int) -> int:
    return divide(a, b).second


@routine
def declining(a: int, b: int) -> int:
    try:
        quotient, _ = divide(b, a)
        return quotient * 100 + rest(a, b)
    except Decline:
        return -12345


@routine
def fields(a: int, b: int) -> int:
    record = stack_struct(Derived)
    record.flag, record.small, record.pair = a > b, a * 10_000, Pair(a, b)
    record.apply, record.tail[2] = arithmetic, b
    address_of(record.small)[0] += 1
    return record.apply(record.pair.first, 2) + record.flag + record.small + record.tail[2]


@routine
def total(values: Pointer[Element], count: int, squares: Static[bool]) -> Element:
    found = convert(Element, 0)
    for index in range(count):
        found += values[index] * values[index] if squares else values[index]
    return found


@routine(inline=True)
def forgets_to_say_it_declines(a: int) -> int:
    return rest(a, a)


def compiled(plain):
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(address_of_routine(plain))


PAIRS = list(itertools.product(range(-9, 10), repeat=2))


@pytest.mark.parametrize("plain", [arithmetic, control])
def test_a_routine_gives_what_python_gives(plain):
    assert [*itertools.starmap(compiled(plain), PAIRS)] == [*itertools.starmap(plain.source, PAIRS)]


def test_declining_passes_through_callers_to_a_handler():
    expected = [b // a * 100 + a % b if a and b else -12345 for a, b in PAIRS]
    assert [*itertools.starmap(compiled(declining), PAIRS)] == expected


def test_fields_are_laid_out_and_narrowed_as_in_c():
    layout = layout_of(Derived)
    assert ([field.offset for field in layout.fields.values()], layout.size) == (
        [0, 2, 8, 24, 32],
        40,
    )
    for a, b in PAIRS:
        small = ctypes.c_int16(a * 10_000 + 1).value
        assert compiled(fields)(a, b) == arithmetic.source(a, 2) + (a > b) + small + b % 256


@pytest.mark.parametrize("squares", [False, True])
def test_a_generic_routine_computes_in_its_element_type(squares):
    function = Function("entry", I64, [PTR])
    found = emit_call(function, total, function.parameters[0], 3, squares, Element=Float32)
    function.return_(found.cast("fptosi", "i64"))
    values = np.array([2**24, 1, 1], np.float32)
    entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(jit.Code([function]).load()[0])
    assert entry(values.ctypes.data) == (2**48 if squares else 2**24)


def test_a_routine_must_say_that_it_may_decline():
    with pytest.raises(RoutineError, match="does not say so"):
        emit_call(Function("entry", I64, []), forgets_to_say_it_declines, 1)
