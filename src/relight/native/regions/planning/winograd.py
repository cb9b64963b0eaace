"""Plans a 3 x 3 convolution as Winograd's F(2x2, 3x3), where that is faster than its windows."""

from __future__ import annotations

import numpy as np

from relight.native.kernels.winograd import (
    FILTER_TRANSFORM,
    MOST_IMBALANCE,
    POINTS,
    CollectSpec,
    Direct,
    Image,
    SpreadSpec,
)
from relight.native.llvm.target import Target
from relight.native.regions.constants import digest, fact
from relight.native.regions.operands import is_packable
from relight.native.regions.planning.epilogues import Epilogue, plain
from relight.native.regions.planning.formulas import stride_words
from relight.native.regions.planning.packing import Transform, Weights, may_be_whole, pack
from relight.native.regions.planning.steps import Step
from relight.native.regions.planning.tiling import panel_vectors, product_step
from relight.native.regions.trace import Constant, Contract, Depthwise, Node, Operand
from relight.tensor.core import Array
from relight.tensor.sizes import actual, hint, is_one, is_zero, same

# With fewer channels the transforms cost what is saved, and with fewer tiles, the larger weights.
_LEAST_CHANNELS, _LEAST_FILTERS, _LEAST_TILES = 16, 512, 12


def _tiles(product: Contract) -> int:
    batch, _, height, width, _ = product.sizes
    return batch * ((height + 1) // 2) * ((width + 1) // 2)


def suits(product: Contract, target: Target) -> bool:
    """Whether the left operand is `[batch, 1, height, width, 3, 3, channels]` of a dense image."""
    left, right, bias = product.operands
    if isinstance(product, Depthwise) or (len(left.sizes), len(product.sizes)) != (7, 5):
        return False
    channels, least = right.sizes[-2:], max(_LEAST_CHANNELS, target.lanes(product.dtype))
    return (
        isinstance(right.node, Constant)
        and right.dtype is left.dtype is product.dtype
        and is_packable(right, len(product.sizes) - 1)
        and min(channels) >= least
        and channels[0] * channels[1] >= _LEAST_FILTERS
        and same((left.sizes[1], *left.sizes[4:6]), (1, 3, 3))
        and same(left.strides[2:], (*left.strides[2:4], *left.strides[2:4], 1))
        and all(
            is_zero(each.strides[d]) or is_one(each.sizes[d])
            for each in (right, bias)
            for d in (0, 2, 3)
        )
        and hint(_tiles(product)) >= _LEAST_TILES
        and not may_be_whole(right.node)
        and _is_balanced(_filters(right))
    )


def _filters(right: Operand) -> Operand:
    """`[1, 3, 3, inputs, outputs]`."""
    return right.viewed((1, *right.sizes[4:]), (0, *right.strides[4:]))


def _tap_bounds(taps: Array) -> tuple[Array, Array]:
    """What `low` and `high` multiply the inputs by."""
    sizes = np.abs(taps)
    return sizes.min(0), sizes.max(0) / MOST_IMBALANCE


def _is_balanced(filters: Operand) -> bool:
    """Whether tiles will seldom be summed again. Those of a masked filter always would be."""

    def find() -> bool:
        assert isinstance(filters.node, Constant)
        taps = filters.within(filters.node.data).reshape(9, *filters.sizes[-2:])
        low, high = (each.sum(0) for each in _tap_bounds(np.ascontiguousarray(taps)))
        return bool((low >= 2 * high).all() and np.isfinite(high).all())

    return fact(digest("balanced", filters), find)


def _transformed(filters: Array) -> Array:
    """From `[1, 3, 3, inputs, outputs]` to `[point, inputs, outputs]`."""
    taps = np.ascontiguousarray(filters).reshape(9, -1)
    points = np.empty((POINTS, taps.shape[1]), taps.dtype)
    np.matmul(FILTER_TRANSFORM.astype(taps.dtype), taps, out=points[:-2])
    points[-2], points[-1] = _tap_bounds(taps)
    return np.reshape(points, (POINTS, *filters.shape[-2:]))


def winograd_steps(epilogue: Epilogue, target: Target) -> list[Step]:
    node, linear, finishing = epilogue
    left, right, bias = node.operands
    dtype, tiles, lanes = node.dtype, _tiles(node), target.lanes(node.dtype)
    (_, _, height, width, outputs), inputs = node.sizes, left.sizes[-1]
    # One vector more than a tile needs, or the rows of a product would share a set of the cache.
    spread_step, products_step = (POINTS * channels + lanes for channels in (inputs, outputs))
    spread = Node(dtype, (tiles, spread_step), None)
    products = Node(dtype, (tiles, products_step), None)

    panel = panel_vectors(outputs, inputs, lanes, target) * lanes
    scale = None if node.scale is None else node.scale.reshape(1, outputs)
    weights = Weights(_filters(right), 1, scale)
    transform = Transform(_transformed, (POINTS, inputs, outputs))
    packed = pack(weights._replace(transform=transform), panel)
    direct = Direct(inputs, left.strides[0], *left.strides[2:4])
    sizes = (POINTS, tiles, outputs)
    product = Contract(
        node.name,
        None,
        Operand(spread, 0, (POINTS, tiles, inputs), (inputs, spread_step, 1)),
        Operand(packed, 0, (POINTS, tiles, inputs, outputs), (*packed.batch_strides, 0, panel, 1)),
        Operand(Constant(dtype, np.zeros(outputs, dtype.numpy)), 0, sizes, (0, 0, 1)),
    )
    product.frame = node.frame
    result = Operand(products, 0, sizes, (outputs, products_step, 1))

    strides = [[each.strides[dim] for dim in (0, 2, 3, 4)] for each in finishing]
    formula = linear.formula(finishing[0], strides)
    shape = f"{dtype}{[*map(actual, (node.sizes[0], height, width))]}"
    return [
        Step(
            SpreadSpec(dtype),
            spread.whole,
            [left],
            [*Image(height, width, inputs, spread_step), *direct[1:]],
            f"Winograd's input transform over {shape}",
            node.frame,
            tiles,
            spread.count // 6,
            [spread_step, None],
        ),
        product_step(plain(product)._replace(operands=[result]), target),
        Step(
            CollectSpec(dtype, formula),
            finishing[0],
            [*finishing[1:], products.whole, bias, left, pack(weights, lanes).whole],
            [
                *Image(height, width, outputs, products_step),
                *direct,
                *stride_words(formula, [each[:-1] for each in strides]),
            ],
            ", ".join([f"Winograd's output transform over {shape}", *linear.names]),
            node.frame,
            tiles,
            products.count // 6,
            [*[None] * len(finishing), products_step, None, None, None],
        ),
    ]
