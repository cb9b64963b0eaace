"""In source, a tensor prints as it does in eager PyTorch."""

import numpy as np
import pytest
import torch
from support.values import RNG

import relight

SHAPES = [
    (),
    (1,),
    (5,),
    (40,),
    (0,),
    (2, 0),
    (3, 14),
    (2, 2, 3),
    (2, 1, 2, 2),
    (1001,),
    (8, 9, 15),
    (3, 400),
]


@relight.script
def text(x):
    return repr(x)


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int32", "int64", "float16", "float32", "float64"]
)
def test_text_is_pytorchs(dtype):
    for shape in SHAPES:
        for scale, is_whole in [
            (1, False),
            (50, True),
            (1e-6, False),
            (3e3, True),
            (1e9, False),
            (0, True),
        ]:
            with np.errstate(all="ignore"):
                values = RNG.uniform(0.5, 1, shape) * RNG.choice([-1, 1, 0, 0.01], shape) * scale
                values = np.array(np.round(values) if is_whole else values).astype(dtype)
            if values.size > 2 and values.dtype.kind == "f" and scale in (1, 50):
                values.flat[:2] = np.nan, -np.inf
            assert text(values) == repr(torch.from_numpy(values))
