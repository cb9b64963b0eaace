"""An allocator for NumPy that counts one call's arrays, and refuses those that do not fit.

NumPy keeps its allocator in a context variable, and each array remembers the one that made it. So
this allocator sees every array of the call, NumPy's own temporaries too, and none of another
thread's. It is native code because NumPy frees arrays while exceptions are in flight, when no
Python can run.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import importlib

from relight.native.cpython.from_python import never_freed, python_api
from relight.native.llvm import jit
from relight.native.llvm.builder import I8, I64, PTR, VOID, Function, Val
from relight.tensor.array_counter import LEAST_REFUSED

# Each allocation starts with a header that holds its size. 16 bytes keep the data aligned.
_PREFIX = 16
# Where NumPy's table of C functions has `PyDataMem_SetHandler`, which is part of its stable ABI.
_SET_HANDLER = 304
_CAPSULE_NAME = never_freed(b"mem_handler")


class _Word(enum.IntEnum):
    USED = 0
    MOST = 1
    HAS_REFUSED = 2


class _Handler(ctypes.Structure):
    """NumPy's `PyDataMem_Handler`, and then the words that its context points to."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", ctypes.c_void_p),
        ("functions", ctypes.c_void_p * 4),
        ("words", ctypes.c_int64 * len(_Word)),
    )


def _count(words: Val, change: Val) -> Val:
    """Adds `change` to the bytes in use, and gives the new total."""
    place = words.at(I64, _Word.USED)
    return words.function.emit(I64, f"atomicrmw add {place}, {change} monotonic") + change


def _finish_taking(words: Val, size: Val, more: Val, callee: str, *leading: Val) -> Function:
    """Counts `more` bytes, and allocates `size` with `callee`. Past the limit it returns null."""
    function = words.function
    with function.when(
        (_count(words, more) > words.at(I64, _Word.MOST).load(I64)) & (more > LEAST_REFUSED)
        | size.compare("ugt", 1 << 62)
    ):
        words.at(I64, _Word.HAS_REFUSED).store(size.like(1))
        _count(words, -more)
        function.return_(function.null)
    block = function.call(PTR, callee, *leading, size + _PREFIX)
    with function.when(block.is_null()):
        _count(words, -more)
        function.return_(block)
    block.store(size)
    function.return_(block.at(I8, _PREFIX))
    return function


def _malloc() -> Function:
    words, size = Function("take", PTR, [PTR, I64]).parameters
    return _finish_taking(words, size, size, "PyMem_RawMalloc")


def _calloc() -> Function:
    words, count, width = Function("take_zeros", PTR, [PTR, I64, I64]).parameters
    size = count * width
    return _finish_taking(words, size, size, "PyMem_RawCalloc", size.like(1))


def _realloc() -> Function:
    function = Function("resize", PTR, [PTR, PTR, I64])
    words, data, size = function.parameters
    with function.when(data.is_null()):
        function.return_(function.call(PTR, "take", words, size))
    block = data.at(I8, -_PREFIX)
    return _finish_taking(words, size, size - block.load(I64), "PyMem_RawRealloc", block)


def _free() -> Function:
    function = Function("give_back", VOID, [PTR, PTR, I64])
    words, data, _ = function.parameters
    with function.when(data.differs(function.null)):
        block = data.at(I8, -_PREFIX)
        _count(words, -block.load(I64))
        function.call(VOID, "PyMem_RawFree", block)
    function.return_()
    return function


def _release() -> Function:
    """The capsule's destructor. It frees the `_Handler` when no array or context uses it."""
    function = Function("release", VOID, [PTR])
    handler = function.call(PTR, "PyCapsule_GetContext", *function.parameters)
    function.call(VOID, "Py_DecRef", handler)
    function.return_()
    return function


class _Api:
    def __init__(self) -> None:
        functions = [_malloc(), _calloc(), _realloc(), _free(), _release()]
        *self.functions, self.release = jit.Code(functions).load()
        python, pointer, text = ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p
        self.new_capsule = python_api("PyCapsule_New", python, pointer, text, pointer)
        self.set_context = python_api("PyCapsule_SetContext", ctypes.c_int, python, python)
        unwrap = python_api("PyCapsule_GetPointer", ctypes.POINTER(pointer), python, text)
        table = unwrap(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
        self.set_handler = ctypes.PYFUNCTYPE(python, python)(table[_SET_HANDLER])


prepare = functools.cache(_Api)


class CountingAllocator:
    """Making one installs it as NumPy's allocator in the current context, with `most` bytes."""

    def __init__(self, most: int) -> None:
        api = prepare()
        handler = _Handler(b"relight", 1)
        self._words = handler.words
        handler.context, handler.functions[:] = ctypes.addressof(self._words), api.functions
        self.allow(most)
        capsule = api.new_capsule(ctypes.addressof(handler), _CAPSULE_NAME, api.release)
        api.set_context(capsule, never_freed(handler))  # `_release` frees it.
        api.set_handler(capsule)

    def allow(self, most: int) -> None:
        self._words[_Word.MOST] = most

    def room(self) -> int:
        return int(self._words[_Word.MOST] - self._words[_Word.USED])

    @property
    def has_refused(self) -> bool:
        return bool(self._words[_Word.HAS_REFUSED])
