"""Quantizes tensors and models with PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.ao import quantization

from support.values import floats

marks = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.skipif(torch.backends.quantized.engine != "fbgemm", reason="needs FBGEMM"),
]
Q = torch.ops.quantized


def uniform(*shape):
    return np.tanh(floats(*shape))


def statically_quantized(model, shape, fused=(), per_channel=True):
    """Calibrated for half the codes, past which PyTorch's sums saturate on a CPU without VNNI."""
    model = quantization.QuantWrapper(model).eval()
    default = quantization.get_default_qconfig("x86")
    model.qconfig = quantization.QConfig(
        quantization.MinMaxObserver.with_args(reduce_range=True),
        default.weight if per_channel else quantization.default_weight_observer,
    )
    if fused:
        quantization.fuse_modules(model.module, fused, inplace=True)
    quantization.prepare(model, inplace=True)
    model(torch.from_numpy(uniform(16, *shape[1:])))
    return quantization.convert(model)


def quantized(x, scale=0.0371, zero_point=117, dtype=torch.quint8):
    return torch.quantize_per_tensor(x, scale, zero_point, dtype)


def dynamically_quantized(layer, weights):
    configuration = {
        "int8": quantization.default_dynamic_qconfig,
        "per channel": quantization.per_channel_dynamic_qconfig,
        "fp16": quantization.float16_dynamic_qconfig,
    }[weights]
    return quantization.quantize_dynamic(nn.Sequential(layer), {"0": configuration})[0]
