"""Notices: what a library does in the places where a process would call Python for text.

A `Notice` is the callee of a site. Its text is its `parts` end to end.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from relight.errors import Frame


class Action(enum.IntEnum):
    # No code was compiled for this call. No handler of the program's can catch that.
    REFUSE = 0
    RAISE = 1
    PRINT = 2
    IGNORE = 3
    # Gives the text as a string.
    FORMAT = 4
    # These make an exception of the text, raise one that was made, and test the class of one.
    MAKE_ERROR = 5
    RAISE_ERROR = 6
    CATCH = 7
    # `cat` and `stack` of tensors whose layout native code would not keep.
    JOIN = 8
    STACK = 9
    # The program raises, but the class of its error is not known, so no handler catches it.
    FAIL = 10


class Argument(NamedTuple):
    """The part of a text that is one of the site's arguments, or if `is_spread`, its items."""

    position: int
    is_spread: bool = False


@dataclass(frozen=True, eq=False)
class Notice:
    """`classes` has the class to raise, or those to catch. `stack` has the outermost call first."""

    action: Action
    parts: Sequence[Any] = ()
    classes: Sequence[type] = ()
    stack: Sequence[Frame] = ()

    @property
    def __name__(self) -> str:
        return self.action.name.lower()

    def __call__(self, *args: Any) -> None:
        raise NotImplementedError("only a library runs a notice")
