"""The zip file around an archive."""

from __future__ import annotations

import io
import os
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, cast

from relight.archive import bounds, foreign
from relight.archive.allowance import Allowance, allowing
from relight.errors import ArchiveError, raise_if_from_handler
from relight.tensor.budget import spend
from relight.tensor.spilling import least_spilled_bytes

NEWEST_FORMAT = 10

File = str | os.PathLike[str] | IO[bytes]

# A record in the top folder of a TorchScript archive, and of each layout of `.pt2` file.
OLD_EXPORT_MARK = "serialized_exported_program.json"
_SCRIPT_MARK = "constants.pkl"
_MARKS = (_SCRIPT_MARK, "archive_format", OLD_EXPORT_MARK)
_CHUNK = 1 << 18
# The fixed part of an entry's own header, which ends with the lengths of its two other parts.
_LOCAL_HEADER = struct.Struct("<26xHH")
_UTF8_FLAG = 1 << 11
# What `zipfile` and this module keep of an entry, and what stands for the work of reading one.
_ENTRY_BYTES, _READING_BYTES = 1000, 4000
# The length of the extra field, in each entry of a zip directory.
_EXTRA_LENGTH = rb"(?s)PK\x01\x02(?=.{26}(..))"
# What `zipfile` raises for damage, besides its own exception.
_ZIP_FAULTS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError),
    *(OSError, OverflowError, RuntimeError, ValueError, struct.error),
)


class Container:
    """The records of an archive, named from its top folder down, which holds one of `marks`."""

    def __init__(
        self, stream: IO[bytes], allowance: Allowance, descriptor: int | None, marks: Sequence[str]
    ) -> None:
        self._zipped = zipped = _open_zip(stream, allowance)
        self._stream, self._descriptor = stream, descriptor
        stream.seek(0, os.SEEK_END)
        file_size = stream.tell()
        self.least_spilled_bytes = least_spilled_bytes(descriptor, file_size)
        self.allowance = allowance
        entries = {_name_of(entry): entry for entry in zipped.infolist()}
        roots = [
            (len(name) - len(mark), marks.index(mark), name.removesuffix(mark))
            for name in entries
            if (mark := name.rpartition("/")[2]) in marks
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

    def size(self, name: str) -> int:
        if name not in self.names:
            raise ArchiveError(f"it is damaged: the record {name!r} is missing")
        return self._entries[name].file_size

    def read(self, name: str) -> bytes:
        self.allowance.take(self.size(name))
        # This holds the bytes once, where `join` would hold them twice.
        data = io.BytesIO()
        data.writelines(self.chunks(name))
        return data.getvalue()

    def stored_size(self, name: str) -> int:
        return self._entries[name].compress_size

    def chunks(self, name: str) -> Iterator[bytes]:
        """The checksum is verified as the last of them is read."""
        left, entry = self.size(name), self._entries[name]
        self.allowance.take(_READING_BYTES)
        # `zipfile` puts no bound on what one step of the other methods inflates to.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ArchiveError(f"the record {name!r} is neither stored nor deflated; zip it again")
        with _reading(name), self._zipped.open(entry) as record:
            while chunk := record.read(_CHUNK):
                spend(0)
                left -= len(chunk)
                yield chunk
            if left:
                raise EOFError("it ends too soon")

    def extra_files(self) -> dict[str, bytes]:
        folder = "extra_files/" if self.mark == OLD_EXPORT_MARK else "extra/"
        return {n.removeprefix(folder): self.read(n) for n in self.names if n.startswith(folder)}

    def checkpoint(self, name: str) -> Container:
        """The records of a `torch.save` file that is itself a record."""
        size, entry = self.size(name), self._entries[name]
        if entry.compress_type == zipfile.ZIP_STORED:
            # Read in place, so that its tensors are in memory only once.
            with _reading(name):
                self._stream.seek(entry.header_offset)
                lengths = _LOCAL_HEADER.unpack(self._stream.read(_LOCAL_HEADER.size))
            start = self._stream.tell() + sum(lengths)
            stream = cast(IO[bytes], _Window(self._stream, start, min(size, entry.compress_size)))
        else:
            stream = io.BytesIO(self.read(name))
        inner = Container(stream, self.allowance, self._descriptor, ["data.pkl"])
        # PyTorch does not deflate these, and each would have an allowance of its own to inflate to.
        bounds.check(sum(map(inner.size, inner.names)), size, f"the inflated size of {name!r}")
        return inner

    def format_version(self) -> int:
        text = self.read(".data/version" if ".data/version" in self.names else "version").strip()
        if not (text.isdigit() and len(text) < 10 and 1 <= int(text) <= NEWEST_FORMAT):
            raise ArchiveError(f"its format version is {text[:20]!r}, not 1 to {NEWEST_FORMAT}")
        return int(text)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except _ZIP_FAULTS as fault:
        raise_if_from_handler(fault)
        raise ArchiveError(f"it is damaged: the record {name!r} is unreadable ({fault})") from None


class _Window(io.RawIOBase):
    """A part of a file, as a file."""

    def __init__(self, stream: IO[bytes], start: int, size: int) -> None:
        self._stream, self._start, self._size = stream, start, size
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._size)[whence], 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        self._stream.seek(self._start + self._position)
        data = self._stream.read(left if size < 0 else min(size, left))
        self._position += len(data)
        return data


