"""Removes what no effect and no result depends on. Raising is an effect."""

from __future__ import annotations

from relight.ir import kinds
from relight.ir.graph import Block, Graph, Node, Value, kept_output
from relight.passes.effects import Effect, own_effects

_PASSING_ON = (kinds.IF, kinds.WITH, kinds.LOOP, kinds.TRY)
_IDLE = (Effect.NONE, Effect.READS_MODE)


def remove_dead_code(graph: Graph) -> bool:
    """Marks and sweeps, so that a value which a loop only carries round is found too."""
    liveness = _Liveness(graph)
    return _sweep(graph, liveness.nodes, liveness.values)


class _Liveness:
    def __init__(self, graph: Graph) -> None:
        self.nodes: set[Node] = set()
        self.values: set[Value] = set()
        self._pending: list[Value] = list(graph.returns)
        self._keeps: dict[Value, list[Node]] = {}
        for node in graph.walk():
            if node.kind == kinds.KEEP:
                self._keeps.setdefault(kept_output(node), []).append(node)
            elif node.kind != kinds.TRY and own_effects(node) not in _IDLE:
                self._need(node)
        while self._pending:
            if (value := self._pending.pop()) not in self.values:
                self.values.add(value)
                self._follow(value)

    def _need(self, node: Node | None) -> None:
        """The node has to run, and so have those around it."""
        while node and node not in self.nodes:
            self.nodes.add(node)
            if node.kind == kinds.LOOP:
                self._pending += [*node.inputs[:2], node.blocks[0].returns[0]]
            else:
                self._pending += node.inputs
            if node.kind not in _PASSING_ON:
                self._pending += [value for block in node.blocks for value in block.returns]
            node = node.block.owner if node.block else None

    def _follow(self, value: Value) -> None:
        definer = value.definer
        node = definer if isinstance(definer, Node) else definer.owner
        self._need(node)
        if node is None or node.kind not in _PASSING_ON:
            return
        if node.kind == kinds.LOOP:
            (body,) = node.blocks
            among = node.outputs if node is definer else body.parameters[1:]
            if value in among:
                position = among.index(value)
                carried = body.parameters[position + 1], body.returns[position + 1]
                self._pending += [node.inputs[position + 2], *carried]
        elif node is definer:
            # A block's results are its node's last outputs.
            from_end = node.outputs.index(value) - len(node.outputs)
            self._pending += [
                b.returns[from_end] for b in node.blocks if -from_end <= len(b.returns)
            ]
            for keep in self._keeps.get(value, ()):
                self._need(keep)


def _sweep(block: Block, nodes: set[Node], values: set[Value]) -> bool:
    """Works backwards, so that readers go before what they read."""
    has_changed = False
    kept = []
    for node in reversed(block.nodes):
        if node not in nodes:
            node.discard()
            has_changed = True
            continue
        kept.append(node)
        has_changed |= _drop_unread_outputs(node, values)
        for inner in node.blocks:
            has_changed |= _sweep(inner, nodes, values)
    block.nodes = kept[::-1]
    return has_changed


def _drop_unread_outputs(node: Node, live: set[Value]) -> bool:
    if node.kind not in _PASSING_ON:
        return False
    first, count = node.blocks[0], len(node.outputs)
    is_loop = node.kind == kinds.LOOP
    # What a `py::try` keeps is found by its position, and stays.
    start = count - len(first.returns) + is_loop
    for position in reversed(range(start, count)):
        if (first.parameters[position + 1] if is_loop else node.outputs[position]) in live:
            continue
        for block in node.blocks:
            block.remove_input(position - start + is_loop)
        if is_loop:
            del first.parameters[position + 1]
            node.remove_input(position + 2)
        del node.outputs[position]
    return len(node.outputs) < count
