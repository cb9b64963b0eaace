"""What eager PyTorch does in its Python layer: indexing, dtypes as objects, tensors from data."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from relight.errors import index_error, program_error, raise_if_from_handler, unsupported
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.ops.tensors import conversion, indexing
from relight.ops.tensors.items import item, only_element
from relight.ops.tensors.joining import stack
from relight.tensor import dtypes, views
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT8, Category, DType
from relight.tensor.primitive import Form, current_tracer, read_detached
from relight.tensor.primitives.compaction import measured
from relight.tensor.primitives.movement import full, literal
from relight.tensor.promotion import as_tensor, cast
from relight.tensor.sizes import is_symbolic
from relight.values.objects import Device

_SEQUENCES = (list, tuple, range)
_MASKS = (BOOL, UINT8)
# PyTorch reads a shorter list that holds a slice or a sequence as a tuple of indices.
_LONGEST_LIST_AS_TUPLE = 31

register("py::dtype(Tensor self) -> r", lambda self: self.dtype, traits=Trait.NEVER_RAISES)
register("py::dtype_code(Any dtype) -> int", lambda dtype: dtype.code, traits=Trait.NEVER_RAISES)
register("py::dtype_of_code(int code) -> r", dtypes.from_code)
register(
    "py::tolist(Tensor self) -> r",
    lambda self: read_detached(cast(self, dtypes.WIDEST[self.dtype.category])).tolist(),
    traits=Trait.READS_VALUES,
)


@operator("py::limit(Any dtype, bool of_floats, str name) -> r")
def limit(dtype: DType, of_floats: bool, name: str) -> Any:
    """An attribute of `torch.finfo` or `torch.iinfo`."""
    if dtype.is_inexact != of_floats or dtype is BOOL:
        wanted = "a floating" if of_floats else "an integer"
        raise program_error(TypeError, f"this needs {wanted} dtype, not {dtype}")
    if not of_floats:
        return int(getattr(np.iinfo(dtype.numpy), name))
    if name == "resolution":
        return 10.0 ** -int(-np.log10(limit(dtype, True, "eps")))
    if dtype is dtypes.BFLOAT16:
        import ml_dtypes

        value = getattr(ml_dtypes.finfo(dtype.numpy), name)
    else:
        value = getattr(np.finfo(dtype.numpy), name)
    return int(value) if name == "bits" else float(value)


def _stacked(data: Any, dtype: DType) -> Tensor:
    """What `tensor` gives, without reading any tensor or size."""
    if isinstance(data, _SEQUENCES):
        return stack([_stacked(each, dtype) for each in data], 0)
    if isinstance(data, Tensor):
        return cast(only_element(data.detached()), dtype)
    return cast(full(Form(dtypes.of_scalar(data, FLOAT64), ()), data), dtype)


def _leaves(data: Any) -> list[Any]:
    is_nested = isinstance(data, _SEQUENCES)
    return [leaf for each in data for leaf in _leaves(each)] if is_nested else [data]


@operator(
    "py::tensor(Any data, int? dtype, Device? device) -> Tensor", traits=Trait.SIZES_IN_SEQUENCE
)
def tensor(data: Any, code: int | None, device: Device | None) -> Tensor:
    conversion.check_placement(None, device)
    if isinstance(data, Tensor):
        return conversion.to(data, code, copy=True)
    leaves = _leaves(data)
    seen = {each.dtype for each in leaves if isinstance(each, Tensor)}
    categories = {dtypes.of_scalar(n).category for n in leaves if not isinstance(n, Tensor)}
    highest = max((*categories, *(each.category for each in seen)), default=Category.FLOATING)
    if code is None and leaves:
        dtype = functools.reduce(dtypes.promote, {*seen, *map(dtypes.default_of, categories)})
    else:
        dtype = dtypes.from_code(code)
    if Category.COMPLEX in categories and not (dtype.is_complex or dtype is BOOL):
        raise program_error(TypeError, f"a tensor of {dtype} cannot be made of complex numbers")
    always_fits = dtype in (INT64, FLOAT32, FLOAT64) and highest <= dtype.category
    if current_tracer() and always_fits and (seen or is_symbolic(*leaves)):
        return _stacked(data, dtype)

    def numbers(part: Any) -> Any:
        if isinstance(part, _SEQUENCES):
            return [numbers(each) for each in part]
        return item(part) if isinstance(part, Tensor) else int(part) if is_symbolic(part) else part

    nested = numbers(data)
    try:
        values = np.array(nested, dtypes.WIDEST[highest].numpy)
    except ValueError as error:
        raise_if_from_handler(error)
        raise program_error(ValueError, "the nested lists must have equal lengths") from None
    if dtype.category is Category.INTEGER and values.size:
        dtype.checked(values.min().item())
        dtype.checked(values.max().item())
    return cast(literal(values, dtypes.BY_NAME[values.dtype.name]), dtype)


def _entries(key: Any) -> list[Any]:
    is_tuple = isinstance(key, tuple) or (
        isinstance(key, list)
        and len(key) <= _LONGEST_LIST_AS_TUPLE
        and not all(isinstance(entry, int) for entry in key)
    )
    entries = []
    for entry in key if is_tuple else [key]:
        if isinstance(entry, _SEQUENCES):
            entry = tensor(entry, None if len(entry) else INT64.code, None)
        if isinstance(entry, Tensor) and not entry.ndim:
            if entry.dtype.is_inexact:
                raise index_error(f"indexing needs integer or bool indices, not {entry.dtype}")
            entry = bool(item(entry)) if entry.dtype in _MASKS else measured(cast(entry, INT64))
        elif isinstance(entry, (float, complex, str)):
            raise index_error(f"indexing needs integer or bool indices, not {entry!r}")
        entries.append(entry)
    return entries


def _dims_taken(entry: Any) -> int:
    if isinstance(entry, Tensor):
        return entry.ndim if entry.dtype in _MASKS else 1
    return not (entry is None or entry is ... or isinstance(entry, bool))


def _resolve(self: Tensor, key: Any) -> tuple[Tensor, list[Tensor | None]]:
    """The view that the ints and slices give, and the indices that are left for it."""
    entries = _entries(key)
    spare = self.ndim - sum(map(_dims_taken, entries))
    if spare < 0:
        raise index_error(f"too many indices for tensor of dimension {self.ndim}")
    if sum(entry is ... for entry in entries) > 1:
        raise unsupported("more than one `...` in an index")
    view, dim = self.view(self.sizes, self.strides), 0
    indices: list[Tensor | None] = []
    for entry in entries:
        width = 1
        if entry is None or isinstance(entry, bool):
            view = views.unsqueeze(view, dim)
            entry = None if entry is None else literal(np.zeros(int(entry), np.int64), INT64)
        elif isinstance(entry, int):
            view = _select(view, dim, entry)
            continue
        elif isinstance(entry, slice):
            view = _slice(view, dim, entry)
        elif entry is ...:
            width = spare
        else:
            width = _dims_taken(entry)
        indices += [entry] if isinstance(entry, Tensor) else [None] * width
        dim += width
    while indices and indices[-1] is None:
        indices.pop()
    return view, indices


def _select(view: Tensor, dim: int, index: int) -> Tensor:
    size = view.sizes[dim]
    if not -size <= index < size:
        raise index_error(f"index {index} is out of bounds for dimension {dim} with size {size}")
    return views.select(view, dim, index + size if index < 0 else index)


def _slice(view: Tensor, dim: int, bounds: slice) -> Tensor:
    step = 1 if bounds.step is None else bounds.step
    if step <= 0:
        raise program_error(ValueError, "step must be greater than zero")
    return views.sliced(view, dim, bounds.start, bounds.stop, step)


@operator("py::tensor_getitem(Tensor(a) self, Any key) -> Tensor(a)", traits=Trait.SIZES_ANYWHERE)
def get_item(self: Tensor, key: Any) -> Tensor:
    view, indices = _resolve(self, key)
    return indexing.index_(view, indices) if indices else view


@operator("py::assign(Tensor(a!) self, Tensor value) -> Tensor(a!)")
def assign(self: Tensor, value: Tensor) -> Tensor:
    while value.ndim > self.ndim and value.sizes[0] == 1:
        value = views.select(value, 0, 0)
    return conversion.copy_(self, value)


@operator(
    "py::tensor_setitem(Tensor(a!) self, Any key, Any value) -> ()", traits=Trait.SIZES_IN_INDEX
)
def set_item(self: Tensor, key: Any, value: Any) -> None:
    view, indices = _resolve(self, key)
    if not isinstance(value, Tensor):
        value = as_tensor(self.dtype.filler(value), self.dtype)
    if not indices:
        assign(view, value)
        return
    values = value if value.ndim else cast(value, self.dtype)
    indexing.index_put_(view, indices, values, False)
