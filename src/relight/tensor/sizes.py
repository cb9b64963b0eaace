"""Questions about a size that may be *free*: an int that a plan is to serve at every value.

While a call is recorded, `==`, `<`, `min` and `if size` answer for that call and add a guard, so a
call that answers otherwise needs another plan. That is right where the meaning differs, as for an
error. Shortcuts and layouts use the functions here, which add no guard:

    if not tensor.numel: ...           if is_empty(tensor.sizes): ...
    length = max(end - start, 0)       length = most(end - start, 0)
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any


class FreeSize:
    """Passes for an int. Two hash alike only if they are equal for all values of the symbols."""

    __slots__ = ()

    # A value that is never 0 or 1, so that choices suit a large size.
    hint: int

    def actual(self) -> int:
        raise NotImplementedError

    def extreme(self, is_most: bool, sizes: Sequence[int]) -> int:
        raise NotImplementedError

    def scaled(self, factor: float) -> int:
        raise NotImplementedError


# Whether a size is always 0, or always 1.
is_zero: Callable[[int], bool] = frozenset([0]).__contains__
is_one: Callable[[int], bool] = frozenset([1]).__contains__


def is_empty(sizes: Iterable[int]) -> bool:
    """Whether a shape never has elements."""
    return 0 in {*sizes}


def same(first: Any, second: Any) -> bool:
    """Whether two sizes, or two tuples of them, are always equal."""
    return first is second or (hash(first) == hash(second) and first == second)


def is_symbolic(*sizes: Any) -> bool:
    return any(isinstance(size, FreeSize) for size in sizes)


def hint(size: Any) -> int:
    """A typical value, for choices that change only the speed."""
    return size.hint if isinstance(size, FreeSize) else size


def actual(size: Any) -> int:
    """The value in the call at hand, for computing with NumPy."""
    return size.actual() if isinstance(size, FreeSize) else size


def least(*sizes: Any) -> int:
    """`min` as a formula."""
    for size in sizes:
        if isinstance(size, FreeSize):
            return size.extreme(False, sizes)
    return min(sizes)  # type: ignore[no-any-return]


def most(*sizes: Any) -> int:
    """`max` as a formula."""
    for size in sizes:
        if isinstance(size, FreeSize):
            return size.extreme(True, sizes)
    return max(sizes)  # type: ignore[no-any-return]


def if_positive(size: int, then: int, otherwise: int) -> int:
    """`then if size > 0 else otherwise` as a formula."""
    return otherwise + (then - otherwise) * least(most(size, 0), 1)


def scaled(size: Any, factor: float) -> int:
    """`int(size * factor)` as a formula."""
    return size.scaled(factor) if isinstance(size, FreeSize) else int(size * factor)
