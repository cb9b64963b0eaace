"""Strings, which an archive measures, indexes and orders in UTF-8 bytes."""

from __future__ import annotations

import operator as python
from collections.abc import Callable
from typing import Any

from relight.errors import index_error
from relight.ops.builtins.containers import slice_
from relight.ops.registry.table import register
from relight.ops.registry.traits import Trait
from relight.values.objects import from_bytes, to_bytes


def _as_text(result: Any) -> Any:
    if isinstance(result, (tuple, list)):
        return type(result)(map(from_bytes, result))
    return from_bytes(result) if isinstance(result, bytes) else result


def on_bytes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function on bytes as an operator on strings."""
    return lambda *args: _as_text(
        function(*(to_bytes(arg) if isinstance(arg, str) else arg for arg in args))
    )


def _character(data: bytes, index: int) -> bytes:
    if not -len(data) <= index < len(data):
        raise index_error(f"index {index} is out of range for a string of {len(data)} bytes")
    return bytes([data[index]])


register("aten::len.str(str s) -> int", on_bytes(len), traits=Trait.ONLY_MOVES | Trait.NEVER_RAISES)
register("aten::add.str(str a, str b) -> str", on_bytes(python.add))
register(
    "aten::__getitem__.str(str s, int index) -> str", on_bytes(_character), traits=Trait.ONLY_MOVES
)
register("prim::StringIndex(str string, int index) -> str", on_bytes(_character))
register(
    "aten::slice.str(str string, int? start=None, int? end=None, int step=1) -> str",
    on_bytes(slice_),
)
register(
    "aten::list(str t) -> str[]",
    lambda text: [from_bytes(bytes([byte])) for byte in to_bytes(text)],
    traits=Trait.NEW_CONTAINER,
)
register("aten::eq.str(str a, str b) -> bool", python.eq)
register("aten::ne.str(str a, str b) -> bool", python.ne)
for _name in ("lt", "le", "gt", "ge"):
    register(f"aten::{_name}.str(str a, str b) -> bool", on_bytes(getattr(python, _name)))
