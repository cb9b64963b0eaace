"""torchvision's operators, against plain loops that follow their definitions."""

import itertools
import math

import numpy as np
import pytest
import torch
from support.against_torch import check
from support.comparing import assert_same
from support.engines import ENGINES, load, saved
from support.values import RNG, floats

import relight
from relight.ops.extensions import torchvision
from relight.ops.registry import table


def overlap(a, b):
    shared = math.prod(max(min(a[i + 2], b[i + 2]) - max(a[i], b[i]), 0) for i in (0, 1))
    return shared / (sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)) - shared)


def plain_nms(boxes, scores, threshold):
    boxes, kept = boxes.tolist(), []
    for index in sorted(range(len(boxes)), key=lambda index: -scores[index]):
        if all(overlap(boxes[index], boxes[other]) <= threshold for other in kept):
            kept.append(index)
    return torch.tensor(kept, dtype=torch.int64)


def hat(position, size):
    """The weight of each pixel along one dimension."""
    if not -1 <= position <= size:
        return np.zeros(size)
    return np.maximum(1 - np.abs(np.arange(size) - np.clip(position, 0, size - 1)), 0)


def bin_weights(start, end, bins, size, ratio, aligned):
    width = (end - start if aligned else max(end - start, 1)) / bins
    count = ratio if ratio > 0 else math.ceil(width)
    weights = np.zeros((bins, size))
    for bin, sample in itertools.product(range(bins), range(count)):
        weights[bin] += hat(start + (bin + (sample + 0.5) / count) * width, size) / count
    return weights


def plain_roi_align(input, rois, scale, rows, columns, ratio, aligned):
    result = np.zeros((len(rois), input.shape[1], rows, columns), np.float32)
    for pooled, (image, *box) in zip(result, rois.tolist()):
        left, top, right, bottom = (corner * scale - 0.5 * aligned for corner in box)
        down = bin_weights(top, bottom, rows, input.shape[2], ratio, aligned)
        across = bin_weights(left, right, columns, input.shape[3], ratio, aligned)
        pooled[...] = down @ input[int(image)].numpy() @ across.T
    return torch.from_numpy(result)


LIBRARY = torch.library.Library("torchvision", "DEF")
LIBRARY.define("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
LIBRARY.define(
    "roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor"
)
LIBRARY.impl("nms", plain_nms, "CPU")
LIBRARY.impl("roi_align", plain_roi_align, "CPU")
NMS = "def f(boxes, scores):\n  return torch.ops.torchvision.nms(boxes, scores, 0.25)"


def boxes(count):
    """Some reach well outside an image of 18 by 22."""
    corners = RNG.uniform(-6, 20, (count, 2))
    return np.hstack([corners, corners + RNG.uniform(0.1, 16, (count, 2))]).astype(np.float32)


def regions(count):
    found = np.hstack([RNG.integers(0, 2, (count, 1)), boxes(count)]).astype(np.float32)
    found[:1, 3:] = found[:1, 1:3]
    return found


def test_nms():
    tied = RNG.integers(0, 9, 60).astype(np.float32)
    at_the_threshold = np.array([[0, 0, 2, 2], [0, 0, 1, 1]], np.float32), floats(2)
    check(NMS, (boxes(60), tied), at_the_threshold, (boxes(0), floats(0)))
    check(NMS, (boxes(300) + RNG.uniform(0, 80, (300, 1)), floats(300, dtype=float)))


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [2, -1])
def test_roi_align(ratio, aligned, monkeypatch):
    monkeypatch.setattr(torchvision, "_VALUES_AT_ONCE", 500)
    source = f"def f(x, rois):\n  return torch.ops.torchvision.roi_align(x, rois, 0.5, 2, 3, {ratio}, {aligned})"
    calls = [(floats(2, 3, 9, 11), regions(count)) for count in (12, 12, 0)]
    check(source, *calls, native=ratio > 0)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_users_own_operator_wins(engine, monkeypatch):
    monkeypatch.setattr(table, "_CUSTOM", {})
    archive, args = saved(NMS), (np.tile(boxes(1), (3, 1)), np.arange(3, dtype=np.float32))
    earlier = load(archive, engine)
    assert_same(earlier(*args), np.array([2]))

    @relight.custom_op("torchvision::nms")
    def keep_all(boxes: np.ndarray, scores: np.ndarray, threshold: float) -> np.ndarray:
        return np.arange(len(scores))

    assert_same(load(archive, engine)(*args), np.arange(3))
    assert_same(earlier(*args), np.array([2]))
    with pytest.raises(ValueError, match="already registered"):
        relight.custom_op("torchvision::nms")(keep_all)
