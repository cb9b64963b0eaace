"""Lets a function of tensors have a derivative other than that of its primitives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from relight.tensor.core import Tensor, current_tape

Function = TypeVar("Function", bound=Callable[..., Tensor])

# One formula for each leading argument, or None where that has no gradient. A formula takes the
# result's gradient, the result and the arguments. What it gives is summed to the argument's shape,
# and None means zeros. For a list of tensors it gives a list.
Rule = Sequence[Callable[..., Any] | None]


def derivative(*rule: Callable[..., Any] | None) -> Callable[[Function], Function]:
    """For a function that takes its arguments by position, writes none, and gives a new tensor."""

    def decorate(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(function, updated=())
        def overridden(*args: Any) -> Tensor:
            tape = current_tape()
            return function(*args) if tape is None else tape.apply_whole(rule, function, *args)

        return overridden

    return cast(Callable[[Function], Function], decorate)
