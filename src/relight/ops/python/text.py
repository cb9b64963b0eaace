"""Python's strings, which are code points, and its ways of turning values into them."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from relight.ops.builtins.runtime import MUTED
from relight.ops.registry.table import operator, register
from relight.ops.registry.traits import Trait
from relight.values.presentation import shown

_RANGE = "int? start=None, int? end=None"
_TESTS = ("alnum", "alpha", "ascii", "decimal", "digit", "identifier", "lower", "numeric")
for _names, _signature in {
    "capitalize casefold lower swapcase title upper": ") -> str",
    " ".join(
        f"is{test}" for test in (*_TESTS, "printable", "space", "title", "upper")
    ): ") -> bool",
    "center ljust rjust": ', int width, str fillchar=" ") -> str',
    "count find rfind index rindex": f", str sub, {_RANGE}) -> int",
    "startswith endswith": f", Any affix, {_RANGE}) -> bool",
    "strip lstrip rstrip": ", str? chars=None) -> str",
    "removeprefix removesuffix": ", str affix) -> str",
    "partition rpartition": ", str sep) -> ((str, str, str))",
    "split rsplit": ", str? sep=None, int maxsplit=-1) -> str[]",
    "splitlines": ", bool keepends=False) -> str[]",
    "expandtabs": ", int tabsize=8) -> str",
    "replace": ", str old, str new, int count=-1) -> str",
    "zfill": ", int width) -> str",
    "translate": ", Any table) -> str",
    "join": ", Any parts) -> str",
}.items():
    for _name in _names.split():
        register(f"py::str_{_name}(str self{_signature}", getattr(str, _name))

register("py::maketrans(...) -> r", str.maketrans)
register("py::ord(str c) -> int", ord)
register("py::chr(int i) -> str", chr)
register("py::concatenate(...) -> str", lambda *parts: "".join(parts))


def _showing(function: Callable[..., str]) -> Callable[..., str]:
    return lambda *values: function(*map(shown, values))


for _function in (str, repr, ascii):
    register(f"py::{_function.__name__}(Any value) -> str", _showing(_function))
register("py::format(Any value, str spec) -> str", _showing(format))
register("py::format_atom(Any value, str spec) -> str", format)
register("py::percent(str template, Any values) -> str", _showing(str.__mod__))


@operator("py::str_format(str template, Any values, Any names, Any named) -> str")
def fill(template: str, values: Any, names: Any, named: Any) -> str:
    return template.format(*shown(values), **dict(zip(names, shown(named))))


@operator("py::warn(str message, Any category) -> ()", traits=Trait.OUTPUT)
def warn(message: str, category: type[Warning]) -> None:
    if not MUTED.get():
        warnings.warn(message, category, stacklevel=2)


@operator("py::print(Any values, str? sep, str? end, bool flush) -> ()", traits=Trait.OUTPUT)
def print_(values: Any, sep: str | None, end: str | None, flush: bool) -> None:
    if not MUTED.get():
        print(*shown(values), sep=sep, end=end, flush=flush)
