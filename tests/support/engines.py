"""Loads a program onto an engine, and watches how the engine runs it."""

import contextlib
import io
import re
import threading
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


def poisoned_memory():
    """Fills each new output and arena with a byte that shows wherever nothing overwrites it."""

    def empty(*args, make=np.empty, **options):
        array = make(*args, **options)
        array.ravel("K").view(np.uint8).fill(0x7E)
        return array

    return mock.patch.object(np, "empty", empty)


def finished_loops(module):
    return sum(bool(site.units) for site in module._relight_model.engine._loop_sites.values())
