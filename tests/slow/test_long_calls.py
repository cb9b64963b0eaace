"""A call of very many steps is still one plan."""

import numpy as np
from support.against_torch import check


def test_ten_thousand_steps_with_thousands_of_live_buffers():
    trip = "  x = (x @ w + y).tanh()\n  y = y * 0.5 + x.sum(1, True)\n  kept.append(y)\n"
    source = "def f(x, w):\n  y = x\n  kept = [x]\n" + trip * 1700 + "  return torch.cat(kept)"
    x = np.linspace(0, 1, 32, dtype=np.float32).reshape(4, 8)
    check(source, (x, np.eye(8, dtype=np.float32)), engines=["native"], scale=10)
