"""Writes the zip file around an archive, and puts it in its target's place."""

from __future__ import annotations

import contextlib
import io
import os
import secrets
import shutil
import struct
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

from relight.archive.container import File
from relight.errors import SaveError, raise_if_from_handler
from relight.tensor.spilling import pieces
from relight.values.objects import to_bytes

Records = Mapping[str, bytes | memoryview]

# The same whatever the file is called, so that the bytes are too.
_ROOT = "archive/"
# Readers may map tensor data straight into memory.
_ALIGNMENT = 64
_LARGE = 1 << 30
_UTF8 = 1 << 11


class _Entry(zipfile.ZipInfo):
    """Keeps a loaded name that is not UTF-8, which `zipfile` has no public way to write."""

    def _encodeFilenameFlags(self) -> tuple[bytes, int]:
        return to_bytes(self.filename), self.flag_bits | (0 if self.filename.isascii() else _UTF8)


def write_records(records: Records, file: File) -> None:
    try:
        if not isinstance(file, (str, os.PathLike)):
            _write_all(zipped(records), file)
        elif os.path.exists(file) and not os.path.isfile(file):
            # A pipe or a device has no contents to keep, and must not be replaced.
            Path(file).write_bytes(zipped(records))
        else:
            with replacing(Path(os.path.realpath(file))) as stream:
                _write_zip(records, stream)
    except OSError as fault:
        raise_if_from_handler(fault)
        name = os.fspath(file) if isinstance(file, (str, os.PathLike)) else "the archive"
        raise SaveError(f"cannot write {name}: {fault.strerror or fault}") from fault


def _write_all(data: bytes, stream: IO[bytes]) -> None:
    if not isinstance(stream, io.RawIOBase):
        stream.write(data)
        return
    # An unbuffered file takes only a part of what is large, or of what fills the disk.
    rest = memoryview(data)
    while rest:
        rest = rest[stream.write(rest) or 0 :]


def zipped(records: Records) -> bytes:
    buffer = io.BytesIO()
    _write_zip(records, buffer)
    return buffer.getvalue()


@contextlib.contextmanager
def replacing(target: Path, syncs: bool = True) -> Iterator[IO[bytes]]:
    """Whenever this stops, `target` is the whole old file or all that the block has written."""
    draft = target.with_name(f".relight-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            if syncs:
                stream.flush()
                os.fsync(stream.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _write_zip(records: Records, stream: IO[bytes]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in records.items():
            entry, is_large = _Entry(_ROOT + name), len(data) > _LARGE
            entry.create_system, entry.CRC, entry.compress_size = 0, 0, 0
            if name.startswith("code/"):
                entry.compress_type = zipfile.ZIP_DEFLATED
            else:
                padding = -(stream.tell() + len(entry.FileHeader(is_large)) + 4) % _ALIGNMENT
                entry.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
            with archive.open(entry, "w", force_zip64=is_large) as record:
                record.writelines(pieces(data))
