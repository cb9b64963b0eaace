"""Writes run-time values into an image, as the runtime lays them out.

What can never change is *lasting*, and all instances share it. Anything else is a prototype, which
each instance copies. Code finds its own copy among the instance's *roots*.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterable
from typing import Any

from relight.native.cpython.atoms import is_atom
from relight.native.host.values import item_tag_of
from relight.native.library.coverage.world import World, item_type
from relight.native.library.image import Image, Reference, Word
from relight.native.library.interface.records import Atom
from relight.native.regions.recording.assembly import inline_cell
from relight.native.regions.recording.capture import marked_bits
from relight.native.routines.kinds import layout_of
from relight.native.runtime import values as blocks
from relight.native.runtime.values import MIXED, Form, Mark, Tag
from relight.tensor.composite import Composite
from relight.tensor.core import Storage, Tensor
from relight.tensor.dtypes import ALL
from relight.types import structural as types
from relight.types.nominal import ClassType
from relight.types.structural import ListType, Type
from relight.values.objects import EnumMember, Object, to_bytes
from relight.values.traversal import ATOMS, parts_of, reachable

Cell = tuple[int, Word]
# A tensor that no code reads is there all the same, as an attribute, if it is this small.
MOST_UNREAD_BYTES = 4096


def atom_name(value: Any) -> str:
    if isinstance(value, (enum.Enum, EnumMember)):
        return value.name
    if isinstance(value, ClassType):
        return value.short_name
    return value.__name__ if isinstance(value, type) else str(value)


class Values:
    def __init__(self, image: Image, world: World) -> None:
        self._image, self._world = image, world
        self._atoms: dict[Hashable, Reference] = {}
        # By the id of a value: its cell, and the value itself, so that the id is not reused.
        self._blocks: dict[int, tuple[Cell, Any]] = {}
        self._strings: dict[str, Reference] = {}
        self._is_prototype: dict[int, bool] = {}
        self._root_positions: dict[int, int] = {}
        self._roots: list[Cell] = []

    def atom(self, value: Any) -> Reference | None:
        """None stands for the class of a plain tuple or dict."""
        if value is None:
            return None
        if value not in self._atoms:
            place = self._atoms[value] = self._image.record(
                Atom, name=self._image.text(atom_name(value))
            )
            is_error = isinstance(value, type) and issubclass(value, BaseException)
            bases = [*map(self.atom, value.__mro__[:-1])] if is_error else []
            self._image.fill(place, Atom, bases=self._image.words([*bases, None]))
        return self._atoms[value]

    def error_bases(self) -> dict[str, str]:
        """For each of the program's own exceptions so far, the nearest built-in one."""
        return {
            each.__name__: next(b.__name__ for b in each.__mro__ if b.__module__ == "builtins")
            for each in self._atoms
            if isinstance(each, type) and issubclass(each, Exception)
            if each.__module__ != "builtins"
        }

    def has_elements(self, tensor: Tensor) -> bool:
        if isinstance(tensor, Composite):
            return False
        storage = tensor.storage
        is_wanted = id(tensor) in self._world.needed or storage.data.nbytes <= MOST_UNREAD_BYTES
        return tensor.dtype in ALL and is_wanted

    def is_prototype(self, value: Any) -> bool:
        """Whether it may change, or holds something that may."""
        if type(value) in ATOMS:
            return False
        if id(value) not in self._is_prototype:
            self._is_prototype[id(value)] = any(map(self._may_change, reachable(value)))
        return self._is_prototype[id(value)]

    def _may_change(self, value: Any) -> bool:
        if isinstance(value, Tensor):
            return not value.storage.is_fixed and self.has_elements(value)
        if isinstance(value, Object):
            return bool(value.volatile) or not value.type.is_module
        # No container is shared, since host code claims every list of a type that it writes to.
        return isinstance(value, (list, dict, set, frozenset))

    def root(self, value: Any, type_: Type = types.ANY) -> int:
        """Its position among the roots. A prototype's `origin` has that too, for guards."""
        if id(value) not in self._root_positions:
            position = self._root_positions[id(value)] = len(self._roots)
            self._roots.append(cell := self.cell(value, type_))
            if self.is_prototype(value) and isinstance(cell[1], Reference):
                self._image.fill(cell[1], blocks.Block, origin=self._image.words([position]))
        return self._root_positions[id(value)]

    def roots(self) -> Reference:
        """The tuple of all the roots. Call it last, since writing a value may add one."""
        return self._with_cells(blocks.Tuple, Tag.TUPLE, "items", self._roots, is_prototype=True)

    def constant(self, value: Any, type_: Type = types.ANY) -> Cell:
        """A variant's constant. A prototype is `UNFETCHED`, so that each instance gets its copy."""
        return (
            (Tag.UNFETCHED, self.root(value, type_))
            if self.is_prototype(value)
            else self.cell(value)
        )

    def cell(self, value: Any, type_: Type = types.ANY) -> Cell:
        if found := inline_cell(value):
            return found
        if type(value) is str:
            return Tag.STRING, self._string(value)
        if is_atom(value):
            return Tag.ATOM, self.atom(value)
        if id(value) not in self._blocks:
            self._write(value, type_)
        return self._blocks[id(value)][0]

    def _block(
        self, struct: type, tag: int, is_prototype: bool, extra: int = 0, /, **fields: Any
    ) -> Reference:
        mark = Mark.UNREACHED if is_prototype else Mark.LASTING
        return self._image.record(struct, extra, tag=tag, mark=mark, **fields)

    def _with_cells(
        self, struct: type, tag: int, field: str, cells: list[Cell], is_prototype: bool
    ) -> Reference:
        words = {field: _flattened(cells)}
        return self._block(struct, tag, is_prototype, 16 * len(cells), length=len(cells), **words)

    def _string(self, text: str) -> Reference:
        if text not in self._strings:
            data = to_bytes(text)
            valid, form = data, Form.ASCII if data.isascii() else Form.UTF8
            try:
                data.decode()
            except UnicodeDecodeError as fault:
                valid, form = data[: fault.start], Form.ESCAPED
            counts = {
                "size": len(data),
                "length": len(valid.decode()),
                "stray": min(len(data) - len(valid), 4),
            }
            place = self._block(
                blocks.String, Tag.STRING, False, len(data), form=form, own_bytes=data, **counts
            )
            own = place.shifted(layout_of(blocks.String).fields["own_bytes"].offset)
            self._strings[text] = self._image.fill(place, blocks.String, bytes=own)
        return self._strings[text]

    def _write(self, value: Any, type_: Type) -> None:
        """A container is noted before it is filled, since it may hold itself."""
        image, is_prototype = self._image, self.is_prototype(value)

        def begin(struct: type, tag: int, extra: int = 0, **fields: Any) -> Reference:
            place = self._block(struct, tag, is_prototype, extra, **fields)
            self._blocks[id(value)] = (tag, place), value
            return place

        if isinstance(value, Tensor) and self.has_elements(value):
            self._fill_tensor(begin(blocks.Tensor, Tag.TENSOR), value)
        elif isinstance(value, (Object, tuple)):
            is_object, count = isinstance(value, Object), len(parts := parts_of(value))
            class_ = (
                value.type
                if isinstance(value, Object)
                else None
                if type(value) is tuple
                else type(value)
            )
            struct, tag, field = (
                (blocks.Object, Tag.OBJECT, "slots")
                if is_object
                else (blocks.Tuple, Tag.TUPLE, "items")
            )
            place = begin(struct, tag, 16 * count, class_=self.atom(class_), length=count)
            declared = value.type.slot_types if isinstance(value, Object) else [types.ANY] * count
            image.fill(place, struct, **{field: _flattened(map(self.cell, parts, declared))})
        elif isinstance(value, list):
            item_tag = item_tag_of(type_.element) if isinstance(type_, ListType) else MIXED
            place = begin(blocks.List, Tag.LIST, length=len(value))
            cells = [self.cell(item, item_type(type_)) for item in value]
            item_tag = item_tag if all(tag == item_tag for tag, _ in cells) else MIXED
            words, tags = (
                image.words(word for _, word in cells),
                image.text(bytes(tag for tag, _ in cells)),
            )
            image.fill(place, blocks.List, words=words, tags=tags, item_tag=item_tag)
        elif isinstance(value, dict):
            subclass = self.atom(None if type(value) is dict else type(value))
            place = begin(
                blocks.Dict, Tag.DICT, class_=subclass, length=len(value), used=len(value)
            )
            entries = [
                (*self.cell(key), *self.cell(item, item_type(type_)), 0)
                for key, item in value.items()
            ]
            image.fill(place, blocks.Dict, entries=image.words(_flattened(entries)))
        elif isinstance(value, (set, frozenset)):
            place = begin(
                blocks.Set, Tag.SET, capacity=len(value), is_frozen=isinstance(value, frozenset)
            )
            # The order of strings differs from one process to the next.
            ordered = value if all(type(key) is int for key in value) else sorted(value, key=repr)
            image.fill(
                place,
                blocks.Set,
                slots=image.words(_flattened((*self.cell(key), 0) for key in ordered)),
            )
        else:
            begin(blocks.Block, Tag.FOREIGN)

    def _fill_tensor(self, place: Reference, tensor: Tensor) -> None:
        storage, data = self._storage(tensor.storage)
        self._image.fill(
            place,
            blocks.Tensor,
            storage=storage,
            data=data.shifted(tensor.offset * tensor.dtype.size if tensor.numel else 0),
            dtype=tensor.dtype.code,
            rank=tensor.ndim,
            sizes=self._image.words([*tensor.sizes, *tensor.strides]),
            marks=marked_bits(tensor.marks),
        )

    def _storage(self, storage: Storage) -> tuple[Word, Reference]:
        data = self._image.constant(storage.data)
        if id(storage) not in self._blocks:
            place = self._block(
                blocks.Storage,
                Tag.STORAGE,
                not storage.is_fixed,
                data=data,
                size=storage.data.nbytes,
            )
            self._blocks[id(storage)] = (Tag.STORAGE, place), storage
        return self._blocks[id(storage)][0][1], data


def _flattened(rows: Iterable[Iterable[Word]]) -> list[Word]:
    return [word for row in rows for word in row]
