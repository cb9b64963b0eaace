"""Which routine does the work of which operator in host code.

    @implements("aten::add.str", "py::concat")
    @routine(declines=True)
    def concatenate(context: Context, first: String, second: String) -> String: ...

A routine takes the node's inputs in order. It fits a node if each parameter can hold its input's
static type: `bool`, `int`, `float`, a kind of `Block`, or `Cell` for any type at all. The first
routine that fits is used. Two parameters are not inputs: `context`, and `item_tag`, which is that
of the list that the node gives. Several outputs are a tuple.

A routine declines, having changed nothing, wherever the operator would raise or it does not know
the answer. The Python engine then runs that one node, so errors are worded in one place.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

# By the full name of an overload, or by the kind of a structural node.
ROUTINES: dict[str, list[Any]] = defaultdict(list)


def implements(*names: str) -> Callable[[F], F]:
    def register(routine: F) -> F:
        for name in names:
            ROUTINES[name].append(routine)
        return routine

    return register
