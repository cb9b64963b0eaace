"""Operators that see a tensor's storage, or change its shape in place."""

from __future__ import annotations

import functools
from collections.abc import Callable
from math import prod
from operator import eq
from typing import Any

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.support import require_same_dtype, require_shape
from relight.ops.tensors import shapes
from relight.tensor import dtypes, views
from relight.tensor.core import Tensor, current_tape
from relight.tensor.gradient_overrides import derivative
from relight.tensor.layout import (
    PRESERVE_FORMAT,
    checked_layout,
    extent,
    same_places,
)
from relight.tensor.padding import extended
from relight.tensor.primitive import Form, forbid_tracing
from relight.tensor.primitives.movement import full, write
from relight.tensor.promotion import cast, duplicate
from relight.tensor.resizing import keep_out_of_gaps, resize, whole_storage
from relight.tensor.sizes import is_symbolic


def _elements_before(self: Tensor) -> int:
    """Offsets count from the start of the caller's storage, of which relight has only a part."""
    return self.storage.bytes_before // self.dtype.size


_STRIDED = "SymInt[] size, SymInt[] stride, SymInt? storage_offset=None"


@operator(f"aten::as_strided(Tensor(a) self, {_STRIDED}) -> Tensor(a)")
@operator(
    "aten::_reshape_alias(Tensor(a) self, SymInt[] size, SymInt[] stride) -> Tensor(a)",
    traits=Trait.MAY_ALIAS,
)
def as_strided(
    self: Tensor, shape: list[int], steps: list[int], offset: int | None = None
) -> Tensor:
    sizes, strides = checked_layout(shape, steps)
    keep_out_of_gaps(self)
    reach = extent(sizes, strides)
    # A stride that addresses nothing is unchecked, and may be too large for native code.
    strides = tuple(
        stride if is_symbolic(reach) else min(stride, max(reach, 1)) for stride in strides
    )
    if offset is None and reach <= extent(self.sizes, self.strides):
        return self.view(sizes, strides)
    memory = whole_storage(self)
    start = self.offset if offset is None else offset - _elements_before(self)
    if start < 0 and offset is not None and offset >= 0:
        raise unsupported("`as_strided` from before the start of the caller's tensor")
    if start < 0 or (reach and start + reach > memory.numel):
        raise runtime_error(
            f"shape {shape} with strides {steps} from offset {start} reaches outside "
            f"a storage of {memory.numel} elements"
        )
    return memory.view(sizes, strides, start if reach else 0)


# PyTorch gives the gradient to the elements that are overwritten, and not to those that stay.
@derivative(None)
def _input_of_as_strided_scatter(self: Tensor) -> Tensor:
    if any(size > 1 and not stride for size, stride in zip(self.sizes, self.strides)):
        return duplicate(self, self.dtype)
    return views.copied(whole_storage(self)).view(self.sizes, self.strides, self.offset)


@operator(f"aten::as_strided_scatter(Tensor self, Tensor src, {_STRIDED}) -> Tensor")
def as_strided_scatter(self: Tensor, source: Tensor, *layout: Any) -> Tensor:
    result = _input_of_as_strided_scatter(self)
    result.storage.bytes_before = self.storage.bytes_before
    part = as_strided(result, *layout)
    require_shape("as_strided_scatter", "src", source, part.sizes)
    write(part, cast(source, self.dtype))
    return result


