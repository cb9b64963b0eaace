"""`relight.compile`."""

from __future__ import annotations

import contextlib
import os
import tempfile
import textwrap
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relight.api.libraries.c_values import Printer
from relight.api.libraries.files import Files
from relight.api.libraries.loading import WrongProcessorError, load_library
from relight.api.libraries.sources import Sources, read_examples
from relight.api.loading import checked_precision
from relight.errors import (
    CompileError,
    ExecutionError,
    LibraryWarning,
    LimitError,
    printable,
    program_error,
    raise_if_from_handler,
)
from relight.interpreter.engine import as_program
from relight.native.dispatch.engine import Precision
from relight.native.dispatch.startup import llvm_fault
from relight.native.library.building import Built, build, entry_of
from relight.native.library.header import header_text
from relight.native.library.linking import Linker
from relight.native.library.targets import Platform, platform_named
from relight.native.library.values import atom_name
from relight.tensor.budget import spend
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.values.garbage import collector_paused
from relight.values.objects import Device, EnumMember, Object
from relight.values.traversal import parts_of


@dataclass(frozen=True)
class LibraryReport:
    """What `compile` has written. In a signature, a size that is free is shown as `?`."""

    files: list[Path]
    target: str
    processor: str
    precision: Precision
    signatures: list[str]
    settable: list[str]
    # The calls that the library has no code for, each with its method and its line.
    limitations: list[str]

    def __str__(self) -> str:
        size = self.files[0].stat().st_size if self.files[0].exists() else 0
        lines = [f"{self.files[0]}: {size / 1e6:,.2f} MB, for {self.target} ({self.processor})"]
        lines += (f"  {each}" for each in self.signatures)
        if any("[" in each for each in self.signatures):
            lines.append("  (a size shown as ? is free, as are numbers, strings and lengths)")
        if self.precision == "bfloat16":
            lines.append("  (products may use bfloat16)")
        lines += (f"  settable: {each}" for each in self.settable)
        lines += (textwrap.indent(f"not compiled: {each}", "  ") for each in self.limitations)
        return printable("\n".join([*lines, *(f"also written: {each}" for each in self.files[1:])]))


def compile(
    model: Any,
    output: str | os.PathLike[str],
    examples: Iterable[tuple[str, Any]],
    target: str | None = None,
    *,
    settable: Collection[str] = (),
    bindings: Collection[str] = (),
    precision: Precision | None = None,
) -> LibraryReport:
    """Writes a C library that needs no Python, and its header.

    The suffix of `output` says whether it is shared or static.
    `examples` are pairs of a method's name and its arguments, in an order in which they can be
    called. They fix the dtypes and ranks of tensors, and each size that is the same in all of them.
    `target` names another machine, such as "linux-aarch64". `settable` names the attributes that a
    host may assign. `bindings` may have "cpp", "fortran", "cmake" and "pkg-config".
    `precision` is as for `load`. It defaults to what the model was loaded with, or else "exact".
    """
    if fault := llvm_fault():
        raise CompileError(f"this process cannot compile a library: {fault}")
    settable, bindings = _names("settable", settable), _names("bindings", bindings)
    asked = None if precision is None else checked_precision(precision)
    platform, calls = platform_named(target), read_examples(examples)
    files = Files(output, platform, bindings)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        linker, sources = Linker(platform, folder := Path(name)), as_program(Sources, model, calls)
        precision = asked or sources.precision
        built, made = sources.guard.run(
            _make, sources, settable, precision, files, platform, linker, folder
        )
        written = files.write(header_text(files.name, built.signatures), made)
    limitations = [f"in `{method}`, {gap}" for method, gaps in built.gaps.items() for gap in gaps]
    if limitations:
        listed = printable("\n".join(limitations))
        warnings.warn(
            f"{files.library.name} gives an error for some calls:\n{listed}", LibraryWarning, 2
        )
    attributes = [f"{each.name}: {each.described}" for each in built.attributes if each.is_settable]
    signatures = [*map(str, built.signatures)]
    return LibraryReport(
        written, platform.name, platform.processor, precision, signatures, attributes, limitations
    )


def _names(parameter: str, given: Any) -> list[str]:
    """One name will do for a list of it."""
    names = [*given] if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(each, str) for each in names):
        raise program_error(TypeError, f"`{parameter}` is a list of names, not {given!r}")
    return names


def _make(
    sources: Sources,
    settable: Sequence[str],
    precision: Precision,
    files: Files,
    platform: Platform,
    linker: Linker,
    folder: Path,
) -> tuple[Built, dict[Path, Path]]:
    """Also gives, for each file to write, the one in `folder` that it is to be a copy of."""
    source, made = sources.tried(settable), {}
    with _own_work():
        with collector_paused(then_collect=True):
            built = build(source, files.name, platform, folder, precision == "bfloat16")
        spend(0)
        if platform.is_this_machine or not files.is_static:
            shared = files.library.with_suffix(platform.system.value[0]).name
            made[files.library] = linker.shared(built.objects, shared, entry_of(files.name))
        if platform.is_this_machine:
            _try_examples(made[files.library], sources)
        if files.is_static:
            made[files.library] = linker.static(built.objects)
        elif files.import_library:
            made[files.import_library] = folder / "import.lib"
        spend(0)
    return built, made


@contextlib.contextmanager
def _own_work() -> Iterator[None]:
    """The examples have run by now, so an error is not the model's, and must not look like one."""
    try:
        yield
    except (CompileError, LimitError, MemoryError, RecursionError, OSError, Warning):
        raise
    except Exception as fault:
        raise_if_from_handler(fault)
        if isinstance(fault, ExecutionError) and fault._is_refusal:
            raise CompileError(f"the library cannot be compiled: {fault}") from None
        raise CompileError(
            f"a fault in relight itself, and not in the model, stopped the compile: {fault!r}"
        ) from fault


def _try_examples(path: Path, sources: Sources) -> None:
    """A library that cannot answer its own examples is not written."""
    try:
        instance = load_library(path)._relight_instance
    except WrongProcessorError:
        return
    instance.model.set_printer(instance.address, Printer(), None)
    for number, example in enumerate(sources.examples, 1):
        args = _plain(sources.arguments(example))
        try:
            instance.call(instance.code.methods[example.name], args, {})
        except ExecutionError as fault:
            raise CompileError(
                f"example {number}, of `{example.name}`, cannot be compiled: {fault}"
            ) from None


def _plain(value: Any) -> Any:
    """A run-time value, as a caller of a library would give it."""
    if isinstance(value, Tensor):
        return value.array.copy()
    if isinstance(value, (tuple, Object)):
        return tuple(map(_plain, parts_of(value)))
    if isinstance(value, (list, set, frozenset)):
        return [*map(_plain, value)]
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    return atom_name(value) if isinstance(value, (EnumMember, Device, DType)) else value
