"""Compiles reading attributes."""

from __future__ import annotations

import enum
from functools import cached_property
from types import FunctionType, ModuleType
from typing import Any

from relight import errors
from relight.errors import an, suggestion
from relight.frontend.python.core import constants, global_values
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler, MissingAttributeError, uncast
from relight.frontend.python.core.flow import Place
from relight.frontend.python.datamodel import containers, conversions, members
from relight.frontend.python.inference import global_reads
from relight.frontend.python.inference.bounds import DTYPE, MethodName, mixed_in, user_class
from relight.frontend.python.inference.classes import OPEN, find_member
from relight.frontend.python.inference.describer import ForeignType
from relight.frontend.python.inference.module_types import NnModuleType
from relight.frontend.python.nn import modules
from relight.frontend.python.objects import (
    attribute_writes,
    construction,
    distributions,
    foreign,
    methods,
    type_tests,
)
from relight.frontend.python.pytorch import tensors
from relight.frontend.python.source import dataclass_methods
from relight.frontend.python.source.definitions import MISSING
from relight.frontend.python.source.torch_names import CONSTANTS, TorchName, real_object
from relight.ir import kinds
from relight.ir.graph import Value
from relight.types.nominal import EnumType
from relight.types.python import (
    CLASS,
    RANGE,
    SLICE,
    ExceptionType,
    RecordType,
    StaticType,
    VarTupleType,
)
from relight.types.structural import (
    ANY,
    BOOL,
    COMPLEX,
    DEVICE,
    FLOAT,
    INT,
    NONE,
    STR,
    TENSOR,
    AwaitType,
    NamedTupleType,
    Type,
    optional,
    union,
)
from relight.values.instances import InstanceType

# The attributes of built-in values: their types, and what relight's own values call them.
_FIELDS: dict[Type, dict[str, tuple[Type, str]]] = {
    **{
        kind: {n: (part, n) for n in ("real", "imag")}
        for kind, part in ((INT, INT), (FLOAT, FLOAT), (COMPLEX, FLOAT))
    },
    RANGE: {name: (INT, name) for name in ("start", "stop", "step")},
    SLICE: {name: (optional(INT), name) for name in ("start", "stop", "step")},
    DEVICE: {"type": (STR, "type"), "index": (optional(INT), "index")},
    DTYPE: {
        "is_floating_point": (BOOL, "is_floating"),
        "is_complex": (BOOL, "is_complex"),
        "itemsize": (INT, "size"),
    },
    CLASS: {name: (STR, name) for name in ("__name__", "__qualname__")},
}
_FLOAT_LIMITS = ("eps", "max", "min", "tiny", "smallest_normal", "resolution")


def attribute(c: Compiler, owner: Value, name: str, place: Place | None = None) -> Value:
    if c.must_split(owner):
        return c.as_believed(c.split(owner, lambda one: c.attribute(one, name)), place)
    return members.by_subclass(
        c, owner, name, lambda one: _attribute(c, one, name, None)
    ) or _attribute(c, owner, name, place)


