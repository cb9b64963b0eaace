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
from relight.native.library.objects import compile_text
from relight.native.library.protocol import ENTRY
from relight.native.library.targets import Platform, System
from relight.native.llvm import cache

_C = [
    *("malloc", "calloc", "free", "memcpy", "memmove", "memset", "memcmp", "memchr"),
    *("strcmp", "strlen", "puts"),
]
# LLVM calls some of these for instructions that a processor lacks, and some in place of others.
_FOR_BOTH_FLOATS = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "sqrt", "cbrt"),
    *("erf", "erfc", "lgamma", "tgamma", "fmod", "remainder", "fma", "fmin", "fmax"),
    *("floor", "ceil", "trunc", "rint", "nearbyint", "round", "nextafter", "modf", "copysign"),
)
# Microsoft's C library exports these for doubles alone.
_FOR_DOUBLES = "hypot", "ldexp", "frexp"


def _with_floats(*names: str) -> list[str]:
    return [name + suffix for name in names for suffix in ("", "f")]


_CONDITIONS = ["pthread_cond_init", "pthread_cond_wait", "pthread_cond_signal"]
_THREADS = [
    "pthread_create",
    "pthread_join",
    *(f"pthread_mutex_{n}" for n in ("init", "lock", "unlock")),
]
_LINUX = {
    "libc.so.6": [*_C, "bcmp", "sched_yield", *_CONDITIONS],
    "libm.so.6": _with_floats(*_FOR_BOTH_FLOATS, *_FOR_DOUBLES, "sincos", "exp10"),
    "libpthread.so.0": _THREADS,
}
# With no version, glibc on x86-64 would give the oldest of these, which are slower or allocate.
_VERSIONS = f"GLIBC_2.3.2 {{ {'; '.join(_CONDITIONS)}; }}; GLIBC_2.14 {{ memcpy; }};"
_WINDOWS = {
    "ucrtbase.dll": [*_C, *_with_floats(*_FOR_BOTH_FLOATS), *_FOR_DOUBLES],
    "kernel32.dll": [
        *("CreateThread", "SwitchToThread", "WaitForSingleObject", "CloseHandle"),
        *("CreateSemaphoreW", "ReleaseSemaphore"),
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


def _common_entry(entry: str) -> str:
    """IR for `ENTRY`, which calls `entry`. A static library lacks it, so that several can link."""
    body = f"%model = tail call ptr @{entry}()\nret ptr %model"
    return f"declare ptr @{entry}()\ndefine ptr @{ENTRY}() nounwind {{ {body} }}"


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
        """A response file, since Windows limits the length of a command."""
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
        self._write("entry.o", compile_text(_common_entry(entry) + flag, self._platform))
        inputs = "entry.o", self._listing(objects)
        if system is System.WINDOWS:
            self._dll(file_name, entry, *inputs)
        else:
            (self._elf if system is System.LINUX else self._dylib)(file_name, *inputs)
        return output

    def _elf(self, name: str, *inputs: str) -> None:
        self._run(
            *("ld.lld", "-shared", "-s", f"--soname={name}", "-o", f"out/{name}"),
            *("-Bsymbolic", "-zdefs", "-znow", "-znoexecstack", "--as-needed"),
            *inputs,
            *(self._cached(each, self._elf_stub) for each in _LINUX),
        )

    def _dll(self, name: str, entry: str, *inputs: str) -> None:
        self._run(
            *("lld-link", "-dll", "-noentry", "-nodefaultlib", "-machine:x64", "-brepro"),
            *(f"-export:{ENTRY}", f"-export:{entry}", "-implib:import.lib", f"-out:out/{name}"),
            *inputs,
            *(self._cached(each, self._import_library) for each in _WINDOWS),
        )

    def _dylib(self, name: str, *inputs: str) -> None:
        """Zig's lld cannot write Mach-O. Zig's own linker can, and has a stub of libSystem."""
        self._run(
            *("build-lib", "-dynamic", "-target", "aarch64-macos.11.0", "-lc"),
            *("-OReleaseFast", "-fstrip", "-fno-compiler-rt", "-fno-ubsan-rt"),
            *("--cache-dir", "cache", "--global-cache-dir", "cache"),
            *("--name", "library", "-install_name", f"@rpath/{name}", f"-femit-bin=out/{name}"),
            *inputs,
        )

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
