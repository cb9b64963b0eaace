"""Computes ahead of time what depends on constants alone, and keeps one of each constant."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from relight.errors import raise_if_from_handler
from relight.ir import kinds
from relight.ir.graph import UNBOUNDED, Graph, Node, Value
from relight.ops.registry.growth import growth_of
from relight.ops.registry.matching import operator_of
from relight.passes.aliasing import Aliases, asks_identity, is_read_only
from relight.passes.effects import Effect, is_data, is_plain, own_effects
from relight.passes.rewriting import Replacement, Rewriter, is_rebuilt
from relight.tensor.budget import spend
from relight.tensor.composite import Composite
from relight.tensor.core import Tensor
from relight.tensor.dtypes import watching_default
from relight.types.structural import BOOL, FLOAT, INT, NUMBER, ListType, Type
from relight.values.conformance import conforms
from relight.values.traversal import reachable

# A number past this may be a size, and the node may be in a branch that never runs.
_LARGEST_SIZE = 1 << 20
# How many more elements a folded result may hold than its arguments did.
_MOST_GROWTH = 4096
_UNKNOWN: Any = object()


def propagate_constants(graph: Graph) -> bool:
    """Folds operators, branches on a constant, and loops that never start."""
    return Rewriter(_fold, Aliases(graph)).run(graph)


def _fold(node: Node, rewriter: Rewriter) -> Replacement:
    if node.kind == kinds.IF and node.inputs[0].is_constant:
        return rewriter.splice(node.blocks[0 if node.inputs[0].constant else 1])
    if node.kind == kinds.LOOP:
        trips, starts, *carried = node.inputs
        has_no_trips = trips.is_constant and trips.constant <= 0
        return carried if has_no_trips or (starts.is_constant and not starts.constant) else None
    return None if node.kind in kinds.ALL else _fold_operator(node, rewriter)


def _fold_operator(node: Node, rewriter: Rewriter) -> Replacement:
    aliases = rewriter.aliases
    args = [_contents(value, aliases) for value in node.inputs]
    if any(arg is _UNKNOWN for arg in args) or not node.outputs:
        return None
    if own_effects(node) not in (Effect.NONE, Effect.RAISES) or _may_be_large(node, args):
        return None
    if asks_identity(node) and not all(value.is_constant for value in node.inputs):
        return None
    if not all(
        aliases.is_private(out) or _is_new_flat_list(out, node, aliases) for out in node.outputs
    ):
        return None
    spend(0)
    try:
        if growth := growth_of(node):
            spend(growth(*args))
        with np.errstate(all="ignore"), watching_default() as default_dtypes:
            result = operator_of(node).function(*args)
    except Exception as error:
        raise_if_from_handler(error)
        # The node stays, to raise its error if it is ever reached.
        return None
    if default_dtypes:
        # A later call may have another default dtype.
        return None
    results = [result] if len(node.outputs) == 1 else result
    if any(isinstance(each, Composite) for each in results):
        # Not every sparse layout can be saved.
        return None
    if _elements(results) > _elements(args) + _MOST_GROWTH:
        return None
    for contents, output in zip(results, node.outputs):
        is_shareable = aliases.is_private(output) or is_rebuilt(contents, output.type)
        if not (is_shareable and is_data(output.type) and conforms(contents, output.type)):
            return None
    return [rewriter.constant(each, out.type) for each, out in zip(results, node.outputs)]


def _contents(value: Value, aliases: Aliases) -> Any:
    if is_read_only(value):
        return value.constant
    maker = value.definer
    if isinstance(maker, Node) and maker.kind == kinds.LIST_CONSTRUCT:
        items = [_contents(item, aliases) for item in maker.inputs]
        if all(item is not _UNKNOWN for item in items) and not aliases.is_written(value):
            return items
    return _UNKNOWN


def _is_new_flat_list(output: Value, node: Node, aliases: Aliases) -> bool:
    """Such a list can be built again on each call, and may then be written or returned."""
    is_flat = isinstance(output.type, ListType) and is_plain(output.type.element)
    return is_flat and not any(aliases.may_alias(output, value) for value in node.inputs)


def _may_be_large(node: Node, args: list[Any]) -> bool:
    if all(output.type in (BOOL, INT, FLOAT, NUMBER) for output in node.outputs):
        return False
    numbers = [item for arg in args for item in (arg if isinstance(arg, list) else [arg])]
    sizes = [abs(n) for n in numbers if type(n) in (int, float) and n != UNBOUNDED]
    return math.prod(min(size, _LARGEST_SIZE) for size in sizes if size > 1) >= _LARGEST_SIZE


def _elements(values: Any) -> int:
    def count(part: Any) -> int:
        if isinstance(part, Tensor):
            return part.numel
        return len(part) if isinstance(part, (str, list, dict)) else 0

    return sum(map(count, reachable(values)))


def pool_constants(graph: Graph) -> bool:
    """Moves the plain constants to the top of the graph, and merges those that are the same.

    Tensors and containers stay put, or a plan would take in those of branches that it skips.
    """
    pool: dict[tuple[Type, str | int], Node] = {}
    has_merged = False
    for block in [graph, *(block for node in graph.walk() for block in node.blocks)]:
        nodes, block.nodes = block.nodes, []
        for node in nodes:
            if node.kind != kinds.CONSTANT or not is_plain(node.output.type):
                block.nodes.append(node)
            elif (first := pool.setdefault(_identity(node.output), node)) is node:
                node.block = graph
            else:
                node.output.replace_uses_with(first.output)
                node.discard()
                has_merged = True
    graph.nodes[:0] = pool.values()
    return has_merged


def _identity(value: Value) -> tuple[Type, str | int]:
    """Goes by spelling, since `==` cannot tell 0.0 from -0.0, or 1 from True."""
    contents = value.constant
    is_told_apart = isinstance(contents, tuple) or contents != contents
    return value.type, id(contents) if is_told_apart else repr(contents)
