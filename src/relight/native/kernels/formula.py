"""A pointwise formula inside a kernel: the body of a loop nest, or the epilogue of a product.

Its words are the addresses of the target and the sources, and later the strides of those that move.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from relight.native.kernels import scalars
from relight.native.kernels.abi import (
    Kernel,
    Strip,
    dot,
    from_stored,
    load_vector,
    prefetch,
    store_vector,
    stored_type,
    to_stored,
)
from relight.native.llvm.builder import Val
from relight.tensor.dtypes import DType
from relight.tensor.primitives.pointwise import Pointwise

# How many vectors a formula that is bound by latency takes at once.
INTERLEAVED = 4


class Access(enum.Enum):
    """How an operand moves along the vectorised dimension."""

    BROADCAST = 0
    CONSECUTIVE = 1
    STRIDED = 2
    # One number for the whole step, which has no strides among the words.
    UNIFORM = 3
    # A stride of 2, as of one part of complex numbers.
    ALTERNATE = 4


class Port(NamedTuple):
    dtype: DType
    access: Access


class Instruction(NamedTuple):
    """Reads earlier values by number. With no primitive, it converts."""

    primitive: Pointwise | None
    arguments: tuple[int, ...]
    dtype: DType


def is_latency_bound(instructions: Sequence[Instruction]) -> bool:
    """Whether they have long dependent chains, which gain from several vectors at once."""
    return any(scalars.is_polynomial(each.primitive, each.dtype) for each in instructions)


class Formula(NamedTuple):
    """Its values are those that the kernel gives it, the sources, and then the instructions'."""

    target: Port
    sources: tuple[Port, ...]
    instructions: tuple[Instruction, ...]

    @property
    def is_latency_bound(self) -> bool:
        return is_latency_bound(self.instructions)

    @property
    def is_self_contained(self) -> bool:
        return all(port.access is Access.UNIFORM for port in self.sources)


# The address of each operand, the target first, at the current point of the loops.
Cursors = Sequence[Val]


class Evaluator:
    """`lanes` is the width of the widest strip."""

    def __init__(self, kernel: Kernel, formula: Formula, lanes: int) -> None:
        self._kernel = kernel
        self._formula = formula
        self._lanes = lanes
        self._ports = (formula.target, *formula.sources)
        self._strides: list[list[Val]] = []
        self.starts = [kernel.address() for _ in self._ports]
        self._uniform = self._splats(self.starts, Access.UNIFORM)

    def read_strides(self, loops: int) -> None:
        """A strided operand's last loop is the vectorised one."""
        self._strides = [
            [] if port.access is Access.UNIFORM else self._kernel.integers(loops)
            for port in self._ports
        ]

    def moved(self, cursors: Cursors, first_loop: int, *indices: Val) -> Cursors:
        return [
            cursor.at(stored_type(port.dtype), dot(indices, strides[first_loop:]))
            if strides and indices
            else cursor
            for cursor, port, strides in zip(cursors, self._ports, self._strides)
        ]

    def _splats(self, cursors: Cursors, access: Access) -> dict[int, Val]:
        return {
            operand: cursors[operand].load(stored_type(port.dtype)).splat(self._lanes)
            for operand, port in enumerate(self._ports)
            if operand and port.access is access
        }

    def invariants(self, cursors: Cursors) -> dict[int, Val]:
        """Loaded before a line: LLVM cannot move them, not knowing what the stores touch."""
        return self._uniform | self._splats(cursors, Access.BROADCAST)

    def _addresses(self, operand: int, cursors: Cursors, strip: Strip) -> list[Val]:
        """That of the strip, or of each lane: processors' own gathers are slower than loads."""
        element, (index, lanes, mask) = stored_type(self._ports[operand].dtype), strip
        if self._ports[operand].access not in (Access.STRIDED, Access.ALTERNATE):
            return [cursors[operand].at(element, index)]
        stride = self._strides[operand][-1]
        first = cursors[operand].at(element, index * stride)
        if mask:
            return [first.at(element, self._kernel.lane_numbers(lanes) * stride.splat(lanes))]
        return [first.at(element, stride * lane) for lane in range(lanes)]

    def _load(self, operand: int, cursors: Cursors, strip: Strip) -> Val:
        (dtype, access), (index, lanes, mask) = self._ports[operand], strip
        if access is Access.ALTERNATE and lanes > 1 and not mask:
            # The second vector starts one element early, so as to end at the last one wanted.
            starts = (
                cursors[operand].at(stored_type(dtype), index * 2 + n) for n in (0, lanes - 1)
            )
            low, high = (start.load(stored_type(dtype, lanes)) for start in starts)
            return low.shuffled(high, (2 * n + (2 * n >= lanes) for n in range(lanes)))
        addresses = self._addresses(operand, cursors, strip)
        if len(addresses) == 1:
            return load_vector(addresses[0], stored_type(dtype, strip.lanes), strip.mask)
        return self._kernel.vector([address.load(stored_type(dtype)) for address in addresses])

    def value(
        self,
        cursors: Cursors,
        invariants: dict[int, Val],
        strip: Strip,
        *given: tuple[Val, DType],
    ) -> Val:
        values, dtypes = [value for value, _ in given], [dtype for _, dtype in given]
        for operand, (dtype, _) in enumerate(self._formula.sources, 1):
            if operand in invariants:
                value = invariants[operand].part(0, strip.lanes)
            else:
                value = self._load(operand, cursors, strip)
            values.append(from_stored(value, dtype))
            dtypes.append(dtype)
        for primitive, arguments, dtype in self._formula.instructions:
            operands, source = [values[number] for number in arguments], dtypes[arguments[-1]]
            if primitive is None:
                values.append(scalars.convert(operands[0], source, dtype))
            else:
                values.append(scalars.known_lowering(primitive, source)(*operands))
            dtypes.append(dtype)
        return values[-1]

    def prefetch(self, cursors: Cursors, index: Val) -> None:
        """Asks for that element of the target, and of each source that is read in order."""
        for cursor, port in zip(cursors, self._ports):
            if port.access is Access.CONSECUTIVE:
                prefetch(cursor.at(stored_type(port.dtype), index))

    def stored(self, value: Val) -> Val:
        return to_stored(value, self._formula.target.dtype)

    def store(self, cursors: Cursors, strip: Strip, value: Val) -> None:
        value, addresses = self.stored(value), self._addresses(0, cursors, strip)
        if len(addresses) == 1:
            store_vector(addresses[0], value, strip.mask)
            return
        for lane, address in enumerate(addresses):
            address.store(value.lane(lane))
