"""The programs, each with a maker of arguments. Sizes, numbers and texts all change."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.worker import Args
from benchmarks.workloads import signal, words

Rng = np.random.Generator


class Program(NamedTuple):
    make_args: Callable[[Rng], Args]
    # The `module.name` in this package that makes the model. The corpus's have archives already.
    maker: str = ""
    needs_gradients: bool = False
    has_state: bool = False
    # Then `maker` is the program itself, which TorchScript cannot compile.
    is_source: bool = False
    package: str = "torch"


def _int(rng: Rng, least: int, most: int) -> int:
    return int(rng.integers(least, most + 1))


def _seed(rng: Rng) -> int:
    return _int(rng, 0, 2**31)


def _rows(rng: Rng, least: int, most: int, *shape: int) -> np.ndarray:
    return signal(rng, _int(rng, least, most), *shape, deviation=1)


def _image(rng: Rng, batch: int) -> np.ndarray:
    return signal(rng, batch, 3, _int(rng, 24, 50), _int(rng, 24, 50), deviation=1)


def _atoms_in_box(rng: Rng) -> Args:
    side = rng.uniform(10, 14)
    return rng.uniform(0, side, (_int(rng, 50, 100), 3)).astype("f"), np.full(3, side, "f")


# The ranges span those of each archive's recorded calls.
CORPUS = {
    "beam-search": Program(lambda rng: (rng.integers(3, 60, _int(rng, 2, 9)), _int(rng, 1, 8))),
    "denoiser": Program(lambda rng: (_rows(rng, 1024, 3000),)),
    "detector": Program(lambda rng: (_rows(rng, 1, 800, 15), rng.uniform(0.6, 0.9))),
    "experts": Program(lambda rng: (_rows(rng, 1, 32, 48),)),
    "greedy-decoding": Program(
        lambda rng: (rng.integers(1, 60, _int(rng, 1, 12)), _int(rng, 0, 60))
    ),
    "halves": Program(lambda rng: (_image(rng, _int(rng, 1, 2)).astype(np.float16),)),
    "newton-solver": Program(
        lambda rng: (
            _rows(rng, 1, 8, 6).astype("d") * rng.uniform(0, 30),
            10 ** rng.uniform(-10, -8),
        )
    ),
    "noise-synth": Program(lambda rng: (abs(_rows(rng, 4, 12)), _seed(rng)), has_state=True),
    "pair-potential": Program(_atoms_in_box, needs_gradients=True),
    "prefix-search": Program(lambda rng: (_rows(rng, 0, 60, 28) * 3,)),
    "segmenter": Program(lambda rng: (_image(rng, 1),)),
    "text-classifier": Program(lambda rng: (" ".join(words(rng, _int(rng, 1, 60), 10)).title(),)),
    "voxels": Program(lambda rng: (_rows(rng, 5, 600, 3),)),
}


def _prompt(rng: Rng) -> Args:
    tokens = rng.integers(3, 200, _int(rng, 1, 10)).tolist()
    return tokens, rng.uniform(0.7, 0.95), rng.uniform(1.1, 1.5), _seed(rng)


def _sentences(rng: Rng) -> Args:
    lengths = rng.integers(1, 41, _int(rng, 1, 4))
    return signal(rng, len(lengths), lengths.max(), 32, deviation=1), lengths


def _initial_values(rng: Rng) -> Args:
    return _rows(rng, 1, 8, 4).astype("d"), rng.uniform(1, 4), 10 ** rng.uniform(-5, -3)


def _clusters(rng: Rng) -> Args:
    k, points = _int(rng, 2, 8), _rows(rng, 50, 400, 4)
    return points + signal(rng, k, 4, deviation=3)[rng.integers(k, size=len(points))], k


def _plane(rng: Rng) -> Args:
    points = _rows(rng, 100, 500, 3)
    inliers = points[: int(len(points) * rng.uniform(0.5, 0.8))]
    inliers[:, 2] = inliers[:, :2] @ signal(rng, 2) + signal(rng, len(inliers), deviation=0.01)
    return points, rng.uniform(0.03, 0.06), _seed(rng)


def _boxes_around(rng: Rng, centres: np.ndarray) -> np.ndarray:
    corners = np.hstack([centres - 30, centres + 30])
    return (corners + rng.normal(0, 5, corners.shape)).astype("f")


def _detections(rng: Rng) -> Args:
    boxes = _boxes_around(rng, rng.uniform(0, 600, (_int(rng, 1, 20), 2)).repeat(8, 0))
    return boxes, rng.random(len(boxes), "f"), rng.uniform(0.3, 0.7)


def _sightings(rng: Rng) -> Args:
    """Some of 20 objects, so that tracks begin and end."""
    seen = rng.permutation(20)[: _int(rng, 5, 18)]
    return (_boxes_around(rng, np.stack([seen % 5, seen // 5], 1) * 90.0),)


def _graphs(rng: Rng) -> Args:
    size, count = _int(rng, 10, 30), _int(rng, 1, 4)
    edges = np.hstack([rng.integers(size, size=(2, 4 * size)) + n * size for n in range(count)])
    return signal(rng, size * count, 16, deviation=1), edges, np.arange(count).repeat(size)


OWN = {
    "nucleus-sampling": Program(_prompt, "decoding.NucleusSampling"),
    "viterbi": Program(_sentences, "decoding.Viterbi"),
    "ctc-words": Program(lambda rng: (_rows(rng, 20, 200, 16),), "decoding.CtcWords"),
    "early-exit": Program(
        lambda rng: (_rows(rng, 1, 16, 48), rng.uniform(0.5, 1.2)), "decoding.EarlyExit"
    ),
    "adaptive-ode": Program(_initial_values, "numerics.AdaptiveOde"),
    "k-means": Program(_clusters, "numerics.KMeans"),
    "langevin": Program(
        lambda rng: (_rows(rng, 1, 6, 8), _int(rng, 5, 30), rng.uniform(0.1, 0.4), _seed(rng)),
        "numerics.Langevin",
        needs_gradients=True,
    ),
    "ransac": Program(_plane, "numerics.Ransac"),
    "barrier-descent": Program(
        lambda rng: (_rows(rng, 4, 40).astype("d"), rng.uniform(0.5, 2)),
        "numerics.barrier_descent",
        is_source=True,
    ),
    "soft-nms": Program(_detections, "perception.SoftNms"),
    "tracker": Program(_sightings, "perception.Tracker", has_state=True),
    "graph-network": Program(_graphs, "perception.GraphNetwork"),
    "echo": Program(
        lambda rng: (signal(rng, 2, _int(rng, 32, 512)), _int(rng, 64, 2000), rng.uniform(0, 0.8)),
        "perception.Echo",
        has_state=True,
    ),
}


def _utterance(rng: Rng) -> Args:
    frames = _rows(rng, 40, 120, 80)
    return frames, np.array(len(frames)), _int(rng, 2, 5)


def _molecule(rng: Rng) -> Args:
    """Atoms shaken about a lattice."""
    count = _int(rng, 8, 36)
    positions = 1.5 * np.indices((4, 3, 3)).reshape(3, -1).T[:count] + signal(rng, count, 3) / 2
    species = rng.choice([1, 6, 7, 8], (1, count), p=[0.5, 0.3, 0.1, 0.1])
    return species, positions[None].astype("f", order="C")


PUBLISHED = {
    "rnnt-search": Program(_utterance, "published.rnnt_search", package="torchaudio"),
    "torchani": Program(_molecule, "published.torchani", needs_gradients=True, package="torchani"),
    "llama": Program(
        lambda rng: (rng.integers(3, 1000, (1, _int(rng, 2, 24))), _int(rng, 8, 32)),
        "published.llama",
        package="transformers",
    ),
}

PROGRAMS = CORPUS | OWN | PUBLISHED
