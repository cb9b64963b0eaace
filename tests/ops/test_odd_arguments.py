"""Arguments that PyTorch's own operator samples leave out."""

import numpy as np
import pytest
from support.engines import ENGINES, load, saved
from support.expressions import check_planned, check_rejected, check_values, split

import relight

ON_LISTS = """
torch._foreach_add([x, n], [y, k], alpha=2), torch._foreach_div([x, n], 2), torch._foreach_mul([x, v], s)
torch._foreach_sub([x, v], [y, s]), torch._foreach_clamp_min([x], [y]), torch._foreach_norm([x, v], 1)
torch._foreach_abs([x, n]), torch._foreach_round([x]), torch._foreach_exp([k]), torch._foreach_div([n], [k + 1])
torch._int_mm((n * 14).char(), (n * 14).char().t())
"""


@pytest.mark.parametrize("expression", split(ON_LISTS))
def test_runs_in_a_plan(expression):
    check_planned(expression)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("torch._foreach_add([x, y], [x])", "lists of one length"),
        ("torch._int_mm(n, n.t())", "int8"),
        ("s.expand(2**62, 4).numel()", "cannot be expanded"),
        ("torch.zeros(2**62, 4)", "cannot have shape"),
        ("torch.eye(1, 9223372036854775807)", "cannot have"),
        ("torch.max_pool1d(m[None], 2)", "bool"),
        ("torch.gru_cell(x, x[:, :4], x, x[:, :4])", r"expected \[12, 6\]"),
        ("torch.lstm_cell(x, [x[:, :1], x[:, :1]], x[:1], x[:, :1])", r"expected \[4, 6\]"),
    ],
)
def test_rejects_what_pytorch_rejects(expression, cause):
    check_rejected(expression.replace("2**62", str(2**62)), cause)


@pytest.mark.parametrize("engine", ENGINES)
def test_repeats_whose_sum_wraps_around(engine):
    module = load(saved("def f(counts):\n  return torch.repeat_interleave(counts)"), engine)
    assert module(np.array([1, 0, 2])).tolist() == [0, 2, 2]
    with pytest.raises(relight.ExecutionError, match="times in all"):
        module(np.array([2**63 - 1, 2**63 - 1, 3]))


def test_the_slope_of_a_smooth_loss_at_infinity():
    check_values(
        "z = (x / m).requires_grad_() then aten.set_grad_enabled(True) then "
        "torch.autograd.grad([aten.smooth_l1_loss(z, y)], [z])"
    )


@pytest.mark.parametrize("call", ["x.mvlgamma({})", "torch.special.legendre_polynomial_p(x, {})"])
def test_a_huge_order_heeds_the_time_limit(call):
    archive = saved(f"def f(x):\n  return {call.format(2**40)}")
    with pytest.raises(relight.LimitError):
        load(archive, "python", limits=relight.Limits(seconds=0.05))(np.ones(2))
