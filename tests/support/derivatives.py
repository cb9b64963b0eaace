"""Holds first and second derivatives to PyTorch's, and lists the expressions to try."""

import copy
import io

import numpy as np
import torch

from support.comparing import assert_same, largest_magnitude
from support.engines import ENGINES, load, saved
from support.values import RNG, to_numpy, to_torch

# The sine makes every gradient depend on the inputs, so that PyTorch has a second one to give.
PROGRAM = """
def f(x: Tensor, y: Tensor):
    x, y = x.requires_grad_(), y.requires_grad_()
    {body}
    ramp = torch.arange(out.numel(), dtype=out.dtype).reshape(out.shape) * 0.3
    loss = torch.sin(out + ramp).sum() + (x * x).sum() + (y * y).sum()
    first = torch.autograd.grad([loss], [x, y], create_graph=True)
    dx, dy = first[0], first[1]
    assert dx is not None and dy is not None
    return out, first, torch.autograd.grad([{again}], [x, y])
"""


def check_derivatives(body, x, y, engines=ENGINES, second=True):
    *lines, last = body.split("; ")
    again = "(dx * dx).sum() + dy.cos().sum()" if second else "x.sum() + y.sum()"
    archive = saved(PROGRAM.format(body="\n    ".join([*lines, f"out = {last}"]), again=again))
    with torch.jit.optimized_execution(False):
        expected = to_numpy(torch.jit.load(io.BytesIO(archive))(*to_torch((x, y))))
    for engine in engines:
        module = load(archive, engine)
        if engine == "native":
            assert module.explain(x, y).steps
        assert_same(module(*copy.deepcopy((x, y))), expected, largest_magnitude(expected))


def fractions(*shape):
    return RNG.uniform(0.1, 0.9, shape)


UNARY = "neg abs floor ceil trunc round sqrt exp expm1 log log1p log2 log10 sigmoid erf"
ANGLES = "sin cos tan asin acos atan sinh cosh tanh asinh atanh"
POINTWISE = [
    *(f"torch.stack([x.{'(), x.'.join(names.split())}()])" for names in (UNARY, ANGLES)),
    "torch.stack([x + y, x - y, x * y, x / y, 2 / x, x / 3, 1 - x, (x + 1).acosh()])",
    "torch.stack([x ** y, x ** 2.5, 1.5 ** x, x ** 0, x ** -2, x.rsqrt()])",
    "torch.stack([x % y, torch.fmod(-x, y), torch.div(x, y, rounding_mode='floor'), x % 0.3])",
    "torch.stack([torch.atan2(x, y), torch.max(x, y), torch.min(x, y)])",
    "torch.where(x > y, x, y * 2) + x.masked_fill(x > 0.5, 2.0) + torch.lerp(x, y, x)",
    "z = torch.complex(x, y).tan() / torch.polar(y, x); z[1] = (z[0] + 1).sqrt(); z.angle()",
]
REDUCING = [
    "x.cumprod(1) + x.logcumsumexp(0) + x.scatter_reduce(1, torch.tensor([[2, 1, 1, 0]]), y[None], 'prod')",
    "x.sum(0) * y + x.mean() + x.prod(0) * x.prod() + x.cumsum(1) + x.cumsum(0)",
    "x.amax(1, True) * y + x.min() + x.max(0)[0] + x.sort(1)[0] + x.topk(2, 0)[0].sum(0)",
    "x.var(0) + x.std() * y + x.norm(2) + x.norm(3.0, 0) + x.norm(0.5) + x.norm(float('inf'))",
    "x.softmax(1) * y + (x * y).log_softmax(0) + torch.layer_norm(x, [4], y, y)",
    "torch.cat([x, y[None], torch.ones_like(x), x * 2]).flip([0]).roll(1, 1).repeat([1, 2])",
    "x.index_select(1, torch.tensor([3, 3, 0])) + y[torch.tensor([1, 1, 2])]",
    "x.scatter(0, torch.tensor([[2, 0, 1, 0]]), y[None] * 2)",
    "x.scatter_add(1, torch.tensor([[2, 2, 1, 0]]), y[None]) * x",
    "x.scatter_reduce(1, torch.tensor([[2, 2, 1, 0]]), y[None], 'amax', include_self=False) * x",
    "x.index_put([torch.tensor([0, 0])], y, True) * x.index_put([torch.tensor([1])], y)",
    "torch.embedding(x, torch.tensor([1, 2, 1, 0]), 1) * y",
    "x @ x.t() + (x @ y)[None] + aten.linear(x, x, y[:3]) + (x[:, :, None] @ y[None]).sum([1, 2])",
    "(x.expand(2, 1, 3, 4) @ (x * y).t().expand(5, 4, 3)) + torch.einsum('ij,kj,j->ik', [x, x, y])",
]
VIEWS = [
    "x.t()[1:, ::2] * y[1:, None]",
    "x.t().reshape(6, 2)[::2].sum(1) + x.view(2, 6).t()[3:, 1] + x[1, 2]",
    "x.expand(2, 3, 4).transpose(0, 2)[1:3] * y[:2] + y.expand(3, 4)[:, 1:3]",
    "x.flatten().unfold(0, 5, 2).unfold(1, 3, 1) * y.unfold(0, 3, 1)[1]",
    "x.unfold(1, 2, 2) * x.diagonal().sum() + y.chunk(2)[1] + x.split([1, 2])[0][0, :2]",
    "z = (x * y).t().exp(); z.t()[1] + z.t().flatten()[:4] + z[:0].sum()",
    "aten.pad(x[None], [2, 3], 'reflect') + aten.pad(y[None], [4, 1], 'replicate')",
    "x * x.detach() + y.data * y",
]
WRITES = [
    "z = x * 2; z.mul_(y); z.add_(z); z.sigmoid_(); z",
    "z = x * 2; z[1] = y; z[:, 2] *= y[:3]; z[0, 0] = 5.0; z",
    "z = x * y; row = z[1]; z.t()[1:3].mul_(3); row * z",
    "z = x * y; old = z[1] + 1; z[1].zero_(); old * z",
    "z = torch.zeros_like(x); column = z[:, 1]; z[1] = y * y; z[2] += x[0]; z * column[:, None]",
    "z = torch.ones_like(x); apart = z.detach(); z.copy_(x * y); apart * x + z",
    "z = x.clone(); z.detach()[0].add_(1); z * y",
    "z = x.clone(); z.copy_(y); z.view(-1)[::5].fill_(x[0, 1]); z",
    "z = (x * y).t(); z[1:3, 1:].exp_(); z",
    "z = x.clone(); z[x > 0.5] = y[0]; z.index_add_(0, torch.tensor([1, 1, 0]), x); z.relu_(); z",
]


