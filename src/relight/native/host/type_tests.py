"""Tests of a value's type, and the casts that follow them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relight.errors import an
from relight.native.host import tagged
from relight.native.host.values import (
    Maybe,
    NotScalarError,
    is_real,
    is_storable,
    number,
    optional_of,
    real,
)
from relight.native.llvm.builder import Function, Val
from relight.types.structural import NONE, TupleType, Type, alternatives, without_none
from relight.types.subtyping import is_subtype


def is_none(value: Any) -> Val | bool:
    return ~value.is_present if isinstance(value, Maybe) else value is None


def has_type(
    function: Function, value: Any, declared: Type, candidates: Sequence[Type]
) -> Val | bool:
    """A bool, where the answer is known now."""

    def passes(type_: Type) -> bool:
        return any(is_subtype(type_, candidate) for candidate in candidates)

    if isinstance(value, Maybe):
        inner = has_type(function, value.value, declared, candidates)
        return value.is_present.select(number(function, inner), passes(NONE))
    if is_real(value):
        kinds = tagged.kinds_of(real(function, value))
        passing = set(filter(passes, kinds))
        is_open = passing and passing != kinds
        return tagged.has_kind(value, passing) if is_open else bool(passing)
    if value is None:
        return passes(NONE)
    if is_storable(declared) and passes(without_none(declared)):
        return True
    raise NotScalarError(f"it asks for the type of {an(declared)}")


def narrowed(function: Function, value: Any, type_: Type) -> Any:
    """`value`, which is said to be a `type_`."""
    kinds = alternatives(type_)
    if isinstance(value, Maybe):
        # PyTorch also writes this cast where the value is None and will not be used.
        inner = narrowed(function, value.value, without_none(type_)) if type_ is not NONE else None
        return Maybe(value.is_present, inner) if optional_of(type_) else inner
    if isinstance(type_, TupleType) and type(value) is tuple and len(value) == len(type_.parts):
        return tuple([narrowed(function, item, part) for item, part in zip(value, type_.parts)])
    if isinstance(value, tagged.Tagged):
        return tagged.narrowed(value, kinds) or value
    return value
