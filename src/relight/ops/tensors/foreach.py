"""The `_foreach_` operators, which apply a plain one to each tensor of a list."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relight.errors import runtime_error
from relight.ops.registry.table import overloads, register
from relight.ops.tensors.reductions import norm
from relight.tensor.core import Tensor


def _for_each(function: Callable[..., Tensor], tensors: list[Tensor], *args: Any) -> list[Tensor]:
    """A list among `args` has an item for each tensor. Any other argument serves them all."""
    columns = [arg if isinstance(arg, list) else [arg] * len(tensors) for arg in args]
    if not tensors or any(len(column) != len(tensors) for column in columns):
        raise runtime_error("a `_foreach_` operator needs lists of one length, which is not 0")
    return list(map(function, tensors, *columns))


def _plain(name: str) -> Callable[..., Tensor]:
    family = overloads(f"aten::{name}")
    return next(each.function for each in family if each.schema.overload in ("", "Tensor"))


def _register(
    name: str, overload: str, arguments: str, function: Callable[..., Tensor] | None = None
) -> None:
    register(
        f"aten::_foreach_{name}{overload}(Tensor[] self{arguments}) -> Tensor[]",
        functools.partial(_for_each, function or _plain(name)),
    )


for _name in (
    *("abs", "neg", "sign", "reciprocal", "sqrt", "rsqrt", "ceil", "floor", "round", "trunc"),
    *("frac", "exp", "expm1", "log", "log10", "log1p", "log2", "erf", "erfc", "lgamma", "sigmoid"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
):
    _register(_name, "", "")
for _name in ("add", "sub", "mul", "div", "clamp_min", "clamp_max"):
    _alpha = ", *, Scalar alpha=1" if _name in ("add", "sub") else ""
    _register(_name, ".Scalar", ", Scalar scalar")
    _register(_name, ".List", f", Tensor[] other{_alpha}")
    _register(_name, ".ScalarList", ", Scalar[] scalars")
    if _name in ("add", "mul", "div"):
        _register(_name, ".Tensor", f", Tensor other{_alpha}")
_register(
    "norm",
    ".Scalar",
    ", Scalar ord=2, ScalarType? dtype=None",
    lambda self, order, dtype: norm(self, order, dtype=dtype),
)
