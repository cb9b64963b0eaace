import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from support.against_torch import torch_call
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback, saved
from support.graphs import verify_graph
from support.values import floats
from torch import nn

import relight

every_engine = pytest.mark.parametrize("engine", [*ENGINES, "auto"])


def attributes(module):
    return set(module._relight_object.type.slots)


def kinds(method):
    verify_graph(method._function.graph)
    return [node.kind for node in method._function.graph.walk()]


def frozen_beside_pytorch(module, engine, calls, preserved=None):
    """Makes the calls, each a method name and arguments, on the frozen module and the original."""
    archive = saved(module.eval())
    theirs, original = torch.jit.load(io.BytesIO(archive)), load(archive, engine)
    frozen = relight.freeze(original, preserved)
    expected = [torch_call(theirs, args, name)[0] for name, *args in calls]
    # The original goes second, so it would show any state that the two shared.
    for ours in (frozen, original):
        for (name, *args), result in zip(calls, expected):
            assert_same((getattr(ours, name) if name else ours)(*args), result)
    return frozen


def convnet():
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(inplace=True), nn.Dropout()
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 2))


@every_engine
def test_a_network_becomes_its_operators_alone(engine):
    frozen = frozen_beside_pytorch(convnet(), engine, [(None, floats(1, 2, 4, 4))] * 2)
    assert attributes(frozen) == set()
    assert frozen.state_dict() == {}
    assert not {"prim::GetAttr", "prim::CallMethod", "prim::CallFunction"} & {
        *kinds(frozen.forward)
    }
    assert not any("dropout" in kind for kind in kinds(frozen.forward))


def test_weights_stay_constants_of_the_native_plan():
    original, x = load(convnet().eval()), floats(1, 2, 4, 4)
    frozen = relight.freeze(original)
    assert frozen.explain(x).fallbacks == ()
    assert len(frozen.explain(x).steps) == len(original.explain(x).steps)
    with no_fallback():
        assert_same(frozen(x), original(x))


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.gain = nn.Parameter(torch.rand(2))

    def forward(self, x):
        return self.total.add_(x * self.gain).clone()

    @torch.jit.export
    def peek(self):
        return self.total * self.gain


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Accumulator()
        self.twin = self.inner
        self.first = self.inner.total[:1]
        self.start = torch.rand(2)
        self.last = torch.zeros(2)
        self.steps, self.scale, self.unused = 0, 2.0, 1
        self.history, self.sizes, self.table = [0], [2], {"a": 0.5}

    def forward(self, x):
        self.steps += 1
        self.history.append(self.steps)
        previous, self.last = self.last, self.start
        self.last.mul_(0.5)
        y = self.inner(x) + self.twin(x) + self.first + previous
        return y.view(self.sizes) * self.scale * self.table["a"], len(self.history), self.sizes

    @torch.jit.export
    def rescale(self, scale: float):
        self.scale = scale


STATE = {"inner", "twin", "first", "start", "last", "steps", "history"}


@every_engine
def test_state_stays_however_it_is_reached(engine):
    frozen = frozen_beside_pytorch(Stateful(), engine, [(None, floats(2)) for _ in range(5)])
    assert attributes(frozen) == STATE
    assert attributes(frozen.inner) == {"total"}
    assert (frozen.steps, frozen.history) == (5, [0, 1, 2, 3, 4, 5])
    assert not hasattr(frozen, "rescale")


@every_engine
def test_a_preserved_method_keeps_what_it_writes(engine):
    calls = [(None, floats(2)), ("rescale", 3.0), (None, floats(2))]
    frozen = frozen_beside_pytorch(Stateful(), engine, calls, ["rescale"])
    assert attributes(frozen) == STATE | {"scale"}