@operator("aten::view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)")
def view_bits(self: Tensor, code: int) -> Tensor:
    dtype, old = dtypes.from_code(code), self.dtype
    if dtype is old:
        return self.view(self.sizes, self.strides)
    forbid_tracing("it reads a tensor's bits as another dtype")
    if dtype.size == old.size:
        return self.detached().reinterpreted(dtype, self.sizes, self.strides, self.offset)
    scaled = [n * old.size for n in (self.offset, *self.sizes[-1:], *self.strides[:-1])]
    is_packed = self.ndim and (self.strides[-1] == 1 or self.sizes[-1] <= 1)
    if not is_packed or any(n % dtype.size for n in scaled):
        raise runtime_error(
            f"{self} with strides {list(self.strides)} cannot be viewed as {dtype}: its last "
            "dimension must be contiguous, and hold whole elements of the new dtype"
        )
    offset, length, *strides = (n // dtype.size for n in scaled)
    return self.detached().reinterpreted(dtype, (*self.sizes[:-1], length), (*strides, 1), offset)


def _in_place(view: Callable[..., Tensor], self: Tensor, *args: Any) -> Tensor:
    return self.become(view(self, *args))


_VIEWS: dict[str, Callable[..., Tensor]] = {
    "unsqueeze_(Tensor(a!) self, int dim)": shapes.unsqueeze,
    "squeeze_(Tensor(a!) self)": shapes.squeeze,
    "squeeze_.dim(Tensor(a!) self, int dim)": shapes.squeeze,
    "squeeze_.dims(Tensor(a!) self, int[] dim)": shapes.squeeze,
    "t_(Tensor(a!) self)": shapes.transpose_matrix,
    "transpose_(Tensor(a!) self, int dim0, int dim1)": shapes.transpose,
    "swapaxes_(Tensor(a!) self, int axis0, int axis1)": shapes.transpose,
    "swapdims_(Tensor(a!) self, int dim0, int dim1)": shapes.transpose,
    f"as_strided_(Tensor(a!) self, {_STRIDED})": as_strided,
}
for _signature, _view in _VIEWS.items():
    register(
        f"aten::{_signature} -> Tensor(a!)",
        functools.partial(_in_place, _view),
        traits=Trait.RESHAPES,
    )


register(
    "aten::resize_(Tensor(a!) self, SymInt[] size, *, MemoryFormat? memory_format=None) -> Tensor(a!)",
    resize,
    traits=Trait.RESHAPES,
)


@operator("aten::resize(Tensor self, SymInt[] size, *, MemoryFormat? memory_format=None) -> Tensor")
def resized(self: Tensor, shape: list[int], memory_format: int | None) -> Tensor:
    """The elements keep their order in memory, and any new ones are zero."""
    sizes, _ = checked_layout(shape, shape)
    copy = duplicate(self, self.dtype)
    if sizes != self.sizes:
        copy = extended(copy.view((self.numel,), (1,)), 0, 0, prod(sizes) - self.numel)
    return resize(copy, shape, memory_format)


@operator(
    "aten::resize_as_(Tensor(a!) self, Tensor the_template, *, MemoryFormat? memory_format=None) -> Tensor(a!)",
    traits=Trait.RESHAPES,
)
def resize_as_(self: Tensor, template: Tensor, memory_format: int | None) -> Tensor:
    if memory_format == PRESERVE_FORMAT:
        raise unsupported("resize_as_ to the memory format of its template")
    return resize(self, list(template.sizes), memory_format)


@operator(
    "aten::set_(Tensor(a!) self) -> Tensor(a!)",
    "aten::set_.source_Tensor(Tensor(a!) self, Tensor source) -> Tensor(a!)",
    traits=Trait.RESHAPES,
)
def set_(self: Tensor, source: Tensor | None = None) -> Tensor:
    require_same_dtype("set_", self=self, source=source)
    if source and (tape := current_tape()):
        tape.lend(source, "set_")
    return self.become(source or full(Form(self.dtype, (0,)), 0))


@operator("aten::set_data(Tensor(a!) self, Tensor new_data) -> ()", traits=Trait.RESHAPES)
def set_data(self: Tensor, new_data: Tensor) -> None:
    set_(self, new_data)


@operator("aten::storage_offset(Tensor self) -> int")
def storage_offset(self: Tensor) -> int:
    forbid_tracing("it reads a tensor's offset")
    return self.offset + _elements_before(self)


@operator("aten::is_set_to(Tensor self, Tensor tensor) -> bool", traits=Trait.ASKS_IDENTITY)
def is_set_to(self: Tensor, other: Tensor) -> bool:
    forbid_tracing("it asks whether two tensors share memory")
    mine, theirs = self.array, other.array
    return (
        self.sizes == other.sizes
        and same_places(self.sizes, self.strides, other.strides, eq)
        and (
            mine.ctypes.data == theirs.ctypes.data if self.numel else self.storage is other.storage
        )
    )
