"""Writes an image as two object files: its records with the entry function, and its constants."""

from __future__ import annotations

from pathlib import Path

from relight.native.library.constants import write_constants
from relight.native.library.image import Image, Reference, byte_array
from relight.native.library.objects import compile_text
from relight.native.library.targets import Platform, System

# The functions that are defined beside the records.
CPUID, XGETBV = Reference("cpuid"), Reference("xgetbv")
# `cpuid` on an array of its four registers, and `xgetbv`. LLVM has no intrinsic for the first, and
# llvmlite has an assembler only for its own machine.
_ARRAY_TO_R8 = {System.LINUX: "4989f8", System.WINDOWS: "4989c8"}
_CPUID = (
    "4989d9"  # mov r9, rbx
    "418b00 418b4808"  # mov eax, [r8]; mov ecx, [r8 + 8]
    "0fa2"  # cpuid
    "418900 41895804 41894808 4189500c"  # store eax, ebx, ecx and edx
    "4c89cb c3"  # mov rbx, r9; ret
)
_XGETBV = "31c9 0f01d0 c3"  # xor ecx, ecx; xgetbv; ret


def write_image(
    image: Image, model: Reference, entry: str, platform: Platform, folder: Path
) -> list[Path]:
    """The function `entry` gives the address of `model`."""
    constants = f"relight_constants_of_{entry}"
    lines, own = [image.definition(constants), f"@{constants} = external constant i8"], {}
    if platform.is_x86:
        own = {CPUID.symbol: _ARRAY_TO_R8[platform.system] + _CPUID, XGETBV.symbol: _XGETBV}
    for name, digits in own.items():
        prologue = " ".join(byte_array(bytes.fromhex(digits)))
        lines.append(
            f"define internal void @{name}() naked nounwind prologue {prologue} {{ unreachable }}"
        )
    lines += (f"declare void @{name}()" for name in image.functions if name not in own)
    address = f"getelementptr (i8, ptr @{model.symbol}, i64 {model.offset})"
    lines.append(f"define ptr @{entry}() nounwind {{ ret ptr {address} }}")
    records_file, constants_file = folder / "records.o", folder / "constants.o"
    records_file.write_bytes(compile_text("\n".join(lines), platform))
    write_constants(image, constants, platform, constants_file)
    return [records_file, constants_file]
