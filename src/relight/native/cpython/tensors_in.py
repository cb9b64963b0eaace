"""Makes descriptors of `Tensor`s and of callers' arrays. Nothing is copied."""

from __future__ import annotations

import sys

import numpy as np

from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.calls import (
    Call,
    attach,
    ensure_origin,
    find,
    foreign,
    origin_of,
    set_key,
    take_unlimited,
)
from relight.native.cpython.objects import (
    ALIGNED,
    C_CONTIGUOUS,
    WRITEABLE,
    PyArray,
    PyDescriptor,
    PyStorage,
    PyTensor,
    by_number,
    checked,
    int_of,
    is_known,
    known,
    length_of,
    release,
    replace,
    retained,
    tuple_items,
)
from relight.native.routines.language import (
    Address,
    Decline,
    Pointer,
    add_with_overflow,
    address_of,
    convert,
    is_below,
    multiply_with_overflow,
    routine,
    stack,
)
from relight.native.runtime.making import borrowed_storage, cell_of, new_tensor, strides_of
from relight.native.runtime.memory import give_back
from relight.native.runtime.tensors import DTYPES, ELEMENT_SIZES
from relight.native.runtime.values import Block, Cell, Marked, Storage, Tag, Tensor
from relight.tensor import core, dtypes
from relight.tensor.conjugates import CONJUGATES
from relight.tensor.interop import StorageWithGaps

_MOST_RANK = 64
_SWAPPED = ord(">" if sys.byteorder == "little" else "<")
# bfloat16's NumPy dtype is slow to import, so it is looked up where its `DType` caches it.
_BFLOAT16_FIELDS, NUMPY_NAME = vars(dtypes.BFLOAT16), "numpy"


def _codes_by_kind() -> core.Array:
    """By the low bits of the letter of NumPy's kind, and then by the size."""
    codes = np.full((32, 32), -1, np.int8)
    for dtype in dtypes.ALL:
        if dtype is not dtypes.BFLOAT16:
            codes[ord(dtype.numpy.kind) & 31, dtype.size] = dtype.code
    return codes.ravel()


_CODES_BY_KIND = _codes_by_kind()
_FIRST_KIND, _LAST_KIND = b"az"
# NumPy numbers its own dtypes from 0, and other libraries' from here.
_FIRST_USER_NUMBER = 256


@routine(inline=True, declines=True)
def _code_of(descriptor: PyDescriptor) -> int:
    code: int = -1
    if _FIRST_KIND <= descriptor.kind <= _LAST_KIND and is_below(descriptor.size, 32):
        code = _CODES_BY_KIND[(descriptor.kind & 31) * 32 + descriptor.size]
    if code >= 0 and descriptor.byte_order != _SWAPPED:
        if is_below(descriptor.number, _FIRST_USER_NUMBER):
            return code
    if descriptor != api.PyDict_GetItem(known(_BFLOAT16_FIELDS), known(NUMPY_NAME)):
        raise Decline
    return dtypes.BFLOAT16.code


@routine(declines=True)
def import_array(call: Call, array: PyArray) -> Cell:
    """Lays it out as `interop.share` does, and declines where that gives None."""
    seen = find(call, convert(int, array))
    if seen:
        return cell_of(seen.block)
    code, width = _code_of(array.descriptor), array.descriptor.size
    if not array.flags & ALIGNED:
        raise Decline
    storage = borrowed_storage(call, array.data, 0, array.flags & WRITEABLE != 0)
    tensor = new_tensor(call, storage, array.data, code, array.rank)
    dense, last, is_empty = 1, 0, False
    for dim in range(array.rank - 1, -1, -1):
        size, stride = array.sizes[dim], dense
        if not array.flags & C_CONTIGUOUS:
            step = width if size == 1 else array.strides[dim]
            if step < 0 or step % width:
                raise Decline
            stride = step // width
        tensor.sizes[dim], strides_of(tensor)[dim] = size, stride
        dense, last, is_empty = (
            dense * max(size, 1),
            last + (size - 1) * stride,
            is_empty | (not size),
        )
    storage.size = 0 if is_empty else (last + 1) * width
    memory = ensure_origin(call, storage)
    memory.kept, memory.is_callers = retained(array), True
    attach(call, tensor, array).is_callers = True
    return cell_of(tensor)


@routine(declines=True)
def new_python_storage(data: PyObject) -> PyStorage:
    made = convert(PyStorage, checked(api.PyType_GenericAlloc(known(core.Storage), 0)))
    made.data, made.is_resizable = retained(data), retained(known(True))
    made.is_written, made.is_conjugate = retained(known(False)), retained(known(False))
    made.counter, made.watchers = retained(known(None)), retained(known(None))
    made.bytes_before = api.PyLong_FromLongLong(0)
    return made


@routine(declines=True)
def _byte_count(data: PyObject) -> int:
    array = convert(PyArray, data)
    if not (is_known(data.class_, np.ndarray) and array.flags & C_CONTIGUOUS):
        raise Decline
    size = array.descriptor.size
    for dim in range(array.rank):
        size *= array.sizes[dim]
    return size


@routine(declines=True)
def _is_writable(storage: PyStorage) -> bool:
    """Whether a write needs nothing of `Storage.prepare_write` before it."""
    return (
        (is_known(storage.class_, core.Storage) or is_known(storage.class_, StorageWithGaps))
        and convert(PyArray, storage.data).flags & WRITEABLE != 0
        and is_known(storage.watchers, None)
        and is_known(storage.is_conjugate, False)
        and not (
            length_of(known(CONJUGATES)) and by_number(known(CONJUGATES), convert(int, storage))
        )
    )


