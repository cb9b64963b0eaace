"""Operators of `torch.export` programs that TorchScript knows, and mishandles.

It deletes a call that gives nothing as dead code, and cannot return a `SymInt` as an `int`.
"""

from __future__ import annotations

import functools

from relight.archive.writing.lowering.emitter import Emitter, rule
from relight.archive.writing.lowering.library import checks
from relight.ir.graph import Value
from relight.types.structural import BOOL, INT, NONE


@rule("aten::_assert_async", "aten::_assert_scalar")
def _assert(e: Emitter, condition: Value, message: Value | str = "") -> None:
    e.call(checks.require, condition, message)


@rule("aten::_assert_tensor_metadata", splits=4)
def _assert_metadata(
    e: Emitter, tensor: Value, sizes: Value, strides: Value, dtype: Value, *placement: Value
) -> None:
    """The placement is not checked, since relight serves every device by the CPU."""
    if sizes.type is not NONE or strides.type is not NONE:
        e.call(checks.require_layout, tensor, sizes, strides)
    if dtype.type is not NONE:
        fits = e.op("eq", BOOL, e.op("prim::dtype", INT, tensor), dtype)
        e.call(checks.require, fits, "a tensor has an unexpected dtype")


@rule("aten::sym_constrain_range")
def _constrain_range(e: Emitter, *number_and_bounds: Value) -> None:
    e.call(checks.require_range, *number_and_bounds)


@rule("aten::sym_constrain_range_for_size", splits=2)
def _constrain_size(e: Emitter, size: Value, lowest: Value, highest: Value) -> None:
    e.call(checks.require_range, size, 0 if lowest.type is NONE else lowest, highest)


@rule("aten::_linalg_check_errors")
def _check_info(e: Emitter, info: Value, operation: Value, is_matrix: Value) -> None:
    e.call(checks.require_success, info, operation)


@rule("aten::_print")
def _print(e: Emitter, text: Value) -> None:
    e.emit("prim::Print", [text])


def _plain_query(name: str, e: Emitter, *args: Value) -> Value:
    return e.op(name, e.result, *args)


for _name in ("size", "stride", "numel", "storage_offset", "is_contiguous"):
    rule(f"aten::sym_{_name}")(functools.partial(_plain_query, _name))
