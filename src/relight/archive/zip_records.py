"""Reads a zip file's directory and records.

`zipfile` refuses the names that PyTorch writes for a path that is not UTF-8, and takes several
times as long over a small tensor as PyTorch's whole loader does.
"""

from __future__ import annotations

import os
import struct
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from relight.archive import bounds
from relight.archive.allowance import take
from relight.tensor.budget import spend
from relight.values.objects import from_bytes

STORED, DEFLATED = 0, 8
CHUNK = 1 << 18
# For a file that is damaged, or that the system cannot read.
FAULTS = (ValueError, OverflowError, OSError, struct.error, zlib.error)

# Each skips the fields that nothing here needs.
_END, _END_SIGNATURE = struct.Struct("<12xII2x"), b"PK\x05\x06"
_END64, _END64_SIGNATURE = struct.Struct("<4s36xQQ20x"), b"PK\x06\x06"  # With its locator.
_LISTING, _LISTING_SIGNATURE = struct.Struct("<4s4xHH4xIIIHHH8xI"), b"PK\x01\x02"
_HEADER, _HEADER_SIGNATURE = struct.Struct("<4s22xHH"), b"PK\x03\x04"
_FIELD, _ZIP64_FIELD, _IN_ZIP64 = struct.Struct("<HH"), 1, 0xFFFFFFFF
_LONGEST_COMMENT = 0xFFFF
_ENCRYPTED = 1
# What is kept of an entry.
_ENTRY_BYTES = 1000


class Entry(NamedTuple):
    # Of its own header, which its data follows.
    place: int
    stored_size: int
    size: int
    checksum: int
    method: int
    flags: int


def read_directory(stream: IO[bytes]) -> dict[str, Entry]:
    """The entries by name. Names are taken for UTF-8, whatever their flags say."""
    start, size, shift = _find_directory(stream)
    bounds.check(size, bounds.DIRECTORY_BYTES, "the size of its zip directory in bytes")
    stream.seek(start)
    data = stream.read(size)
    count = data.count(_LISTING_SIGNATURE)
    bounds.check(count, bounds.ENTRIES, "the number of its entries")
    take(count * _ENTRY_BYTES + 4 * size)
    entries, end, unpack = {}, 0, _LISTING.unpack_from
    while end < size:
        signature, flags, method, checksum, stored, inflated, named, extra, comment, place = unpack(
            data, end
        )
        if signature != _LISTING_SIGNATURE:
            raise ValueError("an entry has no signature")
        start = end + _LISTING.size
        end = start + named + extra + comment
        if _IN_ZIP64 in (inflated, stored, place):
            fields = data[start + named : end - comment]
            inflated, stored, place = _widened((inflated, stored, place), fields)
        # Some tools write backslashes.
        name = from_bytes(data[start : start + named]).replace("\\", "/")
        entries[name] = tuple.__new__(
            Entry, (place + shift, stored, inflated, checksum, method, flags)
        )
    return entries


def _find_directory(stream: IO[bytes]) -> tuple[int, int, int]:
    """Its start and its size, and how many bytes have been put in front of the zip file."""
    stream.seek(0, os.SEEK_END)
    length = stream.tell()
    stream.seek(base := max(length - _END64.size - _END.size - _LONGEST_COMMENT, 0))
    tail = stream.read(length - base)
    end = tail.rindex(_END_SIGNATURE, 0, len(tail) - _END.size + len(_END_SIGNATURE))
    size, claimed = _END.unpack_from(tail, end)
    if end >= _END64.size and tail.startswith(_END64_SIGNATURE, end - _END64.size):
        end -= _END64.size
        _, size, claimed = _END64.unpack_from(tail, end)
    if (start := base + end - size) < 0:
        raise ValueError("the directory is larger than the file")
    return start, size, start - claimed


def _widened(numbers: tuple[int, ...], fields: bytes) -> tuple[int, ...]:
    """Those that do not fit in 32 bits are in the zip64 field."""
    spend(0)
    start = length = kind = 0
    while kind != _ZIP64_FIELD:
        kind, its_length = _FIELD.unpack_from(fields, start + length)
        start, length = start + length + _FIELD.size, its_length
    wide = iter(struct.unpack_from(f"<{numbers.count(_IN_ZIP64)}Q", fields, start))
    return tuple(next(wide) if number == _IN_ZIP64 else number for number in numbers)


def read_chunks(stream: IO[bytes], entry: Entry) -> Iterator[bytes]:
    """No more than the entry claims. The checksum is verified after the last."""
    _, stored, left, wanted, method, _ = entry
    seek_data(stream, entry)
    chunks = _inflated(stream, stored) if method == DEFLATED else _stored(stream, stored)
    checksum = 0
    for chunk in chunks:
        chunk = chunk[:left]
        left -= len(chunk)
        checksum = zlib.crc32(chunk, checksum)
        yield chunk
        if not left:
            break
    _verify(left, checksum, wanted)


def read_whole(stream: IO[bytes], entry: Entry) -> bytes:
    """For a record of no more than `CHUNK` bytes."""
    _, stored, size, checksum, method, _ = entry
    if method != STORED or stored != size:
        return b"".join(read_chunks(stream, entry))
    seek_data(stream, entry)
    data = stream.read(size)
    _verify(size - len(data), zlib.crc32(data), checksum)
    return data


def seek_data(stream: IO[bytes], entry: Entry) -> int:
    place, _, _, _, method, flags = entry
    if method != STORED and method != DEFLATED:
        raise ValueError("it is neither stored nor deflated; zip it again")
    if flags & _ENCRYPTED:
        raise ValueError("it is encrypted")
    stream.seek(place)
    signature, named, extra = _HEADER.unpack(stream.read(_HEADER.size))
    if signature != _HEADER_SIGNATURE:
        raise ValueError("its header has no signature")
    start: int = place + _HEADER.size + named + extra
    stream.seek(start)
    return start


def _verify(missing: int, checksum: int, wanted: int) -> None:
    if missing:
        raise ValueError("it ends too soon")
    if checksum != wanted:
        raise ValueError("its CRC-32 is wrong")


def _stored(stream: IO[bytes], left: int) -> Iterator[bytes]:
    while left and (chunk := stream.read(min(left, CHUNK))):
        spend(0)
        left -= len(chunk)
        yield chunk


def _inflated(stream: IO[bytes], stored: int) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    for data in _stored(stream, stored):
        while chunk := inflater.decompress(data, CHUNK):
            spend(0)
            yield chunk
            data = inflater.unconsumed_tail
        if inflater.eof:
            return
