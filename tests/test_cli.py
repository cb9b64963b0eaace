import subprocess
import sys

import numpy as np
import pytest
import torch
from support import saved
from torch import Tensor, nn

from relight.cli import main


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(1.0)

    def forward(self, x, gain: float = 1.0):
        return self.drop(x) * gain

    @torch.jit.export
    def step(self, state: tuple[Tensor, Tensor], name: str, flags: list[bool]):
        return {name: state[0] + state[1]}, len(flags)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.pt").write_bytes(saved(Model()))
    np.save("x.npy", np.float32([1, 2]))
    return tmp_path


@pytest.mark.parametrize(
    ("args", "printed"),
    [
        (["x.npy"], "float32[2]\n[1. 2.]\n"),
        (["x.npy", "-1e1"], "float32[2]\n[-10. -20.]\n"),
        (["--engine", "native", "x.npy", "-inf"], "float32[2]\n[-inf -inf]\n"),
        (["[[0.5]]", "3"], "float32[1, 1]\n[[1.5]]\n"),
        (["[1, 2]", "--method", "drop"], "int64[2]\n[1 2]\n"),
        (
            ["--method", "step", "('x.npy', [1.0])", "12", "[true, false]"],
            "0.12: float32[2]\n[2. 3.]\n1: 2\n",
        ),
    ],
)
def test_prints_the_result(args, printed, capsys):
    assert main(["run", "m.pt", *args]) == 0
    assert capsys.readouterr().out == printed


def test_saves_the_result():
    assert main(["run", "m.pt", "x.npy", "2", "--output", "x.npy"]) == 0
    assert np.load("x.npy").tolist() == [2, 4]
    assert (
        main(["run", "m.pt", "--method", "step", "[1, 2]", "file", "[]", "--output", "y.npz"]) == 0
    )
    assert {name: array.tolist() for name, array in np.load("y.npz").items()} == {
        "0.file": 3,
        "1": 0,
    }


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["absent.pt"], "No such file"),
        (["x.npy"], "not a TorchScript archive"),
        (["m.pt"], "is missing `x`"),
        (["m.pt", "absent.npy"], "cannot read 'absent.npy'"),
        (["m.pt", "m.pt"], "is not a tensor"),
        (["m.pt", "[[1], [2, 3]]"], "equal lengths"),
        (["m.pt", "x.npy", "1,5"], "`gain` must be float, not tuple"),
        (["m.pt", "x.npy", "1", "2"], "takes 2 arguments, not 3"),
        (["m.pt", "--method", "stpe"], "did you mean `step`?"),
        (["m.pt", "--method", "training"], "`training` is not a method"),
        (["m.pt", "x.npy", "--output", "y.csv"], "ends in .npy or .npz"),
        (["m.pt", "x.npy", "--output", "absent/y.npy"], "folder does not exist"),
        (["m.pt", "--method", "step", "[1, 2]", "a", "[]", "--output", "x.npy"], "use .npz"),
    ],
)
def test_a_mistake_is_named_and_loses_nothing(args, cause, capsys, folder):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert main(["run", *args]) == 1
    printed = capsys.readouterr()
    assert printed.out == "" and cause in printed.err
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_runs_as_a_program():
    done = subprocess.run(
        [sys.executable, "-m", "relight", "run", "m.pt", "[1, 2]", "x"],
        capture_output=True,
        text=True,
    )
    assert (
        done.returncode == 1
        and done.stderr.startswith("relight: error:")
        and "Traceback" not in done.stderr
    )
