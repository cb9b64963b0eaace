"""The zip file around an archive."""

from __future__ import annotations

import io
import os
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from relight.archive import bounds, foreign, zip_reading
from relight.archive.allowance import Allowance, allowing
from relight.errors import ArchiveError, raise_if_from_handler
from relight.tensor.spilling import least_spilled_bytes
from relight.values.garbage import collector_paused

NEWEST_FORMAT = 10
# The major version of the JSON in a `.pt2` file.
EXPORT_SCHEMA = 8

File = str | os.PathLike[str] | IO[bytes]

# A record in the top folder of a TorchScript archive, and of each layout of `.pt2` file.
OLD_EXPORT_MARK = "serialized_exported_program.json"
_SCRIPT_MARK = "constants.pkl"
_MARKS = (_SCRIPT_MARK, "archive_format", OLD_EXPORT_MARK)
# Charged for opening a record, so that the allowance bounds how many are read.
_READING_BYTES = 4000


class Container:
    """The records of an archive, named from its top folder down, which holds one of `marks`."""

    @collector_paused(then_collect=False)
    def __init__(
        self,
        stream: IO[bytes],
        allowance: Allowance,
        descriptor: int | None,
        marks: tuple[str, ...],
    ) -> None:
        self._zip, self._descriptor = _open_zip(stream), descriptor
        entries = self._zip.entries
        stream.seek(0, os.SEEK_END)
        file_size = stream.tell()
        self.least_spilled_bytes = least_spilled_bytes(descriptor, file_size)
        self.allowance = allowance
        roots = [
            (len(name) - len(mark), marks.index(mark), name.removesuffix(mark))
            for name in entries
            if name.endswith(marks) and (mark := name.rpartition("/")[2]) in marks
        ]
        if not roots:
            raise ArchiveError(foreign.describe_zip(entries))
        _, index, root = min(roots)
        self.mark = marks[index]
        self.is_exported = self.mark != _SCRIPT_MARK
        self._entries = {
            name.removeprefix(root): entry
            for name, entry in entries.items()
            if name.startswith(root) and not name.endswith("/")
        }
        self.names = self._entries.keys()
        self._check_sizes(file_size)
        if "byteorder" in self.names and self.read("byteorder") != b"little":
            raise ArchiveError("it was saved on a big-endian machine, which is not supported")

    def _check_sizes(self, file_size: int) -> None:
        """These are what the directory claims, and no more than that is ever inflated."""
        sizes = {name: entry.file_size for name, entry in self._entries.items()}
        most = max(bounds.INFLATED_BYTES, bounds.INFLATION * file_size)
        bounds.check(sum(sizes.values()), most, "its inflated size in bytes")
        if sum(entry.compress_size for entry in self._entries.values()) > file_size:
            raise ArchiveError("it is damaged: its records overlap, or reach past its end")
        code = (n for name, n in sizes.items() if name.startswith("code/") and name.endswith(".py"))
        bounds.check(sum(code), bounds.CODE_BYTES, "the size of its code in bytes")
        for name in ("constants.pkl", "data.pkl", "traced_inputs.pkl"):
            bounds.check(sizes.get(name, 0), bounds.PICKLE_BYTES, f"the size of {name} in bytes")

    def entry(self, name: str) -> zipfile.ZipInfo:
        if name not in self._entries:
            raise ArchiveError(f"it is damaged: the record {name!r} is missing")
        return self._entries[name]

    def size(self, name: str) -> int:
        return self.entry(name).file_size

    def read(self, name: str) -> bytes:
        self.allowance.take(self.size(name))
        # This holds the bytes once, where `join` would hold them twice.
        data = io.BytesIO()
        data.writelines(self.chunks(name))
        return data.getvalue()

    def chunks(self, name: str) -> Iterator[bytes]:
        """The checksum is verified after the last of them."""
        self.allowance.take(_READING_BYTES)
        try:
            yield from self._zip.chunks(self.entry(name))
        except zip_reading.FAULTS as fault:
            raise _unreadable(name, fault) from None

    def extra_files(self) -> dict[str, bytes]:
        folder = "extra_files/" if self.mark == OLD_EXPORT_MARK else "extra/"
        return {n.removeprefix(folder): self.read(n) for n in self.names if n.startswith(folder)}

    def checkpoint(self, name: str) -> Container:
        """The records of a `torch.save` file that is itself a record."""
        entry = self.entry(name)
        if entry.compress_type == zipfile.ZIP_STORED:
            # Read in place, so that its tensors are in memory only once.
            try:
                stream = self._zip.in_place(entry)
            except zip_reading.FAULTS as fault:
                raise _unreadable(name, fault) from None
        else:
            stream = io.BytesIO(self.read(name))
        inner = Container(stream, self.allowance, self._descriptor, ("data.pkl",))
        # PyTorch does not deflate these, and each would have an allowance of its own to inflate to.
        inflated = sum(map(inner.size, inner.names))
        bounds.check(inflated, entry.file_size, f"the inflated size of {name!r}")
        return inner

    def format_version(self) -> int:
        text = self.read(".data/version" if ".data/version" in self.names else "version").strip()
        if not (text.isdigit() and len(text) < 10 and 1 <= int(text) <= NEWEST_FORMAT):
            raise ArchiveError(f"its format version is {text[:20]!r}, not 1 to {NEWEST_FORMAT}")
        return int(text)


def _unreadable(name: str, fault: Exception) -> ArchiveError:
    raise_if_from_handler(fault)
    return ArchiveError(f"it is damaged: the record {name!r} is unreadable ({fault})")


@contextmanager
def open_container(file: File) -> Iterator[Container]:
    with _open(file) as stream, allowing(bounds.LOADING_SECONDS, bounds.LOADING_BYTES) as allowance:
        # The caller's own stream may decrypt the file that its descriptor leads to.
        yield Container(stream, allowance, None if stream is file else stream.fileno(), _MARKS)


def _open_zip(stream: IO[bytes]) -> zip_reading.Zip:
    stream.seek(0)
    # First, since a library may end in an archive that is among its extra files.
    if binary := foreign.binary_format(start := stream.read(foreign.START)):
        raise ArchiveError(foreign.describe_binary(binary))
    earlier = sys.exception()
    try:
        return zip_reading.Zip(stream)
    except zip_reading.FAULTS as fault:
        # `zipfile` replaces an `OSError`, such as an alarm's `TimeoutError`, with its own.
        cause = fault.__context__
        raise_if_from_handler(fault if cause is None or cause is earlier else cause)
        raise ArchiveError(foreign.describe_file(start)) from None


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
        raise_if_from_handler(fault)
        raise ArchiveError(str(getattr(fault, "strerror", None) or fault)) from None
    with stream:
        yield stream
