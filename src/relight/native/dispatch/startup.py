"""Starts LLVM, which only hot code pays for."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator

from relight.errors.faults import note_fault
from relight.ir.pacing import PACE, Pace, giving_way_at_calls
from relight.values.garbage import collector_paused


def _import_compilers(pace: Pace | None) -> Iterator[None]:
    with collector_paused(then_collect=False), giving_way_at_calls(pace):
        importlib.import_module("relight.native.dispatch.compiling")
    yield
    from relight.native.llvm.jit import open_llvm

    with collector_paused(then_collect=False), giving_way_at_calls(pace):
        open_llvm()


def _import_host_compiler(pace: Pace | None) -> Iterator[None]:
    with giving_way_at_calls(pace):
        importlib.import_module("relight.native.host.program")
    yield


@functools.cache
def import_host_compiler() -> None:
    """A model that is one region never needs it. As a job, no signal can leave it half imported."""
    from relight.native.llvm.jobs import Job

    Job(functools.partial(_import_host_compiler, PACE.get())).wait()


@functools.cache
def llvm_fault() -> str | None:
    """Why this process can have no native code. It waits for LLVM to start."""
    from relight.native.llvm.jobs import Job

    try:
        Job(functools.partial(_import_compilers, PACE.get())).wait()
    except Exception as error:
        return note_fault(error, "starting LLVM")
    return None
