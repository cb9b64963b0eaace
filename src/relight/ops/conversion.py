"""Dtypes, devices, copies, and reading numbers out of tensors."""

from __future__ import annotations

import functools
import math
from typing import Any

from relight.errors import runtime_error, unsupported
from relight.ops.support import CONTIGUOUS_FORMAT, PRESERVE_FORMAT, format_strides
from relight.ops.table import operator, register
from relight.tensor import dtypes, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType, Scalar
from relight.tensor.layout import contiguous_strides, is_channels_last, same_places
from relight.tensor.movement import convert, write
from relight.tensor.pointwise import Operand
from relight.tensor.primitive import read_detached
from relight.tensor.promotion import as_tensor, cast, duplicate, result_type
from relight.values.comparison import truth
from relight.values.objects import CPU, Device

_STRIDED_LAYOUT = 0
_FLAGS = "bool non_blocking=False, bool copy=False"
_FORMAT = "MemoryFormat? memory_format=None"


def check_placement(layout: int | None, device: Device | None) -> None:
    """Every device is served by the CPU, so that a model traced on a GPU still runs."""
    if layout not in (None, _STRIDED_LAYOUT):
        raise unsupported("sparse and MKL-DNN tensors")
    if device is not None and device.type == "meta":
        raise unsupported("the meta device")


register("prim::dtype(Tensor a) -> int", lambda self: self.dtype.code)
register("prim::device(Tensor a) -> Device", lambda self: CPU)
register("prim::layout(Tensor a) -> Layout", lambda self: _STRIDED_LAYOUT)
register("prim::is_cpu(Tensor a) -> bool", lambda self: True)
for _property in (
    "is_cuda",
    "is_sparse",
    "is_mkldnn",
    "is_quantized",
    "is_meta",
):
    register(f"prim::{_property}(Tensor a) -> bool", lambda self: False)
register("aten::is_floating_point(Tensor self) -> bool", lambda self: self.dtype.is_floating)
register("aten::is_complex(Tensor self) -> bool", lambda self: self.dtype.is_complex)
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


@operator(
    "aten::is_contiguous(Tensor self) -> bool",
    "aten::is_contiguous.memory_format(Tensor self, MemoryFormat memory_format) -> bool",
)
def is_contiguous(self: Tensor, memory_format: int = CONTIGUOUS_FORMAT) -> bool:
    if memory_format > PRESERVE_FORMAT and self.ndim != memory_format + 2:
        return False
    wanted = format_strides(self.sizes, memory_format) or contiguous_strides(self.sizes)
    return same_places(self.sizes, self.strides, wanted)


def _copy(self: Tensor, dtype: DType, memory_format: int | None) -> Tensor:
    if memory_format is None or memory_format == PRESERVE_FORMAT:
        return duplicate(self, dtype)
    return convert(self, dtype, format_strides(self.sizes, memory_format))


@operator("aten::contiguous(Tensor(a) self, *, MemoryFormat memory_format=0) -> Tensor(a)")
def contiguous(self: Tensor, memory_format: int) -> Tensor:
    return self if is_contiguous(self, memory_format) else _copy(self, self.dtype, memory_format)


@operator(f"aten::clone(Tensor self, *, {_FORMAT}) -> Tensor")
def clone(self: Tensor, memory_format: int | None) -> Tensor:
    return _copy(self, self.dtype, memory_format)


register("aten::cpu(Tensor(a) self) -> Tensor(a|b)", lambda self: self)


def to(
    self: Tensor,
    dtype: int | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: int | None = None,
) -> Tensor:
    target = dtypes.from_code(dtype, self.dtype)
    keeps_format = memory_format in (None, PRESERVE_FORMAT) or memory_format == _suggested_format(
        self
    )
    return (
        self
        if target is self.dtype and keeps_format and not copy
        else _copy(self, target, memory_format)
    )


def _suggested_format(self: Tensor) -> int:
    return self.ndim - 2 if is_channels_last(self.sizes, self.strides) else CONTIGUOUS_FORMAT


@operator(
    f"aten::to.device(Tensor(a) self, Device device, ScalarType dtype, {_FLAGS}, {_FORMAT}) -> Tensor(a)",
    f"aten::to.prim_Device(Tensor(a) self, Device? device, int? dtype=None, {_FLAGS}) -> Tensor(a|b)",
)
def to_device(self: Tensor, device: Device | None, *rest: Any) -> Tensor:
    check_placement(None, device)
    return to(self, *rest)


@operator(
    f"aten::to.dtype_layout(Tensor(a) self, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None, {_FLAGS}, {_FORMAT}) -> Tensor(a)"
)
def to_options(
    self: Tensor,
    dtype: int | None,
    layout: int | None,
    device: Device | None,
    pin_memory: bool | None,
    *rest: Any,
) -> Tensor:
    check_placement(layout, device)
    return to(self, dtype, *rest)


