"""Attention, and the fused layers that scripted transformers call outside training."""

from __future__ import annotations

import math
from typing import Any

from relight.errors import runtime_error, unsupported
from relight.ops.linalg.matrix_products import linear, matmul
from relight.ops.nn.activations import gelu, relu, softmax
from relight.ops.nn.dropout import dropout
from relight.ops.nn.normalization import layer_norm
from relight.ops.registry.table import operator
from relight.ops.support import floating, require_rank, require_same_dtype, require_shape
from relight.ops.tensors.nested import Nested
from relight.ops.tensors.reductions import mean
from relight.ops.tensors.shapes import chunk
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, FLOAT32, FLOAT64
from relight.tensor.gradient_overrides import recomputed_over
from relight.tensor.padding import each_repeated
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import convert, positions
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.primitives.reductions import peak, total
from relight.tensor.promotion import as_tensor, cast, size_as
from relight.tensor.sizes import is_empty, is_one, is_symbolic, most

_KEY_PADDING_MASK = 1


def _scores(query: Tensor, key: Tensor, scale: float | None) -> Tensor:
    factor: Operand | None = scale
    if factor is None and is_symbolic(query.sizes[-1]):
        width = size_as(most(query.sizes[-1], 1), FLOAT64)
        factor = cast(p.divide(1.0, p.sqrt(width)), query.dtype)
    elif factor is None:
        factor = 1 / math.sqrt(query.sizes[-1] or 1)
    return matmul(p.multiply(query, factor), views.transpose(key, key.ndim - 2, key.ndim - 1))


def _softmax_parts(scores: Tensor) -> tuple[Tensor, Operand]:
    """The numerators and the denominators. A row that is wholly masked attends to nothing."""
    if is_empty(scores.sizes):
        return scores, 1.0
    last = (scores.ndim - 1,)
    top = peak(scores, last)
    is_masked = p.equal(top, -math.inf)
    weights = p.exp(p.subtract(scores, p.where(is_masked, 0.0, top)))
    return weights, p.where(is_masked, 1.0, total(weights, last))


