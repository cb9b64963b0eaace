"""Modules of the kinds that people script. `EXAMPLES` gives each with the calls to make."""

import dataclasses
import enum
import functools
import logging
import math
from collections import OrderedDict
from typing import Final, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize, rnn

import relight

EXAMPLES = {}
NOT_NATIVE = set()


def example(*shapes, is_native=True):
    """Each shape stands for a random tensor. Anything else is an argument as it is."""

    def register(make):
        EXAMPLES[make.__name__] = make, shapes
        NOT_NATIVE.update([make.__name__] * (not is_native))
        return make

    return register


class Shape(tuple):
    pass


def shape(*sizes):
    return Shape(sizes)


class Block(nn.Module):
    def __init__(self, wide, narrow, stride=1):
        super().__init__()
        self.conv1 = nn.Conv2d(wide, narrow, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(narrow)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(narrow, narrow, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(narrow)
        self.downsample = None
        if stride != 1:
            self.downsample = nn.Sequential(
                nn.Conv2d(wide, narrow, 1, stride), nn.BatchNorm2d(narrow)
            )

    def forward(self, x):
        identity = x
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        if self.downsample is not None:
            identity = self.downsample(x)
        out += identity
        return self.relu(out)


@example(shape(2, 3, 12, 12))
def resnet():
    stem = nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"), nn.MaxPool2d(2)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)
    return nn.Sequential(*stem, Block(4, 4), Block(4, 8, 2), Block(8, 8), *head)


@example(shape(1, 2, 4))
class Streaming(nn.Module):
    history: Tensor | None
    seen: list[Tensor]

    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(4, 4, batch_first=True)
        self.register_buffer("total", torch.zeros(4))
        self.history = None
        self.last = None
        self.seen = []
        self.steps = 0

    def forward(self, x):
        out, self.history = self.cell(x, self.history)
        self.total += out.sum((0, 1))
        self.steps += 1
        self.seen.append(x * 1)
        self.seen = self.seen[-2:]
        change = x if self.last is None else x - self.last
        self.last = x.clone()
        return out + self.total / self.steps + change + torch.stack(self.seen).mean(0)

    @relight.export
    def reset(self, steps: int = 0):
        self.history, self.last, self.steps = None, None, steps
        self.seen.clear()
        self.total.zero_()


class Attention(nn.Module):
    heads: Final[int]

    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.register_buffer("mask", torch.ones(8, 8).tril(), persistent=False)

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = (
            part.view(batch, length, self.heads, -1).transpose(1, 2)
            for part in self.qkv(x).chunk(3, -1)
        )
        scores = q @ k.transpose(-2, -1) / math.sqrt(k.size(-1))
        scores = scores.masked_fill(self.mask[:length, :length] == 0, float("-inf"))
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, width))


@example(torch.tensor([[1, 5, 2, 0]]))
class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleDict(
            {
                "embed": nn.Embedding(7, 8),
                "layers": nn.ModuleList(Attention(8, 2) for _ in range(2)),
                "norms": nn.ModuleList(nn.LayerNorm(8) for _ in range(2)),
            }
        )
        self.head = nn.Linear(8, 7, bias=False)
        self.head.weight = self.parts.embed.weight

    def forward(self, tokens):
        x = self.parts.embed(tokens)
        for layer, norm in zip(self.parts["layers"], self.parts.norms):
            x = x + layer(norm(x))
        return self.head(x)


@example(shape(2, 5, 8), None, torch.tensor([[False] * 5, [False] * 3 + [True] * 2]))
def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
    return nn.TransformerEncoder(layer, 2, nn.LayerNorm(8))


def mixed_layers():
    return [nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4, bias=False), nn.Softplus()]


@example(shape(3, 4))
class Containers(nn.Module):
    def __init__(self):
        super().__init__()
        self.list = nn.ModuleList(mixed_layers())
        self.chain = nn.Sequential(OrderedDict(zip("abcd", mixed_layers())))
        self.dict = nn.ModuleDict(zip("wxyz", mixed_layers()))
        self.scales = nn.ParameterList(torch.randn(4) for _ in range(4))
        self.shifts = nn.ParameterDict({"b": torch.randn(4), "a": torch.randn(4)})
        self.empty = nn.ModuleList()

    def forward(self, x):
        out = {"last": self.list[-1](x), "front": self.chain[:2](x), "named": self.chain.c(x)}
        for i, layer in enumerate(self.list[1:], 1):
            x = layer(x) * self.scales[i]
        for layer in reversed(self.chain):
            x = layer(x)
        for name, layer in self.dict.items():
            out[name] = layer(x) + (self.shifts["a"] if name == "x" else 0)
        for name in self.shifts:
            x = x + self.shifts[name]
        for layer, scale in zip(self.dict.values(), self.scales, strict=True):
            x = layer(x) + scale
        for layer in self.children():
            if isinstance(layer, nn.Sequential):
                x = layer(x)
        if self.empty or "q" in self.dict:
            x = self.missing(x)
        out["all"] = torch.cat([layer(x) for layer in self.list]) * len(self.list)
        return out


