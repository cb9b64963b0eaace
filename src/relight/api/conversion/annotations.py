"""Reads a schema from a Python function's annotations."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any

import numpy as np

from relight.api.conversion.arguments import Importer
from relight.errors import program_error, raise_if_from_handler
from relight.frontend.markers import Tensor
from relight.ops.registry.custom import class_of
from relight.types import structural as types
from relight.types.schema import NO_DEFAULT, Argument, Schema
from relight.types.structural import Type
from relight.values.capsules import CustomClass

_ATOMS: dict[Any, Type] = {
    np.ndarray: types.TENSOR,
    Tensor: types.TENSOR,
    bool: types.BOOL,
    int: types.INT,
    float: types.FLOAT,
    complex: types.COMPLEX,
    str: types.STR,
    NoneType: types.NONE,
    None: types.NONE,
    Any: types.ANY,
}


def schema_of(
    function: Callable[..., Any],
    name: str,
    owner: CustomClass | None = None,
    has_self: bool = False,
) -> Schema:
    """`owner` is the class being registered, which its own methods may mention."""
    reader = _Reader(name, owner)
    try:
        own_name = {owner.python_type.__name__: owner.python_type} if owner else None
        hints = typing.get_type_hints(function, localns=own_name)
        parameters = list(inspect.signature(function).parameters.values())
    except (NameError, AttributeError, SyntaxError, TypeError, ValueError) as fault:
        raise_if_from_handler(fault)
        raise reader.error(f"its signature cannot be read: {fault}") from None
    if has_self:
        if not parameters:
            raise reader.error("it has no `self`")
        hints[parameters[0].name] = typing.Self
    if has_self and name.endswith((".__init__", ".__setstate__")):
        hints["return"] = None
    arguments = tuple(reader.argument(parameter, hints) for parameter in parameters)
    return Schema(name, arguments, (Argument("", reader.declared("return", hints)),))


class _Reader:
    def __init__(self, name: str, owner: CustomClass | None) -> None:
        self._name = name
        self._owner = owner

    def error(self, fault: str) -> Exception:
        return program_error(TypeError, f"cannot register `{self._name}`: {fault}")

    def argument(self, parameter: inspect.Parameter, hints: dict[str, Any]) -> Argument:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise self.error(f"`{parameter}` stands for any number of arguments")
        type_, default = self.declared(parameter.name, hints), NO_DEFAULT
        if parameter.default is not parameter.empty:
            importer = Importer(f"a default of `{self._name}`", copies=True)
            default = importer.convert(parameter.default, type_, parameter.name)
        return Argument(parameter.name, type_, default, parameter.kind is parameter.KEYWORD_ONLY)

    def declared(self, name: str, hints: dict[str, Any]) -> Type:
        if name not in hints:
            raise self.error(
                f"{'its result' if name == 'return' else f'`{name}`'} has no annotation"
            )
        return self._type(hints[name])

    def _type(self, hint: Any) -> Type:
        origin, parts = typing.get_origin(hint), typing.get_args(hint)
        if self._owner and hint in (typing.Self, self._owner.python_type):
            return self._owner
        # NumPy may define `NDArray` with a `type` statement, which hides what it stands for.
        if alias := getattr(origin or hint, "__value__", None):
            origin = np.ndarray if typing.get_origin(alias) is np.ndarray else origin
        atoms = (type_ for known, type_ in _ATOMS.items() if known is (origin or hint))
        if found := next(atoms, None) or class_of(hint):
            return found
        if origin in (typing.Union, UnionType):
            return types.union(map(self._type, parts))
        if origin is list and len(parts) == 1:
            return types.ListType(*map(self._type, parts))
        if origin is dict and len(parts) == 2:
            return types.DictType(*map(self._type, parts))
        if origin is tuple and parts and ... not in parts:
            return types.TupleType(*map(self._type, parts))
        raise self.error(
            f"`{inspect.formatannotation(hint)}` is not a TorchScript type. Use `numpy.ndarray` "
            "for a tensor, and say what a container holds, as in `list[int]`"
        )
