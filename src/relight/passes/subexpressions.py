"""Lets a node reuse the outputs of an earlier one that computes the same."""

from __future__ import annotations

from collections.abc import Hashable

from relight.ir import kinds
from relight.ir.graph import Block, Graph, Node
from relight.passes.aliasing import Aliases
from relight.passes.effects import Effect, is_plain, own_effects
from relight.passes.rewriting import Replacement, Rewriter

# These give values that exist already, so sharing their outputs creates no alias.
_PICKING = (kinds.TUPLE_UNPACK, kinds.TUPLE_INDEX, kinds.CAST)


def merge_subexpressions(graph: Graph) -> bool:
    """A node that can raise is merged too: the earlier one would have raised first."""
    seen: dict[tuple[Block, Hashable], Node] = {}

    def merge(node: Node, rewriter: Rewriter) -> Replacement:
        if not _is_repeatable(node, rewriter.aliases):
            return None
        name = node.name if node.kind == kinds.GET_ATTR else None
        output_types = tuple(output.type for output in node.outputs)
        key = node.kind, node.schema, name, tuple(node.inputs), output_types
        assert node.block
        block: Block | None = node.block
        while block:
            if earlier := seen.get((block, key)):
                return earlier.outputs
            block = block.owner.block if block.owner else None
        seen[node.block, key] = node
        return None

    return Rewriter(merge, Aliases(graph)).run(graph)


def _is_repeatable(node: Node, aliases: Aliases) -> bool:
    if node.kind == kinds.GET_ATTR:
        return not aliases.is_assigned(node.name)
    if node.kind in _PICKING:
        return True
    if node.kind == kinds.LIST_CONSTRUCT:
        return aliases.is_private(node.output)
    if node.kind in kinds.ALL or not node.outputs:
        return False
    if own_effects(node) not in (Effect.NONE, Effect.RAISES):
        return False
    # Whether a tensor tracks gradients depends on the mode that it was made in.
    if Effect.SETS_MODE in aliases.effects and not all(is_plain(v.type) for v in node.outputs):
        return False
    is_steady = not any(map(aliases.is_written, node.inputs))
    return is_steady and all(map(aliases.is_private, node.outputs))
