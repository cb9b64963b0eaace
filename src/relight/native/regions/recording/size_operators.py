"""Symbolic sizes on their way through a program: as ints, as numbers in tensors, and pinned.

Only operators that are known to treat a size like an int are given one. All others get its value.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator as python
from collections.abc import Callable, Sequence
from typing import Any

from relight.native.regions.number_operations import NumberOperation
from relight.native.regions.trace import Call, Constant, Input, Leaf, Map, Node, Operand, Ramp
from relight.native.shapes.operations import Operation
from relight.native.shapes.reals import Real
from relight.native.shapes.symbolic import Symbolic, sizes_in, substituted
from relight.ops.builtins import number_arithmetic
from relight.ops.registry.table import Operator
from relight.ops.registry.traits import Trait
from relight.tensor.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType
from relight.tensor.primitives import pointwise as p
from relight.tensor.sizes import is_one, is_symbolic, least, most
from relight.types import structural as types

_Formulas = dict[object, Callable[..., Any]]

# The formula of each primitive, for a trace's arithmetic on sizes that it holds in tensors.
_COMPARISONS: _Formulas = {
    p.equal: python.eq,
    p.not_equal: python.ne,
    p.less: python.lt,
    p.less_equal: python.le,
    p.greater: python.gt,
    p.greater_equal: python.ge,
}
_ON_EITHER: _Formulas = {
    **_COMPARISONS,
    p.add: python.add,
    p.subtract: python.sub,
    p.multiply: python.mul,
    p.negate: python.neg,
    p.where: lambda condition, then, otherwise: then if condition else otherwise,
}
_ON_INTS: _Formulas = {
    **_ON_EITHER,
    p.floor_divide: python.floordiv,
    p.truncating_divide: number_arithmetic.truncating_divide,
    p.remainder: python.mod,
    p.absolute: lambda value: most(value, -value),
    p.minimum: least,
    p.maximum: most,
}
_ON_REALS: _Formulas = {
    **_ON_EITHER,
    p.divide: python.truediv,
    p.absolute: abs,
    p.floor: Real.floor,
    p.ceil: Real.ceil,
    p.trunc: Real.trunc,
    p.sqrt: lambda x: x.after(Operation.SQUARE_ROOT),
    p.round_to_even: lambda x: x.after(Operation.ROUND_TO_EVEN),
}
_INT_AS: dict[types.Type, Callable[[Any], Any]] = {types.INT: python.pos, types.BOOL: bool}
_EXTREMES = {"prim::min": least, "py::min": least, "prim::max": most, "py::max": most}
# Up to here, every int is a float exactly.
_EXACT = 1 << 53
_MOST_FORMULA_NODES = 96


def int_formula(operator: Operator) -> Callable[..., Any] | None:
    """What applies it to anything that stands for an int: a size, or the index of a loop."""
    if Trait.CONVERTS in operator.traits:
        return _INT_AS.get(operator.schema.result)
    return operator.function if Trait.INT_FORMULA in operator.traits else None


def on_ints(operator: Operator, args: Sequence[Any]) -> Any:
    """The operator's result as a formula, or None unless it has one and is given sizes."""
    function = int_formula(operator)
    if len(args) == 1 and isinstance(args[0], (list, tuple)):
        function, args = _EXTREMES.get(operator.schema.name), args[0]
    are_sizes = is_symbolic(*args) and all(type(arg) in (int, Symbolic) for arg in args)
    return function(*args) if function and are_sizes else None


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


def as_size(operand: Operand, symbol_of: Callable[[Input], Any] = lambda leaf: None) -> Any:
    """The value of one element as a size or a bool, or None if it is no formula of sizes."""
    return None if operand.dtype.is_floating else _remembered_size(operand.node, symbol_of, {})


def _remembered_size(node: Node, symbol_of: Callable[[Input], Any], known: dict[Node, Any]) -> Any:
    """A node is visited once, though `n + n` reads it twice."""
    if node not in known:
        known[node] = None
        if len(known) <= _MOST_FORMULA_NODES:
            # A division by 0, or a float that is not finite, is left to the trace.
            with contextlib.suppress(ArithmeticError, ValueError):
                known[node] = _size(node, symbol_of, known)
    return known[node]


def _size(node: Node, symbol_of: Callable[[Input], Any], known: dict[Node, Any]) -> Any:
    if node.dtype not in (INT64, INT32, BOOL, FLOAT64, FLOAT32) or not is_one(node.count):
        return None
    if isinstance(node, Ramp):
        return node.start
    if isinstance(node, Constant):
        return Real.of(node.data.item()) if node.dtype.is_floating else node.data.item()
    if isinstance(node, Input):
        return symbol_of(node)
    if not (function := _formula_of(node)):
        return None
    values = []
    for each in node.operands:
        if (value := _remembered_size(each.node, symbol_of, known)) is None:
            return None
        values.append(value)
    result = _as_dtype(function(*values), node.dtype)
    # The formula's guards fail wherever the step would.
    node.must_run &= result is None
    return result


def _formula_of(node: Node) -> Callable[..., Any] | None:
    if isinstance(node, Call) and isinstance(node.primitive, NumberOperation):
        operator = node.primitive.operator
        if FLOAT64 not in (node.dtype, *node.primitive.spec.operands):
            return int_formula(operator)
        if Trait.FLOAT_FORMULA in operator.traits:
            return lambda *values: operator.function(*map(_exact_real, values))
    if not isinstance(node, Map):
        return None
    if not node.primitive:
        return lambda value: value
    if node.dtype is BOOL and node.primitive not in _COMPARISONS:
        return None
    return (_ON_REALS if node.operands[-1].dtype.is_floating else _ON_INTS).get(node.primitive)


def _exact_real(value: Any) -> Real:
    """Python divides and compares larger ints more exactly than their floats."""
    if not (isinstance(value, Real) or -_EXACT <= value <= _EXACT):
        raise OverflowError
    return Real.of(value)


def _as_dtype(value: Any, dtype: DType) -> Any:
    if dtype.is_floating:
        return Real.of(value) if dtype is FLOAT64 else Real.of(value).after(Operation.TO_SINGLE)
    if dtype is BOOL:
        return bool(value)
    whole = math.trunc(value) if isinstance(value, Real) else value + 0
    return whole if -dtype.largest <= whole <= dtype.largest else None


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
