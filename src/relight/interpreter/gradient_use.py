"""Finds what a function and its callees may ask about gradients, before it is run.

Weights require grad, but to follow them through a call costs time, and to differentiate by them
costs memory. So a call does each only if its code may need it.
"""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from relight.errors import ArchiveError, CompileError
from relight.ir import kinds
from relight.ir.function import Function, static_callee
from relight.ir.graph import Graph, Node, Value, kept_output
from relight.types.nominal import ClassType
from relight.types.structural import TENSOR, without_none
from relight.values.objects import Object
from relight.values.traversal import reachable

_QUERIES = {"prim::requires_grad", "aten::is_leaf", "aten::retain_grad", "aten::retains_grad"}
_MARKERS = {"aten::requires_grad_", "relight::variable", "aten::tensor"}
_BY_INPUTS = {"aten::grad", "relight::gradient", "relight::jacobian", "relight::vjp"}
_ASKING = {
    *_QUERIES,
    *_BY_INPUTS,
    "aten::requires_grad_",
    "aten::backward",
    "prim::grad",
    "py::set_grad",
}
# A layer with one of these asks whether its input or any of its weights requires grad.
_FUSED = {
    "aten::_native_multi_head_attention",
    "aten::_transformer_encoder_layer_fwd",
    "aten::_nested_tensor_from_mask",
}
# Saved code that asks has one of these words. One search for each is faster than an alternation.
_WORDS = rb"requires_grad", rb"\.grad\b", rb"\.backward\b", rb"is_leaf", rb"retains?_grad"


class GradientUse(NamedTuple):
    # It may ask whether a computed tensor requires grad.
    has_queries: bool
    # A fused layer asks that, to which any weight of its own that requires grad is the answer.
    has_layer_queries: bool
    # It may differentiate by a weight, or by a tensor that requires grad only because of one.
    by_weights: bool
    forks: bool
    constants: list[Any]


def gradient_use(function: Function, receiver: Object | None) -> GradientUse | None:
    """None if it never asks about gradients, nor leaves state that another method asks about."""
    if receiver and not _may_ask(receiver.type):
        return None
    own = _Code([function], receiver)
    others = _Code((), receiver)
    if receiver and (own.written or "aten::backward" in own.kinds):
        methods = receiver.type.methods.values()
        others = _Code([m for m in methods if isinstance(m, Function)], receiver)
    is_read_later = not own.written.isdisjoint(others.attributes()) and (
        others.has_queries or _Flow(others).is_by_weights()
    )
    if not (own.asks or is_read_later):
        return None
    by_weights = _Flow(own).is_by_weights() or (
        "aten::backward" in own.kinds and _Flow(others).is_by_weights({"prim::grad"})
    )
    return GradientUse(
        # With no tensor of its own to start from, `backward` asks whether its output requires grad.
        own.has_queries or is_read_later or ("aten::backward" in own.kinds and not own.marks),
        "prim::requires_grad" in own.kinds,
        by_weights,
        kinds.FORK in own.kinds and own.marks,
        [node.output.constant for graph in own.graphs for node in graph.mutable_constants()],
    )


def touches_gradients(function: Function) -> bool:
    """Whether it may ask about them, or set their mode."""
    code = _Code([function], None)
    return code.asks or "aten::set_grad_enabled" in code.kinds


def _may_ask(class_: ClassType) -> bool:
    """Spares most archives the compiling of methods that no call may reach."""
    files: dict[str, bytes] | None = getattr(class_.declared_in, "files", None)
    if files is None:
        return True
    texts = [text for name, text in files.items() if name.endswith(".py")]
    return any(re.search(word, text) for word in _WORDS for text in texts)


def _attribute(access: Node) -> Hashable:
    return access.inputs[0].type, access.name


def _is_written(node: Node, position: int) -> bool:
    formals = node.schema.arguments[position : position + 1] if node.schema else ()
    return any(formal.is_written for formal in formals)


def _is_marker(node: Node) -> bool:
    """Whether it may make its first input, or else its result, require grad."""
    return node.kind == "relight::variable" or node.may_set_requires_grad


class _Code:
    """The graphs that some functions may run."""

    def __init__(self, roots: Iterable[Function], receiver: Object | None) -> None:
        self._receiver = receiver
        self.roots = [*_graphs_of(roots)]
        self.graphs = list(self.roots)
        self.callees: dict[Node, list[Graph]] = {}
        self.nodes: list[Node] = []
        seen = set(self.graphs)
        of_layers: set[Graph] = set()
        querying: set[Graph] = set()
        for graph in self.graphs:
            nodes = list(graph.walk())
            self.nodes += nodes
            for node in nodes:
                if callees := self._callees(node):
                    self.callees[node] = callees
                    self.graphs += [each for each in callees if each not in seen]
                    seen.update(callees)
                if node.kind in _QUERIES:
                    querying.add(graph)
            if any(node.kind in _FUSED for node in nodes):
                helpers = (self.callees.get(n, ()) for n in nodes if n.kind == kinds.CALL_FUNCTION)
                of_layers.update([graph], *helpers)
        self.kinds = {node.kind for node in self.nodes}
        self.has_queries = not querying <= of_layers
        self.marks = any(_is_marker(node) for node in self.nodes if node.kind in _MARKERS)
        self.asks = self.marks or not _ASKING.isdisjoint(self.kinds)
        self.written = {_attribute(node) for node in self.nodes if _writes_tensors(node)}

    def attributes(self) -> set[Hashable]:
        return {_attribute(node) for node in self.nodes if node.kind == kinds.GET_ATTR}

    def _callees(self, node: Node) -> list[Graph]:
        if node.kind in (kinds.FORK, kinds.GENERATOR):
            return list(node.attributes.graphs())
        if node.kind == kinds.WITH and isinstance(manager := node.inputs[0].type, ClassType):
            return [*_graphs_of(map(manager.methods.get, ("__enter__", "__exit__")))]
        if node.kind not in kinds.CALLS:
            return []
        if callee := static_callee(node):
            return [*_graphs_of([callee])]
        classes = {part.type for part in reachable(self._receiver) if isinstance(part, Object)}
        return [*_graphs_of(class_.methods.get(node.name) for class_ in classes)]


