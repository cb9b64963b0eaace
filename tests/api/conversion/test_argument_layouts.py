"""What a program does to the shape of its argument, and reads of that one's place in memory."""

import io

import numpy as np
import pytest
import torch
from support.engines import ENGINES, load, saved

import relight


def beside_pytorch(source, make_args):
    """Each call has torch tensors of its own, and leaves them as PyTorch's call leaves its own."""
    archive = saved(source)
    theirs = torch.jit.load(io.BytesIO(archive))
    for engine in ENGINES:
        mine = load(archive, engine)
        for _ in range(3):
            args, expected_args = make_args(), make_args()
            with torch.jit.optimized_execution(False):
                torch.testing.assert_close(mine(*args), theirs(*expected_args))
            torch.testing.assert_close(args, expected_args, check_stride=True)


def rows():
    return torch.arange(24.0).reshape(6, 4)[2:5]


@pytest.mark.parametrize("change", ["unsqueeze_(0)", "t_()", "resize_([2, 2])", "set_(x + 1)"])
def test_a_torch_argument_keeps_the_shape_that_it_is_given_in_place(change):
    beside_pytorch(f"def f(x):\n  x.{change}\n  return x * 2", lambda: [rows()])


def test_a_reshaped_argument_comes_back_as_itself():
    whole = torch.zeros(3, 2)
    row = whole[1]
    assert load("def f(x):\n  return x.unsqueeze_(0)")(row) is row
    row += 1
    assert whole.tolist() == [[0, 0], [1, 1], [0, 0]]


FILLS_OUT = "def f(x, out):\n  torch.add(x, 1, out=out)\n  return x"


def test_an_empty_torch_tensor_is_filled_as_out():
    beside_pytorch(FILLS_OUT, lambda: [rows(), torch.empty(0)])


@pytest.mark.parametrize("engine", ENGINES)
def test_an_array_cannot_be_resized(engine):
    with pytest.raises(relight.ExecutionError, match="resizes a NumPy array"):
        load(FILLS_OUT, engine)(np.ones(3, np.float32), np.empty(0, np.float32))


def test_offsets_count_from_the_start_of_a_torch_storage():
    source = """def f(x):
  part = x.as_strided([2], [3], 9)
  return x[1].storage_offset(), part, torch.as_strided_scatter(x, -part, [2], [1], 12)"""
    beside_pytorch(source, lambda: [rows()])
    with pytest.raises(NotImplementedError, match="before the start"):
        load("def f(x):\n  return x.as_strided([2], [1], 0)")(rows())
