"""The conditions under which a recording holds, and a search for values that meet some of them.

The search changes one variable at a time, to the value that breaks the fewest conditions. It may
overlook a solution, but what it gives is one.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from relight.native.shapes.operations import COMPUTE, Operation
from relight.tensor.core import Array

# No larger value is tried, so that a recording that pins one stays small.
LARGEST = 1 << 20
_MOST_MOVES, _MOST_CHOICES = 24, 2
_STRIDE = 1 << 12
_SATURATION = 1 << 62
_NEARBY = np.array([each for step in range(1, 9) for each in (step, -step)])
# Sizes 0 and 1 come late, since they often take paths of their own.
_USUAL = np.array([*range(2, 34), 1, 0, *(1 << power for power in range(6, 21)), -1, -2, -3, -64])
_RELATIONS: dict[str, Callable[[Any, int], Any]] = {
    ">=": operator.ge,
    "<": operator.lt,
    "==": operator.eq,
    "!=": operator.ne,
}
_OPPOSITES = {">=": "<", "<": ">=", "==": "!=", "!=": "=="}


class Variable(NamedTuple):
    """An int from `least` to `most`."""

    name: Hashable
    least: int = -LARGEST
    most: int = LARGEST
    usual: int = 0


Assignment = dict[Variable, int]


class Condition(NamedTuple):
    """How an expression compares with 0."""

    expression: int
    relation: str

    @property
    def opposite(self) -> Condition:
        return Condition(self.expression, _OPPOSITES[self.relation])


class Expressions:
    """Numbers the expressions of several recordings, so that equal ones have the same number."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._definitions: list[tuple[Any, ...]] = []
        self._operands: list[list[int]] = []
        # In the order of their first use.
        self.variables: list[dict[Variable, None]] = []

    def _number(self, definition: tuple[Any, ...], operands: Sequence[int]) -> int:
        if definition not in self._numbers:
            self._numbers[definition] = len(self._definitions)
            self._definitions.append(definition)
            self._operands.append([*operands])
            own = [definition[1]] if definition[0] is Variable else []
            inner = (variable for each in operands for variable in self.variables[each])
            self.variables.append(dict.fromkeys([*own, *inner]))
        return self._numbers[definition]

    def variable(self, variable: Variable) -> int:
        return self._number((Variable, variable), ())

    def sum(self, products: Iterable[tuple[Iterable[int], int]]) -> int:
        ordered = tuple(sorted((tuple(sorted(parts)), factor) for parts, factor in products))
        return self._number((sum, ordered), [part for parts, _ in ordered for part in parts])

    def apply(self, operation: Operation, operands: Sequence[int]) -> int:
        return self._number((operation, *operands), operands)

    def equals(self, variable: Variable, value: int) -> Condition:
        return Condition(self.sum([([self.variable(variable)], 1), ((), -value)]), "==")

    def _needed(self, roots: Iterable[int]) -> list[int]:
        """Operands come first."""
        found = {*roots}
        pending = [*found]
        while pending:
            unseen = {*self._operands[pending.pop()]} - found
            pending += unseen
            found |= unseen
        return sorted(found)

    def values(self, roots: Iterable[int], assignment: dict[Variable, Any]) -> dict[int, Any]:
        """A variable may have an array of values. What cannot be computed is 0."""
        values: dict[int, Any] = {}
        for number in self._needed(roots):
            kind, *parts = self._definitions[number]
            if kind is Variable:
                values[number] = assignment.get(parts[0], parts[0].usual)
            else:
                try:
                    values[number] = _computed(kind, parts, values)
                except OverflowError:
                    values[number] = self._saturated(number, values)
        return values

    def _saturated(self, number: int, values: dict[int, Any]) -> Array:
        """For an array whose values, or one of whose constants, are past 64 bits."""
        kind, *parts = self._definitions[number]
        rough = {each: np.asarray(values[each], float) for each in self._operands[number]}
        clipped: Array = np.clip(_computed(kind, parts, rough), -_SATURATION, _SATURATION)
        return np.nan_to_num(clipped).astype(np.int64)

    def failing(self, conditions: Sequence[Condition], assignment: Assignment) -> list[Condition]:
        values = self.values((each.expression for each in conditions), assignment)
        return [each for each in conditions if not _holds(each, values)]

    def hold(self, conditions: Sequence[Condition], assignment: dict[Variable, Any]) -> Any:
        """Whether they all do, for each of the values of the variables that have an array."""
        with np.errstate(all="ignore"):
            values = self.values((each.expression for each in conditions), assignment)
        return functools.reduce(operator.and_, (_holds(each, values) for each in conditions), True)

    def solve(
        self, conditions: Sequence[Condition], starts: Iterable[Assignment]
    ) -> Assignment | None:
        """Values near one of `starts` for which all the conditions hold."""
        for start in starts:
            moves = iter(range(_MOST_MOVES))
            if (found := self._search(conditions, start, frozenset(), moves)) is not None:
                return found
        return None

    def _search(
        self,
        conditions: Sequence[Condition],
        assignment: Assignment,
        moved: frozenset[Variable],
        moves: Iterator[int],
    ) -> Assignment | None:
        if not (failing := self.failing(conditions, assignment)):
            return assignment
        if next(moves, None) is None:
            return None
        options = [
            (cost, variable, value)
            for variable in self.variables[failing[-1].expression]
            if variable not in moved
            for cost, value in self._moves(conditions, failing[-1], variable, assignment)
        ]
        for _, variable, value in sorted(options, key=lambda option: option[0]):
            found = self._search(
                conditions, assignment | {variable: value}, moved | {variable}, moves
            )
            if found is not None:
                return found
        return None

    def _moves(
        self,
        conditions: Sequence[Condition],
        mended: Condition,
        variable: Variable,
        assignment: Assignment,
    ) -> list[tuple[tuple[int, int], int]]:
        """The best values of the variable that meet `mended`, each after its cost."""
        touched = [each for each in conditions if variable in self.variables[each.expression]]
        tried = self._candidates(touched, variable, assignment)
        with np.errstate(all="ignore"):
            values = self.values(
                (each.expression for each in touched), {**assignment, variable: tried}
            )
        broken = np.zeros(len(tried), np.int64)
        for each in touched:
            # A condition on this variable alone could never be mended by another.
            weight = 1 if len(self.variables[each.expression]) > 1 and each != mended else LARGEST
            broken += weight * ~np.asarray(_holds(each, values))
        best = np.argsort(broken, kind="stable")[:_MOST_CHOICES]
        return [((int(broken[n]), int(n)), int(tried[n])) for n in best if broken[n] < LARGEST]

    def _candidates(
        self, conditions: Sequence[Condition], variable: Variable, assignment: Assignment
    ) -> Array:
        """In the order of preference. A secant says roughly where each expression crosses 0."""
        now, roots = (
            assignment.get(variable, variable.usual),
            [each.expression for each in conditions],
        )
        near, far = (self.values(roots, assignment | {variable: now + n}) for n in (0, _STRIDE))
        groups = [(now + _NEARBY)[now + _NEARBY > 1], _USUAL]
        for number in near:
            if (rise := far[number] - near[number]) and abs(near[number]) < LARGEST * abs(rise):
                crossing, pitch = now - near[number] * _STRIDE // rise, _STRIDE // abs(rise) // 4
                if abs(crossing) <= LARGEST:
                    groups += [crossing], crossing + _NEARBY * max(pitch, 1), crossing + _NEARBY[:2]
            if type(divisor := self._divisor(number, near)) is int and abs(divisor) <= LARGEST:
                groups += divisor * np.arange(1, 5), divisor * np.arange(1, 3) + 1
        every = np.concatenate(groups).astype(np.int64)
        distinct = every[np.sort(np.unique(every, return_index=True)[1])]
        within: Array = distinct[(variable.least <= distinct) & (distinct <= variable.most)]
        return within

    def _divisor(self, number: int, values: dict[int, Any]) -> int | None:
        kind, *operands = self._definitions[number]
        return values[operands[1]] if kind is Operation.QUOTIENT else None


def _holds(condition: Condition, values: dict[int, Any]) -> Any:
    return _RELATIONS[condition.relation](values[condition.expression], 0)


def _computed(kind: Any, parts: Sequence[Any], values: dict[int, Any]) -> Any:
    if kind is sum:
        total = 0
        for operands, term in parts[0]:
            for operand in operands:
                term = term * values[operand]
            total = total + term
        return total
    operands = [values[each] for each in parts]
    if all(type(each) is int for each in operands):
        return _or_zero(kind, *operands)
    if kind is Operation.QUOTIENT:
        return np.floor_divide(*operands)
    if kind in (Operation.LEAST, Operation.MOST):
        every = np.broadcast_arrays(*operands)
        return np.min(every, 0) if kind is Operation.LEAST else np.max(every, 0)
    rows = zip(*(each.tolist() for each in np.broadcast_arrays(*operands)))
    return np.array([_or_zero(kind, *row) for row in rows], np.int64)


@functools.lru_cache(1 << 14)
def _or_zero(operation: Operation, *operands: int) -> int:
    try:
        return COMPUTE[operation](*operands)
    except (ArithmeticError, ValueError):
        return 0
