"""Finds the `case_` functions in language_programs/, and compares what two runs of one do."""

import contextlib
import copy
import functools
import importlib.util
import io
import sys
from pathlib import Path

import pytest

from support.comparing import assert_same
from support.optional_torch import HAS_TORCH
from support.values import is_torch_tensor, to_numpy


@functools.cache
def _module_at(path):
    """Run once, since a class's quoted annotations are looked up by its module's name."""
    spec = importlib.util.spec_from_file_location(f"programs_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def cases():
    for path in sorted((Path(__file__).parent / "language_programs").glob("*.py")):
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
