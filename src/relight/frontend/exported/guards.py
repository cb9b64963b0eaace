"""Checks a call's tensors and numbers against what export assumed of them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from relight.errors import UnsupportedError
from relight.frontend.builder import Builder
from relight.frontend.exported.arithmetic import compute
from relight.frontend.exported.control_flow import cond
from relight.frontend.exported.operands import operand, require, truth
from relight.frontend.exported.program import (
    Application,
    Expression,
    Input,
    Lack,
    Leaf,
    Program,
    Symbol,
    Variable,
    as_linear,
)
from relight.ir.graph import Value
from relight.tensor.budget import spend
from relight.types.structural import TENSOR

_QUERIES = ("size", "stride", "storage_offset")


class _Size(NamedTuple):
    """A size of an argument, or an int argument. `subject` is what a message calls it."""

    value: Value
    expected: Expression
    subject: str


class Checker:
    """Each failure raises `ValueError`, with a message that starts with `heading`."""

    def __init__(self, builder: Builder, heading: str) -> None:
        self._builder = builder
        self._heading = heading
        self._leaves: Sequence[Value] = ()
        self._symbols: dict[str, Value] = {}

    def require(self, condition: Value, *fault: str | Value) -> None:
        b = self._builder

        def message() -> Value:
            # The file's text is an argument, and never part of the format.
            values = [operand(b, each) for each in (self._heading, *fault)]
            return b.call("aten::format", b.constant("{}" * len(values)), *values)

        is_fixed = all(isinstance(each, str) for each in fault)
        require(b, condition, "".join(map(str, (self._heading, *fault))) if is_fixed else message)

    def check(self, program: Program, leaves: Sequence[Value], paths: Sequence[str]) -> None:
        b, self._leaves = self._builder, leaves
        sizes = [size for each in zip(program.inputs, leaves, paths) for size in self._sizes(*each)]
        # A size that is a symbol says what that is, and failing that, one such as `2 * s0 + 1`.
        defining = sorted(sizes, key=lambda size: not isinstance(size.expected, Symbol))
        sources = {id(size) for size in defining if self._define(size)}
        for size in sizes:
            is_trivial = id(size) in sources and isinstance(size.expected, Symbol)
            if not is_trivial and self._is_known(size.expected):
                self._compare(size, "eq", "", self._evaluate(size.expected))
        first_with = {size.expected: size for size in reversed(sizes)}
        for each in program.ranges:
            if each.least is not None:
                self._compare(first_with[each.size], "ge", "at least ", each.least)
            if each.most is not None:
                self._compare(first_with[each.size], "le", "at most ", each.most)
        for guard in program.guards:
            spend(0)
            try:
                _refuse_lacks(b, guard.condition)
            except UnsupportedError as error:
                b.defer(error)
            else:
                self.require(truth(b, self._evaluate(guard.condition)), f"`{guard.text}` must hold")

    def _sizes(self, leaf: Input, value: Value, path: str) -> Iterator[_Size]:
        b = self._builder
        spend(0)
        if not isinstance(leaf.operand, Variable):
            self._require_constant(leaf.operand, value, path)
        elif value.type is TENSOR:
            rank, wanted = b.call("aten::dim", value), len(leaf.sizes)
            holds = compute(b, "eq", [rank, wanted])
            self.require(holds, f"`{path}.ndim` must be {wanted}, not ", rank)
            for dim, expected in enumerate(leaf.sizes):
                size = b.call("aten::size", value, b.constant(dim))
                yield _Size(size, expected, f"`{path}.shape[{dim}]`")
        else:
            yield from (_Size(value, expected, f"`{path}`") for expected in leaf.sizes)

    def _require_constant(self, constant: Any, value: Value, path: str) -> None:
        b = self._builder
        if constant is not None:
            is_nan = constant != constant
            other = b.constant(constant)
            holds = b.call("aten::isnan", value) if is_nan else b.call("aten::eq", value, other)
            self.require(holds, f"`{path}` must be {constant!r}, not ", value)

    def _compare(self, size: _Size, comparison: str, words: str, bound: Any) -> None:
        spend(0)
        holds = compute(self._builder, comparison, [size.value, bound])
        shown = bound if isinstance(bound, Value) else str(bound)
        self.require(holds, f"{size.subject} must be {words}", shown, ", not ", size.value)

    def _define(self, size: _Size) -> bool:
        spend(0)
        if not (linear := as_linear(size.expected)) or linear[0] in self._symbols:
            return False
        symbol, factor, offset = linear
        value = compute(self._builder, "sub", [size.value, offset]) if offset else size.value
        value = compute(self._builder, "floordiv", [value, factor]) if factor != 1 else value
        self._symbols[symbol] = value
        return True

    def _is_known(self, expression: Expression) -> bool:
        """A size that cannot be worked out from the others is left to the graph's assertions."""
        if isinstance(expression, Application):
            return all(map(self._is_known, expression.operands))
        if isinstance(expression, Symbol):
            return expression.name in self._symbols
        return not isinstance(expression, Lack)

    def _evaluate(self, expression: Expression) -> Any:
        b = self._builder
        if isinstance(expression, Symbol):
            return self._symbols[expression.name]
        if isinstance(expression, Leaf):
            return self._leaves[expression.index]
        if not isinstance(expression, Application):
            return expression
        function, operands = expression.function, expression.operands
        if function in ("and", "or"):
            return functools.reduce(
                functools.partial(self._short_circuit, function),
                operands[1:],
                self._evaluate(operands[0]),
            )
        values = [self._evaluate(each) for each in operands]
        if function in _QUERIES:
            return b.call(f"aten::{function}", *(operand(b, each) for each in values))
        return compute(b, function, values)

    def _short_circuit(self, function: str, left: Any, right: Expression) -> Value:
        b = self._builder
        bodies = [
            lambda _: [truth(b, self._evaluate(right))],
            lambda _: [b.constant(function == "or")],
        ]
        then, otherwise = bodies if function == "and" else bodies[::-1]
        return cond(b, left, then, otherwise)[0]


def _refuse_lacks(b: Builder, expression: Expression) -> None:
    if isinstance(expression, Lack):
        raise b.unsupported(expression.what)
    for each in expression.operands if isinstance(expression, Application) else ():
        _refuse_lacks(b, each)
