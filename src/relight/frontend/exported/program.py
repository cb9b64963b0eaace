"""An exported program as plain data, in which each variable is defined before its use."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

from relight.errors import Span
from relight.types.structural import Type


@dataclass(frozen=True, slots=True)
class Variable:
    """A tensor or a number that a graph takes or computes. `dtype` names a tensor's."""

    name: str
    type: Type
    dtype: str = ""


@dataclass(frozen=True, slots=True)
class DTypeName:
    name: str


@dataclass(frozen=True, slots=True)
class OperatorName:
    """An overload, such as `aten::add` and `Tensor`. The default overload has no name."""

    name: str
    overload: str = ""


@dataclass(frozen=True, slots=True)
class Lack:
    """An operand or a guard that relight has no form for. It fails where it is used."""

    what: str


# A `Variable`, a constant, a list of those, a `Subgraph`, or one of the three classes above.
Operand = Any


@dataclass(frozen=True, slots=True)
class Call:
    """`target` is an operator, or the dotted name of a Python function such as `math.floor`.

    `operands` has the positional ones first, and `names` a name for each, which may be empty.
    A result is a `Variable`, a list of them, or None if there is no value.
    """

    target: OperatorName | str
    operands: list[Operand]
    names: list[str]
    positional_count: int
    results: list[Any]
    span: Span


@dataclass(frozen=True, slots=True)
class Subgraph:
    """An input is a `Variable`, or the constant that the graph was specialised to."""

    inputs: list[Operand]
    calls: list[Call]
    outputs: list[Operand]


@dataclass(frozen=True, slots=True)
class Symbol:
    """A size that may vary, such as `s0`."""

    name: str


@dataclass(frozen=True, slots=True)
class Leaf:
    """The tensor or number at this index among the flattened arguments or results."""

    index: int


@dataclass(frozen=True, slots=True)
class Application:
    """`function` is a name that `arithmetic.compute` knows, or `and`, `or`, `size` and the like."""

    function: str
    operands: tuple[Expression, ...]


Expression = int | float | Symbol | Leaf | Application | Lack


def as_linear(expression: Expression) -> tuple[str, int, int] | None:
    """`2 * s0 + 1` gives `("s0", 2, 1)`."""
    match expression:
        case Symbol(name):
            return name, 1, 0
        case Application("add" | "mul", (int() as number, other) | (other, int() as number)):
            if inner := as_linear(other):
                symbol, factor, offset = inner
                is_sum = expression.function == "add"
                factor, offset = (
                    (factor, offset + number) if is_sum else (factor * number, offset * number)
                )
                return (
                    (symbol, factor, offset)
                    if factor and max(abs(factor), abs(offset)) < 1 << 63
                    else None
                )
    return None


class NestKind(enum.Enum):
    TUPLE = enum.auto()
    LIST = enum.auto()
    DICT = enum.auto()
    # A named tuple, a dataclass, or another class whose parts have names.
    RECORD = enum.auto()


@dataclass(frozen=True, slots=True)
class Nest:
    """A container among the arguments or results. `keys` has an index, key or field for each part.

    A part is None where a dataclass's field was.
    """

    kind: NestKind
    keys: list[Any]
    parts: list[Nest | Leaf | None]
    class_name: str = ""
    # Whether the order of a dict's keys matters.
    is_ordered: bool = False


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    nest: Nest | Leaf
    is_keyword: bool


@dataclass(frozen=True, slots=True)
class Input:
    """A leaf of the arguments: a `Variable` or a constant. An int's one size is its value."""

    operand: Operand
    sizes: tuple[Expression, ...] = ()


@dataclass(frozen=True, slots=True)
class Range:
    """Of a size of the arguments. One of the ends may be open."""

    size: Expression
    least: int | None
    most: int | None


@dataclass(frozen=True, slots=True)
class Guard:
    condition: Expression
    text: str


class StateKind(enum.Enum):
    PARAMETER = enum.auto()
    BUFFER = enum.auto()
    NON_PERSISTENT_BUFFER = enum.auto()
    CONSTANT = enum.auto()


@dataclass(frozen=True, slots=True)
class Program:
    graph: Subgraph
    parameters: list[Parameter]
    inputs: list[Input]
    ranges: list[Range]
    guards: list[Guard]
    # For each input of the graph that the module holds: its dotted name, and its kind.
    state: dict[str, tuple[str, StateKind]]
    # The inputs that only order the calls with side effects.
    tokens: list[str]
    # The inputs of the graph that a call changes, each with its new value.
    mutations: list[tuple[Variable, Variable]]
    results: list[Operand]
    result: Nest | Leaf
    # The class of each module that ran, by its dotted name.
    class_names: dict[str, str]
    span: Span
