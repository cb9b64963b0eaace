"""Says why a file is no library for this machine, before the system's loader is given it.

That loader would run another library's code as it opened it, and crashes on a truncated one.
"""

from __future__ import annotations

import mmap
import platform
import struct
import sys
from pathlib import Path

from relight.archive import foreign
from relight.archive.foreign import Binary
from relight.native.library.protocol import ENTRY

_OWN_FORMAT = {"win32": Binary.PE, "darwin": Binary.MACH_O}.get(sys.platform, Binary.ELF)
# By `e_machine`, with the names that `platform.machine` has for each.
_ELF_MACHINES = {62: ("x86-64", "x86_64", "amd64"), 183: ("AArch64", "aarch64", "arm64")}
_ELF_HEADER = struct.Struct("<18xH12xQQ6xHHHH2x")
_ELF_SEGMENT = struct.Struct("<8xQ16xQ")
NOT_OURS = "it is a shared library or a program, but not one that relight has compiled"


def fault_of(path: Path) -> str | None:
    """Raises `OSError` if the file cannot be read."""
    if path.exists() and not path.is_file():
        return "it is not a regular file"
    with path.open("rb") as file:
        kind = foreign.binary_format(start := file.read(foreign.START))
        if start.startswith(b"PK\3\4"):
            return "it is a zip file; if it is an archive, open it with `relight.load`"
        if kind is None:
            return "it is not a shared library" if start else "the file is empty"
        if kind is Binary.STATIC:
            return "it is a static library, which only a linker takes; compile a shared one"
        if kind is not _OWN_FORMAT:
            return f"it is {kind.value}, which this machine cannot load"
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            fault = _elf_fault(data) if kind is Binary.ELF else None
            return fault or (NOT_OURS if data.find(ENTRY.encode()) < 0 else None)


def _elf_fault(data: mmap.mmap) -> str | None:
    if len(data) < _ELF_HEADER.size:
        return "it is truncated"
    machine, segments, sections, width, count, *table = _ELF_HEADER.unpack_from(data)
    if data[4:6] != b"\2\1" or machine not in _ELF_MACHINES:
        return NOT_OURS
    if platform.machine().lower() not in (names := _ELF_MACHINES[machine]):
        return f"it is for {names[0]}, and this machine is {platform.machine()}"
    ends = [sections + table[0] * table[1], segments + count * max(width, _ELF_SEGMENT.size)]
    if max(ends) <= len(data):
        ends += (sum(_ELF_SEGMENT.unpack_from(data, segments + n * width)) for n in range(count))
    if max(ends) > len(data):
        return f"it is truncated: it has {len(data):,} bytes of {max(ends):,}"
    return None
