"""Runnable copies of a table whose words may be symbolic sizes, and the arena that they share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relight.errors import raise_if_from_handler
from relight.errors.faults import note_fault
from relight.native.kernels import driver
from relight.native.kernels.driver import Header
from relight.native.regions.planning.program import Program
from relight.native.regions.trace import Constant
from relight.native.shapes.formulas import evaluator
from relight.native.shapes.symbolic import Symbolic, Symbols

# The tables of one plan together, and their number.
_MOST_TABLE_BYTES, _MOST_TABLES = 4 << 20, 512
_ARENA_GROWTH = 1.5


class _Table(np.ndarray[Any, np.dtype[np.int64]]):
    """The driver holds the table, and through `owned`, the memory and callbacks it points to."""

    owned: object


# The native call, and then the value of each size that its caller asked for. Empty if the plan
# does not hold for those sizes.
Instance = tuple[Any, ...]


class Instances(dict[tuple[int, ...], Instance]):
    """Maps values of the symbols to an instance, which it makes when it is first looked up."""

    def __init__(self, program: Program, symbols: Symbols, wanted: Sequence[Symbolic]) -> None:
        super().__init__()
        words: list[Any] = program.words
        self._places = np.array(
            [n for n, word in enumerate(words) if type(word) is Symbolic], np.intp
        )
        every = [*wanted, program.most_chunks, *(words[place] for place in self._places)]
        numbers = {size: number for number, size in enumerate(dict.fromkeys(every))}
        self._most_chunks, *rest = (numbers[size] for size in every[len(wanted) :])
        self._numbers = np.array(rest, np.intp)
        self._evaluate: Callable[..., list[int] | None] = evaluator(symbols, [*numbers])
        self._wanted = len(wanted)
        self._words = np.array([0 if type(word) is Symbolic else word for word in words], np.int64)
        self._owned = program.owned
        self._room = min(max(_MOST_TABLE_BYTES // self._words.nbytes, 2), _MOST_TABLES)
        self._arena = np.zeros(0, np.uint8)
        self._tables: list[_Table] = []
        self._earlier_runs = 0
        # The bytes of each constant that the model does not hold itself, by its address.
        self.constants = {
            each.data.ctypes.data: each.data.nbytes
            for each in program.owned
            if isinstance(each, Constant) and each.watchers is None
        }
        self.on_growth: Callable[[], None] | None = None

    @property
    def arena_bytes(self) -> int:
        return self._arena.size

    @property
    def runs(self) -> int:
        return self._earlier_runs + sum(int(table[Header.RUNS]) for table in self._tables)

    def __missing__(self, given: tuple[int, ...]) -> Instance:
        if len(self) >= self._room:
            self._forget()
        try:
            values = self._evaluate(given)
            instance = () if values is None else (self._bind(values), *values[: self._wanted])
        except (OverflowError, MemoryError, ValueError) as error:
            raise_if_from_handler(error)
            # Sizes that no memory could hold: the Python engine says so.
            return ()
        except Exception as error:
            note_fault(error, "filling in a plan's sizes")
            instance = ()
        self[given] = instance
        return instance

    def _forget(self) -> None:
        self._earlier_runs, self._tables = self.runs, []
        self.clear()

    def _bind(self, values: list[int]) -> Callable[..., int]:
        table = self._words.copy().view(_Table)
        table[self._places] = np.array(values, np.int64)[self._numbers]
        arena, needed = self._arena, int(table[Header.ARENA_BYTES]) + driver.ARENA_MARGIN
        if needed > arena.size:
            arena = self._arena = driver.new_arena(max(needed, int(arena.size * _ARENA_GROWTH)))
            self._forget()
            if self.on_growth:
                self.on_growth()
        table[Header.ARENA], table.owned = arena.ctypes.data, (arena, self._owned)
        self._tables.append(table)
        return driver.bind(table, values[self._most_chunks] > 1)


def excess(plans: Sequence[Instances], most_bytes: int) -> int:
    """How many of the first plans must go, so that the rest take `most_bytes` or two plans' worth.

    A constant counts once, and not at all if every plan has it, since dropping some frees nothing.
    """
    holders = Counter(address for plan in plans for address in plan.constants)
    own = [
        {address: size for address, size in plan.constants.items() if holders[address] < len(plans)}
        for plan in plans
    ]
    sizes = [plan.arena_bytes + sum(each.values()) for plan, each in zip(plans, own)]
    room, arenas, kept = max(most_bytes, 2 * max(sizes, default=0)), 0, dict[int, int]()
    for position in reversed(range(len(plans))):
        arenas += plans[position].arena_bytes
        kept |= own[position]
        if arenas + sum(kept.values()) > room:
            return position + 1
    return 0
