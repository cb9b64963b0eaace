"""Finds a module's state: the attributes that its methods may change."""

from __future__ import annotations

from collections.abc import Iterable

from relight.errors import unsupported
from relight.ir.function import Function
from relight.passes.effects import is_plain
from relight.passes.freezing import fold_steady_attributes
from relight.passes.inlining import inline_calls
from relight.passes.state_aliasing import Attribute, StateAliases
from relight.values.capsules import PackedClass
from relight.values.objects import Object
from relight.values.traversal import reachable


def state_of(module: Object, methods: Iterable[Function]) -> set[Attribute]:
    """It errs towards too many. An object that code out of sight can reach counts whole."""
    graphs = [method.graph.copy() for method in methods]
    for graph in graphs:
        inline_calls(graph)
    usage = fold_steady_attributes(module, graphs, ())
    if module in usage.loose:
        raise unsupported("following the state of a module that hands itself on")
    aliases = StateAliases(graphs, usage.data_accesses, usage.exposed)
    written = {
        (owner, name)
        for owner, name in usage.data_accesses.values()
        if not is_plain(owner.type.attribute_type(name)) and aliases.may_write((owner, name))
    }
    changeable = {each for each in usage.loose if not isinstance(each.type, PackedClass)}
    hidden = {
        (owner, name)
        for owner, name in usage.used
        if any(part in changeable for part in _objects_nearest(owner[name]))
    }
    return {each for each in usage.rebound | written | hidden if each[0] not in usage.loose}


def _objects_nearest(value: object) -> list[Object]:
    found = reachable(value, prune=lambda part: isinstance(part, Object))
    return [part for part in found if isinstance(part, Object)]
