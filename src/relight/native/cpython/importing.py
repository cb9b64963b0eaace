"""Makes cells of Python's values. One mutable object is one block, however it is reached.

While `is_importing_callers`, the values are a caller's own: tensors are arrays, and whatever is not
plainly of its declared type is declined.
"""

from __future__ import annotations

from collections import OrderedDict

import numpy as np

from relight.native.cpython import c_api as api
from relight.native.cpython.atoms import REPRESENTATIVES, note_if_atom
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.calls import (
    Call,
    Origin,
    attach,
    ensure_origin,
    find,
    foreign,
    hold,
    origin_of,
    set_key,
)
from relight.native.cpython.declared import ANY_LENGTH, IS_COMPLETE, Declared, part_of
from relight.native.cpython.objects import (
    PyArray,
    PyFloat,
    PyInstance,
    by_number,
    call_python,
    checked,
    int_of,
    is_known,
    known,
    length_of,
    list_items,
    release,
    replace,
    retained,
    tuple_items,
)
from relight.native.cpython.sets import put_member, read_table
from relight.native.cpython.tensors_in import import_array, import_tensor
from relight.native.routines.language import (
    Decline,
    Pointer,
    address_of,
    convert,
    is_below,
    null,
    routine,
)
from relight.native.runtime.dicts import add_new, reserve_entries, reset
from relight.native.runtime.making import (
    cell_of,
    new_dict,
    new_list,
    new_object,
    new_string,
    new_tuple,
    put_item,
    reserve,
)
from relight.native.runtime.set_slots import IS_MODELLED, is_member, new_set
from relight.native.runtime.values import MIXED, Block, Cell, Dict, Form, List, Set, Tag
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.types.python import Size
from relight.values.objects import UNINITIALIZED, Object, from_bytes, to_bytes
from relight.values.presentation import Record

# What lies deeper is foreign, so that the stack cannot overflow.
_MOST_DEPTH = 100
# A longer string that is held many times over is still imported once.
_SHORT_STRING = 64


def _encode(text: str) -> tuple[bytes, bool]:
    """For a string with lone surrogates. The flag says that its form is `SURROGATES`."""
    try:
        if from_bytes(data := to_bytes(text)) == text:
            return data, False
    except UnicodeEncodeError:
        pass
    return text.encode(errors="surrogatepass"), True


@routine(declines=True)
def _string_with_surrogates(call: Call, value: PyObject) -> Block:
    pair = call_python(known(_encode), value, None)
    data = tuple_items(pair)[0]
    try:
        made = new_string(call, api.PyBytes_AsString(data), length_of(data))
    except Decline:
        release(pair)
        raise Decline  # noqa: B904
    if is_known(tuple_items(pair)[1], True):
        made.form = Form.SURROGATES
    release(pair)
    return made


@routine(declines=True)
def _string(call: Call, value: PyObject) -> Cell:
    size = 0
    start = api.PyUnicode_AsUTF8AndSize(value, address_of(size))
    if not start:
        api.PyErr_Clear()
    elif size <= _SHORT_STRING:
        short = new_string(call, start, size)
        ensure_origin(call, short).value = retained(value)
        return cell_of(short)
    seen = find(call, convert(int, value))
    if not seen:
        seen = attach(
            call,
            new_string(call, start, size) if start else _string_with_surrogates(call, value),
            value,
        )
    return cell_of(seen.block)


@routine(declines=True)
def _tuple(call: Call, value: PyObject, declared: Declared, depth: int) -> Cell:
    length = length_of(value)
    if call.is_importing_callers:
        if declared.length != length and declared.length != ANY_LENGTH:
            raise Decline
    else:
        seen = find(call, convert(int, value))
        if seen:
            return cell_of(seen.block)
    made = new_tuple(
        call, 0 if is_known(value.class_, tuple) else convert(int, value.class_), length
    )
    if not call.is_importing_callers:
        attach(call, made, value)
    for index in range(length):
        part = part_of(declared, index)
        made.items[index] = import_value(call, tuple_items(value)[index], part, depth + 1)
    return cell_of(made)


