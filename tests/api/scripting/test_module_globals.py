"""The methods of a scripted module read their globals as eager PyTorch's do at the same call."""

import copy
import dataclasses
import functools
import gc
import io
import pickle
import weakref
from unittest import mock

import pytest
import torch
from support.comparing import assert_same
from support.engines import ENGINES
from support.values import to_numpy
from torch import nn

import relight
from relight.frontend.python.inference.program import Program

X = torch.arange(1.0, 4.0)


@dataclasses.dataclass
class Config:
    gain: float = 1.0


@pytest.fixture(params=ENGINES)
def script(request):
    return functools.partial(relight.script, engine=request.param)


def agree(scripted, module, *args):
    with torch.no_grad():
        for _ in range(2):
            assert_same(to_numpy(scripted(*args)), to_numpy(module(*args)))


def test_methods_follow_their_globals_and_keep_their_state(script):
    rate, is_pair, activation, config, table = 1.0, False, torch.relu, Config(), {"w": X}

    class Inner(nn.Module):
        shift = 1

        def __init__(self):
            super().__init__()
            self.calls = 0

        def forward(self, x):
            self.calls += 1
            y = activation(x * rate) * config.gain + table["w"] + self.shift + self.calls
            return (y, x) if is_pair else y

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Inner()

        def forward(self, x):
            return self.inner(x)[1] + self.inner(x)[0] if is_pair else self.inner(x).neg()

    module = Outer()
    scripted = script(module)
    forward, inner = scripted.forward, scripted.inner

    def check():
        agree(forward, module, X)
        agree(inner, module.inner, X)

    check()
    rate, config.gain = 2.0, 3.0
    check()
    rate, Inner.shift, table["w"] = 4.0, 5, X * 2
    check()
    is_pair, activation = True, torch.tanh
    check()
    is_pair, rate, table["w"].data = False, X, torch.ones(1)
    check()


def scaling(get_rate):
    class Scale(nn.Linear):
        def forward(self, x):
            return (super().forward(x) * get_rate()).sum()

    return Scale(3, 2).eval()


def test_a_number_and_a_flag_that_keep_changing_are_compiled_for_once():
    rate, is_on = 0.0, True
    module = scaling(lambda: rate if is_on else 1.0)
    scripted = relight.script(module)
    with mock.patch.object(Program, "compile", autospec=True, side_effect=Program.compile) as spy:
        for step in range(20):
            rate, is_on = step / 2, step % 2 == 0
            agree(scripted, module, X)
    assert spy.call_count <= 3


def test_copies_callers_and_gradients_follow_and_snapshots_do_not():
    rate = 1.0
    module = scaling(lambda: rate)
    scripted = relight.script(module)
    gradient, snapshots = relight.grad(scripted), []
    parent, caller = relight.script(Holder(scripted)), relight.script(lambda x: scripted(x))
    for rate in (1.0, 2.0, 3.0):
        for each in (parent, copy.deepcopy(scripted), caller, scripted):
            agree(each, module, X)
        assert_same(gradient(X.numpy()), to_numpy(module.weight.sum(0) * rate))
        made = [
            relight.freeze(scripted),
            relight.to_torch(scripted),
            pickle.loads(pickle.dumps(parent)),
        ]
        made.append(torch.jit.load(io.BytesIO(scripted.save_to_buffer())))
        made.append(relight.load(io.BytesIO(caller.save_to_buffer())))
        snapshots += [(each, to_numpy(module(X))) for each in made]
    for each, expected in snapshots:
        assert_same(to_numpy(each(X)), expected)


class Holder(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def test_a_method_may_change_a_global_and_its_default(script):
    features = {}

    class Recording(nn.Module):
        def forward(self, x, seen: list[int] = []):  # noqa: B006
            seen.append(len(x))
            return x * len(seen)

    module = Recording()
    module.register_forward_hook(lambda module, args, output: features.update({"last": output}))
    scripted = script(module)
    for count in (1, 2, 3):
        scripted(X)
        assert torch.equal(features.pop("last"), X * count)


@pytest.mark.parametrize("kept", [[1], [X]])
def test_a_module_that_changes_a_global_is_not_frozen(kept):
    def record():
        kept.extend(kept[:1])
        return 1

    with pytest.raises(NotImplementedError, match="changes a global"):
        relight.freeze(relight.script(scaling(record)))


def test_an_ignored_method_changes_a_global_and_an_attributes_object(script):
    step = 0

    class Stepping(nn.Module):
        def __init__(self):
            super().__init__()
            self.config = Config()

        @relight.ignore
        def advance(self) -> None:
            nonlocal step
            step += 1
            self.config.gain *= 2

        def forward(self, x):
            self.advance()
            return x * self.config.gain + step

    scripted = script(Stepping())
    assert torch.equal(scripted(X), X * 2 + 1)
    scripted.advance()
    assert torch.equal(scripted(X), X * 8 + 3)


def test_a_change_that_cannot_be_compiled_raises_until_it_is_undone():
    uses_config = False

    class Optional(nn.Module):
        def __init__(self):
            super().__init__()
            self.config = Config()

        def forward(self, x):
            return x * self.config.gain if uses_config else x + 1

    scripted = relight.script(Optional())
    uses_config = True
    with pytest.raises(
        relight.CompileError, match=r"(?s)`config` of `Optional`.*script the module"
    ):
        scripted(X)
    uses_config = False
    assert torch.equal(scripted(X), X + 1)


def test_neither_the_original_nor_the_copy_is_kept_alive():
    rate = 1.0
    modules = [scaling(lambda: rate)]
    scripted, original = relight.script(modules[0]), weakref.ref(modules.pop().weight)
    rate = 2.0
    scripted(X)
    gc.collect()
    assert original() is None
    weight = weakref.ref(scripted._relight_object["weight"])
    gc.disable()
    try:
        del scripted
        assert weight() is None
    finally:
        gc.enable()


def test_the_switch_for_fused_attention_is_a_global_too():
    layer = nn.TransformerEncoderLayer(4, 2, 4, 0.0, batch_first=True)
    module = nn.TransformerEncoder(layer, 1).eval()
    scripted = relight.script(module)
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        agree(scripted, module, torch.randn(1, 2, 4), None, torch.tensor([[False, True]]))
    finally:
        torch.backends.mha.set_fastpath_enabled(True)


def test_state_dict_hooks_are_not_passed_over():
    module = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    module[0].register_state_dict_post_hook(lambda *args: None)
    module[0].register_load_state_dict_pre_hook(lambda *args: None)
    scripted = relight.script(module)
    for use in (lambda: scripted.state_dict(), lambda: scripted.load_state_dict({})):
        with pytest.raises(NotImplementedError, match="hooks or methods of its own"):
            use()
    scripted[1].load_state_dict(scripted[1].state_dict())


def test_an_argument_that_is_a_global_is_that_global(script):
    kept, row = X.clone(), [X.clone()]

    class Model(nn.Module):
        def forward(self, x, xs: list[torch.Tensor]):
            return x * (2 if x is kept else 3) + (1 if xs is row else 0)

    scripted = script(Model())
    for args in ((X, [X]), (kept, [X]), (kept, row), (X, row), (X, [*row])):
        agree(scripted, Model(), *args)
