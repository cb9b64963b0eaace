"""What the runtime can ask of an instance. A miss is answered by its site's `Handler`."""

from __future__ import annotations

from relight.native.host.operators.tensor_lists import joined, stacked
from relight.native.library.coverage.notices import Action
from relight.native.library.interface.records import Atom, Handler, Instance, Text
from relight.native.library.interface.texts import add, add_items, add_value, fail, lack_memory
from relight.native.library.protocol import Result
from relight.native.routines.language import (
    Address,
    Decline,
    Pointer,
    convert,
    null,
    routine,
    stack_struct,
)
from relight.native.runtime.c_library import puts
from relight.native.runtime.context import Context, Site, Status, Variant
from relight.native.runtime.making import cell_of, new_string, new_tuple
from relight.native.runtime.pool import share_step
from relight.native.runtime.table_layout import KernelCode
from relight.native.runtime.values import Block, Cell, List, Object, Tag, Tuple

_NO_LIMIT = 1 << 62
_FNV_PRIME = 0x100000001B3
# Any number will do, as it does in CPython.
_HASH_OF_NONE = 0x4E6F6E65


@routine(inline=True)
def _part(handler: Handler, index: int, arguments: Pointer[Cell]) -> Cell:
    part = handler.parts[index]
    return arguments[part.word] if part.tag in (Tag.UNFETCHED, Tag.UNINITIALIZED) else part


@routine(compact=True)
def _add_parts(text: Text, handler: Handler, arguments: Pointer[Cell]) -> None:
    is_brief = handler.action in (Action.REFUSE, Action.FAIL)
    for index in range(handler.count):
        part = _part(handler, index, arguments)
        if handler.parts[index].tag == Tag.UNINITIALIZED and part.tag in (Tag.TUPLE, Tag.LIST):
            add_items(text, part, b" ", is_brief, 0)
        else:
            add_value(text, part, is_brief, 0)


@routine
def _stop(instance: Instance, status: int, text: Address, stack: Address) -> int:
    """An error that no handler of the program's can take back. The first one counts."""
    if instance.status == Result.OK:
        fail(instance, status, b"RuntimeError: " if status == Result.RAISED else b"")
        add(instance.message, text)
        add(instance.message, stack)
    instance.error = Cell(Tag.NONE, 0)
    return Status.RAISED


@routine(declines=True)
def _new_error(context: Context, handler: Handler, text: Text) -> Cell:
    """A tuple of its class, which holds its text."""
    error = new_tuple(context, convert(int, handler.classes[0]), 1)
    add(text, handler.stack)
    error.items[0] = cell_of(new_string(context, text.bytes, text.size))
    return cell_of(error)


@routine(compact=True)
def _catches(handler: Handler, error: Cell) -> bool:
    bases = convert(Atom, convert(Tuple, error.word).class_).bases
    while bases[0]:
        wanted = handler.classes
        while wanted[0]:
            if convert(Address, wanted[0]) == bases[0]:
                return True
            wanted += 1
        bases += 1
    return False


@routine(declines=True)
def _joined(context: Context, handler: Handler, arguments: Pointer[Cell]) -> Cell:
    tensors, dim = _part(handler, 0, arguments), _part(handler, 1, arguments)
    if tensors.tag != Tag.LIST or dim.tag != Tag.INT:
        raise Decline
    if handler.action == Action.STACK:
        return cell_of(stacked(context, convert(List, tensors.word), dim.word, False))
    return cell_of(joined(context, convert(List, tensors.word), dim.word, False))


