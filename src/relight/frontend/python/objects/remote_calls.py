"""`relight.remote` and the methods of an `RRef`."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from relight.errors import an
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import PathEnded
from relight.frontend.python.datamodel import containers, conversions, members
from relight.frontend.python.inference import references
from relight.frontend.python.inference.bounds import ANY_REAL, MethodName
from relight.frontend.python.inference.module_types import NnModuleType
from relight.frontend.saved.forking import close_graph
from relight.ir import kinds
from relight.ir.graph import Graph, Value
from relight.types.nominal import ClassType
from relight.types.python import RecordType, RRefType, StaticType
from relight.types.structural import NEVER, STR, Type, optional
from relight.values.references import RRef


def submit(c: Compiler, args: Arguments) -> Value:
    """The handler of `relight.remote`. `api` registers it, since that function is defined there."""
    if not args.positional:
        raise c.error("`remote` needs a script to call")
    if args.rest or args.mapping:
        raise c.unsupported("`*` or `**` of unknown length in a call of `remote`")
    callee, *rest = args.positional
    return _submit(c, callee, Arguments(rest, args.keywords))


def _submit(c: Compiler, callee: Value, args: Arguments) -> Value:
    if c.must_split(callee):
        return c.split(callee, lambda one: _submit(c, one, args))
    target, method = callee, None
    if isinstance(callee.type, RecordType) and isinstance(callee.type.meaning, MethodName):
        target, method = containers.elements(c, callee)[0], str(callee.type.meaning)
    result = _result_type(c, callee, _parameters(c, target.type, method), args)
    action = c.program.host.remote_call(method, list(args.keywords), result)
    values = [target, *args.positional, *args.keywords.values()]
    return _emit(c, action, values, RRefType(result))


def _parameters(c: Compiler, target: Type, method: str | None) -> references.Parameters:
    program, name = c.program, method or "forward"
    if isinstance(target, StaticType) and isinstance(target.value, FunctionType):
        return references.Parameters.of_definition(program, program.definition(target.value))
    if isinstance(target, NnModuleType) and (found := members.member_of(target, name)):
        return references.Parameters.of_definition(program, program.definition(found[1]), skipped=1)
    if isinstance(target, ClassType) and target.is_module and name in target.methods:
        return references.Parameters.of_formals(target.methods[name].schema.arguments[1:])
    what = f"a method of `{target}`" if method else an(target)
    raise c.error(f"`remote` calls a script function, a module or a module's method, not {what}")


def _result_type(
    c: Compiler, callee: Value, parameters: references.Parameters, args: Arguments
) -> Type:
    """Compiles the call as if it were local, which checks it, and throws that code away."""

    def arrived(value: Value, bound: Type) -> Value:
        type_ = references.type_on_arrival(value.type, bound)
        return value if type_ == value.type else c.emit(kinds.UNINITIALIZED, (), [type_]).output

    graph, scope = Graph(), c.scope.copy()
    try:
        with c.inside(graph):
            try:
                given = Arguments(*parameters.map(arrived, args.positional, args.keywords))
                result = c.call_value(callee, given).type
            except PathEnded:
                result = NEVER
    finally:
        close_graph(graph)
    c.scope = scope
    return result


def _emit(c: Compiler, action: Callable[..., Any], values: list[Value], result: Type) -> Value:
    return c.op("py::remote", c.static(action, "remote"), *values, result=result)


def to_here(c: Compiler, self: Value, timeout: Value | None) -> Value:
    seconds = conversions.as_type(c, timeout or c.constant(None), optional(ANY_REAL), "`timeout`")
    (result,) = self.type.parts
    return _emit(c, c.program.host.remote_result(result), [self, seconds], result)


def owner(c: Compiler, self: Value) -> Value:
    return _emit(c, RRef.owner, [self], STR)
