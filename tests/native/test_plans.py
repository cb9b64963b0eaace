"""A plan must serve only the calls that it fits, and have just the effects of the call."""

import gc
import weakref
from typing import Optional
from unittest import mock

import numpy as np
import pytest
import torch
from support.against_torch import check, torch_call
from support.comparing import assert_same
from support.engines import ENGINES, finish_compiling, load, no_fallback, saved
from support.values import floats
from torch import Tensor, nn

import relight
from relight.native.dispatch import variants
from relight.tensor.matrices.linalg import exponential


def plans_made(module):
    return module._relight_model.engine.family.plans_made


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.step, self.level = 0, 1.0
        self.register_buffer("total", torch.zeros(3))
        self.last = torch.zeros(3)

    def forward(self, x):
        self.step += 1
        self.level *= 0.5
        self.total += x
        previous = self.last
        self.last = x * self.level
        return previous + self.total / self.step, self.step % 4

    @torch.jit.export
    def clear(self):
        self.total.zero_()


def test_state_and_changing_scalars_stay_in_one_plan():
    check(Counter(), *[(floats(3),) for _ in range(9)])
    module = load(Counter())
    for _ in range(50):
        module(floats(3))
    assert plans_made(module) == 3
    assert (module.step, module.level) == (50, 0.5**50)


def test_a_changing_argument_becomes_an_input():
    source = "def f(x, gain: float, shift: int):\n  return x * gain + shift, torch.tensor(gain, dtype=torch.float64), gain / 2, max(shift, 3) > 4"
    calls = [
        (floats(3), gain, shift)
        for shift, gain in enumerate([0.0, -0.0, 2.5, np.nan, 1e30, -0.3, 7.0])
    ]
    check(source, *calls)
    module = load(source)
    for args in calls:
        module(*args)
    assert plans_made(module) == 3


def test_a_changing_argument_used_as_a_size_is_guarded():
    check("def f(x, n: int):\n  return x[:n] * n", *[(floats(9), n) for n in (1, 2, 3, 4, 5, 4, 2)])


def test_the_signs_of_zero_and_nan_are_guarded():
    module = load("def f(xs: List[float]):\n  return math.copysign(1.0, xs[0])")
    assert [module([value]) for value in (0.0, -0.0, np.nan, -np.nan)] == [1, -1, 1, -1]


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        x += 1
        print("called")
        return x * self.calls if x.sum() > 3 else -x


def test_a_failed_check_leaves_no_trace(capsys, no_outlining):
    calls = [(np.full(3, value, np.float32),) for value in (1, -1, 2, -2, -3, 3)]
    check(Branching(), *calls)
    capsys.readouterr()
    module = load(Branching())
    for (x,) in calls:
        module(x.copy())
    assert (capsys.readouterr().out, plans_made(module)) == ("called\n" * 6, 2)


def test_numpy_folds_and_previews_a_convolution_as_the_kernels_compute_it():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.pattern = nn.Conv2d(4, 6, 3, 2, 1, groups=2), torch.randn(1, 4, 5, 6)

        def forward(self, x):
            y = self.conv(x) + self.conv(self.pattern)
            return y.flatten()[: int(y.argmax())]

    check(Gated(), *[(floats(2, 4, 5, 6),) for _ in range(3)])


def test_a_value_used_as_a_size_is_checked():
    check("def f(x, n):\n  return x[: int(n)]", *[(floats(9), np.array(n)) for n in (2, 2, 5, 2)])


