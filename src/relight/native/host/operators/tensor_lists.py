"""Tensors from lists whose length changes, which a region would have to guard, and back."""

from __future__ import annotations

from relight.native.host.operators.indices import position
from relight.native.host.operators.table import implements
from relight.native.host.operators.tensor_views import unsqueeze
from relight.native.routines.language import (
    Address,
    Decline,
    add_with_overflow,
    convert,
    routine,
    stack,
)
from relight.native.runtime.context import Context, Setting
from relight.native.runtime.making import cell_of, list_item, new_list, put_item, strides_of
from relight.native.runtime.sites import work
from relight.native.runtime.tensors import (
    ELEMENT_SIZES,
    MOST_DIMENSIONS,
    convert_elements,
    copy_elements,
    element_count,
    is_writable,
    new_contiguous,
    promoted,
    read_element,
    write_element,
)
from relight.native.runtime.values import MIXED, Cell, List, Tag, Tensor
from relight.tensor import dtypes


@routine(declines=True)
def _nested(context: Context, tensor: Tensor, start: Address, dim: int, number_tag: int) -> Cell:
    if dim == tensor.rank:
        return read_element(start, tensor.dtype)
    count, step = tensor.sizes[dim], strides_of(tensor)[dim] * ELEMENT_SIZES[tensor.dtype]
    made = new_list(context, number_tag if dim == tensor.rank - 1 else MIXED, count)
    work(context, 10 + count)
    for index in range(count):
        put_item(made, index, _nested(context, tensor, start + index * step, dim + 1, number_tag))
        made.length += 1
    return cell_of(made)


@routine(inline=True)
def _number_tag(dtype: int) -> int:
    if dtype in (
        dtypes.FLOAT16.code,
        dtypes.BFLOAT16.code,
        dtypes.FLOAT32.code,
        dtypes.FLOAT64.code,
    ):
        return Tag.FLOAT
    if dtype in (dtypes.COMPLEX64.code, dtypes.COMPLEX128.code):
        return Tag.FOREIGN
    return Tag.BOOL if dtype == dtypes.BOOL.code else Tag.INT


@implements("relight::tolist")
@routine(declines=True)
def to_typed_list(context: Context, tensor: Tensor, depth: int, dtype: int) -> Cell:
    tag = _number_tag(dtype)
    is_widest = dtype in (dtypes.BOOL.code, dtypes.INT64.code, dtypes.FLOAT64.code)
    if (
        not is_widest
        or depth != tensor.rank
        or depth > MOST_DIMENSIONS
        or tag != _number_tag(tensor.dtype)
    ):
        raise Decline
    return _nested(context, tensor, tensor.data, 0, tag)


@implements("py::tolist")
@routine(declines=True)
def to_list(context: Context, tensor: Tensor) -> Cell:
    if tensor.rank > MOST_DIMENSIONS:
        raise Decline
    return _nested(context, tensor, tensor.data, 0, MIXED)


@routine(declines=True)
def _fill(
    context: Context, made: Tensor, start: Address, data: Cell, dim: int, tag: int, rounds: bool
) -> None:
    """Every number must have this tag. With `rounds`, it is a float that passes through float32."""
    if dim < made.rank:
        items = convert(List, data.word)
        if data.tag != Tag.LIST or items.length != made.sizes[dim]:
            raise Decline
        step = strides_of(made)[dim] * ELEMENT_SIZES[made.dtype]
        work(context, 10 + items.length)
        for index in range(items.length):
            item = list_item(items, index)
            _fill(context, made, start + index * step, item, dim + 1, tag, rounds)
        return
    if data.tag != tag:
        raise Decline
    if rounds:
        single = convert(Address, stack(int, 1))
        write_element(single, dtypes.FLOAT32.code, data)
        data = read_element(single, dtypes.FLOAT32.code)
    write_element(start, made.dtype, data)


@routine(declines=True)
def _from_numbers(context: Context, data: Cell, dtype: Cell, device: Cell, rounds: bool) -> Tensor:
    """With `rounds`, floats pass through the default dtype, as they do in TorchScript."""
    sizes, rank, first = stack(int, MOST_DIMENSIONS), 0, data
    while first.tag == Tag.LIST and rank < MOST_DIMENSIONS:
        items = convert(List, first.word)
        sizes[rank], rank = items.length, rank + 1
        first = list_item(items, 0) if items.length else Cell(Tag.NONE, 0)
    code = dtypes.INT64.code if first.tag == Tag.INT else dtypes.BOOL.code
    if first.tag == Tag.FLOAT:
        code = context.setting(context, Setting.DEFAULT_DTYPE)
    rounds = rounds and first.tag == Tag.FLOAT and code != dtypes.FLOAT64.code
    is_empty = rank > 0 and sizes[rank - 1] == 0 and dtype.tag == Tag.INT
    is_number = first.tag in (Tag.BOOL, Tag.INT, Tag.FLOAT)
    if device.tag != Tag.NONE or (rounds and code != dtypes.FLOAT32.code):
        raise Decline
    code = dtype.word if dtype.tag == Tag.INT else code
    if not ((is_number or is_empty) and is_writable(code)):
        raise Decline
    made = new_contiguous(context, code, rank, sizes)
    _fill(context, made, made.data, data, 0, first.tag, rounds)
    return made


