"""Sorts tensors, or takes the first few elements in order."""

from __future__ import annotations

from relight.errors import runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.support import refuse_bool
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.layout import wrap_dim
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import convert, gather
from relight.tensor.primitives.reductions import sorting_order
from relight.tensor.promotion import cast


def _first_in_order(self: Tensor, count: int, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    if not self.ndim:
        values, order = _first_in_order(views.unsqueeze(self, 0), 1, 0, descending)
        return views.pick(values, ()), views.pick(order, ())
    order = sorting_order(cast(self, self.dtype.computed_as), dim, descending, count)
    return gather(self, dim, order), order


@operator(
    "aten::sort(Tensor self, int dim=-1, bool descending=False) -> (Tensor values, Tensor indices)"
)
def sort(self: Tensor, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    dim = wrap_dim(dim, self.ndim)
    values, order = _first_in_order(self, self.sizes[dim] if self.ndim else 1, dim, descending)
    strides = p.result_layout([self])[1]
    if strides is None or strides == values.strides:
        return values, order
    return convert(values, values.dtype, strides), convert(order, order.dtype, strides)


_STABLE = "stable, int dim=-1, bool descending=False"
register(
    f"aten::sort.stable(Tensor self, *, bool? {_STABLE}) -> (Tensor values, Tensor indices)",
    lambda self, stable, *rest: sort(self, *rest),
)
register(
    "aten::argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor",
    lambda *args: sort(*args)[1],
)
register(
    f"aten::argsort.stable(Tensor self, *, bool {_STABLE}) -> Tensor",
    lambda self, stable, *rest: sort(self, *rest)[1],
)


register("aten::msort(Tensor self) -> Tensor", lambda self: sort(self, 0, False)[0])


@operator(
    "aten::topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) -> (Tensor values, Tensor indices)"
)
def topk(
    self: Tensor, count: int, dim: int, largest: bool, is_sorted: bool
) -> tuple[Tensor, Tensor]:
    """Always sorted, with ties in their own order. PyTorch leaves both open."""
    dim = wrap_dim(dim, self.ndim)
    size = self.sizes[dim] if self.ndim else 1
    if not 0 <= count <= size:
        raise runtime_error(f"topk cannot take {count} elements from a dimension of size {size}")
    refuse_bool("topk", self.dtype)
    return _first_in_order(self, count, dim, largest)
