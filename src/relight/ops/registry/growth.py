"""How many bytes of lists, dicts and strings an operator may make, judged before it runs.

Only the operators of archives that can make more than a few items at once are here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relight.ir.graph import Node
from relight.tensor.core import Tensor
from relight.types.structural import STR, TENSOR, DictType, ListType
from relight.values.footprint import (
    HEADER_BYTES,
    ITEM_BYTES,
    TENSOR_BYTES,
    own_size,
    unfolded_size,
)

Growth = Callable[..., int]


def _length(text: str) -> int:
    """An upper bound on the length of `text` in UTF-8, in which operators work on it."""
    return len(text) if text.isascii() else 4 * len(text)


def _copy(*args: Any) -> int:
    return sum(map(own_size, args))


def _slice(items: Any, start: int | None, end: int | None, step: int) -> int:
    if isinstance(items, str):
        return _length(items)
    return ITEM_BYTES * len(range(len(items))[start : end : step or 1])


def _repetition(first: Any, second: Any) -> int:
    items, count = (first, second) if isinstance(first, list) else (second, first)
    return ITEM_BYTES * len(items) * int(count) if isinstance(items, list) else 0


def _characters(value: Any, *rest: Any) -> int:
    return (ITEM_BYTES + HEADER_BYTES) * _length(value) if isinstance(value, str) else _copy(value)


def _pieces(text: str, separator: str | None, most: int) -> int:
    if not separator:
        return _characters(text) + (0 if separator is None else ITEM_BYTES * max(most, 0))
    return (ITEM_BYTES + HEADER_BYTES) * text.count(separator) + _length(text)


def _replacement(text: str, old: str, new: str, most: int) -> int:
    count = max(most, _length(text) + 1) if not old else _length(text) // len(old)
    return _length(text) + count * _length(new)


def _text(*values: Any) -> int:
    return unfolded_size(values, with_elements=True)


def _size_at(tensor: Tensor, dim: int) -> int:
    return tensor.sizes[dim] if -tensor.ndim <= dim < tensor.ndim else 0


def _split(tensor: Tensor, size: int | list[int], dim: int) -> int:
    count = len(size) if isinstance(size, list) else _size_at(tensor, dim) // max(size, 1)
    return TENSOR_BYTES * count


def _chunks(tensor: Tensor, count: int, dim: int) -> int:
    return TENSOR_BYTES * min(count, _size_at(tensor, dim) or count)


def _table(rules: dict[str, Any]) -> dict[str, Growth]:
    return {name: rule for names, rule in rules.items() for name in names.split()}


# For overloads that take a list, a dict or a string, and no tensor.
_ON_CONTAINERS = _table(
    {
        "add copy sorted keys values dict lower upper swapcase capitalize title": _copy,
        "strip lstrip rstrip partition rpartition": _copy,
        "add_ extend update": lambda self, more: own_size(more),
        "items": lambda entries: 2 * own_size(entries),
        "slice": _slice,
        "mul mul_": _repetition,
        "list splitlines": _characters,
        "split rsplit": _pieces,
        "center ljust rjust zfill": lambda text, width, *fill: max(_length(text), width),
        "expandtabs": lambda text, width: _length(text) + text.count("\t") * max(width, 0),
        "replace": _replacement,
        "join": lambda glue, parts: _length(glue) * len(parts) + sum(map(_length, parts)),
    }
)
_ON_ANYTHING = _table(
    {
        "str format percentFormat Print tolist": _text,
        "tensor as_tensor": lambda data, *options: (
            unfolded_size(data) if isinstance(data, list) else 0
        ),
        "rangelist": lambda count: ITEM_BYTES * count,
        "unbind unbind_copy": lambda tensor, dim: TENSOR_BYTES * _size_at(tensor, dim),
        "chunk unsafe_chunk": _chunks,
    }
)
_ON_TENSORS = _table({"split unsafe_split split_copy split_with_sizes": _split})


def growth_of(node: Node) -> Growth | None:
    """A function from the node's inputs to the bytes that it may make, if it has one."""
    if node.schema is None or not node.inputs:
        return None
    space, _, name = node.kind.partition("::")
    if space not in ("aten", "prim", "relight"):
        return None
    given = [value.type for value in node.inputs]
    if given[0] is TENSOR:
        return _ON_TENSORS.get(name) or _ON_ANYTHING.get(name)
    has_container = any(each is STR or isinstance(each, (ListType, DictType)) for each in given[:2])
    return (_ON_CONTAINERS.get(name) if has_container else None) or _ON_ANYTHING.get(name)
