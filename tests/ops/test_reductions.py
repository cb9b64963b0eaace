"""Reductions, scans and order statistics against PyTorch, under both engines."""

import pytest
from support.derivatives import check_derivatives, fractions
from support.expressions import check_planned, check_rejected, split

PLACES = "torch.tensor([[0, 1, 2, 0], [0, 1, 0, 2]])"
PLANNED = """
(x * 200).logsumexp(1), n.logsumexp([0, 1], True), (x / m).logsumexp(0), (m.log()).logsumexp(0), x[:0].logsumexp(0), g.logsumexp(1)
g.nansum(1), g.nanmean(1, True), g.nanmean(), n.nansum(), g.nansum(dtype=torch.float64); g.aminmax(dim=1), n.aminmax(keepdim=True)
k.count_nonzero(), g.count_nonzero([0]), aten.any(m, [0, 1]), aten.all(k, torch.jit.annotate(List[int], [])), c.sum_to_size([4, 1]), x.msort()
x.cumprod(1), k.int().cumprod(0), s.cumprod(0), n.int().cumsum_(1); x.cumprod_(0); g.cummax(1), k.cummin(1), m.cummax(0), s.cummin(0)
(x * 200).logcumsumexp(1), m.log().logcumsumexp(1); x.diff(), m.diff(2, 0), n.diff(9), v.diff(1, 0, j, v)
torch.trapezoid(x, v), torch.trapezoid(n, dx=2, dim=0), torch.cumulative_trapezoid(c, x), torch.trapz(x[:, :0])
torch.gradient(x), torch.gradient(n, spacing=0.5, dim=[1], edge_order=2), torch.gradient(x, spacing=[i * 2], dim=[0], edge_order=2)
g.median(1), g[:2].nanmedian(1, True), g.nanmedian(), g.median(), k.median(1), s.median(0), x[:0].median()
x.kthvalue(2, 0, True), g.kthvalue(5)[0], k.mode(), m.mode(0), s.mode()
g.quantile(0.3, 1), g.nanquantile(v.sigmoid(), 1, True), d.quantile(0.5, interpolation='nearest'), x.quantile(s.sigmoid(), 0, interpolation='midpoint')
torch.vander(v), torch.vander(j.int(), 3, True), torch.vander(v, 0), x.is_neg(), x.is_pinned()
x.cov(), n.cov(correction=0), x.cov(fweights=k[0] + 1, aweights=v.abs() + 1), v.cov(), x.corrcoef()
"""


@pytest.mark.parametrize("expression", split(PLANNED))
def test_runs_in_a_plan(expression):
    check_planned(expression)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("x.kthvalue(7)", "cannot take element 7"),
        ("x[:0].median(0)", "needs elements"),
        ("x.quantile(1.5)", "between 0 and 1"),
        ("n.quantile(0.5)", "float32 or float64"),
        ("n.nanmean()", "floating dtype"),
        ("x.cov(aweights=-v.abs())", "cannot be negative"),
        ("x.sum_to_size([3])", "cannot be broadcast"),
        ("torch.gradient(v[:2], edge_order=2)", "of 2 points"),
    ],
)
def test_rejects_what_pytorch_rejects(expression, cause):
    check_rejected(expression, cause)


@pytest.mark.parametrize(
    ("body", "second"),
    [
        ("(x * (x > 0.3)).cumprod(1) * y + x.cumprod(0) + (x * y).logcumsumexp(1)", True),
        ("x.logsumexp([0]) * y + x.cummax(1)[0] + x.median(0)[0] + x.quantile(0.3, 0)", True),
        (f"x.scatter_reduce(0, {PLACES}, (x * y)[:2], 'prod')", True),
        (f"x.scatter_reduce(0, {PLACES}, (x * y * (x > 0.5))[:2], 'prod')", False),
        (f"x.scatter_reduce(0, {PLACES}, x[:1].expand(2, 4), 'amin') * y", True),
        ("z = x * y; z.t_().unsqueeze_(0); z.exp()", True),
    ],
)
def test_derivatives_hold_at_zeros_and_ties(body, second):
    check_derivatives(body, fractions(3, 4), fractions(4), second=second)
