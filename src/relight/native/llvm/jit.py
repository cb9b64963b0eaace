"""Compiles LLVM IR, or finds its object code on disk, and links it into this process."""

from __future__ import annotations

import functools
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from relight.errors import raise_if_from_handler
from relight.native.llvm import cache, linker
from relight.native.llvm.builder import POINTER_PREFIX, VOID, Function, module_text, with_included
from relight.native.llvm.jobs import Job
from relight.native.llvm.linker import Effort
from relight.native.llvm.target import Target, host

# Part of every key, to be raised when the same IR is compiled in another way.
_PIPELINE_VERSION = 3
_POINTER = re.compile(rf"@{re.escape(POINTER_PREFIX)}(\d+)")
_DECLARATION = re.compile(r"^declare [^@]*@(\w+)\(", re.MULTILINE)

# Equal code is linked once, whichever model it came from.
_linked: dict[tuple[Any, ...], list[int]] = {}
_KernelKey = tuple[type, Any, Target]
_kernels: dict[_KernelKey, int] = {}


class LinkError(Exception):
    """LLVM cannot load the code, as when it needs a symbol that this process lacks."""


class KernelSpec(Protocol):
    """All that a kernel's code depends on."""

    def generate(self, target: Target) -> Function: ...


class Symbol(NamedTuple):
    """A function of other code, which is made only when something needs it."""

    name: str
    code: Callable[[], Code]

    def address(self) -> int:
        self.code().load()
        return self.code().address_of(self.name)


class Listing(NamedTuple):
    """The IR of some functions, and what has to be linked to it."""

    names: list[str]
    text: Callable[[], str]
    # The hash of the text, which is all that is needed of it if the object code is on disk.
    digest: str
    needs_optimising: bool
    # The text numbers these addresses as they come, so it is the same in every process.
    pointers: list[int]
    imports: dict[str, Symbol]

    @property
    def usual_effort(self) -> Effort:
        return Effort.FULL if self.needs_optimising else Effort.LEAST


def listing_of(functions: Sequence[Function]) -> Listing:
    names, every = [function.name for function in functions], with_included(functions)
    numbers: dict[int, int] = {}
    text = _POINTER.sub(
        lambda match: f"@{POINTER_PREFIX}{numbers.setdefault(int(match[1]), len(numbers))}",
        module_text(*functions),
    )
    imports = {name: to for each in every for name, to in each.imports.items() if name not in names}
    digest = hashlib.sha256(text.encode()).hexdigest()
    needs_optimising = any(each.needs_optimising for each in every)
    return Listing(names, lambda: text, digest, needs_optimising, [*numbers], imports)


class Code:
    """Some functions, for `target` or else the host. Making one needs no LLVM.

    Once it is loaded, `addresses` has that of each function, for the life of the process.
    """

    def __init__(
        self,
        functions: Sequence[Function] | Listing,
        target: Target | None = None,
        effort: Effort | None = None,
    ) -> None:
        listing = functions if isinstance(functions, Listing) else listing_of(functions)
        self._names, self._text, self._pointers = listing.names, listing.text, listing.pointers
        self._target, self._effort = target, listing.usual_effort if effort is None else effort
        self._imports = {name: symbol.code() for name, symbol in listing.imports.items()}
        self._digest = listing.digest
        self._identity = self._digest, target, self._effort, *self._pointers
        self.addresses = _linked.get(self._identity, [])

    def pointers(self) -> set[int]:
        """The addresses that it holds, with those of all the code that it calls."""
        found, pending = {self}, [self]
        for code in pending:
            pending += {*code._imports.values()} - found
            found.update(pending)
        return {address for code in found for address in code._pointers}

    def request(self) -> Job:
        return Job(None if self.addresses else lambda: _loading([self], {}))

    def load(self) -> list[int]:
        self.request().wait()
        return self.addresses

    def address_of(self, name: str) -> int:
        return self.addresses[self._names.index(name)]

    def load_within_job(self) -> None:
        if self.addresses:
            return
        if self._identity not in _linked:
            pointers = {f"{POINTER_PREFIX}{n}": address for n, address in enumerate(self._pointers)}
            for name, code in self._imports.items():
                code.load_within_job()
                pointers[name] = code.address_of(name)
            try:
                addresses = linker.link(self._object_code(), self._names, pointers, self._callees())
            except Exception as fault:  # A damaged llvmlite may raise anything.
                raise_if_from_handler(fault)
                raise LinkError(str(fault)) from fault
            _linked[self._identity] = addresses
        self.addresses, self._text = _linked[self._identity], str

    def _callees(self) -> Iterator[str]:
        """Lazy, since the search is slow and only Windows needs it."""
        yield from _DECLARATION.findall(self._text())

    def _object_code(self) -> bytes:
        return object_code(self._text, self._digest, self._target or host(), self._effort)


def object_code(
    text: Callable[[], str], digest: str, target: Target, effort: Effort, is_for_file: bool = False
) -> bytes:
    """From the cache, if the text with this digest is there. It must run within a job."""
    import llvmlite

    recipe = _PIPELINE_VERSION, llvmlite.__version__, target, int(effort), is_for_file
    key = hashlib.sha256(f"{recipe}{digest}".encode()).hexdigest()
    code = cache.read(key)
    if code is None:
        code = linker.compile_object(text(), target, effort, is_for_file)
        cache.write(key, code)
    return code


def request(specs: Iterable[KernelSpec], target: Target, *others: Code) -> Job:
    """The job of loading whichever of these kernels, and other code, are missing."""
    kernels: dict[_KernelKey, Code] = {}
    for spec in specs:
        if (key := (type(spec), spec, target)) not in _kernels and key not in kernels:
            kernels[key] = Code([spec.generate(target)], target)
    codes = [code for code in others if not code.addresses]
    return Job(functools.partial(_loading, codes, kernels) if codes or kernels else None)


def _loading(codes: Sequence[Code], kernels: dict[_KernelKey, Code]) -> Iterator[None]:
    for code in codes:
        code.load_within_job()
        yield
    for key, code in kernels.items():
        if key not in _kernels:
            code.load_within_job()
            (_kernels[key],) = code.addresses
            yield


def kernel_address(spec: KernelSpec, target: Target) -> int:
    key = type(spec), spec, target
    if key not in _kernels:
        request([spec], target).wait()
    return _kernels[key]


def open_llvm() -> None:
    """Raises if LLVM cannot be loaded, or its code cannot be made executable."""
    linker.open_library()
    function = Function("nothing", VOID, [])
    function.return_()
    Code([function]).load_within_job()
