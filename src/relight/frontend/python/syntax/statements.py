"""Compiles statements."""

from __future__ import annotations

import ast
import functools
import importlib
from collections.abc import Callable, Sequence

from relight.frontend.python.core import constants, loops
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import Label
from relight.frontend.python.core.items import Elements, Items
from relight.frontend.python.datamodel import iteration, members
from relight.frontend.python.source.names import bound_names
from relight.frontend.python.syntax import (
    assignments,
    conditions,
    exceptions,
    functions,
    iterables,
    patterns,
    targets,
    variables,
)
from relight.ir.graph import Value
from relight.types.python import IteratorType

_REFUSED = {
    ast.ClassDef: "a class that is defined inside a compiled function",
    ast.AsyncFunctionDef: "`async` functions",
    ast.TryStar: "`except*`",
}


def execute(c: Compiler, body: Sequence[ast.stmt]) -> None:
    root = c.block
    for node in body:
        with c.at(node), functions.recording_errors(c):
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
            _yield_from(c, iterables.items(c, source))
        case ast.Expr(value=value):
            c.evaluate(value)
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.Delete():
            assignments.statement(c, node)
        case ast.Return(value=value):
            with c.at(value or node):
                result = c.evaluate(value) if value else c.constant(None)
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
            wrappers = [c.evaluate(each) for each in decorators]
            function = variables.make_closure(c, node)
            for position, wrapper in enumerate(reversed(wrappers)):
                with c.variant(position):
                    function = c.call_value(wrapper, Arguments([function]))
            variables.assign(c, name, function)
        case ast.Import() | ast.ImportFrom():
            _import(c, node)
        case _:
            raise c.unsupported(_REFUSED.get(type(node), f"this `{type(node).__name__}` statement"))


def _yield_from(c: Compiler, items: Items) -> None:
    # The library's iterators, such as `chain`, do not close what they read.
    if isinstance(items, Elements) and not c.definition.is_internal:
        _delegate(c, items.value)
    else:
        items.each(c, lambda item: functions.emit_yield(c, item), ())


def _delegate(c: Compiler, source: Value) -> None:
    """Yields the items of `source`, and closes its iterator if this generator is closed."""
    if c.must_split(source):
        c.split(source, lambda one: _delegate(c, one))
        return
    delegate = source
    if members.has_special(source.type, "__iter__"):
        delegate = c.call_method(source, "__iter__", Arguments())
        source = iteration.driven(c, delegate)
    elif not isinstance(source.type, IteratorType):
        c.iterate(source, lambda item: functions.emit_yield(c, item), ())
        return

    def close(iterator: Value) -> None:
        if c.must_split(iterator):
            c.split(iterator, close)
        elif members.has_special(iterator.type, "close"):
            c.call_method(iterator, "close", Arguments())
        elif isinstance(iterator.type, IteratorType):
            c.facts.widen(iteration.FORWARDS_CLOSE)
            c.op("py::close_delegate", iterator)

    def step(item: Value) -> None:
        exceptions.on_error(c, lambda: functions.emit_yield(c, item), lambda: close(delegate))

    c.iterate(source, step, ())


def _if(c: Compiler, node: ast.If) -> None:
    arms = [node]
    while len(rest := arms[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        if rest[0] in c.program.omitted:
            break
        arms.append(rest[0])
    tested = [(arm.test, functools.partial(c.execute, arm.body)) for arm in arms]
    conditions.first_true(c, tested, lambda: c.execute(rest), Label(is_if=True))


def _loop_body(c: Compiler, body: Sequence[ast.stmt], broke: Label) -> None:
    root, continued = c.block, Label()
    c.loop_labels.append((broke, continued))
    try:
        c.reach(continued, lambda: c.execute(body))
    finally:
        c.loop_labels.pop()
    c.land(continued, root)


def _loop(c: Compiler, orelse: Sequence[ast.stmt], trips: Callable[[Label], None]) -> None:
    root, broke = c.block, Label()

    def whole() -> None:
        trips(broke)
        c.execute(orelse)

    c.reach(broke, whole)
    c.land(broke, root)


def _for(c: Compiler, node: ast.For) -> None:
    def trips(broke: Label) -> None:
        def trip(item: Value) -> None:
            targets.assign(c, node.target, item)
            _loop_body(c, node.body, broke)

        iterables.items(c, node.iter).each(c, trip, bound_names(node.target, *node.body))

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
    """An import runs at compile time, and binds its names to constants."""
    names = c.definition.globals
    load = names.get("__relight_import__", importlib.import_module)
    for alias in node.names:
        try:
            if isinstance(node, ast.ImportFrom):
                module = load("." * node.level + (node.module or ""), names.get("__package__"))
                value = c.attribute(constants.from_python(c, module), alias.name)
            else:
                module = load(alias.name)
                value = constants.from_python(
                    c, module if alias.asname else load(alias.name.partition(".")[0])
                )
        except (ImportError, TypeError) as fault:  # A relative import needs a package.
            raise c.error(str(fault)) from None
        variables.assign(c, alias.asname or alias.name.partition(".")[0], value)
