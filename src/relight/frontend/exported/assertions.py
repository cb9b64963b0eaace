"""The checks that export writes into a graph, as branches that raise."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from relight.frontend.builder import Builder
from relight.frontend.exported.arithmetic import compute
from relight.frontend.exported.operands import operand, require, truth
from relight.frontend.exported.program import DTypeName
from relight.types.structural import INT, ListType

Operands = Mapping[str, Any]


def _assert(b: Builder, given: Operands) -> None:
    message = given.get("assert_msg")
    text = message if isinstance(message, str) else "an assertion of the program failed"
    require(b, truth(b, given.get("self")), text, RuntimeError)


def _assert_range(b: Builder, given: Operands) -> None:
    for key, comparison, words in (("min", "ge", "at least"), ("max", "le", "at most")):
        if isinstance(bound := given.get(key), int):
            holds = compute(b, comparison, [given.get("size"), bound])
            require(b, holds, f"a number read from a tensor must be {words} {bound}", RuntimeError)


def _assert_size(b: Builder, given: Operands) -> None:
    _assert_range(b, {**given, "min": given.get("min") or 0})


def _assert_metadata(b: Builder, given: Operands) -> None:
    """The device is left out, since a program from a GPU runs on the CPU."""
    tensor = operand(b, given.get("a"))
    for key in ("size", "stride"):
        if given.get(key) is not None:
            expected = operand(b, given[key], ListType(INT))
            holds = b.call("aten::eq", b.call(f"aten::{key}", tensor), expected)
            require(b, holds, f"a tensor has other {key}s than at export", RuntimeError)
    if isinstance(dtype := given.get("dtype"), DTypeName):
        holds = b.call("aten::eq", b.call("prim::dtype", tensor), operand(b, dtype))
        require(b, holds, f"a tensor must be of {dtype.name}, as it was at export", RuntimeError)


ASSERTIONS: dict[str, Callable[[Builder, Operands], None]] = {
    "aten::_assert_scalar": _assert,
    "aten::_assert_async": _assert,
    "aten::sym_constrain_range": _assert_range,
    "aten::sym_constrain_range_for_size": _assert_size,
    "aten::_assert_tensor_metadata": _assert_metadata,
}
