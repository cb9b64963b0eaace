"""Access to words that threads share. Each orders the plain accesses around it, as a lock does."""

from __future__ import annotations

from relight.native.llvm.builder import I1, I64, Function, Ty, Val
from relight.native.routines.language import Address, macro


@macro(lambda function, place: function.emit(I64, f"load atomic i64, {place} acquire, align 8"))
def load_acquire(place: Address) -> int:
    raise NotImplementedError


@macro(
    lambda function, place, word: function.line(f"store atomic {word}, {place} release, align 8")
)
def store_release(place: Address, word: int) -> None:
    raise NotImplementedError


def _compare_and_set(function: Function, place: Val, expected: Val, word: Val) -> Val:
    pair = function.emit(Ty("{i64, i1}"), f"cmpxchg {place}, {expected}, {word} acq_rel acquire")
    return function.emit(I1, f"extractvalue {pair}, 1")


@macro(_compare_and_set)
def compare_and_set(place: Address, expected: int, word: int) -> bool:
    """Whether the place held `expected`, and so now holds `word`."""
    raise NotImplementedError


@macro(lambda function, place, word: function.emit(I64, f"atomicrmw add {place}, {word} acq_rel"))
def fetch_add(place: Address, word: int) -> int:
    """Gives what the place held before."""
    raise NotImplementedError


@macro(lambda function, place, word: function.emit(I64, f"atomicrmw xchg {place}, {word} acq_rel"))
def exchange(place: Address, word: int) -> int:
    """Gives what the place held before."""
    raise NotImplementedError
