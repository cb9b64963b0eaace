"""The two operators of torchvision that object detectors call."""

from __future__ import annotations

import numpy as np

from relight.errors import runtime_error
from relight.ops.nn.grid_sampling import Tap, blend, tap_at
from relight.ops.nn.sliding import take
from relight.ops.registry.table import operator
from relight.ops.registry.traits import Trait
from relight.ops.support import floating, require_rank, require_same_dtype, require_shape
from relight.ops.tensors.indexing import embedding
from relight.ops.tensors.selection import masked_select
from relight.ops.tensors.shapes import unbind
from relight.tensor import views
from relight.tensor.array_counter import reserve
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import BOOL, FLOAT64, INT64
from relight.tensor.primitive import Form, read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import concatenate, full, gather, literal
from relight.tensor.primitives.reductions import sorting_order, total
from relight.tensor.primitives.searching import unsuppressed
from relight.tensor.promotion import cast

# Regions are sampled in batches of about this many values, which bounds the memory.
_VALUES_AT_ONCE = 1 << 22


@operator(
    "torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
    traits=Trait.SIZES_FROM_DATA,
)
@floating
def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Best first, the boxes that overlap no better box that was kept."""
    require_rank("nms", "scores", scores, 1)
    require_shape("nms", "boxes", boxes, (*scores.sizes, 4))
    require_same_dtype("nms", boxes=boxes, scores=scores)
    order = sorting_order(scores.detached(), 0, True, scores.numel)
    ranked = gather(boxes.detached(), 0, views.broadcast(views.unsqueeze(order, 1), boxes.sizes))
    return masked_select(order, unsuppressed(ranked, full(Form(FLOAT64, ()), threshold)))


def _sample_taps(
    start: Tensor, width: Tensor, bins: int, samples: int, size: int, dim: int
) -> list[Tap]:
    """Along `dim` of `[region, row, column, channel]`, evenly spread samples in each bin."""
    reserve(bins, samples)
    places = np.arange(bins * samples)
    whole, part = (
        views.along(literal(each, start.dtype), dim, 4) for each in np.divmod(places, samples)
    )
    inside_bin = p.divide(p.multiply(p.add(part, 0.5), width), float(samples))
    position = p.add(p.add(start, p.multiply(whole, width)), inside_bin)
    # A sample up to one pixel outside takes the edge's value, and one further out is 0.
    is_near = p.bitwise_and(p.greater_equal(position, -1.0), p.less_equal(position, float(size)))
    position = p.minimum(p.maximum(position, 0.0), size - 1.0)
    first = p.floor(position)
    fraction = p.subtract(position, first)
    return [
        tap_at(p.where(is_near, neighbour, -1.0), size, weight)
        for neighbour, weight in ((first, p.subtract(1.0, fraction)), (p.add(first, 1.0), fraction))
    ]


def _pooled(
    pixels: Tensor, regions: list[Tensor], space: list[int], bins: tuple[int, int], samples: Array
) -> Tensor:
    """`regions` has the images' numbers, then the first rows and columns, then the bins' sizes."""
    image, top, left, tall, wide = regions
    count, channels, (down, across) = image.sizes[0], pixels.sizes[1], map(int, samples)
    if not down or not across:
        return full(Form(pixels.dtype, (count, *bins, channels)), 0)
    axes = [
        [Tap(cast(image, INT64), full(Form(BOOL, ()), True), None)],
        _sample_taps(top, tall, bins[0], down, space[0], 1),
        _sample_taps(left, wide, bins[1], across, space[1], 2),
    ]
    values = blend(
        lambda index: embedding(pixels, views.select(index, 3, 0)),
        axes,
        (space[0] * space[1], space[1], 1),
    )
    sums = total(views.reshape(values, (count, bins[0], down, bins[1], across, channels)), (2, 4))
    return p.divide(views.pick(sums, (0, 1, 3, 5)), float(down * across))


@operator(
    "torchvision::roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor"
)
@floating
def roi_align(
    input: Tensor, rois: Tensor, scale: float, rows: int, columns: int, ratio: int, aligned: bool
) -> Tensor:
    require_rank("roi_align", "input", input, 4)
    require_shape("roi_align", "rois", rois, (*rois.sizes[:1], 5))
    require_same_dtype("roi_align", input=input, rois=rois)
    (batch, channels, *space), count = input.sizes, rois.sizes[0]
    if min(rows, columns) < 0:
        raise runtime_error(f"roi_align cannot pool to {rows} by {columns}")
    if not count * channels * rows * columns:
        return full(Form(input.dtype, (count, channels, rows, columns)), 0)
    image, *corners = unbind(views.reshape(rois, (count, 1, 1, 1, 5)), 4)
    left, top, right, bottom = (p.subtract(p.multiply(c, scale), 0.5 * aligned) for c in corners)
    sides = [p.subtract(bottom, top), p.subtract(right, left)]
    tall, wide = (
        p.divide(side if aligned else p.maximum(side, 1.0), float(bins))
        for side, bins in zip(sides, (rows, columns))
    )
    samples = np.full((count, 2), ratio)
    if ratio <= 0:
        # About one sample to a pixel.
        counts = [read(cast(p.ceil(each), INT64)).ravel() for each in (tall, wide)]
        samples = np.maximum(np.stack(counts, 1), 0)
    pixels = views.pick(input, (0, 2, 3, 1))
    pixels = views.contiguous(views.reshape(pixels, (batch * space[0] * space[1], channels)))
    parts, order = [], []
    for kind in np.unique(samples, axis=0):
        alike = np.flatnonzero((samples == kind).all(1))
        at_once = max(_VALUES_AT_ONCE // max(kind.prod() * rows * columns * channels, 1), 1)
        for chosen in np.split(alike, range(at_once, alike.size, at_once)):
            index = literal(chosen, INT64)
            regions = [take(each, 0, index) for each in (image, top, left, tall, wide)]
            parts.append(_pooled(pixels, regions, space, (rows, columns), kind))
        order.append(alike)
    result = take(concatenate(parts, 0, None), 0, literal(np.argsort(np.concatenate(order)), INT64))
    return views.contiguous(views.pick(result, (0, 3, 1, 2)))
