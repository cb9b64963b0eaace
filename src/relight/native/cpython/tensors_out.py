"""Makes `Tensor`s and arrays of descriptors. NumPy takes over all but the smallest buffers."""

from __future__ import annotations

import importlib
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.calls import Call, Origin, attach, ensure_origin, find, origin_of
from relight.native.cpython.objects import (
    C_CONTIGUOUS,
    WRITEABLE,
    PyArray,
    PyStorage,
    PyTensor,
    array_words,
    call_python,
    call_with_number,
    check,
    checked,
    is_known,
    known,
    release,
    replace,
    retained,
    tuple_items,
)
from relight.native.cpython.tensors_in import NUMPY_NAME, new_python_storage
from relight.native.routines.language import (
    Address,
    Decline,
    Int32,
    Pointer,
    Struct,
    address_of,
    convert,
    null,
    rarely,
    routine,
    stack,
)
from relight.native.runtime.c_library import free, memcpy
from relight.native.runtime.making import strides_of
from relight.native.runtime.memory import disown
from relight.native.runtime.tensors import DTYPES, ELEMENT_SIZES
from relight.native.runtime.values import Block, Tensor
from relight.tensor import core, dtypes
from relight.tensor.budget import Budget
from relight.tensor.interop import Exchange, share

NUMPY_API = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
# Positions in that table of C functions, which are part of NumPy's stable ABI.
_NEW_FROM_DESCRIPTOR, _SET_BASE = 94, 282
# At the end of a call, copying this much is quicker than handing it over.
_MOST_COPIED = 4096
# The address of that table, and that of NumPy's descriptor for each dtype's code, once known.
_NUMPY_TABLE, _DESCRIPTORS = np.zeros(1, np.int64), np.zeros(len(DTYPES), np.int64)
_ITEM_SHIFTS = np.log2(np.maximum(ELEMENT_SIZES, 1)).astype(np.int8)
_STORAGE_NAME = "storage"


class _NewArray(Struct):
    """`PyArray_NewFromDescr`: class, descriptor, rank, sizes, strides, data, flags, prototype."""

    run: Callable[
        [PyObject, PyObject, Int32, Pointer[int], Address, Address, Int32, Address], PyObject
    ]


class _SetBase(Struct):
    run: Callable[[PyObject, PyObject], Int32]


def _share(array: core.Array, export: Any) -> core.Tensor | None:
    if type(export) is Exchange:
        return export.take(array)
    if tensor := share(array):
        tensor.storage.is_resizable = False
    return tensor


def _count_while_alive(budget: Budget, size: int, array: core.Array) -> None:
    budget.charge(size)
    weakref.finalize(array, budget.charge, -size).atexit = False


@routine(inline=True)
def _numpy_function(position: int) -> Address:
    table = array_words(known(_NUMPY_TABLE))
    if rarely(not table[0]):
        table[0] = convert(int, api.PyCapsule_GetPointer(known(NUMPY_API), None))
    return convert(Pointer[Address], table[0]) + position


@routine(inline=True, declines=True)
def _descriptor(code: int) -> PyObject:
    """Borrowed. It is looked up when first needed, since that of bfloat16 is slow to import."""
    found = convert(Pointer[PyObject], array_words(known(_DESCRIPTORS)))
    if rarely(not found[code]):
        dtype = tuple_items(known(DTYPES))[code]
        found[code] = checked(api.PyObject_GetAttr(dtype, known(NUMPY_NAME)))
    return found[code]


@routine(inline=True)
def _in_items(size: int, code: int) -> int:
    return size >> int(_ITEM_SHIFTS[code])


@routine(declines=True)
def _new_array(
    code: int, rank: int, sizes: Pointer[int], steps: Address, data: Address, flags: int
) -> PyArray:
    make = convert(_NewArray, _numpy_function(_NEW_FROM_DESCRIPTOR))
    descriptor = retained(_descriptor(code))
    made = make.run(known(np.ndarray), descriptor, rank, sizes, steps, data, flags, None)
    return convert(PyArray, checked(made))


