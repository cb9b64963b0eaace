"""One runtime in a process of its own, which times a workload whenever it is asked to."""

from __future__ import annotations

import functools
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from benchmarks.workloads import WORKLOADS, Step, Workload

# Enough for TorchScript's profiling executor to settle.
_WARMUP_PASSES = 4


def paths(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.pt", folder / f"{name}.onnx"


def prepare(folder: Path, name: str) -> None:
    warnings.simplefilter("ignore")
    WORKLOADS[name].prepare(*paths(folder, name))


def _relight(work: Workload, archive: Path, onnx: Path, threads: int) -> Step:
    import relight

    relight.set_num_threads(threads)
    model = relight.load(archive, engine="auto").eval()
    model.warmup(*work.inputs()[0])
    return model


def _relight_source(work: Workload, archive: Path, onnx: Path, threads: int) -> Step:
    import relight

    script = relight.script(work.function, engine="auto")
    script.warmup(*work.inputs()[0])
    return script


def _torch(optimiser: str, work: Workload, archive: Path, onnx: Path, threads: int) -> Step:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model = torch.jit.load(archive).eval()
    if optimiser:
        model = getattr(torch.jit, optimiser)(model)
    return model if work.function else lambda x, *rest: model(torch.from_numpy(x), *rest).numpy()


def _onnx_runtime(work: Workload, archive: Path, onnx: Path, threads: int) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    return work.onnx_step(onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"]))


def _numba(work: Workload, archive: Path, onnx: Path, threads: int) -> Step:
    import numba

    return numba.njit(work.function)


REFERENCE = "torch.jit plain"
RUNTIMES: dict[str, Callable[[Workload, Path, Path, int], Step]] = {
    "relight": _relight,
    "relight from source": _relight_source,
    "ONNX Runtime": _onnx_runtime,
    "Numba": _numba,
    REFERENCE: functools.partial(_torch, ""),
    "torch.jit frozen": functools.partial(_torch, "freeze"),
    "torch.jit optimize_for_inference": functools.partial(_torch, "optimize_for_inference"),
}


def runtimes_for(name: str) -> list[str]:
    left_out = ["ONNX Runtime"] if WORKLOADS[name].function else ["Numba", "relight from source"]
    return [each for each in RUNTIMES if each not in left_out]


def serve(connection: Connection, runtime: str, folder: Path, name: str, threads: int) -> None:
    """Sends its answers, then for each duration that it receives, its seconds per call."""
    warnings.simplefilter("ignore")
    work = WORKLOADS[name]
    inputs, step = work.inputs(), RUNTIMES[runtime](work, *paths(folder, name), threads)
    if runtime == "Numba":
        # Its best case: lists would cost it a conversion on every call.
        inputs = [tuple(map(np.array, args)) for args in inputs]
    # The last of these answers come from the same code as the timed calls.
    connection.send(np.array([step(*args) for args in inputs * _WARMUP_PASSES]))
    while duration := connection.recv():
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < duration:
            for args in inputs:
                step(*args)
            calls += len(inputs)
        connection.send(elapsed / calls)
