"""Checks values against their annotations, and widens the containers that they go into."""

from __future__ import annotations

from relight.errors import CompileError, Label, an
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.inference.bounds import DTYPE, MUTABLE, admits
from relight.frontend.python.inference.facts import least_type
from relight.ir.graph import Value
from relight.types.python import NESTED, SIZE, ViewType
from relight.types.structural import (
    ANY,
    DEVICE,
    INT,
    NEVER,
    NONE,
    STR,
    DictType,
    ListType,
    Type,
    alternatives,
    union,
)
from relight.types.subtyping import is_subtype
from relight.values.instances import InstanceType

# The fact that the program makes a list of some shape, which in Python stays a `torch.Size`.
SHAPE_AS_LIST = "has a shape as a list"


def checked(c: Compiler, value: Value, bound: Type, what: str) -> Value:
    """`value`, which `bound` must admit. It is converted only where TorchScript would."""
    wanted = alternatives(bound)
    if value.type == SIZE and ListType(INT) in wanted:
        c.facts.widen(SHAPE_AS_LIST)
        return c.op("py::list", value, result=c.fresh(ListType(INT), what))
    if isinstance(value.type, ViewType) and not admits(bound, value.type):
        if admits(bound, listed := ListType(value.type.parts[0])):
            return c.op("py::list", value, result=c.fresh(listed, what))
    if value.type == DTYPE and INT in wanted and DTYPE not in wanted:
        return c.op("py::dtype_code", value)
    if value.type is STR and DEVICE in wanted and STR not in wanted and ANY not in wanted:
        return c.op("aten::device", value)
    if value.type is NESTED and isinstance(bound, ListType) and admits(bound, NESTED):
        exact = least_type(c.facts, bound, c.stable_key(what))
        if NEVER not in exact.walk():
            return c.narrowed(value, exact, f"`tolist` of a tensor that does not give {an(bound)}")
    if not _may_admit(c, value, bound):
        raise c.explained(c.error(f"{what} must be `{bound}`, not `{value.type}`"), value)
    return value


def may_be_shape(c: Compiler, type_: Type) -> bool:
    """Whether it is a list that in Python may be a shape. One with no origin is from outside."""
    return type_ == ListType(INT) and (not type_.origin or c.facts.holds(SHAPE_AS_LIST))


def _may_admit(c: Compiler, value: Value, bound: Type) -> bool:
    may_fit = value.type is NONE or any(admits(bound, part) for part in alternatives(value.type))
    return admits(bound, value.type) or (may_fit and value in c.lenient)


def fits(c: Compiler, value: Value, bound: Type) -> bool:
    """Whether `checked` takes the value."""
    return _may_admit(c, value, bound) or (value.type == DTYPE and INT in alternatives(bound))


def declared(c: Compiler, value: Value, bound: Type, what: str) -> Value:
    """Like `checked`, and an inferred container takes the annotation as its own."""
    value = checked(c, value, bound, what)
    for each in alternatives(bound):
        origin = value.type.origin
        if origin and type(each) is type(value.type) and origin not in c.facts.bounds:
            if admits(each, value.type):
                least_type(c.facts, each, origin)
    return value


def expect(c: Compiler, bound: Type) -> None:
    """Declares what the display about to be compiled holds, which saves a restart."""
    fitting = [each for each in alternatives(bound) if isinstance(each, MUTABLE)]
    if len(fitting) == 1:
        least_type(c.facts, fitting[0], c.stable_key(("made", type(fitting[0]))))


def admitted_part(c: Compiler, value: Value, bound: Type) -> Value:
    """A lenient value, checked at run time to have one of its types that `bound` admits."""
    fitting = [part for part in alternatives(value.type) if admits(bound, part)]
    if value not in c.lenient or admits(bound, value.type) or not fitting:
        return value
    return c.narrowed(value, union(fitting), f"storing another type where `{bound}` is declared")


def stored(c: Compiler, container: Type, position: int, value: Value) -> Value:
    """`value`, for a part of a list, dict or set, which widens to hold it if it may."""
    held = container.parts[position]
    bound = c.facts.bounds.get(container.origin, None if container.origin else container)
    if held is NESTED:
        return c.cast(value, NESTED)
    if bound:
        role = ("a key", "a value")[position] if isinstance(bound, DictType) else "an item"
        part = bound.parts[position]
        value = admitted_part(c, checked(c, value, part, f"{role} of {an(bound)}"), part)
    hold(c, container, position, value.type)
    return value


def hold(c: Compiler, container: Type, position: int, type_: Type) -> None:
    parts = [type_ if index == position else NEVER for index in range(len(container.parts))]
    if not is_subtype(type_, container.parts[position]) and not c.facts.grow(container, parts):
        raise c.error(
            f"{an(c.facts.bounds.get(container.origin, container))} cannot hold {an(type_)}"
        )


def check_initialiser(c: Compiler) -> None:
    """An attribute that `__init__` assigns on only some paths must be annotated in the class."""
    assert c.constructed
    owner, classes = c.constructed.type, c.program.classes
    if not isinstance(owner, InstanceType) or c.definition.is_library:
        return
    for name, span in c.assigned_attributes.items():
        if name not in c.scope.initialised and not classes.is_announced(owner.original, name):
            c.unit.events.append(
                CompileError(
                    f"the attribute `{name}` is not assigned on every path through `__init__`",
                    Label(span),
                    help="initialise it at the top level of `__init__`, to None if need be",
                )
            )
