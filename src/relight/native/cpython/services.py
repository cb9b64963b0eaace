"""What the runtime can ask of Python. Each service takes the GIL, and `poll` releases it."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from relight.errors import Frame
from relight.errors.signals import GENERATED_FILE
from relight.interpreter.engine import silence_float_warnings
from relight.interpreter.writer import PLACES
from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.calls import (
    NANOSECONDS_WITH_GIL,
    NO_LIMIT,
    Call,
    PythonSite,
    PythonVariant,
    begin_visit,
    fetched_slots,
    foreign,
    hold_gil,
    origin_of,
    reach,
    unknown_type,
    unwatched_slots,
)
from relight.native.cpython.declared import SLOT_TYPES, Declared, declare_slots, part_of
from relight.native.cpython.exporting import export_value
from relight.native.cpython.importing import import_value
from relight.native.cpython.lasting import COPIES, copies_in, import_kept, is_large, own_items
from relight.native.cpython.objects import (
    PyArray,
    PyInstance,
    array_words,
    boxed,
    by_number,
    call_python,
    call_with_number,
    check,
    checked,
    is_known,
    known,
    replace,
    retained,
    set_exception,
    take_exception,
    tuple_items,
)
from relight.native.cpython.syncing import (
    reach_cell,
    refresh_from,
    write_back_from,
    write_back_reached,
)
from relight.native.kernels import threads
from relight.native.llvm import jit
from relight.native.routines.language import (
    Address,
    Decline,
    Int32,
    Pointer,
    Struct,
    convert,
    null,
    routine,
)
from relight.native.runtime.context import Context, Setting, Site, Status, Variant
from relight.native.runtime.values import Block, Cell, List, Mark, Object, Tag
from relight.native.state_lock import HELD
from relight.tensor import budget, core
from relight.tensor.dtypes import default_float
from relight.tensor.interop import Exchange
from relight.tensor.primitive import GRAD_MODE, HAS_TORCH_CALLER, is_inference_mode
from relight.tensor.primitives.randomness import current_generator

# How long Ctrl-C may have to wait. A poll takes the GIL, which can take 5 ms.
NANOSECONDS_BETWEEN_POLLS = 100_000_000


def _begin_program(export: Any, site: Any) -> None:
    """Sets up a caller's call as `as_program` and the model would have, once it needs Python."""
    silence_float_warnings()
    HELD.set(HELD.get() + site.locks)
    if type(export) is Exchange:
        HAS_TORCH_CALLER.set(True)
    if prepare := getattr(export, "prepare", None):
        prepare()


def _raise_no_memory() -> None:
    limits = budget.current_budget()
    raise limits.out_of_memory() if limits and limits.memory else MemoryError


