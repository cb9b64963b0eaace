"""Reads numbers out of tensors."""

from __future__ import annotations

import math
from typing import Any

from relight.errors import runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.tensor import dtypes, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import Scalar
from relight.tensor.primitive import read_detached
from relight.tensor.promotion import cast
from relight.values.comparison import truth


def only_element(self: Tensor) -> Tensor:
    if self.numel != 1:
        raise runtime_error(f"a tensor of shape {list(self.sizes)} cannot be converted to a number")
    return views.pick(self, ())


@operator("aten::item(Tensor self) -> Scalar", traits=Trait.CONVERTS)
def item(self: Tensor) -> Scalar:
    return self.dtype.wrap(read_detached(only_element(self) if self.sizes else self).item())


@operator("aten::Int.Tensor(Tensor a) -> int", traits=Trait.CONVERTS)
def to_int(self: Tensor) -> int:
    value = item(self)
    if self.dtype is dtypes.INT64:
        return int(value)
    if not math.isfinite(value.real):
        raise runtime_error(f"{value} cannot be converted to an int")
    return int(dtypes.INT64.checked(value))


@operator("aten::Float.Tensor(Tensor a) -> float", traits=Trait.CONVERTS)
def to_float(self: Tensor) -> float:
    value = item(self)
    return value if self.dtype.is_floating else dtypes.FLOAT64.checked(value)


def _implicit(self: Tensor, is_int: bool = False) -> Tensor:
    if self.ndim or (is_int and self.dtype.category is not dtypes.Category.INTEGER):
        wanted = "a 0-d integer tensor" if is_int else "a 0-d tensor"
        raise runtime_error(f"only {wanted} can stand for this number, not {self}")
    return self


register("aten::Bool.Tensor(Tensor a) -> bool", truth, traits=Trait.CONVERTS)
register(
    "aten::IntImplicit(Tensor a) -> int",
    lambda self: to_int(_implicit(self, is_int=True)),
    traits=Trait.CONVERTS,
)
register(
    "aten::FloatImplicit(Tensor a) -> float",
    lambda self: to_float(_implicit(self)),
    traits=Trait.CONVERTS,
)
register(
    "aten::ComplexImplicit(Tensor a) -> complex",
    lambda self: complex(item(_implicit(self))),
    traits=Trait.READS_VALUES,
)
register(
    "aten::ScalarImplicit(Tensor a) -> Scalar",
    lambda self: item(_implicit(self)),
    traits=Trait.CONVERTS,
)


@operator("relight::tolist(Tensor self, int depth, int dtype) -> Any", traits=Trait.READS_VALUES)
def tolist(self: Tensor, depth: int, dtype: int) -> Any:
    """`depth` and `dtype` describe the annotated type, which the tensor has to agree with."""
    wanted = dtypes.from_code(dtype)
    if self.ndim != depth or self.dtype.category is not wanted.category:
        raise runtime_error(
            f"tolist: {self} is not a {depth}-d {wanted.category.name.lower()} tensor"
        )
    return read_detached(cast(self, wanted)).tolist()


register("aten::is_nonzero(Tensor self) -> bool", truth, traits=Trait.READS_VALUES)


@operator("aten::_tensor_to_list(Tensor self) -> int[]", traits=Trait.READS_VALUES)
def int_list(self: Tensor) -> Any:
    return tolist(self, 1, dtypes.INT64.code)
