"""Symbolic sizes on their way through a program: as ints, as numbers in tensors, and pinned.

Only operators that are known to treat a size like an int are given one. All others get its value.
"""

from __future__ import annotations

import functools
import operator as python
from collections.abc import Callable, Sequence
from typing import Any

from relight.native.regions.trace import Constant, Input, Leaf, Map, Node, Operand, Ramp
from relight.native.shapes.symbolic import Symbolic, sizes_in, substituted
from relight.ops.builtins import number_arithmetic
from relight.ops.registry.table import Operator
from relight.ops.registry.traits import Trait
from relight.tensor.dtypes import BOOL, INT64
from relight.tensor.primitives import pointwise as p
from relight.tensor.sizes import is_one, least, most
from relight.types import structural as types

COMPARISONS: dict[str, Any] = {
    "eq": p.equal,
    "ne": p.not_equal,
    "lt": p.less,
    "le": p.less_equal,
    "gt": p.greater,
    "ge": p.greater_equal,
}
# These suit whatever stands for an int: a size, or the index of a loop.
INT_OPERATORS: dict[str, Callable[..., Any]] = {
    **{
        f"{space}::{name}": getattr(python, name)
        for space in ("aten", "py")
        for name in ("add", "sub", "mul", "neg", "floordiv", *COMPARISONS)
    },
    **dict.fromkeys(("aten::Int", "py::int", "py::index", "py::pos"), lambda value: value),
    **dict.fromkeys(("aten::Bool", "py::bool"), bool),
    **dict.fromkeys(("prim::abs", "py::abs"), abs),
    "aten::__derive_index": lambda index, start, step: start + index * step,
}
_ON_SIZES: dict[str, Callable[..., Any]] = INT_OPERATORS | {
    **dict.fromkeys(("aten::remainder", "py::mod"), python.mod),
    "prim::min": least,
    "prim::max": most,
    "aten::__range_length": number_arithmetic.range_length,
    "aten::__round_to_zero_floordiv": number_arithmetic.truncating_divide,
}
_ON_ELEMENTS: dict[object, Callable[..., Any]] = {
    **{primitive: getattr(python, name) for name, primitive in COMPARISONS.items()},
    p.add: python.add,
    p.subtract: python.sub,
    p.multiply: python.mul,
    p.negate: python.neg,
    p.floor_divide: python.floordiv,
    p.truncating_divide: number_arithmetic.truncating_divide,
    p.remainder: python.mod,
    p.minimum: least,
    p.maximum: most,
    p.where: lambda condition, then, otherwise: then if condition else otherwise,
}
_LARGEST = (1 << 63) - 1
_MOST_FORMULA_NODES = 96


def on_ints(name: str, args: Sequence[Any]) -> Any:
    """The result of a scalar operator, or None if it is not one of the few on sizes."""
    if name not in _ON_SIZES or not all(type(arg) in (int, Symbolic) for arg in args):
        return None
    return _fitting(_ON_SIZES[name](*args))


def _fitting(value: Any) -> Any:
    return value if -_LARGEST <= value <= _LARGEST else None


@functools.cache
def _takes_sizes(operator: Operator) -> Sequence[bool]:
    """For each argument, whether this is an operator on tensors that declares it as ints."""
    schema = operator.schema
    every = [
        part
        for each in (*(a.type for a in schema.arguments), schema.result)
        for part in each.walk()
    ]
    is_ours = types.TENSOR in every and schema.name.startswith("aten::")
    ints = (types.INT, types.ListType(types.INT))
    return [is_ours and types.without_none(formal.type) in ints for formal in schema.arguments]


def admitted(operator: Operator, args: list[Any]) -> list[Any]:
    """`args`, with their sizes pinned wherever the operator does not take symbolic ones."""
    traits = operator.traits
    on_sequence = Trait.SIZES_IN_SEQUENCE in traits and isinstance(args[0], (list, tuple))
    if on_sequence or Trait.SIZES_ANYWHERE in traits:
        return args
    allowed = (False, True) if Trait.SIZES_IN_INDEX in traits else _takes_sizes(operator)
    skips_first = Trait.SIZES_IN_DICT in traits
    return [
        arg
        if (n < len(allowed) and allowed[n]) or (skips_first and not n and isinstance(arg, dict))
        else pinned(arg)
        for n, arg in enumerate(args)
    ]


def pinned(value: Any) -> Any:
    """`value` with plain ints for its sizes. Lists and dicts stay the same objects."""
    if type(value) is Symbolic:
        return int(value)
    if isinstance(value, list):
        value[:] = map(pinned, value)
    elif isinstance(value, dict):
        value.update((key, pinned(item)) for key, item in [*value.items()])
    elif isinstance(value, tuple):
        items = [*map(pinned, value)]
        if any(map(python.is_not, items, value)):
            return tuple.__new__(type(value), items)
    elif type(value) is slice:
        return slice(*map(pinned, (value.start, value.stop, value.step)))
    return value


def as_size(operand: Operand, symbol_of: Callable[[Input], Any]) -> Any:
    """The value of one element as a size or a bool, or None if it is no formula of sizes."""
    return _remembered_size(operand.node, symbol_of, {})


def _remembered_size(node: Node, symbol_of: Callable[[Input], Any], known: dict[Node, Any]) -> Any:
    """A node is visited once, though `n + n` reads it twice."""
    if node not in known:
        known[node] = None
        if len(known) <= _MOST_FORMULA_NODES:
            known[node] = _size(node, symbol_of, known)
    return known[node]


def _size(node: Node, symbol_of: Callable[[Input], Any], known: dict[Node, Any]) -> Any:
    if node.dtype not in (INT64, BOOL) or not is_one(node.count):
        return None
    if isinstance(node, Ramp):
        return node.start
    if isinstance(node, (Constant, Input)):
        return node.data.item() if isinstance(node, Constant) else symbol_of(node)
    if not isinstance(node, Map):
        return None
    if node.primitive not in _ON_ELEMENTS and node.name != "copy":
        return None
    values = []
    for each in node.operands:
        if (value := _remembered_size(each.node, symbol_of, known)) is None:
            return None
        values.append(value)
    if node.primitive is None:
        return values[0]
    is_logic = node.dtype is BOOL and node.primitive not in COMPARISONS.values()
    return None if is_logic else _fitting(_ON_ELEMENTS[node.primitive](*values))


def pin_if_made_of_sizes(operand: Operand) -> bool:
    """Pins all that `operand` depends on, if that is nothing but sizes and constants."""
    seen: set[Node] = {operand.node}
    pending, found = [operand.node], [*sizes_in(operand)]
    while pending:
        node = pending.pop()
        if isinstance(node, Leaf) and not isinstance(node, Constant):
            return False
        found += node.symbolic_sizes()
        unseen = {each.node for each in node.operands} - seen
        pending += unseen
        seen |= unseen
    substituted(found, int)
    return True
