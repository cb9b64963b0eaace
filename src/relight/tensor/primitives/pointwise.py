"""Primitives that compute each element from the elements in the same place.

Operands broadcast, and may be Python numbers. They must already share a dtype: promotion is the
operators' business.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from relight.errors import runtime_error, unsupported
from relight.tensor.array_counter import current_array_counter
from relight.tensor.core import Array, Tensor, adopt_as
from relight.tensor.dtypes import BOOL, INT8, UINT8, DType, Scalar
from relight.tensor.layout import (
    Dims,
    broadcast_sizes,
    broadcast_strides,
    contiguous_strides,
    is_dense,
    memory_order,
    strides_in_order,
)
from relight.tensor.primitive import Form, Primitive
from relight.tensor.primitives import special
from relight.tensor.sizes import same

Operand = Tensor | Scalar

# From this many elements on, it pays to get around a slow function of NumPy's with several others.
_MANY = 4096


def result_layout(tensors: list[Tensor]) -> tuple[Dims, Dims | None]:
    """The sizes and strides that PyTorch gives a pointwise result."""
    first = tensors[0]
    sizes, are_contiguous = first.sizes, True
    for tensor in tensors:
        if tensor.sizes is not sizes:
            sizes = broadcast_sizes(sizes, tensor.sizes)
        are_contiguous = are_contiguous and tensor.is_contiguous
    if are_contiguous:
        return sizes, None
    if all(same((t.sizes, t.strides), (sizes, first.strides)) for t in tensors) and is_dense(
        sizes, first.strides
    ):
        return sizes, first.strides
    strides = [broadcast_strides(tensor.sizes, tensor.strides, sizes) for tensor in tensors]
    return sizes, strides_in_order(sizes, memory_order(sizes, strides))


@functools.lru_cache(maxsize=4096)
def _known_layout(*layouts: Dims) -> tuple[Dims, Dims, bool]:
    """`result_layout` by the sizes and strides of each operand, and whether it is the usual one."""
    pairs = zip(layouts[::2], layouts[1::2])
    sizes, strides = result_layout([Tensor(None, BOOL, *pair) for pair in pairs])
    usual = contiguous_strides(sizes)
    return sizes, usual if strides is None else strides, strides in (None, usual)


class Pointwise(Primitive):
    """The last tensor operand gives the dtype of the computation, and of the numbers."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        result: DType | None = None,
        takes_complex: bool = False,
    ):
        super().__init__(name, self._rule, self._body)
        self.takes_complex = takes_complex
        self.function = function
        self.result = result

    def _rule(self, *operands: Operand) -> Form:
        tensors = [operand for operand in operands if isinstance(operand, Tensor)]
        if tensors[-1].dtype.is_complex and not self.takes_complex:
            raise unsupported(f"{self.name} of complex tensors")
        return Form(self.result or tensors[-1].dtype, *result_layout(tensors))

    def _body(self, *operands: Operand) -> Any:
        return self.function(*[o.array if isinstance(o, Tensor) else o for o in operands])

    def run(self, *args: Any) -> Tensor:
        arrays: list[Any] = []
        layouts: list[Dims] = []
        for operand in args:
            if isinstance(operand, Tensor):
                dtype, array = operand.dtype, operand.known_array
                layouts += operand.sizes, operand.strides
                operand = operand.array if array is None else array
            arrays.append(operand)
        if dtype.is_complex or current_array_counter():
            return super().run(*args)
        sizes, strides, is_usual = _known_layout(*layouts)
        dtype, values = self.result or dtype, self.function(*arrays)
        if is_usual:
            return Tensor(None, dtype, sizes, strides, 0, np.asarray(values, dtype.numpy, "C"))
        return adopt_as(values, dtype, sizes, strides)


@functools.cache
def _one(dtype: np.dtype[Any]) -> Array:
    return np.ones((), dtype)


def _sigmoid(x: Array) -> Any:
    # NumPy takes twice as long over a Python number as over an array.
    one = _one(x.dtype)
    return one / (one + np.exp(-x))


def _expm1(x: Array) -> Any:
    if x.size < _MANY or x.dtype != np.float32:
        return np.expm1(x)
    # On most processors NumPy has vector code for `tanh` and `exp`, and none for `expm1`.
    return np.tanh(x * 0.5) * (np.exp(x) + 1)


def _where(condition: Array, first: Any, second: Any) -> Any:
    if condition.size < _MANY or (dtype := np.result_type(first, second)).itemsize not in (4, 8):
        return np.where(condition, first, second)
    # NumPy branches on each element, which is slow where the condition follows no pattern.
    first, second = (np.asarray(each, dtype).view(f"i{dtype.itemsize}") for each in (first, second))
    chosen = (first ^ second) * condition
    chosen ^= second
    return chosen.view(dtype)


def _has_no_zero(values: Any) -> bool:
    return bool(values.all() if getattr(values, "ndim", 0) else values)


