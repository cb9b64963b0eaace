"""Calls a custom operator that writes to its arguments, as a decomposed program does: on copies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from relight.frontend.builder import Builder
from relight.frontend.exported.operands import operand
from relight.frontend.exported.operators import call_overload, schema_of
from relight.frontend.exported.program import OperatorName
from relight.ir.graph import Value

# The views that an argument may be of its base, and the suffixes of the operands that describe it.
_VIEWS = {
    "aten::as_strided": ("size", "stride", "storage_offset"),
    "aten::slice": ("slice_dim", "slice_start", "slice_end"),
}


def call_on_copies(b: Builder, target: OperatorName, named: Mapping[str, Any]) -> list[Any]:
    """Gives the operator's results, or one None, and then the copies.

    They are of the operand `_all_bases`. In the place of a written `x` are operands such as
    `_x_base_index`, and in that of a written list `xs`, `_xs_length` and `_xs_0_base_index`.
    """
    if not isinstance(bases := named.get("_all_bases"), list):
        raise b.error("a call that writes lacks its bases")
    copies = [b.call("aten::clone", operand(b, base)) for base in bases]
    given: dict[str, Any] = {}
    for name in (formal.name for formal in schema_of(b, target).arguments):
        if name in named:
            given[name] = named[name]
        elif isinstance(length := named.get(f"_{name}_length"), int):
            indices = range(min(length, len(named)))
            given[name] = [_view(b, f"_{name}_{i}", named, copies) for i in indices]
        elif f"_{name}_base_index" in named or f"_{name}_length" in named:
            given[name] = _view(b, f"_{name}", named, copies)
    results = call_overload(b, target, (), given)
    return [*results, *copies] if results else [None, *copies]


def _view(b: Builder, prefix: str, named: Mapping[str, Any], bases: list[Any]) -> Value | None:
    if (index := named.get(f"{prefix}_base_index")) is None:
        return None
    if not (isinstance(index, int) and 0 <= index < len(bases)):
        raise b.error("an argument is a view of a base that is not there")
    for name, suffixes in _VIEWS.items():
        if f"{prefix}_{suffixes[0]}" in named:
            settings = [named.get(f"{prefix}_{suffix}") for suffix in suffixes]
            return call_overload(b, OperatorName(name), [bases[index], *settings], {})[0]
    return operand(b, bases[index])
