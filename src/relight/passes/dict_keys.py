"""Finds the keys that a method looks up in its dict arguments, which their types do not say."""

from __future__ import annotations

from relight.ir.graph import Graph
from relight.passes.inlining import inline_calls
from relight.types.structural import STR, DictType

_READS, _WRITES = "aten::__getitem__", "aten::_set_item"


def keys_read(graph: Graph) -> dict[int, list[str]]:
    """By the parameter's position. Only constant keys that are not set before their use."""
    if not any(isinstance(each.type, DictType) for each in graph.parameters):
        return {}
    graph = graph.copy()
    inline_calls(graph)
    first_uses: dict[int, dict[str, str]] = {}
    for node in graph.walk():
        if node.kind in (_READS, _WRITES) and node.inputs[0] in graph.parameters:
            owner, key = node.inputs[:2]
            if key.is_constant and key.type is STR:
                uses = first_uses.setdefault(graph.parameters.index(owner), {})
                uses.setdefault(key.constant, node.kind)
    return {
        position: [key for key, kind in uses.items() if kind == _READS]
        for position, uses in first_uses.items()
    }
