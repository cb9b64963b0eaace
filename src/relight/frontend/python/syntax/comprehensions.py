"""Compiles comprehensions and generator expressions."""

from __future__ import annotations

import ast
import functools

from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import containers, iteration
from relight.frontend.python.source.names import Comprehension, bound_names
from relight.frontend.python.syntax import iterables, variables
from relight.ir.graph import Value
from relight.types.python import SetType
from relight.types.structural import DictType, ListType

_SOURCE = "_relight_source"


def value(c: Compiler, node: Comprehension) -> Value:
    if isinstance(node, ast.GeneratorExp):
        if bound_names(node):
            raise c.unsupported(
                "`:=` in a generator expression that is not consumed where it stands"
            )
        source = c.evaluate(node.generators[0].iter)
        function = variables.make_closure(c, _as_function(node))
        return c.call_value(function, Arguments([iteration.iterator(c, source)]))
    first = iterables.items(c, node.generators[0].iter)
    parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    kind = {ast.ListComp: ListType, ast.SetComp: SetType, ast.DictComp: DictType}[type(node)]
    result = containers.Collector(c, kind)
    iterables.clause_loops(
        c, node, first, lambda: result.add(*(c.evaluate(part) for part in parts)), ()
    )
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
