"""`relight.script` of modules that PyTorch has quantized, beside eager PyTorch."""

import pytest
import torch
from support.against_eager import check_answers, sample
from torch import nn


class Quantizable(nn.Module):
    def __init__(self):
        super().__init__()
        self.entry, self.exit = (
            torch.ao.quantization.QuantStub(),
            torch.ao.quantization.DeQuantStub(),
        )
        self.layers = nn.Sequential(nn.Conv2d(1, 2, 1), nn.ReLU(), nn.Linear(4, 4))
        self.recurrent = nn.LSTM(4, 4)
        self.recurrent.qconfig = None

    def forward(self, x):
        return self.recurrent(self.exit(self.layers(self.entry(x[None, None])))[0])[0]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("is_static", [False, True])
def test_quantized_modules(is_static):
    class Quantized:
        def __new__(cls):
            model, tools = Quantizable().eval(), torch.ao.quantization
            if not is_static:
                return tools.quantize_dynamic(model)
            model.qconfig = tools.default_qconfig
            model = tools.prepare(model)
            model(sample())
            return tools.convert(model)

    check_answers(Quantized)
