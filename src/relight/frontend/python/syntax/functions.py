"""Compiles the body of a function: its parameters, its result, and generators."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager

from relight import errors
from relight.errors import CompileError, Label, an
from relight.frontend.python.core import declarations
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import PathEnded
from relight.frontend.python.inference.annotations import bounds_of
from relight.frontend.python.inference.bounds import (
    IterableBound,
    admits,
    is_tensor_for_number,
    user_class,
)
from relight.frontend.python.nn import modules
from relight.frontend.python.source import torch_prelude
from relight.frontend.python.source.hints import UndefinedNameError
from relight.frontend.python.source.names import body_of
from relight.frontend.python.syntax import variables
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Graph, Node, Value
from relight.types.python import IteratorType
from relight.types.structural import BOOL, NEVER, NONE, Type


def compile_function(c: Compiler) -> None:
    program, unit, graph = c.program, c.unit, c.graph
    result_key = unit.number, "result"
    if c.names.is_generator:
        program.facts.widen(result_key, IteratorType(NEVER))
    c.reach(c.returned, lambda: _body(c))
    try:
        result = c.land(c.returned, graph)
    except PathEnded:
        result = None
    graph.add_return(result or c.uninitialized(NEVER))
    if result and not c.names.is_generator:
        program.facts.widen(result_key, result.type)
    unit.graph, unit.result = graph, program.facts.peek(result_key)
    unit.is_lenient, unit.initialised = result in c.lenient, c.scope.initialised
    is_settled = result and result.is_constant and unit.result is BOOL and not unit.is_partial
    unit.verdict = result.constant if result and is_settled else None
    if result and c.constructed:
        declarations.check_initialiser(c)
    if c.names.is_generator:
        unit.graph = _generator(c, unit.result)


def _body(c: Compiler) -> Value:
    definition, unit = c.definition, c.unit
    names = ["closure", *c.names.parameters] if definition.parent else c.names.parameters
    values = [
        c.graph.add_parameter(type_, name) for type_, name in zip(unit.types, names, strict=True)
    ]
    c.lenient.update(value for value, is_lenient in zip(values, unit.lenient) if is_lenient)
    with recording_errors(c):
        # TorchScript never compiles a module's own `__call__`, and so never checks its annotation.
        is_call = definition.name.endswith(".__call__") and any(
            map(modules.is_module, unit.types[:1])
        )
        if not (is_call or definition.is_overloaded):
            c.result_bound = bounds_of(c.program, definition).get("return")
        for name, length in c.annotations.broadcast_lengths().items():
            position = names.index(name)
            with c.variant(name):
                args = Arguments([values[position], c.constant(length)])
                values[position] = c.call_function(torch_prelude.broadcast_list, args)
        variables.enter(c, values.pop(0) if definition.parent else None, values)
        is_initialiser = getattr(definition.node, "name", "") in ("__init__", "__post_init__")
        if is_initialiser and values and user_class(values[0].type):
            c.constructed = values[0]
    body = body_of(definition.node)
    c.execute(body)
    with recording_errors(c):
        _check_falling_off(c, body[-1])
    return c.constant(None)


def _check_falling_off(c: Compiler, last: ast.stmt) -> None:
    bound = c.result_bound
    if bound is None or c.names.is_generator or admits(bound, NONE):
        return
    # Such a statement may well cover every case, as over the members of an enum.
    has_cases = isinstance(last, ast.Match) or (isinstance(last, ast.If) and last.orelse)
    if has_cases:
        c.refuse(f"leaving `{c.definition.name}` with no result, where `{bound}` is declared")
    raise CompileError(
        f"`{c.definition.name}` may end without returning {an(bound)}",
        Label(c.definition.span(last), "control gets past this"),
        help="end it with a `return` or a `raise`, or declare the result as `Optional`",
    )


def give_result(c: Compiler, value: Value) -> Value:
    if c.names.is_generator:
        return c.constant(None)
    if c.result_bound is None or is_tensor_for_number(value.type, c.result_bound):
        return value
    return declarations.checked(c, value, c.result_bound, f"the result of `{c.definition.name}`")


def emit_yield(c: Compiler, value: Value) -> None:
    if isinstance(c.result_bound, IterableBound):
        value = declarations.checked(c, value, c.result_bound.parts[0], "what is yielded")
    c.facts.widen((c.unit.number, "result"), IteratorType(value.type))
    c.emit(kinds.YIELD, [value], ())
    c.doubt()


def _generator(c: Compiler, result: Type) -> Graph:
    """Wraps the graph in one that makes a generator, since the call runs none of the body."""
    outer = Graph()
    inputs = [outer.add_parameter(value.type, value.name) for value in c.graph.parameters]
    node = outer.append(Node(kinds.GENERATOR, inputs, [result], c.span))
    node.attributes.set("Subgraph", Kind.GRAPH, c.graph)
    outer.add_return(node.output)
    return outer


@contextmanager
def recording_errors(c: Compiler) -> Iterator[None]:
    """Records an error and ends its path, since another path may yet widen the type at fault."""
    mark, scope = c.mark(), c.scope.copy() if c.definition.is_library else c.scope
    try:
        yield
    except CompileError as error:
        error.at = error.at or errors.Label(c.span)
        if c.definition.is_library and not isinstance(error, UndefinedNameError):
            c.roll_back(mark, scope)
            c.defer(error)
        c.unit.events.append(error)
        c.take_within(mark[0])
        raise PathEnded from None
