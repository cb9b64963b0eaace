"""Views, diagonals and rearrangements against PyTorch, under both engines."""

import numpy as np
import pytest
import torch
from support.comparing import assert_same
from support.engines import ENGINES, load
from support.expressions import check_planned, check_rejected, check_values, split
from support.values import floats

import relight

PLANNED = """
x.tril(), c.triu(2), m.triu(-1), n.t().tril(9), g.tril(-1); x.t().triu_(1); torch.tril_indices(3, 5, 1), torch.triu_indices(4, 2, -9)
c.diagonal(1, 2, 0), x.diagonal(-2), x.diagonal(7); x.diagonal().mul_(2); x.diag(1), v.diag(-2), x.diagflat(), x.trace(), n.int().trace()
torch.diag_embed(c, -1, 2, 0); x.t()[:, :2].contiguous().fill_diagonal_(3, True), c[:, :2, :2].fill_diagonal_(1); torch.block_diag(x, v, s, n)
c.movedim(0, -1), c.moveaxis([0, 1], [2, 0]), c.swapaxes(0, 2), c.mT, c.mH, x.H, x.t().ravel(); torch.atleast_3d([s, v, x]), torch.atleast_2d(v)
x.tensor_split(4, 1), x.tensor_split([1, -1, 2]), x.hsplit(3), x.vsplit([1]), c.dsplit(2); x.tensor_split(j)
torch.dstack([x, y]), torch.column_stack([j, x]), torch.row_stack([v, x]); x.rot90(), c.rot90(-1, [2, 0]), x.rot90(2), x.fliplr(), v.flipud()
torch.meshgrid([v, s, v[:2]]), torch.meshgrid([v, v[:2]], indexing='xy'); torch.cartesian_prod([i, j]); torch.combinations(v, 3), torch.combinations(j, 2, True)
x.as_strided([3, 3], [2, 1]) * 2; (x + 1)[1:].as_strided([2, 2], [1, 7]).add_(1); x[1].as_strided([2, 2], [1, 2]).zero_()
z = x + 1 then w = z[0] then z.t_().unsqueeze_(0).transpose_(0, 2).squeeze_() then w.zero_() then z, z.size()
z = x * 2 then z.resize_([2, 3]), (x + 1).resize_as_(v); z = v + 1 then z.set_(x).add_(1), z
z = torch.t_copy(x) then z.zero_() then z, torch.split_copy(x, 3), torch.expand_copy(v, [2, 6]), torch.squeeze_copy(c[:1], 0), torch.fill(x, 2)
x.narrow(1, i[0], 2), x.is_same_size(y), n.is_signed(), m.is_signed(), x.element_size(), x.get_device(), torch._shape_as_tensor(c), torch._dim_arange(x, 1)
torch._chunk_cat([x, c[0, :3]], 0, 3)
torch.arange(0.5, 4.2, 1.9, dtype=torch.int64), torch.arange(0.5, 4.2, 1.9, dtype=torch.int32), torch.arange(-2.5, 3.5, dtype=torch.int64), torch.arange(2.5, dtype=torch.int64)
torch.range(1, 4), torch.range(0, 1, 0.3), torch.linspace(-4.3, 90, 13, dtype=torch.int32), torch.logspace(i[0], 9, 5, 2.0, dtype=torch.int64)
"""
UNPLANNED = """
torch.empty_strided([2, 3], [1, 4]).stride(), torch.empty_permuted([2, 3, 4], [1, 2, 0]).stride(), torch.linspace(s, v[0], 5)
x[2].as_strided([2, 3], [9, 2], 1), x[2].as_strided([2, 3], [9, 1]), x[2].storage_offset(); torch.as_strided_scatter(x[1:], y[:2, :2], [2, 2], [1, 6], 3)
aten.view_copy(x, torch.int32), aten.view_copy(x[1:], torch.uint8), aten.view_copy(x[:, 2:].abs(), torch.int64)
z = x + 1 then z[1].resize_([2, 6]), z.resize_([0]).resize_([40])[:24], torch.zeros(0).resize_([2, 6]).copy_(v); x.is_set_to(x[:]), x.is_set_to(x[1:]), x.is_set_to(y)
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
        ("x.as_strided([5, 6], [6, 1])", "outside a storage of 24 elements"),
        ("x.as_strided([2], [1], 23)", "outside a storage"),
        ("x.as_strided([2], [-1], 5)", "cannot have shape"),
        ("aten.view_copy(x.t(), torch.int64)", "must be contiguous"),
    ],
)
def test_rejects_what_pytorch_rejects(expression, cause):
    check_rejected(expression, cause)


@pytest.mark.parametrize("expression", split(UNPLANNED))
def test_runs_without_a_plan(expression):
    check_values(expression)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_view_by_dtype_shares_its_bits(engine):
    def clear_signs(x: torch.Tensor) -> torch.Tensor:
        return x.view(torch.int32).bitwise_and_(0x7FFFFFFF).view(-1).view(12)

    x = floats(3, 4)
    expected = np.abs(x)
    result = relight.script(clear_signs, engine=engine)(x)
    assert_same((x, result), (expected, expected.view(np.int32).ravel()))


@pytest.mark.parametrize("engine", ENGINES)
def test_growing_a_tensor_that_may_have_views_is_refused(engine):
    with pytest.raises(relight.Error, match="does not support growing"):
        load("def f(x):\n  return (x + 1).resize_([9])", engine)(floats(3))


class Reshaper(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.arange(4.0).view(2, 2))

    def forward(self, x):
        return x * self.weight, self.weight.dim()

    @torch.jit.export
    def turn(self):
        self.weight.transpose_(-1, -2).unsqueeze_(0)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_plan_follows_a_weight_whose_shape_changes(engine):
    theirs, x = Reshaper(), floats(2, 2)
    ours = load(theirs, engine)
    for _ in range(4):
        product, rank = theirs(torch.from_numpy(x))
        assert_same(ours(x), (product.numpy(), rank))
        theirs.turn()
        ours.turn()


@pytest.mark.parametrize("engine", ENGINES)
def test_an_argument_whose_shape_changes_is_still_written(engine):
    x = floats(3, 3)[::-1]
    expected = x + 1
    result = load("def f(x):\n  return x.t_().add_(1)", engine)(x)
    assert_same((result, x), (expected.T, expected))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_source_returns_an_argument_in_its_new_shape(engine, kind):
    def widen(x: torch.Tensor) -> torch.Tensor:
        return x.unsqueeze_(0)

    assert relight.script(widen, engine=engine)(kind([1.0, 2.0])).shape == (1, 2)


def test_freezing_keeps_sizes_read_before_and_after_a_change_apart():
    class Widener(torch.nn.Module):
        def forward(self, x):
            y = x + 1
            before = y.size()
            y.unsqueeze_(0)
            return before, y.size(), y.dim()

    assert relight.freeze(load(Widener().eval()))(floats(3)) == ([3], [1, 3], 2)


@pytest.mark.parametrize("engine", ENGINES)
def test_as_strided_scatter_has_a_gradient_by_its_source_alone(engine):
    source = "def f(x, y):\n  return torch.as_strided_scatter(x, y, [2], [2], 1).square().sum()"
    module, args = load(source, engine), (np.arange(1.0, 5), np.array([5.0, 6]))
    assert_same(relight.grad(module, 1)(*args), np.array([10.0, 12]))
    with pytest.raises(NotImplementedError, match="as_strided_scatter"):
        relight.grad(module, 0)(*args)
