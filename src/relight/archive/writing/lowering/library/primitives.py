"""The library's way to an operator, with nothing of Python's in between."""

from __future__ import annotations

from typing import Any

from relight.archive.writing.lowering.library.unicode_tables import table_of
from relight.frontend import builder
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.handlers import RAW, handles
from relight.ir.graph import Value
from relight.types.structural import BOOL, STR


def aten(name: str, *args: Any) -> Any:
    """TorchScript's operator."""


def holds(relation: str, first: Any, second: Any) -> Any:
    """Python's comparison, of values that belong to the program and are opaque here."""


def represent(value: Any) -> Any:
    """`repr` of such a value."""


def has_nan(value: Any) -> Any:
    """Whether there is a NaN anywhere in such a value."""


def table(name: str) -> Any:
    """One of `unicode_tables`, so that only those that a program needs are made."""


@handles(aten, style=RAW)
def _aten(c: Compiler, args: Arguments) -> Value | None:
    name, *values = args.positional
    outputs = c.call_operator(f"aten::{name.constant}", builder.Arguments(values)).outputs
    return c.make_tuple(outputs) if outputs[1:] else next(iter(outputs), None)


@handles(holds, style=RAW)
def _holds(c: Compiler, args: Arguments) -> Value:
    relation, *values = args.positional
    return c.emit(f"py::{relation.constant}", values, [BOOL]).output


@handles(has_nan, style=RAW)
def _has_nan(c: Compiler, args: Arguments) -> Value:
    return c.emit("py::has_nan", args.positional, [BOOL]).output


@handles(table, style=RAW)
def _table(c: Compiler, args: Arguments) -> Value:
    return c.constant(table_of(args.positional[0].constant))


@handles(represent, style=RAW)
def _represent(c: Compiler, args: Arguments) -> Value:
    return c.op("py::repr", *args.positional, result=STR)
