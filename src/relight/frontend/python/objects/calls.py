"""Compiles a call, by the kind of its callee."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any

from relight.errors import an
from relight.frontend.markers import modifier_of
from relight.frontend.python.core import captured, constants, global_values, handlers, loops
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler, uncast
from relight.frontend.python.datamodel import containers, iteration, members, truthiness
from relight.frontend.python.inference import global_reads
from relight.frontend.python.inference.bounds import MethodName, user_class
from relight.frontend.python.inference.program import Unit, result_of
from relight.frontend.python.nn import modules
from relight.frontend.python.objects import (
    autograd_functions,
    binding,
    caches,
    closures,
    construction,
    distributions,
    foreign,
    methods,
)
from relight.frontend.python.pytorch import autocast, tensors
from relight.frontend.python.source import torch_prelude
from relight.frontend.python.source.definitions import Definition
from relight.frontend.python.source.names import names_of
from relight.frontend.python.source.torch_names import (
    TorchName,
    compiler_hint_target,
    gradient_mode_of,
)
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Value
from relight.types.python import RecordType, StaticType
from relight.types.structural import NEVER, NONE, TENSOR
from relight.values.instances import InstanceType


def call_value(c: Compiler, callee: Value, args: Arguments) -> Value:
    type_ = callee.type
    if c.must_split(callee):
        return c.split(callee, lambda one: c.call_value(one, args))
    if isinstance(type_, StaticType):
        return c.call_static(type_.value, args)
    if isinstance(type_, closures.ClosureType):
        return call_definition(c, type_.definition, args, callee)
    if isinstance(type_, RecordType) and isinstance(type_.meaning, MethodName):
        return c.call_method(containers.elements(c, callee)[0], str(type_.meaning), args)
    if modules.is_sequential_slice(type_):
        return handlers.call_handler(c, "Sequential", modules.call_slice, args, callee)
    if members.has_special(type_, "__call__"):
        return c.call_method(callee, "__call__", args)
    if members.is_loaded(type_):
        return foreign.call_method(c, callee, "forward", args)
    raise c.error(f"{an(type_)} cannot be called")


def call_static(c: Compiler, target: Any, args: Arguments) -> Value:
    if (result := handlers.call(c, target, args)) is not None:
        return result
    if isinstance(target, TorchName):
        return tensors.call_named(c, target, args)
    if isinstance(target, FunctionType):
        return c.call_function(target, args)
    if type(target) is functools.partial:
        return _call_partial(c, target, args)
    if autograd_functions.is_apply(target):
        return autograd_functions.apply(c, target.__self__, args)
    if caches.is_cached(target):
        return caches.call(c, target, args)
    if isinstance(target, MethodType) and target.__name__ == "_make" and args.lone:
        fields = containers.unpack(c, args.lone, len(getattr(target.__self__, "_fields", ())))
        return c.call_static(target.__self__, Arguments(fields))
    if isinstance(target, MethodType):
        return c.call_static(target.__func__, args.after(constants.from_python(c, target.__self__)))
    if type(target).__name__ in ("method_descriptor", "wrapper_descriptor") and args.positional:
        receiver, *rest = args.positional
        if not user_class(receiver.type):
            return c.call_method(receiver, target.__name__, replace(args, positional=rest))
    if isinstance(target, type) and (substitute := distributions.substitute_for(c, target)):
        return c.call_static(substitute, args)
    class_ = getattr(target, "__origin__", target)
    if isinstance(class_, type):
        return (
            construction.construct(c, class_, args)
            if class_ is target
            else c.call_static(class_, args)
        )
    name = ".".join(
        filter(None, (getattr(target, "__module__", ""), getattr(target, "__name__", str(target))))
    )
    raise c.unsupported(
        f"calling `{name.removeprefix('builtins.')}`, which has no Python source",
        "call it from a function that is marked `@relight.ignore`, which stays in Python",
    )


def _call_partial(c: Compiler, partial: functools.partial[Any], args: Arguments) -> Value:
    leading = [constants.from_python(c, each, "an argument of a partial") for each in partial.args]
    named = {
        name: _unless_given(c, name, global_values.of_entry(c, partial.keywords, name), args)
        for name in partial.keywords
        if name not in args.keywords
    }
    given = replace(
        args, positional=[*leading, *args.positional], keywords={**named, **args.keywords}
    )
    return c.call_value(constants.from_python(c, partial.func, "the function of a partial"), given)


def _unless_given(c: Compiler, name: str, value: Value, args: Arguments) -> Value:
    """A partial's keyword, or the one that a `**` has in its place, which is taken out of that."""
    if not args.mapping:
        return value
    result = c.call_method(args.mapping, "pop", Arguments([c.constant(name), value]))
    c.lenient.add(result)
    return result


