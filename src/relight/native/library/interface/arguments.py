"""Makes cells of a host's values. Whatever is not of its declared type is declined."""

from __future__ import annotations

from relight.errors import an
from relight.native.library.interface.records import (
    DLPACK_CODES,
    MOST_DEPTH,
    Atom,
    Declared,
    Instance,
    Parameter,
    TensorView,
    Value,
)
from relight.native.library.interface.texts import (
    add,
    add_bytes,
    add_int,
    add_shape,
    fail,
    lack_memory,
)
from relight.native.library.protocol import CPU_DEVICE, Kind, Result, dlpack_code
from relight.native.routines.language import (
    Address,
    Decline,
    Pointer,
    address_of,
    bits_of,
    convert,
    is_below,
    multiply_with_overflow,
    null,
    routine,
    size_of,
)
from relight.native.runtime.c_library import memcmp, strlen
from relight.native.runtime.dicts import put
from relight.native.runtime.making import (
    append_item,
    borrowed_storage,
    cell_of,
    new_dict,
    new_list,
    new_object,
    new_string,
    new_tensor,
    new_tuple,
    strides_of,
)
from relight.native.runtime.memory import MOST_BYTES
from relight.native.runtime.set_slots import member_of, new_set
from relight.native.runtime.sets import add_member
from relight.native.runtime.tensors import (
    ELEMENT_SIZES,
    MOST_DIMENSIONS,
    copy_elements,
    new_contiguous,
)
from relight.native.runtime.values import Block, Cell, Dict, List, Object, Set, Tag, Tensor, Tuple
from relight.tensor import dtypes

_DTYPE_COUNT, _FLOAT32 = len(DLPACK_CODES), dlpack_code(dtypes.FLOAT32)
# After a result with more parts, copying each argument is quicker than looking for it there.
_MOST_SEARCHED = 256
_KIND_BYTES = 12
_KIND_NAMES = b"".join(
    (an(each.name.lower()) if each else "None").encode().ljust(_KIND_BYTES, b"\0") for each in Kind
)


@routine(inline=True)
def view_in(value: Value) -> TensorView:
    return convert(TensorView, address_of(value.word))


@routine(inline=True)
def item_at(items: Address, index: int) -> Value:
    return convert(Value, items + index * size_of(Value))


@routine(inline=True, declines=True)
def _dtype_of(view: TensorView) -> int:
    is_sound = is_below(view.rank, MOST_DIMENSIONS + 1) and (view.rank == 0 or bool(view.sizes))
    if is_sound and view.device_type == CPU_DEVICE and view.lanes == 1:
        if view.dtype == _FLOAT32:
            return dtypes.FLOAT32.code
        for code in range(_DTYPE_COUNT):
            if DLPACK_CODES[code] == view.dtype:
                return code
    raise Decline


@routine(declines=True)
def borrowed(instance: Instance, view: TensorView) -> Tensor:
    """Its storage has the size of its elements, and so bounds them only if it is contiguous."""
    dtype, step = _dtype_of(view), 1
    storage = borrowed_storage(instance, view.data + view.byte_offset, ELEMENT_SIZES[dtype], False)
    made = new_tensor(instance, storage, storage.data, dtype, view.rank)
    for dim in range(view.rank - 1, -1, -1):
        size = made.sizes[dim] = view.sizes[dim]
        strides_of(made)[dim] = view.strides[dim] if view.strides and size > 1 else step
        step, overflows = multiply_with_overflow(step, max(size, 1))
        if size < 0 or overflows or step > MOST_BYTES:
            raise Decline
        storage.size *= size
    if storage.size and not view.data:
        raise Decline
    return made


@routine(inline=True)
def is_row_major(tensor: Tensor) -> bool:
    step = 1
    for dim in range(tensor.rank - 1, -1, -1):
        if tensor.sizes[dim] > 1 and strides_of(tensor)[dim] != step:
            return False
        step *= max(tensor.sizes[dim], 1)
    return True


@routine(declines=True)
def row_major_copy(instance: Instance, tensor: Tensor) -> Tensor:
    try:
        made = new_contiguous(instance, tensor.dtype, tensor.rank, tensor.sizes)
    except Decline:
        lack_memory(instance)
        raise Decline  # noqa: B904
    if made.storage.size:
        copy_elements(made.data, strides_of(made), tensor, tensor.data, 0)
    return made


@routine(inline=True)
def _has_shape(tensor: Tensor, options: Pointer[int]) -> bool:
    while options[0] >= 0:
        fits = options[0] == tensor.dtype and options[1] == tensor.rank
        for dim in range(tensor.rank if fits else 0):
            fits &= options[2 + dim] in (-1, tensor.sizes[dim])
        if fits:
            return True
        options += 2 + options[1]
    return False


@routine(inline=True)
def _holds(block: Block | None, data: Address) -> bool:
    if not block or block.tag != Tag.TENSOR:
        return False
    storage = convert(Tensor, block).storage
    return is_below(convert(int, data) - convert(int, storage.data), storage.size)


@routine(inline=True)
def _may_be_state(instance: Instance, data: Address) -> bool:
    """Whether `data` is in the last result, whose tensors may be those of the instance's state."""
    kept = instance.earlier_kept
    if kept:
        for index in range(kept.length):
            if index >= _MOST_SEARCHED or _holds(convert(Block, kept.words[index]), data):
                return True
    return _holds(instance.earlier_result, data)


