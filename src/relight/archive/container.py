"""The zip file around an archive."""

from __future__ import annotations

import io
import os
import re
import struct
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from relight.archive import bounds, foreign
from relight.archive.allowance import Allowance, allowing
from relight.errors import ArchiveError, raise_if_from_handler
from relight.tensor.budget import spend
from relight.tensor.spilling import least_spilled_bytes

NEWEST_FORMAT = 10

File = str | os.PathLike[str] | IO[bytes]

_CHUNK = 1 << 18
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
    """The records of an archive, named from its top folder down."""

    def __init__(
        self, zipped: zipfile.ZipFile, file_size: int, allowance: Allowance, descriptor: int | None
    ) -> None:
        self._zipped = zipped
        self.least_spilled_bytes = least_spilled_bytes(descriptor, file_size)
        self.allowance = allowance
        entries = {_name_of(entry): entry for entry in zipped.infolist()}
        roots = [
            name.removesuffix("constants.pkl")
            for name in entries
            if name.rpartition("/")[2] == "constants.pkl"
        ]
        if not roots:
            raise ArchiveError(foreign.describe_zip(entries))
        root = min(roots, key=len)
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
        try:
            with self._zipped.open(entry) as record:
                while chunk := record.read(_CHUNK):
                    spend(0)
                    left -= len(chunk)
                    yield chunk
            if left:
                raise EOFError("it ends too soon")
        except _ZIP_FAULTS as fault:
            raise_if_from_handler(fault)
            raise ArchiveError(
                f"it is damaged: the record {name!r} is unreadable ({fault})"
            ) from None

    def format_version(self) -> int:
        text = self.read(".data/version" if ".data/version" in self.names else "version").strip()
        if not (text.isdigit() and len(text) < 10 and 1 <= int(text) <= NEWEST_FORMAT):
            raise ArchiveError(f"its format version is {text[:20]!r}, not 1 to {NEWEST_FORMAT}")
        return int(text)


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
        with zipped:
            stream.seek(0, os.SEEK_END)
            # The caller's own stream may decrypt the file that its descriptor leads to.
            descriptor = None if stream is file else stream.fileno()
            yield Container(zipped, stream.tell(), allowance, descriptor)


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
