"""`isinstance`, as far as tags, classes and plain contents tell the answer."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from relight.ir.attributes import Kind
from relight.ir.graph import Node
from relight.native.host import tagged
from relight.native.host.cells import Cells
from relight.native.host.conformance import PLAIN, conforms, type_table
from relight.native.host.emitter import Emitter, read
from relight.native.host.values import Boxed, is_real, real, tag_of
from relight.native.llvm.builder import I1, Val
from relight.native.routines.language import emit_call
from relight.native.runtime import values as blocks
from relight.native.runtime.values import Tag
from relight.types import structural as types
from relight.types.nominal import ClassType, EnumType, InterfaceType
from relight.types.python import NESTED
from relight.types.structural import Type, alternatives
from relight.types.subtyping import is_subtype

_CONTAINERS = (Tag.LIST, Tag.DICT, Tag.TUPLE, Tag.SET)


def _tag(type_: Type) -> int | None:
    return Tag.ATOM if isinstance(type_, EnumType) or type_ is types.DEVICE else tag_of(type_)


def has_type(emitter: Emitter, cells: Cells, value: Any, node: Node) -> Val | bool:
    """A bool, where the answer is known now. It declines where only Python could tell."""
    function, declared = emitter.function, node.inputs[0].type
    candidates = node.attributes.get("types", Kind.TYPES)

    def passes(type_: Type) -> bool:
        return any(is_subtype(type_, candidate) for candidate in candidates)

    if value is None:
        return passes(types.NONE)
    if is_real(value):
        kinds = tagged.kinds_of(real(function, value))
        passing = set(filter(passes, kinds))
        return tagged.has_kind(value, passing) if passing and passing != kinds else bool(passing)
    if declared is NESTED and (table := type_table(candidates)):
        # What `tolist` gives is tested against an annotation, which it all but always fits.
        emitter.exits.decline_if(~_conforms(emitter, cells.box(value), *table))
        return True
    if declared is types.ANY and (table := type_table(candidates)):
        boxed = cells.box(value)
        fits = _conforms(emitter, boxed, *table)
        if "by_contents" not in node.attributes:
            _decline_empty(emitter, boxed, fits)
        return fits
    possible = alternatives(declared)
    if declared is not types.ANY and all(map(passes, possible)):
        return True
    by_tag: dict[int | None, list[Type]] = defaultdict(list)
    for part in possible:
        for each in PLAIN if part in (types.ANY, types.NUMBER) else [part]:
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


def _conforms(emitter: Emitter, boxed: Boxed, table: Sequence[int], first: int) -> Val:
    function = emitter.function
    given = emitter.context, boxed.cell, function.data(struct.pack(f"<{len(table)}q", *table))
    answer: Val = emit_call(function, conforms, *given, first, on_decline=emitter.exits.decline_if)
    return answer


def _decline_empty(emitter: Emitter, boxed: Boxed, fits: Val) -> None:
    """In an archive a container has a type of its own, which an empty one does not show."""
    for tag, struct_ in (
        (Tag.LIST, blocks.List),
        (Tag.DICT, blocks.Dict),
        (Tag.TUPLE, blocks.Tuple),
    ):
        with emitter.function.when(fits & boxed.has_tag(tag)):
            emitter.exits.decline_if(read(boxed.address, struct_, "length").equals(0))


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
