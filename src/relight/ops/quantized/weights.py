"""What packed linear layers, convolutions and embeddings share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from math import prod

import numpy as np

from relight.errors import runtime_error
from relight.ops.support import require_shape
from relight.tensor import quantization as q
from relight.tensor import views
from relight.tensor.core import Array, Tensor, adopt
from relight.tensor.dtypes import FLOAT32, INT8, INT32
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import held, literal
from relight.tensor.promotion import cast
from relight.tensor.spilling import note_read, pages_of

# What a fused operator's name adds to the plain one's.
RELU_SUFFIXES = {"": False, "_relu": True}


def rectified(values: Tensor, has_relu: bool) -> Tensor:
    return p.maximum(values, 0.0) if has_relu else values


def private_floats(operation: str, name: str, tensor: Tensor) -> Array:
    """A copy, so that no later write reaches packed weights."""
    if tensor.dtype is not FLOAT32:
        raise runtime_error(f"{operation}: `{name}` must be float32, not {tensor.dtype}")
    return np.array(tensor.array, order="C")


def _private_codes(weight: Tensor) -> Array:
    """A large archive's codes are not copied. A later write moves the writer instead."""
    codes, storage = q.codes_of(weight), weight.storage
    if pages_of(storage.data) is not None and codes.is_contiguous and not storage.is_written:
        codes.fix()
        if storage.is_fixed:
            storage.sharing_copy()
            return codes.array
    return np.array(codes.array, order="C")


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


def offsets(totals: Tensor, zero_point: Tensor | int) -> Tensor | None:
    """The bias that turns sums over the input's codes into sums over its levels.

    `totals` has the sum of each output's weights.
    """
    if isinstance(zero_point, int) and not zero_point:
        return None
    return p.negate(p.multiply(totals, zero_point))


class QuantizedWeights:
    """Quantized per tensor, or along their first dimension."""

    def __init__(
        self, operation: str, weight: Tensor, bias: Array | None, kind: q.Kind = q.QINT8
    ) -> None:
        dtype = q.scheme_of(weight)
        if dtype.kind is not kind:
            raise runtime_error(f"{operation}: the weight must be {kind.name}, not {dtype}")
        self.codes = _private_codes(weight)
        if isinstance(dtype, q.PerChannel):
            if dtype.axis:
                raise runtime_error(f"{operation}: the weight must be quantized along dimension 0")
            copy = adopt(self.codes, kind.stored)
            dtype = q.per_channel(copy, kind, dtype.scales, dtype.zero_points, 0)
        self.dtype = dtype
        self.bias = bias

    @functools.cached_property
    def _totals(self) -> Array:
        note_read(self.codes)
        totals: Array = self.codes.sum(tuple(range(1, self.codes.ndim)), np.int32)
        return totals

    def sums(self, product: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Exact sums of products of levels, in float32.

        `product` gives them for int8 weights, of which it also gets the total of each row. Levels
        need not fit in a byte, so any zero points of the weights make a product of their own.
        """
        sums = product(held(self.codes, INT8), held(self._totals, INT32))
        if (zero_points := self.dtype.parameters(self.codes.ndim)[1]).any():
            spread = views.broadcast(literal(zero_points, INT8), self.codes.shape)
            of_rows = np.broadcast_to(zero_points.ravel().astype(np.int32), len(self.codes))
            totals = literal(of_rows * prod(self.codes.shape[1:]), INT32)
            sums = p.subtract(sums, product(spread, totals))
        return cast(sums, FLOAT32)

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
        return q.from_levels(levels, output, has_relu)
