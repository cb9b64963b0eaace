"""Questions about dtypes, devices and kinds of tensor."""

from __future__ import annotations

from relight.ops.registry.table import register
from relight.ops.registry.traits import Trait
from relight.tensor import dtypes
from relight.tensor.opaque import Opaque
from relight.tensor.promotion import result_type
from relight.values.objects import CPU, Device

register("prim::dtype(Tensor a) -> int", lambda self: self.dtype.code, traits=Trait.NEVER_RAISES)
register("prim::device(Tensor a) -> Device", lambda self: CPU, traits=Trait.NEVER_RAISES)
register("prim::is_meta(Tensor a) -> bool", lambda self: type(self) is Opaque and self.is_meta)
register("prim::is_cpu(Tensor a) -> bool", lambda self: True)
register("prim::is_cuda(Tensor a) -> bool", lambda self: False, traits=Trait.NEVER_RAISES)
for _property in (
    *("is_mps", "is_xpu", "is_xla", "is_ipu", "is_mtia", "is_maia", "is_vulkan"),
    *("is_mkldnn", "is_quantized"),
):
    register(f"prim::{_property}(Tensor a) -> bool", lambda self: False)
register(
    "aten::is_floating_point(Tensor self) -> bool",
    lambda self: self.dtype.is_floating,
    traits=Trait.NEVER_RAISES,
)
register("aten::is_complex(Tensor self) -> bool", lambda self: self.dtype.is_complex)
register("aten::is_same_size(Tensor self, Tensor other) -> bool", lambda a, b: a.sizes == b.sizes)
register(
    "aten::is_signed(Tensor self) -> bool",
    lambda self: self.dtype not in (dtypes.BOOL, dtypes.UINT8),
)
for _query in ("is_neg", "is_inference", "is_distributed", "cudnn_is_acceptable"):
    register(f"aten::{_query}(Tensor self) -> bool", lambda self: False)
register("aten::is_pinned(Tensor self, Device? device=None) -> bool", lambda self, device: False)
register("aten::get_device(Tensor self) -> int", lambda self: -1, traits=Trait.READS_MODE)
register("aten::element_size(Tensor self) -> int", lambda self: self.dtype.size)
register("prim::itemsize(Tensor a) -> int", lambda self: self.dtype.size)
register("prim::nbytes(Tensor a) -> int", lambda self: self.numel * self.dtype.size)


register(
    "aten::promote_types(ScalarType type1, ScalarType type2) -> ScalarType",
    lambda *codes: dtypes.promote(*map(dtypes.from_code, codes)).code,
)
register(
    "aten::can_cast(ScalarType from_, ScalarType to) -> bool",
    lambda source, target: dtypes.from_code(source).category <= dtypes.from_code(target).category,
)
for _overload, _operands in {
    "Tensor": "Tensor tensor, Tensor other",
    "Scalar": "Tensor tensor, Scalar other",
    "Scalar_Tensor": "Scalar scalar, Tensor tensor",
    "Scalar_Scalar": "Scalar scalar1, Scalar scalar2",
}.items():
    register(
        f"aten::result_type.{_overload}({_operands}) -> ScalarType",
        lambda *operands: result_type(operands).code,
    )
register("aten::device(str a) -> Device", Device.parse)
register(
    "aten::device.with_index(str type, int index) -> Device",
    lambda name, index: Device.parse(f"{name}:{index}"),
)
register("prim::type(Device self) -> str", lambda device: device.type)
register("prim::index(Device self) -> int?", lambda device: device.index)
