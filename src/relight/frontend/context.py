"""What the compiler is told about the file that it compiles."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from relight.errors import CompileError, Label, Source, Span, UnsupportedError
from relight.ir.function import Function
from relight.types.schema import Schema
from relight.types.structural import Type

if TYPE_CHECKING:
    from relight.frontend.saved.sugared import Sugared

MOST_TYPE_PARTS = 20_000


@dataclass(frozen=True)
class Context:
    source: Source
    # What a name means outside any function.
    find_global: Callable[[str], Sugared | None]
    # The overloads of an operator. Older archives mean other ones by the same name.
    find_overloads: Callable[[str], Sequence[Schema]]
    runner: Callable[[Function, tuple[Any, ...]], Any]

    def span(self, node: ast.expr | ast.stmt | ast.arg) -> Span:
        end = node.end_lineno or node.lineno, node.end_col_offset or node.col_offset
        return Span(self.source, node.lineno, node.col_offset, *end)

    def check_size(self, type_: Type, span: Span) -> None:
        """A type can double with each line, and comparing or showing it visits every part."""
        if type_.parts and any(itertools.islice(type_.walk(), MOST_TYPE_PARTS, None)):
            raise CompileError(f"a type has more than {MOST_TYPE_PARTS:,} parts", Label(span))

    def error(self, message: str, node: ast.expr | ast.stmt | ast.arg) -> CompileError:
        return CompileError(message, Label(self.span(node)))

    def unsupported(self, what: str, node: ast.expr | ast.stmt | ast.arg) -> UnsupportedError:
        return UnsupportedError(what, Label(self.span(node)))
