"""Operators on quantized tensors. Codes must be the very ones that PyTorch computes."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support.against_torch import check, check_twice, torch_call
from support.comparing import assert_same
from support.engines import ENGINES, load, saved
from support.optional_torch import needs_vector_kernels
from support.quantization import Q, marks, quantized
from support.values import floats
from torch import nn

import relight

pytestmark = marks


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def codes_and_values(results):
    return tuple(part for each in results for part in (each.int_repr(), each.dequantize()))


def check_quantized(function, *shapes):
    traced = torch.jit.trace(
        lambda *args: codes_and_values(function(*args)), tuple(map(torch.zeros, shapes))
    )
    check(traced, [3 * floats(*shape) for shape in shapes])


def test_quantizing_and_dequantizing():
    scales, zero_points = torch.tensor([0.1, 0.02, 0.3]), torch.tensor([-3, 0, 100])
    check_quantized(
        lambda x: [
            quantized(x),
            quantized(x.t(), 0.02, -5, torch.qint8),
            quantized(x, 1e-4, 9, torch.qint32),
            quantized(torch.round(x * 2) / 2, 1.0, 3),
            torch.quantize_per_channel(x, scales, zero_points, 1, torch.qint8),
            torch._make_per_tensor_quantized_tensor(quantized(x).int_repr(), 0.5, 7),
        ],
        (16, 3),
    )


def test_views_and_copies_keep_the_scale():
    def rearranged(x):
        x = quantized(x)
        turned = x.permute(0, 2, 3, 1)
        return [
            *(turned.flatten(1), turned.contiguous().view(-1, 4), x[:, 1::2, 0], *x.chunk(2, 1)),
            *(x.clone(), torch.cat([x, x], 1), F.pad(x, (1, 2), value=0.5), x.flip(2)),
            *(F.interpolate(x, scale_factor=2.0), x.repeat_interleave(2, 1)),
            *(F.pixel_shuffle(x, 2), F.pixel_unshuffle(x[:, :, :2, :4], 2)),
            Q.dropout(x, 0.05, 90, 0.5, False),
        ]

    check_quantized(rearranged, (2, 4, 3, 5))


@needs_vector_kernels
def test_activations():
    def activated(x):
        x = quantized(x)
        written = x.clone()
        F.hardtanh(written[0].relu_(), -1, 2, inplace=True)
        return [
            *(x.relu(), F.relu6(x), Q.relu6(x), written, x.clamp(-1, 0.5), F.leaky_relu(x, 0.13)),
            *(x.sigmoid(), x.tanh(), F.hardsigmoid(x), F.gelu(x), Q.threshold(x, 0.5, -1)),
            *(Q.hardswish(x, 0.03, 20), Q.sigmoid(x, 0.01, 3), Q.softmax(x, 1, 0.004, 0)),
            Q.prelu(x, x[0], 0.0291, 77),
            Q.prelu(x, quantized(torch.tensor([0.25]), 0.002, 0), 0.0291, 77),
        ]

    check_quantized(activated, (4, 64))


def test_arithmetic():
    def combined(x, y):
        x, y = quantized(x), quantized(y, 0.0513, 90)
        binary = (Q.add, Q.add_relu, Q.mul, Q.mul_relu)
        return [
            *(operator(x, other, 0.0677, 101) for operator in binary for other in (y, y[:1])),
            *(operator(x, number) for operator in binary for number in (1.5, -7.0, 9.0, 0.0)),
            *(Q.cat([x, y], 0, 0.0677, 101), Q.cat_relu([x, y], 1, 0.0677, 101)),
            Q.matmul(x, y.t(), 1.3, 101),
        ]

    check_quantized(combined, (4, 32), (4, 32))


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@needs_vector_kernels
def test_pooling_breaks_ties_as_pytorch_does(arrange):
    def pooled(x):
        x = quantized(arrange(x))
        return [
            *(F.max_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 2), x.mean((2, 3))),
            F.avg_pool2d(x, (2, 3), 2, 1, count_include_pad=False),
            F.avg_pool2d(x, 3, divisor_override=14),
            *(F.adaptive_avg_pool2d(x, size) for size in (1, 2, (3, 4))),
            F.interpolate(x, scale_factor=2.0, mode="bilinear"),
            F.avg_pool1d(x[:, :, 0], 2),
            F.avg_pool3d(x.view(2, 35, 7, 3, 3), 2),
        ]

    check_quantized(pooled, (2, 35, 7, 9))


@pytest.mark.parametrize("call", ["x + x", "x > 0", "x.exp()", "x.sum()", "x.float()", "x"])
@pytest.mark.parametrize("engine", ENGINES)
def test_an_operator_that_knows_no_quantization_refuses_it(call, engine):
    source = f"def f(x):\n  x = torch.quantize_per_tensor(x, 0.1, 3, torch.quint8)\n  return {call}"
    with pytest.raises(NotImplementedError, match=r"a quantized \(quint8\) tensor here"):
        load(source, engine)(floats(3))


class Tables(nn.Module):
    def __init__(self):
        super().__init__()
        self.whole = quantized(torch.randn(4, 3))[1:]
        self.by_rows = torch.quantize_per_channel(
            torch.randn(3, 3),
            torch.tensor([0.1, 0.02, 0.3]),
            torch.tensor([1, 0, -9]),
            0,
            torch.qint8,
        )

    def forward(self, x):
        whole, by_rows = self.whole, self.by_rows
        facts = (
            whole.is_quantized,
            x.is_quantized,
            whole.dtype,
            whole.q_scale(),
            whole.q_zero_point(),
        )
        channels = by_rows.q_per_channel_scales(), by_rows.q_per_channel_zero_points()
        return x + whole.dequantize() * by_rows.dequantize(), facts, channels

    @torch.jit.export
    def turned(self):
        return self.by_rows.t().dequantize()


def test_quantized_tensors_in_an_archive():
    archive = saved(Tables())
    check_twice(archive, lambda: [floats(3, 3)])
    x, frozen = floats(3, 3), relight.freeze(load(archive).eval())
    assert_same(frozen(x), torch_call(torch.jit.load(io.BytesIO(archive)), [x])[0])
    assert "prim::GetAttr" not in str(frozen.forward.graph)
    with pytest.raises(NotImplementedError, match="a view of a tensor that is quantized per chan"):
        load(archive).turned()


def test_fake_quantization():
    scales, zero_points = torch.tensor([0.1, 0.5, 0.03]), torch.tensor([-3, 1, 100]).int()

    def rounded(x):
        return (
            torch.fake_quantize_per_tensor_affine(x, 0.5, 3, 0, 7),
            torch.fake_quantize_per_tensor_affine(x, scales[1:2], zero_points[1:2], -4, 7),
            torch.fake_quantize_per_channel_affine(x, scales, zero_points, 1, -128, 127),
        )

    ties = np.round(floats(16, 3) * 8) / 4
    check(torch.jit.trace(rounded, torch.zeros(16, 3)), [3 * floats(16, 3)], [ties])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_fake_quantization_with_float_zero_points(dtype):
    def rounded(x, scales, zero_points):
        one = scales[1:2], zero_points[1:2]
        return (
            torch.fake_quantize_per_channel_affine(x, scales, zero_points, 1, 0, 15),
            torch.fake_quantize_per_channel_affine(x, scales, zero_points.half(), 1, -8, 7),
            torch.fake_quantize_per_channel_affine(x, scales, zero_points.int(), 1, -8, 7),
            torch.fake_quantize_per_tensor_affine(x, one[0], one[1], 0, 15),
            torch._fake_quantize_learnable_per_tensor_affine(x, one[0], one[1], 0, 15),
            torch._fake_quantize_learnable_per_channel_affine(x, scales, zero_points, 1, 0, 15),
        )

    parameters = np.float32([0.1, 0.3, 0.5]), np.float32([-2.3, 1.75, 0.5])
    ties = np.round(floats(16, 3) * 8) / 4
    check(rounded, *([x.astype(dtype), *parameters] for x in (3 * floats(16, 3), ties)))


def test_the_gradient_of_fake_quantization_stops_where_it_clamps():
    def slope(x, scales, zero_points):
        x = x.detach().requires_grad_()
        torch.set_grad_enabled(True)
        y = torch.fake_quantize_per_channel_affine(x, scales, zero_points, 1, 0, 15)
        z = torch.fake_quantize_per_tensor_affine(x, 0.25, 2, -4, 7)
        return torch.autograd.grad([(y * z).sum()], [x])[0]

    check(slope, [floats(16, 2), np.float32([0.1, 0.3]), np.float32([2.3, 1.75])], native=False)


class Polymorphic(nn.Module):
    def forward(self, x):
        # A draw leaves the call to the Python engine, which gives `F.relu` a plan of its own.
        x = F.relu(x + 0 * torch.rand(1))
        codes = torch.quantize_per_tensor(x - 1, 0.1, 30, torch.quint8)
        return F.relu(codes.int_repr()), F.relu(codes).dequantize()


def test_the_plan_of_a_callee_is_not_given_a_quantized_tensor():
    check(Polymorphic(), *([floats(8)] for _ in range(3)), native=False)
