"""Tensor operators against PyTorch, under both engines. `make test-slow` goes much wider."""

import io
import itertools

import numpy as np
import pytest
import torch
from support.against_torch import check, check_twice, torch_call
from support.archives.records import rewritten
from support.comparing import assert_same
from support.engines import ENGINES, load, saved
from support.expressions import split
from support.values import floats
from support.wide_expressions import as_function
from torch import nn

import relight

EXPRESSIONS = """
x.cumsum(1)
x + y * 2 - v / 3; torch.add(x, y, alpha=2); 1 - x; torch.rsub(n, 2, 3); n / 2; n * 1.5; x * d; u + 200; u * s
n // 4; n % 4; torch.fmod(n, 4); torch.div(n, 4, rounding_mode='trunc'); u // 7; x % 0.75; torch.fmod(x, y)
x ** 2; n ** 3; x.abs() ** 0.5; x.abs() ** -2; x.abs() ** y; 2 ** x; -n; n.abs(); x.sign(); n.sign()
x.exp(); x.expm1(); x.abs().log(); x.abs().log1p(); x.tanh(); x.sigmoid(); x.erf(); d.exp(); d.tanh(); d.sigmoid()
x.sin() + x.cos(); torch.atan2(x, y); x.abs().rsqrt(); n.reciprocal(); (x * 4).floor(); (x * 4).round(); x.log()
x < y; n >= 2; u > 100; x == x; m & (x > 0); m | ~m; m ^ m; n & 6; torch.logical_not(n); m + m; m * x
torch.maximum(x, y); torch.min(n, u); x.clamp(-0.5, 0.5); x.clamp(min=y); n.clamp_min(0); x.log().clamp(0, 1)
torch.where(m, x, v); torch.where(m, 1, 2.5); x.masked_fill(m, -1); x.lerp(y, 0.7); x.addcmul(y, v, value=2)
x.log().isnan(); (x / 0).isinf(); n.isfinite(); (x.log() / m).nan_to_num(); (x * 9).long(); n.float(); x.to(torch.bool); n.byte()
torch.relu(x); aten.elu(x, 0.5); torch.selu(x); torch.celu(x, 2.0); aten.leaky_relu(x, 0.1); aten.softplus(x * 30, 2)
aten.silu(x); aten.mish(x); aten.gelu(x); aten.gelu(x, approximate='tanh'); aten.hardtanh(x); aten.hardswish(x * 3)
aten.log_sigmoid(x); aten.glu(x); torch.prelu(x, v); torch.threshold(x, 0.1, 5); torch.dropout(x, 0.5, False)
x.softmax(1); x.softmax(0); c.log_softmax(1); x.sum(); c.sum([0, 2], True); x.t().sum(1); m.sum(0); x.mean(-1); x.prod(1)
x.max(); n.amin([0]); x.max(1); x.log().max(1); n.min(0, True); x.argmin(); n.argmax(1); m.any(1); m.all(); u.max()
torch.norm(x, 2, [1], True); torch.norm(x, 1); aten.linalg_vector_norm(x, float('inf'), [0]); x.var(1); x.std(); torch.std_mean(x, [0], False)
aten.mse_loss(x, y); aten.mse_loss(x, y, 0); aten.l1_loss(x, y, 2); x[:0].sum(0); x[:, :0].mean(1); x[:0] + 1
x.view(4, -1); x.t().reshape(-1); c.flatten(1); c.permute(2, 0, 1).contiguous(); x.unflatten(1, [4, 5]); x[None, :, 3]
x[1:, ::3]; x[-1]; x.narrow(1, -4, 2); x.unfold(1, 4, 3) * 2; v.expand(2, 20) + 0; x.chunk(3, 1); x.split([5, 15], 1); x.unbind()
x.t().relu().t().view(-1); c.transpose(0, 2).clone().is_contiguous(); x.size(), x.dim(), x.numel(), len(x); c[:, :1].squeeze()
torch.cat([x, n, d]); torch.cat([torch.zeros(0), x], 1); torch.stack([x, y], 2); torch.hstack([v, s]); x.flip([0, 1]); x.roll(3, 1); v.repeat(2, 3)
aten.pad(c, [2, 3], 'reflect'); aten.pad(c, [2, -3, 1, 0], 'constant', 1.5); aten.pad(c, [1, 2], 'replicate'); aten.pad(c, [3, 1], 'circular')
x[i]; x[i - 3, i]; c[:, i]; c[i % 2, :, i]; x.index_select(1, i); torch.embedding(w, n.abs()); x.gather(1, n.abs()); x.index_put([m], s)
torch.zeros(3, 5).scatter(1, i[:, None], 1); x.scatter_add(1, n.abs(), y); x.index_put([i % 2], v, True)
x @ w; v @ w; x @ v; c @ c.transpose(1, 2); d @ d.t(); aten.linear(c, c[0], v[:4]); torch.addmm(v[:5], x, w, beta=0.5); x[:, :0] @ w[:0]
torch.conv1d(c, w.view(5, 4, 5), v[:5], [2], [3]); torch.conv1d(c[0], x.view(6, 2, 5), None, [1], [0], [2], 2); torch.conv2d(c[None], x.view(5, 2, 2, 3), None, [1], 'same')
torch.layer_norm(x, [20], v, v); torch.group_norm(c, 2, v[:4], v[4:8]); torch.batch_norm(x, v, v, v, v.abs(), False, 0.1, 1e-5, False)
torch.zeros_like(x.t()) + torch.ones(3); x.new_full([2], 3); torch.full([2], 3); torch.arange(1, 9, 3); torch.arange(0, 1, 0.3); torch.eye(2, 3)
torch.tensor([[1, 2]]) + torch.tensor(0.5); torch.tensor(torch.jit.annotate(List[int], [])); x.type_as(d); n[0, :3].long() + int(i[0]); s.item(); float(s) * x
torch.linspace(-1, 2, 7); torch.linspace(0.1, 1e3, 90, dtype=torch.float64); torch.linspace(3, 9, 1); torch.linspace(0, 1, 0); torch.logspace(-2.1, 30, 41); torch.logspace(1, 3, 1, 2.0)
torch.equal(x, y); torch.equal(n, n.double()); torch.equal(x, v); torch.equal(x.log(), x.log()); torch.equal(x[:0], y[:0]); torch.equal(s, s)
x.index_put([m[:, 0]], s); x.index_put([m], i[:1]); aten.index_put(x, [None, m[0]], s); x.index_put([s > 0], s); aten.copy(x, i[:, None]); aten.zero(x)
aten.index_put(x, [None, i], s).view(-1); x.t().index_put([i], s).t().view(-1); x.t().index_put([m.t().contiguous()], s).t().view(-1)
x.is_mps, x.is_xpu, x.is_xla, x.is_vulkan, x.is_sparse_csr, x.is_inference(), torch.cudnn_is_acceptable(x); x.to_dense() + x.to_dense(torch.float64)
aten._is_all_true(m), aten._is_any_true(m); aten._reshape_from_tensor(x, torch.tensor([6, -1])); aten._list_to_tensor([3, 4])
aten._tensor_to_list(torch.tensor([3, 4], dtype=torch.int32)); aten._pack_sequence(x, i, None, i); aten.adaptive_avg_pool2d(c[None, None], [1, 1]); aten.adaptive_avg_pool2d(x, [1, 1])
x.add_(y); x.t().mul_(2); x[1].copy_(v); x[:, 2:5].fill_(7); x.relu_().zero_(); x.clamp_(0, 1); n.pow_(2); x.scatter_(0, i[None], y); x.index_put_([i], y)
x // y; n // (n * n + 1); n ** n.abs(); x[m]; x.nonzero(); x.half() * 2 + y.half(); x.half().softmax(1)
x.sort(); n.sort(0, True); m.sort(stable=True); s.sort(); x.half().sort(stable=True); x.log().sort(stable=True, descending=True)
n.argsort(stable=True, descending=True); u.argsort(0); x.t().sort(0)[0].t().view(-1); x.topk(3); d.topk(2, 0, False); n.topk(5)[0]; s.topk(1); x.log().topk(15)[0]
"""
NEEDS_NUMPY = "n @ n.t()"


