"""Generated code at its edges: special values, ragged tiles, other processors and threads."""

import itertools
import math
import os
import platform
import re
import threading
import time
from pathlib import Path

import mpmath
import numpy as np
import pytest
import torch
from support.against_torch import check, check_twice
from support.comparing import assert_same
from support.engines import load, no_fallback, saved
from support.values import RNG, floats
from torch import nn

import relight
from relight.native.cpython.threads import started_workers
from relight.native.llvm import jit, linker, target
from relight.native.llvm.builder import I32, Function, module_text
from relight.native.regions import plan
from relight.native.regions.history import History
from relight.native.regions.sample import Sample

SPECIAL = [
    0.0,
    -0.0,
    1e-45,
    1e-39,
    1e-20,
    1e-7,
    1,
    9.1,
    17.4,
    87.4,
    88.72,
    88.73,
    103.9,
    104.1,
    3e38,
    np.inf,
    np.nan,
]


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        ("exp", np.exp),
        ("expm1", np.expm1),
        ("log", np.log),
        ("log1p", np.log1p),
        ("tanh", np.tanh),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("erf", np.vectorize(math.erf)),
        ("sin", np.sin),
        ("cos", np.cos),
    ],
)
def test_float32_functions_are_within_four_units_in_the_last_place(name, exact):
    every_kind = np.arange(0, 2**32, 4099, dtype=np.uint32).view(np.float32)
    x = np.concatenate([every_kind, SPECIAL, np.negative(SPECIAL)], dtype=np.float32)
    with no_fallback():
        actual = load(f"def f(x):\n  return x.{name}()")(x)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64))
        rounded = expected.astype(np.float32)
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~is_finite], rounded[~is_finite])
    error, unit = (
        np.abs(actual[is_finite] - expected[is_finite]),
        np.spacing(np.abs(rounded[is_finite])),
    )
    # As in PyTorch, sigmoid gives 0 for a subnormal, since exp(-x) has overflowed.
    floor = np.finfo(np.float32).tiny if name == "sigmoid" else 0
    assert (error <= np.maximum(4 * unit, floor)).all()


@pytest.mark.parametrize(
    ("name", "exact"),
    [
        *((name, getattr(mpmath, name)) for name in ("exp", "expm1", "log", "log1p", "tanh")),
        *((name, getattr(mpmath, name)) for name in ("sigmoid", "sin", "cos")),
    ],
)
def test_float64_functions_are_within_four_units_in_the_last_place(name, exact):
    edges = [*SPECIAL, 5e-324, 1e-310, 19.1, 37.5, 709.7, 709.8, 745.1, 745.2, 1.7e308]
    edges += [turns * math.pi / 2 for turns in (1, 2, 3, 4, 29, 5419, 204551, 667000, 10**7)]
    sizes = np.concatenate([10 ** RNG.uniform(-20, 3, 1500), RNG.uniform(0, 3, 500), edges])
    x = np.concatenate([sizes, -sizes])
    with no_fallback():
        actual = load(f"def f(x):\n  return x.{name}()")(x)
    theirs = getattr(torch, name)(torch.from_numpy(x)).numpy()
    is_plain = np.isfinite(theirs) & ((theirs != 0) | (np.abs(x) < 1)) & (np.abs(x) < 1e4)
    np.testing.assert_allclose(actual[~is_plain], theirs[~is_plain], rtol=1e-15)
    with mpmath.workdps(40):
        errors = [abs(exact(mpmath.mpf(a)) - b) for a, b in zip(x[is_plain], actual[is_plain])]
    assert (np.array(errors, float) <= 4 * np.spacing(np.abs(theirs[is_plain]))).all()


def test_nan_and_infinity_survive():
    x = np.array([[np.nan, 1, -np.inf], [np.inf, 0, 2], [-1, -2, -3]], np.float32)
    source = "def f(x):\n  return x.relu(), x.clamp(0, 1), x * 0, x.amax([1]), x.argmin(1), x.sum(0), x @ x, x.softmax(1), aten.elu(x)"
    check(source, (x,))


def test_running_totals_go_down_several_columns_at_once():
    source = "def f(x):\n  return x.cumsum(1), x[0, :, 1:9].cumprod(0), (x * 9).long().cumsum(0)"
    check_twice(source, lambda: (floats(3, 5, 19),))


