"""Cuts, joins, orders and searches strings.

Archives count bytes, and Python counts code points. `in_bytes` says which is meant. An *index* is
in those units, and an *offset* is always in bytes.
"""

from __future__ import annotations

from relight.native.routines.language import (
    Address,
    Byte,
    Decline,
    Pointer,
    convert,
    is_below,
    null,
    rarely,
    routine,
    size_of,
)
from relight.native.runtime.c_library import memchr, memcmp, memcpy
from relight.native.runtime.collector import is_shared
from relight.native.runtime.context import CHARACTERS, Context
from relight.native.runtime.making import (
    ALIGNMENT,
    MILESTONE,
    begin_string,
    blank_string,
    classify,
    classify_from,
    new_storage,
    set_milestones,
)
from relight.native.runtime.memory import MOST_BYTES, new_block
from relight.native.runtime.sites import work
from relight.native.runtime.values import Cell, Form, Mark, SharedString, Storage, String, Tag

# A shorter string is copied whenever it is added to.
_LEAST_SHARED = 256


@routine(inline=True, declines=True)
def require_form(string: String, in_bytes: bool) -> None:
    """Declines lone surrogates, except those that stand for an archive's bytes."""
    if rarely(string.form > (Form.ESCAPED if in_bytes else Form.UTF8)):
        raise Decline


@routine(inline=True, declines=True)
def as_string(cell: Cell, in_bytes: bool) -> String:
    if cell.tag != Tag.STRING:
        raise Decline
    require_form(convert(String, cell.word), in_bytes)
    return convert(String, cell.word)


@routine(inline=True, declines=True)
def length_of(string: String, in_bytes: bool) -> int:
    require_form(string, in_bytes)
    return string.size if in_bytes else string.length


@routine(inline=True)
def is_continuation(byte: int) -> bool:
    return byte & 0xC0 == 0x80


@routine(inline=True)
def size_from_lead(lead: int) -> int:
    """Of the valid UTF-8 that starts with this byte."""
    return 1 if lead < 0x80 else 2 if lead < 0xE0 else 3 if lead < 0xF0 else 4


@routine(inline=True)
def code_point_at(start: Pointer[Byte]) -> int:
    size = size_from_lead(start[0])
    code = start[0] & (0x7F if size == 1 else 0x7F >> size)
    for index in range(1, size):
        code = code << 6 | start[index] & 0x3F
    return code


