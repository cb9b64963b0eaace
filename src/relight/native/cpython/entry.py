"""One call from Python: lock, import the arguments, run a variant, write back, export the result.

These routines are CPython built-in functions, which is much cheaper than `ctypes`.
"""

from __future__ import annotations

import numpy as np

from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.calls import (
    NANOSECONDS_WITH_GIL,
    NO_LIMIT,
    Call,
    PythonSite,
    begin_visit,
    free_heap,
    hold_gil,
    new_call,
    unknown_type,
)
from relight.native.cpython.declared import part_of
from relight.native.cpython.exporting import export_value, give
from relight.native.cpython.failures import charge, fail, raise_error
from relight.native.cpython.importing import import_value
from relight.native.cpython.objects import (
    array_words,
    call_python,
    check,
    checked,
    is_known,
    known,
    length_of,
    release,
    replace,
    retained,
    set_exception,
    take_exception,
    tuple_items,
)
from relight.native.cpython.services import supply
from relight.native.cpython.syncing import write_back_from
from relight.native.entry_protocol import MISS
from relight.native.llvm.builder import Function
from relight.native.routines.language import (
    Address,
    Decline,
    Pointer,
    Struct,
    address_of,
    convert,
    macro,
    null,
    rarely,
    routine,
    stack,
)
from relight.native.runtime.c_library import free
from relight.native.runtime.collector import LEAST_THRESHOLD
from relight.native.runtime.context import Setting, Status, Variant
from relight.native.runtime.hashing import SEED
from relight.native.runtime.memory import free_spare
from relight.native.runtime.sites import (
    MOST_NESTED_CALLS,
    MOST_STACK_BYTES,
    is_stack_full,
    stack_address,
    try_variants,
)
from relight.native.runtime.values import Cell, Tag
from relight.tensor.budget import BUDGET
from relight.tensor.interop import Exchange

_MOST_IDLE = 8


class Calls(Struct):
    """The GIL guards it."""

    running: Call | None
    idle: Call | None
    idle_count: int
    hash_seed: int


CALLS = np.array([0, 0, 0, SEED], np.int64)


@routine(inline=True)
def all_calls() -> Calls:
    return convert(Calls, array_words(known(CALLS)))


@routine(inline=True)
def _innermost(thread: Address) -> Call | None:
    call = all_calls().running
    while call and call.thread != thread:
        call = call.following
    return call


@routine
def innermost_call(owner: PyObject, given: Pointer[PyObject], count: int) -> PyObject:
    """The address of this thread's, or 0."""
    return api.PyLong_FromLongLong(convert(int, _innermost(api.PyThreadState_Get())))


@routine(inline=True, declines=True)
def _begin(site: PythonSite, export: PyObject) -> Call:
    calls = all_calls()
    call = calls.idle
    if call:
        calls.idle, calls.idle_count = call.following, calls.idle_count - 1
    else:
        call = new_call()
        call.hash_seed, call.threshold = calls.hash_seed, LEAST_THRESHOLD
        supply(call)
    call.thread, call.site = api.PyThreadState_Get(), site
    outer = call.outer = _innermost(call.thread)
    call.depth_left = outer.depth_left - 1 if outer else MOST_NESTED_CALLS
    call.stack_floor = outer.stack_floor if outer else stack_address() - MOST_STACK_BYTES
    call.following, calls.running = calls.running, call
    call.export = null(PyObject) if is_known(export, None) else export
    call.has_torch_caller = is_known(export.class_, Exchange)
    call.fuel, call.frame, call.error = NANOSECONDS_WITH_GIL, None, Cell(Tag.NONE, 0)
    call.is_ending = call.is_stopping = False
    for which in range(len(Setting)):
        call.settings[which] = -1
    api.PyContextVar_Get(known(BUDGET), None, address_of(call.budget))
    if is_known(call.budget, None):
        replace(address_of(call.budget), null(PyObject))
    call.allowed = 0 if call.budget else NO_LIMIT
    return call


@routine
def _end(call: Call) -> None:
    """No exception may be set. It leaves one only if a signal's handler raises."""
    free_heap(call)
    replace(address_of(call.generator_loan), null(PyObject))
    if rarely(bool(call.scope)):
        api.PyContext_Exit(call.scope)
        replace(address_of(call.scope), null(PyObject))
    if rarely(bool(call.budget)):
        try:
            if call.charged:
                charge(call, 0)
        except Decline:
            pass
        replace(address_of(call.budget), null(PyObject))
    calls, retired = all_calls(), call.retired
    place = address_of(calls.running)
    while place[0] != call:
        place = address_of(convert(Call, place[0]).following)
    place[0], call.retired = call.following, null(PyObject)
    if calls.idle_count < _MOST_IDLE:
        call.following, calls.idle, calls.idle_count = calls.idle, call, calls.idle_count + 1
    else:
        free_spare(call)
        free(call)
    release(retired)


@routine(inline=True, declines=True)
def _import_arguments(call: Call, args: PyObject, cells: Pointer[Cell]) -> None:
    site, first = call.site, 0
    call.is_importing_callers = False
    if site.receiver and not site.reads_receiver:
        cells[0], first = Cell(Tag.NONE, 0), 1
    elif site.receiver:
        receiver, first = call_python(site.receiver, None, None), 1
        try:
            cells[0] = import_value(call, receiver, unknown_type(), 0)
        except Decline:
            cells[0] = Cell(Tag.NONE, 0)
        release(receiver)
        check(cells[0].tag - 1)
    call.is_importing_callers = bool(call.export)
    declared = site.parameters
    for index in range(first, site.arity):
        part = part_of(declared, index)
        cells[index] = import_value(call, tuple_items(args)[index - first], part, 0)
    call.is_importing_callers = False


