"""Finds the runs of nodes that must stay in one region: those of a gradient or a nested tensor."""

from __future__ import annotations

from collections.abc import Sequence

from relight.ir import kinds
from relight.ir.graph import Block, Graph, Node, Value
from relight.passes.effects import Effect, own_effects, written_inputs
from relight.passes.outlining.preparation import (
    GRADIENTS,
    MARKERS,
    NoOutlineError,
    ancestry,
    reachable_nodes,
    sets_grad_mode,
)
from relight.types.structural import TENSOR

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
_NESTING = ("aten::_nested_tensor_from_mask", "aten::to_padded_tensor")
_LISTINGS = (kinds.LIST_CONSTRUCT, kinds.TUPLE_CONSTRUCT)
_ACCUMULATING = {
    "aten::backward",
    "prim::grad",
    "py::set_grad",
    "relight::variable",
    "relight::gradient",
}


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
        if node.kind in MARKERS:
            maker = node.inputs[0].definer
            if not isinstance(maker, Node) or not _starts_afresh(maker, node):
                raise NoOutlineError("it takes gradients by a tensor that it has not detached")
            needed.append(leaves.setdefault(maker.output, [maker]))
            needed[-1].append(node)
            leaves[node.output] = needed[-1]
        elif node.kind in GRADIENTS:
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
