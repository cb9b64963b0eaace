"""A module's limits hold by whatever way its code is reached, and keep it to its arguments."""

import numpy as np
import pytest
from support import load

from relight import Limits


@pytest.mark.parametrize("engine", ["python", "native"])
@pytest.mark.parametrize(
    "expression",
    [
        "x.as_strided([3], [1])",
        "x[0].as_strided([1], [1], 2)",
        "x.detach().resize_([3])",
        "x.as_strided_copy([3], [1])",
    ],
)
def test_under_limits_nothing_reaches_what_an_argument_skips(expression, engine):
    module = load(f"def f(x):\n  return {expression} + 0", engine, limits=Limits(seconds=600))
    whole = np.arange(12, dtype=np.float32).reshape(3, 4)
    for dense in (whole, whole[:2], whole.T, np.broadcast_to(whole, (2, 3, 4))):
        assert module(dense)[-1] == 2
    for skipping in (whole[:, :2], whole[:, ::2], whole[::2]):
        with pytest.raises(RuntimeError, match="skips elements"):
            module(skipping)
