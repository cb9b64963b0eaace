"""The methods that `dataclass` generates, which have no source. This writes it."""

from __future__ import annotations

import ast
import dataclasses
import inspect
from typing import Any

from relight.errors import UnsupportedError
from relight.frontend.python.source.definitions import Definition, source_of

_OPERATORS = {"__eq__": "==", "__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}


class _FromFactory:
    """The default of a field that has a factory."""


def is_generated(owner: type, member: Any) -> bool:
    code = getattr(inspect.unwrap(member) if callable(member) else None, "__code__", None)
    return "__dataclass_fields__" in vars(owner) and bool(
        code and code.co_filename.startswith("<string")
    )


def is_frozen(class_: type) -> bool:
    return bool(getattr(getattr(class_, "__dataclass_params__", None), "frozen", False))


def init_fields(owner: Any) -> list[dataclasses.Field[Any]]:
    """With the `InitVar`s, which `dataclasses.fields` leaves out."""
    return [
        f for f in owner.__dataclass_fields__.values() if f._field_type.name != "_FIELD_CLASSVAR"
    ]


def define(owner: Any, name: str) -> Definition:
    """The text holds only field names, which `dataclass` has already compiled as identifiers."""
    names: dict[str, Any] = {"__relight_missing": _FromFactory, "__relight_type": type}
    names |= {"__relight_hash": hash, "__name__": __name__}
    defaults: dict[str, Any] = {}
    fields = dataclasses.fields(owner)

    def row(of: str, chosen: list[dataclasses.Field[Any]]) -> str:
        return f"({''.join(f'{of}.{field.name}, ' for field in chosen)})"

    if name == "__init__":
        text = _initialiser(owner, names, defaults)
    elif name == "__repr__":
        shown = ", ".join(f"{field.name}={{self.{field.name}!r}}" for field in fields if field.repr)
        text = f"def __repr__(self): return f'{{self.__class__.__qualname__}}({shown})'"
    elif name == "__hash__":
        hashed = [
            field for field in fields if (field.compare if field.hash is None else field.hash)
        ]
        text = f"def __hash__(self): return __relight_hash({row('self', hashed)})"
    elif name in _OPERATORS:
        compared = [field for field in fields if field.compare]
        text = (
            f"def {name}(self, other):\n"
            " if __relight_type(other) is not __relight_type(self): return NotImplemented\n"
            f" return {row('self', compared)} {_OPERATORS[name]} {row('other', compared)}"
        )
    else:
        raise UnsupportedError(f"`{name}` of a dataclass")
    (node,) = ast.parse(text).body
    assert isinstance(node, ast.FunctionDef)
    source = source_of(f"<dataclass {owner.__name__}>", text)
    return Definition(
        node, source, f"{owner.__name__}.{name}", names, defaults=defaults, is_internal=True
    )


def _initialiser(owner: Any, names: dict[str, Any], defaults: dict[str, Any]) -> str:
    stored, fields = dataclasses.fields(owner), init_fields(owner)
    parameters: dict[bool, list[str]] = {False: [], True: []}
    lines = []
    for field in fields:
        value, has_factory = field.name, field.default_factory is not dataclasses.MISSING
        default = _FromFactory if has_factory else field.default
        names[f"__relight_{field.name}_start"] = field.default_factory if has_factory else default
        if field.init:
            has_default = default is not dataclasses.MISSING
            parameters[field.kw_only is True].append(field.name + "=..." * has_default)
            defaults[field.name] = default
        start = f"__relight_{field.name}_start" + "()" * has_factory
        if has_factory and field.init:
            value = f"{start} if {field.name} is __relight_missing else {field.name}"
        elif not field.init:
            value = "" if default is dataclasses.MISSING else start
        if value and field in stored:
            lines.append(f"__relight_self.{field.name} = {value}")
    if hasattr(owner, "__post_init__"):
        passed = ", ".join(field.name for field in fields if field not in stored)
        lines.append(f"__relight_self.__post_init__({passed})")
    listed = [
        "__relight_self",
        *parameters[False],
        *["*"] * bool(parameters[True]),
        *parameters[True],
    ]
    return f"def __init__({', '.join(listed)}):\n " + "\n ".join(lines or ["pass"])