@pytest.mark.parametrize("expression", split(EXPRESSIONS))
def test_runs_natively(expression):
    check_twice(*as_function(expression))


@pytest.mark.parametrize("expression", split(NEEDS_NUMPY))
def test_runs_with_the_help_of_numpy(expression):
    source, make_args = as_function(expression)
    check_twice(source, make_args, native=False)
    assert not load(source).explain(*make_args()).is_native


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("x + w", r"shapes \[3, 20\] and \[20, 5\] do not broadcast"),
        ("x @ x", r"\[3, 20\] and \[3, 20\] cannot be multiplied"),
        ("aten.linear(d, x)", "`input` is float64 but `weight` is float32"),
        ("aten.linear(x, w)", "its last dimension must be 5"),
        ("torch.conv1d(c, c[:, :2])", "has 4 channels, expected 2"),
        ("torch.conv1d(c[:, :, :3], c)", "smaller than the kernel"),
        ("x.view(7)", "invalid for a tensor of 60 elements"),
        ("x.t().view(-1)", "has to be contiguous"),
        ("x[3]", "index 3 is out of range"),
        ("x.size(2)", "dimension 2 is out of range"),
        ("x[i + 1]", "index 3 is out of range"),
        ("torch.embedding(w, i - 1)", "index -1 is out of range"),
        ("torch.cat([x, w])", "must match except in dimension 0"),
        ("n.add_(0.5)", "float32 result cannot be written in place"),
        ("v.add_(x)", r"shape \[3, 20\] cannot be written in place"),
        ("v.expand(2, 20).add_(1)", "expanded tensor"),
        ("n // (n * 0)", "division by zero"),
        ("x.topk(21)", "cannot take 21 elements"),
        ("m.topk(1)", "does not take bool"),
        ("s.stride(0)", "dimension"),
        ("x.index_put([m[0]], s)", "does not fit"),
        ("x.index_put([i], i[0])", "same dtype"),
        ("torch.linspace(0, 1, -1)", r"cannot have shape \[-1\]"),
        ("n.mean()", "needs a floating dtype"),
        ("m - m", "bool tensors cannot be subtracted"),
        ("bool(x)", "ambiguous"),
        ("x[:0].max()", "no extreme"),
        ("aten.pad(c, [9, 0], 'reflect')", "too wide"),
        ("aten.reflection_pad2d(c, [1, 1])", "needs 4 widths"),
        ("aten.replication_pad1d(c, [1, 1, 1, 1])", "needs 2 widths"),
        ("u.clone().fill_(300)", "without overflow"),
    ],
)
def test_fails_where_pytorch_fails(expression, cause):
    source, make_args = as_function(expression)
    archive = saved(source)
    with pytest.raises(RuntimeError):
        torch_call(torch.jit.load(io.BytesIO(archive)), make_args())
    for engine in ENGINES:
        with pytest.raises(relight.ExecutionError, match=cause):
            load(archive, engine)(*make_args())


