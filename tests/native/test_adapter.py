"""The CPython adapter, driven by small hand-written variants."""

from __future__ import annotations

import enum
import gc
import os
import signal
import sys
import threading
import weakref
from collections import OrderedDict

import numpy as np
import pytest

import relight
from relight.api.limits import within
from relight.errors import Frame, Source, Span, runtime_error
from relight.interpreter.engine import as_program
from relight.native.cpython import lasting
from relight.native.cpython.site import Site
from relight.native.entry_protocol import MISS
from relight.native.executable import Executable
from relight.native.host.operators import sets as set_operators
from relight.native.routines.language import (
    Decline,
    Float32,
    Pointer,
    address_of_routine,
    convert,
    routine,
    stack,
    stack_struct,
)
from relight.native.runtime import context as runtime
from relight.native.runtime import dicts, making, sites, values
from relight.native.runtime.atomics import load_acquire
from relight.native.runtime.collector import collect
from relight.native.runtime.context import Context, Status, Variant
from relight.native.runtime.values import Cell, Tag
from relight.native.state_lock import StateLock
from relight.tensor import core, dtypes, interop
from relight.tensor.budget import spend
from relight.types import structural as types
from relight.types.nominal import ClassType, EnumType
from relight.types.python import Size
from relight.types.schema import Argument, Schema
from relight.values.objects import UNINITIALIZED, Device, EnumMember, Object

Cells = Pointer[Cell]
FLOATS, TENSORS = types.ListType(types.FLOAT), types.ListType(types.TENSOR)
# What each instruction of `interpret` does. Its operands are the numbers of registers.
CONSTANT, TAG, WORD, GET, SET, ITEM, STORE, APPEND, PUT, REMOVE, LOOK_UP, FIND = range(12)
PAIR, ONES, TAIL, BUMP, SIZE, NEW_LIST, NEW_OBJECT, COPY, MOVE = range(12, 21)
CALL, TRY, COLLECT, WAIT, JUMP, RETURN = range(21, 27)
ADD, DISCARD, NEW_SET, OWN = range(27, 31)
REGISTERS = 16


@routine(declines=True)
def compute(context: Context, opcode: int, a: Cell, b: Cell, c: Cell) -> Cell:
    items, mapping = convert(values.List, a.word), convert(values.Dict, a.word)
    tensor, owner = convert(values.Tensor, a.word), convert(values.Object, a.word)
    if opcode == TAG:
        return Cell(Tag.INT, a.tag)
    if opcode == WORD:
        return Cell(Tag.INT, a.word)
    if opcode == GET:
        return sites.get_slot(context, owner, b.word)
    if opcode == SET:
        sites.set_slot(context, owner, b.word, c)
    if opcode == ITEM:
        return making.list_item(items, b.word)
    if opcode == STORE:
        dicts.will_change(items)
        making.put_item(items, b.word, c)
    if opcode == APPEND:
        dicts.will_change(items)
        making.reserve(context, items, items.length + 1)
        making.put_item(items, items.length, b)
        items.length += 1
    if opcode == PUT:
        dicts.put(context, mapping, b, c)
    if opcode == REMOVE:
        dicts.remove_at(context, mapping, dicts.find(context, mapping, b))
    if opcode == LOOK_UP:
        position = dicts.find(context, mapping, b)
        return mapping.entries[position].value if position >= 0 else Cell(Tag.NONE, 0)
    if opcode == ADD:
        set_operators.add(context, convert(values.Set, a.word), b)
    if opcode == DISCARD:
        set_operators.discard(context, convert(values.Set, a.word), b, False)
    if opcode == NEW_SET:
        return making.cell_of(
            set_operators.from_set(context, convert(values.Set, a.word), b.word > 0)
        )
    if opcode == FIND:
        return Cell(Tag.BOOL, set_operators.contains(context, convert(values.Set, a.word), b))
    if opcode == OWN and items.mark == values.Mark.LASTING:
        context.own(context, items)
    if opcode == PAIR:
        pair = making.new_tuple(context, 0, 2)
        pair.items[0], pair.items[1] = a, b
        return making.cell_of(pair)
    if opcode == NEW_LIST:
        return making.cell_of(making.new_list(context, values.MIXED, 0))
    if opcode == NEW_OBJECT:
        return making.cell_of(making.new_object(context, a.word, b.word, Tag.UNINITIALIZED))
    if opcode == COPY:
        text = convert(values.String, a.word)
        copy = making.new_string(context, text.bytes, text.size)
        copy.form = text.form
        return making.cell_of(copy)
    if opcode == ONES:
        storage = making.new_storage(context, 4 * a.word)
        made = making.new_tensor(context, storage, storage.data, dtypes.FLOAT32.code, 1)
        made.sizes[0], made.sizes[1] = a.word, 1
        for index in range(a.word):
            convert(Pointer[Float32], made.data)[index] = 1.0
        return making.cell_of(made)
    if opcode == TAIL:
        made = making.new_view(context, tensor, tensor.data + 4 * tensor.sizes[1], 1)
        made.sizes[0], made.sizes[1] = tensor.sizes[0] - 1, tensor.sizes[1]
        return making.cell_of(made)
    if opcode == BUMP:
        if not tensor.storage.is_writable:
            raise Decline
        tensor.storage.is_changed = True
        convert(Pointer[Float32], tensor.data)[0] += 1.0
    if opcode == SIZE:
        return Cell(Tag.INT, tensor.sizes[b.word])
    return a


