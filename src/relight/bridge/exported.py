"""Hands an `ExportedProgram` to the reader of `.pt2` files."""

from __future__ import annotations

import io
from typing import Any

import torch

from relight.errors import CompileError, raise_if_from_handler


def is_exported_program(value: object) -> bool:
    return isinstance(value, torch.export.ExportedProgram)


def saved_program(program: Any) -> io.BytesIO:
    file = io.BytesIO()
    try:
        torch.export.save(program, file)
    except Exception as fault:
        raise_if_from_handler(fault)
        cause = str(fault).strip().partition("\n")[0]
        raise CompileError(
            f"`torch.export.save` cannot write this program: {cause}",
            help="trace its `module()` with an example",
        ) from fault
    return file
