"""The observer that quantization-aware training fuses with fake quantization."""

from __future__ import annotations

import math

from relight.errors import runtime_error, unsupported
from relight.ops.quantized import fake
from relight.ops.quantized.tensors import Choice, parameters_for_range
from relight.ops.registry.table import operator
from relight.ops.registry.traits import Trait
from relight.ops.support import require_all
from relight.ops.tensors.items import to_int
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT32
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives import reductions
from relight.tensor.primitives.movement import full, write
from relight.tensor.promotion import cast, duplicate

_NAME = "fused_moving_avg_obs_fake_quant"


def _follow(running: Tensor, seen: Tensor, rate: float) -> None:
    """A moving average, which is infinite until it has seen a value."""
    seen = views.reshape(seen, running.sizes)
    moved = p.add(running, p.multiply(p.subtract(seen, running), rate))
    write(running, p.where(p.equal(p.absolute(running), math.inf), seen, moved))


def _choice(least: Tensor, most: Tensor, lowest: int, highest: int, is_symmetric: bool) -> Choice:
    if not is_symmetric:
        return parameters_for_range(least, most, lowest, highest)
    # Only a range on both sides of zero is centred.
    straddles = p.bitwise_and(p.less(least, 0.0), p.greater(most, 0.0))
    above = float((highest - lowest) // 2)
    step = p.maximum(p.divide(least, -above - 1), p.divide(most, above))
    scale, zero_point = parameters_for_range(
        p.where(straddles, p.multiply(step, -above - 1), least),
        p.where(straddles, p.multiply(step, above), most),
        lowest,
        highest,
    )
    return Choice(scale, p.where(straddles, float(round((lowest + highest) / 2)), zero_point))


@operator(
    f"aten::{_NAME}(Tensor self, Tensor observer_on, Tensor fake_quant_on, Tensor(a!) running_min, Tensor(b!) running_max, Tensor(c!) scale, Tensor(d!) zero_point, float averaging_const, int quant_min, int quant_max, int ch_axis, bool per_row_fake_quant=False, bool symmetric_quant=False) -> Tensor",
    traits=Trait.RESHAPES | Trait.OPAQUE,
)
def observe_and_quantize(
    self: Tensor,
    observes: Tensor,
    quantizes: Tensor,
    least: Tensor,
    most: Tensor,
    scale: Tensor,
    zero_point: Tensor,
    rate: float,
    lowest: int,
    highest: int,
    axis: int,
    is_per_channel: bool,
    is_symmetric: bool,
) -> Tensor:
    if any(each.dtype is not FLOAT32 for each in (self, least, most, scale)):
        raise unsupported(f"`{_NAME}` in another dtype than float32")
    if lowest >= highest:
        raise runtime_error(f"{_NAME}: `quant_min` {lowest} is not below `quant_max` {highest}")
    if is_per_channel and (axis or self.ndim < 2):
        raise unsupported(f"`{_NAME}` along axis {axis} of shape {list(self.sizes)}")
    count, state = self.sizes[0] if is_per_channel else 1, (least, most, scale, zero_point)
    if is_per_channel and not least.numel:
        for each, start in zip(state, (math.inf, -math.inf, 1, 0)):
            each.become(full(Form(each.dtype, (count,)), start))
    if any(each.numel != count for each in state):
        raise runtime_error(f"{_NAME}: its ranges, scales and zero points need {count} elements")
    if to_int(observes):
        values, dims = self.detached(), tuple(range(is_per_channel, self.ndim))
        _follow(least, reductions.smallest(values, dims), rate)
        _follow(most, reductions.largest(values, dims), rate)
    if not to_int(quantizes):
        return duplicate(self, self.dtype)
    ends = views.flat(least), views.flat(most)
    require_all(p.less_equal(*ends), f"{_NAME} has observed no range to quantize to")
    for each, chosen in zip(state[2:], _choice(*ends, lowest, highest, is_symmetric)):
        write(each, views.reshape(cast(chosen, each.dtype), each.sizes))
    if is_per_channel:
        return fake.per_channel(self, scale, zero_point, 0, lowest, highest)
    return fake.per_tensor(self, scale, zero_point, lowest, highest)
