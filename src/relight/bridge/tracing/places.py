"""Where in the traced code something happens."""

from __future__ import annotations

import ast
import contextlib
import functools
import itertools
import linecache
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from relight.errors import Source, Span

_TORCH, _RELIGHT = Path(torch.__file__).parent, Path(__file__).parents[2]
_KEY = "relight_place"
_CHECKERS = (torch._check_with.__code__, torch._assert.__code__)
NOWHERE = Span(Source("<trace>", ""), 1, 0, 1, 0)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def is_in_operator() -> bool:
    """Whether a call has been handed to export with all its arguments, and is being recorded."""
    return any(frame.f_code.co_name == "__torch_dispatch__" for frame in _frames())


@functools.cache
def _is_traced_code(name: str) -> bool:
    path = Path(name)
    if path.is_relative_to(_TORCH):
        is_layer = path.is_relative_to(_TORCH / "nn") or path.is_relative_to(_TORCH / "ao/nn")
        return is_layer and path.name != "module.py"
    return not path.is_relative_to(_RELIGHT) and name != contextlib.__file__


def is_traced(frame: FrameType) -> bool:
    return _is_traced_code(frame.f_code.co_filename)


def _line(name: str, number: int) -> Span:
    text = linecache.getline(name, number).rstrip()
    indent = len(text) - len(text.lstrip())
    return Span(Source(name, text, number), 1, indent, 1, len(text.encode(errors="replace")))


def here() -> Span:
    frame = next(filter(is_traced, _frames()))
    return _line(frame.f_code.co_filename, frame.f_lineno)


def mark_new_nodes(graph: Any) -> None:
    """Export's own stack traces leave out code that no `forward` holds."""
    for node in itertools.takewhile(lambda node: _KEY not in node.meta, reversed(graph.nodes)):
        node.meta[_KEY] = here()


def of_node(node: Any) -> Span:
    span: Span = node.meta.get(_KEY, NOWHERE)
    return span


def described(span: Span) -> str:
    """Without its folders, which have no place in an archive."""
    code = span.source.text.strip()
    return f"{Path(span.source.name).name}:{span.file_line}" + (f", `{code}`" if code else "")


def only_validates(span: Span) -> bool:
    """Whether the line tests for an error, so that the other answer could not have run anyway."""
    is_check = any(frame.f_code in _CHECKERS for frame in _frames())
    return is_check or span.file_line in _validations("".join(linecache.getlines(span.source.name)))


@functools.lru_cache(maxsize=16)
def _validations(text: str) -> set[int]:
    lines: set[int] = set()
    for node in ast.walk(ast.parse(text)):
        match node:
            case (
                ast.Assert(test)
                | ast.If(test, [*_, ast.Raise()])
                | ast.Call(ast.Name("_assert") | ast.Attribute(_, "_assert" | "_check"), [test, *_])
                | ast.Assign([ast.Tuple()], ast.Call(ast.Attribute(_, "unbind" | "split")) as test)
            ):
                lines.update(range(node.lineno, (test.end_lineno or node.lineno) + 1))
    return lines
