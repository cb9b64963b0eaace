"""The Python engine has other ways for many elements, and for the usual forms of layers."""

import numpy as np
import pytest
from support.against_torch import check
from support.comparing import assert_same
from support.engines import load
from support.expressions import function_over, split
from support.values import RNG, floats

import relight


def with_specials():
    values = floats(40, 128) * 3
    values[:5, 0] = np.nan, np.inf, -np.inf, -0.0, 1e-30
    return values


INPUTS = {
    "x": lambda: floats(40, 128),
    "g": with_specials,
    "big": lambda: floats(300, 300) * 2,
    "d": lambda: floats(40, 128, dtype=np.float64),
    "n": lambda: RNG.integers(-9, 9, (40, 128)),
    "m": lambda: RNG.random((40, 128)) > 0.5,
    "v": lambda: floats(128),
    "c": lambda: floats(5, 40, 3),
    "w": lambda: np.abs(floats(40)) + 0.5,
    "e": lambda: floats(0, 40, 3),
}
EXPRESSIONS = """
g.erf(), big.erf(), big.t().erf(), g.expm1(), (g * 40).expm1(), aten.elu(g.t())
torch.where(m, g, x), torch.where(m, g, 2.0), torch.where(m, -1, n), torch.where(m.t(), d.t(), 0.5)
torch.where(m, v, x[:, :1]), torch.where(m, 1.0, 2.0), torch.where(m, m, ~m), g.masked_fill(m, 7)
c.sum(2), c.prod(-1, True), c.amax(2), (c > 0).any(2), (c > 0).all(2), c.long().sum(2), c[:2].mean(0)
x.topk(3), x.topk(5, 0, False), big.flatten().topk(9), n.topk(4)[0], g.topk(2), g.topk(2, 1, False)
v.topk(0), v.topk(128), v.topk(4, 0, False), g[:, 0].topk(3), x.topk(0), aten.linear(c, c[0], w), aten.linear(x.t(), x.t()), aten.linear(v, x, w), aten.linear(e, c[0])
aten.layer_norm(x, [128], v, v), aten.layer_norm(x.t(), [40], None, w), aten.layer_norm(d + 1e3, [40, 128])
aten.batch_norm(c, w, w, w, w, False, 0.1, 1e-5, False), aten.batch_norm(e, w, w, w, w, False, 0.1, 1e-5, False)
aten.batch_norm(x.t(), None, None, w, w, False, 0.1, 1e-5, False)
aten.batch_norm(c[:, :, 0].clone(), None, w, w, w, False, 0.1, 1e-5, False)
"""


@pytest.mark.parametrize("text", split(EXPRESSIONS))
def test_agrees_with_pytorch(text):
    source, make_args = function_over(INPUTS, text)
    check(source, make_args(), engines=["python"], scale=10)


def test_topk_keeps_ties_in_their_order():
    x = np.zeros((2, 1000), np.float32)
    x[0, [700, 3, 500]], x[1, [9, 8, 999]] = 1, (2, 2, 3)
    topk = load("def f(x, k: int):\n  return x.topk(k)[1]", "python")
    assert topk(x, 3).tolist() == [[3, 500, 700], [999, 8, 9]]
    assert topk(x, 4).tolist() == [[3, 500, 700, 0], [999, 8, 9, 0]]


def test_expm1_keeps_the_digits_of_small_numbers():
    x = np.geomspace(1e-30, 1, 5000).astype(np.float32)
    result = load("def f(x):\n  return x.expm1()", "python")(x)
    assert_same(result / np.expm1(x.astype(float)).astype(np.float32), np.ones_like(x), scale=0)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("v.topk(129)", "cannot take 129 elements"),
        ("aten.linear(x, d)", "same dtype"),
        ("aten.linear(x, c[0])", "last dimension must be 3"),
        ("aten.layer_norm(x, [40])", "must end in"),
        ("aten.layer_norm(x, [128], w)", "`weight` has shape"),
        ("aten.batch_norm(c, v, w, w, w, False, 0.1, 1e-5, False)", "40 channels"),
    ],
)
def test_a_layer_words_its_own_errors(text, cause):
    source, make_args = function_over(INPUTS, text)
    with pytest.raises(relight.ExecutionError, match=cause):
        load(source, "python")(*make_args())
