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

# Enough for TorchScript's profiling executor to settle, and for relight to find the calls hot.
_WARMUP_PASSES = 4


def paths(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.pt", folder / f"{name}.onnx"


def prepare(folder: Path, name: str) -> None:
    warnings.simplefilter("ignore")
    WORKLOADS[name].prepare(*paths(folder, name))


def _relight(work: Workload, archive: Path, onnx: Path, threads: int) -> Step:
    import relight

    relight.set_num_threads(threads)
    model, extra = relight.load(archive, engine="auto").eval(), work.extra_args
    return lambda x: model(x, *extra)


def _torch(optimiser: str, work: Workload, archive: Path, onnx: Path, threads: int) -> Step:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    model, extra = torch.jit.load(archive).eval(), work.extra_args
    if optimiser:
        model = getattr(torch.jit, optimiser)(model)
    return lambda x: model(torch.from_numpy(x), *extra).numpy()


def _onnx_runtime(work: Workload, archive: Path, onnx: Path, threads: int) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    return work.onnx_step(onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"]))


REFERENCE = "torch.jit plain"
RUNTIMES: dict[str, Callable[[Workload, Path, Path, int], Step]] = {
    "relight": _relight,
    "ONNX Runtime": _onnx_runtime,
    REFERENCE: functools.partial(_torch, ""),
    "torch.jit frozen": functools.partial(_torch, "freeze"),
    "torch.jit optimize_for_inference": functools.partial(_torch, "optimize_for_inference"),
}


def serve(connection: Connection, runtime: str, folder: Path, name: str, threads: int) -> None:
    """Sends its answers, then for each duration that it receives, its seconds per call."""
    warnings.simplefilter("ignore")
    work = WORKLOADS[name]
    inputs, step = work.inputs(), RUNTIMES[runtime](work, *paths(folder, name), threads)
    # The last of these answers come from the same code as the timed calls.
    connection.send(np.array([step(x) for x in inputs * _WARMUP_PASSES]))
    while duration := connection.recv():
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < duration:
            for x in inputs:
                step(x)
            calls += len(inputs)
        connection.send(elapsed / calls)
