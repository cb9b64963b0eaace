"""How native code that has released the GIL asks Python whether it may go on."""

from __future__ import annotations

from relight.native.llvm.builder import I32, I64, PTR, VOID, Function, Val
from relight.tensor import budget

# How long Ctrl-C may have to wait. A poll takes the GIL, which can take 5 ms.
NANOSECONDS_BETWEEN_POLLS = 100_000_000


def _go_on() -> int:
    """Python runs the handlers of pending signals as it enters any function."""
    budget.spend(0)
    return 0


def call_python(callable_: Val, *words: Val) -> Val:
    """Gives its int, or -1 if it raises. The exception stays set, so the native code must return.

    A ctypes callback would print the exception and drop it.
    """
    function = callable_.function
    state = function.call(I32, "PyGILState_Ensure")
    args = function.array(PTR, len(words))
    for number, word in enumerate(words):
        args.at(PTR, number).store(function.call(PTR, "PyLong_FromSsize_t", word))
    count = function.word(len(words))
    boxed = function.call(PTR, "PyObject_Vectorcall", callable_, args, count, function.null)
    for number in range(len(words)):
        function.call(VOID, "Py_DecRef", args.at(PTR, number).load(PTR))
    answer = function.variable(function.constant(I64, -1))
    with function.when(boxed.differs(function.null)):
        answer.set(function.call(I64, "PyLong_AsSsize_t", boxed))
        function.call(VOID, "Py_DecRef", boxed)
    function.call(VOID, "PyGILState_Release", state)
    return answer.get()


def must_stop(function: Function) -> Val:
    """Whether a signal's handler has raised, or the call's time is up."""
    return call_python(function.pointer(id(_go_on))) < 0


def room(function: Function) -> Val:
    """How many more bytes the call may take. Below 0, it must stop."""
    return call_python(function.pointer(id(budget.room)))
