"""What all the sites of one library have in common: the module's state, and the pools."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from relight.errors import Frame
from relight.native.library.coverage import layouts
from relight.native.library.coverage.forms import (
    Box,
    Free,
    Memory,
    Pool,
    Shaped,
    Unknown,
    box_kind,
    copied,
    is_object,
    is_tuple,
    joined,
    merged,
    renewed,
    skeleton_of,
    walked,
)
from relight.native.llvm.target import Target
from relight.tensor.core import Storage, Tensor
from relight.types import structural as types
from relight.types.nominal import ClassType, EnumType, InterfaceType
from relight.types.python import FrozenSetType, SetType, VarTupleType
from relight.types.structural import DictType, ListType, TupleType, Type
from relight.values.objects import CPU, EnumMember, Object
from relight.values.traversal import reachable

# The key of what a dict holds under keys that are not known.
ANY_KEY = Unknown(types.ANY)
SCALAR_KINDS: dict[Type, type] = {
    types.BOOL: bool,
    types.INT: int,
    types.FLOAT: float,
    types.STR: str,
}
CONTAINER_KINDS: dict[type, type] = {
    ListType: list,
    DictType: dict,
    SetType: set,
    FrozenSetType: set,
}
# A longer list or dict is pooled at once.
MOST_ITEMS = 64
_MOST_EXAMPLES, _MOST_MEMBERS = 6, 64


class StateGrewError(BaseException):
    """Something that was taken for a constant is state, so all that was found is void.

    It is no `Exception`, which the recorder would take for the program's.
    """


class TooManyFormsError(Exception):
    """The dtypes, ranks or nesting of some values differ in too many ways to follow."""


class Gap(NamedTuple):
    """What a library cannot do, and where."""

    reason: str
    frame: Frame | None = None

    def __str__(self) -> str:
        return f"{self.reason}\n{self.frame}" if self.frame else self.reason


def types_within(*roots: Type) -> Iterator[Type]:
    """These types and their parts, through the slots of classes too."""
    pending, seen = [*roots], set()
    while pending:
        for part in pending.pop().walk():
            yield part
            if isinstance(part, ClassType) and part not in seen:
                seen.add(part)
                pending += part.slot_types


def is_plain(type_: Type) -> bool:
    """Whether its values hold no tensor and no module, so that its type says all that matters."""
    return not any(
        part in (types.TENSOR, types.ANY)
        or isinstance(part, InterfaceType)
        or (isinstance(part, ClassType) and part.is_module)
        for part in types_within(type_)
    )


def any_of(type_: Type) -> Any:
    """The form of any value of a type that `is_plain`."""
    if type_ in SCALAR_KINDS:
        return Free(SCALAR_KINDS[type_])
    if isinstance(type_, TupleType):
        return (type_.python_class or tuple)([*map(any_of, type_.parts)])
    if type(type_) in CONTAINER_KINDS:
        return Box(CONTAINER_KINDS[type(type_)], pool=Pool(is_plain=True))
    return None if type_ is types.NONE else CPU if type_ is types.DEVICE else Unknown(type_)


def choices(type_: Type) -> Iterator[Any]:
    """Forms that together stand for what an `Unknown` of this type does."""
    for each in (types.INT, types.FLOAT) if type_ is types.NUMBER else types.alternatives(type_):
        if isinstance(each, EnumType):
            yield from (EnumMember(each, name) for name in each.members)
        elif isinstance(each, ClassType) and is_plain(each):
            yield Box(each, dict(enumerate(map(any_of, each.slot_types))))
        elif each is types.NUMBER:
            yield from choices(each)
        else:
            yield any_of(each)


def item_type(container: Type) -> Type:
    is_container = isinstance(container, (*CONTAINER_KINDS, VarTupleType))
    return container.parts[-1] if is_container else types.ANY


class World:
    def __init__(self, target: Target, state: dict[int, tuple[Any, list[int]]]) -> None:
        self.target = target
        # The module's objects and containers that code changes, by id, with their changing slots.
        self.state = state
        # The tensors whose elements are read while the library runs, by id.
        self.needed: dict[int, Tensor] = {}
        # The positions of the arguments whose elements the method being covered may write.
        self.written_arguments: set[int] = set()
        # Counts the changes to pools, after which whatever has read one has to be done again.
        self.version = 0
        self._pools: dict[Hashable, Pool] = {}
        self._memories: dict[Storage, Memory] = {}

    def note_state(self, real: Any, slot: int | None = None) -> None:
        """Says that code changes this container, or this slot of an object."""
        is_new = id(real) not in self.state or (slot is not None and slot not in self.slots(real))
        if slot is not None:
            real.make_volatile(slot)
        if is_new:
            self.state[id(real)] = real, sorted(getattr(real, "volatile", ()))
            raise StateGrewError

    def slots(self, owner: Object) -> list[int]:
        return self.state[id(owner)][1]

    def need(self, value: Any) -> None:
        parts = reachable(value, prune=lambda part: isinstance(part, Object))
        self.needed |= {id(part): part for part in parts if isinstance(part, Tensor)}

    def memory_of(self, storage: Storage) -> Memory:
        return self._memories.setdefault(storage, Memory(storage=storage))

    def shaped(self, form: Any) -> Any:
        """A `Shaped` in the place of one of the module's tensors."""
        if not isinstance(form, Tensor):
            return form
        self.need(form)
        return layouts.shaped(form, self.memory_of(form.storage))

    def initial_state(self) -> Box:
        """It has a `Box` for each part of the `state`, by its id."""
        boxes = {key: Box(box_kind(real)) for key, (real, _) in self.state.items()}
        memories: dict[Storage, Memory] = {}

        def form_of(value: Any) -> Any:
            if isinstance(value, Tensor):
                self.need(value)
                return layouts.shaped(value, memories.setdefault(value.storage, Memory()))
            if isinstance(value, tuple):
                return tuple.__new__(type(value), [*map(form_of, value)])
            if isinstance(value, (list, dict, set)) and id(value) not in boxes:
                return filled(Box(box_kind(value)), value)
            return value

        def filled(box: Box, real: Any) -> Box:
            pairs = real.items() if isinstance(real, dict) else enumerate(real)
            box.items = {key: form_of(item) for key, item in pairs}
            if len(real) > MOST_ITEMS or box.kind is set:
                self.pool(box, id(real))
            return box

        for key, (real, slots) in self.state.items():
            if isinstance(real, Object):
                boxes[key].items = {slot: form_of(real.slots[slot]) for slot in slots}
            else:
                filled(boxes[key], real)
        return Box(World, boxes)

    def pool(self, box: Box, origin: Hashable, type_: Type = types.ANY) -> Pool:
        """Makes the container one of any length. Those of one `origin` share their pool."""
        if box.pool is None:
            box_is_plain = is_plain(type_) or (bool(box.items) and not self._has_tensors(box))
            pool = self._pools.setdefault((origin, box_is_plain), Pool(box_is_plain))
            if len(pool.examples) < _MOST_EXAMPLES and len(box.items) <= MOST_ITEMS:
                pool.examples.setdefault(skeleton_of(box), renewed(box))
            items, box.items, box.pool = box.items, {}, pool
            for key, item in items.items():
                self.add(pool, item, key if box.kind is dict else ANY_KEY)
        return box.pool

    def _has_tensors(self, box: Box) -> bool:
        """Whether it may hold a tensor. A None counts, since a tensor may later replace it."""
        walk = walked(box)
        has_pools = any(each.pool and not each.pool.is_plain for each in walk.boxes)
        kinds = (part[0] for part in walk.skeleton if isinstance(part, tuple))
        is_open = any(not each.items and not each.pool for each in walk.boxes)
        return bool(walk.memories or has_pools or is_open) or any(
            isinstance(kind, type)
            and issubclass(kind, (Tensor, Object, list, dict, type(None), Unknown))
            for kind in kinds
        )

    def add(self, pool: Pool, item: Any, key: Hashable = ANY_KEY) -> None:
        if pool.is_plain:
            return
        item = self._as_member(item, pool, depth=0)
        _note_pool(item, pool)
        name = key, skeleton_of(item)
        known = pool.members.get(name, pool)
        member = renewed(item) if known is pool else joined(known, item)
        if member is not known:
            pool.members[name], self.version = member, self.version + 1
        if len({skeleton for _, skeleton in pool.members}) > _MOST_MEMBERS:
            raise TooManyFormsError

    def _as_member(self, item: Any, pool: Pool, depth: int) -> Any:
        """Changes to a container inside a pool are seen through a pool of its own."""
        if depth > MOST_ITEMS:
            raise TooManyFormsError
        if type(item) is str:
            return Free(str, (item,))
        if is_object(item):
            item.home = item.home or pool
            slots = item.items.items()
            return Box(
                item.kind, {n: self._as_member(v, pool, depth + 1) for n, v in slots}, None, pool
            )
        if type(item) is Box:
            self.pool(item, (pool, depth, item.kind))
            return copied(item)
        if is_tuple(item):
            parts = [self._as_member(part, pool, depth + 1) for part in item]
            return tuple.__new__(type(item), parts)
        return self.shaped(item)

    def members(self, pool: Pool, type_: Type, key: Hashable = ANY_KEY) -> list[Any]:
        """What may be taken out of a container of such items, with this key."""
        if pool.is_plain:
            return [any_of(type_)]
        found: Iterable[tuple[Hashable, Hashable]] = pool.members
        if key is not ANY_KEY and any(own == key for own, _ in pool.members):
            found = [name for name in pool.members if name[0] in (key, ANY_KEY)]
        members = [renewed(pool.members[name]) for name in found]
        members = merged_across_storages(members) if members[1:] else members
        _note_pool(tuple(members), pool)
        return members


def _note_pool(form: Any, pool: Pool) -> None:
    for memory in walked(form).memories:
        memory.pools.add(pool)


def merged_across_storages(forms: list[Any]) -> list[Any]:
    """Joins those that differ only in which of the module's storages they are on, if any."""

    def on_any_storage(form: Any) -> Any:
        if isinstance(form, Tensor):
            return layouts.shaped(form, Memory())
        is_named = type(form) is Shaped and form.memory.storage is not None
        return form._replace(memory=Memory()) if is_named else form

    return merged([*map(on_any_storage, forms)])
