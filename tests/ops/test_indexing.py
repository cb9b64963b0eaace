"""Scattering, selecting and searching against PyTorch, under both engines."""

import pytest
from support.expressions import check_planned, check_rejected, check_values, split

PLANNED = """
x.index_add(0, j, y, alpha=2), s.index_add(0, j[:1] * 0, s); x.index_add_(1, j, y[:, :4]); n.index_add(0, j.int(), k, alpha=-3)
x.index_copy(0, i, y), x.index_fill(1, j - 2, 7), x.t().index_fill_(0, j, s); aten.one_hot(k, 5), aten.one_hot(j)
g.index_reduce(0, j, y, 'amax'), x.index_reduce(0, j, y, 'prod', include_self=False), n.index_reduce(0, j, n, 'mean')
x.scatter_reduce(0, k, y, 'sum', include_self=False), x.scatter_reduce(1, k[:2], y, 'mean', include_self=False)
n.scatter_reduce(0, k, n, 'amin', include_self=False), m.scatter_reduce(1, k, ~m, 'amax'), x.scatter_reduce(0, k, g, 'amin')
x.scatter(0, k, 2.0, reduce='multiply'), x.scatter(0, k, y, reduce='add'); x.t().put(i - 9, v[:4]), x.put(k, y, True)
x.masked_scatter(m, c), v.masked_scatter(m, c); x.masked_scatter_(m[0], y); x.masked_scatter(m & ~m, v[:0])
x.select_scatter(v, 0, -1), x.slice_scatter(y[:, :3], 1, None, None, 2), x.diagonal_scatter(v[:3], -1)
x.t().take(n), x.take_along_dim(n[:1], 1), x.take_along_dim(k); torch.nonzero_static(m, size=14)
x.repeat_interleave(2, 0), x.repeat_interleave(3), x.repeat_interleave(i, 0), torch.repeat_interleave(i.int()), v.repeat_interleave(i.sum())
torch.bucketize(g, v.sort()[0]), torch.bucketize(n, j, right=True, out_int32=True), torch.bucketize(0.3, v.sort()[0])
torch.searchsorted(x.sort()[0], y[:, :2]), torch.searchsorted(n, k, side='right', sorter=n.argsort()), torch.searchsorted(v[:0], x)
torch.isin(n, j), torch.isin(n, 2.0, invert=True), torch.isin(1, k), torch.isin(g, g); j.bincount(), j.bincount(v[:4], 9), j.bincount(i)
torch.histc(g, 5, -1, 1); torch.histogram(x, v.sort()[0], weight=y), torch.histogram(x, 4, range=[-1.0, 2.0], density=True)
aten.segment_reduce(x, 'mean', lengths=torch.tensor([1, 0, 3])), aten.segment_reduce(g, 'max', offsets=k.sort()[0], axis=1, initial=0.5)
torch.histogramdd(c[:, :, :2], [2, 3], [-1.0, 1.0, -2.0, 2.0], c[:, :, 3].abs(), True)
x.masked_select(m[0]), torch.where(m), torch.argwhere(k).t().view(-1), torch.where(s > 9), s.nonzero()
x.t()[m.t()], x.view(2, 2, 6)[:, m[:2]], x.view(2, 2, 3, 2)[m[:2, :2], j[:1] * 0]; x.t().index_put([m.t()], y.t()[m.t()], True)
aten._unique2(n, True, True, True), aten._unique2(n, False, False, True), aten._unique2(m, True, True), aten._unique(g)
aten.unique_dim(k[:2], 1), aten.unique_dim(k[:0], 0), aten._unique2(s, True, True, True)
aten.unique_consecutive(k, True, True), aten.unique_consecutive(k, False, True), aten.unique_consecutive(m[:1], False, False, 1), aten.unique_consecutive(j, False, False, 0)
aten.unique_dim(torch.cat([k, k], 1).repeat([2, 2]), 0, True, True, True)
"""

BINNED_BY_VALUES = (
    "torch.histc(x, 7), torch.histogram(x, 3), torch.histc(s, 4), torch.histc(x * 0 + 1e10, 4)"
)


@pytest.mark.parametrize("expression", split(PLANNED))
def test_runs_in_a_plan(expression):
    check_planned(expression)


@pytest.mark.parametrize("expression", split(BINNED_BY_VALUES))
def test_runs_without_a_plan(expression):
    check_values(expression)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("x.index_add(0, i + 1, y)", "index 4 is out of range"),
        ("x.index_copy(0, i, y[:3])", "cannot come from a source of shape"),
        ("x.index_fill(0, i - 5, 0)", "out of range"),
        ("x.scatter_reduce(0, k, y, 'median')", "one of sum, prod"),
        ("x.masked_scatter(m | ~m, v)", "more places than"),
        ("x.select_scatter(y, 0, 0)", r"expected \[6\]"),
        ("aten.one_hot(i, 3)", "index 3 is out of range"),
        ("x.take(i + 21)", "index 24 is out of range"),
        ("x.repeat_interleave(i - 1, 0)", "negative number"),
        ("x.repeat_interleave(i, 0, output_size=5)", "gives 6 elements"),
        ("(i - 1).bincount()", "not negative"),
        ("torch.histc(g)", "over the range"),
        ("torch.searchsorted(x, v)", "cannot look for"),
    ],
)
def test_rejects_what_pytorch_rejects(expression, cause):
    check_rejected(expression, cause)
