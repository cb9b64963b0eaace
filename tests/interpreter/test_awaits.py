"""`torch.jit._awaitable` makes its call at the first wait, and only then."""

import io

import numpy as np
import pytest
import torch
from support.against_torch import check, torch_call
from support.comparing import assert_same
from support.engines import ENGINES, load, saved
from support.values import floats
from torch import Tensor, nn
from torch._awaits import _Await as Await

import relight


class Pair:
    def __init__(self, x: Tensor, count: int):
        self.x, self.count = x, count

    def product(self) -> Tensor:
        return self.x * self.count


def pair(x: Tensor, count: int = 3) -> Pair:
    return Pair(x, count)


def bump(x: Tensor, log: list[int]) -> Tensor:
    log.append(len(log))
    return x.add_(1) * 2


def fail(x: Tensor) -> Tensor:
    raise ValueError("it was called")


def spin(x: Tensor) -> Tensor:
    while x.numel():
        x = x + 1
    return x


def later(x: Tensor, log: list[int]) -> Await[Tensor]:
    return torch.jit._awaitable(bump, x, log)


class Delays(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def forward(self, x: Tensor, steps: int):
        log = [7]
        torch.jit._awaitable(fail, x)
        waiting: list[Await[Tensor]] = [later(x, log), torch.jit._awaitable(self.linear, x)]
        waiting.append(torch.jit._awaitable_nowait(x + 1))
        made, before = torch.jit._awaitable(pair, x, count=4), x.clone()
        total = torch.zeros(2)
        for step in range(steps):
            log.append(step * 10)
            total += torch.jit._awaitable_wait(waiting[step % 3]) * len(log)
        count = torch.jit._awaitable_wait(torch.jit._awaitable_nowait(steps))
        return before, total, log, made.x, made.product(), count

    @torch.jit.export
    def start(self, x: Tensor) -> Await[Tensor]:
        return later(x, [1])

    @torch.jit.export
    def ready(self, x: Tensor) -> Await[Tensor]:
        return torch.jit._awaitable_nowait(x)

    @torch.jit.export
    def finish(self, waiting: Await[Tensor]) -> Tensor:
        return torch.jit._awaitable_wait(waiting)


MODEL = Delays()
ARCHIVE = saved(MODEL)


def test_an_archives_awaits():
    check(ARCHIVE, *([floats(2), steps] for steps in (0, 1, 7, 7)), native=False)


@pytest.mark.parametrize(
    "route",
    [
        lambda: relight.script(MODEL, engine="native"),
        lambda: torch.jit.load(io.BytesIO(relight.script(MODEL).save_to_buffer())),
        lambda: torch.jit.load(io.BytesIO(relight.freeze(load(ARCHIVE).eval()).save_to_buffer())),
        lambda: relight.to_torch(load(ARCHIVE)),
    ],
)
def test_awaits_by_other_routes(route):
    args = [floats(2), 7]
    assert_same(torch_call(route(), args), torch_call(torch.jit.load(io.BytesIO(ARCHIVE)), args))


@pytest.mark.parametrize("engine", ENGINES)
def test_the_caller_may_hold_an_await(engine):
    module, x = load(ARCHIVE, engine), np.ones(2, np.float32)
    first, second = module.start(x), module.start(x)
    assert not first.done()
    assert x.tolist() == [1, 1]
    assert module.finish(second).tolist() == second.wait().tolist() == [4, 4]
    assert first.wait().tolist() == [6, 6]
    assert module.finish(module.ready(x)).tolist() == module.ready(x).wait().tolist() == [3, 3]


def test_the_models_limits_apply_when_the_caller_waits():
    def endless(x: Tensor) -> Await[Tensor]:
        return torch.jit._awaitable(spin, x)

    waiting = load(saved(endless), "python", limits=relight.Limits(seconds=0.3))(floats(1))
    with pytest.raises(relight.LimitError):
        waiting.wait()


def test_an_error_comes_at_the_wait():
    def waits(x: Tensor) -> Tensor:
        failing = torch.jit._awaitable(fail, x)
        x.zero_()
        return torch.jit._awaitable_wait(failing)

    x = floats(2)
    with pytest.raises(ValueError, match="it was called"):
        load(saved(waits))(x)
    assert not x.any()


def first(numbers: list[int]) -> int:
    return numbers[0]


def test_a_memory_limit_counts_what_awaits_hold():
    def hoards(count: int) -> int:
        waiting: list[Await[int]] = []
        for each in range(count):
            numbers = [each] * 10_000
            # Or PyTorch would print the list's making inside the delayed function.
            numbers.append(0)
            waiting.append(torch.jit._awaitable(first, numbers))
        return len(waiting)

    module = load(saved(hoards), "python", limits=relight.Limits(memory=8 << 20))
    assert module(3) == 3
    with pytest.raises(relight.LimitError):
        module(3000)
