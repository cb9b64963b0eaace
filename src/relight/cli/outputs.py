"""Prints or saves a method's result."""

from __future__ import annotations

import enum
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from relight.errors import Error, printable


def _leaves(value: Any, path: tuple[object, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The parts of a result, each with a name such as `1.logits`. Only tensors split containers."""
    if isinstance(value, (tuple, list, dict)) and _holds_array(value):
        keys = value if isinstance(value, dict) else getattr(value, "_fields", range(len(value)))
        for key, item in zip(keys, value.values() if isinstance(value, dict) else value):
            yield from _leaves(item, (*path, key))
    else:
        yield ".".join(map(str, path)).replace("/", "_"), value


def _holds_array(value: Any) -> bool:
    if isinstance(value, (tuple, list, dict)):
        return any(map(_holds_array, value.values() if isinstance(value, dict) else value))
    return isinstance(value, np.ndarray)


def show_result(result: Any) -> str:
    lines = []
    for name, value in _leaves(result):
        is_array = isinstance(value, np.ndarray)
        text = f"{value.dtype}{list(value.shape)}\n{value}" if is_array else repr(value)
        lines.append(f"{name}: {text}" if name else text)
    return printable("\n".join(lines))


def check_target(path: Path) -> None:
    """Before the model runs, so that a slip costs no time."""
    if path.suffix.lower() not in (".npy", ".npz"):
        raise Error(f"--output needs a name that ends in .npy or .npz, not {str(path)!r}")
    if not path.parent.is_dir():
        raise Error(f"cannot write {str(path)!r}: its folder does not exist")


def _as_array(name: str, value: Any) -> Any:
    try:
        array = np.asarray(value.name if isinstance(value, enum.Enum) else value)
    except ValueError:
        array = np.empty(0, object)
    is_mixed = isinstance(value, tuple) and len(set(map(type, value))) > 1
    if array.dtype.kind not in "biufcU" or is_mixed:
        raise Error(f"the result {name} cannot be saved as an array: {str(value)[:60]}")
    return array


def save_result(result: Any, path: Path) -> None:
    is_single = path.suffix.lower() == ".npy"
    leaves = [(name or "result", value) for name, value in _leaves(result) if value is not None]
    arrays = {name: _as_array(name, value) for name, value in leaves}
    if len(arrays) != len(leaves):
        raise Error("two parts of the result would be saved under one name")
    if is_single and len(arrays) != 1:
        raise Error(f"the result has {len(arrays)} arrays, and a .npy file holds one; use .npz")
    # Written beside the target first, so that a failure leaves an older file whole.
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(partial, "wb") as file:
            if is_single:
                np.save(file, *arrays.values())
            else:
                _write_npz(file, arrays)
        partial.replace(path)
    except OSError as fault:
        raise Error(f"cannot write {str(path)!r}: {fault.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


def _write_npz(file: IO[bytes], arrays: dict[str, Any]) -> None:
    """Not `np.savez`, which would take a result's key `file` for its own argument."""
    with zipfile.ZipFile(file, "w") as zipped:
        for name, array in arrays.items():
            with zipped.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array)
