"""Compiles an expression that is consumed where it stands into `Items`, with no iterator."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence

from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import Label
from relight.frontend.python.core.items import Body, Elements, Items
from relight.frontend.python.source.names import Comprehension, bound_names
from relight.frontend.python.syntax import conditions, cursors, targets, variables
from relight.ir.graph import Value


def items(c: Compiler, node: ast.expr) -> Items:
    """Evaluates as much of an iterable as Python does before the first item is asked for."""
    if isinstance(node, ast.GeneratorExp):
        return _Generated(c, node)
    if cursors.built_in_called(c, node) is map and isinstance(node, ast.Call):
        # `StopIteration` ends a `map`, as in `map(next, iterators)`, which takes a real iterator.
        stops = c.stable_key((node, "stops"))
        if len(node.args) == 2 and not node.keywords and not c.facts.holds(stops):
            return _Mapped(c.evaluate(node.args[0]), items(c, node.args[1]), node, stops)
    return cursors.direct_cursor(c, node) or Elements(c.evaluate(node))


class _Mapped:
    def __init__(self, function: Value, source: Items, node: ast.expr, stops: Hashable) -> None:
        self._stops = stops
        self._function = function
        self._source = source
        self._node = node

    def each(self, c: Compiler, body: Body, assigned: Sequence[Hashable]) -> None:
        def step(item: Value) -> None:
            c.stop_facts.append(self._stops)
            try:
                with c.at(self._node):
                    result = c.call_value(self._function, Arguments([item]))
            finally:
                c.stop_facts.pop()
            body(result)

        self._source.each(c, step, assigned)


class _Generated:
    """A generator expression that is consumed where it stands."""

    def __init__(self, c: Compiler, node: ast.GeneratorExp) -> None:
        self._node = node
        self._first = items(c, node.generators[0].iter)
        self._aliases = c.aliases

    def each(self, c: Compiler, body: Body, assigned: Sequence[Hashable]) -> None:
        consumers, span, is_nested = c.aliases, c.span, c.is_in_generator_expression

        def produce() -> None:
            item, inner = c.evaluate(self._node.elt), (c.aliases, c.span)
            c.aliases, c.span, c.is_in_generator_expression = consumers, span, is_nested
            try:
                body(item)
            finally:
                (c.aliases, c.span), c.is_in_generator_expression = inner, True

        c.aliases, c.is_in_generator_expression = self._aliases, True
        try:
            clause_loops(c, self._node, self._first, produce, assigned)
        finally:
            c.aliases, c.is_in_generator_expression = consumers, is_nested


def clause_loops(
    c: Compiler,
    node: Comprehension,
    first: Items,
    innermost: Callable[[], object],
    assigned: Sequence[Hashable],
) -> None:
    names = bound_names(*(clause.target for clause in node.generators))

    def clause_at(depth: int) -> None:
        if depth == len(node.generators):
            innermost()
            return
        clause = node.generators[depth]

        def trip(item: Value) -> None:
            root, skipped = c.block, Label()
            targets.assign(c, clause.target, item)

            def rest() -> None:
                for test in clause.ifs:
                    conditions.require(c, test, skipped)
                clause_at(depth + 1)

            c.reach(skipped, rest)
            c.land(skipped, root)

        own = bound_names(*(later.target for later in node.generators[depth:]))
        with c.at(clause.iter):
            source = items(c, clause.iter) if depth else first
            source.each(c, trip, [*assigned, *map(c.key_of, own), *bound_names(node)])

    if any(clause.is_async for clause in node.generators):
        raise c.unsupported("`async for`")
    with variables.own_variables(c, names, node):
        clause_at(0)
