"""Losses and distances against PyTorch, under both engines."""

import numpy as np
import pytest
from support.against_torch import check_twice
from support.aten_calls import check_rejected, program
from support.engines import load
from support.values import RNG, floats

import relight

INPUTS = {
    "x": lambda: floats(6, 4),
    "y": lambda: floats(6, 4),
    "c": lambda: floats(6, 4, 3),
    "b": lambda: floats(30, 4),
    "u": lambda: RNG.random((6, 4), np.float32),
    "w": lambda: RNG.random(4, np.float32),
    "t": lambda: np.append(RNG.integers(0, 4, 5), 2),
    "k": lambda: RNG.integers(0, 4, (6, 3)),
    "l": lambda: RNG.integers(-1, 4, (6, 4)),
    "s": lambda: RNG.choice([-1, 1], 6).astype(np.float32),
}

NATIVE = """
smooth_l1_loss(x, y), smooth_l1_loss(x, w, 0, 0.), huber_loss(x, y, 2, 0.7), soft_margin_loss(x, y, 0), l1_loss(k, c[:, 0])
binary_cross_entropy(u, u.flip([0]), w), binary_cross_entropy(u.round(), u, None, 0), binary_cross_entropy_with_logits(x * 90, u, w, w, 0)
kl_div(x, y.relu(), 0), kl_div(x, y, 2, log_target=True), poisson_nll_loss(x, u * 4, True, True, 1e-8, 0), poisson_nll_loss(u, u, False, False, 0.1, 1)
nll_loss(x, t), nll_loss(x, t, w, 1, 2), nll_loss(x[0], t[0], w, 0), nll_loss_nd(c, k, w, 0, 1), nll_loss2d(c[..., None], k[..., None])
nll_loss(x.log(), t * 0 - 100), nll_loss(x[:0], t[:0]), cross_entropy_loss(c, k, w, 1, 3, 0.2), cross_entropy_loss(x, u, w, 1, -100, 0.1)
margin_ranking_loss(x, y, u, 0.5), hinge_embedding_loss(x[:, 0], s, 0.5, 0), cosine_embedding_loss(x, y, s, 0.1, 0)
triplet_margin_loss(x, y, u, 1., 3., 1e-3, True, 0), multi_margin_loss(x, t, 2, 0.5, w, 0), multi_margin_loss(x.log(), t, 1, 1, None, 0)
multilabel_margin_loss(x, l, 0), multilabel_margin_loss(x[0], l[0]), cosine_similarity(x, w), cosine_similarity(x * 0, y, 0)
dist(x, w, 3), pairwise_distance(x, y, 1., 0.1, True), cdist(x, y), cdist(c.transpose(1, 2), y, 1.), cdist(b, x), cdist(x[:, :0], y[:, :0]), pdist(x, 1.5)
""".strip().splitlines()
NEEDS_NUMPY = """
ctc_loss(c.transpose(1, 2).log_softmax(2), k[:3] % 3 + 1, [6, 5, 2], [3, 0, 3], 0, 0), ctc_loss(x, t[:2] % 3, [6], [2], 3)
ctc_loss(c, t % 2 + 1, tensor([6, 1, 4, 0]), tensor([2, 2, 2, 0]), 0, 1, True), cross_entropy_loss(x.half(), t)
""".strip().splitlines()

REJECTED = {
    "nll_loss(x, t + 2)": "index [45] is out of range",
    "nll_loss(x, t[1:])": r"`target` has shape \[5\], expected \[6\]",
    "nll_loss(x, s)": "needs int64 targets",
    "cross_entropy_loss(x, t, s)": r"`weight` has shape \[6\], expected \[4\]",
    "cross_entropy_loss(x, u, None, 1, 2)": "no `ignore_index`",
    "binary_cross_entropy(u + 1, u)": "between 0 and 1",
    "multilabel_margin_loss(x, l + 5)": "between -1 and 3",
    "multi_margin_loss(x, t, 3)": "`p` is 1 or 2",
    "huber_loss(x, y, 1, 0.)": "must be positive",
    "ctc_loss(x, t, [7], [6])": "lengths from 0 to 6",
    "cdist(x, c)": "rows of one length",
    "pdist(x, -1.)": "cannot be negative",
}


@pytest.mark.parametrize("calls", NATIVE + NEEDS_NUMPY)
def test_matches_pytorch(calls):
    check_twice(*program(calls, INPUTS), native=calls in NATIVE)


@pytest.mark.parametrize(("call", "cause"), REJECTED.items())
def test_rejects_what_pytorch_rejects(call, cause):
    check_rejected(*program(call, INPUTS), cause)


def test_a_plan_checks_the_values_of_each_call():
    source, make_args = program("binary_cross_entropy(u, u)", INPUTS)
    module, (chances,) = load(source), make_args()
    module(chances)
    with pytest.raises(relight.ExecutionError, match="between 0 and 1"):
        module(chances + 1)
