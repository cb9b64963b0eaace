"""Undoes some habits of saved code, for the reader's sake and so that sizes can be symbolic."""

from __future__ import annotations

import contextlib

from relight.errors import ExecutionError
from relight.ir import kinds
from relight.ir.graph import UNBOUNDED, Graph, Node, Value
from relight.ops.registry import table
from relight.tensor import dtypes
from relight.tensor.core import Tensor
from relight.types.structural import BOOL, DEVICE, FLOAT, INT, TENSOR
from relight.values.objects import Device

# What traced code does to the 0-d tensors that hold its sizes, and the same on ints.
_ON_INTS = {
    **{f"aten::{name}": f"aten::{name}" for name in ("add", "sub", "mul", "neg", "remainder")},
    "aten::floor_divide": "aten::floordiv",
    "legacy::div": "aten::__round_to_zero_floordiv",
}
_BY_ROUNDING = {"floor": "aten::floordiv", "trunc": "aten::__round_to_zero_floordiv"}
_IDLE = (
    *(kinds.CONSTANT, kinds.GET_ATTR, kinds.UNINITIALIZED, kinds.LIST_CONSTRUCT),
    *("prim::NumToTensor", "aten::device"),
)


def is_only_read(value: Value) -> bool:
    """Whether it goes only to operators, and to none that could change it or hand it on."""
    for user, position in value.uses:
        schema = user.schema if isinstance(user, Node) else None
        if not schema or schema.name.startswith("py::") or position >= len(schema.arguments):
            return False
        if schema.name in ("prim::max", "prim::min") and len(schema.arguments) == 2:
            return False
        alias = schema.arguments[position].alias
        if alias and (alias.is_written or schema.name != "aten::__getitem__"):
            return False
    return True


def _insert(before: Node, node: Node) -> Value:
    assert before.block
    node.block = before.block
    before.block.nodes.insert(before.block.nodes.index(before), node)
    return node.output


def _int_operation(node: Node) -> tuple[str, list[Value]] | None:
    first, options = node.inputs[:2], [v.constant if v.is_constant else v for v in node.inputs[2:]]
    if node.kind == "aten::div" and len(options) == 1 and options[0] in _BY_ROUNDING:
        return _BY_ROUNDING[options[0]], first
    return (_ON_INTS[node.kind], first) if node.kind in _ON_INTS and options in ([], [1]) else None


def _as_int(value: Value, known: dict[Value, Value]) -> Value | None:
    node = value.definer
    if value.is_constant and isinstance(held := value.constant, Tensor) and isinstance(node, Node):
        if held.dtype is dtypes.INT64 and not held.sizes and is_only_read(value):
            return _insert(node, Node.constant(held.array.item(), INT))
    return value if value.type is INT else known.get(value)


def _fold_sizes(graph: Graph) -> set[Node]:
    """Gives the tensor operators that now have a twin on ints."""
    known: dict[Value, Value] = {}
    twinned = set()
    for node in list(graph.walk()):
        if node.kind == "aten::Int" and node.inputs[0] in known:
            node.output.replace_uses_with(known[node.inputs[0]])
            node.remove()
        elif [output.type for output in node.outputs] != [TENSOR] or not is_only_read(node.output):
            continue
        elif node.kind == "prim::NumToTensor" and node.inputs[0].type is INT:
            known[node.output] = node.inputs[0]
        elif (found := _int_operation(node)) and any(value in known for value in found[1]):
            operands = list(filter(None, (_as_int(value, known) for value in found[1])))
            if len(operands) == len(found[1]):
                family = (each.schema for each in table.overloads(found[0]))
                schema = next(each for each in family if each.overload == "int")
                twin = Node(found[0], operands, [INT], node.span, schema)
                known[node.output] = _insert(node, twin)
                twinned |= {node, twin}
    return twinned


def _is_whole_slice(node: Node) -> bool:
    if node.kind != "aten::slice" or node.output.type is not TENSOR:
        return False
    start, end, step = (value.constant if value.is_constant else value for value in node.inputs[2:])
    return start in (None, 0) and end in (None, UNBOUNDED) and step == 1


def _drop_unused_outputs(node: Node) -> None:
    for position in reversed(range(len(node.outputs))):
        if not node.outputs[position].uses:
            del node.outputs[position]
            for block in node.blocks:
                block.remove_input(position)


def _fold_list(node: Node) -> None:
    if all(value.is_constant and value.type in (INT, FLOAT, BOOL) for value in node.inputs):
        items = [value.constant for value in node.inputs]
        node.output.replace_uses_with(_insert(node, Node.constant(items, node.output.type)))


def _fold_device(node: Node) -> None:
    with contextlib.suppress(ExecutionError):
        device = Device.parse(":".join(str(value.constant) for value in node.inputs))
        node.output.replace_uses_with(_insert(node, Node.constant(device, DEVICE)))


def simplified(original: Graph) -> Graph:
    graph = original.copy()
    removable = _fold_sizes(graph)
    for node in reversed(list(graph.walk())):
        if node.kind in (kinds.IF, kinds.WITH):
            _drop_unused_outputs(node)
        elif node.kind == kinds.LIST_CONSTRUCT and is_only_read(node.output):
            _fold_list(node)
        elif node.kind == "aten::device" and all(value.is_constant for value in node.inputs):
            _fold_device(node)
        elif _is_whole_slice(node) and len(node.output.uses) == 1:
            # `x[:, 0]` is saved as `x[:][:, 0]`.
            ((user, _),) = node.output.uses
            is_next = isinstance(user, Node) and user.kind in ("aten::slice", "aten::select")
            if is_next and isinstance(user, Node) and user.block is node.block:
                node.output.replace_uses_with(node.inputs[0])
                removable.add(node)
        if (node.kind in _IDLE or node in removable) and not node.output.uses:
            node.remove()
    return graph
