"""Compiling off the caller's thread, the code cache on disk, and the bounds on plans."""

import contextlib
import ctypes
import io
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import threadpoolctl
from support.comparing import assert_same
from support.engines import finish_compiling, load, no_fallback, saved
from support.values import floats
from torch import nn

import relight
from relight.native.dispatch import heat, variants
from relight.native.dispatch.background import Task
from relight.native.dispatch.heat import Heat
from relight.native.dispatch.startup import llvm_fault
from relight.native.llvm import cache, jit, linker, target
from relight.native.llvm.builder import I64, Function
from relight.native.llvm.jobs import Job
from relight.native.regions.recording.capture import Capture

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and file modes")
SUM = "def f(n: int):\n  total = 0\n  for i in range(n):\n    total += i\n  return total"
KEY = "ab" * 32


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RELIGHT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(folder.glob("*/*/*"))


@contextlib.contextmanager
def llvm_held_up(monkeypatch):
    """Nothing is loaded or links meanwhile, and the test fails if the caller waits for it."""
    release, link, wait = threading.Event(), linker.link, Job.wait

    def held_link(*args):
        release.wait()
        return link(*args)

    def no_wait(job):
        if not job.is_finished and threading.current_thread() is threading.main_thread():
            pytest.fail("a call waited for LLVM")
        wait(job)

    assert llvm_fault() is None
    monkeypatch.setattr(jit, "_kernels", {})
    monkeypatch.setattr(jit, "_linked", {})
    monkeypatch.setattr(linker, "link", held_link)
    monkeypatch.setattr(Job, "wait", no_wait)
    try:
        yield
    finally:
        release.set()
        finish_compiling()


def python(program, *args):
    command = [sys.executable, "-W", "ignore", "-c", program, *args]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


@pytest.mark.parametrize(
    ("source", "argument", "expected"),
    [("def f(x):\n  return x * 3 + 1", np.ones(2), np.full(2, 4.0)), (SUM, 5, 10)],
)
def test_python_answers_until_the_code_is_ready(monkeypatch, source, argument, expected):
    module, interval = load(source, "auto"), sys.getswitchinterval()
    with llvm_held_up(monkeypatch):
        for _ in range(150):
            assert_same(module(argument), expected)
        assert not module.forward._entries
    with no_fallback():
        assert_same(module(argument), expected)
    assert sys.getswitchinterval() == interval


def test_a_plan_that_went_stale_while_it_waited_is_not_adopted(monkeypatch):
    module, x = load(nn.Linear(3, 2, bias=False), "auto"), floats(3)
    with llvm_held_up(monkeypatch):
        for _ in range(150):
            module(x)
        module.weight = weight = floats(2, 3)
    assert_same(module(x), weight @ x)
    finish_compiling()
    with no_fallback():
        assert_same(module(x), weight @ x)


def test_a_slow_call_is_hot_after_two():
    calls = heat.Heat()
    calls.note_call(0.2)
    assert not calls.wants_code(heat.Urgency.COLD)
    calls.note_call(0.03)
    assert calls.wants_code(heat.Urgency.COLD)


def test_with_no_thread_to_spare_an_interrupted_job_starts_over(monkeypatch):
    monkeypatch.setattr(threading.Thread, "start", mock.Mock(side_effect=RuntimeError))
    stages = []

    def work():
        stages.append("first")
        yield
        if len(stages) == 1:
            raise KeyboardInterrupt
        stages.append("second")

    job = Job(work)
    with pytest.raises(KeyboardInterrupt):
        job.wait()
    job.wait()
    assert stages == ["first", "first", "second"]


@posix
@pytest.mark.parametrize("busy_with", ["import", "plan"])
def test_forking_and_exiting_in_the_middle_of_compiling(folder, tmp_path, busy_with):
    (tmp_path / "f.pt").write_bytes(saved("def f(x):\n  return (x.tanh() @ x).softmax(0).sum()"))
    program = """if True:
        import os, sys, threading, numpy, relight
        model, x = relight.load(sys.argv[1], engine="auto"), numpy.eye(3)
        dispatcher = model.forward._dispatcher
        while not (dispatcher.code.tasks if sys.argv[2] == "plan" else threading.active_count() > 1):
            model(x)
        if child := os.fork():
            sys.exit(os.waitpid(child, 0)[1])
        while not dispatcher.entries:
            model(x)
        print(round(model(x).item(), 6))
        dispatcher = model.forward._dispatcher
        while not dispatcher.code.tasks:
            model(numpy.eye(70, dtype="float32"))
    """
    assert python(program, tmp_path / "f.pt", busy_with) == "3.0\n"


