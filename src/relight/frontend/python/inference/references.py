"""The types of remote references, and which arguments of a remote call stay references."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from relight.frontend.python.inference.annotations import bounds_of
from relight.frontend.python.inference.bounds import MUTABLE, TUPLES, IterableBound
from relight.frontend.python.source.definitions import Definition
from relight.types.python import RRefType
from relight.types.schema import Argument
from relight.types.structural import (
    ANY,
    NEVER,
    DictType,
    ListType,
    NamedTupleType,
    TupleType,
    Type,
    UnionType,
    alternatives,
    union,
)
from relight.values.references import Referent, RRef, UserType

if TYPE_CHECKING:
    from relight.frontend.python.inference.program import Program


def described(program: Program, value: RRef[Any] | Referent, origin: Hashable) -> Type:
    if isinstance(value, Referent):
        return localised(program, value.reference._relight_type.parts[0], origin)
    return localised(program, value._relight_type, origin)


def localised(program: Program, type_: Type, origin: Hashable) -> Type:
    """The program's own type for a portable one."""
    classes = program.classes
    parts = [localised(program, part, (origin, i)) for i, part in enumerate(type_.parts)]
    if isinstance(type_, MUTABLE):
        return program.facts.container((origin, type_.head), type_.with_parts(parts))
    if isinstance(type_, NamedTupleType):
        return classes.record(type_.name, type_.fields, parts, None)
    if not isinstance(type_, UserType):
        return type_.with_parts(parts)
    if issubclass(type_.original, enum.Enum):
        return classes.enum_type(type_.original)
    if type_.is_tuple:
        return classes.record_type(type_.original, parts)
    owner = classes.instance_type(type_.original)
    for name, part in zip(type_.fields, parts):
        classes.declare(owner, name, part)
    if type_.fields:
        classes.note_instance(owner, frozenset(type_.fields))
    return owner


@dataclass
class Parameters:
    """What a callee declares. `Never` stands for no annotation, which so admits no reference."""

    positional: list[Type] = field(default_factory=list)
    named: dict[str, Type] = field(default_factory=dict)
    further_positional: Type = NEVER
    further_named: Type = NEVER

    @staticmethod
    def of_definition(program: Program, definition: Definition, skipped: int = 0) -> Parameters:
        result, bounds = Parameters(), bounds_of(program, definition)
        for name, parameter in list(definition.signature.parameters.items())[skipped:]:
            bound = bounds.get(name, NEVER)
            if parameter.kind is parameter.VAR_POSITIONAL:
                result.further_positional = bound
            elif parameter.kind is parameter.VAR_KEYWORD:
                result.further_named = bound
            else:
                result.named[name] = bound
                if parameter.kind is not parameter.KEYWORD_ONLY:
                    result.positional.append(bound)
        return result

    @staticmethod
    def of_formals(formals: Sequence[Argument]) -> Parameters:
        return Parameters([each.type for each in formals], {f.name: f.type for f in formals})

    def map(
        self, change: Callable[[Any, Type], Any], args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Calls `change` with each argument and the annotation of its parameter."""
        bounds = [*self.positional, *[self.further_positional] * len(args)]
        named = {k: change(v, self.named.get(k, self.further_named)) for k, v in keywords.items()}
        return tuple(map(change, args, bounds)), named


def _keeps_reference(bound: Type) -> bool:
    return any(each is ANY or isinstance(each, RRefType) for each in alternatives(bound))


def _item_bound(bound: Type, position: int) -> Type:
    """For an item of a list or a tuple, or a value of a dict."""
    found: list[Type] = []
    for each in alternatives(bound):
        if isinstance(each, TupleType):
            found += each.parts[position : position + 1]
        elif isinstance(each, (ListType, DictType, IterableBound, *TUPLES)):
            found.append(each.parts[-1])
        elif each is ANY:
            return ANY
    return union(found)


def with_referents(value: Any, bound: Type) -> Any:
    """An argument, with a `Referent` for each reference that the annotation does not ask for."""
    if isinstance(value, RRef):
        return value if _keeps_reference(bound) else Referent(value)
    if type(value) not in (list, tuple, dict):
        return value
    items = value.values() if isinstance(value, dict) else value
    if {RRef, list, tuple, dict}.isdisjoint(map(type, items)):
        return value
    new = [with_referents(item, _item_bound(bound, i)) for i, item in enumerate(items)]
    if all(item is old for item, old in zip(new, items)):
        return value
    return dict(zip(value, new)) if isinstance(value, dict) else type(value)(new)


def type_on_arrival(type_: Type, bound: Type) -> Type:
    """The type that `with_referents` leads to on the worker."""
    if isinstance(type_, RRefType):
        return type_ if _keeps_reference(bound) else type_.parts[0]
    if isinstance(type_, UnionType):
        return union(type_on_arrival(part, bound) for part in type_.parts)
    if not isinstance(type_, (ListType, DictType, *TUPLES)) or type_.python_class:
        return type_
    parts = [type_on_arrival(part, _item_bound(bound, i)) for i, part in enumerate(type_.parts)]
    if isinstance(type_, DictType):
        parts[0] = type_.key
    return type_ if tuple(parts) == type_.parts else type_.with_parts(parts)
