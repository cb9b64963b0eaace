"""`isinstance`, as far as tags and classes tell the answer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from relight.native.host import tagged
from relight.native.host.cells import Cells
from relight.native.host.emitter import Emitter, read
from relight.native.host.operators.lists import require_nested
from relight.native.host.values import Boxed, is_real, real, tag_of
from relight.native.llvm.builder import I1, Val
from relight.native.routines.language import emit_call
from relight.native.runtime import values as blocks
from relight.native.runtime.values import Tag
from relight.types import structural as types
from relight.types.nominal import ClassType, EnumType, InterfaceType
from relight.types.python import NESTED
from relight.types.structural import ListType, Type, alternatives
from relight.types.subtyping import is_subtype

# What an `Any` or a `number` can be that its tag tells in full.
_PLAIN = (types.NONE, types.BOOL, types.INT, types.FLOAT, types.STR, types.TENSOR)
_CONTAINERS = (Tag.LIST, Tag.DICT, Tag.TUPLE, Tag.SET)


def _tag(type_: Type) -> int | None:
    return Tag.ATOM if isinstance(type_, EnumType) or type_ is types.DEVICE else tag_of(type_)


def has_type(
    emitter: Emitter, cells: Cells, value: Any, declared: Type, candidates: Sequence[Type]
) -> Val | bool:
    """A bool, where the answer is known now. It declines where only the contents could tell."""
    function = emitter.function

    def passes(type_: Type) -> bool:
        return any(is_subtype(type_, candidate) for candidate in candidates)

    if value is None:
        return passes(types.NONE)
    if is_real(value):
        kinds = tagged.kinds_of(real(function, value))
        passing = set(filter(passes, kinds))
        return tagged.has_kind(value, passing) if passing and passing != kinds else bool(passing)
    if declared is NESTED and len(candidates) == 1:
        # What `tolist` gives is tested against an annotation, which it all but always fits.
        *lists, leaf = candidates[0].walk()
        if leaf in tagged.TAGS and all(isinstance(each, ListType) for each in lists):
            given = emitter.context, cells.box(value).cell, len(lists), tagged.TAGS[leaf]
            emit_call(function, require_nested, *given, on_decline=emitter.exits.decline_if)
            return True
    possible = alternatives(declared)
    if declared is not types.ANY and all(map(passes, possible)):
        return True
    by_tag: dict[int | None, list[Type]] = defaultdict(list)
    for part in possible:
        for each in _PLAIN if part in (types.ANY, types.NUMBER) else [part]:
            by_tag[_tag(each)].append(each)
    wanted = {_tag(part) for candidate in candidates for part in alternatives(candidate)}
    boxed = cells.box(value)
    answer, is_known = (function.constant(I1, False) for _ in range(2))
    for tag, parts in by_tag.items():
        # A type with no tag of its own could be an atom too.
        if tag is None or (tag == Tag.ATOM and None in by_tag):
            continue
        if all(map(passes, parts)):
            answer |= boxed.has_tag(tag)
        elif (tag == Tag.OBJECT and not any(isinstance(part, InterfaceType) for part in parts)) or (
            tag == Tag.TUPLE and _classes_tell(parts, candidates)
        ):
            answer |= _has_class(cells, boxed, tag, [*filter(passes, parts)])
        elif any(map(passes, parts)) or (tag in wanted and tag in (*_CONTAINERS, Tag.OBJECT)):
            continue
        is_known |= boxed.has_tag(tag)
    emitter.exits.decline_if(~is_known)
    return answer


def _classes_tell(tuples: Sequence[Type], candidates: Sequence[Type]) -> bool:
    """Whether each that fails has a class which no candidate has."""
    classes = {each.python_class for each in candidates if tag_of(each) == Tag.TUPLE}
    failing = (part for part in tuples if not any(is_subtype(part, c) for c in candidates))
    is_plain = all(len(alternatives(each)) == 1 for each in candidates)
    return is_plain and classes.isdisjoint(part.python_class for part in failing)


def _has_class(cells: Cells, boxed: Boxed, tag: int, wanted: Sequence[Type]) -> Val:
    function = boxed.word.function
    answer = function.variable(function.constant(I1, False))
    with function.when(boxed.has_tag(tag)):
        found = read(boxed.address, blocks.Object if tag == Tag.OBJECT else blocks.Tuple, "class_")
        for type_ in wanted:
            class_ = type_ if isinstance(type_, ClassType) else type_.python_class
            answer.set(answer.get() | found.equals(cells.atom(class_)))
    return answer.get()