def test_another_process_compiles_nothing_and_mends_what_is_corrupt(folder, tmp_path):
    (tmp_path / "plan.pt").write_bytes(saved("def f(x):\n  return (x @ x).sum()"))
    (tmp_path / "scalar.pt").write_bytes(saved(SUM))
    program = """if True:
        import sys, numpy, relight
        from relight.native.llvm import cache
        compiled, write = [], cache.write
        cache.write = lambda *args: compiled.append(args) or write(*args)
        plan, scalar = (relight.load(path, engine="native") for path in sys.argv[1:])
        print(plan(numpy.ones((2, 2))), scalar(5), len(compiled))
    """

    def run():
        return python(program, tmp_path / "plan.pt", tmp_path / "scalar.pt")

    assert run() == f"8.0 10 {len(entries(folder))}\n"
    assert run() == "8.0 10 0\n"
    first, second, third, *_ = entries(folder)
    first.write_bytes(first.read_bytes()[:-1])
    second.write_bytes(third.read_bytes())
    assert run() == "8.0 10 2\n"


@pytest.mark.parametrize(
    ("seconds", "is_warmed", "allowed"), [(0.1, False, [2.5]), (0.015, False, []), (0.1, True, [])]
)
def test_only_slow_calls_wait_for_code_and_never_after_warmup(
    monkeypatch, seconds, is_warmed, allowed
):
    module = relight.load(io.BytesIO(saved("def f(x):\n  return x.exp() + 1")))
    if is_warmed:
        module.warmup(np.zeros((2, 2)))
    waits, note_call = [], Heat.note_call
    monkeypatch.setattr(Heat, "note_call", lambda self, _: note_call(self, seconds))
    monkeypatch.setattr(Task, "wait", lambda self, seconds: waits.append(seconds))
    for _ in range(5):
        assert module(np.zeros(3)).tolist() == [2, 2, 2]
    finish_compiling()
    assert waits == allowed


def test_processes_may_race_to_fill_the_cache(folder, tmp_path):
    (tmp_path / "scalar.pt").write_bytes(saved(SUM))
    program = f"""if True:
        import sys, relight
        from relight.native.llvm import cache
        codes = [bytes([n]) * 50_000 for n in range(3)]
        for _ in range(200):
            cache.write({KEY!r}, codes[int(sys.argv[2])])
            assert cache.read({KEY!r}) in codes
        print(relight.load(sys.argv[1], engine="native")(5))
    """
    with ThreadPoolExecutor() as pool:
        outputs = pool.map(lambda n: python(program, tmp_path / "scalar.pt", str(n)), range(3))
    assert list(outputs) == ["10\n"] * 3


def test_a_write_that_fails_leaves_the_old_entry(folder, monkeypatch):
    cache.write(KEY, b"old")
    monkeypatch.setattr(os, "replace", mock.Mock(side_effect=OSError("the disk is full")))
    cache.write(KEY, b"new")
    assert cache.read(KEY) == b"old"


def test_entries_are_keyed_by_processor_and_versions(folder, monkeypatch):
    def compile_for(machine):
        function = Function("nothing", I64, [])
        function.return_(function.constant(I64, 0))
        monkeypatch.setattr(jit, "_linked", {})
        jit.Code([function], machine).load()
        return len(entries(folder))

    host = target.host()
    assert [compile_for(host), compile_for(host)] == [1, 1]
    assert compile_for(host._replace(features="")) == 2
    monkeypatch.setattr("llvmlite.__version__", "0")
    assert compile_for(host) == 3
    monkeypatch.setattr(jit, "_PIPELINE_VERSION", 0)
    assert compile_for(host) == 4


