"""The private parts of PyTorch that differ between the releases that tracing works with."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import torch.overrides

_TESTS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


def _redispatch(function: Any, _: Any, args: Any, keywords: Any) -> Any:
    """Runs the body of one of PyTorch's Python functions, which would hand the call back."""
    names = function.__globals__ | dict.fromkeys(_TESTS, lambda *_: False)
    body = types.FunctionType(
        function.__code__, names, None, function.__defaults__, function.__closure__
    )
    body.__kwdefaults__ = function.__kwdefaults__
    return body(*args, **keywords)


redispatch: Callable[..., Any] = getattr(torch.overrides, "redispatch_function", _redispatch)


def values_of_sizes(symbols: Any) -> Any:
    """The example's value of each symbol of a `ShapeEnv` that stands for a size."""
    is_newer = hasattr(symbols, "backed_var_to_val")
    return symbols.backed_var_to_val if is_newer else symbols.var_to_val


def values_from_data(symbols: Any) -> Any:
    is_newer = hasattr(symbols, "real_tensor_prop_unbacked_vals")
    return symbols.real_tensor_prop_unbacked_vals if is_newer else symbols.unbacked_var_to_val
