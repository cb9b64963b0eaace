"""Symbolic sizes: ints that remember how they were computed, and what was asked of them.

A call is recorded and planned by code that takes these for plain ints. Each comparison answers
for the call at hand and becomes a guard, and whatever needs the very value *pins* it with a guard.
So the plan holds for all sizes that pass the guards, and its words are polynomials in them.

A polynomial that grows large becomes an atom of later ones, so each operation costs a bounded
amount. That may hide that two sizes are equal, which only costs a guard.

A size hashes by identity. That suits caches, but sets of sizes must not decide anything.

This file is the algebra. `recording.symbol_choice` chooses which sizes are symbols, and
`recording.size_operators` says which operators may be given one. `formulas` compiles the atoms and
guards for the runtime.
"""

from __future__ import annotations

import enum
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from relight.tensor.layout import coalesce
from relight.tensor.primitive import UntraceableError

# A product of atoms, by their numbers in order, and a sum of such products with coefficients.
Monomial = tuple[int, ...]
Terms = tuple[tuple[Monomial, int], ...]

# Set while a finished plan goes back to NumPy: the value of each size in that call.
ACTUAL: ContextVar[Mapping[Any, int] | None] = ContextVar("actual", default=None)

_MOST_TERMS, _MOST_DEGREE = 24, 12
# The limit on coefficients and atoms. Squaring a size again and again would otherwise fill memory.
_LARGEST = 1 << 128
# The limit on the terms of all a recording's polynomials, which bounds the time spent on them.
_MOST_TERMS_IN_ALL = 1 << 19


class Operation(enum.Enum):
    # A symbol whose value comes with the call.
    GIVEN = enum.auto()
    # A symbol whose value a step of the plan writes, such as the count of a mask.
    MEASURED = enum.auto()
    # A large polynomial.
    SAME = enum.auto()
    QUOTIENT = enum.auto()
    LEAST = enum.auto()
    MOST = enum.auto()


class Atom(NamedTuple):
    """The one operand of a symbol is a number that tells it from the others."""

    operation: Operation
    operands: tuple[Any, ...]


class Symbols:
    """The sizes of one recording. An atom is a symbol, or a formula that is no polynomial."""

    def __init__(self) -> None:
        self.symbols: list[Any] = []
        self.pinned: set[Symbolic] = set()
        self.atoms: list[Atom] = []
        # Each is a size and how it must compare with 0: ">=", "<", "==" or "!=".
        self.guards: dict[tuple[Symbolic, str], None] = {}
        self._terms_made = 0
        self._atom_values: list[int] = []
        self._formulas: dict[Atom, Symbolic] = {}
        self._sizes: dict[Terms, Symbolic] = {}
        self._symbol_of_atom: dict[int, Symbolic] = {}

    def symbol(self, value: int) -> Any:
        self.symbols.append(self.formula(Operation.GIVEN, (len(self.symbols),), value))
        self._symbol_of_atom[len(self._atom_values) - 1] = self.symbols[-1]
        return self.symbols[-1]

    def formula(self, operation: Operation, operands: tuple[Any, ...], value: int) -> Any:
        atom = Atom(operation, operands)
        if atom not in self._formulas:
            if abs(value) >= _LARGEST:
                raise UntraceableError("a size that it computes is too large")
            self.atoms.append(atom)
            self._atom_values.append(value)
            self._formulas[atom] = self.polynomial({(len(self.atoms) - 1,): 1})
        return self._formulas[atom]

    def polynomial(self, coefficients: Mapping[Monomial, int]) -> Any:
        """A plain int if it is constant. Equal polynomials are one object."""
        terms = tuple(sorted(term for term in coefficients.items() if term[1]))
        if not any(monomial for monomial, _ in terms):
            return terms[0][1] if terms else 0
        if terms not in self._sizes:
            self._terms_made += len(terms)
            if self._terms_made > _MOST_TERMS_IN_ALL:
                raise UntraceableError("the formulas of its sizes grow too large")
            value = 0
            for monomial, part in terms:
                for atom in monomial:
                    part *= self._atom_values[atom]
                value += part
            size = Symbolic(self, terms, value)
            self._sizes[terms] = (
                self.formula(Operation.SAME, (size,), value) if _is_large(terms) else size
            )
        return self._sizes[terms]

    def guard(self, size: Symbolic, relation: str) -> None:
        """Requires `size <relation> 0` of later calls."""
        if (size, relation) in self.guards:
            return
        self.guards[size, relation] = None
        atoms = {atom for monomial, _ in size.terms for atom in monomial}
        if relation == "==" and len(atoms) == 1 and (atom := atoms.pop()) in self._symbol_of_atom:
            self.pinned.add(self._symbol_of_atom[atom])