def test_cached_code_follows_its_pointers(folder):
    words = [ctypes.c_int64(number) for number in (3, 4)]
    for word in words:
        function = Function("fetch", I64, [])
        function.return_(function.pointer(ctypes.addressof(word)).load(I64))
        (address,) = jit.Code([function]).load()
        assert ctypes.CFUNCTYPE(ctypes.c_int64)(address)() == word.value
    assert len(entries(folder)) == 1


def test_a_folder_that_cannot_be_made_costs_time_only(folder):
    folder.write_text("a file is in the way")
    assert load(SUM)(5) == 10


@posix
def test_a_user_with_no_home_folder_goes_without(monkeypatch, tmp_path):
    for name in ("RELIGHT_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert load(SUM)(5) == 10
    assert not list(tmp_path.iterdir())


@posix
def test_the_cache_is_private_or_unused(folder):
    cache.write(KEY, b"code")
    (entry,) = entries(folder)
    for path in (entry, entry.parents[1]):
        assert cache.read(KEY) == b"code"
        mode = path.stat().st_mode
        path.chmod(mode | 0o022)
        assert cache.read(KEY) is None
        path.chmod(mode)


def test_the_cache_keeps_what_was_used_last(folder):
    keys, code = [f"ab{n:062}" for n in range(4)], bytes(cache.MOST_BYTES_PER_FOLDER // 4)
    for age, key in enumerate(keys[:3]):
        cache.write(key, code)
        os.utime(entries(folder)[-1], (age, age))
    cache.read(keys[0])
    cache.write(keys[3], code)
    assert [cache.read(key) == code for key in keys] == [True, False, True, True]


def test_the_arenas_of_a_method_are_bounded(monkeypatch):
    monkeypatch.setattr(variants, "MOST_ARENA_BYTES", 100_000)
    module = load("def f(x):\n  return (x @ x) @ x")
    for size in (*range(50, 60), 200):
        assert_same(module(np.eye(size)), np.eye(size))
        sizes = [
            plan.table.arena_bytes for plan in module.forward._dispatcher.variants.plans.values()
        ]
        assert 8 * size**2 <= sum(sizes) <= max(100_000, 2 * max(sizes))


def test_the_thread_count_limits_blas():
    before = relight.get_num_threads()
    with threadpoolctl.threadpool_limits(2, "blas"):
        relight.set_num_threads(1)
        pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        relight.set_num_threads(before)
    assert all(pool["num_threads"] == 1 for pool in pools)


@posix
def test_forking_while_another_thread_builds_a_graph(tmp_path):
    (tmp_path / "f.pt").write_bytes(saved(SUM))
    program = """if True:
        import os, signal, sys, threading, time, relight
        model, has_begun = relight.load(sys.argv[1], engine="python"), threading.Event()
        function = model.forward._function
        build = function._build_graph

        def slowly(schema):
            has_begun.set()
            time.sleep(0.2)
            return build(schema)

        function._build_graph = slowly
        threading.Thread(target=model, args=(3,)).start()
        has_begun.wait()
        if child := os.fork():
            sys.exit(bool(os.waitpid(child, 0)[1]))
        signal.alarm(10)
        print(model(4), flush=True)
        os._exit(0)
    """
    assert python(program, tmp_path / "f.pt") == "6\n"


def test_a_tensor_that_is_reshaped_while_it_is_recorded_is_guarded_by_one_shape():
    module, take, take_input = (
        load("def f(x):\n  return x.sum(-1)"),
        Capture._tensor,
        Capture._input,
    )
    taken = []

    def noting(capture, tensor, place):
        taken.append(tensor)
        return take(capture, tensor, place)

    def reshaping_first(capture, *args):
        """As a call on another thread might, once the rank has been guarded."""
        tensor, before = taken[-1], taken[-1].detached()
        tensor.become(tensor.view((1, *tensor.sizes), (0, *tensor.strides)))
        stand_in = take_input(capture, *args)
        tensor.become(before)
        return stand_in

    with mock.patch.multiple(Capture, _tensor=noting, _input=reshaping_first):
        module(floats(3))
    with no_fallback():
        assert module(np.float32([1, 2, 4])).tolist() == 7
