"""`relight.compile`."""

from __future__ import annotations

import copy
import os
import tempfile
import textwrap
import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relight.api.libraries.c_values import Printer
from relight.api.libraries.files import Files
from relight.api.libraries.loading import WrongProcessorError, load_library
from relight.api.libraries.sources import Example, Sources, read_examples
from relight.errors import CompileError, ExecutionError, LibraryWarning, printable
from relight.interpreter.engine import as_program
from relight.native.dispatch.startup import llvm_fault
from relight.native.library.building import Built, build, entry_of
from relight.native.library.header import header_text
from relight.native.library.linking import Linker
from relight.native.library.targets import platform_named
from relight.values.garbage import collector_paused


@dataclass(frozen=True)
class LibraryReport:
    """What `compile` has written. In a signature, a size that is free is shown as `?`."""

    files: list[Path]
    target: str
    processor: str
    signatures: list[str]
    settable: list[str]
    # The calls that the library has no code for, each with its method and its line.
    limitations: list[str]

    def __str__(self) -> str:
        size = self.files[0].stat().st_size if self.files[0].exists() else 0
        lines = [f"{self.files[0]}: {size / 1e6:,.2f} MB, for {self.target} ({self.processor})"]
        lines += (f"  {each}" for each in self.signatures)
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
) -> LibraryReport:
    """Writes a C library that needs no Python, and its header.

    The suffix of `output` says whether it is shared or static.
    `examples` are pairs of a method's name and its arguments, in an order in which they can be
    called. They fix the dtypes and ranks of tensors, and each size that is the same in all of them.
    `target` names another machine, such as "linux-aarch64". `settable` names the attributes that a
    host may assign. `bindings` may have "cpp", "fortran", "cmake" and "pkg-config".
    """
    if fault := llvm_fault():
        raise CompileError(f"this process cannot compile a library: {fault}")
    settable, bindings = (
        [each] if isinstance(each, str) else [*each] for each in (settable, bindings)
    )
    platform, calls = platform_named(target), read_examples(examples)
    files = Files(output, platform, bindings)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        linker, sources = Linker(platform, folder := Path(name)), as_program(Sources, model, calls)

        def built_from_sources() -> Built:
            source = sources.tried(settable)
            with collector_paused(then_collect=True):
                return build(source, files.name, platform, folder)

        built = (sources.model.run if sources.model else as_program)(built_from_sources)
        limitations = [
            f"in `{method}`, {gap}" for method, gaps in built.gaps.items() for gap in gaps
        ]
        made = {}
        if platform.is_this_machine or not files.is_static:
            shared = files.library.with_suffix(platform.system.value[0]).name
            made[files.library] = linker.shared(built.objects, shared, entry_of(files.name))
        if platform.is_this_machine:
            _try_examples(made[files.library], calls)
        if files.is_static:
            made[files.library] = linker.static(built.objects)
        elif files.import_library:
            made[files.import_library] = folder / "import.lib"
        written = files.write(header_text(files.name, built.signatures), made)
    if limitations:
        listed = printable("\n".join(limitations))
        warnings.warn(
            f"{files.library.name} gives an error for some calls:\n{listed}", LibraryWarning, 2
        )
    attributes = [f"{each.name}: {each.described}" for each in built.attributes if each.is_settable]
    signatures = [*map(str, built.signatures)]
    return LibraryReport(
        written, platform.name, platform.processor, signatures, attributes, limitations
    )


def _try_examples(path: Path, examples: Sequence[Example]) -> None:
    """A library that cannot answer its own examples is not written."""
    try:
        instance = load_library(path)._relight_instance
    except WrongProcessorError:
        return
    instance.model.set_printer(instance.address, Printer(), None)
    for number, (name, args, keywords) in enumerate(examples, 1):
        method = instance.code.methods[name]
        if any(each["is_written"] for each in method["parameters"]):
            args, keywords = copy.deepcopy((args, keywords))
        try:
            instance.call(method, args, dict(keywords))
        except ExecutionError as fault:
            raise CompileError(
                f"example {number}, of `{name}`, cannot be compiled: {fault}"
            ) from None
