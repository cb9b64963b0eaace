"""Starts LLVM, which only hot code pays for."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator

from relight.errors.faults import note_fault


def _import_compilers() -> Iterator[None]:
    importlib.import_module("relight.native.dispatch.compiling")
    yield
    from relight.native.llvm.jit import open_llvm

    open_llvm()


@functools.cache
def llvm_fault() -> str | None:
    """Why this process can have no native code. It waits for LLVM to start."""
    from relight.native.llvm.jobs import Job

    try:
        Job(_import_compilers).wait()
    except Exception as error:
        return note_fault(error, "starting LLVM")
    return None
