"""Copies and fills, and changes of dtype, device and memory format."""

from __future__ import annotations

import functools
from operator import eq
from typing import Any

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.support import without_grad
from relight.tensor import dtypes, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.tensor.layout import (
    CONTIGUOUS_FORMAT,
    PRESERVE_FORMAT,
    contiguous_strides,
    format_strides,
    is_channels_last,
    same_places,
)
from relight.tensor.primitives.movement import convert, write
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.promotion import as_tensor, cast, duplicate
from relight.tensor.sizes import is_zero, least
from relight.values.objects import Device

STRIDED_LAYOUT = 0
_FLAGS = "bool non_blocking=False, bool copy=False"
FORMAT = "MemoryFormat? memory_format=None"


def check_placement(layout: int | None, device: Device | None) -> None:
    """Every device is served by the CPU, so that a model traced on a GPU still runs."""
    if layout not in (None, STRIDED_LAYOUT):
        raise unsupported("a sparse or MKL-DNN `layout` for this operator")
    if device is not None and device.type == "meta":
        raise unsupported("the meta device")


@operator(
    "aten::is_contiguous(Tensor self) -> bool",
    "aten::is_contiguous.memory_format(Tensor self, MemoryFormat memory_format) -> bool",
)
def is_contiguous(self: Tensor, memory_format: int = CONTIGUOUS_FORMAT) -> bool:
    if memory_format > PRESERVE_FORMAT and self.ndim != memory_format + 2:
        return False
    wanted = format_strides(self.sizes, memory_format) or contiguous_strides(self.sizes)
    return same_places(self.sizes, self.strides, wanted, eq)


def _copy(self: Tensor, dtype: DType, memory_format: int | None) -> Tensor:
    if memory_format is None or memory_format == PRESERVE_FORMAT:
        return duplicate(self, dtype)
    return convert(self, dtype, format_strides(self.sizes, memory_format))


@operator("aten::contiguous(Tensor(a) self, *, MemoryFormat memory_format=0) -> Tensor(a)")
def contiguous(self: Tensor, memory_format: int) -> Tensor:
    return views.laid_out(
        self, format_strides(self.sizes, memory_format) or contiguous_strides(self.sizes)
    )


@operator(f"aten::clone(Tensor self, *, {FORMAT}) -> Tensor")
def clone(self: Tensor, memory_format: int | None) -> Tensor:
    return _copy(self, self.dtype, memory_format)


for _device in ("cpu", "cuda"):
    register(f"aten::{_device}(Tensor(a) self) -> Tensor(a|b)", lambda self: self)


def to(
    self: Tensor,
    dtype: int | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: int | None = None,
) -> Tensor:
    target = dtypes.from_code(dtype, self.dtype)
    keeps_format = memory_format in (None, PRESERVE_FORMAT)
    if (
        target is self.dtype
        and not copy
        and (keeps_format or memory_format == _suggested_format(self))
    ):
        return self
    return _copy(self, target, memory_format)


def _suggested_format(self: Tensor) -> int:
    return self.ndim - 2 if is_channels_last(self.sizes, self.strides) else CONTIGUOUS_FORMAT


@operator(
    f"aten::to.device(Tensor(a) self, Device device, ScalarType dtype, {_FLAGS}, {FORMAT}) -> Tensor(a)",
    f"aten::to.prim_Device(Tensor(a) self, Device? device, int? dtype=None, {_FLAGS}) -> Tensor(a|b)",
)
def to_device(self: Tensor, device: Device | None, *rest: Any) -> Tensor:
    check_placement(None, device)
    return to(self, *rest)


@operator(
    f"aten::to.dtype_layout(Tensor(a) self, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None, {_FLAGS}, {FORMAT}) -> Tensor(a)"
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


@operator("aten::type_as(Tensor self, Tensor other) -> Tensor", traits=Trait.MAY_ALIAS)
@operator(f"aten::to.other(Tensor(a) self, Tensor other, {_FLAGS}, {FORMAT}) -> Tensor(a)")
def to_other(self: Tensor, other: Tensor, *rest: Any) -> Tensor:
    return to(self, other.dtype.code, *rest)


register(f"aten::to.dtype(Tensor(a) self, ScalarType dtype, {_FLAGS}, {FORMAT}) -> Tensor(a)", to)
register(f"aten::to.prim_dtype(Tensor(a) self, int? dtype=None, {_FLAGS}) -> Tensor(a|b)", to)
register(
    f"aten::to.prim_other(Tensor(a) self, {_FLAGS}) -> Tensor(a|b)",
    lambda self, *flags: to(self, None, *flags),
)
register(
    "aten::as_tensor(Tensor(a) data, *, ScalarType? dtype=None, Device? device=None) -> Tensor(a|b)",
    lambda self, dtype, device: to_device(self, device, dtype),
    traits=Trait.MAY_ALIAS,
)


def _legacy_cast(dtype: DType, self: Tensor, non_blocking: bool) -> Tensor:
    return cast(self, dtype)


for _dtype in dtypes.ALL:
    if _dtype not in (dtypes.BOOL, dtypes.BFLOAT16) and not _dtype.is_complex:
        register(
            f"aten::_cast_{_dtype.title}(Tensor self, bool non_blocking=False) -> Tensor",
            functools.partial(_legacy_cast, _dtype),
            traits=Trait.MAY_ALIAS,
        )


@operator(
    "aten::copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
    "aten::copy_.int(Tensor(a!) self, int other) -> Tensor(a!)",
    "aten::copy_.float(Tensor(a!) self, float other) -> Tensor(a!)",
)
def copy_(self: Tensor, source: Operand, non_blocking: bool = False) -> Tensor:
    write(
        self,
        as_tensor(source if isinstance(source, Tensor) else self.dtype.filler(source), self.dtype),
    )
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
        least(size, 1) if is_zero(stride) else size
        for size, stride in zip(self.sizes, self.strides)
    )
    copy_(
        self.view(sizes, self.strides),
        value if isinstance(value, Tensor) else self.dtype.filler(value, self.sizes),
    )
    return self


@operator(
    "aten::fill.Scalar(Tensor self, Scalar value) -> Tensor",
    "aten::fill.Tensor(Tensor self, Tensor value) -> Tensor",
    "aten::zero(Tensor self) -> Tensor",
)
def fill(self: Tensor, value: Operand = 0) -> Tensor:
    return fill_(duplicate(self, self.dtype), value)


@operator("aten::copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor")
def copy_like(self: Tensor, source: Tensor, non_blocking: bool) -> Tensor:
    return copy_(duplicate(self, self.dtype), source)


register("aten::_no_grad_fill_(Tensor(a!) tensor, float val) -> Tensor(a!)", without_grad(fill_))
register("aten::_no_grad_zero_(Tensor(a!) tensor) -> Tensor(a!)", without_grad(fill_))
register(
    "aten::to_dense(Tensor self, ScalarType? dtype=None, *, bool? masked_grad=None) -> Tensor",
    lambda self, dtype, masked_grad: to(self, dtype),
    traits=Trait.MAY_ALIAS,
)


@operator(
    "aten::_to_copy(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None, bool non_blocking=False, MemoryFormat? memory_format=None) -> Tensor"
)
def to_copy(*args: Any) -> Tensor:
    *options, memory_format = args
    return to_options(*options, True, memory_format)
