"""`relight export-python`: writes an archive as source for eager PyTorch."""

from __future__ import annotations

import argparse
from pathlib import Path

import relight
from relight.cli.command import Report
from relight.cli.pytorch import require_torch

DESCRIPTION = """\
Writes an archive or a .pt2 file as Python source and a state dict, which need only PyTorch.
`load()` in DIR/model.py then gives a torch.nn.Module."""
EXAMPLES = "  relight export-python silero_vad.jit silero"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("archive", metavar="ARCHIVE")
    parser.add_argument("folder", metavar="DIR", type=Path, help="made if it does not exist")


def run(options: argparse.Namespace) -> Report:
    module = relight.load(options.archive, engine="python")
    require_torch("export-python")
    from relight.bridge.eager.export import export

    try:
        written = export(module._relight_object, options.folder)
    except OSError as error:
        raise relight.Error(f"cannot write to {options.folder}: {error}") from None
    return Report({"written": list(map(str, written))}, lambda data: data["written"])