@routine(declines=True)
def _result(call: Call, cell: Cell) -> PyObject:
    if call.export and call.site.has_ordinary_result:
        try:
            return give(call, cell, 0)
        except Decline:
            if api.PyErr_Occurred():
                raise Decline  # noqa: B904
    begin_visit(call)
    value = export_value(call, cell)
    try:
        write_back_from(call, call.first if call.export else call.first_reached)
        if call.export:
            replace(address_of(value), call_python(call.export, value, None))
    except Decline:
        replace(address_of(value), null(PyObject))
    return checked(value)


@routine(inline=True)
def _run(call: Call, args: PyObject, cells: Pointer[Cell], generation: int) -> PyObject:
    site, result = call.site, Cell(Tag.NONE, 0)
    try:
        if call.depth_left < 0 or is_stack_full(call):
            raise Decline
        _import_arguments(call, args, cells)
        # A variant that was added meanwhile may need other locks, or more of the arguments.
        if site.generation != generation:
            raise Decline
        status = try_variants(call, site, cells, address_of(result))
    except Decline:
        status = fail(call) if api.PyErr_Occurred() else Status.MISS
    hold_gil(call)
    if status == Status.MISS and not call.is_stopping:
        return retained(known(MISS))
    if status == Status.RAISED:
        call.on_unwind(call, site)
    call.is_ending = True
    try:
        write_back_from(call, call.first)
        if status == Status.DONE and not call.is_stopping:
            return _result(call, result)
    except Decline:
        fail(call)
    raise_error(call)
    return null(PyObject)


@routine(declines=True)
def _acquire_lock(lock: Pointer[PyObject], thread: PyObject, may_write: PyObject) -> None:
    check(api.PyDict_SetItem(lock[0], thread, may_write))
    if length_of(lock[0]) > 1:
        release(call_python(lock[1], thread, None))


@routine
def _release_lock(lock: Pointer[PyObject], thread: PyObject) -> None:
    """Keeps an exception that is set, unless a signal's handler raises another."""
    error = take_exception() if api.PyErr_Occurred() else null(PyObject)
    api.PyDict_DelItem(lock[0], thread)
    if length_of(lock[0]):
        release(api.PyObject_Vectorcall(lock[2], null(Pointer[PyObject]), 0, None))
    if error and not api.PyErr_Occurred():
        set_exception(error)
    else:
        release(error)


@routine
def _call(site: PythonSite, given: Pointer[PyObject], generation: int) -> PyObject:
    try:
        call = _begin(site, given[1])
    except Decline:
        return retained(known(MISS))
    result = _run(call, given[0], stack(Cell, site.arity), generation)
    error = null(PyObject) if result else take_exception()
    _end(call)
    if rarely(bool(api.PyErr_Occurred())):
        release(error)
        replace(address_of(result), null(PyObject))
    elif error:
        set_exception(error)
    return result


@routine
def _call_locked(
    site: PythonSite,
    locks: PyObject,
    index: int,
    given: Pointer[PyObject],
    thread: PyObject,
    generation: int,
) -> PyObject:
    """As `StateLock.around`, for the locks from `index` on."""
    if index == length_of(locks):
        return _call(site, given, generation)
    lock, result = tuple_items(tuple_items(locks)[index]), null(PyObject)
    if length_of(lock[0]) and api.PyDict_GetItem(lock[0], thread):
        return _call_locked(site, locks, index + 1, given, thread, generation)
    try:
        _acquire_lock(lock, thread, site.may_write)
        result = _call_locked(site, locks, index + 1, given, thread, generation)
    except Decline:
        pass
    _release_lock(lock, thread)
    if api.PyErr_Occurred():
        replace(address_of(result), null(PyObject))
    return result


@routine
def enter(owner: PyObject, given: Pointer[PyObject], count: int) -> PyObject:
    """`entry(args, export)`. `owner` is a tuple that starts with the array of the site's words."""
    site = convert(PythonSite, array_words(tuple_items(owner)[0]))
    if count != 2 or not is_known(given[0].class_, tuple) or not site.variants[0]:
        return retained(known(MISS))
    if length_of(given[0]) + bool(site.receiver) != site.arity:
        return retained(known(MISS))
    if not site.locks:
        return _call(site, given, site.generation)
    thread = api.PyLong_FromUnsignedLongLong(api.PyThread_get_thread_ident())
    if not thread:
        return thread
    locks = retained(site.locks)
    result = _call_locked(site, locks, 0, given, thread, site.generation)
    release(locks)
    release(thread)
    return result


def _emit_fence(function: Function) -> None:
    function.line("fence seq_cst")


@macro(_emit_fence)
def _fence() -> None:
    raise NotImplementedError


@routine
def publish(owner: PyObject, given: Pointer[PyObject], count: int) -> PyObject:
    """`publish(words, variants)` gives a site other variants, which calls may read at any time.

    It lists the Python site of each running call, and a list that the call keeps until it ends.
    """
    site = convert(PythonSite, array_words(given[0]))
    site.generation += 1
    _fence()
    site.variants = convert(Pointer[Variant | None], array_words(given[1]))
    _fence()
    # A collection could let other threads run, and so change the list of calls.
    collects = api.PyGC_Disable()
    found, call = api.PyList_New(0), all_calls().running
    try:
        while call and checked(found):
            if not call.retired:
                call.retired = checked(api.PyList_New(0))
            check(api.PyList_Append(found, convert(PyObject, call.site.handle)))
            check(api.PyList_Append(found, call.retired))
            call = call.following
    except Decline:
        replace(address_of(found), null(PyObject))
    if collects:
        api.PyGC_Enable()
    return found
