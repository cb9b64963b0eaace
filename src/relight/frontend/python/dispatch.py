"""Joins the groups into one compiler, by implementing the methods of `core.recursion`."""

from __future__ import annotations

from relight.frontend.python import library  # noqa: F401
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.inference.program import Program, Unit
from relight.frontend.python.objects import attributes, calls
from relight.frontend.python.syntax import cursors, expressions, functions, statements
from relight.ir.graph import Graph


class _WholeCompiler(Compiler):
    # The functions themselves are the methods: wrappers would use up more of Python's stack.
    evaluate = expressions.evaluate
    execute = statements.execute
    iterate = cursors.iterate
    attribute = attributes.attribute
    call_value = calls.call_value
    call_method = calls.call_method
    call_static = calls.call_static
    call_function = calls.call_function


def compile_once(program: Program, unit: Unit) -> None:
    """One attempt at a unit, which `Restart` may cut short."""
    functions.compile_function(_WholeCompiler(program, unit, Graph()))
