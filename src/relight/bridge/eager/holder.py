"""A module to stand for a script function."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from relight.bridge.eager.scope import Given
from relight.bridge.eager.syntax import literal
from relight.bridge.values import to_tensor
from relight.ir.function import Function
from relight.types.nominal import ClassType
from relight.types.schema import NO_DEFAULT, Argument
from relight.values.objects import Object

_STARS: dict[object, str] = {
    inspect.Parameter.VAR_POSITIONAL: "*",
    inspect.Parameter.VAR_KEYWORD: "**",
}


def holder_of(
    function: Function, signature: inspect.Signature, defaults: Mapping[str, Any]
) -> Object:
    """Its `forward` is the function, and takes what `signature` does."""
    class_ = ClassType(function.name, is_module=True)
    formals = []
    for each, formal in zip(signature.parameters.values(), function.schema.arguments):
        default = defaults.get(each.name, NO_DEFAULT)
        if default is not NO_DEFAULT and not literal(default):
            default = Given(to_tensor(default) if isinstance(default, np.ndarray) else default)
        name = _STARS.get(each.kind, "") + each.name
        formals.append(Argument(name, formal.type, default, each.kind is each.KEYWORD_ONLY))
    function.become_forward_of(class_, formals)
    return Object(class_)