def _integer_division(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """NumPy answers 0 where PyTorch refuses."""

    def checked(dividend: Any, divisor: Any) -> Any:
        result = function(dividend, divisor)
        if result.dtype.kind != "f" and result.size and not _has_no_zero(divisor):
            raise runtime_error("ZeroDivisionError: integer division by zero")
        return result

    return checked


def _truncating_divide(dividend: Any, divisor: Any) -> Any:
    return (dividend - np.fmod(dividend, divisor)) // divisor


def _integer_power(base: Any, exponent: Any) -> Any:
    # A negative power truncates to 0, unless the base is 1 or -1.
    is_negative = np.less(exponent, 0)
    power = np.power(base, np.where(is_negative, exponent & 1, exponent))
    return np.where(is_negative & (np.abs(base) != 1), 0, power)


add = Pointwise("add", np.add, takes_complex=True)
subtract = Pointwise("subtract", np.subtract, takes_complex=True)
multiply = Pointwise("multiply", np.multiply, takes_complex=True)
divide = Pointwise("divide", np.divide, takes_complex=True)
floor_divide = Pointwise("floor_divide", _integer_division(np.floor_divide))
truncating_divide = Pointwise("truncating_divide", _integer_division(_truncating_divide))
remainder = Pointwise("remainder", _integer_division(np.remainder))
fmod = Pointwise("fmod", _integer_division(np.fmod))
power = Pointwise("power", np.power, takes_complex=True)
integer_power = Pointwise("integer_power", _integer_power)
maximum = Pointwise("maximum", np.maximum)
minimum = Pointwise("minimum", np.minimum)
atan2 = Pointwise("atan2", np.arctan2)
hypot = Pointwise("hypot", np.hypot)
copysign = Pointwise("copysign", np.copysign)
nextafter = Pointwise("nextafter", np.nextafter)
gcd = Pointwise("gcd", np.gcd)

negate = Pointwise("negate", np.negative, takes_complex=True)
absolute = Pointwise("absolute", np.absolute)
conjugate = Pointwise("conjugate", np.conjugate, takes_complex=True)
floor = Pointwise("floor", np.floor)
ceil = Pointwise("ceil", np.ceil)
trunc = Pointwise("trunc", np.trunc)
round_to_even = Pointwise("round_to_even", np.rint)
# The nearest byte, or of two the even one. NaN becomes the highest, as it does in FBGEMM.
to_unsigned_byte = Pointwise("saturate", lambda x: np.rint(np.fmin(x, 255).clip(0)), UINT8)
to_signed_byte = Pointwise("saturate", lambda x: np.rint(np.fmin(x, 127).clip(-128)), INT8)
sqrt = Pointwise("sqrt", np.sqrt, takes_complex=True)
exp = Pointwise("exp", np.exp, takes_complex=True)
exp2 = Pointwise("exp2", np.exp2, takes_complex=True)
expm1 = Pointwise("expm1", _expm1, takes_complex=True)
log = Pointwise("log", np.log, takes_complex=True)
log1p = Pointwise("log1p", np.log1p, takes_complex=True)
log2 = Pointwise("log2", np.log2, takes_complex=True)
log10 = Pointwise("log10", np.log10, takes_complex=True)
sigmoid = Pointwise("sigmoid", _sigmoid, takes_complex=True)
erf = Pointwise("erf", special.erf)
erfc = Pointwise("erfc", special.erfc)
lgamma = Pointwise("lgamma", special.lgamma)
sin = Pointwise("sin", np.sin, takes_complex=True)
cos = Pointwise("cos", np.cos, takes_complex=True)
tan = Pointwise("tan", np.tan, takes_complex=True)
asin = Pointwise("asin", np.arcsin, takes_complex=True)
acos = Pointwise("acos", np.arccos, takes_complex=True)
atan = Pointwise("atan", np.arctan, takes_complex=True)
sinh = Pointwise("sinh", np.sinh, takes_complex=True)
cosh = Pointwise("cosh", np.cosh, takes_complex=True)
tanh = Pointwise("tanh", np.tanh, takes_complex=True)
asinh = Pointwise("asinh", np.arcsinh, takes_complex=True)
acosh = Pointwise("acosh", np.arccosh, takes_complex=True)
atanh = Pointwise("atanh", np.arctanh, takes_complex=True)

equal = Pointwise("equal", np.equal, BOOL, takes_complex=True)
not_equal = Pointwise("not_equal", np.not_equal, BOOL, takes_complex=True)
less = Pointwise("less", np.less, BOOL)
less_equal = Pointwise("less_equal", np.less_equal, BOOL)
greater = Pointwise("greater", np.greater, BOOL)
greater_equal = Pointwise("greater_equal", np.greater_equal, BOOL)

bitwise_and = Pointwise("bitwise_and", np.bitwise_and)
bitwise_or = Pointwise("bitwise_or", np.bitwise_or)
bitwise_xor = Pointwise("bitwise_xor", np.bitwise_xor)
shift_left = Pointwise("shift_left", np.left_shift)
shift_right = Pointwise("shift_right", np.right_shift)
bitwise_not = Pointwise("bitwise_not", np.invert)

# The condition is a bool tensor; at least one of the two choices is a tensor as well.
where = Pointwise("where", _where, takes_complex=True)
