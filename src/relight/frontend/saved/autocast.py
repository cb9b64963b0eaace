"""Finds the autocast blocks of saved code. Their class does nothing but hold its arguments."""

from __future__ import annotations

import re
from typing import Any

from relight.frontend.builder import Builder
from relight.ir import kinds
from relight.ir.function import static_callee
from relight.ir.graph import Graph, Node, Value
from relight.types.nominal import ClassType
from relight.types.structural import BOOL, INT, STR

_CLASS = re.compile(
    r"__torch__\.torch\.(?:(cpu|cuda)\.)?(?:amp\.)?autocast_mode\.(?:___torch_mangle_\d+\.)?autocast"
)
_FIELDS = {"device": STR, "_enabled": BOOL, "fast_dtype": INT}
_FIELD_OF_PARAMETER = {"device_type": "device", "enabled": "_enabled"}


def mark_block(builder: Builder, manager: Value) -> None:
    """Starts the body of a `with` with a marker, if its manager is an autocast for the CPU."""
    owner = manager.type
    if not (isinstance(owner, ClassType) and (found := _CLASS.fullmatch(owner.name))):
        return
    known = _constant_fields(manager)
    if (found[1] or known.get("device", "cpu")) != "cpu":
        return
    if any(
        name not in owner.slots or owner.attribute_type(name) != t for name, t in _FIELDS.items()
    ):
        raise builder.unsupported(f"`{owner.name}` with these attributes")
    device, enabled, dtype = (
        builder.emit(kinds.GET_ATTR, [manager], [type_], name).output
        for name, type_ in _FIELDS.items()
    )
    if "_enabled" in known:
        enabled = builder.constant(bool(known["_enabled"]))
    if not found[1] and "device" not in known:
        is_cpu = builder.call("aten::eq", device, builder.constant("cpu"))
        inherited = builder.call("aten::is_autocast_cpu_enabled")
        choice = builder.emit(kinds.IF, [is_cpu], [BOOL])
        for each in (enabled, inherited):
            choice.add_block().add_return(each)
        enabled = choice.output
    builder.emit(kinds.AUTOCAST, [enabled, dtype], ())


def _constant_fields(manager: Value) -> dict[str, Any]:
    """Scripted code sets them through `__init__`, and frozen code directly."""
    given: dict[str, Value] = {}
    for user, position in manager.uses:
        if not isinstance(user, Node) or position:
            continue
        if user.kind == kinds.SET_ATTR:
            given[user.name] = user.inputs[1]
        elif user.kind == kinds.CALL_METHOD and user.name == "__init__":
            callee = static_callee(user)
            for formal, value in zip(callee.schema.arguments if callee else (), user.inputs):
                given[_FIELD_OF_PARAMETER.get(formal.name, "")] = value
    return {name: value.constant for name, value in given.items() if value.is_constant}


def write_casts(graph: Graph) -> None:
    if not graph.has(kinds.AUTOCAST):
        return
    # Imported late, since few archives have such a block.
    from relight.passes.autocast import apply_autocast
    from relight.passes.autocast_policies import TORCHSCRIPT

    apply_autocast(graph, TORCHSCRIPT)