@example(shape(3, 4), -2, "y")
class Chosen(nn.Module):
    def __init__(self):
        super().__init__()
        self.alike = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.list = nn.ModuleList(mixed_layers())
        self.dict = nn.ModuleDict(zip("wxyz", mixed_layers()))
        self.scales = nn.ParameterList(torch.randn(4) for _ in range(3))

    def forward(self, x, index: int, key: str):
        for i in range(len(self.alike)):
            x = self.alike[i](x) * self.scales[i]
        layer = self.list[index]
        return self.dict[key](layer(x)) if key in self.dict else x


class Base(nn.Module):
    __constants__ = ("kind",)
    gain = 3.0

    def __init__(self):
        super().__init__()
        self.kind = "plain"
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        if self.kind != "plain":
            return self.never_defined(x)
        return self.finish(self.linear(x)) * self.gain

    def finish(self, x):
        return x

    @staticmethod
    def halved(x):
        return x / 2


class CausalConv(nn.Conv1d):
    def forward(self, x):
        return super().forward(F.pad(x, (self.kernel_size[0] - 1, 0)))


@example(shape(2, 4))
class Derived(Base):
    def __init__(self):
        super().__init__()
        self.conv = CausalConv(2, 2, 3)
        self.offset = 0.5

    @property
    def shift(self) -> float:
        return self.offset * 2

    @shift.setter
    def shift(self, value: float):
        self.offset = value / 2

    def forward(self, x, scale=2.0, bias=None):
        y = self.halved(super().forward(x)) * scale + self.shift
        return self.conv(y if bias is None else y + bias)

    def finish(self, x):
        return super().finish(x).tanh()


def double_input(module, args):
    return args[0] * 2


def add_input(module, args: tuple[Tensor], output: Tensor) -> Tensor:
    return output + args[0]


def count(module, args, output):
    module.calls += 1


@example(shape(2, 4))
def hooked():
    inner = nn.Linear(4, 4)
    inner.calls = 0
    inner.register_forward_pre_hook(double_input)
    inner.register_forward_hook(count)
    inner.register_forward_hook(lambda module, args, output: output * module.calls)
    outer = nn.Sequential(inner, nn.Tanh(), inner)
    outer.register_forward_pre_hook(double_input)
    outer.register_forward_hook(add_input)
    return outer


class Pool(enum.Enum):
    MEAN = 1
    MAX = 2


class Result(NamedTuple):
    pooled: Tensor
    count: int


@dataclasses.dataclass
class Config:
    scale: float
    use_norm: bool


@example(shape(3, 4))
class Configured(nn.Module):
    rate: float

    def __init__(self):
        super().__init__()
        self.config = Config(0.5, False)
        self.norm = None
        self.activation = F.silu
        self.squash = lambda x: x.clamp(-1, 1)
        self.pool, self.dtype, self.rate = Pool.MAX, torch.float64, 2
        self.sizes, self.names = [2, 2], {"a": 1.5}
        self.table = torch.arange(4.0)
        self.log, self.unread = logging.getLogger("unread"), functools.partial(print, end="")
        self.step = self.fast_step

    def fast_step(self, x):
        return self.squash(self.activation(x)) * self.config.scale

    def forward(self, x):
        if self.config.use_norm:
            x = self.norm(x)
        x = self.step(x.to(self.dtype) + self.table) * self.rate + self.names["a"]
        x = x.mean(0) if self.pool == Pool.MEAN else x.amax(0)
        return Result(x.view(self.sizes), getattr(self, "absent", 3))


@example(shape(4, 2, 3), torch.tensor([2, 4]), is_native=False)
class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 2, 2, bidirectional=True)

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
        out, (h, _) = self.lstm(packed)
        return rnn.pad_packed_sequence(out)[0], h


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight.triu() + weight.triu(1).T


@example(shape(2, 4))
def parametrized():
    first = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
    second = parametrize.register_parametrization(nn.Linear(4, 4), "weight", Symmetric())
    return nn.Sequential(first, second)


@example(shape(2, 4))
class Introspective(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x, **unused):
        weight = next(self.parameters())
        size = sum(p.square().sum() for p in self.parameters())
        return self.linear(x) + torch.ones(4, device=weight.device, dtype=weight.dtype) * size


@example(shape(2, 4))
class Forces(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(4, 4), nn.SiLU(inplace=True))

    @torch.no_grad()
    def offset(self, x):
        return self.energy(x).sum()

    @torch.enable_grad()
    def forward(self, positions):
        x = positions.clone().requires_grad_()
        return torch.autograd.grad([self.energy(x).sum() * self.offset(x)], [x])[0]


class Unscriptable(nn.Module):
    def forward(self, x):
        return eval("x.relu()")

    def __prepare_scriptable__(self):
        return nn.ReLU()


@example(shape(2, 4))
def prepared():
    return nn.Sequential(Unscriptable(), nn.Softmax(1))
