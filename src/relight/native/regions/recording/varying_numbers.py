"""Numbers that change from call to call. They are recorded as 0-d tensors.

Arithmetic on them is a `NumberOperation`, unless it is a formula of sizes: see `size_operators`.
`number_operands` passes them to the operators on tensors.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from relight.ir import kinds
from relight.ir.graph import Node
from relight.native.host.number_kernel import DTYPES
from relight.native.regions.number_operations import number_operations
from relight.native.regions.recording.tracer import Tracer
from relight.native.shapes.symbolic import Symbolic
from relight.ops.builtins.number_arithmetic import HIGHEST, LOWEST
from relight.ops.registry.table import Operator, overloads
from relight.ops.registry.traits import Trait
from relight.ops.tensors.items import only_element
from relight.tensor import dtypes
from relight.tensor.core import Number, Tensor
from relight.tensor.dtypes import BOOL, FLOAT64, INT64, WIDEST, DType
from relight.tensor.promotion import as_tensor, duplicate, size_as
from relight.tensor.sizes import is_symbolic, least, most

_NUMBERS = {Number, Symbolic, bool, int, float}
_ORDERS = {
    f"{space}::{name}": name[0] == "g"
    for space in ("aten", "py")
    for name in ("lt", "le", "gt", "ge")
}


def as_number(tensor: Tensor) -> Number:
    return Number(tensor.storage, tensor.dtype, (), (), tensor.offset)


def dtype_of(value: Any) -> DType:
    if type(value) is Symbolic:
        return INT64
    return value.dtype if isinstance(value, Tensor) else dtypes.of_scalar(value, FLOAT64)


def _are_numbers(values: Sequence[Any]) -> bool:
    return _NUMBERS.issuperset(map(type, values))


def like(value: Any) -> Any:
    """`value` with a plain number of the same kind for each changing one, to ask for its type."""
    if isinstance(value, tuple):
        return type(value)(map(like, value))
    return value.dtype.wrap(0) if type(value) is Number else value


def apply(tracer: Tracer, operator: Operator, args: Sequence[Any]) -> Number | None:
    """The result of an operator that gives a number, or None if it needs to know its arguments."""
    if Trait.CONVERTS in operator.traits and len(args) == 1:
        source = size_as(args[0], INT64) if is_symbolic(args[0]) else args[0]
        return _convert(tracer, operator, source) if isinstance(source, Tensor) else None
    is_changing = not {Number, Symbolic}.isdisjoint(map(type, args))
    return _compute(tracer, operator, args) if is_changing and _are_numbers(args) else None


def _compute(tracer: Tracer, operator: Operator, args: Sequence[Any]) -> Number | None:
    given = [*map(dtype_of, args)]
    for position, formal in enumerate(operator.schema.arguments[: len(args)]):
        declared = DTYPES.get(formal.type, given[position])
        if declared is not given[position] and (declared, given[position]) != (INT64, BOOL):
            return None
        given[position] = declared
    if any(type(arg) is int and not LOWEST <= arg <= HIGHEST for arg in args):
        return None
    if not (operations := number_operations(operator, *given)):
        return None
    operands = [
        (size_as if type(arg) is Symbolic else as_tensor)(arg, dtype)
        for arg, dtype in zip(args, given)
    ]
    operation = next(iter(operations.values()))
    if operation.spec.may_fail:
        # This raises if the call does, which then needs no plan.
        usual = (tracer.peek(each, 0.5 if each.dtype is FLOAT64 else 1) for each in operands)
        value = operator.function(*(each.item() for each in usual))
        if dtype_of(value) not in operations:
            return None
        operation = operations[dtype_of(value)]
    return as_number(operation(*operands))


def _convert(tracer: Tracer, operator: Operator, tensor: Tensor) -> Number | None:
    schema, category = operator.schema, tensor.dtype.category
    dtype = DTYPES.get(schema.result, WIDEST[category])
    is_strict = schema.name.endswith("Implicit") or schema.name == "py::index"
    is_int = category is INT64.category
    if tensor.dtype.is_complex or (is_strict and (tensor.ndim or (dtype is INT64 and not is_int))):
        return None
    if dtype is INT64 and tensor.dtype.is_floating:
        element = as_number(duplicate(only_element(tensor), FLOAT64))
        return _compute(tracer, _overload("aten::Int", "float"), [element])
    # A copy, so that a later write to the tensor leaves the number alone.
    return as_number(duplicate(only_element(tensor), dtype))


def _overload(name: str, overload: str) -> Operator:
    return next(each for each in overloads(name) if each.schema.overload == overload)


class Chosen(NamedTuple):
    """Stands for the condition of an `if` whose result is already known."""

    value: Any


def choice(tracer: Tracer, comparison: Node, args: Sequence[Any]) -> Chosen | None:
    """The result of `a if a > b else b` and its like, where ints change: `max`, with no guard.

    That is also how `min` and `max` are compiled from source.
    """
    is_greater = _ORDERS.get(comparison.kind)
    if is_greater is None or len(comparison.output.uses) != 1 or {*map(type, args)} == {int}:
        return None
    branch = comparison.output.uses[0][0]
    if not (isinstance(branch, Node) and branch.kind == kinds.IF and len(branch.outputs) == 1):
        return None
    results, operands = [block.returns[0] for block in branch.blocks], [*comparison.inputs]
    if any(block.nodes for block in branch.blocks) or results not in (operands, operands[::-1]):
        return None
    if not (_are_numbers(args) and {*map(dtype_of, args)} == {INT64}):
        return None
    is_most = is_greater == (results == operands)
    if Number not in map(type, args):
        return Chosen((most if is_most else least)(*args))
    extreme = _compute(tracer, _overload("prim::max" if is_most else "prim::min", "int"), args)
    return None if extreme is None else Chosen(extreme)