@every_engine
def test_preserved_attributes_can_be_assigned(engine):
    archive, x = saved(Stateful().eval()), floats(2)
    theirs = torch.jit.load(io.BytesIO(archive))
    frozen = relight.freeze(load(archive, engine), ["scale", "unused", "inner.gain"])
    assert attributes(frozen) == STATE | {"scale", "unused"}
    assert_same(frozen(x), torch_call(theirs, [x])[0])
    frozen.scale = theirs.scale = 5.0
    frozen.inner.gain, theirs.inner.gain = np.ones(2, np.float32), nn.Parameter(torch.ones(2))
    assert_same(frozen(x), torch_call(theirs, [x])[0])


def test_a_submodule_keeps_a_method_by_staying_whole():
    module, x = Stateful(), floats(2)
    frozen = frozen_beside_pytorch(module, "native", [(None, x)], ["inner.peek"])
    gain = module.inner.gain.detach().numpy()
    assert_same(frozen.inner.peek(), 2 * x * gain * gain)


def test_warming_up_and_freezing_again_keep_the_state():
    original, x = load(Stateful().eval()), floats(2)
    frozen = relight.freeze(original)
    frozen.warmup(x)
    assert_same(frozen(x), original(x))
    again, expected = relight.freeze(frozen), original(x)
    assert_same(again(x), expected)
    assert_same(frozen(x), expected)


@every_engine
def test_a_submodule_in_training_goes_on_updating_its_statistics(engine):
    module = nn.Sequential(nn.BatchNorm1d(2))
    module.training = False
    frozen, x = relight.freeze(load(module, engine)), floats(4, 2)
    assert_same(frozen(x), torch_call(module, [x])[0])
    assert list(frozen.state_dict()) == ["0.running_mean", "0.running_var", "0.num_batches_tracked"]
    assert_same(frozen.state_dict()["0.running_mean"], module[0].running_mean.numpy())


@every_engine
def test_a_written_constant_is_not_shared_with_the_original(engine):
    total = torch.zeros(2)
    traced = torch.jit.trace(lambda x: total.add_(x) * 2, torch.zeros(2), check_trace=False)
    original, x = load(traced, engine).eval(), floats(2)
    frozen = relight.freeze(original)
    assert_same([frozen(x), frozen(x), original(x)], [2 * x, 4 * x, 2 * x])


def add_one(module, inputs: tuple[torch.Tensor]) -> tuple[torch.Tensor]:
    return (inputs[0] + 1,)


def add_bias(module, inputs: tuple[torch.Tensor], output):
    return output + module.bias


@every_engine
def test_hooks_run_on_a_call_but_not_on_forward(engine):
    module, x = nn.Linear(2, 2), floats(2)
    module.register_forward_pre_hook(add_one)
    module.register_forward_hook(add_bias)
    frozen = relight.freeze(load(module.eval(), engine))
    assert attributes(frozen) == set()
    assert_same(frozen(x), torch_call(module, [x])[0])
    assert_same(frozen.forward(x), torch_call(module, [x], "forward")[0])


