"""Compiles the special methods that Python's own containers and formatting will call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import members
from relight.frontend.python.inference.bounds import MUTABLE, NOT_IMPLEMENTED, user_class
from relight.frontend.python.inference.program import Unit, result_of
from relight.frontend.python.source import prelude
from relight.ir.graph import Value
from relight.types.python import HIDDEN, ExceptionType
from relight.types.structural import (
    BOOL,
    INT,
    STR,
    TENSOR,
    DictType,
    TupleType,
    Type,
    alternatives,
    union,
)
from relight.types.subtyping import is_subtype
from relight.values.conformance import exact_class
from relight.values.instances import InstanceType

_MIRRORS = {"eq": "eq", "ne": "eq", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_VERDICT = union((BOOL, NOT_IMPLEMENTED))


def compile_special(c: Compiler, name: str, types: Sequence[Type], result: Type) -> Unit:
    definition = c.program.definition(prelude.SPECIALS[name])
    unit = c.program.specialise(definition, types, [position > 0 for position in range(len(types))])
    c.unit.events.append((c.span, unit))
    c.doubt()
    given = result_of(c.program, unit)
    if not is_subtype(given, result):
        raise c.error(
            f"`{name}` of `{types[0]}` must return `{alternatives(result)[0]}`, not `{given}`"
        )
    return unit


def _require(c: Compiler, owner: Type, name: str, result: Type, other: Type | None = None) -> None:
    if not members.has_special(owner, name) or isinstance(owner, ExceptionType):
        return
    if not isinstance(owner, InstanceType):
        raise c.unsupported(
            f"the `{name}` of an enum or a named tuple, here `{owner}`, in a container"
        )
    unit = compile_special(c, name, [owner, *filter(None, [other])], result)
    is_comparison = other is not None and name != "__format__"
    owner.specials[name, exact_class(other) if other and is_comparison else None] = unit.function


def _all_parts(c: Compiler, type_: Type) -> list[Type]:
    found = dict.fromkeys(type_.walk())
    for record in [part for part in found if HIDDEN in part.parts]:
        found |= dict.fromkeys(
            p for field in c.program.classes.parts_of(record) for p in field.walk()
        )
    return list(found)


def _pairs(first: Type, second: Type) -> Iterator[tuple[Type, Type]]:
    """The types that meet when a value of one is compared with a value of the other."""
    for ours in alternatives(first):
        for theirs in alternatives(second):
            yield ours, theirs
            is_aligned = all(isinstance(each, (TupleType, DictType)) for each in (ours, theirs))
            crossed = ((a, b) for a in ours.parts for b in theirs.parts)
            for inner in zip(ours.parts, theirs.parts) if is_aligned else crossed:
                yield from _pairs(*inner)


def require_comparison(c: Compiler, first: Type, second: Type, name: str) -> None:
    if not any(user_class(part) for type_ in (first, second) for part in type_.walk()):
        return
    for ours, theirs in dict.fromkeys(_pairs(first, second)):
        for forward in {"eq", name} - {"ne"}:
            _require(c, ours, f"__{forward}__", _VERDICT, theirs)
            _require(c, theirs, f"__{_MIRRORS[forward]}__", _VERDICT, ours)


def require_text(c: Compiler, type_: Type, *names: str) -> None:
    """`names` are the special methods that the value may be asked for, besides `__repr__`."""
    for part in _all_parts(c, type_):
        _require(c, part, "__repr__", STR)
    for part in alternatives(type_):
        for name in names:
            _require(c, part, name, STR, STR if name == "__format__" else None)


def require_hashable(c: Compiler, type_: Type, held: Type, compares: bool = True) -> None:
    """Compiles the special methods for looking up a `type_` among keys of the type `held`."""
    if isinstance(type_, MUTABLE):
        raise c.error(f"unhashable type: `{type_}`", "use a tuple or a frozenset")
    for part in dict.fromkeys(type_.walk()):
        if getattr(user_class(part), "__hash__", None):
            _require(c, part, "__hash__", INT)
    if compares:
        require_comparison(c, type_, union((held, type_)), "eq")


def as_key(c: Compiler, value: Value, held: Type, compares: bool = True) -> Value:
    require_hashable(c, value.type, held, compares)
    return marked_as_keys(c, value)


def marked_as_keys(c: Compiler, value: Value) -> Value:
    """Lets a plan know if `value`, or what it holds, is about to be hashed by identity."""
    goes_by_identity = any(
        part in (TENSOR, HIDDEN) or isinstance(part, InstanceType) for part in value.type.walk()
    )
    return c.op("py::key", value, result=value.type) if goes_by_identity else value
