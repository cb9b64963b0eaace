"""Holds a call of a layer to PyTorch's answer, its memory layout and its errors."""

import numpy as np
import torch

from support.against_torch import check, check_raises
from support.engines import load
from support.values import floats, to_torch


def arguments(inputs):
    """A shape stands for random floats, and a function makes its own array."""
    return tuple(each() if callable(each) else floats(*each) for each in inputs)


def channels_last(*shape):
    return lambda: np.moveaxis(floats(shape[0], *shape[2:], shape[1]), -1, 1)


def traced(function, args):
    return torch.jit.trace(function, to_torch(args), check_trace=False).save_to_buffer()


def check_layer(function, *inputs, **options):
    """Traces `function`, and replays its plan on fresh values."""
    first, second = arguments(inputs), arguments(inputs)
    archive = traced(function, first)
    check(archive, first, second, **options)
    expected = function(*to_torch(first))
    if torch.is_tensor(expected) and expected.numel():
        actual = load(archive, "python")(*first)
        for size, ours, theirs in zip(actual.shape, actual.strides, expected.numpy().strides):
            assert size == 1 or ours == theirs


def check_rejected(call, message, *inputs):
    """`call` is TorchScript over the tensors x, y and z, which PyTorch rejects too."""
    args = arguments(inputs)
    check_raises(f"def f({', '.join('xyz'[: len(args)])}):\n  return {call}\n", args, message)
