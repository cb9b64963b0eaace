"""How a call fails: Python's exceptions as the runtime's errors, signals, and limits."""

from __future__ import annotations

from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.calls import (
    NO_LIMIT,
    Call,
    foreign,
    origin_of,
)
from relight.native.cpython.objects import (
    call_python,
    call_with_number,
    check,
    known,
    release,
    retained,
    set_exception,
    take_exception,
)
from relight.native.routines.language import (
    Decline,
    Pointer,
    convert,
    null,
    routine,
)
from relight.native.runtime.context import Status
from relight.native.runtime.values import Block, Cell, Tag
from relight.tensor import budget


def _raise_no_memory() -> None:
    limits = budget.current_budget()
    raise limits.out_of_memory() if limits and limits.memory else MemoryError


def _room(limits: budget.Budget, change: int) -> int:
    limits.charge(change)
    return min(limits.room(), NO_LIMIT // 2)


def _check_time(limits: budget.Budget) -> None:
    limits.spend(0)


@routine
def fail(call: Call) -> int:
    """Comes after a routine has declined. Makes the reason the context's error."""
    if call.is_stopping and not api.PyErr_Occurred():
        call.is_stopping = False
        return Status.RAISED
    if not api.PyErr_Occurred():
        api.PyObject_Vectorcall(known(_raise_no_memory), null(Pointer[PyObject]), 0, None)
    error = take_exception()
    try:
        call.error = foreign(call, error)
    except Decline:
        call.error = Cell(Tag.NONE, 0)
    release(error)
    return Status.RAISED


@routine
def stop(call: Call) -> None:
    """For a service that cannot say that it has failed. The next poll or call does."""
    fail(call)
    call.is_stopping, call.fuel = True, -1


@routine
def raise_error(call: Call) -> None:
    if call.error.tag == Tag.FOREIGN:
        set_exception(retained(origin_of(convert(Block, call.error.word)).value))
    else:
        api.PyObject_Vectorcall(known(_raise_no_memory), null(Pointer[PyObject]), 0, None)


@routine(declines=True)
def charge(call: Call, size: int) -> int:
    """Tells the budget that the heap holds this much, and gives the bytes that are left."""
    change, call.charged = size - call.charged, size
    return call_with_number(known(_room), call.budget, change, None)


@routine(declines=True)
def check_interruptions(call: Call) -> None:
    if call.is_stopping:
        raise Decline
    check(api.PyErr_CheckSignals())
    if call.budget:
        release(call_python(known(_check_time), call.budget, None))
