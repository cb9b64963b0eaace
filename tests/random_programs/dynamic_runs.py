"""Runs a `DynamicModule` in PyTorch and in relight, and compares all that a caller could see."""

import contextlib
import contextvars
import copy
import functools
import importlib.util
import io
import itertools
import random
import sys
from unittest import mock

import numpy as np
import torch
from random_programs.dynamic_modules import DynamicModule
from support.against_cpython import builtin_class
from support.engines import finish_compiling, load, poisoned_memory, saved
from support.host_programs import collecting_always
from support.values import mapped

import relight
from relight.interpreter.engine import PythonEngine
from relight.interpreter.gradient_use import gradient_use
from relight.interpreter.tracking import run_tracked
from relight.native.dispatch.dispatcher import Dispatcher, Role
from relight.native.entry_protocol import MISS
from relight.native.host.program import has_native_code
from relight.passes.outlining.outliner import Outliner
from relight.passes.outlining.preparation import NoOutlineError
from relight.values.objects import Object

ROUTES = ("archive", "module", "archive", "function")
_GENEROUS = relight.Limits(seconds=600, memory=1 << 30)
_NUMBERS = itertools.count()


def imported(source, folder):
    """TorchScript finds the text of a class only through its module's file."""
    name = f"dynamic_module_{next(_NUMBERS)}"
    (path := folder / f"{name}.py").write_text(source)
    spec = importlib.util.spec_from_file_location(name, path)
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _seen(value, places):
    """Each tensor as its elements, and a number for the place in memory of each."""
    if isinstance(value, (np.ndarray, torch.Tensor)):
        array = value if isinstance(value, np.ndarray) else value.detach().numpy()
        start = array.ctypes.data
        offsets = (sum(map(int.__mul__, index, array.strides)) for index in np.ndindex(array.shape))
        numbers = [places.setdefault(start + offset, len(places)) for offset in offsets]
        return array.dtype.name, array.shape, array.ravel().tolist(), numbers
    if isinstance(value, dict):
        return [(key, _seen(item, places)) for key, item in value.items()]
    if isinstance(value, (list, tuple)) or type(value).__name__ == "ScriptList":
        return [_seen(item, places) for item in value]
    return type(value).__name__, value


def _copied(module):
    """A copy acts as its original would. PyTorch's would part a parameter from its views."""
    memo = {}
    if isinstance(module, torch.nn.Module) and not isinstance(module, torch.jit.ScriptModule):
        for each in module.parameters():
            memo[id(each)] = torch.nn.Parameter(copy.deepcopy(each.data, memo), each.requires_grad)
    return copy.deepcopy(module, memo)


def _calls(program, module, convert, count, around=contextlib.nullcontext):
    """For each call, its error if any, and what can then be seen of it and of the one before."""
    earlier, modules = None, [module]
    for call in range(count):
        if program.is_copied and call == count // 2:
            modules.append(_copied(module))
        module = modules[call % len(modules)]
        args, result, error = program.arguments(call, convert), None, None
        program.disturb(module, call, convert)
        # Only a scripted function changes the very lists and dicts that it is given.
        given = mapped(args, lambda leaf: leaf) if not program.is_function else args
        with around():
            try:
                result = module(*given)
            except Exception as raised:
                error = builtin_class(raised), str(raised)
        # To look at a weight may make it state, so some programs wait for their last calls.
        state = program.state(module) if program.is_watched or call >= count - 2 else None
        parts = {"result": result, "arguments": args, "state": state}
        places = {}
        yield (
            error,
            {name: _seen(part, places) for name, part in parts.items()}
            | {"earlier": _seen(earlier, places)},
        )
        earlier = result, args


_NATIVE = {}


def _is_native(node):
    """A rough answer, but a quick one. It may change where a node runs, and never what it does."""
    key = node.kind, *(str(each.type) for each in node.inputs)
    if key not in _NATIVE:
        _NATIVE[key] = has_native_code(node)
    return _NATIVE[key]


