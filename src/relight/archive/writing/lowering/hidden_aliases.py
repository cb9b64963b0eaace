"""Finds the values that share memory without PyTorch's alias analysis knowing it.

It misses that one trip of a loop gets the last one's results, that a loop of no trips gives its
inputs, and that an operator such as `type_as` may give its argument. So it takes the `[]` below
for a constant, and every chunk is then the same list:

    for x in xs:
        chunk.append(x)
        if len(chunk) == 3:
            chunk = []

PyTorch assumes that whatever is put in a list may share memory with any other such value. So saved
code puts these in lists, in a branch that is never taken.
"""

from __future__ import annotations

from relight.archive.writing.lowering.emitter import Emitter
from relight.ir.graph import Node, Value
from relight.ops.registry.traits import Trait
from relight.passes.effects import traits_of
from relight.types.nominal import ClassType
from relight.types.structural import TENSOR, ListType


def carried_at_risk(e: Emitter, loop: Node) -> list[int]:
    """The positions of the variables that the loop rebinds, to values that may be written."""
    (body,) = loop.blocks
    carried = enumerate(zip(body.parameters[1:], body.returns[1:], loop.outputs))
    return [
        position
        for position, (parameter, result, output) in carried
        if _before_writes(result) is not parameter and _is_of_written_type(e, output)
        if e.aliases.is_written(output) or not e.aliases.stays_inside(output)
    ]


def hides_written_alias(e: Emitter, node: Node) -> bool:
    """Whether its schema promises a new tensor, which may be an argument and may be written."""
    if not (node.schema and node.kind.startswith("aten::") and e.lowering.survey.writes_tensors):
        return False
    if any(each.alias for each in node.schema.returns):
        return False
    may_alias = Trait.MAY_ALIAS in traits_of(node) or node.schema.result == ListType(TENSOR)
    return may_alias and any(map(e.aliases.is_written, node.outputs))


def _before_writes(value: Value) -> Value:
    """`x`, for the result of `x.add_(1).relu_()`."""
    while isinstance(node := value.definer, Node) and node.schema and node.schema.arguments:
        if not all(each.is_written for each in (node.schema.arguments[0], *node.schema.returns)):
            break
        value = node.inputs[0]
    return value


def _is_of_written_type(e: Emitter, value: Value) -> bool:
    survey, parts = e.lowering.survey, list(value.type.walk())
    # TorchScript has no lists of modules.
    if any(isinstance(part, ClassType) and part.is_module for part in parts):
        return False
    return (TENSOR in parts and survey.writes_tensors) or survey.changes_any(value.type)
