"""Compiles LLVM IR, or finds its object code on disk, and links it into this process."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from relight.native.kernels import cache
from relight.native.kernels.jobs import Job
from relight.native.kernels.llvm import POINTER_PREFIX, Function, module_text
from relight.native.kernels.target import Target, host

# Part of every key, to be raised when the same IR is compiled in another way.
_PIPELINE_VERSION = 1
_POINTER = re.compile(rf"@{re.escape(POINTER_PREFIX)}(\d+)")

_library_numbers = itertools.count()
_KernelKey = tuple[type, Any, Target]
_kernels: dict[_KernelKey, int] = {}


class LinkError(Exception):
    """The code needs a symbol that this process lacks."""


class KernelSpec(Protocol):
    """All that a kernel's code depends on."""

    def generate(self, target: Target) -> Function: ...


class Code:
    """Some functions, for `target` or else the host. Making one needs no LLVM.

    Once it is loaded, `addresses` has that of each function, for the life of the process.
    """

    def __init__(
        self, functions: Sequence[Function], target: Target | None = None, optimise: bool = False
    ) -> None:
        self.addresses: list[int] = []
        self._names = [function.name for function in functions]
        self._target, self._optimise = target, optimise
        # Pointers are numbered as they come, so the text is the same in every process.
        self._pointers: dict[int, str] = {}
        self._text = _POINTER.sub(self._name_pointer, module_text(*functions))

    def _name_pointer(self, match: re.Match[str]) -> str:
        fresh = f"{POINTER_PREFIX}{len(self._pointers)}"
        return f"@{self._pointers.setdefault(int(match[1]), fresh)}"

    def request(self) -> Job:
        return Job(None if self.addresses else lambda: _loading([self], {}))

    def load(self) -> list[int]:
        self.request().wait()
        return self.addresses

    def load_within_job(self) -> None:
        if self.addresses:
            return
        import llvmlite

        target = self._target or host()
        recipe = _PIPELINE_VERSION, llvmlite.__version__, target, self._optimise
        key = hashlib.sha256(f"{recipe}\n{self._text}".encode()).hexdigest()
        code = cache.read(key)
        if code is None:
            code = _compile(self._text, target, self._optimise)
            cache.write(key, code)
        self.addresses, self._text = _link(code, self._names, self._pointers), ""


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
    """Imports llvmlite, which alone would hold the GIL for the 8 ms of opening its library."""
    import llvmlite.utils

    if os.name == "posix":
        path = Path(llvmlite.__file__).with_name("binding") / llvmlite.utils.get_library_name()
        ctypes.CDLL(None).dlopen(bytes(path), os.RTLD_NOW)
    host()


def python_api(name: str, result: Any, *parameters: Any) -> Any:
    """A function of CPython's. Setting types on `ctypes.pythonapi` would change it for everyone."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def never_freed(owner: Any) -> Any:
    """Worker threads may still be in the code while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    return owner


@functools.cache
def _machine(target: Target) -> Any:
    import llvmlite.binding as llvm

    if target.triple == llvm.get_process_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small", jit=True
    )


@functools.cache
def _linker() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return never_freed(llvm.create_lljit_compiler(suppress_errors=True))


def _compile(text: str, target: Target, optimise: bool) -> bytes:
    import llvmlite.binding as llvm

    machine = _machine(target)
    # A context of its own, since what a module puts in one stays there.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        _run_passes(module, machine, optimise)
        code: bytes = machine.emit_object(module)
        return code


def _run_passes(module: Any, machine: Any, optimise: bool) -> None:
    import llvmlite.binding as llvm

    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
    if optimise:
        passes = builder.getModulePassManager()
    else:
        # Kernels are vectorised and tiled as they are written, so little is left to do.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)


def _link(code: bytes, names: Sequence[str], pointers: dict[int, str]) -> list[int]:
    import llvmlite.binding as llvm

    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for address, name in pointers.items():
        builder.import_symbol(name, address)
    for name in names:
        builder.export_symbol(name)
    try:
        library = never_freed(builder.link(_linker(), f"relight{next(_library_numbers)}"))
    except RuntimeError as fault:
        raise LinkError(str(fault)) from None
    return [library[name] for name in names]
