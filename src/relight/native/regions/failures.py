"""Which primitives can fail over the values of their operands.

A plan runs these even if nothing reads their results, so that a hot call raises what a cold one
does. A primitive that is not known to be safe counts as one of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relight.errors import runtime_error
from relight.native.kernels.scalars import INTEGER_DIVISIONS
from relight.native.regions.number_operations import NumberOperation
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, DType
from relight.tensor.layout import Dims
from relight.tensor.primitive import Form, Primitive, primitive
from relight.tensor.primitives import (
    compaction,
    contraction,
    fourier,
    movement,
    randomness,
    reductions,
    searching,
)
from relight.tensor.primitives.pointwise import Pointwise
from relight.tensor.sizes import is_empty, is_zero

_NEVER_FAIL = {
    *(compaction.count_true, compaction.true_places, compaction.repeated_positions),
    *(compaction.triangle_places, compaction.row_order),
    *(contraction.matmul, contraction.convolution, movement.literal, reductions.sorting_order),
    *(reductions.running_total, reductions.running_product, reductions.running_log_total),
    *(reductions.running_extreme_index, reductions.ranked_index),
    *(searching.insertion_points, searching.membership, searching.unsuppressed),
    *(fourier.fourier, fourier.real_fourier, fourier.inverse_real_fourier),
    *(randomness.state_after, randomness.seeded_state, randomness.running_shares),
}


@primitive(lambda holds: Form(BOOL, ()))
def require_nonzero(holds: Tensor) -> Any:
    """Fails in place of an integer division, which can then be fused like any pointwise work."""
    if not holds.array.all():
        raise runtime_error("ZeroDivisionError: integer division by zero")
    return True


def may_fail(primitive: Primitive, dtype: DType, count: int, operand_sizes: Sequence[Dims]) -> bool:
    """`dtype` and `count` are those of the result."""
    if isinstance(primitive, NumberOperation):
        return primitive.spec.may_fail
    if isinstance(primitive, Pointwise):
        return primitive in INTEGER_DIVISIONS and not dtype.is_floating and not is_zero(count)
    if primitive is randomness.random_values:
        # Unused draws still get memory, since only that limit bounds the time of skipping them.
        return not is_zero(count)
    if primitive in _NEVER_FAIL:
        return False
    # With an empty result there may still be indices to check, as in a scatter into nothing.
    return not is_zero(count) or (
        primitive is not movement.gather and not all(map(is_empty, operand_sizes))
    )
