"""`relight.script` of `nn.Module`s, beside eager PyTorch and `torch.jit.script`."""

import copy
import gc
import io
import logging
import weakref
from collections import OrderedDict
from typing import Final

import numpy as np
import pytest
import torch
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback
from support.example_modules import (
    EXAMPLES,
    NOT_NATIVE,
    Block,
    Chosen,
    Configured,
    Containers,
    Derived,
    LanguageModel,
    Pool,
    Result,
    Shape,
    Streaming,
    hooked,
)
from support.values import floats, mapped, to_numpy, to_torch
from torch import Tensor, nn

import relight


def eager(module, *args):
    return to_numpy(module(*to_torch(args)))


def arguments(shapes):
    return to_numpy([floats(*each) if isinstance(each, Shape) else each for each in shapes])


def agree(module, *args, engine="python"):
    scripted = relight.script(module, engine=engine)
    assert_same(scripted(*args), eager(module, *args))
    return scripted


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, engine):
    make, shapes = EXAMPLES[name]
    module = make().eval()
    scripted = relight.script(module, engine=engine)
    assert isinstance(scripted, relight.ScriptModule)
    for _ in range(3):
        args = arguments(shapes)
        with torch.no_grad():
            expected = eager(module, *args)
        if engine == "native" and name not in NOT_NATIVE:
            assert scripted.explain(*args).fallbacks == ()
            with no_fallback():
                assert_same(scripted(*args), expected)
        else:
            assert_same(scripted(*args), expected)


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_after_saving(name):
    make, shapes = EXAMPLES[name]
    module = make().eval()
    saved = torch.jit.load(io.BytesIO(relight.script(module).save_to_buffer()))
    for _ in range(3):
        args = arguments(shapes)
        with torch.jit.optimized_execution(False):
            assert_same(eager(saved, *args), eager(module, *args))


def test_an_ordered_dict_and_a_strict_zip_are_saved():
    class Features(nn.Module):
        def forward(self, x, names: list[str]):
            out = OrderedDict()
            for name, size in zip(names, x.shape, strict=True):
                out[name] = x * size
            return out

    x = floats(2, 3)
    saved = torch.jit.load(io.BytesIO(relight.script(Features()).save_to_buffer()))
    assert_same(eager(saved, x, ["b", "a"]), {"b": x * 2, "a": x * 3})
    with pytest.raises(torch.jit.Error, match="ValueError"):
        eager(saved, x, ["b"])


def test_torch_tensors_go_in_and_come_out():
    module, x = Block(2, 2).eval(), torch.randn(1, 2, 4, 4)
    scripted = relight.script(module, engine="native")
    with no_fallback():
        result = scripted(x)
    assert torch.is_tensor(result)
    assert_same(result.numpy(), to_numpy(module(x)))


def test_attention_weights_need_no_test_for_none():
    class Weights(nn.MultiheadAttention):
        def forward(self, x):
            return super().forward(x, x, x)[1].mean(0)

    agree(Weights(4, 2), floats(3, 4))


def test_training_updates_the_copy_alone():
    module, x = Block(2, 4, 2), floats(3, 2, 4, 4)
    before = to_numpy(dict(module.state_dict()))
    scripted = relight.script(module)
    result = scripted(x)
    assert_same(to_numpy(dict(module.state_dict())), before)
    assert_same(result, eager(module, x))
    assert_same(scripted.state_dict(), to_numpy(dict(module.state_dict())))
    assert_same(scripted.eval()(x), eager(module.eval(), x))


def test_nothing_is_shared_with_the_original_or_keeps_it_alive():
    module, x = Configured(), floats(3, 4)
    scripted, expected = relight.script(module), eager(module, x)
    module.table.zero_()
    module.sizes[:] = [4]
    assert_same(scripted(x), expected)
    layers = [nn.Linear(2, 2)]
    scripted, weight = relight.script(layers[0]), weakref.ref(layers.pop().weight)
    gc.collect()
    assert weight() is None and scripted.weight.shape == (2, 2)


