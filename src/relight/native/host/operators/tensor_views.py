"""The sizes, views and single elements of tensors, which are arithmetic on their descriptors."""

from __future__ import annotations

from relight.native.host.operators.indices import position, slice_bounds
from relight.native.host.operators.table import implements
from relight.native.routines.language import (
    Address,
    Decline,
    convert,
    float_from_bits,
    is_below,
    multiply_with_overflow,
    routine,
)
from relight.native.runtime.context import Context
from relight.native.runtime.making import new_list, new_view, strides_of
from relight.native.runtime.memory import MOST_BYTES
from relight.native.runtime.tensors import (
    ELEMENT_SIZES,
    MOST_DIMENSIONS,
    element_count,
    read_element,
)
from relight.native.runtime.values import Cell, List, Tag, Tensor


@routine(inline=True, declines=True)
def _reach(tensor: Tensor, dim: int, count: int) -> int:
    """`count` times a stride. No storage bounds an empty tensor's, so this may overflow."""
    distance, overflows = multiply_with_overflow(count, strides_of(tensor)[dim])
    if overflows or not is_below(distance, MOST_BYTES):
        raise Decline
    return distance


@routine(inline=True, declines=True)
def _shifted(tensor: Tensor, dim: int, index: int) -> Address:
    return tensor.data + _reach(tensor, dim, index) * ELEMENT_SIZES[tensor.dtype]


@implements("aten::dim")
@routine(inline=True)
def rank(tensor: Tensor) -> int:
    return tensor.rank


@implements("prim::dtype")
@routine(inline=True)
def dtype_code(tensor: Tensor) -> int:
    return tensor.dtype


@implements("aten::size.int")
@routine(inline=True, declines=True)
def size(tensor: Tensor, dim: int) -> int:
    return tensor.sizes[position(dim, tensor.rank)]


@implements("aten::len.Tensor")
@routine(inline=True, declines=True)
def length(tensor: Tensor) -> int:
    return size(tensor, 0)


@implements("aten::numel")
@routine(declines=True)
def numel(tensor: Tensor) -> int:
    return element_count(tensor)


@implements("aten::size")
@routine(declines=True)
def sizes(context: Context, tensor: Tensor) -> List:
    made = new_list(context, Tag.INT, tensor.rank)
    for dim in range(tensor.rank):
        made.words[dim] = tensor.sizes[dim]
    made.length = tensor.rank
    return made


@implements("aten::select.int")
@routine(declines=True)
def select(context: Context, tensor: Tensor, dim: int, index: int) -> Tensor:
    dim = position(dim, tensor.rank)
    start = _shifted(tensor, dim, position(index, tensor.sizes[dim]))
    view = new_view(context, tensor, start, tensor.rank - 1)
    for kept in range(view.rank):
        old = kept + (kept >= dim)
        view.sizes[kept], strides_of(view)[kept] = tensor.sizes[old], strides_of(tensor)[old]
    return view


@implements("py::tensor_getitem")
@routine(inline=True, declines=True)
def row(context: Context, tensor: Tensor, index: int) -> Tensor:
    return select(context, tensor, 0, index)


@implements("aten::slice.Tensor")
@routine(declines=True)
def slice_(context: Context, tensor: Tensor, dim: int, start: Cell, end: Cell, step: int) -> Tensor:
    dim = position(dim, tensor.rank)
    if step <= 0:
        raise Decline
    first, last = slice_bounds(start, end, step, tensor.sizes[dim])
    view = new_view(context, tensor, _shifted(tensor, dim, first), tensor.rank)
    for each in range(2 * tensor.rank):
        view.sizes[each] = tensor.sizes[each]
    view.sizes[dim] = (last - first - 1) // step + 1 if last > first else 0
    if view.sizes[dim] > 1:
        strides_of(view)[dim] = _reach(tensor, dim, step)
    return view


@implements("aten::unsqueeze")
@routine(declines=True)
def unsqueeze(context: Context, tensor: Tensor, dim: int) -> Tensor:
    if tensor.rank >= MOST_DIMENSIONS:
        raise Decline
    dim = position(dim, tensor.rank + 1)
    view = new_view(context, tensor, tensor.data, tensor.rank + 1)
    for old in range(tensor.rank):
        new = old + (old >= dim)
        view.sizes[new], strides_of(view)[new] = tensor.sizes[old], strides_of(tensor)[old]
    view.sizes[dim] = 1
    strides_of(view)[dim] = _reach(tensor, dim, tensor.sizes[dim]) if dim < tensor.rank else 1
    return view


@implements("aten::unbind.int")
@routine(declines=True)
def unbind(context: Context, tensor: Tensor, dim: int) -> List:
    count = size(tensor, dim)
    made = new_list(context, Tag.TENSOR, count)
    for index in range(count):
        made.words[index] = convert(int, select(context, tensor, dim, index))
    made.length = count
    return made


@implements("aten::item")
@routine(declines=True)
def item(tensor: Tensor) -> Cell:
    for dim in range(tensor.rank):
        if tensor.sizes[dim] != 1:
            raise Decline
    return read_element(tensor.data, tensor.dtype)


@implements("aten::ScalarImplicit")
@routine(declines=True)
def implicit_number(tensor: Tensor) -> Cell:
    if tensor.rank:
        raise Decline
    return item(tensor)


@routine(inline=True)
def _as_float(number: Cell) -> float:
    return float_from_bits(number.word) if number.tag == Tag.FLOAT else float(number.word)


@implements("aten::Float.Tensor")
@routine(declines=True)
def to_float(tensor: Tensor) -> float:
    return _as_float(item(tensor))


@implements("aten::FloatImplicit")
@routine(declines=True)
def implicit_float(tensor: Tensor) -> float:
    return _as_float(implicit_number(tensor))


@implements("aten::Int.Tensor")
@routine(declines=True)
def to_int(tensor: Tensor) -> int:
    number = item(tensor)
    if number.tag != Tag.FLOAT:
        return number.word
    if not abs(_as_float(number)) < 2.0**63:
        raise Decline
    return int(_as_float(number))


@implements("aten::IntImplicit")
@routine(declines=True)
def implicit_int(tensor: Tensor) -> int:
    number = implicit_number(tensor)
    if number.tag != Tag.INT:
        raise Decline
    return number.word


@implements("aten::Bool.Tensor", "aten::is_nonzero")
@routine(declines=True)
def truth(tensor: Tensor) -> bool:
    return _as_float(item(tensor)) != 0
