"""What `torch.jit` scripts or traces of well-known packages, relight does, with eager's answers."""

import io
import warnings

import pytest
import torch
from support.comparing import assert_same, largest_magnitude
from support.package_models import MODELS
from support.values import to_numpy

import relight

NOT_SCRIPTED_BY_TORCH = {
    *(name for name in MODELS if name.startswith("transformers.")),
    *(name for name in MODELS if name.startswith("kornia.") and "rgb_to" not in name),
    *("torch_geometric.gat", "torch_geometric.gat_v2", "torch_geometric.relational"),
    *("e3nn.gate", "e3nn.batch_norm"),
} - {"kornia.hardnet"}
NOT_TRACED_BY_TORCH = {"torchvision.transforms"}
# These call `int` or `float` on a size or a count, which fixes it in PyTorch's trace as well.
OF_ONE_SIZE = {
    *("kornia.resize", "kornia.rotate", "kornia.pyramid"),
    *("torch_geometric.relational", "torch_geometric.pooled", "torchaudio.conformer"),
}


@pytest.fixture(autouse=True)
def quiet_inference():
    warnings.simplefilter("ignore")
    with torch.no_grad(), torch.jit.optimized_execution(False):
        yield


def built(name):
    model = MODELS[name].build().eval()
    # Many layers start at zero, which would hide all that comes before them.
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    return model


def with_archives(compiled):
    """It, and its archive in relight and in PyTorch."""
    archive = compiled.save_to_buffer()
    ours = relight.load(io.BytesIO(archive), engine="python")
    return compiled, ours, torch.jit.load(io.BytesIO(archive))


def check(forms, model, args):
    expected = to_numpy(model(*args))
    for form in forms:
        assert_same(to_numpy(form(*args)), expected, largest_magnitude(expected))


@pytest.mark.parametrize("name", MODELS)
def test_script(name):
    if name in NOT_SCRIPTED_BY_TORCH:
        with pytest.raises((RuntimeError, OSError, torch.jit.frontend.FrontendError)):
            torch.jit.script(built(name))
        return
    torch.jit.script(built(name))
    model = built(name)
    forms = with_archives(relight.script(model, engine="python"))
    for scale in (1, 2):
        check(forms, model, MODELS[name].arguments(scale))


@pytest.mark.parametrize("name", MODELS)
def test_trace(name):
    arguments = MODELS[name].arguments
    if name in NOT_TRACED_BY_TORCH:
        with pytest.raises(TypeError):
            torch.jit.trace(built(name), arguments(1), check_trace=False)
        return
    torch.jit.trace(built(name), arguments(1), check_trace=False)
    model = built(name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", relight.TracerWarning)
        forms = with_archives(relight.trace(model, arguments(1), engine="python"))
    assert not [each.message for each in caught if "_assert(" in str(each.message)]
    check(forms, model, arguments(1))
    if name in OF_ONE_SIZE:
        assert any(each.category is relight.TracerWarning for each in caught)
        for form in forms:
            with pytest.raises((ValueError, torch.jit.Error), match="does not fit the trace"):
                form(*arguments(2))
    else:
        check(forms, model, arguments(2))
