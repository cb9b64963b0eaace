"""The one native function that Python calls: it checks the arrays, then runs a plan's steps.

A plan is data, a table of words, so a new plan needs no LLVM unless it needs a new kernel. The
driver is a CPython built-in function whose `self` is that table, and it reads the fields of
NumPy arrays directly; both are much cheaper than `ctypes`.
"""

from __future__ import annotations

import ctypes
import enum
import functools
from collections.abc import Callable

import numpy as np

from relight.native.kernels import threads
from relight.native.kernels.abi import ABSOLUTE_BASE, ARENA_BASE, FIRST_ARRAY_BASE
from relight.native.kernels.polling import Pacer
from relight.native.llvm import jit
from relight.native.llvm.builder import I8, I32, I64, PTR, VOID, Function, Val, Variable
from relight.native.llvm.linker import never_freed
from relight.tensor.core import Array

ALIGNMENT = 64
# Room for an arena's first word, which says whether a call is using it, and to align its buffers.
ARENA_MARGIN = ALIGNMENT + 8
ALIGNED_FLAG, WRITEABLE_FLAG = 0x100, 0x400


class Status(enum.IntEnum):
    DONE = 0
    # An array is not as recorded, or overlaps one that is written.
    MISMATCH = 1
    # A step's check failed. What the plan had written outside itself has been restored.
    FAILED = 2


class Header(enum.IntEnum):
    """The table's first words. A record for each input follows, and then one for each step."""

    INPUTS = 0
    STEPS = 1
    ARENA = 2
    ARENA_BYTES = 3
    RUNS = 4
    SIZE = 5


class InputWord(enum.IntEnum):
    """The words of an input's record, which say what array the plan expects."""

    DTYPE = 0
    RANK = 1
    FLAGS = 2
    BYTES = 3
    # The position in the table of the input's (size, byte stride) pairs.
    DIMS = 4
    SIZE = 5


class StepWord(enum.IntEnum):
    """The words of a step's record."""

    KERNEL = 0
    # The position in the table of the kernel's arguments.
    WORDS = 1
    UNITS = 2
    MOST_CHUNKS = 3
    NANOSECONDS = 4
    # How many stores to undo if the step fails. The records of the undoing steps come last.
    STORES = 5
    SIZE = 6


class ArrayField(enum.IntEnum):
    """Words after the object header in `PyArrayObject`, which is part of NumPy's stable ABI."""

    TYPE = -1
    DATA = 0
    RANK = 1
    SIZES = 2
    STRIDES = 3
    DTYPE = 5
    FLAGS = 6


def array_field(array: Val, field: ArrayField) -> Val:
    return array.at(I8, object.__basicsize__ + 8 * field)


def _dtype_letters(dtype: Val) -> Val:
    """The characters for a dtype's kind, type and byte order.

    Dtypes are compared by these and not by address, since an unpickled array has its own dtype.
    """
    return dtype.at(I8, object.__basicsize__ + 8).load(I32) & 0xFFFFFF


def _word(table: Val, position: Val | int) -> Val:
    return table.at(I64, position).load(I64)


def step_time(records: Val, number: Val) -> Val:
    return _word(records.at(I64, number * StepWord.SIZE), StepWord.NANOSECONDS)


def call_step(run_step: str | Val, table: Val, records: Val, number: Val, bases: Val) -> Val:
    """Runs step `number` of `records`, and gives its kernel's status."""
    step = records.at(I64, number * StepWord.SIZE)
    return table.function.call(
        I32,
        run_step,
        step.at(I64, StepWord.KERNEL).load(PTR),
        table.at(I64, _word(step, StepWord.WORDS)),
        bases,
        _word(step, StepWord.UNITS),
        _word(step, StepWord.MOST_CHUNKS),
    )


