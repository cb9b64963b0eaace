"""The fused kernel: a nest of loops around a pointwise formula, which it stores or reduces.

Words: the formula's addresses, the sizes, then the formula's strides. The last dimension is
vectorised, and the first is the unit of work.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from relight.native.kernels import scalars
from relight.native.kernels.abi import (
    Kernel,
    Strip,
    each_vector,
    register_type,
    store_vector,
    stored_type,
)
from relight.native.kernels.formula import Access, Cursors, Evaluator, Formula
from relight.native.llvm.builder import Function, Val, Variable
from relight.native.llvm.target import Target
from relight.tensor.dtypes import BOOL, FLOAT32, FLOAT64, DType
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.pointwise import Pointwise

_STRIP = 32


class LoopsSpec(NamedTuple):
    formula: Formula
    # Whether each loop, from the outside in, is reduced. The reduced ones are adjacent.
    is_reduced: tuple[bool, ...]
    combine: Pointwise | None
    # The lanes of each loop along a line, the widest first.
    widths: tuple[int, ...]
    # The length of a line that is too short for vectors, and is unrolled instead.
    unrolled: int = 0
    # Whether the target is consecutive pairs. The loop before the last is then the vectorised one,
    # and the strides of the two have changed places.
    stores_pairs: bool = False

    def generate(self, target: Target) -> Function:
        return _Generator(self, target).finish()


def _identity(combine: Pointwise, dtype: DType) -> float:
    if combine in (p.add, p.multiply):
        return int(combine is p.multiply)
    if dtype is BOOL:
        return combine is p.minimum
    if dtype.is_floating:
        return math.inf if combine is p.minimum else -math.inf
    limits = np.iinfo(dtype.numpy)
    return int(limits.max if combine is p.minimum else limits.min)


class _Generator:
    def __init__(self, spec: LoopsSpec, target: Target) -> None:
        self._spec = spec
        self._kernel = kernel = Kernel(target)
        self._formula = Evaluator(kernel, spec.formula, spec.widths[0])
        self._last = len(spec.is_reduced) - 1
        self._sizes = kernel.integers(len(spec.is_reduced))
        self._formula.read_strides(len(spec.is_reduced))

    def finish(self) -> Function:
        flags, starts = self._spec.is_reduced, self._formula.starts
        if self._spec.stores_pairs:
            self._nest(range(self._last - 1), starts, self._map_pairs)
        elif self._last and not any(flags) and self._is_transposing:
            self._nest(range(self._last - 1), starts, self._map_strips)
        elif not any(flags):
            self._nest(range(self._last), starts, self._map_line)
        else:
            reduce = self._reduce_along if flags[-1] else self._reduce_across
            self._nest(range(flags.index(True)), starts, reduce)
        return self._kernel.finish()

    def _bounds(self, dim: int) -> tuple[Val, Val]:
        kernel, size = self._kernel, self._sizes[dim]
        return (size.like(0), size) if dim else (kernel.begin, kernel.end)

    def _nest(self, dims: range, cursors: Cursors, body: Callable[[Cursors], None]) -> None:
        if not dims:
            body(cursors)
            return
        with self._kernel.loop(*self._bounds(dims[0])) as index:
            self._nest(dims[1:], self._formula.moved(cursors, dims[0], index), body)

    def _vectors(self, body: Callable[[Strip], None], *bounds: Val) -> None:
        if not self._spec.unrolled:
            start, end = bounds or self._bounds(self._last)
            each_vector(start, end, self._spec.widths, body)
        for index in range(self._spec.unrolled):
            body(Strip(self._sizes[0].like(index), 1))

    @property
    def _is_transposing(self) -> bool:
        is_strided = any(port.access is Access.STRIDED for port in self._spec.formula.sources)
        return is_strided and not self._spec.unrolled

    def _map_strips(self, cursors: Cursors) -> None:
        """Tiles the last loop, so that a strided source is still in cache for the next line."""
        length, width = self._sizes[-1], max(_STRIP, self._spec.widths[0])
        with self._kernel.loop(0, length, width) as start:
            end = (start + width).intrinsic("smin", length)
            rows = range(self._last - 1, self._last)
            self._nest(rows, cursors, lambda line: self._map_line(line, start, end))

    def _map_line(self, cursors: Cursors, *bounds: Val) -> None:
        formula = self._formula
        invariants = formula.invariants(cursors)
        self._vectors(
            lambda at: formula.store(cursors, at, formula.value(cursors, invariants, at)), *bounds
        )

    def _map_pairs(self, cursors: Cursors) -> None:
        formula, element = self._formula, stored_type(self._spec.formula.target.dtype)
        sides = [formula.moved(cursors, self._last - 1, self._kernel.word(n)) for n in range(2)]
        invariants = [*map(formula.invariants, sides)]

        def body(at: Strip) -> None:
            first, second = (formula.value(*side, at) for side in zip(sides, invariants))
            pairs, mask = formula.stored(first.zipped(second)), at.mask and at.mask.zipped(at.mask)
            store_vector(cursors[0].at(element, at.start * 2), pairs, mask)

        self._vectors(body, *self._bounds(self._last - 1))

    def _reduced_dims(self) -> range:
        return range(self._spec.is_reduced.index(True), self._last)

    def _reduce_along(self, cursors: Cursors) -> None:
        """The vectorised dimension is reduced, so the lanes are combined at the end."""
        totals = {n: _Accumulator(self._kernel, self._spec, n) for n in self._spec.widths}
        formula = self._formula

        def line(inner: Cursors) -> None:
            invariants = formula.invariants(inner)
            self._vectors(
                lambda at: totals[at.lanes].add(formula.value(inner, invariants, at), at.mask)
            )

        self._nest(self._reduced_dims(), cursors, line)
        *wider, total = totals.values()
        for each in wider:
            total.absorb(each)
        cursors[0].store(formula.stored(total.result(across_lanes=True)))

    def _reduce_across(self, cursors: Cursors) -> None:
        """The vectorised dimension is kept, so each lane has a result of its own."""
        formula = self._formula

        def body(strip: Strip) -> None:
            total = _Accumulator(self._kernel, self._spec, strip.lanes)

            def term(inner: Cursors) -> None:
                total.add(formula.value(inner, formula.invariants(inner), strip), None)

            self._nest(self._reduced_dims(), cursors, term)
            formula.store(cursors, strip, total.result(across_lanes=False))

        self._vectors(body)


class _Accumulator:
    def __init__(self, kernel: Kernel, spec: LoopsSpec, lanes: int) -> None:
        assert spec.combine
        self._dtype = spec.formula.target.dtype
        # Sums are kept in float64, so that a long one loses no digits.
        self._work = FLOAT64 if spec.combine is p.add and self._dtype is FLOAT32 else self._dtype
        self._combine = scalars.known_lowering(spec.combine, self._work)
        type_ = register_type(self._work, lanes)
        self._identity = kernel.constant(type_, _identity(spec.combine, self._work))
        self._total: Variable = kernel.variable(self._identity)

    def add(self, value: Val, mask: Val | None) -> None:
        value = scalars.convert(value, self._dtype, self._work)
        term = mask.select(value, self._identity) if mask else value
        self._total.set(self._combine(self._total.get(), term))

    def _halved_to(self, lanes: int) -> Val:
        total = self._total.get()
        while (half := total.type.lanes // 2) >= lanes:
            total = self._combine(total.part(0, half), total.part(half, half))
        return total

    def absorb(self, wider: _Accumulator) -> None:
        self._total.set(self._combine(self._total.get(), wider._halved_to(self._total.type.lanes)))

    def result(self, across_lanes: bool) -> Val:
        total = self._halved_to(1) if across_lanes else self._total.get()
        return scalars.convert(total, self._work, self._dtype)
