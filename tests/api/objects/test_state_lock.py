"""Calls that change a module's state take turns, and all others overlap."""

import copy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.corpus import silero_archive
from support.engines import finish_compiling, load
from support.values import floats
from torch import Tensor, nn

import relight
from relight.native.state_lock import StateLock, reader, writer

PATIENCE = 60


@pytest.fixture(autouse=True)
def quick_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    finish_compiling()
    sys.setswitchinterval(usual)


def on_threads(work, count):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, range(count)))


class Counter(nn.Module):
    """Counts its calls in each kind of state, and gives the count that it found."""

    def __init__(self):
        super().__init__()
        self.calls, self.seen, self.rebound = 0, [0], torch.zeros(4096)
        self.register_buffer("written", torch.zeros(4096))

    def forward(self, x):
        before = self.calls
        self.written.add_(x)
        self.rebound = self.rebound + x
        self.calls = before + 1
        return before

    @torch.jit.export
    def count_in_a_loop(self, steps: int):
        before = self.seen[0]
        for _ in range(steps):
            self.seen[0] += 1
        return before // steps

    @torch.jit.export
    def difference(self):
        return float((self.written - self.rebound).abs().max())


class Outer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def script_calling(module, engine):
    def call(x):
        return module(x)

    return relight.script(call, engine=engine)


ONES = np.ones(4096, np.float32)


@pytest.mark.parametrize("engine", ["python", "native", "auto"])
def test_no_call_is_lost_by_any_way_in(engine):
    module = load(Counter(), engine)
    ways = [
        module,
        module.forward,
        lambda x: module(x=x),
        lambda x: module(torch.from_numpy(x)),
        script_calling(module, engine),
        relight.script(Outer(module), engine=engine),
    ]

    def work(number):
        if number % 50 == 0:
            module.warmup(ONES)
        assert module.difference() == 0
        return ways[number % len(ways)](ONES)

    assert sorted(on_threads(work, 600)) == list(range(600))
    assert (module.written == 600).all() and (module.rebound == 600).all()


@pytest.mark.parametrize("engine", ["python", "native"])
def test_scalar_code_takes_turns(engine):
    module = load(Counter(), engine)
    assert sorted(on_threads(lambda _: module.count_in_a_loop(500), 200)) == list(range(200))


def test_threads_on_one_silero_give_what_one_thread_does():
    module, chunk = relight.load(silero_archive()).eval(), floats(512) / 10
    alone = copy.deepcopy(module)
    expected = sorted(alone(chunk, 16000).item() for _ in range(200))
    answers = sorted(on_threads(lambda _: module(chunk, 16000).item(), 200))
    np.testing.assert_allclose(answers, expected, atol=1e-5)


class Residual(nn.Module):
    """It writes to its own tensors, and in training, to its statistics."""

    def __init__(self):
        super().__init__()
        self.layer, self.norm, self.gain = nn.Linear(4, 4), nn.BatchNorm1d(4), 1.0

    def forward(self, x):
        y = self.norm(self.layer(x))
        y += x
        print("inside")
        return y.relu_() * self.gain

    @torch.jit.export
    def set_gain(self, gain: float):
        self.gain = gain


class Forking(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        task = torch.jit.fork(self.layer, x)
        print("inside")
        return torch.jit.wait(task)


class WritesArguments(nn.Module):
    def forward(self, x: Tensor):
        x.mul_(1)
        print("inside")
        return x


class Meeting:
    """Stands for standard output. A call that prints waits there for another to do so."""

    def __init__(self):
        self._barrier = threading.Barrier(2, timeout=PATIENCE)

    def write(self, text):
        if "inside" in text:
            self._barrier.wait()

    def flush(self):
        pass


@pytest.mark.parametrize("engine", ["python", "native"])
@pytest.mark.parametrize("class_", [Residual, Forking, WritesArguments])
def test_calls_that_change_no_state_overlap(class_, engine, monkeypatch):
    module = load(class_(), engine).eval()
    monkeypatch.setattr(sys, "stdout", Meeting())
    for gain in (1.0, 2.0, 3.0):
        if class_ is Residual:
            module.set_gain(gain)
        first, second = on_threads(lambda _: module(np.ones((2, 4), np.float32)), 2)
        assert (first == second).all()


def test_a_flag_decides_whether_a_call_writes(capsys):
    module = load(Residual(), "python")
    may_write = module.forward._dispatcher.may_write
    assert [module.train(mode) and may_write() for mode in (True, False, True)] == [1, 0, 1]
    on_threads(lambda _: module(floats(2, 4)), 100)
    assert module.norm.num_batches_tracked == 100


def test_a_writer_waits_for_readers_and_later_readers_for_it():
    lock, events, may_leave = StateLock(), [], threading.Event()

    def start(may_write, name, action=lambda: None):
        def work():
            action()
            events.append(name)

        count = len(lock._calls)
        thread = threading.Thread(target=lock.around(may_write, work))
        thread.start()
        while len(lock._calls) == count and thread.is_alive():
            pass
        return thread

    first = start(reader, "first reader", lambda: may_leave.wait(PATIENCE))
    start(reader, "beside it").join()
    rest = [start(writer, "writer"), start(reader, "last reader")]
    may_leave.set()
    for thread in (first, *rest):
        thread.join()
    assert events == ["beside it", "first reader", "writer", "last reader"]


class CallsItself(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self):
        return relight.wait(relight.fork(self.outside))

    @relight.ignore
    def outside(self) -> int:
        self.calls = 10
        return self.bump()

    @relight.export
    def bump(self):
        self.calls += 1
        return self.calls


def test_python_that_a_call_runs_may_use_the_module():
    assert relight.script(CallsItself())() == 11


@pytest.mark.parametrize("engine", ["python", "native"])
def test_a_task_that_a_script_forks_does_not_wait_for_it(engine):
    module = load(Counter(), engine)

    def count(x):
        return module(x)

    def forks(x):
        task = relight.fork(count, x)
        for _ in range(2000):  # Time for the pool to take the task.
            x = x * 1
        return relight.wait(task)

    script = relight.script(forks, engine=engine)
    assert [script(ONES) for _ in range(4)] == [0, 1, 2, 3]
