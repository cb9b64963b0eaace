"""Quantized operators, with the arithmetic of PyTorch's x86 engine.

Start with `tensors`, which quantizes and dequantizes, and then `linear`. `weights` has the packed
weights, and `ordinary` lets `aten::` operators take quantized tensors.
"""

from relight.ops.quantized import (  # noqa: F401
    convolution,
    elementwise,
    embedding,
    fake,
    linear,
    ordinary,
    recurrent,
    tensors,
)
