"""Lets traced code use a symbol wherever it could use the number that the symbol stands for."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from relight.bridge.tracing import places

_SYMBOL_HASH = torch.SymInt.__hash__
# NumPy computes these of an object that it does not know by calling its method of that name.
_UFUNCS = ("log", "log2", "log10", "log1p", "exp", "exp2", "cbrt", "rint", "sin", "cos", "tanh")


def _hash(size: Any) -> int:
    """For a cache by size, such as a dict or `lru_cache`. PyTorch's own code expects an error."""
    return hash(int(size)) if places.is_traced(sys._getframe(1)) else _SYMBOL_HASH(size)


def _ufunc(number: Any, name: str) -> Any:
    return getattr(np, name)(number.node.pytype(number))


def _with_flags(_: type, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
    """Lets a comparison of sizes be an operator's flag, for which C++ takes only a true `bool`."""
    disabled = torch._C._disabled_torch_function_impl
    with mock.patch.object(torch.SymBool, "__torch_function__", disabled):
        with contextlib.suppress(TypeError):
            return function(*args, **keywords or {})
        args, keywords = tree_map_only(torch.SymBool, bool, (args, keywords))
        return function(*args, **keywords or {})


_OF_NUMBERS: dict[str, Any] = {
    **{name: functools.partialmethod(_ufunc, name) for name in _UFUNCS},
    "sqrt": lambda number: torch.sym_sqrt(torch.sym_float(number)),
    "__divmod__": lambda a, b: (a // b, a % b),
    "__rdivmod__": lambda b, a: (a // b, a % b),
    # The text names the symbol, so that nothing can go by the example's value unchecked.
    "__format__": lambda number, _: repr(number),
}
_MEMBERS: dict[type, dict[str, Any]] = {
    torch.SymInt: _OF_NUMBERS | {"__hash__": _hash},
    torch.SymFloat: _OF_NUMBERS,
    torch.SymBool: {
        "__torch_function__": classmethod(_with_flags),
        "__float__": lambda flag: float(bool(flag)),
    },
}


@contextlib.contextmanager
def like_numbers() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for class_, members in _MEMBERS.items():
            stack.enter_context(mock.patch.multiple(class_, create=True, **members))
        yield
