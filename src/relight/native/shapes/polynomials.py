"""Polynomials with int coefficients, whose variables are numbered *atoms*."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

# A product of atoms, by their numbers in order, and a sorted sum of such products.
Monomial = tuple[int, ...]
Terms = tuple[tuple[Monomial, int], ...]

_MOST_DIVISION_STEPS = 24
# Expanding a product of atoms that do not start at 0 doubles the terms for each.
_MOST_SHIFTED = 6


def of(coefficients: Mapping[Monomial, int]) -> Terms:
    return tuple(sorted([term for term in coefficients.items() if term[1]]))


def constant(value: int) -> Terms:
    return (((), value),) if value else ()


def is_constant(terms: Terms) -> bool:
    return not terms or not terms[-1][0]


def atoms_of(terms: Terms) -> set[int]:
    return {atom for monomial, _ in terms for atom in monomial}


def add(first: Terms, second: Terms, scale: int = 1) -> Terms:
    """`first + scale * second`."""
    total = defaultdict(int, first)
    for monomial, factor in second:
        total[monomial] += scale * factor
    return of(total)


def multiply(first: Terms, second: Terms) -> Terms:
    total: dict[Monomial, int] = defaultdict(int)
    for (left, a), (right, b) in itertools.product(first, second):
        total[tuple(sorted(left + right))] += a * b
    return of(total)


def divide(dividend: Terms, divisor: Terms) -> tuple[Terms, Terms]:
    """The quotient as far as long division by the highest term goes evenly, and the rest."""
    lead, lead_factor = max(divisor, key=_degree)
    quotient: Terms = ()
    for _ in range(_MOST_DIVISION_STEPS):
        for monomial, factor in sorted(dividend, key=_degree, reverse=True):
            if not factor % lead_factor and all(lead.count(a) <= monomial.count(a) for a in lead):
                rest = list(monomial)
                for atom in lead:
                    rest.remove(atom)
                part = ((tuple(rest), factor // lead_factor),)
                quotient, dividend = add(quotient, part), add(dividend, multiply(part, divisor), -1)
                break
        else:
            break
    return quotient, dividend


def _degree(term: tuple[Monomial, int]) -> tuple[int, Monomial]:
    return len(term[0]), term[0]


def substitute(terms: Terms, atom: int, replacement: Terms) -> Terms:
    total: Terms = ()
    for monomial, factor in terms:
        product: Terms = ((tuple([each for each in monomial if each != atom]), factor),)
        for _ in range(monomial.count(atom)):
            product = multiply(product, replacement)
        total = add(total, product)
    return total


def evaluate(terms: Terms, values: Sequence[int]) -> int:
    total = 0
    for monomial, part in terms:
        for atom in monomial:
            part *= values[atom]
        total += part
    return total


def as_linear(terms: Terms) -> tuple[int, int, int] | None:
    """The atom, the factor and the constant of `factor * atom + constant`."""
    varying = [term for term in terms if term[0]]
    if len(varying) != 1 or len(varying[0][0]) != 1:
        return None
    return varying[0][0][0], varying[0][1], dict(terms).get((), 0)


def lower_bound(terms: Terms, lowest: Mapping[int, int]) -> int | None:
    """A value that it is never below, if one is plain to see from the atoms' `lowest` values.

    With `n >= 1`, `n * m - m + 3` is `x * m + 3` for some `x >= 0`, and so at least 3.
    """
    shifted: dict[Monomial, int] = defaultdict(int)
    for monomial, factor in terms:
        if any(atom not in lowest for atom in monomial):
            return None
        if sum(lowest[atom] != 0 for atom in monomial) > _MOST_SHIFTED:
            return None
        parts: list[tuple[Monomial, int]] = [((), factor)]
        for atom in monomial:
            grown = [((*each, atom), part) for each, part in parts]
            parts = grown + [(each, part * lowest[atom]) for each, part in parts if lowest[atom]]
        for each, part in parts:
            shifted[each] += part
    bound = shifted.pop((), 0)
    return bound if all(part >= 0 for part in shifted.values()) else None
