"""`relight check`: reports the compile errors in Python files."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any

from relight.api.checking import Findings, check_file
from relight.cli.command import Line, Report
from relight.errors import CompileError, Label, Span, counted

DESCRIPTION = """\
Reports every compile error in Python files, without running them and without PyTorch.
It checks what a file marks with `script`, or else all its functions and classes.
What only running the file would tell is listed as not checked.
The exit status is 1 if there is any error."""
EXAMPLES = """\
  relight check model.py
  relight check src/*.py --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE.py", nargs="+", help="Python source")


def run(options: argparse.Namespace) -> Report:
    found = {path: check_file(path) for path in options.files}
    data = {
        "errors": [_error(path, each) for path in found for each in found[path].errors],
        "not_checked": [_label(path, each) for path in found for each in found[path].unchecked],
        "functions": sum(each.functions for each in found.values()),
    }
    return Report(data, lambda data: _lines(found, data), has_failed=bool(data["errors"]))


def _place(path: str, span: Span | None) -> dict[str, Any]:
    """Lines and columns count from 1, and the end is just past the last character."""
    if span is None:
        return {"file": path, "line": 1, "column": 1, "end_line": 1, "end_column": 1}
    end = span._replace(line=span.end_line, column=span.end_column)
    return {
        "file": span.source.name,
        "line": span.file_line,
        "column": span.character + 1,
        "end_line": end.file_line,
        "end_column": end.character + 1,
    }


def _label(path: str, label: Label) -> dict[str, Any]:
    return _place(path, label.span) | {"message": label.text}


def _error(path: str, error: CompileError) -> dict[str, Any]:
    calls = [Label(span, f"compiled for this call in `{name}`") for name, span in error.calls]
    return _place(path, error.at.span if error.at else None) | {
        "message": error.message,
        "help": error.help,
        "notes": [_label(path, note) for note in (*error.notes, *calls)],
    }


def _heading(place: dict[str, Any]) -> str:
    return f"{place['file']}:{place['line']}:{place['column']}: "


def _lines(found: dict[str, Findings], data: dict[str, Any]) -> Iterator[Line]:
    errors = (error for each in found.values() for error in each.errors)
    for error, entry in zip(errors, data["errors"]):
        yield [_heading(entry), ("error:", "bold red"), f" {error.message}"]
        yield from str(error).split("\n")[error.message.count("\n") + 1 :]
    for entry in data["not_checked"]:
        yield [_heading(entry), ("note:", "bold"), f" not checked: {entry['message']}"]
    count, left = len(data["errors"]), len(data["not_checked"])
    summary = (
        f"{counted(count, 'error') if count else 'no errors'}; "
        f"checked {counted(data['functions'], 'function')} in {counted(len(found), 'file')}"
    )
    yield f"{summary}; {counted(left, 'place')} not checked" if left else summary
