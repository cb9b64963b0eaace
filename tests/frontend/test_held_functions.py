"""Hooks, partials and closures that a module holds, beside eager PyTorch."""

from functools import partial

import pytest
import torch
from support.against_eager import cases, check_answers, made, sample
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune, spectral_norm, weight_norm

import relight

CASES = []
case = cases(CASES)


@case
class WeightNormed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = weight_norm(nn.Linear(4, 4))
        self.whole = weight_norm(nn.Linear(4, 4), dim=None)
        self.spread = weight_norm(nn.ConvTranspose1d(1, 2, 2), dim=1)
        self.recurrent = weight_norm(nn.GRU(5, 2), "weight_hh_l0")
        # The attribute `weight` is now out of date.
        self.first.weight_g.data *= 2

    def forward(self, x):
        self.recurrent.flatten_parameters()
        return self.recurrent(self.spread(self.whole(self.first(x))[:, None]))[0], self.first.weight


@case
class SpectralTraining(nn.Sequential):
    def __init__(self):
        layer = spectral_norm(nn.Linear(4, 4), n_power_iterations=2)
        super().__init__(layer, nn.Unflatten(1, (2, 2)), spectral_norm(nn.ConvTranspose1d(2, 3, 2)))


@case
class SpectralInference(SpectralTraining):
    def __init__(self):
        super().__init__()
        self.eval()


@case
class PrunedRoot(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        prune.l1_unstructured(self, "weight", 0.3)
        prune.ln_structured(self, "weight", 1, 2, 0)
        weight_norm(self, "bias")


def scale_output(factor, module, args, output, offset=0.0):
    return output * factor + offset


@case
class Partials(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.weight = nn.Parameter(torch.randn(4, 4))
        self.activation = partial(functional.leaky_relu, negative_slope=0.2)
        self.steps = [partial(torch.sum, dim=1, keepdim=True), partial(torch.mul, torch.randn(4))]
        self.project = partial(functional.linear, weight=self.weight)
        self.shifted = partial(self.shift, by=2)
        self.through = partial(self.layer)
        self.layer.register_forward_hook(partial(scale_output, 3, offset=torch.ones(4)))

    def shift(self, x, by):
        return self.layer(x) + by

    def forward(self, x):
        y = self.activation(x) + self.activation(x, negative_slope=0.5)
        for step in self.steps:
            y = y + step(x)
        return y, self.project(x), self.shifted(x), self.through(x)


class Residual(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x) + x


@case
class Closures(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.calls, second = 0, self.second
        self.own = lambda x: self.first(x) * self.calls
        self.method = self.second.forward
        self.sibling = Residual(lambda x: second(x))
        self.nested = nn.Sequential(Residual(self.own), nn.Tanh())
        self.table = {"own": self.own, "count": self.count}

    def count(self, x):
        self.calls += 1
        return x

    def forward(self, x):
        x = self.table["count"](x)
        return self.own(x), self.method(x), self.sibling(x), self.nested(x)


@case
class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4))
        self.latest, self.found = None, {}
        found = self.found

        def keep(name):
            def hook(module, args, output):
                found[name] = output

            return hook

        self.body[0].register_forward_hook(self.note)
        self.body[1].register_forward_hook(keep("middle"))
        self.body[2].register_forward_pre_hook(lambda module, args: args[0] + self.latest)

    def note(self, module, args, output):
        self.latest = output.mean()

    def forward(self, x):
        return self.body(x), self.latest, self.found["middle"]


class Recorder:
    def __init__(self, outputs):
        self.outputs = outputs

    def __call__(self, module, args, output):
        self.outputs.append(output)


@case
class HookObjects(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.recorder, self.outputs, self.inner = Recorder([]), [], nn.Tanh()
        self.inner.register_forward_hook(self.recorder)
        self.inner.register_forward_hook(Recorder(self.outputs))

    def forward(self, x):
        return self.inner(x), torch.cat(self.recorder.outputs + self.outputs)


@pytest.mark.parametrize("case", CASES)
def test_answers(case):
    check_answers(case)


@pytest.mark.parametrize("case", [WeightNormed, Partials, Closures])
def test_functions_see_the_weights_of_the_copy(case):
    scripted, changed = relight.script(made(case), engine="python"), made(case)
    with torch.no_grad():
        for weight in changed.parameters():
            weight += 0.5
        scripted.load_state_dict(changed.state_dict())
        torch.testing.assert_close(scripted(sample()), changed(sample()))


def test_hooks_leave_the_original_alone():
    original = made(Features)
    relight.script(original, engine="python")(sample().numpy())
    assert (original.latest, original.found) == (None, {})


def test_a_submodule_cannot_run_a_hook_that_needs_its_parent():
    scripted = relight.script(made(Features), engine="python")
    with pytest.raises(relight.CompileError, match="outside the `Features` that it has captured"):
        scripted.body[0](sample().numpy())


def test_a_captured_attribute_cannot_be_replaced():
    class Forgetful(Features):
        def forward(self, x):
            self.found = {}
            return super().forward(x)

    with pytest.raises(relight.CompileError, match=r"`found`.*a function has captured"):
        relight.script(Forgetful())
