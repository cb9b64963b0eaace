"""The operators that `iterator_lowering` writes in place of an iterator over a dict or a set."""

from __future__ import annotations

from relight.native.host.operators.table import implements
from relight.native.routines.language import Decline, is_below, rarely, routine
from relight.native.runtime.context import Context
from relight.native.runtime.dicts import rebuild
from relight.native.runtime.set_slots import next_member
from relight.native.runtime.values import Cell, Dict, List, Mark, Set, will_change


@routine(inline=True, declines=True)
def _begin_step(length: int, state: List) -> int:
    if rarely(state.length != 2 or state.words[1] != length):
        raise Decline
    will_change(state)
    return state.words[0]


@implements("py::advance")
@routine(inline=True, declines=True)
def advance_in_dict(entries: Dict, state: List) -> int:
    number = _begin_step(entries.length, state)
    number = number if is_below(number, entries.length) else -1
    state.words[0] = number + 1 if number >= 0 else -1
    return number


@implements("py::advance")
@routine(inline=True, declines=True)
def advance_in_set(members: Set, state: List) -> int:
    """It numbers members by their slots. Python sees such a number only on its way to an error."""
    slot = next_member(members, _begin_step(members.length, state))
    state.words[0] = slot + 1 if slot >= 0 else -1
    return slot


@implements("py::key_at", is_key=True)
@implements("py::value_at", is_key=False)
@routine(inline=True, declines=True)
def part_at(context: Context, entries: Dict, number: int, is_key: bool) -> Cell:
    if rarely(not is_below(number, entries.length)):
        raise Decline
    if rarely(number > 0 and entries.used - entries.first != entries.length):
        if entries.mark == Mark.LASTING:
            raise Decline
        rebuild(context, entries, 0)
    entry = entries.entries[entries.first + number]
    return entry.key if is_key else entry.value


@implements("py::key_at")
@routine(inline=True, declines=True)
def member_at(members: Set, slot: int) -> Cell:
    if rarely(next_member(members, slot) != slot or slot < 0):
        raise Decline
    return members.slots[slot].key
