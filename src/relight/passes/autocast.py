"""Turns autocast blocks into explicit casts, so that no engine, pass or writer has a mode to mind.

A frontend starts the block with a marker. Calls in the block are inlined, and then

    relight::autocast(%enabled, %dtype)
    %y = aten::mm(%a, %b)

becomes `aten::mm(cast(%a), cast(%b))`, with each cast under a branch on `%enabled`.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.compiling import COMPILING
from relight.ir.function import Function
from relight.ir.graph import Block, Graph, Node, Value
from relight.ops.registry.matching import operator_of
from relight.passes.autocast_policies import EAGER, CastBuilder, Policy
from relight.passes.inlining import Inliner, compiled_callee
from relight.passes.rewriting import Replacement, Rewriter
from relight.tensor.budget import spend
from relight.types.nominal import InterfaceType
from relight.types.structural import BOOL, INT

_IS_ENABLED, _DTYPE = "aten::is_autocast_cpu_enabled", "aten::get_autocast_dtype"
_IGNORED_FUNCTION = "py::call_python"


class _Mode(NamedTuple):
    enabled: Value
    dtype: Value
    # Set by the Python caller's own block, which then holds for Python callbacks too.
    is_callers: bool = False
    # Set around the making of a generator, as opposed to inside it.
    is_inherited: bool = False


def apply_autocast(graph: Graph, policy: Policy) -> None:
    for each in (graph, *graph.subgraphs()):
        if any(node.kind == kinds.AUTOCAST for node in each.walk()):
            _Caster(policy).run(each, None)


def under_autocast(function: Function, dtype: int) -> Function:
    """What `function` is to a caller that is inside `torch.autocast("cpu")`."""
    with COMPILING:
        if dtype not in function.autocast_versions:
            graph = _cast_throughout(function.graph.copy(), dtype)
            function.autocast_versions[dtype] = function.derived(function.schema, graph)
        return function.autocast_versions[dtype]


def _cast_throughout(graph: Graph, dtype: int) -> Graph:
    constants = [Node.constant(True, BOOL), Node.constant(dtype, INT)]
    for node in constants:
        node.block = graph
    graph.nodes[:0] = constants
    _Caster(EAGER).run(graph, _Mode(constants[0].output, constants[1].output, is_callers=True))
    return graph


class _Caster:
    """A node that an inner block has dealt with carries the policy's name as an attribute."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._modes: dict[Block, _Mode] = {}
        self._affected: dict[Graph, bool] = {}

    def run(self, graph: Graph, mode: _Mode | None) -> None:
        if mode:
            self._modes[graph] = mode
        Rewriter(functools.partial(self._rewrite, Inliner(graph))).run(graph)

    def _mode_in(self, block: Block | None) -> _Mode | None:
        while block and block not in self._modes:
            block = block.owner.block if block.owner else None
        return self._modes[block] if block else None

    def _rewrite(self, inliner: Inliner, node: Node, rewriter: Rewriter) -> Replacement:
        spend()
        if node.kind == kinds.AUTOCAST:
            assert node.block
            self._modes[node.block] = _Mode(*node.inputs[:2])  # type: ignore[arg-type]
            return []
        if not (mode := self._mode_in(node.block)):
            return None
        builder = CastBuilder(node, mode.enabled, mode.dtype)
        if node.kind == kinds.YIELD and not mode.is_inherited:
            CastBuilder(node, builder.value(True), mode.dtype).refuse(
                "`yield` inside an autocast block"
            )
        if not self._is_affected(node):
            return None
        if node.kind == _IS_ENABLED:
            return [mode.enabled]
        is_on = not mode.enabled.is_constant or mode.enabled.constant
        # A block that is off is inlined too, where a caller's block could later reach into it.
        if node.kind in kinds.CALLS and (is_on or self._policy.is_ambient):
            if (results := inliner.inline(node, rewriter)) is not None:
                return results
            builder.refuse("a recursive call, or one through an interface, under autocast")
        node.attributes.set(self._policy.name, Kind.INT, 1)
        if node.kind == _DTYPE:
            is_cpu = builder.op("eq", BOOL, node.inputs[0], "cpu")
            return [
                builder.choose(is_cpu, lambda: mode.dtype, builder.append(node.copy({})).output)
            ]
        if not is_on or node.kind in kinds.CALLS:
            return None
        if node.kind == _IGNORED_FUNCTION:
            if not mode.is_callers:
                builder.refuse("calling an ignored function inside an autocast block")
        elif node.kind in (kinds.FORK, kinds.GENERATOR):
            self._hand_on(node, mode)
        elif result := self._policy.rules[node.kind](builder):
            return [result]
        return None

    def _hand_on(self, node: Node, mode: _Mode) -> None:
        """A task or a generator takes the mode as two more arguments."""
        graph: Graph = node.attributes.get("Subgraph", Kind.GRAPH)
        node.add_input(mode.enabled)
        node.add_input(mode.dtype)
        enabled, dtype = graph.add_parameter(BOOL, "autocasts"), graph.add_parameter(INT, "dtype")
        self.run(graph, _Mode(enabled, dtype, mode.is_callers, is_inherited=True))

    def _is_affected(self, node: Node) -> bool:
        if self._policy.name in node.attributes:
            return False
        if node.kind in self._policy.rules:
            # Neither in-place nor `out=` forms are cast.
            formals = operator_of(node).schema.arguments
            return not any(formal.is_written for formal in formals)
        if node.kind in kinds.CALLS:
            callee = compiled_callee(node)
            return self._reaches_any(callee.graph) if callee else _is_dynamic(node)
        if self._policy.is_ambient and node.kind in (kinds.FORK, kinds.GENERATOR):
            return self._reaches_any(node.attributes.get("Subgraph", Kind.GRAPH))
        ambient = (_DTYPE, _IGNORED_FUNCTION) if self._policy.is_ambient else ()
        return node.kind in (_IS_ENABLED, *ambient)

    def _reaches_any(self, graph: Graph) -> bool:
        if graph not in self._affected:
            self._affected[graph] = False  # For a recursive call.
            self._affected[graph] = any(map(self._is_affected, graph.walk()))
        return self._affected[graph]


def _is_dynamic(call: Node) -> bool:
    return call.kind == kinds.CALL_METHOD and isinstance(call.inputs[0].type, InterfaceType)
