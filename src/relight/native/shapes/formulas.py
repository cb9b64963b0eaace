"""Compiles symbolic sizes and their guards into instructions for `runtime.formulas`.

The guards `n >= 2` and `n < 100`, and the size `12 * n * m + 4`, become

    WITHIN n, 2, 99
    t = MULTIPLY_ADD n, m, 0
    size = MULTIPLY_ADD t, 12, 4

Each instruction belongs to a stage: 0 if it depends only on the call's own sizes, and otherwise
that of the last measured size that it depends on.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from relight.native.runtime.formulas import Opcode
from relight.native.shapes.operations import COMPUTE, Operation
from relight.native.shapes.polynomials import Monomial, Terms
from relight.native.shapes.symbolic import Symbolic
from relight.native.shapes.symbols import Symbols

_LOWEST, _HIGHEST = -(1 << 63), (1 << 63) - 1
_COMPUTE: dict[Opcode, Callable[[int, int, int], int]] = {
    Opcode.MULTIPLY_ADD: lambda a, b, c: a * b + c,
    Opcode.DIVIDE: lambda a, b, c: a // b,
    Opcode.SHIFT: lambda a, b, c: a >> b,
    Opcode.LEAST: min,
    Opcode.MOST: max,
}
_ON_FLOATS = {
    each: Opcode[each.name] for each in Operation if each.value >= Operation.TO_FLOAT.value
}


class Formulas:
    """Values are known by position: the symbols come first, and then the measured sizes.

    It raises `OverflowError` if the recorded call's own sizes need more than 64 bits.
    """

    def __init__(self, symbols: Symbols) -> None:
        measured = symbols.measured
        # As in the recorded call. A constant is a value that no instruction writes.
        self.values: list[int] = []
        self.stage_of: list[int] = []
        self.stages: list[list[tuple[int, ...]]] = [[] for _ in range(len(measured) + 1)]
        self._symbols = symbols
        self._constants: dict[int, int] = {}
        self._results: dict[tuple[int, ...], int] = {}
        self._sums: dict[Terms, int] = {}
        self._atoms: dict[int, int] = {}
        for stage, size in [*((0, each) for each in symbols.symbols), *enumerate(measured, 1)]:
            (((atom,), _),) = size.terms
            self._atoms[atom] = self._new_value(size.value, stage)
        self._zero = self._constant(0)
        self._add_guards()

    def position(self, size: Any) -> int:
        if type(size) is not Symbolic:
            return self._constant(size)
        self._add_atoms(size.terms)
        return self._sum(size.terms)

    def _new_value(self, value: int, stage: int) -> int:
        if not _LOWEST <= value <= _HIGHEST:
            raise OverflowError("a size does not fit in 64 bits")
        self.values.append(value)
        self.stage_of.append(stage)
        return len(self.values) - 1

    def _constant(self, value: int) -> int:
        if value not in self._constants:
            self._constants[value] = self._new_value(value, 0)
        return self._constants[value]

    def _emit(self, opcode: Opcode, a: int, b: int, c: int) -> int:
        if (key := (opcode, a, b, c)) not in self._results:
            stage, values = max(self.stage_of[each] for each in (a, b, c)), self.values
            compute, result = _COMPUTE.get(opcode), self._zero
            if compute:
                result = self._new_value(compute(values[a], values[b], values[c]), stage)
            self.stages[stage].append((opcode, result, a, b, c))
            self._results[key] = result
        return self._results[key]

    def _sum(self, terms: Terms) -> int:
        """The position of a polynomial, whose atoms must have been added."""
        if terms not in self._sums:
            total = self._zero
            for monomial, factor in terms:
                if not monomial:
                    total = self._constant(factor)
                elif factor == 1 and total == self._zero:
                    total = self._product(monomial)
                else:
                    product, scale = self._product(monomial), self._constant(factor)
                    total = self._emit(Opcode.MULTIPLY_ADD, product, scale, total)
            self._sums[terms] = total
        return self._sums[terms]

    def _product(self, monomial: Monomial) -> int:
        product, *others = (self._atoms[atom] for atom in monomial)
        for other in others:
            product = self._emit(Opcode.MULTIPLY_ADD, product, other, self._zero)
        return product

    def _missing_atoms(self, terms: Terms) -> list[int]:
        return [atom for monomial, _ in terms for atom in monomial if atom not in self._atoms]

    def _add_atoms(self, terms: Terms) -> None:
        """With no recursion, since atoms may nest thousands deep."""
        needed, pending = set[int](), self._missing_atoms(terms)
        while pending:
            if (atom := pending.pop()) not in needed:
                needed.add(atom)
                for operand in self._symbols.atoms[atom].operands:
                    if type(operand) is Symbolic:
                        pending += self._missing_atoms(operand.terms)
        for atom in sorted(needed):
            self._atoms[atom] = self._atom(*self._symbols.atoms[atom])

    def _atom(self, operation: Operation, operands: Sequence[Any]) -> int:
        assert operation is not Operation.MEASURED, "no step measures a size that is needed"
        result, *others = map(self.position, operands)
        if operation is Operation.QUOTIENT:
            divisor = operands[1]
            if type(divisor) is int and divisor > 0 and divisor.bit_count() == 1:
                shift = self._constant(divisor.bit_length() - 1)
                return self._emit(Opcode.SHIFT, result, shift, self._zero)
            return self._emit(Opcode.DIVIDE, result, others[0], self._zero)
        if operation in _ON_FLOATS:
            value = COMPUTE[operation](*(self.values[each] for each in (result, *others)))
            stage = max(self.stage_of[each] for each in (result, *others))
            place, second = self._new_value(value, stage), others[0] if others else self._zero
            self.stages[stage].append((_ON_FLOATS[operation], place, result, second, self._zero))
            return place
        opcode = Opcode.LEAST if operation is Operation.LEAST else Opcode.MOST
        for start in range(0, len(others), 2):
            result = self._emit(opcode, result, others[start], others[start : start + 2][-1])
        return result

    def _add_guards(self) -> None:
        """Guards that differ only in a constant become one range, which cannot overflow."""
        ranges: dict[Terms, tuple[int, int]] = {}
        excluded: list[tuple[Terms, int]] = []
        for size, relation in self._symbols.guards:
            sign = 1 if size.terms[-1][1] > 0 else -1
            terms = tuple([(monomial, sign * part) for monomial, part in size.terms if monomial])
            bound = -sign * dict(size.terms).get((), 0)
            low, high = ranges.get(terms, (_LOWEST, _HIGHEST))
            if relation == "!=":
                excluded.append((terms, bound))
            elif relation == "==":
                low, high = max(low, bound), min(high, bound)
            elif (relation == ">=") == (sign > 0):
                low = max(low, bound + (relation == "<"))
            else:
                high = min(high, bound - (relation == "<"))
            ranges[terms] = low, high
        for terms, (low, high) in ranges.items():
            self._add_atoms(terms)
            if (low, high) != (_LOWEST, _HIGHEST):
                self._emit(Opcode.WITHIN, self._sum(terms), *map(self._constant, (low, high)))
        for terms, bound in excluded:
            if ranges[terms][0] <= bound <= ranges[terms][1]:
                self._emit(Opcode.DIFFERS, self._sum(terms), self._constant(bound), self._zero)
