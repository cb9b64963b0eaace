"""Compiles what Python calls: a function, for its annotations or for one call, or a class."""

from __future__ import annotations

import ast
import contextlib
import enum
from collections.abc import Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

from relight.errors import CompileError, UnsupportedError, an, program_error
from relight.frontend.markers import modifier_of
from relight.frontend.python.dispatch import compile_once
from relight.frontend.python.inference import references
from relight.frontend.python.inference.annotations import bounds_of
from relight.frontend.python.inference.bounds import ClassBound, admits
from relight.frontend.python.inference.describer import Describer, ForeignType
from relight.frontend.python.inference.examples import Examples, UndeterminedError
from relight.frontend.python.inference.failures import raise_if_hopeless
from relight.frontend.python.inference.global_reads import Varies, never
from relight.frontend.python.inference.program import Host, Program, Unit
from relight.frontend.python.source.definitions import Definition
from relight.types.python import StaticType
from relight.types.structural import ANY, TENSOR, DictType, Type, alternatives
from relight.values.references import portable


def new_program(host: Host, type_names: Mapping[str, Any], varies: Varies = never) -> Program:
    return Program(host, type_names, varies, compile_once)


def expect_name(program: Program, function: FunctionType) -> None:
    """A function that is compiled by its decorator may call itself, and has no name yet."""
    definition = program.definition(function)
    decorators = map(ast.unparse, getattr(definition.node, "decorator_list", ()))
    if any("script" in each for each in decorators) and "." not in definition.name:
        program.binds(function)


def for_annotations(program: Program, function: FunctionType) -> Unit:
    """A parameter without an annotation has the type of its default, or else is a tensor."""

    def entry_points() -> list[Unit]:
        examples = Examples(program)
        return [examples.compile(program.definition(function)), *examples.units]

    try:
        unit = program.compile(entry_points)[0]
        # Inside a library, any other error may be due to a type that was only guessed.
        raise_if_hopeless(unit, kind=UnsupportedError)
        return unit
    except CompileError as error:
        definition = program.definition(function)
        bounds = (
            bounds_of(program, definition)
            if "Tensor" in error.message or "Any" in error.message
            else {}
        )
        if "Any" in error.message and any(
            ANY in bound.walk() for bound in bounds.values() if bound is not ANY
        ):
            # A bare `list`, say, which each call will say more of.
            raise UndeterminedError from None
        guessed = [
            name
            for name in definition.signature.parameters
            if name not in (*bounds, *definition.defaults)
        ]
        if "Tensor" in error.message and guessed:
            note = f"`{guessed[0]}` has no annotation, and so is taken for a tensor"
            error.help = "\nhelp: ".join(filter(None, (error.help, note)))
        raise


def for_values(program: Program, function: FunctionType, values: Sequence[Any]) -> Unit:
    """There is a value for every parameter."""
    definition = program.definition(function)
    arguments = dict(zip(definition.signature.parameters, values))

    def entry_points() -> list[Unit]:
        bounds, describer = bounds_of(program, definition), Describer(program)
        # The annotations widen what they describe, so they are checked against this.
        bare, types = Describer(program), []
        for name, parameter in definition.signature.parameters.items():
            is_starred = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            bound, value = bounds.get(name, ANY), arguments[name]
            found = bare.describe(value, (definition, name, "as given"))
            held = found.parts[isinstance(found, DictType) :] if is_starred else [found]
            if value is not None or definition.defaults.get(name, ...) is not None:
                for each in held:
                    _require_fit(definition, name, bound, each)
            types.append(
                describer.describe(value, (definition, name), ANY if is_starred else bound)
            )
        lenient = [name not in bounds or ANY in bounds[name].walk() for name in arguments]
        return [program.specialise(definition, list(map(program.facts.refreshed, types)), lenient)]

    (unit,) = program.compile(entry_points)
    raise_if_hopeless(unit)
    return unit


def for_types(program: Program, function: FunctionType, other: Unit) -> Unit:
    """For the types that another program has compiled the function for."""
    definition = program.definition(function)

    def entry_points() -> list[Unit]:
        given = enumerate(map(portable, other.types))
        types = [references.localised(program, each, (definition, i)) for i, each in given]
        return [program.specialise(definition, types, other.lenient)]

    return program.compile(entry_points)[0]


def _require_fit(definition: Definition, name: str, bound: Type, actual: Type) -> None:
    if not admits(bound, actual):
        advice = "; make one with `numpy.array`" if TENSOR in alternatives(bound) else ""
        raise program_error(
            TypeError, f"{definition.name}: `{name}` must be {bound}, not {actual}{advice}"
        )
    if isinstance(actual, ForeignType):
        raise program_error(
            TypeError, f"{definition.name}: `{name}` is {an(actual)}, and {actual.reason}"
        )


def _methods(class_: type, instance: Type) -> Iterator[tuple[Any, Type | None]]:
    """Each member that may be a function, and the type of its receiver."""
    for member in vars(class_).values():
        if isinstance(member, property):
            yield from ((each, instance) for each in (member.fget, member.fset))
        elif isinstance(member, staticmethod):
            yield member.__func__, None
        elif isinstance(member, classmethod):
            yield member.__func__, StaticType(class_, class_.__name__)
        else:
            yield member, instance


def _is_checked(program: Program, class_: type, member: Any) -> bool:
    return (
        isinstance(member, FunctionType)
        and program.classes.is_written_by_user(class_, member)
        and member.__name__ != "__exit__"
        and member.__module__ not in ("dataclasses", "functools")
        and modifier_of(member) not in ("ignore", "unused")
        and not getattr(member, "__isabstractmethod__", False)
    )


def check_class(program: Program, class_: type, guesses: bool = True) -> None:
    """Compiles each method whose annotations say enough. The others wait for their callers.

    With `guesses`, what `__init__` takes without an annotation is a tensor.
    """
    if ClassBound(class_).required_methods is not None or issubclass(class_, BaseException):
        return
    program.binds(class_)

    def entry_points() -> list[Unit]:
        examples, classes = Examples(program), program.classes
        if issubclass(class_, enum.Enum):
            own: Type = classes.enum_type(class_)
        elif issubclass(class_, tuple):
            own = examples.of_bound(ClassBound(class_), class_)
        else:
            own = classes.instance_type(class_)
            examples.declare_attributes(classes.instance_type(class_), guesses)
        units = []
        for function, receiver in _methods(class_, own):
            if not _is_checked(program, class_, function):
                continue
            with contextlib.suppress(UndeterminedError):
                is_exported = modifier_of(function) == "export"
                units.append(
                    examples.compile(program.definition(function), receiver, guesses=is_exported)
                )
        return [*examples.units, *units]

    with contextlib.suppress(UndeterminedError):
        program.compile(entry_points)
