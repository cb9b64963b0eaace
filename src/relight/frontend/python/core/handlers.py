"""The table of functions that compile by handlers of their own. `library` fills it."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.inference.bounds import is_numeric
from relight.ir.graph import Value

Handler = Callable[..., Value | None]
Typed = TypeVar("Typed", bound=Handler)
Form = Callable[[Compiler, ast.Call], Value]

_HANDLERS: dict[Any, tuple[Handler, str]] = {}
# How a handler takes its arguments: as its signature says, with an iterable first, as one
# `Arguments` (with or without an iterable), or as syntax.
VALUES, CONSUMER, RAW, RAW_CONSUMER, SYNTAX = "values", "consumer", "raw", "raw consumer", "syntax"


def handles(*functions: Any, style: str = VALUES) -> Callable[[Typed], Typed]:
    def register(handler: Typed) -> Typed:
        _HANDLERS.update(dict.fromkeys(functions, (handler, style)))
        return handler

    return register


def _find(target: Any) -> tuple[Handler | None, str]:
    return _HANDLERS.get(target, (None, "")) if isinstance(target, Hashable) else (None, "")


def special_form(target: Any) -> Form | None:
    handler, style = _find(target)
    return handler if style == SYNTAX else None  # type: ignore[return-value]


def consumes(target: Any, node: ast.Call) -> bool:
    style = _find(target)[1]
    return style == CONSUMER or (style == RAW_CONSUMER and len(node.args) == 1)


def call(c: Compiler, target: Any, args: Arguments) -> Value | None:
    """None if `target` is no built-in."""
    handler, style = _find(target)
    if not handler:
        return None
    name = getattr(target, "__name__", str(target))
    if style == SYNTAX:
        raise c.unsupported(f"`{name}` as a value")
    if style in (RAW, RAW_CONSUMER):
        return handler(c, args) or c.constant(None)
    return call_handler(c, name, handler, args)


def splitting(handler: Handler) -> Handler:
    """Makes a handler compile once for each type of its first argument, unless that is a number."""

    @functools.wraps(handler)
    def split(c: Compiler, *args: Value, **keywords: Value) -> Value | None:
        if args and c.must_split(args[0]) and not is_numeric(args[0].type):
            return c.split(args[0], lambda one: handler(c, one, *args[1:], **keywords))
        return handler(c, *args, **keywords)

    return split


_signature = functools.cache(inspect.signature)


def call_handler(
    c: Compiler, name: str, handler: Callable[..., Any], args: Arguments, *leading: Value
) -> Value:
    """Calls a handler, whose signature checks the arguments. `name` is for errors."""
    if args.rest or args.mapping:
        raise c.unsupported(f"`*` or `**` of unknown length in a call of `{name}`")
    given = [c, *leading, *filter(None, [args.items]), *args.positional]
    try:
        _signature(handler).bind(*given, **args.keywords)
    except TypeError as fault:
        raise c.error(f"`{name}` cannot take these arguments: {fault}") from None
    return handler(*given, **args.keywords) or c.constant(None)
