"""Futures: typed results that may not be there yet."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Any

from relight.errors import ExecutionError, an, program_error, raise_if_from_handler, runtime_error
from relight.types.structural import NEVER, NONE, AwaitType, FutureType, ListType, Type

# One lock for all futures, so that a forked process can be sure to inherit none that is held.
_CHANGED = threading.Condition()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_CHANGED.acquire, after_in_parent=_CHANGED.release, after_in_child=_CHANGED.release
    )


class Future:
    """Completes once, with a value or an error.

    A waiter first calls `hurry`, which does on that thread whatever the result needs and nobody
    has started. So no thread ever sleeps on work that is queued behind it.
    """

    def __init__(self, value_type: Type, hurry: Callable[[], None] | None = None) -> None:
        self.type = FutureType(value_type)
        self.is_done = False
        self._hurry = hurry
        self._value: Any = None
        self._error: BaseException | None = None
        self._traceback: TracebackType | None = None
        self._callbacks: list[Callable[[Future], None]] = []

    @property
    def value_type(self) -> Type:
        return self.type.parts[0]

    @property
    def held(self) -> tuple[Any, ...]:
        """Its value, if it has one yet."""
        return (self._value,)

    def complete(self, value: Any) -> None:
        self._settle(value, None)

    def fail(self, error: BaseException) -> None:
        self._settle(None, error)

    def complete_with(self, compute: Callable[[], Any]) -> None:
        """Takes what `compute` returns or raises. An interrupt also goes on to the caller."""
        try:
            value = compute()
        except BaseException as error:
            self.fail(error)
            if not isinstance(error, Exception):
                raise
            raise_if_from_handler(error)
        else:
            self.complete(value)

    def _settle(self, value: Any, error: BaseException | None) -> None:
        with _CHANGED:
            if self.is_done:
                raise runtime_error("a future can be completed only once")
            self._value, self._error, self._hurry = value, error, None
            self._traceback = None if error is None else error.__traceback__
            self.is_done = True
            callbacks, self._callbacks = self._callbacks, []
            _CHANGED.notify_all()
        # A callback that raises must not keep the others from running.
        with contextlib.ExitStack() as stack:
            for callback in reversed(callbacks):
                stack.callback(callback, self)

    def add_callback(self, callback: Callable[[Future], None]) -> None:
        """`callback` runs on the thread that completes this future, or now if one has."""
        with _CHANGED:
            if not self.is_done:
                self._callbacks.append(callback)
                return
        callback(self)

    def then(self, callback: Callable[[Future], Any], value_type: Type) -> Future:
        """A future of what `callback` makes of this one, once this one is complete."""
        result = Future(value_type, self.hurry)
        self.add_callback(lambda done: result.complete_with(lambda: callback(done)))
        return result

    def hurry(self) -> None:
        if hurry := self._hurry:
            hurry()

    def wait(self) -> Any:
        self.hurry()
        with _CHANGED:
            _CHANGED.wait_for(lambda: self.is_done)
        if self._error is not None:
            raise _for_one_waiter(self._error).with_traceback(self._traceback)
        return self._value

    def __repr__(self) -> str:
        return f"<{self.type}>"


class Await(Future):
    """Its first waiter makes the call. If none comes, the call is never made."""

    def __init__(self, value_type: Type, function: Callable[..., Any], *args: Any) -> None:
        super().__init__(value_type)
        self.type = AwaitType(value_type)
        self._call: tuple[Any, ...] = (function, *args)
        self._making = threading.RLock()
        # Set once the caller has it, to make the call under the model's locks and limits.
        self.run: Callable[..., Any] | None = None

    @staticmethod
    def of(value: Any) -> Await:
        """One that is already done. An operator is told no types, so this one's is left open."""
        result = Await(NEVER, lambda: value)
        result.hurry()
        return result

    @property
    def held(self) -> tuple[Any, ...]:
        """Its arguments, and later its value."""
        return self._call[1:] or super().held

    def hurry(self) -> None:
        with self._making:
            call, run, self._call, self.run = self._call, self.run, (), None
            if call:
                self.complete_with(lambda: run(*call) if run else call[0](*call[1:]))
            elif not self.is_done:
                raise runtime_error("an await waits for its own result")


def _for_one_waiter(error: BaseException) -> BaseException:
    """An `ExecutionError` gathers the call stack that it passes through, so each gets its own."""
    if not isinstance(error, ExecutionError):
        return error
    copy = type(error)(error.args[0])
    copy._frames, copy.__cause__ = error._frames.copy(), error.__cause__
    copy._is_refusal = error._is_refusal
    return copy


def collect_all(futures: Sequence[Future], value_type: Type) -> Future:
    """Completes with the list of `futures` when all have, or fails with the first that fails."""
    futures = _of_one_type(futures, value_type)
    unfinished = set(futures)
    gathering = _Gathering(futures, ListType(FutureType(value_type)))

    def note(done: Future) -> None:
        unfinished.discard(done)
        if done._error is not None:
            gathering.finish(done.wait)
        elif not unfinished:
            gathering.finish(lambda: futures)

    result = gathering.result()
    if not futures:
        gathering.finish(list)
    for future in futures:
        future.add_callback(note)
    return result


def collect_any(futures: Sequence[Future], value_type: Type) -> Future:
    """Takes the value or the error of the first to complete, or None if there are no futures."""
    futures = _of_one_type(futures, value_type)
    gathering = _Gathering(futures, value_type if futures else NONE)
    result = gathering.result()
    if not futures:
        gathering.finish(lambda: None)
    for future in futures:
        future.add_callback(lambda done: gathering.finish(done.wait))
    return result


def _of_one_type(futures: Sequence[Future], value_type: Type) -> list[Future]:
    for future in futures:
        if future.value_type != value_type:
            raise program_error(
                TypeError, f"{an(future.type)} cannot be collected with futures of `{value_type}`"
            )
    return list(futures)


class _Gathering:
    """A future that depends on others. The first to finish it wins, and it lets go of them all."""

    def __init__(self, sources: list[Future], value_type: Type) -> None:
        self._sources = sources
        self._result: Future | None = Future(value_type, self._hurry)

    def result(self) -> Future:
        assert self._result
        return self._result

    def _hurry(self) -> None:
        for source in self._sources:
            if self._result:
                source.hurry()

    def finish(self, compute: Callable[[], Any]) -> None:
        with _CHANGED:
            result, self._result, self._sources = self._result, None, []
        if result:
            result.complete_with(compute)
