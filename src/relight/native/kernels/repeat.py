"""The kernel of a loop: it runs a nested table of steps for each trip.

Its words are the `Preamble`, then as for any kernel its addresses and its integers. The addresses
are the nested arena's, then a home and an initial value for each loop buffer. The integers are a
`Repetition`, then a `Movement` for each. The loop buffers are the nested steps' arrays.
"""

from __future__ import annotations

from typing import NamedTuple

from relight.native.kernels import driver
from relight.native.kernels.abi import ABSOLUTE_BASE, ARENA_BASE, FIRST_ARRAY_BASE, Kernel
from relight.native.kernels.polling import Pacer
from relight.native.llvm.builder import I64, PTR, Val
from relight.native.llvm.target import Target

_NANOSECONDS_PER_TRIP = 5


class Preamble(NamedTuple):
    """`steps_before` says how many words before this one the records of the nested steps start.

    Those records say where their own words are in the same way as the plan's, from the start of
    the table, which is `table_before` words back.
    """

    run_step: int
    table_before: int
    steps_before: int
    steps: int
    buffers: int


class Repetition(NamedTuple):
    trips: int


class Movement(NamedTuple):
    """As in `repetition.LoopBuffer`, but in bytes. `follows` is the number of a loop buffer."""

    follows: int
    step: int
    copied_in: int
    copied_home: int


class RepeatSpec(NamedTuple):
    """One kernel serves every loop."""

    def generate(self, target: Target) -> Kernel:
        return _Generator().kernel.finish()


class _Generator:
    def __init__(self) -> None:
        self.kernel = kernel = Kernel()
        words, self._outer_bases, *_ = kernel.parameters
        run_step, table_before, steps_before, steps, buffers = kernel.integers(
            len(Preamble._fields)
        )
        table, records = words.at(I64, -table_before), words.at(I64, -steps_before)
        bases = kernel.emit(PTR, f"alloca i64, {buffers + FIRST_ARRAY_BASE}")
        self._previous = kernel.emit(PTR, f"alloca i64, {buffers}")
        self._places, self._buffers = bases.at(I64, FIRST_ARRAY_BASE), buffers
        bases.at(I64, ABSOLUTE_BASE).store(buffers.like(0))
        bases.at(I64, ARENA_BASE).store(kernel.address())
        self._addresses = words.at(I64, len(Preamble._fields) + 2)
        integers = self._addresses.at(I64, buffers * 4)
        trips = integers.load(I64)
        self._movements = integers.at(I64, len(Repetition._fields))
        self._start()
        pacer = Pacer(kernel)
        with kernel.loop(0, trips):
            with kernel.loop(0, steps) as number:
                callee = run_step.cast("inttoptr", "ptr")
                kernel.fail_if(driver.call_step(callee, table, records, number, bases).differs(0))
                pacer.spend(driver.step_time(records, number), kernel.fail_if)
            self._advance()
            pacer.spend(trips.like(_NANOSECONDS_PER_TRIP), kernel.fail_if)
        self._return_home()

    def _address(self, number: Val) -> Val:
        base, offset = (self._addresses.at(I64, number * 2 + i).load(I64) for i in range(2))
        return (self._outer_bases.at(I64, base).load(I64) + offset).cast("inttoptr", "ptr")

    def _movement(self, buffer: Val, field: str) -> Val:
        position = buffer * len(Movement._fields) + Movement._fields.index(field)
        return self._movements.at(I64, position).load(I64)

    def _copy(self, target: Val, source: Val, size: Val) -> None:
        with self.kernel.when((size > 0) & target.differs(source)):
            self.kernel.call(PTR, "memcpy", target, source, size)

    def _start(self) -> None:
        with self.kernel.loop(0, self._buffers) as buffer:
            home = self._address(buffer * 2)
            self._places.at(I64, buffer).store(home)
            self._copy(home, self._address(buffer * 2 + 1), self._movement(buffer, "copied_in"))

    def _advance(self) -> None:
        with self.kernel.loop(0, self._buffers) as buffer:
            self._previous.at(I64, buffer).store(self._places.at(I64, buffer).load(I64))
        with self.kernel.loop(0, self._buffers) as buffer:
            followed = self._previous.at(I64, self._movement(buffer, "follows")).load(I64)
            self._places.at(I64, buffer).store(followed + self._movement(buffer, "step"))

    def _return_home(self) -> None:
        with self.kernel.loop(0, self._buffers) as buffer:
            place = self._places.at(I64, buffer).load(PTR)
            self._copy(self._address(buffer * 2), place, self._movement(buffer, "copied_home"))
