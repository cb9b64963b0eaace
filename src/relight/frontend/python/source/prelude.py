"""The parts of Python's library that take functions or make iterators. They are never called.

The compiler compiles them, for the types at hand, just as it does the user's own functions.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def each(source: Any) -> Iterator[Any]:
    yield from source


def drive(source: Any) -> Iterator[Any]:
    """Iterates over an object with `__next__`."""
    while True:
        try:
            item = source.__next__()
        except StopIteration:
            return
        yield item


def count_through(source: Any) -> Iterator[Any]:
    """Iterates over an object with only `__getitem__`."""
    index = 0
    while True:
        try:
            item = source[index]
        except (IndexError, StopIteration):
            return
        yield item
        index += 1


def count_down(source: Any, length: int) -> Iterator[Any]:
    for index in range(length - 1, -1, -1):
        yield source[index]


def next_or(source: Any, default: Any) -> Any:
    try:
        return source.__next__()
    except StopIteration:
        return default


def property_or(owner: Any, getter: Any, default: Any) -> Any:
    try:
        return getter(owner)
    except AttributeError:
        return default


def has_property(owner: Any, getter: Any) -> bool:
    try:
        getter(owner)
    except AttributeError:
        return False
    return True


# In these three, a `StopIteration` from the function ends the iterator, as in Python's own.
def until(function: Any, sentinel: Any) -> Iterator[Any]:
    try:
        while (item := function()) != sentinel:
            yield item
    except StopIteration:
        return


def starmap(function: Any, rows: Any) -> Iterator[Any]:
    try:
        for row in rows:
            yield function(*row)
    except StopIteration:
        return


def keep(function: Any, source: Any) -> Iterator[Any]:
    try:
        for item in source:
            if function is None:
                if item:
                    yield item
            elif function(item):
                yield item
    except StopIteration:
        return


def takewhile(function: Any, source: Any) -> Iterator[Any]:
    for item in source:
        if not function(item):
            return
        yield item


def dropwhile(function: Any, source: Any) -> Iterator[Any]:
    is_dropping = True
    for item in source:
        is_dropping = is_dropping and bool(function(item))
        if not is_dropping:
            yield item


def chain(*sources: Any) -> Iterator[Any]:
    return flatten(sources)


def flatten(sources: Any) -> Iterator[Any]:
    for source in sources:
        yield from source


def count(start: Any = 0, step: Any = 1) -> Iterator[Any]:
    while True:
        yield start
        start = start + step


def accumulate(iterable: Any, func: Any = None, *, initial: Any = None) -> Iterator[Any]:
    source = iter(iterable)
    if initial is None:
        for first in source:
            total = first
            break
        else:
            return
    else:
        total = initial
    yield total
    for item in source:
        total = total + item if func is None else func(total, item)
        yield total


def reduce(function: Any, iterable: Any, *initial: Any) -> Any:
    source = iter(iterable)
    if initial:
        (total,) = initial
    else:
        for first in source:
            total = first
            break
        else:
            raise TypeError("reduce() of empty iterable with no initial value")
    for item in source:
        total = function(total, item)
    return total


def partial(function: Any, /, *leading: Any, **fixed: Any) -> Any:
    return lambda *args, **keywords: function(*leading, *args, **{**fixed, **keywords})


def wraps(original: Any) -> Any:
    """A compiled function has no name or docstring to copy."""
    return lambda wrapper: wrapper


def call_cached(
    results: Any, size: Any, is_typed: bool, function: Any, /, *args: Any, **keywords: Any
) -> Any:
    """`results` has the least recently used entry first. A `size` of None is no bound."""
    pairs = _pairs(**keywords)
    if is_typed:
        classes = [type(each).__name__ for each in args] + [type(v).__name__ for _, v in pairs]
        kind = " ".join(classes)
    else:
        # Python keeps a lone int apart from the float or the bool that equals it.
        kind = "int" if len(args) == 1 and not pairs and _has_int(args) else ""
    key = args, pairs, kind
    if key in results:
        if size is not None:
            results.move_to_end(key)
        return results[key]
    result = function(*args, **keywords)
    if size is None:
        results[key] = result
    elif key not in results:
        if len(results) >= size:
            results.popitem(last=False)
        results[key] = result
    return result


def _has_int(args: Any) -> bool:
    return any(type(each) is int for each in args)


def _pairs(**keywords: Any) -> Any:
    return tuple(keywords.items())


def itemgetter(*keys: Any) -> Any:
    if len(keys) == 1:
        return lambda source: source[keys[0]]
    return lambda source: tuple(source[key] for key in keys)


class NullContext:
    def __init__(self, enter_result: Any = None) -> None:
        self.enter_result = enter_result

    def __enter__(self) -> Any:
        return self.enter_result

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        pass


# Each calls a special method, with whatever defaults that has.
SPECIALS: dict[str, Any] = {
    "__eq__": lambda self, other: self.__eq__(other),
    "__lt__": lambda self, other: self.__lt__(other),
    "__le__": lambda self, other: self.__le__(other),
    "__gt__": lambda self, other: self.__gt__(other),
    "__ge__": lambda self, other: self.__ge__(other),
    "__hash__": lambda self: self.__hash__(),
    "__repr__": lambda self: self.__repr__(),
    "__str__": lambda self: self.__str__(),
    "__format__": lambda self, spec: self.__format__(spec),
}
