"""Arithmetic on numbers that change from call to call, as steps of one plan."""

import io
import math

import numpy as np
import pytest
import torch
from support.against_cpython import define
from support.against_torch import torch_call
from support.comparing import assert_same
from support.engines import load, no_fallback, saved
from support.values import floats

import relight

pytestmark = pytest.mark.usefixtures("no_outlining")

NUMBERS = [(3, 0.5), (4, 1.5), (5, 2.5), (-7, 0.25), (2**62, 1e30), (11, 7.0)]


def function_of(expressions):
    return f"def f(x: Tensor, n: int, r: float):\n    return x * r, {expressions}"


def test_an_archive_wraps_and_rounds_as_pytorch_does():
    archive = saved(
        function_of(
            "n * 4 + 1, 100 // n, -n % 7, n / 3, r // 0.3, r ** n, max(n, r), n << 3, r > n"
        )
    )
    ours, theirs = load(archive), torch.jit.load(io.BytesIO(archive))
    for count, numbers in enumerate(NUMBERS):
        args = floats(3), *numbers
        assert_same(ours(*args), torch_call(theirs, args)[0])
        if count == 2:
            plans = ours._relight_model.engine.family.plans_made
    assert ours._relight_model.engine.family.plans_made == plans


def test_source_follows_python_and_raises_what_it_raises():
    theirs = define(function_of("n * 4, 100 // n, r % -0.75, math.sqrt(r), math.ceil(r)"))["f"]
    ours, x = relight.script(theirs, engine="native"), floats(3)
    for numbers in NUMBERS[:4]:
        ours(x, *numbers)
    with no_fallback():
        assert_same(ours(x, -9, 6.5), torch_call(theirs, (x, -9, 6.5))[0])
    for numbers, error in [
        ((0, 1.0), ZeroDivisionError),
        ((1, -1.0), ValueError),
        ((1, math.inf), OverflowError),
        ((2**62, 1.0), OverflowError),
    ]:
        with pytest.raises(error):
            ours(x, *numbers)


def test_a_power_is_an_int_or_a_float_by_its_exponent():
    ours = relight.script(define(function_of("2 ** n"))["f"], engine="native")
    for n in (1, 2, 3, 4, -1, 5, -2):
        power = ours(floats(3), n, 1.0)[1]
        assert power == 2**n and type(power) is type(2**n)


def test_a_step_that_fails_leaves_what_was_written_before_it_written_once():
    def f(x: torch.Tensor, n: int):
        x[0] += 1
        return 12 // n

    ours, x = load(f), np.zeros(3, np.float32)
    assert [ours(x, n) for n in (1, 2, 3, 4)] == [12, 6, 4, 3]
    with pytest.raises(ZeroDivisionError):
        ours(x, 0)
    assert x[0] == 5


@pytest.mark.parametrize("origin", ["archive", "source"])
def test_arithmetic_on_sizes_is_a_formula_and_no_step(origin):
    def f(x: torch.Tensor):
        n = x.size(0)
        unused = int(6 / (n - 9))  # noqa: F841
        return torch.ones(math.ceil(n / 3), int(n * 0.7), math.floor(-n / 4) % 5, abs(n - 40))

    ours = load(f) if origin == "archive" else relight.script(f, engine="native")
    for n in (5, 6, 7, 30, 2):
        assert ours(floats(n)).shape == f(torch.zeros(n)).shape
    assert len(ours.explain(floats(8)).steps) == 1
    if origin == "source":
        with pytest.raises(ZeroDivisionError):
            ours(floats(9))
