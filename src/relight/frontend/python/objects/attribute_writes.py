"""Compiles assigning attributes, which is also what declares them."""

from __future__ import annotations

from dataclasses import FrozenInstanceError
from types import ModuleType

from relight import errors
from relight.errors import an
from relight.frontend.python.core import declarations, global_values
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler, MissingAttributeError, uncast
from relight.frontend.python.core.items import Elements
from relight.frontend.python.datamodel import containers, conversions, members
from relight.frontend.python.inference.bounds import are_related
from relight.frontend.python.inference.module_types import NnModuleType
from relight.frontend.python.nn import modules
from relight.frontend.python.objects import foreign
from relight.frontend.python.pytorch import gradients
from relight.frontend.python.source import dataclass_methods
from relight.ir import kinds
from relight.ir.graph import Value
from relight.types.python import SIZE, ExceptionType, StaticType
from relight.types.structural import INT, NONE, TENSOR, ListType, Type
from relight.values.instances import InstanceType


def set_attribute(
    c: Compiler,
    owner: Value,
    name: str,
    value: Value,
    bound: Type | None = None,
    is_forced: bool = False,
) -> None:
    """`bound` is the assignment's own annotation. `is_forced` is for `object.__setattr__`."""
    type_, found = owner.type, members.member_of(owner.type, name)
    if c.must_split(owner):
        c.split(owner, lambda one: set_attribute(c, one, name, value, bound))
    elif found and isinstance(found[1], property):
        if not found[1].fset:
            raise c.error(f"the property `{name}` of `{type_}` has no setter")
        c.call_function(found[1].fset, Arguments([owner, value]))
    elif isinstance(type_, InstanceType):
        if dataclass_methods.is_frozen(type_.original) and not (
            is_forced or c.definition.is_internal
        ):
            c.fail(FrozenInstanceError, f"cannot assign to field '{name}'")
        set_on_instance(c, owner, type_, name, value, bound)
    elif isinstance(type_, ExceptionType):
        c.facts.widen(("exception", name), value.type)
        c.op("py::set_state", owner, c.constant(name), value)
    elif isinstance(type_, StaticType) and isinstance(type_.value, (type, ModuleType)):
        holder = type_.value if isinstance(type_.value, type) else vars(type_.value)
        global_values.write_state(c, holder, name, value)
    elif members.is_loaded(type_):
        foreign.set_attribute(c, owner, name, value)
    elif type_ is TENSOR and name in gradients.WRITABLE:
        gradients.set_attribute(c, owner, name, value)
    elif type_ is TENSOR and name == "data":
        c.op("aten::set_data", owner, conversions.as_type(c, value, TENSOR, "`data`"))
    elif type_ is NONE:
        raise MissingAttributeError(type_, name, errors.Label(c.span))
    else:
        raise c.error(f"the attribute `{name}` of {an(type_)} cannot be assigned")


def set_on_instance(
    c: Compiler, owner: Value, type_: InstanceType, name: str, value: Value, bound: Type | None
) -> None:
    classes, key, what = c.program.classes, (type_, name), f"`{name}` of `{type_}`"
    is_own = uncast(owner) is c.constructed
    if isinstance(type_, NnModuleType):
        modules.prepare_write(c, type_, name)
    if (
        not is_own
        and not classes.has_attribute(type_, name)
        and not classes.is_announced(type_.original, name)
    ):
        raise c.undeclared(type_, name, type_.slots)
    if bound := bound or c.facts.bounds.get(key) or classes.field_bound(type_.original, name):
        c.facts.bounds[key] = bound
        is_unset = value.type is NONE and is_own
        if not is_unset:
            value = declarations.admitted_part(
                c, declarations.declared(c, value, bound, what), bound
            )
    elif (not is_own or name in c.scope.initialised) and not are_related(
        c.facts.get(key), value.type
    ):
        value = _as_list(c, value, name, c.facts.get(key), what)
    classes.declare(type_, name, value.type)
    c.emit(kinds.SET_ATTR, [owner, value], (), name)
    if is_own:
        c.scope.initialised |= {name}
        c.assigned_attributes.setdefault(name, c.span)
    c.program.changed.update([type_] * (not is_own))
    could_assign = c.unit.may_assign
    c.doubt(f".{name}")
    # No caller can have narrowed an attribute of an object that is only now being made.
    c.unit.may_assign = could_assign or not is_own


def _as_list(c: Compiler, value: Value, name: str, held: Type, what: str) -> Value:
    """A shape or an operator's tuple, which is a list to TorchScript, for a list attribute."""
    if value.type == SIZE and are_related(held, ListType(INT)):
        return declarations.checked(c, value, ListType(INT), what)
    if value in c.list_facts and are_related(held, ListType(value.type.parts[0])):
        return containers.collect(c, ListType, Elements(value), what)
    raise c.error(
        f"{what} is `{held}`, and cannot be assigned {an(value.type)}",
        f"declare it in `__init__`, as `self.{name}: Union[{held}, {value.type}] = ...`",
    )
