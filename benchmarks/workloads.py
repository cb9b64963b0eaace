"""The work that is timed. Every runtime takes and gives NumPy arrays or plain Python values."""

from __future__ import annotations

import importlib.metadata
import itertools
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import programs

Args = tuple[Any, ...]
Step = Callable[..., Any]


def _stateless_onnx(session: Any) -> Step:
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


@dataclass(frozen=True)
class Workload:
    title: str
    # Writes the archive, and the ONNX file if there is one, to the two paths.
    prepare: Callable[[Path, Path], None]
    make_args: Callable[[np.random.Generator], Args]
    onnx_step: Callable[[Any], Step] = _stateless_onnx
    # For scalar work, which Numba runs in place of ONNX Runtime.
    function: Step | None = None

    def inputs(self) -> list[Args]:
        """The same in every process, and all different, so that no answer can be remembered."""
        rng = np.random.default_rng(0)
        return [self.make_args(rng) for _ in range(4 if self.function else 64)]


def _signal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.normal(0, 0.3, shape).astype(np.float32)


def _scalar(title: str, function: Step, make_args: Callable[..., Args]) -> Workload:
    def prepare(archive: Path, onnx: Path) -> None:
        import torch

        torch.jit.script(function).save(str(archive))

    return Workload(title, prepare, make_args, function=function)


def _prepare_silero(archive: Path, onnx: Path) -> None:
    # Importing the package would import torch.
    package = importlib.metadata.distribution("silero-vad")
    shutil.copy(str(package.locate_file("silero_vad/data/silero_vad.jit")), archive)
    shutil.copy(str(package.locate_file("silero_vad/data/silero_vad.onnx")), onnx)


def _silero_onnx(session: Any) -> Step:
    """The ONNX model leaves its caller to carry the state and the last 64 samples."""
    window = np.zeros((1, 576), np.float32)
    feed = {"input": window, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}

    def step(chunk: np.ndarray, rate: int) -> np.ndarray:
        window[:, :64] = window[:, -64:]
        window[:, 64:] = chunk
        speech, feed["state"] = session.run(None, feed)
        return speech

    return step


def _prepare_policy(archive: Path, onnx: Path) -> None:
    import torch
    from torch import nn

    torch.manual_seed(0)
    widths, layers = (48, 512, 256, 128, 12), []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ELU()]
    network = nn.Sequential(*layers[:-1]).eval()
    torch.jit.script(network).save(str(archive))
    torch.onnx.export(network, (torch.zeros(1, widths[0]),), str(onnx), dynamo=False)


WORKLOADS = {
    "silero": Workload(
        "Silero VAD, 512 samples at 16 kHz",
        _prepare_silero,
        lambda rng: (_signal(rng, 1, 512), 16000),
        _silero_onnx,
    ),
    "policy": Workload(
        "48-512-256-128-12 ELU network, batch 1",
        _prepare_policy,
        lambda rng: (_signal(rng, 1, 48),),
    ),
    "edit-distance": _scalar(
        "Edit distance over two lists of 300 ints",
        programs.edit_distance,
        lambda rng: tuple(rng.integers(0, 4, (2, 300)).tolist()),
    ),
    "n-body": _scalar(
        "1,000 steps of 4 bodies over float lists",
        programs.n_body,
        lambda rng: (rng.normal(size=12).tolist(), rng.uniform(0.5, 2, 4).tolist()),
    ),
}
