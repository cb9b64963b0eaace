"""Makes the graph that is outlined: inlined, and with each gradient's work in one function."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Block, Graph, Node, Value
from relight.ops.registry.traits import Trait
from relight.passes.effects import Effect, own_effects, traits_of, written_inputs
from relight.passes.inlining import compiled_callee, inline_calls
from relight.passes.outlining.carried_leaves import detach_carried_leaves
from relight.passes.rewriting import Replacement, Rewriter
from relight.types.nominal import ClassType
from relight.types.structural import BOOL, DEVICE, NONE, TENSOR
from relight.values.objects import CPU, Device

_GRAD_MODE_MODULE = "__torch__.torch.autograd.grad_mode."
_GRAD_MODE = ("aten::is_grad_enabled", "aten::set_grad_enabled")
_MANAGING = ("GradientMode.__enter__", "GradientMode.__exit__")
_MARKERS, _GRADIENTS = ("aten::requires_grad_",), ("aten::grad",)
# These give a tensor that goes by no other name.
_FRESH = {
    f"aten::{name}"
    for name in (
        *("clone", "add", "sub", "mul", "div", "cat", "stack"),
        *(
            kind + like
            for kind in ("zeros", "ones", "full", "rand", "randn")
            for like in ("", "_like")
        ),
    )
}
_SUSPENDING = (kinds.FORK, kinds.GENERATOR, kinds.YIELD)
_NESTING = ("aten::_nested_tensor_from_mask", "aten::to_padded_tensor")
_LISTINGS = (kinds.LIST_CONSTRUCT, kinds.TUPLE_CONSTRUCT)
FROM_LISTS = ("aten::tensor", "aten::as_tensor", "py::tensor")
_ACCUMULATING = {
    "aten::backward",
    "prim::grad",
    "py::set_grad",
    "relight::variable",
    "relight::gradient",
}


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
    return Trait.OPAQUE in traits_of(node) and node.kind not in (*_MARKERS, *_GRADIENTS)


def ancestry(node: Node) -> list[Node]:
    """The nodes that it is within, outermost first, and then itself."""
    owner = node.block.owner if node.block else None
    return [*ancestry(owner), node] if owner else [node]


def tape_spans(graph: Graph) -> list[Node]:
    """Runs of nodes, each in one block, and each with all the work on one gradient.

    A tape ends with its region. So a run must start its gradient afresh, from tensors that it
    makes itself, and the graph must keep no tensor in an attribute.
    """
    # For each tensor that is marked, the nodes that make it so.
    leaves: dict[Value, list[Node]] = {}
    needed: list[list[Node]] = []
    keeps_tensors = False
    for node in reachable_nodes(graph):
        keeps_tensors |= node.kind == kinds.SET_ATTR and TENSOR in node.inputs[1].type.walk()
        if node.kind in _ACCUMULATING:
            raise NoOutlineError("it leaves gradients on tensors")
        if node.kind in _MARKERS:
            maker = node.inputs[0].definer
            if not isinstance(maker, Node) or not _starts_afresh(maker, node):
                raise NoOutlineError("it takes gradients by a tensor that it has not detached")
            needed.append(leaves.setdefault(maker.output, [maker]))
            needed[-1].append(node)
            leaves[node.output] = needed[-1]
        elif node.kind in _GRADIENTS:
            listing = node.inputs[1].definer
            if isinstance(listing, Node) and listing.kind == "py::list":
                listing = listing.inputs[0].definer
            is_listed = isinstance(listing, Node) and listing.kind in _LISTINGS
            if not (is_listed and all(each in leaves for each in listing.inputs)):
                raise NoOutlineError("it takes gradients by a tensor that comes from elsewhere")
            needed.append([node, *(each for leaf in listing.inputs for each in leaves[leaf])])
        elif leaves and _is_tracked_write(node):
            # Writing a leaf raises, but only where its mark can be seen.
            written = (_base(node.inputs[position]) for position in written_inputs(node))
            needed += [[node, *leaves[each]] for each in written if each in leaves]
    if any(keeps_tensors or ancestry(n)[0].block is not graph for nodes in needed for n in nodes):
        raise NoOutlineError("it takes gradients in a way that only one plan can follow")
    return [node for nodes in needed for node in _span(nodes)]


def _is_tracked_write(node: Node) -> bool:
    effects = Effect.NONE if node.kind in kinds.ALL else own_effects(node)
    is_write = Effect.WRITES in effects and Effect.CALLS not in effects
    return is_write and not any(map(sets_grad_mode, ancestry(node)))


def _base(value: Value) -> Value:
    """The tensor that it is a tracked view of, or else itself."""
    while isinstance(node := value.definer, Node) and node.schema and node.kind != "aten::detach":
        if not (node.inputs and node.schema.arguments and node.schema.arguments[0].alias):
            break
        value = node.inputs[0]
    return value


def nested_spans(graph: Graph) -> list[Node]:
    """The runs of nodes that work on nested tensors. The host has no value for one."""
    ends = [node for node in reachable_nodes(graph) if node.kind in _NESTING]
    pairs = [ends[start : start + 2] for start in range(0, len(ends), 2)]
    is_paired = all(tuple(node.kind for node in pair) == _NESTING for pair in pairs)
    if not is_paired or any(ancestry(node)[0].block is not graph for node in ends):
        raise NoOutlineError("it keeps a nested tensor")
    return [node for pair in pairs for node in _span(pair)]


def _starts_afresh(maker: Node, marker: Node) -> bool:
    """Whether no work on the tensor is tracked before `marker`, whatever it is made from."""
    if maker.kind not in _FRESH or not maker.block or maker.block is not marker.block:
        return maker.kind == "aten::detach"
    nodes = maker.block.nodes
    between = nodes[nodes.index(maker) + 1 : nodes.index(marker)]
    return all(each.kind == kinds.CONSTANT for each in between)


def _span(nodes: Sequence[Node]) -> Sequence[Node]:
    """The shortest run of nodes in one block that holds all of these."""
    paths, depth = [ancestry(node) for node in nodes], 0
    # A `with` that sets the mode stays around the work that it applies to.
    while len({path[depth + 1].block if depth + 1 < len(path) else None for path in paths}) == 1:
        if depth + 1 == len(paths[0]) or paths[0][depth].kind == kinds.WITH:
            break
        depth += 1
    block: Block | None = paths[0][depth].block
    assert block
    positions = [block.nodes.index(path[depth]) for path in paths]
    return block.nodes[min(positions) : max(positions) + 1]
