"""Which nodes may be members of a stretch, and how a block divides into stretches."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from typing import Any

from relight.interpreter.templates import template_of
from relight.ir import kinds
from relight.ir.graph import Block, Node, Value
from relight.ops.registry.matching import operator_of
from relight.types.structural import BOOL, FLOAT, INT, TENSOR


class Role(enum.Enum):
    # Gains little by translation, but need not end a stretch.
    SERVES = enum.auto()
    WORKS = enum.auto()
    WRITES = enum.auto()


# These take one course whatever the value of their `other`, `min` or `max`.
TAKING_ANY_NUMBER = frozenset(
    (
        *("add", "sub", "rsub", "mul", "div", "floor_divide", "remainder"),
        *("eq", "ne", "lt", "le", "gt", "ge", "clamp", "clamp_min", "clamp_max"),
    )
)
# The course of these depends on dtypes, ranks and numbers, and on no size.
TRACED = TAKING_ANY_NUMBER | {
    *("maximum", "minimum", "where", "masked_fill", "to", "type_as", "clone", "copy", "fill"),
    *("neg", "abs", "sign", "floor", "ceil", "reciprocal", "square", "pow", "sqrt", "rsqrt"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tanh", "erf", "atan2"),
    *("sigmoid", "relu", "relu6", "leaky_relu", "hardtanh", "elu", "selu", "gelu", "silu"),
    *("softplus", "hardsigmoid", "hardswish", "softmax", "log_softmax", "isnan", "zero"),
    *("__and__", "__or__", "__xor__", "bitwise_and", "bitwise_or", "bitwise_not"),
    *("logical_and", "logical_or", "logical_not"),
    *("sum", "prod", "max", "min", "amax", "amin", "any", "all"),
}
# The rest are spelled out, and go by the full name of the overload.
_SERVING = (
    *("select.int", "slice.Tensor", "unsqueeze", "squeeze", "squeeze.dim", "view", "reshape"),
    *("size.int", "len.Tensor", "numel", "dim", "__getitem__.t"),
)
_WORKING = (
    *("index.Tensor", "index.Tensor_hacked_twin", "index_select", "masked_select", "nonzero"),
    *("where", "cat", "argmax", "argmin", "tensor.int", "tensor.float", "tensor.bool"),
    *("item", "Int.Tensor", "Float.Tensor", "Bool.Tensor"),
    *("IntImplicit", "FloatImplicit", "ScalarImplicit"),
)
SPELLED = {
    **dict.fromkeys(("prim::dtype", "prim::device"), Role.SERVES),
    **{f"aten::{name}": Role.SERVES for name in _SERVING},
    **{f"aten::{name}": Role.WORKS for name in _WORKING},
    **dict.fromkeys(("aten::index_put_", "aten::index_put_.hacked_twin"), Role.WRITES),
}


def plain_name(node: Node) -> str:
    """Without the namespace, or the mark of an in-place form."""
    name = node.kind.removeprefix("aten::")
    return name if name.endswith("__") else name.removesuffix("_")


def role_of(node: Node) -> Role | None:
    if len(node.outputs) != 1:
        return None
    if node.kind in kinds.ALL:
        return Role.SERVES if node.kind in (kinds.GET_ATTR, kinds.LIST_CONSTRUCT) else None
    schema = node.schema or operator_of(node).schema
    if role := SPELLED.get(schema.full_name):
        return role
    if node.output.type is not TENSOR:
        are_numbers = all(value.type in (BOOL, INT, FLOAT) for value in node.inputs)
        return Role.SERVES if are_numbers and node.inputs and template_of(node) else None
    if plain_name(node) not in TRACED or schema.arguments[-1].name == "out":
        return None
    return Role.WORKS if node.kind.endswith(plain_name(node)) else Role.WRITES


# From a stretch's inputs to a tuple of its outputs, or to None if it gives up.
Runner = Callable[..., tuple[Any, ...] | None]
_LITERALS = (type(None), bool, int, float, str)


def is_literal(value: Value) -> bool:
    return value.is_constant and type(value.constant) in _LITERALS


class Stretch:
    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        inside, made = set(nodes), [node.output for node in nodes]
        read = dict.fromkeys(value for node in nodes for value in node.inputs)
        known = set(made)
        self.inputs = [value for value in read if value not in known and not is_literal(value)]
        self.outputs = [v for v in made if any(user not in inside for user, _ in v.uses)]


def divided(block: Block) -> Iterator[Node | Stretch]:
    """The block in order, except that constants may come early."""
    pending: list[Node] = []
    worthwhile = 0
    for node in block.nodes:
        if node.kind == kinds.CONSTANT:
            yield node
            continue
        role = role_of(node)
        if role:
            pending.append(node)
            worthwhile = worthwhile if role is Role.SERVES else len(pending)
        if role in (None, Role.WRITES):
            yield from _split(pending, worthwhile)
            pending, worthwhile = [], 0
        if not role:
            yield node
    yield from _split(pending, worthwhile)


def _split(nodes: list[Node], count: int) -> list[Node | Stretch]:
    return [Stretch(nodes[:count]), *nodes[count:]] if count else [*nodes]
