"""A trace gives eager PyTorch's answers at any size, or raises."""

import collections
import copy

import numpy as np
import pytest
import torch
from support.comparing import assert_same
from support.engines import no_fallback
from support.traces import check_calls, check_refused, trace
from support.values import RNG, floats, to_numpy, to_torch
from torch import nn
from torch.nn import functional as F

import relight

pytestmark = pytest.mark.filterwarnings("error::relight.TracerWarning")


@torch.library.custom_op("relight_tests::tail", mutates_args=())
def tail(x: torch.Tensor) -> torch.Tensor:
    return x[x.size(0) - 1] * 2


def assigning(x):
    y = x.new_zeros(x.size(0) + 1, 6)
    y[1:] = x
    y[0, ::2] = 2.5
    y[:, 1] = y[None, :, 0] * 2
    y[y > 1] = -1
    y[y < -1.5] = torch.tensor(7)
    y[[0, 1], ..., [2, 3]] += x[0, :2]
    x[..., -1] = 0
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.view(x.size(0) * 2, -1), x.reshape(x.shape[0], 2, 3).flatten(1), x.squeeze()),
        lambda x: (x[:4], x[1:], x[-1], x[:, None, ::2], x[..., x.size(0) % 6], x[True], x[()]),
        lambda x: (x[x > 0], x[x[:, 0] > 0, 1:], x[:, [1, 0]], x[x[:, 0].argmax()], x[[0], [2]]),
        lambda x: (x.size(0) // 2, x.numel() / 4, x.size(0) ** 0.5, x.size(0) > 2, x.stride(1)),
        lambda x: x / x.size(0) ** 2 + torch.arange(x.size(0))[:, None] - max(x.size(0), 3),
        lambda x: torch.ones(x.size(0), x.size(0), dtype=torch.bool).tril().to(x.dtype) @ x,
        lambda x: (x.t().contiguous().view(-1), x.expand(2, *x.shape), x.chunk(2, 1)[1]),
        lambda x: (x * x.max().item(), x.new_zeros((x > 0).nonzero().size(0))),
        lambda x: (torch.tensor([x.size(0), 2]), x + torch.tensor(1.0).add_(1), x.sort(0).values),
        lambda x: F.interpolate(x[None], size=x.size(0) * 2) + F.normalize(x).sum(),
        lambda x: x + torch.from_numpy(np.arange(6, dtype=np.float32)),
        lambda x: ((x > 0).masked_fill(x > 1, False) * True, torch.full([2], True), x.data * 2),
        lambda x: (torch.where(x > 0, True, x.size(0) > 2), x.narrow(1, torch.tensor(1), 2)),
        lambda x: (round(x.size(0) / 2), -x.size(0) % 4, F.one_hot(x.argmax(1))),
        lambda x: x * (torch.tensor(2) * x.size(0)).item() + torch.tensor(x.size(0)).item(),
        lambda x: (
            torch.tensor([[x[0, 1], 2], [x.size(0), x.argmax()]]),
            x.new_tensor([x.argmin()]),
        ),
        lambda x: (
            x.new_tensor([x.size(0), 1]),
            torch.as_tensor(x.shape),
            torch.as_tensor(x.numel() / 5),
        ),
        lambda x: (
            F.max_pool1d(x.t(), x.size(0)),
            F.avg_pool2d(x[None], x.shape),
            F.avg_pool2d(x[None], x.size(1) // 6),
        ),
        lambda x: (
            x.flatten().unfold(0, x.size(0), 2),
            x.triu(diagonal=x.size(0) - 1),
            F.layer_norm(x, [6], eps=1 / x.size(0)),
        ),
        lambda x: (
            x * np.sqrt(x.size(0)),
            divmod(x.size(0), 2),
            copy.deepcopy(x),
            bool(f"{x.sum():.2f}"),
        ),
        lambda x: (
            x.new_zeros(torch.div(x.size(0), 2, rounding_mode="trunc") + 1),
            torch.mul(x.size(0), 2.5),
        ),
        lambda x: x * torch.add(x.size(0) / 2, 1).item() + torch.ops.relight_tests.tail(x),
        assigning,
    ],
)
@pytest.mark.parametrize("rows", [1, 3])
def test_sizes_stay_free(function, rows):
    traced = trace(function, (floats(rows, 6),))
    check_calls(traced, function, *[(floats(n, 6),) for n in (1, 2, 3, 7)])


