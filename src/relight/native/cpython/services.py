"""What the runtime can ask of Python. Each service takes the GIL, and `poll` releases it."""

from __future__ import annotations

from typing import Any

from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.calls import (
    NO_LIMIT,
    Call,
    PythonVariant,
    begin_visit,
    fetched_slots,
    find,
    hold_gil,
    origin_of,
    reach,
    unknown_type,
    unwatched_slots,
)
from relight.native.cpython.declared import SLOT_TYPES, Declared, declare_slots, part_of
from relight.native.cpython.failures import charge, check_interruptions, fail, stop
from relight.native.cpython.importing import import_value
from relight.native.cpython.lasting import COPIES, copies_in, import_kept, is_large, own_items
from relight.native.cpython.misses import on_miss, on_unwind
from relight.native.cpython.objects import (
    PyArray,
    PyInstance,
    array_words,
    boxed,
    by_number,
    call_python,
    call_with_number,
    check,
    is_known,
    known,
    length_of,
    list_items,
    release,
    replace,
    retained,
    tuple_items,
)
from relight.native.cpython.syncing import (
    write_back_from,
)
from relight.native.cpython.threads import supply_pool
from relight.native.routines.language import (
    Address,
    Decline,
    Pointer,
    convert,
    null,
    routine,
)
from relight.native.runtime.context import Context, Setting, Status, Variant
from relight.native.runtime.values import Cell, List, Mark, Object
from relight.tensor import core
from relight.tensor.dtypes import default_float
from relight.tensor.modes import GRAD_MODE, HAS_TORCH_CALLER, is_inference_mode
from relight.tensor.primitives.randomness import TorchGenerator, current_generator

# How long Ctrl-C may have to wait. A poll takes the GIL, which can take 5 ms.
NANOSECONDS_BETWEEN_POLLS = 100_000_000


def _setting(_: None, which: int) -> int:
    if which == Setting.DEFAULT_DTYPE:
        return default_float().code
    if which == Setting.GRAD_MODE:
        return int(GRAD_MODE.get())
    return int(is_inference_mode() if which == Setting.INFERENCE_MODE else HAS_TORCH_CALLER.get())


def _generator_loan(has_torch_caller: bool = False) -> tuple[Any, ...]:
    """Its lock's `acquire` and `release`, its state, and for torch's, `load` and `store`."""
    generator = current_generator(has_torch_caller)
    syncing = (
        (generator.load, generator.store) if type(generator) is TorchGenerator else (None,) * 2
    )
    return generator.lock.acquire, generator.lock.release, generator.state, *syncing


@routine
def _room_service(context: Context) -> int:
    call = convert(Call, context)
    if not call.budget:
        return NO_LIMIT
    hold_gil(call)
    try:
        return call.used + charge(call, call.used)
    except Decline:
        stop(call)
        return 0


@routine
def _poll(context: Context) -> int:
    call = convert(Call, context)
    hold_gil(call)
    try:
        check_interruptions(call)
    except Decline:
        return fail(call)
    api.PyEval_SaveThread()
    call.has_gil, call.fuel = False, NANOSECONDS_BETWEEN_POLLS
    return Status.DONE


@routine(declines=True)
def _slot_type(instance: PyInstance, slot: int) -> Declared:
    found = by_number(known(SLOT_TYPES), convert(int, instance.type))
    if not found:
        found = call_python(known(declare_slots), instance.type, None)
        release(found)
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
                release(copies)
            owner.slots[slot] = import_kept(call, value, declared, copies, slot)
        else:
            owner.slots[slot] = import_value(call, value, declared, 0)
    except Decline:
        return fail(call)
    return Status.DONE


@routine
def _peek(context: Context, owner: Object, slot: int, length: int) -> Pointer[int]:
    """Without the GIL it is better to fetch the list once than to take the GIL for each look."""
    call = convert(Call, context)
    if call.has_gil:
        slots = convert(PyInstance, origin_of(owner).value).slots
        value = slots.items[slot] if slot < slots.length else known(None)
        # Native code may have changed a list that it has met in another way.
        if is_known(value.class_, list) and not find(call, convert(int, value)):
            if length_of(value) == length:
                return convert(Pointer[int], list_items(value))
    return null(Pointer[int])


@routine
def _fetch_constant(context: Context, variant: Variant, index: int, result: Pointer[Cell]) -> int:
    call, value = convert(Call, context), convert(PyObject, variant.constants[index].word)
    hold_gil(call)
    bound, call.has_met_wrong_type = convert(PythonVariant, variant), False
    try:
        if is_large(value):
            result[0] = import_kept(
                call, value, part_of(bound.declared, index), bound.copies, index
            )
        else:
            result[0] = import_value(call, value, part_of(bound.declared, index), 0)
    except Decline:
        return fail(call)
    return Status.MISS if call.has_met_wrong_type else Status.DONE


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
            stop(call)
    return call.settings[which]


@routine
def _before_sweep(context: Context) -> None:
    """Writes back the changed blocks that are about to be freed. If that fails, none is freed."""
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
        stop(call)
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
    release(first)
    return status


@routine
def _lend_generator(context: Context, state: Pointer[Address]) -> int:
    call, loan, is_locked = convert(Call, context), null(PyObject), False
    hold_gil(call)
    try:
        if not call.generator_loan:
            flag = known(True) if call.has_torch_caller else null(PyObject)
            call.generator_loan = call_python(known(_generator_loan), flag, None)
        loan = retained(call.generator_loan)
        # The lock is acquired from native code, so that no signal handler can run before the
        # next line has noted that it must be released.
        release(call_python(tuple_items(loan)[0], None, None))
        call.lent_generator, is_locked = loan, True
        state[0] = convert(PyArray, tuple_items(loan)[2]).data
        if not is_known(tuple_items(loan)[3], None):
            release(call_python(tuple_items(loan)[3], None, None))
        return Status.DONE
    except Decline:
        status = fail(call)
    if is_locked:
        _unlock_generator(call)
    else:
        release(loan)
    return status


@routine
def _return_generator(context: Context) -> None:
    call = convert(Call, context)
    hold_gil(call)
    try:
        if not is_known(tuple_items(call.lent_generator)[4], None):
            release(call_python(tuple_items(call.lent_generator)[4], None, None))
    except Decline:
        stop(call)
    _unlock_generator(call)


@routine
def _unlock_generator(call: Call) -> None:
    try:
        release(call_python(tuple_items(call.lent_generator)[1], None, None))
    except Decline:
        stop(call)
    release(call.lent_generator)


@routine
def supply(call: Call) -> None:
    call.on_miss, call.on_unwind = on_miss, on_unwind
    call.fetch, call.fetch_constant, call.may_assign = _fetch, _fetch_constant, _may_assign
    call.peek = _peek
    call.setting, call.before_sweep = _setting_service, _before_sweep
    call.poll, call.room, call.own = _poll, _room_service, _own
    call.call_back = _call_back
    supply_pool(call)
    call.lend_generator, call.return_generator = _lend_generator, _return_generator
