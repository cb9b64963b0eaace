"""How native code that has released the GIL asks Python whether it may go on."""

from __future__ import annotations

from collections.abc import Callable

from relight.native.kernels.llvm import I32, I64, PTR, VOID, Function, Val
from relight.tensor import budget

# How long Ctrl-C may have to wait. A poll takes the GIL, which can take 5 ms.
NANOSECONDS_BETWEEN_POLLS = 100_000_000


def _go_on() -> int:
    """Python runs the handlers of pending signals as it enters any function."""
    budget.spend(0)
    return 0


def _ask(function: Function, question: Callable[[], int]) -> Val:
    """Gives -1 if it raises. The exception stays set, and reaches the native code's caller."""
    state = function.call(I32, "PyGILState_Ensure")
    boxed = function.call(PTR, "PyObject_CallNoArgs", function.pointer(id(question)))
    answer = function.variable(function.constant(I64, -1))
    with function.when(boxed.differs(function.null)):
        answer.set(function.call(I64, "PyLong_AsSsize_t", boxed))
        function.call(VOID, "Py_DecRef", boxed)
    function.call(VOID, "PyGILState_Release", state)
    return answer.get()


def must_stop(function: Function) -> Val:
    """Whether a signal's handler has raised, or the call's time is up."""
    return _ask(function, _go_on) < 0


def room(function: Function) -> Val:
    """How many more bytes the call may take. Below 0, it must stop."""
    return _ask(function, budget.room)


class Pacer:
    """Polls whenever the steps that have run are estimated to have taken long enough."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._spent = function.variable(function.constant(I64, 0))

    def spend(self, nanoseconds: Val, stop_if: Callable[[Val], None]) -> None:
        self._spent.set(self._spent.get() + nanoseconds)
        is_due = self._spent.get().compare("ugt", NANOSECONDS_BETWEEN_POLLS)
        with self._function.when(is_due, is_rare=True):
            self._spent.set(nanoseconds.like(0))
            stop_if(must_stop(self._function))
