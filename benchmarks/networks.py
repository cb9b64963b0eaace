"""Writes the archives and ONNX files of the tensor workloads. Each function takes the two paths."""

import itertools
from pathlib import Path

import torch
from torch import Tensor, nn


def _save(script: nn.Module, example: tuple[Tensor, ...], archive: Path, onnx: Path) -> None:
    script.save(str(archive))
    torch.onnx.export(script, example, str(onnx), dynamo=False)


def _trace(network: nn.Module, example: tuple[Tensor, ...], archive: Path, onnx: Path) -> None:
    torch.jit.trace(network.eval(), example, check_trace=False).save(str(archive))
    torch.onnx.export(network, example, str(onnx), dynamo=False)


def policy(archive: Path, onnx: Path) -> None:
    widths, layers = (48, 512, 256, 128, 12), []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ELU()]
    network = nn.Sequential(*layers[:-1]).eval()
    _save(torch.jit.script(network), (torch.zeros(1, widths[0]),), archive, onnx)


class _NormalisedCell(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input, self.from_hidden = (nn.Linear(width, 4 * width, False) for _ in range(2))
        self.input_norm, self.hidden_norm = nn.LayerNorm(4 * width), nn.LayerNorm(4 * width)
        self.cell_norm = nn.LayerNorm(width)
        # With feedback at full gain, random weights amplify rounding from step to step.
        for norm, gain in ((self.input_norm, 1), (self.hidden_norm, 0.5), (self.cell_norm, 1)):
            nn.init.normal_(norm.weight, gain, 0.05)
            nn.init.normal_(norm.bias, 0, 0.05)

    def forward(self, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.input_norm(self.from_input(x)) + self.hidden_norm(self.from_hidden(hidden))
        enter, forget, candidate, leave = gates.chunk(4, 1)
        cell = self.cell_norm(forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh())
        return leave.sigmoid() * cell.tanh(), cell


class _Recurrence(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell = _NormalisedCell(width)

    def forward(self, steps: Tensor) -> Tensor:
        hidden, cell = torch.zeros_like(steps[0]), torch.zeros_like(steps[0])
        outputs = []
        for step in range(steps.size(0)):
            hidden, cell = self.cell(steps[step], hidden, cell)
            outputs.append(hidden)
        return torch.stack(outputs)


def lstm(archive: Path, onnx: Path) -> None:
    _save(torch.jit.script(_Recurrence(128).eval()), (torch.zeros(100, 1, 128),), archive, onnx)


class _Chain(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        a, b = torch.tanh(x * 0.5 + y), torch.sigmoid(x - y * 1.5)
        c = (a * b + x) * 0.25
        return (torch.relu(c - 0.1) + b * b) * a + y


def chain(archive: Path, onnx: Path) -> None:
    example = torch.zeros(1024, 1024), torch.ones(1024, 1024)
    _save(torch.jit.script(_Chain().eval()), example, archive, onnx)


class _Suppression(nn.Module):
    def forward(self, boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
        left, top, right, bottom = boxes.unbind(1)
        areas = (right - left) * (bottom - top)
        order = scores.argsort(descending=True)
        kept = []
        while order.numel() > 0:
            best, rest = order[0], order[1:]
            kept.append(best)
            width = torch.min(right[best], right[rest]) - torch.max(left[best], left[rest])
            height = torch.min(bottom[best], bottom[rest]) - torch.max(top[best], top[rest])
            shared = width.clamp(min=0) * height.clamp(min=0)
            order = rest[shared / (areas[best] + areas[rest] - shared) <= threshold]
        return torch.stack(kept)


def nms(archive: Path, onnx: Path) -> None:
    torch.jit.script(_Suppression().eval()).save(str(archive))


class _Published(nn.Module):
    """Takes tensors by position and gives one, as a trace needs."""

    def __init__(self, model: nn.Module, inputs: tuple[str, ...], output: str) -> None:
        super().__init__()
        self.model, self.inputs, self.output = model, inputs, output

    def forward(self, *args: Tensor) -> Tensor:
        return self.model(**dict(zip(self.inputs, args)))[self.output]


def _pretrained(loader: str, name: str) -> nn.Module:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return getattr(transformers, loader).from_pretrained(name)


def minilm(archive: Path, onnx: Path) -> None:
    model = _pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2")
    network = _Published(model, ("input_ids", "attention_mask"), "last_hidden_state")
    # With some padding, or else the trace might leave the mask out.
    mask = (torch.arange(128) < 120).long()[None]
    _trace(network, (torch.randint(1000, 30000, (1, 128)), mask), archive, onnx)


def resnet(archive: Path, onnx: Path) -> None:
    model = _pretrained("AutoModelForImageClassification", "microsoft/resnet-50")
    network = _Published(model, ("pixel_values",), "logits")
    _trace(network, (torch.randn(1, 3, 224, 224),), archive, onnx)


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [layer, nn.BatchNorm2d(outputs, momentum=1), nn.ReLU6(inplace=True)]


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = inputs * expansion
        self.has_shortcut = stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            *(convolution(inputs, wide, 1) if expansion > 1 else []),
            *convolution(wide, wide, 3, stride, groups=wide),
            *convolution(wide, outputs, 1)[:-1],
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x) if self.has_shortcut else self.layers(x)


# Expansion, channels, blocks, and the first block's stride.
_MOBILENET_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def mobilenet_v2() -> nn.Module:
    """The standard architecture, with random weights."""
    layers, channels = convolution(3, 32, 3, stride=2), 32
    for expansion, outputs, blocks, stride in _MOBILENET_STAGES:
        for block in range(blocks):
            layers.append(InvertedResidual(channels, outputs, 1 if block else stride, expansion))
            channels = outputs
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)
    return nn.Sequential(*layers, *convolution(channels, 1280, 1), *head)


def mobilenet(archive: Path, onnx: Path) -> None:
    network = mobilenet_v2()
    # One batch in training mode sets the statistics, without which activations would vanish.
    network(torch.randn(8, 3, 224, 224))
    _trace(network, (torch.randn(1, 3, 224, 224),), archive, onnx)
