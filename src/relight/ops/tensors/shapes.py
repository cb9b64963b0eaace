"""Questions about a tensor's shape, and operators that give views."""

from __future__ import annotations

import functools
import itertools
from math import prod
from operator import eq

from relight.errors import index_error, runtime_error
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.support import require_rank
from relight.ops.tensors.items import int_list, to_int
from relight.tensor import views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import Category
from relight.tensor.layout import (
    broadcast_sizes,
    dims_or_all,
    has_negative,
    infer_sizes,
    is_countable,
    replaced,
    reshaped_strides,
    wrap_dim,
    wrap_dims,
)
from relight.tensor.primitive import forbid_tracing
from relight.tensor.sizes import is_symbolic, most

register("aten::dim(Tensor self) -> int", lambda self: len(self.sizes), traits=Trait.NEVER_RAISES)
register(
    "aten::numel(Tensor self) -> int", lambda self: prod(self.sizes), traits=Trait.NEVER_RAISES
)
register(
    "aten::size(Tensor self) -> int[]", lambda self: list(self.sizes), traits=Trait.NEVER_RAISES
)


def existing_dim(self: Tensor, dim: int) -> int:
    """Like `wrap_dim`, for operators that refuse a 0-d tensor."""
    rank = len(self.sizes)
    if not rank:
        raise index_error(f"a 0-d tensor has no dimension {dim}")
    return dim if 0 <= dim < rank else wrap_dim(dim, rank)


@operator("aten::stride.int(Tensor self, int dim) -> int")
def stride(self: Tensor, dim: int) -> int:
    """A stride that addresses nothing, as along a size of 1, may differ from PyTorch's."""
    dim = existing_dim(self, dim)
    forbid_tracing("it reads a tensor's strides")
    return self.strides[dim]


register(
    "aten::stride(Tensor self) -> int[]", lambda self: [stride(self, d) for d in range(self.ndim)]
)
register(
    "aten::Size(int[] sizes) -> int[]",
    lambda sizes: sizes,
    traits=Trait.SIZES_IN_SEQUENCE | Trait.NEVER_RAISES,
)
for _name in ("_infer_size", "broadcast_shapes"):
    register(
        f"aten::{_name}(int[] a, int[] b) -> int[]",
        lambda a, b: list(broadcast_sizes(tuple(a), tuple(b))),
        traits=Trait.SIZES_IN_SEQUENCE,
    )


@operator("aten::size.int(Tensor self, int dim) -> int")
def size(self: Tensor, dim: int) -> int:
    return self.sizes[existing_dim(self, dim)]


register("aten::len.Tensor(Tensor t) -> int", lambda self: size(self, 0), traits=Trait.ONLY_MOVES)


@operator("aten::view(Tensor(a) self, SymInt[] size) -> Tensor(a)")
def view(self: Tensor, shape: list[int]) -> Tensor:
    sizes = infer_sizes(shape, self.numel)
    strides = reshaped_strides(self.sizes, self.strides, sizes)
    if strides is None:
        strides = reshaped_strides(self.sizes, self.strides, sizes, eq)
    if strides is None:
        raise runtime_error(
            f"a tensor of shape {list(self.sizes)} and strides {list(self.strides)} cannot be "
            f"viewed as {shape}; it has to be contiguous"
        )
    return self.view(sizes, strides)


@operator("aten::reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)", traits=Trait.MAY_ALIAS)
def reshape(self: Tensor, shape: list[int]) -> Tensor:
    return views.reshape(self, infer_sizes(shape, self.numel))


@operator("aten::_reshape_from_tensor(Tensor self, Tensor shape) -> Tensor", traits=Trait.MAY_ALIAS)
def reshape_from_tensor(self: Tensor, shape: Tensor) -> Tensor:
    return reshape(self, int_list(shape))


@operator(
    "aten::flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
    traits=Trait.MAY_ALIAS,
)
def flatten(self: Tensor, start_dim: int, end_dim: int) -> Tensor:
    first, last, sizes = wrap_dim(start_dim, self.ndim), wrap_dim(end_dim, self.ndim), self.sizes
    if first > last:
        raise runtime_error(f"flatten cannot start at dimension {first} and end at {last}")
    if first == last and sizes:
        return self
    return views.reshape(self, (*sizes[:first], prod(sizes[first : last + 1]), *sizes[last + 1 :]))


