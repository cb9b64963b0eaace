"""Compiles LLVM IR, and links it into this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Sequence
from typing import Any, Protocol

from relight.native.kernels.llvm import Function, module_text
from relight.native.kernels.target import Target

# A child forked in the middle of a compilation would inherit LLVM's own locks, held.
_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )

_library_numbers = itertools.count()
_kernels: dict[tuple[type, Any, Target], int] = {}


class LinkError(Exception):
    """The code needs a symbol that this process lacks."""


class KernelSpec(Protocol):
    """All that a kernel's code depends on."""

    def generate(self, target: Target) -> Function: ...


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

    return never_freed(llvm.create_lljit_compiler(suppress_errors=True))


def never_freed(owner: Any) -> Any:
    """Worker threads may still be in the code while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    return owner


def object_code(target: Target, *functions: Function, optimise: bool = False) -> bytes:
    import llvmlite.binding as llvm

    with _LOCK:
        machine = _machine(target)
        module = llvm.parse_assembly(module_text(*functions))
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
        if optimise:
            passes = builder.getModulePassManager()
        else:
            # Kernels are vectorised and tiled as they are written, so little is left to do.
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
        passes.run(module, builder)
        code: bytes = machine.emit_object(module)
        return code


def load(target: Target, functions: Sequence[Function], optimise: bool = False) -> list[int]:
    """The address of each function. The code stays for the life of the process."""
    import llvmlite.binding as llvm

    with _LOCK:
        builder = llvm.JITLibraryBuilder().add_object_img(
            object_code(target, *functions, optimise=optimise)
        )
        builder.add_current_process()
        for function in functions:
            builder.export_symbol(function.name)
        try:
            library = never_freed(builder.link(_linker(), f"relight{next(_library_numbers)}"))
        except RuntimeError as fault:
            raise LinkError(str(fault)) from None
        return [library[function.name] for function in functions]


def kernel_address(spec: KernelSpec, target: Target) -> int:
    key = type(spec), spec, target
    with _LOCK:
        if key not in _kernels:
            (_kernels[key],) = load(target, [spec.generate(target)])
        return _kernels[key]
