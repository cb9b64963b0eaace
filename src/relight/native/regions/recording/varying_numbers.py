"""Scalars that change from call to call. They are recorded as 0-d tensors.

Their `aten::` operators are here, and their `py::` operators in `python_numbers`. An int that is
used as a size is a symbol instead: see `size_operators`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from relight.ir import kinds
from relight.ir.graph import Node
from relight.native.regions.recording import python_numbers
from relight.native.regions.recording.python_numbers import Conditions, dtype_of
from relight.native.regions.recording.size_operators import COMPARISONS
from relight.native.shapes.symbolic import Symbolic
from relight.ops.pointwise.arithmetic import mul, power
from relight.ops.registry.table import Operator
from relight.ops.tensors.conversion import fill_
from relight.ops.tensors.items import only_element
from relight.tensor import dtypes
from relight.tensor.core import Number, Tensor
from relight.tensor.dtypes import BOOL, FLOAT64, INT64, WIDEST, DType
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full
from relight.tensor.promotion import as_tensor, cast, duplicate, size_as
from relight.tensor.sizes import least, most
from relight.types import structural as types
from relight.types.schema import Schema
from relight.values.objects import CPU

_RESULTS: dict[types.Type, DType] = {types.BOOL: BOOL, types.INT: INT64, types.FLOAT: FLOAT64}

_ARITHMETIC: dict[str, Callable[..., Tensor]] = {
    "aten::add": p.add,
    "aten::sub": p.subtract,
    "aten::mul": p.multiply,
    "aten::neg": p.negate,
    "prim::abs": p.absolute,
    "prim::max": lambda a, b: (
        p.maximum(a, b) if a.dtype is INT64 else p.where(p.greater(a, b), a, b)
    ),
    "prim::min": lambda a, b: p.minimum(a, b) if a.dtype is INT64 else p.where(p.less(a, b), a, b),
    **{f"aten::{name}": primitive for name, primitive in COMPARISONS.items()},
}
_ON_FLOATS = {
    "aten::div": p.divide,
    "aten::pow": p.power,
    **{f"aten::{f.name}": f for f in (p.sqrt, p.exp, p.log, p.sin, p.cos, p.tanh)},
    "aten::round": p.round_to_even,
}
# Each is Python's function wherever that has a result which fits.
_TO_INT = {"aten::floor": "py::math_floor", "aten::ceil": "py::math_ceil", "aten::Int": "py::int"}
_LOGIC = {
    "aten::__not__": p.bitwise_not,
    "aten::__and__": p.bitwise_and,
    "aten::__or__": p.bitwise_or,
    "aten::__xor__": p.bitwise_xor,
}
_ORDERS = {
    f"{space}::{name}": name[0] == "g"
    for space in ("aten", "py")
    for name in ("lt", "le", "gt", "ge")
}
_BY_POSITIVE_INT = {"aten::floordiv": p.floor_divide, "aten::remainder": p.remainder}
_CONVERSIONS = ("aten::Int", "aten::Float", "aten::Bool", "aten::item")
_IMPLICIT_CONVERSIONS = ("aten::IntImplicit", "aten::FloatImplicit", "aten::ScalarImplicit")
_WITH_ALPHA = {f"aten::{name}.Tensor" for name in ("add", "add_", "sub", "sub_")}
# `compute` takes these as changing numbers, though the operators themselves do not.
_FREE_AS_SIZES = {
    "aten::fill_.Scalar": ("value",),
    **dict.fromkeys(_WITH_ALPHA, ("alpha",)),
    "aten::tensor.int": ("t",),
    "aten::as_tensor.int": ("t",),
    "aten::pow.Tensor_Scalar": ("exponent",),
}
# The arguments for which a 0-d tensor means the same as a float, as long as that fits the dtype.
_AS_TENSORS = {
    **dict.fromkeys(("aten::addcmul", "aten::addcdiv", "aten::index_fill"), ("value",)),
    "aten::lerp": ("weight",),
    "aten::linspace": ("start", "end"),
    "aten::pow": ("self", "exponent"),
}
_TO_TENSOR = ("prim::NumToTensor", "aten::tensor", "aten::as_tensor")

# The operators whose result is a changing number even when no argument is one.
READS_TENSOR = frozenset((*_CONVERSIONS, *_IMPLICIT_CONVERSIONS))


def _number(tensor: Tensor) -> Number:
    return Number(tensor.storage, tensor.dtype, (), (), tensor.offset)


def like(value: Any) -> Any:
    """`value` with a plain number of the same kind for each changing one, to ask for its type."""
    if isinstance(value, tuple):
        return type(value)(map(like, value))
    return value.dtype.wrap(0) if type(value) is Number else value


def with_sizes_as_numbers(operator: Operator, args: Sequence[Any]) -> list[Any]:
    """Symbolic sizes become changing numbers where those do: in arithmetic, and as operands."""
    is_scalar = all(type(arg) in (Number, Symbolic, bool, int, float) for arg in args)
    names = _FREE_AS_SIZES.get(operator.schema.full_name, operator.operands)
    free = {n for n, formal in enumerate(operator.schema.arguments) if formal.name in names}
    return [
        _number(full(Form(INT64, ()), arg))
        if type(arg) is Symbolic and (is_scalar or n in free)
        else arg
        for n, arg in enumerate(args)
    ]


class Chosen(NamedTuple):
    """Stands for the condition of an `if` whose result is already known."""

    value: Any


def choice(comparison: Node, args: Sequence[Any]) -> Chosen | None:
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
    if not all(a.dtype is INT64 if type(a) is Number else type(a) in (int, Symbolic) for a in args):
        return None
    is_most = is_greater == (results == operands)
    if Number not in map(type, args):
        return Chosen((most if is_most else least)(*args))
    numbers = (arg if type(arg) is Number else size_as(arg, INT64) for arg in args)
    return Chosen(_number((p.maximum if is_most else p.minimum)(*numbers)))


def compute(operator: Operator, args: Sequence[Any], conditions: Conditions) -> Tensor | None:
    """The operator's result for any value of its arguments, or None if it needs to know them."""
    schema = operator.schema
    name, first = schema.name, args[0]
    if (
        name in _TO_INT
        and isinstance(first, Tensor)
        and first.dtype.is_floating
        and schema.result == types.INT
    ):
        whole = python_numbers.compute(
            _TO_INT[name], [cast(only_element(first), FLOAT64)], conditions
        )
        return None if whole is None else _number(whole)
    if name in READS_TENSOR and isinstance(first, Tensor):
        return _convert(schema, first)
    if name in _TO_TENSOR and isinstance(first, Number):
        return _to_tensor(first, *args[1:])
    if name == "py::tensor" and isinstance(first, Number):
        return _from_data(first, *args[1:])
    if (restated := _with_floats_as_tensors(schema, args, conditions)) is not None:
        return operator.function(*restated)
    if schema.full_name == "aten::pow.Tensor_Scalar" and first.dtype in (FLOAT64, dtypes.FLOAT32):
        is_int = type(args[1]) is Number and args[1].dtype is INT64
        return power(*args) if is_int and conditions.is_of_sizes(args[1]) else None
    # Whether a number fits a dtype depends on its value.
    if schema.full_name in _WITH_ALPHA and type(args[2]) is Number:
        if not (
            first.dtype in (FLOAT64, dtypes.FLOAT32)
            and isinstance(args[1], Tensor)
            and args[1].dtype is first.dtype
        ):
            return None
        fits = p.less(p.absolute(as_tensor(args[2], FLOAT64)), first.dtype.largest)
        return operator.function(first, mul(*args[1:]), 1) if conditions.holds(fits) else None
    if schema.full_name == "aten::fill_.Scalar" and (
        first.dtype.is_floating or first.dtype in (INT64, dtypes.INT32)
    ):
        size = p.absolute(as_tensor(args[1], FLOAT64))
        fits = p.less(size, float(first.dtype.largest))
        return fill_(*args) if conditions.holds(fits) else None
    if not all(type(arg) in (Number, bool, int, float) for arg in args):
        return None
    if name.startswith("py::"):
        result = python_numbers.compute(name, args, conditions)
        return None if result is None else _number(result)
    if name == "aten::log" and len(args) == 2:
        return _number(p.divide(*(p.log(as_tensor(arg, FLOAT64)) for arg in args)))
    dtype = FLOAT64 if FLOAT64 in map(dtype_of, args) else INT64
    function = _ARITHMETIC.get(name)
    if name in _LOGIC:
        function, dtype = _LOGIC[name], dtype_of(first)
    elif name in _ON_FLOATS and not (
        name == "aten::pow" and _may_divide_by_zero(conditions, *args)
    ):
        function, dtype = _ON_FLOATS[name], FLOAT64
    elif name in _BY_POSITIVE_INT and dtype is INT64 and type(args[1]) is int and args[1] > 0:
        function = _BY_POSITIVE_INT[name]
    return _number(function(*(as_tensor(arg, dtype) for arg in args))) if function else None


