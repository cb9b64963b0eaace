"""What a compiled type does not say of a value: its class, its properties, the memory it is on."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from support.against_eager import cases, check_answers, sample
from torch import nn

import relight

CASES = []
case = cases(CASES)


@case
def the_class_of_a_new_dict(x):
    ordered, plain = OrderedDict(a=1), {"a": 1}
    return type(ordered) is dict, type(ordered) is OrderedDict, type(plain) is dict


def first_or_itself(given):
    if type(given) is dict:
        return given["a"]
    return given + 1


@case
def a_plain_dict_rules_out_the_other_branch(x):
    return first_or_itself({"a": x}), first_or_itself({"a": x} if len(x) > 2 else x)


@case
def a_complex_item(x):
    item = (x[0, 0] * 1j if len(x) > 2 else x[0, 0]).item()
    return isinstance(item, complex), isinstance(item, (int, complex)), isinstance(item, float)


@case
class SliceOfModules(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.ReLU(), nn.Tanh()])

    def forward(self, x):
        rest = self.layers[1:]
        return isinstance(rest, nn.ModuleList), isinstance(rest, nn.Module), isinstance(rest, tuple)


class Properties(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = 0

    @property
    def many(self):
        if self.rows < 3:
            raise AttributeError("too few")
        return self.rows

    @property
    def twice(self):
        return 2 * self.many

    @property
    def only_in_python(self):
        return np.hanning(self.rows)

    def forward(self, x):
        self.rows = len(x)
        found = [hasattr(self, "many"), hasattr(self, "twice"), hasattr(self, "only_in_python")]
        return found, getattr(self, "twice", -1)


class Tagged(torch.Tensor):
    pass


class Weight(nn.Parameter):
    pass


class Doubling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        result = super().__torch_function__(function, types, args, kwargs)
        return result + result if function is torch.mul else result


@case
class HarmlessSubclasses(nn.Module):
    def __init__(self):
        super().__init__()
        self.tagged, self.weight = torch.ones(4).as_subclass(Tagged), Weight(torch.ones(4))
        self.register_buffer("unread", torch.ones(4).as_subclass(Doubling))

    def forward(self, x):
        return x * self.tagged + self.weight


@case
class ConjugateViews(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = torch.tensor([1 + 2j, 3 - 1j])
        self.mirror, self.alone = self.base.conj(), torch.tensor([1j]).conj()

    def forward(self, x):
        self.base.mul_(1j)
        self.alone.add_(1j)
        return self.mirror + 0, self.alone + 0


@pytest.mark.parametrize("case", CASES)
def test_answers_are_those_of_python(case):
    check_answers(case)


def test_hasattr_runs_a_property_that_may_fail():
    original, scripted = Properties(), relight.script(Properties(), engine="python")
    for x in (sample(3), sample(2)):
        assert scripted(x) == original(x)


def test_the_class_of_a_dict_is_found_at_run_time():
    def classes(is_ordered: bool):
        held = OrderedDict(a=1) if is_ordered else {"a": 1}
        return type(held) is dict, type(held).__name__

    scripted = relight.script(classes, engine="python")
    assert [scripted(True), scripted(False)] == [(False, "OrderedDict"), (True, "dict")]


def test_a_slice_of_modules_that_was_passed_on_is_not_taken_for_a_tuple():
    def is_list(layers):
        return isinstance(layers, nn.ModuleList)

    class Passing(SliceOfModules):
        def forward(self, x):
            return is_list(self.layers[1:])

    with pytest.raises(relight.CompileError, match=r"may be a slice of a `?ModuleList"):
        relight.script(Passing())


def test_a_tensor_with_its_own_torch_function_is_refused():
    class Holder(nn.Module):
        def __init__(self):
            super().__init__()
            self.scales = [torch.ones(4).as_subclass(Doubling)]

        def forward(self, x):
            return torch.mul(x, self.scales[0])

    with pytest.raises(relight.CompileError, match="`Doubling` has its own `__torch_function__`"):
        relight.script(Holder())


class OtherDtypes(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = torch.tensor([1 + 2j, 3 - 1j])
        self.pairs, self.negated = torch.view_as_real(self.base), self.base.conj().imag
        self.bits = self.pairs.view(torch.int32)

    def forward(self, x):
        self.pairs.add_(x[:2, :2])
        return self.base + 0, self.bits + 0, self.negated + 0


def test_views_of_another_dtype_share_memory():
    original, scripted = OtherDtypes(), relight.script(OtherDtypes(), engine="python")
    for _ in range(2):
        torch.testing.assert_close(scripted(sample()), original(sample()))
