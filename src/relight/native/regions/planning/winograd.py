"""Plans a 3 x 3 convolution as Winograd's F(2x2, 3x3), where that is faster than its windows.

One in three dimensions qualifies if its filters are planes of 3 x 3.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from relight.native.kernels import dots
from relight.native.kernels.winograd import (
    FILTER_TRANSFORM,
    INTEGER_SHIFT,
    MOST_IMBALANCE,
    POINTS,
    InputTransformSpec,
    Loop,
    OutputTransformSpec,
    Volume,
    count_points,
    transformed_dtype,
)
from relight.native.llvm.target import Target
from relight.native.regions.constants import digest, fact
from relight.native.regions.operands import broadcast, constant
from relight.native.regions.planning.epilogues import Epilogue, plain
from relight.native.regions.planning.formulas import stride_words
from relight.native.regions.planning.packing import Transform, Weights, may_be_whole, pack
from relight.native.regions.planning.steps import Step
from relight.native.regions.planning.tiling import panel_vectors, product_step
from relight.native.regions.trace import Constant, Contract, Depthwise, Node, Operand
from relight.tensor.core import Array
from relight.tensor.dtypes import FLOAT32, INT8, INT16, INT32, UINT8
from relight.tensor.sizes import actual, hint, is_one, is_zero, same

# With fewer channels the transforms cost what is saved, and with fewer tiles, the larger weights.
_LEAST_CHANNELS, _LEAST_FILTERS, _LEAST_TILES = 16, 512, 12
# The deepest sum of codes that still fits an int32 once the transform has scaled it.
_MOST_CODES = (1 << 31 - INTEGER_SHIFT) // (255 * 128)
# Transformed filters may add this share of a plan's weights to its memory, and so many bytes more.
_MOST_GROWTH, _SPARE_BYTES = 1 / 5, 24 << 20
# Transformed tiles are large. So where the weights are small, a chain takes only this many tiles at
# once: keeping those in cache is worth reading the weights again.
_GRAIN, _MOST_CHAINED_BYTES = 12, 2 << 20


def _in_volume(operand: Operand, *dims: int) -> Operand:
    """An operand of a convolution in two dimensions, with one plane at each of these."""
    sizes, strides = [*operand.sizes], [*operand.strides]
    for dim in dims:
        sizes.insert(dim, 1)
        strides.insert(dim, 0)
    return operand.viewed(sizes, strides)


class _Convolution(NamedTuple):
    # `[batch, 1, planes, height, width, planes of a filter, 3, 3, inputs]`
    windows: Operand
    # `[1, planes of a filter, 3, 3, inputs, outputs]`
    filters: Operand

    @classmethod
    def of(cls, product: Contract) -> _Convolution:
        left, right, _ = product.operands
        if len(product.sizes) == 5:
            left, right = _in_volume(left, 2, 5), _in_volume(right, 2, 5)
        return cls(left, right.viewed((1, *right.sizes[5:]), (0, *right.strides[5:])))

    @property
    def stacks(self) -> int:
        """How many tiles there are in one plane of the whole batch."""
        batch, _, _, height, width = self.windows.sizes[:5]
        return batch * ((height + 1) // 2) * ((width + 1) // 2)

    @property
    def tiles(self) -> int:
        return hint(self.stacks * self.windows.sizes[2])


def choose(products: Sequence[Contract], weight_bytes: int, target: Target) -> set[Contract]:
    """Of these products with constant weights, those that are to use Winograd's method.

    Where memory does not allow for all that suit it, those with the most tiles gain the most.
    """
    room = _SPARE_BYTES + _MOST_GROWTH * weight_bytes
    suited = {each: _Convolution.of(each) for each in products if _suits(each, target)}
    chosen, transformed = set(), set()
    for product in sorted(suited, key=lambda each: -suited[each].tiles):
        filters = suited[product].filters
        point = count_points(product.dtype) * transformed_dtype(filters.dtype).size
        growth = prod(filters.sizes) // 9 * (point - 9 * filters.dtype.size)
        if filters not in transformed and growth <= room:
            transformed.add(filters)
            room -= growth
        if filters in transformed:
            chosen.add(product)
    return chosen


def _suits(product: Contract, target: Target) -> bool:
    """Whether the left operand is the windows of a dense image or volume, with channels last."""
    (left, right, bias), outer = product.operands, len(product.sizes) - 1
    if isinstance(product, Depthwise) or (len(left.sizes), outer) not in ((7, 4), (9, 5)):
        return False
    if not isinstance(right.node, Constant):
        return False
    windows, filters = convolution = _Convolution.of(product)
    _, depth, _, _, inputs, outputs = filters.sizes
    least = max(_LEAST_CHANNELS, target.lanes(transformed_dtype(left.dtype)))
    if not (
        min(inputs, outputs) >= least
        and depth * inputs * outputs >= _LEAST_FILTERS
        and same((windows.sizes[1], *windows.sizes[6:8]), (1, 3, 3))
        and same(windows.strides[6:], (*windows.strides[3:5], 1))
        and (is_one(depth) or same(windows.strides[2], windows.strides[5]))
        and all(
            is_zero(each.strides[d]) or is_one(each.sizes[d])
            for each in (right, bias)
            for d in range(outer)
        )
        and convolution.tiles >= _LEAST_TILES
    ):
        return False
    if (left.dtype, right.dtype) == (UINT8, INT8):
        # Where dots of four bytes exist, they are twice as fast as the int16 pairs that this needs.
        has_pairs = dots.left_of_codes(target) is INT16 and inputs % 2 == 0
        return has_pairs and 9 * depth * inputs <= _MOST_CODES
    is_plain = right.dtype is left.dtype is product.dtype
    return is_plain and not may_be_whole(right.node) and _is_balanced(filters)


def _taps(filters: Array) -> Array:
    """From `[1, planes, 3, 3, inputs, outputs]` to `[9, planes * inputs, outputs]`."""
    return np.ascontiguousarray(np.moveaxis(filters[0], 0, 2)).reshape(9, -1, filters.shape[-1])


def _tap_bounds(taps: Array) -> tuple[Array, Array]:
    """What `low` and `high` multiply the inputs by."""
    sizes = np.abs(taps)
    return sizes.min(0), sizes.max(0) / MOST_IMBALANCE


def _is_balanced(filters: Operand) -> bool:
    """Whether few tiles will need the direct sum, which all those of a masked filter would."""

    def find() -> bool:
        assert isinstance(filters.node, Constant)
        values = filters.within(filters.node.data)
        # A few filters at a time, which stay in cache.
        parts = np.array_split(values, max(values.shape[-1] // _LEAST_CHANNELS, 1), -1)
        sums = ([each.sum(0) for each in _tap_bounds(_taps(part))] for part in parts)
        return all((low >= 2 * high).all() and np.isfinite(high).all() for low, high in sums)

    return fact(digest("balanced", filters), find)


def _float_points(filters: Array) -> Array:
    """`[point, planes * inputs, outputs]`."""
    taps = _taps(filters)
    points = np.empty((count_points(FLOAT32), *taps.shape[1:]), taps.dtype)
    transform = FILTER_TRANSFORM.astype(taps.dtype)
    np.matmul(transform, taps.reshape(9, -1), out=points[:POINTS].reshape(POINTS, -1))
    points[POINTS:] = _tap_bounds(taps)
    return points


def _integer_points(filters: Array) -> Array:
    """`[point, planes * inputs / 2, outputs]`, where each element is a pair of int16."""
    taps = _taps(filters)
    transform = (FILTER_TRANSFORM * (1 << INTEGER_SHIFT)).astype(np.float32)
    points = (transform @ taps.reshape(9, -1)).reshape(POINTS, -1, 2, taps.shape[-1])
    return points.swapaxes(2, 3).astype(np.int16, order="C").view(np.int32)[..., 0]


def winograd_steps(epilogue: Epilogue, target: Target) -> list[Step]:
    node, linear, finishing = epilogue
    convolution = _Convolution.of(node)
    windows = convolution.windows
    batch, _, planes, height, width, depth, _, _, inputs = windows.sizes
    outputs, stacks, count = node.sizes[-1], convolution.stacks, count_points(node.dtype)
    dtypes = transformed_dtype(windows.dtype), node.dtype
    # One vector more than a tile needs, or the rows of a product would share a set of the cache.
    given, made = volumes = [
        Volume(thickness, height, width, channels, count * channels + target.lanes(dtype))
        for thickness, channels, dtype in zip(
            (planes + depth - 1, planes), (inputs, outputs), dtypes
        )
    ]
    points, products = (
        Node(dtype, (stacks * each.planes, each.tile_step), None)
        for dtype, each in zip(dtypes, volumes)
    )
    if len(node.sizes) == 5:
        finishing = [_in_volume(each, 2) for each in finishing]
    strides = [[each.strides[dim] for dim in (0, 2, 3, 4, 5)] for each in finishing]
    formula = linear.formula(finishing[0], strides)
    direct_sources, direct_words = _direct_sum(node) if node.dtype.is_floating else ([], [])
    shape = f"{windows.dtype}{[*map(actual, (batch, *node.sizes[2:-1]))]}"
    return [
        Step(
            InputTransformSpec(windows.dtype, not is_one(planes)),
            points.whole,
            [windows],
            [*given, windows.strides[0], *windows.strides[2:5]],
            f"Winograd's input transform over {shape}",
            node.frame,
            points.sizes[0],
            points.count // 6,
            [given.tile_step * given.planes, None],
            bundle=given.planes,
        ),
        _product(node, (points, given), (products, made), target),
        Step(
            OutputTransformSpec(node.dtype, not is_one(planes), formula),
            finishing[0],
            [*finishing[1:], products.whole, node.operands[2], *direct_sources],
            [*made, *direct_words, *stride_words(formula, [each[:-1] for each in strides])],
            ", ".join([f"Winograd's output transform over {shape}", *linear.names]),
            node.frame,
            products.sizes[0],
            products.count // 6,
            [
                *[None] * len(finishing),
                made.tile_step * planes,
                None,
                *[None] * len(direct_sources),
            ],
            bundle=planes,
        ),
    ]


def _product(
    node: Contract,
    source: tuple[Node, Volume[int]],
    result: tuple[Node, Volume[int]],
    target: Target,
) -> Step:
    """For each point, the tiles times the transformed filters."""
    (points, given), (products, made), convolution = source, result, _Convolution.of(node)
    is_integer, outputs = not node.dtype.is_floating, made.channels
    group = dots.group_of(INT16) if is_integer else 1
    outer = count_points(node.dtype), convolution.stacks, made.planes
    depth = convolution.filters.sizes[1], given.channels // group
    lanes = target.lanes(node.dtype)
    width = panel_vectors(outputs, prod(depth), lanes, target, is_integer) * lanes
    function, dtype = (_integer_points, INT32) if is_integer else (_float_points, node.dtype)
    transform = Transform(function, dtype, (outer[0], prod(depth), outputs))
    scale = None if node.scale is None else node.scale.reshape(1, outputs)
    packed = pack(Weights(convolution.filters, 1, scale, transform), width)

    def tile_strides(volume: Volume[int]) -> tuple[int, int, int]:
        return volume.channels, volume.planes * volume.tile_step, volume.tile_step

    product = Contract(
        node.name,
        None,
        Operand(points, 0, (*outer, *depth), (*tile_strides(given), given.tile_step, group)),
        Operand(
            packed,
            0,
            (*outer, *depth, outputs),
            (*packed.batch_strides, 0, 0, depth[1] * width, width, 1),
        ),
        broadcast(constant(np.zeros(outputs), node.dtype), (*outer, outputs)),
    )
    product.frame = node.frame
    place = Operand(products, 0, product.sizes, (*tile_strides(made), 1))
    grain = _GRAIN if packed.count * packed.dtype.size <= _MOST_CHAINED_BYTES else None
    return product_step(plain(product)._replace(operands=[place]), target, grain)


def _direct_sum(node: Contract) -> tuple[list[Operand], list[int]]:
    """The sources and the integers of the kernel's `_DirectSum`, for inaccurate tiles."""
    windows, filters = _Convolution.of(node)
    scales = np.ones(node.sizes[-1]) if node.scale is None else node.scale
    # The output planes' stride, since that of a filter with a single plane is arbitrary.
    steps = windows.strides[2], *windows.strides[6:]
    loops = [Loop(filters.sizes[d], steps[d - 1], filters.strides[d]) for d in (1, 4, 2, 3)]
    words = [windows.strides[0], filters.strides[-1], *(word for loop in loops for word in loop)]
    return [windows, filters, constant(scales.reshape(-1), node.dtype)], words
