"""Compiles the body of a function: its parameters, its result, and generators."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from relight.errors import CompileError, Label, an
from relight.frontend.python.compiler import Compiler
from relight.frontend.python.flow import PathEnded
from relight.frontend.python.inference import declarations
from relight.frontend.python.inference.bounds import IterableBound, admits, user_class
from relight.frontend.python.source.annotations import Annotations
from relight.frontend.python.source.definitions import Definition
from relight.frontend.python.source.names import body_of
from relight.frontend.python.syntax import closures, statements
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Graph, Node, Value
from relight.types.python import IteratorType
from relight.types.structural import ANY, NEVER, NONE, Type, UnionType

if TYPE_CHECKING:
    from relight.frontend.python.program import Program, Unit


class PartialResultError(CompileError):
    """Follows from an omitted statement, and is no fault of the code that it is raised for."""


def bounds_of(program: Program, definition: Definition) -> dict[str, Type]:
    return program.once((definition, "bounds"), Annotations(program, definition).of_signature)


def result_of(program: Program, unit: Unit) -> Type:
    """For a recursive call, it is what is known so far."""
    if unit.is_partial:
        return _declared_result(program, unit)
    return unit.result if unit.is_done else program.facts.get((unit.number, "result"))


def _declared_result(program: Program, unit: Unit) -> Type:
    """It stands in for the real one only if no narrower type could be meant."""
    is_initialiser = unit.definition.name.endswith(".__init__")
    bound = NONE if is_initialiser else bounds_of(program, unit.definition).get("return", ANY)
    exact = declarations.least_type(program.facts, bound, (unit.number, "declared"))
    if any(part is NEVER or isinstance(part, UnionType) for part in exact.walk()):
        raise PartialResultError(f"the result of `{unit.definition.name}` is not known")
    return exact


def compile_unit(program: Program, unit: Unit) -> None:
    graph, result_key = Graph(), (unit.number, "result")
    c = Compiler(program, unit, graph)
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
    with statements.recording_errors(c):
        c.result_bound = bounds_of(c.program, definition).get("return")
        closures.enter(c, values.pop(0) if definition.parent else None, values)
        is_initialiser = getattr(definition.node, "name", "") in ("__init__", "__post_init__")
        if is_initialiser and values and user_class(values[0].type):
            c.constructed = values[0]
    body = body_of(definition.node)
    statements.block(c, body)
    with statements.recording_errors(c):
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
    if c.result_bound is None:
        return value
    return declarations.checked(c, value, c.result_bound, f"the result of `{c.definition.name}`")


def emit_yield(c: Compiler, value: Value) -> None:
    if isinstance(c.result_bound, IterableBound):
        value = declarations.checked(c, value, c.result_bound.parts[0], "what is yielded")
    c.facts.widen((c.unit.number, "result"), IteratorType(value.type))
    c.emit(kinds.YIELD, [value], ())
    c.doubt()


def _generator(c: Compiler, result: Type) -> Graph:
    """Calling a generator function runs none of its body."""
    outer = Graph()
    inputs = [outer.add_parameter(value.type, value.name) for value in c.graph.parameters]
    node = outer.append(Node(kinds.GENERATOR, inputs, [result], c.span))
    node.attributes.set("Subgraph", Kind.GRAPH, c.graph)
    outer.add_return(node.output)
    return outer
