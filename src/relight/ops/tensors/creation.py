"""Operators that make tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from relight.errors import raise_if_from_handler, runtime_error, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.support import checked_filler
from relight.ops.tensors.conversion import FORMAT, check_placement
from relight.ops.tensors.gradients import requires_grad_
from relight.tensor import dtypes, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT64, INT64, Category, DType, Scalar
from relight.tensor.layout import (
    PRESERVE_FORMAT,
    checked_layout,
    extent,
    format_strides,
    is_countable,
    strides_in_order,
)
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import concatenate, convert, full, literal, positions
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.promotion import cast
from relight.tensor.sizes import is_symbolic
from relight.values.objects import Device

OPTIONS = "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"
INTEGER_OPTIONS = OPTIONS.replace("dtype=None", "dtype=4")
_FILL = ("fill_value",)


def chosen_dtype(
    default: DType | Category,
    code: int | None,
    layout: int | None,
    device: Device | None,
    pin_memory: bool | None,
) -> DType:
    check_placement(layout, device)
    return dtypes.from_code(code, default)


def new_form(default: DType | Category, size: list[int], *options: Any) -> Form:
    if not is_countable(size):
        raise runtime_error(f"a tensor cannot have shape {size}")
    memory_format = options[4] if len(options) > 4 else None
    strides = format_strides(tuple(size), memory_format) if memory_format else None
    return Form(chosen_dtype(default, *options[:4]), tuple(size), strides)


def form_like(self: Tensor, *options: Any) -> Form:
    if options[4] not in (None, PRESERVE_FORMAT):
        return new_form(self.dtype, list(self.sizes), *options)
    return Form(chosen_dtype(self.dtype, *options[:4]), *p.result_layout([self]))


def _filled(form: Form, value: Operand) -> Tensor:
    if isinstance(value, Tensor):
        values = views.broadcast(checked_filler(value, form.dtype), form.sizes)
        return convert(values, form.dtype, form.strides)
    return full(form, form.dtype.filler(value, form.sizes))


def _register_filled(name: str, value: int, plain: str = f"(SymInt[] size, *, {OPTIONS})") -> None:
    register(
        f"aten::{name}{plain} -> Tensor",
        lambda *args: _filled(new_form(Category.FLOATING, *args), value),
    )
    register(
        f"aten::{name}_like(Tensor self, *, {OPTIONS}, {FORMAT}) -> Tensor",
        lambda *args: _filled(form_like(*args), value),
    )
    register(
        f"aten::new_{name}(Tensor self, SymInt[] size, *, {OPTIONS}) -> Tensor",
        lambda self, *args: _filled(new_form(self.dtype, *args), value),
    )


_register_filled("zeros", 0)
_register_filled("ones", 1)
# Zeroed, so that old memory is never exposed.
_register_filled("empty", 0, f".memory_format(SymInt[] size, *, {OPTIONS}, {FORMAT})")


def _strided(default: DType | Category, size: list[int], steps: list[int], *options: Any) -> Tensor:
    sizes, strides = checked_layout(size, steps)
    return _filled(new_form(default, [extent(sizes, strides)], *options), 0).view(sizes, strides)


register(
    f"aten::empty_strided(SymInt[] size, SymInt[] stride, *, {OPTIONS}) -> Tensor",
    functools.partial(_strided, Category.FLOATING),
)
register(
    f"aten::new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, *, {OPTIONS}) -> Tensor",
    lambda self, *args: _strided(self.dtype, *args),
)


@operator(f"aten::empty_permuted(SymInt[] size, int[] physical_layout, *, {OPTIONS}) -> Tensor")
def empty_permuted(size: list[int], order: list[int], *options: Any) -> Tensor:
    if sorted(order) != list(range(len(size))):
        raise runtime_error(f"{order} is no order for the dimensions of shape {size}")
    return _strided(Category.FLOATING, size, list(strides_in_order(tuple(size), order)), *options)


@operator(f"aten::full(SymInt[] size, Scalar fill_value, *, {OPTIONS}) -> Tensor", operands=_FILL)
def full_of(size: list[int], value: Operand, *options: Any) -> Tensor:
    category = (value.dtype if isinstance(value, Tensor) else dtypes.of_scalar(value)).category
    return _filled(new_form(category, size, *options), value)


@operator(
    f"aten::full_like(Tensor self, Scalar fill_value, *, {OPTIONS}, {FORMAT}) -> Tensor",
    operands=_FILL,
)
def full_like(self: Tensor, value: Operand, *options: Any) -> Tensor:
    return _filled(form_like(self, *options), value)


@operator(
    f"aten::new_full(Tensor self, SymInt[] size, Scalar fill_value, *, {OPTIONS}) -> Tensor",
    operands=_FILL,
)
def new_full(self: Tensor, size: list[int], value: Operand, *options: Any) -> Tensor:
    return _filled(new_form(self.dtype, size, *options), value)


@operator(f"aten::eye.m(SymInt n, SymInt m, *, {OPTIONS}) -> Tensor")
def eye(rows: int, columns: int, *options: Any) -> Tensor:
    dtype = new_form(Category.FLOATING, [rows, columns], *options).dtype
    return cast(p.equal(views.unsqueeze(positions(rows), 1), positions(columns)), dtype)


register(f"aten::eye(SymInt n, *, {OPTIONS}) -> Tensor", lambda n, *options: eye(n, n, *options))


def _of_sizes(sizes: Sequence[int]) -> Tensor:
    if not is_symbolic(*sizes):
        return literal(np.array(sizes), INT64)
    return concatenate([full(Form(INT64, (1,)), size) for size in sizes], 0, None)


def tensor(
    data: Any, dtype: int | None, device: Device | None, requires_grad: bool = False
) -> Tensor:
    check_placement(None, device)
    if requires_grad:
        return requires_grad_(tensor(data, dtype, device), True)
    if isinstance(data, list) and is_symbolic(*data) and all(isinstance(n, int) for n in data):
        return cast(_of_sizes(data), dtypes.from_code(dtype, INT64))
    try:
        values = np.array(data)
    except ValueError as error:
        raise_if_from_handler(error)
        raise runtime_error("the nested lists of a tensor must have equal lengths") from None
    if values.dtype.kind not in "bifc":
        raise unsupported("a tensor of anything but numbers")
    if not values.size and dtype is None:
        # An empty list does not know its element type, so the frontend passes a dtype.
        raise unsupported("a tensor of an empty list with no dtype")
    default = dtypes.default_of(dtypes.BY_NAME[values.dtype.name].category)
    # TorchScript rounds floats to the default dtype first, even on the way to float64.
    return cast(literal(values, default), dtypes.from_code(dtype, default))


_PLACE = "ScalarType? dtype=None, Device? device=None"
for _kind in ("bool", "float", "int", "complex"):
    register(
        f"aten::tensor.{_kind}({_kind} t, *, {_PLACE}, bool requires_grad=False) -> Tensor", tensor
    )
    register(
        f"aten::as_tensor.{_kind}({_kind} t, *, {_PLACE}) -> Tensor", tensor, traits=Trait.MAY_ALIAS
    )
register(
    f"aten::tensor(t[] data, *, {_PLACE}, bool requires_grad=False) -> Tensor",
    tensor,
    traits=Trait.SIZES_IN_SEQUENCE,
)
register(
    f"aten::as_tensor.list(t[] data, *, {_PLACE}) -> Tensor",
    tensor,
    traits=Trait.MAY_ALIAS | Trait.SIZES_IN_SEQUENCE,
)


@operator(
    "prim::NumToTensor.Scalar(Scalar a) -> Tensor",
    "prim::NumToTensor.bool(bool a) -> Tensor",
    traits=Trait.SIZES_ANYWHERE,
)
def number_to_tensor(value: Scalar) -> Tensor:
    return full(Form(dtypes.of_scalar(value, FLOAT64), ()), value)


@operator(f"aten::scalar_tensor(Scalar s, *, {OPTIONS}) -> Tensor", operands=("s",))
def scalar_tensor(value: Operand, *options: Any) -> Tensor:
    return _filled(new_form(Category.FLOATING, [], *options), value)


register(
    "aten::_shape_as_tensor(Tensor self) -> Tensor",
    lambda self: _of_sizes(self.sizes),
)
register(
    "aten::_list_to_tensor(int[] self) -> Tensor",
    lambda items: literal(np.array(items, np.int64), dtypes.INT32),
)
