"""Makes values on a context's heap. Each routine declines if memory has run out."""

from __future__ import annotations

from relight.native.routines.kinds import layout_of
from relight.native.routines.language import (
    Address,
    Byte,
    Decline,
    Int32,
    Pointer,
    Static,
    convert,
    is_below,
    null,
    routine,
    size_of,
)
from relight.native.runtime.c_library import memcpy
from relight.native.runtime.collector import list_buffer_size
from relight.native.runtime.context import Context
from relight.native.runtime.memory import MOST_BYTES, give_back, new_block, new_block_in_line, take
from relight.native.runtime.values import (
    MIXED,
    Block,
    Cell,
    Dict,
    Entry,
    Form,
    List,
    Object,
    Storage,
    String,
    Tag,
    Tensor,
    Tuple,
)

# Of the elements of a storage.
ALIGNMENT = 64
# How many code points lie between a string's milestones.
MILESTONE = 64
_STRING_HEADER = layout_of(String).fields["own_bytes"].offset


@routine(inline=True)
def cell_of(block: Block) -> Cell:
    return Cell(block.tag, convert(int, block))


@routine(inline=True)
def begin_string(string: String, data: Pointer[Byte], size: int) -> None:
    string.bytes, string.form, string.stray = data, Form.ASCII, 0
    string.size = string.length = size
    string.hash = string.python_hash = 0
    string.milestones = None


@routine(inline=True, declines=True)
def blank_string(context: Context, size: int) -> String:
    """Its maker sets its bytes, and calls `classify` unless they are all ASCII."""
    if not is_below(size, MOST_BYTES):
        raise Decline
    string = convert(String, new_block(context, Tag.STRING, _STRING_HEADER + size))
    begin_string(string, string.own_bytes, size)
    return string


@routine(inline=True)
def _sequence_size(start: Pointer[Byte], left: int) -> int:
    """The size of the valid UTF-8 that starts with this byte, which is not ASCII; or else 0."""
    lead = start[0]
    size = 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4
    if not 0xC2 <= lead <= 0xF4 or size > left:
        return 0
    # The second byte rules out overlong forms, surrogates, and what lies beyond Unicode.
    least = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
    most = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
    for index in range(2, size):
        if start[index] & 0xC0 != 0x80:
            return 0
    return size if least <= start[1] <= most else 0


@routine(compact=True)
def classify_from(string: String, offset: int, length: int) -> None:
    """For a string that is not ASCII, and has that many valid code points before `offset`."""
    while offset < string.size:
        start = string.bytes + offset
        step = 1 if start[0] < 0x80 else _sequence_size(start, string.size - offset)
        if not step:
            break
        offset, length = offset + step, length + 1
    string.length, string.stray = length, min(string.size - offset, 4)
    string.form = Form.ESCAPED if string.stray else Form.UTF8


@routine
def classify(string: String) -> None:
    """Describes a blank string, once its bytes are set."""
    every, data = 0, string.bytes
    for index in range(string.size):
        every |= data[index]
    if every >= 0x80:
        classify_from(string, 0, 0)


