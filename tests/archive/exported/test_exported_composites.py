"""Operators that the reader restates, since libtorch on a CPU cannot run them."""

import io

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from support.against_torch import torch_call
from support.comparing import assert_same
from support.engines import load
from support.exported.models import module_of, written
from support.values import floats, to_torch
from torch.nn.functional import scaled_dot_product_attention as attention

aten, quantized = torch.ops.aten, torch.ops.quantized_decomposed
SIGNED = -128, 127, torch.int8


def loaded(function, args):
    program = torch.export.export(
        module_of(lambda self, given: function(*given)), (to_torch(args),)
    )
    return load(written(program), "python")


def check(function, reference, args):
    expected, _ = torch_call(reference, args)
    module = loaded(function, args)
    assert_same(module(args), expected)
    saved = torch.jit.load(io.BytesIO(module.save_to_buffer()))
    assert_same(torch_call(saved, (args,))[0], expected)


def quantization(x, scales):
    fixed = quantized.quantize_per_tensor(x, 0.01, 100, 3, 250, torch.uint8)
    chosen = quantized.choose_qparams.tensor(x, -128, 127, 1e-6, torch.int8)
    dynamic = quantized.quantize_per_tensor.tensor(x, *chosen, *SIGNED)
    channels = scales.double().abs() / 50, (scales * 9).long(), 1
    by_channel = quantized.quantize_per_channel(x, *channels, *SIGNED)
    return (
        *(fixed, *chosen, dynamic, by_channel),
        quantized.dequantize_per_tensor(fixed, 0.01, 100, 3, 250, torch.uint8),
        quantized.dequantize_per_tensor.tensor(dynamic, *chosen, *SIGNED, out_dtype=torch.half),
        quantized.dequantize_per_channel(by_channel, *channels, *SIGNED),
        quantized.dequantize_per_channel(by_channel, channels[0], None, 1, *SIGNED),
    )


def test_pt2e_quantization():
    check(quantization, quantization, (floats(4, 3, 20), floats(3)))


def test_the_attention_of_a_gpu():
    def kernels(q, k, bias):
        efficient = aten._scaled_dot_product_efficient_attention(q, k, k, bias, False, scale=0.2)
        return (
            efficient[0].transpose(1, 2).view(2, 5, 24),
            aten._scaled_dot_product_flash_attention(q, q, q, 0.0, True)[0],
            aten._scaled_dot_product_cudnn_attention(q, k, k, None, False, 0.0, True)[0],
        )

    def reference(q, k, bias):
        return (
            attention(q, k, k, bias, scale=0.2).transpose(1, 2).reshape(2, 5, 24),
            attention(q, q, q, is_causal=True),
            attention(q, k, k, is_causal=True),
        )

    check(kernels, reference, (floats(2, 3, 5, 8), floats(2, 3, 6, 8), floats(2, 3, 5, 6)))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda q, k: aten._scaled_dot_product_flash_attention(q, k, k)[1] + 1, "backward pass"),
        (lambda q, k: aten._scaled_dot_product_flash_attention(q, k, k, 0, True)[0], "unequal"),
    ],
)
def test_what_ordinary_attention_cannot_stand_for_is_refused(function, cause):
    args = floats(1, 1, 2, 8), floats(1, 1, 3, 8)
    with pytest.raises(NotImplementedError, match=cause):
        loaded(function, args)(args)
