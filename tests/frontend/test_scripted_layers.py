"""Scripted modules follow eager PyTorch where torch.nn picks a path by hooks, modes or masks."""

import io
import itertools
import warnings

import pytest
import torch
from support.against_eager import archive_of
from support.comparing import assert_same
from support.engines import ENGINES
from support.values import to_numpy
from torch import nn
from torch.nn.modules import module as all_modules

import relight

pytestmark = pytest.mark.filterwarnings("ignore:.*nested.*:UserWarning")

PADDINGS = {
    "at the end": [[False, False, True, True], [False, False, False, True]],
    "in the middle": [[False, True, False, False], [False, False, False, True]],
}


def encoder(**options):
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
    return nn.TransformerEncoder(layer, 2, **options).eval()


def agree(scripted, module, *args):
    assert_same(to_numpy(scripted(*args)), to_numpy(module(*args)))


@pytest.mark.parametrize("engine", ENGINES)
def test_an_encoder_agrees_with_eager_inference_and_its_archive(engine):
    norm = nn.LayerNorm(8)
    nn.init.normal_(norm.bias)
    module = encoder(norm=norm)
    scripted = relight.script(module, engine=engine)
    archive = scripted.save_to_buffer()
    others = relight.load(io.BytesIO(archive), engine="python"), torch.jit.load(io.BytesIO(archive))
    with torch.no_grad(), torch.jit.optimized_execution(False):
        for padding, each in itertools.product(PADDINGS.values(), (scripted, *others)):
            agree(each, module, torch.randn(2, 4, 8), None, torch.tensor(padding))


def test_an_encoder_computes_padded_positions_where_eager_does():
    x, padding = torch.randn(2, 4, 8), torch.tensor(PADDINGS["at the end"])
    module = encoder()
    scripted = relight.script(module)
    with torch.no_grad():
        agree(scripted, module, x, torch.ones(4, 4, dtype=torch.bool).triu(1), padding)
        agree(scripted.train(), module.train(), x, None, padding)


@pytest.mark.parametrize("engine", ENGINES)
def test_an_encoder_follows_the_callers_grad_mode_and_its_parameters(engine):
    x, padding = torch.randn(2, 4, 8), torch.tensor(PADDINGS["at the end"])
    module = encoder()
    scripted = relight.script(module, engine=engine)
    for is_trainable in (True, False):
        scripted.requires_grad_(is_trainable), module.requires_grad_(is_trainable)
        for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode, torch.enable_grad):
            with mode():
                agree(scripted, module, x, None, padding)


@pytest.mark.parametrize("engine", ENGINES)
def test_an_encoder_that_is_given_arrays_does_inference(engine):
    x, padding = torch.randn(2, 4, 8), torch.tensor(PADDINGS["at the end"])
    module = encoder()
    with torch.no_grad():
        inferred = to_numpy(module(x, None, padding))
    loaded = relight.load(io.BytesIO(torch.jit.script(module).save_to_buffer()), engine=engine)
    for each in (relight.script(module, engine=engine), loaded):
        for _ in range(3):
            assert_same(each(x.numpy(), None, padding.numpy()), inferred)
            agree(each, module, x, None, padding)


def test_the_gradient_of_an_encoder_takes_the_general_path():
    class Loss(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = encoder()

        def forward(self, x, padding):
            return self.encoder(x, None, padding)[..., 0].sum()

    module, x, padding = Loss(), torch.randn(2, 4, 8), torch.tensor(PADDINGS["at the end"])
    actual = relight.grad(relight.script(module))(x.numpy(), padding.numpy())
    (expected,) = torch.autograd.grad(module(x.requires_grad_(), padding), x)
    assert_same(actual, expected.numpy())


def test_attention_to_nothing_is_what_eager_makes_of_it():
    module = nn.MultiheadAttention(8, 2, batch_first=True).eval()
    x, padding = torch.randn(2, 3, 8), torch.tensor([[True] * 3, [False, True, False]])
    with torch.no_grad():
        agree(relight.script(module), module, x, x, x, padding, False)


def test_a_hook_inside_a_layer_keeps_it_off_the_fused_path():
    module = encoder()
    module.layers[0].linear1.register_forward_hook(lambda module, args, output: output * 3)
    scripted, x = relight.script(module), torch.randn(2, 4, 8)
    with torch.no_grad():
        agree(scripted, module, x)
        with pytest.raises(NotImplementedError, match="enable_nested_tensor=False"):
            scripted(x, None, torch.tensor(PADDINGS["at the end"]))


def test_a_recurrent_layer_uses_the_weights_that_it_has_at_the_call():
    module, x = nn.GRU(3, 4), torch.randn(2, 1, 3)
    nn.utils.parametrizations.weight_norm(module, "weight_hh_l0")
    with torch.no_grad():
        module.parametrizations.weight_hh_l0.original0.mul_(3)
        scripted = relight.script(module)
        agree(scripted, module, x)
        scripted.weight_ih_l0 = module.weight_ih_l0 = nn.Parameter(torch.randn(12, 3))
        agree(scripted, module, x)


def test_hooks_for_all_modules_run_before_a_modules_own():
    module, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), torch.randn(3, 2)
    module[0].register_forward_hook(lambda module, args, output: output * 3)
    with (
        all_modules.register_module_forward_pre_hook(lambda module, args: args[0] - 2),
        all_modules.register_module_forward_hook(lambda module, args, output: output + 1),
        torch.no_grad(),
    ):
        agree(relight.script(module), module, x)


