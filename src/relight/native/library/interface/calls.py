"""The functions that call a method, reach an attribute and copy a tensor."""

from __future__ import annotations

from relight.native.library.interface.arguments import (
    borrowed,
    imported,
    item_at,
    report_mismatch,
    row_major_copy,
)
from relight.native.library.interface.copying import copied
from relight.native.library.interface.instances import collect_garbage
from relight.native.library.interface.overlaps import values_overlap, views_overlap
from relight.native.library.interface.records import (
    Atom,
    Instance,
    Method,
    Parameter,
    TensorView,
    Value,
)
from relight.native.library.interface.results import export
from relight.native.library.interface.texts import (
    add,
    add_int,
    add_shape,
    add_value,
    fail,
    lack_memory,
)
from relight.native.library.protocol import Kind, Result
from relight.native.routines.language import (
    Address,
    Decline,
    Int32,
    Pointer,
    address_of,
    convert,
    rarely,
    routine,
    size_of,
)
from relight.native.runtime import sites
from relight.native.runtime.c_library import malloc, memcmp, strcmp
from relight.native.runtime.collector import LEAST_THRESHOLD
from relight.native.runtime.context import Reserve, Status
from relight.native.runtime.making import new_tuple, strides_of
from relight.native.runtime.tensors import copy_elements
from relight.native.runtime.values import FIRST_BLOCK_TAG, Block, Cell, Object, Tag, Tensor, Tuple


@routine(inline=True)
def _position(names: Pointer[Address], count: int, name: Address) -> int:
    for index in range(count if name else 0):
        if not strcmp(names[index], name):
            return index
    return -1


@routine(compact=True)
def _no_such(instance: Instance, what: Address, name: Address) -> int:
    fail(instance, Result.BAD_ARGUMENT, what)
    add(instance.message, name if name else b"(null)")
    add(instance.message, b"`")
    return Result.BAD_ARGUMENT


@routine(inline=True)
def _begin(instance: Instance) -> None:
    """The last result may be among the arguments, so it stays for now."""
    instance.earlier_result, instance.earlier_kept = instance.result, instance.kept
    instance.result, instance.kept, instance.status = None, None, Result.OK


@routine(inline=True)
def _export_result(instance: Instance, cell: Cell, result: Value | None) -> None:
    if result:
        instance.result = convert(Block, cell.word if cell.tag >= FIRST_BLOCK_TAG else 0)
        try:
            export(instance, cell, result, 0)
        except Decline:
            _report_failure(instance)


@routine(inline=True)
def _end(instance: Instance, result: Value | None) -> int:
    instance.earlier_result, instance.earlier_kept, instance.arguments = None, None, None
    if result and instance.status != Result.OK:
        result.kind = Kind.NONE
    if instance.used > instance.most_used:
        collect_garbage(instance)
    return instance.status


@routine(compact=True)
def _report_failure(instance: Instance) -> None:
    """Says why the call has failed, unless that is known."""
    error, instance.error = instance.error, Cell(Tag.NONE, 0)
    if instance.status != Result.OK:
        return
    if error.tag != Tag.TUPLE:
        lack_memory(instance)
        return
    fail(instance, Result.RAISED, convert(Atom, convert(Tuple, error.word).class_).name)
    add(instance.message, b": ")
    add_value(instance.message, convert(Tuple, error.word).items[0], False, 0)


@routine(declines=True, compact=True)
def _require_apart(
    instance: Instance, parameter: Parameter, given: Address, count: int, written: int
) -> None:
    """Code is compiled for arguments that are apart, and a copy would hide a write."""
    for index in range(count):
        if values_overlap(item_at(given, written), item_at(given, index)):
            fail(instance, Result.BAD_ARGUMENT, parameter.complaint)
            add(instance.message, b", and overlap no other tensor, since it is written")
            raise Decline


@routine(inline=True, declines=True)
def _take_arguments(instance: Instance, method: Method, given: Address, count: int) -> Tuple:
    first = int(method.receiver >= 0)
    arguments = instance.arguments = new_tuple(instance, 0, first + method.count)
    if first:
        arguments.items[0] = instance.roots.items[method.receiver]
    for index in range(method.count):
        parameter, value = method.parameters[index], item_at(given, index)
        if index < count and value.kind != Kind.DEFAULT:
            is_written, is_kept = parameter.is_written != 0, method.keeps_arguments != 0
            try:
                cell = imported(instance, value, parameter.declared, is_written, is_kept, 0)
            except Decline:
                report_mismatch(instance, parameter, value)
                raise Decline  # noqa: B904
        elif parameter.default.tag != Tag.UNINITIALIZED:
            cell = copied(instance, parameter.default)
        else:
            fail(instance, Result.BAD_ARGUMENT, parameter.complaint)
            add(instance.message, b", but it is missing")
            raise Decline
        arguments.items[first + index] = cell
    for index in range(count):
        if rarely(method.parameters[index].is_written != 0):
            _require_apart(instance, method.parameters[index], given, count, index)
    return arguments


@routine(compact=True)
def _write_back(instance: Instance) -> None:
    copies, instance.copies = instance.copies, None
    if copies:
        for index in range(0, copies.length - 1, 2):
            given, own = (
                convert(Tensor, copies.words[index]),
                convert(Tensor, copies.words[index + 1]),
            )
            if own.storage.is_changed:
                copy_elements(given.data, strides_of(given), own, own.data, 0)


