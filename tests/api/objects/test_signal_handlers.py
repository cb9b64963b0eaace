"""What a signal's handler raises reaches the caller unchanged, wherever the signal lands."""

import contextlib
import functools
import gc
import inspect
import io
import itertools
import signal
import sys
import threading
import traceback
from unittest import mock

import numpy as np
import pytest
from support.against_cpython import define
from support.engines import finish_compiling, no_fallback

import relight
from relight.native.llvm import jit, linker
from relight.tensor.budget import BUDGET


class Alarm(ValueError, OSError, LookupError, RuntimeError):
    """Of all the classes that an `except` clause is likely to name."""


class Handler:
    def __init__(self, error):
        self.error = error

    def __call__(self, number, frame):
        raise self.error


@contextlib.contextmanager
def handled_by(handler):
    previous = signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def send():
    signal.raise_signal(signal.SIGTERM)


@contextlib.contextmanager
def reaching_the_caller(error):
    with handled_by(Handler(error)), pytest.raises(type(error)) as caught:
        yield
    assert caught.value is error


def script(source, **options):
    return relight.script(define(source)["f"], **options)


# `frexp` has no kernel, so each plan has a step in NumPy.
SORTING = "def f(x):\n  return (x * 2).sort()[0] + 1 + 0 * x.frexp()[1]"
SORTING_OFTEN = (
    "def f(x):\n  for i in range(20):\n    x = x.sort()[0] + 1 + 0 * x.frexp()[1]\n  return x"
)
X = np.array([3.0, 1.0, 2.0])


@pytest.mark.parametrize("class_", [KeyboardInterrupt, SystemExit, TimeoutError, Alarm])
@pytest.mark.parametrize(
    ("source", "expected"), [(SORTING, [3, 5, 7]), (SORTING_OFTEN, [21, 22, 23])]
)
def test_in_a_plans_numpy_step(source, expected, class_):
    f = script(source, engine="native")
    f.warmup(X)
    with no_fallback():
        with reaching_the_caller(class_()), mock.patch.object(np, "errstate", lambda **_: send()):
            f(X)
        assert f(X).tolist() == expected


def _deletes_its_arguments(error, number, frame):
    del number, frame
    raise error


def _removes_itself(error, *args):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise error


@pytest.mark.parametrize("handler", [_deletes_its_arguments, _removes_itself])
def test_with_any_kind_of_handler(handler):
    f, error = script(SORTING, engine="native"), Alarm()
    f.warmup(X)
    with (
        handled_by(functools.partial(handler, error)),
        mock.patch.object(np, "errstate", lambda **_: send()),
        pytest.raises(Alarm) as caught,
    ):
        f(X)
    assert caught.value is error


@pytest.mark.parametrize("question", ["room", "spend"])
def test_in_a_poll_of_scalar_code(question):
    source = """def f(n: int, trips: int):
      xs = [0] * n
      for i in range(trips):
        xs[i % n] += 1
      return xs[0]"""
    f = script(source, engine="native")
    assert f(2, 4) == 2
    sends = iter([send])
    budget = mock.Mock(memory=None, **{"room.return_value": sys.maxsize})
    getattr(budget, question).side_effect = lambda *_: next(sends, lambda: mock.DEFAULT)()
    token = BUDGET.set(budget)
    try:
        with no_fallback(), reaching_the_caller(Alarm()):
            f(3_000_000, 100_000_000)
    finally:
        BUDGET.reset(token)
    assert f(2, 4) == 2


def test_while_the_caller_waits_for_the_compiler(monkeypatch):
    script(SORTING, engine="native")(X)
    release, link = threading.Event(), linker.link

    def slow_link(*args):
        send()
        release.wait()
        return link(*args)

    monkeypatch.setattr(jit, "_linked", {})
    monkeypatch.setattr(jit, "_kernels", {})
    f = script(SORTING, engine="native")
    try:
        with mock.patch.object(linker, "link", slow_link), reaching_the_caller(Alarm()):
            f(X)
    finally:
        release.set()
    finish_compiling()
    assert f(X).tolist() == [3, 5, 7]


def _may_be_finalizing(frame):
    """Python itself drops what is raised as it closes a generator or finalizes an object."""
    codes = [each.f_code for each, _ in traceback.walk_stack(frame)]
    return codes[0].co_flags & inspect.CO_GENERATOR or any(
        code.co_name == "__del__" or "weakref" in code.co_filename for code in codes
    )


@contextlib.contextmanager
def sending_on_entry_to(is_due):
    """Sends the signal as a function starts. Handlers run there, as they do after each call."""

    def trace(frame, event, argument):
        if is_due() and not _may_be_finalizing(frame):
            sys.settrace(None)
            send()

    previous, collects = sys.gettrace(), gc.isenabled()
    gc.disable()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)
        if collects:
            gc.enable()


def _saved(source):
    return io.BytesIO(script(source).save_to_buffer())


SMALL_STEPS = "def f(x):\n  for i in range(40):\n    x = (x * 0.5).tanh().int() + x[0]\n  return x"
SUMMING = "def f(x):\n  t = 0.0\n  for i in range(3):\n    t += float(x[i] * 2)\n  return t"
ACTIVITIES = {
    "a script's first call": lambda: functools.partial(script(SORTING, engine="python"), X),
    "the Python engine": lambda: functools.partial(script(SMALL_STEPS, engine="python"), X),
    "planning": lambda: functools.partial(script(SORTING_OFTEN, engine="native"), X),
    "writing scalar code": lambda: functools.partial(script(SUMMING, engine="native"), X),
    "loading": lambda: functools.partial(relight.load, _saved(SORTING)),
}


@pytest.mark.parametrize("name", ACTIVITIES)
def test_at_any_moment_of(name, moments=25):
    def run(is_due):
        activity = ACTIVITIES[name]()
        with sending_on_entry_to(is_due):
            activity()

    ACTIVITIES[name]()()
    entries = []
    run(lambda: entries.append(None))
    # The last tenth is left out, since caches make a later run a little shorter.
    for moment in np.linspace(0, 0.9 * len(entries), moments, dtype=int):
        count = itertools.count()
        with reaching_the_caller(Alarm(moment)):
            run(lambda: next(count) >= moment)  # noqa: B023 (called at once)


def test_while_the_zip_directory_is_sought():
    class Slow(io.BytesIO):
        def read(self, size=-1):
            if size:
                send()
            return super().read(size)

    with reaching_the_caller(TimeoutError()):
        relight.load(Slow(_saved(SORTING).read()))
