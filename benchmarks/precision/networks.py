"""Networks with seeded weights, and their reduced forms. All take and give float32."""

import copy
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx
from torch.nn import functional

from benchmarks.networks import InvertedResidual, convolution, mobilenet_v2


def _plain_convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> list:
    return convolution(inputs, outputs, size, stride)[:-1]


def convolutions() -> nn.Module:
    layers = []
    for _ in range(4):
        layers += [*_plain_convolution(128, 128, 3), nn.ReLU()]
    return nn.Sequential(*layers)


def linear_layers() -> nn.Module:
    layers = []
    for _ in range(4):
        layers += [nn.Linear(512, 2048), nn.ReLU(), nn.Linear(2048, 512), nn.LayerNorm(512)]
    return nn.Sequential(*layers)


class _BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.layers = nn.Sequential(
            *_plain_convolution(inputs, outputs, 3, stride),
            nn.ReLU(),
            *_plain_convolution(outputs, outputs, 3),
        )
        projection = _plain_convolution(inputs, outputs, 1, stride) if stride > 1 else []
        self.shortcut = nn.Sequential(*projection)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.layers(x) + self.shortcut(x))


def resnet18() -> nn.Module:
    layers, channels = [*_plain_convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width in (64, 128, 256, 512):
        layers += [_BasicBlock(channels, width), _BasicBlock(width, width)]
        channels = width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


def mobilenet() -> nn.Module:
    """With ReLU for ReLU6, as is usual for int8, since PyTorch fuses only the former."""
    network = mobilenet_v2()
    for module in list(network.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.ReLU6):
                setattr(module, name, nn.ReLU())
        # At full gain, random weights amplify rounding until it hides a wrong answer.
        if isinstance(module, InvertedResidual):
            for norm in module.layers[1:-1:3]:
                nn.init.constant_(norm.bias, 1)
            if module.has_shortcut:
                nn.init.constant_(module.layers[-1].weight, 0.25)
    return network


def _heads(x: Tensor, count: int) -> Tensor:
    return x.unflatten(-1, (count, -1)).transpose(1, 2)


class _EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.attention_norm, self.output_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (_heads(each, self.heads) for each in self.project(x).chunk(3, -1))
        attended = functional.scaled_dot_product_attention(query, key, value)
        x = self.attention_norm(x + self.mix(attended.transpose(1, 2).flatten(2)))
        return self.output_norm(x + self.feed_forward(x))


def transformer() -> nn.Module:
    return nn.Sequential(*(_EncoderLayer(384, 6) for _ in range(4)))


class _DecoderLayer(nn.Module):
    """Shaped like Llama's. The new token attends to itself and to a cache of fixed length."""

    def __init__(self, width: int, hidden: int, heads: int, cached: int) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.mix = nn.Linear(width, 3 * width, False), nn.Linear(width, width, False)
        self.up, self.down = nn.Linear(width, 2 * hidden, False), nn.Linear(hidden, width, False)
        self.attention_norm, self.feed_forward_norm = (
            nn.RMSNorm(width, 1e-5),
            nn.RMSNorm(width, 1e-5),
        )
        self.register_buffer("keys", torch.randn(1, heads, cached, width // heads))
        self.register_buffer("values", torch.randn_like(self.keys))

    def forward(self, x: Tensor) -> Tensor:
        projected = self.project(self.attention_norm(x))
        query, key, value = (_heads(each, self.heads) for each in projected.chunk(3, -1))
        keys, values = torch.cat([self.keys, key], 2), torch.cat([self.values, value], 2)
        attended = functional.scaled_dot_product_attention(query, keys, values)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        gate, signal = self.up(self.feed_forward_norm(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * signal)


def decoder() -> nn.Module:
    """103 million weights, which in two bytes each are still several times a last-level cache."""
    return nn.Sequential(*(_DecoderLayer(2048, 5632, 16, 31) for _ in range(2)))


class _Cast(nn.Module):
    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.dtype = network.to(dtype), dtype

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x.to(self.dtype)).float()


def _static_int8(network: nn.Module, samples: list[Tensor]) -> nn.Module:
    settings = quantization.get_default_qconfig_mapping("x86")
    observed = quantize_fx.prepare_fx(copy.deepcopy(network), settings, (samples[0],))
    for sample in samples:
        observed(sample)
    return quantize_fx.convert_fx(observed)


def _write_int8_onnx(network: nn.Module, samples: list[Tensor], path: Path) -> None:
    """By ONNX Runtime's own quantizer, so that every layer gets its integer kernel."""
    from onnxruntime import quantization as quantizer

    feeds = ({"x": sample.numpy()} for sample in samples)

    class Samples(quantizer.CalibrationDataReader):
        def get_next(self) -> dict | None:
            return next(feeds, None)

    torch.onnx.export(network, (samples[0],), str(path), input_names=["x"], dynamo=False)
    quantizer.quantize_static(
        path,
        path,
        Samples(),
        quant_format=quantizer.QuantFormat.QOperator,
        activation_type=quantizer.QuantType.QUInt8,
        weight_type=quantizer.QuantType.QInt8,
        per_channel=True,
        # Without VNNI its sums of pairs would saturate. PyTorch gives up a bit for that too.
        reduce_range=True,
    )


def write(name: str, form: str, shape: tuple[int, ...], archive: Path, onnx: Path | None) -> None:
    """`form` is "static", "dynamic" or a dtype's name. Each form has the same weights."""
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    network = globals()[name]()
    samples = [torch.randn(shape) for _ in range(8)]
    if any(isinstance(module, nn.BatchNorm2d) for module in network.modules()):
        # One batch in training mode sets their statistics.
        network(torch.cat(samples))
    network.eval()
    if onnx:
        _write_int8_onnx(network, samples, onnx)
    if form == "static":
        network = _static_int8(network, samples)
    elif form == "dynamic":
        network = quantization.quantize_dynamic(network, {nn.Linear})
    elif form != "float32":
        network = _Cast(network, getattr(torch, form))
    torch.jit.trace(network.eval(), samples[0], check_trace=False).save(str(archive))


def answers_with_bfloat16_weights(archive: Path, calls: list[tuple]) -> list:
    """Computes in float32, with only the weights of products rounded."""
    network = torch.jit.load(archive).eval()
    with torch.no_grad():
        for weight in network.parameters():
            if weight.dim() > 1:
                weight.copy_(weight.bfloat16())
        return [network(*map(torch.from_numpy, args)).numpy() for args in calls]
