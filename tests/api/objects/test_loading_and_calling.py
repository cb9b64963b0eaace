import io
import zipfile

import numpy as np
import pytest
import torch
from support.comparing import assert_same
from support.engines import ENGINES, load, saved
from support.values import floats
from torch import nn

import relight


class Model(nn.Module):
    __constants__ = ("width",)

    def __init__(self):
        super().__init__()
        self.width, self.labels = 2, ["a"]
        self.layers = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))

    def forward(self, x, gain: float = 2.0):
        return self.layers(x) * gain

    @torch.jit.export
    def first_weight(self):
        return self.layers[0].weight[0]


def test_loads_from_a_path_or_a_file_which_may_then_go(tmp_path):
    path, theirs, x = tmp_path / "модель 1.bin", Model().eval(), floats(2, 3)
    path.write_bytes(saved(theirs))
    with path.open("rb") as file:
        modules = [
            relight.load(path),
            relight.load(str(path), "cpu"),
            relight.load(file, torch.device("cpu")),
        ]
    path.unlink()
    for module in modules:
        assert isinstance(module, relight.ScriptModule)
        assert_same(module(x), theirs(torch.from_numpy(x)).detach().numpy())


@pytest.mark.parametrize("top", ["", "renamed/", "outer/model copy/"])
def test_an_archive_that_was_zipped_again_loads_the_same(top):
    archive, again, x = saved(Model().eval()), io.BytesIO(), floats(2, 3)
    with (
        zipfile.ZipFile(io.BytesIO(archive)) as old,
        zipfile.ZipFile(again, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        new.mkdir(f"{top}code")
        new.writestr(f"__MACOSX/{top}._constants.pkl", b"\0")
        for name in reversed(old.namelist()):
            new.writestr(top + name.partition("/")[2], old.read(name))
    assert_same(load(again.getvalue())(x), load(archive)(x))


def test_extra_files():
    archive = torch.jit.script(Model()).save_to_buffer(
        _extra_files={"a/b.json": "{}", "unasked": "x"}
    )
    wanted = {"a/b.json": "", "absent": "kept"}
    relight.load(io.BytesIO(archive), _extra_files=wanted)
    assert wanted == {"a/b.json": b"{}", "absent": "kept"}


def test_the_engine_comes_from_the_argument_then_the_environment(monkeypatch):
    archive, x = saved(Model().eval()), floats(2, 3)
    monkeypatch.setenv("RELIGHT_ENGINE", "python")
    assert not load(archive, None).explain(x).is_native
    assert load(archive, "native").explain(x).is_native
    monkeypatch.setenv("RELIGHT_ENGINE", "fast")
    with pytest.raises(
        relight.Error, match="RELIGHT_ENGINE is 'auto', 'python' or 'native', not 'fast'"
    ):
        load(archive, None)


def test_only_the_cpu_is_a_location():
    with pytest.raises(relight.Error, match="map_location='cuda'"):
        relight.load(io.BytesIO(saved(Model())), map_location="cuda")


@pytest.mark.parametrize("engine", ENGINES)
def test_defaults_keywords_and_numpy_scalars(engine):
    module, x = load(Model().eval(), engine), floats(2, 3)
    expected = module(x, 2.0)
    for result in (
        module(x),
        module(gain=2, x=x),
        module.forward(x, np.float32(2)),
        module(x, 2),
        module(x, np.array(2.0)),
    ):
        assert_same(result, expected)


def test_a_steady_call_with_defaults_or_keywords_converts_nothing(monkeypatch):
    module, x = load(Model().eval()), floats(2, 3)
    expected = module(x)
    monkeypatch.setattr("relight.api.objects.method.Importer", None)
    assert_same([module(x), module(x=x), module(x, gain=2.0)], [expected] * 3)


def test_attributes_submodules_and_modes():
    theirs = Model()
    module = load(theirs)
    norm = getattr(module.layers, "1")
    assert (module.width, module.labels, module.training, norm.training) == (2, ["a"], True, True)
    assert module.eval() is module and not norm.training
    assert_same(
        module.state_dict(), {name: value.numpy() for name, value in theirs.state_dict().items()}
    )
    assert {"forward", "first_weight", "layers", "eval"} <= set(dir(module))
    assert "aten::mul" in str(module.forward.graph)


def test_a_wrong_name_or_value_changes_nothing():
    module = load(Model())
    assert not hasattr(module, "lables")
    for name, value, cause in [
        ("lables", [], "no attribute"),
        ("width", 3, "cannot be assigned"),
        ("labels", ["b", 1], "must be str"),
    ]:
        with pytest.raises(relight.Error, match=cause):
            setattr(module, name, value)
    assert module.labels == ["a"]


@pytest.mark.parametrize("engine", ENGINES)
def test_weights_are_read_only(engine):
    module = load(Model(), engine)
    for array in (
        getattr(module.layers, "0").weight,
        module.state_dict()["layers.0.bias"],
        module.first_weight(),
        module.first_weight(),
    ):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


def test_a_module_without_forward_lists_its_methods():
    class Steps(nn.Module):
        @torch.jit.export
        def warmup(self, n: int):
            return n + 1

    module = load(Steps())
    assert module.warmup(1) == 2
    with pytest.raises(
        relight.Error, match="no attribute or method `forward`; its methods: warmup"
    ):
        module(1)


def test_a_warning_of_the_model_is_a_python_warning():
    for engine in ENGINES:
        with pytest.warns(UserWarning, match="target size"):
            load(nn.MSELoss(), engine)(floats(2, 1), floats(2))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("engine", ENGINES)
def test_numpy_does_not_warn_about_the_models_arithmetic(engine):
    result = load("def f(x):\n  return (1 / x).log() + torch.zeros(1).log()", engine)(
        np.array([0.0, -1.0])
    )
    assert np.isnan(result).all()
