"""Strings, which an archive measures, indexes and orders in UTF-8 bytes."""

from __future__ import annotations

import operator as python
from collections.abc import Callable
from typing import Any

from relight.errors import index_error, runtime_error
from relight.ops.containers import slice_
from relight.ops.table import operator, register
from relight.values.display import display
from relight.values.objects import from_bytes, to_bytes


def _on_bytes(function: Callable[..., Any]) -> Callable[..., Any]:
    def adapted(*args: Any) -> Any:
        result = function(*(to_bytes(arg) if isinstance(arg, str) else arg for arg in args))
        return from_bytes(result) if isinstance(result, bytes) else result

    return adapted


def _character(data: bytes, index: int) -> bytes:
    if not -len(data) <= index < len(data):
        raise index_error(f"index {index} is out of range for a string of {len(data)} bytes")
    return bytes([data[index]])


register("aten::len.str(str s) -> int", _on_bytes(len))
register("aten::add.str(str a, str b) -> str", _on_bytes(python.add))
register("aten::__getitem__.str(str s, int index) -> str", _on_bytes(_character))
register(
    "aten::slice.str(str string, int? start=None, int? end=None, int step=1) -> str",
    _on_bytes(slice_),
)
register("aten::lower(str self) -> str", _on_bytes(bytes.lower))
register("aten::upper(str self) -> str", _on_bytes(bytes.upper))
register(
    "aten::list(str t) -> str[]",
    lambda text: [from_bytes(bytes([byte])) for byte in to_bytes(text)],
)
register(
    "aten::join(str self, str[] values) -> str",
    lambda glue, parts: from_bytes(to_bytes(glue.join(parts))),
)
register("aten::str(t elem) -> str", display)
register("aten::eq.str(str a, str b) -> bool", python.eq)
register("aten::ne.str(str a, str b) -> bool", python.ne)
for _name in ("lt", "le", "gt", "ge"):
    register(f"aten::{_name}.str(str a, str b) -> bool", _on_bytes(getattr(python, _name)))


@operator("aten::format(str self, ...) -> str")
def format_(template: str, *values: Any) -> str:
    """Fills each `{}`. Any other braces are text."""
    first, *rest = template.split("{}")
    if len(values) < len(rest):
        raise runtime_error(f"too few arguments for the format {template!r}")
    return first + "".join(display(value) + text for value, text in zip(values, rest))