@pytest.mark.parametrize(
    ("function", "fitting", "other"),
    [
        (lambda x: x + 1 if x.size(0) > 2 else x, 9, 2),
        (lambda x: sum(x[i] for i in range(len(x))), 3, 4),
        (lambda x: torch.stack([row * 2 for row in x]), 3, 4),
        (lambda x: x * float(x[::2].numel()), 4, 5),
        (lambda x: x.flatten(x.size(0) % 2), 5, 4),
        (lambda x: x * np.log2(x.size(0)) + float(x.size(0) > 2), 3, 4),
        (lambda x: torch.FloatTensor([x.size(0) / 2]), 3, 4),
        (lambda x: x.sum(0, keepdim=x.size(0) > 2), 5, 2),
        (
            lambda x: F.scaled_dot_product_attention(
                *[x[None]] * 3, is_causal=x.size(0) < 3 and True
            ),
            4,
            2,
        ),
        (lambda x: x[torch.from_numpy(torch.arange(x.size(0)).numpy()[::-1].copy())], 3, 4),
    ],
)
def test_a_size_that_is_fixed_warns_and_is_checked(function, fitting, other):
    with pytest.warns(relight.TracerWarning, match="holds only while"):
        traced = trace(function, (floats(3, 6),))
    check_calls(traced, function, (floats(fitting, 6),))
    check_refused(traced, (floats(other, 6),), "does not fit the trace")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.sum() > 0 else x,
        lambda x: x + int(x.max().sign()),
        lambda x: x + 1 if torch.equal(x, x.abs()) else x,
        lambda x: x + 1 if x[x > 0].numel() else x,
    ],
)
def test_a_branch_on_data_warns_and_is_checked(function):
    with pytest.warns(relight.TracerWarning, match=r"test_tracing\.py:\d+"):
        traced = trace(function, (abs(floats(3)),))
    check_calls(traced, function, (abs(floats(5)),))
    check_refused(traced, (-abs(floats(3)),), r"test_tracing\.py:\d+")


def test_validation_is_checked_with_no_warning():
    def f(x):
        assert x.size(0) % 2 == 0
        torch._assert(x.size(0) < 9 and x.size(0) > 1, "too many")
        torch._assert(x.sum() < 100, "too large")
        if x.size(1) != 3:
            raise ValueError
        return x.squeeze(0).shape[0] * x

    traced = trace(f, (floats(2, 3),))
    check_calls(traced, f, (floats(4, 3),))
    check_refused(traced, (floats(3, 3),), "assert x.size")
    check_refused(traced, (floats(2, 4),), "if x.size")
    check_refused(traced, (floats(10, 3),), "too many")
    check_refused(traced, (floats(2, 3) + 100,), "too large")
    check_refused(traced, (floats(2, 3, 1),), "`x` has 2 dimensions")
    check_refused(traced, (floats(2, 3, dtype=float),), "`x` is of torch.float32")


def test_a_rank_that_squeeze_decides_is_checked_where_it_is_read():
    traced = trace(lambda x: x.squeeze().dim() * x, (floats(2, 3),))
    check_refused(traced, (floats(1, 3),), "has 2 dimensions")


Pair = collections.namedtuple("Pair", "first second")


