"""The runtimes. Each has a process of its own, which times a task whenever it is asked to."""

from __future__ import annotations

import copy
import functools
import importlib.util
import multiprocessing
import os
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from benchmarks.sessions import OpenVinoSession, onnx_runtime_session

T = TypeVar("T")
Args = tuple[Any, ...]
Step = Callable[..., Any]

RELIGHT, FROM_SOURCE, NUMBA = "relight", "relight from source", "Numba"
ONNX_RUNTIME, TORCHSCRIPT, CPYTHON = "ONNX Runtime", "TorchScript", "CPython"
PYTHON_ENGINE, EAGER = "relight's Python engine", "eager PyTorch"
OPENVINO = "OpenVINO"
BEST_OF_ONNX = f"the better of {OPENVINO} and {ONNX_RUNTIME}"
TORCH_VARIANTS = ("torch.jit plain", "torch.jit frozen", "torch.jit optimize_for_inference")
REFERENCE, _FROZEN, _OPTIMIZED = TORCH_VARIANTS

# The peers that a run can do without.
_PEER_MODULES = {ONNX_RUNTIME: "onnxruntime", OPENVINO: "openvino", NUMBA: "numba"}

# Enough for TorchScript's profiling executor to settle.
WARMUP_PASSES = 4


class Call(NamedTuple):
    args: Args
    method: str = "forward"


class Task(NamedTuple):
    """Calls to make in order, over and over. Each process makes its own, which saves pickling."""

    archive: Path
    calls: Sequence[Call]
    needs_gradients: bool = False
    # Makes a step of the session for the ONNX file beside the archive.
    onnx_step: Callable[[Any], Step] | None = None
    function: Step | None = None
    # Lets relight and OpenVINO compute a float32 model's products in bfloat16.
    allows_bfloat16: bool = False


def installed(runtimes: Sequence[str]) -> list[str]:
    """Leaves out the peers that cannot be imported, with a line for each."""
    peers = [each for each in runtimes if each in _PEER_MODULES]
    missing = [each for each in peers if not importlib.util.find_spec(_PEER_MODULES[each])]
    for peer in missing:
        print(f"\n{peer} is not installed, and is skipped", flush=True)
    return [each for each in runtimes if each not in missing]


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_new_process(function: Callable[..., T], *args: Any) -> T:
    with new_process() as process:
        return process.submit(function, *args).result()


def seconds_of_other_threads() -> float:
    return time.process_time() - time.thread_time()


def wait_until_idle() -> None:
    """Returns once this process's other threads, such as a compiler's, have stopped working."""
    while True:
        start = seconds_of_other_threads()
        time.sleep(0.1)
        if seconds_of_other_threads() - start < 0.002:
            return


def _method(model: Any, name: str) -> Step:
    return model if name == "forward" else functools.reduce(getattr, name.split("."), model)


def _relight(task: Task, threads: int, engine: str = "auto") -> Callable[[str], Step]:
    import relight

    relight.set_num_threads(threads)
    options = {"precision": "bfloat16"} if task.allows_bfloat16 else {}
    return functools.partial(_method, relight.load(task.archive, engine=engine, **options).eval())


def _relight_from_source(task: Task, threads: int) -> Callable[[str], Step]:
    import relight

    relight.set_num_threads(threads)
    return functools.partial(_method, relight.script(task.function, engine="auto"))


def _mapper(class_: type, convert: Step) -> Step:
    def mapped(value: Any) -> Any:
        if isinstance(value, class_):
            return convert(value)
        if isinstance(value, dict):
            return {key: mapped(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            items = list(map(mapped, value))
            return items if isinstance(value, list) else tuple(items)
        return value

    return mapped


def _torch(variant: str, task: Task, threads: int) -> Callable[[str], Step]:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(task.needs_gradients)
    model = task.function if variant == EAGER else torch.jit.load(task.archive, "cpu").eval()
    others = sorted({call.method for call in task.calls} - {"forward"})
    if variant == _FROZEN:
        model = torch.jit.freeze(model, others)
    elif variant == _OPTIMIZED:
        model = torch.jit.optimize_for_inference(model, others)
    if task.function and variant != EAGER:
        return functools.partial(_method, model)
    inward = _mapper(np.ndarray, torch.from_numpy)
    outward = _mapper(torch.Tensor, lambda x: (x.detach() if x.requires_grad else x).numpy())

    def step(name: str) -> Step:
        method = _method(model, name)
        return lambda *args: outward(method(*map(inward, args)))

    return step


def _onnx_runtime(task: Task, threads: int) -> Callable[[str], Step]:
    session = onnx_runtime_session(task.archive.with_suffix(".onnx"), threads)
    return functools.partial(_method, task.onnx_step(session))


def _openvino(task: Task, threads: int) -> Callable[[str], Step]:
    precision = "bf16" if task.allows_bfloat16 else "f32"
    session = OpenVinoSession(task.archive.with_suffix(".onnx"), threads, precision)
    return functools.partial(_method, task.onnx_step(session))


def _numba(task: Task, threads: int) -> Callable[[str], Step]:
    import numba

    return functools.partial(_method, numba.njit(task.function))


_RUNTIMES: dict[str, Callable[[Task, int], Callable[[str], Step]]] = {
    RELIGHT: _relight,
    PYTHON_ENGINE: functools.partial(_relight, engine="python"),
    FROM_SOURCE: _relight_from_source,
    ONNX_RUNTIME: _onnx_runtime,
    OPENVINO: _openvino,
    NUMBA: _numba,
    CPYTHON: lambda task, threads: functools.partial(_method, task.function),
    **{variant: functools.partial(_torch, variant) for variant in (*TORCH_VARIANTS, EAGER)},
}


def load(runtime: str, task: Task, threads: int) -> list[tuple[Step, Args]]:
    """What to call for each of the task's calls. From here on, this process prints nothing."""
    warnings.simplefilter("ignore")
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    method = _RUNTIMES[runtime](task, threads)
    # Numba's best case: lists would cost it a conversion on every call.
    convert = np.array if runtime == NUMBA else lambda arg: arg
    return [(method(call.method), tuple(map(convert, call.args))) for call in task.calls]


_steps: list[tuple[Step, Args]] = []


def begin(runtime: str, make_task: Callable[[], Task], threads: int) -> list[Any]:
    """Warms up for `take_turn`. Gives answers that come from the same code as the timed calls."""
    _steps[:] = load(runtime, make_task(), threads)
    for number in range(WARMUP_PASSES):
        answers = []
        for step, args in _steps:
            # State may take a pass to settle.
            if runtime in (RELIGHT, FROM_SOURCE) and number < 2:
                step.warmup(*args)
            # An answer may be a view of state that the next call changes.
            answers.append(copy.deepcopy(step(*args)))
    return answers


def take_turn(seconds: float) -> float:
    """The seconds per call."""
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        for step, args in _steps:
            step(*args)
        calls += len(_steps)
    return elapsed / calls
