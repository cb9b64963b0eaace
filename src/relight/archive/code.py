"""An archive's `code/` folder: parses its files as they are needed, and resolves their names."""

from __future__ import annotations

import ast
import functools
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from relight.archive.classes import define_type
from relight.archive.container import Container
from relight.archive.debug import DebugRecords
from relight.errors import ArchiveError, Source
from relight.frontend.builtins import BUILTINS
from relight.frontend.context import Context
from relight.frontend.definitions import SavedFunction
from relight.frontend.sugared import (
    Constant,
    FunctionValue,
    Namespace,
    Operator,
    Sugared,
    TypeValue,
)
from relight.ir.compiling import COMPILING
from relight.ir.function import Function
from relight.ops.custom import class_named
from relight.ops.table import overloads
from relight.ops.versions import names_for
from relight.tensor.budget import spend
from relight.types.nominal import ClassType
from relight.types.schema import Schema
from relight.types.structural import Type
from relight.values.capsules import CLASS_PREFIX, CustomClass
from relight.values.objects import from_bytes

Definitions = dict[str, ast.ClassDef | ast.FunctionDef]

_TREE_BYTES_PER_CHARACTER = 100
# Strings, and the keywords of Python that TorchScript takes for ordinary names.
_STRING_OR_KEYWORD = re.compile(
    r'"(?:[^"\\\n]|\\.)*+"?|'
    r"'(?:[^'\\\n]|\\.)*+'?|"
    r"\b(async|await|except|finally|from|lambda|nonlocal|try|yield)\b"
)
# Only relight's own compilers may use these. `py::` operators reach Python's attributes.
_INTERNAL_NAMESPACES = ("legacy", "py", "relight")
_OCTAL_BYTES = re.compile(r"\\\\|(?:\\[23][0-7]{2})+")
_FULLWIDTH = ord("\N{FULLWIDTH LATIN SMALL LETTER A}") - ord("a")


class ArchiveCode:
    def __init__(
        self, container: Container, runner: Callable[[Function, tuple[Any, ...]], Any]
    ) -> None:
        self.constants: Sequence[Any] = ()
        self.version = container.format_version()
        self._runner = runner
        # Read now, so that the file may be deleted or overwritten once it is loaded.
        self.files = {
            name: container.read(name) for name in container.names if name.startswith("code/")
        }
        self._parsed: dict[str, tuple[Context, Definitions]] = {}
        self._defined: dict[str, Sugared] = {}
        self._globals = {
            **BUILTINS,
            "__torch__": self._package("__torch__"),
            "torch": _operators("torch", "aten"),
            "ops": Namespace("ops", _operator_namespace),
            "CONSTANTS": Namespace("CONSTANTS", self._constant),
        }

    def find_type(self, name: str) -> Type:
        found = self._find(name)
        if not isinstance(found, TypeValue):
            raise ArchiveError(f"it is damaged: its code does not define the class {name!r}")
        return found.type

    def defines(self, type_: Type) -> bool:
        found = self._defined.get(str(type_))
        return isinstance(type_, CustomClass) or (
            isinstance(found, TypeValue) and found.type == type_
        )

    def _constant(self, name: str) -> Sugared | None:
        number = int(name[1:]) if re.fullmatch("c[0-9]{1,9}", name) else len(self.constants)
        return Constant(self.constants[number]) if number < len(self.constants) else None

    def _overloads(self, name: str) -> list[Schema]:
        return [each.schema for old in names_for(name, self.version) for each in overloads(old)]

    def _package(self, name: str) -> Sugared:
        return Namespace(
            name, lambda part: self._find(f"{name}.{part}") or self._package(f"{name}.{part}")
        )

    def _find(self, qualified: str) -> Sugared | None:
        # Methods compile on first use, in whichever thread; a class must still be made only once.
        with COMPILING:
            if qualified not in self._defined:
                self._define(qualified)
            return self._defined.get(qualified)

    def _define(self, qualified: str) -> None:
        if qualified.startswith(CLASS_PREFIX) and qualified.count(".") == 4:
            self._declare(qualified, self._custom_class(qualified))
            return
        package, _, name = qualified.rpartition(".")
        record = f"code/{package.replace('.', '/')}.py"
        if record not in self.files:
            return
        context, definitions = self._parse(record)
        node = definitions.get(name)
        if isinstance(node, ast.FunctionDef):
            self._defined[qualified] = FunctionValue(SavedFunction(context, node, qualified))
        elif node:
            try:
                define_type(context, node, qualified, functools.partial(self._declare, qualified))
            except BaseException:
                # Or the next to ask would get half a class.
                self._defined.pop(qualified, None)
                raise

    def _custom_class(self, qualified: str) -> Type:
        name = qualified.removeprefix(CLASS_PREFIX).replace(".", "::")
        if found := class_named(name):
            return found
        placeholder = ClassType(qualified)
        placeholder.lack = (
            f"the custom class `{name.replace('::', '.')}`; "
            f'before loading, define it in Python with `@relight.custom_class("{name}")`'
        )
        return placeholder

    def _declare(self, name: str, type_: Type) -> None:
        self._defined[name] = TypeValue(type_)
        if type(type_) is ClassType:
            type_.declared_in = self

    def _parse(self, record: str) -> tuple[Context, Definitions]:
        if record not in self._parsed:
            text = self.files[record].decode(errors="replace")
            debug = self.files.get(f"{record}.debug_pkl")
            source = Source(record, text, origin=DebugRecords(debug).original if debug else None)
            context = Context(source, self._globals.get, self._overloads, self._runner)
            self._parsed[record] = context, _definitions(record, text)
        return self._parsed[record]


def _operator_namespace(name: str) -> Sugared | None:
    return None if name in _INTERNAL_NAMESPACES else _operators(f"ops.{name}", name)


def _operators(name: str, namespace: str) -> Sugared:
    return Namespace(name, lambda member: Operator(f"{namespace}::{member}"))


def _definitions(record: str, text: str) -> Definitions:
    spend(len(text) * _TREE_BYTES_PER_CHARACTER)
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(_STRING_OR_KEYWORD.sub(_as_python, text), record)
    except (SyntaxError, ValueError, MemoryError, RecursionError) as fault:
        raise ArchiveError(f"its code does not parse: {fault}") from None
    return {n.name: n for n in module.body if isinstance(n, (ast.ClassDef, ast.FunctionDef))}


def _as_python(found: re.Match[str]) -> str:
    """Respells what Python would read otherwise than TorchScript does."""
    if keyword := found[1]:
        # Python looks for keywords before it normalises a name, so this is the same name.
        return chr(ord(keyword[0]) + _FULLWIDTH) + keyword[1:]
    return _OCTAL_BYTES.sub(_decode_octal, found[0])


def _decode_octal(found: re.Match[str]) -> str:
    """Octal escapes are bytes of UTF-8, where Python would take each for a character."""
    if found[0] == "\\\\":
        return found[0]
    data = bytes(int(digits, 8) for digits in found[0].split("\\")[1:])
    return from_bytes(data).encode("unicode_escape").decode()