def test_nested_arguments_and_results():
    def f(pair, items, table, scale, nothing):
        total = sum(items) * scale
        return {"a": [pair[0] + total, pair[1][0]]}, Pair(table["y"] - table["x"], None), "text"

    def args(n):
        return (
            (floats(n), (floats(2),)),
            [floats(n), floats(1)],
            {"x": floats(n), "y": floats(n)},
            2,
            None,
        )

    traced = trace(f, args(3))
    check_calls(traced, f, args(3), args(5))
    pair, items, table, *_ = args(3)
    assert traced(*args(3))[1].second is None
    check_refused(traced, (pair, items * 2, table, 2, None), "`items` has 2 items")
    check_refused(traced, (pair, items, {**table, "z": floats(3)}, 2, None), "has the keys")
    check_refused(traced, (pair, items, table, 3, None), "`scale` is 2")


def test_keyword_examples_take_the_order_of_the_parameters():
    def f(a, unused=None, b=None):
        return a - b

    a, b = floats(2), floats(2)
    traced = relight.trace(f, example_kwarg_inputs=to_torch({"b": b, "a": a}))
    assert_same((traced(a, b), traced(b=b, a=a)), (a - b, a - b))


def test_an_example_given_twice_is_two_arguments():
    x, a, b = torch.ones(2), floats(2), floats(2)
    assert_same(relight.trace(torch.sub, (x, x))(a, b), a - b)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("past", torch.zeros(0, 3))
        self.register_buffer("scale", torch.full([3], 2.0), persistent=False)
        self.last = torch.zeros(3)

    def forward(self, x):
        with torch.no_grad():
            self.calls += 1
        self.past = torch.cat([self.past, x])
        before, self.last = self.last, x[0].clone()
        return self.past.sum(0) * self.scale / self.past.size(0) + self.calls + before


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        shared = nn.Linear(3, 3)
        self.layers = nn.Sequential(shared, nn.BatchNorm1d(3), shared, nn.Linear(3, 3), Counter())
        self.layers[3].weight = shared.weight
        self.register_buffer("row", self.layers[1].running_mean[:2])
        self.register_forward_hook(lambda module, args, result: result + module.row.sum())

    def forward(self, x):
        return self.layers(x)

    def twice(self, x):
        return self.layers[0](self.layers[0](x))


def test_state_is_named_shared_and_updated_as_in_the_original():
    original = Tied()
    before = to_numpy(dict(original.state_dict()))
    traced = trace(original, (floats(4, 3),))
    assert_same(to_numpy(dict(original.state_dict())), before)
    assert_same(traced.state_dict(), before)
    state = traced.state_dict()
    assert np.shares_memory(state["layers.0.weight"], state["layers.3.weight"])
    assert getattr(traced.layers, "0") is getattr(traced.layers, "2")
    check_calls(traced, original, *[(floats(n, 3),) for n in (4, 2, 5)])
    assert_same(traced.state_dict(), to_numpy(dict(original.state_dict())), 4)


class Constrained(nn.Module):
    def __init__(self):
        super().__init__()
        self.masked, self.bounded = nn.Linear(3, 3), nn.Linear(3, 3)
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.masked.weight.data *= torch.ones(3, 3).tril()
        self.bounded.weight.data = self.bounded.weight.data.renorm(2, 0, 0.3)
        self.total.data = self.total + x.sum(0)
        exact = self.masked.bias.data
        self.masked.bias.data = exact.sign()
        y = self.masked(x)
        self.masked.bias.data = exact
        y.data = y.data[None].clamp(-1, 1)
        return self.bounded(y) + self.total


def test_assignments_to_data_are_recorded():
    original = Constrained()
    before = to_numpy(dict(original.state_dict()))
    traced = trace(original, (floats(4, 3),))
    assert_same(to_numpy(dict(original.state_dict())), before)
    check_calls(traced, original, *[(floats(n, 3),) for n in (4, 2, 5)])
    assert_same(traced.state_dict(), to_numpy(dict(original.state_dict())), 4)


def test_data_that_is_computed_by_a_bitwise_operator_is_assigned():
    def narrows(x):
        mask, count = x > -9, torch.ones_like(x, dtype=torch.int64)
        mask.data = mask.data & (x > 0)
        count.data = count << mask.long()
        return mask, count

    check_calls(trace(narrows, (floats(6),)), narrows, (floats(9),))


