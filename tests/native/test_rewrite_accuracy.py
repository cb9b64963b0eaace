"""What the planner rewrites stays as accurate as the program, whatever the inputs and weights."""

import numpy as np
import pytest
import torch
from support.against_torch import check
from support.engines import load, no_fallback, saved
from support.values import RNG, floats
from torch import nn
from torch.nn import functional


def assert_rounds_like_a_direct_sum(layer, actual, x):
    """A direct sum of `n` terms may be off by `n` roundings of the sum of their magnitudes."""
    x, weight = torch.from_numpy(x).double(), layer.weight.detach().double()
    exact = functional.conv2d(x, weight, padding=layer.padding).numpy()
    magnitude = functional.conv2d(x.abs(), weight.abs(), padding=layer.padding).numpy()
    assert (np.abs(actual - exact) <= 100 * np.finfo(actual.dtype).eps * magnitude).all()


def causal(weight):
    weight[:, :, 2] = 0
    weight[:, :, 1, 2] = 0


def masked_in_one_channel(weight):
    weight[:, 3, 1:] = 0


def masked_in_one_filter_and_channel(weight):
    weight[20, 3, 1:] = 0


def tiny_beside_large(weight):
    weight[:, :, 2] *= 1e-6


def opposite_channels(weight):
    """A value in both cancels in Winograd's products, but its rounding does not."""
    weight[:, 3, 2] = 0
    weight[:, 4] = -weight[:, 3]


def pruned(weight):
    weight *= torch.rand_like(weight) > 0.1


def dense(weight):
    pass


MASKS = [causal, masked_in_one_channel, masked_in_one_filter_and_channel, tiny_beside_large]
MASKS += [opposite_channels, pruned, dense]
PLACES = [np.s_[:, :, 5:], np.s_[:, 3, 5:], np.s_[:, 3:5, 4:], np.s_[1, 3, 3, 4], np.s_[..., -1]]


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.parametrize(("height", "width", "padding"), [(8, 8, 1), (9, 11, 0)])
def test_a_large_input_reaches_outputs_only_by_its_own_weight(mask, height, width, padding):
    layer = nn.Conv2d(24, 35, 3, padding=padding, bias=False)
    mask(layer.weight.data)
    module, shape = load(layer), (2, 24, height, width)
    module(floats(*shape))
    for place in PLACES:
        for sentinel in (-9999, -1e9, 1e30):
            x = floats(*shape)
            x[place] = sentinel
            with no_fallback():
                assert_rounds_like_a_direct_sum(layer, module(x), x)
    x = floats(*shape) * 10 ** RNG.uniform(-12, 12, shape).astype(np.float32)
    assert_rounds_like_a_direct_sum(layer, module(x), x)


def test_only_weights_that_suit_winograd_get_it():
    for mask, suits in [(dense, True), (masked_in_one_channel, True), (causal, False)]:
        layer = nn.Conv2d(32, 32, 3)
        mask(layer.weight.data)
        assert ("Winograd" in str(load(layer).explain(floats(1, 32, 12, 12)))) == suits


class Masked(nn.Conv2d):
    def forward(self, x, mask):
        return functional.conv2d(x, self.weight * mask, padding=1)


def test_a_mask_that_is_an_argument():
    layer, x, mask = Masked(32, 32, 3, padding=1), floats(1, 32, 8, 8), np.ones((3, 3), np.float32)
    module = load(layer)
    module(x, mask)
    x[:, :, 5:], mask[2] = -1e9, 0
    layer.weight.data[:, :, 2] = 0
    assert_rounds_like_a_direct_sum(layer, module(x, mask), x)


def test_a_tile_that_is_summed_again_keeps_its_batch_norm_and_residual():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.norm = nn.Conv2d(35, 35, 3, padding=1), nn.BatchNorm2d(35)
            self.convolution.weight.data[:, 3] = 0
            self.convolution.weight.data[:, 3, 0, 0] = 1
            self.norm.weight.data.normal_()

        def forward(self, x):
            return (self.norm(self.convolution(x)) + x).clamp(-9, 9)

    x = floats(2, 35, 7, 9)
    x[:, 3, 4:] = 1e9
    assert "Winograd" in str(load(Block().eval()).explain(x))
    check(Block().eval(), (x,), scale=10)


class Scaled(nn.Linear):
    def __init__(self, weight, scales):
        super().__init__(4, 3, bias=False)
        self.weight.data = torch.full((3, 4), weight)
        self.weight.data[:, 0] = 0.3
        self.scales = [torch.full((3,), scale) for scale in scales]

    def forward(self, x):
        y = functional.linear(x, self.weight)
        for scale in self.scales:
            y = y * scale
        return y


@pytest.mark.parametrize(
    ("weight", "scales", "value"),
    [
        (1e36, [1e4], 0.0),
        (1e-30, [1e-20], np.inf),
        (1e-30, [1e-20], 1e38),
        (0.5, [3e4] * 10, 0.0),
        (0.5, [1e-20] * 3, np.inf),
        (0.5, [0.0], 3e38),
        (np.inf, [0.0], 1.0),
        (np.nan, [2.0], 0.0),
    ],
)
def test_a_scale_is_not_folded_into_weights_that_it_would_ruin(weight, scales, value):
    x = np.float32([[0, value, value, value]] * 2)
    layer = Scaled(weight, scales)
    expected = layer(torch.from_numpy(x)).detach().numpy()
    np.testing.assert_allclose(load(saved(layer))(x), expected, 1e-6)


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, -3e38])
def test_idle_lanes_and_rows_take_no_part(special):
    source = """def f(x, w):
  y = x @ w
  return y, y.sum(1), y.softmax(1), y.amax(0), torch.layer_norm(y[1:], [5]), x.prod(1)"""
    x = floats(7, 19)
    x[0, 18] = special
    check(source, (x, np.abs(floats(19, 5)) / 9), engines=["native"], scale=4)
