"""Products, their epilogues and chains, at every edge and in the shapes of each kind of processor."""

import numpy as np
import pytest
import torch
from support.against_torch import check, check_twice, torch_call
from support.comparing import assert_same
from support.engines import load, saved
from support.values import RNG, floats
from torch import nn
from torch.nn import functional

from relight.native.llvm import target
from relight.native.regions import plan
from relight.native.regions.planning import schedule, winograd

# Bytes of a vector, and registers. LLVM splits or joins vectors, so any of them runs anywhere.
SHAPES = {"avx2": (32, 16), "avx512": (64, 32), "neon": (16, 32)}


@pytest.fixture(params=SHAPES)
def every_processor(request, monkeypatch):
    width, registers = SHAPES[request.param]
    chosen = target.host()._replace(vector_bytes=width, vector_registers=registers)
    monkeypatch.setattr(plan, "host", lambda: chosen)


def normalised(channels):
    layer = nn.BatchNorm2d(channels).eval()
    for values in (layer.weight.data, layer.bias.data, layer.running_mean):
        values.normal_()
    layer.running_var.uniform_(0.5, 2)
    return layer


def steps(script, *args):
    return [step.partition("  (")[0] for step in load(script).explain(*args).steps]


def check_native(script, *calls, **options):
    check(script, *calls, engines=["native"], **options)


class Residual(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        return functional.relu(x + self.layers(x))


@pytest.mark.usefixtures("every_processor")
@pytest.mark.parametrize("columns", [3, 20, 33, 100, 200])
def test_rows_and_columns_of_every_remainder(columns):
    network = nn.Sequential(nn.Linear(12, columns), nn.GELU())
    check_native(network, *[(floats(rows, 12),) for rows in (1, 2, 4, 5, 7, 9, 11, 17)])


@pytest.mark.usefixtures("every_processor")
@pytest.mark.parametrize("columns", [5, 37, 70])
def test_an_operand_that_changes_is_read_where_it_lies(columns):
    source = "def f(a, b, c):\n  return (a @ b) * c + c[:, :1]"
    check_native(source, (floats(2, 9, 6), floats(2, 6, columns), floats(9, columns)))


@pytest.mark.usefixtures("every_processor")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "dilation"), [(7, 3, 1, 1), (40, 3, 2, 1), (19, 5, 1, 2)]
)
def test_depthwise_convolution(channels, kernel, stride, dilation, dtype):
    convolution = nn.Conv2d(channels, channels, kernel, stride, 2, dilation, channels)
    network = nn.Sequential(convolution, normalised(channels), nn.ReLU6())
    x = floats(2, channels, 9, 11, dtype=dtype)
    network.to(getattr(torch, dtype.__name__))
    check_native(network, (x,), scale=4)
    assert "depthwise" in " ".join(steps(network, x))


@pytest.mark.usefixtures("every_processor")
@pytest.mark.parametrize(("batch", "height", "width"), [(1, 8, 8), (2, 7, 5), (1, 1, 33)])
def test_winograd_over_odd_and_even_images(batch, height, width):
    network = Residual(nn.Conv2d(35, 35, 3, padding=1), normalised(35))
    x = floats(batch, height, width, 35).transpose(0, 3, 1, 2)
    check_native(network, (x,), scale=4)
    assert ("Winograd" in " ".join(steps(network, x))) == (height > 1)


