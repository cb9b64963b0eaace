"""Calls a routine of host/operators on Python values, with no compiler and no adapter between."""

import ctypes
import functools
import re
import struct
import typing
from collections import OrderedDict

import numpy as np

from relight.native.llvm import jit
from relight.native.llvm.builder import I64, PTR, Function
from relight.native.routines import kinds
from relight.native.routines.kinds import kind_of, layout_of
from relight.native.routines.language import (
    Address,
    Decline,
    Pointer,
    address_of_routine,
    convert,
    emit_call,
    routine,
    write_field,
)
from relight.native.runtime import dicts, hashing, making, set_slots, sets
from relight.native.runtime.collector import free_all
from relight.native.runtime.context import Context, Status
from relight.native.runtime.memory import free_spare
from relight.native.runtime.values import (
    MIXED,
    Block,
    Cell,
    Dict,
    Form,
    List,
    Mark,
    Set,
    Storage,
    String,
    Tag,
    Tensor,
    Tuple,
)
from relight.tensor import core, dtypes

DECLINED = type("Declined", (), {"__repr__": lambda _: "DECLINED"})()
_STRUCTS = {String: Tag.STRING, Tuple: Tag.TUPLE, List: Tag.LIST, Dict: Tag.DICT, Set: Tag.SET}
_STRUCTS |= {Tensor: Tag.TENSOR}
_NUMBERS = {bool: Tag.BOOL, int: Tag.INT, float: Tag.FLOAT}
_TAGS = _NUMBERS | {type(None): Tag.NONE, str: Tag.STRING, tuple: Tag.TUPLE, list: Tag.LIST}
_TAGS |= dict.fromkeys((dict, OrderedDict), Tag.DICT) | {core.Tensor: Tag.TENSOR}
_NOT_INPUTS = ("context", "item_tag", "rest", "rest_count")
_Words = ctypes.POINTER(ctypes.c_int64)
_HASH_BYTES = ctypes.PYFUNCTYPE(_Words)(("PyHash_GetFuncDef", ctypes.pythonapi))()[0]


class Members(typing.NamedTuple):
    """A native set, in its own order."""

    class_: type
    keys: list


class TrackedSet(set):
    """The `history` is the keys in the order in which they were added."""

    def __init__(self, history):
        super().__init__(history)
        self.history = history


class TrackedFrozenSet(frozenset):
    def __init__(self, history):
        self.history = history


@routine
def _room(context: Context) -> int:
    return 1 << 28


@routine
def _interrupt(context: Context) -> int:
    return Status.RAISED


@routine
def _default_dtype(context: Context, setting: int) -> int:
    return dtypes.FLOAT32.code


@routine
def _make_tensor(context: Context, words: Pointer[int]) -> int:
    """The words are the storage's address and size, the offset, the dtype, the rank, and so on."""
    try:
        storage = making.borrowed_storage(context, convert(Address, words[0]), words[1], True)
        made = making.new_tensor(context, storage, storage.data + words[2], words[3], words[4])
        for index in range(2 * made.rank):
            made.sizes[index] = words[5 + index]
        return convert(int, made)
    except Decline:
        return 0


@routine
def _drop(context: Context) -> None:
    free_all(context)
    free_spare(context)


@routine
def _make(context: Context, tag: int, cells: Pointer[Cell], count: int, detail: int) -> int:
    """`detail` is a list's `item_tag`, a dict's class, or whether a set is frozen."""
    try:
        if tag == Tag.STRING:
            string = making.new_string(context, cells, count)
            string.form = max(string.form, detail)
            return convert(int, string)
        if tag == Tag.TUPLE:
            parts = making.new_tuple(context, 0, count)
            for index in range(count):
                parts.items[index] = cells[index]
            return convert(int, parts)
        if tag == Tag.LIST:
            items = making.new_list(context, detail, 0)
            for index in range(count):
                making.append_item(context, items, cells[index])
            return convert(int, items)
        if tag == Tag.SET:
            members = set_slots.new_set(context, detail > 0)
            for index in range(count):
                sets.add_member(context, members, set_slots.member_of(context, cells[index]))
            return convert(int, members)
        made = making.new_dict(context)
        made.class_ = detail
        for index in range(0, count, 2):
            dicts.add_new(context, made, cells[index], cells[index + 1])
        return convert(int, made)
    except Decline:
        return 0


@functools.cache
def _native(plain, arity):
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (arity + 1))(address_of_routine(plain))


def _field(address, record, name):
    offset, kind, is_inline = layout_of(record).fields[name]
    if is_inline:
        return address + offset
    return int.from_bytes(
        ctypes.string_at(address + offset, kind.size), "little", signed=kind.size > 1
    )


def _words(address, count):
    return ctypes.cast(address, _Words)[:count] if count else []


