"""Native copies of Python's values that outlast a call, and that all threads read."""

from __future__ import annotations

from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.calls import Call, new_call, shrink_table, unknown_type
from relight.native.cpython.declared import Declared
from relight.native.cpython.importing import import_value
from relight.native.cpython.objects import array_words, checked
from relight.native.routines.language import Decline, Pointer, convert, null, routine, size_of
from relight.native.runtime.c_library import free, memcpy
from relight.native.runtime.collector import free_all, make_lasting
from relight.native.runtime.memory import free_spare
from relight.native.runtime.values import Cell, Tuple


@routine
def _free_heap(heap: Call) -> None:
    free_all(heap)
    shrink_table(heap)
    free_spare(heap)
    api.Py_DecRef(heap.atoms)
    free(heap)


@routine
def _free_capsule(capsule: PyObject) -> None:
    _free_heap(convert(Call, api.PyCapsule_GetPointer(capsule, None)))


@routine(declines=True)
def lasting_copy(value: PyObject, declared: Declared, hash_seed: int) -> PyObject:
    """A capsule that owns the copy. It points to a heap, whose `error` is the copy's cell."""
    heap = new_call()
    heap.hash_seed = hash_seed
    try:
        heap.error = import_value(heap, value, declared, 0)
        make_lasting(heap)
        free_spare(heap)
        return checked(api.PyCapsule_New(heap, None, _free_capsule))
    except Decline:
        _free_heap(heap)
        raise Decline  # noqa: B904


@routine
def copy_constants(owner: PyObject, given: Pointer[PyObject], count: int) -> PyObject:
    """`copy_constants(values, cells)` fills the array `cells`, and gives what owns their blocks."""
    try:
        capsule = lasting_copy(given[0], unknown_type(), 0)
    except Decline:
        return null(PyObject) if api.PyErr_Occurred() else api.PyErr_NoMemory()
    copy = convert(Tuple, convert(Call, api.PyCapsule_GetPointer(capsule, None)).error.word)
    memcpy(array_words(given[1]), copy.items, copy.length * size_of(Cell))
    return capsule
