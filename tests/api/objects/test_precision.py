"""`precision="bfloat16"`: which plans may use it, and what stays exact."""

import copy
import pickle

import numpy as np
import pytest
import torch
from support.engines import finish_compiling, load, saved
from torch import nn

import relight
from relight.native.llvm import jit
from relight.native.regions import plan

X = np.linspace(-1, 1, 3, dtype=np.float32)[None]


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 3)

    def forward(self, x):
        return self.head(x)

    @torch.jit.export
    def repeated(self, x, words: list[str]):
        for word in words:
            if word.startswith("a"):
                x = self.head(x)
        return x


@pytest.fixture(scope="module")
def archive():
    return saved(Layers().eval())


@pytest.fixture
def allowed(monkeypatch):
    """Makes a call, and gives the `may_use_bfloat16` of each target that it was scheduled for."""
    seen, schedule = set(), plan.schedule

    def watched(trace, target):
        seen.add(target.may_use_bfloat16)
        return schedule(trace, target)

    def run(call, *args, **keywords):
        seen.clear()
        call(*args, **keywords)
        return seen.copy()

    monkeypatch.setattr(plan, "schedule", watched)
    return run


ROUTES = {
    "module": lambda module: module(X),
    "submodule": lambda module: module.head(X),
    "deepcopy": lambda module: copy.deepcopy(module)(X),
    "copy": lambda module: copy.copy(module)(X),
    "freeze": lambda module: relight.freeze(module)(X),
    "pickle": lambda module: pickle.loads(pickle.dumps(module))(X),
    "pickled submodule": lambda module: pickle.loads(pickle.dumps(module.head))(X),
    "gradient": lambda module: relight.grad(module, mode="vjp")(X, X),
    "loop": lambda module: module.repeated(X, ["a", "b", "a"]),
    "explain": lambda module: module.explain(X),
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_the_option_reaches_the_planner(archive, allowed, route):
    assert allowed(route, load(archive, precision="bfloat16")) == {True}
    assert allowed(route, load(archive)) == {False}


def test_code_that_is_compiled_on_another_thread(archive, allowed):
    def until_hot(module):
        for _ in range(150):
            module(X)
        finish_compiling()

    assert allowed(until_hot, load(archive, "auto", precision="bfloat16")) == {True}


def test_a_caller_runs_a_module_at_its_own_precision(archive, allowed):
    rounding = load(archive, precision="bfloat16")
    rounding(X)

    def script(x):
        return rounding(x)

    assert allowed(relight.script(script, engine="native"), X) == {False}


def test_an_archive_does_not_record_it(archive):
    rounding = load(archive, precision="bfloat16")
    rounding(X)
    assert rounding.save_to_buffer() == load(archive).save_to_buffer()


def test_both_precisions_share_their_kernels(archive):
    load(archive)(X)
    before = set(jit._kernels)
    load(archive, precision="bfloat16")(X)
    assert set(jit._kernels) == before


def test_explain_says_so(archive):
    assert "may use bfloat16" in str(load(archive, precision="bfloat16").explain(X))
    assert "bfloat16" not in str(load(archive).explain(X))
    assert "bfloat16" not in str(load(archive, "python", precision="bfloat16").explain(X))


@pytest.mark.parametrize("precision", ["bf16", "float32", "", True, torch.bfloat16, ["exact"]])
def test_another_value_is_refused(archive, tmp_path, precision):
    message = "precision is 'exact' or 'bfloat16', not "
    with pytest.raises(ValueError, match=message):
        load(archive, precision=precision)
    with pytest.raises(ValueError, match=message):
        relight.compile(load(archive), tmp_path / "m.so", [("forward", (X,))], precision=precision)


@pytest.mark.parametrize(
    ("loaded", "asked", "expected"),
    [
        (["exact"], None, "exact"),
        (["exact"], "bfloat16", "bfloat16"),
        (["bfloat16"], None, "bfloat16"),
        (["bfloat16"], "exact", "exact"),
        (["bfloat16", "exact"], None, "exact"),
    ],
)
def test_the_precision_of_a_library(archive, allowed, tmp_path, loaded, asked, expected):
    pytest.importorskip("ziglang")
    models = {each: load(archive, precision=each) for each in loaded}

    def compile_():
        examples = [(name, (X,)) for name in models]
        report = relight.compile(models, tmp_path / "m.so", examples, precision=asked)
        assert report.precision == expected
        assert ("may use bfloat16" in str(report)) == (expected == "bfloat16")

    assert allowed(compile_) == {expected == "bfloat16"}


def test_a_large_layer_is_rounded_only_where_it_is_allowed(tmp_path):
    torch.manual_seed(0)
    layer, x = nn.Linear(1024, 1024).eval().requires_grad_(False), torch.randn(1, 1024)
    weight, archive = layer.weight, saved(layer)
    factors = {
        "nothing": (x, weight),
        "weights": (x, weight.bfloat16()),
        "both": (x.bfloat16(), weight.bfloat16()),
    }
    answers = {
        name: nn.functional.linear(a.double(), b.double(), layer.bias.double()).numpy()
        for name, (a, b) in factors.items()
    }

    def rounded_by(model):
        """The answers are about 3e-3 apart, and float32 sums are within 1e-5 of them."""
        result = model(x.numpy())
        assert result.dtype == np.float32
        (name,) = (name for name, each in answers.items() if np.abs(result - each).max() < 1e-5)
        return name

    def library_of(model, precision):
        pytest.importorskip("ziglang")
        path = tmp_path / f"lib{precision}.so"
        relight.compile(model, path, [("forward", (x.numpy(),))], precision=precision)
        return relight.load_library(path)

    # Which factors are rounded, if any, depends on the processor.
    rounding, exact = load(archive, precision="bfloat16"), load(archive)
    chosen = rounded_by(rounding)
    assert ("bfloat16" in rounding.explain(x.numpy()).steps[-1]) == (chosen != "nothing")
    assert (
        rounded_by(exact) == rounded_by(load(archive, "python", precision="bfloat16")) == "nothing"
    )
    assert rounded_by(copy.deepcopy(rounding)) == chosen
    np.testing.assert_array_equal(rounding.state_dict()["weight"], weight)
    assert rounded_by(load(rounding.save_to_buffer())) == "nothing"

    # These share their weights with a module that has plans of the other precision.
    def script(x):
        return rounding(x)

    assert rounded_by(relight.script(script, engine="native")) == "nothing"
    assert rounded_by(library_of(rounding, "exact")) == "nothing"
    assert rounded_by(library_of(exact, "bfloat16")) == chosen
    assert (rounded_by(exact), rounded_by(rounding)) == ("nothing", chosen)
