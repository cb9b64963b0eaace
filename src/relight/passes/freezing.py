"""Turns the attributes that a module's methods never change into constants.

An object is *tracked* if the methods only ever reach it by a chain of attribute reads from `self`,
and do nothing with it but read and assign its attributes. Every use of it is then in sight, so it
can lose attributes. Any other object is *loose*, and stays whole with all that it holds.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from relight.ir import kinds
from relight.ir.graph import Graph, Node, Value
from relight.passes.aliasing import is_read_only
from relight.passes.effects import is_data
from relight.passes.pipeline import optimize
from relight.passes.rewriting import Replacement, Rewriter, make_weight
from relight.passes.state_aliasing import Attribute, StateAliases
from relight.types.nominal import ClassType
from relight.values.conformance import conforms
from relight.values.objects import Object
from relight.values.traversal import reachable

_ACCESSES = (kinds.GET_ATTR, kinds.SET_ATTR)


def freeze_graphs(
    module: Object, graphs: Sequence[Graph], preserved: Collection[Attribute]
) -> None:
    """Edits `module` and `graphs` in place, so both must be private copies.

    The graphs, already inlined, are all the methods that it will have. It gets a new class, with
    no methods yet unless it is loose.
    """
    _prune(module, fold_steady_attributes(module, graphs, preserved))


def fold_steady_attributes(
    module: Object, graphs: Sequence[Graph], preserved: Collection[Attribute]
) -> Usage:
    """Edits `graphs` alone, and says what they still use."""
    for graph in graphs:
        optimize(graph, skipping=["inline"])
    # Folding `training` removes branches, and with them writes that held other attributes back.
    while changed := _fold_attributes(Usage(module, graphs, preserved), graphs):
        for graph in changed:
            optimize(graph, skipping=["inline"])
    return Usage(module, graphs, preserved)


class Usage:
    def __init__(
        self, module: Object, graphs: Sequence[Graph], preserved: Collection[Attribute]
    ) -> None:
        self.objects: dict[Value, Object] = {graph.parameters[0]: module for graph in graphs}
        accesses: dict[Node, Attribute] = {}
        for node in (node for graph in graphs for node in graph.walk()):
            if node.kind in _ACCESSES and (owner := self.objects.get(node.inputs[0])):
                accesses[node] = owner, node.name
                if node.kind == kinds.GET_ATTR and _is_child(owner, node.name):
                    self.objects[node.output] = owner[node.name]
        # What may come to hold another value.
        self.rebound = {*preserved, *(a for n, a in accesses.items() if n.kind == kinds.SET_ATTR)}
        self.used = {*preserved, *accesses.values()}
        self.exposed: list[Any] = [
            *(target for value, target in self.objects.items() if _is_handed_on(value)),
            *(owner[name] for owner, name in self.used if self._hides_objects(owner, name)),
        ]
        self.loose = {part for part in reachable(self.exposed) if isinstance(part, Object)}
        self.data_accesses = {
            node: (owner, name)
            for node, (owner, name) in accesses.items()
            if owner not in self.loose and is_data(owner.type.attribute_type(name))
        }

    def _hides_objects(self, owner: Object, name: str) -> bool:
        if _is_child(owner, name):
            return (owner, name) in self.rebound
        return not is_data(owner.type.attribute_type(name))


def _is_child(owner: Object, name: str) -> bool:
    is_class = isinstance(owner.type.attribute_type(name), ClassType)
    return is_class and isinstance(owner[name], Object)


def _is_handed_on(value: Value) -> bool:
    return not all(
        isinstance(user, Node) and user.kind in _ACCESSES and index == 0
        for user, index in value.uses
    )


def _fold_attributes(usage: Usage, graphs: Sequence[Graph]) -> list[Graph]:
    """Gives the graphs that changed. The archive's own constants become read-only here too."""
    hidden = (subgraph for graph in graphs for subgraph in graph.subgraphs())
    shared = [node.output.constant for graph in hidden for node in graph.mutable_constants()]
    aliases = StateAliases(graphs, usage.data_accesses, [*usage.exposed, *shared])
    steady = {
        (owner, name)
        for owner, name in {*usage.data_accesses.values()} - usage.rebound
        if conforms(owner[name], owner.type.attribute_type(name))
        and aliases.never_changes(owner[name])
    }

    def fold(node: Node, rewriter: Rewriter) -> Replacement:
        if node.kind == kinds.CONSTANT and not is_read_only(value := node.output):
            if is_data(value.type) and aliases.never_changes(value.constant):
                marked = Node.constant(value.constant, value.type)
                make_weight(marked)
                return [rewriter.emit(marked)]
        elif (attribute := usage.data_accesses.get(node)) and attribute in steady:
            owner, name = attribute
            return [rewriter.constant(owner[name], node.output.type)]
        return None

    return [graph for graph in graphs if Rewriter(fold).run(graph)]


def _prune(module: Object, usage: Usage) -> None:
    if module in usage.loose:
        # Code out of sight counts on its slots, and may call any of its methods.
        whole = _emptied(module.type, module.type.slots)
        for name in module.type.slots:
            whole.add_attribute(name, module.type.attribute_type(name))
        whole.methods.update(module.type.methods)
        whole.saved_as = module.type.saved_as
        module.type = whole
        return
    kept = _with_paths(module, usage)
    tracked = {module, *(owner for owner, _ in kept), *usage.objects.values()} - usage.loose
    names = {owner: [n for n in owner.type.slots if (owner, n) in kept] for owner in tracked}
    classes = {owner: _emptied(owner.type, names[owner]) for owner in tracked}
    slots = {owner: [owner[name] for name in names[owner]] for owner in tracked}
    for owner in tracked:
        for name, held in zip(names[owner], slots[owner]):
            is_tracked = isinstance(held, Object) and held in tracked
            type_ = classes[held] if is_tracked else owner.type.attribute_type(name)
            classes[owner].add_attribute(name, type_)
    for owner in tracked:
        owner.type, owner.slots = classes[owner], slots[owner]
    for value, target in usage.objects.items():
        value.type = target.type


def _with_paths(module: Object, usage: Usage) -> set[Attribute]:
    """The attributes in use, and those that lead to one, though no method may read them."""
    objects = [part for part in reachable(module) if isinstance(part, Object)]
    links = [(o, name) for o in objects for name in o.type.slots if _is_child(o, name)]
    kept = set(usage.used)
    while True:
        owners = {owner for owner, _ in kept}
        more = {(owner, name) for owner, name in links if owner[name] in owners} - kept
        if not more:
            return kept
        kept |= more


def _emptied(class_: ClassType, names: Collection[str]) -> ClassType:
    """A class like `class_`, ready to be given the attributes `names`."""
    result = ClassType(class_.name, class_.is_module)
    result.parameters = [name for name in class_.parameters if name in names]
    result.buffers = [name for name in class_.buffers if name in names]
    result.non_persistent_buffers = [n for n in class_.non_persistent_buffers if n in names]
    result.constants = dict(class_.constants)
    return result