@routine
def _read_numbers(made: List, items: Pointer[PyObject], length: int) -> bool:
    """Whether all have the list's `item_tag`. No Python runs meanwhile."""
    words, tag = made.words, made.item_tag
    for index in range(length):
        item = items[index]
        if tag == Tag.FLOAT and is_known(item.class_, float):
            words[index] = convert(PyFloat, item).bits
        elif tag == Tag.BOOL and is_known(item.class_, bool):
            words[index] = is_known(item, True)
        elif tag == Tag.INT:
            try:
                words[index] = int_of(item)
            except Decline:
                return False
        else:
            return False
    made.length = length
    return True


@routine(declines=True)
def fill_list(call: Call, made: List, depth: int) -> None:
    """From its origin's `kept`."""
    origin = origin_of(made)
    length, items = length_of(origin.kept), list_items(origin.kept)
    reserve(call, made, length)
    if made.item_tag in (Tag.BOOL, Tag.INT, Tag.FLOAT):
        if not _read_numbers(made, items, length):
            raise Decline
        return
    made.length = 0
    for index in range(length):
        put_item(made, index, import_value(call, items[index], origin.declared.item, depth + 1))
        made.length += 1


@routine(declines=True)
def fill_dict(call: Call, made: Dict, depth: int) -> None:
    """From its origin's `kept`."""
    origin = origin_of(made)
    declared, kept = origin.declared, origin.kept
    reset(call, made)
    reserve_entries(call, made, length_of(kept))
    position, key, item = 0, null(PyObject), null(PyObject)
    while api.PyDict_Next(kept, address_of(position), address_of(key), address_of(item)):
        first = import_value(call, key, declared.key, depth + 1)
        add_new(call, made, first, import_value(call, item, declared.item, depth + 1))


@routine(declines=True)
def fill_set(call: Call, made: Set, value: PyObject, depth: int) -> None:
    origin, number = origin_of(made), 0
    replace(address_of(origin.kept), read_table(call, made, value))
    for slot in range(made.capacity):
        if is_member(made.slots[slot]):
            key = import_value(
                call, list_items(origin.kept)[number], origin.declared.key, depth + 1
            )
            put_member(call, made, slot, key)
            number += 1


@routine(declines=True)
def snapshot(container: PyObject) -> PyObject:
    """A dict, or else a list."""
    if is_known(container.class_, dict):
        return checked(api.PyDict_Copy(container))
    if is_known(container.class_, OrderedDict):
        return call_python(known(dict), container, None)
    return checked(api.PySequence_List(container))


@routine(declines=True)
def _adopt(call: Call, made: Block, value: PyObject, declared: Declared) -> Origin:
    """A caller's container is copied, unless the program shares it."""
    if not call.is_importing_callers:
        origin = attach(call, made, value)
    elif not call.site.shares_arguments:
        origin = ensure_origin(call, made)
    elif not declared.has_tensors:
        origin = attach(call, made, value)
        origin.given = retained(value)
    elif call.site.writes_arguments:
        raise Decline
    else:
        origin = ensure_origin(call, made)
        origin.given = retained(value)
        set_key(call, origin, convert(int, value))
    origin.declared = declared
    return origin


@routine(declines=True)
def _container(call: Call, value: PyObject, tag: int, declared: Declared, depth: int) -> Cell:
    seen = find(call, convert(int, value))
    if seen:
        if call.is_importing_callers and seen.declared != declared:
            raise Decline
        return cell_of(seen.block)
    if tag == Tag.SET:
        if not IS_MODELLED:
            if call.is_importing_callers:
                raise Decline
            return foreign(call, value)
        members = new_set(call, is_known(value.class_, frozenset))
        _adopt(call, members, value, declared)
        fill_set(call, members, value, depth)
        return cell_of(members)
    if tag == Tag.DICT:
        mapping = new_dict(call)
        mapping.class_ = 0 if is_known(value.class_, dict) else convert(int, value.class_)
        kept = address_of(_adopt(call, mapping, value, declared).kept)
        replace(kept, snapshot(value))
        fill_dict(call, mapping, depth)
        return cell_of(mapping)
    if declared.item_tag != MIXED:
        length = length_of(value)
        numbers = new_list(call, declared.item_tag, length)
        # Asking for room may have let another thread change it.
        if length_of(value) == length and _read_numbers(numbers, list_items(value), length):
            origin = _adopt(call, numbers, value, declared)
            if origin.value:
                origin.kept = snapshot(value)
            return cell_of(numbers)
    made = new_list(call, MIXED, 0)
    kept = address_of(_adopt(call, made, value, declared).kept)
    replace(kept, snapshot(value))
    fill_list(call, made, depth)
    return cell_of(made)


