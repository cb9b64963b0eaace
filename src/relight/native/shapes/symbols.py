"""The symbols of one recording, the formulas made of them, and the guards on those.

Sizes that the program requires to be equal become one: after `m == n + 1` has held, whatever was
made of `m` is *reduced* to a polynomial in `n`, and hashes and compares as that.

A polynomial that grows large becomes an atom of later ones, so each operation costs a bounded
amount. That may hide that two sizes are equal, which only costs a guard.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple, Protocol

from relight.errors import Frame
from relight.native.shapes import polynomials
from relight.native.shapes.operations import COMPUTE, Operation
from relight.native.shapes.polynomials import Terms
from relight.native.shapes.symbolic import Symbolic, is_never_below, lower_bound, sizes_in, typical
from relight.tensor.primitive import UntraceableError
from relight.tensor.sizes import is_symbolic

_MOST_TERMS, _MOST_DEGREE = 24, 12
# The limit on coefficients and atoms. Squaring a size again and again would otherwise fill memory.
_LARGEST = 1 << 128
# The limit on the terms of all a recording's polynomials, which bounds the time spent on them.
_MOST_TERMS_IN_ALL = 1 << 19
# A size that is smaller in the recorded call is planned as if it were this.
_LEAST_TYPICAL_SIZE = 16


class Atom(NamedTuple):
    """The one operand of a symbol is a number that tells it from the others."""

    operation: Operation
    operands: tuple[Any, ...]


class Oracle(Protocol):
    """Decides what a recording would otherwise compute from the values of its sample."""

    def condition(self) -> bool: ...

    def count(self, is_size: bool) -> int: ...

    def note_guess(self) -> None:
        """Says that an operator was given made-up values, which do only for an error's text."""


