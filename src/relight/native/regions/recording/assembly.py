"""Writes the instructions of a region, which `runtime.region_code` lists.

For `def f(x, n: int): return x * 2, n`, with `x` of a size that changes, `text` gives

    is_tensor r0, 6, 1
    is_cell r1, 4, 5
    dim_symbol r0, 0
    claim
    has_layout r0, s0
    tensor_input r0, 4
    run
    r2 = tensor 0, 6, 1, s2
    r3 = cell 4, 5
    r4 = tuple -, r2, r3
    return r4
"""

from __future__ import annotations

import itertools
import reprlib
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from relight.native.executable import Service
from relight.native.llvm import jit
from relight.native.routines.language import address_of_routine
from relight.native.runtime.region_code import COUNT_SHIFT, FIRST_RARE, Op
from relight.native.runtime.regions import run_region
from relight.native.runtime.values import Cell, Tag
from relight.native.shapes.symbolic import Symbolic
from relight.tensor.core import Array
from relight.values.objects import UNINITIALIZED

# These are dropped if nothing reads their register.
_LOADS = frozenset((Op.CELL, Op.CONSTANT, Op.SLOT, Op.ITEM, Op.KEY, Op.VALUE))


class Instruction(NamedTuple):
    """A constant or a site is the object itself, and registers are numbered as they were made."""

    op: Op
    operands: tuple[Any, ...]

    def described(self) -> Iterator[tuple[str, Any]]:
        """Each operand, after its kind."""
        kinds = [kind.rstrip("*") for kind in self.op.operands]
        return zip(itertools.chain(kinds, itertools.cycle(kinds[-1:])), self.operands)


def inline_cell(value: Any) -> Cell | None:
    """The cell of a value that needs no more than that."""
    if value is None or value is UNINITIALIZED:
        return Cell(Tag.NONE if value is None else Tag.UNINITIALIZED, 0)
    if type(value) is bool:
        return Cell(Tag.BOOL, int(value))
    if type(value) is int and -1 << 63 <= value < 1 << 63:
        return Cell(Tag.INT, value)
    if type(value) is float:
        return Cell(Tag.FLOAT, *struct.unpack("q", struct.pack("d", value)))
    return None


class Section:
    """Instructions that run one after another."""

    def __init__(self, registers: Iterator[int]) -> None:
        self._registers = registers
        self.instructions: list[Instruction] = []

    def emit(self, op: Op, *operands: Any) -> None:
        self.instructions.append(Instruction(op, operands))

    def call(self, function: Callable[..., Any], *args: int) -> int:
        return self.assign(Op.CALL, Service(function, len(args)), *args)

    def assign(self, op: Op, *operands: Any) -> int:
        """Gives the new register."""
        register = next(self._registers)
        self.emit(op, register, *operands)
        return register


class Code(NamedTuple):
    """An assembled region. It has no address in it."""

    instructions: list[Instruction]
    arity: int
    registers: int
    symbols: int
    constants: list[Any]
    callees: list[Service]

    def rare_routine(self) -> Any:
        if all(each.op < FIRST_RARE for each in self.instructions):
            return None
        from relight.native.runtime.region_effects import run_rare

        return run_rare

    def runtime(self) -> list[jit.Code]:
        """The code that runs it."""
        routines: tuple[Any, ...] = run_region, self.rare_routine()
        return [each.symbol.code() for each in routines if each]

    def linked(self, table: int) -> Array:
        """Its `Region`, given the address of its table."""
        run_rare = self.rare_routine()
        addresses = table, address_of_routine(run_rare) if run_rare else 0
        return np.array([*addresses, *self.words()], np.int64)

    def words(self) -> list[int]:
        """Those of its `Region` that follow the addresses."""
        words = [self.arity, self.registers, self.symbols]
        for op, operands in self.instructions:
            words += op | len(operands) << COUNT_SHIFT, *operands
        return words

    def text(self) -> str:
        return "\n".join(map(self._line, self.instructions))

    def _line(self, instruction: Instruction) -> str:
        shown = [self._shown(*each) for each in instruction.described()]
        start = f"{shown.pop(0)} = " if instruction.op.operands[:1] == ("new",) else ""
        return f"{start}{instruction.op.name.lower()} {', '.join(shown)}".rstrip()

    def _shown(self, kind: str, number: int) -> str:
        if kind in ("constant", "class"):
            return "-" if number < 0 else reprlib.repr(self.constants[number])
        if kind == "site":
            return self.callees[number].function.__name__
        return f"{'r' if kind in ('new', 'value') else 's' if kind == 'size' else ''}{number}"


class Assembler:
    """`guards` run before the sizes are worked out, `inputs` after that, and `ending` last."""

    def __init__(self) -> None:
        self._arguments: list[int] = []
        self._registers = itertools.count()
        self.guards, self.inputs, self.ending = (Section(self._registers) for _ in range(3))
        # What the table has to work out. Some are plain ints.
        self.sizes: list[int] = []
        self._runs: dict[tuple[object, ...], int] = {}

    def argument(self) -> int:
        """The register of the next argument."""
        self._arguments.append(next(self._registers))
        return self._arguments[-1]

    def run_of(self, *sizes: Any) -> int:
        """The position of these among the `sizes`."""
        # Comparing symbolic sizes would make guards.
        key = tuple((id(size),) if type(size) is Symbolic else size for size in sizes)
        if key not in self._runs:
            self._runs[key] = len(self.sizes)
            self.sizes += sizes
        return self._runs[key]

    def assemble(self) -> Code:
        claim = Instruction(Op.CLAIM, ())
        every = [*self.guards.instructions, claim, *self.inputs.instructions]
        registers = {register: position for position, register in enumerate(self._arguments)}
        constants: dict[int, tuple[int, Any]] = {}
        callees: dict[Service, int] = {}

        def numbered(kind: str, operand: Any) -> int:
            if kind in ("new", "value"):
                return registers.setdefault(operand, len(registers))
            if kind == "class" and operand is None:
                return -1
            if kind in ("constant", "class"):
                return constants.setdefault(id(operand), (len(constants), operand))[0]
            return callees.setdefault(operand, len(callees)) if kind == "site" else int(operand)

        instructions = [
            Instruction(each.op, tuple(itertools.starmap(numbered, each.described())))
            for each in _without_unread_loads([*every, *self.ending.instructions])
        ]
        symbols = sum(each.op in (Op.INT_SYMBOL, Op.DIM_SYMBOL) for each in instructions)
        counts = len(self._arguments), len(registers), symbols
        return Code(instructions, *counts, [each for _, each in constants.values()], [*callees])


def _without_unread_loads(instructions: Sequence[Instruction]) -> list[Instruction]:
    """Dead-load elimination, by which a weight or an unchanged attribute costs a call nothing."""
    kept, read = [], set()
    for each in reversed(instructions):
        if each.op not in _LOADS or each.operands[0] in read:
            kept.append(each)
            read |= {operand for kind, operand in each.described() if kind == "value"}
    return kept[::-1]