def call_function(c: Compiler, function: Any, args: Arguments, owner: type | None = None) -> Value:
    # A quantized LSTM hides its `forward` from TorchScript, which is told of overloads instead.
    is_overloaded = getattr(function, "__name__", "") in getattr(owner, "__overloads__", ())
    if (modifier_of(function) in ("ignore", "unused") and not is_overloaded) or foreign.operator_of(
        function
    ):
        return foreign.call_python(c, function, args)
    if not isinstance(function, FunctionType):
        return c.call_static(function, args)
    if str(function.__module__).startswith("relight.api."):
        raise c.unsupported(f"calling `relight.{function.__name__}` in compiled code")
    if function.__code__.co_qualname == "contextmanager.<locals>.helper":
        raise c.unsupported(
            f"a `contextlib.contextmanager`, such as `{function.__name__}`",
            "write a class with `__enter__` and `__exit__`",
        )
    if function.__code__.co_qualname.startswith("boolean_dispatch."):
        return _dispatch_on_flag(c, inspect.getclosurevars(function).nonlocals, args)
    if substitute := distributions.substitute_for(c, function):
        return c.call_static(substitute, args)
    if wrapped := compiler_hint_target(function):
        return c.call_value(constants.from_python(c, wrapped), args)
    if autograd_functions.is_once_differentiable(function):
        given = args.after(constants.from_python(c, vars(function)["__wrapped__"]))
        return c.call_function(autograd_functions.call_once_differentiable, given)
    if (is_enabled := gradient_mode_of(function)) is not None:
        given = args.after(constants.from_python(c, vars(function)["__wrapped__"]))
        return c.call_function(torch_prelude.in_gradient_mode, given.after(c.constant(is_enabled)))
    if settings := autocast.decoration_of(function):
        manager = autocast.construct(c, *(constants.from_python(c, each) for each in settings))
        given = args.after(constants.from_python(c, vars(function)["__wrapped__"]))
        return c.call_function(autocast.in_autocast, given.after(manager))
    classes = c.program.classes
    if not (owner and args.positional and modules.is_module(args.positional[0].type)):
        global_reads.note_function(c.program, function)
    definition = (
        classes.method_definition(owner, function) if owner else c.program.definition(function)
    )
    return call_definition(c, definition, args)


def _dispatch_on_flag(c: Compiler, cells: Mapping[str, Any], args: Arguments) -> Value:
    """PyTorch has two functions behind `max_pool2d` and its kin, for `return_indices`."""
    hidden = f"`{cells['arg_name']}` inside a `*` or a `**` of unknown length"
    if args.mapping:
        is_named = c.op("py::contains", args.mapping, c.constant(cells["arg_name"]))
        c.when(is_named, lambda: c.refuse(hidden))
    if args.rest and (room := cells["arg_index"] - len(args.positional)) >= 0:
        is_reached = c.op("aten::gt", c.op("aten::len", args.rest), c.constant(room))
        c.when(is_reached, lambda: c.refuse(hidden))
    by_position = args.positional[cells["arg_index"] :][:1] or [c.constant(cells["default"])]
    flag = truthiness.truth(c, args.keywords.get(cells["arg_name"], by_position[0]))
    if_true, if_false = (
        functools.partial(c.call_function, cells[n], args) for n in ("if_true", "if_false")
    )
    return c.choose(flag, if_true, if_false)