def test_tensors_that_share_memory_still_do():
    class Views(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("whole", torch.zeros(2, 3))
            self.column = self.whole[:, 1]

        def forward(self, x):
            self.column += x
            return self.whole * 1

    agree(Views(), floats(2))


def test_a_shared_submodule_is_one_object():
    scripted = relight.script(hooked())
    scripted(floats(2, 4))
    assert scripted[0] is scripted[2] and scripted[0].calls == 2


def test_hooks_run_for_a_call_but_not_for_forward():
    module, x = hooked(), floats(2, 4)
    scripted = relight.script(module)
    assert_same(scripted.forward(x), eager(module.forward, x))
    assert_same(scripted[0](x), eager(module[0], x))


def test_a_modules_own_call_is_used():
    class Negated(nn.Linear):
        def __call__(self, x):
            return -super().__call__(x)

    agree(nn.Sequential(Negated(2, 2)), floats(2))
    scripted = agree(Negated(2, 2), floats(2))
    with pytest.warns(relight.SaveWarning, match="`__call__` is named `forward`"):
        scripted.save_to_buffer()


def test_exported_methods_and_properties():
    module, x = Streaming(), floats(1, 2, 4)
    scripted = agree(module, x)
    for each in (module, scripted):
        each.reset(steps=4)
    assert (scripted.history, scripted.seen, scripted.steps) == (None, [], 4)
    assert_same(scripted(x), eager(module, x))

    module, x = Derived(), floats(2, 4)
    scripted = relight.script(module)
    module.shift = scripted.shift = 5.0
    assert (scripted.shift, scripted.offset) == (5.0, 2.5)
    assert_same(scripted(x, 3, x), eager(module, x, 3, x))
    assert_same(scripted.conv(x), eager(module.conv, x))


def test_what_torch_cannot_tell_from_a_value_is_declared():
    class Declared(nn.Module):
        limit: Final = 3
        scale: float
        mask: Tensor | None

        def __init__(self):
            super().__init__()
            self.scale, self.mask, self.width = 1, None, 2
            self.table = torch.jit.Attribute({}, dict[str, float])
            self.names = relight.Attribute([], list[str])

        def forward(self, x):
            x = x if self.mask is None else x * self.mask
            return x * self.scale + self.table["a"] + len(self.names) + self.limit

    scripted, x = relight.script(Declared()), floats(2)
    scripted.scale, scripted.mask, scripted.table, scripted.names = 0.5, x, {"a": 2.0}, ["b"]
    assert_same(scripted(x), x * x * 0.5 + 6)
    with pytest.raises(TypeError, match="must be int"):
        scripted.width = "wide"
    with pytest.raises(AttributeError, match="cannot be assigned"):
        relight.script(nn.Linear(2, 2)).in_features = 3


def test_the_callers_own_classes_go_in_and_come_out():
    class Typed(nn.Module):
        def forward(
            self, given: Result, sizes: tuple[int, ...], *, pool: Pool = Pool.MAX
        ) -> tuple[Result, Pool]:
            pooled = given.pooled.amax(0) if pool is Pool.MAX else given.pooled.mean(0)
            return Result(pooled.view(sizes), given.count + isinstance(given, Result)), pool

    scripted, x = relight.script(Typed()), floats(3, 4)
    assert_same(scripted(Result(x, 1), (2, 2)), (Result(x.max(0).reshape(2, 2), 2), Pool.MAX))
    result, pool = scripted(Result(x, 1), [4], pool=Pool.MEAN)
    assert type(result) is Result and pool is Pool.MEAN
    assert_same(result.pooled, x.mean(0))


@pytest.mark.parametrize("jit", [relight, torch.jit])
def test_ignored_and_unused_methods(jit):
    class Partly(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.log, self.calls = nn.Linear(2, 2), logging.getLogger("partly"), 0
            self.total, self.sizes = torch.zeros(2), [0]

        @jit.ignore
        def in_python(self, x: Tensor) -> Tensor:
            self.log.debug(b"bytes are not compiled")
            self.calls += 1
            self.total.add_(1)
            self.sizes.append(len(x))
            return self.helper(self.linear(x)) + self.linear.bias

        def helper(self, x):
            return torch.from_numpy(np.cos(x.detach().numpy()))

        @jit.unused
        def debug(self, x):
            return eval("x")

        @jit.export
        def twice(self, x):
            return x * 2

        def forward(self, x, debugs: bool = False):
            return self.debug(x) if debugs else self.in_python(x) + self.calls * self.total

    module, x = Partly(), floats(3, 2)
    scripted = agree(module, x)
    assert_same(to_numpy(scripted.in_python(torch.from_numpy(x))), eager(module.in_python, x))
    assert (scripted.calls, scripted.sizes) == (2, [0, 3, 3])
    assert_same(scripted.twice(x), x * 2)
    with pytest.raises(NotImplementedError, match="marked `unused`"):
        scripted(x, True)


@pytest.mark.parametrize("compile", [relight.script, load, torch.jit.script])
def test_holding_a_compiled_module(compile):
    class Holder(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, x):
            return self.inner(x) + self.inner.bias

    layer, x = nn.Linear(2, 2), floats(3, 2)
    scripted = relight.script(Holder(compile(layer)), engine="native")
    with no_fallback():
        assert_same(scripted(x), eager(Holder(layer), x))
    assert list(scripted.state_dict()) == ["inner.weight", "inner.bias"]


def test_an_index_out_of_range_raises_as_in_python():
    scripted, x = relight.script(Chosen()), floats(3, 4)
    with pytest.raises(IndexError, match="out of range"):
        scripted(x, 4, "x")


def test_the_tree_is_that_of_torch_jit():
    module = nn.Sequential(Block(2, 4, 2), nn.LSTMCell(2, 2), nn.Linear(2, 2), nn.Linear(2, 2))
    module[3].weight = module[2].weight
    del module[1]
    ours, theirs = relight.script(module), torch.jit.script(module)
    for kind in ("parameters", "buffers"):
        expected = to_numpy(dict(getattr(theirs, f"named_{kind}")()))
        assert_same(mapped(dict(getattr(ours, f"named_{kind}")()), np.asarray), expected)
        assert_same(list(map(np.asarray, getattr(ours, kind)())), list(expected.values()))
    for kind in ("named_children", "named_modules"):
        mine, others = (
            [(n, m.original_name) for n, m in getattr(x, kind)()] for x in (ours, theirs)
        )
        assert mine == others
    assert_same(ours.state_dict(), to_numpy(dict(theirs.state_dict())))
    assert ours.get_submodule("0.downsample.1") is ours[0].downsample[-1]
    assert_same(np.asarray(ours.get_parameter("2.weight")), to_numpy(module[1].weight))
    assert (len(ours), list(ours), ours[0].conv1.stride) == (3, list(ours.children()), (2, 2))
    visited = []
    assert ours.to("cpu").apply(visited.append) is visited[-1]
    assert len(visited) == len(list(theirs.modules()))


def test_containers_from_python():
    module = Containers()
    scripted = relight.script(module)
    assert list(scripted.dict) == list(module.dict) and "x" in scripted.dict
    assert dict(scripted.dict.items())["x"].original_name == "Tanh"
    assert_same(scripted.shifts["a"], to_numpy(module.shifts["a"]))
    assert_same(list(scripted.scales), to_numpy(list(module.scales)))
    with pytest.raises(TypeError, match="not a container"):
        len(scripted)


def test_a_models_own_names_come_first():
    class Own(nn.Module):
        def __init__(self):
            super().__init__()
            self.graph = 3

        @torch.jit.export
        def apply(self, x: int):
            return x + self.graph

        @torch.jit.export
        def __len__(self):
            return 7

    for scripted in (relight.script(Own()), load(Own())):
        assert (scripted.graph, scripted.apply(1), len(scripted)) == (3, 4, 7)


@pytest.mark.parametrize(
    ("make", "x"), [(LanguageModel, np.array([[1, 2]])), (lambda: nn.LSTM(8, 8), floats(2, 1, 8))]
)
def test_load_state_dict_reaches_plans_and_tied_weights(make, x):
    scripted = agree(make(), x, engine="native")
    other, earlier = make(), copy.deepcopy(scripted)
    assert scripted.load_state_dict(other.state_dict(), strict=False)[1] == []
    assert_same(scripted(x), eager(other, x))
    scripted.load_state_dict(earlier.state_dict())
    assert_same(scripted(x), earlier(x))


def test_a_state_dict_that_does_not_fit_changes_nothing():
    scripted = relight.script(nn.Linear(2, 3))
    before = copy.deepcopy(scripted.state_dict())
    with pytest.raises(RuntimeError, match=r"lacks 'bias'; the module has no 'other'"):
        scripted.load_state_dict({"weight": floats(3, 2), "other": floats(1)})
    with pytest.raises(RuntimeError, match=r"'bias' is \[2\], not \[3\]"):
        scripted.load_state_dict({"weight": floats(3, 2), "bias": floats(2)})
    assert_same(scripted.state_dict(), before)


class Faulty(nn.Module):
    __constants__ = ("size",)

    def __init__(self, body):
        super().__init__()
        self.linear, self.size = nn.Linear(2, 2), 2
        self.layers, self.plain = nn.ModuleList([nn.ReLU()]), [nn.ReLU()]
        self.chain = nn.Sequential(nn.Bilinear(2, 2, 2))
        self.body = body

    def forward(self, x):
        return self.body(self, x)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda self, x: self.lineer(x), "no attribute `lineer`.*did you mean `linear`"),
        (lambda self, x: self.linear(x, x), "too many positional"),
        (lambda self, x: self.plain[0](x), "keep submodules in a ModuleList"),
        (lambda self, x: self.layers(x), "`ModuleList` has no `forward`"),
        (lambda self, x: self.layers[: x.dim()], "bounds are not constants"),
        (lambda self, x: self.chain(x), "missing the argument `input2`"),
        (lambda self, x: self.linear.double(), r"`double\(\)` of a `Linear`"),
        (lambda self, x: setattr(self, "size", 3), "is a constant"),
        (lambda self, x: setattr(self, "new", x), "initialise it in `__init__`"),
        (lambda self, x: setattr(self, "linear", self.linear), "assigning the submodule"),
        (lambda self, x: nn.Softmax(0)(x), "Softmax"),
    ],
)
def test_errors_name_the_line(body, message):
    with pytest.raises(relight.CompileError, match=f"(?s){message}") as caught:
        relight.script(nn.Sequential(Faulty(body)))
    assert f"test_modules.py:{body.__code__.co_firstlineno}" in str(caught.value)


def test_what_is_refused_as_a_whole():
    with pytest.raises(relight.CompileError, match=r"`0\.weight` is lazy"):
        relight.script(nn.Sequential(nn.LazyLinear(2)))
    with pytest.raises(relight.CompileError, match="meta tensor, as `weight` is"):
        relight.script(nn.Linear(2, 2, device="meta"))
    module = nn.Sequential()
    module.append(module)
    with pytest.raises(relight.CompileError, match="holds itself"):
        relight.script(module)


def test_a_submodule_that_is_never_called_may_have_errors():
    module = Faulty(lambda self, x: self.linear(x))
    module.spare = Faulty(lambda self, x: self.absent)
    scripted = agree(module, floats(2))
    with pytest.raises(relight.CompileError, match="no attribute `absent`"):
        scripted.spare(floats(2))
