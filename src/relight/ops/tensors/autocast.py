"""The casts that autocast comes to, and its queries.

No operator depends on a mode: `passes/autocast.py` writes the casts into the graph of a block, and
replaces the queries in it. So the queries here answer for code outside any block.
"""

from __future__ import annotations

from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.tensors.nested import Nested
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType, from_code
from relight.tensor.promotion import cast
from relight.values.objects import Device

for _query in ("is_autocast_enabled", "is_autocast_cpu_enabled"):
    register(f"aten::{_query}() -> bool", lambda: False)


@operator("aten::get_autocast_dtype(str device_type) -> ScalarType", traits=Trait.READS_MODE)
def default_dtype(device: str) -> int:
    prefers_range = Device.parse(device).type in ("cpu", "xla", "hpu", "maia")
    return (BFLOAT16 if prefers_range else FLOAT16).code


def _cast(self: Tensor, dtype: DType) -> Tensor:
    if isinstance(self, Nested):
        return Nested(cast(self.padded, dtype), self.is_padding)
    return cast(self, dtype)


@operator(
    "aten::_autocast_to_reduced_precision(Tensor(a) self, bool cuda_enabled, bool cpu_enabled, ScalarType cuda_dtype, ScalarType cpu_dtype) -> Tensor(a)",
    traits=Trait.MAY_ALIAS | Trait.READS_MODE,
)
def to_reduced_precision(
    self: Tensor, on_cuda: bool, on_cpu: bool, cuda_dtype: int, cpu_dtype: int
) -> Tensor:
    return _cast(self, from_code(cpu_dtype)) if on_cpu and self.dtype is FLOAT32 else self


@operator(
    "aten::_autocast_to_full_precision(Tensor(a) self, bool cuda_enabled, bool cpu_enabled) -> Tensor(a)",
    traits=Trait.MAY_ALIAS | Trait.READS_MODE,
)
def to_full_precision(self: Tensor, on_cuda: bool, on_cpu: bool) -> Tensor:
    return _cast(self, FLOAT32) if on_cpu and self.dtype.is_half else self
