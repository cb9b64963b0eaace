"""`relight.remote` as compiled code calls it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from relight.api.conversion.boundary import Boundary
from relight.api.scripting.functions import ScriptFunction
from relight.api.scripting.host import Host
from relight.tensor.core import Tensor, current_tape
from relight.types.python import RRefType
from relight.types.structural import Type
from relight.values.references import RRef, travelling
from relight.values.traversal import reachable


class Caller:
    """One call of `remote` in a program. The last of its values go by the keywords in `names`."""

    def __init__(
        self,
        remote: Callable[..., RRef[Any]],
        host: Host,
        method: str | None,
        names: Sequence[str],
        result: Type,
    ) -> None:
        self._remote = remote
        self._host = host
        self._method = method
        self._names = names
        self._result = result
        self._script_of = functools.cache(
            lambda function: ScriptFunction(function, host.engine.mode, host.program.type_names)
        )

    def __call__(self, target: Any, *values: Any) -> RRef[Any]:
        if tape := current_tape():
            for part in reachable(values):
                if isinstance(part, Tensor):
                    tape.lend(part, "a remote call")
        given = Boundary(self._host.program, "`remote`").give(values)
        count = len(given) - len(self._names)
        keywords = dict(zip(self._names, given[count:]))
        reference = self._remote(self._callee(target), *given[:count], **keywords)
        # The code that follows was compiled for this type, which may be wider than the call's.
        reference._relight_type = RRefType(travelling(self._result))
        return reference

    def _callee(self, target: Any) -> Any:
        if isinstance(target, FunctionType):
            return self._script_of(target)
        held = self._host.rewrap(target)
        module = getattr(held, "_relight_handle", held)
        return module.__getattr__(self._method) if self._method else module
