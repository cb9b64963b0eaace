"""Embedding tables with a byte for each number."""

from __future__ import annotations

from typing import Any

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.ops.nn.embedding_bags import embedding_bag
from relight.ops.quantized.weights import QuantizedWeights
from relight.ops.registry.custom import define_getter, define_packed_class
from relight.ops.registry.table import operator, register
from relight.ops.support import require_rank
from relight.ops.tensors.indexing import embedding
from relight.tensor import quantization as q
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import FLOAT32, UINT8, DType
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import held, positions
from relight.tensor.promotion import cast
from relight.tensor.views import reshape
from relight.values.objects import Object


class PackedEmbedding(QuantizedWeights):
    def __init__(self, weight: Tensor) -> None:
        require_rank("embedding_bag_prepack", "weight", weight, 2)
        if not isinstance(weight.dtype, q.PerChannel):
            raise runtime_error("embedding_bag_prepack: the weight must be quantized by rows")
        super().__init__("embedding_bag_prepack", weight, None, q.QUINT8)
        self.row_scales, zero_points = self.dtype.parameters(2)
        self.row_offsets = np.negative(zero_points * self.row_scales)


def _restore(state: Any) -> PackedEmbedding:
    if len(state[1]) != 1:
        raise unsupported("this saved form of a quantized embedding")
    return PackedEmbedding(state[1][0])


_EMBEDDING = define_packed_class(
    "quantized::EmbeddingPackedParamsBase",
    PackedEmbedding,
    "(int, Tensor[], float[], int[])",
    _restore,
)
define_getter(_EMBEDDING, "unpack", "Tensor", lambda packed: packed.unpack()[0])
register(
    f"quantized::embedding_bag_prepack(Tensor weight) -> {_EMBEDDING} W_prepack",
    lambda weight: _EMBEDDING.wrap(PackedEmbedding(weight)),
)
register(
    f"quantized::embedding_bag_unpack({_EMBEDDING} W_prepack) -> Tensor W_origin",
    lambda holder: _EMBEDDING.unwrap(holder).unpack()[0],
)


@operator(
    f"quantized::embedding_byte({_EMBEDDING} weight, Tensor indices, bool pruned_weights=False) -> Tensor"
)
def embedding_byte(holder: Object, indices: Tensor, pruned_weights: bool) -> Tensor:
    if pruned_weights:
        raise unsupported("pruned embedding tables")
    require_rank("embedding_byte", "indices", indices, 1, 2)
    packed: PackedEmbedding = _EMBEDDING.unwrap(holder)

    def rows(table: Array, dtype: DType = FLOAT32) -> Tensor:
        return cast(embedding(held(table, dtype), indices), FLOAT32)

    scaled = p.multiply(rows(packed.codes, UINT8), rows(packed.row_scales))
    return p.add(scaled, rows(packed.row_offsets))


@operator(
    f"quantized::embedding_bag_byte({_EMBEDDING} weight, Tensor indices, Tensor? offsets=None, bool scale_grad_by_freq=False, int mode=0, bool pruned_weights=False, Tensor? per_sample_weights=None, Tensor? compressed_indices_mapping=None, bool include_last_offset=False) -> Tensor"
)
def embedding_bag_byte(
    holder: Object,
    indices: Tensor,
    offsets: Tensor | None,
    scale_grad_by_freq: bool,
    mode: int,
    pruned_weights: bool,
    factors: Tensor | None,
    mapping: Tensor | None,
    includes_end: bool,
) -> Tensor:
    """PyTorch sums, whatever the `mode`."""
    require_rank("embedding_bag_byte", "indices", indices, 1 if offsets else 2)
    if offsets is None:
        if includes_end:
            raise unsupported("`include_last_offset` without offsets")
        offsets = p.multiply(positions(indices.sizes[0]), indices.sizes[1])
    flat = (indices.numel,)
    rows = embedding_byte(holder, reshape(indices, flat), pruned_weights)
    if factors and factors.numel == indices.numel:
        factors = reshape(factors, flat)
    return embedding_bag(rows, positions(*flat), offsets, False, 0, False, factors, includes_end)[0]
