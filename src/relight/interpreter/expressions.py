"""The text for a node that has no blocks and calls no graph."""

from __future__ import annotations

from collections.abc import Sequence

from relight.interpreter import structure
from relight.interpreter.fast_paths import FAST_PATHS
from relight.interpreter.templates import may_overflow, may_wrap, template_of
from relight.interpreter.writer import FunctionWriter, tuple_display
from relight.ir import kinds
from relight.ir.graph import Node
from relight.ops.builtins.number_arithmetic import overflow
from relight.tensor.dtypes import INT64
from relight.values.objects import Object

_FITS = f"{-1 << 63} <= {{}} <= {(1 << 63) - 1}"


def expression(writer: FunctionWriter, node: Node, inputs: Sequence[str]) -> str:
    bind = writer.bind
    match node.kind:
        case kinds.GET_ATTR:
            return f"{inputs[0]}.slots[{structure.slot_of(node)}]"
        case kinds.SET_ATTR:
            return f"{inputs[0]}.set({structure.slot_of(node)}, {inputs[1]})"
        case kinds.CREATE_OBJECT:
            return writer.call(node.output.type.python_class or Object, bind(node.output.type))
        case kinds.ISINSTANCE if classes := structure.telling_classes(node):
            return f"type({inputs[0]}) in {bind(classes)}"
        case kinds.LIST_CONSTRUCT:
            return f"[{', '.join(inputs)}]"
        case kinds.TUPLE_CONSTRUCT:
            class_ = node.output.type.python_class
            return writer.call(class_, tuple_display(inputs)) if class_ else tuple_display(inputs)
        case kinds.TUPLE_UNPACK | kinds.CAST:
            return inputs[0]
    function, extra = structure.implementation(node)
    if template := template_of(node):
        return template.format(*inputs)
    call = writer.call(function, *inputs, *map(bind, extra))
    fast_path = node.schema and FAST_PATHS.get(node.schema.full_name)
    return f"{writer.call(fast_path, *inputs)} or {call}" if fast_path else call


def range_check(writer: FunctionWriter, node: Node, targets: Sequence[str]) -> str | None:
    """The line that follows the node's expression, if that may give too large an int."""
    if may_overflow(node):
        return f"if not {_FITS.format(*targets)}: {writer.call(overflow)}"
    if may_wrap(node):
        return (
            f"if not {_FITS.format(*targets)}: {targets[0]} = {writer.call(INT64.wrap, *targets)}"
        )
    return None
