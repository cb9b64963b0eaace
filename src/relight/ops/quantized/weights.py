"""What packed linear layers, convolutions and embeddings share."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

import numpy as np

from relight.errors import runtime_error
from relight.ops.support import require_shape
from relight.tensor import quantization as q
from relight.tensor.core import Array, Tensor, adopt
from relight.tensor.dtypes import FLOAT32, FLOAT64
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import held, literal
from relight.tensor.promotion import cast
from relight.tensor.views import narrow

# What a fused operator's name adds to the plain one's.
RELU_SUFFIXES = {"": False, "_relu": True}


def rectified(values: Tensor, has_relu: bool) -> Tensor:
    return p.maximum(values, 0.0) if has_relu else values


def private_floats(operation: str, name: str, tensor: Tensor) -> Array:
    """A copy, so that no later write reaches packed weights."""
    if tensor.dtype is not FLOAT32:
        raise runtime_error(f"{operation}: `{name}` must be float32, not {tensor.dtype}")
    return np.array(tensor.array, order="C")


def private_bias(operation: str, bias: Tensor | None, outputs: int) -> Array | None:
    require_shape(operation, "bias", bias, (outputs,))
    return private_floats(operation, "bias", bias) if bias else None


def fresh(values: Array | None) -> Tensor | None:
    return None if values is None else literal(values, FLOAT32)


def constant(values: Array | None) -> Tensor | None:
    return None if values is None else held(values, FLOAT32)


def activation_scheme(operation: str, input: Tensor) -> q.PerTensor:
    dtype = q.per_tensor_scheme(input)
    if dtype.kind is not q.QUINT8:
        raise runtime_error(f"{operation}: the input must be quint8, not {dtype}")
    return dtype


def _has_exact_sums(rows: Array) -> bool:
    """Whether no sum of a row's levels, each times one of 256 adjacent levels, can pass 2^24."""
    rest = tuple(range(1, rows.ndim))
    positive = rows.sum(rest, np.float64, where=rows > 0)
    negative = positive - rows.sum(rest, np.float64)
    return bool(255 * np.maximum(positive, negative).max(initial=0) <= 1 << 24)


class QuantizedWeights:
    """Quantized per tensor, or along their first dimension."""

    # Whether the outputs lie along the second dimension.
    is_transposed = False

    def __init__(
        self, operation: str, weight: Tensor, bias: Array | None, kind: q.Kind = q.QINT8
    ) -> None:
        dtype = q.scheme_of(weight)
        if dtype.kind is not kind:
            raise runtime_error(f"{operation}: the weight must be {kind.name}, not {dtype}")
        self.codes = np.array(q.codes_of(weight).array, order="C")
        if isinstance(dtype, q.PerChannel):
            if dtype.axis:
                raise runtime_error(f"{operation}: the weight must be quantized along dimension 0")
            copy = adopt(self.codes, kind.stored)
            dtype = q.per_channel(copy, kind, dtype.scales, dtype.zero_points, 0)
        self.dtype = dtype
        self.bias = bias

    @functools.cached_property
    def levels(self) -> Array:
        """Made on first use, since it is four times as large as the codes."""
        levels = self.codes.astype(np.float32)
        levels -= self.dtype.parameters(levels.ndim)[1]
        return levels

    def exact_sums(
        self, product: Callable[[Tensor, Tensor], Tensor], input: Tensor, dim: int
    ) -> Tensor:
        """`product` of the input's levels and the weights', as PyTorch's int32 sums give it.

        `dim` is the dimension of `input` that is summed over with the weights' second.
        """
        levels, parts = held(self.levels, FLOAT32), self._exact_parts
        if len(parts) == 1:
            return product(input, levels)
        # The groups of a convolution would each need parts of their own.
        if not parts or input.sizes[dim] != levels.sizes[1]:
            return cast(product(cast(input, FLOAT64), cast(levels, FLOAT64)), FLOAT32)
        sums = (
            cast(product(narrow(input, dim, *part), narrow(levels, 1, *part)), FLOAT64)
            for part in parts
        )
        return cast(functools.reduce(p.add, sums), FLOAT32)

    @functools.cached_property
    def _exact_parts(self) -> list[tuple[int, int]]:
        """Starts and lengths along the second dimension, within which float32 sums are exact."""
        depth = self.levels.shape[1]
        if self.is_transposed:
            return [(0, depth)] if _has_exact_sums(self.levels.swapaxes(0, 1)) else []
        for count in (1, 2, 4, 8, 16, 32):
            edges = sorted({depth * n // count for n in range(count + 1)})
            parts = [(start, end - start) for start, end in itertools.pairwise(edges)]
            if all(_has_exact_sums(self.levels[:, start : start + n]) for start, n in parts):
                return parts or [(0, 0)]
        return []

    @property
    def scales(self) -> Array:
        return self.dtype.parameters(1)[0]

    def unpack(self) -> tuple[Tensor, Tensor | None]:
        return q.retyped(literal(self.codes, self.dtype.kind.stored), self.dtype), fresh(self.bias)

    def requantize(
        self, sums: Tensor, dim: int, input: q.PerTensor, output: q.PerTensor, has_relu: bool
    ) -> Tensor:
        """The result, from sums of products of levels whose channels lie along `dim`."""

        def along(values: Array) -> p.Operand:
            return q.factor(values.reshape(-1, *[1] * (sums.ndim - dim - 1)))

        # The order of these float32 operations is FBGEMM's, and decides near ties.
        units = np.float32(input.scale) * self.scales
        if self.bias is not None:
            sums = p.add(sums, along(self.bias / units if units.ndim else self.bias * (1 / units)))
        levels = p.multiply(sums, along(units / np.float32(output.scale)))
        return q.from_levels(rectified(levels, has_relu), output)
