"""Futures, and `fork` and `wait` in saved code."""

import contextvars
import gc
import os
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.against_torch import check
from support.archives.records import rewritten
from support.comparing import assert_same
from support.engines import ENGINES, load, saved
from support.graphs import verify_graph
from support.values import floats
from torch import Tensor, nn

import relight
from relight.interpreter import tasks
from relight.interpreter.engine import PythonEngine
from relight.ir.function import Function
from relight.ir.parser import parse_graph
from relight.ir.printer import print_graph
from relight.types import structural as t
from relight.types.schema import Schema
from relight.values.futures import Future, collect_all, collect_any

# Only a test that is about to fail waits this long.
PATIENCE = 60


def test_a_future_completes_once_and_then_runs_its_callbacks():
    future, seen = Future(t.INT), []
    future.add_callback(lambda done: seen.append(("early", done.wait())))
    assert not future.is_done and not seen
    future.complete(3)
    future.add_callback(lambda done: seen.append(("late", done.wait())))
    assert seen == [("early", 3), ("late", 3)]
    with pytest.raises(relight.Error, match="only once"):
        future.fail(ValueError())
    assert future.wait() == 3


def test_then_passes_on_values_and_errors():
    source = Future(t.INT)
    text = source.then(lambda done: str(done.wait()), t.STR)
    after_error = source.then(lambda done: 1 // done.wait(), t.INT).then(Future.wait, t.INT)
    source.complete(0)
    assert (text.type, text.wait()) == (t.FutureType(t.STR), "0")
    with pytest.raises(ZeroDivisionError):
        after_error.wait()


def test_collect_all_completes_with_the_last():
    first, second = Future(t.INT), Future(t.INT)
    both = collect_all([first, second, first], t.INT)
    first.complete(1)
    assert not both.is_done
    second.complete(2)
    assert both.wait() == [first, second, first]
    assert str(both.type) == "Future[List[Future[int]]]"
    assert collect_all([], t.INT).wait() == []


def test_collect_any_takes_the_first_and_lets_go_of_the_rest():
    slow, fast = Future(t.INT), Future(t.INT)
    either, loser = collect_any([slow, fast], t.INT), weakref.ref(slow)
    fast.complete(2)
    slow.complete(1)
    del slow
    gc.collect()
    assert (either.wait(), loser()) == (2, None)
    assert collect_any([], t.INT).wait() is None


@pytest.mark.parametrize("collect", [collect_all, collect_any])
def test_collecting_passes_on_an_error_and_needs_one_type(collect):
    failing = Future(t.INT)
    collected = collect([Future(t.INT), failing], t.INT)
    failing.fail(KeyError("k"))
    with pytest.raises(KeyError):
        collected.wait()
    with pytest.raises(relight.Error, match=r"`Future\[str\]` cannot be collected .* `int`"):
        collect([Future(t.INT), Future(t.STR)], t.INT)


def started(function):
    """A future of `function`, which a worker has begun to run."""
    has_begun = threading.Event()
    future = tasks.fork(t.ANY, lambda: (has_begun.set(), function())[1])
    assert has_begun.wait(PATIENCE)
    return future


def test_a_task_runs_on_another_thread_in_the_callers_context():
    variable = contextvars.ContextVar("variable")
    variable.set("inherited")
    with np.errstate(over="raise"):
        future = started(lambda: (threading.get_ident(), variable.get(), np.geterr()["over"]))
    thread, *seen = future.wait()
    assert thread != threading.get_ident() and seen == ["inherited", "raise"]


@pytest.fixture
def busy_pool(monkeypatch):
    """A pool whose only worker is taken for the whole test."""
    release = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(tasks, "_pool", lambda: pool)
        blocker = started(lambda: release.wait(PATIENCE))
        yield
        release.set()
    assert blocker.wait()


def test_waiters_run_what_a_busy_pool_has_not_started(busy_pool):
    def leaves(depth):
        if not depth:
            return 1
        halves = [tasks.fork(t.INT, leaves, depth - 1) for _ in range(2)]
        total = collect_all(halves, t.INT).then(lambda _: sum(map(Future.wait, halves)), t.INT)
        return collect_any([total], t.INT).wait()

    assert leaves(5) == 32


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_has_a_pool_and_does_not_wait_for_lost_tasks():
    release = threading.Event()
    running = started(lambda: release.wait(PATIENCE))
    if (child := os.fork()) == 0:
        status = 1
        try:
            with pytest.raises(relight.Error, match="running when the process forked"):
                running.wait()
            status = started(lambda: 7).wait()
        finally:
            os._exit(status)
    release.set()
    assert running.wait()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def scaled(x, n: int = 2):
    if n < 0:
        raise ValueError("negative")
    return x * n


def bump(x) -> None:
    x.add_(1)


def nested(x, n: int):
    return torch.jit.fork(scaled, x, n).wait() + 1, n


class Forks(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x, other: Tensor | None):
        torch.jit.wait(torch.jit.fork(bump, x))
        futures: list[torch.jit.Future[Tensor]] = []
        for i in range(3):
            futures.append(torch.jit.fork(scaled, x, n=i))
            x = x + 1
        chosen = torch.jit.fork(self.layer, x)
        if other is not None:
            chosen = torch.jit.fork(torch.neg, other)
        pair = torch.jit.fork(nested, x, 3)
        return [f.wait() for f in futures], chosen.wait(), pair.wait(), pair.wait()

    @torch.jit.export
    def start(self, x, n: int):
        return torch.jit.fork(nested, x, n)

    @torch.jit.export
    def finish(self, future: torch.jit.Future[tuple[Tensor, int]]):
        return future.wait()[0]

    @torch.jit.export
    def hand_on(self, x, future: torch.jit.Future[tuple[Tensor, int]]):
        return x + 1, future

    @torch.jit.export
    def forget(self, x):
        return torch.jit.fork(bump, x)


class Traced(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def branch(self, x, y):
        inner = torch.jit.fork(torch.neg, x)
        return self.layer(x) + y, torch.jit.wait(inner)

    def forward(self, x):
        both, same = torch.jit.fork(self.branch, x, x + 1), torch.jit.fork(lambda a: a, x)
        first, second = torch.jit.wait(both)
        return first * second + torch.jit.wait(same)


def test_scripted_forks():
    calls = [(floats(2, 3), other) for other in (None, floats(4), None)]
    check(Forks(), *calls, native=False)


def test_traced_forks_with_a_busy_pool(busy_pool):
    traced = torch.jit.trace(Traced(), torch.ones(2, 3))
    check(traced, (floats(2, 3),), (floats(2, 3),), native=False)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        return self.total.add_(x) * 2


class Ensemble(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared = nn.Linear(3, 3)
        self.members = nn.ModuleList(Counter() for _ in range(6))

    def forward(self, x):
        futures = [torch.jit.fork(member, x) for member in self.members]
        futures += [torch.jit.fork(self.shared, x * i) for i in range(8)]
        return [future.wait() for future in futures]


def test_tasks_side_by_side_share_weights_and_keep_their_own_state():
    check(Ensemble(), *[(floats(3),) for _ in range(10)], native=False)


def test_a_call_that_forks_has_no_plan_but_its_task_has():
    module = load("def f(x):\n  return torch.jit.wait(torch.jit.fork(torch.neg, x))")
    assert module.explain(floats(2)).fallbacks[0].startswith("it forks")
    for x in (floats(2), floats(2)):
        assert_same(module(x), -x)
    assert module._relight_model.engine.family.plans_made == 1


@pytest.mark.parametrize("engine", ENGINES)
def test_futures_go_out_to_the_caller_and_back_in(engine):
    module, x = load(Forks(), engine), floats(2)
    for n in (2, 3):
        future = module.start(x, n)
        assert_same(module.finish(future), x * n + 1)
        assert future.done()
        assert_same(module.hand_on(x, future)[1].wait(), (x * n + 1, n))
    if engine == "native":
        assert module.finish.explain(future).fallbacks[0].startswith("it holds a future")
    with pytest.raises(relight.Error, match=r"not Future\[NoneType\]"):
        module.finish(module.forget(x.copy()))


@pytest.mark.parametrize("engine", ENGINES)
def test_an_error_comes_out_at_each_wait_with_that_waits_stack(engine):
    module = load(Forks(), engine)
    future = module.start(floats(2), -1)
    inside = ["Forks.start (forked)", "nested", "nested (forked)", "scaled"]
    for wait, stack in 2 * [
        (lambda: module.finish(future), ["Forks.finish", *inside]),
        (future.wait, inside),
    ]:
        with pytest.raises(relight.ExecutionError, match="negative") as caught:
            wait()
        assert isinstance(caught.value, ValueError)
        assert [frame.function for frame in caught.value._frames] == stack


def test_no_task_outlasts_a_warmup_or_a_copied_argument(busy_pool):
    module, x = load(Forks()), np.zeros(3)
    module.forget(x[::-1]).wait()
    assert x.tolist() == [1, 1, 1]
    module.forget.warmup(x)
    assert x.tolist() == [1, 1, 1] and module._relight_model.engine.family.plans_made


def test_a_missing_operator_in_a_task_fails_only_where_it_is_reached():
    archive = saved(
        "def f(x, rare: bool):\n  y = x + 1\n  if rare:\n    y = torch.jit.fork(torch.sin, y).wait()\n  return y"
    )
    change = {"code/__torch__.py": lambda code: code.replace(b"sin(y)", b"absent(torch.neg(y))")}
    module = load(rewritten(archive, change))
    assert module(np.ones(1), False).tolist() == [2]
    with pytest.raises(NotImplementedError, match="aten::absent"):
        module(np.ones(1), True)


def verified(text):
    graph = parse_graph(text)
    verify_graph(graph)
    return graph


def test_the_text_form_of_a_fork_parses_verifies_and_runs():
    text = """\
graph(%n : int):
  %f : Future(int) = prim::fork[Subgraph=<graph(%m : int):
      %0 : int = aten::mul(%m, %m)
      return (%0)>](%n)
  %0 : int = aten::wait(%f)
  return (%0)
"""
    graph = verified(text)
    assert print_graph(graph.copy()) == text
    assert (
        Function("f", lambda: Schema("f", (), ()), lambda _: graph, PythonEngine().run).run(5) == 25
    )
    for right, wrong in [("Future(int)", "Future(str)"), ("(%n)", "()"), ("(%0)>", "()>")]:
        with pytest.raises(relight.CompileError, match="invalid `prim::fork` node"):
            verified(text.replace(right, wrong))


def test_compiled_forks_verify():
    for script in (Forks(), torch.jit.trace(Traced(), torch.ones(2, 3))):
        verify_graph(load(script).forward._function.graph)


def divided(x: Tensor, by: int):
    return x * (12 // by)


def start_dividing(x: Tensor, by: int) -> relight.Future[Tensor]:
    return relight.fork(divided, x, by)


def finish(future: relight.Future[Tensor]):
    return relight.wait(future)


@pytest.mark.parametrize("start", [start_dividing, relight.script(start_dividing)])
def test_callers_chain_and_collect_futures(start):
    started = [start(np.ones(1), by) for by in (1, 2, 3)]
    every = relight.collect_all(iter(started))
    assert every.wait() == started and every.done() and all(each.done() for each in started)
    assert started[1].then(lambda it: {*it.wait()}).then(lambda it: it.wait().pop()).wait() == 6
    assert relight.collect_any(started[::-1]).wait().tolist() == [4]
    assert (relight.collect_all([]).wait(), relight.collect_any([]).wait()) == ([], None)


def test_a_callers_futures_pass_errors_on():
    start = relight.script(start_dividing)
    good, bad = start(np.ones(1), 1), start(np.ones(1), 0)
    for failed in (
        relight.collect_all([good, bad]),
        relight.collect_any([bad]),
        bad.then(lambda it: it.wait()),
        good.then(lambda it: 1 // 0),
    ):
        with pytest.raises(ZeroDivisionError):
            failed.wait()
    assert bad.then(lambda it: "handled").wait() == "handled"
    with pytest.raises(TypeError, match="cannot be collected with"):
        relight.collect_all([good, good.then(repr)])
    with pytest.raises(TypeError, match="only futures"):
        relight.collect_any([3])


def test_the_first_future_keeps_its_kind_and_goes_back_to_a_script():
    start = relight.script(start_dividing)
    first = relight.collect_any([start(torch.ones(1), 2)])
    assert torch.equal(first.wait(), torch.full((1,), 6.0))
    assert relight.script(finish)(first).tolist() == [6]


def test_compiled_code_cannot_collect():
    def collects(x: Tensor):
        return relight.collect_all([relight.fork(divided, x, 1)])

    with pytest.raises(relight.CompileError, match="collect_all") as caught:
        relight.script(collects)
    assert str(caught.value).partition(":")[0].endswith("test_futures.py")
