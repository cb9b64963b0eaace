"""Makes archives with PyTorch, and holds relight to PyTorch's answers."""

import contextlib
import copy
import importlib.metadata
import importlib.util
import io
import re
import sys
import threading
import types
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import relight
from relight.interpreter.engine import PythonEngine

HAS_TORCH = importlib.util.find_spec("torch") is not None


class _AbsentTorch(types.ModuleType):
    """Skips the test that uses it, so that the rest of its file can run without PyTorch."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        pytest.skip("needs torch", allow_module_level=True)


torch = importlib.import_module("torch") if HAS_TORCH else _AbsentTorch("absent")
if HAS_TORCH and torch.backends.quantized.engine == "x86":
    # On a processor with VNNI, "x86" hands convolutions to oneDNN, which breaks ties otherwise and
    # gets some transposed ones wrong. FBGEMM gives the same codes on all.
    torch.backends.quantized.engine = "fbgemm"

# Seeded anew for each test, so that no test depends on which ran before it.
RNG = np.random.default_rng(0)
ENGINES = ("python", "native")
CORPUS = Path(__file__).parents[2] / "shared" / "corpus"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="../shared/corpus is absent")
needs_vector_kernels = pytest.mark.skipif(
    HAS_TORCH and not torch.backends.cpu.get_cpu_capability().startswith("AVX"),
    reason="PyTorch's kernels round otherwise without AVX2",
)

# (relative, absolute): a few roundings of each type, as in `torch.testing`.
TOLERANCES = {"float16": (1e-3, 1e-3), "float32": (1e-5, 1e-5), "float64": (1e-10, 1e-10)}
TOLERANCES |= {"complex64": TOLERANCES["float32"], "complex128": TOLERANCES["float64"]}


def corpus_case(name):
    with mock.patch.object(sys, "path", [str(CORPUS), *sys.path]):
        import cases
    return cases, cases.read(CORPUS / "public" / name)


def silero_archive():
    """Importing the package would import torch, so only its file is looked up."""
    try:
        package = importlib.metadata.distribution("silero-vad")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs silero-vad")
    return package.locate_file("silero_vad/data/silero_vad.jit")


def saved(script):
    """The archive of a function, a module, or the function `f` in TorchScript source."""
    if isinstance(script, str):
        source = re.sub(r"\b(aten|math)\.", "torch.ops.aten.", script) + "\n"
        return torch.jit.CompilationUnit(source).f.save_to_buffer()
    if not isinstance(script, (torch.jit.ScriptModule, torch.jit.ScriptFunction)):
        script = torch.jit.script(script)
    return script.save_to_buffer()


def load(script, engine="native", **options):
    return relight.load(
        io.BytesIO(script if isinstance(script, bytes) else saved(script)), engine=engine, **options
    )


def rewritten(archive, changes):
    """`archive` with each named record passed through a function, or with None, removed."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            change = changes.get(name.partition("/")[2], lambda data: data)
            if change:
                new.writestr(name, change(old.read(name)))
    return result.getvalue()


def mapped(value, leaf):
    if isinstance(value, (tuple, list)):
        return (list if isinstance(value, list) else tuple)(mapped(item, leaf) for item in value)
    if isinstance(value, dict):
        return {key: mapped(item, leaf) for key, item in value.items()}
    return leaf(value)


def to_torch(value):
    return mapped(
        value, lambda v: torch.from_numpy(v.copy("K")) if isinstance(v, np.ndarray) else v
    )


def is_torch_tensor(value):
    return HAS_TORCH and torch.is_tensor(value)


def to_numpy(value):
    return mapped(value, lambda v: v.numpy(force=True).copy() if is_torch_tensor(v) else v)


def floats(*shape, dtype=np.float32):
    return np.asarray(RNG.standard_normal(shape), dtype)


def complexes(*shape, dtype=np.complex64):
    return np.asarray(floats(*shape, dtype=float) + 1j * floats(*shape, dtype=float), dtype)


def assert_same(actual, expected, scale=1):
    assert type(actual) is type(expected) or (
        isinstance(actual, tuple) and isinstance(expected, tuple)
    ), (actual, expected)
    if isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "fc":
            relative, absolute = TOLERANCES[expected.dtype.name]
            np.testing.assert_allclose(actual, expected, relative, absolute * scale)
        else:
            np.testing.assert_array_equal(actual, expected)
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()), scale)
    elif isinstance(expected, (tuple, list)):
        assert len(actual) == len(expected)
        for mine, theirs in zip(actual, expected):
            assert_same(mine, theirs, scale)
    elif isinstance(expected, (float, complex)):
        assert actual == pytest.approx(expected, rel=1e-6, nan_ok=True)
    else:
        assert actual == expected


def largest_magnitude(value):
    """Sums cancel, so their error goes with the largest value of a result and not with each."""
    arrays = [
        leaf for leaf in torch.utils._pytree.tree_leaves(value) if isinstance(leaf, np.ndarray)
    ]
    return max([1, *(np.abs(a[np.isfinite(a)].astype(complex)).max(initial=0) for a in arrays)])


def is_refusal(error):
    return "does not support" in str(error) or "cannot be a tensor" in str(error)


def finish_compiling():
    """Waits for what `auto` has left to other threads."""
    for thread in threading.enumerate():
        if thread.name == "relight compiler":
            thread.join()


@contextlib.contextmanager
def no_fallback():
    """Fails if anything inside reaches the Python engine."""
    with mock.patch.object(
        PythonEngine, "compiled", side_effect=lambda f: pytest.fail(f"{f.name} fell back")
    ):
        yield


def poisoned_memory():
    """Fills each new output and arena with a byte that shows wherever nothing overwrites it."""

    def empty(*args, make=np.empty, **options):
        array = make(*args, **options)
        array.ravel("K").view(np.uint8).fill(0x7E)
        return array

    return mock.patch.object(np, "empty", empty)


def torch_call(module, args, method=None):
    """PyTorch's result, and the arguments as the call left them."""
    args = to_torch(args)
    with torch.no_grad(), torch.jit.optimized_execution(False):
        result = to_numpy((getattr(module, method) if method else module)(*args))
    return result, to_numpy(args)


def check(script, *calls, native=True, scale=1, engines=ENGINES):
    """Makes the calls in order on one module under each engine, beside PyTorch.

    Results and arguments must agree. With `native`, every call must be one native call.
    """
    archive = script if isinstance(script, bytes) else saved(script)
    theirs = torch.jit.load(io.BytesIO(archive))
    expected = [torch_call(theirs, args) for args in calls]
    for engine in engines:
        module = load(archive, engine)
        for args, (result, args_after) in zip(copy.deepcopy(calls), expected):
            must_be_native = native and engine == "native"
            if must_be_native:
                assert module.explain(*args).fallbacks == ()
            with no_fallback() if must_be_native else contextlib.nullcontext():
                assert_same(module(*args), result, scale)
            assert_same(args, args_after, scale)


def check_twice(script, make_args, **options):
    """The second call replays the first one's plan on fresh values."""
    check(script, make_args(), make_args(), **options)


def check_raises(script, args, cause):
    """PyTorch rejects the call, and so does each engine, with a message that matches `cause`."""
    archive = saved(script)
    with pytest.raises((RuntimeError, IndexError, ValueError)):
        torch_call(torch.jit.load(io.BytesIO(archive)), args)
    for engine in ENGINES:
        with pytest.raises(relight.ExecutionError, match=cause):
            load(archive, engine)(*args)
