"""`relight export-python`: writes an archive as source for eager PyTorch."""

from __future__ import annotations

import argparse
import importlib.util
from collections.abc import Sequence
from pathlib import Path

import relight


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="relight export-python",
        description="Writes a TorchScript archive as Python source and a state dict, which need "
        "only PyTorch. `load()` in DIR/model.py then gives a torch.nn.Module.",
    )
    parser.add_argument("archive", metavar="ARCHIVE")
    parser.add_argument("folder", metavar="DIR", type=Path, help="made if it does not exist")
    options = parser.parse_args(argv)
    module = relight.load(options.archive, engine="python")
    if not importlib.util.find_spec("torch"):
        raise relight.Error("export-python needs PyTorch; install it with `pip install torch`")
    from relight.bridge.eager.export import export

    try:
        written = export(module._relight_object, options.folder)
    except OSError as error:
        raise relight.Error(f"cannot write to {options.folder}: {error}") from None
    print(*written, sep="\n")