def _is_large(terms: Terms) -> bool:
    return len(terms) > _MOST_TERMS or any(
        len(monomial) > _MOST_DEGREE or abs(factor) > _LARGEST for monomial, factor in terms
    )


def _terms(value: Any) -> Terms:
    return value.terms if type(value) is Symbolic else (((), int(value)),)


def _on_ints(method: Callable[[Symbolic, Any], Any], plain: Callable[[Any, Any], Any]) -> Any:
    """Caches the results of `method`, and so its guards. A non-int operand pins the size."""

    def remembered(self: Symbolic, other: Any) -> Any:
        if type(other) not in (int, Symbolic, bool):
            return plain(int(self), other) if hasattr(other, "__float__") else NotImplemented
        answer = self.answers.get((method, other))
        if answer is None:
            answer = self.answers[method, other] = method(self, other)
        return answer

    return remembered


def _sum(self: Symbolic, other: Any) -> Any:
    total = defaultdict(int, self.terms)
    for monomial, factor in _terms(other):
        total[monomial] += factor
    return self.scope.polynomial(total)


def _product(self: Symbolic, other: Any) -> Any:
    total: dict[Monomial, int] = defaultdict(int)
    for (first, a), (second, b) in itertools.product(self.terms, _terms(other)):
        total[tuple(sorted(first + second))] += a * b
    return self.scope.polynomial(total)


