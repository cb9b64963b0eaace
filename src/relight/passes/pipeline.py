"""The passes, in the order that they run."""

from __future__ import annotations

from collections.abc import Callable, Collection

from relight.ir.graph import Graph
from relight.passes.constants import pool_constants, propagate_constants
from relight.passes.dead_code import remove_dead_code
from relight.passes.inlining import inline_calls
from relight.passes.peephole import peephole
from relight.passes.subexpressions import merge_subexpressions

# Each edits the graph in place, and says whether it changed anything.
PASSES: dict[str, Callable[[Graph], bool]] = {
    # First, since a call hides its effects from all the others.
    "inline": inline_calls,
    "peephole": peephole,
    "propagate_constants": propagate_constants,
    # Subexpressions match by their inputs, so equal constants have to be one value by then.
    "pool_constants": pool_constants,
    "subexpressions": merge_subexpressions,
    "dead_code": remove_dead_code,
}
# Any round leaves a correct graph, so stopping early only forgoes some gain.
_MOST_ROUNDS = 10


def optimize(graph: Graph, skipping: Collection[str] = ()) -> None:
    """Runs the passes, but for those named in `skipping`, until they find nothing more."""
    for _ in range(_MOST_ROUNDS):
        changes = [run(graph) for name, run in PASSES.items() if name not in skipping]
        if not any(changes):
            return
        # Inlining finishes in one go, and a second would get round its limit on growth.
        skipping = {*skipping, "inline"}
