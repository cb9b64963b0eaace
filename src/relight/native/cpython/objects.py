"""How Python's objects lie in memory, and small routines on them. All need the GIL.

A routine of the adapter declines either with a Python exception set, or because memory ran out.
"""

from __future__ import annotations

import sys
from typing import Any

from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.routines.kinds import layout_of
from relight.native.routines.language import (
    Address,
    Byte,
    Decline,
    Int32,
    Pointer,
    Static,
    address_of,
    convert,
    is_below,
    macro,
    null,
    rarely,
    routine,
    stack,
)
from relight.native.runtime.c_library import memcmp
from relight.tensor import core
from relight.values import objects


class PySized(PyObject):
    """A tuple, a list, a dict or bytes."""

    length: int


class PyList(PySized):
    items: Pointer[PyObject]


class PyDict(PySized):
    version: int


_DICTS_HAVE_VERSIONS = sys.version_info < (3, 14)


class PyFloat(PyObject):
    bits: int


class PyDescriptor(PyObject):
    """NumPy's `PyArray_Descr`."""

    scalar_class: PyObject
    kind: Byte
    letter: Byte
    byte_order: Byte
    number: Int32
    flags: int
    size: int


class PyArray(PyObject):
    """NumPy's `PyArrayObject`, which is part of its stable ABI. Its strides are in bytes."""

    data: Address
    rank: Int32
    sizes: Pointer[int]
    strides: Pointer[int]
    base: PyObject
    descriptor: PyDescriptor
    flags: Int32


C_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400


class PyTensor(PyObject):
    dtype: PyObject
    known_array: PyObject
    known_storage: PyObject
    lineage: PyObject
    marks: PyObject
    offset: PyObject
    sizes: PyObject
    strides: PyObject


class PyStorage(PyObject):
    is_written: PyObject
    bytes_before: PyObject
    counter: PyObject
    data: PyObject
    is_conjugate: PyObject
    is_resizable: PyObject
    watchers: PyObject


class PyInstance(PyObject):
    kin: PyObject
    watchers: PyObject
    slots: PyList
    type: PyObject
    volatile: PyObject


def _require_mirror(struct: type, class_: Any) -> None:
    """CPython lays out `__slots__` after the header, in the order of their names."""
    slots = [name.lstrip("_") for name in sorted(class_.__slots__) if name != "__weakref__"]
    assert [*layout_of(struct).fields][2:] == slots, f"{struct} is out of date"


_require_mirror(PyTensor, core.Tensor)
_require_mirror(PyStorage, core.Storage)
_require_mirror(PyInstance, objects.Object)


@macro(lambda function, constant: function.pointer(id(constant)))
def known(constant: Static[object]) -> PyObject:
    """An object that a global keeps alive."""
    raise NotImplementedError


@macro(lambda function, value, constant: value.equals(function.pointer(id(constant))))
def is_known(value: PyObject, constant: Static[object]) -> bool:
    raise NotImplementedError


@routine(inline=True)
def length_of(sized: PyObject) -> int:
    return convert(PySized, sized).length


@routine(inline=True)
def tuple_items(value: PyObject) -> Pointer[PyObject]:
    return convert(Pointer[PyObject], convert(Address, value) + tuple.__basicsize__)


@routine(inline=True)
def list_items(value: PyObject) -> Pointer[PyObject]:
    return convert(PyList, value).items


@routine(inline=True)
def array_words(array: PyObject) -> Pointer[int]:
    return convert(Pointer[int], convert(PyArray, array).data)


# Whether a reference count can be changed in line. A free-threaded build lays it out otherwise.
# The count of an immortal object looks negative, and is left to CPython.
_HAS_PLAIN_COUNTS = object.__basicsize__ == 16 and sys.byteorder == "little"


@routine(inline=True)
def retained(value: PyObject) -> PyObject:
    count = convert(Pointer[Int32], value)
    if _HAS_PLAIN_COUNTS and is_below(count[0], 1 << 30):
        count[0] += 1
    else:
        api.Py_IncRef(value)
    return value


