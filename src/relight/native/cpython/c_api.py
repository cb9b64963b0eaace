"""The functions of CPython's C API that routines call."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from relight.native.routines.language import (
    Address,
    Byte,
    Inline,
    Int32,
    Pointer,
    Struct,
    UInt32,
    external,
)

if TYPE_CHECKING:
    UnsignedLong = int
else:
    UnsignedLong = int if ctypes.sizeof(ctypes.c_ulong) == 8 else UInt32


class PyObject(Struct):
    """A function that fails gives null in place of one, with an exception set."""

    counts: Annotated[Pointer[Byte], Inline(object.__basicsize__ - 8)]
    class_: PyObject


@external
def Py_IncRef(value: PyObject) -> None:
    raise NotImplementedError


@external
def Py_DecRef(value: PyObject | None) -> None:
    raise NotImplementedError


@external
def Py_EnterRecursiveCall(where: Address) -> Int32:
    raise NotImplementedError


@external
def Py_LeaveRecursiveCall() -> None:
    raise NotImplementedError


@external
def PyType_GenericAlloc(class_: PyObject, count: int) -> PyObject:
    raise NotImplementedError


@external
def PyType_IsSubtype(class_: PyObject, base: PyObject) -> Int32:
    raise NotImplementedError


@external
def PyObject_Vectorcall(
    callee: PyObject, args: Pointer[PyObject], count: int, names: Address
) -> PyObject:
    raise NotImplementedError


@external
def PyObject_GetAttr(owner: PyObject, name: PyObject) -> PyObject:
    raise NotImplementedError


@external
def PyObject_SetItem(owner: PyObject, key: PyObject, value: PyObject) -> Int32:
    raise NotImplementedError


@external
def PyObject_DelItem(owner: PyObject, key: PyObject) -> Int32:
    raise NotImplementedError


@external
def PyLong_FromLongLong(value: int) -> PyObject:
    raise NotImplementedError


@external
def PyLong_AsLongLongAndOverflow(value: PyObject, overflow: Pointer[Int32]) -> int:
    raise NotImplementedError


@external
def PyFloat_FromDouble(value: float) -> PyObject:
    raise NotImplementedError


@external
def PyUnicode_AsUTF8AndSize(text: PyObject, size: Pointer[int]) -> Address:
    raise NotImplementedError


@external
def PyUnicode_DecodeUTF8(start: Address, size: int, errors: Address) -> PyObject:
    raise NotImplementedError


@external
def PyBytes_AsString(data: PyObject) -> Address:
    raise NotImplementedError


@external
def PyTuple_New(length: int) -> PyObject:
    raise NotImplementedError


@external
def PyList_New(length: int) -> PyObject:
    raise NotImplementedError


@external
def PyList_Append(items: PyObject, item: PyObject) -> Int32:
    raise NotImplementedError


@external
def PyList_SetItem(items: PyObject, index: int, item: PyObject) -> Int32:
    raise NotImplementedError


@external
def PyList_SetSlice(items: PyObject, start: int, end: int, others: PyObject) -> Int32:
    raise NotImplementedError


@external
def PySequence_List(items: PyObject) -> PyObject:
    raise NotImplementedError


@external
def PyDict_New() -> PyObject:
    raise NotImplementedError


@external
def PyDict_Copy(mapping: PyObject) -> PyObject:
    raise NotImplementedError


@external
def PyDict_GetItem(mapping: PyObject, key: PyObject) -> PyObject:
    raise NotImplementedError


@external
def PyDict_SetItem(mapping: PyObject, key: PyObject, value: PyObject) -> Int32:
    raise NotImplementedError


@external
def PyDict_DelItem(mapping: PyObject, key: PyObject) -> Int32:
    raise NotImplementedError


@external
def PyDict_Next(
    mapping: PyObject, position: Pointer[int], key: Pointer[PyObject], value: Pointer[PyObject]
) -> Int32:
    raise NotImplementedError


@external
def PySet_New(items: PyObject | None) -> PyObject:
    raise NotImplementedError


@external
def PyFrozenSet_New(items: PyObject | None) -> PyObject:
    raise NotImplementedError


@external
def PySet_Clear(items: PyObject) -> Int32:
    raise NotImplementedError


@external
def PyMem_Malloc(size: int) -> Address:
    raise NotImplementedError


@external
def PyObject_Hash(value: PyObject) -> int:
    raise NotImplementedError


@external
def PyHash_GetFuncDef() -> Pointer[Callable[[Address, int], int]]:
    """The function that hashes bytes is the first field of what it gives."""
    raise NotImplementedError


@external
def PyCapsule_New(pointer: Address, name: Address, destructor: Address) -> PyObject:
    raise NotImplementedError


@external
def PyCapsule_GetPointer(capsule: PyObject, name: Address) -> Address:
    raise NotImplementedError


@external
def PyErr_Occurred() -> PyObject:
    raise NotImplementedError


@external
def PyErr_Clear() -> None:
    raise NotImplementedError


@external
def PyErr_ExceptionMatches(class_: PyObject) -> Int32:
    raise NotImplementedError


@external
def PyErr_Fetch(
    class_: Pointer[PyObject], error: Pointer[PyObject], traceback: Pointer[PyObject]
) -> None:
    raise NotImplementedError


@external
def PyErr_NormalizeException(
    class_: Pointer[PyObject], error: Pointer[PyObject], traceback: Pointer[PyObject]
) -> None:
    raise NotImplementedError


@external
def PyErr_Restore(class_: PyObject, error: PyObject, traceback: PyObject) -> None:
    raise NotImplementedError


@external
def PyErr_CheckSignals() -> Int32:
    raise NotImplementedError


@external
def PyException_GetTraceback(error: PyObject) -> PyObject:
    raise NotImplementedError


@external
def PyException_SetTraceback(error: PyObject, traceback: PyObject) -> Int32:
    raise NotImplementedError


@external
def PyContext_CopyCurrent() -> PyObject:
    raise NotImplementedError


@external
def PyContext_Enter(scope: PyObject) -> Int32:
    raise NotImplementedError


@external
def PyContext_Exit(scope: PyObject) -> Int32:
    raise NotImplementedError


@external
def PyContextVar_Get(
    variable: PyObject, default: PyObject | None, value: Pointer[PyObject]
) -> Int32:
    raise NotImplementedError


@external
def PyThreadState_Get() -> Address:
    raise NotImplementedError


@external
def PyThread_get_thread_ident() -> UnsignedLong:
    raise NotImplementedError


@external
def PyEval_SaveThread() -> Address:
    raise NotImplementedError


@external
def PyEval_RestoreThread(thread: Address) -> None:
    raise NotImplementedError


@external
def PyLong_FromUnsignedLongLong(value: int) -> PyObject:
    raise NotImplementedError


@external
def PyGC_Disable() -> Int32:
    raise NotImplementedError


@external
def PyGC_Enable() -> Int32:
    raise NotImplementedError


@external
def PyErr_NoMemory() -> PyObject:
    raise NotImplementedError


@external
def PyGILState_Ensure() -> Int32:
    raise NotImplementedError


@external
def PyGILState_Release(state: Int32) -> None:
    raise NotImplementedError


@external
def PyThread_allocate_lock() -> Address:
    raise NotImplementedError


@external
def PyThread_acquire_lock(lock: Address, waits: Int32) -> Int32:
    raise NotImplementedError


@external
def PyThread_release_lock(lock: Address) -> None:
    raise NotImplementedError


@external
def PyThread_start_new_thread(function: Address, argument: Address) -> UnsignedLong:
    raise NotImplementedError


@external
def PySet_Size(items: PyObject) -> int:
    raise NotImplementedError
