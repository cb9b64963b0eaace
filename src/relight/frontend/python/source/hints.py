"""Evaluates an annotation to the object that it names, without running the user's code."""

from __future__ import annotations

import ast
import types as python_types
import typing
from collections.abc import Callable
from typing import Any

from relight.errors import CompileError, Label
from relight.frontend import markers
from relight.frontend.python.source.definitions import Definition, UnknownError
from relight.frontend.python.source.torch_names import TORCH, TorchName, real_object, translated

_BROADCASTING = "BroadcastingListCls"
TORCH_GENERICS = {"Future": markers.Future, "Final": typing.Final}


class UndefinedNameError(CompileError):
    def __init__(self, name: str, definition: Definition, at: Label | None, help: str = "") -> None:
        super().__init__(f"`{name}` is not defined", at, help=help)
        self.name = name
        self.definition = definition


def hint_of(node: ast.expr, lookup: Callable[[str], Any]) -> Any:
    """The object that an annotation stands for."""
    match node:
        case ast.Constant(value=value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(value=int() as size)):
            return -size
        case ast.Name(id=name):
            return lookup(name)
        case ast.Attribute(value=owner, attr=name) if not name.startswith("__"):
            holder = translated(hint_of(owner, lookup))
            if isinstance(holder, (python_types.ModuleType, type, TorchName)) and hasattr(
                holder, name
            ):
                return getattr(holder, name)
        case ast.Tuple(elts=items):
            return tuple(hint_of(item, lookup) for item in items)
        case ast.List(elts=items):
            return [hint_of(item, lookup) for item in items]
        case ast.BinOp(left, ast.BitOr(), right):
            return subscripted(
                typing.Union, (hint_of(left, lookup), hint_of(right, lookup)), ast.unparse(node)
            )
        case ast.Subscript(value=head, slice=inner):
            return subscripted(hint_of(head, lookup), hint_of(inner, lookup), ast.unparse(node))
    raise CompileError(f"`{ast.unparse(node)}` is not a type")


def subscripted(head: Any, arguments: Any, written: str) -> Any:
    named = translated(head)
    if type(real_object(named) if isinstance(named, TorchName) else head).__name__ == _BROADCASTING:
        return arguments | list[arguments]
    if isinstance(named, TorchName):
        head = TORCH_GENERICS.get(named.path.rpartition(".")[2], head)
        if isinstance(head, TorchName) and not real_object(TORCH):
            raise UnknownError(f"`{head}` without torch")
    if isinstance(head, type) or type(head).__module__ in ("typing", "types"):
        try:
            return head[arguments]
        except (TypeError, KeyError, SyntaxError):
            pass
    raise CompileError(f"`{written}` is not a type")