def test_ints_that_went_to_numpy_are_checked_exactly():
    with pytest.warns(relight.TracerWarning):
        traced = trace(lambda x: x - int(x.numpy()[0]), (np.array([1_000_000]),))
    assert traced(np.array([1_000_000])) == 0
    check_refused(traced, (np.array([1_000_001]),), "does not fit the trace")


class Packed(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.recurrent = kind(3, 2, batch_first=True, bidirectional=kind is nn.LSTM)

    def forward(self, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
        output, state = self.recurrent(packed)
        return nn.utils.rnn.pad_packed_sequence(output, True), state


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_packed_sequences_keep_their_batch_and_lengths_free(kind):
    original = Packed(kind).eval()
    calls = [(floats(len(each), 5, 3), np.array(each)) for each in ([2, 4], [5, 1, 3], [1])]
    check_calls(trace(original, calls[0]), original, *calls)


def test_an_operator_needs_no_shape_rule():
    def f(x):
        return torch.cov(x.t()).size(0), torch.linalg.lstsq(x, x * 2).solution

    check_calls(trace(f, (floats(5, 2),)), f, (floats(7, 3),))


class Forces(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(3, 4), nn.Tanh())

    def forward(self, x):
        with torch.enable_grad():
            x, unused = x.clone().requires_grad_(), torch.ones(2, requires_grad=True)
            with torch.no_grad():
                scale = x.abs().mean()
            energy = (self.energy(x).view(x.size(0) * 2, 2) * scale).mean()
            slope, none = torch.autograd.grad(
                energy, [x, unused], create_graph=True, allow_unused=True
            )
            (curvature,) = torch.autograd.grad(slope, x, torch.ones_like(slope))
        return slope.detach(), curvature * curvature.size(0), none


def test_gradients_are_taken_in_each_call():
    original = Forces()
    check_calls(trace(original, (floats(2, 3),)), original, (floats(1, 3),), (floats(5, 3),))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_quantized_layers():
    quantization = torch.ao.quantization
    layers = [nn.Conv1d(2, 2, 1), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(6, 4)]
    static = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub()).eval()
    static.qconfig = quantization.default_qconfig
    quantization.prepare(static, inplace=True)(torch.randn(8, 2, 3))
    dynamic = quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 2)))
    original = nn.Sequential(quantization.convert(static), dynamic)
    with pytest.warns(relight.TracerWarning, match="self.scale"):
        traced = trace(original, (floats(2, 2, 3),))
    check_calls(traced, original, (floats(5, 2, 3),))