def _attribute(c: Compiler, owner: Value, name: str, place: Place | None) -> Value:
    type_ = owner.type
    if isinstance(type_, StaticType) and not mixed_in(type_):
        return _of_static(c, owner, type_.value, name, place)
    if methods.is_method(c, type_, name):
        bound = c.program.classes.record("method", ["self"], [type_], MethodName(name))
        return c.emit(kinds.TUPLE_CONSTRUCT, [owner], [bound]).output
    if isinstance(type_, AwaitType):
        return c.attribute(c.call_method(owner, "wait", Arguments([])), name)
    if name == "__class__":
        return type_tests.type_of(c, owner)
    found = members.member_of(type_, name)
    if isinstance(type_, NnModuleType) and (weight := modules.parametrized(c, owner, name)):
        return weight
    if found and isinstance(found[1], property):
        global_reads.note_member(c.program, type_, found[0], name)
        actual = containers.elements(c, owner)[0] if members.is_super(type_) else owner
        return c.call_function(found[1].fget, Arguments([actual]))
    if isinstance(type_, NnModuleType) and type_.has(name):
        return c.as_believed(modules.attribute(c, owner, name), place)
    if isinstance(type_, NnModuleType) and not found:
        raise modules.missing(c, type_, name)
    if isinstance(type_, InstanceType):
        return _of_instance(c, owner, type_, name, place)
    if isinstance(type_, NamedTupleType) and name in type_.fields:
        return c.as_believed(containers.elements(c, owner)[type_.fields.index(name)], place)
    if isinstance(type_, ExceptionType) and (c.facts.holds(("exception", name)) or not found):
        return _of_exception(c, owner, type_, name)
    if found:
        return _of_class(c, user_class(type_) or found[0], name, found[1], place)
    if result := _of_built_in(c, owner, name):
        return result
    if type_ is TENSOR:
        tensors.missing(c, "Tensor", name)
    if isinstance(type_, ForeignType):
        raise c.error(f"{an(type_)} cannot be compiled: {type_.reason}")
    if type_ is ANY:
        raise c.error(
            f"an `Any` has no known attribute `{name}`", "tell its type first, with `isinstance`"
        )
    if hasattr(members.python_class(type_), name):
        raise c.unsupported(f"`{name}` of {an(type_)}")
    known = [*getattr(type_, "fields", ()), *dir(members.python_class(type_))]
    raise MissingAttributeError(type_, name, errors.Label(c.span), suggestion(name, known))


def is_built_in(type_: Type, name: str) -> bool:
    """Whether relight has such a property or method for a type of Python's or PyTorch's."""
    if type_ is TENSOR:
        return tensors.has_property(name) or tensors.has_method(name)
    return name in _FIELDS.get(type_, ()) or methods.exists(type_, name)


def _of_built_in(c: Compiler, owner: Value, name: str) -> Value | None:
    type_, classes = owner.type, c.program.classes
    if type_ is TENSOR and tensors.has_property(name):
        return tensors.property_of(c, owner, name)
    if (
        isinstance(type_, EnumType)
        and type_.python_class
        and issubclass(type_.python_class, enum.Enum)
    ):
        if not all(
            name in (*vars(m), "name", "value") for m in type_.python_class.__members__.values()
        ):
            return None
        if owner.is_constant:
            return constants.from_python(c, getattr(owner.constant, name), name)
        value = c.op(
            "py::field",
            owner,
            c.constant(name),
            result=classes.member_types(type_.python_class, name),
        )
        c.lenient.add(value)
        return value
    if isinstance(type_, RecordType) and type_.meaning in ("finfo", "iinfo"):
        of_floats = type_.meaning == "finfo"
        if name == "bits" or name in (_FLOAT_LIMITS if of_floats else ("min", "max")):
            given = containers.elements(c, owner)[0], c.constant(of_floats), c.constant(name)
            return c.op("py::limit", *given, result=FLOAT if of_floats and name != "bits" else INT)
    if isinstance(type_, NamedTupleType) and name == "_fields":
        return constants.from_python(c, type_.fields)
    owner = conversions.plain(c, owner)
    if field := _FIELDS.get(INT if owner.type is BOOL else owner.type, {}).get(name):
        return c.op("py::field", owner, c.constant(field[1]), result=field[0])
    return foreign.attribute(c, owner, name) if members.is_loaded(type_) else None


def _of_static(c: Compiler, owner: Value, target: Any, name: str, place: Place | None) -> Value:
    target = getattr(target, "__origin__", target) if not isinstance(target, TorchName) else target
    found = find_member(target, name) if isinstance(target, type) else None
    if found and isinstance(found[1], classmethod):
        global_reads.note_attribute(c.program, target, name)
        method = c.program.once((target, name), lambda: getattr(target, name))
        return c.static(method)
    if found and isinstance(found[1], FunctionType) and dataclass_methods.is_generated(*found):
        c.program.classes.method_definition(*found)
    if (
        isinstance(target, type)
        and not isinstance(target, enum.EnumType)
        and found
        and not members.is_function_member(found[1])
    ):
        return _of_class(c, target, name, found[1], place)
    if isinstance(target, type) and global_values.is_state(c, target, name) and not found:
        return global_values.read_state(c, target, name, MISSING)
    if isinstance(target, ModuleType) and global_values.is_state(c, vars(target), name):
        return global_values.read_state(c, vars(target), name, getattr(target, name, MISSING))
    if isinstance(target, TorchName):
        real = MISSING if name in CONSTANTS else getattr(real_object(target), name, MISSING)
        if isinstance(real, int | float | str | None) or distributions.is_constraint(real):
            return constants.from_python(c, real, name)
    if name == "__new__" and isinstance(target, type):
        return c.static(object.__new__)
    if name == "__members__" and isinstance(target, enum.EnumType):
        return constants.from_python(
            c, c.program.once((target, name), lambda: dict(target.__members__))
        )
    if not hasattr(target, name):
        raise MissingAttributeError(
            owner.type, name, errors.Label(c.span), suggestion(name, dir(target))
        )
    held = c.program.once((id(target), name), lambda: getattr(target, name))
    return global_values.of_attribute(c, target, name, held)