@routine(declines=True)
def _tensor(
    instance: Instance, view: TensorView, declared: Declared, is_written: bool, is_kept: bool
) -> Cell:
    """Plans take only contiguous tensors that are apart from the state, so any other is copied."""
    given = borrowed(instance, view)
    if not _has_shape(given, declared.options):
        raise Decline
    is_bool = given.dtype == dtypes.BOOL.code
    is_aligned = not convert(int, given.data) & (ELEMENT_SIZES[given.dtype] - 1)
    if is_aligned and is_row_major(given) and not (is_kept or is_bool):
        if not _may_be_state(instance, given.data):
            given.storage.is_writable = is_written
            return cell_of(given)
    own = row_major_copy(instance, given)
    # A Fortran `.true.` need not be 1.
    for index in range(own.storage.size if is_bool else 0):
        own.data[index] = own.data[index] != 0
    if is_written and own.storage.size:
        copies = instance.copies
        if not copies:
            copies = instance.copies = new_list(instance, Tag.TENSOR, 2)
        append_item(instance, copies, cell_of(given))
        append_item(instance, copies, cell_of(own))
    return cell_of(own)


@routine(declines=True, compact=True)
def _atom(value: Value, options: Pointer[int]) -> Cell:
    while options[0]:
        name = convert(Atom, options[0]).name
        if strlen(name) == value.count and not memcmp(
            name, convert(Address, value.word), value.count
        ):
            return Cell(Tag.ATOM, options[0])
        options += 1
    raise Decline


@routine(declines=True, compact=True)
def _container(
    instance: Instance,
    value: Value,
    declared: Declared,
    is_written: bool,
    is_kept: bool,
    depth: int,
) -> Cell:
    items, count, parts = convert(Address, value.word), value.count, declared.parts
    if declared.count >= 0 and count != declared.count:
        raise Decline
    made = Cell(Tag.NONE, 0)
    match declared.tag:
        case Tag.LIST:
            made = cell_of(new_list(instance, declared.item_tag, count))
        case Tag.DICT:
            made = cell_of(new_dict(instance))
        case Tag.SET:
            made = cell_of(new_set(instance, False))
        case Tag.TUPLE:
            made = cell_of(new_tuple(instance, declared.class_, count))
        case _:
            made = cell_of(new_object(instance, declared.class_, count, Tag.UNINITIALIZED))
    for index in range(count):
        part = parts[index if declared.count >= 0 else 0]
        position = 2 * index if made.tag == Tag.DICT else index
        item = imported(instance, item_at(items, position), part, is_written, is_kept, depth + 1)
        match made.tag:
            case Tag.LIST:
                append_item(instance, convert(List, made.word), item)
            case Tag.DICT:
                held = imported(
                    instance, item_at(items, position + 1), parts[1], is_written, is_kept, depth + 1
                )
                put(instance, convert(Dict, made.word), item, held)
            case Tag.SET:
                add_member(instance, convert(Set, made.word), member_of(instance, item))
            case Tag.TUPLE:
                convert(Tuple, made.word).items[index] = item
            case _:
                convert(Object, made.word).slots[index] = item
    return made


@routine(inline=True, declines=True)
def _as_declared(
    instance: Instance,
    value: Value,
    declared: Declared,
    is_written: bool,
    is_kept: bool,
    depth: int,
) -> Cell:
    if value.kind == Kind.TENSOR:
        return _tensor(instance, view_in(value), declared, is_written, is_kept)
    if value.kind == Kind.INT and declared.tag == Tag.FLOAT:
        return Cell(Tag.FLOAT, bits_of(float(value.word)))
    if value.kind in (Kind.INT, Kind.FLOAT):
        return Cell(declared.tag, value.word)
    if value.kind in (Kind.NONE, Kind.BOOL):
        return Cell(declared.tag, value.kind == Kind.BOOL and value.word != 0)
    if (
        not is_below(value.count, MOST_BYTES)
        or (value.count and not value.word)
        or depth > MOST_DEPTH
    ):
        raise Decline
    if value.kind != Kind.STRING:
        return _container(instance, value, declared, is_written, is_kept, depth)
    if declared.tag == Tag.ATOM:
        return _atom(value, declared.options)
    return cell_of(new_string(instance, convert(Address, value.word), value.count))


@routine(declines=True)
def imported(
    instance: Instance,
    value: Value,
    declared: Declared | None,
    is_written: bool,
    is_kept: bool,
    depth: int,
) -> Cell:
    while declared and instance.status == Result.OK:
        if declared.kind == value.kind:
            instance.rejected = None
            try:
                return _as_declared(instance, value, declared, is_written, is_kept, depth)
            except Decline:
                instance.rejected = instance.rejected if instance.rejected else value
        declared = declared.other
    instance.rejected = instance.rejected if instance.rejected else value
    raise Decline


@routine(compact=True)
def report_mismatch(instance: Instance, parameter: Parameter, given: Value) -> int:
    """Says what was given, after `imported` has declined it, unless memory has run out."""
    text, value = instance.message, instance.rejected if instance.rejected else given
    instance.rejected = null(Value)
    if instance.status != Result.OK:
        return instance.status
    fail(instance, Result.BAD_ARGUMENT, parameter.complaint)
    add(text, b", but it is " if value is given else b", but it holds ")
    if value.kind == Kind.TENSOR:
        try:
            view = view_in(value)
            add_shape(text, _dtype_of(view), view.rank, view.sizes)
            add(text, b"" if view.data else b" at a null address")
        except Decline:
            add(text, b"a tensor whose device, dtype, rank or shape is not valid")
    elif is_below(value.kind, len(Kind)):
        add(text, convert(Address, _KIND_NAMES) + value.kind * _KIND_BYTES)
        if value.kind in (Kind.TUPLE, Kind.LIST, Kind.DICT):
            add_bytes(text, b" of ", 4)
            add_int(text, value.count)
    else:
        add(text, b"a value of no known kind")
    return Result.BAD_ARGUMENT
