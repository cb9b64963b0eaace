"""`cond`, `while_loop`, `scan` and `map` stay branches and loops in a trace.

Each function has a plain Python form, which gives the expected values.
"""

import numpy as np
import pytest
import torch
from support.traces import check_calls, check_refused, trace
from support.values import floats
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan

import relight

pytestmark = pytest.mark.filterwarnings("error::relight.TracerWarning")


def cond(test, then, otherwise, operands=()):
    if torch.compiler.is_exporting():
        return torch.cond(test, then, otherwise, operands)
    return then(*operands) if test else otherwise(*operands)


def while_loop(test, body, carried):
    if torch.compiler.is_exporting():
        return torch.while_loop(test, body, carried)
    while test(*carried):
        carried = body(*carried)
    return carried


def on_data(x):
    y, rows = x * 2, x.size(0) + 1
    z, n, _ = cond(
        x.sum() > 0,
        lambda v: (v[1:] + y[0] * (rows * 2), v.size(0), None),
        lambda v: (v - torch.tensor(1.0), 7, None),
        (x,),
    )
    return z * z.size(0) + n + rows * 2


def on_a_size(x):
    return cond(x.size(0) > 2, lambda: {"a": x.sin()}, lambda: {"a": x.repeat(2, 1)})


def halving(x):
    count, y = while_loop(lambda n, v: v.abs().sum() > 1, lambda n, v: (n + 1, v / 2), (0, x))
    return y, torch.zeros(count)


def nested(x):
    def step(i, total):
        with torch.no_grad():
            row = x[i] * 2
        return i + 1, cond(row.sum() > 0, lambda: torch.cat([total, row]), lambda: -total)

    with torch.no_grad():
        return while_loop(lambda i, _: i < x.size(0), step, (torch.tensor(0), x[0]))


def writing(x):
    trips, y = torch.tensor(0), x.clone()
    while_loop(lambda v: v.sum() > 1, lambda v: (v / (trips.add_(1).item() + 1),), (x.abs(),))
    cond(x.sum() > 0, lambda: y.add_(1).sum(), lambda: y.mul_(3).sum())
    return y * trips.item()


def never_ending_where_not_entered(x):
    def shrink():
        return while_loop(lambda v: v.abs() > 1, lambda v: (v + 1,), (x.sum(),))[0]

    return cond(x.sum() < 0, shrink, x.sum)


@pytest.mark.parametrize(
    "function", [on_data, on_a_size, halving, nested, writing, never_ending_where_not_entered]
)
def test_every_way_is_kept(function):
    x = abs(floats(3, 2)) + 1
    calls = [(each,) for each in (x, -x, floats(2, 2) / 100, floats(6, 2) * 9)]
    check_calls(trace(function, calls[0]), function, *calls)


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.small, self.large = nn.Linear(2, 2), nn.Linear(2, 2)

    def forward(self, x):
        return torch.cond(x.sum() > 0, self.large, self.small, (x,))


def test_branches_use_the_modules_weights():
    original, x = Gated(), abs(floats(3, 2))
    traced = trace(original, (x,))
    check_calls(
        traced, lambda v: (original.large if v.sum() > 0 else original.small)(v), (x,), (-x,)
    )
    traced.small.weight = np.zeros((2, 2), np.float32)
    assert (traced(-x) == traced.small.bias).all()


def test_scan_and_map_take_any_length():
    def f(x):
        total, sums = scan(lambda c, row: (c + row, c + row), torch.zeros(2), x, reverse=True)
        return total, sums, map_rows(lambda row, y: row * y, x, total)

    def expected(x):
        return x.sum(0), x.flip(0).cumsum(0).flip(0), x * x.sum(0)

    check_calls(trace(f, (floats(3, 2),)), expected, (floats(1, 2),), (floats(5, 2),))


def test_vmap_takes_any_length():
    def f(x):
        outer = torch.vmap(torch.vmap(torch.dot, (None, 0)), (0, None), out_dims=1)
        return outer(x, x[1:]), torch.vmap(lambda column, k: {"y": column * k}, 1)(x, k=2)

    check_calls(trace(f, (floats(3, 2),)), f, (floats(2, 3),), (floats(5, 2),))


def test_a_branch_that_raises_on_the_example_is_left_out():
    def f(x):
        return cond(x.size(0) > 4, lambda: x[4], lambda: x[0])

    with pytest.warns(relight.TracerWarning, match="IndexError"):
        traced = trace(f, (floats(3),))
    check_calls(traced, f, (floats(2),))
    check_refused(traced, (floats(5),), "is left out")
    check_calls(trace(f, (floats(5),)), f, (floats(2),), (floats(6),))


def test_what_one_record_cannot_stand_for_is_refused():
    x, seen = torch.ones(2), []
    with pytest.raises(relight.CompileError, match=r"branches differ: 1-d .* and 0-d"):
        relight.trace(lambda x: cond(x[0] > 0, x.neg, x.sum), x)
    with pytest.raises(relight.CompileError, match="changes `seen`"):
        relight.trace(lambda x: cond(x[0] > 0, lambda: seen.append(x) or x, x.neg), x)
    with pytest.raises(relight.CompileError, match="not every trip"):
        relight.trace(
            lambda x: while_loop(lambda n: n < 3, lambda n: (n + len(x[:n]) + 1,), (0,)), x
        )
    assert seen == []
    assert torch.cond.__code__.co_name == "cond"
