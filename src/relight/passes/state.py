"""Finds a module's state: the attributes that its methods may change."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from relight.errors import unsupported
from relight.ir.function import Function
from relight.ir.graph import Graph
from relight.passes.effects import is_plain
from relight.passes.freezing import Usage, fold_steady_attributes
from relight.passes.inlining import inline_calls
from relight.passes.state_aliasing import Attribute, StateAliases
from relight.values.capsules import PackedClass
from relight.values.objects import Object
from relight.values.traversal import reachable


class State(NamedTuple):
    attributes: set[Attribute]
    # Positions among the archive's constants, which traced code may write.
    constants: list[int]


def state_of(module: Object, methods: Iterable[Function], constants: Iterable[Any]) -> State:
    """It errs towards too many. An object that code out of sight can reach counts whole."""
    graphs = [method.graph.copy() for method in methods]
    for graph in graphs:
        inline_calls(graph)
    fold_steady_attributes(module, graphs, ())
    return changed_state(module, graphs, constants)


def changed_state(module: Object, graphs: Sequence[Graph], constants: Iterable[Any]) -> State:
    """The same, for graphs that are already inlined and folded."""
    usage = Usage(module, graphs, ())
    if module in usage.loose:
        raise unsupported("following the state of a module that hands itself on")
    aliases = StateAliases(graphs, usage.data_accesses, usage.exposed)
    written = {
        (owner, name)
        for owner, name in usage.data_accesses.values()
        if not is_plain(owner.type.attribute_type(name)) and aliases.may_write((owner, name))
    }
    changed = usage.rebound | written
    changeable = {each for each in usage.loose if not isinstance(each.type, PackedClass)}
    changeable |= {owner for owner, _ in changed if not owner.type.is_module}
    changed |= {
        (owner, name)
        for owner, name in usage.used
        if not changeable.isdisjoint(_objects_in(owner[name]))
    }
    return State(
        {each for each in changed if each[0] not in usage.loose},
        [position for position, each in enumerate(constants) if aliases.may_write_in(each)],
    )


def _objects_in(value: object) -> list[Object]:
    """But not those within a module, which has state of its own."""
    found = reachable(value, prune=lambda part: isinstance(part, Object) and part.type.is_module)
    return [part for part in found if isinstance(part, Object)]
