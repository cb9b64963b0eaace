"""Loops over numbers, lists, tuples and single elements, compiled straight to machine code."""

import _thread
import itertools
import math
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from support.against_torch import check, torch_call
from support.archives.records import rewritten
from support.comparing import assert_same
from support.engines import finish_compiling, finished_loops, load, no_fallback, saved
from support.values import floats
from torch import Tensor, nn

import relight
from relight.native.dispatch import heat
from relight.native.dispatch.background import Task

INTS = [0, 1, -1, 7, -3, 64, 2**53 + 1, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 0.1, 2.5, -7.5, 3.0, 1e300, math.inf, math.nan]


def in_a_loop(parameters, body):
    """A function that runs the body, which ends in an expression, once for each of `n` trips."""
    *statements, last = body.split("; ")
    lines = [*statements, f"result = {last}"]
    once = "".join(f"\n  {line}" for line in lines)
    return f"def f(n: int, {parameters}):{once}\n  for _ in range(n):{once.replace(chr(10), chr(10) + '  ')}\n  return result"


def outcome(module, args):
    try:
        return repr(module(*args))
    except relight.ExecutionError as error:
        return type(error), str(error)


def agrees_with_the_python_engine(source, calls):
    """The Python engine's own answers are held to PyTorch's in test_builtins.py."""
    archive = saved(source)
    native, python = load(archive), load(archive, "python")
    assert "a host program" in str(native.explain(*calls[0]))
    for args in calls:
        assert outcome(native, args) == outcome(python, args), args


@pytest.mark.parametrize(
    "kinds", [("int", "int"), ("float", "float"), ("int", "float")], ids="-".join
)
@pytest.mark.parametrize(
    "body",
    [
        "(a + b, a - b, a * b, a / b, -a, abs(a), min(a, b), max(a, b))",
        "(a == b, a != b, a < b, a <= b, a > b, a >= b, bool(a), float(a), round(a))",
        *(
            "a // b",
            "a % b",
            "int(a), math.floor(b), math.ceil(b)",
            "math.fmod(a, b), math.sqrt(a), a ** 2",
        ),
    ],
)
def test_arithmetic(body, kinds):
    values = [{"int": INTS, "float": FLOATS}[kind] for kind in kinds]
    source = in_a_loop(f"a: {kinds[0]}, b: {kinds[1]}", body)
    agrees_with_the_python_engine(source, list(itertools.product([1], *values)))


def test_bits_ranges_and_the_c_library():
    source = in_a_loop(
        "a: int, b: int", "(a & b, a | b, a ^ b, a << b, a >> b, not (a > 0 and b > 0))"
    )
    agrees_with_the_python_engine(source, list(itertools.product([1], INTS, INTS)))
    source = "def f(a: int, b: int, c: int):\n  return [i for i in range(a, b, c)]"
    agrees_with_the_python_engine(
        source, list(itertools.product([-4, 0, 9], [-5, 0, 7], [-3, -1, 0, 1, 4]))
    )
    check(
        in_a_loop(
            "a: float", "math.exp(a), math.log(a), math.sin(a), math.atan2(a, 2.0), a ** 1.7"
        ),
        (1, 0.3),
        (2, 9.0),
    )


@pytest.mark.parametrize(
    "body",
    [
        *(
            "xs[i]",
            "xs[i:], xs[:i], xs[::-1], xs[i::-2], xs[1:i:2]",
            "xs * i, xs + [i], list(xs)",
            "xs[::i]",
        ),
        *(
            "xs.pop(i), xs",
            "xs.insert(i, 9); xs",
            "xs[i] = 0; xs",
            "xs.extend(xs); xs.reverse(); xs",
        ),
        *(
            "i in xs, xs == [3, 1, i], sum(xs), any(xs), all(xs)",
            "max(xs), min(xs)",
            "a, b, c = xs; (c, a)",
        ),
        *(
            "xs.append(i); ys = xs; ys.clear(); xs",
            "(4, 5, 6)[i]",
            "[(x, x > i, [x * 0.5]) for x in xs][::-1]",
        ),
        "rows = [xs] * 2; rows[0].append(i); rows",
    ],
)
def test_lists(body):
    calls = itertools.product([2], [[3, 1, 2], [], [1, 1, 0, 5]], [-5, -1, 0, 2, 4])
    agrees_with_the_python_engine(in_a_loop("xs: List[int], i: int", body), list(calls))


def test_optionals_tuples_and_early_exits():
    source = """def f(xs: List[Optional[Tuple[int, List[float]]]], limit: Optional[float]):
  best: Optional[List[float]] = None
  for entry in xs:
    if entry is not None:
      if limit is not None and sum(entry[1]) > limit:
        return entry[0], best
      best = entry[1]
  return -1, best"""
    entries = [None, (1, [0.5]), (2, [1.0, 2.0]), None]
    check(source, (entries, None), (entries, 1.0), (entries, 0.0), ([None], 2.0))


def test_single_elements_of_tensors():
    source = """def f(x, counts):
  total = torch.tensor(0.0)
  for i in range(x.size(0)):
    for j in range(x.size(1)):
      if x[i, j] > 0:
        counts[j] += 1
        total += x[i, j] * j
      else:
        x[i, j] = float(x[i - 1, j].tanh()) / 2
  return total, counts, x[0, 0].item()"""
    calls = [
        (floats(3, 4), np.zeros(4, np.int64)),
        (floats(5, 2).T, np.zeros(5, np.int64)),
        (floats(2, 2, dtype=np.float64), np.ones(2, np.uint8)),
    ]
    check(source, *calls)
    assert "a host program" in str(load(source).explain(*calls[0]))


