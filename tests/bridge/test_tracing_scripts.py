"""A script that traced code calls keeps its control flow and its state."""

import pytest
import torch
from support.comparing import assert_same
from support.traces import check_calls, check_refused, trace
from support.values import floats, to_numpy
from torch import nn

import relight

pytestmark = pytest.mark.filterwarnings("error::relight.TracerWarning")

SCRIPTERS = {"torch": torch.jit.script, "relight": relight.script(engine="python")}


def shrunk(
    x: torch.Tensor, sizes: list[int], bound: float = 1.0, extra: torch.Tensor | None = None
):
    trips = 0
    while x.abs().sum() > bound:
        x, trips = x / 2, trips + 1
    if extra is not None:
        extra.add_(trips)
    return x.reshape(sizes), trips, [x.sum(), x.max()]


@pytest.mark.parametrize(
    "script", [*SCRIPTERS.values(), torch.jit.script_if_tracing], ids=[*SCRIPTERS, "if_tracing"]
)
def test_functions(script):
    def calling(function):
        def f(x):
            total = torch.tensor(0)
            y, trips, (a, b) = function(x, [-1, x.size(0)], extra=total)
            return y * y.size(1) + trips + total.item(), a - b, function(y, [-1], 0.1)[0]

        return f

    traced = trace(calling(script(shrunk)), (floats(3, 2),))
    check_calls(traced, calling(shrunk), (floats(1, 2) / 100,), (floats(5, 2) * 9,))


def converted(x: torch.Tensor, dtype: torch.dtype, table: dict[str, tuple[float, bool]]):
    scale, negates = table["a"]
    return {"y": x.to(dtype) * (-scale if negates else scale)}, x.size(0) / 2


@pytest.mark.parametrize("script", SCRIPTERS.values(), ids=SCRIPTERS)
def test_other_kinds_of_argument(script):
    def calling(function):
        return lambda x: function(x, torch.float64, {"a": (x.size(0) / 4, x.size(0) > 3)})

    traced = trace(calling(script(converted)), (floats(3),))
    check_calls(traced, calling(converted), (floats(5),))


def positive_part(x: torch.Tensor) -> torch.Tensor | None:
    return x[x > 0] if x.max() > 0 else None


def test_what_python_sees_of_a_result_is_checked():
    script = torch.jit.script(positive_part)
    traced = trace(lambda x: script(x) * 2, (abs(floats(3)),))
    check_calls(traced, lambda x: positive_part(x) * 2, (floats(9),))
    check_refused(traced, (-abs(floats(3)),), "`positive_part` is a")


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.calls, self.width = nn.Linear(2, 2), 0, 2
        self.register_buffer("last", torch.zeros(2))

    def forward(self, x):
        self.calls += 1
        self.last = self.last + x.sum(0)
        return self.layer(x) * self.calls if x.sum() > 0 else x


class Outer(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.after = inner, nn.Linear(2, 2)

    def forward(self, x):
        y = self.inner(x) + self.inner.layer(x) + self.inner.last
        self.inner.last = self.inner.last / self.inner.width
        return self.after(y)


@pytest.mark.parametrize("script", SCRIPTERS.values(), ids=SCRIPTERS)
def test_submodules(script):
    plain = Outer(Running())
    original = Outer(script(plain.inner))
    original.after = plain.after
    traced = trace(original, (abs(floats(3, 2)),))
    assert original.inner.calls == traced.inner.calls == 0
    assert not original.inner.last.any()
    assert sorted(traced.state_dict()) == sorted(plain.state_dict())
    check_calls(traced, plain, *[(sign * abs(floats(4, 2)),) for sign in (1, -1, 1)])


def test_a_script_function_leaves_the_module_that_it_calls_alone():
    plain = Running()
    module = relight.script(plain, engine="python")

    @relight.script(engine="python")
    def twice(x: torch.Tensor):
        return module(module(x))

    traced = trace(lambda x: twice(x) + 1, (floats(3, 2),))
    assert module.calls == 0
    check_calls(traced, lambda x: plain(plain(x)) + 1, (floats(2, 2),), (floats(4, 2),))


def test_weights_stay_tied_to_a_scripted_submodules():
    original = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    original[0].weight = original[1].weight
    original[1] = torch.jit.trace(original[1], torch.ones(2))
    state = trace(original, (floats(2),)).state_dict()
    assert state["0.weight"].ctypes.data == state["1.weight"].ctypes.data


@pytest.mark.parametrize("script", SCRIPTERS.values(), ids=SCRIPTERS)
def test_a_module_that_a_function_calls_in_a_loop(script):
    plain = nn.Linear(2, 2)
    plain.register_forward_hook(doubling)
    module = script(plain)

    def f(x):
        return torch.while_loop(
            lambda n, v: n < x.size(0), lambda n, v: (n + 1, module(v)), (0, x)
        )[1]

    check_calls(trace(f, (floats(1, 2),)), lambda x: plain(plain(x)), (floats(2, 2),))


def doubling(module, args: tuple[torch.Tensor], result: torch.Tensor):
    return result * 2


def test_a_script_that_draws_cannot_be_checked():
    with pytest.warns(relight.TracerWarning, match="draws random numbers"):
        trace(nn.Sequential(torch.jit.script(nn.Dropout())), (floats(64),))


def test_a_module_that_torch_has_compiled_is_taken_as_it_is():
    original, x = nn.Linear(2, 2), torch.ones(2)
    with pytest.warns(relight.TracerWarning, match="compiled already"):
        traced = relight.trace(torch.jit.script(original), x)
    assert_same(traced(x.numpy()), to_numpy(original(x)))
