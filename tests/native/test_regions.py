"""A region's instructions: guards on what it is given, its effects, and the making of its result."""

import numpy as np
import pytest
import torch
from support.against_torch import check, check_twice, torch_call
from support.comparing import assert_same
from support.engines import load, no_fallback
from support.values import floats
from torch import Tensor, nn

import relight


def plans(module):
    return [*module.forward._dispatcher.variants.plans.values()]


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.scale = 2.0
        self.total = torch.zeros(3)

    def forward(self, x):
        self.total = self.total + self.layer(x) * self.scale
        return self.total


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), Counter()

    def forward(self, x):
        return self.second(self.first(x))


def test_only_the_way_to_the_state_is_loaded_and_it_starts_at_the_receiver():
    module = load(Outer())
    module(floats(3))
    (plan,) = plans(module)
    loads = [line for line in plan.code.text().splitlines() if " = slot " in line]
    assert [line.split(",")[0] for line in loads] == ["r2 = slot r0", "r3 = slot r2"]
    assert plan.code.constants == []


def test_strides_that_lead_to_no_element_are_not_guarded():
    module = load("def f(x, y):\n  return x + 1, y * 2")
    module(floats(1, 4), floats(0, 3))
    x, y = floats(3, 8)[1:2, :4], floats(5, 6)[:0, ::2]
    with no_fallback():
        assert_same(module(x, y), (x + 1, y * 2))
    assert len(plans(module)) == 1


def test_more_values_than_fit_on_the_stack():
    script = "def f(xs: List[Tensor]):\n  return xs[::-1], xs[0] + xs[-1]"
    check_twice(script, lambda: ([floats(3) for _ in range(600)],))


def test_a_dict_is_changed_in_its_order():
    script = """def f(d: Dict[str, Tensor]):
  d["b"] = d["b"] + 1
  d["a"] = d.pop("a") * 2
  d["e"] = d.pop("c")
  return list(d.keys()), d["a"]"""
    module = load(script)
    for _ in range(2):
        given = {key: floats(2) for key in "abcd"}
        keys, doubled = module(dict(given))
        assert keys == ["b", "d", "a", "e"]
        assert_same(doubled, given["a"] * 2)


def test_values_that_only_python_can_compare_are_guarded():
    @relight.script(engine="native")
    def scaled(x, factor: complex):
        return x * factor.imag

    for factor in (2j, complex(0, 2), 3j, complex(0, -0.0), 0j):
        result = scaled(np.ones(2), factor)
        assert result.tobytes() == np.full(2, factor.imag).tobytes()


def test_a_list_that_keeps_changing_is_refused(no_outlining):
    module = load("def f(x, tokens: List[int]):\n  return x + torch.tensor(tokens).sum()")
    for start in range(40):
        tokens = [*range(start, start + 20)]
        assert module(np.zeros(1), tokens) == sum(tokens)
    assert len(plans(module)) < 5
    assert "keeps changing" in module.explain(np.zeros(1), [1] * 20).fallbacks[0]


class Knobs(nn.Module):
    knobs: dict[str, Tensor]

    def __init__(self):
        super().__init__()
        self.means = torch.zeros(4, 1)
        self.knobs = {"gain": torch.ones(1), "tone": torch.ones(1)}

    def forward(self, x, row: int):
        before = self.knobs["gain"] + self.knobs["tone"]
        self.means.add_(x)
        after = self.knobs["gain"] * 2
        self.knobs["tone"].mul_(0.5)
        tail = self.knobs["tone"][:1].clone()
        self.knobs["gain"], self.knobs["tone"] = self.means[row], self.means[3]
        return before, after, tail, self.means.sum()


def test_state_that_views_other_state_sees_its_writes():
    check(Knobs(), *[(floats(4, 1), row) for row in (1, 1, 1, 0, 0, 3, 3, 1, 1)])


class Window(nn.Module):
    def __init__(self):
        super().__init__()
        self.samples = torch.zeros(8)
        self.recent = torch.zeros(4)

    def forward(self, x):
        self.recent.add_(x)
        self.samples[:6] *= 0.5
        middle = self.recent[1:3]
        self.recent = self.samples[3:7]
        return middle * 1, self.samples * 1, self.recent.sum()


