"""Reads source text into functions and classes, without running any of it in Python.

Classes are real ones, so that they compile just as a module's do. Their methods are stand-ins that
hold a definition, and that run it through the compiler if Python calls them.
"""

from __future__ import annotations

import abc
import ast
import builtins
import collections
import dataclasses
import enum
import functools
import importlib
import math
import types
import typing
from collections.abc import Callable, MutableMapping
from typing import Any

from relight.errors import (
    CompileError,
    Error,
    Label,
    Source,
    UnsupportedError,
    raise_if_from_handler,
    suggestion,
)
from relight.frontend import markers
from relight.frontend.python.source.definitions import (
    DEFINITION,
    MISSING,
    Definition,
    FunctionNode,
    default_nodes,
    known,
    parse_strictly,
    source_of,
    span_of,
)
from relight.frontend.python.source.hints import hint_of
from relight.frontend.python.source.torch_names import TORCH, TorchName, named
from relight.values.references import RRef

_MODULES = (
    *("__future__", "abc", "bisect", "cmath", "collections", "collections.abc", "copy"),
    *("dataclasses", "enum", "functools", "heapq", "itertools", "math", "numbers", "operator"),
    *("relight", "string", "typing", "warnings"),
)
_TYPING = (
    *("Any", "Callable", "Dict", "Final", "Iterable", "Iterator", "List", "NamedTuple"),
    *("Optional", "Sequence", "Set", "Tuple", "Union"),
)
PREDEFINED = {
    **{name: getattr(typing, name) for name in _TYPING},
    **{name: getattr(markers, name) for name in ("Tensor", "Future", "annotate", "fork", "wait")},
    "RRef": RRef,
    "torch": TORCH,
    "Device": TORCH.device,
    "NoneType": type(None),
    "number": float,
    "math": math,
    "inf": math.inf,
    "nan": math.nan,
    "Enum": enum.Enum,
}
_MARKERS = {
    getattr(TORCH.jit, name): getattr(markers, name) for name in ("export", "unused", "interface")
}
# These only declare things, so Python itself may call them.
_DECLARATIVE = (
    *(staticmethod, classmethod, property, abc.abstractmethod, functools.total_ordering),
    *(functools.cache, functools.lru_cache, functools.cached_property),
    *(dataclasses.dataclass, dataclasses.field, enum.auto, enum.unique, collections.namedtuple),
    *(typing.NamedTuple, typing.TypeVar, typing.NewType, typing.final, typing.runtime_checkable),
    *_MARKERS.values(),
)

Namespace = MutableMapping[str, Any]


def _public_names(module: Any) -> list[str]:
    if isinstance(module, TorchName):
        raise ImportError(f"source text cannot import `*` from `{module}`")
    return getattr(module, "__all__", [name for name in vars(module) if name[0] != "_"])


def unchanged(target: Any) -> Any:
    return target


