"""Random numbers, drawn from a Mersenne Twister in the way that PyTorch's CPU kernels do."""

from __future__ import annotations

import copy
import functools
import math
import os
from contextvars import ContextVar
from typing import Any

import numpy as np

from relight.tensor.array_counter import reserve
from relight.tensor.core import Array
from relight.tensor.primitive import forbid_tracing

# The Box-Muller transform pairs each of the first half of a block with one of the second.
_BLOCK = 16


class Generator:
    def __init__(self, seed: int) -> None:
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self._bits = np.random.MT19937()
        # Only NumPy's legacy class seeds the state by the original recipe.
        state: Any = np.random.RandomState(seed & 0xFFFFFFFF).get_state(legacy=False)
        self._bits.state = state
        self._spare_normals: list[float] = []

    def integers(self, count: int, is_wide: bool) -> Array:
        """As uint64, with 64 random bits each, or else 32."""
        reserve(count)
        if not is_wide:
            return self._bits.random_raw(count)
        halves = self._bits.random_raw(2 * count)
        return halves[::2] << 32 | halves[1::2]

    def uniform(self, count: int, is_double: bool = True) -> Array:
        """From 0 up to 1, in float64 or float32."""
        digits, dtype = (53, np.float64) if is_double else (24, np.float32)
        whole: Array = (self.integers(count, is_double) % (1 << digits)).astype(dtype)
        return whole / (1 << digits)

    def normal(self, count: int) -> Array:
        """Normal numbers are drawn in pairs, and one left over is kept for the next draw."""
        spare, self._spare_normals = self._spare_normals, []
        turns, tails = self.uniform((count - len(spare) + 1) // 2 * 2).reshape(-1, 2).T
        values = np.concatenate([spare, np.stack(_box_muller(turns, tails), 1).ravel()])
        self._spare_normals = values[count:].tolist()
        return values[:count]

    def normal_in_blocks(self, count: int, is_double: bool, is_half: bool) -> Array:
        """For a contiguous tensor. Where blocks do not cover it, its last 16 are drawn again."""
        if count < _BLOCK:
            return self.normal(count)
        covered = count - count % _BLOCK
        values = _normal_blocks(self.uniform(covered if is_half else count, is_double)[:covered])
        if covered == count:
            return values
        return np.concatenate(
            [values[: count - _BLOCK], _normal_blocks(self.uniform(_BLOCK, is_double))]
        )

    def poisson(self, rate: float) -> int:
        if rate >= 10:
            return self._poisson_by_rejection(rate)
        count, product, limit = 0, 1.0, math.exp(-rate)
        while rate and (product := product * self.uniform(1)[0]) > limit:
            count += 1
        return count

    def _poisson_by_rejection(self, rate: float) -> int:
        """Hormann's transformed rejection with a squeeze (1993), whose constants these are."""
        b = 0.931 + 2.53 * math.sqrt(rate)
        a, scale = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4)
        while True:
            u, v = self.uniform(2) - (0.5, 0)
            margin = 0.5 - abs(u)
            count: int = math.floor((2 * a / margin + b) * u + rate + 0.43)
            if margin >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2):
                return count
            if count >= 0 and (margin >= 0.013 or v <= margin):
                log_mass = count * math.log(rate) - rate - math.lgamma(count + 1)
                if np.log(v * scale / (a / margin**2 + b)) <= log_mass:
                    return count


def _box_muller(turns: Array, tails: Array) -> tuple[Array, Array]:
    radius, angle = np.sqrt(-2 * np.log1p(-tails)), 2 * math.pi * turns
    return radius * np.cos(angle), radius * np.sin(angle)


def _normal_blocks(uniform: Array) -> Array:
    halves = uniform.reshape(-1, 2, _BLOCK // 2)
    return np.stack(_box_muller(halves[:, 1], halves[:, 0]), 1).ravel()


_PRIVATE: ContextVar[Generator | None] = ContextVar("private_generator", default=None)


@functools.cache
def _shared() -> Generator:
    return Generator(int.from_bytes(os.urandom(4), "little"))


def source(generator: Generator | None) -> Generator:
    """The generator to draw from: by default, the one that the whole process shares."""
    forbid_tracing("it draws random numbers")
    return generator or _PRIVATE.get() or _shared()


def draw_privately() -> None:
    """Makes this context draw from a copy of the process's stream, which stays as it is."""
    _PRIVATE.set(copy.deepcopy(_shared()))
