"""Operators that look values up among others."""

from __future__ import annotations

from relight.errors import runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.support import require_rank, require_real, require_shape
from relight.ops.tensors.indexing import as_index
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT32, INT64, Category
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import gather
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.primitives.searching import insertion_points, membership
from relight.tensor.promotion import as_tensor, cast, result_type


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


def isin(elements: Operand, others: Operand, assume_unique: bool, invert: bool) -> Tensor:
    for each in (elements, others):
        if result_type([each]).category in (Category.BOOL, Category.COMPLEX):
            raise runtime_error(f"isin does not take {result_type([each])} values")
    elements, others = _in_common_dtype(elements, others)
    found = membership(elements, views.flat(others))
    return p.bitwise_not(found) if invert else found


for _signature in (
    "Tensor_Tensor(Tensor elements, Tensor test_elements",
    "Tensor_Scalar(Tensor elements, Scalar test_element",
    "Scalar_Tensor(Scalar element, Tensor test_elements",
):
    register(
        f"aten::isin.{_signature}, *, bool assume_unique=False, bool invert=False) -> Tensor", isin
    )
