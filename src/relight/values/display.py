"""Values as an archive's `str` and `print` show them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from relight.tensor.core import Tensor
from relight.tensor.display import display_tensor
from relight.values.objects import EnumMember, Object


def tuple_items(items: Iterable[str]) -> str:
    """With the comma that makes a tuple of one."""
    listed = list(items)
    return f"{listed[0]}," if len(listed) == 1 else ", ".join(listed)


def float_literal(value: float) -> str:
    text = repr(value)
    return text.removesuffix("0") if text.endswith(".0") else text


def display_float(value: float) -> str:
    if math.isnan(value):
        return "-nan" if math.copysign(1, value) < 0 else "nan"
    if value.is_integer() and -(2**63) <= value < 2**63:
        return f"{int(value)}."
    return f"{value:.17g}"


def display(value: Any) -> str:
    if isinstance(value, float):
        return display_float(value)
    if isinstance(value, complex):
        sign = "+" if value.imag >= 0 else "-"
        return f"{display_float(value.real)}{sign}{display_float(abs(value.imag))}j"
    if isinstance(value, Tensor):
        return display_tensor(value)
    if isinstance(value, tuple):
        return f"({tuple_items(map(display, value))})"
    if isinstance(value, list):
        return f"[{', '.join(map(display, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{display(k)}: {display(v)}' for k, v in value.items())}}}"
    if isinstance(value, EnumMember):
        return f"Enum<{value.type.short_name}.{value.name}>"
    if isinstance(value, Object):
        return f"<{value.type.name} object at {id(value):#x}>"
    return str(value)
