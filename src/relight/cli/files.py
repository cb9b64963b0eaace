"""Reads and writes the files that hold values: .npy, .npz and .json."""

from __future__ import annotations

import enum
import os
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from relight.cli.json_form import from_json, to_json
from relight.cli.results import leaves
from relight.errors import Error, printable

SUFFIXES = (".npy", ".npz", ".json")

_FAULTS = (
    *(SyntaxError, ValueError, TypeError, OverflowError, EOFError, MemoryError, RecursionError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error, NotImplementedError),
)


def suffix_of(path: str | Path) -> str:
    return Path(path).suffix.lower()


class Arrays(dict[str, Any]):
    """The arrays of a .npz file, by name."""


class Sources:
    """The files that a command reads, under whatever names and links."""

    def __init__(self, *paths: str | Path) -> None:
        self._names: dict[tuple[int, int], str] = {}
        for path in paths:
            self.add(path)

    def add(self, path: str | Path) -> None:
        if identity := _identity(path):
            self._names[identity] = str(path)

    def protect(self, target: Path) -> None:
        if (identity := _identity(target)) and (name := self._names.get(identity)):
            raise Error(f"writing {str(target)!r} would overwrite the input {name!r}")


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def read_value(path: str) -> Any:
    suffix = suffix_of(path)
    try:
        with open(path, "rb") as file:
            if suffix == ".json":
                return from_json(file.read())
            return _read_npz(file) if suffix == ".npz" else _read_npy(file)
    except OSError as fault:
        raise Error(f"cannot read {path!r}: {fault.strerror or fault}") from None
    except (Error, *_FAULTS) as fault:
        raise Error(f"{path!r} is not a readable {suffix} file: {fault}") from None


def _read_npy(file: IO[bytes]) -> Any:
    array = np.lib.format.read_array(file, allow_pickle=False)
    if file.read(1):
        raise ValueError("more follows its first array; a .npz file holds several")
    return array


def _read_npz(file: IO[bytes]) -> Arrays:
    with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        if len(set(arrays.files)) < len(arrays.files):
            raise ValueError("two of its arrays have one name")
        return Arrays(arrays)


def check_target(path: Path, suffixes: tuple[str, ...], flag: str) -> None:
    """Before the work is done, so that a slip costs no time."""
    if suffix_of(path) not in suffixes:
        endings = " or ".join(suffixes)
        raise Error(f"{flag} needs a name that ends in {endings}, not {str(path)!r}")
    if not path.parent.is_dir():
        raise Error(f"cannot write {str(path)!r}: its folder does not exist")


def write_whole(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """A failure leaves an older file whole."""
    # Imported late, since most commands write no file.
    from relight.archive.writing.container import replacing

    try:
        # For a folder of small results, waiting for the disk would take longer than the calls.
        with replacing(Path(os.path.realpath(path)), syncs=False) as file:
            write(file)
    except OSError as fault:
        raise Error(f"cannot write {str(path)!r}: {fault.strerror or fault}") from None


class NoArrayFormError(Error):
    """A result that only JSON can hold."""


def write_result(result: Any, path: Path) -> None:
    if suffix_of(path) == ".json":
        write_whole(path, lambda file: file.write(f"{to_json(result)}\n".encode()))
        return
    parts = [(name or "result", value) for name, value in leaves(result) if value is not None]
    # A key may be the archive's choice, and must not be a path to whatever unzips the file.
    arrays = {
        re.sub(r"[/\\]", "_", printable(name)): _as_array(name, value) for name, value in parts
    }
    if len(arrays) != len(parts):
        raise NoArrayFormError("two parts of the result would be saved under one name; use .json")
    if suffix_of(path) == ".npz":
        write_whole(path, lambda file: _write_npz(file, arrays))
    elif len(arrays) == 1:
        write_whole(path, lambda file: np.save(file, *arrays.values()))
    else:
        raise Error(f"the result has {len(arrays)} arrays, and a .npy file holds one; use .npz")


def _as_array(name: str, value: Any) -> Any:
    try:
        array = np.asarray(value.name if isinstance(value, enum.Enum) else value)
    except ValueError:
        array = np.empty(0, object)
    if array.dtype.kind not in "biufcU" or not _keeps_its_items(value):
        kind = value.dtype.name if isinstance(value, np.ndarray) else type(value).__name__
        raise NoArrayFormError(f"a NumPy file cannot hold the {kind} `{name}`; use .json")
    return array


def _keeps_its_items(value: Any) -> bool:
    """NumPy brings items to one type, and drops the NULs that end a string."""
    items = list(_items(value))
    is_cut = any(isinstance(item, str) and item.endswith("\0") for item in items)
    return len(set(map(type, items))) <= 1 and not is_cut


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _items(item)
    else:
        yield value


def _write_npz(file: IO[bytes], arrays: dict[str, Any]) -> None:
    """Not `np.savez`, which would take a result's key `file` for its own argument."""
    with zipfile.ZipFile(file, "w") as zipped:
        for name, array in arrays.items():
            with zipped.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array)
