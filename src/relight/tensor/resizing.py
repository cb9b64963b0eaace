"""Resizes a tensor in place, and reaches the parts of a storage that lie beyond its tensor."""

from __future__ import annotations

from math import prod

from relight.errors import runtime_error, unsupported
from relight.tensor import views
from relight.tensor.budget import current_budget
from relight.tensor.core import Tensor
from relight.tensor.interop import StorageWithGaps
from relight.tensor.layout import checked_layout, contiguous_strides, extent, format_strides
from relight.tensor.primitive import Form, forbid_tracing
from relight.tensor.primitives.movement import full, write


def keep_out_of_gaps(self: Tensor) -> None:
    """As in PyTorch, code can reach what a strided argument skips, unless it runs under limits."""
    if current_budget() is None:
        return
    # A plan may serve other strides than it was recorded with.
    if getattr(self.storage, "real", None):
        forbid_tracing("under limits, it restrides a tensor from outside the call")
    if isinstance(self.storage, StorageWithGaps):
        raise runtime_error(
            "under limits, a model cannot restride an argument that skips elements, "
            "which it could then reach; pass a contiguous copy"
        )


def whole_storage(self: Tensor) -> Tensor:
    """The storage as a vector. No plan can give it, since one knows only what its tensors reach."""
    forbid_tracing("it reaches a storage beyond its tensor")
    keep_out_of_gaps(self)
    return self.view((self.storage.count(self.dtype),), (1,), -self.offset)


def resize(self: Tensor, shape: list[int], memory_format: int | None = None) -> Tensor:
    sizes, _ = checked_layout(shape, shape)
    if sizes == self.sizes and memory_format is None:
        return self
    keep_out_of_gaps(self)
    strides = format_strides(sizes, memory_format or 0) or contiguous_strides(sizes)
    if prod(sizes) <= extent(self.sizes, self.strides):
        return self.become(self.view(sizes, strides))
    memory, needed = whole_storage(self), self.offset + prod(sizes)
    if needed > memory.numel:
        if self.numel:
            # In PyTorch, its views would follow it to the new memory.
            raise unsupported(f"growing {self} to {shape}, unless it is resized to [0] first")
        if not self.storage.is_resizable:
            raise runtime_error(
                f"the model resizes a NumPy array that it is given to {shape}; "
                "pass one of that shape, or a torch tensor"
            )
        old, memory = memory, full(Form(self.dtype, (needed,)), 0)
        write(views.narrow(memory, 0, 0, old.numel), old)
    return self.become(memory.view(sizes, strides, self.offset))
