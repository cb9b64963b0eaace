"""Convolution, normalisation, sampling and embedding layers against PyTorch, under both engines."""

import itertools

import numpy as np
import pytest
import torch
from support.against_torch import check, torch_call
from support.comparing import assert_same
from support.engines import ENGINES, load
from support.layers import channels_last, check_layer, check_rejected
from support.values import RNG, floats
from torch import nn
from torch.nn import functional as F

import relight

IMAGE = (2, 4, 5, 6)


def with_infinity():
    """Would spread as NaN if a kernel were padded with zeros."""
    values = floats(1, 2, 6)
    values[0, 0, 3] = np.inf
    return values


LAYERS = {
    "transposed": (
        lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1),
        *(IMAGE, (4, 3, 3, 3), (3,)),
    ),
    "transposed, grouped and dilated": (
        lambda x, w: F.conv_transpose2d(x, w, None, (4, 2), (2, 0), (3, 2), 2, (2, 3)),
        *(channels_last(*IMAGE), (4, 3, 5, 2)),
    ),
    "transposed, with gaps": (lambda x, w: F.conv_transpose1d(x, w, stride=5), (4, 6), (4, 1, 2)),
    "transposed infinity": (
        lambda x, w: F.conv_transpose1d(x, w, stride=2),
        with_infinity,
        (2, 2, 3),
    ),
    "transposed volume": (
        lambda x, w: F.conv_transpose3d(x, w, stride=(1, 2, 2)),
        *((1, 2, 3, 3, 4), (2, 3, 2, 2, 4)),
    ),
    "circular padding that cuts": (lambda x: F.pad(x, (2, -1, -2, 1), "circular"), IMAGE),
    "time first": (lambda x, w, b: torch.conv_tbc(x, w, b, 1), (7, 2, 3), (3, 3, 4), (4,)),
    "pixel shuffle": (lambda x: F.pixel_shuffle(x, 2), channels_last(2, 8, 3, 4)),
    "pixel unshuffle": (lambda x: F.pixel_unshuffle(x, 3), (2, 6, 9)),
    "channel shuffle": (lambda x: F.channel_shuffle(x, 2), (2, 6, 3, 3)),
    "unfold": (lambda x: F.unfold(x, (2, 3), (2, 1), 1, (1, 2)), IMAGE),
    "fold": (lambda x: F.fold(x, (5, 6), (2, 3), (2, 1), 1, (1, 2)), (2, 12, 15)),
    "affine grid": (lambda x: F.affine_grid(x, [2, 1, 1, 4], False), (2, 2, 3)),
    "affine volume": (lambda x: F.affine_grid(x, [2, 1, 3, 2, 4], True), (2, 3, 4)),
    "sampled volume": (
        lambda x, grid: F.grid_sample(x, grid, align_corners=False),
        *((2, 2, 3, 4, 5), (2, 2, 3, 2, 3)),
    ),
    "instance norm": (lambda x, w, b: F.instance_norm(x, weight=w, bias=b), IMAGE, (4,), (4,)),
    "batch norm over time": (
        lambda x: F.batch_norm(x, None, None, training=True),
        channels_last(2, 3, 8),
    ),
    "group norm": (lambda x, w: F.group_norm(x, 2, w), channels_last(*IMAGE), (4,)),
    "rms norm": (lambda x, w: F.rms_norm(x, [5, 6], w), IMAGE, (5, 6)),
    "layer statistics": (lambda x: torch.native_layer_norm(x, [6], None, None, 0.1), IMAGE),
    "group statistics": (lambda x: torch.native_group_norm(x, None, None, 2, 4, 30, 2, 0.1), IMAGE),
    "batch statistics": (
        lambda x, mean, var: torch.native_batch_norm(x, None, None, mean, var, True, 0.3, 0.1),
        *(IMAGE, (4,), (4,)),
    ),
    "weight norm": (lambda v, g: torch._weight_norm(v, g, 0), (4, 3, 5), (4, 1, 1)),
    "weight norm of a vector": (lambda v, g: torch._weight_norm(v, g, 0), (4,), (4,)),
    "weight norm inside": (lambda v, g: torch._weight_norm(v, g, 1), (4, 3, 5), (1, 3, 1)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name):
    check_layer(*LAYERS[name])


