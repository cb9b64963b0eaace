"""Has Python make a call that no variant fits, and gives errors their call stacks."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any, NamedTuple

from relight.errors import Frame
from relight.errors.signals import GENERATED_FILE
from relight.interpreter.engine import begin_call
from relight.interpreter.writer import PLACES
from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.calls import (
    NANOSECONDS_WITH_GIL,
    Call,
    PythonSite,
    begin_visit,
    hold_gil,
    origin_of,
)
from relight.native.cpython.exporting import export_value
from relight.native.cpython.failures import charge, check_interruptions, fail
from relight.native.cpython.importing import import_value
from relight.native.cpython.objects import (
    call_python,
    check,
    checked,
    known,
    release,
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
from relight.native.routines.language import (
    Decline,
    Pointer,
    address_of,
    convert,
    null,
    routine,
)
from relight.native.runtime.context import Context, Setting, Site
from relight.native.runtime.values import Block, Cell, Tag
from relight.native.state_lock import HELD
from relight.tensor.interop import Exchange
from relight.tensor.modes import HAS_TORCH_CALLER


def _begin_program(export: Any, site: Any) -> None:
    """Sets up a caller's call as `as_program` and the model would have, once it needs Python."""
    begin_call()
    HELD.set(HELD.get() + site.locks)
    if type(export) is Exchange:
        HAS_TORCH_CALLER.set(True)
    if prepare := getattr(export, "prepare", None):
        prepare()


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


@routine(declines=True)
def _enter_program(call: Call) -> None:
    if call.export and not call.scope:
        call.scope = checked(api.PyContext_CopyCurrent())
        api.PyContext_Enter(call.scope)
        site = convert(PyObject, call.site.handle)
        release(call_python(known(_begin_program), call.export, site))
    if call.budget:
        charge(call, call.used)
        call.allowed = 0
    for which in range(len(Setting)):
        call.settings[which] = -1
    replace(address_of(call.generator_loan), null(PyObject))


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
    release(outcome)
    release(error)
    check(is_done - 1)


@routine
def on_miss(context: Context, site: Site, arguments: Pointer[Cell], result: Pointer[Cell]) -> int:
    call, values, status = convert(Call, context), null(PyObject), 0
    hold_gil(call)
    try:
        check_interruptions(call)
        values = checked(api.PyTuple_New(site.arity))
        _run_handler(call, convert(PythonSite, site), arguments, values, result)
        # Python shares out the GIL itself, so a run of misses need not release it.
        call.fuel = NANOSECONDS_WITH_GIL
    except Decline:
        status = fail(call)
    release(values)
    return status


@routine
def on_unwind(context: Context, site: Site) -> None:
    call = convert(Call, context)
    if convert(PythonSite, site).has_frames and call.error.tag == Tag.FOREIGN:
        hold_gil(call)
        error = origin_of(convert(Block, call.error.word)).value
        try:
            release(call_python(known(_add_frames), convert(PyObject, site.handle), error))
        except Decline:
            fail(call)
