"""The table of lowerings: which trace nodes each primitive becomes, and in what layout.

A primitive with no entry stays a `Call`, whose steps `planning.calls` finds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from relight.native.kernels import scalars
from relight.native.regions.failures import require_nonzero
from relight.native.regions.operands import broadcast, constant, preferred_strides, short_line
from relight.native.regions.recording import contraction, fourier
from relight.native.regions.recording.data_sizes import once
from relight.native.regions.trace import (
    Assemble,
    Call,
    Constant,
    Layout,
    Map,
    Operand,
    Ramp,
    Reduce,
)
from relight.tensor.core import Array
from relight.tensor.dtypes import BOOL, FLOAT32, INT64, DType, Scalar
from relight.tensor.layout import Dims, contiguous_strides, replaced, strides_in_order
from relight.tensor.primitive import Form, Primitive
from relight.tensor.primitives import compaction, movement, pointwise, reductions
from relight.tensor.primitives import contraction as contraction_primitives
from relight.tensor.primitives.pointwise import Pointwise
from relight.tensor.sizes import hint, is_empty, is_one, is_symbolic, is_zero, same

if TYPE_CHECKING:
    from relight.native.regions.recording.tracer import Tracer

_BOUNDS = {pointwise.maximum: scalars.AT_LEAST, pointwise.minimum: scalars.AT_MOST}
# Besides pointwise ones, the primitives whose kernels take half types as they are.
_ON_HALVES = {
    *(movement.convert, movement.gather),
    *(movement.scatter, movement.scatter_product, movement.scatter_extreme),
}


def lower(tracer: Tracer, primitive: Primitive, form: Form, args: list[Any]) -> Operand:
    result = None
    if isinstance(primitive, Pointwise):
        result = _pointwise(tracer, primitive, form, args)
    elif primitive not in _ON_HALVES and any(map(_is_half, args)):
        result = _in_float32(tracer, primitive, form, args)
    elif isinstance(primitive, reductions.Reduction):
        result = _reduce(tracer, primitive, *args)
    elif primitive in _LOWERINGS:
        result = _LOWERINGS[primitive](tracer, form, *args)
    return result or tracer.add(Call(primitive, args, *form))


def _is_half(arg: Any) -> bool:
    return isinstance(arg, Operand) and arg.dtype.is_half


def _in_float32(tracer: Tracer, primitive: Primitive, form: Form, args: list[Any]) -> Operand:
    wide = [_map(tracer, None, FLOAT32, [arg]) if _is_half(arg) else arg for arg in args]
    result = lower(tracer, primitive, form._replace(dtype=form.dtype.computed_as), wide)
    return _map(tracer, None, form.dtype, [result]) if form.dtype.is_half else result


def _map(
    tracer: Tracer, primitive: Pointwise | None, dtype: DType, operands: Sequence[Operand]
) -> Operand:
    """Along a dimension that no operand varies in, computes one element and broadcasts it."""
    sizes = operands[0].sizes
    varies = [not all(is_zero(each.strides[dim]) for each in operands) for dim in range(len(sizes))]
    needed = tuple(size if vary or is_zero(size) else 1 for size, vary in zip(sizes, varies))
    operands = [operand.viewed(needed, operand.strides) for operand in operands]
    result = tracer.add(Map(primitive, dtype, preferred_strides(needed, operands), operands))
    return broadcast(result, sizes)


def _number(tracer: Tracer, value: Any, dtype: DType) -> Operand:
    if not is_symbolic(value):
        return constant(value, dtype)
    size = tracer.add(Ramp(value, ()))
    return size if dtype is INT64 else _map(tracer, None, dtype, [size])


def _is_one_number(operand: Operand) -> bool:
    node = operand.node
    return isinstance(node, Constant) and is_one(node.count) and not np.isnan(node.data[0])


def _pointwise(tracer: Tracer, primitive: Pointwise, form: Form, args: list[Any]) -> Operand | None:
    dtype = [arg for arg in args if isinstance(arg, Operand)][-1].dtype
    operands = [arg if isinstance(arg, Operand) else _number(tracer, arg, dtype) for arg in args]
    if not scalars.lowering(primitive, dtype):
        return None
    if primitive in scalars.INTEGER_DIVISIONS and not dtype.is_floating:
        _check_divisor(tracer, operands[1], form)
    if primitive in _BOUNDS and dtype.is_floating and _is_one_number(operands[1]):
        primitive = _BOUNDS[primitive]
    return _map(tracer, primitive, form.dtype, [broadcast(each, form.sizes) for each in operands])


def _check_divisor(tracer: Tracer, divisor: Operand, form: Form) -> None:
    if is_empty(form.sizes):
        return
    if not (_is_one_number(divisor) and cast(Constant, divisor.node).data[0]):
        zero = broadcast(constant(0, divisor.dtype), divisor.sizes)
        differs = _map(tracer, pointwise.not_equal, BOOL, [divisor, zero])
        holds = _reduce(tracer, reductions.product, differs, tuple(range(len(differs.sizes))))
        tracer.add(Call(require_nonzero, [holds], BOOL, (), None))


def _reduce(
    tracer: Tracer, primitive: reductions.Reduction, source: Operand, dims: Dims
) -> Operand:
    sizes = tuple(1 if dim in dims else size for dim, size in enumerate(source.sizes))
    if same(sizes, source.sizes):
        return source
    return tracer.add(Reduce(primitive, dims, sizes, preferred_strides(sizes, [source]), source))


def _extreme_index(
    tracer: Tracer, form: Form, source: Operand, dim: int, is_largest: bool
) -> Operand:
    """The least position that holds the extreme. A NaN is the extreme, but equals nothing."""
    sizes, length = source.sizes, source.sizes[dim]

    def apply(primitive: Pointwise, *operands: Operand) -> Operand:
        dtype = primitive.result or operands[-1].dtype
        return _map(tracer, primitive, dtype, [broadcast(operand, sizes) for operand in operands])

    extreme = _reduce(
        tracer, reductions.largest if is_largest else reductions.smallest, source, (dim,)
    )
    holds_it = apply(
        pointwise.bitwise_or,
        apply(pointwise.equal, source, extreme),
        apply(pointwise.not_equal, source, source),
    )
    positions = tracer.add(Ramp(0, replaced((1,) * len(sizes), dim, length)))
    candidates = apply(pointwise.where, holds_it, positions, _number(tracer, length, INT64))
    return _reduce(tracer, reductions.smallest, candidates, (dim,))


def _full(tracer: Tracer, form: Form, _: Form, value: Scalar) -> Operand:
    return broadcast(_number(tracer, value, form.dtype), form.sizes)


def _held(tracer: Tracer, form: Form, values: Array, dtype: DType) -> Operand:
    """Keeps the address, by which plans share their packed weights."""
    return Operand(
        Constant(dtype, values.reshape(-1)), 0, form.sizes, contiguous_strides(form.sizes)
    )


def _convert(
    tracer: Tracer, form: Form, source: Operand, dtype: DType, strides: Dims | None
) -> Operand:
    return source if dtype is source.dtype else _map(tracer, None, dtype, [source])


def _concatenate(
    tracer: Tracer, form: Form, parts: list[Operand], dim: int, _: Dims | None
) -> Operand:
    filled = [part for part in parts if not is_zero(part.sizes[dim])] or parts[:1]
    if len(filled) == 1:
        return filled[0]
    strides = preferred_strides(form.sizes, filled)
    pieces, start = [], 0
    for part in filled:
        pieces.append((Layout(start * strides[dim], part.sizes, strides), part))
        start += part.sizes[dim]
    return tracer.add(Assemble(form.sizes, strides, pieces))


def _gather(tracer: Tracer, form: Form, table: Operand, dim: int, index: Operand) -> Operand:
    """In the table's layout, so that channels stay last through a resampling.

    But many points go coordinate by coordinate, so that later work on them fills whole vectors.
    """
    strides = preferred_strides(form.sizes, [table.viewed(form.sizes, table.strides)])
    if (short := short_line(table, dim, index)) is not None:
        order = sorted(range(form.ndim), key=lambda d: (d != short, -hint(strides[d])))
        strides = strides_in_order(form.sizes, order)
    return tracer.add(Call(movement.gather, [table, dim, index], form.dtype, form.sizes, strides))


_LOWERINGS: dict[Primitive, Callable[..., Operand | None]] = {
    movement.gather: _gather,
    **{each: partial(once, each) for each in (compaction.count_true, compaction.true_places)},
    movement.positions: lambda tracer, form, count: tracer.add(Ramp(0, form.sizes)),
    movement.full: _full,
    movement.held: _held,
    movement.convert: _convert,
    movement.concatenate: _concatenate,
    reductions.extreme_index: _extreme_index,
    contraction_primitives.matmul: contraction.matmul,
    contraction_primitives.convolution: contraction.convolution,
    **fourier.LOWERINGS,
}