def call_definition(
    c: Compiler, definition: Definition, args: Arguments, closure: Value | None = None
) -> Value:
    values = [*filter(None, [closure]), *binding.bind(c, definition, args, closure)]
    lenient = [value in c.lenient for value in values]
    types = [value.type for value in values]
    unit = c.program.specialise(definition, types, lenient, lends_modules=True)
    values += [captured.module_object(c, module) for module in unit.borrowed]
    c.unit.events.append((c.span, unit))
    if names_of(definition.node).is_generator:
        made = _emit_call(c, unit, values)
        if definition.is_internal and c.facts.holds(iteration.FORWARDS_CLOSE):
            c.op("py::mark_as_built_in", made)
        return made
    if c.is_in_generator_expression and c.facts.holds(unit.stop_fact):
        return loops.converting_stop_iteration(c, lambda: _emit_call(c, unit, values))
    return _emit_call(c, unit, values)


def _emit_call(c: Compiler, unit: Unit, values: Sequence[Value]) -> Value:
    definition = unit.definition
    node = c.emit(kinds.CALL_FUNCTION, values, [result_of(c.program, unit)])
    node.attributes.set("callee", Kind.VALUE, unit.function)
    _note_effects(c, unit, values)
    if node.output.type is NEVER:
        c.refuse(f"a result from `{definition.name}`, which has none")
    if unit.is_done and unit.verdict is not None:
        return c.constant(unit.verdict)
    # A result of torch.nn is lenient: a flag often decides if part of it is None, as in attention.
    if unit.is_lenient or (definition.is_library and NONE in list(unit.result.walk())[1:]):
        c.lenient.add(node.output)
    return node.output


def _note_effects(c: Compiler, unit: Unit, values: Sequence[Value]) -> None:
    c.unit.attributes_read |= unit.attributes_read
    c.last_callee = unit
    if c.facts.peek(unit.stop_fact) is not NEVER:
        c.note_stop_iteration()
    if unit.may_assign or not unit.is_done:
        c.doubt()
    if not c.constructed or c.constructed not in map(uncast, values):
        return
    if isinstance(c.constructed.type, InstanceType):
        for name in unit.attributes_read - c.scope.initialised - unit.initialised:
            c.facts.widen((c.constructed.type, name, "may be unset"))
    if uncast(values[0]) is c.constructed:
        c.scope.initialised |= unit.initialised


def call_method(
    c: Compiler, receiver: Value, name: str, args: Arguments, is_exact: bool = False
) -> Value:
    receiver = containers.unnested(c, receiver) if name in methods.LIST_METHODS else receiver
    type_ = receiver.type
    if c.must_split(receiver):
        return c.split(receiver, lambda one: c.call_method(one, name, args))
    if not is_exact and (
        result := members.by_subclass(
            c, receiver, name, lambda one: c.call_method(one, name, args, True)
        )
    ):
        return result
    if not methods.is_method(c, type_, name):
        return c.call_value(c.attribute(receiver, name), args)
    if found := members.member_of(type_, name):
        owner, member = found
        actual = containers.elements(c, receiver)[0] if members.is_super(type_) else receiver
        if modules.is_built_in(owner, name):
            return modules.call_built_in(c, actual, name, args)
        global_reads.note_member(c.program, type_, owner, name)
        if isinstance(member, classmethod):
            args = args.after(
                actual if isinstance(actual.type, StaticType) else c.static(user_class(actual.type))
            )
        elif not isinstance(member, staticmethod):
            args = args.after(actual)
        function = c.program.host.unwrap(getattr(member, "__func__", member))
        return c.call_function(function, args, owner)
    if members.is_super(type_):
        return construction.call_built_in_base(c, containers.elements(c, receiver)[0], name, args)
    if type_ is TENSOR:
        return tensors.call_method(c, receiver, name, args)
    if members.is_loaded(type_):
        return foreign.call_method(c, receiver, name, args)
    return methods.call(c, receiver, name, args)
