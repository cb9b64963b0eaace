"""Forms: what is known of a value when a library is compiled.

| Form | Stands for |
|---|---|
| A run-time value, such as `3`, a module or a weight | Itself |
| `Free` | Any number, bool or string. Places that have the same `Free` have the same value. |
| `Shaped` | Any tensor of one dtype and layout, whose sizes are ints or `Free` |
| A tuple of forms | A tuple |
| `Box` | A list, a dict, a set or an object, which may change |
| `Unknown` | Any value of a type that holds no tensor, or one that native code cannot look into |

Forms that differ only in their numbers have the same *skeleton*, and can be joined into one:
`float32[1, 4]` and `float32[3, 4]` give `float32[n, 4]`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from relight.tensor.core import Storage
from relight.tensor.dtypes import BOOL, DType
from relight.types.nominal import ClassType
from relight.types.structural import Type
from relight.values.objects import Device, EnumMember, Object

T = TypeVar("T")

_MOST_EXAMPLES = 8
# What a `Free` is recorded with if no example gives it a value.
_USUAL: dict[type, Any] = {int: 3, float: 0.5, bool: False, str: ""}


@dataclass(eq=False)
class Free:
    kind: type
    examples: tuple[Any, ...] = ()
    # Whether it is an int that is never negative.
    is_natural: bool = False

    @property
    def values(self) -> tuple[Any, ...]:
        """Some values to try first."""
        return self.examples or (_USUAL[self.kind],)


Size = int | Free


@dataclass(eq=False)
class Memory:
    """An abstract storage. Two `Shaped` with the same `Memory` are views of one storage."""

    # The positions of the library method's arguments that it may belong to.
    arguments: frozenset[int] = frozenset()
    # The real storage, if it is one of the module's.
    storage: Storage | None = None
    # The pools that its tensors were put in or taken from. Two that share one may be one storage.
    pools: set[Pool] = field(default_factory=set)


class Step(NamedTuple):
    """A stride that is 0 or 1, or with `over`, the one that steps over all of that dimension."""

    elements: int = 0
    over: int | None = None


class Shaped(NamedTuple):
    """`strides` is None if it is contiguous."""

    dtype: DType
    sizes: tuple[Size, ...]
    strides: tuple[Step | Size, ...] | None
    memory: Memory


@dataclass(eq=False)
class Box:
    """`kind` is `list`, `dict`, `set` or an object's class. `items` go by index, key or slot.

    With a `pool` it has no `items`: it may hold any number of what is in that.
    """

    kind: Any
    items: dict[Any, Any] = field(default_factory=dict)
    pool: Pool | None = None
    # The pool that an object was taken from. Each assignment to the object is added there too.
    home: Pool | None = None


class Unknown(NamedTuple):
    type: Type


@dataclass(eq=False)
class Pool:
    """A summary of containers of any length: the form of each item that they may ever hold.

    A pool that `is_plain` lists no members, since their type says all that matters.
    """

    is_plain: bool
    # The items, by their key if that is known, and by their skeleton.
    members: dict[tuple[Hashable, Hashable], Any] = field(default_factory=dict)
    # Some of the containers as they were before they were pooled, by their skeleton.
    examples: dict[Hashable, Box] = field(default_factory=dict)


def is_number(form: Any) -> bool:
    return type(form) in (bool, int, float, Free)


def is_natural(number: Any) -> bool:
    return number.is_natural if type(number) is Free else type(number) is int and number >= 0


def kind_of(number: Any) -> type:
    return number.kind if type(number) is Free else type(number)


class Walk:
    """Copies forms, and lists their parts in an order that depends on the skeleton alone.

    `on_number` gives what the copy has for each number. Copies share their `Memory`, unless it is
    in `replaced`, which also has the copy of each `Box`.
    """

    def __init__(self, on_number: Callable[[Any], Any] = lambda number: number) -> None:
        self._on_number = on_number
        self.skeleton: list[Hashable] = []
        self.numbers: list[Any] = []
        self.boxes: dict[Box, int] = {}
        self.memories: dict[Memory, int] = {}
        self.replaced: dict[Any, Any] = {}

    def copy(self, form: Any) -> Any:
        note: Callable[[Any], None] = self.skeleton.append
        if is_number(form):
            note(kind_of(form))
            self.numbers.append(form)
            return self._on_number(form)
        if type(form) is Shaped:
            return self._shaped(form)
        if type(form) is Box:
            return self._box(form)
        if isinstance(form, tuple) and type(form) not in (Step, Unknown):
            note((type(form), len(form)))
            return tuple.__new__(type(form), [*map(self.copy, form)])
        by_value = type(form) in (str, Step, Unknown, Device, EnumMember)
        note((type(form), form if by_value else id(form)))
        return form

    def _shaped(self, form: Shaped) -> Shaped:
        memory = form.memory
        position = self.memories.setdefault(memory, len(self.memories))
        self.skeleton.append((form.dtype, position, memory.arguments, memory.storage))
        layout = self.copy(form.sizes), self.copy(form.strides)
        return Shaped(form.dtype, *layout, self.replaced.get(memory, memory))

    def _box(self, box: Box) -> Box:
        if box in self.boxes:
            self.skeleton.append((Box, self.boxes[box]))
        else:
            self.boxes[box] = len(self.boxes)
            pool = box.pool and (box.pool.is_plain or box.pool)
            self.skeleton.append((box.kind, pool, box.home, *box.items))
            made = self.replaced.setdefault(box, Box(box.kind))
            items = {key: self.copy(item) for key, item in box.items.items()}
            made.items, made.pool, made.home = items, box.pool, box.home
        copied: Box = self.replaced[box]
        return copied


def walked(form: Any) -> Walk:
    walk = Walk()
    walk.copy(form)
    return walk


def skeleton_of(form: Any) -> Hashable:
    return tuple(walked(form).skeleton)


def copied(form: T, numbers: dict[Free, Any] | None = None) -> T:
    """With other boxes, and with `numbers` in the place of those that are free."""
    known = numbers or {}
    copy: T = Walk(lambda each: known.get(each, each) if type(each) is Free else each).copy(form)
    return copy


def renewed(form: T) -> T:
    """A copy that has no number, box or new storage in common with any other form."""
    numbers: dict[Free, Free] = {}

    def renew(each: Any) -> Any:
        if type(each) is not Free:
            return each
        return numbers.setdefault(each, Free(each.kind, each.examples, each.is_natural))

    walk = Walk(renew)
    for memory in walked(form).memories:
        walk.replaced[memory] = Memory(memory.arguments, memory.storage)
    copy: T = walk.copy(form)
    return copy


def _identity(number: Any) -> Hashable:
    # `repr` tells the signs of zeros apart, and takes one NaN for another.
    return repr(number) if type(number) is float else number


def _examples(number: Any) -> tuple[Any, ...]:
    return number.examples if type(number) is Free else (number,)


def joined(old: T, new: T) -> T:
    """The narrowest form for both, which have one skeleton. It is `old` if that will do."""
    return _joined(old, walked(old).numbers, walked(new).numbers)[0]


def _joined(old: T, olds: list[Any], news: list[Any]) -> tuple[T, list[Any]]:
    """Takes the numbers of both forms, and also gives those of the result."""
    numbers: list[Any] = []
    pairs: dict[tuple[Hashable, ...], Any] = {}
    kept: set[Free] = set()
    is_wider = False
    for first, second in zip(olds, news, strict=True):
        if (pair := (_identity(first), _identity(second), kind_of(first))) not in pairs:
            stays_natural = is_natural(first) and is_natural(second)
            if type(first) is not Free and pair[0] == pair[1]:
                pairs[pair] = first
            elif type(first) is Free and first not in kept and first.is_natural == stays_natural:
                kept.add(pairs.setdefault(pair, first))
            else:
                examples = (*_examples(first), *_examples(second))[:_MOST_EXAMPLES]
                pairs[pair], is_wider = Free(kind_of(first), examples, stays_natural), True
        numbers.append(pairs[pair])
    remaining = iter(numbers)
    result: T = Walk(lambda _: next(remaining)).copy(old) if is_wider else old
    return result, numbers


def fixed_sizes(form: Any) -> Hashable:
    """The sizes of its tensors that are fixed."""
    pending, found = [form], []
    seen: set[Box] = set()
    while pending:
        form = pending.pop()
        if type(form) is Shaped:
            found += [size if type(size) is int else None for size in form.sizes]
        elif type(form) is Box and form not in seen:
            seen.add(form)
            pending += form.items.values()
        elif isinstance(form, tuple):
            pending += form
    return tuple(found)


def merged(forms: Sequence[T], apart: Callable[[T], Hashable] = lambda form: None) -> list[T]:
    """One form for each skeleton, and for each answer of `apart`."""
    if len(forms) < 2:
        return [*forms]
    found: dict[Hashable, tuple[T, list[Any]]] = {}
    for form in forms:
        walk = walked(form)
        known = found.get(key := (tuple(walk.skeleton), apart(form)))
        found[key] = _joined(*known, walk.numbers) if known else (form, walk.numbers)
    return [form for form, _ in found.values()]


def listed(items: Iterable[Any]) -> Box:
    return Box(list, dict(enumerate(items)))


def is_tuple(form: Any) -> bool:
    """`Shaped` and `Unknown` are named tuples too, but stand for other values."""
    return isinstance(form, tuple) and type(form) not in (Shaped, Unknown)


def box_kind(real: Any) -> Any:
    """The `kind` of the `Box` for a run-time container or object."""
    if isinstance(real, Object):
        return real.type
    return list if isinstance(real, list) else dict if isinstance(real, dict) else set


def is_object(form: Any) -> bool:
    return type(form) is Box and isinstance(form.kind, ClassType)


class Outcome(NamedTuple):
    """One way for a call to end. The first fields are the parts of its arguments as `Walk` lists
    them, as they then stand. A `Shaped` of no sizes holds each `Memory`."""

    numbers: tuple[Any, ...]
    boxes: tuple[Box, ...]
    memories: tuple[Shaped, ...]
    result: Any = None
    # A string, so that outcomes which differ in it are never joined.
    ending: str = "returns"

    @property
    def has_raised(self) -> bool:
        return self.ending != "returns"

    def raised(self) -> Outcome:
        return self._replace(result=None, ending="raises")

    @staticmethod
    def at_start(arguments: Any) -> Outcome:
        walk = walked(arguments)
        memories = tuple(Shaped(BOOL, (), None, memory) for memory in walk.memories)
        return Outcome(tuple(walk.numbers), tuple(walk.boxes), memories)

    def applied(self, arguments: Any, surroundings: T) -> tuple[Any, T] | None:
        """The result for a caller with these arguments, and a copy of all that the caller holds.

        The copy also shows what the call has found out, such as that two sizes are equal. None if
        the call cannot end so with these arguments.
        """
        own, given = renewed(self), walked(arguments)
        found: dict[Free, Any] = {}
        known: dict[Free, Any] = {}
        for after, before in zip(own.numbers, given.numbers, strict=True):
            if type(after) is Free:
                is_news = type(before) is Free and after.is_natural and not before.is_natural
                after = known.setdefault(after, after if is_news else before)
            if type(before) is Free and before.kind is not str:
                found.setdefault(before, after)
            elif Free not in (type(before), type(after)) and _identity(before) != _identity(after):
                return None
        held = Walk(lambda each: found.get(each, each) if type(each) is Free else each)
        copy = held.copy((arguments, surroundings))[1]
        known = {free: found.get(to, to) if type(to) is Free else to for free, to in known.items()}
        effects = Walk(lambda each: known.get(each, each) if type(each) is Free else each)
        effects.replaced |= zip(own.boxes, map(held.replaced.__getitem__, given.boxes))
        effects.replaced |= zip((each.memory for each in own.memories), given.memories)
        return effects.copy((own.boxes, own.result))[1], copy
