"""Random loop bodies, whose writes and aliases must come out as they do in PyTorch."""

import copy
import io
import os
import random

import pytest
import torch
from random_programs.loop_bodies import (
    as_module,
    program,
)
from support.against_cpython import define
from support.against_torch import torch_call
from support.comparing import assert_same, largest_magnitude
from support.engines import load, saved
from support.values import floats

import relight
from relight.native.regions.recording.rolling import recorder

PROGRAMS = int(os.environ.get("RELIGHT_RANDOM_PROGRAMS", "40"))
LENGTH = 12


def run(seed):
    """Gives the plan's steps."""
    rng = random.Random(seed)
    source, trips = program(rng), rng.choice([0, 1, 2, 5, 8, 8, 9, 9, 9, 9])
    print(source, trips)
    if seed % 3 == 0:
        theirs = define(source)["f"]
        ours = relight.script(theirs, engine="native")
    else:
        archive = saved(source if seed % 3 == 1 else as_module(source))
        theirs, ours = torch.jit.load(io.BytesIO(archive)), load(archive)
    # The length and the count of trips become symbolic, for some seeds at a single trip.
    for extra in (0, 0, 1, 2, 5, 3, 1 - trips) if seed % 2 else (0, 2, 1 - trips, 5, 2 - trips):
        length = LENGTH + 3 * max(extra, 0)
        shapes = (length, 3, 3), (3, length, 3), (3, 3), (3, 3), (length, 3, 3)
        # Doubles, since repeated products magnify a rounding.
        args = (*(floats(*shape, dtype=float) for shape in shapes), trips + extra)
        result, args_after = torch_call(theirs, copy.deepcopy(args))
        scale = 1000 * largest_magnitude(result)
        assert_same(ours(*args), result, scale)
        assert_same(args, args_after, scale)
    return ours.explain(*args).steps


@pytest.fixture(autouse=True)
def short_loops_are_rolled(monkeypatch):
    monkeypatch.setattr(recorder, "FEWEST_TRIPS", 2)


@pytest.mark.parametrize("first", range(0, PROGRAMS, 20))
def test_random_loops_agree_with_pytorch(first):
    plans = [run(seed) for seed in range(first, first + 20)]
    assert any(step.startswith("repeat") for steps in plans for step in steps)