@operator("aten::unflatten.int(Tensor(a) self, int dim, SymInt[] sizes) -> Tensor(a)")
def unflatten(self: Tensor, dim: int, shape: list[int]) -> Tensor:
    dim = existing_dim(self, dim)
    if not shape:
        raise runtime_error("unflatten needs at least one size")
    parts = infer_sizes(shape, self.sizes[dim])
    return views.reshape(self, (*self.sizes[:dim], *parts, *self.sizes[dim + 1 :]))


@operator(
    "aten::squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)",
    "aten::squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)",
    "aten::squeeze(Tensor(a) self) -> Tensor(a)",
)
def squeeze(self: Tensor, dims: list[int] | int | None = None) -> Tensor:
    chosen = dims_or_all(dims, self.ndim)
    return views.pick(
        self, [d for d, size in enumerate(self.sizes) if d not in chosen or size != 1]
    )


@operator("aten::unsqueeze(Tensor(a) self, int dim) -> Tensor(a)")
def unsqueeze(self: Tensor, dim: int) -> Tensor:
    return views.unsqueeze(self, wrap_dim(dim, self.ndim + 1))


def atleast(rank: int, self: Tensor) -> Tensor:
    """A vector becomes a row, and a third dimension goes last."""
    while self.ndim < rank:
        self = views.unsqueeze(self, 2 if self.ndim == 2 else 0)
    return self


@operator("aten::transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)")
def transpose(self: Tensor, dim0: int, dim1: int) -> Tensor:
    first, second = wrap_dim(dim0, self.ndim), wrap_dim(dim1, self.ndim)
    return views.transpose(self, first, second) if self.ndim else views.pick(self, ())


@operator("aten::permute(Tensor(a) self, int[] dims) -> Tensor(a)")
def permute(self: Tensor, dims: list[int]) -> Tensor:
    require_rank("permute", "self", self, len(dims))
    return views.pick(self, wrap_dims(dims, self.ndim))


@operator("aten::numpy_T(Tensor(a) self) -> Tensor(a)")
def reverse_dims(self: Tensor) -> Tensor:
    return views.pick(self, range(self.ndim)[::-1])


@operator("aten::t(Tensor(a) self) -> Tensor(a)")
def transpose_matrix(self: Tensor) -> Tensor:
    require_rank("t", "self", self, 0, 1, 2)
    return reverse_dims(self)


@operator(
    "aten::expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)",
    "aten::broadcast_to(Tensor(a) self, SymInt[] size) -> Tensor(a)",
)
def expand(self: Tensor, shape: list[int], implicit: bool = False) -> Tensor:
    current = [-1] * (len(shape) - self.ndim) + list(self.sizes)
    sizes = tuple(old if new == -1 else new for old, new in zip(current, shape))
    if not is_countable(sizes):
        raise runtime_error(f"shape {list(self.sizes)} cannot be expanded to {shape}")
    return views.broadcast(self, sizes)


register(
    "aten::view_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    lambda self, other: view(self, list(other.sizes)),
)
register(
    "aten::reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    lambda self, other: reshape(self, list(other.sizes)),
    traits=Trait.MAY_ALIAS,
)
register(
    "aten::expand_as(Tensor(a) self, Tensor other) -> Tensor(a)",
    lambda self, other: views.broadcast(self, other.sizes),
)


@operator("aten::broadcast_tensors(Tensor[] tensors) -> Tensor[]")
def broadcast_tensors(tensors: list[Tensor]) -> list[Tensor]:
    sizes = functools.reduce(broadcast_sizes, [(), *(tensor.sizes for tensor in tensors)])
    return [views.broadcast(tensor, sizes) for tensor in tensors]


@operator("aten::select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)")
def select(self: Tensor, dim: int, index: int) -> Tensor:
    dim = existing_dim(self, dim)
    length = self.sizes[dim]
    if not -length <= index < length:
        raise index_error(
            f"index {index} is out of range for dimension {dim} of shape {list(self.sizes)}"
        )
    return views.select(self, dim, index + length if index < 0 else index)


