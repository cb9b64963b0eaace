"""Links object files into a library, with the linkers and the archiver of the `ziglang` package.

No system's own libraries are needed. A stub of each says which functions it has, so that a call
of any other is an error now, and not when the library is loaded.
"""

from __future__ import annotations

import hashlib
import importlib.util
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from relight.errors import CompileError
from relight.native.library.objects import compile_text, forwarders
from relight.native.library.protocol import ENTRY
from relight.native.library.targets import Platform, System
from relight.native.llvm import cache

_C = [
    "malloc",
    "calloc",
    "free",
    "memcpy",
    "memmove",
    "memset",
    "memcmp",
    "memchr",
    "strcmp",
    "strlen",
    "puts",
]
_MATHEMATICS = [
    name + suffix
    for name in [
        "sin",
        "cos",
        "tan",
        "asin",
        "acos",
        "atan",
        "atan2",
        "sinh",
        "cosh",
        "tanh",
        "asinh",
        "acosh",
        "atanh",
        "exp",
        "exp2",
        "expm1",
        "log",
        "log2",
        "log10",
        "log1p",
        "pow",
        "sqrt",
        "cbrt",
        "hypot",
        "erf",
        "erfc",
        "lgamma",
        "tgamma",
        "fmod",
        "remainder",
        "fma",
        "fmin",
        "fmax",
        "floor",
        "ceil",
        "trunc",
        "rint",
        "nearbyint",
        "round",
        "nextafter",
        "ldexp",
        "frexp",
        "modf",
        "copysign",
    ]
    for suffix in ("", "f")
]
_CONDITIONS = ["pthread_cond_init", "pthread_cond_wait", "pthread_cond_signal"]
_THREADS = [
    "pthread_create",
    "pthread_join",
    *(f"pthread_mutex_{n}" for n in ("init", "lock", "unlock")),
]
_LINUX = {
    "libc.so.6": [*_C, "bcmp", "sched_yield", *_CONDITIONS],
    "libm.so.6": [*_MATHEMATICS, "sincos", "sincosf", "exp10", "exp10f", "roundeven", "roundevenf"],
    "libpthread.so.0": _THREADS,
}
# With no version, glibc on x86-64 would give the oldest of these, which are slower or allocate.
_VERSIONS = f"GLIBC_2.3.2 {{ {'; '.join(_CONDITIONS)}; }}; GLIBC_2.14 {{ memcpy; }};"
_WINDOWS = {
    "ucrtbase.dll": [
        *_C,
        *(name for name in _MATHEMATICS if name not in ("hypotf", "ldexpf", "frexpf")),
        "hypotf == _hypotf",
    ],
    "kernel32.dll": [
        "CreateThread",
        "CreateSemaphoreW",
        "ReleaseSemaphore",
        "WaitForSingleObject",
        "CloseHandle",
        "SwitchToThread",
    ],
    "ntdll.dll": ["__chkstk"],
}
_ARCHIVE_FORMATS = {System.LINUX: "gnu", System.WINDOWS: "coff", System.MACOS: "darwin"}


def find_zig() -> Path:
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise CompileError(
            "compiling a library needs a linker", help="install relight with its `compile` extra"
        )
    return Path(spec.origin).with_name("zig")


class Linker:
    """It names its files relative to `folder`, so that no path gets into the result."""

    def __init__(self, platform: Platform, folder: Path) -> None:
        self._platform, self._folder, self._zig = platform, folder, find_zig()

    def _run(self, *words: str) -> None:
        done = subprocess.run(
            [self._zig, *words], cwd=self._folder, capture_output=True, stdin=subprocess.DEVNULL
        )
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise CompileError(f"the library does not link for {self._platform.name}: {reason}")

    def _write(self, name: str, contents: str | bytes) -> str:
        (self._folder / name).write_bytes(
            contents.encode() if isinstance(contents, str) else contents
        )
        return name

    def _listing(self, objects: Sequence[Path]) -> str:
        """Windows limits the length of a command."""
        return "@" + self._write("objects.txt", "\n".join(each.name for each in objects))

    def static(self, objects: Sequence[Path]) -> Path:
        kind = f"--format={_ARCHIVE_FORMATS[self._platform.system]}"
        self._run("ar", kind, "rcsD", "static.a", self._listing(objects))
        return self._folder / "static.a"

    def shared(self, objects: Sequence[Path], file_name: str, entry: str) -> Path:
        """`file_name` is what programs will look for. A DLL's import library is `import.lib`."""
        system, output = self._platform.system, self._folder / "out" / file_name
        output.parent.mkdir()
        # MSVC's objects name this symbol if they use floats.
        flag = "\n@_fltused = global i32 0" if system is System.WINDOWS else ""
        self._write("entry.o", compile_text(forwarders([ENTRY], entry) + flag, self._platform))
        inputs, path = ["entry.o", self._listing(objects)], f"out/{file_name}"
        if system is System.LINUX:
            stubs = [self._cached(name, self._elf_stub) for name in _LINUX]
            options = [
                "-shared",
                "-s",
                "-Bsymbolic",
                "-z",
                "defs",
                "-z",
                "now",
                "-z",
                "noexecstack",
                "--as-needed",
            ]
            self._run("ld.lld", *options, f"--soname={file_name}", "-o", path, *inputs, *stubs)
        elif system is System.WINDOWS:
            stubs = [self._cached(name, self._import_library) for name in _WINDOWS]
            options = [
                "-dll",
                "-noentry",
                "-nodefaultlib",
                "-machine:x64",
                "-brepro",
                "-implib:import.lib",
            ]
            exports = (f"-export:{name}" for name in (ENTRY, entry))
            self._run("lld-link", *options, *exports, f"-out:{path}", *inputs, *stubs)
        else:
            options = [
                "-dynamic",
                "-target",
                "aarch64-macos.11.0",
                "-fno-compiler-rt",
                "-fstrip",
                "-lc",
            ]
            caches = ["--cache-dir", "cache", "--global-cache-dir", "cache"]
            naming = (
                "--name",
                "library",
                "-install_name",
                f"@rpath/{file_name}",
                f"-femit-bin={path}",
            )
            self._run("build-lib", *options, *caches, *naming, *inputs)
        return output

    def _cached(self, name: str, make: Callable[[str, str], None]) -> str:
        recipe = (
            name,
            (_LINUX | _WINDOWS)[name],
            _VERSIONS,
            self._platform.target.triple,
            self._zig.stat().st_size,
        )
        key, output = hashlib.sha256(repr(recipe).encode()).hexdigest(), f"{name}.stub.lib"
        if (found := cache.read(key)) is not None:
            return self._write(output, found)
        make(name, output)
        cache.write(key, (self._folder / output).read_bytes())
        return output

    def _elf_stub(self, name: str, output: str) -> None:
        text = "\n".join(f"define void @{each}() {{ ret void }}" for each in _LINUX[name])
        options = ["-shared", f"--soname={name}", "-o", output]
        if self._platform.is_x86 and name == "libc.so.6":
            options.append(f"--version-script={self._write('versions.txt', _VERSIONS)}")
        self._run("ld.lld", *options, self._write("stub.o", compile_text(text, self._platform)))

    def _import_library(self, name: str, output: str) -> None:
        listing = self._write(
            "stub.def", "\n".join([f"LIBRARY {name}", "EXPORTS", *_WINDOWS[name]])
        )
        self._run("dlltool", "-m", "i386:x86-64", "-d", listing, "-l", output)
