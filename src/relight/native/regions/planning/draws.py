"""The steps of random draws."""

from __future__ import annotations

from relight.native.kernels import draws
from relight.native.regions.planning.batches import Planner, routine_step
from relight.native.regions.planning.steps import Step, describe
from relight.native.regions.trace import Call, Operand
from relight.tensor.dtypes import INT64, DType
from relight.tensor.primitive import Primitive
from relight.tensor.primitives import randomness
from relight.tensor.primitives.randomness import KEY_WORDS, Draw


def _values(
    node: Call, state: Operand, kind: Draw, count: int, dtype: DType, bound: int
) -> list[Step]:
    args = node.whole, state, count, bound, kind
    step = routine_step(node, draws.draw, (), *args, nanoseconds=2 * count)
    return [step._replace(description=describe([f"draw {kind.name.lower()}"], node.whole))]


def _state_after(node: Call, state: Operand, kind: Draw, count: int) -> list[Step]:
    args = node.whole, state, count, int(kind)
    return [routine_step(node, draws.advance, (), *args, nanoseconds=count // 4)]


def _seeded_state(node: Call, state: Operand, seed: Operand) -> list[Step] | None:
    # A cast may lie about the type of a number.
    if seed.dtype is not INT64:
        return None
    return [routine_step(node, draws.seed, (), node.whole, seed, nanoseconds=2 * KEY_WORDS)]


def _running_shares(node: Call, weights: Operand) -> list[Step]:
    *batch, count = weights.sizes
    args = node.whole, weights, weights.strides[-1], count
    return [routine_step(node, draws.shares, batch, *args, nanoseconds=count)]


PLANNERS: dict[Primitive, Planner] = {
    randomness.random_values: _values,
    randomness.state_after: _state_after,
    randomness.seeded_state: _seeded_state,
    randomness.running_shares: _running_shares,
}
