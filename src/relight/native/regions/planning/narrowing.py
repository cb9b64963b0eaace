"""Gives each product's operands the narrowest dtypes that the processor can multiply.

Weights of one or two bytes stay so. `kernels/dots.py` lists the pairs of dtypes.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np

from relight.native.kernels import dots, halves
from relight.native.llvm.target import Target
from relight.native.regions.composition import compose
from relight.native.regions.constants import Derived, digest, magnitudes, shared
from relight.native.regions.operands import broadcast, constant, is_packable, without_repeats
from relight.native.regions.planning import winograd
from relight.native.regions.planning.packing import may_be_whole
from relight.native.regions.trace import (
    Assemble,
    Constant,
    Contract,
    Depthwise,
    Layout,
    Map,
    Node,
    Operand,
    Trace,
)
from relight.tensor.core import Array
from relight.tensor.dtypes import BFLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, DType
from relight.tensor.layout import coalesce, contiguous_strides
from relight.tensor.primitives import pointwise as p
from relight.tensor.sizes import hint, is_one, is_zero

# A product of few rows is bound by memory once its weights outgrow the second-level cache.
_CACHED_BYTES, _FEW_ROWS = 1 << 20, 8
# In a shallower product, rounding the left operand costs what the dots save.
_LEAST_DEPTH_FOR_DOTS = 32
_SIGN_BIT = 128


def narrow_products(trace: Trace, target: Target) -> set[Contract]:
    """Changes the products in place. Gives those that are to use Winograd's method instead."""
    products = [each for each in trace.nodes if isinstance(each, Contract) and _has_weights(each)]
    weights = {each.operands[1].node for each in products}
    weight_bytes = sum(each.count * each.dtype.size for each in weights)
    transformed = winograd.choose(products, weight_bytes, target)
    narrowing = _Narrowing(target, weight_bytes > _CACHED_BYTES, transformed)
    trace.nodes[:] = narrowing.run(trace.nodes, {*products})
    return transformed


def _has_weights(product: Contract) -> bool:
    return is_packable(product.operands[1], len(product.sizes) - 1)


class _ConvertedWeights(Derived):
    """A `function` of some weights, which is computed only on its way to being packed."""

    def __init__(
        self,
        key: bytes,
        dtype: DType,
        count: int,
        source: Operand,
        function: Callable[[Array], Array],
    ) -> None:
        super().__init__(key, dtype, count, [source.node])
        weights = source.node
        assert isinstance(weights, Constant)
        self._compute = lambda: function(source.within(weights.data)).reshape(-1)


