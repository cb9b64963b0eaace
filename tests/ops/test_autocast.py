"""Autocast gives PyTorch's dtypes: TorchScript's in an archive, and eager PyTorch's in source."""

import contextlib
import io
import warnings

import pytest
import torch
import torch.nn.functional as F
from support.engines import ENGINES, load, saved
from torch import nn
from torch.utils._pytree import tree_leaves

import relight
from relight.ops.registry.table import overloads
from relight.passes.autocast_policies import EAGER


def sample(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def assert_alike(actual, expected):
    """The same dtypes, and values within a few roundings of bfloat16."""
    actual, expected = tree_leaves(actual), tree_leaves(expected)
    assert [getattr(each, "dtype", each) for each in actual] == [
        getattr(each, "dtype", each) for each in expected
    ]
    for mine, theirs in zip(actual, expected):
        if torch.is_tensor(theirs):
            allowed = 4 * torch.finfo(torch.bfloat16).eps * max(1.0, theirs.abs().max().item())
            torch.testing.assert_close(mine, theirs, rtol=0, atol=allowed)


def reloaded(compiled):
    return torch.jit.load(io.BytesIO(compiled.save_to_buffer()))


@pytest.fixture(autouse=True)
def quietly_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        # PyTorch says that its older spellings are deprecated, and that there is no CUDA.
        warnings.filterwarnings("ignore", ".*(autocast|CUDA)")
        yield


class Precise(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        with torch.autocast("cpu", enabled=False):
            kept = self.layer(x.float())
        return kept, self.layer(x)


class Blocks(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm, self.precise = (
            nn.Linear(4, 4),
            nn.LayerNorm(4),
            Precise(),
        )
        self.convolution = nn.Conv1d(2, 2, 1, bias=False)

    def forward(self, x):
        with torch.autocast("cpu"):
            y = self.layer(x)
            mixed = y + y, y * 2, y.exp(), y.sum(), y.prod(), y.softmax(0), self.norm(y)
            others = torch.cat([x, y]), F.mse_loss(y, y * 2), self.convolution(x), self.precise(y)
            doubles = x.double() @ x.double().T
            with torch.autocast("cuda", enabled=False):
                inside = x @ x.T
        with torch.cpu.amp.autocast(dtype=torch.float16):
            half = x.T @ x
        with torch.cuda.amp.autocast():
            on_cuda = x @ x.T
        return y, mixed, others, doubles, inside, half, on_cuda, self.layer(x)


@pytest.mark.parametrize("kind", ["scripted", "traced", "frozen"])
def test_an_archive_has_the_dtypes_that_torchscript_gives(kind):
    model, x = Blocks().eval(), sample(2, 4)
    script = torch.jit.trace(model, x) if kind == "traced" else torch.jit.script(model)
    archive = saved(torch.jit.freeze(script) if kind == "frozen" else script)
    expected = torch.jit.load(io.BytesIO(archive))(x)
    for engine in ENGINES:
        assert_alike(load(archive, engine)(x), expected)
    frozen = relight.freeze(load(archive, "python"))
    for form in (frozen, reloaded(frozen), relight.to_torch(load(archive))):
        assert_alike(form(x), expected)


def test_source_has_the_dtypes_of_eager_pytorch_in_every_form():
    model, x = Blocks().eval(), sample(2, 4)
    for compiled in (relight.script(model, engine="native"), relight.trace(model, (x,))):
        forms = relight.freeze(compiled), reloaded(compiled), relight.to_torch(compiled)
        for form in (compiled, *forms, load(compiled.save_to_buffer(), "python")):
            assert_alike(form(x), model(x))


def product(x):
    return x @ x.T


@torch.autocast("cpu", torch.float16)
def decorated(x):
    with torch.amp.autocast(device_type="cpu"):
        return product(x), torch.get_autocast_dtype("cpu") == torch.float16


HELD = torch.autocast("cpu")


def spellings(x, flag: bool, device: str):
    with torch.autocast(device, enabled=flag):
        chosen = product(x), torch.is_autocast_enabled("cpu"), torch.is_autocast_enabled()
        with torch.autocast(x.device.type, enabled=False):
            off = product(x), torch.is_autocast_enabled("cpu")
        mapped = list(map(product, [x, x]))
        forked = torch.jit.wait(torch.jit.fork(product, x))
    with torch.autocast("cpu") if flag else contextlib.nullcontext():
        either = product(x)
    with torch.autocast("cpu", torch.float32):
        unsupported = product(x)
    with torch.no_grad(), HELD:
        for _ in range(2):
            if flag:
                return chosen, off, mapped, forked, either, unsupported, decorated(x), product(x)
    return chosen, off, mapped, forked, either, unsupported, decorated(x), product(x)


@pytest.mark.parametrize("engine", ENGINES)
def test_each_way_to_write_a_block(engine):
    script, x = relight.script(spellings, engine=engine), sample(2, 4)
    for args in [(x, True, "cpu"), (x, False, "cpu"), (x, True, "cuda")]:
        assert_alike(script(*args), spellings(*args))
    assert_alike(relight.script(decorated, engine=engine)(x), decorated(x))


def test_a_plan_follows_a_flag_that_changes():
    def f(x, flag: bool):
        with torch.autocast("cpu", enabled=flag):
            return product(x)

    script, x = relight.script(f, engine="native"), sample(2, 4)
    for flag in (True, False, True, False):
        assert_alike(script(x, flag), f(x, flag))


def composites(x):
    with torch.autocast("cpu"):
        low, rows = x.bfloat16(), x[None]
        return (
            (torch.einsum("ij,kj->ik", x, x), torch.einsum("i,j->ij", x[0], x[0])),
            (torch.tensordot(x, x, 1), torch.tensordot(x, x, 2), torch.inner(x, x)),
            (torch.inner(x[0], x[0]), x[0] @ x[0], torch.dot(x[0], x[0]), torch.mv(x, x[0])),
            (torch.linalg.multi_dot([x, x, x]), torch.chain_matmul(x, x, x), torch.cov(x)),
            (torch.matrix_power(x, 1), torch.matrix_power(x, 2), x.half() @ x),
            (F.pad(low, (1, 1), "reflect"), F.pad(low, (1, 1), "replicate"), F.pad(low, (1, 1))),
            (F.cross_entropy(low, x.argmax(1)), F.nll_loss(low, x.argmax(1)), torch.fft.rfft(low)),
            (F.scaled_dot_product_attention(rows, rows, rows, x), torch.stack([low, x])),
            (low.index_copy(0, torch.tensor([1]), x[:1]), torch.mm(x, x, out=x.clone())),
        )


def test_operators_that_pytorch_builds_from_others():
    x = sample(4, 4)
    assert_alike(relight.script(composites, engine="python")(x), composites(x))


class Under(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        with torch.autocast("cpu"):
            return self.layer(x)


@pytest.mark.parametrize(
    "make",
    [
        *(lambda kind=kind: kind(4, 4) for kind in (nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell)),
        lambda: nn.ConvTranspose1d(2, 2, 2),
        lambda: nn.TransformerEncoderLayer(4, 2, 8),
    ],
)
def test_layers(make):
    model, x = Under(make()).eval(), sample(2, 4)
    assert_alike(relight.script(model, engine="python")(x), model(x))


def test_every_operator_that_pytorch_casts_has_a_rule():
    registered = torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCPU")
    names = {name for each in registered if overloads(name := each.partition(".")[0])}
    # `cat` and `stack` promote anyway, and only a retired overload of `_convolution` is cast.
    assert names - EAGER.rules.keys() == {"aten::cat", "aten::stack", "aten::_convolution"}


@pytest.mark.parametrize("engine", ENGINES)
def test_a_call_from_inside_the_callers_own_block(engine):
    model, x = Precise().eval(), sample(2, 4)
    archive = saved(model)
    pairs = [
        (relight.script(model, engine=engine), model),
        (relight.freeze(relight.script(model, engine=engine)), model),
        (relight.script(product, engine=engine), product),
        (load(archive, engine), torch.jit.load(io.BytesIO(archive))),
    ]
    for mine, theirs in pairs:
        for dtype in (None, None, torch.bfloat16, torch.float16, None):
            with (
                torch.autocast("cpu", dtype, dtype is not None),
                torch.jit.optimized_execution(False),
            ):
                assert_alike(mine(x), theirs(x))


class DecoratedMethod(Precise):
    @torch.autocast("cpu")
    def forward(self, x):
        return self.layer(x)


def test_a_decorated_method():
    model, x = DecoratedMethod().eval(), sample(2, 4)
    script = relight.script(model, engine="python")
    for form in (script, reloaded(script)):
        assert_alike(form(x), model(x))


def test_a_trace_keeps_the_block_that_it_was_made_in():
    model, x = Precise().eval(), sample(2, 4)
    with torch.autocast("cpu"):
        traced, expected = relight.trace(model, (x,)), model(x)
    assert_alike(traced(x), expected)


def test_a_trace_of_norms_whose_parameters_stay_in_float32():
    norms = nn.GroupNorm(1, 2), nn.BatchNorm1d(2), nn.InstanceNorm1d(2, affine=True)
    model, x = Under(nn.Sequential(nn.Linear(4, 4), *norms)).eval(), sample(1, 2, 4)
    assert_alike(relight.trace(model, (x,))(x), model(x))


def test_gradients_pass_through_the_casts():
    def f(x):
        x = x.clone().requires_grad_()
        with torch.autocast("cpu"):
            y = product(x).sum()
        return torch.autograd.grad([y], [x])[0]

    with torch.enable_grad():
        assert_alike(relight.script(f)(sample(2, 4)), f(sample(2, 4)))


@relight.ignore
def in_python(x):
    return product(x)


def recursive(x, depth: int):
    return recursive(x @ x, depth - 1) if depth else x


def yielding(x):
    with torch.autocast("cpu"):
        yield x


def out_of_reach(x, case: int):
    with torch.autocast("cpu", enabled=case < 2):
        y = recursive(x, 2) if case % 2 else in_python(x)
    return next(yielding(y)) if case == 4 else y


def test_what_the_casts_cannot_reach_is_refused():
    script, x = relight.script(out_of_reach), sample(2, 2)
    for case, cause in {0: "ignored function", 1: "recursive call", 4: "`yield`"}.items():
        with pytest.raises(relight.Error, match=cause):
            script(x, case)
    for case in (2, 3):
        assert_alike(script(x, case), out_of_reach(x, case))
