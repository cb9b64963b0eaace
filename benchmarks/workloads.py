"""The work that is timed. Every runtime takes NumPy arrays and gives NumPy arrays."""

from __future__ import annotations

import importlib.metadata
import itertools
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Step = Callable[[np.ndarray], np.ndarray]


def _stateless_onnx(session: Any) -> Step:
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]


@dataclass(frozen=True)
class Workload:
    title: str
    # Writes the archive and the ONNX file to the two paths.
    prepare: Callable[[Path, Path], None]
    shape: tuple[int, ...]
    extra_args: tuple[Any, ...] = ()
    onnx_step: Callable[[Any], Step] = _stateless_onnx

    def inputs(self) -> list[np.ndarray]:
        """The same in every process, and all different, so that no answer can be remembered."""
        values = np.random.default_rng(0).normal(0, 0.3, (64, *self.shape))
        return list(values.astype(np.float32))


def _prepare_silero(archive: Path, onnx: Path) -> None:
    # Importing the package would import torch.
    package = importlib.metadata.distribution("silero-vad")
    shutil.copy(str(package.locate_file("silero_vad/data/silero_vad.jit")), archive)
    shutil.copy(str(package.locate_file("silero_vad/data/silero_vad.onnx")), onnx)


def _silero_onnx(session: Any) -> Step:
    """The ONNX model leaves its caller to carry the state and the last 64 samples."""
    window = np.zeros((1, 576), np.float32)
    feed = {"input": window, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}

    def step(chunk: np.ndarray) -> np.ndarray:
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
        "Silero VAD, 512 samples at 16 kHz", _prepare_silero, (1, 512), (16000,), _silero_onnx
    ),
    "policy": Workload("48-512-256-128-12 ELU network, batch 1", _prepare_policy, (1, 48)),
}
