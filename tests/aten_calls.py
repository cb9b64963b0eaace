"""Turns calls of ATen operators, written as `name(arguments)`, into programs to check."""

import io
import re

import pytest
import torch
from support import ENGINES, load, saved, torch_call

import relight


def program(calls, inputs):
    """Its source, and a maker of its arguments. `inputs` has a maker for each one-letter name."""
    names = [name for name in inputs if re.search(rf"(?<![\w'.]){name}\b(?!=)", calls)]
    body = re.sub(r"(?<![\w.])(?!float)(\w\w+)\(", r"aten.\1(", calls)
    return f"def f({', '.join(names)}):\n    return {body}", lambda: [inputs[n]() for n in names]


def check_rejected(source, make_args, cause):
    """PyTorch raises, and so does each engine, naming the cause."""
    archive, args = saved(source), make_args()
    with pytest.raises((RuntimeError, IndexError, ValueError)):
        torch_call(torch.jit.load(io.BytesIO(archive)), args)
    for engine in ENGINES:
        with pytest.raises(relight.ExecutionError, match=cause):
            load(archive, engine)(*args)