def _room(limits: budget.Budget, change: int) -> int:
    limits.charge(change)
    return min(limits.room(), NO_LIMIT // 2)


def _check_time(limits: budget.Budget) -> None:
    limits.spend(0)


def _setting(_: None, which: int) -> int:
    if which == Setting.DEFAULT_DTYPE:
        return default_float().code
    if which == Setting.GRAD_MODE:
        return int(GRAD_MODE.get())
    return int(is_inference_mode() if which == Setting.INFERENCE_MODE else HAS_TORCH_CALLER.get())


def _generator_loan() -> tuple[Any, ...]:
    generator = current_generator()
    return generator.lock.acquire, generator.lock.release, generator.state


class _Place(NamedTuple):
    """Stands where generated code keeps the node of a line."""

    stack: Sequence[Frame]

    def frames(self, function_name: str) -> list[Frame]:
        return [*self.stack]


_EMPTY_GENERATOR = compile("(_ for _ in ())", GENERATED_FILE, "eval")


def _add_frames(site: Any, error: BaseException) -> None:
    """They go in the traceback, in order with those of the Python engine.

    A generator's frame has no caller, which it would keep alive.
    """
    frame = eval(_EMPTY_GENERATOR, {PLACES: {1: (_Place(site.frames), "")}}).gi_frame
    error.__traceback__ = types.TracebackType(error.__traceback__, frame, 0, 1)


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
    api.Py_DecRef(error)
    return Status.RAISED


@routine
def _stop(call: Call) -> None:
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


@routine
def _room_service(context: Context) -> int:
    call = convert(Call, context)
    if not call.budget:
        return NO_LIMIT
    hold_gil(call)
    try:
        return call.used + charge(call, call.used)
    except Decline:
        _stop(call)
        return 0


@routine(declines=True)
def _check_interruptions(call: Call) -> None:
    if call.is_stopping:
        raise Decline
    check(api.PyErr_CheckSignals())
    if call.budget:
        api.Py_DecRef(call_python(known(_check_time), call.budget, None))


@routine
def _poll(context: Context) -> int:
    call = convert(Call, context)
    hold_gil(call)
    try:
        _check_interruptions(call)
    except Decline:
        return fail(call)
    api.PyEval_SaveThread()
    call.has_gil, call.fuel = False, NANOSECONDS_BETWEEN_POLLS
    return Status.DONE


@routine(declines=True)
def _enter_program(call: Call) -> None:
    if call.export and not call.scope:
        call.scope = checked(api.PyContext_CopyCurrent())
        api.PyContext_Enter(call.scope)
        site = convert(PyObject, call.site.handle)
        api.Py_DecRef(call_python(known(_begin_program), call.export, site))
    if call.budget:
        charge(call, call.used)
        call.allowed = 0
    for which in range(len(Setting)):
        call.settings[which] = -1


@routine(declines=True)
def _run_handler(
    call: Call, site: PythonSite, arguments: Pointer[Cell], values: PyObject, result: Pointer[Cell]
) -> None:
    begin_visit(call)
    for index in range(site.arity):
        tuple_items(values)[index] = export_value(call, arguments[index])
        reach_cell(call, arguments[index])
    is_local = not site.reaches_globals and write_back_reached(call)
    if not is_local:
        write_back_from(call, call.first)
    _enter_program(call)
    outcome = api.PyObject_Vectorcall(site.handler, tuple_items(values), site.arity, None)
    error = null(PyObject) if outcome else take_exception()
    call.is_importing_outcome = True
    try:
        refresh_from(call, call.first_reached if is_local else call.first)
        if error:
            set_exception(retained(error))
        result[0] = import_value(call, checked(outcome), site.result, 0)
        is_done = True
    except Decline:
        is_done = False
    call.is_importing_outcome = False
    api.Py_DecRef(outcome)
    api.Py_DecRef(error)
    check(is_done - 1)


@routine
def _on_miss(context: Context, site: Site, arguments: Pointer[Cell], result: Pointer[Cell]) -> int:
    call, values, status = convert(Call, context), null(PyObject), 0
    hold_gil(call)
    try:
        _check_interruptions(call)
        values = checked(api.PyTuple_New(site.arity))
        _run_handler(call, convert(PythonSite, site), arguments, values, result)
        # Python shares out the GIL itself, so a run of misses need not release it.
        call.fuel = NANOSECONDS_WITH_GIL
    except Decline:
        status = fail(call)
    api.Py_DecRef(values)
    return status


@routine
def _on_unwind(context: Context, site: Site) -> None:
    call = convert(Call, context)
    if convert(PythonSite, site).has_frames and call.error.tag == Tag.FOREIGN:
        hold_gil(call)
        error = origin_of(convert(Block, call.error.word)).value
        try:
            api.Py_DecRef(call_python(known(_add_frames), convert(PyObject, site.handle), error))
        except Decline:
            fail(call)


@routine(declines=True)
def _slot_type(instance: PyInstance, slot: int) -> Declared:
    found = by_number(known(SLOT_TYPES), convert(int, instance.type))
    if not found:
        found = call_python(known(declare_slots), instance.type, None)
        api.Py_DecRef(found)
    is_there = slot < convert(PyArray, found).sizes[0]
    return convert(Declared, array_words(found)[slot]) if is_there else unknown_type()


@routine
def _fetch(context: Context, owner: Object, slot: int) -> int:
    call, origin = convert(Call, context), origin_of(owner)
    hold_gil(call)
    instance = convert(PyInstance, origin.value)
    try:
        fetched = fetched_slots(call, origin, owner.length) + slot
        check(instance.slots.length - slot - 1)
        replace(fetched, retained(instance.slots.items[slot]))
        value, declared = fetched[0], unknown_type()
        if not (is_known(value.class_, core.Tensor) or value.class_ == instance.class_):
            declared = _slot_type(instance, slot)
        if is_large(value):
            copies = by_number(known(COPIES), convert(int, instance))
            if not copies:
                copies = call_python(known(copies_in), instance, None)
                api.Py_DecRef(copies)
            owner.slots[slot] = import_kept(call, value, declared, copies, slot)
        else:
            owner.slots[slot] = import_value(call, value, declared, 0)
    except Decline:
        return fail(call)
    return Status.DONE


@routine
def _fetch_constant(context: Context, variant: Variant, index: int, result: Pointer[Cell]) -> int:
    call, value = convert(Call, context), convert(PyObject, variant.constants[index].word)
    hold_gil(call)
    bound = convert(PythonVariant, variant)
    try:
        if is_large(value):
            result[0] = import_kept(
                call, value, part_of(bound.declared, index), bound.copies, index
            )
        else:
            result[0] = import_value(call, value, part_of(bound.declared, index), 0)
    except Decline:
        return fail(call)
    return Status.DONE


@routine
def _own(context: Context, items: List) -> int:
    try:
        own_items(convert(Call, context), items)
    except Decline:
        hold_gil(convert(Call, context))
        return fail(convert(Call, context))
    return Status.DONE


@routine
def _may_assign(context: Context, owner: Object, slot: int) -> bool:
    call, origin = convert(Call, context), origin_of(owner)
    if origin.extra and unwatched_slots(origin, owner.length)[slot]:
        return True
    hold_gil(call)
    try:
        fetched_slots(call, origin, owner.length)
        is_unwatched = not by_number(convert(PyInstance, origin.value).watchers, slot)
        unwatched_slots(origin, owner.length)[slot] = is_unwatched
        return is_unwatched
    except Decline:
        api.PyErr_Clear()
        return False


@routine
def _setting_service(context: Context, which: int) -> int:
    call = convert(Call, context)
    if which == Setting.HAS_TORCH_CALLER and call.has_torch_caller:
        return 1
    if call.settings[which] < 0:
        hold_gil(call)
        try:
            call.settings[which] = call_with_number(known(_setting), known(None), which, None)
        except Decline:
            _stop(call)
    return call.settings[which]


@routine
def _before_sweep(context: Context) -> None:
    call = convert(Call, context)
    begin_visit(call)
    origin = call.first
    while origin and origin.visit != call.visit:
        following, block = origin.next, origin.block
        if block.is_changed and origin.value and block.mark == Mark.UNREACHED:
            reach(call, origin)
        origin = following
    if not call.first_reached:
        return
    hold_gil(call)
    try:
        write_back_from(call, call.first_reached)
    except Decline:
        _stop(call)
        spared = call.blocks
        while spared:
            spared.mark, spared = Mark.REACHED, spared.next


@routine
def _call_back(
    context: Context, handle: Address, words: Pointer[int], bases: Pointer[Address]
) -> int:
    call = convert(Call, context)
    hold_gil(call)
    first = null(PyObject)
    try:
        first = boxed(convert(int, words))
        has_failed = call_with_number(convert(PyObject, handle), first, convert(int, bases), None)
        status: int = Status.MISS if has_failed else Status.DONE
    except Decline:
        status = fail(call)
    api.Py_DecRef(first)
    return status


class _RunStep(Struct):
    run: Callable[[Address, Pointer[int], Pointer[Address], int, int], Int32]


_RUN_STEP = np.zeros(1, np.int64)


def _start_pool() -> None:
    worker, *_, run_step = jit.Code(threads.pool_functions()).load()
    threads.POOL.activate(worker)
    _RUN_STEP[0] = run_step


@routine
def _share(
    context: Context,
    kernel: Address,
    words: Pointer[int],
    bases: Pointer[Address],
    units: int,
    chunks: int,
) -> int:
    call, pool = convert(Call, context), convert(_RunStep, array_words(known(_RUN_STEP)))
    if not pool.run:
        hold_gil(call)
        try:
            api.Py_DecRef(call_python(known(_start_pool), None, None))
        except Decline:
            _stop(call)
            return 1
    return pool.run(kernel, words, bases, units, chunks)


@routine
def _lend_generator(context: Context, state: Pointer[Address]) -> int:
    call, loan = convert(Call, context), null(PyObject)
    hold_gil(call)
    status: int = Status.DONE
    try:
        loan = call_python(known(_generator_loan), None, None)
        # Called from here, so that no signal handler runs between it and the promise to release.
        api.Py_DecRef(call_python(tuple_items(loan)[0], None, None))
        call.release_generator = retained(tuple_items(loan)[1])
        state[0] = convert(PyArray, tuple_items(loan)[2]).data
    except Decline:
        status = fail(call)
    api.Py_DecRef(loan)
    return status


@routine
def _return_generator(context: Context) -> None:
    call = convert(Call, context)
    hold_gil(call)
    try:
        api.Py_DecRef(call_python(call.release_generator, None, None))
    except Decline:
        _stop(call)
    api.Py_DecRef(call.release_generator)


@routine
def supply(call: Call) -> None:
    call.on_miss, call.on_unwind = _on_miss, _on_unwind
    call.fetch, call.fetch_constant, call.may_assign = _fetch, _fetch_constant, _may_assign
    call.setting, call.before_sweep = _setting_service, _before_sweep
    call.poll, call.room, call.own = _poll, _room_service, _own
    call.share, call.call_back = _share, _call_back
    call.lend_generator, call.return_generator = _lend_generator, _return_generator