def _name_of(entry: zipfile.ZipInfo) -> str:
    """Some tools write UTF-8 without saying so, and some write backslashes."""
    name = entry.filename
    if not (name.isascii() or entry.flag_bits & _UTF8_FLAG):
        name = entry.orig_filename.encode("cp437").decode(errors="replace")
    return name.replace("\\", "/")


class _Vetted:
    """A file whose zip directory is measured as `zipfile` reads it, before it makes any entry."""

    def __init__(self, stream: IO[bytes], allowance: Allowance) -> None:
        self._stream = stream
        self._allowance = allowance
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable
        self.is_at_directory = True

    def read(self, size: int = -1) -> bytes:
        if not self.is_at_directory:
            return self._stream.read(size)
        bounds.check(size, bounds.DIRECTORY_BYTES, "the size of its zip directory in bytes")
        data = self._stream.read(size if size >= 0 else _CHUNK)
        count = data.count(b"PK\x01\x02")
        bounds.check(count, bounds.ENTRIES, "the number of its entries")
        if len(data) > bounds.EXTRA_FIELD_BYTES:
            lengths = (int.from_bytes(each, "little") for each in re.findall(_EXTRA_LENGTH, data))
            bounds.check(sum(lengths), bounds.EXTRA_FIELD_BYTES, "the size of its extra fields")
        self._allowance.take(count * _ENTRY_BYTES + 4 * len(data))
        return data


@contextmanager
def open_container(file: File) -> Iterator[Container]:
    with _open(file) as stream, allowing(bounds.LOADING_SECONDS, bounds.LOADING_BYTES) as allowance:
        # The caller's own stream may decrypt the file that its descriptor leads to.
        yield Container(stream, allowance, None if stream is file else stream.fileno(), _MARKS)


def _open_zip(stream: IO[bytes], allowance: Allowance) -> zipfile.ZipFile:
    stream.seek(0)
    # First, since `zipfile` would find an archive among a library's extra files.
    if binary := foreign.binary_format(start := stream.read(foreign.START)):
        raise ArchiveError(foreign.describe_binary(binary))
    vetted = _Vetted(stream, allowance)
    earlier = sys.exception()
    try:
        zipped = zipfile.ZipFile(cast(IO[bytes], vetted))
    except _ZIP_FAULTS as error:
        # `zipfile` replaces an `OSError`, such as an alarm's `TimeoutError`, with its own.
        cause = error.__context__
        raise_if_from_handler(error if cause is None or cause is earlier else cause)
        raise ArchiveError(foreign.describe_file(start)) from None
    vetted.is_at_directory = False
    return zipped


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