@routine(declines=True)
def _seek(context: Context, string: String, index: int) -> int:
    """Walks from an end or from a milestone, so that any index takes constant time."""
    offset = 0
    if string.length - index <= min(index, MILESTONE):
        offset = string.size
        for _ in range(string.length - index):
            offset -= 1
            while is_continuation(string.bytes[offset]):
                offset -= 1
        return offset
    if index >= MILESTONE and not string.milestones and string.mark != Mark.LASTING:
        set_milestones(context, string)
    if string.milestones:
        offset = convert(Pointer[int], string.milestones.data)[index // MILESTONE]
        index %= MILESTONE
    for _ in range(index):
        offset += size_from_lead(string.bytes[offset])
    context.fuel -= index
    return offset


@routine(inline=True, declines=True)
def offset_of(context: Context, string: String, index: int, in_bytes: bool) -> int:
    """`index` is from 0 to `length_of` the string."""
    return index if in_bytes or string.form == Form.ASCII else _seek(context, string, index)


@routine
def count_code_points(start: Pointer[Byte], size: int) -> int:
    count = 0
    for offset in range(size):
        count += not is_continuation(start[offset])
    return count


@routine(inline=True, declines=True)
def make_string(context: Context, size: int) -> String:
    """A `blank_string`. The time to fill it is taken from the context's fuel."""
    work(context, 8 + (min(size, MOST_BYTES) >> 2))
    return blank_string(context, size)


@routine(inline=True)
def copy_bytes(target: Pointer[Byte], source: Address, size: int) -> Pointer[Byte]:
    """Gives the end of the copy."""
    # Short copies are two that may overlap, which is quicker than a call.
    if size > 16:
        memcpy(target, source, size)
    elif size >= 8:
        memcpy(target, source, 8)
        memcpy(target + (size - 8), source + (size - 8), 8)
    elif size >= 4:
        memcpy(target, source, 4)
        memcpy(target + (size - 4), source + (size - 4), 4)
    elif size:
        target[0], target[size - 1] = source[0], source[size - 1]
        target[size >> 1] = source[size >> 1]
    return target + size


@routine(declines=True)
def _new_character(context: Context, byte: int) -> String:
    made = blank_string(context, 1)
    made.bytes[0] = byte
    context.characters[byte], context.has_characters = made, True
    return made


@routine(inline=True, declines=True)
def ascii_character(context: Context, byte: int) -> String:
    found = context.characters[byte]
    return found if found else _new_character(context, byte)


@routine(declines=True)
def substring(context: Context, string: String, start: int, end: int) -> String:
    """Between two offsets, which are in order."""
    if end - start == string.size:
        return string
    if end - start == 1 and string.bytes[start] < CHARACTERS:
        return ascii_character(context, string.bytes[start])
    made = make_string(context, end - start)
    copy_bytes(made.bytes, string.bytes + start, end - start)
    if string.form != Form.ASCII:
        classify(made)
    return made


@routine(declines=True)
def _extended(context: Context, string: String, size: int) -> String:
    """A blank string that starts with the bytes of another, and may later grow in place."""
    work(context, (size - string.size) >> 2)
    storage = convert(SharedString, string).storage if is_shared(string) else null(Storage)
    is_longest = storage and storage.size == string.size and storage.mark != Mark.LASTING
    if not is_longest or size > storage.buffer_size - ALIGNMENT:
        work(context, size >> 2)
        # Most strings are added to once, so the first copy leaves little room.
        storage = new_storage(context, size + (size >> 1 if is_longest else _LEAST_SHARED))
        memcpy(storage.data, string.bytes, string.size)
    made = convert(SharedString, new_block(context, Tag.STRING, size_of(SharedString)))
    begin_string(made, storage.data, size)
    made.storage, storage.size = storage, size
    return made


@routine(declines=True)
def concatenated(context: Context, first: String, second: String) -> String:
    if not first.size or not second.size:
        return first if first.size else second
    size = first.size + second.size
    if first.size >= _LEAST_SHARED:
        made = _extended(context, first, size)
    else:
        made = make_string(context, size)
        copy_bytes(made.bytes, first.bytes, first.size)
    copy_bytes(made.bytes + first.size, second.bytes, second.size)
    if first.stray == 4:
        made.form, made.length, made.stray = first.form, first.length, first.stray
    elif first.stray or second.stray:
        classify_from(made, first.size - first.stray, first.length)
    else:
        made.form, made.length = max(first.form, second.form), first.length + second.length
    return made


@routine(inline=True, declines=True)
def grown(size: int, more: int) -> int:
    """Adds to the size of a string that is yet to be made."""
    if not is_below(size + more, MOST_BYTES):
        raise Decline
    return size + more


@routine(inline=True)
def order_strings(first: String, second: String) -> int:
    """Negative, zero or positive. In UTF-8, bytes are in the order of their code points."""
    shared = min(first.size, second.size)
    for offset in range(min(shared, 4)):
        if first.bytes[offset] != second.bytes[offset]:
            return first.bytes[offset] - second.bytes[offset]
    found = memcmp(first.bytes, second.bytes, shared) if shared > 4 else 0
    return found if found else first.size - second.size


@routine(inline=True)
def occurs_at(string: String, part: String, offset: int) -> bool:
    """`part` must fit there."""
    if not part.size or string.bytes[offset] != part.bytes[0]:
        return not part.size
    return part.size == 1 or memcmp(string.bytes + offset, part.bytes, part.size) == 0


@routine(declines=True)
def search(
    context: Context, string: String, part: String, start: int, end: int, from_right: bool
) -> int:
    """The offset of the first or last `part` that lies between two offsets, or -1.

    It declines once near misses make it slower than linear, as Python has a linear search.
    """
    last, size = end - part.size, part.size
    if last < start or not size:
        return -1 if last < start else last if from_right else start
    origin = offset = last if from_right else start
    wasted, first_byte, last_byte = 0, part.bytes[0], part.bytes[size - 1]
    while start <= offset <= last:
        if not from_right and string.bytes[offset] != first_byte:
            found = memchr(string.bytes + offset, first_byte, last + 1 - offset)
            if not found:
                break
            offset = convert(int, found) - convert(int, string.bytes)
        if string.bytes[offset + size - 1] == last_byte and string.bytes[offset] == first_byte:
            if size <= 2 or memcmp(string.bytes + offset, part.bytes, size) == 0:
                work(context, 4 + ((abs(offset - origin) + size) >> 2))
                return offset
            wasted += size
            if wasted > 64 * (abs(offset - origin) + size):
                raise Decline
        offset += -1 if from_right else 1
    work(context, 4 + ((end - start) >> 2))
    return -1