@routine(declines=True, compact=True)
def set_milestones(context: Context, string: String) -> None:
    storage, index = new_storage(context, 8 * (string.length // MILESTONE + 1)), 0
    for offset in range(string.size):
        if string.bytes[offset] & 0xC0 != 0x80:
            if index % MILESTONE == 0:
                convert(Pointer[int], storage.data)[index // MILESTONE] = offset
            index += 1
    string.milestones = storage
    context.fuel -= string.size


@routine(declines=True)
def new_string(context: Context, source: Address, size: int) -> String:
    string = blank_string(context, size)
    memcpy(string.bytes, source, size)
    classify(string)
    if string.form == Form.UTF8 and string.length > 2 * MILESTONE:
        set_milestones(context, string)
    return string


@routine(declines=True, compact=True)
def new_tuple(context: Context, class_: int, length: int) -> Tuple:
    """Its items are None."""
    made = convert(Tuple, new_block(context, Tag.TUPLE, size_of(Tuple) + length * size_of(Cell)))
    made.class_, made.length = class_, length
    for index in range(length):
        made.items[index] = Cell(Tag.NONE, 0)
    return made


@routine(declines=True)
def blank_tuple(context: Context, class_: int, length: Static[int]) -> Tuple:
    """Its items are not set. Each caller gets a copy, in which the size class is a constant."""
    size = size_of(Tuple) + length * size_of(Cell)
    made = convert(Tuple, new_block_in_line(context, Tag.TUPLE, size))
    made.class_, made.length = class_, length
    return made


@routine(declines=True, compact=True)
def new_object(context: Context, class_: int, length: int, slot_tag: int) -> Object:
    """`slot_tag` is `UNINITIALIZED` or `UNFETCHED`."""
    made = convert(Object, new_block(context, Tag.OBJECT, size_of(Object) + length * size_of(Cell)))
    made.class_, made.length = class_, length
    for index in range(length):
        made.slots[index] = Cell(slot_tag, 0)
    return made


@routine(declines=True)
def new_list(context: Context, item_tag: int, capacity: int) -> List:
    """It is empty."""
    made = convert(List, new_block(context, Tag.LIST, size_of(List)))
    made.length, made.capacity, made.item_tag = 0, 0, item_tag
    made.words, made.tags = null(Pointer[int]), null(Pointer[Byte])
    reserve(context, made, capacity)
    return made


@routine(declines=True)
def reserve(context: Context, items: List, needed: int) -> None:
    """Makes room for that many items in all."""
    if not is_below(needed, MOST_BYTES):
        raise Decline
    if needed <= items.capacity:
        return
    capacity = max(needed, 2 * items.capacity, 4)
    words = convert(Pointer[int], take(context, list_buffer_size(items.item_tag, capacity)))
    tags = convert(Pointer[Byte], words + capacity)
    if items.words:
        memcpy(words, items.words, items.length * 8)
        memcpy(tags, items.tags, items.length if items.item_tag == MIXED else 0)
        give_back(context, items.words, list_buffer_size(items.item_tag, items.capacity))
    items.words, items.tags, items.capacity = words, tags, capacity


@routine(inline=True)
def list_item(items: List, index: int) -> Cell:
    """Nothing checks the index."""
    tag = items.tags[index] if items.item_tag == MIXED else items.item_tag
    return Cell(tag, items.words[index])


@routine(inline=True, declines=True)
def put_item(items: List, index: int, item: Cell) -> None:
    """Declines an item that the list cannot hold. Nothing checks the index."""
    if items.item_tag == MIXED:
        items.tags[index] = item.tag
    elif items.item_tag != item.tag:
        raise Decline
    items.words[index] = item.word


@routine(inline=True, declines=True)
def append_item(context: Context, items: List, item: Cell) -> None:
    if items.length == items.capacity:
        reserve(context, items, items.length + 1)
    put_item(items, items.length, item)
    items.length += 1


@routine(declines=True)
def new_dict(context: Context) -> Dict:
    made = convert(Dict, new_block(context, Tag.DICT, size_of(Dict)))
    made.class_ = made.length = made.first = made.used = made.capacity = made.buffer_size = 0
    made.entries, made.table = null(Pointer[Entry]), null(Pointer[Int32])
    made.has_opaque_key = False
    return made


@routine(declines=True)
def borrowed_storage(context: Context, data: Address, size: int, is_writable: bool) -> Storage:
    made = convert(Storage, new_block(context, Tag.STORAGE, size_of(Storage)))
    made.data, made.size, made.is_writable, made.buffer = data, size, is_writable, None
    return made


@routine(declines=True)
def new_storage(context: Context, size: int) -> Storage:
    """Its bytes are not set."""
    if not is_below(size, MOST_BYTES):
        raise Decline
    made = borrowed_storage(context, None, size, True)
    made.buffer_size = size + ALIGNMENT
    made.buffer = take(context, made.buffer_size)
    made.data = made.buffer + (-convert(int, made.buffer) & (ALIGNMENT - 1))
    return made


@routine(declines=True)
def new_tensor(context: Context, storage: Storage, data: Address, dtype: int, rank: int) -> Tensor:
    """Its sizes and strides are not set."""
    made = convert(Tensor, new_block(context, Tag.TENSOR, size_of(Tensor) + 2 * rank * 8))
    made.storage, made.data, made.dtype, made.rank = storage, data, dtype, rank
    made.sizes = convert(Pointer[int], convert(Address, made) + size_of(Tensor))
    made.marks, made.lineage = 0, None
    return made


@routine(inline=True, declines=True)
def new_view(context: Context, viewed: Tensor, data: Address, rank: int) -> Tensor:
    """Its sizes and strides are not set."""
    made = new_tensor(context, viewed.storage, data, viewed.dtype, rank)
    made.lineage = viewed.lineage
    return made


@routine(inline=True)
def strides_of(tensor: Tensor) -> Pointer[int]:
    return tensor.sizes + tensor.rank
