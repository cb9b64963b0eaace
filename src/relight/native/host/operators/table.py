"""Which routine does the work of which operator in host code.

    @implements("aten::add.str", "py::concat")
    @routine(declines=True)
    def concatenate(context: Context, first: String, second: String) -> String: ...

A routine takes the node's inputs in order. It fits a node if each parameter can hold its input's
static type: `bool`, `int`, `float`, a kind of `Block`, or `Cell` for any type at all. The first
routine that fits is used. Two parameters are not inputs: `context`, and `item_tag`, which is that
of the list that the node gives. A final `rest` and `rest_count` take all the remaining inputs, as
cells. Several outputs are a tuple, and so may be the parts of one.

A routine declines, having changed nothing, wherever the operator would raise or it does not know
the answer. The Python engine then runs that one node, so errors are worded in one place.
"""

from __future__ import annotations

import functools
import importlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from relight.native.routines.definitions import Declared
from relight.native.routines.values import Caller
from relight.native.runtime.set_slots import IS_MODELLED

F = TypeVar("F", bound=Callable[..., Any])

# The modules that register routines. Where two fit a node, the earlier module's is used.
FAMILIES = (
    "lists",
    *("strings", "string_search", "string_splitting", "string_letters", "formatting"),
    *("dicts", *["sets"] * IS_MODELLED, "iterators", "sequences"),
    "tensor_lists",
    "tensor_views",
)
# By the full name of an overload, or by the kind of a structural node.
ROUTINES: dict[str, list[Any]] = defaultdict(list)


class _Partial(Declared):
    """A routine with constants for some of its parameters."""

    def __init__(self, routine: Any, constants: dict[str, Any]) -> None:
        super().__init__(routine.source)
        self._routine, self._constants = routine, constants

    @functools.cached_property
    def formals(self) -> dict[str, Any]:
        formals = self._routine.formals.items()
        return {name: hint for name, hint in formals if name not in self._constants}

    def call(self, caller: Caller, args: Sequence[Any]) -> Any:
        given = dict(zip(self.formals, args, strict=True)) | self._constants
        return self._routine.call(caller, [given[name] for name in self._routine.formals])


def implements(*names: str, **constants: Any) -> Callable[[F], F]:
    """`constants` fill parameters by name, so that one routine can serve several operators."""

    def register(routine: F) -> F:
        for name in names:
            ROUTINES[name].append(_Partial(routine, constants) if constants else routine)
        return routine

    return register


@functools.cache
def _import_families() -> None:
    for family in FAMILIES:
        importlib.import_module(f"{__package__}.{family}")


def routines_for(name: str) -> Sequence[Any]:
    _import_families()
    return ROUTINES.get(name, ())
