"""The models that the programs in this folder call. They assert what follows from this code."""

import torch
from torch import Tensor

import relight


class Probe(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.label, self.calls = 2.0, "first", 0
        self.total, self.kept, self.memory = torch.zeros(2, 3), torch.zeros(2, 3), torch.zeros(0)
        self.ring, self.weight = torch.arange(64.0), torch.arange(64.0)

    def forward(self, x: Tensor, offset: float = 0.5) -> Tensor:
        self.total += x
        self.calls += 1
        return self.gain * self.total + offset

    @torch.jit.export
    def swap(self, x: Tensor) -> Tensor:
        earlier, self.kept = self.kept, x
        return earlier

    @torch.jit.export
    def stream(self, x: Tensor) -> Tensor:
        """Its state is empty at first, as Silero's is."""
        if len(self.memory) == 0:
            self.memory = torch.zeros(2, 3)
        self.memory = self.memory + x
        return self.memory * 2

    @torch.jit.export
    def turn(self, x: Tensor) -> Tensor:
        """The result is its own state, which the next call writes."""
        self.ring.copy_(x.flip(0))
        return self.ring

    @torch.jit.export
    def bump(self, x: Tensor) -> None:
        x += 1

    @torch.jit.export
    def weights(self) -> Tensor:
        return self.weight

    @torch.jit.export
    def rows(self, x: Tensor) -> tuple[Tensor, tuple[Tensor, int]]:
        return x.sum(1), (x.t(), len(x))

    @torch.jit.export
    def echo(
        self,
        flag: bool,
        text: str,
        maybe: int | None,
        pair: tuple[int, float],
        items: list[int],
        table: dict[str, Tensor],
    ) -> tuple[bool, str, int | None, float, list[int], dict[str, Tensor]]:
        return not flag, text + "!", maybe, pair[0] + pair[1], items + items, table

    @torch.jit.export
    def pick(self, index: int) -> int:
        if index == 7:
            raise ValueError("not seven")
        print("picking", index)
        return [10, 20, 1 << 40][index]

    @torch.jit.export
    def noise(self) -> Tensor:
        return torch.rand(2)

    @torch.jit.export
    def spread(self, x: Tensor, count: int) -> Tensor:
        return torch.arange(count) * 2 + x


def make_probe(folder, target):
    x, ring = torch.ones(2, 3), torch.ones(64)
    table = {"a": torch.ones(2, 1, 3, dtype=torch.int32)}
    examples = [
        *((name, (x,)) for name in ("forward", "swap", "stream")),
        *((name, (ring,)) for name in ("turn", "bump")),
        *((name, ()) for name in ("weights", "noise")),
        *(("rows", (torch.ones(count, 3).double(),)) for count in (2, 4)),
        ("echo", (True, "a", 1, (1, 0.5), [1], table)),
        ("pick", (0,)),
        ("spread", (torch.tensor(1), 5)),
    ]
    torch.jit.save(torch.jit.script(Probe()), folder / "probe.pt", {"notes": b"one\0two"})
    model, bindings = relight.load(folder / "probe.pt"), ["cpp", "fortran"]
    relight.compile(
        model,
        folder / "libprobe.so",
        examples,
        target,
        settable=["gain", "label"],
        bindings=bindings,
    )


@relight.script
def ramp(x: Tensor, count: int) -> Tensor:
    return torch.arange(count) * 2 + x


def make_ramp(path, target):
    examples = [("forward", (torch.tensor(1), 5))]
    relight.compile(ramp, path, examples, target, bindings=["cmake", "pkg-config"])