def test_a_long_sum_keeps_its_digits():
    x = np.full((3_000_000, 2), 0.1, np.float32)
    for engine in ("python", "native"):
        total, columns = load("def f(x):\n  return x.sum(), x.sum(0)", engine)(x)
        assert_same([total, columns], [np.array(6e5, np.float32), np.full(2, 3e5, np.float32)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [1, 7, 16, 41, 130])
def test_every_edge_of_a_product(columns, dtype):
    layer = nn.Linear(19, columns, dtype=getattr(torch, dtype.__name__))
    check(layer, *[(floats(rows, 19, dtype=dtype),) for rows in (0, 1, 2, 3, 4, 5, 6, 13)])


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 1, 3, 4), (2, 4, 9)),
        ((2, 1, 2, 1, 2, 3, 4), (2, 1, 2, 1, 4, 5)),
        ((4,), (3, 4, 2)),
        ((300, 130), (130, 20)),
    ],
)
def test_products_of_changing_operands(left, right):
    check_twice("def f(a, b):\n  return a @ b", lambda: (floats(*left), floats(*right)), scale=4)


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation"),
    [
        (1, 1, 0, 1),
        (3, 1, 1, 1),
        (3, 2, 1, 1),
        (4, 3, 5, 2),
        (5, 1, 4, 2),
        (2, 7, 4, 1),
        (3, 2, 3, 3),
    ],
)
def test_convolution_over_short_and_long_inputs(kernel, stride, padding, dilation, groups):
    layer = nn.Conv1d(6, 18, kernel, stride, padding, dilation, groups)
    check(
        layer, *[(floats(batch, 6, length),) for batch, length in ((1, 1), (1, 2), (3, 3), (2, 29))]
    )


def test_an_infinite_weight_meets_the_padding():
    layer = nn.Conv1d(1, 1, 3, padding=1)
    layer.weight.data[0, 0, 0] = math.inf
    for engine in ("python", "native"):
        assert np.isnan(load(layer, engine)(floats(1, 1, 1))).all()


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(3, 10, 3, 2, 1), (2, 3, 9, 8)),
        (nn.Conv2d(4, 4, 3, dilation=2, groups=2), (1, 4, 7, 7)),
        (nn.Conv3d(2, 5, 2), (1, 2, 3, 4, 5)),
    ],
    ids=str,
)
def test_convolution_in_more_dimensions(layer, shape):
    check_twice(layer, lambda: (floats(*shape),))


def test_kernels_stay_inside_their_arrays():
    memory = np.full((3, 64), 7, np.float32)
    load("def f(x, w):\n  return x.copy_((x @ w).tanh())")(
        memory[1:2, 5:18], np.eye(13, dtype=np.float32)
    )
    assert_same(memory[1, 5:18], np.tanh(np.full(13, 7, np.float32)))
    assert (memory == 7).sum() == memory.size - 13


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.rnn, self.out = (
            nn.Conv1d(3, 37, 3, padding=1),
            nn.LSTM(37, 20),
            nn.Linear(20, 150),
        )

    def forward(self, x):
        y = self.out(self.rnn(torch.nn.functional.elu(self.conv(x)).permute(2, 0, 1))[0])
        return y.log_softmax(2), y.argmax(0), y.transpose(0, 2) > 0


def use_target(monkeypatch, triple, cpu, features):
    chosen = target.describe(triple, cpu, features)
    monkeypatch.setattr(plan, "host", lambda: chosen)
    return chosen


@pytest.mark.skipif(
    "+avx2" not in target.host().features, reason="needs an x86 processor with AVX2"
)
@pytest.mark.parametrize(("cpu", "features"), [("x86-64-v2", ""), ("haswell", "+avx")])
def test_code_for_older_x86_processors_is_right(monkeypatch, cpu, features):
    use_target(monkeypatch, target.host().triple, cpu, features)
    check_twice(Mixed(), lambda: (floats(1, 3, 7),))


def test_the_tiles_of_wider_processors_are_right(monkeypatch):
    """LLVM splits vectors that are wider than the host's, so AVX-512's shapes run anywhere."""
    monkeypatch.setattr(
        plan, "host", lambda: target.host()._replace(vector_bytes=64, vector_registers=32)
    )
    check_twice(Mixed(), lambda: (floats(2, 3, 7),))