def _graphs_of(functions: Iterable[object]) -> Iterator[Graph]:
    for function in functions:
        # One that does not compile raises when it is called.
        with contextlib.suppress(CompileError, ArchiveError):
            if isinstance(function, Function):
                yield function.graph


def _writes_tensors(node: Node) -> bool:
    """Whether it assigns an attribute that holds tensors, or reads one to write it in place."""
    if node.kind == kinds.SET_ATTR:
        return TENSOR in node.inputs[1].type.walk()
    return node.kind == kinds.GET_ATTR and any(
        isinstance(user, Node) and _is_written(user, position)
        for user, position in node.output.uses
    )


class _Flow:
    """Where each tensor may have come from: an argument, an attribute or an operator.

    It follows a tensor itself through variables, calls and containers, and not what is computed
    from it. A container stands for all that it ever holds.
    """

    def __init__(self, code: _Code) -> None:
        self._code = code
        self._sources: dict[Hashable, list[Hashable]] = defaultdict(list)
        self._origins: set[Hashable] = {v for graph in code.roots for v in graph.parameters}
        self._parameters: set[Hashable] = set()

    def is_by_weights(self, readers: Iterable[str] = ()) -> bool:
        """Whether a gradient may be by a tensor that the code did not first make require grad."""
        nodes, readers = self._code.nodes, set(readers)
        if "aten::backward" in self._code.kinds:
            readers |= {"prim::grad", "aten::retain_grad"}
        inputs = [node.inputs[1] for node in nodes if node.kind in _BY_INPUTS]
        inputs += [node.inputs[0] for node in nodes if node.kind in readers]
        if not inputs:
            return False
        for node in nodes:
            self._follow(node)
        markers = [node for node in nodes if _is_marker(node) and not self._comes_late(node)]
        marked = self._origins_of(node.output for node in markers) - self._parameters
        return not self._origins_of(inputs) <= marked

    def _comes_late(self, marker: Node) -> bool:
        """Whether the tensor is computed, and others are computed from it before it is marked."""
        if marker.kind != "aten::requires_grad_" or not marker.block:
            return False
        tensor, nodes = marker.inputs[0], marker.block.nodes
        maker = tensor.definer
        if not isinstance(maker, Node) or not (
            tensor in self._origins or maker in self._code.callees
        ):
            return False
        earlier = set(nodes[: nodes.index(marker)])
        return any(
            user in earlier and any(output.type is TENSOR for output in user.outputs)
            for user, _ in tensor.uses
            if isinstance(user, Node)
        )

    def _origins_of(self, values: Iterable[Hashable]) -> set[Hashable]:
        pending = list(values)
        seen = set(pending)
        while pending:
            unseen = set(self._sources.get(pending.pop(), ())) - seen
            seen |= unseen
            pending += unseen
        return seen & self._origins

    def _link(self, target: Hashable, source: Hashable, value: Value) -> None:
        """`value` is one of the two. What is put in a container shows under all of its names."""
        if TENSOR in value.type.walk():
            self._sources[target].append(source)
            if without_none(value.type) is not TENSOR:
                self._sources[source].append(target)

    def _assign(self, targets: Iterable[Value], sources: Iterable[Value]) -> None:
        for target, source in zip(targets, sources):
            self._link(target, source, source)

    def _follow(self, node: Node) -> None:
        if node.kind == kinds.GET_ATTR:
            self._origins.add(attribute := _attribute(node))
            self._link(node.output, attribute, node.output)
            if node.name in getattr(node.inputs[0].type, "parameters", ()):
                self._parameters.add(attribute)
        elif node.kind == kinds.SET_ATTR:
            self._link(_attribute(node), node.inputs[1], node.inputs[1])
        elif node.kind == kinds.LOOP:
            (body,) = node.blocks
            for sources in (node.inputs[2:], body.returns[1:]):
                self._assign(body.parameters[1:], sources)
                self._assign(node.outputs, sources)
        elif node.blocks:
            for block in node.blocks:
                self._assign(reversed(node.outputs), reversed(block.returns))
        elif node.kind == kinds.KEEP:
            self._assign([kept_output(node)], node.inputs)
        elif callees := self._code.callees.get(node):
            for graph in callees:
                self._assign(graph.parameters, node.inputs)
                self._assign(node.outputs, graph.returns)
            if node.kind == kinds.GENERATOR:
                yields = (each for each in callees[0].walk() if each.kind == kinds.YIELD)
                self._sources[node.output] += [each.inputs[0] for each in yields]
        elif _only_moves(node):
            for value in node.inputs:
                self._link(node, value, value)
            for value in node.outputs:
                self._link(value, node, value)
        elif _is_written(node, 0):
            self._assign(node.outputs, node.inputs[:1])
        else:
            self._origins.update(node.outputs)


def _only_moves(node: Node) -> bool:
    """Whether it hands tensors on as they are, as the operators on containers do."""
    if not node.schema:
        return node.kind in kinds.ALL and node.kind != kinds.CONSTANT
    formals = (*node.schema.arguments, *node.schema.returns)
    return not any(TENSOR in formal.type.walk() for formal in formals)
