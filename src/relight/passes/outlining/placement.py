"""Decides which nodes the host keeps, and divides the others into regions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence

from relight.ir import kinds
from relight.ir.graph import Block, Graph, Node, Value, kept_output
from relight.ir.pacing import give_way
from relight.ops.registry.traits import Trait
from relight.passes.effects import Effect, own_effects, traits_of
from relight.passes.outlining.expectations import Expectations
from relight.passes.outlining.preparation import NoOutlineError, ancestry
from relight.passes.outlining.variation import (
    Variation,
    Varies,
    holds_tensors,
    is_container,
    is_tensor_work,
)
from relight.types import structural as types
from relight.types.structural import ListType

# Whether host code can run a node itself, whatever its tensors are.
IsNative = Callable[[Node], bool]
# A node that the host keeps, or the nodes of one region.
Part = Node | list[Node]
# The values that some nodes have to be given.
Sources = Callable[[Sequence[Node]], list[Value]]

_NUMBERS = (types.BOOL, types.INT, types.FLOAT)
_INTS = (types.INT, ListType(types.INT))
_ELEMENT_ACCESSES = {
    *("aten::select", "aten::size", "aten::copy_", "aten::tensor"),
    *("py::tensor_getitem", "py::tensor_setitem", "py::assign"),
}
_OPERANDS = {types.TENSOR, types.NUMBER, types.FLOAT, types.STR, types.NONE}
_ON_EXCEPTIONS = ("py::new_exception", "py::catches")


class Placement:
    """`host` has the nodes that no region may hold, and the loops and branches around them.

    `apart` are nodes that a region was refused for: a loop or a branch goes to the host, and any
    other node gets a region to itself. `together` are runs of nodes that no region may end in.
    """

    def __init__(
        self,
        graph: Graph,
        expectations: Expectations,
        is_native: IsNative,
        apart: Collection[Node] = (),
        together: Sequence[Node] = (),
    ) -> None:
        self._graph, self._expectations, self._is_native = graph, expectations, is_native
        self._together = {each for node in together for each in (node, *node.within())}
        self._apart = set(apart) - self._together
        self.host: set[Node] = set()
        self.variation = Variation(graph, expectations, self.host)
        self._is_only_checked = functools.cache(self._find_if_only_checked)
        self._has_work = functools.cache(self._find_work)
        # From the last, so that a long chain of arithmetic is not followed by recursion.
        for node in reversed([*graph.walk()]):
            for output in node.outputs:
                self._is_only_checked(output)
        count = -1
        while count < len(self.host):
            count = len(self.host)
            self.variation.propagate()
            self._place(graph)
        for node in graph.walk():
            # A `py::keep` names its `py::try` by depth, so the two must stay in one graph.
            if node.kind == kinds.KEEP and kept_output(node).definer not in self._together:
                if node in self._together:
                    raise NoOutlineError(
                        "a handler needs what is assigned while gradients are taken"
                    )
                self.host.update(ancestry(node))

    def steering(self, node: Node) -> Varies:
        """What the course of a loop or a branch depends on. An assertion counts as constant."""
        if node.kind == kinds.LOOP:
            return self.variation.of(*node.inputs[:2], node.blocks[0].returns[0])
        is_choice = node.kind == kinds.IF and not self._is_assertion(node)
        return self.variation.of(*node.inputs) if is_choice else Varies.NEVER

    def _place(self, block: Block) -> bool:
        """Whether the host keeps any of its nodes."""
        for node in block.nodes:
            give_way()
            if node not in self._together:
                inner = [self._place(each) for each in self._expectations.blocks_of(node)]
                if any(inner) or node in self._apart or self._needs_host(node):
                    self.host.add(node)
        return not self.host.isdisjoint(block.nodes)

    def _needs_host(self, node: Node) -> bool:
        if node.blocks:
            is_while = node.kind == kinds.LOOP and not node.blocks[0].returns[0].is_constant
            is_while = is_while and self._has_work(node)
            return is_while or node.kind == kinds.TRY or bool(self.steering(node))
        if node.kind in kinds.CALLS:
            return False
        is_unsteady = not self.variation.unsteady.isdisjoint((*node.inputs, *node.outputs))
        if self.variation.reads_data(node):
            return self._is_native(node)
        if is_tensor_work(node):
            return (is_unsteady or self._takes_varying_floats(node)) and self._is_native(node)
        return is_unsteady or self._computes_with_numbers(node)

    def _takes_varying_floats(self, node: Node) -> bool:
        """Whether it takes a list of floats that vary, whose values a region would guard."""
        lists = (v for v in node.inputs if is_container(v.type) and types.FLOAT in v.type.walk())
        return bool(self.variation.of(*lists) & ~Varies.SIZE)

    def _computes_with_numbers(self, node: Node) -> bool:
        """Whether it computes with numbers that vary, in a way that would cost a region a guard."""
        varying = [each for each in node.inputs if _varies(self.variation, each)]
        if not varying or (node.outputs and all(map(self._is_only_checked, node.outputs))):
            return False
        if node.kind in kinds.ALL:
            is_index = node.kind == kinds.TUPLE_INDEX and node.inputs[1] in varying
            return is_index or node.kind in (kinds.SET_ATTR, kinds.GET_ATTR, kinds.DICT_CONSTRUCT)
        if is_container(node.inputs[0].type) and node.inputs[0] not in varying:
            return self.variation.of(*varying) is not Varies.SIZE
        if node.kind == "py::make_slice":
            return False
        if self.variation.of(*varying) is Varies.SIZE:
            return any(output.type is types.BOOL for output in node.outputs)
        takes_ints = all(each.type in (*_INTS, types.BOOL) for each in varying)
        return not (takes_ints and all(each.type in _INTS for each in node.outputs))

    def _is_assertion(self, node: Node) -> bool:
        """Whether all but one of its paths raise, or it only works out the condition of another."""
        if len(self._expectations.blocks_of(node)) < len(node.blocks):
            return True
        is_pure = all(own_effects(each) in (Effect.NONE, Effect.RAISES) for each in node.within())
        return is_pure and bool(node.outputs) and all(map(self._is_only_checked, node.outputs))

    def _find_if_only_checked(self, value: Value) -> bool:
        """Whether it serves only to decide if the program raises, and with what message."""
        if value.type not in (types.BOOL, types.FLOAT, types.INT):
            return False
        for user, position in value.uses:
            block = user if isinstance(user, Block) else getattr(user, "block", None)
            if block in self._expectations.raising:
                continue
            if isinstance(user, Block):
                owner = user.owner
                outputs = (
                    owner.outputs[position : position + 1]
                    if owner and owner.kind == kinds.IF
                    else []
                )
            else:
                assert isinstance(user, Node)
                if not self._expectations.raising.isdisjoint(user.blocks):
                    continue
                outputs = [] if user.kind == kinds.LOOP or is_tensor_work(user) else user.outputs
            if not (outputs and all(map(self._is_only_checked, outputs))):
                return False
        return True

    def _find_work(self, node: Node) -> bool:
        """Whether it is, or holds, something that a region does better than the host."""
        if node.kind in _ON_EXCEPTIONS or Trait.ONLY_RAISES in traits_of(node):
            return False
        if not node.blocks:
            # A region can fuse a copy, so the host makes one only if no region could take its list.
            copies = is_tensor_work(node) and any(is_container(each.type) for each in node.inputs)
            return node.kind in kinds.CALLS or copies or not self._is_native(node)
        blocks = (block for block in node.blocks if block not in self._expectations.raising)
        return node.kind == kinds.WITH or any(
            self._has_work(each) for b in blocks for each in b.nodes
        )

    def parts(self, nodes: Sequence[Node], sources: Sources) -> list[Part]:
        """In an order that means the same as that of `nodes`, which are of one block."""
        parts: list[Part] = []
        run = _Run(sources)
        for node in nodes:
            is_alone = (node in self._apart and not node.blocks) or self._is_on_elements(node)
            if node not in self.host and not is_alone:
                if self._is_for_host_if_free(node) and run.lets_pass(node):
                    parts.append(node)
                else:
                    run.add(node)
            elif not is_alone and run.lets_pass(node):
                parts.append(node)
            else:
                parts += [*self._closed(run.nodes), [node] if is_alone else node]
                run = _Run(sources)
        return parts + self._closed(run.nodes)

    def _is_for_host_if_free(self, node: Node) -> bool:
        is_plain = node.kind not in kinds.ALL and not is_tensor_work(node)
        varies = self.variation.of(*node.inputs) & ~Varies.SIZE
        return is_plain and bool(varies) and node not in self._together and self._is_native(node)

    def _closed(self, nodes: list[Node]) -> list[Part]:
        """What follows a region's last work goes to the host, which needs no guards for it."""
        working = [
            n for n, node in enumerate(nodes) if node in self._together or self._has_work(node)
        ]
        end = working[-1] + 1 if working else 0
        return [*([nodes[:end]] if end else []), *nodes[end:]]

    def _is_on_elements(self, node: Node) -> bool:
        """Whether it is a loop that may work on single elements, among other work.

        As a function of its own, it gets host code for the dtypes and ranks of its tensors.
        """
        if node.kind != kinds.LOOP or node in self._together or not self._has_work(node):
            return False
        inner = set(node.within())
        if any(each.kind in (kinds.KEEP, *kinds.CALLS) for each in inner):
            return False
        on_tensors = [each for each in inner if is_tensor_work(each)]
        if not any(each.kind in _ELEMENT_ACCESSES for each in on_tensors):
            return False
        outside = (each for each in self._graph.walk() if each not in inner and not each.blocks)
        return all(map(_may_be_on_elements, on_tensors)) and any(map(self._has_work, outside))


class _Run:
    """The nodes of a region so far."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self.nodes: list[Node] = []
        self._writes = False
        self._has_nodes: set[object] = set()

    def add(self, node: Node) -> None:
        self.nodes.append(node)
        self._has_nodes.add(node)
        self._writes |= any(Effect.WRITES in own_effects(each) for each in (node, *node.within()))

    def lets_pass(self, node: Node) -> bool:
        """Whether `node`, which follows these, may run before them."""
        if not self.nodes:
            return True
        if node.blocks or node.kind == kinds.KEEP or own_effects(node) is not Effect.NONE:
            return False
        if self._writes and not all(each.type in _NUMBERS for each in node.inputs):
            return False
        return not any(value.definer in self._has_nodes for value in self._sources([node]))


def _varies(variation: Variation, value: Value) -> bool:
    return bool(variation.of(value)) and not holds_tensors(value.type)


def _may_be_on_elements(node: Node) -> bool:
    assert node.schema
    taken = {part for formal in node.schema.arguments for part in types.alternatives(formal.type)}
    return node.kind in _ELEMENT_ACCESSES or taken <= _OPERANDS
