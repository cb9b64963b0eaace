"""Holds `relight.script` to eager PyTorch's answers, before and after saving."""

import inspect
import io
import warnings

import torch

import relight
from support.comparing import assert_same
from support.values import to_numpy


def sample(rows=3):
    return torch.randn(rows, 4, generator=torch.Generator().manual_seed(rows))


def made(case):
    """A function as it is, or a new module of a class, with the same weights each time."""
    if not inspect.isclass(case):
        return case
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        return case()


def archive_of(scripted):
    with warnings.catch_warnings(action="ignore", category=relight.SaveWarning):
        return io.BytesIO(scripted.save_to_buffer())


def check_answers(case, engine="python"):
    """Makes two calls, at two sizes, in relight and then in libtorch."""
    original, scripted = made(case), relight.script(made(case), engine=engine)
    saved = torch.jit.load(archive_of(scripted))
    for x in (sample(3), sample(2)):
        with torch.no_grad(), torch.jit.optimized_execution(False):
            expected = as_lists(to_numpy(original(x.clone())))
            assert_same(as_lists(to_numpy(scripted(x.clone()))), expected)
            assert_same(as_lists(to_numpy(saved(x.clone()))), expected)
    return scripted


def as_lists(value):
    """An archive gives a list for a tuple of any length."""
    return [*map(as_lists, value)] if isinstance(value, (tuple, list)) else value


def cases(namespace):
    """A decorator that adds a function or a class to the list."""

    def add(case):
        namespace.append(case)
        return case

    return add
