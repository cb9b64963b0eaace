"""Passes changing numbers to operators on tensors, so that a plan takes them as inputs.

Most operators name the arguments for which a 0-d tensor will do, as their `operands`. Those here
mean the same with a tensor only under a condition, which the plan checks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relight.native.regions.recording.size_operators import as_size
from relight.native.regions.recording.tracer import Tracer
from relight.native.regions.recording.varying_numbers import as_number
from relight.ops.pointwise.arithmetic import mul
from relight.ops.registry.table import Operator
from relight.ops.support import fits, overflow_text
from relight.tensor import dtypes
from relight.tensor.core import Number, Tensor
from relight.tensor.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from relight.tensor.primitives import pointwise as p
from relight.tensor.promotion import cast, duplicate, size_as
from relight.tensor.sizes import is_symbolic
from relight.types.schema import Schema
from relight.values.objects import CPU

_WITH_ALPHA = {f"aten::{name}.Tensor" for name in ("add", "add_", "sub", "sub_")}
# `apply` takes these sizes as changing numbers, though the operators themselves do not.
_FREE_AS_SIZES = {
    "aten::fill_.Scalar": ("value",),
    **dict.fromkeys(_WITH_ALPHA, ("alpha",)),
    "aten::tensor.int": ("t",),
    "aten::as_tensor.int": ("t",),
    "aten::pow.Tensor_Scalar": ("exponent",),
    "prim::NumToTensor.Scalar": ("a",),
}
# The arguments for which a 0-d tensor means the same as a float, as long as that fits the dtype.
_AS_TENSORS = {
    **dict.fromkeys(("aten::addcmul", "aten::addcdiv", "aten::index_fill"), ("value",)),
    **dict.fromkeys(("aten::pad", "aten::constant_pad_nd"), ("value",)),
    "aten::lerp": ("weight",),
    "aten::linspace": ("start", "end"),
    "aten::pow": ("self", "exponent"),
}
_TO_TENSOR = ("prim::NumToTensor", "aten::tensor", "aten::as_tensor")


def with_sizes_as_numbers(operator: Operator, args: Sequence[Any]) -> list[Any]:
    names = _FREE_AS_SIZES.get(operator.schema.full_name, operator.operands)
    free = {n for n, formal in enumerate(operator.schema.arguments) if formal.name in names}
    return [
        as_number(size_as(arg, INT64)) if is_symbolic(arg) and n in free else arg
        for n, arg in enumerate(args)
    ]


def apply(tracer: Tracer, operator: Operator, args: Sequence[Any]) -> Tensor | None:
    """The operator's result for any like numbers, or None if it needs to know them."""
    schema, first = operator.schema, args[0]
    if schema.name in _TO_TENSOR and isinstance(first, Number):
        return _to_tensor(first, *args[1:])
    if schema.name == "py::tensor" and isinstance(first, Number):
        return _from_data(first, *args[1:])
    restated = _with_floats_as_tensors(tracer, schema, args) or _restated(tracer, schema, args)
    return operator.function(*restated) if restated else None


def _restated(tracer: Tracer, schema: Schema, args: Sequence[Any]) -> Sequence[Any] | None:
    first, name = args[0], schema.full_name
    if name == "aten::pow.Tensor_Scalar" and first.dtype in (FLOAT64, FLOAT32):
        is_size = type(args[1]) is Number and as_size(tracer.operand(args[1])) is not None
        return args if is_size and args[1].dtype is INT64 else None
    if name in _WITH_ALPHA and type(args[2]) is Number and first.dtype in (FLOAT64, FLOAT32):
        is_alike = isinstance(args[1], Tensor) and args[1].dtype is first.dtype
        if is_alike and _fits(tracer, args[2], first.dtype):
            return first, mul(*args[1:]), 1
    if name == "aten::fill_.Scalar" and (first.dtype.is_floating or first.dtype in (INT64, INT32)):
        return args if type(args[1]) is Number and _fits(tracer, args[1], first.dtype) else None
    return None


def _fits(tracer: Tracer, number: Number, dtype: DType) -> bool:
    """An oracle is not asked, since a call whose number does not fit needs no plan: it raises."""
    if (key := (_fits, tracer.operand(number), dtype)) not in tracer.shared:
        if dtype.is_floating:
            condition = fits(number, dtype)
        else:
            # This is also false for NaN, and for ints that a float64 rounds out of range.
            condition = p.less(p.absolute(cast(number, FLOAT64)), float(dtype.largest))
        # Only there is it sure to raise: a lone element of a half type becomes infinite.
        error = overflow_text(dtype) if dtype is FLOAT32 else None
        tracer.shared[key] = _holds(tracer, condition, is_usual=True, error=error)
    return bool(tracer.shared[key])


def _holds(
    tracer: Tracer, condition: Tensor, is_usual: bool = False, error: str | None = None
) -> bool:
    """The answer in this call. A guard or a check holds later calls to it.

    What `is_usual` is taken to hold under an oracle. `error` is what a call raises if it does not.
    """
    if (known := as_size(tracer.operand(condition))) is not None:
        return bool(known)
    oracle = None if is_usual else tracer.symbols.oracle
    answer = oracle.condition() if oracle else bool(tracer.peek(condition, usual=True))
    if answer:
        tracer.check(tracer.operand(condition), error)
    else:
        tracer.check(tracer.operand(p.bitwise_not(condition)))
    return answer


def _with_floats_as_tensors(
    tracer: Tracer, schema: Schema, args: Sequence[Any]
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
    elif schema.name == "aten::pad" and args[2] != "constant":
        return None
    if found not in ({FLOAT32}, {FLOAT64}):
        return None
    (dtype,) = found
    for name, number in changing.items():
        # `pow` takes a float that is too large for an infinite one, and raises no error.
        if schema.name.removesuffix("_") != "aten::pow" and not _fits(tracer, number, dtype):
            return None
        # Roots have shortcuts, which differ from `pow` at -0 and -inf.
        if name == "exponent" and _holds(tracer, p.equal(p.absolute(number), 0.5)):
            root = 0.5 if _holds(tracer, p.greater(number, 0.0)) else -0.5
            is_base_tensor = type(args[0]) is Tensor
            return [args[0], root] if is_base_tensor else None
    return [duplicate(arg, dtype) if type(arg) is Number else arg for arg in args]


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
