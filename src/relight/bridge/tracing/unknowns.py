"""Taint tracking for Python state: finds out whether a value that changes can affect a result."""

from __future__ import annotations

import builtins
import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn
from unittest import mock

from torch.utils._pytree import tree_leaves

from relight.bridge.tracing import places
from relight.errors import CompileError, Label

_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OTHERS = "neg pos abs invert round floor ceil trunc lt le gt ge eq ne getitem call next"
_USES = "bool int index float complex len iter contains hash array"
_MOST_NAMED = 4


def changing_state(names: Iterable[str], at: Label | None = None) -> CompileError:
    *listed, last = [f"`{name}`" for name in dict.fromkeys(names)][:_MOST_NAMED] or ["Python state"]
    return CompileError(
        f"a trace would be wrong on later calls: the code changes {', '.join(listed)}"
        f"{' and ' * bool(listed)}{last}, which a trace cannot, and its results depend on that",
        at,
        help="keep state in a tensor attribute, draw random numbers with torch, or script the "
        "code; if only a first call makes the change, make that call before tracing",
    )


class Unknown:
    """Stands for a piece of state. What is computed from it is unknown too, and may be stored.

    So `self.calls += 1` and `self.log.append(x)` pass, and `if self.calls > 100` raises.
    """

    __slots__ = ("_origin",)
    __array_ufunc__ = None

    def __init__(self, origin: str) -> None:
        object.__setattr__(self, "_origin", origin)

    def refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise changing_state([self._origin], Label(places.here()))

    def _itself(self, *_: Any, **__: Any) -> Unknown:
        return self

    def _ignore(self, *_: Any) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        # This one acts on its argument.
        return self.refuse if name == "shuffle" else self

    __setattr__ = __setitem__ = __delitem__ = _ignore

    def __format__(self, _: str) -> str:
        return f"<{self._origin}>"

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), keywords: Any = None) -> Any:
        unknown = next(each for each in tree_leaves((args, keywords)) if isinstance(each, cls))
        name = getattr(function, "__name__", "")
        is_in_place = name.endswith("_") and not name.endswith("__")
        is_written = is_in_place or name.startswith(("__i", "__set")) or "out" in (keywords or {})
        return unknown.refuse() if is_written else unknown


for _name in (*_BINARY.split(), *(f"r{name}" for name in _BINARY.split()), *_OTHERS.split()):
    setattr(Unknown, f"__{_name}__", Unknown._itself)
for _name in _USES.split():
    setattr(Unknown, f"__{_name}__", Unknown.refuse)


def known(value: Any) -> Any:
    if isinstance(value, Unknown):
        raise changing_state([value._origin])
    return value


@contextlib.contextmanager
def spreading_through_builtins() -> Iterator[None]:
    """For statistics such as `self.peak = max(self.peak, n)`, where `max` would ask for a bool."""

    def call(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        unknowns = [each for each in args if type(each) is Unknown]
        return unknowns[0] if unknowns else function(*args, **keywords)

    names = ("max", "min", "sum", "len")
    patched: dict[str, Any] = {
        name: functools.partial(call, getattr(builtins, name)) for name in names
    }
    with mock.patch.multiple(builtins, **patched):
        yield
