"""Makes the graph that is outlined: inlined, and without needless changes of gradient mode."""

from __future__ import annotations

from collections.abc import Iterator

from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Graph, Node
from relight.ops.registry.traits import Trait
from relight.passes.effects import traits_of
from relight.passes.inlining import compiled_callee, inline_calls
from relight.passes.outlining.carried_leaves import detach_carried_leaves
from relight.passes.rewriting import Replacement, Rewriter
from relight.types.nominal import ClassType
from relight.types.structural import BOOL, DEVICE, NONE
from relight.values.objects import CPU, Device

_GRAD_MODE_MODULE = "__torch__.torch.autograd.grad_mode."
_GRAD_MODE = ("aten::is_grad_enabled", "aten::set_grad_enabled")
_MANAGING = ("GradientMode.__enter__", "GradientMode.__exit__")
MARKERS, GRADIENTS = ("aten::requires_grad_",), ("aten::grad",)
_SUSPENDING = (kinds.FORK, kinds.GENERATOR, kinds.YIELD)
FROM_LISTS = ("aten::tensor", "aten::as_tensor", "py::tensor")


class NoOutlineError(Exception):
    """The function cannot be split; the message says why."""


def prepared(function: Function) -> Graph:
    graph = function.graph.copy()
    inline_calls(graph)
    if any(node.kind in _SUSPENDING for node in reachable_nodes(graph)):
        raise NoOutlineError("it forks or makes a generator")
    Rewriter(_without_devices).run(graph)
    detach_carried_leaves(graph)
    return graph


def _without_devices(node: Node, rewriter: Rewriter) -> Replacement:
    """Every tensor is on the CPU, so no region need ask, and the host need not compare devices."""
    if node.kind == "prim::device":
        return [rewriter.constant(CPU, DEVICE)]
    for position, value in enumerate(node.inputs if node.kind in FROM_LISTS else ()):
        if value.is_constant and isinstance(value.constant, Device) and value.constant == CPU:
            node.replace_input(position, rewriter.constant(None, NONE))
    return None


def drop_grad_modes(graph: Graph) -> None:
    """For a graph that takes no gradients. There, `no_grad` matters only to code that asks for the
    mode, as fused layers do, and the answer can be written in."""
    asking = [node for node in reachable_nodes(graph) if node.kind in _GRAD_MODE]
    if asking and all(ancestry(n)[0].block is graph and manages_grad_mode(n) for n in asking):
        Rewriter(_without_grad_mode).run(graph)
        asking = []
    managers = [node for node in graph.walk() if sets_grad_mode(node)]
    if asking and not all(str(each.inputs[0].type).endswith("no_grad") for each in managers):
        return
    if any(node.kind != _GRAD_MODE[0] or ancestry(node)[0].block is not graph for node in asking):
        return
    answered = {node for node in asking if any(map(sets_grad_mode, ancestry(node)))}

    def without_manager(node: Node, rewriter: Rewriter) -> Replacement:
        if node in answered:
            return [rewriter.constant(False, BOOL)]
        if not sets_grad_mode(node) or any(each.uses for each in node.blocks[0].parameters):
            return None
        return rewriter.splice(node.blocks[0])

    Rewriter(without_manager).run(graph)


def _without_grad_mode(node: Node, rewriter: Rewriter) -> Replacement:
    if node.kind not in _GRAD_MODE:
        return None
    return [
        rewriter.constant(True if each.type is BOOL else None, each.type) for each in node.outputs
    ]


def manages_grad_mode(node: Node) -> bool:
    """Whether it calls the manager of a script's `with no_grad()`, or is inlined from that."""
    callee = compiled_callee(node)
    path = [*(each.callee for each in node.inlined), *([callee.display_name] if callee else [])]
    # `set_grad_enabled` need not be followed by a `with`, and then its mode lasts.
    return bool(path) and path[-1] in _MANAGING and "set_grad_enabled" not in path


def sets_grad_mode(node: Node) -> bool:
    manager = node.inputs[0].type if node.kind == kinds.WITH else None
    return isinstance(manager, ClassType) and manager.name.startswith(_GRAD_MODE_MODULE)


def reachable_nodes(graph: Graph) -> Iterator[Node]:
    """Its own, and those of the functions that it is known to call."""
    graphs = [graph]
    for each in graphs:
        for node in each.walk():
            yield node
            if (callee := compiled_callee(node)) and callee.graph not in graphs:
                graphs.append(callee.graph)


def assigned_attributes(graph: Graph) -> set[str] | None:
    """The names of the modules' attributes that a call may rebind, or None if any may be."""
    names = set()
    for node in reachable_nodes(graph):
        if node.kind == kinds.SET_ATTR:
            names.add(node.name)
        elif _runs_unknown_code(node):
            return None
    return names


def _runs_unknown_code(node: Node) -> bool:
    if node.kind == kinds.WITH:
        return not sets_grad_mode(node)
    if node.kind == kinds.CALL_METHOD:
        return not isinstance(node.inputs[0].type, ClassType)
    return Trait.OPAQUE in traits_of(node) and node.kind not in (*MARKERS, *GRADIENTS)


def ancestry(node: Node) -> list[Node]:
    """The nodes that it is within, outermost first, and then itself."""
    owner = node.block.owner if node.block else None
    return [*ancestry(owner), node] if owner else [node]
