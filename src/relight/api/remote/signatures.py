"""Checks the arguments of a remote call where it is made, and finds the type of its result."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

from relight.api.conversion.arguments import Importer
from relight.api.objects.method import ScriptMethod
from relight.api.scripting.functions import ScriptFunction
from relight.api.scripting.host import Host
from relight.errors import an, program_error, unsupported
from relight.frontend.python.inference.bounds import DTYPE, TUPLES
from relight.frontend.python.inference.program import Program
from relight.frontend.python.inference.references import Parameters, with_referents
from relight.ir.compiling import COMPILING
from relight.ir.graph import Node
from relight.types.nominal import ClassType, EnumType
from relight.types.python import StaticType
from relight.types.structural import (
    ANY,
    BOOL,
    FLOAT,
    INT,
    DictType,
    ListType,
    TupleType,
    Type,
    alternatives,
)
from relight.types.subtyping import is_subtype
from relight.values.references import Referent, UserType, travelling

Arguments = tuple[Any, ...]

_parameters: weakref.WeakKeyDictionary[ScriptFunction, Parameters] = weakref.WeakKeyDictionary()
_pure: weakref.WeakSet[Program] = weakref.WeakSet()


def check_script_call(
    script: ScriptFunction, args: Arguments, keywords: Mapping[str, Any]
) -> tuple[Arguments, Type]:
    """A value for each parameter, with a `Referent` for what the worker resolves."""
    if script not in _parameters:
        with COMPILING:
            program = Host(script._mode, script._type_names).program
            _parameters[script] = Parameters.of_definition(program, script._definition)
    values = script._arguments(*_parameters[script].map(with_referents, args, keywords))
    version = script._prepare(values)[0]
    _require_pure(version.host.program)
    return values, travelling(version.result)


def _require_pure(program: Program) -> None:
    if program not in _pure:
        for unit in program.units.values():
            if any(map(_assigns_global, unit.graph.every_node())):
                raise unsupported(
                    "a remote call that assigns a global or a class attribute, "
                    f"as `{unit.definition.name}` does"
                )
        _pure.add(program)


def _assigns_global(node: Node) -> bool:
    """The same operator sets the attributes of an exception."""
    return node.kind == "py::set_state" and isinstance(node.inputs[0].type, StaticType)


def check_method_call(
    method: ScriptMethod, args: Arguments, keywords: Mapping[str, Any]
) -> tuple[Arguments, dict[str, Any], Type]:
    args, keywords = Parameters.of_formals(method._formals).map(with_referents, args, keywords)
    method._import(_Checker(method._name), args, keywords)
    result = travelling(method._result_type)
    for part in result.walk():
        # An archive has a stand-in for these, which the caller would not know.
        if part == DTYPE or (isinstance(part, UserType) and not part.is_tuple and part.fields):
            raise unsupported(f"a remote call of a module whose result holds {an(part)}")
    return args, keywords, result


class _Checker(Importer):
    def _convert(self, value: Any, type_: Type, path: str) -> Any:
        if not isinstance(value, Referent):
            return super()._convert(value, type_, path)
        held = value.reference._relight_type
        if not _converts(held.parts[0], type_):
            raise program_error(TypeError, f"{self._context}: `{path}` must be {type_}, not {held}")
        return value


def _converts(actual: Type, wanted: Type) -> bool:
    """Whether an `Importer` takes every value of one type for the other."""
    return wanted is ANY or all(
        any(_one_converts(each, option) for option in alternatives(wanted))
        for each in alternatives(actual)
    )


def _one_converts(actual: Type, wanted: Type) -> bool:
    is_record = isinstance(actual, UserType) and actual.is_tuple
    if isinstance(actual, UserType) and isinstance(wanted, (ClassType, EnumType)):
        return actual.original.__name__ == wanted.short_name
    if isinstance(wanted, ListType) and (is_record or isinstance(actual, (ListType, *TUPLES))):
        return all(_converts(part, wanted.element) for part in actual.parts)
    is_tuple = isinstance(wanted, TupleType) and (is_record or isinstance(actual, TupleType))
    if is_tuple or (isinstance(actual, DictType) and isinstance(wanted, DictType)):
        is_as_long = len(actual.parts) == len(wanted.parts)
        return is_as_long and all(map(_converts, actual.parts, wanted.parts))
    return (actual, wanted) in ((INT, FLOAT), (BOOL, INT)) or is_subtype(actual, wanted)
