"""Finds the error that a compiled function leads to, and shows it at the user's own line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from relight.errors import CompileError, Frame, Label, Span
from relight.frontend.python.inference.global_reads import is_library_name
from relight.types.structural import NEVER

if TYPE_CHECKING:
    from relight.frontend.python.inference.program import Unit

    # A place and the function that it is in, then each call that led there.
    Stack = Sequence[tuple[Span, Unit]]


def raise_first_error(root: Unit, seen: set[Unit], callers: Stack = ()) -> None:
    """Looks only at units that `root` reaches, since others are left from earlier attempts."""
    pending: list[tuple[CompileError | Unit, Stack]] = [(root, callers)]
    while pending:
        item, callers = pending.pop()
        if isinstance(item, CompileError):
            raise _with_calls(item, callers)
        if item not in seen:
            seen.add(item)
            for event in reversed(item.events):
                span, next_ = (None, event) if isinstance(event, CompileError) else event
                at = span or (isinstance(next_, CompileError) and next_.at and next_.at.span)
                pending.append(
                    (next_, [(at or item.definition.span(item.definition.node), item), *callers])
                )


def first_error(unit: Unit) -> CompileError | None:
    try:
        raise_first_error(unit, set())
    except CompileError as error:
        return error.with_traceback(None)
    return None


def raise_if_hopeless(
    unit: Unit, callers: Stack = (), kind: type[CompileError] = CompileError
) -> None:
    """Raises a deferred error of that `kind` if no path of the function gets past it."""
    if unit.result is not NEVER or any(unit is caller for _, caller in callers):
        return
    for event in unit.events:
        if isinstance(event, tuple):
            raise_if_hopeless(event[1], [(event[0], unit), *callers], kind)
    for error in [each for each in unit.refusals if isinstance(each, kind)][-1:]:
        assert error.at
        raise _with_calls(error, [(error.at.span, unit), *callers])


def _home(unit: Unit) -> str:
    return str(unit.definition.globals.get("__name__"))


def _with_calls(error: CompileError, stack: Stack) -> CompileError:
    """A copy of the error with its calls. One inside a library moves to the user's call of that."""
    shown = [(span, unit) for span, unit in stack if not unit.definition.is_internal] or [*stack]
    depth = next((i for i, (_, unit) in enumerate(shown) if not is_library_name(_home(unit))), 0)
    result = type(error).__new__(type(error), *error.args)
    vars(result).update(vars(error))
    if depth:
        (span, inner), (_, entered) = shown[0], shown[depth - 1]
        called = entered.definition.parent or entered.definition
        result.message += f", in `{_home(entered)}.{called.name}`"
        origin = f"the cause is at {span.location()}, in `{inner.definition.name}`"
        result.help = "\nhelp: ".join(filter(None, (error.help, origin)))
    if not error.at or shown[depth] != stack[0]:
        result.at, result.notes = Label(shown[depth][0]), ()
    calls = [Frame(unit.definition.name, span) for span, unit in shown[depth + 1 :]]
    result.calls = [*error.calls, *calls]
    return result
