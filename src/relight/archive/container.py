"""The zip file around an archive."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from relight.errors import ArchiveError

NEWEST_FORMAT = 10

File = str | os.PathLike[str] | IO[bytes]

# What `zipfile` raises for damage, besides its own exception.
_ZIP_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError),
    *(OSError, OverflowError, RuntimeError, ValueError),
)


class Container:
    """The records of an archive, named from its top folder down."""

    def __init__(self, zipped: zipfile.ZipFile) -> None:
        self._zipped = zipped
        entries = zipped.namelist()
        roots = [
            name.removesuffix("constants.pkl") for name in entries if _is(name, "constants.pkl")
        ]
        if not roots:
            raise ArchiveError(_what_else(entries))
        self._root = min(roots, key=len)
        self.names = {
            name.removeprefix(self._root) for name in entries if name.startswith(self._root)
        }
        if "byteorder" in self.names and self.read("byteorder") != b"little":
            raise ArchiveError("it was saved on a big-endian machine, which is not supported")

    def read(self, name: str) -> bytes:
        if name not in self.names:
            raise ArchiveError(f"it is damaged: the record {name!r} is missing")
        try:
            return self._zipped.read(self._root + name)
        except _ZIP_FAULTS as fault:
            raise ArchiveError(
                f"it is damaged: the record {name!r} is unreadable ({fault})"
            ) from None

    def format_version(self) -> int:
        text = self.read(".data/version" if ".data/version" in self.names else "version").strip()
        if not (text.isdigit() and len(text) < 10 and 1 <= int(text) <= NEWEST_FORMAT):
            raise ArchiveError(f"its format version is {text[:20]!r}, not 1 to {NEWEST_FORMAT}")
        return int(text)


def _is(entry: str, record: str) -> bool:
    return entry.rpartition("/")[2] == record


def _what_else(entries: list[str]) -> str:
    if any(_is(entry, "data.pkl") for entry in entries):
        return "it is a `torch.save` checkpoint, which holds no code; save it with `torch.jit.save`"
    if any(_is(entry, "model.json") for entry in entries):
        return "it has the `model.json` format of PyTorch 1.2 and older, which is not supported"
    return "it is a zip file, but not a TorchScript archive: it has no constants.pkl"


@contextmanager
def open_container(file: File) -> Iterator[Container]:
    with _open(file) as stream:
        try:
            zipped = zipfile.ZipFile(stream)
        except _ZIP_FAULTS:
            raise ArchiveError(_why_not_zip(stream)) from None
        with zipped:
            yield Container(zipped)


@contextmanager
def _open(file: File) -> Iterator[IO[bytes]]:
    if not isinstance(file, (str, os.PathLike)):
        if not (isinstance(file.read(0), bytes) and file.seekable()):
            raise ArchiveError("the file must be opened in binary mode, and be seekable")
        yield file
        return
    try:
        stream = open(file, "rb")  # noqa: SIM115 (closed below, outside the `try`)
    except (OSError, ValueError) as fault:
        raise ArchiveError(str(getattr(fault, "strerror", None) or fault)) from None
    with stream:
        yield stream


def _why_not_zip(stream: IO[bytes]) -> str:
    stream.seek(0)
    start = stream.read(4)
    if not start:
        return "the file is empty"
    if start == b"PK\x03\x04":
        return "it is truncated or damaged: the zip directory at its end is unreadable"
    return "it is not a TorchScript archive: those are zip files"
