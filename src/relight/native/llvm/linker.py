"""Turns LLVM IR into object code, and links that into this process."""

from __future__ import annotations

import ctypes
import enum
import functools
import itertools
import mmap
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from relight.native.llvm.target import Target
from relight.tensor.c_library import c_library

# Microsoft's headers define these in terms of functions that its library exports.
_WINDOWS_NAMES = {"hypotf": "_hypotf", "timespec_get": "_timespec64_get"}

_library_numbers = itertools.count()
# Worker threads may still be in the code while Python exits. By then llvmlite frees nothing.
_libraries: list[Any] = []


class Effort(enum.IntEnum):
    """How much LLVM optimises before it generates code."""

    # Kernels are vectorised and tiled as they are written, so little is left to do.
    LEAST = 0
    # For code that mostly calls and branches. It takes half the time of the whole pipeline.
    SOME = 1
    FULL = 2


def open_library() -> None:
    """Importing llvmlite alone would hold the GIL for the 8 ms of opening its library."""
    import llvmlite.utils

    if os.name == "posix":
        path = Path(llvmlite.__file__).with_name("binding") / llvmlite.utils.get_library_name()
        c_library().dlopen(bytes(path), os.RTLD_NOW)


@functools.cache
def _machine(target: Target, is_for_file: bool = False) -> Any:
    import llvmlite.binding as llvm

    if target.triple == llvm.get_process_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    # For Windows, LLVM makes no table of outside addresses, so each is written out in 64 bits.
    # With `jitdefault`, llvmlite also has it write ELF there.
    is_absolute = "windows" in target.triple and not is_for_file
    reloc, codemodel = ("static", "jitdefault") if is_absolute else ("pic", "small")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc=reloc, codemodel=codemodel, jit=not is_for_file
    )


def compile_object(text: str, target: Target, effort: Effort, is_for_file: bool = False) -> bytes:
    """If it `is_for_file`, it is in the system's own format, for a linker that writes one."""
    import llvmlite.binding as llvm

    machine = _machine(target, is_for_file)
    # A context of its own, since what a module puts in one stays there.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        _run_passes(module, machine, effort)
        code: bytes = machine.emit_object(module)
        return code


def _run_passes(module: Any, machine: Any, effort: Effort) -> None:
    import llvmlite.binding as llvm

    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
    if effort == Effort.FULL:
        passes = builder.getModulePassManager()
    else:
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
    if effort == Effort.SOME:
        passes.add_always_inliner_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)


@functools.cache
def _linker() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # JITLink maps an object in one piece. The default linker maps code and constants separately,
    # and aborts the process if they land more than 2 GB apart. Windows has only the default one,
    # and its 64-bit addresses reach anywhere.
    return llvm.create_lljit_compiler(use_jit_link=os.name != "nt", suppress_errors=True)


def _c_functions(callees: Iterable[str]) -> dict[str, int]:
    """A Windows process holds several C libraries, and a search by name may meet any of them."""
    if os.name != "nt":
        return {}
    found = {name: getattr(c_library(), _WINDOWS_NAMES.get(name, name), None) for name in callees}
    return {name: ctypes.cast(f, ctypes.c_void_p).value or 0 for name, f in found.items() if f}


def _require_executable_memory() -> None:
    """JITLink aborts the process if the system refuses this, as SELinux or systemd may."""
    if os.name == "posix":
        with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
            address = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(page)))
            size = ctypes.c_size_t(mmap.PAGESIZE)
            if c_library().mprotect(address, size, mmap.PROT_READ | mmap.PROT_EXEC):
                raise PermissionError("the system does not let this process make memory executable")


def link(
    code: bytes, exports: Sequence[str], pointers: dict[str, int], callees: Iterable[str]
) -> list[int]:
    """The address of each of `exports`, for the life of the process."""
    import llvmlite.binding as llvm

    _require_executable_memory()
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name, address in (pointers | _c_functions(callees)).items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    library = builder.link(_linker(), f"relight{next(_library_numbers)}")
    _libraries.append(library)
    return [library[name] for name in exports]