@routine(inline=True)
def release(value: PyObject) -> None:
    """It may be null."""
    count = convert(Pointer[Int32], value)
    if not value:
        return
    if _HAS_PLAIN_COUNTS and count[0] > 1:
        count[0] -= 1
    else:
        api.Py_DecRef(value)


@routine(inline=True, declines=True)
def checked(value: PyObject) -> PyObject:
    if rarely(not value):
        raise Decline
    return value


@routine(inline=True, declines=True)
def check(status: int) -> None:
    if rarely(status < 0):
        raise Decline


@routine(inline=True)
def replace(place: Pointer[PyObject], value: PyObject) -> None:
    """Takes over the reference to `value`. Either may be null."""
    old, place[0] = place[0], value
    release(old)


@routine(inline=True, declines=True)
def int_of(value: PyObject) -> int:
    """Declines, with no exception, all but a plain int of 64 bits."""
    if not is_known(value.class_, int):
        raise Decline
    overflow = stack(Int32, 1)
    found = api.PyLong_AsLongLongAndOverflow(value, overflow)
    if overflow[0]:
        raise Decline
    return found


@routine(inline=True, declines=True)
def boxed(word: int) -> PyObject:
    return checked(api.PyLong_FromLongLong(word))


@routine(declines=True)
def by_number(mapping: PyObject, number: int) -> PyObject:
    """A borrowed item of a dict whose keys are ints, or null."""
    if not length_of(mapping):
        return null(PyObject)
    key = boxed(number)
    found = api.PyDict_GetItem(mapping, key)
    release(key)
    return found


@routine
def have_same_items(first: PyObject, second: PyObject) -> bool:
    """Two lists or two dicts, by the identity of their items."""
    length = length_of(first)
    if length != length_of(second):
        return False
    if is_known(first.class_, list):
        return not memcmp(list_items(first), list_items(second), 8 * length)
    mine = theirs = 0
    key = item = other_key = other = null(PyObject)
    while api.PyDict_Next(first, address_of(mine), address_of(key), address_of(item)):
        api.PyDict_Next(second, address_of(theirs), address_of(other_key), address_of(other))
        if key != other_key or item != other:
            return False
    return True


@routine(inline=True)
def dict_version(mapping: PyObject) -> int:
    """A number that no other contents of any dict have had, or 0 if CPython keeps none."""
    return convert(PyDict, mapping).version if _DICTS_HAVE_VERSIONS else 0


@routine(declines=True)
def call_python(callee: PyObject, first: PyObject | None, second: PyObject | None) -> PyObject:
    """With the arguments that are not null."""
    args = stack(PyObject, 2)
    args[0], args[1] = convert(PyObject, first), convert(PyObject, second)
    return checked(api.PyObject_Vectorcall(callee, args, bool(first) + bool(second), None))


@routine(declines=True)
def call_with_number(callee: PyObject, first: PyObject, number: int, last: PyObject | None) -> int:
    """Calls a function that gives an int, or None, which counts as 0."""
    args = stack(PyObject, 3)
    args[0], args[1], args[2] = first, boxed(number), convert(PyObject, last)
    result = api.PyObject_Vectorcall(callee, args, 2 + bool(last), None)
    release(args[1])
    found = 0 if is_known(checked(result), None) else int_of(result)
    release(result)
    return found


@routine
def take_exception() -> PyObject:
    """Clears the exception that is set, and gives it."""
    class_ = error = traceback = null(PyObject)
    api.PyErr_Fetch(address_of(class_), address_of(error), address_of(traceback))
    api.PyErr_NormalizeException(address_of(class_), address_of(error), address_of(traceback))
    if traceback:
        api.PyException_SetTraceback(error, traceback)
    release(class_)
    release(traceback)
    return error


@routine
def set_exception(error: PyObject) -> None:
    """Takes over the reference."""
    api.PyErr_Restore(retained(error.class_), error, api.PyException_GetTraceback(error))
