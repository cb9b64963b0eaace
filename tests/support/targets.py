"""Runs plans with another processor's instructions, and compiles them for foreign ones."""

import pytest

from relight.native.llvm import linker, target
from relight.native.llvm.builder import module_text
from relight.native.regions import plan
from relight.native.regions.history import History
from relight.native.regions.sample import Sample
from relight.tensor.interop import share

_HAS_AVX2 = "+avx2" in target.host().features
# None is the host. LLVM splits wider vectors than the host's, so AVX-512's shapes run anywhere.
CPUS = [None, "x86-64-v2", "wide"] if _HAS_AVX2 else [None, "wide"]
FOREIGN_TARGETS = [
    pytest.param(target.describe(triple, cpu, features), id=f"{triple}-{cpu}")
    for triple, cpu, features in [
        ("aarch64-unknown-linux-gnu", "generic", "+neon"),
        # llvmlite writes ELF on Windows too.
        ("x86_64-pc-windows-msvc-elf", "x86-64", ""),
    ]
]


def use_cpu(monkeypatch, cpu):
    if cpu:
        wide = target.host()._replace(vector_bytes=64, vector_registers=32)
        chosen = wide if cpu == "wide" else target.describe(target.host().triple, cpu, "")
        monkeypatch.setattr(plan, "host", lambda: chosen)


def object_code(monkeypatch, chosen, module, *arrays):
    """That of all the kernels of a call, end to end."""
    return b"".join(kernel_objects(monkeypatch, chosen, module, *arrays))


def kernel_objects(monkeypatch, chosen, module, *arrays):
    monkeypatch.setattr(plan, "host", lambda: chosen)
    args = [*map(share, arrays)]
    _, schedule, _ = plan.draft(
        Sample(module.forward._function, module._relight_object, args), History()
    )
    functions = [kernel.generate(chosen) for kernel in {step.kernel for step in schedule.steps}]

    def effort(function):
        return linker.Effort.FULL if function.needs_optimising else linker.Effort.LEAST

    return [linker.compile_object(module_text(each), chosen, effort(each)) for each in functions]