class Blend(nn.Module):
    scale: float

    def __init__(self):
        super().__init__()
        self.scale = 2

    def forward(self, x, weight: float = 0.9):
        return x * weight + x * self.scale, x * self.scale


def test_hooks_see_the_arguments_as_they_were_given():
    module, x = Blend().eval(), torch.arange(3.0)
    module.register_forward_pre_hook(lambda module, args: args[0] * 2)
    module.register_forward_hook(lambda module, args, output: output[0] + len(args))
    scripted = relight.script(module, engine="native")
    for each in (scripted, relight.freeze(scripted)):
        for args, keywords in (([x], {}), ([x, 0.5], {}), ([x], {"weight": 0.5})):
            assert_same(to_numpy(each(*args, **keywords)), to_numpy(module(*args, **keywords)))
    with pytest.raises((IndexError, relight.CompileError)):
        scripted(x=x)


def test_an_int_that_is_annotated_as_a_float_stays_an_int():
    module, x = Blend(), torch.arange(3)
    scripted = relight.script(module)
    agree(scripted, module, x)
    agree(torch.jit.load(io.BytesIO(scripted.save_to_buffer())), module, x)
    scripted.scale = module.scale = 0.5
    agree(scripted, module, x)


@pytest.mark.parametrize(
    "register",
    [
        lambda layer: layer.register_full_backward_hook(print),
        lambda layer: layer.register_full_backward_pre_hook(print),
        lambda layer: all_modules.register_module_full_backward_pre_hook(print),
    ],
)
def test_backward_hooks_refuse_a_gradient(register):
    module, x = nn.Sequential(nn.Linear(2, 2)), torch.ones(2)
    with register(module[0]):
        scripted = relight.script(module)
    agree(scripted, module, x)
    with pytest.raises(NotImplementedError, match="backward hooks"):
        relight.grad(scripted, mode="vjp")(x, x)


class Failing(nn.Module):
    """Fails in its pre-hook, its `forward` or its first hook, for 1, 2 or 3 items."""

    def __init__(self):
        super().__init__()
        self.log = ["start"]
        self.register_forward_pre_hook(self.before)
        self.register_forward_hook(self.first, always_call=True)
        self.register_forward_hook(self.only_on_success)
        self.register_forward_hook(self.last, always_call=True, with_kwargs=True)

    def before(self, module, args):
        assert len(args[0]) != 1, "in the pre-hook"
        return args[0] + 1

    def forward(self, x):
        assert len(x) != 2, "in forward"
        return x * 3

    def first(self, module, args, output):
        self.log.append(f"first {int(args[0][0])}")
        assert len(output) != 3, "in the hook"
        return output * 2

    def only_on_success(self, module, args, output):
        self.log.append("success")

    def last(self, module, args, keywords, output):
        self.log.append("last " + ("None" if output is None else str(int(output[0]))))


def outcome_of(module, x):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = module(x).tolist()
        except AssertionError as error:
            result = str(error).partition("\n")[0].removeprefix("AssertionError: ")
    return result, sum("silenced" in str(each.message) for each in caught)


def test_a_hook_that_is_always_called_runs_after_an_error():
    module = nn.Sequential(Failing())
    scripted = relight.script(module, engine="python")
    for count in (4, 1, 2, 3, 4):
        assert outcome_of(scripted, torch.ones(count)) == outcome_of(module, torch.ones(count))
        assert scripted[0].log == module[0].log


@pytest.mark.parametrize("is_root", [True, False])
def test_an_archive_runs_such_a_hook_only_on_success(is_root):
    layer = nn.Linear(2, 2)
    layer.register_forward_hook(lambda module, args, output: output * 2, always_call=True)
    module = layer if is_root else nn.Sequential(layer)
    with pytest.warns(relight.SaveWarning, match="always_call"):
        archive = relight.script(module).save_to_buffer()
    agree(torch.jit.load(io.BytesIO(archive)), module, torch.ones(2))


@pytest.mark.parametrize("is_root", [True, False])
def test_a_pre_hook_may_give_a_tuple_of_any_length(is_root):
    layer = nn.Linear(4, 2)
    layer.register_forward_pre_hook(lambda module, args: tuple(each * 2 for each in args))
    module, x = layer if is_root else nn.Sequential(layer), torch.ones(4)
    scripted = relight.script(module)
    agree(scripted, module, x)
    agree(torch.jit.load(archive_of(scripted)), module, x)
