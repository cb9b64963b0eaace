"""Compiles a call of an `nn.Module`: its pre-hooks, `forward`, then its hooks."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from relight.errors import an
from relight.frontend.python.core import constants
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import Label
from relight.frontend.python.core.loops import Protected, raise_again
from relight.frontend.python.datamodel import containers, packing
from relight.frontend.python.inference.bounds import TUPLES
from relight.frontend.python.inference.module_types import Hook, NnModuleType, Reparametrization
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Value
from relight.types.python import VarTupleType
from relight.types.structural import NONE, TupleType, alternatives


def call(c: Compiler, module: Value, args: Arguments) -> Value:
    args = before(c, module, args)
    result = _guarded(c, lambda: c.call_method(module, "forward", args), module, args)
    return after(c, module, args, result)


def before(c: Compiler, module: Value, args: Arguments) -> Arguments:
    assert isinstance(module.type, NnModuleType)
    for position, hook in enumerate(module.type.outline.pre_hooks):
        if hook.takes_keywords:
            # It may change the dict in place, after which no entry has a type of its own.
            raise c.unsupported("a forward pre-hook that is registered `with_kwargs`")
        with c.variant(("pre-hook", position)):
            given = _guarded(c, lambda: _call_hook(c, hook, module, args), module, args)
            args = _changed_arguments(c, given, args)
    return args


def after(c: Compiler, module: Value, args: Arguments, result: Value) -> Value:
    assert isinstance(module.type, NnModuleType)
    for position, hook in enumerate(module.type.outline.hooks):
        with c.variant(("hook", position)):
            given = _guarded(
                c,
                lambda: _call_hook(c, hook, module, args, result),
                module,
                args,
                result,
                hooks_run=position + 1,
            )
            result = _unless_none(c, given, result)
    return result


def _guarded(
    c: Compiler,
    step: Callable[[], Value],
    module: Value,
    args: Arguments,
    result: Value | None = None,
    hooks_run: int = 0,
) -> Value:
    """One step of a call. If it raises, the `always_call` hooks that are yet to run do so."""
    assert isinstance(module.type, NnModuleType)
    hooks = [hook for hook in module.type.outline.hooks[hooks_run:] if hook.is_always_called]

    def call_hooks(error: Value) -> NoReturn:
        output = result or c.constant(None)
        for position, hook in enumerate(hooks):
            with c.variant(("after an error", position)):
                output = _call_after_error(c, hook, module, args, output)
        raise_again(c, error)

    return _catching(c, step, call_hooks) if hooks else step()


def _call_after_error(
    c: Compiler, hook: Hook, module: Value, args: Arguments, output: Value
) -> Value:
    """The hook's own exception becomes a warning. Many have one, since `output` is often None."""
    output = c.emit(kinds.CAST, [output], [output.type]).output
    c.lenient.add(output)

    def call_hook() -> Value:
        with c.deferring_errors():
            return _unless_none(c, _call_hook(c, hook, module, args, output), output)

    def warn(error: Value) -> Value:
        c.call_static(_warn_of_silenced, Arguments([error]))
        return output

    return _catching(c, call_hook, warn)


def _warn_of_silenced(error: Any) -> None:
    """Like those of the prelude, it is compiled and never called."""
    message = f"an `always_call` hook raised after another error, and was silenced: {error}"
    warnings.warn(message, stacklevel=2)


def _catching(c: Compiler, body: Callable[[], Value], handle: Callable[[Value], Value]) -> Value:
    """`body`, with `handle` as its `except Exception` clause."""
    root, done, finished, failed = c.block, Label(), Label(), Label()
    protected = Protected(c)
    protected.node.attributes.set("always_call", Kind.INT, 1)
    protected.compile(body, (), finished, failed)
    failure, success = c.take(failed), c.take(finished)
    if failure and (error := c.resume(failure)):
        is_caught = c.op("py::catches", error, c.static((Exception,), "exceptions"))
        c.reach(
            done, lambda: c.choose(is_caught, lambda: handle(error), lambda: raise_again(c, error))
        )
    if success:
        c.reach(done, lambda: c.resume(success))
    return c.land_with_value(done, root)


def _unless_none(c: Compiler, value: Value, otherwise: Value) -> Value:
    if len(alternatives(value.type)) == 1:
        return otherwise if value.type is NONE else value
    return c.split(value, lambda one: _unless_none(c, one, otherwise))


def _call_hook(c: Compiler, hook: Hook, module: Value, args: Arguments, *output: Value) -> Value:
    if isinstance(rule := hook.function, Reparametrization):
        values = [c.attribute(module, name) for name in rule.attributes]
        weight = c.call_static(rule.compute, Arguments([*values, *map(c.constant, rule.constants)]))
        return c.call_static(setattr, Arguments([module, c.constant(rule.name), weight]))
    given = [module, packing.all_positional(c, args)]
    if hook.takes_keywords:
        given.append(packing.all_keywords(c, args))
    function = constants.from_python(c, hook.function, "a hook")
    return c.call_value(function, Arguments([*given, *output], is_unchecked=True))


def _changed_arguments(c: Compiler, given: Value, args: Arguments) -> Arguments:
    if given.type is NONE:
        return args
    old = packing.all_positional(c, args)

    def as_tuple(one: Value) -> Value:
        is_tuple = isinstance(one.type, TUPLES)
        return old if one.type is NONE else one if is_tuple else c.make_tuple([one])

    new = c.split(given, as_tuple) if len(alternatives(given.type)) > 1 else as_tuple(given)
    if isinstance(new.type, VarTupleType):
        return replace(args, positional=(), rest=containers.readable_list(c, new))
    if not isinstance(new.type, TupleType):
        raise c.unsupported(f"a forward pre-hook that gives {an(given.type)}")
    return replace(args, positional=containers.elements(c, new), rest=None)
