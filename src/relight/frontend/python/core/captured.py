"""Reaches a module, or an attribute of one, that a closure holds; see `inference.captures`."""

from __future__ import annotations

import functools
from typing import Any

from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.inference.captures import Capture
from relight.frontend.python.inference.module_types import Blueprint, NnModuleType
from relight.ir.graph import Value


def capture_of(c: Compiler, original: Any) -> Capture | None:
    return c.program.modules.captures.get(id(original)) if c.program.modules else None


def value_of(c: Compiler, capture: Capture) -> Value:
    module = module_object(c, capture.module)
    return module if capture.name is None else c.attribute(module, capture.name)


def module_object(c: Compiler, module: Blueprint) -> Value:
    """Through a parameter that holds it. If none does, the function borrows it from its caller."""
    for value in c.graph.parameters:
        if isinstance(value.type, NnModuleType):
            if (path := value.type.instances[0].tree().get(module)) is not None:
                return functools.reduce(c.attribute, path, value)
    assert c.program.modules
    type_ = c.program.modules.of[module]
    if c.unit.is_recursive:
        raise c.unsupported(f"a recursive function that has captured `{type_}`")
    c.unit.borrowed.append(module)
    return c.graph.add_parameter(type_, "captured")
