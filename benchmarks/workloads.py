"""The work that is timed. Every runtime takes and gives NumPy arrays or plain Python values."""

from __future__ import annotations

import importlib.metadata
import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import programs
from benchmarks.goals import Speedup
from benchmarks.worker import (
    BEST_OF_ONNX,
    CPYTHON,
    NUMBA,
    ONNX_RUNTIME,
    TORCHSCRIPT,
    Args,
    Call,
    Step,
    Task,
    in_new_process,
)

Prepare = Callable[[Path, Path], None]


def stateless_onnx(session: Any) -> Step:
    names = [each.name for each in session.get_inputs()]
    if len(names) == 1:
        return lambda x, name=names[0]: session.run(None, {name: x})[0]
    return lambda *args: session.run(None, dict(zip(names, args)))[0]


@dataclass(frozen=True)
class Workload:
    title: str
    # Writes the archive, and the ONNX file if there is one, to the two paths.
    prepare: Prepare
    make_args: Callable[[np.random.Generator], Args]
    goal: Speedup | None = None
    # How many sets of arguments take turns. They differ, so that no answer can be remembered.
    variety: int = 4
    thread_counts: tuple[int, ...] = (1,)
    onnx_step: Callable[[Any], Step] | None = stateless_onnx
    # For work with no tensors, whose source `source_rival` runs in place of ONNX Runtime.
    function: Step | None = None
    source_rival: str = NUMBA


def archive_of(folder: Path, name: str) -> Path:
    return folder / f"{name}.pt"


def prepare(folder: Path, name: str, write: Prepare | None = None) -> Path:
    """Makes the workload's files, unless an earlier run left them there. Gives its archive.

    `write` is for work that is not in `WORKLOADS`, and must be picklable.
    """
    archive = archive_of(folder, name)
    if not archive.exists():
        in_new_process(_write, name, archive, write)
    return archive


def _write(name: str, archive: Path, write: Prepare | None) -> None:
    warnings.simplefilter("ignore")
    # The archive gets its name last, and so stands for both files being whole.
    partial = archive.with_suffix(".partial")
    (write or WORKLOADS[name].prepare)(partial, archive.with_suffix(".onnx"))
    partial.replace(archive)


def task(folder: Path, name: str) -> Task:
    work, rng = WORKLOADS[name], np.random.default_rng(0)
    calls = [Call(work.make_args(rng)) for _ in range(work.variety)]
    return Task(archive_of(folder, name), calls, onnx_step=work.onnx_step, function=work.function)


def signal(rng: np.random.Generator, *shape: int, deviation: float = 0.3) -> np.ndarray:
    return rng.normal(0, deviation, shape).astype(np.float32)


def images(rng: np.random.Generator, count: int = 1) -> Args:
    return (signal(rng, count, 3, 224, 224, deviation=1),)


def tokens(rng: np.random.Generator, length: int) -> Args:
    return rng.integers(1000, 30000, (1, length)), np.ones((1, length), np.int64)


def _boxes(rng: np.random.Generator) -> Args:
    """As from a detector: 300 boxes around 30 objects."""
    objects = np.hstack([rng.uniform(0, 600, (30, 2)), rng.uniform(40, 160, (30, 2))])
    centres, sizes = np.hsplit(objects.repeat(10, 0) + rng.normal(0, 10, (300, 4)), 2)
    boxes = np.hstack([centres - abs(sizes) / 2, centres + abs(sizes) / 2])
    return boxes.astype(np.float32), (rng.permutation(300) / 300).astype(np.float32), 0.5


def _network(name: str) -> Prepare:
    def write(archive: Path, onnx: Path) -> None:
        import torch

        from benchmarks import networks

        torch.manual_seed(0)
        with torch.no_grad():
            getattr(networks, name)(archive, onnx)

    return write


def _scalar(title: str, function: Step, make_args: Callable[..., Args]) -> Workload:
    def write(archive: Path, onnx: Path) -> None:
        import torch

        torch.jit.script(function).save(str(archive))

    return Workload(title, write, make_args, onnx_step=None, function=function)


def _on_text(title: str, function: Step, make_args: Callable[..., Args]) -> Workload:
    work = _scalar(title, function, make_args)
    return replace(work, goal=Speedup(1, CPYTHON), source_rival=CPYTHON)


def words(rng: np.random.Generator, count: int, most_letters: int) -> list[str]:
    """Some letters and some words are much more common than others, as in a language."""
    letters = list("etaoinshrdlucmfwypvbgkqjxz")
    odds = 1 / np.arange(1, 27)
    lengths = rng.integers(1, most_letters + 1, count)
    return ["".join(rng.choice(letters, length, p=odds / odds.sum())) for length in lengths]


def _text_and_vocabulary(rng: np.random.Generator) -> Args:
    pieces = [mark + piece for piece in words(rng, 400, 4) for mark in ("", "##")]
    return " ".join(words(rng, 2000, 10)), {piece: n + 1 for n, piece in enumerate(pieces)}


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


WORKLOADS = {
    "silero": Workload(
        "Silero VAD, 512 samples at 16 kHz",
        _prepare_silero,
        lambda rng: (signal(rng, 1, 512), 16000),
        Speedup(3, BEST_OF_ONNX),
        variety=64,
        onnx_step=_silero_onnx,
    ),
    "policy": Workload(
        "48-512-256-128-12 ELU network, batch 1",
        _network("policy"),
        lambda rng: (signal(rng, 1, 48),),
        Speedup(3, BEST_OF_ONNX),
        variety=64,
    ),
    "lstm": Workload(
        "LSTM cell with layer norm, width 128, 100 steps",
        _network("lstm"),
        lambda rng: (signal(rng, 100, 1, 128),),
        Speedup(2.5, ONNX_RUNTIME),
    ),
    "chain": Workload(
        "15 pointwise operators over 1024 x 1024",
        _network("chain"),
        lambda rng: tuple(signal(rng, 1024, 1024, deviation=1) for _ in range(2)),
        Speedup(8, TORCHSCRIPT),
        variety=2,
    ),
    "nms": Workload(
        "Non-maximum suppression of 300 boxes",
        _network("nms"),
        _boxes,
        Speedup(1, TORCHSCRIPT),
        variety=8,
        onnx_step=None,
    ),
    "minilm": Workload(
        "MiniLM-L6, 128 tokens",
        _network("minilm"),
        lambda rng: tokens(rng, 128),
        Speedup(1.15, BEST_OF_ONNX),
        variety=2,
        thread_counts=(1, 2),
    ),
    "resnet": Workload(
        "ResNet-50, batch 1",
        _network("resnet"),
        images,
        Speedup(1.15, BEST_OF_ONNX),
        variety=2,
        thread_counts=(1, 2),
    ),
    "mobilenet": Workload(
        "MobileNetV2, batch 1",
        _network("mobilenet"),
        images,
        Speedup(1.15, BEST_OF_ONNX),
        thread_counts=(1, 2),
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
    "word-pieces": _on_text(
        "Word pieces of 2,000 words, by longest match", programs.word_pieces, _text_and_vocabulary
    ),
    "byte-pairs": _on_text(
        "20 byte-pair merges over 500 words",
        programs.byte_pair_merges,
        lambda rng: (" ".join(words(rng, 500, 10)), 20),
    ),
}
