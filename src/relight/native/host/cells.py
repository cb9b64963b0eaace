"""Converts values to and from cells, and to and from the words of their static types.

A cell's tag is checked wherever it becomes a typed value, so no cast in an archive can confuse two
layouts. A check that fails raises an error in the program.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from relight.native.cpython.atoms import is_lasting
from relight.native.host import tagged
from relight.native.host.emitter import CELL, Emitter, Trouble, load_cell, read, store_cells
from relight.native.host.flat_lists import EscapeError, unflattened
from relight.native.host.prologue import Prologue
from relight.native.host.tagged import KINDS, Tagged
from relight.native.host.values import (
    Boxed,
    Constant,
    Items,
    ListRef,
    Maybe,
    is_real,
    is_short_tuple,
    is_tagged,
    item_tag_of,
    number,
    optional_tuple,
    real,
    word_types,
)
from relight.native.host.views import Element, SpecialisationError, View, as_tensor
from relight.native.llvm.builder import I1, I8, I64, PTR, Val
from relight.native.routines.kinds import layout_of
from relight.native.routines.language import field_address
from relight.native.runtime import lists, making, sites
from relight.native.runtime.context import Status, Variant
from relight.native.runtime.values import FIRST_BLOCK_TAG, MIXED, List, Mark, Tag, Tuple
from relight.types import structural as types
from relight.types.structural import ListType, Type
from relight.values.objects import UNINITIALIZED

# The tags that pass for any type. Their word is 0, and control flow sees to it that none is used.
Excused = tuple[int, ...]
UNSET: Excused = (Tag.UNINITIALIZED,)
# PyTorch also writes a cast where the value is None and will not be used.
UNSET_OR_NONE: Excused = (Tag.UNINITIALIZED, Tag.NONE)


def _lasting_block(struct_: type, tag: int, length: int = 0, trailing: bytes = b"") -> bytes:
    layout = layout_of(struct_)
    content = bytearray(layout.size)
    content[layout.fields["tag"].offset], content[layout.fields["mark"].offset] = tag, Mark.LASTING
    struct.pack_into("<q", content, layout.fields["length"].offset, length)
    return bytes(content) + trailing


class Cells:
    def __init__(self, emitter: Emitter, prologue: Prologue) -> None:
        self._emitter = emitter
        self._function = emitter.function
        self._prologue = prologue
        # While elements may be made into tensors: those made so far, by their places.
        self._made: list[tuple[Val, Val]] | None = None
        # While the program's result is boxed: the element types of the flat lists copied so far.
        self._unflattened: set[Type] | None = None

    def block(self, tag: int, address: Val) -> Boxed:
        return Boxed(tag, address.cast("ptrtoint", "i64"))

    def atom(self, value: Any) -> Val:
        """The word of a class, or of another constant that is an atom. None has 0."""
        if value is None:
            return self._function.word(0)
        constants = read(self._emitter.variant, Variant, "constants", PTR)
        return constants.at(I64, 2 * self._emitter.pool.constant(value) + 1).load(I64)

    def _constant(self, constant: Constant) -> Boxed:
        emitter, value = self._emitter, constant.value
        if not is_lasting(value):
            place, origin = self._prologue.fetch(value, constant.type)
            boxed = load_cell(emitter.held.at(CELL, place))
            boxed.origin = origin if emitter is self._prologue.emitter else None
            return boxed
        args = emitter.context, emitter.variant, emitter.pool.constant(value)
        return Boxed(*emitter.call(sites.get_constant, *args, trouble=Trouble.RAISED))

    @contextmanager
    def copying_elements(self) -> Iterator[None]:
        """Lets `box` make tensors of elements, for a callee that keeps none or for the caller."""
        self._made = []
        yield
        self._made = None

    def box_result(self, value: Any) -> Boxed:
        self._unflattened = set()
        with self.copying_elements():
            boxed = self.box(value)
        self._unflattened = None
        return boxed

    def header_of(self, items: ListRef) -> Val:
        """Of the list as the runtime lays it out."""
        emitter, element = self._emitter, items.element
        if not (width := emitter.pool.flat.width(element)):
            return items.header
        # Two lists of one type in a result might be the same list.
        if self._unflattened is None or element in self._unflattened:
            raise EscapeError(element)
        self._unflattened.add(element)
        tags = self._function.data(bytes(tagged.TAGS[part] for part in element.parts))
        layout = width, tags, self.atom(element.python_class)
        header: Val = emitter.call(unflattened, emitter.context, items.header, *layout)
        return header

    def box(self, value: Any) -> Boxed:
        function = self._function
        if isinstance(value, Boxed):
            return value
        if value is None or value is UNINITIALIZED:
            return Boxed(Tag.NONE if value is None else Tag.UNINITIALIZED, function.word(0))
        if is_real(value):
            return Boxed(*tagged.to_cell(real(function, value)))
        if isinstance(value, Constant):
            return self._constant(value)
        if isinstance(value, ListRef):
            boxed = self.block(Tag.LIST, self.header_of(value))
            if not value.may_be_unset:
                return boxed
            return self._unless(value.header.equals(self._unset_list), Tag.UNINITIALIZED, boxed)
        if isinstance(value, Items):
            return self.box(value.source) if value.source else self._box_items(value)
        if isinstance(value, Maybe):
            tag, word = (function.variable(function.word(0)) for _ in range(2))
            with function.when(value.is_present):
                for variable, part in zip((tag, word), self.box(value.value).cell):
                    variable.set(part)
            return Boxed(tag.get(), word.get())
        assert isinstance(value, (View, Element)), value
        if self._made is None:
            raise SpecialisationError
        return self.block(Tag.TENSOR, as_tensor(self._emitter, value, self._made))

    def _unless(self, condition: Val, tag: int, boxed: Boxed) -> Boxed:
        word = self._function.word
        return Boxed(condition.select(word(tag), boxed.tag), condition.select(word(0), boxed.word))

    def _box_items(self, items: Items) -> Boxed:
        parts, emitter = [self.box(item) for item in items], self._emitter
        class_ = self.atom(items.class_)
        made = emitter.call(making.blank_tuple, emitter.context, class_, len(parts))
        store_cells(field_address(made, Tuple, "items"), parts)
        return self.block(Tag.TUPLE, made)

    @property
    def _unset_list(self) -> Val:
        # Code may set its `is_changed`, which nothing reads.
        return self._function.data(_lasting_block(List, Tag.LIST), is_writable=True)

    def conform(self, value: Any, type_: Type, excused: Excused = UNSET) -> Any:
        """`value` in registers, if that is where values of this type are held."""
        if type_ in (types.NONE, types.NEVER):
            return None if type_ is types.NONE else UNINITIALIZED
        if type_ in KINDS or is_tagged(type_):
            return self._as_number(value, types.alternatives(type_), excused)
        if isinstance(type_, ListType):
            if isinstance(value, ListRef) and value.element == type_.element:
                return value
            return self._as_list(self.box(value), type_.element, excused)
        if is_short_tuple(type_):
            if isinstance(value, Maybe) and Tag.NONE in excused:
                # An absent one's parts are zeros, which need not suit other types.
                value = value.value if _is_laid_out_as(value.value, type_) else value
            return self.items(value, type_, excused)
        if (inner := optional_tuple(type_)) and value is not None:
            if isinstance(value, Items):
                return self.items(value, inner, excused)
            if isinstance(value, Maybe) and _is_laid_out_as(value.value, inner):
                return value
            boxed = self.box(value)
            return Maybe(boxed.lacks_tag(Tag.NONE), self.items(boxed, inner, UNSET_OR_NONE))
        return value

    def _require(self, boxed: Boxed, tags: Iterable[int], excused: Excused) -> None:
        self._emitter.refuse_if(boxed.lacks_tag(*tags, *excused))

    def _as_number(self, value: Any, kinds: Sequence[Type], excused: Excused) -> Any:
        if is_real(value):
            given = real(self._function, value)
            if tagged.kinds_of(given).issubset(kinds):
                return value
            if (fitting := tagged.narrowed(given, kinds)) is not None:
                self._emitter.refuse_if(tagged.has_kind(given, KINDS.keys() - kinds))
                return fitting
        boxed = self.box(value)
        self._require(boxed, [tagged.TAGS[kind] for kind in kinds], excused)
        tag, word = boxed.cell
        if kinds[1:]:
            return tagged.from_cell(tag, word, kinds)
        if kinds[0] is types.INT:
            return word
        return word.differs(0) if kinds[0] is types.BOOL else word.cast("bitcast", "double")

    def _as_list(self, boxed: Boxed, element: Type, excused: Excused) -> ListRef:
        function, emitter = self._function, self._emitter
        emitter.pool.flat.require_blocks(element)

        def checked() -> Val:
            emitter.refuse_if(boxed.lacks_tag(Tag.LIST))
            header, item_tag = boxed.address, item_tag_of(element)
            may_change = emitter.may_change_lists(item_tag)
            is_unfit = may_change & read(header, List, "mark", I8).equals(Mark.LASTING)
            if item_tag != MIXED:
                is_unfit |= read(header, List, "item_tag").differs(item_tag)
            with function.when(is_unfit, is_rare=True):
                status = emitter.call(
                    lists.prepare, emitter.context, header, item_tag, trouble=Trouble.RAISED
                )
                emitter.refuse_if(status.equals(Status.MISS))
                emitter.leave_if(status.equals(Status.RAISED), Trouble.RAISED)
            return header

        if not excused or boxed.tag == Tag.LIST:
            return ListRef(checked(), element, may_be_unset=False)
        header = function.variable(self._unset_list)
        with function.when(boxed.lacks_tag(*excused)):
            header.set(checked())
        return ListRef(header.get(), element, may_be_unset=True)

    def items(self, value: Any, type_: Type, excused: Excused = ()) -> Items:
        """The parts of a tuple of any fixed length."""
        parts = type_.parts
        if not (isinstance(value, Items) and len(value) == len(parts)):
            boxed = self.box(value)
            self._require(boxed, [Tag.TUPLE], excused)
            address = boxed.address
            if excused and boxed.tag != Tag.TUPLE:
                unset = struct.pack("<qq", Tag.UNINITIALIZED, 0) * len(parts)
                blank = self._function.data(_lasting_block(Tuple, Tag.TUPLE, len(parts), unset))
                address = boxed.has_tag(Tag.TUPLE).select(address, blank)
            self._emitter.refuse_if(read(address, Tuple, "length").differs(len(parts)))
            first = field_address(address, Tuple, "items")
            found = [load_cell(first.at(CELL, index)) for index in range(len(parts))]
            for index, item in enumerate(found):
                item.origin = boxed.origin and boxed.origin.part(index)
            value = Items(found, type_.python_class, boxed)
        return Items(map(self.conform, value, parts), value.class_, value.source)

    def flatten(self, value: Any, type_: Type) -> list[Val]:
        function = self._function
        if value is UNINITIALIZED:
            return self._blank(type_)
        value = self.conform(value, type_)
        if type_ in KINDS:
            return [number(function, value)]
        if is_tagged(type_):
            return tagged.words_of(real(function, value))
        if isinstance(type_, ListType):
            return [value.header]
        if is_short_tuple(type_):
            return [w for item, part in zip(value, type_.parts) for w in self.flatten(item, part)]
        if inner := optional_tuple(type_):
            if not isinstance(value, Maybe):
                value = Maybe(function.constant(I1, value is not None), value or UNINITIALIZED)
            return [value.is_present, *self.flatten(value.value, inner)]
        return [*self.box(value).cell] if word_types(type_) else []

    def _blank(self, type_: Type) -> list[Val]:
        function = self._function
        if isinstance(type_, ListType):
            return [self._unset_list]
        if is_short_tuple(type_):
            return [word for part in type_.parts for word in self._blank(part)]
        if inner := optional_tuple(type_):
            return [function.constant(I1, False), *self._blank(inner)]
        words = word_types(type_)
        if words == [I64, I64]:
            return [*self.box(UNINITIALIZED).cell]
        return [function.constant(word, 0) for word in words]

    def roots(self, values: Iterable[Any]) -> list[Boxed]:
        """The blocks that these values hold."""
        found: dict[str, Boxed] = {}
        for part in (part for value in values for part in _held(value)):
            if isinstance(part, ListRef) and part.header.ref not in found:
                found[part.header.ref] = self.block(Tag.LIST, part.header)
            elif isinstance(part, Boxed) and part.tag not in range(FIRST_BLOCK_TAG):
                found[part.word.ref] = part
        return [*found.values()]


def unflatten(words: Iterator[Val], type_: Type) -> Any:
    if type_ in KINDS:
        return next(words)
    if is_tagged(type_):
        return Tagged(next(words), next(words), next(words), type_.parts)
    if isinstance(type_, ListType):
        return ListRef(next(words), type_.element, may_be_unset=True)
    if is_short_tuple(type_):
        return Items([unflatten(words, part) for part in type_.parts], type_.python_class)
    if inner := optional_tuple(type_):
        return Maybe(next(words), unflatten(words, inner))
    if type_ in (types.NONE, types.NEVER):
        return None if type_ is types.NONE else UNINITIALIZED
    return Boxed(next(words), next(words))


def _is_laid_out_as(value: Any, type_: Type) -> bool:
    """Whether `conform` would have nothing to check."""
    if is_short_tuple(type_):
        is_as_long = isinstance(value, Items) and len(value) == len(type_.parts)
        return is_as_long and all(map(_is_laid_out_as, value, type_.parts))
    if isinstance(value, (Val, Tagged)):
        return tagged.kinds_of(value).issubset(types.alternatives(type_))
    if isinstance(value, Maybe):
        return (inner := optional_tuple(type_)) is not None and _is_laid_out_as(value.value, inner)
    if isinstance(value, ListRef):
        return type_ == ListType(value.element)
    return word_types(type_) in ([], [I64, I64])


def _held(value: Any) -> Iterator[Any]:
    if isinstance(value, Maybe):
        yield from _held(value.value)
    elif isinstance(value, Items):
        yield value.source
        for item in value:
            yield from _held(item)
    else:
        yield value