@operator(
    "aten::slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, SymInt step=1) -> Tensor(a)"
)
def slice_(self: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    dim = existing_dim(self, dim)
    if step <= 0:
        raise runtime_error(f"a tensor slice needs a positive step, not {step}")
    return views.sliced(self, dim, start, end, step)


@operator("aten::narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)")
def narrow(self: Tensor, dim: int, start: int, length: int) -> Tensor:
    dim = existing_dim(self, dim)
    first = start + self.sizes[dim] if start < 0 else start
    if first < 0 or length < 0 or first + length > self.sizes[dim]:
        raise index_error(
            f"{length} elements from {start} are not within dimension {dim} of shape {list(self.sizes)}"
        )
    return views.narrow(self, dim, first, length)


@operator("aten::narrow.Tensor(Tensor(a) self, int dim, Tensor start, SymInt length) -> Tensor(a)")
def narrow_from(self: Tensor, dim: int, start: Tensor, length: int) -> Tensor:
    if start.ndim or start.dtype.category is not Category.INTEGER:
        raise runtime_error(f"narrow needs a 0-d integer start, not {start}")
    return narrow(self, dim, to_int(start), length)


@operator("aten::unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)")
def unfold(self: Tensor, dim: int, length: int, step: int) -> Tensor:
    dim = wrap_dim(dim, self.ndim)
    available = self.sizes[dim] if self.ndim else 1
    if not 0 <= length <= available or step <= 0:
        raise runtime_error(
            f"{available} elements cannot be unfolded into windows of {length} with step {step}"
        )
    if not self.ndim:
        return self.view((length,), (1,))
    count, stride = (available - length) // step + 1, self.strides[dim]
    strides = replaced(
        self.strides, dim, stride * step if is_symbolic(count) or count > 1 else stride
    )
    return self.view((*replaced(self.sizes, dim, count), length), (*strides, stride))


@operator(
    "aten::split.sizes(Tensor(a -> *) self, SymInt[] split_size, int dim=0) -> Tensor(a)[]",
    "aten::split_with_sizes(Tensor(a -> *) self, SymInt[] split_sizes, int dim=0) -> Tensor(a)[]",
)
def split_with_sizes(self: Tensor, lengths: list[int], dim: int) -> list[Tensor]:
    dim = existing_dim(self, dim)
    if sum(lengths) != self.sizes[dim] or has_negative(lengths):
        raise runtime_error(
            f"dimension {dim} of shape {list(self.sizes)} cannot be split into {lengths}"
        )
    starts = itertools.accumulate(lengths, initial=0)
    return [views.narrow(self, dim, start, length) for start, length in zip(starts, lengths)]


@operator("aten::split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]")
def split(self: Tensor, length: int, dim: int) -> list[Tensor]:
    available = size(self, dim)
    if length < 1 and (length or available):
        raise runtime_error(f"{available} elements cannot be split into parts of {length}")
    return _parts(self, length, int(most(-(-available // (length or 1)), 1)), dim)


def _parts(self: Tensor, length: int, count: int, dim: int) -> list[Tensor]:
    """The last part has what the others leave."""
    rest = size(self, dim) - (count - 1) * length
    return split_with_sizes(self, [*[length] * (count - 1), rest], dim)


@operator(
    "aten::chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]",
    "aten::unsafe_chunk(Tensor self, int chunks, int dim=0) -> Tensor[]",
)
def chunk(self: Tensor, chunks: int, dim: int) -> list[Tensor]:
    if chunks <= 0:
        raise runtime_error(f"chunk needs a positive count, not {chunks}")
    available = size(self, dim)
    length = -(-available // chunks)
    # The last chunk has elements, unless none has.
    if most(available - (chunks - 1) * length, 1 - available) > 0:
        return _parts(self, length, chunks, dim)
    return split(self, length, dim)


@operator("aten::unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]")
def unbind(self: Tensor, dim: int) -> list[Tensor]:
    dim = existing_dim(self, dim)
    return [views.select(self, dim, index) for index in range(self.sizes[dim])]


@operator("aten::alias(Tensor(a) self) -> Tensor(a)")
def alias(self: Tensor) -> Tensor:
    return self.view(self.sizes, self.strides)
