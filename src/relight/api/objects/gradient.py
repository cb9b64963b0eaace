"""`Gradient`: the callable that `relight.grad` gives."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from relight.native.explanation import Explanation
    from relight.native.profiling.report import Profile


class Compiled(Protocol):
    """A `ScriptMethod` or a `ScriptFunction`."""

    def __call__(self, *args: Any, **keywords: Any) -> Any: ...

    def warmup(self, *args: Any, **keywords: Any) -> None: ...

    def explain(self, *args: Any, **keywords: Any) -> Explanation: ...

    def profile(self, *args: Any, **keywords: Any) -> Profile: ...


class Gradient:
    """Call it as one would the method or the script that it is the gradient of."""

    def __init__(
        self, target: Compiled, leading: tuple[Any, ...], remake: Callable[[], Gradient]
    ) -> None:
        self._target = target
        self._leading = leading
        self._remake = remake

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self._target(*self._leading, *args, **keywords)

    def warmup(self, *args: Any, **keywords: Any) -> None:
        """Compiles now what calls like this one need. Leaves the state and the arguments alone."""
        self._target.warmup(*self._leading, *args, **keywords)

    def explain(self, *args: Any, **keywords: Any) -> Explanation:
        """How this call would run: which steps are native, and why the others are not."""
        return self._target.explain(*self._leading, *args, **keywords)

    def profile(self, *args: Any, **keywords: Any) -> Profile:
        """Where this call's time goes, once compiled. Leaves the state and the arguments alone."""
        return self._target.profile(*self._leading, *args, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        """Not through `_target`, which would come back as the function that it was made from."""
        return operator.call, (self._remake,)

    def __repr__(self) -> str:
        return f"<gradient of {repr(self._target)[1:]}"
