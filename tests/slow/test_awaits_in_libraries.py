"""A library makes an await's call where the program first waits for it."""

import numpy as np
import torch
from support.engines import load, saved

import relight


def doubled(x: torch.Tensor) -> torch.Tensor:
    return x * 2


def test_the_call_sees_what_is_written_before_the_wait(tmp_path):
    def late(x: torch.Tensor) -> torch.Tensor:
        y = x.clone()
        waiting, ready = torch.jit._awaitable(doubled, y), torch.jit._awaitable_nowait(x + 10)
        y.add_(1)
        first = torch.jit._awaitable_wait(waiting)
        y.add_(1)
        return first + torch.jit._awaitable_wait(waiting) + torch.jit._awaitable_wait(ready)

    x = np.ones(3, np.float32)
    relight.compile(load(saved(late)), tmp_path / "late.so", [("forward", (x,))])
    assert relight.load_library(tmp_path / "late.so")(x).tolist() == [19] * 3