@routine(declines=True)
def _handle(
    instance: Instance, handler: Handler, arguments: Pointer[Cell], result: Pointer[Cell]
) -> int:
    text, action = stack_struct(Text), handler.action
    text.size, text.bytes[0], result[0] = 0, 0, Cell(Tag.NONE, 0)
    if action == Action.IGNORE or (action == Action.PRINT and not instance.printer):
        return Status.DONE
    if action == Action.REFUSE and instance.lacks_memory and instance.status == Result.OK:
        lack_memory(instance)
        return Status.RAISED
    if action in (Action.JOIN, Action.STACK):
        try:
            result[0] = _joined(instance, handler, arguments)
            return Status.DONE
        except Decline:
            add(text, b"these tensors cannot be joined: ")
            add_value(text, _part(handler, 0, arguments), True, 0)
            return _stop(instance, Result.RAISED, text.bytes, handler.stack)
    if action in (Action.CATCH, Action.RAISE_ERROR):
        is_error = arguments[0].tag == Tag.TUPLE and convert(Tuple, arguments[0].word).class_ != 0
        if action == Action.CATCH:
            result[0] = Cell(Tag.BOOL, is_error and _catches(handler, arguments[0]))
            return Status.DONE
        instance.error = arguments[0] if is_error else Cell(Tag.NONE, 0)
        return Status.RAISED
    if action == Action.REFUSE and instance.failure:
        return _stop(instance, Result.RAISED, instance.failure, b"")
    _add_parts(text, handler, arguments)
    if action == Action.PRINT and instance.printer:
        instance.printer(instance.printer_data, text.bytes, text.size)
    elif action == Action.FORMAT:
        result[0] = cell_of(new_string(instance, text.bytes, text.size))
    elif action == Action.MAKE_ERROR:
        result[0] = _new_error(instance, handler, text)
    elif action == Action.RAISE:
        instance.error = _new_error(instance, handler, text)
        return Status.RAISED
    else:
        status = Result.RAISED if action == Action.FAIL else Result.NOT_COMPILED
        return _stop(instance, status, text.bytes, handler.stack)
    return Status.DONE


@routine
def _on_miss(context: Context, site: Site, arguments: Pointer[Cell], result: Pointer[Cell]) -> int:
    instance = convert(Instance, context)
    if context.depth_left <= 0:
        return _stop(instance, Result.RAISED, b"the model's calls are nested too deeply", b"")
    try:
        return _handle(instance, convert(Handler, site.handle), arguments, result)
    except Decline:
        context.error = Cell(Tag.NONE, 0)
        return Status.RAISED


@routine
def _on_unwind(context: Context, site: Site) -> None:
    return


@routine
def _fetch_constant(context: Context, variant: Variant, index: int, result: Pointer[Cell]) -> int:
    result[0] = convert(Instance, context).roots.items[variant.constants[index].word]
    return Status.DONE


@routine
def _setting(context: Context, which: int) -> int:
    return convert(Instance, context).model.settings[which]


@routine
def _own(context: Context, items: List) -> int:
    """An instance owns all its lists. The only lasting one stands for a variable that is unset."""
    return _stop(convert(Instance, context), Result.RAISED, b"a list is used before it is set", b"")


@routine
def _may_assign(context: Context, owner: Object, slot: int) -> bool:
    return True


@routine
def _forget(context: Context, block: Block) -> None:
    return


@routine
def _poll(context: Context) -> int:
    context.fuel = _NO_LIMIT
    return Status.DONE


@routine
def _room(context: Context) -> int:
    return _NO_LIMIT


@routine
def _share(
    context: Context,
    kernel: KernelCode,
    words: Pointer[int],
    bases: Pointer[Address],
    units: int,
    chunks: int,
) -> int:
    pool = convert(Instance, context).pool
    if not pool:
        return kernel(words, bases, 0, units)
    return share_step(pool, kernel, words, bases, units, chunks)


@routine
def _lend_generator(context: Context, state: Pointer[Address]) -> int:
    state[0] = convert(Instance, context).generator
    return Status.DONE


@routine
def _return_generator(context: Context) -> None:
    return


@routine(compact=True)
def _hash_bytes(start: Address, size: int) -> int:
    """CPython's is seeded anew in each process, so no program can rely on the order it gives."""
    state = size
    for index in range(size):
        state = (state ^ start[index]) * _FNV_PRIME
    return state ^ state >> 32


@routine
def _print_line(user: Address, line: Address, size: int) -> None:
    puts(line)


@routine
def supply(instance: Instance) -> None:
    instance.on_miss, instance.on_unwind = _on_miss, _on_unwind
    instance.fetch_constant, instance.setting = _fetch_constant, _setting
    instance.own, instance.may_assign, instance.forget = _own, _may_assign, _forget
    instance.poll, instance.room, instance.share = _poll, _room, _share
    instance.lend_generator, instance.return_generator = _lend_generator, _return_generator
    instance.hash_bytes, instance.hash_of_none = _hash_bytes, _HASH_OF_NONE
    instance.printer, instance.printer_data = _print_line, null(Address)
    instance.fuel = instance.allowed = _NO_LIMIT
    # Address space randomisation makes this a secret that differs from process to process.
    instance.hash_seed = convert(int, instance.model)
