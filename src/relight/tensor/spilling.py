"""Moves a weight that a plan has packed out of the process's memory, without changing its address.

*Spilling* writes the weight to a file with no name, and maps that file privately in the place of
its pages. Every array on the weight stays valid: the system reads a page back when it is touched,
and copies it when it is written. *Evicting* lets go of the pages that were read back.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from relight.errors import raise_if_from_handler
from relight.tensor.c_library import c_library

# A smaller model can be held twice, and a smaller weight is not worth a file.
_LEAST_ARCHIVE_BYTES, _LEAST_WEIGHT_BYTES = 64 << 20, 256 << 10
# Linux allows a process about 65,000 mappings.
_MOST_MAPPINGS = 4096
_LEAST_FREE_DISK_BYTES = 1 << 30
# How much of the spilled weights may be resident because it was read last.
_WINDOW_BYTES = 16 << 20
# A weight that is read back this often is in steady use outside plans, and stays resident.
_MOST_EVICTIONS = 256
# A page that is touched may bring back all that was written with it.
_WRITE_BYTES = 64 << 10
_TMPFS, _RAMFS = 0x01021994, 0x858458F6
_MREMAP_TO_ADDRESS = 3
_MAP_FAILED = ctypes.c_void_p(-1).value


def least_spilled_bytes(descriptor: int | None, archive_bytes: int) -> float:
    """The size from which a tensor of this archive should be read into `Pages`.

    One that is not on a disk may have been decrypted, so its weights never reach one.
    """
    if sys.platform != "linux" or descriptor is None or archive_bytes < _LEAST_ARCHIVE_BYTES:
        return np.inf
    if not (_folders() and _is_on_disk(descriptor)):
        return np.inf
    return max(_LEAST_WEIGHT_BYTES, archive_bytes // _MOST_MAPPINGS)


class Pages(mmap.mmap):
    """The memory of one storage. No allocator will reuse it, so a file may take its place."""

    is_weight = _is_written = _is_spilled = False
    _evictions = 0

    def __init__(self, *args: Any) -> None:
        # Orders spilling and evicting before the first write, which either would undo.
        self._lock = threading.RLock()

    def prepare_write(self) -> None:
        with self._lock:
            self._is_written = True

    @property
    def is_evictable(self) -> bool:
        return self._is_spilled and not self._is_written and self._evictions < _MOST_EVICTIONS

    def spill(self) -> None:
        """Where no folder can take the file, the pages stay as they are."""
        self._evictions = 0
        for folder in _folders():
            with self._lock:
                if self._is_spilled or self._is_written or not self.is_weight:
                    return
                try:
                    self._spill_to(folder)
                except OSError as fault:
                    raise_if_from_handler(fault)

    def _spill_to(self, folder: str) -> None:
        assert sys.platform == "linux"
        # With `O_EXCL`, the file can never be given a name.
        descriptor = os.open(folder, os.O_TMPFILE | os.O_EXCL | os.O_RDWR, 0o600)
        with open(descriptor, "wb") as file, memoryview(self) as contents:
            if not (_is_on_disk(descriptor) and _has_room(descriptor, len(self))):
                return
            for start in range(0, len(self), _WRITE_BYTES):
                file.write(contents[start : start + _WRITE_BYTES])
            file.flush()
            # Some disks say that they are full only now, and would later read back zeros.
            os.fdatasync(descriptor)
            # A signal handler may have written to it meanwhile.
            if not self._is_written:
                self._is_spilled = _map_over(self, descriptor)

    def evict(self) -> None:
        assert sys.platform == "linux"
        with self._lock:
            if self.is_evictable:
                try:
                    self.madvise(mmap.MADV_DONTNEED)
                except OSError as fault:  # The process has locked its memory.
                    raise_if_from_handler(fault)

    def note_read(self) -> None:
        """Says that it is about to be read, and evicts the weights that were read before."""
        if self.is_evictable and not any(each() is self for each in [*_RECENT.weights]):
            evict_recent(keep=_WINDOW_BYTES - len(self))
            _RECENT.weights.append(weakref.ref(self))


class _Recent(threading.local):
    """The spilled weights that this thread has read since it evicted them, oldest first."""

    def __init__(self) -> None:
        self.weights: deque[weakref.ref[Pages]] = deque()


_RECENT = _Recent()


def evict_recent(keep: int = 0) -> None:
    weights = _RECENT.weights
    while weights and sum(len(each() or ()) for each in [*weights]) > keep:
        if (pages := weights.popleft()()) is not None:
            pages.evict()
            pages._evictions += 1


def new_pages(size: int) -> Pages | None:
    assert sys.platform == "linux"
    pages = None
    try:
        pages = Pages(-1, size, mmap.MAP_PRIVATE)
        # As NumPy does for a large array. It is what makes filling one quick.
        pages.madvise(mmap.MADV_HUGEPAGE)
    except OSError as fault:
        raise_if_from_handler(fault)
    return pages


def pages_of(array: Any) -> Pages | None:
    if type(array) is memoryview:
        array = array.obj
    while isinstance(array, np.ndarray):
        array = array.base
    return array if type(array) is Pages else None


def note_read(array: Any) -> None:
    if (pages := pages_of(array)) is not None:
        pages.note_read()


def is_read_in_slabs(array: Any) -> bool:
    """Whether it is a large spilled weight, in which each index of the last axis has its pages."""
    if array.nbytes <= _WINDOW_BYTES or (pages := pages_of(array)) is None:
        return False
    steps = (step for size, step in zip(array.shape, array.strides) if size > 1)
    return pages.is_evictable and array.strides[-1] == max(steps)


def slabs(array: Any, count: int) -> Iterator[slice]:
    """Divides `count` steps along the last axis, so that little of a spilled array is resident."""
    if not is_read_in_slabs(array):
        yield slice(0, count)
        return
    pages, step = pages_of(array), max(count * _WINDOW_BYTES // array.nbytes, 1)
    assert pages is not None
    for start in range(0, count, step):
        yield slice(start, start + step)
        pages.evict()
    evict_recent()


def pieces(data: bytes | memoryview) -> Iterator[bytes | memoryview]:
    """The bytes in order, so that little of a spilled weight is resident."""
    if (pages := pages_of(data)) is None:
        yield data
        return
    pages.note_read()
    for start in range(0, len(data), _WINDOW_BYTES):
        yield data[start : start + _WINDOW_BYTES]
        pages.evict()
    evict_recent()


def _folders() -> list[str]:
    chosen = os.environ.get("RELIGHT_SPILL_DIR")
    if chosen is None:
        return [os.environ.get("TMPDIR") or "/tmp", "/var/tmp"]
    return [chosen] if chosen else []


def _is_on_disk(descriptor: int) -> bool:
    # A `struct statfs`, which starts with the kind of file system.
    status = (ctypes.c_ulong * 32)()
    return not c_library().fstatfs(descriptor, status) and status[0] not in (_TMPFS, _RAMFS)


def _has_room(descriptor: int, size: int) -> bool:
    assert sys.platform == "linux"
    space = os.fstatvfs(descriptor)
    return space.f_bavail * space.f_frsize >= size + _LEAST_FREE_DISK_BYTES


def _map_over(pages: Pages, descriptor: int) -> bool:
    """Other threads may be reading the pages, and see the same bytes throughout."""
    assert sys.platform == "linux"
    size, access = len(pages), mmap.PROT_READ | mmap.PROT_WRITE
    # Elsewhere first, since `MAP_FIXED` may unmap the old pages and then fail.
    mapped = _system_call("mmap")(0, size, access, mmap.MAP_PRIVATE, descriptor, 0)
    if mapped == _MAP_FAILED:
        return False
    address = np.frombuffer(pages, np.uint8).ctypes.data
    if _system_call("mremap")(mapped, size, size, _MREMAP_TO_ADDRESS, address) == address:
        return True
    _system_call("munmap")(mapped, size)
    return False


@functools.cache
def _system_call(name: str) -> Any:
    """All of their arguments are passed as words."""
    count = {"mmap": 6, "mremap": 5, "munmap": 2}[name]
    return ctypes.CFUNCTYPE(*[ctypes.c_void_p] * (1 + count))((name, c_library()))
