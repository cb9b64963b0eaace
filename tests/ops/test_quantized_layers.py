"""Layers with packed weights. Codes must be the very ones that PyTorch computes."""

import contextlib
import copy

import numpy as np
import pytest
import torch
from support.against_torch import check, check_twice, torch_call
from support.archives.old_formats import Instance, assembled
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback
from support.quantization import (
    Q,
    dynamically_quantized,
    marks,
    quantized,
    statically_quantized,
    uniform,
)
from support.values import floats, to_torch
from torch import nn
from torch.ao import quantization

import relight

pytestmark = marks


def normalised_convolution(inputs, outputs, kernel, stride=1, groups=1):
    norm = nn.BatchNorm2d(outputs)
    norm.running_mean.normal_(0, 0.1)
    norm.running_var.uniform_(0.1, 0.3)
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, 1, groups, False), norm


class InvertedResidual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        wide = 2 * channels
        self.expand = nn.Sequential(*normalised_convolution(channels, wide, 1), nn.ReLU())
        self.depthwise = nn.Sequential(
            *normalised_convolution(wide, wide, 3, groups=wide), nn.ReLU6(inplace=True)
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, wide, 1), nn.Hardsigmoid(inplace=True)
        )
        self.project = nn.Sequential(*normalised_convolution(wide, channels, 1))
        self.scaled, self.skip = (nn.quantized.FloatFunctional() for _ in range(2))

    def forward(self, x):
        y = self.depthwise(self.expand(x))
        return self.skip.add(x, self.project(self.scaled.mul(y, self.gate(y))))


class MobileNet(nn.Module):
    FUSED = (
        ["stem.0", "stem.1"],
        ["block.expand.0", "block.expand.1", "block.expand.2"],
        ["block.depthwise.0", "block.depthwise.1"],
        ["block.project.0", "block.project.1"],
        ["head.0", "head.1"],
    )

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(*normalised_convolution(3, 8, 3, 2), nn.Hardswish())
        self.block = InvertedResidual(8)
        self.join = nn.quantized.FloatFunctional()
        self.pool = nn.Sequential(nn.MaxPool2d(3, 2, 1), nn.AdaptiveAvgPool2d(2))
        self.head = nn.Sequential(nn.Linear(64, 16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 10))

    def forward(self, x):
        x = self.stem(x)
        return self.head(torch.flatten(self.pool(self.join.cat([x, self.block(x)], 1)), 1))


IMAGES = (2, 3, 16, 16)
FORMS = {
    "scripted": lambda model, example: torch.jit.script(model),
    "traced": torch.jit.trace,
    "frozen": lambda model, example: torch.jit.freeze(torch.jit.trace(model, example).eval()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_statically_quantized_mobilenet(form):
    model = statically_quantized(MobileNet(), IMAGES, MobileNet.FUSED, form != "traced")
    script = FORMS[form](model, torch.zeros(IMAGES))
    assert len(script(torch.from_numpy(uniform(*IMAGES))).unique()) > 8
    check_twice(script, lambda: [uniform(*IMAGES)])


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.BatchNorm2d(3), (2, 3, 4, 5)),
        (lambda: nn.Sequential(nn.LayerNorm(5), nn.GroupNorm(2, 4)), (2, 4, 5)),
        (lambda: nn.Sequential(nn.InstanceNorm1d(4, affine=True), nn.ELU()), (2, 4, 5)),
        (lambda: nn.LeakyReLU(0.13), (2, 4, 5)),
    ],
)
def test_static_layers(make, shape):
    model = statically_quantized(make(), shape)
    check(torch.jit.trace(model, torch.zeros(shape)), [uniform(*shape)])


def exact_levels(model, layer, x):
    """The unrounded result of the quantized `model`, by the float `layer` in double precision."""
    packed, layer = model.module, layer.double()
    layer.weight.data = packed.weight().dequantize().double()
    if layer.bias is not None:
        layer.bias.data = packed.bias().double()
    levels = layer(model.quant(torch.from_numpy(x)).dequantize().double()) / packed.scale
    return levels.clamp(-packed.zero_point, 255 - packed.zero_point).numpy(force=True)


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv1d(4, 6, 3, 2, 2, 2, 2), (2, 4, 11)),
        (lambda: nn.Conv3d(2, 4, 2, (1, 2, 1), 1, bias=False), (1, 2, 3, 4, 5)),
        (lambda: nn.ConvTranspose1d(4, 6, 3, 2, 1, 1, 2), (2, 4, 9)),
        (lambda: nn.ConvTranspose2d(4, 6, 3, (2, 1), 1), (2, 4, 3, 5)),
        (lambda: nn.Linear(5, 3, bias=False), (2, 3, 5)),
    ],
)
def test_static_products_give_the_nearest_code(make, shape):
    model, x = statically_quantized(make(), shape, per_channel=shape == (2, 4, 11)), uniform(*shape)
    script, expected = torch.jit.trace(model, torch.zeros(shape)), exact_levels(model, make(), x)
    for engine in ENGINES:
        loaded = load(script, engine)
        with no_fallback() if engine == "native" else contextlib.nullcontext():
            levels = loaded(x) / model.module.scale
        assert levels.shape == expected.shape
        np.testing.assert_allclose(levels, levels.round(), rtol=0, atol=1e-4)
        np.testing.assert_allclose(levels, expected, rtol=0, atol=0.5 + 1e-4)