def _array(cells):
    return (ctypes.c_int64 * (2 * len(cells) + 1))(*(word for cell in cells for word in cell))


def tag_of(value):
    return Tag.SET if isinstance(value, (set, frozenset)) else _TAGS[type(value)]


class Heap:
    """A context. With `fuel`, it is interrupted once that runs out."""

    def __init__(self, fuel=1 << 62, seed=hashing.SEED):
        self._memory = ctypes.create_string_buffer(layout_of(Context).size)
        # The storages of the tensors that it has been given, by address.
        self._storages = {}
        self.context = ctypes.addressof(self._memory)
        services = {"room": address_of_routine(_room), "poll": address_of_routine(_interrupt)}
        services["setting"] = address_of_routine(_default_dtype)
        hashes = {"hash_seed": seed, "hash_bytes": _HASH_BYTES, "hash_of_none": hash(None)}
        for name, word in {**services, **hashes, "fuel": fuel}.items():
            write_field(self.context, Context, name, word)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _native(_drop, 1)(self.context)
        assert _field(self.context, Context, "used") == 0

    @property
    def is_stopping(self):
        return bool(_field(self.context, Context, "is_stopping"))

    def cell(self, value):
        tag, detail = tag_of(value), 0
        match value:
            case None | int():
                return tag, int(value or 0)
            case float():
                return tag, *struct.unpack("q", struct.pack("d", value))
            case core.Tensor():
                return tag, self._describe(value)
            case str():
                data, detail = _encoded(value)
                cells, count = ctypes.create_string_buffer(data), len(data)
            case tuple() | list():
                cells, count = _array([self.cell(item) for item in value]), len(value)
                tags = {tag_of(item) for item in value}
                detail = tags.pop() if len(tags) == 1 and len(value) % 2 else MIXED
            case set() | frozenset():
                cells, count = _array([self.cell(key) for key in value.history]), len(value.history)
                detail = isinstance(value, frozenset)
            case dict():
                cells = _array([self.cell(part) for pair in value.items() for part in pair])
                count, detail = 2 * len(value), isinstance(value, OrderedDict)
        return tag, _native(_make, 5)(self.context, tag, ctypes.addressof(cells), count, detail)

    def _describe(self, tensor):
        data, dtype = tensor.storage.data, tensor.dtype
        self._storages[data.ctypes.data] = tensor.storage
        place = data.ctypes.data, data.nbytes, tensor.offset * dtype.size
        words = np.int64([*place, dtype.code, tensor.ndim, *tensor.sizes, *tensor.strides])
        return _native(_make_tensor, 2)(self.context, words.ctypes.data)

    def _tensor(self, address):
        """It is on the storage that was given, or on a copy of a new one."""
        memory, rank = _field(address, Tensor, "storage"), _field(address, Tensor, "rank")
        start, size = (_field(memory, Storage, name) for name in ("data", "size"))
        storage = self._storages.get(start) or core.Storage(
            np.frombuffer(ctypes.string_at(start, size), np.uint8)
        )
        dtype = dtypes.from_code(_field(address, Tensor, "dtype"))
        dims = tuple(_words(_field(address, Tensor, "sizes"), 2 * rank))
        offset = (_field(address, Tensor, "data") - start) // dtype.size
        return core.Tensor(storage, dtype, dims[:rank], dims[rank:], offset)

    def make_lasting(self, cell):
        ctypes.memset(cell[1] + layout_of(Block).fields["mark"].offset, Mark.LASTING, 1)

    def homes(self, cell):
        """The slot of a dict's table at which the search for each key starts."""
        words = _words(_field(cell[1], Dict, "entries"), 5 * _field(cell[1], Dict, "used"))
        return [hash_ % (2 * _field(cell[1], Dict, "capacity")) for hash_ in words[4::5]]

    def is_changed(self, cell):
        return cell[0] >= Tag.STRING and bool(_field(cell[1], Block, "is_changed"))

    def value(self, tag, word):
        match tag:
            case Tag.NONE:
                return None
            case Tag.BOOL | Tag.INT:
                return bool(word) if tag == Tag.BOOL else word
            case Tag.FLOAT:
                return struct.unpack("d", struct.pack("q", word))[0]
            case Tag.STRING:
                return _decoded(word)
            case Tag.TENSOR:
                return self._tensor(word)
            case Tag.TUPLE:
                words = _words(_field(word, Tuple, "items"), 2 * _field(word, Tuple, "length"))
                return tuple(map(self.value, words[::2], words[1::2]))
            case Tag.LIST:
                length, item_tag = (_field(word, List, name) for name in ("length", "item_tag"))
                tags = [item_tag] * length
                if item_tag == MIXED and length:
                    tags = ctypes.string_at(_field(word, List, "tags"), length)
                return [*map(self.value, tags, _words(_field(word, List, "words"), length))]
            case Tag.SET:
                words = _words(_field(word, Set, "slots"), 3 * _field(word, Set, "capacity"))
                cells = zip(words[::3], words[1::3])
                keys = [self.value(*cell) for cell in cells if cell[0] != Tag.UNINITIALIZED]
                assert len(keys) == _field(word, Set, "length")
                return Members(frozenset if _field(word, Set, "is_frozen") else set, keys)
        words = _words(_field(word, Dict, "entries"), 5 * _field(word, Dict, "used"))
        pairs = [
            (self.value(*words[at : at + 2]), self.value(*words[at + 2 : at + 4]))
            for at in range(5 * _field(word, Dict, "first"), len(words), 5)
            if words[at] != Tag.UNINITIALIZED
        ]
        assert len(pairs) == _field(word, Dict, "length")
        return (OrderedDict if _field(word, Dict, "class_") else dict)(pairs)

    def call(self, host_routine, cells):
        """Gives the result's cells, or `DECLINED`."""
        given, results = _array(cells), _array([(0, 0)] * 3)
        addresses = ctypes.addressof(given), len(cells), ctypes.addressof(results)
        count = _entry(host_routine)(self.context, *addresses)
        return DECLINED if count < 0 else [*zip(results[0 : 2 * count : 2], results[1::2])]