def test_sizes_computed_as_tensors_fold_away():
    traced = torch.jit.trace(lambda x: x.view(x.size(0) // 2, x.size(1) * 2) + 1, torch.zeros(4, 3))
    check(traced, (floats(4, 3),), (floats(6, 5),))
    assert len(load(traced).explain(floats(4, 3)).steps) == 1


def test_an_index_out_of_range_in_a_later_call_is_an_error():
    module = load(nn.Embedding(5, 3))
    module(np.array([4, 0]))
    for bad in (5, -1, 2**40):
        with pytest.raises(IndexError, match=f"index {bad} is out of range"):
            module(np.array([1, bad]))


def test_an_error_in_a_step_is_raised_once_with_its_stack():
    module = load("def f(a, b):\n  return (a + 1) // b")
    assert_same(module(np.array([6]), np.array([2])), np.array([3]))
    with pytest.raises(relight.ExecutionError, match=r"(?s)division by zero.*Call stack"):
        module(np.array([6]), np.array([0]))


def test_an_interrupt_in_a_numpy_step_reaches_the_caller(monkeypatch):
    module = load("def f(x):\n  return x.diag().matrix_exp()")
    module(np.ones(2))
    monkeypatch.setattr(exponential, "body", mock.Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt), no_fallback():
        module(np.ones(2))


def test_a_print_shows_the_values_of_its_moment(capsys):
    source = "def f(x):\n  xs = [1]\n  print(x, xs)\n  x.add_(1)\n  xs.append(2)\n  return x"
    module = load(source)
    with no_fallback():
        module(np.array(1.0))
        module(np.array(5.0))
    assert capsys.readouterr().out == "1\n[ CPUDoubleType{} ] [1]\n5\n[ CPUDoubleType{} ] [1]\n"


LAYOUTS = {
    "transposed": lambda a: a.T.copy().T,
    "strided": lambda a: np.repeat(a, 2, 1)[:, ::2],
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "unaligned": lambda a: np.frombuffer(bytearray(b"\0" + a.tobytes()), a.dtype, offset=1).reshape(
        a.shape
    ),
    "own dtype object": lambda a: a.view(np.dtype(a.dtype, copy=True)).copy(),
    "subclass": lambda a: a.copy().view(np.recarray),
    "float64": lambda a: a.astype(np.float64),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_an_argument_is_read_and_written(layout, engine):
    module, x = load("def f(x):\n  x[0].mul_(2)\n  return x.sum(1)", engine), floats(3, 4)
    module(x.copy())
    argument, expected = LAYOUTS[layout](x), x * np.float32([[2], [1], [1]])
    np.testing.assert_allclose(module(argument), expected.sum(1), atol=1e-5)
    np.testing.assert_array_equal(argument, expected)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_read_only_argument_is_never_written(engine):
    module, x = load("def f(x):\n  return x.add_(1)", engine), np.zeros(3)
    module(x)
    x.flags.writeable = False
    for argument in (x, x[::-1]):
        with pytest.raises(relight.Error, match="read-only"):
            module(argument)
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("engine", ENGINES)
def test_arguments_that_alias(engine):
    module = load("def f(a, b):\n  a.add_(1)\n  return b * 2, a is b", engine)
    assert_same(module(np.zeros(2), np.zeros(2)), (np.zeros(2), False))
    same = np.zeros(2)
    assert_same(module(same, same), (np.full(2, 2.0), True))
    module = load("def f(a, b):\n  a.add_(1)\n  return b * 2", engine)
    memory = np.zeros(5)
    assert module(memory[:2], memory[2:4]).tolist() == [0, 0]
    assert module(memory[:2], memory[1:3]).tolist() == [4, 0]
    assert module(same, same).tolist() == [4, 4]
    assert module(np.zeros(2), np.zeros(2)).tolist() == [0, 0]


def test_a_write_that_a_reversed_argument_would_miss_is_refused():
    memory = np.zeros(3)
    with pytest.raises(relight.Error, match="overlaps another"):
        load("def f(a, b):\n  a.add_(1)\n  return b * 2")(memory, memory[::-1])


def test_results_alias_what_they_alias_in_pytorch():
    module = load("def f(x):\n  y = x + 1\n  return x[1:], y, y[1:], y.clone(), torch.zeros(2)")
    x = floats(3)
    first, second = module(x), module(x)
    for view, y, y_view, y_copy, _ in (first, second):
        assert (
            np.shares_memory(view, x)
            and np.shares_memory(y, y_view)
            and not np.shares_memory(y, y_copy)
        )
    assert not any(np.shares_memory(a, b) for a, b in zip(first[1:], second[1:]))


class Keeper(nn.Module):
    kept: Optional[Tensor]  # noqa: UP045

    def __init__(self):
        super().__init__()
        self.kept = None
        self.a, self.b = torch.zeros(2), torch.ones(2)

    def forward(self, x):
        kept = self.kept
        return x if kept is None else x + kept

    @torch.jit.export
    def keep(self, x):
        self.kept = x

    @torch.jit.export
    def swap(self):
        old = self.a.clone()
        self.a.copy_(self.b)
        self.b.copy_(old)
        return self.a


@pytest.mark.parametrize("engine", ENGINES)
def test_a_kept_argument_stays_the_callers_array(engine):
    module = load(Keeper(), engine)
    assert module(np.ones(2)).tolist() == [1, 1]
    for _ in range(3):
        kept = np.ones(2)
        module.keep(kept)
        assert module(np.ones(2)).tolist() == [2, 2]
        kept += 5
        assert module(np.ones(2)).tolist() == [7, 7]


@pytest.mark.parametrize("engine", ENGINES)
def test_writes_do_not_see_each_other(engine):
    module = load(Keeper(), engine)
    first = module.swap()
    assert (first.tolist(), module.b.tolist()) == ([1, 1], [0, 0])
    module.swap()
    # The result is the state itself, in PyTorch too.
    assert (first.tolist(), module.b.tolist()) == ([0, 0], [1, 1])


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.drop = nn.Linear(3, 2), nn.Dropout(1.0)
        self.gain, self.shifts, self.names = 1.0, [0, 0], {"a": 1}

    def forward(self, x):
        return self.drop(self.linear(x)) * self.gain + self.shifts[1] + self.names["a"]

    @torch.jit.export
    def change(self, what: int):
        if what == 0:
            self.linear.weight.mul_(2)
        elif what == 1:
            self.shifts[1] += 3
        elif what == 2:
            self.names["a"] = 9
        else:
            self.gain = 4.0


@pytest.mark.parametrize("engine", ["native", "auto"])
def test_plans_never_go_stale(engine):
    theirs = torch.jit.script(Scaled().eval())
    ours, weight = load(theirs, engine), floats(2, 3)

    def assign(name, value):
        setattr(ours, name, value)
        setattr(theirs, name, value)

    def replace_weight():
        ours.linear.weight = weight
        theirs.linear.weight.data = torch.tensor(weight)
        weight[:] = floats(2, 3)

    changes = [
        replace_weight,
        lambda: assign("gain", 3.0),
        lambda: assign("shifts", [1, 2]),
        replace_weight,
    ]
    changes += [lambda what=what: (ours.change(what), theirs.change(what)) for what in range(4)]
    changes += [lambda: (ours.train(), theirs.train()), lambda: (ours.eval(), theirs.eval())]
    for change in changes * 2:
        ours.warmup(floats(3))
        with torch.no_grad():
            change()
        x = floats(3)
        assert_same(ours(x), torch_call(theirs, (x,))[0])


class Window(nn.Module):
    def __init__(self):
        super().__init__()
        self.frames = [torch.zeros(2), torch.zeros(2)]
        self.register_buffer("ring", torch.zeros(4, 2))
        self.position = 0

    def forward(self, x):
        self.frames.pop(0)
        self.frames.append(x.tanh())
        self.ring[self.position] = x
        self.position = (self.position + 1) % 4
        return torch.cat(self.frames), self.ring.sum(0)


@pytest.mark.parametrize("result", ["z", "z + 1", "z.flip([0]) * x"])
def test_what_was_written_in_part_may_be_scattered(result):
    source = f"""def f(x):
      y = x.exp()
      y[0].fill_(2)
      z = x.index_add(0, torch.tensor([1, 1, 0]), y)
      return {result}"""
    check(source, (floats(3, 4),))


def test_a_list_and_a_ring_buffer_as_state():
    check(Window(), *[(floats(2),) for _ in range(11)])


def test_warmup_leaves_the_state_the_arguments_and_the_output_alone(capsys):
    for script, x in (
        (Counter(), floats(3)),
        (Window(), floats(2)),
        (Branching(), np.ones(3, np.float32)),
    ):
        module, untouched, argument = load(script, "auto"), load(script, "python"), x.copy()
        module.warmup(argument)
        assert_same(argument, x)
        assert capsys.readouterr().out == ""
        with no_fallback():
            results = [module(x.copy()) for _ in range(3)]
        assert_same(results, [untouched(x.copy()) for _ in range(3)])


class Reshaping(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("held", torch.arange(6.0).view(2, 3))

    def forward(self, x, how: int):
        if how == 1:
            self.held.unsqueeze_(0)
        elif how == 2:
            self.held.t_()
        elif how == 3:
            self.held.resize_([2]).fill_(7)
        elif how == 4:
            self.held.resize_([0]).resize_([9]).fill_(7)
        elif how == 5:
            self.held.set_(x)
        return self.held * 2


@pytest.mark.parametrize("how", range(1, 6))
def test_warmup_undoes_a_change_of_shape_in_place(how):
    module, x = load(Reshaping(), "auto"), floats(3)
    module.warmup(x, how)
    for each in (0, how):
        assert_same(module(x, each), Reshaping()(torch.tensor(x), each).numpy())


def test_resetting_state_by_assignment_keeps_the_plan():
    module = load(Counter())
    for episode in range(20):
        module.total = np.full(3, episode, np.float32)
        module(np.ones(3, np.float32))
        assert module.total.tolist() == [episode + 1] * 3
    assert plans_made(module) <= 4


def test_explain_changes_nothing_and_names_the_cause():
    module = load(Counter())
    explanation = module.explain(floats(3))
    assert (
        explanation.is_native
        and "one native call" in str(explanation)
        and "test_plans.py" in str(explanation)
    )
    assert (module.step, module.total.tolist()) == (0, [0, 0, 0])
    counts = load("def f(x):\n  return torch.poisson(x.abs())")
    assert "random numbers" in counts.explain(floats(3)).fallbacks[0]
    assert not load(Counter(), "python").explain(floats(3)).is_native


def test_auto_answers_first_calls_in_python_and_compiles_what_is_hot():
    module = load(nn.Linear(3, 2), "auto")
    module(floats(3))
    assert plans_made(module) == 0
    for _ in range(103):
        module(floats(3))
        finish_compiling()
    with no_fallback():
        module(floats(3))
    assert plans_made(module) == 1


def test_the_plans_of_a_method_are_bounded(no_outlining):
    module = load("def f(x):\n  return x + 1, str(x.size(0))")
    for size in range(2, 50):
        module.warmup(np.zeros(size))
        assert module(np.zeros(size))[0].sum() == size
    assert len(module.forward._dispatcher.variants.plans) == variants.MOST_PLANS


def test_planning_backs_off_where_plans_go_unused(no_outlining):
    module = load("def f(x, n):\n  return x[int(str(int(n)))]")
    for n in range(1000):
        assert module(np.arange(1000), np.array(n)) == n
    assert plans_made(module) < 20
    assert "each needs another plan" in module.explain(np.arange(1000), np.array(1)).fallbacks[0]


def test_plans_share_packed_weights():
    module = load(nn.Linear(64, 64))
    for rows in (1, 7):
        module(floats(rows, 64))
    owned = [
        {id(each) for each in plan.table.owned if type(each).__name__ == "Packed"}
        for plan in module.forward._dispatcher.variants.plans.values()
    ]
    assert len(owned[0]) == 1 and owned[0] == owned[1]


def test_dropping_a_module_frees_its_weights():
    module = load(saved(nn.Linear(64, 64)))
    module(floats(64))
    weight = weakref.ref(module._relight_object["weight"].storage.data)
    del module
    gc.collect()
    assert weight() is None


SHARED = """
def given(xs: list[int], named: dict[str, Tensor], x):
    return [xs], named, x + 1

def twice(x):
    made = [x + 1]
    return made, made
"""


def test_a_script_gives_back_the_very_lists_and_dicts():
    unit, x = relight.CompilationUnit(SHARED, engine="native"), floats(2)
    for _ in range(3):
        xs, named = [1], {"x": x}
        with no_fallback():
            (inner,), same, _ = unit.given(xs, named, x)
            first, second = unit.twice(x)
        assert inner is xs and same is named and first is second


def test_an_archive_gives_back_copies_of_lists():
    module, xs = load("def f(xs: List[int], x):\n  return xs, x + 1"), [1]
    for _ in range(3):
        result, _ = module(xs, floats(2))
        assert result == xs and result is not xs


PROBES = """
def shape_of(x, i):
    try:
        return len(x[i])
    except IndexError:
        return -1

def divides(x, i):
    try:
        return len(i // (i - 7))
    except RuntimeError:
        return -1

def walks(x, i):
    try:
        for _ in range(20):
            x[i].sum()
            i = i * 1
    except IndexError:
        return -1
    return 1

def probe(x, i):
    x[i]

def calls(x, i):
    try:
        probe(x, i)
    except IndexError:
        return -1
    return 1
"""


@pytest.mark.parametrize("name", ["shape_of", "divides", "walks", "calls"])
def test_a_step_that_is_there_only_to_raise_still_does(name):
    function = getattr(relight.CompilationUnit(PROBES, engine="native"), name)
    with no_fallback():
        assert function(floats(3), np.array([2])) == 1
    assert function(floats(3), np.array([7])) == -1


def test_an_unused_result_still_raises():
    probe = relight.CompilationUnit(PROBES, engine="native").probe
    with no_fallback():
        probe(floats(3), np.array([2]))
    with pytest.raises(IndexError):
        probe(floats(3), np.array([7]))
