"""Makes Python's values of cells. Each routine gives a new reference.

A list, dict, set or object that Python has not seen is made empty and marked as changed, and
`syncing` fills it. So neither a cycle nor a long chain needs recursion.
"""

from __future__ import annotations

from relight.native.cpython import c_api as api
from relight.native.cpython.c_api import PyObject
from relight.native.cpython.calls import Call, attach, ensure_origin, origin_of, reach
from relight.native.cpython.objects import (
    boxed,
    call_python,
    check,
    checked,
    known,
    list_items,
    release,
    replace,
    retained,
    tuple_items,
)
from relight.native.cpython.sets import write_table
from relight.native.cpython.tensors_out import export_foreign, export_tensor, give_array
from relight.native.routines.language import (
    Decline,
    address_of,
    convert,
    float_from_bits,
    null,
    routine,
)
from relight.native.runtime.dicts import is_live
from relight.native.runtime.making import list_item
from relight.native.runtime.set_slots import next_member
from relight.native.runtime.values import (
    FIRST_BLOCK_TAG,
    Block,
    Cell,
    Dict,
    Form,
    List,
    Mark,
    Object,
    Set,
    String,
    Tag,
    Tensor,
    Tuple,
)
from relight.values.objects import UNINITIALIZED, new_object

_MOST_GIVEN_DEPTH = 64


@routine(declines=True)
def _tuple(call: Call, block: Tuple) -> PyObject:
    made = checked(api.PyTuple_New(block.length))
    if api.Py_EnterRecursiveCall(b" in a nested tuple"):
        release(made)
        raise Decline
    try:
        for index in range(block.length):
            tuple_items(made)[index] = export_value(call, block.items[index])
        if block.class_:
            replace(address_of(made), call_python(convert(PyObject, block.class_), made, None))
    except Decline:
        replace(address_of(made), null(PyObject))
    api.Py_LeaveRecursiveCall()
    return checked(made)


@routine(declines=True)
def export_members(call: Call, block: Set) -> PyObject:
    """A list of them, in order."""
    members = checked(api.PyList_New(block.length))
    slot = -1
    try:
        for number in range(block.length):
            slot = next_member(block, slot + 1)
            list_items(members)[number] = export_value(call, block.slots[slot].key)
    except Decline:
        replace(address_of(members), null(PyObject))
    return checked(members)


@routine(declines=True)
def new_python_set(block: Set, members: PyObject) -> PyObject:
    """Takes over the reference to `members`."""
    made = api.PyFrozenSet_New(None) if block.is_frozen else api.PySet_New(None)
    try:
        write_table(block, members, checked(made))
    except Decline:
        replace(address_of(made), null(PyObject))
    release(members)
    return checked(made)


@routine(declines=True)
def _make(call: Call, block: Block) -> PyObject:
    match block.tag:
        case Tag.STRING:
            text = convert(String, block)
            errors = b"surrogatepass" if text.form == Form.SURROGATES else b"surrogateescape"
            return checked(api.PyUnicode_DecodeUTF8(text.bytes, text.size, errors))
        case Tag.TUPLE:
            return _tuple(call, convert(Tuple, block))
        case Tag.SET:
            members = convert(Set, block)
            if members.is_frozen:
                return new_python_set(members, export_members(call, members))
    block.is_changed = True
    if block.tag == Tag.SET:
        return checked(api.PySet_New(None))
    if block.tag == Tag.LIST:
        return checked(api.PyList_New(0))
    if block.tag == Tag.OBJECT:
        class_ = convert(PyObject, convert(Object, block).class_)
        return call_python(known(new_object), class_, None)
    class_ = convert(PyObject, convert(Dict, block).class_)
    return call_python(class_, None, None) if class_ else checked(api.PyDict_New())