@implements("aten::as_tensor.list")
@routine(declines=True)
def as_tensor(context: Context, data: List, dtype: Cell, device: Cell) -> Tensor:
    return _from_numbers(context, cell_of(data), dtype, device, True)


@implements("aten::tensor")
@routine(declines=True)
def tensor(context: Context, data: List, dtype: Cell, device: Cell, requires_grad: bool) -> Tensor:
    if requires_grad:
        raise Decline
    return as_tensor(context, data, dtype, device)


@implements("py::tensor")
@routine(declines=True)
def python_tensor(context: Context, data: List, dtype: Cell, device: Cell) -> Tensor:
    return _from_numbers(context, cell_of(data), dtype, device, False)


@routine(inline=True, declines=True)
def _tensor_at(tensors: List, index: int) -> Tensor:
    if index >= tensors.length or list_item(tensors, index).tag != Tag.TENSOR:
        raise Decline
    return convert(Tensor, tensors.words[index])


@routine
def _may_be_channels_last(part: Tensor) -> bool:
    if part.rank not in (4, 5) or (part.sizes[1] != 1 and strides_of(part)[1] != 1):
        return False
    step = 1
    for dim in range(part.rank - 1, -1, -1):
        if part.sizes[dim] != 1 and strides_of(part)[dim] != step:
            return True
        step *= part.sizes[dim]
    return False


@routine(inline=True)
def _is_passed_over(part: Tensor, first: Tensor) -> bool:
    """`cat` takes a tensor of the sizes `[0]` beside any others."""
    return part.rank == 1 and part.sizes[0] == 0 and first.rank != 1


@implements("aten::cat", "aten::concat", "aten::concatenate", keeps_layout=True)
@routine(declines=True)
def joined(context: Context, tensors: List, dim: int, keeps_layout: bool) -> Tensor:
    """With `keeps_layout`, it declines if PyTorch's result would not be contiguous."""
    first, sizes = _tensor_at(tensors, 0), stack(int, MOST_DIMENSIONS)
    dtype = first.dtype
    for index in range(tensors.length):
        part = _tensor_at(tensors, index)
        first, dtype = part if first.rank == 1 else first, promoted(dtype, part.dtype)
    dim, is_channels_last = position(dim, first.rank), keeps_layout
    if first.rank > MOST_DIMENSIONS:
        raise Decline
    for each in range(first.rank):
        sizes[each] = 0 if each == dim else first.sizes[each]
    for index in range(tensors.length):
        part = _tensor_at(tensors, index)
        if _is_passed_over(part, first):
            is_channels_last = False
            continue
        if part.rank != first.rank:
            raise Decline
        for each in range(first.rank):
            if each != dim and part.sizes[each] != sizes[each]:
                raise Decline
        sizes[dim], overflows = add_with_overflow(sizes[dim], part.sizes[dim])
        if overflows:
            raise Decline
        is_channels_last = is_channels_last and _may_be_channels_last(part)
    if is_channels_last:
        raise Decline
    made = new_contiguous(context, dtype, first.rank, sizes)
    place = made.data
    for index in range(tensors.length):
        part = _tensor_at(tensors, index)
        work(context, 10 + element_count(part))
        if element_count(part):
            if part.dtype == dtype:
                copy_elements(place, strides_of(made), part, part.data, 0)
            else:
                convert_elements(place, made, part, part.data, 0)
            place += part.sizes[dim] * strides_of(made)[dim] * ELEMENT_SIZES[made.dtype]
    return made


@implements("aten::stack", keeps_layout=True)
@routine(declines=True)
def stacked(context: Context, tensors: List, dim: int, keeps_layout: bool) -> Tensor:
    parts = new_list(context, Tag.TENSOR, tensors.length)
    for index in range(tensors.length):
        parts.words[index] = convert(int, unsqueeze(context, _tensor_at(tensors, index), dim))
    parts.length = tensors.length
    return joined(context, parts, dim, keeps_layout)


@implements("aten::vstack", "aten::row_stack")
@routine(declines=True)
def vertically_joined(context: Context, tensors: List) -> Tensor:
    parts = new_list(context, Tag.TENSOR, tensors.length)
    for index in range(tensors.length):
        part = _tensor_at(tensors, index)
        while part.rank < 2:
            part = unsqueeze(context, part, 0)
        parts.words[index] = convert(int, part)
    parts.length = tensors.length
    return joined(context, parts, 0, True)


@implements("aten::hstack")
@routine(declines=True)
def horizontally_joined(context: Context, tensors: List) -> Tensor:
    parts = new_list(context, Tag.TENSOR, tensors.length)
    for index in range(tensors.length):
        part = _tensor_at(tensors, index)
        parts.words[index] = convert(int, part if part.rank else unsqueeze(context, part, 0))
    parts.length = tensors.length
    return joined(context, parts, int(_tensor_at(parts, 0).rank > 1), True)
