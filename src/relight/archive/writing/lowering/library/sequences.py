"""Lists and dicts, whose items compare and print as they do in Python."""

from __future__ import annotations

from typing import Any

from relight.archive.writing.lowering.library.primitives import aten, has_nan, holds, represent


def find(items: Any, wanted: Any, start: int, end: int) -> int:
    count = len(items)
    first = max(start + count, 0) if start < 0 else start
    for index in range(first, min(end + count if end < 0 else end, count)):
        if holds("same", items[index], wanted):
            return index
    return -1


def index(items: Any, wanted: Any, start: int, end: int) -> int:
    found = find(items, wanted, start, end)
    if found < 0:
        raise ValueError("the item is not in the sequence")
    return found


def count(items: Any, wanted: Any) -> int:
    return sum(1 for item in items if holds("same", item, wanted))


def first_difference(a: Any, b: Any) -> int:
    """The index of the first items that are not equal, or else the shorter length."""
    shorter = min(len(a), len(b))
    for index in range(shorter):
        if not holds("same", a[index], b[index]):
            return index
    return shorter


def lists_equal(a: Any, b: Any) -> bool:
    return len(a) == len(b) and first_difference(a, b) == len(a)


def dicts_equal(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(key in b and holds("same", a[key], b[key]) for key in a)


def total(items: Any, start: Any) -> Any:
    for item in items:
        start = start + item
    return start


def compensated_total(items: Any, start: Any, counts_ints: bool) -> Any:
    """Neumaier's summation, which is Python's from 3.12, and takes in ints from 3.14."""
    lost = 0.0
    for item in items:
        after = start + item
        if isinstance(start, float) and (counts_ints or isinstance(item, float)):
            lost += (start - after) + item if abs(start) >= abs(item) else (item - after) + start
        start = after
    return start + lost if isinstance(start, float) and lost and aten("isfinite", lost) else start


def extreme(items: Any, is_max: bool) -> Any:
    if not items:
        raise ValueError("an empty sequence has no least or greatest item")
    best = items[0]
    for item in items[1:]:
        if holds("gt", item, best) if is_max else holds("lt", item, best):
            best = item
    return best


def sort(items: Any, keys: Any, reverse: bool) -> None:
    """A merge sort, since TorchScript's own does not keep equal items in order."""
    count, width = len(items), 1
    order = [index for index in range(count)]  # noqa: C416
    while width < count:
        runs = order.copy()
        for start in range(0, count, 2 * width):
            middle, end = min(start + width, count), min(start + 2 * width, count)
            left, right = start, middle
            for place in range(start, end):
                takes_right = left == middle
                if left < middle and right < end:
                    first, second = keys[runs[left]], keys[runs[right]]
                    takes_right = (
                        holds("lt", first, second) if reverse else holds("lt", second, first)
                    )
                if takes_right:
                    order[place], right = runs[right], right + 1
                else:
                    order[place], left = runs[left], left + 1
        width *= 2
    for place in range(1, count):
        first, second = keys[order[place - 1]], keys[order[place]]
        if reverse:
            first, second = second, first
        if (has_nan(first) or has_nan(second)) and not holds("lt", first, second):
            raise ValueError("saved code cannot sort by a NaN, which has no place in the order")
    unsorted = aten("copy", items)
    for place in range(count):
        aten("_set_item", items, place, aten("__getitem__", unsorted, order[place]))


def any_nan(items: Any) -> bool:
    return any(has_nan(item) for item in items)


def require_known_key(entries: Any, key: Any) -> None:
    if has_nan(key) and any_nan(aten("keys", entries)):
        raise ValueError("Python finds a NaN key by its identity, which saved code lacks")


def require_unchanged(items: Any, before: Any) -> None:
    pairs = range(min(len(items), len(before)))
    if len(items) != len(before) or not all(holds("kept", items[i], before[i]) for i in pairs):
        raise RuntimeError("saved code cannot follow a container that changes under its iterator")


def require_key(entries: Any, keys: Any, position: int) -> None:
    """For a step of a loop over `entries`, whose keys were `keys` when it began."""
    if len(entries) != len(keys):
        raise RuntimeError("dictionary changed size during iteration")
    if position == len(keys):
        require_unchanged(aten("keys", entries), keys)
    elif not has_nan(keys[position]) and keys[position] not in entries:
        raise RuntimeError("dictionary keys changed during iteration")


def positions(count: int, start: int | None, stop: int | None, step: int | None) -> list[int]:
    """The indices that a slice takes."""
    return from_range(0, count, 1)[start:stop:step]


def from_range(start: int, stop: int, step: int) -> list[int]:
    return [number for number in range(start, stop, step)]  # noqa: C416


def range_item(start: int, stop: int, step: int, index: int) -> int:
    count = len(range(start, stop, step))
    if not -count <= index < count:
        raise IndexError("range object index out of range")
    return start + step * (index + count if index < 0 else index)


def range_has(start: int, stop: int, step: int, number: int) -> bool:
    is_inside = start <= number < stop if step > 0 else stop < number <= start
    return is_inside and number % step == start % step


def range_length(start: int, stop: int, step: int) -> int:
    """TorchScript's own wraps round for the longest."""
    is_empty = start >= stop if step > 0 else start <= stop
    return 0 if is_empty else (stop - start - (1 if step > 0 else -1)) // step + 1


def delete_slice(items: Any, start: int | None, stop: int | None, step: int | None) -> None:
    places = positions(len(items), start, stop, step)
    if step is None or step > 0:
        places.reverse()
    for place in places:
        aten("Delete", items, place)


def assign_slice(
    items: Any, start: int | None, stop: int | None, step: int | None, new: Any
) -> None:
    if step is None or step == 1:
        first = 0 if start is None else len(items[:start])
        delete_slice(items, start, stop, step)
        for offset in range(len(new)):
            aten("insert", items, first + offset, aten("__getitem__", new, offset))
        return
    places = positions(len(items), start, stop, step)
    if len(places) != len(new):
        raise ValueError("an extended slice needs a sequence of its own length")
    for offset in range(len(new)):
        aten("_set_item", items, places[offset], aten("__getitem__", new, offset))


def require_length(length: int, wanted: int, at_least: bool) -> int:
    if length < wanted:
        raise ValueError("not enough values to unpack")
    if length > wanted and not at_least:
        raise ValueError("too many values to unpack")
    return length


def pop_newest(entries: Any) -> Any:
    if not entries:
        raise KeyError("popitem(): dictionary is empty")
    key = aten("__getitem__", aten("keys", entries), -1)
    return key, aten("pop", entries, key)


def items_text(items: Any) -> str:
    return ", ".join([represent(item) for item in items])


def tuple_text(items: Any) -> str:
    return "(" + items_text(items) + (",)" if len(items) == 1 else ")")


def ordered_dicts_equal(a: Any, b: Any) -> bool:
    """`==` of dicts that may both be `OrderedDict`s."""
    is_equal = dicts_equal(a, b)
    if is_equal and not lists_equal(aten("keys", a), aten("keys", b)):
        raise ValueError("saved code cannot tell whether these are `OrderedDict`s, and so unequal")
    return is_equal


def dict_text(entries: Any) -> str:
    return "{" + ", ".join([represent(k) + ": " + represent(v) for k, v in entries.items()]) + "}"