class _Narrowing:
    def __init__(self, target: Target, is_large: bool, transformed: set[Contract]) -> None:
        self._target, self._is_large, self._transformed = target, is_large, transformed
        self._nodes: list[Node] = []
        self._converted: dict[tuple[Node, DType, bool], Node] = {}

    def run(self, nodes: list[Node], products: set[Contract]) -> list[Node]:
        for node in nodes:
            if node in products and isinstance(node, Contract):
                self._frame, right = node.frame, node.operands[1]
                if right.dtype is INT8:
                    if not (isinstance(node, Depthwise) or node in self._transformed):
                        is_small = _has_small_codes(node.operands[0].node)
                        self._group(node, dots.left_of_codes(self._target, is_small))
                elif right.dtype is FLOAT32:
                    self._narrow_to_half(node)
            self._nodes.append(node)
        return self._nodes

    def _add(self, node: Node) -> Operand:
        node.frame = self._frame
        self._nodes.append(node)
        return node.whole

    def _narrow_to_half(self, product: Contract) -> None:
        (left, right, bias), target = product.operands, self._target
        assert isinstance(right.node, Constant)
        half = _unwidened(right) if product.scale is None else None
        may_round = target.may_use_bfloat16 and not (half or may_be_whole(right.node))
        is_exact = bool(half and half.dtype is BFLOAT16 and _holds_bfloat16(left.node))
        has_dots = (is_exact or may_round) and _suits_dots(product, target)
        if product in self._transformed and not has_dots:
            return
        self._transformed.discard(product)
        is_streamed = self._is_large and hint(prod(product.sizes[:-1])) <= _FEW_ROWS
        if may_round and (has_dots or is_streamed):
            half, product.scale = _rounded(product), None
        if half and halves.is_quick(half.dtype, target):
            product.operands = left, half, bias
            if has_dots:
                self._group(product, BFLOAT16)

    def _group(self, product: Contract, dtype: DType) -> None:
        """Makes each group of neighbours along the depth one element of the right operand.

        The last group of a run is filled up with weights of zero.
        """
        (left, right, bias), outer = product.operands, len(product.sizes) - 1
        (*loops, run), (*steps, _) = _depth_loops(product)
        group, columns = dots.group_of(dtype), product.sizes[-1]
        depth = (*loops, -(-run // group))
        source = self._left(left.node, dtype, has_slack=bool(run % group))
        strides = (*left.strides[:outer], *steps, group)
        left = Operand(source, left.offset, (*left.sizes[:outer], *depth), strides)
        weights = _distinct(right, outer)
        batch, word = weights.sizes[:outer], INT16 if dtype is INT16 else INT32

        def grouped(values: Array) -> Array:
            runs = np.moveaxis(values, -1, outer).reshape(*batch, columns, -1, run)
            filled = np.pad(runs, [(0, 0)] * (outer + 2) + [(0, -run % group)])
            return np.ascontiguousarray(filled).view(word.numpy)

        sizes = (*batch, columns, *depth)
        key = digest("grouped", weights, run, group)
        node = shared(key, lambda: _ConvertedWeights(key, word, prod(sizes), weights, grouped))
        steps = [*contiguous_strides(sizes)]
        steps.append(steps.pop(outer))
        right = Operand(node, 0, (*batch, *depth, columns), tuple(steps))
        bias = self._for_signed_left(bias, weights) if dtype is INT8 else bias
        product.operands = left, broadcast(right, (*left.sizes, columns)), bias

    def _left(self, node: Node, dtype: DType, has_slack: bool) -> Node:
        """A buffer with the same layout. With slack, a group may be read from its last element."""
        if (key := (node, dtype, has_slack)) not in self._converted:
            whole = node.whole
            if dtype is INT8:
                operands = [whole, broadcast(constant(_SIGN_BIT, UINT8), node.sizes)]
                whole = self._add(Map(p.bitwise_xor, UINT8, node.strides, operands))
            if dtype is not whole.dtype:
                whole = self._add(Map(None, dtype, node.strides, [whole]))
            if has_slack:
                count = dots.group_of(dtype)
                slack = Layout(node.count, (count,), (1,)), constant(np.zeros(count), dtype)
                whole = self._add(
                    Assemble((node.count + count,), (1,), [(whole.layout, whole), slack])
                )
            self._converted[key] = whole.node
        return self._converted[key]

    def _for_signed_left(self, bias: Operand, weights: Operand) -> Operand:
        """Makes up for the 128 that flipping a code's sign bit takes from it."""
        outer, node = len(bias.sizes) - 1, weights.node
        assert isinstance(node, Constant)
        depth = tuple(range(outer, len(weights.sizes) - 1))
        totals = constant(_SIGN_BIT * weights.within(node.data).sum(depth, np.int32), INT32)
        terms = [bias, broadcast(totals, bias.sizes)]
        steps = zip(bias.sizes[:-1], *(each.strides for each in terms))
        sizes = (*(1 if all(map(is_zero, both)) else size for size, *both in steps), bias.sizes[-1])
        terms = [each.viewed(sizes, each.strides) for each in terms]
        return broadcast(self._add(Map(p.add, INT32, None, terms)), bias.sizes)


def _distinct(weights: Operand, outer: int) -> Operand:
    return without_repeats(weights, whole=len(weights.sizes) - outer)


def _depth_loops(product: Contract) -> tuple[list[int], list[int]]:
    """The sizes and strides of the left operand's depth. The last is a run of neighbours."""
    left, outer = product.operands[0], len(product.sizes) - 1
    sizes, (strides,) = coalesce(left.sizes[outer:], [left.strides[outer:]])
    is_run = bool(strides) and is_one(strides[-1])
    return (sizes, strides) if is_run else ([*sizes, 1], [*strides, 1])


def _suits_dots(product: Contract, target: Target) -> bool:
    """A run must be whole pairs, since zero times what lies past it may be NaN."""
    if isinstance(product, Depthwise) or not dots.has_bfloat16_dots(target):
        return False
    sizes, _ = _depth_loops(product)
    return sizes[-1] % 2 == 0 and prod(sizes) >= _LEAST_DEPTH_FOR_DOTS


def _has_small_codes(node: Node) -> bool:
    """Whether it is the minimum of some codes and a small one, or a copy of that."""
    while isinstance(node, Map) and node.primitive is None and node.operands[0].dtype is UINT8:
        node = node.operands[0].node
    return (
        isinstance(node, Map)
        and node.primitive is p.minimum
        and any(
            isinstance(each.node, Constant) and magnitudes(each.node)[1] <= dots.GREATEST_SMALL_CODE
            for each in node.operands
        )
    )


def _unwidened(weights: Operand) -> Operand | None:
    """The same weights in a half type, if they are a conversion of those."""
    found: Operand | None = weights
    while found and not found.dtype.is_half:
        recipe = found.node.recipe
        if not (isinstance(recipe, Map) and recipe.primitive is None and found.dtype is FLOAT32):
            return None
        distinct = without_repeats(found)
        seen = compose(distinct.layout, recipe.sizes, recipe.strides, recipe.operands[0])
        found = seen and broadcast(seen, weights.sizes)
    return found


def _holds_bfloat16(node: Node) -> bool:
    """Whether it is a conversion from that dtype, or copies of such and of zeros."""
    if node.dtype is not FLOAT32:
        return node.dtype is BFLOAT16
    if isinstance(node, Constant):
        return node.count == 1 and not node.data.any()
    is_copy = isinstance(node, Assemble) or (isinstance(node, Map) and node.primitive is None)
    return is_copy and all(_holds_bfloat16(each.node) for each in node.operands)


def _rounded(product: Contract) -> Operand:
    """Its weights in bfloat16, with its `scale` multiplied in."""
    right, outer, scale = product.operands[1], len(product.sizes) - 1, product.scale
    weights = _distinct(right, outer)
    if scale is not None:
        ones = (1,) * (len(right.sizes) - outer - 1)
        scale = np.reshape(scale, (*weights.sizes[:outer], *ones, weights.sizes[-1]))

    def rounded(values: Array) -> Array:
        return (values if scale is None else values * scale).astype(BFLOAT16.numpy, order="C")

    key = digest("rounded", weights, scale)
    node = shared(
        key, lambda: _ConvertedWeights(key, BFLOAT16, prod(weights.sizes), weights, rounded)
    )
    whole = Operand(node, 0, weights.sizes, contiguous_strides(weights.sizes))
    return broadcast(whole, right.sizes)