def test_empty_tensors_sort():
    check_twice(*as_function("x[:, :0].sort(), x[:0].sort(), x.topk(0)"), native=False)


def test_strides_of_what_a_plan_returns():
    class Strides(nn.Module):
        def derive(self, x):
            return [x.t(), x * 2, x.t() + 1, x[:, ::2], x.t().clone(), x.t().sort()[1], x[0, 0]]

        def forward(self, x):
            return [each.stride() for each in self.derive(x[:2, :3])], x[:1].stride(-1)

    check(Strides(), *[(floats(4, width),) for width in (3, 5, 8, 5)], native=False)


def test_relative_positions_are_shifted_by_strides_in_a_batch_of_one():
    class Attention(nn.Module):
        def scores(self, x):
            return x.transpose(0, 1) * 2

        def forward(self, x):
            x = self.scores(x)
            batch, heads, time, _ = x.shape
            strides = [x.stride(0), x.stride(1), x.stride(2) - x.stride(3), x.stride(3)]
            return x.as_strided([batch, heads, time, time], strides, x.stride(3) * (time - 1)) + 0

    shapes = [(2, 1, 3, 5), (1, 1, 4, 7), (2, 1, 1, 1), (2, 3, 2, 3)]
    check(Attention(), *[(floats(*shape),) for shape in shapes], native=False)


def test_profiler_marks_do_nothing():
    def marked(x):
        with torch.autograd.profiler.record_function("step"):
            handle = torch.ops.profiler._record_function_enter("old")
            x = x + 1
            torch.ops.profiler._record_function_exit(handle)
        return x

    check_twice(marked, lambda: (floats(3),))


def test_a_block_that_switches_autocast_off():
    def exact(x):
        with torch.autocast("cpu", enabled=False):
            return x @ x

    check_twice(exact, lambda: (floats(3, 3),))


