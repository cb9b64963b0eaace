"""Libraries of loaded, scripted and traced modules and of gradients, against eager PyTorch."""

import copy
import enum
import io
import pickle
from typing import Any

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import relight

pytest.importorskip("ziglang")

X = torch.tensor([0.5, -1.0, 2.0])
SCALE = 2.0


class Side(enum.Enum):
    LEFT = 1
    RIGHT = 2


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
        self.register_buffer("total", torch.zeros(3))
        self.count, self.gain, self.tag, self.seen = 0, 1.5, "é", [0]

    def forward(self, x: Tensor):
        x.mul_(2)
        self.total += x
        self.count += 1
        self.seen.append(self.count)
        return self.layers(self.total) * self.gain

    @torch.jit.export
    def noise(self, n: int):
        return torch.randn(n), torch.rand(n), torch.randint(0, 10, [n])

    @torch.jit.export
    def check(self, side: Side, a: Any):
        assert side == Side.LEFT, "wrong side"
        if isinstance(a, int):
            raise ValueError("an int")
        return self.tag, Side.RIGHT


def loaded(module, **options):
    torch.jit.save(torch.jit.script(module), stream := io.BytesIO(), **options)
    return relight.load(stream)


def compiled(model, folder, examples, **options):
    relight.compile(model, path := folder / "libmodel.so", examples, **options)
    return relight.load_library(path)


def assert_close(actual, expected):
    torch.testing.assert_close(torch.from_numpy(actual), expected.detach())


@pytest.fixture(scope="module", params=["loaded", "scripted"])
def made(request, tmp_path_factory):
    """Both modules have had one call."""
    eager, is_loaded = Stream(), request.param == "loaded"
    module = loaded(eager, _extra_files={"a": b"\0\xff"}) if is_loaded else relight.script(eager)
    eager(X.clone()), module(X.clone())
    examples = [
        ("forward", (x := X.clone(),)),
        ("noise", (2,)),
        ("check", (Side.LEFT, "a")),
        ("layers.0", (X.clone().requires_grad_() * 2,)),
        ("layers.1.forward", {"input": X.bfloat16()}),
    ]
    library = compiled(module, tmp_path_factory.mktemp("lib"), examples, settable=["gain", "tag"])
    assert x.tolist() == X.tolist()
    assert (module.count, module.seen, module.total.tolist()) == (1, [0, 1], (2 * X).tolist())
    assert library.extra_files() == ({"a": b"\0\xff"} if is_loaded else {})
    return eager, library


@pytest.fixture
def pair(made):
    return copy.deepcopy(made)


def test_it_starts_from_the_state_of_the_module(pair):
    eager, library = pair
    for _ in range(3):
        assert_close(library(ours := X.clone()), eager(theirs := X.clone()))
        assert ours.tolist() == theirs.tolist()
    assert (library.count, library.seen) == (4, [0, 1, 2, 3, 4])
    assert_close(library.total, eager.total)


def test_a_copy_and_a_reset(pair):
    eager, library = pair
    library(X.clone())
    library.gain = 4
    clone = copy.deepcopy(library)
    library.reset()
    assert [(each.count, each.gain) for each in (library, clone)] == [(1, 1.5), (2, 4.0)]
    assert_close(library(X.clone()), eager(X.clone()))
    eager.gain = 4.0
    assert_close(clone(X.clone()), eager(X.clone()))
    with pytest.raises(TypeError, match="pass its path"):
        pickle.dumps(library)


def test_only_what_is_settable_can_be_set(pair):
    _, library = pair
    library.tag = "new\0"
    tag, side = library.check(Side.LEFT, None)
    assert (tag, side.name) == ("new\0", "RIGHT")
    for name, value, cause in (("count", 3, "settable"), ("gain", "a", "must be float")):
        with pytest.raises(TypeError, match=cause):
            setattr(library, name, value)
    with pytest.raises(AttributeError, match="did you mean `gain`"):
        library.gian = 1.0


def test_dots_reach_submodules(pair):
    eager, library = pair
    for call in (library.layers[0], library.layers[0].forward):
        assert_close(call(X), eager.layers[0](X))
    result = library.layers[1](X.bfloat16())
    assert result.dtype.name == "bfloat16"
    assert result.astype("f").tolist() == X.bfloat16().tanh().tolist()


def test_a_seed_gives_the_numbers_of_pytorch(pair):
    eager, library = pair
    library.manual_seed(3), torch.manual_seed(3)
    for count in (3, 40):
        for actual, expected in zip(library.noise(count), eager.noise(count), strict=True):
            assert_close(actual, expected)


def test_errors(pair):
    _, library = pair
    with pytest.raises(AssertionError, match=r"(?s)wrong side.*assert side == Side.LEFT"):
        library.check(Side.RIGHT, None)
    with pytest.raises(ValueError, match=r"(?s)^an int.*test_library_modules.py:\d+, in Stream"):
        library.check(Side.LEFT, 1)


def before(module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0] + 1,)


def after(module, inputs: tuple[Tensor], output: Tensor):
    return output * 10


def count_inputs(module, inputs):
    return (inputs[0] + len(inputs), *inputs[1:])


class Scaled(nn.Module):
    def forward(self, x, k: int = 1):
        return x * SCALE + k


def scaled(x):
    return x * SCALE


