"""Outlines one function, in the coarsest way that removes the reason for outlining it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

from relight.errors import Span
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Node
from relight.ops.registry.traits import Trait
from relight.passes.effects import traits_of
from relight.passes.outlining import preparation
from relight.passes.outlining.expectations import Expectations
from relight.passes.outlining.outline import Outline
from relight.passes.outlining.placement import IsNative, Placement
from relight.passes.outlining.preparation import NoOutlineError
from relight.passes.outlining.spans import nested_spans, tape_spans
from relight.passes.outlining.variation import Varies


class Outliner:
    """Raises `NoOutlineError` if the function cannot be split. It keeps no sample.

    `samples` are the arguments of one call, with the receiver first if it `is_method`.
    """

    def __init__(
        self,
        function: Function,
        samples: Sequence[Any],
        is_method: bool,
        is_native: IsNative,
        takes_gradients: bool = False,
    ) -> None:
        self._function, self._is_method, self._is_native = function, is_method, is_native
        self._graph = graph = preparation.prepared(function)
        self._together = tape_spans(graph) if takes_gradients else []
        if not self._together:
            preparation.drop_grad_modes(graph)
        # The mode has to hold for the work inside, and only a region can set it.
        self._together += filter(preparation.sets_grad_mode, graph.walk())
        self._together += nested_spans(graph)
        if any(Trait.SETS_MODE in traits_of(node) for node in graph.walk()):
            raise NoOutlineError("it sets the gradient mode or a default")
        self._expectations = Expectations(graph, samples)

    def _placed(self, apart: Collection[Node]) -> Placement:
        return Placement(self._graph, self._expectations, self._is_native, apart, self._together)

    @functools.cached_property
    def _placement(self) -> Placement:
        return self._placed(())

    @functools.cached_property
    def steered(self) -> dict[Span | None, Varies]:
        """The host's loops and branches by their place in the source, and what steers each."""
        placement = self._placement
        return {node.span: placement.steering(node) for node in placement.host if node.blocks}

    def outline(self, culprit: Span | None = None) -> Outline:
        """`culprit` is where a region of the whole function was refused."""
        nodes = [node for node in self._graph.walk() if node.kind != kinds.CONSTANT]
        culprits = [node for node in nodes if culprit and node.span == culprit]
        loops = [
            node for node in nodes if node.kind == kinds.LOOP and not node.inputs[0].is_constant
        ]
        outermost = [node for node in self._graph.nodes if node.blocks]
        for apart in ([], *filter(None, (culprits, loops, outermost))):
            placement = self._placed(apart) if apart else self._placement
            found = Outline(self._function, self._graph, placement, self._is_method)
            if (placement.host or len(found.regions) != 1) and found.is_smaller:
                return found
        raise NoOutlineError("no part of it is left for the host")