class Propagating(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("edges", torch.randn(3, 3).tril().to_sparse())
        self.rows, self.dropout = self.edges.to_sparse_csr(), nn.Dropout(0)

    def forward(self, x):
        assert self.edges.is_sparse and self.rows.layout == torch.sparse_csr
        y = torch.sparse.mm(self.edges, self.dropout(x)) + self.rows @ x
        return y / self.edges.size(0) + self.edges.to_dense().sum()


def test_sparse_attributes():
    original = Propagating()
    check_calls(trace(original, (floats(3, 2),)).eval(), original, (floats(3, 5),))


def flattening_quantized(x):
    codes = F.interpolate(torch.quantize_per_tensor(x, 0.25, 60, torch.quint8)[None, None], None, 2)
    return codes.view(codes.size(2), -1).dequantize()


def measuring_sparse(x):
    entries = x.relu().to_sparse()
    again = torch.sparse_coo_tensor(entries.indices(), entries.values(), entries.shape).to_dense()
    assert again.sum() > 0
    return again * entries._nnz() + entries.size(0)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("original", [flattening_quantized, measuring_sparse])
def test_sizes_of_quantized_and_sparse_tensors_stay_free(original):
    check_calls(trace(original, (floats(4, 5),)), original, (floats(6, 3),), (floats(2, 9),))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_an_encoder_zeroes_padding_as_in_inference():
    layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    original = nn.TransformerEncoder(layer, 1, nn.Linear(4, 4)).eval()
    padding = np.arange(4) >= np.array([[3], [1], [4]])
    with pytest.warns(relight.TracerWarning, match="attn_mask"):
        traced = trace(original, (floats(2, 3, 4), None, padding[:2, :3].copy()))
    calls = [(floats(3, 4, 4), None, each.copy()) for each in (padding, padding[:, ::-1])]
    check_calls(traced, original, *calls)


def test_a_sparse_result_is_traced_and_checked():
    traced, x = trace(lambda x: x.to_sparse(), (floats(3, 2),)), torch.eye(4)
    torch.testing.assert_close(traced(x), x.to_sparse())


def test_methods():
    original, x = Tied().eval(), floats(5, 3)
    expected = to_numpy(original.twice(to_torch(x)))
    examples = {"forward": torch.ones(2, 3), "twice": (torch.ones(1, 3),)}
    traced = relight.trace_module(original, examples, engine="python")
    assert_same((traced.twice(x), trace(original.twice, (x[:1],))(x)), (expected, expected))
    check_calls(traced, original, (x,))


def test_the_check_finds_what_the_trace_does_otherwise():
    def f(x):
        return x if relight.is_tracing() else x + 1

    with pytest.raises(relight.CompileError, match="off by up to 1"):
        trace(f, (floats(2),))
    trace(f, (floats(2),), check_trace=False)
    trace(f, (floats(2),), check_tolerance=2)
    with pytest.warns(relight.TracerWarning, match="draws random numbers"):
        trace(nn.Dropout(), (floats(2),))
    with pytest.raises(ValueError, match="1 dimensions"):
        trace(torch.relu, (floats(2),), check_inputs=[(floats(2, 2),)])


def halved(x):
    return x.view(x.size(0) // 2, 2)


def unseen(x):
    with torch._C.DisableTorchFunction():
        return halved(x)


def test_what_cannot_be_seen_into_is_refused():
    with pytest.raises(relight.CompileError, match="backward"):
        trace(lambda x: x.requires_grad_().sin().sum().backward(), (floats(4),))
    with pytest.raises(relight.CompileError, match="Generator"):
        trace(lambda x: torch.rand(2, generator=torch.Generator()), (floats(4),))
    with pytest.raises(relight.CompileError, match=r"C\+\+ code"):
        trace(unseen, (floats(4),))
    with pytest.raises(relight.CompileError, match="changes a list"):
        trace(lambda xs: xs.pop(), ([floats(4)],))
    with pytest.raises(relight.CompileError, match="`object`"):
        trace(lambda x: (x, object()), (floats(4),))


def test_a_script_calls_a_trace():
    traced = trace(halved, (floats(4),))

    @relight.script
    def f(x: relight.Tensor, times: int):
        for _ in range(times):
            x = traced(x).sum(1)
        return x

    x = floats(12)
    assert_same(f(x, 2), x.reshape(3, 4).sum(1))


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 16), nn.Embedding(200, 16)
        self.layer = nn.TransformerEncoderLayer(16, 4, 24, batch_first=True)
        self.recurrent = nn.GRU(16, 8, batch_first=True)

    def forward(self, tokens):
        x = self.words(tokens) + self.places.weight[: tokens.size(1)]
        x, _ = self.recurrent(self.layer(x))
        batch, length, _ = x.shape
        return x.reshape(batch * length, -1), x[:, -1]


def test_one_native_plan_serves_every_length():
    original, plans = Encoder().eval(), set()
    traced = relight.trace(original, torch.zeros(1, 3, dtype=torch.long), engine="native")
    for number, length in enumerate((21, 26, 37, 19, 53)):
        tokens = RNG.integers(0, 50, (length % 4 + 5, length))
        with no_fallback():
            assert_same(traced(tokens), to_numpy(original(to_torch(tokens))), 4)
        plans |= {traced.forward._dispatcher.family.plans_made} if number else set()
    assert len(plans) == 1