def test_hooks_and_traces(tmp_path):
    hooked, counted, plain = nn.Linear(3, 2), Scaled(), nn.Linear(3, 2)
    hooked.register_forward_pre_hook(before), hooked.register_forward_hook(after)
    counted.register_forward_pre_hook(count_inputs)
    cases = {
        "loaded": (loaded(hooked), hooked),
        "scripted": (relight.script(hooked), hooked),
        "counted": (relight.script(counted), counted),
        "traced": (relight.trace(plain, (X,)), plain),
        "traced_function": (relight.trace(scaled, (X,)), scaled),
    }
    models = {name: model for name, (model, _) in cases.items()}
    library = compiled(models, tmp_path, [(name, (X,)) for name in cases])
    for name, (_, eager) in cases.items():
        assert_close(getattr(library, name)(-X), eager(-X))
    with pytest.raises(relight.CompileError, match="same number of arguments"):
        compiled(models, tmp_path, [("counted", (X,)), ("counted", (X, 2))])


def test_globals_are_as_they_were_when_it_was_compiled(tmp_path, monkeypatch):
    models = {"module": relight.script(Scaled()), "script": relight.script(scaled)}
    for value in (3.0, 4.0, 5.0):
        monkeypatch.setitem(globals(), "SCALE", value)
        for each in models.values():
            each(X)
    library = compiled(models, tmp_path, [(name, (X,)) for name in models])
    monkeypatch.setitem(globals(), "SCALE", 6.0)
    assert_close(library.module(X), X * 5 + 1)
    assert_close(library.script(X), X * 5)
    assert models["module"](X).tolist() == (X * 6 + 1).tolist()


class Energy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.cutoff = nn.Linear(3, 2), 4.5

    def forward(self, x):
        return self.parts(x).sum()

    @torch.jit.export
    def parts(self, x):
        return self.layer(x).tanh()


def test_gradients_in_each_mode(tmp_path):
    module = loaded(eager := Energy())
    models = {
        "layer": module.layer,
        "forward": module,
        "forces": relight.grad(module),
        "both": relight.grad(module, value=True),
        "jacobian": relight.grad(module.parts, mode="jacobian"),
        "vjp": relight.grad(module.parts, mode="vjp"),
        "of_script": relight.grad(relight.script(scaled), mode="vjp"),
    }
    cotangents = {"vjp": (X[:2],), "of_script": (X,)}
    library = compiled(models, tmp_path, [(n, (X, *cotangents.get(n, ()))) for n in models])
    x, weights = X / 3, torch.tensor([2.0, -3.0])
    jacobian = torch.autograd.functional.jacobian(eager.parts, x)
    assert_close(library(x), eager(x))
    assert_close(library.forces(x), jacobian.sum(0))
    for actual, expected in zip(library.both(x), (eager(x), jacobian.sum(0)), strict=True):
        assert_close(actual, expected)
    assert_close(library.jacobian(x), jacobian)
    assert_close(library.vjp(x, cotangent=weights), weights @ jacobian)
    assert_close(library.of_script(x, X), X * SCALE)
    assert library.cutoff == 4.5


class Partly(nn.Module):
    @torch.jit.ignore
    def in_python(self, x: Tensor) -> Tensor:
        return x + 1

    def forward(self, x, rare: bool):
        return self.in_python(x) if rare else x


def test_what_has_no_code_is_reported_and_is_an_error(tmp_path):
    module, path = relight.script(Partly()), tmp_path / "libf.so"
    with pytest.warns(relight.LibraryWarning, match="ignored function"):
        report = relight.compile(module, path, [("forward", (X, False))])
    assert "return self.in_python(x) if rare" in "".join(report.limitations)
    with pytest.raises(NotImplementedError, match="ignored function"):
        relight.load_library(path)(X, True)
    older = path.read_bytes()
    with pytest.raises(relight.CompileError, match="example 1, of `forward`, cannot be compiled"):
        relight.compile(module, path, [("forward", (X, True))])
    assert path.read_bytes() == older


@pytest.mark.parametrize(
    ("examples", "options", "class_", "cause"),
    [
        ([], {}, ValueError, "at least one example"),
        ([("forward", X)], {}, TypeError, "pairs of a name and a tuple"),
        ([("forwrd", (X,))], {}, AttributeError, "did you mean `forward`"),
        ([("cutoff", ())], {}, TypeError, "`cutoff` is not a compiled method"),
        ([("layer.weight.sum", ())], {}, TypeError, "not a compiled method"),
        ([("a\0", ())], {}, ValueError, "cannot be the name"),
        ([("forward", ())], {}, TypeError, "missing `x`"),
        ([("forward", (np.zeros(2, "f"),))], {}, RuntimeError, "Call stack of the model"),
        ([("forward", (X,))], {"settable": "cutof"}, AttributeError, "did you mean `cutoff`"),
        ([("forward", (X,))], {"settable": ["layer.bias"]}, TypeError, "only a bool"),
        ([("forward", (X,))], {"settable": None}, TypeError, "a list of names"),
    ],
)
def test_a_mistake_is_named(tmp_path, examples, options, class_, cause):
    with pytest.raises(class_, match=cause):
        compiled(relight.script(Energy()), tmp_path, examples, **options)
    assert not [*tmp_path.iterdir()]


def test_an_eager_module_is_refused(tmp_path):
    with pytest.raises(TypeError, match="`script`, `trace` or `grad` gives, not Energy"):
        compiled(Energy(), tmp_path, [("forward", (X,))])
