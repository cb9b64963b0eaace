"""Writes the object file of a library's constants, which has one section and one hidden symbol.

LLVM would hold two more copies of the weights to write it. Here they go straight to the file.
"""

from __future__ import annotations

import struct
from pathlib import Path

from relight.native.library.image import Image
from relight.native.library.targets import Platform, System
from relight.native.runtime.making import ALIGNMENT

_ALIGNMENT_BITS = ALIGNMENT.bit_length() - 1


def write_constants(image: Image, symbol: str, platform: Platform, path: Path) -> None:
    size, name = image.constant_bytes, symbol.encode() + b"\0"
    if platform.system is System.LINUX:
        before, after = _elf(name, size, platform.is_x86)
    else:
        before, after = (_coff if platform.system is System.WINDOWS else _mach_o)(name, size)
    with path.open("wb") as file:
        file.write(before)
        for offset, data in image.constants.items():
            file.seek(len(before) + offset)
            file.write(data.data)
        file.seek(len(before) + size)
        file.write(after)


def _elf(name: bytes, size: int, is_x86: bool) -> tuple[bytes, bytes]:
    """What goes before the constants, and what after."""
    relocatable, machine = 1, 62 if is_x86 else 183
    program_bits, symbol_table, string_table, is_loaded = 1, 2, 3, 2
    global_object, hidden = 0x11, 2
    header_bytes, section_bytes, symbol_bytes = 64, 64, 24
    names = b"\0" + name + b".rodata\0.note.GNU-stack\0.symtab\0.strtab\0"
    symbols = bytes(symbol_bytes) + struct.pack("<IBBHQQ", 1, global_object, hidden, 1, 0, size)
    start, end = header_bytes, header_bytes + size
    # A name, type, flags, address, offset, size, link, first global, alignment and entry size.
    sections = [
        (b".rodata", program_bits, is_loaded, 0, start, size, 0, 0, ALIGNMENT, 0),
        # Without this one, a program that links the library would get an executable stack.
        (b".note.GNU-stack", program_bits, 0, 0, end, 0, 0, 0, 1, 0),
        (b".symtab", symbol_table, 0, 0, end, len(symbols), 4, 1, 8, symbol_bytes),
        (b".strtab", string_table, 0, 0, end + len(symbols), len(names), 0, 0, 1, 0),
    ]
    tables = _padded(symbols + names)
    listed = (struct.pack("<IIQQQQIIQQ", names.index(n), *rest) for n, *rest in sections)
    header = struct.pack(
        "<16sHHIQQQIHHHHHH",
        *(b"\x7fELF\2\1\1", relocatable, machine, 1, 0, 0, end + len(tables), 0),
        *(header_bytes, 0, 0, section_bytes, len(sections) + 1, len(sections)),
    )
    return header, tables + bytes(section_bytes) + b"".join(listed)


def _coff(name: bytes, size: int) -> tuple[bytes, bytes]:
    x86_64, external, start = 0x8664, 2, 60
    read_only_data = 0x40000040 | (_ALIGNMENT_BITS + 1) << 20
    header = struct.pack("<HHIIIHH", x86_64, 1, 0, start + size, 1, 0, 0)
    section = struct.pack("<8s6IHHI", b".rdata", 0, 0, size, start, 0, 0, 0, 0, read_only_data)
    # The string table starts with its own size, in four bytes.
    symbol = struct.pack("<IIIHHBB", 0, 4, 0, 1, 0, external, 0)
    return header + section, symbol + struct.pack("<I", 4 + len(name)) + name


def _mach_o(name: bytes, size: int) -> tuple[bytes, bytes]:
    magic, arm64, object_file, macos, version_11 = 0xFEEDFACF, 0x0100000C, 1, 1, 11 << 16
    segment, build_version, symbol_table, symbol_groups = 0x19, 0x32, 0x2, 0xB
    any_access, private_external = 7, 0x1F
    start, names = 312, _padded(b"\0_" + name)
    symbol = struct.pack("<IBBHQ", 1, private_external, 1, 0, 0)
    end = start + size
    # Each has its kind and its own size first.
    commands = [
        struct.pack("<II16x4Q4I", segment, 152, 0, size, start, size, any_access, any_access, 1, 0)
        + struct.pack("<16s16sQQII24x", b"__const", b"__TEXT", 0, size, start, _ALIGNMENT_BITS),
        struct.pack("<4I8x", build_version, 24, macos, version_11),
        struct.pack("<6I", symbol_table, 24, end, 1, end + len(symbol), len(names)),
        # The first and the count of local, defined and undefined symbols.
        struct.pack("<8I48x", symbol_groups, 80, 0, 0, 0, 1, 1, 0),
    ]
    listed = b"".join(commands)
    header = struct.pack("<6I8x", magic, arm64, 0, object_file, len(commands), len(listed))
    return header + listed, symbol + names


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)
