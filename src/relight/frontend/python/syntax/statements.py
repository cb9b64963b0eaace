"""Compiles statements."""

from __future__ import annotations

import ast
import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from relight import errors
from relight.errors import CompileError
from relight.frontend.python import loops
from relight.frontend.python.arguments import Arguments
from relight.frontend.python.flow import Label, PathEnded
from relight.frontend.python.inference import constants
from relight.frontend.python.objects import attributes
from relight.frontend.python.source.annotations import UndefinedNameError
from relight.frontend.python.source.names import bound_names
from relight.frontend.python.syntax import (
    assignments,
    calls,
    closures,
    conditions,
    exceptions,
    expressions,
    functions,
    iteration,
    patterns,
)
from relight.ir.graph import Value

if TYPE_CHECKING:
    from relight.frontend.python.compiler import Compiler

_REFUSED = {
    ast.ClassDef: "a class that is defined inside a compiled function",
    ast.AsyncFunctionDef: "`async` functions",
    ast.TryStar: "`except*`",
}


@contextmanager
def recording_errors(c: Compiler) -> Iterator[None]:
    """An error only ends its path: it may be due to a type that another path will widen."""
    mark, scope = c.mark(), c.scope.copy() if c.definition.is_library else c.scope
    try:
        yield
    except CompileError as error:
        error.at = error.at or errors.Label(c.span)
        if c.definition.is_library and not isinstance(error, UndefinedNameError):
            c.roll_back(mark, scope)
            c.unit.refusals.append(error)
            c.refuse(f"this path of `{c.definition.name}`: {error.message}")
        c.unit.events.append(error)
        c.take_within(mark[0])
        raise PathEnded from None


def block(c: Compiler, body: Sequence[ast.stmt]) -> None:
    root = c.block
    for node in body:
        with c.at(node), recording_errors(c):
            _statement(c, node)
        c.flatten(root)


def _statement(c: Compiler, node: ast.stmt) -> None:
    match node:
        case _ if node in c.program.omitted:
            c.unit.is_partial = True
            if c.program.omitted[node]:
                c.refuse("a statement that is omitted")
        case ast.Expr(value=ast.Constant()) | ast.Pass() | ast.Global() | ast.Nonlocal():
            pass
        case ast.Expr(value=ast.YieldFrom(value=source)):
            iteration.items(c, source).each(c, lambda item: functions.emit_yield(c, item), ())
        case ast.Expr(value=value):
            expressions.value(c, value)
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.Delete():
            assignments.statement(c, node)
        case ast.Return(value=value):
            with c.at(value or node):
                result = expressions.value(c, value) if value else c.constant(None)
                c.leave(c.returned, functions.give_result(c, result))
        case ast.If():
            _if(c, node)
        case ast.For():
            _for(c, node)
        case ast.While():
            _while(c, node)
        case ast.Break() | ast.Continue():
            c.leave(c.loop_labels[-1][isinstance(node, ast.Continue)])
        case ast.Raise() | ast.Assert() | ast.Try() | ast.With():
            exceptions.statement(c, node)
        case ast.Match():
            patterns.match(c, node)
        case ast.FunctionDef(name=name, decorator_list=decorators):
            wrappers = [expressions.value(c, each) for each in decorators]
            function = closures.make_closure(c, node)
            for position, wrapper in enumerate(reversed(wrappers)):
                with c.variant(position):
                    function = calls.call(c, wrapper, Arguments([function]))
            closures.assign(c, name, function)
        case ast.Import() | ast.ImportFrom():
            _import(c, node)
        case _:
            raise c.unsupported(_REFUSED.get(type(node), f"this `{type(node).__name__}` statement"))


def _if(c: Compiler, node: ast.If) -> None:
    arms = [node]
    while len(rest := arms[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        if rest[0] in c.program.omitted:
            break
        arms.append(rest[0])
    tested = [(arm.test, functools.partial(block, c, arm.body)) for arm in arms]
    conditions.first_true(c, tested, lambda: block(c, rest), Label(is_if=True))


def _loop_body(c: Compiler, body: Sequence[ast.stmt], broke: Label) -> None:
    root, continued = c.block, Label()
    c.loop_labels.append((broke, continued))
    try:
        c.reach(continued, lambda: block(c, body))
    finally:
        c.loop_labels.pop()
    c.land(continued, root)


def _loop(c: Compiler, orelse: Sequence[ast.stmt], trips: Callable[[Label], None]) -> None:
    root, broke = c.block, Label()

    def whole() -> None:
        trips(broke)
        block(c, orelse)

    c.reach(broke, whole)
    c.land(broke, root)


def _for(c: Compiler, node: ast.For) -> None:
    def trips(broke: Label) -> None:
        def trip(item: Value) -> None:
            assignments.assign(c, node.target, item)
            _loop_body(c, node.body, broke)

        iteration.items(c, node.iter).each(c, trip, bound_names(node.target, *node.body))

    _loop(c, node.orelse, trips)


def _while(c: Compiler, node: ast.While) -> None:
    def trips(broke: Label) -> None:
        root, finished = c.block, Label()

        def trip(index: Value) -> None:
            conditions.require(c, node.test, finished)
            _loop_body(c, node.body, broke)

        c.reach(finished, lambda: loops.loop(c, None, trip, bound_names(node.test, *node.body)))
        c.land(finished, root)

    _loop(c, node.orelse, trips)


def _import(c: Compiler, node: ast.Import | ast.ImportFrom) -> None:
    """It happens now, and the names are constants."""
    names = c.definition.globals
    load = names.get("__relight_import__", importlib.import_module)
    for alias in node.names:
        try:
            if isinstance(node, ast.ImportFrom):
                module = load("." * node.level + (node.module or ""), names.get("__package__"))
                value = attributes.attribute(c, constants.from_python(c, module), alias.name)
            else:
                module = load(alias.name)
                value = constants.from_python(
                    c, module if alias.asname else load(alias.name.partition(".")[0])
                )
        except ImportError as fault:
            raise c.error(str(fault)) from None
        closures.assign(c, alias.asname or alias.name.partition(".")[0], value)
