"""The processor that code is generated for."""

from __future__ import annotations

import functools
from typing import NamedTuple

from relight.native.llvm.builder import I32, VOID, Function
from relight.tensor.dtypes import DType


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    vector_registers: int
    # Whether the code is for a library, which cannot leave a step to NumPy.
    stands_alone: bool = False
    # Whether products of float32 may round their factors to bfloat16, where that is faster.
    # Only the planner sees it. Kernels are generated without it, so both precisions share them.
    may_use_bfloat16: bool = False

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.size


def describe(triple: str, cpu: str, features: str) -> Target:
    enabled = features.split(",")
    if "+avx512f" in enabled:
        return Target(triple, cpu, features, 64, 32)
    if "+avx" in enabled:
        return Target(triple, cpu, features, 32, 16)
    return Target(triple, cpu, features, 16, 16 if triple.startswith("x86") else 32)


def emit_pause(function: Function, machine: str) -> None:
    """Tells the processor that this is a loop that spins. `machine` names its architecture."""
    if machine.lower() in ("x86_64", "amd64"):
        function.call(VOID, "llvm.x86.sse2.pause")
    elif machine.lower() in ("aarch64", "arm64"):
        # `isb`, because most cores treat `yield` as a no-op.
        function.call(VOID, "llvm.aarch64.isb", function.constant(I32, 15))


@functools.cache
def host() -> Target:
    import llvmlite.binding as llvm  # 50 ms and 40 MB, which the Python engine does not pay.

    features = llvm.get_host_cpu_features().flatten()
    return describe(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
