"""Small `.pt2` files that between them hold most of what the format can, for mutating."""

import functools

import torch
from torch import nn, randn
from torch.export import Dim

from support.exported.files import in_layout_of
from support.exported.models import Case, Output, Pair, export, module_of, written


def _stateful(self, x):
    self.calls.add_(1)
    with torch.autocast("cpu", enabled=False), torch.no_grad():
        first, second = self.linear(x).chunk(2, 1)
    chosen = x[x > self.scale[0]]
    pairs = x.reshape(2, -1) / x.shape[0]
    return {"output": Output(first * self.calls), "pair": [Pair(second, 1.5), pairs]}, chosen


def _looping(self, x):
    from torch._higher_order_ops import scan, while_loop

    y = torch.cond(x.sum() > 0, lambda x: x.sin() * x.shape[1], lambda x: x - 1, (x,))
    count, y = while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * 2), (torch.tensor(0), y))
    return count, scan(lambda total, row: (total + row, total * row), y[0].clone(), y)


@functools.cache
def specimens():
    """Each takes a 2 x 4 tensor."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = module_of(_stateful, linear=nn.Linear(4, 2), scale=randn(3, 2).t()[1])
        model.register_buffer("calls", torch.zeros(1))
        case = Case(model, [[randn(2, 4)]], [{0: Dim.AUTO}])
        plain = export(case)
        files = [written(plain), in_layout_of("2.8", plain, written(plain))]
        loops = Case(module_of(_looping), [[randn(2, 4)]], [{1: Dim("columns", max=9)}])
        files += [written(export(case, decomposed=True)), written(export(loops))]
    return files
