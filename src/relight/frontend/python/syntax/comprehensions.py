"""Compiles comprehensions and generator expressions."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING

from relight.frontend.python.arguments import Arguments
from relight.frontend.python.flow import Label
from relight.frontend.python.source.names import Comprehension, bound_names
from relight.frontend.python.syntax import (
    assignments,
    calls,
    closures,
    conditions,
    containers,
    expressions,
    iteration,
)
from relight.ir.graph import Value
from relight.types.python import SetType
from relight.types.structural import DictType, ListType

if TYPE_CHECKING:
    from relight.frontend.python.compiler import Compiler

_SOURCE = "_relight_source"


def _loops(
    c: Compiler,
    node: Comprehension,
    first: iteration.Items,
    innermost: Callable[[], object],
    assigned: Sequence[Hashable],
) -> None:
    targets = bound_names(*(clause.target for clause in node.generators))

    def clause_at(depth: int) -> None:
        if depth == len(node.generators):
            innermost()
            return
        clause = node.generators[depth]

        def trip(item: Value) -> None:
            root, skipped = c.block, Label()
            assignments.assign(c, clause.target, item)

            def rest() -> None:
                for test in clause.ifs:
                    conditions.require(c, test, skipped)
                clause_at(depth + 1)

            c.reach(skipped, rest)
            c.land(skipped, root)

        own = bound_names(*(later.target for later in node.generators[depth:]))
        with c.at(clause.iter):
            source = iteration.items(c, clause.iter) if depth else first
            source.each(c, trip, [*assigned, *map(c.key_of, own), *bound_names(node)])

    if any(clause.is_async for clause in node.generators):
        raise c.unsupported("`async for`")
    with closures.own_variables(c, targets, node):
        clause_at(0)


class Generated:
    """A generator expression that is consumed where it stands."""

    def __init__(self, c: Compiler, node: ast.GeneratorExp) -> None:
        self._node = node
        self._first = iteration.items(c, node.generators[0].iter)
        self._aliases = c.aliases

    def each(self, c: Compiler, body: iteration.Body, assigned: Sequence[Hashable]) -> None:
        consumers, span = c.aliases, c.span

        def produce() -> None:
            item, inner = expressions.value(c, self._node.elt), (c.aliases, c.span)
            c.aliases, c.span = consumers, span
            try:
                body(item)
            finally:
                c.aliases, c.span = inner

        c.aliases = self._aliases
        try:
            _loops(c, self._node, self._first, produce, assigned)
        finally:
            c.aliases = consumers


def value(c: Compiler, node: Comprehension) -> Value:
    if isinstance(node, ast.GeneratorExp):
        if bound_names(node):
            raise c.unsupported(
                "`:=` in a generator expression that is not consumed where it stands"
            )
        source = expressions.value(c, node.generators[0].iter)
        function = closures.make_closure(c, _as_function(node))
        return calls.call(c, function, Arguments([iteration.iterator(c, source)]))
    first = iteration.items(c, node.generators[0].iter)
    parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    kind = {ast.ListComp: ListType, ast.SetComp: SetType, ast.DictComp: DictType}[type(node)]
    result = containers.Collector(c, kind)
    _loops(c, node, first, lambda: result.add(*(expressions.value(c, part) for part in parts)), ())
    return result.finish()


@functools.lru_cache(maxsize=256)
def _as_function(node: ast.GeneratorExp) -> ast.FunctionDef:
    """The generator function that Python makes of it, which takes the first iterator."""
    (function,) = ast.parse(f"def genexpr({_SOURCE}): pass").body
    assert isinstance(function, ast.FunctionDef)
    made: list[ast.AST] = [*ast.walk(function), ast.Name(_SOURCE, ast.Load()), ast.Yield(node.elt)]
    source, yielded = made[-2:]
    assert isinstance(source, ast.expr) and isinstance(yielded, ast.expr)
    made.append(body := ast.Expr(yielded))
    statement: ast.stmt = body
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            made.append(statement := ast.If(test, [statement], []))
        iterable = source if clause is node.generators[0] else clause.iter
        made.append(statement := ast.For(clause.target, iterable, [statement], [], None))
    for each in made:
        ast.copy_location(each, node)
    function.name, function.body = "<genexpr>", [statement]
    return function
