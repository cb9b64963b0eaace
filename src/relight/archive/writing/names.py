"""Names that saved code can spell. Any text may be asked for; only identifiers come out."""

from __future__ import annotations

import itertools
import keyword
import re

from relight.types.schema import Schema
from relight.values.capsules import CLASS_PREFIX

ROOT = "__torch__"

_KEYWORDS = {*keyword.kwlist, "Ellipsis", "NoneType"}
# What printed code refers to, and a variable would hide. No variable hides the name of a type.
_GLOBALS = {
    *(ROOT, "torch", "ops", "CONSTANTS", "_", "inf", "nan", "infj", "nanj"),
    *("annotate", "uninitialized", "unchecked_cast", "isinstance", "getattr"),
    *("fork", "awaitable", "range", "print", "int", "float", "bool"),
}


def is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier() and name not in _KEYWORDS


def identifier(name: str) -> str:
    plain = re.sub("[^A-Za-z0-9_]", "_", name)
    return plain if is_identifier(plain) else f"_{plain}"


class Variables:
    """The names of one function's values."""

    def __init__(self) -> None:
        self._taken = set(_GLOBALS)
        self._counts: dict[str, int] = {}

    def fresh(self, hint: str = "") -> str:
        stem = name = identifier(hint)
        while name in self._taken:
            count = self._counts.get(stem, 0)
            name, self._counts[stem] = f"{stem}{count}", count + 1
        self._taken.add(name)
        return name


def parameter_names(schema: Schema, variables: Variables | None = None) -> list[str]:
    """`variables` must be new, so that a function and its callers agree."""
    variables = variables or Variables()
    return [variables.fresh(formal.name) for formal in schema.arguments]


class QualifiedNames:
    """The names of an archive's classes and functions, none of which may also name a package."""

    def __init__(self) -> None:
        self._definitions: set[str] = set()
        self._packages: set[str] = set()

    def fresh(self, wanted: str) -> str:
        if not wanted.startswith(f"{ROOT}.") or wanted.startswith(CLASS_PREFIX):
            wanted = f"{ROOT}.{wanted.replace('.', '_')}"
        *path, name = map(identifier, wanted.split("."))
        if self._definitions.intersection(_packages(path)):
            path = [ROOT]
        mangled = ([*path, f"___torch_mangle_{number}"] for number in itertools.count())
        for package in itertools.chain([path], mangled):
            qualified = ".".join([*package, name])
            if qualified not in self._definitions and qualified not in self._packages:
                break
        self._definitions.add(qualified)
        self._packages.update(_packages(package))
        return qualified


def _packages(path: list[str]) -> list[str]:
    return list(itertools.accumulate(path, "{}.{}".format))
