"""Guesses which blocks a call never runs, such as those for training, or those that raise.

What is in them must not split a region. A wrong guess costs only time: the region then refuses the
call, and is outlined again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relight.ir import kinds
from relight.ir.graph import Block, Graph, Node, Value
from relight.ops.registry.matching import operator_of
from relight.ops.registry.traits import Trait
from relight.passes.effects import traits_of
from relight.types.structural import ANY, NONE, alternatives
from relight.values.objects import Object

_TESTS = {
    *(
        f"{space}::{name}"
        for space in ("aten", "py")
        for name in ("eq", "ne", "lt", "le", "gt", "ge")
    ),
    *("aten::__not__", "aten::__and__", "aten::__or__", "aten::Bool", "py::bool"),
}
_UNKNOWN: Any = object()
# A value of which nothing is known but that it is not None.
_PRESENT: Any = object()


def always_raises(block: Block) -> bool:
    return any(
        node.kind == kinds.UNSUPPORTED
        or Trait.ONLY_RAISES in traits_of(node)
        or (node.kind == kinds.IF and all(map(always_raises, node.blocks)))
        for node in block.nodes
    )


class Expectations:
    """`samples` are the arguments of one call, of which only modules, flags and None count."""

    def __init__(self, graph: Graph, samples: Sequence[Any]) -> None:
        # A program that has a handler for an error expects it.
        handled = {
            each
            for node in graph.walk()
            if node.kind == kinds.TRY
            for each in node.blocks[0].walk()
        }
        self.raising = {
            block
            for node in graph.walk()
            if node.kind == kinds.IF and node not in handled
            for block in node.blocks
            if always_raises(block)
        }
        self.skipped = set(self.raising)
        # The names of the attributes that the graph assigns.
        self.assigned = {node.name for node in graph.walk() if node.kind == kinds.SET_ATTR}
        self._values: dict[Value, Any] = {
            parameter: sample if sample is None or isinstance(sample, (bool, Object)) else _PRESENT
            for parameter, sample in zip(graph.parameters, samples)
        }
        self._block(graph)
        # The guesses hold modules, which must not stay alive as long as the graph's cycles do.
        self._values.clear()

    def blocks_of(self, node: Node) -> list[Block]:
        """Those that are expected to run."""
        return [block for block in node.blocks if block not in self.skipped]

    def _is_settled(self, value: Value) -> bool:
        """Whether every call is expected to give it the same value."""
        known = self._values.get(value, _UNKNOWN)
        return known is not _UNKNOWN and known is not _PRESENT

    def _block(self, block: Block) -> None:
        for node in block.nodes:
            if node.kind == kinds.IF and self._is_settled(node.inputs[0]):
                self.skipped.add(node.blocks[bool(self._values[node.inputs[0]])])
            for inner in (taken := self.blocks_of(node)):
                self._block(inner)
            if node.kind == kinds.IF and len(taken) == 1:
                self._values.update(zip(node.outputs, map(self._guess, taken[0].returns)))
            elif len(node.outputs) == 1 and not node.blocks:
                self._values[node.output] = self._result(node, [*map(self._guess, node.inputs)])

    def _guess(self, value: Value) -> Any:
        known = self._values.get(value, _UNKNOWN)
        may_be_none = value.type is ANY or NONE in alternatives(value.type)
        return _PRESENT if known is _UNKNOWN and not may_be_none else known

    def _result(self, node: Node, inputs: list[Any]) -> Any:
        match node.kind, inputs:
            case kinds.CONSTANT, _:
                return node.output.constant
            case kinds.CAST, [value]:
                return value
            case kinds.GET_ATTR, [Object() as owner] if node.name not in self.assigned:
                slot = owner.type.slots.get(node.name)
                is_steady = slot is not None and owner.type.is_module and slot not in owner.volatile
                return owner[node.name] if is_steady else _UNKNOWN
            case (("aten::__is__" | "aten::__isnot__"), [first, second]):
                if (first is None or second is None) and first is not _UNKNOWN is not second:
                    return (first is second) == (node.kind == "aten::__is__")
        is_on_numbers = all(type(each) in (bool, int, float) for each in inputs)
        is_on_text = len(inputs) == 2 and all(type(each) is str for each in inputs)
        if node.kind in _TESTS and (is_on_numbers or is_on_text):
            return operator_of(node).function(*inputs)
        return _UNKNOWN
