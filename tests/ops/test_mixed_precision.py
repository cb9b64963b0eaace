"""Narrow dtypes beside numbers and 0-d tensors, and reductions near the ends of their range."""

import io
import math

import pytest
import torch
from support.engines import ENGINES, load, saved
from support.optional_torch import needs_vector_kernels

import relight

HALVES = (torch.float16, torch.bfloat16)
# Each is rounded, or overflows or underflows, in some narrow dtype.
NUMBERS = (0.1, 0.7978845608, -1e9, 1e5, 1e-9, 2049.0, 1e-50)
VALUES = (
    0,
    1e-3,
    0.25,
    -0.5,
    1,
    0.1,
    0.3,
    3,
    -7.3,
    2049,
    300,
    6e4,
    1e-7,
    0.7978845608,
    math.inf,
    17,
)


def values(dtype, shift=0):
    """Whole vectors only: PyTorch rounds some operators otherwise in the remainder of a loop."""
    return torch.tensor(VALUES * 4).roll(shift).to(dtype)


def outcome(function, *args):
    try:
        with torch.jit.optimized_execution(False):
            return function(*(each.clone() if torch.is_tensor(each) else each for each in args))
    except (RuntimeError, relight.ExecutionError) as error:
        assert "without overflow" in str(error)
        return None


def assert_identical(mine, theirs, calls):
    """Both refuse a number as too large, or both give the same bits."""
    for args in calls:
        actual, expected = outcome(mine, *args), outcome(theirs, *args)
        assert (actual is None) == (expected is None), args[1:]
        if expected is not None:
            torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def check_identical(source, calls, engines=ENGINES):
    archive = saved(source)
    for engine in engines:
        assert_identical(load(archive, engine), torch.jit.load(io.BytesIO(archive)), calls)


ARITHMETIC = (
    *("x + s", "x - s", "x * s", "x / s", "torch.rsub(x, s)", "torch.add(x, s, alpha=0.3)"),
    *("torch.div(x, s, rounding_mode='floor')", "torch.div(x, s, rounding_mode='trunc')"),
    *("x == s", "x < s", "x >= s", "torch.where(x > 1, x, s)", "torch.mul(x, s, out=x.clone())"),
    *("x.clone().add_(s)", "x.clone().mul_(s)", "x.clone().div_(s)"),
)
RESULTS = f"({', '.join(ARITHMETIC)})"


@pytest.mark.parametrize("dtype", [*HALVES, torch.float32])
@needs_vector_kernels
def test_arithmetic_with_a_number_or_a_0d_tensor(dtype):
    # PyTorch fuses the product with `alpha` into the sum on some processors, which shows in float32.
    results = RESULTS.replace("0.3", "0.3" if dtype in HALVES else "2")
    x = values(dtype)
    check_identical(f"def f(x, s: float):\n  return {results}", [(x, s) for s in NUMBERS])
    zero_d = [torch.tensor(s, dtype=torch.float64) for s in NUMBERS]
    check_identical(f"def f(x, s):\n  return {results}", [(x, s) for s in zero_d])


@pytest.mark.parametrize("dtype", HALVES)
def test_only_a_second_operand_of_one_value_escapes_rounding(dtype):
    others = [torch.tensor(1e5), torch.tensor(0.1).half(), torch.tensor(1e5).bfloat16()]
    others += [
        torch.tensor(70001),
        torch.tensor([2049]),
        torch.arange(2049, 2113),
        values(dtype, 5),
    ]
    source = "def f(x, s):\n  return x * s, s * x, x / s, s / x, torch.floor_divide(s, x), s - x"
    check_identical(source, [(values(dtype), s) for s in others], ["python"])


@pytest.mark.parametrize(
    "expression",
    [
        *("x % s", "torch.fmod(x, s)", "torch.remainder(s, x)", "x**s", "torch.pow(s, x)"),
        *("torch.sub(x, y, alpha=s)", "x.masked_fill(x > 1, s)", "x.masked_fill(x > 1, t)"),
        *(
            "x.clamp(min=s)",
            "x.clamp(max=t)",
            "aten.hardtanh(x, -1.0, s)",
            "torch.hardshrink(x, s)",
        ),
        *("torch.threshold(x, s, s)", "aten.leaky_relu(x, s)", "torch.xlogy(x, s)"),
        *("torch.lerp(x, x * 0, t)", "torch.logical_and(x, t)", "torch.full_like(x, s)"),
        *("torch.full([1], s, dtype=x.dtype)", "x.fill_(s)", "torch.isclose(x, y, abs(s))"),
        *("torch.logit(x, abs(s))", "x**3", "x**-2", "(t + 1e-8).to(x.dtype)"),
    ],
)
@needs_vector_kernels
def test_parameters_of_half_operators(expression):
    calls = [
        (values(dtype), values(dtype, 5), s, torch.tensor(s, dtype=torch.float64))
        for dtype in HALVES
        for s in NUMBERS
    ]
    check_identical(f"def f(x, y, s: float, t):\n  return {expression}", calls, ["python"])