@pytest.mark.parametrize(("depth", "stride"), [(3, 1), (2, 1), (1, 2), (3, 2)])
def test_winograd_over_volumes(depth, stride):
    layer = nn.Conv3d(24, 35, (depth, 3, 3), (stride, 1, 1), (depth // 2, 1, 1))
    module = load(layer)
    for shape in (2, 24, 5, 7, 6), (1, 24, 4, 9, 7), (3, 24, 2, 4, 5):
        x = floats(*shape)
        assert_same(module(x), torch_call(layer, (x,))[0], scale=4)
    assert ("Winograd" in str(module.explain(x))) == (depth == 1 or stride == 1)


def test_winograd_goes_to_the_most_tiles_where_memory_allows_one_layer(monkeypatch):
    monkeypatch.setattr(winograd, "_SPARE_BYTES", 9 * 32 * 32 * 4)
    network = nn.Sequential(nn.Conv2d(32, 32, 3), nn.Conv2d(32, 32, 3, padding=3))
    found = [step for step in steps(network, floats(1, 32, 14, 14)) if "input transform" in step]
    assert found == ["Winograd's input transform over float32[1, 16, 16]"]


@pytest.mark.parametrize("special", [np.inf, np.nan, 3e38])
@pytest.mark.parametrize(("kind", "planes"), [(nn.Conv2d, ()), (nn.Conv3d, (5,))])
def test_winograd_changes_no_special_value(special, kind, planes):
    layer, x = kind(32, 32, 3), floats(1, 32, *planes, 12, 12)
    module = load(layer)
    assert "Winograd" in str(module.explain(x))
    module(x)
    x[0, 3, ..., 5, 5:7] = special
    actual, expected = module(x), torch_call(layer, (x,))[0]
    is_huge = np.abs(expected) > 1e30
    assert_same(actual[~is_huge], expected[~is_huge])
    np.testing.assert_allclose(actual[is_huge], expected[is_huge], 1e-3)


def test_a_block_of_a_network_needs_no_step_between_its_convolutions():
    layers = nn.Conv2d(8, 12, 1), normalised(12), nn.ReLU(), nn.Conv2d(12, 8, 3, padding=1)
    network = Residual(*layers, normalised(8))
    x = floats(2, 6, 7, 8).transpose(0, 3, 1, 2)
    check(network, (x,), scale=4)
    assert [step for step in steps(network, x) if not step.startswith("copy")] == [
        "convolution float32 84 x 8 x 12, maximum",
        "convolution float32 84 x 108 x 8, add, maximum",
    ]


class Scaled(nn.Module):
    def __init__(self, scale, is_shared):
        super().__init__()
        self.linear, self.scale, self.is_shared = nn.Linear(5, 6), scale, is_shared

    def forward(self, x):
        y = self.linear(x)
        return (2 - y * self.scale) * 3 - 1 + (y if self.is_shared else x[:, :1])


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize(
    "scale", [floats(6), floats(6, 1), floats(6, 6), np.float32([0, 1, np.inf, np.nan, 1e35, -2])]
)
def test_only_what_may_be_folded_is(scale, is_shared):
    check_twice(Scaled(torch.from_numpy(scale), is_shared), lambda: (floats(6, 5),), scale=4)


def test_whole_weights_give_exact_sums():
    layer = nn.Conv2d(32, 32, 3, padding=1, bias=False)
    layer.weight.data.random_(0, 128)
    x = RNG.integers(0, 256, (1, 32, 12, 12)).astype(np.float32)
    actual = load(layer)(x)
    np.testing.assert_array_equal(actual, torch_call(layer.double(), (x.astype(float),))[0])


def test_a_shift_that_rounds_is_not_folded():
    class Rounded(nn.Linear):
        def forward(self, x):
            return functional.linear(x, self.weight) + 12582912.0 - 12582912.0

    check(Rounded(5, 6), (floats(4, 5) * 9,))


def test_a_grouped_convolution_folds_each_group():
    network = nn.Sequential(nn.Conv2d(6, 9, 3, groups=3), normalised(9))
    check(network, (floats(2, 6, 20, 22),), (floats(1, 6, 3, 3),), scale=4)


def test_a_product_may_replace_part_of_its_own_operand():
    source = "def f(x, w):\n  y = x + 1\n  y[:40] = y[:40] @ w\n  return y"
    check_twice(source, lambda: (floats(50, 48), floats(48, 48)), scale=20)


ATTENTION = """def f(q, k, v, mask):
  scores = (q @ k.transpose(2, 3)) / 4 + mask
  return (scores.softmax(3) @ v).transpose(1, 2).contiguous()"""
CHAINS = {
    "softmax": ("def f(x):\n  return x.softmax(1)", [(1001, 130)]),
    "layer norm": (
        "def f(x, w):\n  return torch.layer_norm(x + 1, [257], w, w)",
        [(3, 333, 257), (257,)],
    ),
    "kept middle": ("def f(x):\n  y = x.exp()\n  return y, y / y.sum(1, True)", [(1001, 130)]),
    "attention": (ATTENTION, [*[(2, 3, 131, 16)] * 3, (2, 1, 1, 131)]),
    "network": (nn.Sequential(nn.Linear(9, 70), nn.ReLU(), nn.Linear(70, 5)), [(5003, 9)]),
    "Winograd": (Residual(nn.Conv2d(24, 24, 3, padding=1)), [(1, 24, 81, 83)]),
    "Winograd in a volume": (Residual(nn.Conv3d(24, 24, 3, padding=1)), [(1, 24, 7, 13, 15)]),
}


@pytest.mark.parametrize("name", CHAINS)
def test_steps_that_work_by_rows_are_one(name):
    script, shapes = CHAINS[name]
    archive, args = saved(script), tuple(floats(*shape) for shape in shapes)
    check_native(archive, args, scale=4)
    assert sum(step.startswith("by blocks") for step in steps(archive, *args)) == 1


class Heads(nn.Module):
    def forward(self, x):
        q, k, v = x.transpose(2, 3).unbind(0)
        return nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


def test_attention_over_interleaved_heads_never_holds_all_its_scores():
    archive, x = saved(Heads()), floats(3, 1, 515, 3, 32)
    check_native(archive, (x,), scale=4)
    assert [step.count("matmul") for step in steps(archive, x) if "matmul" in step] == [2]


@pytest.mark.parametrize(
    "result",
    [
        "y / y.sum(0, True)",
        "y / y.sum(1, True).flip(0)",
        "y.sum(1, True)[1:] * y[:-1]",
        "y.sum(1) * y",
        "y.t() @ y",
        "(y @ y).softmax(1)",
        "y.view(2, -1).softmax(1)",
        "y.view(-1, 2).sum(1).view(-1, 300).softmax(1), y",
    ],
)
def test_steps_that_mix_rows_wait_for_each_other(result):
    x = RNG.uniform(0, 0.1, (600, 600)).astype(np.float32)
    check_native(f"def f(x):\n  y = x.tanh()\n  return {result}", (x,))


def test_resampling_keeps_channels_last():
    network = nn.Sequential(nn.Conv2d(3, 20, 1), nn.Upsample(scale_factor=2), nn.Conv2d(20, 1, 1))
    x = floats(2, 3, 5, 6)
    check(network, (x,))
    assert sum(step.startswith("copy") for step in steps(network, x)) <= 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint8])