def _with_floats_as_tensors(
    schema: Schema, args: Sequence[Any], conditions: Conditions
) -> list[Any] | None:
    """The arguments, if tensors can stand for all the changing ones."""
    names = _AS_TENSORS.get(schema.name.removesuffix("_"), ())
    changing = {
        formal.name: arg for formal, arg in zip(schema.arguments, args) if type(arg) is Number
    }
    if not changing or any(n not in names or v.dtype is not FLOAT64 for n, v in changing.items()):
        return None
    found = {arg.dtype for arg in args if type(arg) is Tensor}
    if schema.name == "aten::linspace":
        found = {dtypes.from_code(args[3], FLOAT64.category)}
    elif schema.name.startswith("aten::index_fill"):
        found = {args[0].dtype}
    if found not in ({dtypes.FLOAT32}, {FLOAT64}):
        return None
    (dtype,) = found
    for name, number in changing.items():
        size = p.absolute(number)
        if not conditions.holds(p.less(size, dtype.largest)):
            return None
        # Roots have shortcuts, which differ from `pow` at -0 and -inf.
        if name == "exponent" and conditions.holds(p.equal(size, 0.5)):
            return None
    return [duplicate(arg, dtype) if type(arg) is Number else arg for arg in args]


def _may_divide_by_zero(conditions: Conditions, base: Any, exponent: Any) -> bool:
    if not (isinstance(exponent, Number) or exponent < 0):
        return False
    if isinstance(base, Number) and conditions.is_of_sizes(base):
        return not conditions.holds(p.not_equal(base, 0))
    return isinstance(base, Number) or not base


def _convert(schema: Schema, tensor: Tensor) -> Number | None:
    dtype = _RESULTS.get(schema.result, WIDEST[tensor.dtype.category])
    can_fail = dtype is INT64 and tensor.dtype.is_floating
    can_fail |= schema.name == "aten::IntImplicit" and tensor.dtype.category is not INT64.category
    if can_fail or (schema.name in _IMPLICIT_CONVERSIONS and tensor.ndim):
        return None
    # A copy, so that a later write to the tensor leaves the number alone.
    return _number(duplicate(only_element(tensor), dtype))


def _from_data(number: Number, code: Any, device: Any) -> Tensor | None:
    if isinstance(code, Number) or device not in (None, CPU):
        return None
    dtype = dtypes.from_code(code, number.dtype.category)
    return duplicate(number, dtype) if dtype.is_floating or dtype is number.dtype else None


def _to_tensor(number: Number, *options: Any) -> Tensor | None:
    if not options:
        return duplicate(number, number.dtype)
    code, device, *requires_grad = options
    if isinstance(code, Number) or any(requires_grad) or (device and device.type == "meta"):
        return None
    rounded = cast(number, dtypes.default_of(number.dtype.category))
    return duplicate(rounded, dtypes.from_code(code, rounded.dtype))