@routine(declines=True)
def _instance(call: Call, value: PyInstance) -> Cell:
    seen = find(call, convert(int, value))
    if not seen:
        made = new_object(call, convert(int, value.type), value.slots.length, Tag.UNFETCHED)
        seen = attach(call, made, value)
    return cell_of(seen.block)


@routine(declines=True)
def _atom_or_foreign(call: Call, value: PyObject) -> Cell:
    chosen = by_number(known(REPRESENTATIVES), convert(int, value))
    if not chosen:
        release(call_python(known(note_if_atom), value, None))
        chosen = by_number(known(REPRESENTATIVES), convert(int, value))
    if not chosen:
        return foreign(call, value)
    chosen = value if is_known(chosen, None) else chosen
    hold(call, chosen)
    return Cell(Tag.ATOM, convert(int, chosen))


@routine(inline=True)
def _plain_tag(class_: PyObject) -> int:
    """For a class that is the same in a caller's values and at run time."""
    if is_known(class_, int):
        return Tag.INT
    if is_known(class_, float):
        return Tag.FLOAT
    if is_known(class_, str):
        return Tag.STRING
    if is_known(class_, tuple):
        return Tag.TUPLE
    if is_known(class_, list):
        return Tag.LIST
    if is_known(class_, bool):
        return Tag.BOOL
    if is_known(class_, dict):
        return Tag.DICT
    if is_known(class_, set):
        return Tag.SET
    return Tag.NONE if class_ == known(None).class_ else Tag.FOREIGN


@routine(declines=True)
def _other(call: Call, value: PyObject, declared: Declared, depth: int) -> Cell:
    class_ = value.class_
    if is_known(class_, Tensor):
        return import_tensor(call, value)
    if is_known(class_, Object) or api.PyType_IsSubtype(class_, known(Object)):
        return _instance(call, convert(PyInstance, value))
    if is_known(value, UNINITIALIZED):
        return Cell(Tag.UNINITIALIZED, 0)
    if is_known(class_, DType):
        return Cell(Tag.ATOM, convert(int, value))
    if is_known(class_, Size) or api.PyType_IsSubtype(class_, known(Record)):
        return _tuple(call, value, declared, depth)
    if is_known(class_, OrderedDict):
        return _container(call, value, Tag.DICT, declared, depth)
    if is_known(class_, frozenset):
        return _container(call, value, Tag.SET, declared, depth)
    return _atom_or_foreign(call, value)


@routine(declines=True)
def import_value(call: Call, value: PyObject, declared: Declared, depth: int) -> Cell:
    """The caller keeps `value` alive meanwhile."""
    tag = _plain_tag(value.class_)
    if call.is_importing_callers:
        if is_known(value.class_, np.ndarray) and declared.tags >> Tag.TENSOR & 1:
            return import_array(call, convert(PyArray, value))
        if not (declared.tags >> tag & 1 and is_below(depth, _MOST_DEPTH)):
            raise Decline
    elif declared.tags >> IS_COMPLETE and tag != Tag.FOREIGN and not declared.tags >> tag & 1:
        call.has_met_wrong_type = True
    match tag:
        case Tag.NONE:
            return Cell(Tag.NONE, 0)
        case Tag.BOOL:
            return Cell(Tag.BOOL, is_known(value, True))
        case Tag.FLOAT:
            return Cell(Tag.FLOAT, convert(PyFloat, value).bits)
        case Tag.STRING:
            return _string(call, value)
        case Tag.INT:
            try:
                return Cell(Tag.INT, int_of(value))
            except Decline:
                if call.is_importing_callers:
                    raise Decline  # noqa: B904
                return foreign(call, value)
    if depth >= _MOST_DEPTH:
        return foreign(call, value)
    if tag == Tag.TUPLE:
        return _tuple(call, value, declared, depth)
    if tag == Tag.FOREIGN:
        return _other(call, value, declared, depth)
    return _container(call, value, tag, declared, depth)
