"""Making sparse tensors from indices and values, from dense tensors, and from each other."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.sparse.entries import (
    compressed_rows,
    entries_of,
    entries_of_dense,
    expanded_starts,
)
from relight.ops.support import require_rank
from relight.ops.tensors.conversion import check_placement
from relight.ops.tensors.joining import stack
from relight.tensor import dtypes, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import INT32, INT64, Category
from relight.tensor.primitive import Form
from relight.tensor.primitives.compaction import measured
from relight.tensor.primitives.movement import full
from relight.tensor.primitives.reductions import largest
from relight.tensor.promotion import cast
from relight.tensor.sparse import COO, CSC, CSR, LAYOUT_NAMES, Sparse, checked_sparse
from relight.values.objects import Device

_PLACEMENT = "ScalarType? dtype=None, Layout? layout=None, Device? device=None"
_UNSAFE_OPTIONS = f"*, {_PLACEMENT}, bool? pin_memory=None"
_COO_OPTIONS = f"{_UNSAFE_OPTIONS}, bool? is_coalesced=None"
_OPTIONS = f"*, {_PLACEMENT}, bool? pin_memory=False"
_SHARING: dict[str, Any] = {"traits": Trait.MAY_ALIAS}
_FROM_DATA: dict[str, Any] = {"traits": Trait.MAY_ALIAS | Trait.SIZES_FROM_DATA}


def _made(
    layout: int,
    parts: Sequence[Tensor],
    size: Sequence[int],
    dtype: int | None,
    wanted: int | None,
    device: Device | None,
    pin_memory: bool | None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """Even the forms that PyTorch calls unsafe check their indices."""
    if wanted not in (None, layout):
        raise runtime_error(f"this makes a {LAYOUT_NAMES[layout]} tensor, not layout {wanted}")
    check_placement(None, device)
    *indices, values = (each.view(each.sizes, each.strides) for each in parts)
    values = cast(values, dtypes.from_code(dtype, values.dtype))
    if layout == COO:
        if indices[0].dtype.category is Category.INTEGER:
            indices = [cast(indices[0], INT64)]
        if not values.ndim:
            values = views.unsqueeze(values, 0)
    return checked_sparse(layout, size, [*indices, values], bool(is_coalesced))


def _extent(index: Tensor) -> int:
    """The least size of a dimension that has these indices."""
    return measured(largest(cast(views.flat(index), INT64), (0,))) + 1 if index.numel else 0


@operator(
    f"aten::sparse_coo_tensor.indices_size(Tensor indices, Tensor values, int[] size, {_COO_OPTIONS}) -> Tensor",
    f"aten::_sparse_coo_tensor_unsafe(Tensor indices, Tensor values, SymInt[] size, {_COO_OPTIONS}) -> Tensor",
    **_SHARING,
)
def coo(indices: Tensor, values: Tensor, size: list[int], *options: Any) -> Tensor:
    return _made(COO, (indices, values), size, *options)


@operator(
    f"aten::sparse_coo_tensor.indices(Tensor indices, Tensor values, {_COO_OPTIONS}) -> Tensor",
    **_FROM_DATA,
)
def fitted_coo(indices: Tensor, values: Tensor, *options: Any) -> Tensor:
    require_rank("sparse_coo_tensor", "indices", indices, 2)
    sizes = [_extent(views.select(indices, 0, dim)) for dim in range(indices.sizes[0])]
    return coo(indices, values, [*sizes, *values.sizes[1:]], *options)


@operator(f"aten::sparse_coo_tensor.size(int[] size, {_OPTIONS}) -> Tensor")
def empty_coo(size: list[int], dtype: int | None, *options: Any) -> Tensor:
    indices, values = Form(INT64, (len(size), 0)), Form(dtypes.from_code(dtype), (0,))
    return coo(full(indices, 0), full(values, 0), size, dtype, *options)


@operator(
    f"aten::_sparse_coo_tensor_with_dims_and_tensors(int sparse_dim, int dense_dim, SymInt[] size, Tensor indices, Tensor values, {_OPTIONS}, bool? is_coalesced=None) -> Tensor",
    **_SHARING,
)
def coo_with_dims(
    sparse_dim: int, dense_dim: int, size: list[int], indices: Tensor, values: Tensor, *options: Any
) -> Tensor:
    if (sparse_dim, dense_dim) != (*indices.sizes[:1], values.ndim - 1):
        raise runtime_error("the indices and values have other numbers of dimensions than stated")
    return coo(indices, values, size, *options)


def _compressed(layout: int, starts: Tensor, plain: Tensor, values: Tensor, *rest: Any) -> Tensor:
    return _made(layout, (starts, plain, values), *rest)


def _fitted(layout: int, starts: Tensor, plain: Tensor, values: Tensor, *options: Any) -> Tensor:
    require_rank("a compressed sparse tensor without a size", "compressed indices", starts, 1)
    sizes = [starts.numel - 1, _extent(plain)][:: -1 if layout == CSC else 1]
    return _compressed(layout, starts, plain, values, [*sizes, *values.sizes[1:]], *options)


for _layout, _starts, _plain in ((CSR, "crow", "col"), (CSC, "ccol", "row")):
    _name = f"sparse_{LAYOUT_NAMES[_layout]}_tensor"
    _parts = f"Tensor {_starts}_indices, Tensor {_plain}_indices, Tensor values"
    _checked = f"{_name}.{_starts}_{_plain}_value_size"
    for _sized, _options in ((_checked, _OPTIONS), (f"_{_name}_unsafe", _UNSAFE_OPTIONS)):
        register(
            f"aten::{_sized}({_parts}, int[] size, {_options}) -> Tensor",
            functools.partial(_compressed, _layout),
            **_SHARING,
        )
    register(
        f"aten::{_name}.{_starts}_{_plain}_value({_parts}, {_OPTIONS}) -> Tensor",
        functools.partial(_fitted, _layout),
        **_FROM_DATA,
    )


_PARTS = "Tensor compressed_indices, Tensor plain_indices, Tensor values"


@operator(
    f"aten::sparse_compressed_tensor.comp_plain_value_size({_PARTS}, SymInt[] size, {_OPTIONS}) -> Tensor",
    f"aten::_sparse_compressed_tensor_unsafe({_PARTS}, SymInt[] size, {_UNSAFE_OPTIONS}) -> Tensor",
    **_SHARING,
)
def compressed(*args: Any) -> Tensor:
    if (layout := args[5]) not in (CSR, CSC):
        raise unsupported(f"a compressed sparse tensor of layout {layout}")
    return _compressed(layout, *args)


def _converted(self: Tensor, layout: int, sparse_rank: int | None) -> Tensor:
    if layout not in LAYOUT_NAMES:
        raise unsupported(f"the sparse layout {layout}")
    if not isinstance(self, Sparse):
        rank = self.ndim if sparse_rank is None else sparse_rank
        return entries_of_dense(self, rank).tensor(layout)
    if sparse_rank not in (None, self.sparse_rank):
        raise runtime_error("a sparse tensor cannot get another number of sparse dimensions")
    if layout == self.layout:
        return self
    # PyTorch takes the columns of each row of a CSR tensor to be in order.
    entries = entries_of(self)
    return (entries.coalesced() if self.layout == CSR else entries).tensor(layout)


@operator(
    "aten::to_sparse(Tensor self, *, Layout? layout=None, int[2]? blocksize=None, int? dense_dim=None) -> Tensor",
    **_FROM_DATA,
)
def to_sparse(self: Tensor, layout: int | None, blocksize: Any, dense_dim: int | None) -> Tensor:
    if blocksize is not None:
        raise unsupported("sparse tensors of blocks")
    rank = None if dense_dim is None else self.ndim - dense_dim
    return _converted(self, COO if layout is None else layout, rank)


register(
    "aten::to_sparse.sparse_dim(Tensor self, int sparse_dim) -> Tensor",
    lambda self, sparse_dim: _converted(self, COO, sparse_dim),
    **_FROM_DATA,
)
for _layout in (CSR, CSC):
    register(
        f"aten::to_sparse_{LAYOUT_NAMES[_layout]}(Tensor self, int? dense_dim=None) -> Tensor",
        lambda self, dense_dim, layout=_layout: to_sparse(self, layout, None, dense_dim),
        **_FROM_DATA,
    )


@operator(
    "aten::_convert_indices_from_coo_to_csr(Tensor self, int size, *, bool out_int32=False) -> Tensor"
)
def starts_of_rows(self: Tensor, size: int, out_int32: bool) -> Tensor:
    require_rank("compressing indices", "self", self, 0, 1)
    if size < 0:
        raise runtime_error(f"a sparse tensor cannot have {size} rows")
    return cast(compressed_rows(cast(views.flat(self), INT64), size), INT32 if out_int32 else INT64)


@operator(
    "aten::_convert_indices_from_csr_to_coo(Tensor crow_indices, Tensor col_indices, *, bool out_int32=False, bool transpose=False) -> Tensor"
)
def coordinates_of_rows(
    starts: Tensor, columns: Tensor, out_int32: bool, transpose: bool
) -> Tensor:
    if starts.ndim != 1 or columns.ndim != 1 or not starts.numel:
        raise unsupported("expanding compressed indices that are not those of one matrix")
    coordinates = [expanded_starts(starts, columns.numel), cast(columns, INT64)]
    return cast(stack(coordinates[:: -1 if transpose else 1], 0), INT32 if out_int32 else INT64)