class Symbols:
    """The sizes of one recording. An atom is a symbol, or a formula that is no polynomial."""

    oracle: Oracle | None = None

    def __init__(self) -> None:
        self.symbols: list[Any] = []
        # The symbols whose values steps write, in the order of those steps.
        self.measured: list[Any] = []
        self.atoms: list[Atom] = []
        # Each is a size and how it must compare with 0 (">=", "<", "==" or "!="), with its line.
        self.guards: dict[tuple[Symbolic, str], Frame | None] = {}
        # The atoms that a guard holds to one value, each with the line that made the guard.
        self.pins: dict[int, Frame | None] = {}
        # Likewise for the symbols of a formula whose very value was needed, as `n // 4` may be.
        self.needed: dict[int, Frame | None] = {}
        # The line that is being recorded.
        self.frame: Frame | None = None
        # Planning keeps sizes in dicts, so by then their hashes must have stopped changing.
        self.is_recording = True
        # By atom: its value in this call and in a typical one, and the least that it can be.
        self._values: list[int] = []
        self._typical_values: list[int] = []
        self.lowest: dict[int, int] = {}
        # By atom: how many sizes have been measured when its value is known.
        self._stages: list[int] = []
        self._terms_made = 0
        self._formulas: dict[Atom, Symbolic] = {}
        self._sizes: dict[Terms, Symbolic] = {}
        self._users: dict[int, list[Symbolic]] = defaultdict(list)

    def symbol(self, value: int, is_size: bool = False, largest: int = 0) -> Any:
        """A size is never negative, and is planned for the `largest` value that it has had.

        Another int is likely to be an index, which must stay small.
        """
        self.symbols.append(
            self.formula(Operation.GIVEN, (len(self.symbols),), value, is_size, largest)
        )
        return self.symbols[-1]

    def measure(self, value: int, is_size: bool) -> Any:
        size = self.formula(Operation.MEASURED, (len(self.measured),), value, is_size)
        self.measured.append(size)
        if is_size:
            self.guards[size, ">="] = self.frame
        return size

    def formula(
        self,
        operation: Operation,
        operands: tuple[Any, ...],
        value: int,
        is_size: bool = True,
        largest: int = 0,
    ) -> Any:
        atom = Atom(operation, operands)
        if atom not in self._formulas:
            if abs(value) >= _LARGEST:
                raise UntraceableError("a size that it computes is too large")
            if operation in COMPUTE:
                typical, lowest = _typical_result(atom, value), _lowest_result(atom)
            elif is_size:
                typical, lowest = max(value, largest, _LEAST_TYPICAL_SIZE), 0
            else:
                typical, lowest = 2 if 0 <= value < 2 else value, None
            if lowest is not None:
                self.lowest[len(self.atoms)] = lowest
            self.atoms.append(atom)
            self._stages.append(self._stage_of(atom))
            self._values.append(value)
            self._typical_values.append(typical)
            self._formulas[atom] = self.polynomial((((len(self.atoms) - 1,), 1),))
        return self._formulas[atom]

    def _stage_of(self, atom: Atom) -> int:
        if atom.operation is Operation.MEASURED:
            return len(self.measured) + 1
        used = (n for size in sizes_in(atom.operands) for n in polynomials.atoms_of(size.terms))
        return max((self._stages[number] for number in used), default=0)

    def polynomial(self, terms: Terms) -> Any:
        """A plain int if it is constant."""
        if polynomials.is_constant(terms):
            return terms[0][1] if terms else 0
        if terms not in self._sizes:
            self._terms_made += len(terms)
            if self._terms_made > _MOST_TERMS_IN_ALL:
                raise UntraceableError("the formulas of its sizes grow too large")
            value = polynomials.evaluate(terms, self._values)
            size = Symbolic(self, terms, value, polynomials.evaluate(terms, self._typical_values))
            for atom in polynomials.atoms_of(terms):
                self._users[atom].append(size)
            self._sizes[terms] = (
                self.formula(Operation.SAME, (size,), value) if _is_large(terms) else size
            )
        return self._sizes[terms]

    def guard(self, size: Symbolic, relation: str) -> None:
        """Requires `size <relation> 0` of later calls, and draws what follows from that."""
        self.guards.setdefault((size, relation), self.frame)
        terms = size.reduced
        if relation == "==":
            if len(atoms := polynomials.atoms_of(terms)) == 1:
                self.pins.setdefault(max(atoms), self.frame)
            if self.is_recording:
                self._solve(terms, max(atoms, key=lambda atom: (self._stages[atom], atom)))
        elif linear := polynomials.as_linear(terms):
            atom, factor, constant = linear
            if relation == "<":
                factor, constant = -factor, -constant - 1
            if relation != "!=" and factor > 0:
                self._raise_lowest(atom, -(constant // factor))
            elif relation == "!=" and atom in self.lowest:
                self.lowest[atom] += not factor * self.lowest[atom] + constant

    def require(self, size: Any) -> None:
        """Guards that a size, which is not negative in this call, is not in later ones."""
        if type(size) is Symbolic and not is_never_below(size, 0):
            self.guard(size, ">=")

    def spelling(self, size: Symbolic) -> str:
        return str(int(size))

    def note_needed(self, size: Symbolic) -> None:
        pending = [*polynomials.atoms_of(size.reduced)]
        while pending:
            if (atom := pending.pop()) not in self.needed:
                self.needed[atom] = self.frame
                for operand in sizes_in(self.atoms[atom].operands):
                    pending += polynomials.atoms_of(operand.reduced)

    def _raise_lowest(self, atom: int, value: int) -> None:
        self.lowest[atom] = max(self.lowest.get(atom, value), value)

    def _solve(self, zero: Terms, atom: int) -> None:
        """Restates the atom that is known last by the others, if that takes no division."""
        (monomial, factor), *others = (term for term in zero if atom in term[0])
        if others or monomial != (atom,) or any(part % factor for _, part in zero):
            return
        solution = tuple([(each, -part // factor) for each, part in zero if each != monomial])
        if atom in self.lowest and (linear := polynomials.as_linear(solution)) and linear[1] == 1:
            # Steps may rely on this before the equation can be checked, so it has its own guard.
            self.require(self.polynomial(solution) - self.lowest[atom])
        for size in self._users.pop(atom, ()):
            if atom in polynomials.atoms_of(size.reduced):
                size.become(self.polynomial(polynomials.substitute(size.reduced, atom, solution)))
                for other in polynomials.atoms_of(size.reduced):
                    self._users[other].append(size)


def _typical_result(atom: Atom, value: int) -> int:
    try:
        result = COMPUTE[atom.operation](*map(typical, atom.operands))
    except (ArithmeticError, ValueError):
        return value
    return result if abs(result) < _LARGEST else value


def _lowest_result(atom: Atom) -> int | None:
    bounds = [*map(lower_bound, atom.operands)]
    known = [bound for bound in bounds if bound is not None]
    if atom.operation is Operation.MOST:
        return max(known, default=None)
    if len(known) < len(bounds):
        return None
    if atom.operation is not Operation.QUOTIENT:
        return min(known) if atom.operation in (Operation.LEAST, Operation.SAME) else None
    if not is_symbolic(atom.operands[1]):
        return known[0] // known[1] if known[1] > 0 else None
    return 0 if min(known) >= 0 else None


def _is_large(terms: Terms) -> bool:
    return len(terms) > _MOST_TERMS or any(
        len(monomial) > _MOST_DEGREE or abs(factor) > _LARGEST for monomial, factor in terms
    )
