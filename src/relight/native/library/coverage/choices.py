"""The choices of one recording for a library: the value of each variable, and what came of them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple

from relight.errors import Frame
from relight.native.library.coverage import layouts
from relight.native.library.coverage.conditions import (
    LARGEST,
    Assignment,
    Condition,
    Expressions,
    Variable,
)
from relight.native.library.coverage.forms import Free, Shaped
from relight.native.regions.history import History, Place
from relight.native.regions.recording.symbol_choice import CallSymbols, Source
from relight.native.regions.trace import Layout
from relight.native.shapes.operations import COMPUTE
from relight.native.shapes.polynomials import Terms, atoms_of
from relight.native.shapes.symbolic import Symbolic, terms_of
from relight.tensor.core import Tensor
from relight.tensor.sizes import most

# These enclose the position of a value in a text. Unicode leaves them to private use.
OPENING, CLOSING = "\ue000", "\ue001"
_USUAL_COUNT = 24


def variable_of(free: Free) -> Variable:
    """The solver has only ints, so a float or a string is the index of one of its examples."""
    if free.kind is int:
        return Variable(free, 0 if free.is_natural else -LARGEST, LARGEST, free.values[0])
    if free.kind is bool:
        return Variable(free, 0, 1, int(free.values[0]))
    return Variable(free, 0, len(dict.fromkeys(free.values)) - 1)


def value_of(number: Any, assignment: Assignment) -> Any:
    if type(number) is not Free:
        return number
    variable = variable_of(number)
    chosen = assignment.get(variable, variable.usual)
    if number.kind in (int, bool):
        return number.kind(chosen)
    return [*dict.fromkeys(number.values)][chosen]


class Decision(NamedTuple):
    """A condition of a path, and the line that made it."""

    condition: Condition
    frame: Frame | None
    # It follows from the forms of the arguments.
    is_assumed: bool = False
    # It is there because an operator needs the very value of a size.
    is_pin: bool = False


class _Overlaps(History):
    """Tensors that share a storage may be anywhere in it, unless they are the module's own."""

    def __init__(self) -> None:
        super().__init__()
        self.forms: dict[Hashable, Shaped] = {}

    def size_changes(self, key: Hashable, dim: int, size: int) -> bool:
        return isinstance(key, tuple) and key[0] in self.forms

    def contents_change(self, key: Hashable, container: Any) -> bool:
        return False


