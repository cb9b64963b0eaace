"""Runs under pytest on an emulated machine, where there is no torch."""

import copy
import importlib
import io
import os
import pkgutil
import platform
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from numpy import linalg as la
from support.comparing import assert_same
from support.corpus import CORPUS, corpus_case, method_of
from support.engines import ENGINES, finish_compiling, no_fallback
from support.values import floats

import relight
import relight.native
from relight import LimitError, Limits
from relight.api import limits
from relight.cli import main
from relight.native.llvm import cache
from relight.native.llvm.target import host
from relight.native.routines import definitions
from relight.ops.builtins.number_functions import _c_function

ARCHIVES = sorted(path.name for path in CORPUS.glob("public/*"))
DYNAMIC = sorted(path.parent.name for path in CORPUS.glob("dynamic/*/case.json"))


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


def test_every_module_of_routines_links():
    """LLVM may call functions that no routine names, and that this process lacks."""
    for module in pkgutil.walk_packages(relight.native.__path__, "relight.native."):
        importlib.import_module(module.name)
    # Only a library that is compiled for the other system calls its functions.
    foreign = f"relight.native.library.interface.{'posix' if os.name == 'nt' else 'windows'}"
    modules = [held for name, held in definitions._SHARED.items() if name != foreign]
    routines = [each for held in modules for each in held if each.is_shared]
    assert len(routines) > 100 and all(each.symbol.address() for each in routines)


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_published_archive_runs_as_machine_code(name):
    _, case = corpus_case(name)
    module = relight.load(case.archive, engine="native").eval()
    for call in case.calls:
        with no_fallback():
            result = method_of(module, call)(*call.args)
        assert case.difference(copy.deepcopy(result), call.expected) is None


@pytest.mark.parametrize("name", DYNAMIC)
def test_a_dynamic_archive_runs_as_machine_code(name):
    _, case = corpus_case(name, "dynamic")
    module = relight.load(case.archive, engine="native").eval()
    for call in case.calls:
        result = method_of(module, call)(*call.args)
        assert case.difference(copy.deepcopy(result), call.expected) is None
    for call in case.calls * 2:
        method_of(module, call)(*call.args)
    with no_fallback():
        for call in case.calls:
            method_of(module, call)(*call.args)


def _half_products(x):
    halves = x.astype(np.float16)
    return halves * halves, (halves.astype("f") * 1e-6).astype(np.float16)


# Each has an expression of a positive definite matrix, and the same in NumPy.
KERNELS = {
    "ordering": (
        "x.sort()[0], x.topk(3)[0], x.median(1)[0], x[x > 0], x.cumsum(1)",
        lambda x: (np.sort(x), np.sort(x)[:, :-4:-1], np.median(x, 1), x[x > 0], x.cumsum(1)),
    ),
    "matrices": (
        "x.inverse(), x.det(), torch.linalg.cholesky(x), torch.linalg.eigvalsh(x)",
        lambda x: (la.inv(x), np.asarray(la.det(x)), la.cholesky(x), la.eigvalsh(x)),
    ),
    "fourier": (
        "torch.fft.rfft(x, 60).abs(), torch.fft.fft(x, 53).abs()",
        lambda x: (abs(np.fft.rfft(x, 60)), abs(np.fft.fft(x, 53))),
    ),
    "halves": ("x.half() * x.half(), (x.half().float() * 1e-6).half()", _half_products),
    "integers": (
        "(x * 1e12).long() // -977, (x * 1e6).int() % 13, (x * 1e12).long().double()",
        lambda x: ((n := (x * 1e12).astype("i8")) // -977, (x * 1e6).astype("i4") % 13, n * 1.0),
    ),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernels_give_numpys_answers(name):
    expression, reference = KERNELS[name]
    f = relight.CompilationUnit(f"def f(x):\n  return {expression}\n", engine="native").f
    root = floats(19, 19, dtype="float64")
    x = root @ root.T / 19 + np.eye(19)
    assert f.explain(x).fallbacks == ()
    with no_fallback():
        assert_same(f(x), reference(x))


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
