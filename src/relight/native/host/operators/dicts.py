"""The operators on dicts."""

from __future__ import annotations

from relight.ir import kinds
from relight.native.host.operators.table import implements
from relight.native.routines.language import Decline, Pointer, convert, rarely, routine
from relight.native.runtime import dicts
from relight.native.runtime.context import Context
from relight.native.runtime.dicts import (
    add_entry,
    find,
    find_hashed,
    is_live,
    put,
    remove_at,
    reserve_entries,
)
from relight.native.runtime.hashing import hash_of
from relight.native.runtime.making import (
    append_item,
    cell_of,
    list_item,
    new_dict,
    new_list,
    new_tuple,
)
from relight.native.runtime.sites import work
from relight.native.runtime.values import Cell, Dict, Entry, List, Tag, Tuple, will_change

# What a dict is read for.
_KEYS, _VALUES, _ITEMS = range(3)


@implements("aten::len.Dict", "py::len")
@routine(inline=True)
def length(mapping: Dict) -> int:
    return mapping.length


@implements("aten::__contains__.Dict", "py::contains")
@routine(inline=True, declines=True)
def contains(context: Context, mapping: Dict, key: Cell) -> bool:
    return find(context, mapping, key) >= 0


@routine(inline=True, declines=True)
def _position(context: Context, mapping: Dict, key: Cell) -> int:
    position = find(context, mapping, key)
    if rarely(position < 0):
        raise Decline
    return position


@implements("aten::__getitem__.Dict", "py::getitem")
@routine(inline=True, declines=True)
def get_item(context: Context, mapping: Dict, key: Cell) -> Cell:
    return mapping.entries[_position(context, mapping, key)].value


@implements("aten::get.Dict_default", "py::get")
@routine(inline=True, declines=True)
def get_or(context: Context, mapping: Dict, key: Cell, default: Cell) -> Cell:
    position = find(context, mapping, key)
    return default if position < 0 else mapping.entries[position].value


@implements("aten::get.Dict", "py::get")
@routine(inline=True, declines=True)
def get(context: Context, mapping: Dict, key: Cell) -> Cell:
    return get_or(context, mapping, key, Cell(Tag.NONE, 0))


implements("aten::_set_item.Dict", "py::setitem")(put)
implements("aten::clear.Dict", "py::clear")(dicts.clear)


@implements("aten::setdefault.Dict", "py::setdefault")
@routine(declines=True)
def set_default(context: Context, mapping: Dict, key: Cell, default: Cell) -> Cell:
    hash_ = hash_of(context, key)
    position = find_hashed(context, mapping, key, hash_)
    if position >= 0:
        return mapping.entries[position].value
    will_change(mapping)
    add_entry(context, mapping, Entry(key, default, hash_))
    return default


@routine(inline=True, declines=True)
def _take(context: Context, mapping: Dict, position: int) -> Entry:
    entry = mapping.entries[position]
    remove_at(context, mapping, position)
    return entry


@implements("aten::Delete.Dict", "py::delitem")
@routine(declines=True)
def delete(context: Context, mapping: Dict, key: Cell) -> None:
    remove_at(context, mapping, _position(context, mapping, key))


@implements("aten::pop.Dict", "py::pop")
@routine(declines=True)
def pop(context: Context, mapping: Dict, key: Cell) -> Cell:
    return _take(context, mapping, _position(context, mapping, key)).value


@implements("aten::pop.Dict_default", "py::pop")
@routine(declines=True)
def pop_or(context: Context, mapping: Dict, key: Cell, default: Cell) -> Cell:
    position = find(context, mapping, key)
    return default if position < 0 else _take(context, mapping, position).value


@implements("aten::popitem.Dict", newest=False)
@implements("py::popitem", newest=True)
@routine(declines=True)
def pop_end(context: Context, mapping: Dict, newest: bool) -> tuple[Cell, Cell]:
    if not mapping.length or mapping.has_opaque_key:
        raise Decline
    entry = _take(context, mapping, mapping.used - 1 if newest else mapping.first)
    return entry.key, entry.value


@implements("py::popitem")
@routine(declines=True)
def pop_chosen_end(context: Context, mapping: Dict, newest: bool) -> tuple[Cell, Cell]:
    """Only an `OrderedDict` has the choice."""
    if not mapping.class_:
        raise Decline
    return pop_end(context, mapping, newest)


@implements("py::is_ordered")
@routine(declines=True)
def is_ordered(context: Context, mapping: Dict) -> bool:
    if mapping.class_:
        raise Decline
    return False


@implements("py::move_to_end")
@routine(declines=True)
def move_to_end(context: Context, mapping: Dict, key: Cell, last: bool) -> None:
    if not mapping.class_ or not last:
        raise Decline
    will_change(mapping)
    reserve_entries(context, mapping, 1)
    entry = _take(context, mapping, _position(context, mapping, key))
    add_entry(context, mapping, entry)


@implements("aten::dict", "py::dict")
@routine(inline=True, declines=True)
def empty(context: Context) -> Dict:
    return new_dict(context)


@implements(kinds.DICT_CONSTRUCT)
@routine(declines=True)
def construct(context: Context, rest: Pointer[Cell], rest_count: int) -> Dict:
    made = new_dict(context)
    reserve_entries(context, made, rest_count >> 1)
    for index in range(0, rest_count - 1, 2):
        put(context, made, rest[index], rest[index + 1])
    return made


@implements("aten::dict.Dict_pairs")
@routine(declines=True)
def from_pairs(context: Context, pairs: List) -> Dict:
    made = new_dict(context)
    for index in range(pairs.length):
        item = list_item(pairs, index)
        pair = convert(Tuple, item.word)
        if item.tag != Tag.TUPLE or pair.length != 2:
            raise Decline
        work(context, 16)
        put(context, made, pair.items[0], pair.items[1])
    return made


@implements("aten::update.Dict")
@routine(declines=True)
def update(context: Context, mapping: Dict, other: Dict) -> None:
    if mapping.has_opaque_key or other.has_opaque_key:
        raise Decline
    work(context, 16 * other.length)
    will_change(mapping)
    reserve_entries(context, mapping, other.length)
    for position in range(other.first, other.used):
        entry = other.entries[position]
        if is_live(entry):
            put(context, mapping, entry.key, entry.value)


@implements("aten::copy.Dict", "aten::dict.Dict", keeps_class=False)
@implements("py::copy", keeps_class=True)
@routine(declines=True)
def copy(context: Context, mapping: Dict, keeps_class: bool) -> Dict:
    work(context, 8 * mapping.used)
    made = new_dict(context)
    made.class_, made.has_opaque_key = mapping.class_ * keeps_class, mapping.has_opaque_key
    reserve_entries(context, made, mapping.length)
    for position in range(mapping.first, mapping.used):
        if is_live(mapping.entries[position]):
            add_entry(context, made, mapping.entries[position])
    return made


@implements("aten::keys.Dict", "py::list", part=_KEYS)
@implements("aten::values.Dict", part=_VALUES)
@implements("aten::items.Dict", part=_ITEMS)
@routine(declines=True)
def listed(context: Context, item_tag: int, mapping: Dict, part: int) -> List:
    work(context, 8 * (mapping.used - mapping.first))
    made = new_list(context, item_tag, mapping.length)
    for position in range(mapping.first, mapping.used):
        entry = mapping.entries[position]
        if not is_live(entry):
            continue
        item = entry.value if part == _VALUES else entry.key
        if part == _ITEMS:
            pair = new_tuple(context, 0, 2)
            pair.items[0], pair.items[1], item = entry.key, entry.value, cell_of(pair)
        append_item(context, made, item)
    return made
