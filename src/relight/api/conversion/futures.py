"""A future as the caller holds it, `relight.collect_all` and `relight.collect_any`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from relight.errors import program_error, unsupported
from relight.frontend import markers
from relight.interpreter.engine import as_program
from relight.types.structural import CAPSULE, Type
from relight.values import futures as runtime
from relight.values.capsules import Capsule
from relight.values.futures import Future

Export = Callable[[Any, Type], Any]


class ScriptFuture:
    """The result of a call that the model forked. It may be passed back to the model."""

    def __init__(self, future: Future, export: Export) -> None:
        self._future = future
        self._export = export

    def wait(self) -> Any:
        """The call's result, once it has one. Raises the call's error if it failed."""
        return self._export(as_program(self._future.wait), self._future.value_type)

    def done(self) -> bool:
        """Whether `wait` would answer at once."""
        return self._future.is_done

    def then(self, callback: Callable[[ScriptFuture], Any]) -> ScriptFuture:
        """A future of `callback(self)`, which is called when this one has a result or an error."""
        if not callable(callback):
            raise program_error(TypeError, f"then takes a function, not {type(callback).__name__}")
        return ScriptFuture(self._future.then(lambda _: Capsule(callback(self)), CAPSULE), _opened)

    def __reduce__(self) -> Any:
        raise unsupported("copying or pickling a future")

    def __repr__(self) -> str:
        return repr(self._future)


def _opened(capsule: Capsule, type_: Type) -> Any:
    """A result that Python made is kept in a capsule, so that no model can look into it."""
    return capsule.instance


def collect_all(futures: Iterable[Any]) -> ScriptFuture:
    """A future of the list of `futures`, once all are done. It fails with the first that fails."""
    given = [*futures]
    sources = [_as_handle(each)._future for each in given]
    return ScriptFuture(runtime.collect_all(sources, _type_of(sources)), lambda *_: given.copy())


def collect_any(futures: Iterable[Any]) -> ScriptFuture:
    """A future of the result or the error of the first of `futures` to be done, or of None."""
    handles = [*map(_as_handle, futures)]
    sources = [each._future for each in handles]
    # In the order of finishing, since each gives the kind of tensor that its own call was given.
    exports: list[Export] = []
    for each in handles:
        each._future.add_callback(lambda _, export=each._export: exports.append(export))  # type: ignore[misc]
    first = runtime.collect_any(sources, _type_of(sources))
    return ScriptFuture(first, lambda value, type_: exports[0](value, type_) if exports else None)


def _type_of(sources: list[Future]) -> Type:
    return sources[0].value_type if sources else CAPSULE


def _as_handle(future: object) -> ScriptFuture:
    if isinstance(future, markers.Future):
        finished = Future(CAPSULE)
        finished.complete(Capsule(future.wait()))
        return ScriptFuture(finished, _opened)
    if not isinstance(future, ScriptFuture):
        raise program_error(TypeError, f"only futures can be collected, not {future!r}")
    return future