@routine(declines=True)
def _set_base(array: PyObject, base: PyObject) -> None:
    """Takes over the reference to `base`, and drops `array` if that is null."""
    if not base or convert(_SetBase, _numpy_function(_SET_BASE)).run(array, base) < 0:
        release(array)
        raise Decline


@routine
def _free_buffer(capsule: PyObject) -> None:
    free(api.PyCapsule_GetPointer(capsule, None))


@routine
def _is_whole(tensor: Tensor) -> bool:
    """Whether it is contiguous, and is all of a storage that is not empty."""
    count = 1
    for dim in range(tensor.rank - 1, -1, -1):
        if not tensor.sizes[dim] or (tensor.sizes[dim] != 1 and strides_of(tensor)[dim] != count):
            return False
        count *= tensor.sizes[dim]
    return bool(count * ELEMENT_SIZES[tensor.dtype] == tensor.storage.size)


@routine(declines=True)
def _memory_of(call: Call, tensor: Tensor) -> PyArray:
    """A borrowed array that starts where the storage does. A new one is shaped to suit `tensor`."""
    storage = tensor.storage
    origin = ensure_origin(call, storage)
    if origin.kept:
        return convert(PyArray, origin.kept)
    code = dtypes.UINT8.code if storage.size & (ELEMENT_SIZES[tensor.dtype] - 1) else tensor.dtype
    count = _in_items(storage.size, code)
    rank, sizes = 1, address_of(count)
    if _is_whole(tensor):
        rank, sizes = tensor.rank, tensor.sizes
    if not storage.buffer or (call.is_ending and storage.size <= _MOST_COPIED):
        array = _new_array(code, rank, sizes, None, None, 0)
        memcpy(array.data, storage.data, storage.size)
        origin.kept = array
        return array
    array = _new_array(code, rank, sizes, None, storage.data, WRITEABLE)
    _set_base(array, api.PyCapsule_New(storage.buffer, None, _free_buffer))
    origin.kept, storage.buffer = array, None
    disown(call, storage.buffer_size)
    call.threshold -= storage.size
    if call.budget:
        call_with_number(known(_count_while_alive), call.budget, storage.buffer_size, array)
    return array


@routine(declines=True)
def _shows(array: PyArray, tensor: Tensor) -> bool:
    """Whether the storage's array is just this tensor."""
    if not (array.flags & C_CONTIGUOUS and array.rank == tensor.rank and _is_whole(tensor)):
        return False
    for dim in range(tensor.rank):
        if array.sizes[dim] != tensor.sizes[dim]:
            return False
    return array.descriptor == _descriptor(tensor.dtype)


@routine(inline=True)
def _is_weight(storage: PyObject, memory: PyArray) -> bool:
    """Also if the storage has moved during this call, and left `memory` to its copies."""
    python = convert(PyStorage, storage)
    return python.data != convert(PyObject, memory) or not is_known(python.watchers, None)


@routine(inline=True)
def _disown_array(origin: Origin) -> None:
    """The `Tensor` that takes its place holds it too."""
    replace(address_of(origin.value), null(PyObject))
    origin.is_callers = False


@routine(declines=True)
def _take_callers(call: Call, viewer: Tensor) -> None:
    """Gives run-time values to the storage of a caller's array, and to that array's descriptor."""
    origin = origin_of(viewer.storage)
    array = convert(PyArray, origin.kept)
    if not call.has_torch_caller and _shows(array, viewer):
        made = new_python_storage(array)
        replace(address_of(made.is_resizable), retained(known(False)))
        origin.is_callers = False
        attach(call, viewer.storage, made)
        release(made)
        return
    tensor = call_python(known(_share), array, call.export)
    storage = checked(api.PyObject_GetAttr(tensor, known(_STORAGE_NAME)))
    origin.is_callers = False
    attach(call, viewer.storage, storage)
    release(storage)
    whole = find(call, convert(int, array))
    if whole:
        _disown_array(whole)
        attach(call, whole.block, tensor)
    replace(address_of(origin.kept), retained(convert(PyStorage, storage).data))
    release(tensor)