@torch.jit.interface
class Layer(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pass


class AccumulatorLayer(Accumulator):
    """PyTorch compiles a class once, and behind an interface, only that interface's methods."""


class Indirect(nn.Module):
    layer: Layer

    def __init__(self):
        super().__init__()
        self.layer = AccumulatorLayer()
        self.seen = self.layer.total
        self.shift = torch.rand(2)

    def forward(self, x):
        with torch.no_grad():
            return self.layer.forward(x) + self.seen * 2 + self.shift


@every_engine
def test_what_an_interface_call_can_reach_stays(engine):
    frozen = frozen_beside_pytorch(Indirect(), engine, [(None, floats(2)) for _ in range(3)])
    assert attributes(frozen) == {"layer", "seen"}
    assert kinds(frozen.forward).count("prim::CallMethod") == 1


def test_a_written_constant_behind_a_call_is_refused():
    def behind_an_interface(write):
        constant = torch.ones(2)

        class Traced(nn.Module):
            def forward(self, x):
                return write(constant, x) * 2

        module = Indirect()
        module.layer = torch.jit.trace(Traced(), torch.zeros(2), check_trace=False)
        return load(module.eval())

    reading, x = behind_an_interface(torch.add), floats(2)
    assert_same(relight.freeze(reading)(x), reading(x))
    with pytest.raises(NotImplementedError, match="cannot be inlined, and may write"):
        relight.freeze(behind_an_interface(torch.Tensor.add_))


@torch.jit.script
class Tally:
    def __init__(self, count: int):
        self.count = count

    def __lt__(self, other: "Tally"):
        self.count += 1
        return False


class Holder(nn.Module):
    def __init__(self):
        super().__init__()
        self.fixed, self.sorted, self.replaced = Tally(1), Tally(2), Tally(3)

    def forward(self):
        pair = [self.sorted, Tally(0), self.sorted]
        pair.sort()
        self.replaced = Tally(self.replaced.count + self.fixed.count)
        return self.sorted.count > 2, pair[0].count > 2, self.replaced.count


@every_engine
def test_objects_fold_unless_they_are_handed_on_or_replaced(engine):
    frozen = frozen_beside_pytorch(Holder(), engine, [(None,)] * 3)
    assert attributes(frozen) == {"sorted", "replaced"}


class Introspective(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = 0

    def forward(self):
        self.count += 1
        return self.count, [self][self.count % 1].count


@every_engine
def test_a_module_that_hands_itself_on_stays_whole(engine):
    frozen = frozen_beside_pytorch(Introspective(), engine, [(None,)] * 3)
    assert {"count", "training"} <= attributes(frozen)


class Giver(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.ones(2)

    def forward(self):
        return self.weight, self.weight * 2, torch.zeros(2)


@every_engine
def test_a_caller_cannot_change_later_results(engine):
    frozen = relight.freeze(load(Giver().eval(), engine))
    weight, doubled, zeros = frozen()
    assert not weight.flags.writeable
    doubled += 1
    zeros += 1
    assert [each.tolist() for each in frozen()] == [[1, 1], [2, 2], [0, 0]]


def reciprocal(n: int):
    return 1 // n


class Divider(nn.Module):
    def forward(self, n: int):
        unread = reciprocal(n)  # noqa: F841
        return n


@every_engine
def test_an_inlined_error_keeps_its_line_and_its_callers(engine):
    original = load(Divider().eval(), engine)
    frozen, stacks = relight.freeze(original), []
    for module in (original, frozen):
        with pytest.raises(ZeroDivisionError, match="return 1 // n") as raised:
            module(0)
        stacks.append(raised.value._frames)
    (division,) = (n for n in frozen.forward._function.graph.walk() if n.kind == "aten::floordiv")
    assert [frame.function for frame in stacks[0]] == ["Divider.forward", "reciprocal"]
    assert division.frames("Divider.forward") == stacks[0]
    assert stacks[1] == stacks[0]


@pytest.mark.parametrize(
    ("preserved", "error", "message"),
    [
        (["nothing"], RuntimeError, "cannot preserve `nothing`: Stateful has no such attribute"),
        (["inner.nothing"], RuntimeError, "Accumulator has no such attribute"),
        (["steps.real"], RuntimeError, "there is no submodule `steps`"),
        ("scale", TypeError, "a list of names"),
        ([1], TypeError, "a list of names"),
    ],
)
def test_bad_names_are_refused(preserved, error, message):
    with pytest.raises(error, match=message) as raised:
        relight.freeze(load(Stateful().eval()), preserved)
    assert isinstance(raised.value, relight.Error)


def test_only_modules_in_eval_mode_freeze():
    with pytest.raises(relight.Error, match=r"eval mode; call `\.eval\(\)`"):
        relight.freeze(load(Stateful()))
    with pytest.raises(relight.Error, match="takes a ScriptModule, not Stateful"):
        relight.freeze(Stateful())
    with pytest.raises(relight.Error, match="has no `forward`"):
        relight.freeze(load(nn.Module().eval()))


def test_loading_and_running_import_no_passes(tmp_path):
    path = tmp_path / "divider.pt"
    path.write_bytes(saved(Divider()))
    program = (
        "import sys, relight; relight.load(sys.argv[1])(1); print('relight.passes' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)
    assert done.stdout == "False\n"