@routine(compact=True)
def _reserve_memory(instance: Instance, first_call_bytes: int) -> None:
    """Sets memory aside for later calls of the same sizes, which take more than the first.

    They hold the last result and the old state beside the new ones, leave garbage for a while, and
    may run other plans than the one for the initial state.
    """
    size, reserve = 4 * first_call_bytes + 3 * instance.used + 2 * LEAST_THRESHOLD, instance.reserve
    left = convert(int, reserve.end) - convert(int, reserve.unused) if reserve else 0
    instance.extra_spare_bytes += size
    # What was left is for the other methods.
    made = convert(Reserve, malloc(size + left))
    if made:
        made.earlier, instance.reserve = reserve, made
        made.unused = convert(Address, made) + (size_of(Reserve) + 15 & -16)
        made.end = convert(Address, made) + (size + left)


@routine
def call(
    instance: Instance | None, name: Address, given: Address, count: int, result: Value | None
) -> Int32:
    if not instance:
        return Result.BAD_ARGUMENT
    model, allocated, cell = instance.model, instance.allocated, Cell(Tag.NONE, 0)
    number = _position(model.method_names, model.method_count, name)
    _begin(instance)
    if rarely(number < 0):
        _no_such(instance, b"the library has no method `", name)
        return _end(instance, result)
    method = model.methods[number]
    if rarely(not 0 <= count <= method.count or (count > 0 and not given)):
        _no_such(instance, b"the arguments are null or too many for `", name)
        add(instance.message, b", which takes ")
        add_int(instance.message, method.count)
        return _end(instance, result)
    instance.failure, instance.lacks_memory = None, False
    instance.depth_left = sites.MOST_NESTED_CALLS
    instance.stack_floor = sites.stack_address() - sites.MOST_STACK_BYTES
    try:
        arguments = _take_arguments(instance, method, given, count)
        if sites.call(instance, method.site, arguments.items, address_of(cell)) != Status.DONE:
            _report_failure(instance)
        elif instance.status == Result.OK:
            _export_result(instance, cell, result)
    except Decline:
        _report_failure(instance)
    if instance.copies:
        _write_back(instance)
    if rarely(not instance.is_warm[number]) and instance.status == Result.OK:
        instance.is_warm[number] = True
        _reserve_memory(instance, instance.allocated - allocated)
    return _end(instance, result)


@routine(compact=True)
def get_attribute(instance: Instance | None, name: Address, result: Value | None) -> Int32:
    if not instance:
        return Result.BAD_ARGUMENT
    number = _position(instance.model.attribute_names, instance.model.attribute_count, name)
    _begin(instance)
    if number < 0:
        _no_such(instance, b"the library has no attribute `", name)
    else:
        attribute = instance.model.attributes[number]
        cell = attribute.value
        if attribute.owner >= 0:
            cell = convert(Object, instance.roots.items[attribute.owner].word).slots[attribute.slot]
        _export_result(instance, cell, result)
    return _end(instance, result)


@routine(compact=True)
def set_attribute(instance: Instance | None, name: Address, value: Value | None) -> Int32:
    if not instance:
        return Result.BAD_ARGUMENT
    number = _position(instance.model.attribute_names, instance.model.attribute_count, name)
    if number < 0:
        return _no_such(instance, b"the library has no attribute `", name)
    attribute = instance.model.attributes[number]
    setter = attribute.setter
    if not setter:
        return _no_such(
            instance, b"only what was compiled as `settable` can be set, and not `", name
        )
    if not value:
        return _no_such(instance, b"the value is null for `", name)
    instance.status = Result.OK
    try:
        cell = imported(instance, value, setter.declared, False, True, 0)
    except Decline:
        return report_mismatch(instance, setter, value)
    convert(Object, instance.roots.items[attribute.owner].word).slots[attribute.slot] = cell
    if instance.used > instance.most_used:
        collect_garbage(instance)
    return Result.OK


@routine
def copy_tensor(
    instance: Instance | None, source: TensorView | None, target: TensorView | None
) -> Int32:
    if not instance:
        return Result.BAD_ARGUMENT
    if instance.used > 2 * instance.most_used:
        collect_garbage(instance)
    try:
        if not (source and target):
            raise Decline
        read, written = borrowed(instance, source), borrowed(instance, target)
    except Decline:
        reason = b"a tensor is null, or its device, dtype, rank or shape is not valid"
        return fail(instance, Result.BAD_ARGUMENT, reason)
    is_alike = read.dtype == written.dtype and read.rank == written.rank
    if not is_alike or memcmp(read.sizes, written.sizes, 8 * read.rank):
        fail(instance, Result.BAD_ARGUMENT, b"cannot copy ")
        add_shape(instance.message, read.dtype, read.rank, read.sizes)
        add(instance.message, b" to ")
        add_shape(instance.message, written.dtype, written.rank, written.sizes)
        return Result.BAD_ARGUMENT
    if not read.storage.size:
        return Result.OK
    if views_overlap(source, target):
        try:
            read = row_major_copy(instance, read)
        except Decline:
            return Result.NO_MEMORY
    copy_elements(written.data, strides_of(written), read, read.data, 0)
    return Result.OK
