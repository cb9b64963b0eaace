"""Operators that draw from the gamma distribution, and from the Dirichlet, which is made of it."""

from __future__ import annotations

import math

import numpy as np

from relight.ops.random.distributions import GENERATOR
from relight.ops.registry.table import operator
from relight.ops.support import require_floating
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import FLOAT64
from relight.tensor.gradient_overrides import derivative
from relight.tensor.primitives.movement import literal
from relight.tensor.primitives.randomness import Draw, Generator, source
from relight.tensor.promotion import cast


def _gamma(generator: Generator, shape: float) -> float:
    """Marsaglia and Tsang's method (2000), drawing in the order that PyTorch does."""

    def fraction() -> float:
        return 1.0 - float(generator.draw(Draw.DOUBLE, 1)[0])

    if not 0 < shape < math.inf:
        return 0.0 if shape == 0 else shape if shape > 0 else math.nan
    scale = fraction() ** (1 / shape) if shape < 1 else 1.0
    d = (shape + 1 if shape < 1 else shape) - 1 / 3
    while True:
        x = float(generator.draw(Draw.NORMAL, 1)[0])
        if (y := 1 + x / math.sqrt(9 * d)) <= 0:
            continue
        u, v = fraction(), y**3
        if u < 1 - 0.0331 * x**4 or math.log(u) < x * x / 2 + d * (1 - v + math.log(v)):
            return scale * d * v


def _gammas(name: str, shapes: Tensor, given: Generator | None) -> Array:
    require_floating(name, shapes.dtype)
    generator = source(given)
    with generator.lock:
        drawn = [_gamma(generator, each) for each in cast(shapes, FLOAT64).array.ravel().tolist()]
    return np.array(drawn, np.float64).reshape(shapes.sizes)


@operator(f"aten::_standard_gamma(Tensor self, {GENERATOR}) -> Tensor")
@derivative(None)
def standard_gamma(self: Tensor, generator: Generator | None) -> Tensor:
    gammas = _gammas("_standard_gamma", self, generator)
    return literal(np.maximum(gammas, np.finfo(self.dtype.computed_as.numpy).tiny), self.dtype)


@operator(f"aten::_sample_dirichlet(Tensor self, {GENERATOR}) -> Tensor")
@derivative(None)
def sample_dirichlet(self: Tensor, generator: Generator | None) -> Tensor:
    """No share is quite 0 or 1, so that its logarithm is finite."""
    gammas = np.maximum(_gammas("_sample_dirichlet", self, generator), np.finfo(np.float64).tiny)
    limits = np.finfo(self.dtype.computed_as.numpy)
    shares = gammas / gammas.sum(-1, keepdims=True)
    return literal(np.clip(shares, limits.tiny, 1 - limits.epsneg), self.dtype)
