"""Folds a constant scale or shift of each column, as in batch norm, into the product before it."""

from __future__ import annotations

from collections import Counter

import numpy as np

from relight.native.regions.composition import compose, seen_from
from relight.native.regions.constants import magnitudes
from relight.native.regions.operands import is_packable
from relight.native.regions.planning.packing import may_be_whole
from relight.native.regions.trace import Constant, Contract, Map, Node, Operand, Trace
from relight.tensor.core import Array
from relight.tensor.layout import broadcast_strides, contiguous_strides
from relight.tensor.primitives import pointwise as p
from relight.tensor.sizes import is_symbolic, is_zero, same

# A larger scale could overflow the terms of a sum. A larger shift may be meant to round the sum,
# as `(x + 2**23) - 2**23` does, which folding would undo.
_LARGEST_AMOUNT = 2.0**16


def fold_into_products(trace: Trace) -> None:
    """Changes the products, and turns each folded node into a copy, which fusion makes free."""
    readers = Counter([*trace.reads(), *trace.outputs])
    folded: set[Node] = set()
    for node in trace.nodes:
        if not (isinstance(node, Map) and node.primitive in (p.add, p.subtract, p.multiply)):
            continue
        value, term = node.operands
        if isinstance(value.node, Constant) and node.primitive is not p.subtract:
            value, term = term, value
        source = value.node
        if not isinstance(term.node, Constant) or readers[source] != 1:
            continue
        view: Operand | None = value
        if source in folded:
            view = compose(value.layout, source.sizes, source.strides, source.operands[0])
        if (
            view
            and isinstance(view.node, Contract)
            and _fold(view.node, node, seen_from(view, term))
        ):
            node.become_copy(view)
            folded.add(node)


def _fold(product: Contract, step: Map, term: Operand | None) -> bool:
    left, right, bias = product.operands
    if not (term and isinstance(right.node, Constant) and isinstance(bias.node, Constant)):
        return False
    if not is_packable(right, len(product.sizes) - 1):
        return False
    # One value for each column of each matrix of weights.
    varies = [*(not is_zero(stride) for stride in right.strides[: len(product.sizes) - 1]), True]
    sizes = tuple(size if vary else 1 for size, vary in zip(product.sizes, varies))
    amounts, shifts = _values(term, sizes), _values(bias, sizes)
    if amounts is None or shifts is None or may_be_whole(right.node):
        return False
    if not (np.abs(amounts) < _LARGEST_AMOUNT).all():
        return False
    assert step.primitive
    if step.primitive is p.multiply:
        scale = amounts if product.scale is None else product.scale * amounts
        if not _keeps_in_range(scale, right.node):
            return False
        product.scale = scale
    shifts = np.ascontiguousarray(step.primitive.function(shifts, amounts))
    strides = broadcast_strides(sizes, contiguous_strides(sizes), product.sizes)
    bias = Operand(Constant(product.dtype, shifts.reshape(-1)), 0, product.sizes, strides)
    product.operands = left, right, bias
    return True


def _keeps_in_range(scale: Array, weights: Constant) -> bool:
    """A weight that became 0 or infinite would make NaN of an input that is the other."""
    (least, greatest), limits = magnitudes(weights), np.finfo(scale.dtype)
    lowest, highest = float(np.abs(scale).min()), float(np.abs(scale).max())
    return (
        min(least, 1) * lowest >= float(limits.tiny)
        and highest < _LARGEST_AMOUNT
        and greatest * highest < float(limits.max) / _LARGEST_AMOUNT
    )


def _values(operand: Operand, sizes: tuple[int, ...]) -> Array | None:
    """The constant with these sizes, if it is the same along the dimensions that they drop."""
    dims = list(zip(sizes, operand.sizes, operand.strides))
    if any(not (same(size, whole) or is_zero(stride)) for size, whole, stride in dims):
        return None
    strides = [stride if same(size, whole) else 0 for size, whole, stride in dims]
    if is_symbolic(operand.offset, *sizes, *strides):
        return None
    assert isinstance(operand.node, Constant)
    return operand.viewed(sizes, strides).within(operand.node.data)