@routine
def interpret(context: Context, variant: Variant, arguments: Cells, result: Cells) -> int:
    """`data` has the arity, and then an opcode, a target and three operands for each step."""
    step, cells = convert(Pointer[int], variant.data) + 1, stack(Cell, REGISTERS)
    frame, outer = stack_struct(runtime.Frame), context.frame
    frame.caller, frame.count, frame.roots = outer, REGISTERS, stack(values.Block, REGISTERS)
    for index in range(REGISTERS):
        cells[index] = arguments[index] if index < step[-1] else Cell(Tag.NONE, 0)
    while True:
        for index in range(REGISTERS):
            is_block = cells[index].tag >= values.FIRST_BLOCK_TAG
            frame.roots[index] = convert(values.Block, cells[index].word if is_block else 0)
        opcode, target, status = step[0], cells + step[1], 0
        context.frame = frame
        try:
            if opcode == CONSTANT:
                target[0] = sites.get_constant(context, variant, step[2])
            elif opcode in (CALL, TRY):
                status = sites.call(context, variant.sites[step[2]], cells + step[3], target)
                if status and opcode == TRY:
                    target[0], status = context.error, 0
            elif opcode == COLLECT:
                collect(context)
            elif opcode == WAIT:
                flags = convert(Pointer[int], convert(values.Tensor, target[0].word).data)
                flags[0] = 1
                while not status and not load_acquire(flags + 1):
                    status = sites.spend(context, 1000)
            elif opcode == JUMP:
                target[0] = Cell(Tag.INT, target[0].word - 1)
                step += 5 * (step[2] - 1) if target[0].word > 0 else 0
            elif opcode != RETURN:
                target[0] = compute(context, opcode, cells[step[2]], cells[step[3]], cells[step[4]])
        except Decline:
            status = Status.RAISED if context.is_stopping or opcode == ONES else Status.MISS
        context.frame = outer
        if status or opcode == RETURN:
            result[0] = target[0]
            return status
        step += 5
    return 0


def program(arity, *steps, constants=(), **flags):
    data = np.array([arity, *(word for step in steps for word in (*step, 0, 0, 0)[:5])], np.int64)
    return Executable(address_of_routine(interpret), data.ctypes.data, constants, (), data, **flags)


def schema_of(*signature):
    *given, result = (Argument("x", each) for each in signature)
    return Schema("f", tuple(given), (result,))


def site_for(arity, *steps, constants=(), callees=(), signature=None, flags=None, **options):
    if signature:
        options["schema"] = schema_of(*signature)
    site = Site(arity, None, **options)
    site.add(program(arity, *steps, constants=constants, **flags or {}), callees)
    return site