class _Generator:
    def __init__(self) -> None:
        self.function = function = Function("driver", PTR, [PTR, PTR, I64])
        owner, self._arrays, self._count = function.parameters
        self._table = array_field(owner, ArrayField.DATA).load(PTR)
        self._inputs = _word(self._table, Header.INPUTS)
        self._bases = function.emit(PTR, f"alloca i64, {self._count + FIRST_ARRAY_BASE}")
        with function.loop(0, self._inputs) as number:
            self._check_input(number)
        self._bases.at(I64, ABSOLUTE_BASE).store(self._count.like(0))
        with function.loop(0, self._count) as number:
            data = array_field(self._array(number), ArrayField.DATA).load(I64)
            self._bases.at(I64, number + FIRST_ARRAY_BASE).store(data)
        self._check_overlaps()
        self._run()

    def _array(self, number: Val) -> Val:
        return self._arrays.at(PTR, number).load(PTR)

    def _record(self, number: Val) -> Val:
        return self._table.at(I64, number * InputWord.SIZE + Header.SIZE)

    def _finish(self, status: Val) -> None:
        self.function.return_(self.function.call(PTR, "PyLong_FromSsize_t", status))

    def _mismatch_if(self, condition: Val) -> None:
        with self.function.when(condition):
            self._finish(self._count.like(Status.MISMATCH))

    def _check_input(self, number: Val) -> None:
        array, record = self._array(number), self._record(number)
        ndarray = self.function.pointer(id(np.ndarray))
        self._mismatch_if(array_field(array, ArrayField.TYPE).load(PTR).differs(ndarray))
        rank, flags = (
            array_field(array, field).load(I32).cast("zext", "i64")
            for field in (ArrayField.RANK, ArrayField.FLAGS)
        )
        required = _word(record, InputWord.FLAGS)
        given, wanted = array_field(array, ArrayField.DTYPE), record.at(I64, InputWord.DTYPE)
        self._mismatch_if(
            _dtype_letters(given.load(PTR)).differs(_dtype_letters(wanted.load(PTR)))
            | rank.differs(_word(record, InputWord.RANK))
            | (flags & required).differs(required)
        )
        sizes, strides = (
            array_field(array, f).load(PTR) for f in (ArrayField.SIZES, ArrayField.STRIDES)
        )
        dims = self._table.at(I64, _word(record, InputWord.DIMS))
        is_filled = _word(record, InputWord.BYTES) > 0
        with self.function.loop(0, rank) as dim:
            size = _word(sizes, dim)
            has_other_stride = _word(strides, dim).differs(_word(dims, dim * 2 + 1))
            self._mismatch_if(
                size.differs(_word(dims, dim * 2)) | (has_other_stride & (size > 1) & is_filled)
            )

    def _check_overlaps(self) -> None:
        function = self.function

        def byte_range(number: Val) -> tuple[Val, Val]:
            start = _word(self._bases, number + FIRST_ARRAY_BASE)
            return start, start + _word(self._record(number), InputWord.BYTES)

        with function.loop(0, self._inputs) as written:
            is_written = (_word(self._record(written), InputWord.FLAGS) & WRITEABLE_FLAG) > 0
            with function.when(is_written), function.loop(0, self._inputs) as other:
                (start, end), (other_start, other_end) = byte_range(written), byte_range(other)
                overlaps = start.intrinsic("smax", other_start) < end.intrinsic("smin", other_end)
                self._mismatch_if(written.differs(other) & overlaps)

    def _run(self) -> None:
        function, table = self.function, self._table
        taken = table.at(I64, Header.ARENA).load(PTR)
        is_shared = function.emit(I64, f"atomicrmw xchg {taken}, i64 1 acquire") > 0
        arena = function.variable(_word(table, Header.ARENA))
        # A concurrent call gets an arena of its own.
        with function.when(is_shared):
            size = _word(table, Header.ARENA_BYTES) + ARENA_MARGIN
            arena.set(function.call(PTR, "PyMem_RawMalloc", size).cast("ptrtoint", "i64"))
            self._mismatch_if(arena.get().equals(0))
        self._bases.at(I64, ARENA_BASE).store((arena.get() + ARENA_MARGIN) & -ALIGNMENT)
        thread = function.call(PTR, "PyEval_SaveThread")
        has_failed = self._steps()
        function.call(VOID, "PyEval_RestoreThread", thread)
        with function.when(is_shared):
            function.call(VOID, "PyMem_RawFree", arena.get().cast("inttoptr", "ptr"))
        with function.when(~is_shared):
            function.line(f"store atomic i64 0, {taken} release, align 8")
        with function.when(has_failed.get()):
            # An exception is set if Python code raised during a step or a poll, as on Ctrl-C.
            with function.when(function.call(PTR, "PyErr_Occurred").cast("ptrtoint", "i64") > 0):
                function.return_(function.null)
            self._finish(self._count.like(Status.FAILED))
        table.at(I64, Header.RUNS).store(_word(table, Header.RUNS) + 1)
        self._finish(self._count.like(Status.DONE))

    def _steps(self) -> Variable:
        function, table = self.function, self._table
        first, count = self._record(self._inputs), _word(table, Header.STEPS)
        has_failed, done = function.variable(count < 0), function.variable(count.like(0))
        pacer = Pacer(function)
        with function.while_(lambda: (done.get() < count) & ~has_failed.get()):
            status = call_step("run_step", table, first, done.get(), self._bases)
            has_failed.set(status.differs(0))
            with function.when(has_failed.get(), is_rare=True):
                stores = _word(first.at(I64, done.get() * StepWord.SIZE), StepWord.STORES)
                with function.loop(0, stores) as undone:
                    call_step("run_step", table, first, count + stores - undone - 1, self._bases)
            with function.when(~has_failed.get() & (done.get() + 1 < count)):
                pacer.spend(step_time(first, done.get()), has_failed.set)
            done.set(done.get() + 1)
        return has_failed


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_METH_FASTCALL = 0x80


@functools.cache
def code() -> jit.Code:
    return jit.Code([_Generator().function, *threads.pool_functions()])


@functools.cache
def _compiled() -> tuple[_MethodDefinition, int]:
    driver, worker, *_ = code().load()
    return never_freed(_MethodDefinition(b"run_plan", driver, _METH_FASTCALL, None)), worker


def run_step_address() -> int:
    return code().load()[-1]


def new_arena(size: int) -> Array:
    arena = np.empty(size, np.uint8)
    arena[:8] = 0
    return arena


def bind(table: Array, has_large_steps: bool) -> Callable[..., int]:
    """A function from the plan's input arrays, then its output arrays, to a `Status`."""
    definition, worker = _compiled()
    if has_large_steps:
        threads.POOL.activate(worker)
    python, pointer = ctypes.py_object, ctypes.c_void_p
    new_function = jit.python_api("PyCFunction_NewEx", python, pointer, python, pointer)
    function: Callable[..., int] = new_function(ctypes.addressof(definition), table, None)
    return function
