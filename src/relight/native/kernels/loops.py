"""The fused kernel: a nest of loops around a pointwise expression, which it stores or reduces.

Words: the target's address and each source's; the sizes; then the strides of the target and of
each source. The last dimension is vectorised, and the first is the unit of work.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from relight.native.kernels import scalars
from relight.native.kernels.abi import Kernel, first_lanes, load_vector, store_vector, stored_type
from relight.native.kernels.llvm import Function, Ty, Val, Variable
from relight.native.kernels.target import Target
from relight.tensor import pointwise as p
from relight.tensor.dtypes import BOOL, FLOAT32, FLOAT64, DType
from relight.tensor.pointwise import Pointwise


class Access(enum.Enum):
    """How an operand moves along the vectorised dimension."""

    BROADCAST = 0
    CONSECUTIVE = 1
    STRIDED = 2


class Port(NamedTuple):
    dtype: DType
    access: Access


class Instruction(NamedTuple):
    """Reads earlier values by number; the sources come first. With no primitive, it converts."""

    primitive: Pointwise | None
    arguments: tuple[int, ...]
    dtype: DType


class LoopsSpec(NamedTuple):
    target: Port
    sources: tuple[Port, ...]
    instructions: tuple[Instruction, ...]
    # Whether each loop, from the outside in, is reduced. The reduced ones are adjacent.
    is_reduced: tuple[bool, ...]
    combine: Pointwise | None
    is_scalar: bool

    def generate(self, target: Target) -> Function:
        return _Generator(self, 1 if self.is_scalar else target.lanes(FLOAT32)).finish()


def _identity(combine: Pointwise, dtype: DType) -> float:
    if combine in (p.add, p.multiply):
        return int(combine is p.multiply)
    if dtype is BOOL:
        return combine is p.minimum
    if dtype.is_floating:
        return math.inf if combine is p.minimum else -math.inf
    limits = np.iinfo(dtype.numpy)
    return int(limits.max if combine is p.minimum else limits.min)


# The address of each operand, the target first, at the current point of the loops.
Cursors = Sequence[Val]


class _Generator:
    def __init__(self, spec: LoopsSpec, lanes: int) -> None:
        self._spec = spec
        self._lanes = lanes
        self._ports = (spec.target, *spec.sources)
        self._kernel = kernel = Kernel()
        self._starts = [kernel.address() for _ in self._ports]
        self._last = len(spec.is_reduced) - 1
        self._sizes = kernel.integers(len(spec.is_reduced))
        self._strides = [kernel.integers(len(spec.is_reduced)) for _ in self._ports]

    def finish(self) -> Function:
        flags = self._spec.is_reduced
        if not any(flags):
            self._nest(range(self._last), self._starts, self._map_line)
        else:
            reduce = self._reduce_along if flags[-1] else self._reduce_across
            self._nest(range(flags.index(True)), self._starts, reduce)
        return self._kernel.finish()

    def _bounds(self, dim: int) -> tuple[Val, Val]:
        kernel, size = self._kernel, self._sizes[dim]
        return (size.like(0), size) if dim else (kernel.begin, kernel.end)

    def _nest(self, dims: range, cursors: Cursors, body: Callable[[Cursors], None]) -> None:
        if not dims:
            body(cursors)
            return
        with self._kernel.loop(*self._bounds(dims[0])) as index:
            moved = [
                cursor.at(stored_type(port.dtype), index * strides[dims[0]])
                for cursor, port, strides in zip(cursors, self._ports, self._strides)
            ]
            self._nest(dims[1:], moved, body)

    def _vectors(self, body: Callable[[Val, Val | None], None]) -> None:
        """Calls `body` with the index of each full vector, then of the masked remainder."""
        start, end = self._bounds(self._last)
        rest = (end - start) % self._lanes
        with self._kernel.loop(start, end - rest, self._lanes) as index:
            body(index, None)
        if self._lanes > 1:
            with self._kernel.when(rest > 0):
                body(end - rest, first_lanes(rest, self._lanes))

    def _address(self, operand: int, cursors: Cursors, index: Val) -> Val:
        port = self._ports[operand]
        if port.access is Access.STRIDED:
            lanes, stride = self._lanes, self._strides[operand][-1]
            steps = self._kernel.lane_numbers(lanes) * stride.splat(lanes)
            return (
                cursors[operand]
                .at(stored_type(port.dtype), index * stride)
                .at(stored_type(port.dtype), steps)
            )
        return cursors[operand].at(stored_type(port.dtype), index)

    def _broadcasts(self, cursors: Cursors) -> dict[int, Val]:
        """Loaded before the loop: LLVM cannot move them, not knowing what the stores touch."""
        return {
            operand: cursors[operand].load(stored_type(port.dtype)).splat(self._lanes)
            for operand, port in enumerate(self._ports)
            if operand and port.access is Access.BROADCAST
        }

    def _evaluate(
        self, cursors: Cursors, loaded: dict[int, Val], index: Val, mask: Val | None
    ) -> Val:
        values, dtypes = [], [port.dtype for port in self._spec.sources]
        for operand, dtype in enumerate(dtypes, 1):
            type_ = stored_type(dtype, self._lanes)
            value = loaded.get(operand) or load_vector(
                self._address(operand, cursors, index), type_, mask
            )
            values.append(value.differs(0) if dtype is BOOL else value)
        for primitive, arguments, dtype in self._spec.instructions:
            operands, source = [values[number] for number in arguments], dtypes[arguments[-1]]
            if primitive is None:
                values.append(scalars.convert(operands[0], source, dtype))
            else:
                values.append(_lowering(primitive, source)(*operands))
            dtypes.append(dtype)
        return values[-1]

    def _stored(self, value: Val) -> Val:
        return value.cast("zext", "i8") if self._spec.target.dtype is BOOL else value

    def _map_line(self, cursors: Cursors) -> None:
        loaded = self._broadcasts(cursors)

        def body(index: Val, mask: Val | None) -> None:
            value = self._stored(self._evaluate(cursors, loaded, index, mask))
            store_vector(self._address(0, cursors, index), value, mask)

        self._vectors(body)

    def _reduced_dims(self, end: int) -> range:
        return range(self._spec.is_reduced.index(True), end)

    def _reduce_along(self, cursors: Cursors) -> None:
        """The vectorised dimension is reduced, so the lanes are combined at the end."""
        total = _Accumulator(self._kernel, self._spec, self._lanes)

        def line(inner: Cursors) -> None:
            loaded = self._broadcasts(inner)
            self._vectors(lambda i, mask: total.add(self._evaluate(inner, loaded, i, mask), mask))

        self._nest(self._reduced_dims(self._last), cursors, line)
        cursors[0].store(self._stored(total.result(across_lanes=True)))

    def _reduce_across(self, cursors: Cursors) -> None:
        """The vectorised dimension is kept, so each lane has a result of its own."""

        def body(index: Val, mask: Val | None) -> None:
            total = _Accumulator(self._kernel, self._spec, self._lanes)

            def term(inner: Cursors) -> None:
                total.add(self._evaluate(inner, self._broadcasts(inner), index, mask), None)

            self._nest(self._reduced_dims(self._last), cursors, term)
            value = self._stored(total.result(across_lanes=False))
            store_vector(self._address(0, cursors, index), value, mask)

        self._vectors(body)


def _lowering(primitive: Pointwise, dtype: DType) -> scalars.Lowering:
    found = scalars.lowering(primitive, dtype)
    assert found, f"{primitive} has no lowering for {dtype}"
    return found


class _Accumulator:
    def __init__(self, kernel: Kernel, spec: LoopsSpec, lanes: int) -> None:
        assert spec.combine
        self._dtype = spec.target.dtype
        # Sums are kept in float64, so that a long one loses no digits.
        self._work = FLOAT64 if spec.combine is p.add and self._dtype is FLOAT32 else self._dtype
        self._combine = _lowering(spec.combine, self._work)
        type_ = Ty("i1", lanes) if self._work is BOOL else stored_type(self._work, lanes)
        self._identity = kernel.constant(type_, _identity(spec.combine, self._work))
        self._total: Variable = kernel.variable(self._identity)

    def add(self, value: Val, mask: Val | None) -> None:
        value = scalars.convert(value, self._dtype, self._work)
        term = mask.select(value, self._identity) if mask else value
        self._total.set(self._combine(self._total.get(), term))

    def result(self, across_lanes: bool) -> Val:
        total = self._total.get()
        while across_lanes and (half := total.type.lanes // 2):
            total = self._combine(_lanes_of(total, 0, half), _lanes_of(total, half, half))
        return scalars.convert(total, self._work, self._dtype)


def _lanes_of(vector: Val, first: int, count: int) -> Val:
    chosen = ", ".join(f"i32 {lane}" for lane in range(first, first + count))
    text = f"shufflevector {vector}, {vector.type} poison, <{count} x i32> <{chosen}>"
    return vector.function.emit(Ty(vector.type.scalar, count), text)
