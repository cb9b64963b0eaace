"""Special functions: error, gamma and Bessel functions, and orthogonal polynomials."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relight.errors import runtime_error
from relight.ops.pointwise import elementary
from relight.ops.registry.table import operator, register, writing_to_self
from relight.ops.support import on_floats, register_of_tensors, register_unary
from relight.tensor.budget import spend
from relight.tensor.core import Array, Tensor
from relight.tensor.dtypes import BOOL, FLOAT64
from relight.tensor.primitives import pointwise as p
from relight.tensor.primitives import scipy_functions as scipy
from relight.tensor.promotion import cast


def _entropy(x: Tensor) -> Tensor:
    inside = p.where(p.equal(x, 0.0), 0.0, p.negate(p.multiply(x, p.log(x))))
    return p.where(p.less(x, 0.0), -math.inf, inside)


def _spherical_bessel(x: Tensor) -> Tensor:
    ratio = p.where(p.equal(p.absolute(x), math.inf), 0.0, p.divide(p.sin(x), x))
    return p.where(p.equal(x, 0.0), 1.0, ratio)


for _primitive in (p.erfc, p.lgamma, scipy.erfinv, scipy.digamma, scipy.i0):
    register_unary(_primitive.name, on_floats(_primitive))
_OF_SELF: dict[str, Callable[[Tensor], Tensor]] = {
    "entr": _entropy,
    "ndtr": lambda x: p.multiply(p.erfc(p.multiply(x, -math.sqrt(0.5))), 0.5),
    **{
        f.name: f
        for f in (scipy.erfcx, scipy.ndtri, scipy.log_ndtr, scipy.i0e, scipy.i1, scipy.i1e)
    },
    **{f"bessel_{f.name}": f for f in (scipy.j0, scipy.j1, scipy.y0, scipy.y1)},
    **{f"modified_bessel_{f.name}": f for f in (scipy.i0, scipy.i1, scipy.k0, scipy.k1)},
}
_OF_X: dict[str, Callable[[Tensor], Tensor]] = {
    "airy_ai": scipy.airy_ai,
    "spherical_bessel_j0": _spherical_bessel,
    "scaled_modified_bessel_k0": scipy.k0e,
    "scaled_modified_bessel_k1": scipy.k1e,
}
for _argument, _formulas in {"self": _OF_SELF, "x": _OF_X}.items():
    for _name, _formula in _formulas.items():
        register(f"aten::special_{_name}(Tensor {_argument}) -> Tensor", on_floats(_formula))

register_of_tensors("igamma", on_floats(scipy.gammainc))
register_of_tensors("igammac", on_floats(scipy.gammaincc))


def _register_mixed(name: str, first: str, second: str, function: Callable[..., Tensor]) -> None:
    """Either argument may be a number."""
    for overload, kinds in {
        "": ("Tensor", "Tensor"),
        f".{first}_scalar": ("Scalar", "Tensor"),
        f".{second}_scalar": ("Tensor", "Scalar"),
    }.items():
        arguments = f"{kinds[0]} {first}, {kinds[1]} {second}"
        register(f"aten::special_{name}{overload}({arguments}) -> Tensor", function)


_register_mixed("xlogy", "self", "other", elementary.xlogy)
_register_mixed("xlog1py", "self", "other", elementary.xlog1py)
_register_mixed("zeta", "self", "other", on_floats(scipy.zeta))


@operator(
    "aten::polygamma(int n, Tensor self) -> Tensor",
    "aten::special_polygamma(int n, Tensor self) -> Tensor",
)
def polygamma(order: int, self: Tensor) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        factor = (-1) ** (order + 1) * float(np.exp(math.lgamma(order + 1)))
        return cast(p.multiply(scipy.zeta(order + 1.0, cast(x, FLOAT64)), factor), x.dtype)

    if order < 0:
        raise runtime_error(f"polygamma needs an order of at least 0, not {order}")
    return on_floats(formula if order else scipy.digamma)(self)


register(
    "aten::polygamma_(Tensor(a!) self, int n) -> Tensor(a!)",
    writing_to_self(lambda self, order: polygamma(order, self)),
)


@operator("aten::mvlgamma(Tensor self, int p) -> Tensor", in_place=True)
def mvlgamma(self: Tensor, dimension: int) -> Tensor:
    def formula(x: Tensor) -> Tensor:
        result = p.lgamma(x)
        for index in range(1, dimension):
            spend(0)
            result = p.add(result, p.lgamma(p.subtract(x, index / 2)))
        return p.add(result, dimension * (dimension - 1) * math.log(math.pi) / 4)

    if dimension < 1 or self.dtype is BOOL:
        raise runtime_error(f"mvlgamma is not defined for p = {dimension} on {self.dtype} tensors")
    return on_floats(formula)(self)


# The polynomial of degree `k + 1`, from `k`, `x` and those of degrees `k` and `k - 1`.
Step = Callable[[int, Array, Array, Array], Any]


def _register_polynomial(
    name: str, linear: Callable[[Array], Any], step: Step, is_shifted: bool = False
) -> None:
    def evaluate(points: Array, degrees: Array) -> Any:
        x, whole = points.astype(np.float64), degrees.astype(np.int64)
        x = 2 * x - 1 if is_shifted else x
        previous, current = np.ones_like(x), linear(x)
        # A negative degree gives 0.
        result = np.where(whole == 1, current, whole == 0)
        for k in range(1, whole.max(initial=0)):
            spend(0)
            previous, current = current, step(k, x, current, previous)
            result = np.where(whole == k + 1, current, result)
        return result.astype(points.dtype)

    _register_mixed(name, "x", "n", on_floats(p.Pointwise(name, evaluate)))


_CHEBYSHEV: dict[str, Callable[[Array], Any]] = {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}
for _kind, _linear in _CHEBYSHEV.items():
    for _prefix in ("", "shifted_"):
        _name = f"{_prefix}chebyshev_polynomial_{_kind}"
        _register_polynomial(_name, _linear, lambda k, x, a, b: 2 * x * a - b, bool(_prefix))
_register_polynomial(
    "hermite_polynomial_h", lambda x: 2 * x, lambda k, x, a, b: 2 * (x * a - k * b)
)
_register_polynomial("hermite_polynomial_he", lambda x: x, lambda k, x, a, b: x * a - k * b)
_register_polynomial(
    "laguerre_polynomial_l",
    lambda x: 1 - x,
    lambda k, x, a, b: ((2 * k + 1 - x) * a - k * b) / (k + 1),
)
_register_polynomial(
    "legendre_polynomial_p", lambda x: x, lambda k, x, a, b: ((2 * k + 1) * x * a - k * b) / (k + 1)
)