@routine(declines=True)
def export_storage(call: Call, viewer: Tensor) -> PyObject:
    """The borrowed `Storage` of a tensor."""
    origin = ensure_origin(call, viewer.storage)
    if origin.is_callers:
        _take_callers(call, viewer)
    elif not origin.value:
        made = new_python_storage(_memory_of(call, viewer))
        attach(call, viewer.storage, made)
        release(made)
    return origin.value


@routine(declines=True)
def export_foreign(call: Call, block: Block) -> PyObject:
    """Borrowed. One that native code made is a new lineage."""
    if not block.origin:
        ensure_origin(call, block)
        made = call_python(known(object), None, None)
        attach(call, block, made)
        release(made)
    return origin_of(block).value


@routine
def _ints(words: Pointer[int], count: int) -> PyObject:
    made = api.PyTuple_New(count)
    for index in range(count if made else 0):
        tuple_items(made)[index] = api.PyLong_FromLongLong(words[index])
        if not tuple_items(made)[index]:
            release(made)
            return null(PyObject)
    return made


@routine(declines=True)
def export_tensor(call: Call, tensor: Tensor) -> PyObject:
    """Borrowed."""
    origin = ensure_origin(call, tensor)
    storage = export_storage(call, tensor)
    if origin.is_callers:
        _disown_array(origin)
    if origin.value:
        return origin.value
    lineage = export_foreign(call, tensor.lineage) if tensor.lineage else known(None)
    memory = convert(PyArray, origin_of(tensor.storage).kept)
    is_shown = _shows(memory, tensor) and not _is_weight(storage, memory)
    array = convert(PyObject, memory) if is_shown else known(None)
    made = convert(PyTensor, checked(api.PyType_GenericAlloc(known(core.Tensor), 0)))
    made.dtype = retained(tuple_items(known(DTYPES))[tensor.dtype])
    made.known_array, made.known_storage = retained(array), retained(storage)
    made.lineage, made.marks = retained(lineage), retained(known(core.UNMARKED))
    distance = convert(int, tensor.data) - convert(int, tensor.storage.data)
    made.offset = api.PyLong_FromLongLong(_in_items(distance, tensor.dtype))
    made.sizes = _ints(tensor.sizes, tensor.rank)
    made.strides = _ints(strides_of(tensor), tensor.rank)
    is_made = bool(made.offset) & bool(made.sizes) & bool(made.strides)
    if is_made:
        attach(call, tensor, made)
    release(made)
    check(is_made - 1)
    return origin.value


@routine(declines=True)
def give_array(call: Call, tensor: Tensor) -> PyObject:
    """As `interop.to_numpy`."""
    if not tensor.storage.origin and _is_whole(tensor):
        return retained(_memory_of(call, tensor))
    origin = ensure_origin(call, tensor)
    if origin.is_callers:
        return retained(origin.value)
    if origin.given:
        return retained(origin.given)
    memory, storage = _memory_of(call, tensor), origin_of(tensor.storage).value
    flags = memory.flags & WRITEABLE
    if storage and _is_weight(storage, memory):
        flags = 0
    elif origin.value and not is_known(convert(PyTensor, origin.value).known_array, None):
        origin.given = retained(convert(PyTensor, origin.value).known_array)
    elif not origin_of(tensor.storage).is_callers and _shows(memory, tensor):
        origin.given = retained(memory)
    if not origin.given:
        steps = stack(int, tensor.rank)
        for dim in range(tensor.rank):
            steps[dim] = strides_of(tensor)[dim] * ELEMENT_SIZES[tensor.dtype]
        data = memory.data + (convert(int, tensor.data) - convert(int, tensor.storage.data))
        view = _new_array(tensor.dtype, tensor.rank, tensor.sizes, steps, data, flags)
        _set_base(view, retained(memory))
        origin.given = view
    return retained(origin.given)
