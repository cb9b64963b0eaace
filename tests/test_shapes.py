"""Views, diagonals and rearrangements against PyTorch, under both engines."""

import pytest
from expressions import check_planned, check_rejected, split

PLANNED = """
x.tril(), c.triu(2), m.triu(-1), n.t().tril(9), g.tril(-1); x.t().triu_(1); torch.tril_indices(3, 5, 1), torch.triu_indices(4, 2, -9)
c.diagonal(1, 2, 0), x.diagonal(-2), x.diagonal(7); x.diagonal().mul_(2); x.diag(1), v.diag(-2), x.diagflat(), x.trace(), n.int().trace()
torch.diag_embed(c, -1, 2, 0); x.t()[:, :2].contiguous().fill_diagonal_(3, True), c[:, :2, :2].fill_diagonal_(1); torch.block_diag(x, v, s, n)
c.movedim(0, -1), c.moveaxis([0, 1], [2, 0]), c.swapaxes(0, 2), c.mT, c.mH, x.H, x.t().ravel(); torch.atleast_3d([s, v, x]), torch.atleast_2d(v)
x.tensor_split(4, 1), x.tensor_split([1, -1, 2]), x.hsplit(3), x.vsplit([1]), c.dsplit(2); x.tensor_split(j)
torch.dstack([x, y]), torch.column_stack([j, x]), torch.row_stack([v, x]); x.rot90(), c.rot90(-1, [2, 0]), x.rot90(2), x.fliplr(), v.flipud()
torch.meshgrid([v, s, v[:2]]), torch.meshgrid([v, v[:2]], indexing='xy'); torch.cartesian_prod([i, j]); torch.combinations(v, 3), torch.combinations(j, 2, True)
"""


@pytest.mark.parametrize("expression", split(PLANNED))
def test_runs_in_a_plan(expression):
    check_planned(expression)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("v.tril()", "at least 2 dimensions"),
        ("x.diagonal(0, 1, -1)", "appears twice"),
        ("c.fill_diagonal_(0)", "a matrix or a cube"),
        ("x.hsplit(4)", "6 is not divisible into 4"),
        ("v.mT", "only matrices"),
        ("torch.meshgrid([v, j])", "same dtype"),
    ],
)
def test_rejects_what_pytorch_rejects(expression, cause):
    check_rejected(expression, cause)