def test_a_write_through_a_view_reaches_the_state_that_it_views():
    check(Window(), *[(floats(4),) for _ in range(5)])


def test_a_caller_s_overlapping_tensors_see_each_other_s_writes():
    script = """def f(x, y):
  x.add_(1)
  return x * y, y[1:]"""
    module = load(script)
    for start in (1, 1, 2, 4, 0):
        ours, theirs = torch.arange(8.0), torch.arange(8.0)
        theirs[:4] += 1
        product, rest = module(ours[:4], ours[start : start + 4])
        assert torch.equal(product, theirs[:4] * theirs[start : start + 4])
        assert torch.equal(ours, theirs) and rest.data_ptr() == ours[start + 1 :].data_ptr()


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_tensors_enter_and_leave(dtype):
    script = """def f(z, w):
  w.mul_(z)
  return z * z, z[1:].t(), torch.view_as_real(z), torch.imag(w), (z + 1)[:, 1]"""

    def arguments(rows):
        return tuple((floats(rows, 3) + 1j * floats(rows, 3)).astype(dtype) for _ in range(2))

    check(script, *map(arguments, (4, 4, 5, 6)))


def test_new_containers_inside_tuples_are_filled():
    script = "def f(x):\n  return x[0], ([x * 2], {'a': (x + 1, [x])}), [[1], [2, 3]]"
    check_twice(script, lambda: (floats(2),))


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = [torch.randn(3, 3) for _ in range(3)]

    def forward(self, x):
        for weight in self.weights:
            x = x @ weight
        return x, self.weights[-1][1]

    @torch.jit.export
    def total(self, x):
        return x + torch.stack(self.weights).sum(0) @ self.weights[0]

    @torch.jit.export
    def change(self, how: int):
        if how == 0:
            self.weights.reverse()
        elif how == 1:
            self.weights.pop()
        elif how == 2:
            self.weights[1].mul_(2)


@pytest.mark.parametrize("method", ["forward", "total"])
def test_a_list_of_weights_is_not_taken_apart_but_its_changes_show(method):
    theirs, x = Stack(), floats(3, 3)
    module = load(theirs)
    ours = getattr(module, method)
    ours(x)
    (plan,) = ours._dispatcher.variants.plans.values()
    assert plan.code.text().count(" = item ") == (method == "forward")
    for how in (3, 0, 1, 2):
        for each in (module, theirs):
            each.change(how)
        assert_same(ours(x), torch_call(theirs, (x,), method)[0], 10)


class Columns(nn.Module):
    def __init__(self):
        super().__init__()
        self.grid = torch.randn(5, 40)
        self.first, self.second = self.grid[:, 0].clone(), self.grid[:, 1].clone()

    def forward(self, x, i: int, j: int):
        self.first.add_(self.second[: self.first.size(0)] * 0.5 + x)
        result = self.second * 1, self.first[1:].clone(), self.grid.sum()
        self.first, self.second = self.grid[: 2 + i % 4, i], self.grid[:, j]
        return result


def test_views_that_move_within_a_written_storage_share_a_plan():
    theirs = torch.jit.script(Columns())
    module = load(theirs)
    for step in range(60):
        args = floats(1), step * 7 % 40, step * 2 % 40
        with no_fallback():
            assert_same(module(*args), torch_call(theirs, args)[0], 10)
        if step == 20:
            made = module._relight_model.engine.family.plans_made
    assert module._relight_model.engine.family.plans_made <= made + 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_tensors_enter_and_leave(dtype):
    module = load("def f(x, y):\n  y.add_(x)\n  return x * 2, x[1:], y")
    for length in (4, 4, 5, 6):
        x, y = torch.randn(2, length).to(dtype).unbind()
        expected = x * 2, x[1:], y + x
        with no_fallback():
            assert all(map(torch.equal, module(x, y), expected))
        assert torch.equal(y, expected[2])


def test_a_detached_view_of_an_argument_has_no_history():
    module = load("def f(x):\n  return x[1:], x[1:].detach()")
    for _ in range(3):
        x = torch.ones(3)
        with no_fallback():
            view, detached = module(x)
        assert view._base is x and detached._base is None
        assert detached.data_ptr() == view.data_ptr()
