"""Object code on disk, shared between processes. Whatever goes wrong here costs time only."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

# Keys are spread over 256 folders, so a write has only a few files to look over.
MOST_BYTES_PER_FOLDER = 512 * 1024
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# platformdirs raises `RuntimeError` for a user with no home folder, as in many containers.
_FAULTS = OSError, RuntimeError


def _root() -> Path:
    base = os.environ.get("RELIGHT_CACHE_DIR") or platformdirs.user_cache_dir("relight", False)
    return Path(base, "object-code")


def _is_private(status: os.stat_result) -> bool:
    """Whoever can write an entry can run code in this process. Windows has no such modes."""
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & 0o077)


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """`key` is a hash in hexadecimal."""
    try:
        root = _root()
        path = root / key[:2] / key[2:]
        if not _is_private(root.lstat()):
            return None
        with path.open("rb", buffering=0) as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            entry = file.read(MOST_BYTES_PER_FOLDER)
    except _FAULTS:
        return None
    checksum, code = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _checksum(key, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # What was used last is kept longest.
    return code


def write(key: str, code: bytes) -> None:
    with contextlib.suppress(*_FAULTS):
        root = _root()
        folder, entry = root / key[:2], _checksum(key, code) + code
        root.mkdir(0o700, parents=True, exist_ok=True)
        if _is_private(root.lstat()) and len(entry) <= MOST_BYTES_PER_FOLDER:
            folder.mkdir(0o700, exist_ok=True)
            _shrink(folder, MOST_BYTES_PER_FOLDER - len(entry))
            # A temporary file that a crash leaves behind is evicted like any unused entry.
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
                file.write(entry)
            os.replace(file.name, folder / key[2:])


def _shrink(folder: Path, room: int) -> None:
    files = [(path.stat(), path) for path in folder.iterdir()]
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
        room -= max(status.st_size, _BLOCK_BYTES)
        if room < 0:
            path.unlink(missing_ok=True)
