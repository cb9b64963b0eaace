"""`values.conformance.conforms` for host code: whether a container's contents are of a type.

The type is a table of ints. Each of its alternatives is a record: a tag, or `MIXED` for any; the
position of the next alternative, or 0; the length of a tuple, or -1; and the position of each part.
"""

from __future__ import annotations

from collections.abc import Sequence

from relight.native.host.values import tag_of
from relight.native.routines.language import Decline, Pointer, convert, routine
from relight.native.runtime.context import Context
from relight.native.runtime.dicts import is_live
from relight.native.runtime.lists import item_of, length_of
from relight.native.runtime.sites import work
from relight.native.runtime.values import MIXED, Cell, Dict, Tag, Tuple
from relight.types import structural as types
from relight.types.python import VarTupleType
from relight.types.structural import DictType, ListType, TupleType, Type, alternatives
from relight.types.subtyping import is_subtype

# The types that a tag tells in full.
PLAIN = (types.NONE, types.BOOL, types.INT, types.FLOAT, types.STR, types.TENSOR)
_CONTAINERS = (ListType, DictType, TupleType, VarTupleType)
_PLAIN_TAGS = tuple(map(tag_of, PLAIN))
_ANY_LENGTH = -1


def type_table(candidates: Sequence[Type]) -> tuple[list[int], int] | None:
    """The table, and the position of its first record. None if a type needs more than tags."""
    parts = [part for candidate in candidates for part in candidate.walk()]
    if not all(map(_is_told_by_tags, parts)):
        return None
    table = [0]
    return table, _add_records(table, candidates)


def _is_told_by_tags(type_: Type) -> bool:
    if isinstance(type_, (*_CONTAINERS, types.UnionType)):
        return not type_.python_class
    return type_ in (*PLAIN, types.NUMBER, types.ANY, types.NEVER)


def _add_records(table: list[int], candidates: Sequence[Type]) -> int:
    """Gives the position of the record to try first."""
    choices = [each for candidate in candidates for each in alternatives(candidate)]
    plain = [each for each in PLAIN if any(is_subtype(each, choice) for choice in choices)]
    containers = [each for each in choices if isinstance(each, _CONTAINERS)]
    following = 0
    for each in [types.ANY] if types.ANY in choices else [*containers, *plain]:
        parts = [_add_records(table, [part]) for part in each.parts]
        tag, length = tag_of(each), len(parts) if isinstance(each, TupleType) else _ANY_LENGTH
        record = MIXED if tag is None else tag, following, length, *parts
        following = len(table)
        table += record
    return following


@routine(declines=True)
def _parts_conform(
    context: Context, value: Cell, table: Pointer[int], record: Pointer[int]
) -> bool:
    length, parts = record[2], record + 3
    if value.tag == Tag.DICT:
        mapping = convert(Dict, value.word)
        work(context, 10 + 2 * mapping.used)
        for position in range(mapping.first, mapping.used):
            entry = mapping.entries[position]
            if is_live(entry) and not (
                conforms(context, entry.key, table, parts[0])
                and conforms(context, entry.value, table, parts[1])
            ):
                return False
        return True
    is_named = value.tag == Tag.TUPLE and convert(Tuple, value.word).class_ != 0
    if is_named or length not in (_ANY_LENGTH, length_of(value)):
        return False
    work(context, 10 + length_of(value))
    for index in range(length_of(value)):
        if not conforms(context, item_of(value, index), table, parts[index if length >= 0 else 0]):
            return False
    return True


@routine(declines=True)
def conforms(context: Context, value: Cell, table: Pointer[int], position: int) -> bool:
    """`position` is that of a record. It declines a value whose tag does not tell its class."""
    is_container = value.tag in (Tag.LIST, Tag.DICT, Tag.TUPLE)
    while position:
        record = table + position
        if record[0] == MIXED:
            return True
        if record[0] == value.tag:
            if not is_container or _parts_conform(context, value, table, record):
                return True
        position = record[1]
    if not is_container and value.tag not in _PLAIN_TAGS:
        raise Decline
    return False
