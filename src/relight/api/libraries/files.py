"""The files that `compile` writes: their names, and those beside the library."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from relight.archive.writing.container import replacing
from relight.errors import (
    CompileError,
    SaveError,
    program_error,
    raise_if_from_handler,
    with_suggestion,
)
from relight.native.library.header import NOTE, binding, identifier
from relight.native.library.targets import Platform, System

BINDINGS = ("cpp", "fortran", "cmake", "pkg-config")
_FILE_NAME = re.compile(r"\w[\w.+ -]*")
_LINUX_LIBRARIES = "m", "pthread"
_EXECUTABLE = stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH


class Files:
    def __init__(
        self, output: str | os.PathLike[str], platform: Platform, bindings: Collection[str]
    ) -> None:
        if not isinstance(output, (str, os.PathLike)):
            raise program_error(
                TypeError, f"the library's path is a path, not {type(output).__name__}"
            )
        self.library, self._system = Path(output), platform.system
        shared, static = platform.system.value
        if self.library.suffix not in (shared, static):
            raise CompileError(
                f"a library for {platform.name} ends in {shared} or, if it is static, {static}; "
                f"{self.library.name!r} does not"
            )
        if not _FILE_NAME.fullmatch(self.library.name):
            raise CompileError(
                "a library's name has only letters, digits, spaces and _ . + -; "
                f"{self.library.name!r} has others"
            )
        for each in bindings:
            if each not in BINDINGS:
                message = f"there are no bindings named {each!r}, but {', '.join(BINDINGS)}"
                raise program_error(ValueError, with_suggestion(message, each, BINDINGS))
        self.is_static, self._bindings = self.library.suffix == static, bindings
        name = identifier(self.library.stem.removeprefix("lib"))
        # It starts the names in the header.
        self.name = (
            name
            if re.match(r"(?!relight(_|$))[a-z]", name, re.IGNORECASE)
            else f"model_{name}".rstrip("_")
        )
        self.header = self.library.with_suffix(".h")
        self.import_library = (
            self.library.with_suffix(".dll.lib") if self.library.suffix == ".dll" else None
        )
        self.texts = dict(self._texts())
        self._check()

    def _check(self) -> None:
        if not self.library.parent.is_dir():
            raise SaveError(
                f"cannot write {self.library}: there is no folder {self.library.parent}"
            )
        for path in (self.library, self.header, *self.texts):
            if path.exists() and not path.is_file():
                raise SaveError(f"cannot write {path}: it is not a regular file")
            if path is not self.library and path.exists():
                with path.open("rb") as file:
                    if NOTE.encode() not in file.readline(1000):
                        raise SaveError(f"{path} is in the way, and relight did not write it")

    def _texts(self) -> Iterator[tuple[Path, str]]:
        beside = self.library.with_name
        if "cpp" in self._bindings:
            yield beside("relight.h"), f"/* {NOTE} */\n{binding('relight.h')}"
            yield beside("relight.hpp"), f"// {NOTE}\n{binding('relight.hpp')}"
        if "fortran" in self._bindings:
            yield beside("relight.f90"), f"! {NOTE}\n{binding('relight.f90')}"
        if "cmake" in self._bindings:
            yield beside(f"{self.name}Config.cmake"), self._cmake()
        if "pkg-config" in self._bindings:
            yield beside(f"{self.name}.pc"), self._pkg_config()

    @property
    def _dependencies(self) -> tuple[str, ...]:
        return _LINUX_LIBRARIES if self.is_static and self._system is System.LINUX else ()

    def _cmake(self) -> str:
        target, folder = f"{self.name}::{self.name}", "${CMAKE_CURRENT_LIST_DIR}"
        properties = {
            "IMPORTED_LOCATION": f"{folder}/{self.library.name}",
            "IMPORTED_IMPLIB": self.import_library and f"{folder}/{self.import_library.name}",
            "INTERFACE_INCLUDE_DIRECTORIES": folder,
            "INTERFACE_LINK_LIBRARIES": ";".join(self._dependencies),
        }
        listed = "".join(f'\n    {name} "{value}"' for name, value in properties.items() if value)
        return (
            f"# {NOTE}\nif(NOT TARGET {target})\n"
            f"  add_library({target} {'STATIC' if self.is_static else 'SHARED'} IMPORTED)\n"
            f"  set_target_properties({target} PROPERTIES{listed})\nendif()\n"
        )

    def _pkg_config(self) -> str:
        """pkg-config escapes the spaces in `pcfiledir`, which therefore must not be quoted."""
        file = (self.import_library or self.library).name.replace(" ", "\\ ")
        libraries = "".join(f" -l{each}" for each in self._dependencies)
        return (
            f"# {NOTE}\nName: {self.name}\n"
            "Description: A model that relight has compiled\nVersion: 1\n"
            f"Cflags: -I${{pcfiledir}}\nLibs: ${{pcfiledir}}/{file}{libraries}\n"
        )

    def write(self, header: str, built: Mapping[Path, Path]) -> list[Path]:
        """`built` has the file to copy to each place. None is replaced before all are written."""
        texts = {self.header: header, **self.texts}
        try:
            with contextlib.ExitStack() as stack:
                for path, source in built.items():
                    stream = stack.enter_context(replacing(Path(os.path.realpath(path))))
                    with source.open("rb") as file:
                        shutil.copyfileobj(file, stream)
                    stream.flush()
                    # Windows and some Linux loaders want a shared library to be executable.
                    mode = os.stat(stream.name).st_mode
                    os.chmod(
                        stream.name, mode | (source.stat().st_mode & (mode >> 2) & _EXECUTABLE)
                    )
                for path, text in texts.items():
                    stream = stack.enter_context(replacing(Path(os.path.realpath(path))))
                    stream.write(text.encode())
                    stream.flush()
        except OSError as fault:
            raise_if_from_handler(fault)
            raise SaveError(f"cannot write {self.library}: {fault.strerror or fault}") from fault
        return [*built, *texts]
