"""Loads a program onto an engine, and watches how the engine runs it."""

import contextlib
import ctypes
import io
import re
import sys
import threading
import weakref
from unittest import mock

import numpy as np
import pytest

import relight
from relight.interpreter.engine import PythonEngine
from support.optional_torch import torch

ENGINES = ("python", "native")


def saved(script):
    """The archive of a function, a module, or the function `f` in TorchScript source."""
    if isinstance(script, str):
        source = re.sub(r"\b(aten|math)\.", "torch.ops.aten.", script) + "\n"
        return torch.jit.CompilationUnit(source).f.save_to_buffer()
    if not isinstance(script, (torch.jit.ScriptModule, torch.jit.ScriptFunction)):
        script = torch.jit.script(script)
    return script.save_to_buffer()


def load(script, engine="native", **options):
    return relight.load(
        io.BytesIO(script if isinstance(script, bytes) else saved(script)), engine=engine, **options
    )


def finish_compiling():
    """Waits for what `auto` has left to other threads."""
    for thread in threading.enumerate():
        if thread.name == "relight compiler":
            thread.join()


@contextlib.contextmanager
def no_fallback():
    """Fails if anything inside reaches the Python engine."""
    with mock.patch.object(
        PythonEngine, "compiled", side_effect=lambda f: pytest.fail(f"{f.name} fell back")
    ):
        yield


_POISON = 0x7E
# glibc then fills what `malloc` gives with the complement of a byte. Other C libraries do not.
_M_PERTURB = -6
_mallopt = getattr(ctypes.CDLL(None) if sys.platform == "linux" else None, "mallopt", None)


def _poison_kept_memory():
    """The arenas of plans, and the spare memory from which a call takes its outputs."""
    from relight.native.cpython.calls import Call
    from relight.native.cpython.entry import CALLS, Calls
    from relight.native.regions.planning.table import Table
    from relight.native.routines.kinds import layout_of
    from relight.native.routines.language import read_field
    from relight.native.runtime.context import SIZE_CLASSES
    from relight.native.runtime.memory import class_size
    from relight.native.runtime.table_layout import TableData, Workspace

    def word_at(address):
        return ctypes.c_int64.from_address(address).value

    def chain(address, offset):
        while address:
            yield address
            address = word_at(address + offset)

    def offset_of(struct, name):
        return layout_of(struct).fields[name].offset

    # A table frees its arenas through a finalizer, which is the one record of all that are alive.
    held = (each.peek() for each in [*weakref.finalize._registry])
    for table in (each[0] for each in held if each and isinstance(each[0], Table)):
        first = read_field(table.address, TableData, "workspaces")
        for work in chain(first, offset_of(Workspace, "next")):
            if size := read_field(work, Workspace, "arena_bytes"):
                ctypes.memset(read_field(work, Workspace, "arena"), _POISON, size + 64)
    for call in chain(read_field(CALLS.ctypes.data, Calls, "idle"), offset_of(Call, "following")):
        for size_class in range(SIZE_CLASSES):
            for piece in chain(word_at(call + offset_of(Call, "spare") + 8 * size_class), 0):
                ctypes.memset(piece + 8, _POISON, class_size.source(size_class) - 8)


@contextlib.contextmanager
def poisoned_memory():
    """Fills the next outputs and arenas with a byte that shows wherever nothing overwrites it."""

    def empty(*args, make=np.empty, **options):
        array = make(*args, **options)
        array.ravel("K").view(np.uint8).fill(_POISON)
        return array

    _poison_kept_memory()
    if _mallopt:
        _mallopt(_M_PERTURB, _POISON ^ 0xFF)
    try:
        with mock.patch.object(np, "empty", empty):
            yield
    finally:
        if _mallopt:
            _mallopt(_M_PERTURB, 0)


def finished_loops(module):
    loops = module._relight_model.engine.family.loops.values()
    return sum(bool(loop.dispatcher and loop.dispatcher.entries) for loop in loops)