@pytest.mark.parametrize(
    ("triple", "cpu", "features"),
    [
        ("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"),
        ("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"),
    ],
)
def test_code_for_other_processors_compiles(monkeypatch, triple, cpu, features):
    chosen, module = use_target(monkeypatch, triple, cpu, features), load(Mixed())
    x = relight.tensor.interop.share(floats(1, 3, 7))
    _, schedule, _ = plan.draft(
        Sample(module.forward._function, module._relight_object, [x]), History()
    )
    for kernel in {step.kernel for step in schedule.steps}:
        text = module_text(kernel.generate(chosen))
        assert linker.compile_object(text, chosen, linker.Effort.LEAST).startswith(b"\x7fELF")


def test_a_missing_symbol_is_an_error_and_no_crash():
    function = Function("needy", I32, [])
    function.return_(function.call(I32, "relight_no_such_symbol"))
    with pytest.raises(jit.LinkError):
        jit.Code([function]).load()


def test_a_new_batch_size_reuses_the_kernels():
    module = load(nn.Sequential(nn.Linear(9, 33), nn.Tanh()))
    for batch in (12, 18):
        module(floats(batch, 9))
    compiled = len(jit._kernels)
    for batch in (1, 2, 3, 7, 50):
        module(floats(batch, 9))
    assert len(jit._kernels) == compiled


@pytest.fixture
def large_model():
    before = relight.get_num_threads()
    yield saved(nn.Sequential(nn.Linear(300, 500), nn.Tanh(), nn.Softmax(1)))
    relight.set_num_threads(before)


def test_the_thread_count_changes_no_result(large_model):
    module, x = load(large_model), floats(701, 300)
    results = []
    for count in (1, 2, 5, 2):
        relight.set_num_threads(count)
        assert relight.get_num_threads() == count
        results += [module(x) for _ in range(3)]
    assert_same(results[0], load(large_model, "python")(x))
    assert all(np.array_equal(result, results[0]) for result in results)


@pytest.mark.skipif(platform.system() != "Linux", reason="counts threads in /proc")
def test_large_steps_start_the_threads_asked_for(large_model):
    module, x = load(large_model), floats(701, 300)
    # More than any other test asks for, since threads are never stopped.
    count = max(relight.get_num_threads(), 9)
    for wanted in (count, count + 3):
        relight.set_num_threads(wanted)
        module(x)
        assert started_workers() == wanted - 1
        assert len(os.listdir("/proc/self/task")) >= wanted


@pytest.mark.skipif(platform.system() != "Linux", reason="reads the states of threads in /proc")
def test_idle_workers_sleep_and_are_woken(large_model):
    def workers():
        """How often each thread has gone to sleep, or False for one that is awake."""
        others = set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}
        texts = {task: Path(f"/proc/self/task/{task}/status").read_text() for task in others}
        return {
            task: "(sleeping)" in text and int(re.search(r"\bvoluntary\S+\s+(\d+)", text)[1])
            for task, text in texts.items()
        }

    def once_all_sleep():
        for _ in range(3000):
            if all((sleeps := workers()).values()):
                return sleeps
            time.sleep(0.01)
        pytest.fail("a worker stays awake")

    module, x = load(large_model), floats(701, 300)
    relight.set_num_threads(3)
    module(x)
    before = once_all_sleep()
    module(x)
    assert sum(count > before.get(task, count) for task, count in once_all_sleep().items()) >= 2


def test_many_threads_may_call_one_module(large_model):
    module, inputs = load(large_model), [floats(200, 300) for _ in range(4)]
    expected, results = [module(x) for x in inputs], {}

    def work(number):
        results[number] = [module(inputs[number]) for _ in range(25)]

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for action, thread in itertools.product(
        (threading.Thread.start, threading.Thread.join), threads
    ):
        action(thread)
    assert all(np.array_equal(result, expected[n]) for n in range(4) for result in results[n])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs_and_compiles(large_model):
    relight.set_num_threads(2)
    module, x = load(large_model), floats(701, 300)
    expected = module(x)
    if (child := os.fork()) == 0:
        try:
            os._exit(
                not (
                    np.array_equal(module(x), expected) and np.allclose(module(x[:5]), expected[:5])
                )
            )
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("count", [0, -1, 2.0, "2", 10**6])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(relight.Error, match="a thread count is from 1 to"):
        relight.set_num_threads(count)
