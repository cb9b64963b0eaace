"""The systems and processors that a library can be compiled for."""

from __future__ import annotations

import enum
import platform
import sys
from collections import defaultdict
from typing import NamedTuple

from relight.errors import CompileError, with_suggestion
from relight.native.llvm.target import Target, describe, host


class System(enum.Enum):
    """Each has the suffixes of a shared and of a static library."""

    LINUX = ".so", ".a"
    WINDOWS = ".dll", ".lib"
    MACOS = ".dylib", ".a"


_TRIPLES = {
    "linux-x86-64": "x86_64-unknown-linux-gnu",
    "windows-x86-64": "x86_64-pc-windows-msvc",
    "linux-aarch64": "aarch64-unknown-linux-gnu",
    "macos-arm64": "arm64-apple-macosx11.0.0",
}
# What each level of the x86-64 psABI adds.
_LEVELS = {
    "": "sse sse2",
    "-v2": "cx16 sahf popcnt sse3 ssse3 sse4.1 sse4.2",
    "-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe",
    "-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}
NAMES = [name + level for name in _TRIPLES for level in (_LEVELS if "x86" in name else [""])]

_EAX, _EBX, _ECX, _EDX = range(4)
# The features whose instructions LLVM may choose by itself, by their bit in a word of `cpuid`.
_CPUID: dict[tuple[int, int, int], dict[str, int]] = {
    (1, 0, _ECX): {
        "sse3": 0,
        "pclmul": 1,
        "ssse3": 9,
        "fma": 12,
        "cx16": 13,
        "sse4.1": 19,
        "sse4.2": 20,
        "movbe": 22,
        "popcnt": 23,
        "avx": 28,
        "f16c": 29,
    },
    (7, 0, _EBX): {
        "bmi": 3,
        "avx2": 5,
        "bmi2": 8,
        "avx512f": 16,
        "avx512dq": 17,
        "avx512ifma": 21,
        "avx512cd": 28,
        "avx512bw": 30,
        "avx512vl": 31,
    },
    (7, 0, _ECX): {
        "avx512vbmi": 1,
        "avx512vbmi2": 6,
        "gfni": 8,
        "vpclmulqdq": 10,
        "avx512vnni": 11,
        "avx512bitalg": 12,
        "avx512vpopcntdq": 14,
    },
    (7, 0, _EDX): {"avx512fp16": 23},
    (7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5, "avxifma": 23},
    (7, 1, _EDX): {"avxvnniint8": 4, "avxneconvert": 5, "avxvnniint16": 10},
    (0x80000001, 0, _ECX): {
        "sahf": 0,
        "lzcnt": 5,
        "sse4a": 6,
        "prfchw": 8,
        "xop": 11,
        "fma4": 16,
        "tbm": 21,
    },
}
# The host's features that a library leaves unused, since `_CPUID` has no test for them.
_UNTESTED = ("egpr", "ndd", "nf", "ccmp", "cf", "zu", "push2pop2", "ppx", "avx10.2", "movrs")
# The bits of XCR0 for the registers of AVX, and of AVX-512.
_SAVED_REGISTERS = {"avx": 0x06, "avx512f": 0xE6}


class Platform(NamedTuple):
    name: str
    system: System
    target: Target

    @property
    def architecture(self) -> str:
        return self.target.triple.partition("-")[0]

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def baseline(self) -> Target:
        """What every processor of the architecture runs."""
        return describe(self.target.triple, "x86-64", "") if self.is_x86 else self.target

    @property
    def features(self) -> list[str]:
        """Those that a library tests for when an instance is made."""
        enabled = self.target.features.split(",")
        return [name for word in _CPUID.values() for name in word if f"+{name}" in enabled]

    @property
    def processor(self) -> str:
        return f"x86-64 with {' '.join(self.features or ['sse2'])}" if self.is_x86 else "AArch64"

    def cpuid_tests(self) -> list[tuple[int, int, int, int]]:
        """A leaf, a subleaf, a register, and the bits that it must have."""
        bits: dict[tuple[int, int, int], int] = defaultdict(int)
        for place, word in _CPUID.items():
            for name in word.keys() & self.features:
                bits[place] |= 1 << word[name]
        return [(*place, mask) for place, mask in bits.items()]

    def saved_registers(self) -> int:
        return max(
            (bits for name, bits in _SAVED_REGISTERS.items() if name in self.features), default=0
        )

    @property
    def is_this_machine(self) -> bool:
        """Whether the system and the architecture are. The processor may still lack something."""
        return self.name.startswith(_this_machine())


def _this_machine() -> str:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    system = {"win32": "windows", "darwin": "macos"}.get(sys.platform, sys.platform)
    return f"{system}-{'x86-64' if is_x86 else 'arm64' if system == 'macos' else 'aarch64'}"


def platform_named(name: str | None) -> Platform:
    """None is this machine, with all that its processor has."""
    chosen = _this_machine() if name is None else name
    if chosen not in NAMES:
        message = f"there is no target {chosen!r}; the targets are {', '.join(NAMES)}"
        raise CompileError(with_suggestion(message, str(chosen), NAMES))
    base = next(each for each in _TRIPLES if chosen.startswith(each))
    system, triple, level = (
        System[base.partition("-")[0].upper()],
        _TRIPLES[base],
        chosen[len(base) :],
    )
    if "x86" not in base:
        cpu, more = ("apple-m1", ",+dotprod") if system is System.MACOS else ("generic", "")
        return Platform(chosen, system, describe(triple, cpu, "+neon,+fp-armv8" + more))
    if name is None:
        features = host().features + "".join(
            f",-{each}" for each in _UNTESTED if f"+{each}," in f"{host().features},"
        )
        return Platform(chosen, system, describe(triple, host().cpu, features))
    levels = [*_LEVELS.values()][: [*_LEVELS].index(level) + 1]
    features = ",".join(f"+{each}" for each in " ".join(levels).split())
    return Platform(chosen, system, describe(triple, f"x86-64{level}", features))
