"""Makes the forms of a method's arguments from its examples.

Dtypes and ranks are fixed, and so is each size that is the same in all the examples. The items of
a list count as examples of one another.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from relight.errors import CompileError
from relight.native.library.coverage.containers import may_have_type
from relight.native.library.coverage.forms import (
    Box,
    Free,
    Memory,
    Shaped,
    Unknown,
    box_kind,
    is_object,
    skeleton_of,
    walked,
)
from relight.native.library.coverage.world import (
    MOST_ITEMS,
    World,
    any_of,
    choices,
    is_plain,
    item_type,
)
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.types import structural as types
from relight.types.nominal import ClassType, type_text
from relight.types.structural import TupleType, Type, alternatives
from relight.values.objects import Object

# The position of an argument, and then an index, a key or a slot for each step into it.
Place = tuple[Hashable, ...]
ANY_ITEM = Ellipsis
_MOST_COMBINATIONS, _MOST_EXAMPLES = 32, 16


class Shape(NamedTuple):
    """A tensor's dtype and sizes. A free size is None."""

    dtype: DType
    sizes: tuple[int | None, ...]

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join('?' if n is None else str(n) for n in self.sizes)}]"

    @staticmethod
    def of(form: Shaped | Tensor) -> Shape:
        return Shape(form.dtype, tuple(size if type(size) is int else None for size in form.sizes))


def _inner(value: Any) -> Iterator[tuple[Hashable, Any]]:
    if isinstance(value, dict):
        return iter(value.items())
    if isinstance(value, (list, set, frozenset)):
        return ((ANY_ITEM, item) for item in value)
    return enumerate(
        value.slots if isinstance(value, Object) else value if isinstance(value, tuple) else ()
    )


def _leaves(value: Any, place: Place) -> Iterator[tuple[Place, Any]]:
    yield place, value
    for step, item in _inner(value):
        yield from _leaves(item, (*place, step))


