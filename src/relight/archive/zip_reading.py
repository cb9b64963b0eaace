"""Opens a stranger's zip file with `zipfile`, within the limits of loading."""

from __future__ import annotations

import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, cast

from relight.archive import bounds
from relight.archive.allowance import take
from relight.tensor.budget import spend
from relight.values.objects import from_bytes

# What `zipfile` raises for damage, besides its own exception.
FAULTS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError),
    *(OSError, OverflowError, RuntimeError, ValueError, struct.error),
)

_CHUNK = 1 << 18
# What is kept of an entry.
_ENTRY_BYTES = 1000
# The lengths of what follows an entry in the directory, and the header in front of a record.
_LISTING, _LISTING_SIGNATURE = struct.Struct("<28x3H12x"), b"PK\x01\x02"
_HEADER = struct.Struct("<26x2H")
# The byte of each that has the flag for a name in UTF-8.
_LISTING_FLAGS, _HEADER_FLAGS, _UTF8_FLAG = 9, 7, 8


class _Vetted:
    """The file as `zipfile` sees it. The directory is measured before any entry is made of it.

    No name is marked as UTF-8. PyTorch marks them all, even under a path that is not, and `zipfile`
    would then refuse the file.
    """

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable
        self.is_at_directory, self.is_at_header = True, False

    def read(self, size: int = -1) -> bytes:
        if self.is_at_directory:
            bounds.check(size, bounds.DIRECTORY_BYTES, "the size of its zip directory in bytes")
            return _vetted_directory(self._stream.read(size if size >= 0 else _CHUNK))
        data, is_header, self.is_at_header = self._stream.read(size), self.is_at_header, False
        if is_header and len(data) == _HEADER.size:
            header = bytearray(data)
            header[_HEADER_FLAGS] &= ~_UTF8_FLAG
            return bytes(header)
        return data


def _vetted_directory(data: bytes) -> bytes:
    count = data.count(_LISTING_SIGNATURE)
    bounds.check(count, bounds.ENTRIES, "the number of its entries")
    take(count * _ENTRY_BYTES + 4 * len(data))
    listings, start, extra_bytes = bytearray(data), 0, 0
    while data.startswith(_LISTING_SIGNATURE, start) and start + _LISTING.size <= len(data):
        name, extra, comment = _LISTING.unpack_from(data, start)
        listings[start + _LISTING_FLAGS] &= ~_UTF8_FLAG
        start, extra_bytes = start + _LISTING.size + name + extra + comment, extra_bytes + extra
    bounds.check(extra_bytes, bounds.EXTRA_FIELD_BYTES, "the size of its extra fields")
    return bytes(listings)


class Zip:
    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._vetted = stream, _Vetted(stream)
        self._zipped = zipfile.ZipFile(cast(IO[bytes], self._vetted))
        self._vetted.is_at_directory = False
        # `zipfile` gives an unmarked name in code page 437. Some tools write backslashes.
        self.entries = {
            from_bytes(entry.orig_filename.encode("cp437")).replace("\\", "/"): entry
            for entry in self._zipped.infolist()
        }

    def chunks(self, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        """No more than the entry claims. The checksum is verified as the last of them is read."""
        # `zipfile` puts no bound on what one step of the other methods inflates to.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("it is neither stored nor deflated; zip it again")
        left, self._vetted.is_at_header = entry.file_size, True
        with self._zipped.open(entry) as record:
            while chunk := record.read(_CHUNK):
                spend(0)
                left -= len(chunk)
                yield chunk
        if left:
            raise EOFError("it ends too soon")

    def in_place(self, entry: zipfile.ZipInfo) -> IO[bytes]:
        """A stored record as a file. To seek in one of `zipfile`'s may read it all again."""
        self._stream.seek(entry.header_offset)
        start = entry.header_offset + _HEADER.size
        start += sum(_HEADER.unpack(self._stream.read(_HEADER.size)))
        size = min(entry.file_size, entry.compress_size)
        return cast(IO[bytes], _Window(self._stream, start, size))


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

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._position, 0)
        self._stream.seek(self._start + self._position)
        data = self._stream.read(left if size < 0 else min(size, left))
        self._position += len(data)
        return data
