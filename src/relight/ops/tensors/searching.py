"""Operators that look values up among others."""

from __future__ import annotations

import math

import numpy as np

from relight.errors import runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.support import require_rank, require_real, require_shape
from relight.ops.tensors.indexing import as_index
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import BOOL, INT32, INT64, Category
from relight.tensor.primitive import Form, primitive
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import gather
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.promotion import as_tensor, cast, result_type


@primitive(lambda ordered, values, is_right: Form(INT64, values.sizes))
def insertion_points(ordered: Tensor, values: Tensor, is_right: bool) -> Array:
    """Bisects all the rows at once, by PyTorch's steps, so unsorted rows get its answers too."""
    rows = ordered.array.reshape(math.prod(ordered.sizes[:-1]), ordered.sizes[-1])
    if not (values.numel and rows.size):
        return np.zeros(values.sizes, np.int64)
    sought, last = values.array.reshape(len(rows), -1), rows.shape[1] - 1
    low, high = np.zeros(sought.shape, np.int64), np.full(sought.shape, last + 1)
    for _ in range((last + 1).bit_length()):
        middle = (low + high) >> 1
        found = np.take_along_axis(rows, np.minimum(middle, last), 1)
        is_before = (low == high) | (found > sought if is_right else found >= sought)
        low, high = np.where(is_before, low, middle + 1), np.where(is_before, middle, high)
    return low.reshape(values.sizes)


def _in_common_dtype(*operands: Operand) -> list[Tensor]:
    dtype = result_type(operands)
    return [cast(as_tensor(each, dtype), dtype.computed_as) for each in operands]


_SEARCH = "*, bool out_int32=False, bool right=False"


@operator(
    f"aten::searchsorted.Tensor(Tensor sorted_sequence, Tensor self, {_SEARCH}, str? side=None, Tensor? sorter=None) -> Tensor",
    f"aten::searchsorted.Scalar(Tensor sorted_sequence, Scalar self, {_SEARCH}, str? side=None, Tensor? sorter=None) -> Tensor",
)
def searchsorted(
    ordered: Tensor,
    self: Operand,
    out_int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    if side not in ((None, "right") if right else (None, "left", "right")):
        raise runtime_error(f"searchsorted cannot take side={side!r} with right={right}")
    ordered, self = _in_common_dtype(ordered, self)
    require_real("searchsorted", self)
    if ordered.ndim != 1 and (ordered.ndim < 2 or ordered.sizes[:-1] != self.sizes[:-1]):
        raise runtime_error(f"searchsorted cannot look for the rows of {self} in {ordered}")
    if sorter:
        require_shape("searchsorted", "sorter", sorter, ordered.sizes)
        ordered = gather(ordered, ordered.ndim - 1, as_index("searchsorted", sorter))
    found = insertion_points(ordered, self, right or side == "right")
    return cast(found, INT32 if out_int32 else INT64)


@operator(
    f"aten::bucketize.Tensor(Tensor self, Tensor boundaries, {_SEARCH}) -> Tensor",
    f"aten::bucketize.Scalar(Scalar self, Tensor boundaries, {_SEARCH}) -> Tensor",
)
def bucketize(self: Operand, boundaries: Tensor, out_int32: bool, right: bool) -> Tensor:
    require_rank("bucketize", "boundaries", boundaries, 1)
    return searchsorted(boundaries, self, out_int32, right)


@primitive(lambda elements, others: Form(BOOL, elements.sizes))
def membership(elements: Tensor, others: Tensor) -> Array:
    return np.isin(elements.array, others.array)


def isin(elements: Operand, others: Operand, assume_unique: bool, invert: bool) -> Tensor:
    for each in (elements, others):
        if result_type([each]).category in (Category.BOOL, Category.COMPLEX):
            raise runtime_error(f"isin does not take {result_type([each])} values")
    found = membership(*_in_common_dtype(elements, others))
    return p.bitwise_not(found) if invert else found


for _signature in (
    "Tensor_Tensor(Tensor elements, Tensor test_elements",
    "Tensor_Scalar(Tensor elements, Scalar test_element",
    "Scalar_Tensor(Scalar element, Tensor test_elements",
):
    register(
        f"aten::isin.{_signature}, *, bool assume_unique=False, bool invert=False) -> Tensor", isin
    )