@pytest.mark.parametrize(
    "expression",
    [
        *(
            "x + n",
            "x * n",
            "x < n",
            "x == t",
            "torch.add(x, x, alpha=n)",
            "torch.sub(x, x, alpha=n)",
        ),
        *("x**abs(n)", "torch.where(x > 1, x, n)", "x.masked_fill(x > 1, t)", "x.clamp(max=n)"),
    ],
)
def test_integers_with_numbers_beyond_their_range(expression):
    calls = [
        (torch.arange(-32, 32).to(dtype), n, torch.tensor(n))
        for dtype in (torch.uint8, torch.int8, torch.int32)
        for n in (3, -1, 128, 300, -200, 2**40 + 1)
    ]
    check_identical(f"def f(x, n: int, t):\n  return {expression}", calls, ["python"])


def test_a_number_that_grows_too_large_is_refused_by_a_plan_too():
    calls = [(values(torch.float32), s) for s in (1.0, 2.0, 3.0, 4.0, 1e39, math.inf)]
    check_identical("def f(x, s: float):\n  return x.fill_(s) + 1", calls)


def eager_forms(x):
    scaled, assigned = x.clone(), x.clone()
    scaled *= 1e5
    assigned[0] = 1e9
    return (
        scaled,
        assigned,
        1e5 * x,
        1e5 / x,
        0.1 - x,
        1.1**x,
        0.1 % x,
        (1 - (x > 0).to(x.dtype)) * -1e9,
    )


@pytest.mark.parametrize("dtype", HALVES)
def test_scripts_and_traces_round_as_eager_pytorch_does(dtype):
    x, script = values(dtype), relight.script(eager_forms)
    for compiled in (script, torch.jit.load(io.BytesIO(script.save_to_buffer()))):
        assert_identical(compiled, eager_forms, [(x,)])
    traced = torch.jit.trace(eager_forms, x, check_trace=False)
    check_identical(traced, [(x,)])


WIDE = (1e-37, 1e-23, 1e19, 1e25, 1e38)
OF_HALVES = (
    *("x.sum(0)", "x.abs().mean()", "x.std(1)", "aten.norm(x, 2, [1])", "x.logsumexp(1)"),
    *("torch.cat([x, x, -x, -x, y]).cumsum(0)[-1]", "x.log_softmax(1)", "aten.layer_norm(x, [32])"),
    *("aten.group_norm(x, 2)", "aten.avg_pool1d(x.abs(), [8])", "aten.l1_loss(x, y * 0)"),
    *("torch.addmm(x[:, :4], x, y.T, alpha=1e-6)", "torch.addr(x, x[:, 0], y[0], alpha=1e-5)"),
    *("torch.hypot(x, y)", "torch.trapezoid(x)"),
)


@pytest.mark.parametrize(
    ("expressions", "dtype", "scales"),
    [
        (OF_HALVES, torch.float16, (100, 1e4)),
        *[
            (
                ("x.std()", "x.var(1)", "torch.std_mean(x.abs(), 0)[1]", "torch.hypot(x, y)"),
                each,
                WIDE,
            )
            for each in (torch.bfloat16, torch.float32)
        ],
    ],
)
def test_intermediates_stay_in_range_where_those_of_pytorch_do(expressions, dtype, scales):
    archive = saved(f"def f(x, y):\n  return {', '.join(expressions)}")
    pair = torch.randn(2, 4, 32, generator=torch.Generator().manual_seed(0)).double().clamp(-3, 3)
    for engine in ENGINES:
        mine, theirs = load(archive, engine), torch.jit.load(io.BytesIO(archive))
        for scale in scales:
            x, y = (pair * scale).to(dtype)
            for name, actual, expected in zip(expressions, mine(x, y), outcome(theirs, x, y)):
                assert actual.dtype == expected.dtype
                is_finite = expected.isfinite()
                actual, expected = actual[is_finite].double(), expected[is_finite].double()
                allowed = 4 * torch.finfo(dtype).eps * max([0, *expected.abs().tolist()])
                assert ((actual - expected).abs() <= allowed).all(), (name, scale, engine)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    "call",
    [
        "x.index_add(0, rows, y)",
        "x.index_add(0, rows, y, alpha=2)",
        "x[:, 0].index_add_(0, rows, y[:, 0])",
        "x.scatter_add_(0, rows[:, None].expand_as(y), y)",
        "x.scatter_reduce(0, rows[:, None].expand_as(y), y, 'mean')",
        "x.index_put([rows], y, True)",
    ],
)
def test_many_values_at_one_place_add_up_as_in_pytorch(call, dtype):
    archive = saved(f"def f(x, rows, y):\n  return {call}")
    args = torch.ones(2, 3, dtype=dtype), torch.arange(6000) % 2, torch.ones(6000, 3, dtype=dtype)
    expected = outcome(torch.jit.load(io.BytesIO(archive)), *args)
    assert torch.equal(outcome(load(archive), *args), expected)