@routine(declines=True)
def _import_storage(call: Call, storage: PyStorage) -> Storage:
    seen = find(call, convert(int, storage))
    if seen:
        return convert(Storage, seen.block)
    # Taking memory may let another thread change it, so that comes first.
    made = borrowed_storage(call, None, 0, False)
    made.size, made.data = _byte_count(storage.data), convert(PyArray, storage.data).data
    origin = attach(call, made, storage)
    origin.kept = retained(storage.data)
    made.is_writable = _is_writable(storage)
    if call.is_importing_outcome and is_known(storage.watchers, None):
        # Python made it for this call, and only a collection can free it, so that comes sooner.
        call.threshold -= made.size
    return made


@routine(declines=True)
def refresh_storage(call: Call, storage: Storage) -> None:
    origin = origin_of(storage)
    python = convert(PyStorage, origin.value)
    if python.data != origin.kept:
        size, data = _byte_count(python.data), convert(PyArray, python.data).data
        if size < storage.size:
            # Its views might not fit. They keep the old memory, and the next import starts anew.
            set_key(call, origin, 0)
            return
        block = call.blocks
        while block:
            view = convert(Tensor, block)
            if block.tag == Tag.TENSOR and view.storage == storage:
                view.data = data + (convert(int, view.data) - convert(int, storage.data))
            block = block.next
        storage.data, storage.size = data, size
        replace(address_of(origin.kept), retained(python.data))
    storage.is_writable = _is_writable(python)


@routine(inline=True, declines=True)
def _plus_product(start: int, first: int, second: int) -> int:
    product, is_too_large = multiply_with_overflow(first, second)
    total, overflows = add_with_overflow(start, product)
    if is_too_large | overflows | (first < 0) | (second < 0):
        raise Decline
    return total


@routine(inline=True)
def _marks_of(marks: PyObject) -> int:
    if is_known(marks, core.UNMARKED):
        return 0
    items = tuple_items(marks)
    return (
        Marked.REQUIRES_GRAD * is_known(items[0], True)
        | Marked.IS_WEIGHT * is_known(items[1], True)
        | Marked.IS_NO_LEAF * is_known(items[2], False)
        | Marked.HAS_GRAD * (not is_known(items[3], None))
    )


@routine(declines=True)
def describe(call: Call, python: PyTensor, existing: Tensor | None) -> Tensor:
    """Fills `existing` or a new descriptor. Declines a view that reaches outside its storage."""
    code = dtypes.FLOAT32.code if is_known(python.dtype, dtypes.FLOAT32) else 0
    while tuple_items(known(DTYPES))[code] != python.dtype:
        code += 1
        if code == len(DTYPES):
            raise Decline
    if is_known(python.known_storage, None):
        made = new_python_storage(python.known_array)
        # Allocating may have let another thread run.
        if is_known(python.known_storage, None):
            replace(address_of(python.known_storage), made)
        else:
            release(made)
    storage = _import_storage(call, convert(PyStorage, python.known_storage))
    lineage = 0 if is_known(python.lineage, None) else foreign(call, python.lineage).word
    if not (is_known(python.sizes.class_, tuple) and is_known(python.strides.class_, tuple)):
        raise Decline
    rank, width, dims = length_of(python.sizes), ELEMENT_SIZES[code], stack(int, 2 * _MOST_RANK)
    if rank > _MOST_RANK or length_of(python.strides) != rank:
        raise Decline
    start = last = _plus_product(0, int_of(python.offset), width)
    is_empty, marks = False, _marks_of(python.marks)
    for dim in range(rank):
        size = dims[dim] = int_of(tuple_items(python.sizes)[dim])
        stride = dims[rank + dim] = int_of(tuple_items(python.strides)[dim])
        last = _plus_product(last, size - 1 if size else 0, _plus_product(0, stride, width))
        is_empty |= not size
    if not is_empty and (
        last > storage.size - width or convert(int, storage.data) & (min(width, 8) - 1)
    ):
        raise Decline
    tensor = existing if existing else new_tensor(call, storage, None, code, rank)
    if rank > tensor.rank:
        origin = origin_of(tensor)
        room = take_unlimited(call, 16 * rank)
        if origin.extra:
            give_back(call, origin.extra, origin.extra_size)
        origin.extra, origin.extra_size, tensor.sizes = room, 16 * rank, convert(Pointer[int], room)
    for dim in range(rank):
        tensor.sizes[dim], tensor.sizes[rank + dim] = dims[dim], dims[rank + dim]
    tensor.storage, tensor.data = storage, convert(Address, storage.data + start)
    tensor.dtype, tensor.rank = code, rank
    tensor.marks, tensor.lineage = marks, convert(Block, lineage)
    return tensor


@routine(declines=True)
def import_tensor(call: Call, python: PyObject) -> Cell:
    seen = find(call, convert(int, python))
    if seen:
        return cell_of(seen.block)
    try:
        tensor = describe(call, convert(PyTensor, python), None)
    except Decline:
        if api.PyErr_Occurred() or call.is_stopping:
            raise Decline  # noqa: B904
        return foreign(call, python)
    attach(call, tensor, python)
    return cell_of(tensor)