SMOOTH = POINTWISE + REDUCING + VIEWS + WRITES


AWKWARD = [
    "x.relu() + x.abs() + aten.leaky_relu(x) + aten.hardtanh(x, 0, 3) + aten.relu6(x * 2)",
    "x.clamp(0, 3) + x.clamp_min(-3) + x.clamp(max=0) + x.clamp(3, 0)",
    "x.clamp(y, y + 3) + x.clamp(min=y) + x.clamp(max=y) + x.clamp(y + 1, y)",
    "torch.maximum(x, y) + torch.minimum(x, y * 2)",
    "x.amax(1) + x.amin(1) + x.max() + x.max(1)[0] + x.norm(float('inf'), 1)",
    "x.scatter_reduce(0, torch.tensor([[0, 1, 2, 3]] * 2), y.expand(2, 4), 'amin')",
    "x.prod(1) * 1e-3 + y.prod()",
    "aten.softplus(x * 10) + aten.elu(x * 10, 2.0) + torch.selu(x * 10) + torch.celu(x, 0.125)",
    "aten.log_sigmoid(x * 10) + aten.silu(x) + aten.gelu(x) + (x * 10).sigmoid() + x.tanh()",
    "aten.hardswish(x) + torch.threshold(x, 0, 1)",
    "(x * 10).softmax(1) + x.masked_fill(x > 50, float('-inf')).softmax(1)",
]
# PyTorch's second derivatives of these are NaN, missing, or at odds with its first ones.
AWKWARD_ONCE = [
    "x.norm(2, 1) + x.norm(1, 1) + x.norm(3, 1) + x.norm(0.5, 1) + x.std(1)",
    "aten.mish(x * 10) + aten.hardsigmoid(x) + torch.prelu(x, y[:1])",
    "x.abs() ** y.abs() * 1e-6 + torch.atan2(x, y)",
]


def check_at_awkward_points(body, engines):
    x = np.array([[0.0, 0, 0, 0], [3, -3, 3, 0], [100, -100, 1, 1], [2, 0, 0, -1]])
    check_derivatives(body, x, np.array([0.0, -3, 1, 2]), engines, second=body in AWKWARD)


LAYERS = [
    ("torch.conv1d(x, y, y[:, 0, 0], 2, 4)", (2, 3, 7), (4, 3, 3)),
    ("torch.conv2d(x, y, None, [2, 3], [1, 0], [2, 1], 2)", (2, 4, 7, 9), (6, 2, 3, 2)),
    ("torch.conv3d(x, y, None, 1, 1)", (1, 2, 3, 3, 2), (2, 2, 2, 1, 3)),
    ("torch.conv_transpose2d(x, y, None, 2, 1, 1)", (1, 2, 3, 3), (2, 3, 3, 2)),
    ("torch.max_pool2d(x.round(), 2, 1) + aten.avg_pool2d(x * y, 2, 1)", (1, 2, 4, 4), (4,)),
    ("torch.max_pool2d(x, 3, 2, 1) * y", (1, 2, 5, 5), (3,)),
    ("torch.batch_norm(x, y, y, None, None, True, 0.1, 1e-5, False)", (3, 2, 2), (2,)),
    ("torch.group_norm(x, 2, y, y)", (2, 4, 3), (4,)),
    ("torch.lstm_cell(x, [x, x], y, y * 2)[0]", (2, 2), (8, 2)),
    ("aten.scaled_dot_product_attention(x, y, y, None, 0.0, True)", (2, 3, 4), (2, 3, 4)),
    ("aten.cross_entropy_loss(x * y, torch.tensor([2, 0]))", (2, 3), (3,)),
]
