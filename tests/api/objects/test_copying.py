"""Copies of values and of loaded modules, and the walks over values."""

import copy
import io

import numpy as np
import pytest
import torch
from support.against_torch import torch_call
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback, saved
from support.values import floats
from torch import Tensor, nn

import relight
from relight.tensor import dtypes
from relight.tensor.core import adopt
from relight.tensor.interop import share
from relight.types import structural as t
from relight.types.nominal import ClassType
from relight.values.copying import deep_copy, shallow_copy
from relight.values.futures import Future
from relight.values.objects import Object
from relight.values.traversal import overlaps, reachable

BOX = ClassType("Box")
BOX.add_attribute("held", t.ANY)


def box(value):
    result = Object(BOX)
    result.set(0, value)
    return result


def test_a_deep_copy_keeps_sharing_views_and_cycles():
    tensor, items = adopt([1, 2, 3], dtypes.INT64), []
    root = (items, {tensor: tensor.view((2,), (1,), 1)}, box(items))
    items += [root, tensor]
    twin = deep_copy(root)
    ((key, view),) = twin[1].items()
    assert twin[0][0] is twin and twin[2]["held"] is twin[0] and twin[0][1] is key
    assert not overlaps(root, twin)
    key.array[2] = 9
    assert (view.array.tolist(), tensor.array.tolist()) == ([2, 9], [1, 2, 3])


def test_a_future_is_not_copied():
    with pytest.raises(relight.Error, match=r"`Future\[int\]` cannot be copied"):
        deep_copy([box(Future(t.INT))])


def test_a_shallow_copy_shares_what_is_held():
    original = box([1])
    twin = shallow_copy(original)
    assert twin["held"] is original["held"]
    twin.set(0, shallow_copy(twin["held"]))
    twin["held"].append(2)
    assert (original["held"], twin["held"]) == ([1], [1, 2])


def test_a_walk_skips_what_is_inside_a_pruned_value():
    root = ["a", box("b"), {"c": ("d",)}]
    found = reachable(root, prune=lambda value: isinstance(value, (Object, tuple)))
    assert sorted(value for value in found if isinstance(value, str)) == ["a", "c"]


def test_only_mutable_parts_overlap():
    tensor, items, constant, array = adopt([1, 2], dtypes.INT64), [], (1, "a"), np.zeros(4)
    assert overlaps([tensor], box(tensor.view((1,), (1,), 1)))
    assert overlaps((items,), {"k": items})
    assert overlaps(share(array[:3]), share(array[2:]))
    assert not overlaps(share(array[:2]), share(array[2:]))
    assert not overlaps([constant, []], [constant, []])


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.register_buffer("total", torch.zeros(3))
        self.sizes = [0]

    def forward(self, x):
        self.total.add_(self.layer(x))
        self.sizes[0] = x.size(0)
        return self.total * 2


@pytest.mark.parametrize("engine", ENGINES)
def test_a_copied_module_goes_its_own_way_as_in_pytorch(engine):
    archive, inputs = saved(Stream()), [floats(3) for _ in range(4)]

    def run(module, call):
        results = [call(module, inputs[0])]
        twin = copy.deepcopy(module)
        return results + [call(each, x) for x in inputs[1:] for each in (twin, twin, module)]

    expected = run(torch.jit.load(io.BytesIO(archive)), lambda m, x: torch_call(m, (x,))[0])
    assert_same(run(load(archive, engine), lambda m, x: m(x)), expected)


def test_handles_that_are_copied_together_stay_related():
    module, x = load(Stream()), floats(3)
    before = module.layer(x)
    twin, child = copy.deepcopy([module, module.layer])
    assert child is twin.layer
    assert twin._relight_model.engine is not module._relight_model.engine
    assert child._relight_object["weight"].storage.is_fixed
    with no_fallback():
        assert_same(child(x), before)
        child.weight = np.zeros((3, 3), np.float32)
        assert_same(child(x), child.bias)
        assert_same(module.layer(x), before)


class Restores(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.ones(2)

    def forward(self):
        return self.weight + 0

    @torch.jit.export
    def __getstate__(self):
        return self.weight, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, bool]):
        self.weight, self.training = state[0] * 2, state[1]


def test_a_copy_goes_through_getstate_and_setstate():
    archive = saved(Restores())
    twin = copy.deepcopy(load(archive))
    assert_same(twin(), torch_call(copy.deepcopy(torch.jit.load(io.BytesIO(archive))), ())[0])
    assert twin._relight_object["weight"].storage.is_fixed


def test_a_shallow_copy_of_a_module_shares_its_state():
    module = load(Stream())
    twin = copy.copy(module)
    twin(floats(3))
    twin.training = False
    assert (module.sizes, module.training, module.layer) == ([3], True, twin.layer)
