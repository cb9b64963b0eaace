"""Saving programs that call other modules, and whatever else must be kept in attributes."""

import copy
import io
import pickle

import pytest
import torch
from support.archives.records import records_of, zipped
from torch import Tensor, nn

import relight

pytestmark = pytest.mark.filterwarnings("error::relight.SaveWarning")


def from_torch(module):
    return relight.load(io.BytesIO(torch.jit.script(module).save_to_buffer()))


def both(script):
    data = script.save_to_buffer()
    return torch.jit.load(io.BytesIO(data)), relight.load(io.BytesIO(data))


def agree(script, reference, *args):
    """`reference` is copied for each reader, since it may have state."""
    for module in both(script):
        expected = copy.deepcopy(reference)
        for _ in range(3):
            torch.testing.assert_close(module(*args), expected(*args))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        return self.total.add_(x) * self.calls


class Running(nn.Module):
    """Runs a function of its modules."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(*self.parts)(x)


def chain(first, second, third):
    def middle(x: Tensor) -> Tensor:
        return third(second(x)) + third.calls

    def f(x: Tensor) -> Tensor:
        for _ in range(2):
            x = middle(first(x))
        return x + torch.jit.wait(torch.jit.fork(middle, x[:2]))

    return f


@pytest.mark.parametrize(
    "make",
    [from_torch, relight.script, lambda module: relight.freeze(from_torch(module), ["training"])],
)
def test_a_script_that_calls_modules_with_state_and_clashing_names(make):
    parts = nn.Linear(3, 2).eval(), nn.Linear(2, 3, bias=False).eval(), Counting().eval()
    script = relight.script(chain(*map(make, parts[:2]), from_torch(parts[2])))
    agree(script, Running(chain, *parts), torch.randn(3))


def test_the_modules_that_a_script_calls_are_its_submodules():
    whole = from_torch(nn.Sequential(nn.Linear(2, 2), nn.Dropout()))
    part = whole[0]

    def f(x: Tensor, *, scale: float = 2.0) -> Tensor:
        return whole(x) - part(x) * scale

    module, x = both(relight.script(f))[0].eval(), torch.randn(2)
    assert len(list(module.parameters())) == 2
    assert not module(x, scale=1.0).any()


def choosing(first, second):
    layers = [first, second]

    def f(x: Tensor) -> Tensor:
        for layer in layers:
            x = layer(x)
        return (first if x.sum() > 0 else second)(x)

    return f


def test_a_list_of_loaded_and_traced_modules():
    parts, x = (nn.Linear(2, 2), nn.Linear(2, 2)), torch.randn(2)
    script = relight.script(choosing(from_torch(parts[0]), relight.trace(parts[1], x)))
    agree(script, Running(choosing, *parts), x)


def before(module, input: tuple[Tensor]) -> Tensor:
    return input[0] * 2


def after(module, input: tuple[Tensor], output: Tensor) -> Tensor:
    return output + input[0]


@pytest.mark.parametrize("make", [from_torch, relight.script])
def test_a_script_runs_the_hooks_of_what_it_calls(make):
    original = nn.Tanh()
    original.register_forward_pre_hook(before)
    original.register_forward_hook(after)
    hooked = make(original)

    def f(x: Tensor) -> Tensor:
        return hooked(x)

    agree(relight.script(f), original, torch.randn(2))


class Halving(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x / 2


def test_each_archive_keeps_the_meaning_of_its_format():
    records = records_of(torch.jit.script(Halving()).save_to_buffer())
    records.pop(".data/version", None)
    old = relight.load(io.BytesIO(zipped(records | {"version": b"3\n"})))
    new = from_torch(Halving())

    def f(x: Tensor):
        return old(x), new(x)

    agree(relight.script(f), lambda x: (x // 2, x / 2), torch.tensor([3]))


def test_a_modules_method_calls_a_loaded_global():
    original = nn.Linear(2, 2)
    inner = from_torch(original)

    class Calling(nn.Module):
        def forward(self, x: Tensor) -> Tensor:
            return inner(x)

    script, x = relight.script(nn.Sequential(Calling(), Calling())), torch.randn(2)
    for each in (script, pickle.loads(pickle.dumps(script)), relight.freeze(script.eval())):
        agree(each, nn.Sequential(original, original), x)


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("whole", torch.zeros(4))
        self.parts = [self.whole[:2]]

    def forward(self, x):
        return self.whole.add_(1)[2:] + self.parts[0] + x


def test_a_constant_goes_on_sharing_memory_with_an_attribute():
    traced = relight.trace(Viewing(), torch.ones(2), check_trace=False)
    agree(traced, Viewing(), torch.ones(2))


class Negated(nn.Linear):
    def __call__(self, x):
        return -super().__call__(x)


def test_a_modules_own_call_becomes_its_forward():
    original, x = nn.Sequential(Negated(2, 2)), torch.randn(2)
    for model in (original, original[0]):
        with pytest.warns(relight.SaveWarning, match="is named `plain_forward`"):
            agree(relight.script(model), model, x)
    with pytest.warns(relight.SaveWarning):
        for module in both(relight.script(original[0])):
            torch.testing.assert_close(module.plain_forward(x), original[0].forward(x))
