"""Puts together the text of an error or a print, in a buffer. What does not fit is left out."""

from __future__ import annotations

from relight.native.library.interface.records import (
    DTYPE_NAMES,
    NAME_BYTES,
    TEXT_BYTES,
    Atom,
    Instance,
    Text,
)
from relight.native.library.protocol import Result
from relight.native.routines.language import (
    Address,
    Byte,
    Decline,
    Pointer,
    convert,
    float_from_bits,
    routine,
    stack,
)
from relight.native.runtime.c_library import memcpy, strlen
from relight.native.runtime.dicts import is_live
from relight.native.runtime.lists import item_of, length_of
from relight.native.runtime.making import strides_of
from relight.native.runtime.numerals import MOST_DIGITS, write_digits, write_fixed, write_shortest
from relight.native.runtime.tensors import ELEMENT_SIZES, read_element
from relight.native.runtime.values import Cell, Dict, String, Tag, Tensor

_ROOM = TEXT_BYTES - 4
_MOST_DEPTH = 8
_INFINITY = float("inf")


@routine(compact=True)
def add_bytes(text: Text, start: Address, size: int) -> None:
    if text.size >= _ROOM:
        return
    taken = min(size, _ROOM - 1 - text.size)
    while 0 < taken < size and start[taken] & 0xC0 == 0x80:
        taken -= 1
    memcpy(text.bytes + text.size, start, taken)
    text.size += taken
    if taken < size:
        while text.size < _ROOM + 3:
            text.bytes[text.size], text.size = ord("."), text.size + 1
    text.bytes[text.size] = 0


@routine
def add(text: Text, words: Address) -> None:
    """`words` ends in a zero byte."""
    add_bytes(text, words, strlen(words))


@routine
def add_int(text: Text, number: int) -> None:
    digits = stack(Byte, MOST_DIGITS)
    add_bytes(text, b"-", int(number < 0))
    add_bytes(text, digits, write_digits(digits, number, 10, 1))


@routine(compact=True)
def _add_float(text: Text, number: float, is_single: bool) -> None:
    digits, size, exponent = stack(Byte, MOST_DIGITS), abs(number), 0
    add_bytes(text, b"-", int(number < 0))
    if not size < _INFINITY:
        add_bytes(text, b"inf" if size == _INFINITY else b"nan", 3)
        return
    try:
        if size == 0 or 1e-4 <= size < 1e15:
            count = write_fixed(digits, size, 4) if is_single else write_shortest(digits, size)
            add_bytes(text, digits, count)
            return
        while not 1 <= size < 10:
            exponent += 1 if size >= 10 else -1
            size = size / 10 if size >= 10 else size * 10
        add_bytes(text, digits, write_fixed(digits, size, 6))
        add_bytes(text, b"e", 1)
        add_int(text, exponent)
    except Decline:
        add_bytes(text, b"?", 1)


@routine(compact=True)
def add_shape(text: Text, dtype: int, rank: int, sizes: Pointer[int]) -> None:
    add(text, convert(Address, DTYPE_NAMES) + dtype * NAME_BYTES)
    add_bytes(text, b"[", 1)
    for dim in range(rank):
        add_bytes(text, b", ", 2 if dim else 0)
        add_int(text, sizes[dim])
    add_bytes(text, b"]", 1)


@routine(compact=True)
def _add_elements(text: Text, tensor: Tensor, start: Address, dim: int) -> None:
    if dim == tensor.rank:
        try:
            tag, word = read_element(start, tensor.dtype)
            if tag == Tag.FLOAT:
                _add_float(text, float_from_bits(word), True)
            else:
                add_int(text, word)
        except Decline:
            add_bytes(text, b"?", 1)
        return
    add_bytes(text, b"[", 1)
    for index in range(min(tensor.sizes[dim], TEXT_BYTES)):
        if text.size < _ROOM:
            add_bytes(text, b", ", 2 if index else 0)
            step = strides_of(tensor)[dim] * ELEMENT_SIZES[tensor.dtype]
            _add_elements(text, tensor, start + index * step, dim + 1)
    add_bytes(text, b"]", 1)


@routine(compact=True)
def add_items(text: Text, sequence: Cell, gap: Address, is_brief: bool, depth: int) -> None:
    for index in range(min(length_of(sequence), TEXT_BYTES)):
        add(text, gap if index else b"")
        add_value(text, item_of(sequence, index), is_brief, depth + 1)


@routine(compact=True)
def add_value(text: Text, value: Cell, is_brief: bool, depth: int) -> None:
    """If it `is_brief`, a tensor is only its dtype and sizes."""
    tag, word = value
    if depth > _MOST_DEPTH or text.size >= _ROOM:
        add(text, b"...")
    elif tag == Tag.NONE:
        add(text, b"None")
    elif tag == Tag.BOOL:
        add(text, b"True" if word else b"False")
    elif tag == Tag.INT:
        add_int(text, word)
    elif tag == Tag.FLOAT:
        _add_float(text, float_from_bits(word), False)
    elif tag == Tag.STRING:
        add_bytes(text, convert(String, word).bytes, convert(String, word).size)
    elif tag == Tag.ATOM:
        add(text, convert(Atom, word).name)
    elif tag == Tag.TENSOR:
        tensor = convert(Tensor, word)
        if is_brief:
            add_shape(text, tensor.dtype, tensor.rank, tensor.sizes)
        else:
            _add_elements(text, tensor, tensor.data, 0)
    elif tag in (Tag.LIST, Tag.TUPLE):
        add(text, b"[" if tag == Tag.LIST else b"(")
        add_items(text, value, b", ", is_brief, depth)
        add(text, b"]" if tag == Tag.LIST else b")")
    elif tag == Tag.DICT:
        mapping, is_first = convert(Dict, word), True
        add(text, b"{")
        for index in range(mapping.first, mapping.used):
            if is_live(mapping.entries[index]):
                add_bytes(text, b", ", 0 if is_first else 2)
                add_value(text, mapping.entries[index].key, is_brief, depth + 1)
                add(text, b": ")
                add_value(text, mapping.entries[index].value, is_brief, depth + 1)
                is_first = False
        add(text, b"}")
    else:
        add(text, b"<object>")


@routine
def fail(instance: Instance, status: int, words: Address) -> int:
    """Starts the instance's message, and gives the status."""
    instance.status, instance.message.size = status, 0
    add(instance.message, words)
    return status


@routine
def lack_memory(instance: Instance) -> int:
    return fail(instance, Result.NO_MEMORY, b"there is not enough memory")
