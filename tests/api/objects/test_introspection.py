"""What `repr`, `dir`, `help` and `inspect.signature` say of modules, methods and functions."""

import inspect
import pydoc

import numpy as np
import pytest
import torch
from support.engines import load
from torch import Tensor, nn

import relight


class Encoder(nn.Module):
    __constants__ = ("width",)

    def __init__(self):
        super().__init__()
        self.width = 2
        self.layers = nn.Sequential(nn.Linear(3, 2), nn.ReLU())
        self.register_buffer("offset", torch.zeros(2))
        self.calls = 0

    def forward(self, x, gain: float = 1.5, mask: Tensor | None = None):
        return self.layers(x) * gain + self.offset

    @torch.jit.export
    def count(self, words: list[str], limit: int) -> dict[str, tuple[int, bool]]:
        return {word: (len(word), len(word) > limit) for word in words}


@pytest.fixture(params=[load, relight.script], ids=["loaded", "scripted"])
def model(request):
    return request.param(Encoder())


def test_repr_shows_the_methods_and_the_tree(model):
    assert repr(model).splitlines() == [
        "<ScriptModule Encoder(offset: float32[2])",
        "  forward(x: Tensor, gain: float = 1.5, mask: Optional[Tensor] = None) -> Tensor",
        "  count(words: List[str], limit: int) -> Dict[str, Tuple[int, bool]]",
        "  (layers): Sequential",
        "    (0): Linear(weight: float32[2, 3], bias: float32[2])",
        "    (1): ReLU>",
    ]
    assert repr(model.count).startswith("<method Encoder.count(words: List[str]")


def test_dir_has_what_can_be_read_and_nothing_private_of_relights(model):
    names = dir(model)
    assert {"forward", "count", "layers", "offset", "calls", "width", "eval", "warmup"} <= {*names}
    assert all(hasattr(model, name) for name in names)
    assert not [name for name in names if "relight" in name]


def test_a_module_with_overloads_in_place_of_forward():
    model = load(nn.LSTM(1, 1))
    assert all(hasattr(model, name) for name in dir(model))
    with pytest.raises(AttributeError, match="did you mean `forward__0`"):
        model.forward  # noqa: B018


def test_signatures(model):
    def forward(
        x: relight.Tensor, gain: float = 1.5, mask: relight.Tensor | None = None
    ) -> relight.Tensor: ...
    def count(words: list[str], limit: int) -> dict[str, tuple[int, bool]]: ...

    assert (
        inspect.signature(model) == inspect.signature(model.forward) == inspect.signature(forward)
    )
    assert inspect.signature(model.count) == inspect.signature(count)


def test_a_parameter_that_is_keyword_only():
    class Scaled(nn.Module):
        def forward(self, x, *, gain: float):
            return x * gain

    model = relight.script(Scaled())
    assert "forward(x: Tensor, *, gain: float)" in repr(model)
    assert inspect.signature(model).parameters["gain"].kind is inspect.Parameter.KEYWORD_ONLY


def test_help(model):
    assert "gain: float = 1.5" in pydoc.render_doc(model.forward)
    text = pydoc.render_doc(model)
    assert "count(words: List[str]" in text and "calls: int" in text


def test_a_scripted_function_describes_itself_as_the_original_does():
    def clip(xs: list[float], top: float = 1.0) -> list[float]:
        """Keeps each at or below `top`."""
        return [min(x, top) for x in xs]

    scripted = relight.script(clip)
    assert inspect.signature(scripted) == inspect.signature(clip)
    assert clip.__doc__ in pydoc.render_doc(scripted) and "clip" in repr(scripted)


@pytest.mark.parametrize(
    ("slip", "meant"),
    [
        (lambda model: model.foward, "forward"),
        (lambda model: model.warm_up, "warmup"),
        (lambda model: setattr(model, "ofset", np.zeros(2, np.float32)), "offset"),
        (lambda model: model.get_parameter("layers.0.wieght"), "layers.0.weight"),
        (lambda model: model(np.zeros(3, np.float32), gian=2.0), "gain"),
        (lambda model: relight.laod, "load"),
        (lambda model: relight.CompilationUnit("def clip(x: int):\n  return x").cilp, "clip"),
    ],
)
def test_a_mistyped_name_gets_a_suggestion(model, slip, meant):
    with pytest.raises((AttributeError, TypeError), match=f"did you mean `{meant}`"):
        slip(model)
