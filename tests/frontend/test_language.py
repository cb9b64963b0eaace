"""Every `case_` function in programs/ must do what it does in CPython, on every engine."""

import contextlib
import copy
import functools
import importlib.util
import io
import sys
from pathlib import Path

import numpy as np
import pytest
from support import ENGINES, HAS_TORCH, assert_same, is_torch_tensor, to_numpy

import relight
from relight.ir.verifier import verify
from relight.ops.matching import operator_of
from relight.passes.pipeline import PASSES


@functools.cache
def _module_at(path):
    """Run once, since a class's quoted annotations are looked up by its module's name."""
    spec = importlib.util.spec_from_file_location(f"programs_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def cases():
    for path in sorted((Path(__file__).parent / "programs").glob("*.py")):
        if path.stem == "tensors" and not HAS_TORCH:
            yield pytest.param(None, id=path.stem, marks=pytest.mark.skip("needs torch"))
            continue
        for name, function in vars(_module_at(path)).items():
            if name.startswith("case_"):
                yield pytest.param(function, id=f"{path.stem}-{name.removeprefix('case_')}")


def outcome(function):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        result = function()
    return copy.deepcopy(result), printed.getvalue()


def assert_identical(actual, expected):
    """Types too: 1, 1.0 and True are three answers."""
    if is_torch_tensor(expected):
        assert_same(to_numpy(actual), expected.numpy())
    elif isinstance(expected, (list, tuple, dict)):
        is_torch_record = type(expected).__module__ == "torch.return_types"
        assert type(actual) is type(expected) or is_torch_record
        assert len(actual) == len(expected), (actual, expected)
        listed = (list(x.items()) if isinstance(x, dict) else x for x in (actual, expected))
        for mine, theirs in zip(*listed):
            assert_identical(mine, theirs)
    else:
        assert type(actual) is type(expected), (actual, expected)
        assert actual == expected or actual != actual
        assert not isinstance(expected, float) or repr(actual) == repr(expected)


def graphs_of(script):
    units = script._as_declared().host.program.units.values()
    return [unit.graph for unit in units if not any(isinstance(e, Exception) for e in unit.events)]


def check_graph(graph):
    verify(graph, lambda node: operator_of(node).schema)


@pytest.mark.parametrize("function", list(cases()))
def test_case(function):
    expected = outcome(function)
    for engine, is_optimized in (*((engine, False) for engine in ENGINES), ("python", True)):
        script = relight.script(function, engine=engine)
        for graph in graphs_of(script):
            check_graph(graph)
            for run in [*PASSES.values()] * 2 * is_optimized:
                run(graph)
                check_graph(graph)
        for _ in range(2):
            with np.errstate(all="ignore"):
                assert_identical(outcome(script), expected)
