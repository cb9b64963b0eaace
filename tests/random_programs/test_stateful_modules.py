"""Random stateful modules, called in random order, with every result kept and checked again."""

import io
import os
import random

import pytest
import torch
from random_programs.stateful_modules import random_module
from support.comparing import assert_same
from support.engines import load
from support.values import floats, to_numpy

PROGRAMS = int(os.environ.get("RELIGHT_RANDOM_PROGRAMS", "25"))


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_agrees_with_pytorch(seed):
    rng = random.Random(seed)
    archive = random_module(rng)
    ours, theirs = load(archive), torch.jit.load(io.BytesIO(archive))
    mine, expected = [], []
    for _ in range(30):
        name, n = rng.choice(["first", "first", "second"]), rng.choice([0, 0, 0, 1, 5, 6])
        if mine and rng.random() < 0.3:
            # An argument from an earlier call, which the module may have kept, changed meanwhile.
            earlier = rng.randrange(len(mine))
            x, same_x = mine[earlier][0], expected[earlier][0]
            x *= 0.5
            same_x *= 0.5
        else:
            x = floats(4)
            same_x = torch.tensor(x)
        if rng.random() < 0.1:
            getattr(ours, name).warmup(x, n)
        with torch.jit.optimized_execution(False):
            expected.append((same_x, getattr(theirs, name)(same_x, n)))
        mine.append((x, getattr(ours, name)(x, n)))
        assert_same(mine, to_numpy(expected), scale=10)
    state = ["a", "b", "whole", "weight", "count"]
    assert_same(
        [getattr(ours, name) for name in state],
        to_numpy([getattr(theirs, name) for name in state]),
        scale=10,
    )
