"""Compiles `raise`, `assert`, `try` and `with`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence

from relight.errors import an
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import End, Label
from relight.frontend.python.core.loops import Protected, raise_again
from relight.frontend.python.datamodel import members, truthiness
from relight.frontend.python.objects import construction, type_tests
from relight.frontend.python.pytorch import autocast
from relight.frontend.python.source.names import bound_names
from relight.frontend.python.syntax import conditions, targets, variables
from relight.ir import kinds
from relight.ir.graph import Value
from relight.types.python import CLASS, ExceptionType, StaticType
from relight.types.structural import NONE, alternatives

# What `__exit__` gets for a traceback. A program can tell it from None, and no more.
_TRACEBACK = object()


def statement(c: Compiler, node: ast.Raise | ast.Assert | ast.Try | ast.With) -> None:
    match node:
        case ast.Raise(exc=None):
            if not c.handling:
                raise c.unsupported("a bare `raise` outside the `except` clause that it belongs to")
            raise_again(c, c.handling)
        case ast.Raise(exc=ast.expr() as given, cause=cause):
            error = _as_exception(c, c.evaluate(given))
            if cause:
                origin = c.evaluate(cause)
                origin = origin if origin.type is NONE else _as_exception(c, origin)
                c.op("py::set_state", error, c.constant("__cause__"), origin)
            c.throw(error)
        case ast.Assert(test=test, msg=message):
            root, (yes, no) = c.block, conditions.fork(c, test)

            def fail() -> None:
                given = [c.evaluate(message)] if message else []
                c.throw(construction.construct_exception(c, AssertionError, Arguments(given)))

            c.join(root, [(no, fail), (yes, lambda: None)])
        case ast.Try(finalbody=[]):
            _try_except(c, node)
        case ast.Try():
            body = [*node.body, *node.handlers, *node.orelse]

            def inner() -> None:
                if node.handlers:
                    _try_except(c, node)
                else:
                    c.execute(node.body)

            _finally(c, inner, bound_names(*body), lambda e: _execute(c, node.finalbody, e))
        case ast.With(items=items, body=block):
            _with(c, items, block)


def _as_exception(c: Compiler, value: Value) -> Value:
    if c.must_split(value):
        return c.split(value, lambda one: _as_exception(c, one))
    class_ = value.type.value if isinstance(value.type, StaticType) else None
    if isinstance(class_, type) and issubclass(class_, BaseException):
        return construction.construct_exception(c, class_, Arguments())
    if not isinstance(value.type, ExceptionType):
        raise c.error(f"only an exception can be raised, not {an(value.type)}")
    return value


def _try_except(c: Compiler, node: ast.Try) -> None:
    root, done, finished, failed = c.block, Label(), Label(), Label()
    Protected(c).compile(lambda: c.execute(node.body), bound_names(*node.body), finished, failed)
    failure, success = c.take(failed), c.take(finished)
    if failure and (error := c.resume(failure)):
        c.reach(done, lambda: _handle(c, node.handlers, error, done))
    if success:
        c.resume(success)
        c.reach(done, lambda: c.execute(node.orelse))
    c.land(done, root)


def _handle(c: Compiler, handlers: Sequence[ast.ExceptHandler], error: Value, done: Label) -> None:
    for handler in handlers:
        with c.at(handler.type or handler):
            classes = _caught_classes(c, handler.type)
            yes, no = c.fork(c.op("py::catches", error, c.static(classes, "exceptions")))
        assert yes and no
        c.resume(yes)
        caught = c.cast(error, c.facts.unify(map(ExceptionType, classes)))
        c.reach(done, lambda: _handler_body(c, handler, caught))
        c.resume(no)
    raise_again(c, error)


def _caught_classes(c: Compiler, node: ast.expr | None) -> tuple[type[BaseException], ...]:
    listed = type_tests.classes_in(c, c.evaluate(node)) if node else [BaseException]
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in listed):
        raise c.error("`except` takes exception classes")
    return tuple(listed)


def _handler_body(c: Compiler, handler: ast.ExceptHandler, error: Value) -> None:
    name = handler.name
    if name:
        variables.assign(c, name, error)
    run = functools.partial(_execute, c, handler.body, error)
    if name and (name in c.cells or name in c.names.read_outside_handlers):
        _finally(c, run, bound_names(handler), lambda _: variables.unbind(c, name))
        return
    run()
    if name:
        variables.unbind(c, name)


def _execute(c: Compiler, body: Sequence[ast.stmt], error: Value | None) -> None:
    """Compiles a clause in which a bare `raise` means `error`, if there is one."""
    outer, c.handling = c.handling, error or c.handling
    try:
        c.execute(body)
    finally:
        c.handling = outer


def _finally(
    c: Compiler,
    body: Callable[[], None],
    assigned: Sequence[str],
    clean_up: Callable[[Value | None], Value | None],
) -> None:
    """`clean_up` is compiled for each way out. Given an exception, it may say to swallow it."""
    root, finished, failed = c.block, Label(), Label()
    Protected(c).compile(body, assigned, finished, failed)
    done = Label()

    def leave(end: End) -> Value | None:
        error = end.value if end.label is failed else None
        swallows = clean_up(error)
        if not error:
            return end.value
        if swallows:
            is_catchable = c.op("py::catches", error, c.static(BaseException))
            c.when(swallows, lambda: c.when(is_catchable, lambda: c.leave(done)))
        raise_again(c, error)

    for position, end in enumerate(c.take_within(root)):
        c.resume(end)
        with c.variant(position):
            c.reach(done if end.label is finished else end.label, lambda: leave(end))
    c.land(done, root)


def on_error(c: Compiler, body: Callable[[], None], clean_up: Callable[[], object]) -> None:
    """Compiles `clean_up` for when `body`, which assigns no variable, raises."""

    def leave(error: Value | None) -> None:
        if error:
            clean_up()

    _finally(c, body, (), leave)


def _with(c: Compiler, items: Sequence[ast.withitem], body: Sequence[ast.stmt]) -> None:
    if not items:
        c.execute(body)
        return
    item, rest = items[0], items[1:]
    with c.at(item.context_expr):
        manager, autocast_mode = autocast.opened(c, c.evaluate(item.context_expr))
    for part in alternatives(manager.type):
        if not all(members.has_special(part, name) for name in ("__enter__", "__exit__")):
            with c.at(item.context_expr):
                raise c.error(
                    f"{an(part)} is not a context manager", "it needs `__enter__` and `__exit__`"
                )

    def inside() -> None:
        if autocast_mode:
            c.emit(kinds.AUTOCAST, autocast_mode, ())
        if item.optional_vars:
            targets.assign(c, item.optional_vars, entered)
        _with(c, rest, body)

    def leave(error: Value | None) -> Value | None:
        details = [c.constant(None)] * 3
        if error:
            class_ = c.op("py::class_of", error, result=CLASS)
            details = [class_, error, c.static(_TRACEBACK, "traceback")]
        with c.at(item.context_expr):
            result = c.call_method(manager, "__exit__", Arguments(details, is_unchecked=True))
            return truthiness.truth(c, result) if error else None

    with c.at(item.context_expr):
        entered = c.call_method(manager, "__enter__", Arguments())
    _finally(c, inside, bound_names(*items, *body), leave)