class Choices(CallSymbols):
    """Gives the recorder a symbol for each free size or int.

    It is also the recorder's oracle: a sample has no real elements, so each condition or count that
    depends on them is a variable too, whose value the assignment gives.
    """

    def __init__(
        self,
        expressions: Expressions,
        assignment: Assignment,
        shows_views: bool,
        uses_placeholders: bool,
    ) -> None:
        history = _Overlaps()
        history.shows_views = shows_views
        super().__init__(history, is_allowed=True)
        self.oracle = self
        self.expressions, self.assignment = expressions, assignment
        # The form of the tensor or the int at each key.
        self.tensors, self.ints = history.forms, dict[Hashable, Free]()
        self.decisions: list[Decision] = []
        self.symbol_of: dict[Free, Symbolic] = {}
        # The floats and strings that it holds to one of their examples.
        self.held: list[tuple[Free, Frame | None]] = []
        # The changing values that stand in texts, by position.
        self.placeholders: list[Any] = []
        self.has_guessed = False
        self._uses_placeholders = uses_placeholders
        self._variables: dict[int, Variable] = {}
        self._of_atoms: list[int] = []
        self._answers = 0
        self._counted: Variable | None = None
        self._is_assuming = False
        self._pinned: Symbolic | None = None

    def chosen(self, variable: Variable) -> int:
        """The variable's value. Holding it to that becomes a condition of the path."""
        value = self.assignment.get(variable, variable.usual)
        self.decisions.append(Decision(self.expressions.equals(variable, value), self.frame))
        return value

    def hold(self, free: Free) -> Any:
        """The value of a bool, a float or a string, for a plan that serves no other."""
        self.chosen(variable_of(free))
        if free.kind is not bool:
            self.held.append((free, self.frame))
        return value_of(free, self.assignment)

    def condition(self) -> bool:
        self._answers += 1
        return bool(self.chosen(Variable(self._answers, 0, 1)))

    def count(self, is_size: bool) -> int:
        self._answers += 1
        usual = _USUAL_COUNT if is_size else 2
        self._counted = Variable(self._answers, 0 if is_size else -LARGEST, LARGEST, usual)
        return self.assignment.get(self._counted, usual)

    def note_guess(self) -> None:
        self.has_guessed = True

    def measure(self, value: int, is_size: bool) -> Any:
        assert self._counted
        self._variables[len(self.atoms)] = self._counted
        return super().measure(value, is_size)

    @contextmanager
    def _assuming(self) -> Iterator[None]:
        self._is_assuming = True
        yield
        self._is_assuming = False

    def _free(self, free: Free, source: Source, key: Hashable) -> Any:
        self._variables[len(self.atoms)] = variable_of(free)
        self.history.largest[Place(key)] = max(free.values)
        symbol = self._add(value_of(free, self.assignment), source, Place(key))
        with self._assuming():
            if free.is_natural:
                self.require(symbol)
            assert symbol == self.symbol_of.setdefault(free, symbol)
        return symbol

    def of_int(self, key: Hashable, register: int, value: int) -> Any:
        if (source := Source(register)) in self.sources:
            return self.symbols[self.sources.index(source)]
        if key in self.ints:
            return self._free(self.ints[key], source, key)
        # An offset in a storage, or its size. No other value is tried.
        self._variables[len(self.atoms)] = Variable(key, value, value, value)
        return self._add(value, source, Place(key))

    def layout(self, key: Hashable, register: int, tensor: Tensor) -> Layout:
        if (form := self.tensors.get(key)) is None:
            return Layout(0, tensor.sizes, tensor.strides)

        def symbol(number: Any, dim: int, is_stride: bool) -> Any:
            if type(number) is not Free:
                return number
            known = self.symbol_of.get(number)
            if known is not None and self.sources[self._position(known)].rank:
                return known
            return self._free(number, Source(register, tensor.ndim, dim, is_stride), key)

        def free_stride(dim: int) -> Any:
            assert form and form.strides
            stride = symbol(form.strides[dim], dim, True)
            with self._assuming():
                if value_of(form.strides[dim], self.assignment) > 0:
                    self.require(most(stride - 1, 1 - sizes[dim], -prod(sizes)))
            return stride

        sizes = tuple([symbol(size, dim, False) for dim, size in enumerate(form.sizes)])
        return Layout(0, sizes, layouts.strides_of(form, sizes, free_stride))

    def _position(self, symbol: Symbolic) -> int:
        return next(n for n, each in enumerate(self.symbols) if each is symbol)

    def note_needed(self, size: Symbolic) -> None:
        self._pinned = size - size.value

    def guard(self, size: Symbolic, relation: str) -> None:
        condition = Condition(self.expression_of(size.terms), relation)
        is_pin, self._pinned = size is self._pinned, None
        self.decisions.append(Decision(condition, self.frame, self._is_assuming, is_pin))
        super().guard(size, relation)

    def expression_of(self, terms: Terms) -> int:
        expressions = self.expressions
        for number in range(len(self._of_atoms), max(atoms_of(terms), default=-1) + 1):
            operation, operands = self.atoms[number]
            if operation in COMPUTE:
                parts = [self.expression_of(_own_terms(each)) for each in operands]
                self._of_atoms.append(expressions.apply(operation, parts))
            else:
                self._of_atoms.append(expressions.variable(self._variables[number]))
        return expressions.sum((map(self._of_atoms.__getitem__, each), n) for each, n in terms)

    def spelling(self, size: Symbolic) -> str:
        return self.placeholder(size) if self._uses_placeholders else super().spelling(size)

    def placeholder(self, value: Any) -> str:
        self.placeholders.append(value)
        return f"{OPENING}{len(self.placeholders) - 1}{CLOSING}"


def _own_terms(size: Any) -> Terms:
    return size.terms if type(size) is Symbolic else terms_of(size)
