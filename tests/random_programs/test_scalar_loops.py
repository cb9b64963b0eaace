"""Random loops give PyTorch's answers as scalar code, whole or one loop at a time."""

import io
import os
import random
from unittest import mock

import numpy as np
import pytest
import torch
from random_programs.scalar_loops import random_block
from support.against_torch import check
from support.comparing import assert_same
from support.engines import finished_loops, load, saved
from support.values import floats

PROGRAMS = int(os.environ.get("RELIGHT_RANDOM_PROGRAMS", "15"))


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_programs_agree_with_pytorch(seed):
    lines = [
        "for _ in range(3):",
        *("  " + line for line in random_block(random.Random(seed), 2)),
        "return a, b, r, xs, ys",
    ]
    source = "\n  ".join(
        ["def f(a: int, b: int, r: float, xs: List[int], ys: List[int], t, u):", *lines]
    )
    print(source)
    check(
        source,
        *[
            (a, 5, 0.5, [1, a], [2, 3, 4], floats(4, dtype=np.float64), floats(4, dtype=np.float64))
            for a in (0, 7, -20)
        ],
    )
    # The same loops, taken over from the Python engine one by one.
    with mock.patch(
        "relight.native.dispatch.heat.HeatTable.of",
        return_value=mock.Mock(
            **{"wants_code.return_value": False, "take_doubt.return_value": None}
        ),
    ):
        memory = floats(5, dtype=np.float64)
        args, module = (3, 1, 2.0, [4], [5, 6]), load(source)
        shared = torch.from_numpy(memory.copy())
        assert_same(
            module(*args, memory[1:], memory[:4]),
            torch.jit.load(io.BytesIO(saved(source)))(*args, shared[1:], shared[:4]),
        )
        assert_same(memory, shared.numpy())
        assert finished_loops(module)