@routine(declines=True)
def export_value(call: Call, cell: Cell) -> PyObject:
    """A run-time value."""
    match cell.tag:
        case Tag.NONE:
            return retained(known(None))
        case Tag.BOOL:
            return retained(known(True) if cell.word else known(False))
        case Tag.INT:
            return boxed(cell.word)
        case Tag.FLOAT:
            return checked(api.PyFloat_FromDouble(float_from_bits(cell.word)))
        case Tag.ATOM:
            return retained(convert(PyObject, cell.word))
    if cell.tag < FIRST_BLOCK_TAG or cell.tag == Tag.STORAGE:
        return retained(known(UNINITIALIZED))
    block = convert(Block, cell.word)
    origin = origin_of(block)
    if origin and origin.value and not origin.is_callers:
        return retained(origin.value)
    if cell.tag == Tag.TENSOR:
        return retained(export_tensor(call, convert(Tensor, block)))
    if cell.tag == Tag.FOREIGN:
        return retained(export_foreign(call, block))
    if block.mark == Mark.LASTING:
        return _make(call, block)
    origin = ensure_origin(call, block)
    made = _make(call, block)
    replace(address_of(origin.kept), null(PyObject))
    attach(call, block, made)
    # An origin that is older than its value may lie behind the one that is being written back.
    origin.visit = -1
    reach(call, origin)
    return made


@routine(declines=True)
def _give_tensor(call: Call, tensor: Tensor) -> PyObject:
    """An `Exchange` gets an array only if nothing else can reach its memory."""
    memory, origin = origin_of(tensor.storage), origin_of(tensor)
    if call.has_torch_caller and memory:
        if memory.value or memory.is_callers:
            return retained(export_tensor(call, tensor))
        if not (origin and origin.given):
            raise Decline
    return give_array(call, tensor)


@routine(declines=True)
def _give_items(call: Call, block: Block, made: PyObject, depth: int) -> None:
    if block.tag == Tag.TUPLE:
        for index in range(convert(Tuple, block).length):
            tuple_items(made)[index] = give(call, convert(Tuple, block).items[index], depth)
    elif block.tag == Tag.LIST:
        for index in range(convert(List, block).length):
            list_items(made)[index] = give(call, list_item(convert(List, block), index), depth)
    else:
        mapping = convert(Dict, block)
        for position in range(mapping.first, mapping.used):
            entry = mapping.entries[position]
            if not is_live(entry):
                continue
            if entry.key.tag > Tag.STRING or entry.key.tag == Tag.ATOM:
                raise Decline
            item = give(call, entry.value, depth)
            key = export_value(call, entry.key)
            status = api.PyDict_SetItem(made, key, item)
            release(key)
            release(item)
            check(status)


@routine(declines=True)
def give(call: Call, cell: Cell, depth: int) -> PyObject:
    """A caller's own result. It declines with no exception what the call's `export` has to make."""
    if cell.tag in (Tag.NONE, Tag.BOOL, Tag.INT, Tag.FLOAT, Tag.STRING):
        return export_value(call, cell)
    if cell.tag == Tag.TENSOR:
        return _give_tensor(call, convert(Tensor, cell.word))
    if cell.tag not in (Tag.TUPLE, Tag.LIST, Tag.DICT) or depth > _MOST_GIVEN_DEPTH:
        raise Decline
    block = convert(Block, cell.word)
    keeps_identity = call.site.shares_arguments and cell.tag != Tag.TUPLE
    if keeps_identity and block.origin:
        if block.mark == Mark.LASTING or not origin_of(block).given:
            raise Decline
        return retained(origin_of(block).given)
    if cell.tag == Tag.LIST:
        made = checked(api.PyList_New(convert(List, block).length))
    elif cell.tag == Tag.TUPLE and not convert(Tuple, block).class_:
        made = checked(api.PyTuple_New(convert(Tuple, block).length))
    elif cell.tag == Tag.DICT and not convert(Dict, block).class_:
        made = checked(api.PyDict_New())
    else:
        raise Decline
    try:
        _give_items(call, block, made, depth + 1)
        if keeps_identity:
            origin = ensure_origin(call, block)
            origin.given = retained(made)
    except Decline:
        replace(address_of(made), null(PyObject))
    return checked(made)
