"""Compiles the code of a library into object files, one for each piece that the cache can hold.

A function's symbol is a digest of its code and of all that it calls. It is weak and hidden. So two
libraries that are linked into one program share what they have in common, and nothing else.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from relight.native.library.image import Reference
from relight.native.library.targets import Platform, System
from relight.native.llvm import jit, linker
from relight.native.llvm.builder import VOID, Function
from relight.native.llvm.jobs import Job
from relight.native.llvm.linker import Effort
from relight.native.llvm.target import Target, emit_pause
from relight.native.routines.definitions import listing_with

_NAME = re.compile(r"@([\w.]+)")
_DEFINITION = re.compile(r"^define (?!internal )(.*?@(\w+)\(.*) \{$", re.MULTILINE)
_IMPORT = re.compile(r"^declare (?=[^@\n]*@relight_)", re.MULTILINE)
# The linkage of a definition, and of a declaration. Windows walks a stack by unwind tables alone.
_HIDDEN = r"define weak_odr hidden \1 {", "declare hidden "
_IN_COMDAT = r"$\2 = comdat any\ndefine weak_odr \1 uwtable comdat {", "declare "


class _Unit(NamedTuple):
    listing: jit.Listing
    effort: Effort
    target: Target
    # The symbol of each function that it defines or imports, by its name in the listing.
    symbols: dict[str, str]


class Objects:
    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._linkage = _IN_COMDAT if platform.system is System.WINDOWS else _HIDDEN
        self._units: dict[str, _Unit] = {}
        self._routines: dict[str, str] = {}
        self._kernels: dict[tuple[type, jit.KernelSpec], Reference] = {}

    def _add(self, listing: jit.Listing, effort: Effort, target: Target) -> list[str]:
        assert not listing.pointers, "a library's code holds no address of this process"
        imported = {name: self._routine(name, self._platform.target) for name in listing.imports}
        digest = hashlib.sha256(
            repr((listing.digest, int(effort), target, imported, self._linkage)).encode()
        ).hexdigest()
        own = {name: f"relight_{digest[:16]}_{n}" for n, name in enumerate(listing.names)}
        self._units.setdefault(digest, _Unit(listing, effort, target, imported | own))
        return [*own.values()]

    def _routine(self, name: str, target: Target) -> str:
        if name not in self._routines:
            listing, effort = listing_with(name)
            self._routines.update(zip(listing.names, self._add(listing, effort, target)))
        return self._routines[name]

    def routine(self, routine: Any, is_for_any_processor: bool = False) -> Reference:
        target = self._platform.baseline if is_for_any_processor else self._platform.target
        return Reference(self._routine(routine.symbol.name, target))

    def function(self, function: Function, effort: Effort | None = None) -> Reference:
        listing = jit.listing_of([function])
        chosen = listing.usual_effort if effort is None else effort
        return Reference(self._add(listing, chosen, self._platform.target)[0])

    def kernel(self, spec: jit.KernelSpec) -> Reference:
        if (key := (type(spec), spec)) not in self._kernels:
            self._kernels[key] = self.function(spec.generate(self._platform.target))
        return self._kernels[key]

    def pause(self) -> Reference:
        function = Function("pause", VOID, [])
        emit_pause(function, self._platform.architecture)
        function.return_()
        return self.function(function)

    def _text(self, unit: _Unit) -> str:
        text = _NAME.sub(lambda name: f"@{unit.symbols.get(name[1], name[1])}", unit.listing.text())
        definition, declaration = self._linkage
        return _IMPORT.sub(declaration, _DEFINITION.sub(definition, text))

    def write(self, folder: Path) -> list[Path]:
        paths = [folder / f"code{number}.o" for number in range(len(self._units))]

        def compile_each() -> Iterator[None]:
            for path, (digest, unit) in zip(paths, self._units.items()):
                text = lambda unit=unit: self._text(unit)  # noqa: E731
                path.write_bytes(jit.object_code(text, digest, unit.target, unit.effort, True))
                yield

        Job(compile_each).wait()
        return paths


def compile_text(text: str, platform: Platform) -> bytes:
    """For IR that any processor has to run, and that is not worth a place in the cache."""
    found: list[bytes] = []

    def compile_it() -> Iterator[None]:
        found.append(linker.compile_object(text, platform.baseline, Effort.LEAST, True))
        yield

    Job(compile_it).wait()
    return found[-1]
