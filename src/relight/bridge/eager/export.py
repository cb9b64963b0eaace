"""Writes a module as a folder of Python source and tensors."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
from pathlib import Path

import torch

from relight.bridge.eager.program import Translation
from relight.errors import unsupported
from relight.values.objects import Object

SOURCE, STATE, OTHERS = "model.py", "state_dict.pt", "other_tensors.pt"
_HEADING = '''"""A TorchScript archive as eager PyTorch, written by `relight export-python`.

`load()` gives the `torch.nn.Module`. The program comes first, then `build`, and last the helpers
that give numbers and strings the meaning that they have in TorchScript.
"""'''
_LOAD = f'''def load(folder=None) -> torch.nn.Module:
    """Reads the tensors from `folder`, which is by default where this file is."""
    folder = pathlib.Path(folder or pathlib.Path(__file__).parent)
    state = torch.load(folder / "{STATE}", weights_only=True)
    return build(state, {{}})'''


def export(root: Object, folder: Path) -> list[Path]:
    """Gives the files that it has written: all of them, or if it raises, none."""
    translation = Translation(root)
    if translation.foreign:
        raise unsupported("exporting a program that holds Python objects")
    others = f'torch.load(folder / "{OTHERS}", weights_only=True)' if translation.others else "{}"
    files = {
        SOURCE: translation.source(_HEADING, _LOAD.format(others)).encode(),
        STATE: _saved(translation.state),
    }
    if translation.others:
        files[OTHERS] = _saved(translation.others)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".export-") as staging:
        for name, data in files.items():
            Path(staging, name).write_bytes(data)
        with contextlib.ExitStack() as undo:
            for name in files:
                _replace(folder / name, Path(staging, name), undo)
            undo.pop_all()
    return [folder / name for name in files]


def _saved(tensors: dict[str, torch.Tensor]) -> bytes:
    buffer = io.BytesIO()
    torch.save(tensors, buffer)
    return buffer.getvalue()


def _replace(target: Path, new: Path, undo: contextlib.ExitStack) -> None:
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder")
    if os.path.lexists(target):
        old = target.replace(new.with_suffix(".old"))
        undo.callback(old.replace, target)
    new.replace(target)
    undo.callback(target.unlink)
