"""An archive's `code/` folder: parses its files as they are needed, and resolves their names."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from relight.archive.classes import define_type
from relight.archive.container import Container
from relight.archive.debug import DebugRecords, Reading
from relight.archive.parsing import check_length, parse
from relight.errors import ArchiveError, Source
from relight.frontend.context import Context
from relight.frontend.saved.builtins import BUILTINS
from relight.frontend.saved.functions import SavedFunction
from relight.frontend.saved.sugared import (
    Constant,
    FunctionValue,
    Namespace,
    Operator,
    Sugared,
    TypeValue,
)
from relight.ir.compiling import COMPILING
from relight.ir.function import Function
from relight.ops.registry.custom import class_named
from relight.ops.registry.table import overloads
from relight.ops.registry.versions import names_for
from relight.tensor.budget import spend
from relight.types.nominal import ClassType
from relight.types.schema import Schema
from relight.types.structural import Type
from relight.values.capsules import CLASS_PREFIX, CustomClass

Definitions = dict[str, ast.ClassDef | ast.FunctionDef]

# Only relight's own compilers may use these. `py::` operators reach Python's attributes.
INTERNAL_NAMESPACES = ("legacy", "py", "relight")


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
        check_length([data for name, data in self.files.items() if name.endswith(".py")])
        self._debugging = Reading()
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
        spend(0)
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
            origin = DebugRecords(debug, self._debugging).original if debug else None
            source = Source(record, text, origin=origin)
            context = Context(source, self._globals.get, self._overloads, self._runner)
            self._parsed[record] = context, _definitions(record, text)
        return self._parsed[record]


def _operator_namespace(name: str) -> Sugared | None:
    return None if name in INTERNAL_NAMESPACES else _operators(f"ops.{name}", name)


def _operators(name: str, namespace: str) -> Sugared:
    return Namespace(name, lambda member: Operator(f"{namespace}::{member}"))


def _definitions(record: str, text: str) -> Definitions:
    body = parse(record, text).body
    return {n.name: n for n in body if isinstance(n, (ast.ClassDef, ast.FunctionDef))}