def _shared_heads(tensor: Tensor, heads: int) -> Tensor:
    dim = tensor.ndim - 3
    if dim < 0 or not tensor.sizes[dim] or heads % tensor.sizes[dim]:
        raise runtime_error(f"attention: {heads} heads cannot share shape {list(tensor.sizes)}")
    return each_repeated(tensor, dim, heads // tensor.sizes[dim])


def _is_fused_in_pytorch(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    """Its fused kernel lays the result out like the query, and traced code views it so."""
    return (mask is None or mask.ndim in (2, 4)) and all(
        each.ndim == 4
        and not is_empty(each.sizes)
        and (is_one(each.strides[3]) or each.sizes[3] == 1)
        and (*each.sizes[:2], each.sizes[3]) == (*query.sizes[:2], query.sizes[3])
        for each in (query, key, value)
    )


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> tuple[Tensor, Tensor]:
    """The result, and the masked scores that it comes from."""
    require_same_dtype("attention", query=query, key=key, value=value)
    dtype, work = query.dtype, query.dtype.computed_as
    if not dtype.is_floating or min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa:
        raise runtime_error(f"attention cannot use a query {query}, key {key} and value {value}")
    if mask and mask.dtype not in (BOOL, FLOAT32, dtype):
        raise runtime_error(f"attention: a mask must be bool or {dtype}, not {mask.dtype}")
    if enable_gqa:
        key, value = _shared_heads(key, query.sizes[-3]), _shared_heads(value, query.sizes[-3])
    is_fused = not dropout_p and _is_fused_in_pytorch(query, key, value, mask)
    if mask and is_causal and not is_fused:
        raise runtime_error("attention takes either `attn_mask` or `is_causal`")
    scores = _scores(cast(query, work), cast(key, work), scale)
    if mask:
        if mask.dtype is BOOL:
            mask = p.where(mask, as_tensor(0.0, work), -math.inf)
        scores = p.add(scores, views.broadcast(cast(mask, work), scores.sizes))
    if is_causal:
        rows, columns = map(positions, scores.sizes[-2:])
        scores = p.where(p.less_equal(columns, views.unsqueeze(rows, 1)), scores, -math.inf)
    weights, totals = _softmax_parts(scores)
    if is_fused:
        # As PyTorch's kernel does, it divides the results, which are fewer than the weights.
        result = p.divide(matmul(weights, cast(value, work)), totals)
    else:
        result = matmul(dropout(p.divide(weights, totals), dropout_p, True), cast(value, work))
    if is_fused and not query.is_contiguous:
        return convert(result, dtype, p.result_layout([query])[1]), scores
    return cast(result, dtype), scores


@operator(
    "aten::scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, float dropout_p=0., bool is_causal=False, *, float? scale=None, bool enable_gqa=False) -> Tensor"
)
@recomputed_over(lambda query, key, value, mask, dropout_p, *rest: None if dropout_p else 2)
def scaled_dot_product_attention(*args: Any) -> Tensor:
    return attend(*args)[0]


def _hidden_by(mask: Tensor, mask_type: int | None) -> Tensor:
    """The fused layers hide every key whose mask is not 0, and do not add a float mask."""
    if mask.ndim == 2 and mask_type == _KEY_PADDING_MASK:
        mask = views.unsqueeze(views.unsqueeze(mask, 1), 1)
    elif mask.ndim != (2 if mask_type == 0 else 4):
        raise unsupported(f"a mask of type {mask_type} and shape {list(mask.sizes)}")
    return cast(mask, BOOL)


@operator(
    "aten::_native_multi_head_attention(Tensor query, Tensor key, Tensor value, int embed_dim, int num_head, Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias, Tensor? mask=None, bool need_weights=True, bool average_attn_weights=True, int? mask_type=None) -> (Tensor, Tensor)"
)
@floating
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None,
    need_weights: bool,
    average_weights: bool,
    mask_type: int | None,
) -> tuple[Tensor, Tensor | None]:
    require_rank("attention", "query", query, 3)
    batch, length, _ = query.sizes
    for name, each in {"query": query, "key": key, "value": value}.items():
        require_shape("attention", name, each, (batch, length, width))
    require_shape("attention", "qkv_weight", qkv_weight, (3 * width, width))
    require_shape("attention", "qkv_bias", qkv_bias, (3 * width,))
    if heads < 1 or width % heads:
        raise runtime_error(f"attention: {width} features cannot form {heads} heads")
    if query is key is value:
        projected = chunk(linear(query, qkv_weight, qkv_bias), 3, 2)
    else:
        thirds = chunk(qkv_weight, 3, 0), chunk(qkv_bias, 3, 0)
        projected = list(map(linear, (query, key, value), *thirds))
    queries, keys, values = (
        views.transpose(views.reshape(each, (batch, length, heads, width // heads)), 1, 2)
        for each in projected
    )
    scores = _scores(queries, keys, None)
    if mask:
        hidden = views.broadcast(_hidden_by(mask, mask_type), scores.sizes)
        scores = p.where(hidden, -math.inf, scores)
    weights = softmax(scores, 3, None)
    joined = views.reshape(views.transpose(matmul(weights, values), 1, 2), query.sizes)
    result = linear(joined, proj_weight, proj_bias)
    if not need_weights:
        return result, None
    return result, mean(weights, 1) if average_weights else weights


@operator(
    "aten::_transformer_encoder_layer_fwd(Tensor src, int embed_dim, int num_heads, Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias, bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, Tensor norm_bias_1, Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, Tensor ffn_bias_1, Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor? mask=None, int? mask_type=None) -> Tensor"
)
def encoder_layer(
    source: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None,
    mask_type: int | None,
) -> Tensor:
    def self_attend(x: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        options = mask, False, False, mask_type
        return multi_head_attention(x, x, x, width, heads, *weights, *options)[0]

    def feed_forward(x: Tensor) -> Tensor:
        inner = linear(x, ffn_weight_1, ffn_bias_1)
        return linear(gelu(inner, "none") if use_gelu else relu(inner), ffn_weight_2, ffn_bias_2)

    result = source
    if isinstance(source, Nested):
        if mask:
            raise runtime_error("a transformer layer takes either a nested tensor or a mask")
        result, mask, mask_type = source.padded, source.is_padding, _KEY_PADDING_MASK
    for block, weight, bias in (
        (self_attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        if norm_first:
            result = p.add(result, block(layer_norm(result, [width], weight, bias, eps)))
        else:
            result = layer_norm(p.add(result, block(result)), [width], weight, bias, eps)
    return Nested(result, source.is_padding) if isinstance(source, Nested) else result
