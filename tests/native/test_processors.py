"""What differs between processors and systems. It needs no torch, so each platform can run it."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.against_cpython import define
from support.comparing import assert_same
from support.engines import ENGINES, no_fallback
from support.values import RNG, floats

import relight
from relight.native.cpython.threads import started_workers


def script(source, engine="native", **options):
    return relight.CompilationUnit(source + "\n", engine=engine, **options).f


def natively(f, *args):
    assert f.explain(*args).fallbacks == ()
    with no_fallback():
        return f(*args)


ODD_FLOATS = [math.nan, math.inf, -math.inf, 1e30, -1e30, 2.0**63, -(2.0**63), 2.0**31, -(2.0**31)]
ODD_FLOATS += [2.0**40 + 2**20, 70000.0, -70000.0, 300.5, -300.5, 255.9, -1.5, -0.9, 0.0, 7.9]


def as_on_x86(value, dtype):
    """`cvttsd2si` gives its lowest integer for what does not fit. Narrower types keep low bits."""
    limit = 2**63 if dtype == "int64" else 2**31
    return np.int64(int(value) if abs(value) < limit else -limit).astype(dtype).item()


@pytest.mark.parametrize("given", ["float32", "float64"])
def test_floats_become_the_same_integers_cold_and_hot(given):
    dtypes = ["int64", "int32", "int16", "int8", "uint8"]
    casts = ", ".join(f"(x * 1).to(torch.{dtype})" for dtype in dtypes)
    values = np.array(ODD_FLOATS * 4, given)
    cold, hot = (script(f"def f(x):\n  return {casts}", engine) for engine in ENGINES)
    for x in (values, values[::3]):
        expected = [[as_on_x86(value, dtype) for value in x.tolist()] for dtype in dtypes]
        # The Python engine changes its ways after some calls too.
        for results in [natively(hot, x), *(cold(x) for _ in range(40))]:
            assert [result.tolist() for result in results] == expected


def test_elements_become_the_same_integers_in_scalar_code():
    source = "def f(x):\n  return [int(x[i].int()) + int(x[i].byte()) for i in range(len(x))]"
    x = np.array(ODD_FLOATS)
    expected = [as_on_x86(value, "int32") + as_on_x86(value, "uint8") for value in ODD_FLOATS]
    assert script(source, "python")(x) == natively(script(source), x) == expected


OF_THE_C_LIBRARY = {
    **{name: getattr(np, name) for name in ("tan", "sinh", "cosh", "log2", "log10", "exp2")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan", "asinh", "atanh")},
    **{name: getattr(np, name) for name in ("sin", "cos", "floor", "ceil", "trunc", "round")},
    **{name: np.vectorize(getattr(math, name)) for name in ("erf", "erfc", "lgamma")},
}
OF_TWO = {name: getattr(np, name) for name in ("hypot", "nextafter", "fmod", "remainder")}
OF_TWO |= {"atan2": np.arctan2, "pow": np.power}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_kernels_find_the_c_library(dtype):
    x, y = RNG.uniform(0.1, 0.9, (2, 19)).astype(dtype)
    calls = [f"x.{name}()" for name in OF_THE_C_LIBRARY] + [f"x.{name}(y)" for name in OF_TWO]
    calls.append("(x + 1).acosh()")
    expected = [f(x) for f in OF_THE_C_LIBRARY.values()] + [f(x, y) for f in OF_TWO.values()]
    expected.append(np.arccosh(x + 1))
    f = script(f"def f(x, y):\n  return [{', '.join(calls)}]")
    assert_same(natively(f, x, y), [each.astype(dtype) for each in expected])


def test_scalar_code_calls_the_c_library_that_python_does():
    names = ["acos", "asin", "asinh", "atan", "atanh", "cbrt", "cos", "cosh", "erf", "erfc", "exp"]
    names += ["exp2", "expm1", "log", "log10", "log1p", "log2", "sin", "sinh", "tan", "tanh"]
    calls = [f"math.{name}(x)" for name in names]
    calls += [f"math.{name}(x, 0.3)" for name in ("atan2", "fmod", "nextafter", "pow", "remainder")]
    calls += ["math.ldexp(x, 70)", "math.frexp(x)[0]", "x % 0.07", "x // 0.07", "x**1.7"]
    f = define(f"def f(xs: list[float]):\n  return [[{', '.join(calls)}] for x in xs]")["f"]
    values = RNG.uniform(0.01, 0.99, 300).tolist()
    assert natively(relight.script(f, engine="native"), values) == f(values)


def test_scalar_code_has_ints_of_64_bits_and_a_deep_stack():
    source = """def f(n: int, scale: int) -> int:
      return scale if n == 0 else f(n - 1, scale) + (scale << 3) // 7 + int(float(scale))"""
    f = define(source)["f"]
    assert natively(relight.script(f, engine="native"), 450, 1 << 45) == f(450, 1 << 45)


def test_recursion_with_large_frames_fits_a_small_stack():
    """The arguments take 3 KB of each frame. Much more could leap the guard page unnoticed."""
    names, args = [f"a{i}" for i in range(120)], range(120)
    source = f"""def f(n: int, {": int, ".join(names)}: int) -> int:
      return a0 if n == 0 else f(n - 1, {", ".join(names[1:])}, a0) * 3 % 1000"""
    f = script(source)
    with no_fallback():
        assert f(3, *args) == 3 * 27
    before = threading.stack_size(1 << 20)
    try:
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(f, 130, *args).result() == 10 * 3**130 % 1000
            assert type(thread.submit(f, 100_000, *args).exception()) is relight.LimitError
    finally:
        threading.stack_size(before)


@pytest.mark.parametrize("dtype", ["intc", "long", "longlong", "intp"])
def test_each_of_numpys_names_for_an_integer_is_native(dtype):
    f = script("def f(x):\n  return x * 3")
    for _ in range(2):
        assert natively(f, np.arange(5, dtype=dtype)).tolist() == [0, 3, 6, 9, 12]


@pytest.fixture
def three_threads():
    before = relight.get_num_threads()
    relight.set_num_threads(3)
    yield
    relight.set_num_threads(before)


def test_callers_share_a_plan_and_the_pool(three_threads):
    f, weights = script("def f(x, w):\n  return (x @ w).tanh().softmax(1)"), floats(200, 200) / 14
    inputs, results = [floats(200, 200) for _ in range(3)], {}
    natively(f, inputs[0], weights)
    assert started_workers() >= 2

    def call(number):
        results[number] = [f(inputs[number], weights) for _ in range(3)]

    callers = [threading.Thread(target=call, args=(number,)) for number in range(3)]
    with no_fallback():
        for caller in callers:
            caller.start()
        for caller in callers:
            caller.join()
    for number, x in enumerate(inputs):
        powers = np.exp(np.tanh(x @ weights))
        assert_same(results[number], [powers / powers.sum(1, keepdims=True)] * 3)


def test_profile_times_the_steps_of_a_plan():
    f, x = script("def f(x):\n  return (x @ x).sort()[0].exp()"), floats(60, 60) / 8
    report = f.profile(x)
    assert len(report.steps[:-1]) == len(f.explain(x).steps) >= 3
    # Each is a difference of two readings, so a wrong clock gives 0 or nonsense.
    assert all(0 < step.seconds < 3600 for step in report.steps[:-1])