def test_initialisers_write_to_a_leaf():
    def initialised(x):
        torch.manual_seed(3)
        leaves = [x.clone().requires_grad_() for _ in range(5)]
        nn.init.constant_(leaves[0], 2.0)
        nn.init.zeros_(leaves[1])
        nn.init.uniform_(leaves[2], -1.0, 3.0)
        nn.init.normal_(leaves[3], 1.0, 2.0)
        nn.functional.embedding(torch.tensor([1]), leaves[4], max_norm=0.1)
        return [leaf.detach() for leaf in leaves]

    check(initialised, (floats(3, 4),), native=False)


def test_cuda_is_served_by_the_cpu():
    x = floats(3)
    assert_same(load("def f(x):\n  return x.cuda() + 1")(x), x + 1)


@pytest.mark.parametrize("name", ["linspace", "logspace"])
@pytest.mark.parametrize("version", [7, 8, 9])
def test_the_number_of_steps_was_once_optional(name, version):
    changes = {
        **dict.fromkeys(["version", ".data/version"], lambda _: b"%d\n" % version),
        "code/__torch__.py": lambda code: code.replace(b", 77", b", None"),
    }
    archive = rewritten(saved(f"def f():\n  return torch.{name}(0, 2, 77)"), changes)
    if version < {"linspace": 8, "logspace": 9}[name]:
        assert_same(load(archive)(), getattr(torch, name)(0, 2, 100).numpy())
    else:
        with pytest.raises(relight.Error, match="`steps` must be `int`"):
            load(archive)()


def test_promotion():
    names = ["bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"]
    calls = [
        (np.ones(2, a), np.ones(shape, b))
        for a, b, shape in itertools.product(names, names, [(), (2,)])
    ]
    source = "def f(a, b):\n  return a * b, a / b, b * 2, b * 2.5, torch.where(a > 0, a, b), torch.cat([a, b.view(-1)])"
    check(source, *calls, engines=["python"])


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.LSTM(5, 7), (4, 2, 5)),
        (nn.LSTM(5, 7, 2, batch_first=True, bidirectional=True), (2, 3, 5)),
        (nn.LSTM(5, 7, 2, bias=False, proj_size=3), (3, 5)),
        (nn.GRU(5, 7, 2, dropout=0.5), (4, 1, 5)),
        (nn.RNN(5, 7, nonlinearity="relu", bidirectional=True), (4, 2, 5)),
        (nn.LSTMCell(5, 7), (2, 5)),
        (nn.GRUCell(5, 7), (5,)),
    ],
    ids=str,
)
def test_recurrent_layers(layer, shape):
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return self.layer(x)

    check_twice(Wrapper().eval(), lambda: (floats(*shape),))


def test_batch_norm_in_training_updates_its_statistics():
    theirs = torch.jit.script(nn.BatchNorm1d(4))
    modules = [load(theirs, engine) for engine in ENGINES]
    for _ in range(4):
        x = floats(5, 4, 3)
        expected = torch_call(theirs, (x,))[0]
        for module in modules:
            assert_same(module(x), expected)
            assert_same(module.state_dict(), {k: v.numpy() for k, v in theirs.state_dict().items()})


@pytest.mark.parametrize("engine", ENGINES)
def test_dropout_in_training_draws_anew_on_every_call(engine):
    module, ones = load(nn.Dropout(0.25), engine), np.ones(4000, np.float32)
    first, second = module(ones), module(ones)
    assert set(np.unique(first)) == {0, np.float32(4 / 3)}
    # Ten standard deviations.
    assert abs((first == 0).mean() - 0.25) < 0.07
    assert not np.array_equal(first, second)


def test_bfloat16_rounds_once():
    import ml_dtypes

    x, archive = floats(4, 6), saved("def f(x):\n  return (x.t() * 3).softmax(0).t()[:, ::2]")
    expected = (
        (torch.from_numpy(x).bfloat16() * 3).float().softmax(1).bfloat16()[:, ::2].float().numpy()
    )
    actual = load(archive)(x.astype(ml_dtypes.bfloat16))
    assert actual.dtype == ml_dtypes.bfloat16
    np.testing.assert_array_equal(actual.astype(np.float32), expected)


def largest_or_default(x: torch.Tensor):
    try:
        return int(x.max())
    except RuntimeError:
        return -1


def test_the_largest_of_no_elements_is_a_runtime_error():
    x = torch.zeros(0)
    assert relight.script(largest_or_default)(x) == largest_or_default(x) == -1
