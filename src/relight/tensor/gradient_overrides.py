"""Lets a function of tensors have a derivative other than that of its primitives."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from relight.tensor.core import Tensor, current_tape

Function = TypeVar("Function", bound=Callable[..., Tensor])
Formula = TypeVar("Formula", bound=Callable[..., Any])

# One formula for each leading argument, or None where that has no gradient. A formula takes the
# result's gradient, the result and the arguments. What it gives is summed to the argument's shape,
# and None means zeros. For a list of tensors it gives a list.
Rule = Sequence[Callable[..., Any] | None]


def reading(names: str, formula: Formula) -> Formula:
    """Says which of its parameters a formula needs the values of, so that no others are kept.

    For any other tensor it may get a `Form`. `reading("b", lambda g, y, a, b: g * b)`
    """
    parameters = formula.__code__.co_varnames[1:]
    vars(formula)["reads"] = frozenset(map(parameters.index, names.split()))
    return formula


def reads(names: str) -> Callable[[Formula], Formula]:
    """`reading`, as a decorator."""
    return functools.partial(reading, names)


def derivative(*rule: Callable[..., Any] | None) -> Callable[[Function], Function]:
    """For a function that takes its arguments by position, writes none, and gives a new tensor."""

    def decorate(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        @functools.wraps(function, updated=())
        def overridden(*args: Any) -> Tensor:
            tape = current_tape()
            return function(*args) if tape is None else tape.apply_whole(rule, function, *args)

        return overridden

    return cast(Callable[[Function], Function], decorate)


def recomputed(
    function: Function, mixed_dims: Callable[..., int | None] = lambda *args: 0
) -> Function:
    """Keeps only its arguments for a gradient, where its primitives would keep several tensors.

    It suits the same functions as `derivative`, if they take no list of tensors. `mixed_dims` takes
    the arguments, and says along how many last dimensions the function mixes elements. It gives
    None for a call that cannot be repeated, such as one that draws.
    """

    @functools.wraps(function, updated=())
    def checkpointed(*args: Any) -> Tensor:
        tape = current_tape()
        if tape is None or (mixed := mixed_dims(*args)) is None:
            return function(*args)
        return tape.apply_recomputed(mixed, function, *args)

    return cast(Function, checkpointed)


def recomputed_over(mixed_dims: Callable[..., int | None]) -> Callable[[Function], Function]:
    """`recomputed` as a decorator, for a function that is not pointwise."""
    return lambda function: recomputed(function, mixed_dims)