@pytest.mark.parametrize(
    ("mode", "padding"),
    list(itertools.product(("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection"))),
)
def test_grid_sample(mode, padding):
    aligns = len(mode + padding) % 2 == 0
    check_layer(lambda x, grid: F.grid_sample(x, grid, mode, padding, aligns), IMAGE, (2, 3, 7, 2))


def test_instance_norm_in_training_updates_its_statistics():
    theirs = torch.jit.script(nn.InstanceNorm1d(4, track_running_stats=True))
    modules = [load(theirs, engine) for engine in ENGINES]
    for _ in range(3):
        x = floats(5, 4, 3)
        expected = torch_call(theirs, (x,))[0]
        for module in modules:
            assert_same(module(x), expected)
            assert_same(module.state_dict(), {k: v.numpy() for k, v in theirs.state_dict().items()})


@pytest.mark.parametrize("includes_end", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(mode, includes_end):
    bag = nn.EmbeddingBag(4, 3, mode=mode, padding_idx=1, include_last_offset=includes_end)
    offsets = [np.array([0, 0, 3, 4, 9]), np.array([0, 5, 5, 6, 9])]
    calls = [
        (RNG.integers(0, 4, 9), each, floats(9) if mode == "sum" else None) for each in offsets
    ]
    check(bag, *calls, native=False)


@pytest.mark.parametrize("engine", ENGINES)
def test_embedding_bag_checks_its_offsets_on_every_call(engine):
    bag, indices = load(nn.EmbeddingBag(4, 3), engine), np.arange(4)
    bag(indices, np.array([0, 2]))
    for offsets in ([1, 2], [0, 5], [0, -1]):
        with pytest.raises(relight.ExecutionError, match="`offsets` must rise"):
            bag(indices, np.array(offsets))


@pytest.mark.parametrize("is_frozen", [False, True])
def test_an_embedding_holds_the_rows_that_it_reads_to_a_norm(is_frozen):
    theirs = torch.jit.script(nn.Embedding(9, 5, max_norm=1.5).eval())
    modules = [load(theirs, engine) for engine in ENGINES]
    modules = [relight.freeze(module) for module in modules] if is_frozen else modules
    for _ in range(3):
        indices = RNG.integers(0, 9, (2, 2))
        expected = torch_call(theirs, (indices,))[0]
        for module in modules:
            assert_same(module(indices), expected)
            assert is_frozen or np.allclose(module.weight, theirs.weight.detach())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("torch.conv_transpose2d(x, x[:1])", "does not fit"),
        ("torch.conv_transpose2d(x, x.transpose(0, 1), None, 2, 0, 2)", "`output_padding`"),
        ("torch.pixel_shuffle(x, 3)", "cannot enlarge"),
        ("aten.col2im(x[0], [4, 4], [2, 2], [1, 1], [0, 0], [1, 1])", "does not hold"),
        ("torch.grid_sampler(x, x, 0, 0, False)", "`grid` has shape"),
        ("torch.instance_norm(x, None, None, None, None, False, 0.1, 0.1, False)", "running"),
    ],
)
def test_bad_arguments(call, message):
    check_rejected(call, message, IMAGE)


def test_a_volume_reflects_positions_far_outside():
    source = "def f(x, grid, aligns: bool):\n  return torch.grid_sampler(x, grid, 0, 2, aligns)"
    volume, grid = floats(1, 1, 3, 5, 7), floats(1, 4, 4, 4, 3)
    check(
        source,
        *([volume, grid * far, aligns] for far in (1e6, 1e8) for aligns in (False, True)),
        native=False,
    )


def test_the_further_results_of_embedding_bag():
    source = "def f(w, i, o, mode: int, pad: Optional[int], ends: bool):\n  return torch.embedding_bag(w, i, o, False, mode, False, None, ends, pad)"
    bags = np.array([0, 3, 3, 1, 2]), np.array([0, 2, 2, 5])
    tables = floats(4, 2), floats(4, 2, dtype=float), floats(2, 4).T
    options = itertools.product(tables, range(3), (None, 3), (False, True))
    check(source, *([table, *bags, *rest] for table, *rest in options), engines=["python"])
