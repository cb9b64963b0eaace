"""Pooling and resizing against PyTorch, under both engines."""

import numpy as np
import pytest
import torch
from support.against_torch import check_twice
from support.layers import channels_last, check_layer, check_rejected
from support.values import RNG, floats
from torch.nn import functional as F

IMAGE, VOLUME = (2, 3, 9, 11), (1, 2, 5, 6, 7)


def awkward():
    """Full of ties, NaN and minus infinity, which decide the indices."""
    values = np.array([-np.inf, 1, 2, np.nan], np.float32)
    return RNG.choice(values, IMAGE, p=[0.7, 0.1, 0.1, 0.1])


def integers():
    return RNG.integers(-50, 50, IMAGE)


def samples(count):
    return lambda: RNG.random((2, 3, count), np.float32)


def pooling_backward(x):
    geometry = ([3, 2], [1, 1], [1, 0], [1, 1], False)
    pooled, indices = torch.ops.aten.max_pool2d_with_indices(x, *geometry)
    return torch.ops.aten.max_pool2d_with_indices_backward(pooled, x, *geometry, indices)


POOLS = {
    "max": (lambda x: F.max_pool2d(x, 3, 2, 1), channels_last(*IMAGE)),
    "max of NaN": (lambda x: F.max_pool2d(x, (2, 3), 1, 1, 2), awkward),
    "max of integers": (lambda x: F.max_pool2d(x, 2, None, 1, ceil_mode=True), integers),
    "max of one tap": (lambda x: F.max_pool2d(x, 1), IMAGE),
    "wide max": (lambda x: F.max_pool1d(x, 12, 5, 3, ceil_mode=True), (3, 30)),
    "indices": (lambda x: F.max_pool2d(x, 3, 2, 1, (1, 2), True, True), awkward),
    "volume indices": (lambda x: F.max_pool3d(x, (2, 3, 2), return_indices=True), VOLUME),
    "unpool": (
        lambda x: torch.ops.aten.max_unpool2d(*F.max_pool2d_with_indices(x, 2), [9, 11]),
        IMAGE,
    ),
    "backward": (pooling_backward, IMAGE),
    "average": (lambda x: F.avg_pool2d(x, 3, 2, 1, True), channels_last(2, 3, 8, 10)),
    "average inside": (lambda x: F.avg_pool3d(x, 3, 2, 1, True, False), VOLUME),
    "average of integers": (lambda x: F.avg_pool2d(x, 2, divisor_override=3), integers),
    "average over time": (lambda x: F.avg_pool1d(x, 2), channels_last(2, 3, 8)),
    "wide average": (lambda x: F.avg_pool1d(x, 10, 3), (2, 3, 30)),
    "global average": (lambda x: F.adaptive_avg_pool2d(x, 1), IMAGE),
    "adaptive average": (lambda x: F.adaptive_avg_pool2d(x, (3, 4)), IMAGE),
    "adaptive enlargement": (lambda x: F.adaptive_avg_pool1d(x, 7), (3, 5)),
    "adaptive max": (lambda x: F.adaptive_max_pool2d(x, (4, 3), True), awkward),
    "fractional": (
        lambda x, drawn: torch.ops.aten.fractional_max_pool2d(x, [2, 3], [4, 5], drawn),
        IMAGE,
        samples(2),
    ),
    "fractional volume": (
        lambda x, drawn: torch.ops.aten.fractional_max_pool3d(x, [2, 3, 2], [3, 4, 5], drawn),
        (2, 3, 8, 11, 13),
        samples(3),
    ),
}


@pytest.mark.parametrize("name", POOLS)
def test_pooling(name):
    check_layer(*POOLS[name])


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (IMAGE, {"scale_factor": 2}),
        (IMAGE, {"scale_factor": 1.7, "mode": "nearest-exact"}),
        (VOLUME, {"size": (3, 13, 7)}),
        (IMAGE, {"scale_factor": (2.1, 1.05)}),
        ((1, 1, 9, 70), {"scale_factor": 2.1}),
        ((2, 3, 9), {"scale_factor": 0.6, "mode": "linear"}),
        (channels_last(*IMAGE), {"scale_factor": 2, "mode": "bilinear"}),
        (IMAGE, {"size": (1, 20), "mode": "bilinear", "align_corners": True}),
        (VOLUME, {"size": (7, 6, 3), "mode": "trilinear"}),
        (IMAGE, {"scale_factor": (1.05, 2.3), "mode": "bicubic"}),
        (IMAGE, {"size": (4, 15), "mode": "bilinear", "antialias": True}),
        (IMAGE, {"scale_factor": 0.4, "mode": "bicubic", "antialias": True}),
        (IMAGE, {"size": (4, 15), "mode": "lanczos", "antialias": True}),
    ],
)
def test_interpolation(shape, options):
    check_layer(lambda x: F.interpolate(x, **options), shape)


@pytest.mark.parametrize(
    "options",
    [
        {"size": (4, 15), "mode": "bilinear"},
        {"size": (20, 11), "mode": "bicubic", "align_corners": True},
        {"scale_factor": (1.05, 2.3), "mode": "bicubic"},
        {"size": (2, 15), "mode": "bilinear", "antialias": True},
        {"scale_factor": 0.4, "mode": "bicubic", "antialias": True},
    ],
    ids=str,
)
def test_bytes_are_resized_to_the_very_values_of_pytorch(options):
    def image():
        return RNG.integers(0, 256, IMAGE, np.uint8)

    check_layer(lambda x: F.interpolate(x, **options), image)


@pytest.mark.parametrize(
    "call",
    [
        'aten.__interpolate(x, None, 1.7, "bilinear", False)',
        'aten.__interpolate(x, None, [1.7, 0.6], "bilinear", False, False)',
        'aten.__interpolate(x, [4, 5], None, "area")',
        "aten.__upsample_nearest(x, None, 2)",
        "aten.__upsample_bilinear(x, 5)",
        "aten.upsample_nearest2d(x, [12, 13])",
    ],
)
def test_the_resizing_calls_of_old_archives(call):
    check_twice(f"def f(x):\n  return {call}", lambda: (floats(*IMAGE),))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("aten.max_pool2d(x, [2, 2], [1, 1], [2, 2])", "over half"),
        ("aten.max_pool2d(x, [12, 2])", "smaller than the kernel"),
        ("aten.avg_pool2d(x, [2, 2], [0, 1])", "`stride`"),
        ("aten.avg_pool1d(x, [2])", "dimensions"),
        ("aten.upsample_nearest2d(x, [2, 2], [2.0, 2.0])", "either 2 sizes"),
        ("aten.upsample_linear1d(x[0].byte(), [2], False)", "needs a floating dtype"),
        ("aten.max_unpool2d(x, torch.ones_like(x).long() * 99, [9, 11])", "out of range"),
    ],
)
def test_bad_arguments(call, message):
    check_rejected(call, message, IMAGE)
