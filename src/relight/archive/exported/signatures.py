"""Decodes how a program's arguments and results are nested, from PyTorch's tree specs."""

from __future__ import annotations

import itertools
import keyword
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeGuard

from relight.archive import bounds
from relight.archive.allowance import take
from relight.archive.exported.documents import exactly, parse_json
from relight.errors import UnsupportedError
from relight.frontend.exported.names import as_identifier
from relight.frontend.exported.program import Leaf, Nest, NestKind, Parameter

_TREE_PROTOCOL = 1
# For a part of a nest, with its type and the nodes that check it.
_PART_BYTES = 3000
_IMMUTABLE = "torch.fx.immutable_collections.immutable_"
_LISTS = ("builtins.list", "collections.deque", f"{_IMMUTABLE}list")
_ORDERED_DICT = "collections.OrderedDict"
_DICTS = ("builtins.dict", _ORDERED_DICT, f"{_IMMUTABLE}dict")


class TreeReader:
    """Of one tree. `fields` has those of each class of named tuple."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = fields
        self.leaf_count = 0

    def read(self, text: str) -> Nest | Leaf:
        protocol, spec = parse_json(exactly(str, text))
        if protocol != _TREE_PROTOCOL:
            raise UnsupportedError(f"version {exactly(int, protocol)} of PyTorch's tree specs")
        return self._part(spec, 0)

    def _part(self, spec: Any, depth: int) -> Nest | Leaf:
        bounds.check(depth, bounds.NESTING, "the nesting of its arguments or results")
        take(_PART_BYTES)
        if spec["type"] is None:
            self.leaf_count += 1
            return Leaf(self.leaf_count - 1)
        name, context = exactly(str, spec["type"]), spec["context"]
        children = exactly(list, spec["children_spec"])
        parts: list[Nest | Leaf | None] = [self._part(each, depth + 1) for each in children]
        indices = list(range(len(parts)))
        if name in _LISTS:
            return Nest(NestKind.LIST, indices, parts)
        if name in _DICTS:
            return _dict(parse_json(exactly(str, context)), parts, name == _ORDERED_DICT)
        if name == "collections.defaultdict":
            return _dict(context["dict_context"], parts)
        if name == "collections.namedtuple":
            name = exactly(str, context)
            fields = self._fields[name]["field_names"] if name in self._fields else None
        else:
            fields = _own_context(context)
        match fields:
            # A dataclass lists the fields that have values, and then those that are None.
            case [list() as filled, list() as empty] if len(filled) == len(parts):
                take(_PART_BYTES * len(empty))
                fields, record_parts = [*filled, *empty], [*parts, *[None] * len(empty)]
            case _:
                record_parts = parts
        if _are_fields(fields, len(record_parts)):
            return Nest(NestKind.RECORD, fields, record_parts, name.rpartition(".")[2])
        return Nest(NestKind.TUPLE, indices, parts)


def _own_context(context: Any) -> Any:
    """A class may write whatever it likes, though most write the JSON of a list of names."""
    try:
        return parse_json(context) if isinstance(context, str) else context
    except ValueError:
        return None


def _dict(keys: Any, parts: list[Nest | Leaf | None], is_ordered: bool = False) -> Nest:
    if not all(type(key) in (str, int, float, bool) for key in exactly(list, keys)):
        raise UnsupportedError("a dict whose keys are not strings or numbers")
    if not len({exactly(type(key), key) for key in keys}) == len(keys) == len(parts):
        raise ValueError("a dict's keys do not match its values")
    return Nest(NestKind.DICT, keys, parts, is_ordered=is_ordered)


def _are_fields(fields: Any, count: int) -> TypeGuard[list[str]]:
    if not (isinstance(fields, list) and 0 < count == len(fields) and all(map(_is_name, fields))):
        return False
    # Many nests may share one list of fields.
    take(sum(map(len, fields)))
    return len(set(fields)) == count


def _is_name(text: Any) -> bool:
    """Whether Python's parser would read this very name."""
    is_identifier = isinstance(text, str) and text.isidentifier() and not keyword.iskeyword(text)
    return is_identifier and unicodedata.is_normalized("NFKC", text)


def parameters_of(arguments: Nest | Leaf, names: Sequence[str]) -> list[Parameter]:
    """`arguments` is the tuple of `args` and `kwargs`, and `names` starts with those of `args`."""
    match arguments:
        case Nest(parts=[Nest(NestKind.TUPLE) as positional, Nest(NestKind.DICT) as keywords]):
            pass
        case _:
            raise ValueError("its arguments are not a tuple and a dict")
    count, taken = len(positional.parts), {"self"}
    numbers = itertools.count(1)
    given = [*(names[i] if i < len(names) else f"arg{i}" for i in range(count)), *keywords.keys]
    # The keywords have the first choice, since a caller has to spell them.
    chosen = [_free_name(exactly(str, name), taken, numbers) for name in given[::-1]][::-1]
    nests = [each for each in (*positional.parts, *keywords.parts) if each]
    return [Parameter(name, nest, i >= count) for i, (name, nest) in enumerate(zip(chosen, nests))]


def _free_name(name: str, taken: set[str], numbers: Iterator[int]) -> str:
    if not _is_name(name):
        name = as_identifier(name)
    stem = name
    while name in taken or not _is_name(name):
        name = f"{stem}_{next(numbers)}"
    taken.add(name)
    return name


class LeafFinder:
    """Finds the leaf that a guard means by a path from `L`."""

    def __init__(self, parameters: Sequence[Parameter], leaf_count: int) -> None:
        self._leaf_count = leaf_count
        self._parameters = {each.name: each.nest for each in parameters}
        self._parts: dict[int, dict[object, Nest | Leaf | None]] = {}

    def find(self, path: list[object]) -> Leaf | None:
        match path:
            case [str() as name, *steps] if name in self._parameters:
                pass
            case ["flat_args", int() as index] if 0 <= index < self._leaf_count:
                return Leaf(index)
            # An item of `*args` is a parameter such as `args_0`, and one of `**kwargs` has its key.
            case [str() as name, int() as index, *steps]:
                name = f"{name}_{index}"
            case [str(), str() as name, *steps]:
                pass
            case _:
                return None
        part = self._parameters.get(name)
        for step in steps:
            part = self._parts_of(part).get(step) if isinstance(part, Nest) else None
        return part if isinstance(part, Leaf) else None

    def _parts_of(self, nest: Nest) -> dict[object, Nest | Leaf | None]:
        if id(nest) not in self._parts:
            by_position = enumerate(nest.parts if nest.kind is NestKind.RECORD else ())
            self._parts[id(nest)] = dict((*by_position, *zip(nest.keys, nest.parts)))
        return self._parts[id(nest)]
