"""The checks that source written for `torch.export` calls."""

from __future__ import annotations

from operator import eq

from relight.errors import runtime_error
from relight.ops.registry.table import operator
from relight.ops.registry.traits import Trait
from relight.ops.support import require_all, require_shape
from relight.ops.tensors.conversion import check_placement
from relight.ops.tensors.items import only_element
from relight.tensor import dtypes
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, Scalar
from relight.tensor.layout import same_places
from relight.tensor.promotion import cast
from relight.values.objects import Device

_FAILED = "an assertion failed"
_BOUNDS = "Scalar size, *, int? min=None, int? max=None"


@operator(
    "aten::_assert_async(Tensor self) -> ()",
    "aten::_assert_async.msg(Tensor self, str assert_msg) -> ()",
    traits=Trait.ONLY_CHECKS,
)
def assert_tensor(self: Tensor, message: str = "") -> None:
    require_all(cast(only_element(self), BOOL), message or _FAILED)


@operator(
    "aten::_assert_scalar(Scalar self, str assert_msg) -> ()",
    traits=Trait.ONLY_CHECKS | Trait.SIZES_ANYWHERE,
)
def assert_scalar(condition: Scalar, message: str) -> None:
    if not condition:
        raise runtime_error(message or _FAILED)


@operator(
    "aten::_assert_tensor_metadata(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, ScalarType? dtype=None, *, Device? device=None, Layout? layout=None) -> ()",
    traits=Trait.ONLY_CHECKS,
)
def assert_metadata(
    self: Tensor,
    sizes: list[int] | None,
    strides: list[int] | None,
    dtype: int | None,
    device: Device | None,
    layout: int | None,
) -> None:
    """A stride that addresses nothing may differ from PyTorch's, and so is not compared."""
    check_placement(layout, device)
    if sizes is not None:
        require_shape("an assertion", "a", self, tuple(sizes))
    if strides is not None and not (
        len(strides) == self.ndim and same_places(self.sizes, self.strides, tuple(strides), eq)
    ):
        raise runtime_error(f"{self} has strides {list(self.strides)}, expected {strides}")
    if (expected := dtypes.from_code(dtype, self.dtype)) is not self.dtype:
        raise runtime_error(f"a tensor has dtype {self.dtype}, expected {expected}")


@operator(
    f"aten::sym_constrain_range({_BOUNDS}) -> ()", traits=Trait.ONLY_CHECKS | Trait.SIZES_ANYWHERE
)
def constrain_range(number: int, lowest: int | None, highest: int | None) -> None:
    if lowest is not None and number < lowest:
        raise runtime_error(f"{number} is out of range: it must be at least {lowest}")
    if highest is not None and number > highest:
        raise runtime_error(f"{number} is out of range: it must be at most {highest}")


@operator(
    f"aten::sym_constrain_range_for_size({_BOUNDS}) -> ()",
    traits=Trait.ONLY_CHECKS | Trait.SIZES_ANYWHERE,
)
def constrain_size(size: int, lowest: int | None, highest: int | None) -> None:
    constrain_range(size, lowest or 0, highest)