@operator(
    f"aten::to.other(Tensor(a) self, Tensor other, {_FLAGS}, {_FORMAT}) -> Tensor(a)",
    "aten::type_as(Tensor self, Tensor other) -> Tensor",
)
def to_other(self: Tensor, other: Tensor, *rest: Any) -> Tensor:
    return to(self, other.dtype.code, *rest)


register(f"aten::to.dtype(Tensor(a) self, ScalarType dtype, {_FLAGS}, {_FORMAT}) -> Tensor(a)", to)
register(f"aten::to.prim_dtype(Tensor(a) self, int? dtype=None, {_FLAGS}) -> Tensor(a|b)", to)
register(
    f"aten::to.prim_other(Tensor(a) self, {_FLAGS}) -> Tensor(a|b)",
    lambda self, *flags: to(self, None, *flags),
)
register(
    "aten::as_tensor(Tensor(a) data, *, ScalarType? dtype=None, Device? device=None) -> Tensor(a|b)",
    lambda self, dtype, device: to_device(self, device, dtype),
)


def _legacy_cast(dtype: DType, self: Tensor, non_blocking: bool) -> Tensor:
    return cast(self, dtype)


for _dtype in dtypes.ALL:
    if _dtype not in (dtypes.BOOL, dtypes.BFLOAT16) and not _dtype.is_complex:
        register(
            f"aten::_cast_{_dtype.title}(Tensor self, bool non_blocking=False) -> Tensor",
            functools.partial(_legacy_cast, _dtype),
        )


@operator(
    "aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
    "aten::copy_.int(Tensor(a!) self, int other) -> Tensor(a!)",
    "aten::copy_.float(Tensor(a!) self, float other) -> Tensor(a!)",
)
def copy_(self: Tensor, source: Operand, non_blocking: bool = False) -> Tensor:
    write(self, as_tensor(source, self.dtype))
    return self


@operator(
    "aten::fill_.Scalar(Tensor(a!) self, Scalar value) -> Tensor(a!)",
    "aten::fill_.Tensor(Tensor(a!) self, Tensor value) -> Tensor(a!)",
    "aten::zero_(Tensor(a!) self) -> Tensor(a!)",
)
def fill_(self: Tensor, value: Operand = 0) -> Tensor:
    if isinstance(value, Tensor) and value.ndim:
        raise runtime_error(f"fill_ needs a 0-d value, not one of shape {list(value.sizes)}")
    # An expanded tensor may be filled, since all that share an element get the same value.
    sizes = tuple(
        size if stride else min(size, 1) for size, stride in zip(self.sizes, self.strides)
    )
    copy_(
        self.view(sizes, self.strides),
        value if isinstance(value, Tensor) else self.dtype.checked(value),
    )
    return self


def only_element(self: Tensor) -> Tensor:
    if self.numel != 1:
        raise runtime_error(f"a tensor of shape {list(self.sizes)} cannot be converted to a number")
    return views.pick(self, ())


@operator("aten::item(Tensor self) -> Scalar")
def item(self: Tensor) -> Scalar:
    return self.dtype.wrap(read_detached(only_element(self) if self.sizes else self).item())


@operator("aten::Int.Tensor(Tensor a) -> int")
def to_int(self: Tensor) -> int:
    value = item(self)
    if self.dtype is dtypes.INT64:
        return int(value)
    if not math.isfinite(value.real):
        raise runtime_error(f"{value} cannot be converted to an int")
    return int(dtypes.INT64.checked(value))


@operator("aten::Float.Tensor(Tensor a) -> float")
def to_float(self: Tensor) -> float:
    value = item(self)
    return value if self.dtype.is_floating else dtypes.FLOAT64.checked(value)


def _implicit(self: Tensor, is_int: bool = False) -> Tensor:
    if self.ndim or (is_int and self.dtype.category is not dtypes.Category.INTEGER):
        wanted = "a 0-d integer tensor" if is_int else "a 0-d tensor"
        raise runtime_error(f"only {wanted} can stand for this number, not {self}")
    return self


register("aten::Bool.Tensor(Tensor a) -> bool", truth)
register("aten::IntImplicit(Tensor a) -> int", lambda self: to_int(_implicit(self, is_int=True)))
register("aten::FloatImplicit(Tensor a) -> float", lambda self: to_float(_implicit(self)))
register("aten::ComplexImplicit(Tensor a) -> complex", lambda self: complex(item(_implicit(self))))
register("aten::ScalarImplicit(Tensor a) -> Scalar", lambda self: item(_implicit(self)))


@operator("relight::tolist(Tensor self, int depth, int dtype) -> Any")
def tolist(self: Tensor, depth: int, dtype: int) -> Any:
    """`depth` and `dtype` describe the annotated type, which the tensor has to agree with."""
    wanted = dtypes.from_code(dtype)
    if self.ndim != depth or self.dtype.category is not wanted.category:
        raise runtime_error(
            f"tolist: {self} is not a {depth}-d {wanted.category.name.lower()} tensor"
        )
    return read_detached(cast(self, wanted)).tolist()
