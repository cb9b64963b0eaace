"""Nothing that goes wrong in making native code fails a call, and its work is bounded."""

import signal
from unittest import mock

import numpy as np
import pytest
from support.against_torch import check
from support.comparing import assert_same
from support.engines import finish_compiling, load, saved
from support.size_formulas import evaluator
from support.values import floats

from relight.native.dispatch import heat
from relight.native.dispatch.splitting import Splitting
from relight.native.host import program
from relight.native.llvm import jit
from relight.native.regions import history, plan
from relight.native.regions.recording.assembly import Code
from relight.native.regions.recording.recorder import Recorder
from relight.native.shapes import formulas
from relight.native.shapes.symbols import Symbols

DOUBLED = "def f(x):\n  return x + x"
SUMMED = "def f(n: int):\n  total = 0\n  for i in range(n):\n    total += i\n  return total"
FAULTS = [RecursionError, SyntaxError, MemoryError, AssertionError, RuntimeError]
STAGES = {
    "symbols": (plan, "CallSymbols"),
    "scheduling": (plan, "schedule"),
    "kernels": (jit, "request"),
    "table": (plan, "Table"),
    "sizes": (formulas.Formulas, "_add_guards"),
    "region": (Code, "linked"),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("stage", STAGES)
def test_python_answers_after_a_fault_in_a_plan(stage, fault, internal_faults):
    module, x = load(DOUBLED), floats(3)
    with mock.patch.object(*STAGES[stage], side_effect=fault("oh")) as broken:
        for _ in range(100):
            assert_same(module(x), 2 * x)
        assert broken.call_count <= 7
        (reason,) = module.explain(x).fallbacks
    assert ("no memory" if fault is MemoryError else f"{fault.__name__}: oh") in reason
    assert bool(internal_faults) == (fault is not MemoryError)
    internal_faults.clear()


def test_python_answers_after_a_fault_on_the_compiler_thread(internal_faults):
    def failing():
        yield
        raise RuntimeError("LLVM gave up")

    module, x = load(DOUBLED, "auto"), floats(3)
    with mock.patch.object(jit, "request", side_effect=lambda *_: jit.Job(failing)) as request:
        for _ in range(400):
            assert_same(module(x), 2 * x)
            finish_compiling()
    assert 1 <= request.call_count <= 4
    assert "LLVM gave up" in module.explain(x).fallbacks[0]
    internal_faults.clear()


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    "stage", [(program, "draft"), (program.Draft, "request"), (program.Draft, "executable")]
)
def test_python_answers_after_a_fault_in_scalar_code(stage, fault, internal_faults):
    module = load(SUMMED)
    with mock.patch.object(*stage, side_effect=fault("oh")) as broken:
        assert [module(1000) for _ in range(20)] == [499500] * 20
        assert broken.call_count <= 5
    assert fault.__name__ in module.explain(1000).fallbacks[0] or fault is MemoryError
    internal_faults.clear()


@pytest.mark.parametrize("raised", [KeyboardInterrupt, TimeoutError, MemoryError])
@pytest.mark.parametrize(
    "stage", [*STAGES.values(), (Recorder, "_operator"), (Splitting, "host_alone")]
)
def test_a_signal_handler_s_exception_is_no_fault(stage, raised):
    def handler(number, frame):
        raise raised

    module, before = load(DOUBLED), signal.signal(signal.SIGINT, handler)
    try:
        interrupted = mock.patch.object(*stage, lambda *_, **__: signal.raise_signal(signal.SIGINT))
        with interrupted, pytest.raises(raised):
            module(floats(3))
    finally:
        signal.signal(signal.SIGINT, before)
    assert_same(module(np.ones(3)), np.full(3, 2.0))


REPEATED = {
    "roll": "x = x.roll(n, 0).tanh()",
    "doubling": "n = (n + n) // 2",
    "squaring": "m = m * m",
    "floor division": "n = (n * 3 + x.size(0)) // 3 % 7",
    "pad and slice": "x = torch.constant_pad_nd(x, [0, 0, 1, 0], 0.0)[1 : x.size(0) + 1]",
    "cat and stride": "x = torch.cat([x, x])[::2]",
    "polynomial": "m = (m + 1) * (x.size(0) - x.size(1) + n) % 5",
    "fusion": "x = (x + x) * 0.5",
}


@pytest.mark.parametrize("name", REPEATED)
def test_formulas_grow_no_faster_than_the_call(name):
    """Each of these would double something 30 times."""
    lines = ["def f(x, n: int, m: int):", *[REPEATED[name]] * 30, "return x[n % 2 :, m % 2 :]"]
    calls = [(floats(8, 4 + k % 2), 8 * (1 + k % 3), (0, -1, 1, 1, 3)[k]) for k in range(5)]
    check("\n  ".join(lines), *calls, native=False, engines=["native"])


def test_attempts_at_nested_loops_do_not_multiply():
    lines = ["def f(x, n: int):"]
    for level in range(1, 7):
        header = [f"i{level} = 0", f"while i{level} < n:", f" i{level} += 1"]
        lines += [" " * level + line for line in header]
    module = load("\n".join([*lines, " " * 7 + "x = x + 1", " return x"]))
    with mock.patch.object(Recorder, "_block", autospec=True, side_effect=Recorder._block) as walk:
        assert_same(module(np.zeros(2), 2), np.full(2, 64.0))
    # The call itself runs 127 blocks.
    assert walk.call_count < 30 * 127
    assert module.explain(np.zeros(2), 2).is_native


def test_large_formulas_keep_their_values():
    scope = Symbols()

    def grown(a, b, c):
        for _ in range(6):
            a = (a + b + c + 1) * (b - c) // (c + 1) + a * b
        return a

    size = grown(*map(scope.symbol, (5, 3, 2)))
    evaluate = evaluator(scope, [size])
    answers = {given: evaluate(given) for given in np.ndindex(7, 5, 4)}
    assert answers[5, 3, 2]
    assert all(found in (None, [grown(*given)]) for given, found in answers.items())


def test_a_formula_that_explodes_at_other_sizes_fails_as_a_guard():
    scope = Symbols()
    size = scope.symbol(1)
    for _ in range(60):
        size = size * size
    evaluate = evaluator(scope, [size])
    assert (evaluate([1]), evaluate([-1]), evaluate([3])) == ([1], [1], None)


def test_a_list_of_lists_takes_no_million_guards(no_outlining):
    module = load(saved("def f(x, rows: List[List[int]]):\n  return x + rows[1][2]"))
    rows = [[*range(200)] for _ in range(200)]
    assert_same(module(np.ones(2), rows), np.full(2, 3.0))
    assert "too many values" in module.explain(np.ones(2), rows).fallbacks[0]


def test_what_is_kept_of_earlier_calls_is_bounded(monkeypatch):
    monkeypatch.setattr(history, "_MOST_PLACES", 100)
    seen = history.History()
    heats, endless = heat.HeatTable(), []
    endless.append(endless)
    for call in range(600):
        heats.of((*[0] * call, endless))
        seen.scalar_changes((0, str(call)), 1)
    assert len(heats._heats) <= 257 and len(seen._seen) <= 100
