"""Finds the properties that may raise `AttributeError`, which `hasattr` has to run.

Others are not run, so that `hasattr` stays a constant and needs no getter that compiles.
"""

from __future__ import annotations

import ast
from types import FunctionType
from typing import Any

from relight.errors import CompileError
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import members
from relight.frontend.python.inference.module_types import NnModuleType
from relight.types.structural import Type
from relight.values.instances import InstanceType

_OF_EVERY_MODULE = ("_modules", "_parameters", "_buffers")


def failing_getter(c: Compiler, type_: Type, name: str) -> Any:
    found = members.member_of(type_, name)
    getter = found[1].fget if found and isinstance(found[1], property) else None
    return getter if _may_fail(c, getter, type_, set()) else None


def _may_fail(c: Compiler, function: Any, owner: Type | None, seen: set[object]) -> bool:
    """Whether it, or code that it names, names that error or reads what `self` may lack."""
    if not isinstance(function, FunctionType) or (function, owner) in seen:
        return False
    seen.add((function, owner))
    try:
        definition = c.program.definition(function)
    except CompileError:
        return False
    if definition.is_library or definition.is_internal:
        return False
    own = function.__code__.co_varnames[:1]

    def type_of(node: ast.expr) -> Type | None:
        if not isinstance(node, ast.Attribute):
            return owner if isinstance(node, ast.Name) and node.id in own else None
        holder = type_of(node.value)
        return c.facts.get((holder, node.attr)) if isinstance(holder, InstanceType) else None

    def fails(node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            named = definition.lookup(node.id)
            is_error = isinstance(named, type) and issubclass(named, AttributeError)
            return is_error or _may_fail(c, named, None, seen)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            holder = type_of(node.value)
            return holder is not None and _read_may_fail(c, holder, node.attr, seen)
        return False

    return any(map(fails, ast.walk(definition.node)))


def _read_may_fail(c: Compiler, holder: Type, name: str, seen: set[object]) -> bool:
    if found := members.member_of(holder, name):
        return _may_fail(c, getattr(found[1], "fget", found[1]), holder, seen)
    if not isinstance(holder, InstanceType) or hasattr(holder.original, name):
        return False
    if isinstance(holder, NnModuleType):
        # A name such as `_modules` is PyTorch's own, which the type leaves out.
        return not holder.has(name) and name not in _OF_EVERY_MODULE
    classes = c.program.classes
    return not classes.has_attribute(holder, name) or classes.may_be_unset(holder, name)
