"""Short random programs on small tensors mean the same with fast paths as without."""

import os
import random
from unittest import mock

import numpy as np
import pytest
from random_programs.short_programs import random_arguments, random_source
from support.engines import load

import relight
from relight.interpreter import fast_paths
from relight.interpreter.engine import PythonEngine, as_program
from relight.tensor.layout import same_places


def outcome(function, args):
    """Every tensor that the caller can see afterwards, or the message of the failure."""
    try:
        return [*args[:4], *as_program(function, None, *args)]
    except relight.ExecutionError as error:
        return str(error), [tensor.array.tobytes() for tensor in args[:4]]


def assert_alike(actual, expected):
    if isinstance(expected, tuple):
        assert actual == expected
        return
    assert not isinstance(actual, tuple), actual
    for mine, wanted in zip(actual, expected):
        assert (mine.dtype, mine.sizes, mine.offset) == (wanted.dtype, wanted.sizes, wanted.offset)
        assert same_places(mine.sizes, mine.strides, wanted.strides)
        assert [mine is t for t in actual] == [wanted is t for t in expected]
        sharing = [
            [t.storage is one.storage for t in all]
            for one, all in ((mine, actual), (wanted, expected))
        ]
        assert sharing[0] == sharing[1]
        # A view that is made anew shows what the storage holds, whatever array came with it.
        for array in (mine.array, mine.view(mine.sizes, mine.strides).array):
            np.testing.assert_array_equal(array, wanted.array, strict=True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RELIGHT_RANDOM_PROGRAMS", 200)) // 50))
def test_fast_paths_do_what_their_operators_do(seed):
    rng = random.Random(seed)
    for _ in range(50):
        source = random_source(rng)
        function = load(source, "python").forward._function
        with mock.patch.dict(fast_paths.FAST_PATHS, clear=True):
            plain = PythonEngine().compiled(function)
        fast = PythonEngine().compiled(function)
        for kinds in rng.sample(range(10**6), 3):
            for values in rng.sample(range(10**6), 5):
                results = [outcome(f, random_arguments(kinds, values)) for f in (fast, plain)]
                try:
                    assert_alike(*results)
                except AssertionError as error:
                    error.add_note(f"{source}\n{random_arguments(kinds, values)}")
                    raise
