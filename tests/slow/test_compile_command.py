"""`relight compile` on published models, and for other machines."""

import numpy as np
import pytest
import torch
from support.command_line import write_function
from support.corpus import corpus_case, silero_archive

import relight

pytest.importorskip("ziglang")


def assert_agrees(library, archive, *args):
    with torch.no_grad():
        given = (torch.from_numpy(each) if isinstance(each, np.ndarray) else each for each in args)
        expected = torch.jit.load(str(archive)).eval()(*given)
    np.testing.assert_allclose(library(*args), expected.numpy(), rtol=1e-4, atol=1e-4)


def test_silero_with_a_free_batch(cli):
    words = "randn:Nx512", "16000", "--also", "reset_states", "--output", "libvad.so"
    report = cli.json("compile", silero_archive(), *words)
    assert report["signatures"][0].startswith("forward(x: float32[?, 512], sr: int)")
    chunks = np.random.default_rng(0).standard_normal((5, 512), "f")
    assert_agrees(relight.load_library("libvad.so"), silero_archive(), chunks, 16000)


def test_a_unet_with_free_sides(cli):
    archive = corpus_case("unet-nuclei-scripted")[1].archive
    report = cli.json("compile", archive, "randn:1x1xHxW", "--output", "libunet.so")
    assert "float32[1, 1, ?, ?])" in report["signatures"][0]
    image = np.random.default_rng(0).standard_normal((1, 1, 80, 80), "f")
    assert_agrees(relight.load_library("libunet.so"), archive, image)


@pytest.mark.parametrize(
    ("target", "name", "kind"),
    [("windows-x86-64", "f.dll", "Windows"), ("macos-arm64", "libf.dylib", "macOS")],
)
def test_a_library_for_another_system(cli, target, name, kind):
    archive = write_function("def f(n: int) -> int:\n  return n + 1")
    assert cli.json("compile", archive, 1, "--target", target, "--output", name)["target"] == target
    assert f"for {kind}" in cli.error("inspect", name)
    with pytest.raises(relight.ArchiveError, match=f"for {kind}.*cannot load"):
        relight.load_library(name)