def test_a_chosen_element_stays_a_view():
    source = "def f(x):\n  best = x[0]\n  for i in range(len(x)):\n    if x[i] > best:\n      best = x[i]\n  best.zero_()\n  return x"
    check(source, (floats(9),), (floats(9),), native=False)
    check(
        source.replace("  best.zero_()\n  return x", "  return float(best)"),
        (floats(9),),
        (floats(9),),
    )


def test_a_failure_happens_once_with_its_stack_and_its_earlier_writes():
    module, x = (
        load("def f(x, n: int):\n  for i in range(n):\n    x[i] += 1\n  return x"),
        np.zeros(3),
    )
    module(x, 3)
    with pytest.raises(IndexError, match=r"(?s)index 3 is out of range.*Call stack"):
        module(x, 4)
    assert x.tolist() == [2, 2, 2]
    x.flags.writeable = False
    with pytest.raises(relight.Error, match="read-only"):
        module(x, 1)


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain, self.rows = 0.5, [[0.0, 0.0], [1.0]]
        self.register_buffer("taps", torch.ones(2))

    def smooth(self, value: float):
        return self.gain * value + float(self.taps[1])

    def forward(self, values: list[float]):
        for value in values:
            self.rows[0].append(self.smooth(value))
            self.taps[1] *= 0.5
        return self.rows[0]

    @torch.jit.export
    def tie(self):
        self.rows[1] = self.rows[0]

    @torch.jit.export
    def respond(self, x: Tensor):
        print("responding")
        y, level = torch.zeros_like(x), 0.0
        for i in range(len(x)):
            level = self.smooth(level - float(x[i]))
            y[i] = level
        return torch.jit.wait(torch.jit.fork(torch.tanh, y)), level


def test_attributes_are_read_anew_and_lists_keep_their_identity():
    theirs = torch.jit.script(Filter())
    ours = load(theirs)
    for step in range(4):
        with no_fallback():
            result = ours([1.0, 2.0])
        assert_same(result, theirs([1.0, 2.0]))
        result.clear()
        assert_same([ours.rows, ours.taps], [list(map(list, theirs.rows)), theirs.taps.numpy()])
        ours.gain = theirs.gain = step * 2.0
        if step == 1:
            ours.tie(), theirs.tie()


def test_a_loop_amid_other_work_is_compiled_alone(capsys):
    theirs, x = torch.jit.script(Filter()), floats(500)
    ours = load(theirs)
    assert_same(ours.respond(x), torch_call(theirs, (x,), "respond")[0])
    assert finished_loops(ours) == 1


def test_auto_takes_a_loop_over_in_the_middle_of_its_first_run(monkeypatch):
    source = "def f(n: int):\n  xs = [0]\n  for i in range(n):\n    xs.append(xs[-1] + i)\n    if i == 900:\n      return xs[-2:]\n  return xs"
    monkeypatch.setattr(heat, "_HOT_SECONDS", 0)
    # The code is ready by the offer after the one that asked for it.
    poll = Task.poll
    monkeypatch.setattr(Task, "poll", lambda task: poll(task) or finish_compiling())
    module = load(source, "auto")
    assert module(1000) == [899 * 900 // 2, 900 * 901 // 2]
    assert finished_loops(module) == 1


def test_lists_are_collected_while_the_loop_runs():
    source = """def f(n: int):
  kept = [[0]]
  for i in range(n):
    fresh = [[i] * 50 for _ in range(4)]
    kept[0] = fresh[3]
    if i % 20000 == 0:
      kept.append(fresh[0][:2])
  return kept"""
    module = load(source)
    module(1)
    tracemalloc.start()
    result = module(50_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result == [[49_999] * 50, [0, 0], [20_000] * 2, [40_000] * 2]
    # Without collection it would take 100 MB.
    assert peak < 2_000_000


def test_an_endless_loop_can_be_interrupted():
    module = load("def f(n: int):\n  while n > 0:\n    n = n * 3 % 7\n  return n")
    assert module(7) == 0
    with pytest.raises(KeyboardInterrupt), no_fallback():
        threading.Timer(0.05, _thread.interrupt_main).start()
        module(1)
    assert module(7) == 0


@pytest.mark.parametrize(
    "lie",
    [
        b"unchecked_cast(List[int], n)",
        b"unchecked_cast(List[int], ys)",
        b"uninitialized(List[int])",
    ],
)
def test_a_false_cast_in_an_archive_cannot_confuse_native_code(lie):
    archive = saved(
        "def f(n: int, xs: List[int], ys: List[List[int]]):\n  for i in range(n):\n    n += xs[i] * 2\n  return n"
    )
    module = load(
        rewritten(
            archive, {"code/__torch__.py": lambda code: code.replace(b"xs[i]", b"(%b)[i]" % lie)}
        )
    )
    with pytest.raises(relight.ExecutionError):
        module(1, [1], [[2]])


def test_a_frozen_modules_constant_list_reaches_scalar_code():
    class Lookup(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = [3, 1, 4]

        def forward(self, n: int):
            total = 0
            for i in range(n):
                total += self.table[i % 3]
            return total

    module = relight.freeze(load(Lookup().eval()))
    with no_fallback():
        assert [module(3000), module(3001)] == [8000, 8003]
    assert "a host program" in str(module.explain(3000))


def test_arguments_of_other_python_types_are_converted_or_refused():
    module = load("def f(xs: List[float], k: int):\n  return [x * k for x in xs]")
    assert [module([1.0], 3), module((1, np.float32(2)), 2), module(k=True, xs=[4.0])] == [
        [3.0],
        [2.0, 4.0],
        [4.0],
    ]
    for args in ((["a"], 1), ([1.0], 2**63), ([1.0], 1, 1), ()):
        with pytest.raises(relight.ExecutionError):
            module(*args)
