"""Compiles a `DynamicModule` to a library, and compares its calls with PyTorch's."""

import copy
import io
import warnings

import numpy as np
import torch
from random_programs.dynamic_modules import DynamicModule
from random_programs.dynamic_runs import ROUTES, imported
from support.engines import load, saved
from support.values import mapped

import relight

CALLS = 12


def _plain(value):
    if isinstance(value, (np.ndarray, torch.Tensor)):
        array = value if isinstance(value, np.ndarray) else value.detach().numpy()
        return array.dtype.name, array.shape, array.ravel().tolist()
    if isinstance(value, dict):
        return [(key, _plain(item)) for key, item in value.items()]
    if isinstance(value, (list, tuple)) or type(value).__name__ == "ScriptList":
        return [*map(_plain, value)]
    return type(value).__name__, value


def _arguments(program, call, convert):
    """Each tensor has memory of its own, since a library refuses to write to one that overlaps."""
    given = program.arguments(call, np.asarray)
    return mapped(given, lambda x: convert(x.copy()) if isinstance(x, np.ndarray) else x)


def _outcome(module, args):
    """A library keeps a copy of an argument, so later calls do not show in it."""
    try:
        with torch.jit.optimized_execution(False):
            result = module(*mapped(args, lambda leaf: leaf))
    except Exception as error:
        return error, _plain(args)
    return None, _plain([result, args])


def check_library(seed, folder):
    """Gives how many calls the library refused, or None if it was not compiled.

    It may refuse a call only if its report has a limitation. It may never answer wrongly.
    """
    route = ROUTES[seed % len(ROUTES)]
    program = DynamicModule(seed, route != "archive", route == "function")
    print(f"# Seed {seed}, as {route}", program.source, sep="\n")
    defined = imported(program.source, folder)
    new = defined.Model if route != "function" else lambda: defined.forward
    model = None
    if route == "archive":
        try:
            archive = saved(new())
            torch.jit.load(io.BytesIO(archive))
            model, new = load(archive, "python"), lambda: torch.jit.load(io.BytesIO(archive))
        except RuntimeError:
            pass
    model = model or relight.script(new(), engine="python")
    examples, trial = [], new()
    for call in range(100, 130):
        attempt = copy.deepcopy(trial)
        if (
            len(examples) < 6
            and not _outcome(attempt, _arguments(program, call, torch.from_numpy))[0]
        ):
            examples.append(("forward", _arguments(program, call, np.asarray)))
            trial = attempt
    if not examples:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            report = relight.compile(model, folder / f"lib{seed}.so", examples)
    except relight.CompileError as refusal:
        print(refusal)
        return None
    print(report)
    library, theirs, refused = relight.load_library(report.files[0]), new(), 0
    for call in range(CALLS):
        error, seen = _outcome(library, _arguments(program, call, np.asarray))
        wanted_error, wanted = _outcome(theirs, _arguments(program, call, torch.from_numpy))
        where = f"call {call} of {program.arguments(call, np.asarray)}"
        is_fixed = isinstance(error, TypeError) and " must be " in str(error)
        if is_fixed or (isinstance(error, NotImplementedError) and not wanted_error):
            assert is_fixed or report.limitations, (where, str(error))
            refused += not is_fixed
        else:
            assert bool(error) == bool(wanted_error), (where, str(error), wanted_error)
            assert error or seen == wanted, (where, seen, wanted)
        if error:
            library.reset()
            theirs = new()
    return refused
