"""Nested tensors, as far as `nn.TransformerEncoder` uses them to skip padding."""

from __future__ import annotations

from typing import Any, NoReturn

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.support import require_rank, require_shape
from relight.tensor import views
from relight.tensor.core import UNMARKED, Tensor
from relight.tensor.dtypes import BOOL, INT64
from relight.tensor.padding import extended
from relight.tensor.primitive import read
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import positions
from relight.tensor.primitives.reductions import everywhere, product, total
from relight.tensor.promotion import cast


def _refuse(*ignored: object) -> NoReturn:
    raise unsupported(
        "nested tensors outside `nn.TransformerEncoder` and its fused layers; "
        "make an encoder whose layers have hooks or other code with `enable_nested_tensor=False`"
    )


class _RaggedSizes:
    """Tells the number of dimensions, and nothing else."""

    __eq__ = __hash__ = __getitem__ = __iter__ = _refuse

    def __len__(self) -> int:
        return 3


class Nested(Tensor):
    """Sequences of several lengths, kept padded so that a plan's sizes do not depend on them.

    It has no strides and no storage, so an operator that does not know it cannot misread it.
    """

    __slots__ = ("is_padding", "padded")

    def __init__(self, padded: Tensor, is_padding: Tensor) -> None:
        self.dtype = padded.dtype
        self.sizes = _RaggedSizes()  # type: ignore[assignment]
        self.marks = UNMARKED
        self.padded = padded
        self.is_padding = is_padding

    def __getattr__(self, name: str) -> Any:
        if name not in Tensor.__slots__:
            raise AttributeError(name)
        _refuse()


register("prim::is_nested(Tensor a) -> bool", lambda self: isinstance(self, Nested))


def _padding(sequences: Tensor, mask: Tensor) -> Tensor:
    """Each sequence keeps as many steps as its row of `mask` has true elements."""
    require_rank("nested tensor", "input", sequences, 3)
    require_shape("nested tensor", "mask", mask, sequences.sizes[:2])
    if mask.dtype is not BOOL:
        raise runtime_error(f"a nested tensor needs a bool mask, not {mask.dtype}")
    return p.greater_equal(positions(mask.sizes[1]), total(cast(mask, INT64), (1,)))


@operator("aten::_nested_tensor_from_mask_left_aligned(Tensor t, Tensor mask) -> bool")
def is_left_aligned(sequences: Tensor, mask: Tensor) -> bool:
    return everywhere(p.not_equal(_padding(sequences, mask), mask))


@operator("aten::_nested_tensor_from_mask(Tensor t, Tensor mask, bool mask_check=True) -> Tensor")
def from_mask(sequences: Tensor, mask: Tensor, mask_check: bool) -> Tensor:
    if mask_check and not is_left_aligned(sequences, mask):
        raise runtime_error("a nested tensor needs a mask whose true elements all come first")
    is_padding = _padding(sequences, mask)
    # Zeroed, since a NaN in the padding would survive an attention weight of 0.
    zeroed = p.where(views.unsqueeze(is_padding, 2), sequences.dtype.wrap(0), sequences)
    return Nested(zeroed, is_padding)


@operator(
    "aten::to_padded_tensor(Tensor self, float padding, SymInt[]? output_size=None) -> Tensor"
)
def to_padded(self: Tensor, padding: float, sizes: list[int] | None) -> Tensor:
    if not isinstance(self, Nested):
        raise runtime_error("to_padded_tensor needs a nested tensor")
    value = self.dtype.wrap(padding)
    result = p.where(views.unsqueeze(self.is_padding, 2), value, self.padded)
    if sizes is None or tuple(sizes) != result.sizes:
        longest = int((~read(product(self.is_padding, (0,)))).sum())
        result = views.narrow(result, 1, 0, longest)
        sizes = sizes or list(result.sizes)
        if len(sizes) != 3 or any(size < least for size, least in zip(sizes, result.sizes)):
            raise runtime_error(f"shape {list(result.sizes)} cannot be padded to {sizes}")
        for dim, size in enumerate(sizes):
            result = extended(result, dim, 0, size - result.sizes[dim], value)
    return views.contiguous(result)
