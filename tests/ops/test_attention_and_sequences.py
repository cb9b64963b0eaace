"""Attention, transformers and packed sequences against PyTorch, under both engines."""

import numpy as np
import pytest
import torch
from support.against_torch import check, check_twice
from support.engines import ENGINES, load
from support.layers import check_layer
from support.values import RNG, floats
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import rnn

import relight

attend = F.scaled_dot_product_attention
QUERY, KEY = (2, 4, 3, 8), (2, 4, 5, 8)


def mask_with_an_empty_row():
    return (RNG.random((3, 5)) < 0.7) & np.array([[True], [False], [True]])


def heads_inside():
    return floats(2, 3, 4, 8).transpose(0, 2, 1, 3)


def padding(*lengths):
    return np.arange(5) >= np.array(lengths)[:, None]


ATTENTION = {
    "causal": (lambda q, k, v: attend(q, k, v, is_causal=True), QUERY, KEY, KEY),
    "masked": (
        lambda q, k, v, mask: attend(q, k, v, mask),
        QUERY,
        KEY,
        KEY,
        mask_with_an_empty_row,
    ),
    "biased": (lambda q, k, v, b: attend(q, k, v, b, scale=0.3), (3, 8), (5, 8), (5, 2), (1, 5)),
    "laid out like the query": (lambda q, k, v: attend(q, k, v), heads_inside, KEY, KEY),
    "narrow values": (lambda q, k, v: attend(q, k, v), heads_inside, KEY, (2, 4, 5, 2)),
    "shared heads": (lambda q, k: attend(q, k, k, enable_gqa=True), heads_inside, (2, 2, 5, 8)),
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention(name):
    check_layer(*ATTENTION[name])


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x, is_padding):
        return self.layer(x, x, x, is_padding), self.layer(x, x, x, need_weights=False)[0]


def test_self_attention():
    check_twice(SelfAttention().eval(), lambda: (floats(2, 5, 8), padding(5, 3)))


def test_a_plan_does_not_take_two_inputs_for_different_ones():
    module = load("def f(x, y):\n  return x is y, x is x + 1, x is not x.contiguous()")
    x, y = floats(3), floats(3)
    assert [module(x, other) for other in (y, x, y)] == [
        (a, False, False) for a in (False, True, False)
    ]


def test_an_encoder_skips_padding_with_one_plan_for_all_lengths():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = torch.jit.script(nn.TransformerEncoder(layer, 2, nn.LayerNorm(8)).eval())
    nested = [(floats(2, 5, 8), None, padding(*lengths)) for lengths in ((5, 3), (2, 4))]
    scattered = (floats(2, 5, 8), None, padding(4, 3)[:, ::-1].copy())
    check(encoder, *nested)
    check(encoder, nested[0], scattered, (floats(2, 5, 8), ~np.tri(5, dtype=bool)), native=False)


def test_a_layer_that_normalises_first():
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True, norm_first=True)
    check_twice(layer.eval(), lambda: (floats(2, 5, 8), None, padding(5, 3)))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("use", ["", ".sum(1)", ".relu()"])
def test_a_nested_tensor_is_never_read_as_a_dense_one(engine, use):
    module = load(f"def f(x, y):\n  return torch._nested_tensor_from_mask(x, y){use}", engine)
    with pytest.raises(relight.Error, match="does not support nested tensors"):
        module(floats(2, 5, 8), ~padding(5, 3))


class Packed(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths):
        output, state = self.layer(rnn.pack_padded_sequence(x, lengths, True, False))
        return rnn.pad_packed_sequence(output, True, -1.0, 7), state


@pytest.mark.parametrize(
    "layer",
    [nn.LSTM(3, 5, 2, bidirectional=True, proj_size=2), nn.GRU(3, 4), nn.RNN(3, 4, bias=False)],
    ids=str,
)
def test_packed_sequences(layer):
    calls = [(floats(3, 6, 3), np.array(lengths)) for lengths in ([2, 5, 1], [2, 5, 1], [6, 3, 4])]
    check(Packed(layer).eval(), *calls, native=False)


@pytest.mark.parametrize(("batch_first", "side"), [(True, "left"), (False, "right")])
def test_pad_sequence(batch_first, side):
    check_layer(
        lambda *xs: rnn.pad_sequence(list(xs), batch_first, 2.0, side), (2, 3), (4, 3), (0, 3)
    )
