"""Runs under pytest on an emulated machine, where there is no torch."""

import copy
import functools
import io
import os
import platform
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from support.corpus import CORPUS, corpus_case
from support.engines import ENGINES, finish_compiling, no_fallback

import relight
from relight import LimitError, Limits
from relight.api import limits
from relight.cli import main
from relight.native.llvm import cache
from relight.native.llvm.target import host
from relight.ops.builtins.number_functions import _c_function

ARCHIVES = sorted(path.name for path in CORPUS.glob("public/*"))


def load(source, **options):
    data = relight.CompilationUnit(source + "\n").f.save_to_buffer()
    return relight.load(io.BytesIO(data), **options)


def test_this_is_the_machine_that_was_asked_for():
    facts = {
        "aarch64": platform.machine() == "aarch64" and host().triple.startswith("aarch64"),
        "nehalem": "-avx" in host().features.split(",") and host().vector_bytes == 16,
        "windows": os.name == "nt" and "windows" in host().triple,
    }
    assert facts[os.environ["PLATFORM"]]


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_published_archive_runs_as_machine_code(name):
    _, case = corpus_case(name)
    module = relight.load(case.archive, engine="native").eval()
    for call in case.calls:
        with no_fallback():
            result = functools.reduce(getattr, call.method.split("."), module)(*call.args)
        assert case.difference(copy.deepcopy(result), call.expected) is None


def test_a_model_turns_native_as_it_gets_hot():
    _, case = corpus_case("go1-actuator-cuda")
    module, call = relight.load(case.archive).eval(), case.calls[0]
    for _ in range(4):
        for _ in range(110):
            assert case.difference(module(*call.args), call.expected) is None
        finish_compiling()
    with no_fallback():
        assert case.difference(module(*call.args), call.expected) is None


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("body", ["torch.ones(n).numel()", "len([i for i in range(n)])"])
def test_memory_is_limited(body, engine):
    module = load(f"def f(n: int):\n  return {body}", engine=engine, limits=Limits(memory=1 << 20))
    assert module(5) == 5
    with pytest.raises(LimitError, match="memory"):
        module(1 << 33)
    assert module(6) == 6
    assert limits._counter_class().__name__ == "CountingAllocator"


ENDLESS = {
    "scalar code": "t = 1\n  for i in range(n):\n    t = (t * 3 + i) % 7\n  return t",
    "a plan": "for i in range(n):\n    x = (x * 0.5).tanh() + 1\n  return x",
}


@pytest.mark.parametrize("name", ENDLESS)
def test_time_runs_out_in_machine_code(name, monkeypatch):
    source = f"def f(x, n: int):\n  {ENDLESS[name]}"
    module, ticks = load(source, engine="native", limits=Limits(seconds=1)), count(100, 100)
    compiled = module.forward._dispatcher.entries
    clock = SimpleNamespace(monotonic=lambda: next(ticks) if compiled else 0)
    monkeypatch.setattr(limits, "time", clock)
    with no_fallback(), pytest.raises(LimitError, match="seconds"):
        module(np.ones(3), 2_000_000_000)


def test_files_are_replaced_while_their_models_live(tmp_path, capsys):
    path, result = tmp_path / "modèle 模型.pt", tmp_path / "result.npy"
    relight.save(relight.CompilationUnit("def f(x):\n  return x * 2\n").f, path)
    module = relight.load(path)
    relight.save(module, path)
    np.save(tmp_path / "x.npy", np.arange(3.0))
    for _ in range(2):
        assert main(["run", str(path), str(tmp_path / "x.npy"), "--output", str(result)]) == 0
    assert np.load(result).tolist() == module(np.arange(3.0)).tolist() == [0, 2, 4]
    assert main(["inspect", str(path)]) == 0 and "forward" in capsys.readouterr().out


def test_code_is_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("RELIGHT_CACHE_DIR", str(tmp_path))
    for code in (b"old", b"new\r\n\x1a"):
        cache.write("ab" * 32, code)
        assert cache.read("ab" * 32) == code


def test_the_python_engine_finds_the_c_library():
    assert [_c_function("tgamma", 1)(5.0), _c_function("remainder", 2)(5.0, 3.0)] == [24.0, -1.0]