@pytest.mark.parametrize("width", [1, 3, 21])
def test_gather_scatter_and_scans_are_native(width, dtype):
    source = """def f(x, index):
  rows = x[index]
  spread = index.unsqueeze(1).expand_as(rows)
  results = [x.index_add(0, index, rows), x.cumsum(0), x.t().cumprod(1)]
  for how in ["amax", "amin", "prod"]:
    results.append(x.scatter_reduce(0, spread, rows.flip(0), how))
  return results"""
    check_twice(
        source, lambda: (RNG.uniform(0, 3, (5, width)).astype(dtype), RNG.integers(0, 5, 7))
    )


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(4099, 67)

    def forward(self, tokens):
        rows = self.words(tokens)
        return rows, nn.functional.linear(rows, self.words.weight)


def test_a_tied_embedding_is_looked_up_in_its_panels(monkeypatch):
    found, look_up = [], schedule.gather_from_panels
    monkeypatch.setattr(
        schedule, "gather_from_panels", lambda *args: found.append(look_up(*args)) or found[-1]
    )
    network, tokens = Tied(), np.array([[0, 15, 16, 777], [4080, 4095, 4096, 4098]])
    check_native(network, (tokens,), scale=20)
    assert found
    assert all(found)
    module = load(network)
    module(tokens)
    with pytest.raises(IndexError):
        module(tokens + 1)


class TiedAndScattered(Tied):
    def forward(self, tokens, places):
        totals = torch.zeros(3, 67).scatter_add(0, places, self.words(tokens))
        return nn.functional.linear(totals, self.words.weight)


def test_a_scatter_of_tied_rows_is_not_taken_for_their_gather():
    places = RNG.integers(0, 3, (4, 67))
    check_native(TiedAndScattered(), (np.array([0, 15, 4096, 4098]), places), scale=20)


def test_a_scatter_in_place_stays_behind_the_chain_that_makes_its_base():
    source = """
def f(x, y, places):
    values = y * 3
    shifted = x - x.amax(1, keepdim=True)
    total = shifted.sum(1, keepdim=True)
    base = shifted / total
    return base.scatter(1, places, values), shifted * total"""
    check_native(source, (floats(512, 512), floats(512, 1), RNG.integers(0, 512, (512, 1))))