def run(*steps, args=(), export=None, **options):
    return site_for(len(args), *steps, **options).entry(tuple(args), export)


def never(result):
    raise AssertionError("the result needed Python")


def instance(*slots, kinds=()):
    class_ = ClassType("C")
    for number, _ in enumerate(slots):
        class_.add_attribute(f"a{number}", kinds[number] if kinds else types.ANY)
    made = Object(class_)
    made.slots[:] = slots
    return made


def ones(count):
    return core.adopt(np.ones(count), dtypes.FLOAT32)


class Colour(enum.Enum):
    RED = 1


class Level(enum.IntEnum):
    LOW = 1


class Odd(list):
    pass


@pytest.mark.parametrize(
    ("value", "tag"),
    [
        (None, Tag.NONE),
        (UNINITIALIZED, Tag.UNINITIALIZED),
        (True, Tag.BOOL),
        (-(1 << 63), Tag.INT),
        (1 << 63, Tag.FOREIGN),
        (-0.5, Tag.FLOAT),
        (1j, Tag.FOREIGN),
        ("é" * 100, Tag.STRING),
        ((1, [2]), Tag.TUPLE),
        (Size((2, 3)), Tag.TUPLE),
        ([1, "a"], Tag.LIST),
        (Odd(), Tag.FOREIGN),
        ({"a": 1}, Tag.DICT),
        (OrderedDict(a=1), Tag.DICT),
        ({1, 2}, Tag.SET),
        (frozenset("ab"), Tag.SET),
        (dtypes.INT8, Tag.ATOM),
        (Colour.RED, Tag.ATOM),
        (Level.LOW, Tag.FOREIGN),
        (instance(1), Tag.OBJECT),
        (ones(2), Tag.TENSOR),
        (ones(2).view((3,), (1,)), Tag.FOREIGN),
        (ones(2).view((3,), (1 << 62,)), Tag.FOREIGN),
        (ones(2).view((1,), (1,), -1), Tag.FOREIGN),
        (ones(2).storage, Tag.FOREIGN),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_value_comes_back_and_is_not_leaked(value, tag):
    entry = site_for(1, (TAG, 1, 0), (PAIR, 0, 0, 1), (RETURN, 0)).entry
    back, found = entry((value,), None)
    assert found == tag
    assert back == value if tag in (Tag.INT, Tag.FLOAT) else back is value
    counts = []
    for _ in range(2):
        entry((value,), None)
        counts.append(sys.getrefcount(value))
    assert counts[0] == counts[1] or value is None


@pytest.mark.parametrize("text", ["", "a\0b", "é€😀", "\udcff", "\ud800x", "\udcc3\udca9"])
def test_every_string_survives(text):
    assert run((COPY, 0, 0), (RETURN, 0), args=[text]) == text


@pytest.mark.parametrize("count", [0, 4, 300])
@pytest.mark.parametrize("key", [lambda n: 8 * n, "é{}".format, lambda n: (n / 3, None, "😀")])
def test_a_set_keeps_its_order_on_the_way_in_and_out(count, key):
    ours, theirs = ({key(n) for n in range(count)} for _ in range(2))
    for members in (ours, theirs):
        members.discard(key(1))
    steps = (ADD, 0, 0, 1), (DISCARD, 0, 0, 2), (NEW_SET, 1, 0, 3), (RETURN, 1)
    frozen = run(*steps, args=[ours, key(-1), key(2), True])
    theirs.add(key(-1))
    theirs.discard(key(2))
    assert (type(frozen), list(frozen)) == (frozenset, list(frozenset(theirs)))
    assert hash(frozen) == hash(frozenset(theirs))
    assert list(run((NEW_SET, 0, 0, 1), (RETURN, 0), args=[ours, False])) == list(set(theirs))
    for number in range(2 * count):
        assert (key(number) in ours) == (key(number) in theirs)
        ours.add(key(number)), theirs.add(key(number))
        assert ours.pop() == theirs.pop()
    assert list(ours) == list(theirs)


def test_equal_atoms_have_one_word():
    kind = EnumType("E", types.INT, {"A": 1, "B": 2})
    pairs = [(Device("cpu"), Device("cpu")), (EnumMember(kind, "A"), EnumMember(kind, "A"))]
    steps = (CONSTANT, 1, 0), (WORD, 0, 0), (WORD, 1, 1), (PAIR, 0, 0, 1), (RETURN, 0)
    for first, second in pairs:
        assert len({*run(*steps, args=[first], constants=[second])}) == 1
    assert len({*run(*steps, args=[EnumMember(kind, "B")], constants=[pairs[1][0]])}) == 2


def test_cycles_and_long_chains_need_no_recursion():
    nest = ring = []
    for _ in range(2000):
        nest = [nest]
    ring.append(nest)
    assert run((RETURN, 0), args=[nest]) is nest
    class_ = instance(None).type
    head = run(
        *[(CONSTANT, number + 1, number) for number in range(3)],
        (NEW_OBJECT, 4, 1, 2),
        (SET, 4, 4, 3, 5),
        (MOVE, 5, 4),
        (JUMP, 0, -3),
        (RETURN, 5),
        args=[5000],
        constants=[class_, 1, 0],
    )
    length = 0
    while head is not None:
        assert head.type is class_
        head, length = head.slots[0], length + 1
    assert length == 5000


@pytest.mark.parametrize("count", [0, 3, 5000])
def test_a_result_owns_its_memory(count):
    entry = site_for(1, (ONES, 0, 0), (RETURN, 0), signature=[types.INT, types.TENSOR]).entry
    first, tensor = entry((count,), never), entry((count,), None)
    first += 1
    assert first.tolist() == [2] * count
    assert entry((count,), never).tolist() == tensor.array.tolist() == [1] * count
    assert (tensor.dtype, tensor.sizes, tensor.strides) == (dtypes.FLOAT32, (count,), (1,))


@pytest.mark.parametrize("step", [1, 2])
def test_a_view_of_a_callers_array_shares_its_memory(step):
    array = np.arange(8, dtype=np.float32)[::step]
    steps = (TAIL, 1, 0), (BUMP, 1, 1), (PAIR, 0, 0, 1), (RETURN, 0)
    signature = [types.TENSOR, types.TupleType(types.TENSOR, types.TENSOR)]
    same, tail = run(*steps, args=[array], export=never, signature=signature)
    assert same is array
    assert tail[0] == array[1] == step + 1
    assert np.shares_memory(tail, array)
    assert tail.tolist() == array[1:].tolist()


@pytest.mark.parametrize(
    ("value", "type_"),
    [
        (np.ones(4, np.float32)[::-1], types.TENSOR),
        (np.ones(4, ">f4"), types.TENSOR),
        (np.ones(4, np.uint32), types.TENSOR),
        (np.ones(4, "M8[s]"), types.TENSOR),
        (np.ma.ones(4), types.TENSOR),
        (np.ones(9, np.uint8)[1:].view(np.float32), types.TENSOR),
        (np.ones(1), types.FLOAT),
        (1, types.FLOAT),
        (True, types.INT),
        (1 << 70, types.INT),
        (None, types.TENSOR),
        ([1.0, 2], FLOATS),
        ((1,), types.TupleType(types.INT, types.INT)),
        ({"a": "b"}, types.DictType(types.STR, types.INT)),
    ],
)
def test_what_is_not_plainly_of_its_type_misses(value, type_):
    assert run((RETURN, 1), args=[value], export=never, signature=[type_, types.NONE]) is MISS


def test_a_weight_is_read_only_and_other_state_hears_of_writes():
    weight, state = ones(2), ones(2)
    weight.fix()
    owner = instance(weight, state)
    get = (CONSTANT, 1, 0), (GET, 1, 0, 1)
    site = Site(1, None, owner, schema=schema_of(owner.type, types.TENSOR))
    site.add(program(1, *get, (RETURN, 1), constants=[0]))
    assert not site.entry((), never).flags.writeable
    assert run(*get, (BUMP, 1, 1), (RETURN, 1), args=[owner], constants=[0]) is MISS
    assert run(*get, (BUMP, 1, 1), (RETURN, 1), args=[owner], constants=[1]) is state
    assert state.storage.is_written
    assert state.array.tolist() == [2, 1]


def test_an_exchange_gets_tensors_for_shared_memory():
    array, exchange = np.ones(3, np.float32), interop.Exchange()
    options = {"signature": [types.TENSOR, TENSORS], "export": exchange, "constants": [3]}
    start = (CONSTANT, 1, 0), (ONES, 1, 1), (NEW_LIST, 2), (APPEND, 2, 2, 1)
    fresh, same = run(*start, (APPEND, 2, 2, 0), (RETURN, 2), args=[array], **options)
    assert type(fresh) is np.ndarray
    assert exchange.taken == ((array, same),)
    whole, tail = run(*start, (TAIL, 1, 1), (APPEND, 2, 2, 1), (RETURN, 2), args=[array], **options)
    assert (tail.storage, tail.offset) == (whole.storage, 1)


def test_a_callers_list_is_copied_unless_it_is_shared():
    steps = (CONSTANT, 1, 0), (APPEND, 0, 0, 1), (RETURN, 0)
    options = {"constants": [2.5], "export": never, "signature": [FLOATS, FLOATS]}
    items = [1.0]
    assert run(*steps, args=[items], **options) == [1.0, 2.5]
    assert items == [1.0]
    assert run(*steps, args=[items], shares_arguments=True, **options) is items
    assert items == [1.0, 2.5]


def test_only_changes_are_written_back():
    """The callee stands for another thread, since it changes what its arguments do not reach."""
    items, mapping, owner = [1, 2, 3], {"a": 1, "b": 2, "c": 3}, instance(1, 2)

    def meddle():
        items[0] = mapping["c"] = owner.slots[0] = "theirs"

    run(
        *[(CONSTANT, number + 3, number) for number in range(4)],
        (GET, 7, 2, 3),
        (STORE, 0, 0, 4, 5),
        (REMOVE, 1, 1, 6),
        (PUT, 1, 1, 6, 5),
        (SET, 2, 2, 4, 5),
        (CALL, 7, 0),
        (RETURN, 7),
        args=[items, mapping, owner],
        constants=[0, 1, "ours", "a"],
        callees=[Site(0, meddle, reaches_globals=False)],
    )
    assert items == ["theirs", "ours", 3]
    assert [*mapping.items()] == [("b", 2), ("c", "theirs"), ("a", "ours")]
    assert owner.slots == ["theirs", "ours"]


@pytest.mark.parametrize("reaches_globals", [False, True])
def test_both_sides_of_a_miss_see_the_others_changes(reaches_globals):
    def handler(outer):
        assert outer == [[7]]
        outer[0][0] = 8
        return outer[0]

    result = run(
        *[(CONSTANT, number + 2, number) for number in range(2)],
        (NEW_LIST, 0),
        (NEW_LIST, 1),
        (APPEND, 1, 1, 2),
        (APPEND, 0, 0, 1),
        (CALL, 4, 0, 0),
        (ITEM, 5, 1, 3),
        (APPEND, 4, 4, 5),
        (RETURN, 0),
        constants=[7, 0],
        callees=[Site(1, handler, reaches_globals=reaches_globals)],
    )
    assert result == [[8, 8]]


def test_python_may_reshape_a_tensor_and_move_its_storage():
    def grow(tensor):
        tensor.storage.data = np.full(6, 5, np.float32)
        tensor.become(tensor.view((1, 1, 6), (6, 6, 1)))

    tensor = ones(3)
    size, tail = run(
        (TAIL, 1, 0),
        (CALL, 2, 0, 0),
        (CONSTANT, 2, 0),
        (SIZE, 2, 0, 2),
        (BUMP, 1, 1),
        (PAIR, 0, 2, 1),
        (RETURN, 0),
        args=[tensor],
        constants=[2],
        callees=[Site(1, grow, reaches_globals=False)],
    )
    assert size == 6
    assert tail.array.tolist() == [6, 5]
    assert tensor.array.tolist() == [[[5, 6, 5, 5, 5, 5]]]


def test_a_watched_slot_is_left_to_python():
    owner, watcher = instance(1), Object(ClassType("Watcher"))
    owner.watch(0, watcher)
    steps = (CONSTANT, 1, 0), (SET, 0, 0, 1, 1), (RETURN, 1)
    assert run(*steps, args=[owner], constants=[0]) is MISS
    assert owner.slots == [1]


def test_a_collection_writes_back_what_it_frees():
    items = []
    steps = (CONSTANT, 0, 0), (NEW_LIST, 1), (CONSTANT, 2, 1), (APPEND, 1, 1, 2), (APPEND, 0, 0, 1)
    dropping = (TAG, 0, 0), (TAG, 1, 1), (COLLECT, 0), (CALL, 0, 0), (RETURN, 0)
    look = Site(0, lambda: str(items), reaches_globals=False)
    assert run(*steps, *dropping, constants=[items, "x"], callees=[look]) == "[['x']]"


def test_an_error_keeps_earlier_writes_and_gains_frames():
    def fail():
        raise runtime_error("no")

    frames = [
        Frame(name, Span(Source("file.py", "text"), 1, 0, 1, 1)) for name in ("outer", "inner")
    ]
    inner = site_for(0, (CALL, 0, 0), (RETURN, 0), callees=[Site(0, fail)], frames=frames[1:])
    steps = (APPEND, 0, 0, 1), (CALL, 0, 0), (RETURN, 0)
    outer, items = site_for(1, *steps, callees=[inner], frames=frames[:1]), []
    with pytest.raises(RuntimeError, match="no") as caught:
        as_program(outer.entry, (items,), None)
    assert caught.value._frames == frames
    assert items == [None]
    assert run((TRY, 0, 0), (RETURN, 0), callees=[inner]).args == ("no",)


def test_endless_recursion_is_an_error():
    site = Site(0, lambda: entry((), None) is MISS and site._handler())
    site.add(program(0, (CALL, 0, 0), (RETURN, 0)), [site])
    entry = site.entry
    with pytest.raises(RecursionError):
        entry((), None)
    site.clear()


def waiting_call(site):
    """Starts a thread whose call has released the GIL. Gives what ends it."""
    flags = core.adopt(np.zeros(2), dtypes.INT64)
    thread = threading.Thread(target=site.entry, args=((flags,), None), daemon=True)
    thread.start()
    while not flags.array[0]:
        thread.join(0.001)
    return lambda: (flags.array.fill(1), thread.join())


def test_the_newest_variant_is_tried_first_and_then_the_most_used():
    site, *spare = (site_for(1, (RETURN, 0)) for _ in range(3))
    used, unused, newest = (each.executables[0] for each in (site, *spare))
    assert site.entry((7,), None) == 7
    site.add(unused), site.add(newest)
    assert [*map(id, site.executables)] == [id(newest), id(used), id(unused)]


def test_a_removed_variant_lasts_just_until_its_calls_end():
    inner, unrelated = site_for(1, (WAIT, 0), (RETURN, 0)), site_for(0, (RETURN, 0))
    outer = site_for(1, (CALL, 0, 0, 0), (RETURN, 0), callees=[inner])
    running, idle = (weakref.ref(site.executables[0]) for site in (inner, unrelated))
    gc.disable()
    try:
        finish = waiting_call(outer)
        inner.clear()
        unrelated.clear()
        assert (bool(running()), bool(idle())) == (True, False)
        finish()
        assert not running()
    finally:
        gc.enable()


def test_calls_that_write_state_take_turns():
    lock, order = StateLock(), []
    first = site_for(1, (WAIT, 0), (RETURN, 0), flags={"writes_state": True})
    note = Site(0, lambda: order.append("second"))
    second = site_for(0, (CALL, 0, 0), (RETURN, 0), callees=[note], flags={"reads_state": True})
    first.protect([lock])
    second.protect([lock])
    finish = waiting_call(first)
    thread = threading.Thread(target=second.entry, args=((), None))
    thread.start()
    thread.join(0.05)
    order.append("first")
    finish()
    thread.join()
    assert order == ["first", "second"]


def test_limits_hold():
    flags = core.adopt(np.zeros(2), dtypes.INT64)
    wait = site_for(1, (WAIT, 0), (RETURN, 0)).entry
    with pytest.raises(relight.LimitError, match="seconds"):
        as_program(within, relight.Limits(seconds=0.01), wait, (flags,), None)
    make, kept = site_for(1, (ONES, 0, 0), (RETURN, 0)).entry, []

    def hoard(keeps):
        for _ in range(100):
            kept[len(kept) * keeps :] = [make((25_000,), None)]

    as_program(within, relight.Limits(memory=1 << 20), hoard, False)
    with pytest.raises(relight.LimitError, match="memory"):
        as_program(within, relight.Limits(memory=1 << 20), hoard, True)
    assert 5 < len(kept) < 13


def vocabulary():
    return {f"word{number}": number for number in range(1000)}


LOOK_UP_IN_SLOT = (CONSTANT, 2, 0), (GET, 3, 0, 2), (LOOK_UP, 4, 3, 1)


def test_a_large_attribute_is_copied_once_until_it_changes():
    owner = instance(words := vocabulary())
    entry = site_for(2, *LOOK_UP_IN_SLOT, (RETURN, 4), constants=[0], receiver=owner).entry
    assert entry(("word7",), None) == 7
    copy = lasting.COPIES[id(owner)][0]
    assert entry(("word8",), None) == 8
    assert lasting.COPIES[id(owner)][0] is copy
    words["word8"] = -8
    assert entry(("word8",), None) == -8
    owner.slots[0] = {**vocabulary(), "new": 1}
    assert entry(("new",), None) == 1
    key, before = id(owner), sys.getrefcount(words)
    del owner, copy
    assert key not in lasting.COPIES
    assert sys.getrefcount(words) == before - 1


@pytest.mark.parametrize("reaches_globals", [False, True])
def test_python_may_change_a_borrowed_dict_in_the_middle_of_a_call(reaches_globals):
    owner = instance(vocabulary())
    change = Site(1, lambda words: words.update(word1="changed"), reaches_globals=reaches_globals)
    again = (CALL, 5, 0, 3), (COLLECT, 5), (LOOK_UP, 5, 3, 1), (PUT, 3, 3, 5, 4), (PAIR, 4, 4, 5)
    steps = *LOOK_UP_IN_SLOT, *again, (RETURN, 4)
    assert run(*steps, args=[owner, "word1"], constants=[0], callees=[change]) == (1, "changed")
    assert owner.slots[0] == {**vocabulary(), "word1": "changed", "changed": 1}


def test_a_large_list_that_keeps_changing_is_written_natively():
    owner = instance(history := [0.5] * 300, kinds=[FLOATS])
    steps = (CONSTANT, 2, 0), (GET, 3, 0, 2), (APPEND, 3, 3, 1), (RETURN, 1)
    entry = site_for(2, *steps, constants=[0], receiver=owner).entry
    assert entry((1.5,), None) is MISS
    history.append(1.5)
    assert [entry((value,), None) for value in (2.5, 3.5)] == [2.5, 3.5]
    assert history[299:] == [0.5, 1.5, 2.5, 3.5]


def test_lists_inside_a_large_attribute_keep_their_identity():
    owner = instance([[] for _ in range(300)])
    steps = (CONSTANT, 1, 0), (GET, 2, 0, 1), (ITEM, 2, 2, 1), (APPEND, 2, 2, 1), (RETURN, 2)
    assert run(*steps, args=[owner], constants=[0]) is owner.slots[0][0]
    assert owner.slots[0][:2] == [[0], []]


def test_state_may_keep_a_callers_list_and_array():
    inner = instance(None)
    owner, array = instance(inner), np.ones(3, np.float32)
    steps = (CONSTANT, 2, 0), (GET, 3, 0, 2), (SET, 3, 3, 2, 1), (RETURN, 4)
    signature = [owner.type, TENSORS, types.NONE]
    site_for(2, *steps, constants=[0], receiver=owner, signature=signature).entry(([array],), never)
    ((kept,),) = inner.slots
    assert kept.array is array
    assert not kept.storage.is_resizable


@pytest.mark.parametrize("step", [1, 2])
def test_python_gets_one_tensor_for_a_callers_array_and_may_reshape_it(step):
    def unsqueeze(first, second):
        assert first is second
        return first.become(first.view((1, *first.sizes), (1, *first.strides)))

    array = np.arange(6, dtype=np.float32)[::step]
    result = run(
        (CALL, 2, 0, 0),
        (RETURN, 0),
        args=[array, array],
        callees=[Site(2, unsqueeze)],
        export=never,
        signature=[types.TENSOR] * 3,
    )
    assert result.tolist() == [array.tolist()]
    assert np.shares_memory(result, array)


def test_what_only_native_code_holds_counts_against_a_limit():
    def make():
        spend(80_000)
        return Odd([None] * 10_000)

    steps = (NEW_LIST, 1), (CALL, 2, 0), (APPEND, 1, 1, 2), (JUMP, 0, -2), (RETURN, 0)
    entry = site_for(1, *steps, callees=[Site(0, make)]).entry
    assert as_program(within, relight.Limits(memory=1 << 20), entry, (3,), None) == 0
    with pytest.raises(relight.LimitError, match="memory"):
        as_program(within, relight.Limits(memory=1 << 20), entry, (100,), None)


def test_a_large_set_is_copied_once_until_it_changes():
    owner = instance(words := set(vocabulary()))
    steps = (CONSTANT, 2, 0), (GET, 3, 0, 2), (FIND, 3, 3, 1), (RETURN, 3)
    entry = site_for(2, *steps, constants=[0], receiver=owner).entry
    assert [entry((word,), None) for word in ("word1", "other")] == [True, False]
    words.symmetric_difference_update({"word1", "other"})
    assert [entry((word,), None) for word in ("word1", "other")] == [False, True]


@pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")
def test_ctrl_c_stops_a_call_and_earlier_writes_stay():
    items, flags = [], core.adopt(np.zeros(2), dtypes.INT64)
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        run((APPEND, 0, 0, 2), (WAIT, 1), (RETURN, 0), args=[items, flags])
    assert items == [None]


@pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_calls():
    site = site_for(1, (WAIT, 0), (RETURN, 0))
    finish, executable = waiting_call(site), weakref.ref(site.executables[0])
    if not (child := run((CALL, 0, 0), (RETURN, 0), callees=[Site(0, os.fork)])):
        site.clear()
        os._exit(bool(executable()) or run((RETURN, 0), args=[0]))
    finish()
    assert os.waitpid(child, 0)[1] == 0


def test_a_write_to_a_borrowed_list_outdates_its_copy():
    owner = instance([0.5] * 300, kinds=[FLOATS])
    start = (CONSTANT, 2, 0), (GET, 3, 0, 2), (ITEM, 4, 3, 2)
    steps = *start, (OWN, 3, 3), (STORE, 3, 3, 2, 1), (CALL, 5, 0), (RETURN, 4)
    entry = site_for(2, *steps, constants=[0], receiver=owner, callees=[Site(0, int)]).entry
    assert [entry((value,), None) for value in (1.5, 2.5, 3.5)] == [0.5, 1.5, 2.5]


def test_a_call_that_waited_as_a_reader_does_not_run_a_new_writer():
    lock, results = StateLock(), []
    site = site_for(0, (RETURN, 0), flags={"reads_state": True})
    site.protect([lock])
    thread = threading.Thread(target=lambda: results.append(site.entry((), None)))
    with lock.exclusive():
        thread.start()
        while not lock._waiting:
            thread.join(0.001)
        site.add(program(0, (RETURN, 0), writes_state=True))
    thread.join()
    assert results == [MISS]
