"""Calls a custom operator that writes to its arguments, as a decomposed program does: on copies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from relight.frontend.builder import Builder
from relight.frontend.exported.operands import operand
from relight.frontend.exported.operators import call_overload, schema_of
from relight.frontend.exported.program import OperatorName
from relight.ir.graph import Value
from relight.types.structural import ListType, without_none

# The views that an argument may be of its base, and the suffixes of the operands that describe it.
_VIEWS = {
    "aten::as_strided": ("size", "stride", "storage_offset"),
    "aten::slice": ("slice_dim", "slice_start", "slice_end"),
}


def call_on_copies(b: Builder, target: OperatorName, named: Mapping[str, Any]) -> list[Any]:
    """Gives the operator's results, or one None, and then the copies.

    `auto_functionalized` copies each written argument. `auto_functionalized_v2` copies
    `_all_bases`, and has operands such as `_x_base_index` in the place of a written `x`.
    """
    formals = schema_of(b, target).arguments
    written = [formal for formal in formals if formal.alias and formal.alias.is_written]
    given = {formal.name: named[formal.name] for formal in formals if formal.name in named}
    if isinstance(bases := named.get("_all_bases"), list):
        copies = [_copy(b, base) for base in bases]
        for formal in written:
            prefix = f"_{formal.name}"
            if not isinstance(without_none(formal.type), ListType):
                given[formal.name] = _view(b, prefix, named, copies)
            elif isinstance(length := named.get(f"{prefix}_length"), int):
                indices = range(min(length, len(named)))
                given[formal.name] = [_view(b, f"{prefix}_{i}", named, copies) for i in indices]
            else:
                given[formal.name] = None
    else:
        copies = [_copy(b, given.get(formal.name)) for formal in written]
        given.update(zip((formal.name for formal in written), copies))
    results = call_overload(b, target, (), given)
    return [*results, *copies] if results else [None, *copies]


def _copy(b: Builder, given: Any) -> Any:
    if isinstance(given, list):
        return [_copy(b, each) for each in given]
    return None if given is None else b.call("aten::clone", operand(b, given))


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