def _exact_part(scope: Symbols, dividend: Any, divisor: Any) -> Any:
    """The quotient as far as long division by the divisor's highest term goes evenly."""
    lead, lead_factor = max(_terms(divisor), key=_degree)
    quotient: Any = 0
    for _ in range(_MOST_TERMS):
        for monomial, factor in sorted(_terms(dividend), key=_degree, reverse=True):
            if factor and not factor % lead_factor and _divides(lead, monomial):
                rest = list(monomial)
                for atom in lead:
                    rest.remove(atom)
                part = scope.polynomial({tuple(rest): factor // lead_factor})
                quotient, dividend = quotient + part, dividend - part * divisor
                break
        else:
            break
    return quotient


def _degree(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


def _divides(factor: Monomial, product: Monomial) -> bool:
    return all(factor.count(atom) <= product.count(atom) for atom in factor)


def _quotient(scope: Symbols, dividend: Any, divisor: Any) -> Any:
    if not divisor:
        raise ZeroDivisionError("integer division or modulo by zero")
    exact = _exact_part(scope, dividend, divisor)
    rest = dividend - exact * divisor
    if Symbolic not in (type(rest), type(divisor)) or (type(rest) is int and not rest):
        return exact + hint(rest) // hint(divisor)
    # An offset within a row, divided by the row's stride, is 0 for every size that matters.
    if type(divisor) is Symbolic and abs(hint(rest)) < hint(divisor):
        rows = hint(rest) // hint(divisor)
        if rows * divisor <= rest < (rows + 1) * divisor:
            return exact + rows
    return exact + scope.formula(Operation.QUOTIENT, (rest, divisor), hint(rest) // hint(divisor))


def _is_at_least(self: Symbolic, other: Any) -> bool:
    excess = self - other
    if type(excess) is Symbolic:
        self.scope.guard(excess, ">=" if excess.value >= 0 else "<")
    return hint(excess) >= 0


def _is_equal(self: Symbolic, other: Any) -> bool:
    excess = self - other
    if type(excess) is Symbolic:
        self.scope.guard(excess, "!=" if excess.value else "==")
    return not hint(excess)


def _swapped(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda first, second: function(second, first)


class Symbolic:
    """Passes for an int, even with `isinstance`. `value` is what it is in the recorded call."""

    __slots__ = ("answers", "scope", "terms", "value")

    def __init__(self, scope: Symbols, terms: Terms, value: int) -> None:
        self.scope = scope
        self.terms = terms
        self.value = value
        self.answers: dict[tuple[object, Any], Any] = {}

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    __hash__ = object.__hash__
    __add__ = __radd__ = _on_ints(_sum, operator.add)
    __mul__ = __rmul__ = _on_ints(_product, operator.mul)
    __sub__ = _on_ints(lambda a, b: _sum(a, b * -1), operator.sub)
    __rsub__ = _on_ints(lambda a, b: _sum(a * -1, b), _swapped(operator.sub))
    __floordiv__ = _on_ints(lambda a, b: _quotient(a.scope, a, b), operator.floordiv)
    __rfloordiv__ = _on_ints(lambda a, b: _quotient(a.scope, b, a), _swapped(operator.floordiv))
    __mod__ = _on_ints(lambda a, b: a - a // b * b, operator.mod)
    __rmod__ = _on_ints(lambda a, b: b - b // a * a, _swapped(operator.mod))
    __divmod__ = _on_ints(lambda a, b: (a // b, a % b), divmod)
    __rdivmod__ = _on_ints(lambda a, b: (b // a, b % a), _swapped(divmod))
    __eq__ = _on_ints(_is_equal, operator.eq)
    __ne__ = _on_ints(lambda a, b: not _is_equal(a, b), operator.ne)
    __ge__ = _on_ints(_is_at_least, operator.ge)
    __gt__ = _on_ints(lambda a, b: _is_at_least(a, b + 1), operator.gt)
    __le__ = _on_ints(lambda a, b: not _is_at_least(a, b + 1), operator.le)
    __lt__ = _on_ints(lambda a, b: not _is_at_least(a, b), operator.lt)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        _is_equal(self, self.value)
        return self.value

    def __getattr__(self, name: str) -> Any:
        # NumPy probes for its protocols, and then falls back on `__index__`.
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(int(self), name)


def _pinning(name: str) -> Callable[..., Any]:
    def pinned(self: Symbolic, *others: Any) -> Any:
        plain = (int(other) if type(other) is Symbolic else other for other in others)
        # An int leaves a float operand to that float, which does not know a size.
        if others and isinstance(others[0], float):
            return getattr(float(int(self)), name)(*plain)
        return getattr(int(self), name)(*plain)

    return pinned


for _name in (
    *("float", "repr", "format", "round", "trunc", "floor", "ceil", "invert", "pos"),
    *(
        r + op
        for r in ("", "r")
        for op in ("truediv", "pow", "and", "or", "xor", "lshift", "rshift")
    ),
):
    setattr(Symbolic, f"__{_name}__", _pinning(f"__{_name}__"))


def hint(size: Any) -> int:
    """The value with no guard: for choices that change only the speed, and for computing."""
    if type(size) is not Symbolic:
        return size  # type: ignore[no-any-return]
    actual = ACTUAL.get()
    return actual[size] if actual else size.value


def is_symbolic(*sizes: Any) -> bool:
    return Symbolic in map(type, sizes)


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (Symbolic not in (type(first), type(second)) and first == second)


def are_same(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two shapes are equal for all values of the symbols. It adds no guard."""
    return len(first) == len(second) and all(map(_is_same, first, second))


def merge_loops(
    sizes: Sequence[int], operand_strides: Sequence[Sequence[int]]
) -> tuple[list[int], list[list[int]]]:
    """`coalesce` for the loops that merge for all values of the symbols. It adds no guard."""
    return coalesce(sizes, operand_strides, _is_same)


def _extreme(choose: Callable[..., int], sizes: Sequence[Any]) -> int:
    operands = tuple(dict.fromkeys(sizes))
    if len(operands) == 1 or not is_symbolic(*operands):
        return choose(operands)
    scope = next(size.scope for size in operands if type(size) is Symbolic)
    operation = Operation.LEAST if choose is min else Operation.MOST
    return scope.formula(operation, operands, choose(map(hint, operands)))  # type: ignore[no-any-return]


def least(*sizes: int) -> int:
    """`min` as a formula, with no guard on which size is the least."""
    return _extreme(min, sizes)


def most(*sizes: int) -> int:
    return _extreme(max, sizes)


class BySize(dict[Any, Any]):
    """A dict for ints, in which a symbolic one is found under any key that it equals."""

    def __init__(self) -> None:
        super().__init__()
        self._symbolic: list[Symbolic] = []

    def make(self, key: Any, value: Callable[[Any], Any]) -> Any:
        """The value for `key`, which is made if there is none yet."""
        rivals = self if type(key) is Symbolic else self._symbolic
        key = next((rival for rival in rivals if rival == key), key)
        if key not in self:
            self[key] = value(key)
            if is_symbolic(key):
                self._symbolic.append(key)
        return self[key]


def substituted(value: Any, replace: Callable[[Any], Any] = hint) -> Any:
    """`value` with each size in it replaced, through tuples and lists."""
    if type(value) is Symbolic:
        return replace(value)
    if not isinstance(value, (tuple, list)) or not any(True for _ in sizes_in(value)):
        return value
    items = [substituted(item, replace) for item in value]
    return tuple.__new__(type(value), items) if isinstance(value, tuple) else items


def sizes_in(value: Any) -> Iterator[Symbolic]:
    if type(value) is Symbolic:
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from sizes_in(item)
