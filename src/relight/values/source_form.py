"""Values as saved code spells them: text that parses back to the same value and type."""

from __future__ import annotations

import cmath
from collections.abc import Callable
from typing import Any

from relight.errors import SaveError
from relight.types.structural import (
    ANY,
    STR,
    TENSOR,
    DictType,
    ListType,
    NamedTupleType,
    TupleType,
    Type,
    alternatives,
)
from relight.values.conformance import conforms, type_of
from relight.values.display import float_literal, tuple_items
from relight.values.objects import Device, EnumMember, to_bytes

# Offered each value with its type, outermost first. It gives the text, or None to decline.
Hook = Callable[[Any, Type], str | None]

# TorchScript does not read `\r`.
_ESCAPES = dict(zip(b'\a\b\t\n\v\f"\\', 'abtnvf"\\'))


def source_form(
    value: Any,
    type_: Type | None = None,
    hook: Hook | None = None,
    type_text: Callable[[Type], str] = str,
) -> str:
    """`type_` is the declared type, which containers do not know themselves.

    A value of a union is spelled as the alternative that it is. `type_text` spells types.
    """
    type_ = exact_type(value, type_ or ANY)
    if hook and (text := hook(value, type_)) is not None:
        return text

    def inner(item: Any, declared: Type) -> str:
        return source_form(item, declared, hook, type_text)

    def annotated(text: str, is_evident: bool) -> str:
        return text if is_evident else f"annotate({type_text(type_)}, {text})"

    if isinstance(type_, TupleType):
        parts = map(inner, value, type_.parts)
        if isinstance(type_, NamedTupleType):
            return f"{type_text(type_)}({', '.join(parts)})"
        return f"({tuple_items(parts)})"
    if isinstance(type_, ListType):
        items = ", ".join(inner(item, type_.element) for item in value)
        return annotated(f"[{items}]", _is_evident(list(value), type_.element, TENSOR))
    if isinstance(type_, DictType):
        key, entry = type_.key, type_.value
        items = ", ".join(f"{inner(k, key)}: {inner(v, entry)}" for k, v in value.items())
        is_evident = _is_evident(list(value), key, STR)
        is_evident &= _is_evident(list(value.values()), entry, TENSOR)
        return annotated(f"{{{items}}}", is_evident)
    if isinstance(value, EnumMember):
        return f"{type_text(type_)}.{value.name}"
    return _atom(value, type_)


def exact_type(value: Any, declared: Type) -> Type:
    """The type that the text of `value` has, in a place of the type `declared`."""
    if declared is not ANY:
        fitting = [part for part in alternatives(declared) if conforms(value, part)]
        if not fitting:
            raise SaveError(f"a value of type `{type_of(value)}` cannot stand for `{declared}`")
        if isinstance(fitting[0], (TupleType, ListType, DictType)):
            return fitting[0]
    return type_of(value)


def _is_evident(items: list[Any], declared: Type, if_empty: Type) -> bool:
    """Whether a literal of `items` has elements of the type `declared` without being told."""
    if not items:
        return declared == if_empty
    return all(_spelled_type(item, declared) == declared for item in items)


def _spelled_type(value: Any, declared: Type) -> Type:
    """A plain tuple has no annotation, so it takes its type from its items."""
    exact = exact_type(value, declared)
    return TupleType(*map(_spelled_type, value, exact.parts)) if type(exact) is TupleType else exact


def _atom(value: Any, type_: Type) -> str:
    match value:
        case None | int():
            return str(value)
        case float():
            return float_literal(value)
        case complex():
            return _complex(value)
        case str():
            return _quoted(value)
        case Device():
            return f"torch.device({_quoted(str(value))})"
    raise SaveError(f"a value of type `{type_}` cannot be written as source")


def _complex(value: complex) -> str:
    real, imaginary = float_literal(value.real), float_literal(value.imag)
    if cmath.isfinite(value) and "-0." not in (real, imaginary):
        return f"{real}{'' if value.imag < 0 else '+'}{imaginary}j"
    # A sum would lose the sign of a zero, and a literal cannot be infinite.
    return f"torch.Complex({real}, {imaginary})"


def _quoted(text: str) -> str:
    """TorchScript has no escapes for code points, so what is not ASCII goes as octal bytes."""

    def escaped(byte: int) -> str:
        if byte in _ESCAPES:
            return f"\\{_ESCAPES[byte]}"
        return chr(byte) if ord(" ") <= byte <= ord("~") else f"\\{byte:03o}"

    return f'"{"".join(map(escaped, to_bytes(text)))}"'
