"""Small archives that between them hold most of what the format can, for mutating and fuzzing."""

import enum
import functools
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from support.archives.old_formats import assembled


class Mode(enum.Enum):
    ADD = "add"
    SCALE = "scale"


class Step(NamedTuple):
    mode: Mode
    operand: Tensor


@torch.jit.script
class Meter:
    def __init__(self, calls: int):
        self.calls = calls

    def __enter__(self) -> int:
        self.calls += 1
        return self.calls

    def __exit__(self, kind: Any, value: Any, trace: Any) -> None:
        pass


def halved(x: Tensor, by: float = 2.0) -> Tensor:
    return x / by


class Records(nn.Module):
    __constants__ = ("sizes",)
    names: dict[str, list[int]]
    steps: list[Step]
    maybe: Tensor | None

    def __init__(self):
        super().__init__()
        self.sizes = (2, 4)
        self.names = {"a": [1, 2], "é": [1 << 40]}
        self.steps = [Step(Mode.ADD, torch.ones(4)), Step(Mode.SCALE, torch.arange(8)[1::2])]
        self.maybe = None
        self.meter = Meter(0)
        self.rest = (0.5, True, 2j, torch.device("cpu"), [0.25], [False])

    def forward(self, x: Tensor):
        for step in self.steps:
            x = x + step.operand if step.mode == Mode.ADD else x * step.operand
        maybe = self.maybe
        if maybe is not None:
            x = x - maybe
        with self.meter as calls:
            later = torch.jit.fork(halved, x.view(self.sizes))
        counts = {name: len(sizes) + calls for name, sizes in self.names.items()}
        return torch.jit.wait(later), counts, f"{calls} of {self.rest[0]}".upper()


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.arange(12.0).reshape(3, 4)
        self.rows = torch.tensor([2, 0])

    @torch.jit.export
    def __getstate__(self):
        return self.table.t(), self.rows, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, Tensor, bool]):
        self.table = state[0].t().contiguous()
        self.rows = state[1]
        self.training = state[2]

    def forward(self, x: Tensor):
        total, index = 0.0, 0
        while index < x.size(1):
            total += float(x[0][index]) * index
            index += 1
        picked = self.table.index_select(0, self.rows)
        for row in range(2):
            picked[row] += x[row, :] * total
        return picked.gather(1, self.rows.unsqueeze(1)), total


def _layers():
    return nn.Sequential(
        *(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 2, 3, padding=1), nn.BatchNorm1d(2), nn.ReLU()),
        *(nn.MaxPool1d(2), nn.Flatten(), nn.Linear(4, 3), nn.LayerNorm(3), nn.Softmax(-1)),
    ).eval()


@functools.cache
def specimens():
    """The `forward` of each takes a 2 x 4 tensor."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        traced = torch.jit.trace(_layers(), torch.zeros(2, 4))
        scripts = [Records(), Stateful(), nn.Sequential(nn.Linear(4, 2), nn.ELU())]
        modules = [*map(torch.jit.script, scripts), traced, torch.jit.freeze(traced)]
    with warnings.catch_warnings(action="ignore"):
        codes = torch.quantize_per_tensor(torch.arange(4.0), 0.5, 1, torch.qint8)
    old = assembled("return torch.div(x, torch.dequantize(CONSTANTS.c0))", codes, version=3)
    return [*(module.save_to_buffer() for module in modules), old]


class Unusual(nn.Module):
    def __init__(self):
        super().__init__()
        links, z = torch.tensor([[0.0, 1.0], [2.0, 3.0]]), torch.tensor([1j, 2, 3, 4j])
        self.coo, self.csr, self.z, self.conjugate = (
            links.to_sparse(),
            links.to_sparse_csr(),
            z,
            z.conj(),
        )
        self.kept = [torch.zeros(2, dtype=torch.uint16), torch.empty(2, device="meta")]
        self.pairs = [(n, f"w{n}") for n in range(20)]

    def forward(self, x):
        y = self.coo @ (self.csr.t() @ x) + self.coo.coalesce().to_dense().sum()
        return y * self.conjugate + self.pairs[3][0] + self.kept[0].size(0)


def unusual_specimens():
    """Of sparse, conjugated and opaque tensors."""
    with warnings.catch_warnings(action="ignore"):
        return [torch.jit.script(Unusual()).save_to_buffer()]
