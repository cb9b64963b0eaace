"""relight works outside the checkout, without torch, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support.corpus import silero_archive

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return next(folder.glob("relight-*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_runs_silero_when_installed_from(source, tmp_path):
    archive = shutil.copy(silero_archive(), tmp_path)
    chunk = np.sin(np.arange(512, dtype=np.float32))
    np.save(tmp_path / "chunk.npy", chunk)
    expected = torch.jit.load(archive)(torch.from_numpy(chunk), 16000).detach().numpy()
    tools = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", tools.parent)
    run(tools / "pip", "install", source(tmp_path))
    assert "torch" not in run(tools / "pip", "list")
    for engine in ("python", "native"):
        command = (tools / "relight", "run", archive, "chunk.npy", "16000", "--output", "out.npy")
        run(*command, cwd=tmp_path, env=os.environ | {"RELIGHT_ENGINE": engine})
        np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, rtol=1e-4)
