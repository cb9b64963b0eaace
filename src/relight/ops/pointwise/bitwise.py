"""Logic on bools and on the bits of integers, and common divisors."""

from __future__ import annotations

import functools
from collections.abc import Callable

from relight.errors import runtime_error
from relight.ops.registry.table import register
from relight.ops.support import (
    WITH_OTHER,
    numeric,
    promoted,
    register_binary,
    register_of_tensors,
    register_unary,
)
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.pointwise import Operand
from relight.tensor.promotion import cast, result_type


def _bitwise(primitive: p.Pointwise, *operands: Operand) -> Tensor:
    if result_type(operands).is_inexact:
        raise runtime_error(f"{primitive} needs integer or bool tensors")
    return promoted(primitive, *operands)


def _logical(primitive: p.Pointwise, *operands: Tensor) -> Tensor:
    # A 0-d operand is first rounded to the other's dtype, in which it may be zero.
    dtype = result_type(operands)
    return primitive(*(cast(each if each.ndim else cast(each, dtype), BOOL) for each in operands))


for _name, _primitive in {"and": p.bitwise_and, "or": p.bitwise_or, "xor": p.bitwise_xor}.items():
    _function: Callable[..., Tensor] = functools.partial(_bitwise, _primitive)
    register_binary(f"__{_name}__", _function)
    register_binary(f"bitwise_{_name}", _function)
    register(f"aten::bitwise_{_name}.Scalar_Tensor(Scalar self, Tensor other) -> Tensor", _function)
    register_of_tensors(f"logical_{_name}", functools.partial(_logical, _primitive))
for _side, _primitive in {"left": p.shift_left, "right": p.shift_right}.items():
    _function = numeric(functools.partial(_bitwise, _primitive), "a shift")
    register_binary(f"__{_side[0]}shift__", _function)
    _name = f"aten::bitwise_{_side}_shift"
    register(f"{_name}.Tensor(Tensor self, Tensor other) -> Tensor", _function, **WITH_OTHER)
    register(f"{_name}.Tensor_Scalar(Tensor self, Scalar other) -> Tensor", _function, **WITH_OTHER)
    register(f"{_name}.Scalar_Tensor(Scalar self, Tensor other) -> Tensor", _function)
register_unary("bitwise_not", functools.partial(_bitwise, p.bitwise_not))
register_unary("logical_not", functools.partial(_logical, p.bitwise_not))

gcd = numeric(functools.partial(_bitwise, p.gcd), "gcd")


def _lcm(a: Tensor, b: Tensor) -> Tensor:
    divisor = gcd(a, b)
    safe = p.where(p.equal(divisor, 0), 1, divisor)
    return p.absolute(p.multiply(p.truncating_divide(a, safe), b))


register_of_tensors("gcd", gcd)
register_of_tensors("lcm", functools.partial(promoted, _lcm))
