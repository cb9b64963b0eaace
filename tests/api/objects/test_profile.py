"""`profile`, and the command of that name. No test here depends on how long anything takes."""

import sys

import numpy as np
import pytest
import torch
from support.comparing import assert_same
from support.engines import ENGINES, load, no_fallback, saved
from support.values import floats
from torch import Tensor, nn

import relight
from relight.cli import main

UNPLANNED = "def f(x):\n  y = torch.histc(x)\n  return y.exp()"


class Accumulator(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)
        self.register_buffer("total", torch.zeros(3))
        self.calls = 0

    def forward(self, x):
        print("called")
        self.calls += 1
        self.total += self.linear(x).tanh()
        x.mul_(2)
        return self.total.clone()


def located(timings):
    return [f"{each.description}  ({each.location})" for each in timings]


def test_a_plan_is_timed_by_step_and_by_line():
    module, x = load(nn.Sequential(nn.Linear(8, 8), nn.Softmax(1)), "auto"), floats(4, 8)
    profile = module.profile(x)
    assert located(profile.steps[:-1]) == list(module.explain(x).steps)
    assert profile.fallbacks == () and profile.seconds > 0
    assert sum(step.seconds for step in profile.steps) == pytest.approx(profile.seconds)
    assert sum(line.seconds for line in profile.lines) == pytest.approx(
        sum(step.seconds for step in profile.steps)
    )
    assert any("F.linear(input" in line.description for line in profile.lines)
    assert "By step:" in str(profile) and "linear.py" in str(profile)
    # The plan that later calls use is not the one with the clock readings.
    with no_fallback():
        module(x)
    assert len(module.forward._dispatcher.variants.plans) == 1


HALVING = """def f(x):
  while float(x.abs().max()) > 1:
    x = (x / 2)[x != 0]
  return x.exp(), "{}".format(x.numel()).title()"""


def test_an_outlined_call_is_explained_and_timed_through_its_regions():
    module, x = load(HALVING, "auto"), np.float32([8, 0, 2])
    explanation, profile = module.explain(x), module.profile(x)
    assert "a host program and" in str(explanation)
    assert any("exp" in step for step in explanation.steps)
    assert any("exp" in step.description for step in profile.steps)
    assert "host code" in profile.steps[-1].description
    assert sum(step.seconds for step in profile.steps) == pytest.approx(profile.seconds)
    assert x.tolist() == [8, 0, 2]


def test_a_call_that_goes_back_to_python_is_not_called_one_native_call():
    detour = load(HALVING.replace('"{}".format(x.numel()).title()', "str(x)"))
    callback = load("def f(x):\n  return torch.frexp(x)")
    for module, cause in ((detour, "Python"), (callback, "NumPy")):
        explanation = module.explain(np.float32([8, 0, 2]))
        assert cause in explanation.fallbacks[0] and "one native call" not in str(explanation)


def test_a_part_with_no_plan_is_timed_by_line_and_says_why():
    tracer = sys.gettrace()
    profile = load(UNPLANNED).profile(floats(9))
    assert "exact value of a float" in profile.fallbacks[0]
    assert {"y = torch.histc(x)", "return y.exp()"} <= {line.description for line in profile.lines}
    assert sum(line.seconds for line in profile.lines) == pytest.approx(profile.seconds)
    assert "not native: a part runs in Python" in str(profile) and sys.gettrace() is tracer


@pytest.mark.parametrize("engine", [*ENGINES, "auto"])
def test_it_leaves_the_state_the_arguments_and_the_output_alone(engine, capsys):
    theirs, x = Accumulator(), floats(3)
    module, argument = load(theirs, engine), x.copy()
    assert bool(module.profile(argument).steps) == (engine != "python")
    assert_same(argument, x)
    assert module.calls == 0 and capsys.readouterr().out == ""
    assert_same(module(argument), theirs(torch.tensor(x)).detach().numpy())


def test_a_call_that_fails_raises_its_own_error():
    with pytest.raises(relight.ExecutionError, match="out of"):
        load("def f(x):\n  return x[7]").profile(floats(3))


def test_scripts_gradients_and_scalar_code():
    @relight.script
    def energy(x: Tensor) -> Tensor:
        return x.sin().sum()

    @relight.script
    def total(n: int) -> int:
        return sum(i * i for i in range(n))

    assert any("sin" in step.description for step in energy.profile(floats(3)).steps)
    gradient = relight.grad(energy).profile(x=floats(3))
    assert any("cos" in step.description for step in gradient.steps)
    assert "a host program" in str(total.profile(10))


def test_a_model_keeps_its_own_profile():
    class Shaped(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.profile = 5

    module = load(Shaped())
    module.profile += 1
    assert module.profile == 6 and module.forward.profile(floats(2)).steps


def test_source_text_cannot_drive_the_terminal():
    text = str(load(UNPLANNED.replace("y.exp()", "y.exp()  # \x1b[2J")).profile(floats(3)))
    assert "\x1b" not in text and "\\x1b[2J" in text


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.pt").write_bytes(saved(Accumulator()))
    np.save("x.npy", floats(3))
    assert main(["profile", "m.pt", "x.npy"]) == 0
    assert "tanh" in capsys.readouterr().out
    assert main(["profile", "m.pt", "[1.0, 2, 3]", "--method", "linear", "--engine", "python"]) == 0
    assert "not native: the engine is 'python'" in capsys.readouterr().out
    assert main(["profile", "m.pt"]) == 1
    assert "`x`" in capsys.readouterr().err