def _encoded(text):
    try:
        data = text.encode(errors="surrogateescape")
        if data.decode(errors="surrogateescape") == text:
            return data, Form.ASCII
    except UnicodeEncodeError:
        pass
    return text.encode(errors="surrogatepass"), Form.SURROGATES


def _decoded(address):
    form, data = _field(address, String, "form"), _field(address, String, "bytes")
    data = ctypes.string_at(data, _field(address, String, "size"))
    if form == Form.SURROGATES:
        return data.decode(errors="surrogatepass")
    text = data.decode(errors="surrogateescape")
    is_escaped = any("\udc80" <= each <= "\udcff" for each in text)
    assert form == (Form.ASCII if text.isascii() else Form.ESCAPED if is_escaped else Form.UTF8)
    valid = re.split("[\udc80-\udcff]", text)[0]
    assert _field(address, String, "length") == len(valid)
    assert _field(address, String, "stray") == min(len(data) - len(valid.encode()), 4)
    return text


def fits(host_routine, values):
    """Whether the host compiler would use the routine for inputs of these values' types."""
    hints = [hint for name, hint in host_routine.formals.items() if name not in _NOT_INPUTS]
    if len(values) < len(hints) or (
        len(values) > len(hints) and "rest" not in host_routine.formals
    ):
        return False
    tags = _STRUCTS | _NUMBERS
    return all(hint is Cell or tags[hint] == tag_of(value) for hint, value in zip(hints, values))


def _as_cell(function, hint, value):
    if hint is Cell:
        return value
    word = value.cast({bool: "zext", int: "bitcast", float: "bitcast"}.get(hint, "ptrtoint"), "i64")
    return function.word(int((_STRUCTS | _NUMBERS)[hint])), word


def _define(host_routine, name):
    function = Function(name, I64, [PTR, PTR, I64, PTR])
    context, cells, count, results = function.parameters
    args, taken = [], 0
    for formal, hint in host_routine.formals.items():
        if formal in _NOT_INPUTS:
            rest = cells.at(I64, 2 * taken)
            args.append((context, MIXED, rest, count - taken)[_NOT_INPUTS.index(formal)])
            continue
        word = cells.at(I64, 2 * taken + 1)
        is_cell = hint is Cell
        args.append(
            (cells.at(I64, 2 * taken).load(I64), word.load(I64))
            if is_cell
            else kind_of(hint).load(word)
        )
        taken += 1

    def on_decline(condition):
        with function.when(condition):
            function.return_(function.word(-1))

    result = emit_call(function, host_routine, *args, on_decline=on_decline)
    hint = typing.get_type_hints(host_routine.source)["return"]
    parts = [] if kind_of(hint) == kinds.NOTHING else [(hint, result)]
    if typing.get_origin(hint) is tuple:
        parts = [*zip(typing.get_args(hint), result)]
    for index, word in enumerate(word for part in parts for word in _as_cell(function, *part)):
        results.at(I64, index).store(word)
    function.return_(function.word(len(parts)))
    return function


_ENTRIES = {}


def prepare(host_routines):
    """Compiles many at once, which is quicker."""
    new = [each for each in dict.fromkeys(host_routines) if each not in _ENTRIES]
    code = jit.Code([_define(each, f"entry{number}") for number, each in enumerate(new)])
    for each, address in zip(new, code.load()):
        _ENTRIES[each] = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(address), code


def _entry(host_routine):
    if host_routine not in _ENTRIES:
        prepare([host_routine])
    return _ENTRIES[host_routine][0]
