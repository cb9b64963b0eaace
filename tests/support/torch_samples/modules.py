"""An archive for each sample of PyTorch's `module_db`."""

import torch

from support.engines import saved
from support.torch_samples.verdicts import Case

# Entries of which PyTorch can script no sample. They count for nothing.
UNSCRIPTABLE = {
    **{f"nn.ConstantPad{n}d": "its samples pad with an int, where a float is due" for n in "123"},
    "nn.GaussianNLLLoss": "its source has a comprehension with an `if`",
    "nn.LinearCrossEntropyLoss": "it holds options whose `__init__` has no source",
}


class Recurrent(torch.nn.Module):
    """A recurrent layer's `forward` is overloaded, so only a caller of it can be scripted."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, input, hx: torch.Tensor | None = None):
        return self.layer(input, hx)


class RecurrentWithCell(Recurrent):
    def forward(self, input, hx: tuple[torch.Tensor, torch.Tensor] | None = None):
        return self.layer(input, hx)


def as_case(info, sample):
    built, called = sample.constructor_input, sample.forward_input
    module = info.module_cls(*built.args, **built.kwargs).float().eval()
    if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin):
        module(*called.args, **called.kwargs)  # Its first call makes its parameters.
    if isinstance(module, torch.nn.RNNBase):
        module = (RecurrentWithCell if module.mode == "LSTM" else Recurrent)(module)
    return Case(saved(module), called.args, called.kwargs)
