"""Models that are saved with their observers and fake quantization still in them."""

import pytest
import torch
from support.against_torch import check
from support.engines import load, saved
from support.values import floats
from torch.ao import quantization as q


def fused(observer=q.MovingAverageMinMaxObserver, **options):
    return q.FusedMovingAvgObsFakeQuantize(observer, averaging_constant=0.3, **options)


SIGNED = {"dtype": torch.qint8, "quant_min": -128, "quant_max": 127}
PER_CHANNEL = q.MovingAveragePerChannelMinMaxObserver


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "make",
    [
        lambda: fused(quant_min=0, quant_max=127),
        lambda: fused(qscheme=torch.per_tensor_symmetric, **SIGNED),
        lambda: fused(PER_CHANNEL, qscheme=torch.per_channel_symmetric, **SIGNED),
        lambda: fused(PER_CHANNEL, qscheme=torch.per_channel_affine),
    ],
)
def test_a_fused_observer_follows_its_inputs(make):
    theirs, inputs = make(), [floats(6, 3) * size for size in (1, 5, 0.1)]
    ours = load(saved(theirs), "native")
    # Observing and quantizing, then each alone.
    for x, flags in zip(map(torch.from_numpy, inputs), [(1, 1), (1, 0), (0, 1)]):
        for module in (ours, theirs):
            module.observer_enabled, module.fake_quant_enabled = torch.tensor(flags).split(1)
        torch.testing.assert_close(ours(x), theirs(x))
        state = {name: torch.tensor(array) for name, array in ours.state_dict().items()}
        torch.testing.assert_close(state, dict(theirs.named_buffers()))
    theirs.enable_observer()
    check(theirs, *([each] for each in inputs), native=False)


@pytest.mark.filterwarnings("ignore")
def test_an_embeddings_fake_quantization_has_float_zero_points():
    module, x = q.default_embedding_fake_quant(), floats(6, 3)
    module(torch.from_numpy(x))
    assert module.zero_point.is_floating_point()
    module.disable_observer()
    check(module, [x], [x * 2], native=False)
