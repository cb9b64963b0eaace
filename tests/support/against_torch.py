"""Holds each engine to PyTorch's answers and errors."""

import contextlib
import copy
import io

import pytest

import relight
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback, saved
from support.optional_torch import torch
from support.values import to_numpy, to_torch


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
