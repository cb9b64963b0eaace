"""Compiles a call of an `nn.Module`: its pre-hooks, `forward`, then its hooks."""

from __future__ import annotations

from dataclasses import replace

from relight.errors import an
from relight.frontend.python.core import constants
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import containers, packing
from relight.frontend.python.inference.module_types import Hook, NnModuleType, Reparametrization
from relight.ir.graph import Value
from relight.types.structural import NONE, TupleType, alternatives


def call(c: Compiler, module: Value, args: Arguments) -> Value:
    args = before(c, module, args)
    return after(c, module, args, c.call_method(module, "forward", args))


def before(c: Compiler, module: Value, args: Arguments) -> Arguments:
    assert isinstance(module.type, NnModuleType)
    for position, hook in enumerate(module.type.outline.pre_hooks):
        if hook.takes_keywords:
            # It may change the dict in place, after which no entry has a type of its own.
            raise c.unsupported("a forward pre-hook that is registered `with_kwargs`")
        with c.variant(("pre-hook", position)):
            args = _changed_arguments(c, _call_hook(c, hook, module, args), args)
    return args


def after(c: Compiler, module: Value, args: Arguments, result: Value) -> Value:
    assert isinstance(module.type, NnModuleType)
    for position, hook in enumerate(module.type.outline.hooks):
        with c.variant(("hook", position)):
            result = _unless_none(c, _call_hook(c, hook, module, args, result), result)
    return result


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
        is_tuple = isinstance(one.type, TupleType)
        return old if one.type is NONE else one if is_tuple else c.make_tuple([one])

    new = c.split(given, as_tuple) if len(alternatives(given.type)) > 1 else as_tuple(given)
    if not isinstance(new.type, TupleType):
        raise c.unsupported(f"a forward pre-hook that gives {an(given.type)}")
    return replace(args, positional=containers.elements(c, new), rest=None)
