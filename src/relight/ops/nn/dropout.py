"""Layers that are random in training."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relight.errors import runtime_error
from relight.ops.nn.activations import SELU_ALPHA, SELU_SCALE, leaky_relu
from relight.ops.random.discrete_distributions import flips
from relight.ops.random.distributions import drawn
from relight.ops.registry.table import operator, register, writing_to_self
from relight.ops.registry.traits import Trait
from relight.ops.support import floating, promoted
from relight.ops.tensors.scattering import masked_scatter
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, Scalar
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full, literal
from relight.tensor.primitives.randomness import Draw, Generator, source
from relight.tensor.promotion import cast, duplicate
from relight.tensor.sizes import is_empty


def _is_active(probability: float, train: bool) -> bool:
    if not 0 <= probability <= 1:
        raise runtime_error(f"a dropout probability is between 0 and 1, not {probability}")
    return train and probability > 0


def _kept(input: Tensor, probability: float, by_channel: bool) -> Tensor:
    if not by_channel:
        return drawn(flips, Form(BOOL, *p.result_layout([input])), None, 1 - probability)
    if input.ndim < 2:
        raise runtime_error(f"feature dropout needs at least 2 dimensions, not {input}")
    form = Form(BOOL, input.sizes[:2] + (1,) * (input.ndim - 2))
    return drawn(flips, form, None, 1 - probability)


def _zeroed(x: Tensor, is_kept: Tensor, probability: float) -> Tensor:
    scale = 1 / (1 - probability) if probability < 1 else 0.0
    return p.multiply(p.multiply(x, cast(is_kept, x.dtype)), scale)


def _saturated(x: Tensor, is_kept: Tensor, probability: float) -> Tensor:
    """Drops to SELU's floor, then restores a mean of 0 and a variance of 1."""
    depth = SELU_ALPHA * SELU_SCALE
    scale = ((1 - probability) * (1 + probability * depth**2)) ** -0.5
    kept = cast(is_kept, x.dtype)
    shift = p.multiply(p.add(kept, probability - 1), depth)
    return p.multiply(p.add(p.multiply(x, kept), shift), scale)


def _drop(
    formula: Callable[..., Tensor], by_channel: bool, input: Tensor, probability: float, train: bool
) -> Tensor:
    if not _is_active(probability, train) or is_empty(input.sizes):
        return input
    if probability == 1:
        return promoted(p.multiply, input, False)
    is_kept = _kept(input, probability, by_channel)
    return promoted(lambda x: formula(x, is_kept, probability), input, floating=True)


dropout = functools.partial(_drop, _zeroed, False)

for _name, _function in {
    "dropout": dropout,
    "feature_dropout": functools.partial(_drop, _zeroed, True),
    "alpha_dropout": functools.partial(_drop, _saturated, False),
    "feature_alpha_dropout": functools.partial(_drop, _saturated, True),
}.items():
    register(
        f"aten::{_name}(Tensor input, float p, bool train) -> Tensor",
        _function,
        traits=Trait.MAY_ALIAS | Trait.RANDOM,
    )
    register(
        f"aten::{_name}_(Tensor(a!) self, float p, bool train) -> Tensor(a!)",
        writing_to_self(_function),
        traits=Trait.MAY_ALIAS | Trait.RANDOM,
    )


@operator(
    "aten::native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
    traits=Trait.MAY_ALIAS | Trait.RANDOM,
)
def native_dropout(input: Tensor, probability: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if not _is_active(probability, train is not False):
        return duplicate(input, input.dtype), full(Form(BOOL, input.sizes), True)
    is_kept = _kept(input, probability, False)
    return promoted(lambda x: _zeroed(x, is_kept, probability), input, floating=True), is_kept


_SLOPES = "Scalar lower=0.125, Scalar upper=0.33333333333333331, bool training=False, Generator? generator=None"


@operator(
    f"aten::rrelu_with_noise_functional(Tensor self, Tensor noise, {_SLOPES}) -> (Tensor, Tensor noise_out)"
)
@floating
def rrelu_with_noise(
    self: Tensor,
    noise: Tensor,
    lower: Scalar,
    upper: Scalar,
    training: bool,
    generator: Generator | None,
) -> tuple[Tensor, Tensor]:
    """The second result has the factors that were drawn, and outside training is `noise` again."""
    if lower > upper:
        raise runtime_error(f"rrelu needs `lower` <= `upper`, but {lower} > {upper}")
    if not training:
        result = views.contiguous(leaky_relu(self, (lower + upper) / 2))
        return result, duplicate(noise, noise.dtype)
    generator, leaks = source(generator), p.less_equal(self, 0.0)
    levels = generator.draw(Draw.DOUBLE, int(leaks.array.sum()))
    slopes = literal(levels * (upper - lower) + lower, self.dtype)
    factors = masked_scatter(full(Form(self.dtype, self.sizes), 1.0), leaks, slopes).result()
    return p.multiply(factors, self), factors


@operator(f"aten::rrelu(Tensor self, {_SLOPES}) -> Tensor", in_place=True)
def rrelu(self: Tensor, *options: Any) -> Tensor:
    return rrelu_with_noise(self, full(Form(self.dtype, (0,)), 0), *options)[0]
