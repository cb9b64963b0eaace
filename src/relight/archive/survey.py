"""Reads what an archive holds without running any of its code, even what relight cannot load."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from relight.archive.code import ArchiveCode
from relight.archive.container import EXPORT_SCHEMA, Container, File
from relight.archive.objects import Unrestored, read_outline
from relight.archive.reader import opened, read_exported, read_values
from relight.errors import Error
from relight.interpreter.engine import PythonEngine
from relight.values.objects import Object


class Survey(NamedTuple):
    # Whether it is a `.pt2` file. The version is then that of its schema.
    is_exported: bool
    version: int
    is_for_mobile: bool
    module: Object
    constants: tuple[Any, ...]
    # The objects that a `__setstate__` would fill, each with the state that it would be given.
    unrestored: Unrestored
    extra_files: dict[str, bytes]
    # The arguments that each method was traced on, where the tracer stored them.
    examples: dict[str, list[Any]]


def survey(file: File) -> Survey:
    with opened(file) as container:
        extra_files = dict(sorted(container.extra_files().items()))
        if container.is_exported:
            return Survey(
                True,
                EXPORT_SCHEMA,
                False,
                *read_exported(container, PythonEngine()),
                {},
                extra_files,
                {},
            )
        code = ArchiveCode(container, PythonEngine().run)
        unrestored: Unrestored = {}
        module, constants = read_values(container, code, unrestored)
        is_for_mobile = "bytecode.pkl" in container.names
        examples = _examples(container, code)
        return Survey(
            False, code.version, is_for_mobile, module, constants, unrestored, extra_files, examples
        )


def is_exported(file: File) -> bool:
    with opened(file) as container:
        return container.is_exported


def _examples(container: Container, code: ArchiveCode) -> dict[str, list[Any]]:
    """Loading never reads these, so a fault in them is no fault of the model."""
    with contextlib.suppress(Error):
        if isinstance(found := read_outline(container, "traced_inputs", code.find_type), dict):
            return {name: args for name, args in found.items() if isinstance(args, list)}
    return {}