@contextlib.contextmanager
def _outlined_in_python(rng):
    """Has the Python engine run host graphs and their regions, which costs no LLVM time.

    Regions are outlined again at random, as if the recorder had refused one of their nodes.
    """
    regions, runners = {}, {}

    def runner(function, values, depth):
        is_method = bool(values) and isinstance(values[0], Object) and values[0].type.is_module
        use = gradient_use(function, values[0] if is_method else None)
        nodes = [*function.graph.walk()]
        culprit = rng.choice(nodes).span if nodes and rng.random() < 0.5 else None
        if depth == 0 or (depth < 3 and rng.random() < 0.5):
            with contextlib.suppress(NoOutlineError):
                outline = Outliner(function, values, is_method, _is_native, bool(use)).outline(
                    culprit
                )
                regions.update({each.function: depth + 1 for each in outline.regions})
                return python.compiled(outline.host)
        compiled = python.compiled(function)
        if use is None:
            return compiled
        return lambda *values: contextvars.copy_context().run(
            run_tracked, use, compiled, values[:is_method], values[is_method:]
        )

    def call(function, *values):
        if function not in runners:
            runners[function] = runner(function, values, regions.get(function, 0))
        return runners[function](*values)

    def link(function, in_loop):
        is_region = function in regions
        return functools.partial(call, function) if is_region else python.compiled(function)

    python = PythonEngine(link)
    with mock.patch.object(
        Dispatcher, "run", lambda self, _, args, *rest: call(self.function, *self._leading, *args)
    ):
        yield


@contextlib.contextmanager
def _regions_missing(rng):
    """Most regions get no plan, so that values keep crossing between host code and Python."""
    compile_and_call, is_left = Dispatcher.compile_and_call, functools.cache(lambda _: rng.random())

    def reluctantly(self, *args):
        if self._role is Role.REGION and is_left(self.function) < 0.85:
            return MISS
        return compile_and_call(self, *args)

    with mock.patch.object(Dispatcher, "compile_and_call", reluctantly), collecting_always():
        yield


@contextlib.contextmanager
def _soon_hot(rng):
    with mock.patch("relight.native.dispatch.heat._HOT_CALLS", 1):
        yield
        finish_compiling()


@contextlib.contextmanager
def _sometimes_waiting(rng):
    yield
    if rng.random() < 0.15:
        finish_compiling()


# By mode: the engine, the number of calls, and what holds during them all.
MODES = {
    "outlined": ("python", 6, _outlined_in_python),
    "missing": ("native", 12, _regions_missing),
    "native": ("native", 8, lambda rng: collecting_always()),
    "auto": ("auto", 40, _soon_hot),
}


def check(seed, mode, folder, route=None):
    """Values come from PyTorch. An error's wording and call stack are the Python engine's."""
    route = route or ROUTES[seed // 2 % len(ROUTES)]
    program, rng = DynamicModule(seed, route != "archive", route == "function"), random.Random(seed)
    print(f"# Seed {seed}, as {route}", program.source, sep="\n")
    engine, count, during = MODES[mode]
    defined = imported(program.source, folder)
    if route == "archive":
        try:
            archive = saved(defined.Model())
            theirs = torch.jit.load(io.BytesIO(archive))
        except RuntimeError:
            # TorchScript rejects a few of these programs, or cannot load them again.
            return check(seed, mode, folder, "module")
        make = functools.partial(load, archive, limits=_GENEROUS if seed % 5 == 0 else None)
    else:
        new = defined.Model if route == "module" else lambda: defined.forward
        theirs, make = new(), lambda engine: relight.script(new(), engine=engine)
    convert = np.asarray if route == "archive" and seed % 2 else torch.from_numpy
    with torch.jit.optimized_execution(False):
        expected = [*_calls(program, theirs, torch.from_numpy, count)]
    if route == "archive" and any(error and "but got None" in error[1] for error, _ in expected):
        # TorchScript has lost a variable, which no path of these programs leaves unassigned.
        return check(seed, mode, folder, "module")
    plain = [*_calls(program, make("python"), convert, count)]
    around = {"outlined": contextlib.nullcontext, "auto": lambda: _sometimes_waiting(rng)}
    with during(rng):
        ours = [*_calls(program, make(engine), convert, count, around.get(mode, poisoned_memory))]
    for call, ((error, seen), (plain_error, plain_seen), (wanted_error, wanted)) in enumerate(
        zip(ours, plain, expected)
    ):
        where = f"call {call} of {program.arguments(call, np.asarray)}"
        assert bool(plain_error) == bool(wanted_error), (where, plain_error, wanted_error)
        if wanted_error and route != "archive":
            assert plain_error[0] is wanted_error[0], (where, plain_error, wanted_error)
        assert error == plain_error, (where, error, plain_error)
        for name in wanted:
            assert plain_seen[name] == wanted[name], (
                "plain",
                name,
                where,
                plain_seen[name],
                wanted[name],
            )
            assert seen[name] == wanted[name], (mode, name, where, seen[name], wanted[name])
