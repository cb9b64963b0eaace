"""LLVM calls a function where a processor has no instruction. Each system has to have it."""

import io
import struct

import numpy as np
import pytest
from support.against_cpython import define
from support.host_programs import all_in_host_code
from support.targets import FOREIGN_TARGETS, kernel_objects

import relight
from relight.native.llvm import linker

# Those of C99 that the programs below may need.
MATH = {"ceil", "floor", "fmod", "pow", "rint", "trunc"}
OF_EVERY_SYSTEM = {*MATH, *(f"{name}f" for name in MATH), "memcpy", "memmove", "memset"}

NUMBERS = """
def f(x: float, n: int):
    for i in range(1, n):
        x += round(x) + math.floor(x) + math.ceil(x) + int(x) + x % 0.3 + x // 0.7 + x**1.5
        n += n * i // 7 + n % i + n.bit_count() + n.bit_length() + math.isqrt(n) + (n / i > x)
    return x, n
"""
TENSORS = """
def f(x):
    return x.round() + x.floor() + x.ceil() + x.trunc() + x % 0.3 + x.exp() + x.long() // 7
"""


def undefined_symbols(elf):
    """Those that are not relight's own, whose names have a dot."""
    (first,), (count,) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<H", elf, 60)
    sections = [struct.unpack_from("<4xI16xQQI", elf, first + 64 * n) for n in range(count)]
    ((_, start, size, link),) = (each for each in sections if each[0] == 2)
    strings, symbols = elf[sections[link][1] :], struct.iter_unpack("<I2xH16x", elf[start:][:size])
    names = (strings[at:].partition(b"\0")[0].decode() for at, section in symbols if not section)
    return {name for name in names if name and "." not in name}


@pytest.mark.parametrize("target", FOREIGN_TARGETS)
def test_a_host_program_calls_only_what_every_system_has(target):
    with all_in_host_code() as drafts:
        relight.script(define(NUMBERS)["f"], engine="native").explain(1.5, 1)
    needed = undefined_symbols(linker.compile_object(drafts[0].text(), target, linker.Effort.FULL))
    assert {"fmod", "pow"} <= needed <= OF_EVERY_SYSTEM


@pytest.mark.parametrize("target", FOREIGN_TARGETS)
def test_kernels_call_only_what_every_system_has(monkeypatch, target):
    data = relight.CompilationUnit(TENSORS).f.save_to_buffer()
    module = relight.load(io.BytesIO(data))
    objects = kernel_objects(monkeypatch, target, module, np.ones(40, np.float32))
    needed = {name for each in objects for name in undefined_symbols(each)}
    assert {"fmodf"} <= needed <= OF_EVERY_SYSTEM
