"""Compares tensors, and classifies their elements."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from relight.errors import runtime_error, unsupported
from relight.ops.registry.table import operator
from relight.ops.registry.traits import Trait
from relight.ops.support import (
    promoted,
    register_binary,
    register_of_tensors,
    register_unary,
    require_real,
    require_same_dtype,
)
from relight.tensor import parts
from relight.tensor.core import Tensor
from relight.tensor.dtypes import BOOL, default_float
from relight.tensor.gradient_overrides import derivative
from relight.tensor.primitive import Form
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives.movement import full
from relight.tensor.primitives.reductions import everywhere
from relight.tensor.promotion import as_tensor, cast

for _name, _alias, _primitive in (
    ("eq", None, p.equal),
    ("ne", "not_equal", p.not_equal),
    ("lt", "less", p.less),
    ("le", "less_equal", p.less_equal),
    ("gt", "greater", p.greater),
    ("ge", "greater_equal", p.greater_equal),
):
    for _each in filter(None, (_name, _alias)):
        register_binary(_each, functools.partial(promoted, _primitive))


def _classify(test: Callable[[Tensor], Tensor], of_integers: bool, self: Tensor) -> Tensor:
    if self.dtype.is_complex:
        combine = p.bitwise_and if of_integers else p.bitwise_or
        return combine(test(parts.real(self)), test(parts.imaginary(self)))
    if self.dtype.is_floating:
        return promoted(test, self)
    return full(Form(BOOL, self.sizes), of_integers)


def _real_test(name: str, test: Callable[[Tensor], Tensor], self: Tensor) -> Tensor:
    require_real(name, self)
    return promoted(test, self, floating=True)


isnan = functools.partial(_classify, lambda x: p.not_equal(x, x), False)
isinf = functools.partial(_classify, lambda x: p.equal(p.absolute(x), math.inf), False)
isfinite = functools.partial(_classify, lambda x: p.less(p.absolute(x), math.inf), True)
for _name, _function in {"isnan": isnan, "isinf": isinf, "isfinite": isfinite}.items():
    register_unary(_name, _function, in_place=False)
for _name, _test in {
    "isposinf": lambda x: p.equal(x, math.inf),
    "isneginf": lambda x: p.equal(x, -math.inf),
    "signbit": lambda x: p.less(p.copysign(1.0, x), 0.0),
}.items():
    register_unary(_name, functools.partial(_real_test, _name, _test), in_place=False)

_TOLERANCES = "float rtol=1e-05, float atol=1e-08, bool equal_nan=False"


@operator(f"aten::isclose(Tensor self, Tensor other, {_TOLERANCES}) -> Tensor")
def isclose(self: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> Tensor:
    require_same_dtype("isclose", self=self, other=other)
    if rtol < 0 or atol < 0:
        raise runtime_error(f"isclose: the tolerances {rtol} and {atol} must not be negative")
    is_same = promoted(p.equal, self, other)
    if equal_nan:
        is_same = p.bitwise_or(is_same, p.bitwise_and(isnan(self), isnan(other)))
    if not (rtol or atol):
        return is_same
    # Each step is rounded to the dtype, half types included, as PyTorch's are.
    a, b = (t if t.dtype.is_inexact else cast(t, default_float()) for t in (self, other))
    error = parts.magnitude(promoted(p.subtract, a, b))
    allowed = promoted(p.add, parts.magnitude(promoted(p.multiply, b, rtol, scales=True)), atol)
    return p.bitwise_or(is_same, p.bitwise_and(isfinite(error), p.less_equal(error, allowed)))


@operator(
    f"aten::allclose(Tensor self, Tensor other, {_TOLERANCES}) -> bool", traits=Trait.READS_VALUES
)
def allclose(self: Tensor, other: Tensor, rtol: float, atol: float, equal_nan: bool) -> bool:
    return everywhere(isclose(self, other, rtol, atol, equal_nan))


@operator("aten::equal(Tensor self, Tensor other) -> bool", traits=Trait.READS_VALUES)
def equal(self: Tensor, other: Tensor) -> bool:
    if self.sizes != other.sizes:
        return False
    return everywhere(promoted(p.equal, self, other))


def _ignoring_nan(beats: p.Pointwise, a: Tensor, b: Tensor) -> Tensor:
    return p.where(p.bitwise_or(beats(a, b), p.not_equal(b, b)), a, b)


for _name, _primitive in {"fmax": p.greater_equal, "fmin": p.less_equal}.items():
    _function = functools.partial(promoted, functools.partial(_ignoring_nan, _primitive))
    register_of_tensors(_name, _function, in_place=False)


@derivative(None)
def _heaviside(self: Tensor, values: Tensor) -> Tensor:
    require_same_dtype("heaviside", self=self, values=values)
    zero = as_tensor(0, self.dtype)
    return p.where(p.equal(self, zero), values, cast(p.greater(self, zero), self.dtype))


def _refuse_gradient(gradient: Tensor, result: Tensor, zero: Tensor) -> Tensor:
    raise unsupported(
        "a gradient through a saved `autograd.Function` or backward hook: the archive does not "
        "hold its `backward`. Take the gradient of the script, before it is saved"
    )


@derivative(_refuse_gradient)
def _without_backward(zero: Tensor) -> Tensor:
    return _heaviside(zero, zero)


@operator("aten::heaviside(Tensor self, Tensor values) -> Tensor", in_place=True)
def heaviside(self: Tensor, values: Tensor) -> Tensor:
    """Of a 0-d tensor and itself, it is what `relight.save` writes for a lost `backward`."""
    is_marker = self is values and not self.sizes
    return _without_backward(self) if is_marker else _heaviside(self, values)