class LongSum(nn.Module):
    """Its sums pass 2^24 on the way, and end small."""

    def __init__(self, weights, kind):
        super().__init__()
        self.kind, weights = kind, quantized(weights.float(), 1.0, 0, torch.qint8)
        geometry = [1, 1], [0, 0], [1, 1], 2 if kind == "grouped" else 1
        if kind == "linear":
            self.packed = Q.linear_prepack(weights)
        else:
            self.packed = Q.conv2d_prepack(weights.reshape(2, -1, 1, 1), None, *geometry)

    def forward(self, x):
        x = torch.quantize_per_tensor(x, 1.0, 0, torch.quint8)
        if self.kind == "linear":
            return Q.linear(x, self.packed, 1.0, 100).dequantize()
        x = torch.cat([x, x], 1) if self.kind == "grouped" else x
        return Q.conv2d(x.reshape(3, -1, 1, 1), self.packed, 1.0, 100).dequantize().flatten(1)


@pytest.mark.parametrize("kind", ["linear", "convolution", "grouped"])
def test_sums_past_the_integers_of_float32_are_exact(kind):
    half, codes = torch.randint(100, 128, (2, 16384)), torch.randint(200, 256, (3, 16384))
    weights = torch.cat([half, -half.flip(1), torch.tensor([[1], [-1]])], 1)
    x = torch.cat([codes, codes.flip(1), torch.tensor([[3], [50], [97]])], 1).float()
    script = torch.jit.trace(LongSum(weights, kind), x)
    for engine in ENGINES:
        assert load(script, engine)(x.numpy()).tolist() == [[3, -3], [50, -50], [97, -97]]


@pytest.mark.parametrize("weights", ["int8", "per channel", "fp16"])
def test_dynamic_linear(weights):
    x = floats(2, 3, 20)
    symmetric = np.clip(x, -0.7, 0.7)
    ranges = [x, np.abs(x), -np.abs(x), symmetric, x * 1e-4, np.abs(x) * 1e-4, x * 0]
    check(dynamically_quantized(nn.Linear(20, 7), weights), *([each] for each in ranges))


class WholeRange(nn.Module):
    def __init__(self):
        super().__init__()
        # Weights this small cannot saturate PyTorch's sums.
        self.packed = Q.linear_prepack(quantized(torch.rand(7, 20) - 0.5, 0.01, 2, torch.qint8))

    def forward(self, x):
        return Q.linear_dynamic(x, self.packed), Q.linear_relu_dynamic(x, self.packed, True)


def test_dynamic_linear_without_a_reduced_range():
    check_twice(torch.jit.trace(WholeRange(), torch.zeros(3, 20)), lambda: [floats(3, 20)])


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)


@pytest.mark.parametrize(
    ("make", "weights", "shape"),
    [
        (lambda: nn.GRU(5, 6, 2, bidirectional=True), "int8", (3, 2, 5)),
        (lambda: nn.GRU(5, 6, batch_first=True), "fp16", (2, 3, 5)),
        (lambda: nn.LSTM(5, 6, 2, batch_first=True), "per channel", (2, 3, 5)),
        (lambda: nn.LSTM(5, 6), "fp16", (3, 2, 5)),
        (lambda: nn.GRUCell(5, 6), "int8", (2, 5)),
        (lambda: nn.LSTMCell(5, 6), "int8", (2, 5)),
        (lambda: nn.RNNCell(5, 6), "fp16", (2, 5)),
        (lambda: nn.RNNCell(5, 6, nonlinearity="relu"), "int8", (2, 5)),
    ],
)
def test_dynamic_recurrent_layers(make, weights, shape):
    check_twice(Recurrent(dynamically_quantized(make(), weights)), lambda: [floats(*shape)])


class Padded(Recurrent):
    def forward(self, x, lengths):
        output, state = self.layer(nn.utils.rnn.pack_padded_sequence(x, lengths))
        return output.data, state


