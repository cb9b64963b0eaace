"""Operators of programs that a CPU's libtorch cannot run, restated in those that it can.

So whatever uses them can be saved. A function's parameters have the names of its operator's.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from relight.frontend.builder import Builder
from relight.frontend.exported.arithmetic import compute
from relight.frontend.exported.operands import require, truth
from relight.frontend.exported.operators import call_overload
from relight.frontend.exported.program import DTypeName, Lack, OperatorName
from relight.ir.graph import Value
from relight.types.structural import TENSOR

_FLOAT32 = DTypeName("float32")


def call_composite(
    b: Builder, name: str, positional: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    try:
        given = inspect.signature(COMPOSITES[name]).bind(b, *positional, **named)
    except TypeError:
        raise b.unsupported(f"these arguments of `{name}`") from None
    return COMPOSITES[name](*given.args, **given.kwargs)


def _aten(b: Builder, name: str, *operands: Any, **named: Any) -> Value:
    return call_overload(b, OperatorName(f"aten::{name}"), operands, named)[0]


def _is_tensor(given: Any) -> bool:
    return isinstance(given, Value) and given.type is TENSOR


def _as_number(b: Builder, given: Any) -> Any:
    """A tensor of one element becomes 0-d, so that it widens no result."""
    return _aten(b, "reshape", given, []) if _is_tensor(given) else given


def _codes(
    b: Builder, values: Any, scale: Any, zero_point: Any, bounds: Sequence[Any], dtype: Any
) -> Value:
    is_tensor = _is_tensor(scale)
    inverse = _aten(b, "reciprocal", scale) if is_tensor else compute(b, "truediv", [1.0, scale])
    steps = _aten(b, "round", _aten(b, "mul", _aten(b, "to", values, _FLOAT32), inverse))
    clamped = _aten(b, "clamp", _aten(b, "add", steps, zero_point), *bounds)
    return _aten(b, "to", clamped, dtype)


def _quantize_per_tensor(
    b: Builder, input: Any, scale: Any, zero_point: Any, quant_min: Any, quant_max: Any, dtype: Any
) -> list[Any]:
    scale, zero_point, *bounds = (
        _as_number(b, each) for each in (scale, zero_point, quant_min, quant_max)
    )
    return [_codes(b, input, scale, zero_point, bounds, dtype)]


def _dequantize_per_tensor(
    b: Builder, input: Any, scale: Any, zero_point: Any, *_: Any, out_dtype: Any = None
) -> list[Any]:
    dtype = out_dtype or _FLOAT32
    steps = _aten(b, "sub", _aten(b, "to", input, dtype), _as_number(b, zero_point))
    return [_aten(b, "to", _aten(b, "mul", steps, _as_number(b, scale)), dtype)]


def _quantize_per_channel(
    b: Builder,
    input: Any,
    scales: Any,
    zero_points: Any,
    axis: Any,
    quant_min: Any,
    quant_max: Any,
    dtype: Any,
) -> list[Any]:
    channels_last = _aten(b, "transpose", input, axis, -1)
    codes = _codes(b, channels_last, scales, zero_points, (quant_min, quant_max), dtype)
    return [_aten(b, "transpose", codes, axis, -1)]


def _dequantize_per_channel(
    b: Builder, input: Any, scales: Any, zero_points: Any, axis: Any, *_: Any, out_dtype: Any = None
) -> list[Any]:
    steps = _aten(b, "transpose", input, axis, -1)
    if zero_points is not None:
        steps = _aten(b, "sub", steps, zero_points)
    values = _aten(b, "to", _aten(b, "mul", steps, scales), out_dtype or _FLOAT32)
    return [_aten(b, "transpose", values, axis, -1)]


def _choose_qparams(
    b: Builder, input: Any, quant_min: Any, quant_max: Any, eps: Any, dtype: Any
) -> list[Any]:
    """The scale and the zero point of a range that holds the input's values and zero."""
    low = _aten(b, "clamp", _aten(b, "min", input), None, 0)
    high = _aten(b, "clamp", _aten(b, "max", input), 0, None)
    step = _aten(b, "div", _aten(b, "sub", high, low), compute(b, "sub", [quant_max, quant_min]))
    scale = _aten(b, "maximum", step, _aten(b, "full", [1], eps, dtype=_FLOAT32))
    zero_point = _aten(b, "rsub", _aten(b, "round", _aten(b, "div", low, scale)), quant_min)
    zero_point = _aten(b, "clamp", zero_point, quant_min, quant_max)
    return [
        _aten(b, "to", scale, DTypeName("float64")),
        _aten(b, "to", zero_point, DTypeName("int64")),
    ]


def _for_backward(count: int) -> list[Lack]:
    return [Lack("the results that a GPU's attention keeps for its backward pass")] * count


def _cudnn_attention(
    b: Builder,
    query: Any,
    key: Any,
    value: Any,
    attn_bias: Any,
    compute_log_sumexp: Any,
    dropout_p: Any = 0.0,
    is_causal: Any = False,
    return_debug_mask: Any = False,
    scale: Any = None,
) -> list[Any]:
    operands = query, key, value, attn_bias, dropout_p, is_causal
    result = _aten(b, "scaled_dot_product_attention", *operands, scale=scale, enable_gqa=True)
    return [result, *_for_backward(8)]


def _flash_attention(b: Builder, query: Any, key: Any, value: Any, **options: Any) -> list[Any]:
    if options.get("is_causal"):
        # With more keys than queries, this kernel alone aligns its mask with the last key.
        lengths = [_aten(b, "size", each, -2) for each in (query, key)]
        message = "relight does not support causal flash attention over unequal lengths"
        require(b, truth(b, compute(b, "eq", lengths)), message, NotImplementedError)
    return call_composite(b, _CUDNN, (query, key, value, None, False), options)


def _efficient_attention(b: Builder, **operands: Any) -> list[Any]:
    """The program goes on to view the result, whose heads this kernel puts inside its rows."""
    by_rows = _aten(b, "transpose", call_composite(b, _CUDNN, (), operands)[0], 1, 2)
    return [_aten(b, "transpose", _aten(b, "contiguous", by_rows), 1, 2), *_for_backward(3)]


def _grouped_product(b: Builder, input: Any, weight: Any, offs: Any) -> list[Any]:
    return [_aten(b, "_grouped_mm", input, weight, offs)]


_CUDNN = "aten::_scaled_dot_product_cudnn_attention"
COMPOSITES: dict[str, Callable[..., list[Any]]] = {
    "quantized_decomposed::quantize_per_tensor": _quantize_per_tensor,
    "quantized_decomposed::dequantize_per_tensor": _dequantize_per_tensor,
    "quantized_decomposed::quantize_per_channel": _quantize_per_channel,
    "quantized_decomposed::dequantize_per_channel": _dequantize_per_channel,
    "quantized_decomposed::choose_qparams": _choose_qparams,
    _CUDNN: _cudnn_attention,
    "aten::_scaled_dot_product_flash_attention": _flash_attention,
    "aten::_scaled_dot_product_efficient_attention": _efficient_attention,
    "transformers::grouped_mm_fallback": _grouped_product,
}