class TextModule:
    """`compiled` gives the callable that runs one of its functions through the compiler."""

    def __init__(self, compiled: Callable[[Any], Callable[..., Any]]) -> None:
        self.globals: dict[str, Any] = {
            **PREDEFINED,
            "__name__": "__main__",
            "__relight_import__": self._load_module,
        }
        self._compiled = compiled
        self._source = Source("", "")
        self._statements: list[ast.stmt] = []

    def define(self, name: str, text: str) -> dict[str, Any]:
        """Adds what the text defines, and gives its functions and classes."""
        self._source = source_of(name, text)
        module = parse_strictly(self._source)
        self._statements = module.body
        for statement in module.body:
            self._statement(statement, self.globals, None)
        defined = (
            each.name for each in module.body if isinstance(each, (ast.FunctionDef, ast.ClassDef))
        )
        return {name: self.globals[name] for name in defined}

    def label_of(self, name: str) -> Label:
        """Where the latest text defines `name`."""
        return self._label(
            [each for each in self._statements if getattr(each, "name", "") == name][-1]
        )

    def is_used(self, name: str, outside: ast.AST) -> bool:
        """Whether the latest text mentions `name` anywhere but in the statement `outside`."""
        nodes = (
            node for each in self._statements if each is not outside for node in ast.walk(each)
        )
        return any(isinstance(node, ast.Name) and node.id == name for node in nodes)

    def _load_module(self, name: str, package: object = None) -> Any:
        if name.partition(".")[0] == "torch":
            return named(name)
        if name not in _MODULES:
            allowed = ", ".join(_MODULES[1:])
            raise ImportError(f"source text cannot import `{name}`; it can import torch, {allowed}")
        return importlib.import_module(name)

    def _label(self, node: Any) -> Label:
        return Label(span_of(self._source, node))

    def _statement(
        self, node: ast.stmt, names: Namespace, owner: tuple[str, types.CellType] | None
    ) -> None:
        try:
            self._declare(node, names, owner)
        except CompileError as error:
            error.at = error.at or self._label(node)
            raise
        except (Error, ImportError, TypeError, ValueError, AttributeError) as fault:
            raise_if_from_handler(fault)
            raise CompileError(str(fault).partition("\n")[0], self._label(node)) from None

    def _declare(
        self, node: ast.stmt, names: Namespace, owner: tuple[str, types.CellType] | None
    ) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Import(names=aliases):
                for alias in aliases:
                    module, root = self._load_module(alias.name), alias.name.partition(".")[0]
                    names[alias.asname or root] = (
                        module if alias.asname else self._load_module(root)
                    )
            case ast.ImportFrom(module=str() as path, names=aliases, level=0):
                module = self._load_module(path)
                for alias in aliases:
                    for name in _public_names(module) if alias.name == "*" else [alias.name]:
                        names[alias.asname or name] = getattr(module, name)
            case ast.FunctionDef():
                names[node.name] = self._decorated(self._function(node, names, owner), node, names)
            case ast.ClassDef():
                names[node.name] = self._decorated(self._class(node, names), node, names)
            case ast.Assign(targets=targets, value=given):
                value = self._value(given, names)
                for target in targets:
                    self._assign(target, value, names)
            case ast.AnnAssign(ast.Name(id=name), annotation, given):
                if owner:
                    names["__annotations__"][name] = self._annotation(annotation, names)
                if given:
                    names[name] = self._value(given, names)
            case _:
                raise UnsupportedError(
                    "this statement outside a function",
                    help="source text holds imports, constants, functions and classes",
                )

    def _assign(self, target: ast.expr, value: Any, names: Namespace) -> None:
        if isinstance(target, ast.Name):
            names[target.id] = value
        elif isinstance(target, ast.Tuple):
            for each, part in zip(target.elts, value, strict=True):
                self._assign(each, part, names)
        else:
            raise UnsupportedError("this assignment outside a function")

    def _visible(self, names: Namespace) -> dict[str, Any]:
        return self.globals if names is self.globals else {**self.globals, **names}

    def _lookup(self, names: Namespace, name: str) -> Any:
        visible = self._visible(names)
        found = visible.get(name, getattr(builtins, name, MISSING))
        if found is MISSING:
            raise CompileError(f"`{name}` is not defined", help=suggestion(name, visible))
        return known(found)

    def _annotation(self, node: ast.expr, names: Namespace) -> Any:
        try:
            return hint_of(node, functools.partial(self._lookup, names))
        except CompileError:
            # It may name what comes later, and is read again when it is needed.
            return ast.unparse(node)

    def _static(self, node: ast.expr, names: Namespace) -> Any:
        try:
            return hint_of(node, functools.partial(self._lookup, names))
        except CompileError:
            return MISSING

    def _value(self, node: ast.expr, names: Namespace) -> Any:
        if isinstance(node, ast.Lambda):
            return self._function(node, names, None)
        if isinstance(node, ast.Call):
            function = self._static(node.func, names)
            if any(function is each for each in _DECLARATIVE) and all(k.arg for k in node.keywords):
                keywords = {str(each.arg): self._value(each.value, names) for each in node.keywords}
                return function(*(self._value(each, names) for each in node.args), **keywords)
        is_union_of_numbers = any(
            isinstance(n, ast.BinOp) for n in ast.walk(node)
        ) and not self._names_class(node, names)
        if not is_union_of_numbers and (found := self._static(node, names)) is not MISSING:
            return found
        return self._computed(node, names)

    def _computed(self, node: ast.expr, names: Namespace) -> Any:
        no_parameters = ast.arguments([], [], None, [], [], None, [])
        thunk = ast.copy_location(ast.Lambda(no_parameters, node), node)
        return self._stand_in(Definition(thunk, self._source, "<constant>", self._visible(names)))()

    def _names_class(self, node: ast.expr, names: Namespace) -> bool:
        """Tells `int | None` from `READ | WRITE`."""
        found = (self._static(n, names) for n in ast.walk(node) if isinstance(n, ast.Name))
        return any(
            (isinstance(each, type) and not issubclass(each, enum.Flag)) or typing.get_origin(each)
            for each in found
        )

    def _stand_in(self, definition: Definition) -> Callable[..., Any]:
        def stand_in(*args: Any, **keywords: Any) -> Any:
            return self._compiled(stand_in)(*args, **keywords)

        vars(stand_in)[DEFINITION] = definition
        stand_in.__qualname__, stand_in.__module__ = definition.name, "__main__"
        setattr(stand_in, "__signature__", definition.shown_signature())  # noqa: B010
        stand_in.__name__ = definition.name.rpartition(".")[2]
        return stand_in

    def _function(
        self, node: FunctionNode, names: Namespace, owner: tuple[str, types.CellType] | None
    ) -> Any:
        name = ".".join([*(owner[:1] if owner else ()), getattr(node, "name", "<lambda>")])
        definition = Definition(node, self._source, name, self.globals)
        definition.defaults = {
            name: self._value(each, names) for name, each in default_nodes(node).items()
        }
        if owner:
            definition.class_name, definition.cells = owner[0], {"__class__": owner[1]}
        function = self._stand_in(definition)
        function.__doc__ = None if isinstance(node, ast.Lambda) else ast.get_docstring(node)
        return function

    def _class(self, node: ast.ClassDef, names: Namespace) -> type:
        if any(each.arg != "metaclass" for each in node.keywords):
            raise UnsupportedError("keywords in a class statement")
        cell = types.CellType()

        def fill(members: Namespace) -> None:
            members["__module__"], members["__annotations__"] = "__main__", {}
            for statement in node.body:
                self._statement(statement, members, (node.name, cell))

        bases = [self._value(each, names) for each in node.bases]
        if TORCH.nn.Module in bases:
            raise UnsupportedError("`torch.nn.Module` classes in source")
        options = {str(each.arg): self._value(each.value, names) for each in node.keywords}
        class_ = cell.cell_contents = types.new_class(node.name, tuple(bases), options, fill)
        type.__setattr__(class_, "_relight_globals", self.globals)
        return class_

    def _decorated(
        self, target: Any, node: ast.FunctionDef | ast.ClassDef, names: Namespace
    ) -> Any:
        for each in reversed(node.decorator_list):
            target = self._decorator(each, names)(target)
        return target

    def _decorator(self, node: ast.expr, names: Namespace) -> Callable[[Any], Any]:
        found = self._static(node.func if isinstance(node, ast.Call) else node, names)
        result: Callable[[Any], Any]
        if isinstance(node, ast.Attribute) and isinstance(
            held := self._static(node.value, names), property
        ):
            result = getattr(held, node.attr)
        elif any(found is each for each in _DECLARATIVE):
            result = self._value(node, names)
        elif any(found is each for each in _MARKERS):
            result = _MARKERS[found]
        elif found is TORCH.jit.script or found is self._load_module("relight").script:
            result = unchanged
        else:
            what = f"the decorator `{ast.unparse(node)}` in source text"
            raise UnsupportedError(what, self._label(node))
        return result