@pytest.mark.parametrize("class_", [nn.GRU, nn.LSTM])
def test_dynamic_layers_over_packed_sequences(class_):
    layer = dynamically_quantized(class_(5, 6, bidirectional=True), "int8")
    args = [floats(4, 3, 5), np.array([4, 2, 1])]
    check(torch.jit.trace(Padded(layer), to_torch(args)), args, native=False)


def test_embedding():
    table = nn.Sequential(nn.Embedding(9, 8))
    model = quantization.quantize_dynamic(
        table, {"0": quantization.float_qparams_weight_only_qconfig}
    )
    check(model, [np.array([[0, 8, 3], [3, 1, 2]])])


class Bags(nn.Module):
    def __init__(self):
        super().__init__()
        bag = nn.EmbeddingBag(9, 8, mode="sum")
        bag.qconfig = quantization.float_qparams_weight_only_qconfig
        self.bag = nn.quantized.EmbeddingBag.from_float(bag)

    def forward(self, indices, offsets, factors):
        return self.bag(indices, offsets, factors), self.bag(indices.view(2, 3))


def test_embedding_bags():
    check(Bags(), [np.array([0, 8, 3, 3, 1, 2]), np.array([0, 2, 2]), floats(6)], native=False)


def test_a_gradient_through_a_dynamic_layer_is_refused():
    model = load(dynamically_quantized(nn.Linear(4, 1), "int8"), "python")
    with pytest.raises(NotImplementedError, match="a gradient through quantized_linear"):
        relight.grad(model)(floats(1, 4))


@pytest.mark.parametrize("engine", ENGINES)
def test_packed_weights_are_copied_warmed_up_and_frozen(engine):
    layers = nn.Sequential(
        statically_quantized(nn.Conv1d(2, 3, 3), (1, 2, 7)),
        Recurrent(dynamically_quantized(nn.GRU(5, 4), "int8")),
    )
    script, x = torch.jit.script(layers.eval()), uniform(1, 2, 7)
    expected, _ = torch_call(script, [x])
    model = load(script, engine)
    for each in (copy.deepcopy(model), relight.freeze(model), model):
        each.warmup(x)
        assert_same(each(x), expected)
    if engine == "native":
        plans = model._relight_model.engine.family.plans_made
        with no_fallback():
            assert_same(model(x), expected)
            assert_same(copy.deepcopy(model)(x), expected)
        assert model._relight_model.engine.family.plans_made == plans


GEOMETRY = [2, 1], [1, 0], [1, 2], 2


@pytest.mark.parametrize("version", [1, 3])
def test_the_other_saved_forms_of_a_convolution(version):
    weight, bias = quantized(torch.randn(4, 1, 3, 2), 0.1, 0, torch.qint8), torch.randn(4)
    stride, padding, dilation, groups = GEOMETRY
    if version == 1:
        lists = ([torch.tensor([n]) for n in each] for each in (stride, padding, dilation))
        state = weight, bias, *lists, torch.tensor([groups])
    else:
        state = 3, [2, *stride, *padding, *dilation, 0, 0, groups, 0], [None, weight, bias]
    body = "torch.quantize_per_tensor(x, 0.02, 60, 13), CONSTANTS.c0, 0.0513, 70"
    archive = assembled(
        f"return torch.dequantize(ops.quantized.conv2d({body}))",
        Instance("torch.classes.quantized.Conv2dPackedParamsBase", state),
    )
    check(archive, [uniform(1, 2, 6, 5)])


OLD_LINEAR = """class Linear(Module):
  __parameters__ = []
  _packed_params : Tensor
  def __getstate__(self) -> Tuple[Tensor, Optional[Tensor]]:
    return ops.quantized.linear_unpack(self._packed_params)
  def __setstate__(self, state: Tuple[Tensor, Optional[Tensor]]) -> None:
    self._packed_params = ops.quantized.linear_prepack((state)[0], (state)[1])
    return None
"""


def test_packed_weights_that_an_old_archive_declares_as_a_tensor():
    package = "torch.nn.quantized.dynamic.modules.linear"
    state = quantized(torch.randn(4, 3), 0.1, 0, torch.qint8), torch.randn(4)
    archive = assembled(
        "return ops.quantized.linear_dynamic(x, self.layer._packed_params)",
        code={package: OLD_LINEAR},
        layer=Instance(f"{package}.Linear", state),
    )
    check(archive, [floats(2, 3)])


class Repacking(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = dynamically_quantized(nn.Linear(4, 3), "fp16")

    def forward(self, x, weight, repacks: bool):
        if repacks:
            self.layer._packed_params.set_weight_bias(weight, None)
        return self.layer(x)


def test_a_plan_does_not_outlast_its_packed_weights():
    calls = [[floats(2, 4), floats(3, 4), repacks] for repacks in (False, True) * 3]
    check(Repacking(), *calls, native=False)
