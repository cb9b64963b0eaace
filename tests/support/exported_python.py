"""Runs what `relight export-python` has written."""

import runpy
import subprocess
import sys

import torch

from relight import cli

_PROGRAM = """
import functools, runpy, sys, torch
sys.modules["relight"] = None
torch.jit.script = torch.jit.trace = torch.jit.load = None
results = {}
for folder, calls in torch.load(sys.argv[1]).items():
    model = runpy.run_path(f"{folder}/model.py")["load"]().eval()
    results[folder] = [
        torch.utils._pytree.tree_map_only(
            torch.Tensor,
            lambda x: x.detach().clone(),
            functools.reduce(getattr, method.split("."), model)(*args),
        )
        for method, args in calls
    ]
torch.save(results, sys.argv[1])
"""


def export(archive, folder):
    """Gives the command's exit status."""
    if isinstance(archive, bytes):
        folder.with_suffix(".pt").write_bytes(archive)
        archive = folder.with_suffix(".pt")
    return cli.main(["export-python", str(archive), str(folder)])


def imported(folder):
    return runpy.run_path(str(folder / "model.py"))["load"]()


def run_without_relight(calls, scratch):
    """`calls` has pairs of a method and its arguments, for each folder."""
    torch.save({str(folder): each for folder, each in calls.items()}, scratch / "calls.pt")
    subprocess.run([sys.executable, "-c", _PROGRAM, scratch / "calls.pt"], check=True, cwd=scratch)
    return list(torch.load(scratch / "calls.pt").values())