def _of_class(c: Compiler, class_: type, name: str, member: Any, place: Place | None) -> Value:
    if hasattr(type(member), "__get__") and not isinstance(member, property):
        raise c.unsupported(
            f"`{type(member).__name__}` descriptors, such as `{class_.__name__}.{name}`"
        )
    if global_values.is_state(c, class_, name):
        return c.as_believed(global_values.read_state(c, class_, name, member), place)
    return global_values.of_attribute(c, class_, name, member)


def _of_exception(c: Compiler, error: Value, type_: ExceptionType, name: str) -> Value:
    if name == "args":
        held: Type = VarTupleType(
            c.facts.unify([STR, INT, c.facts.get(construction.EXCEPTION_ARGUMENTS)])
        )
        value = c.narrowed(
            c.op("py::field", error, c.constant(name), result=ANY), held, "reading such `args`"
        )
    elif name == "__cause__":
        value = c.op(
            "py::field", error, c.constant(name), result=union((NONE, ExceptionType(BaseException)))
        )
    elif hasattr(type_.python_class, name) and not find_member(type_.python_class, name):
        raise c.unsupported(f"`{name}` of {an(type_)}")
    else:
        inherited = find_member(type_.python_class, name)
        family = [type_.python_class, *members.subclasses(type_.python_class)]
        for each in family if inherited else ():
            c.facts.widen(("exception", name), constants.from_python(c, getattr(each, name)).type)
        value = c.op(
            "py::get_state", error, c.constant(name), result=c.facts.get(("exception", name))
        )
    c.lenient.add(value)
    return value


def _is_cached(member: Any) -> bool:
    return isinstance(member, cached_property) or distributions.is_lazy(member)


def _computed(c: Compiler, owner: Value, member: Any) -> Value:
    if isinstance(member, cached_property):
        return c.call_function(member.func, Arguments([owner]))
    return distributions.compute_lazily(c, owner, member)


def _of_instance(
    c: Compiler, owner: Value, type_: InstanceType, name: str, place: Place | None
) -> Value:
    classes, class_ = c.program.classes, type_.original
    found = find_member(class_, name)

    def absent() -> Value:
        if found and _is_cached(found[1]):
            computed = _computed(c, owner, found[1])
            attribute_writes.set_on_instance(c, owner, type_, name, computed, None)
            return computed
        if found:
            return _of_class(c, class_, name, found[1], None)
        c.fail(AttributeError, f"'{class_.__name__}' object has no attribute '{name}'")

    if not classes.has_attribute(type_, name):
        if _is_cached(found[1]) if found else hasattr(class_, OPEN):
            return absent()
        if found:
            return _of_class(c, class_, name, found[1], place)
        raise c.undeclared(type_, name, [*type_.slots, *dir(class_)])
    c.unit.attributes_read.add(name)
    value = c.emit(kinds.GET_ATTR, [owner], [classes.attribute_type(type_, name)], name).output
    is_own = uncast(owner) is c.constructed
    if name not in c.scope.initialised if is_own else classes.may_be_unset(type_, name):
        read = value
        value = c.choose(c.op("py::is_set", read), lambda: read, absent)
    if c.facts.bounds.get((type_, name), ANY) is ANY:
        c.lenient.add(value)
    return c.as_believed(c.reachable(value), place)