class Examples:
    """`calls` has the run-time values of each example of one method, which takes `parameters`."""

    def __init__(
        self, name: str, parameters: Sequence[Type], calls: Sequence[Sequence[Any]]
    ) -> None:
        self._name, self._parameters, self._calls = name, parameters, calls
        self._seen: dict[tuple[Place, object], list[Any]] = defaultdict(list)
        leaves = [[*_leaves(tuple(call), ())] for call in calls]
        for place, value in itertools.chain(*leaves):
            if isinstance(value, Tensor):
                for dim, size in enumerate(value.sizes):
                    self._seen[place, (value.ndim, dim)].append(size)
            elif isinstance(value, Object) and value.type.is_module:
                raise CompileError(f"an example of `{name}` has a module as an argument")
        self._free = {key for key, seen in self._seen.items() if len({*seen}) > 1}
        for found in leaves if len(calls) > 1 else ():
            self._free |= self._like_free_sizes(found)

    def _like_free_sizes(self, leaves: Sequence[tuple[Place, Any]]) -> set[tuple[Place, object]]:
        """A tensor that only one example has may well share a free size with the others in it."""
        sizes = [
            ((place, (value.ndim, dim)), size)
            for place, value in leaves
            if isinstance(value, Tensor)
            for dim, size in enumerate(value.sizes)
        ]
        free = {size for key, size in sizes if key in self._free}
        return {
            key for key, size in sizes if size in free and size > 1 and len(self._seen[key]) == 1
        }

    def shapes(self, place: Place) -> list[Shape]:
        """Of the tensors in this place. `ANY_ITEM` there also stands for any key."""
        found = (
            Shape.of(self._form(value, own))
            for call in self._calls
            for own, value in _leaves(tuple(call), ())
            if isinstance(value, Tensor) and len(own) == len(place)
            if all(wanted in (ANY_ITEM, step) for wanted, step in zip(place, own))
        )
        return [*dict.fromkeys(found)]

    def _form(self, value: Any, place: Place) -> Any:
        if isinstance(value, Tensor):
            keys = [(place, (value.ndim, dim)) for dim in range(value.ndim)]
            sizes = (
                Free(int, (size,), is_natural=True) if key in self._free else size
                for key, size in zip(keys, value.sizes)
            )
            arguments: Any = frozenset(place[:1])
            return Shaped(value.dtype, tuple(sizes), None, Memory(arguments))
        if type(value) in (bool, int, float, str):
            return Free(type(value), (value,))
        items = [self._form(item, (*place, step)) for step, item in _inner(value)]
        if isinstance(value, tuple):
            return tuple.__new__(type(value), items)
        if isinstance(value, dict):
            return Box(dict, dict(zip(value, items)))
        if isinstance(value, (list, set, frozenset, Object)):
            return Box(box_kind(value), dict(enumerate(items)))
        return value

    def exact(self) -> list[tuple[Any, ...]]:
        """Forms whose containers have the lengths and keys of the examples, if there are any."""
        forms = (self._form(tuple(call), ()) for call in self._calls)
        return _distinct(
            each
            for each in forms
            if (boxes := [box for box in walked(each).boxes if not is_object(box)])
            and all(len(box.items) <= MOST_ITEMS and box.kind is not set for box in boxes)
        )

    def general(self, world: World) -> list[tuple[Any, ...]]:
        """Forms for all that the method takes, of which the examples give the tensors."""
        found: list[tuple[Any, ...]] = []
        for call in self._calls:
            forms = self._form(tuple(call), ())
            options = [
                self._options(world, form, type_, (self, position))
                for position, (form, type_) in enumerate(zip(forms, self._parameters))
            ]
            found += itertools.islice(itertools.product(*options), _MOST_COMBINATIONS)
        return _distinct(found)

    def _options(self, world: World, form: Any, type_: Type, origin: Hashable) -> list[Any]:
        """The form itself comes first, and then those of the other types that it may have."""
        own = next((each for each in alternatives(type_) if may_have_type(form, each)), type_)
        others = (
            option
            for each in alternatives(type_)
            if is_plain(each) and (each is not own or not each.parts)
            for option in choices(each)
            if type(option) is not Unknown and not isinstance(each, ClassType)
        )
        if isinstance(own, TupleType):
            parts = (
                self._options(world, *each, (origin, n))
                for n, each in enumerate(zip(form, own.parts))
            )
            rows = itertools.islice(itertools.product(*parts), _MOST_COMBINATIONS)
            return _distinct([*(tuple.__new__(type(form), row) for row in rows), *others])
        if is_object(form):
            for slot, held in form.items.items():
                form.items[slot] = self._options(
                    world, held, form.kind.slot_types[slot], (origin, slot)
                )[0]
        elif type(form) is Box:
            inner = item_type(own)
            every = [
                (key, option)
                for key, item in ([] if is_plain(own) else form.items.items())
                for option in self._options(world, item, inner, (origin, ANY_ITEM))
            ]
            pool = world.pool(form, origin, own)
            for key, option in every:
                world.add(pool, option, *[key] * (form.kind is dict))
        elif isinstance(form, tuple) and type(form) is not Shaped and is_plain(own):
            form = any_of(own)
        return [form, *(each for each in others if skeleton_of(each) != skeleton_of(form))]

    def without_examples(self) -> Iterator[tuple[int, str]]:
        """Each parameter that may hold a tensor and has none in any example, with its type."""
        for position, type_ in enumerate(self._parameters):
            values = (value for call in self._calls for _, value in _leaves(call[position], ()))
            if types.TENSOR in type_.walk() and not any(
                isinstance(each, Tensor) for each in values
            ):
                yield position, type_text(type_)


def _distinct(forms: Any) -> list[Any]:
    """One for each skeleton, which has the examples of them all."""
    found: dict[Hashable, Any] = {}
    rows: dict[Hashable, dict[tuple[Any, ...], None]] = defaultdict(dict)
    for form in forms:
        found.setdefault(skeleton := skeleton_of(form), form)
        columns = (each.values for each in walked(form).numbers if type(each) is Free)
        rows[skeleton] |= dict.fromkeys(zip(*columns))
    for skeleton, form in found.items():
        frees = (each for each in walked(form).numbers if type(each) is Free)
        for free, column in zip(frees, zip(*[*rows[skeleton]][:_MOST_EXAMPLES])):
            free.examples = column
    return [*found.values()]
