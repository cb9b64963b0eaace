"""Lowers functions, each after those that it calls, and collects what there is to warn of."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from relight.archive.writing.lowering import hazards, rules  # noqa: F401
from relight.archive.writing.lowering.fences import fence_loops
from relight.archive.writing.lowering.forms import Forms
from relight.archive.writing.lowering.walker import Walker
from relight.archive.writing.problems import UnsavableError, at, located
from relight.errors import Span
from relight.ir import kinds
from relight.ir.function import Function, static_callee
from relight.ir.graph import Block, Graph, Node
from relight.types.nominal import ClassType
from relight.types.schema import Argument, Schema
from relight.types.structural import Type

_PURE = (
    *(kinds.CONSTANT, kinds.UNINITIALIZED, kinds.CAST, kinds.GET_ATTR),
    *(kinds.TUPLE_CONSTRUCT, kinds.TUPLE_UNPACK, kinds.LIST_CONSTRUCT),
)


class Lowered(NamedTuple):
    schema: Schema
    graph: Graph
    # Those that have no line of their own, and so are the caller's.
    cautions: list[str]
    has_loop: bool


class Lowering:
    def __init__(self) -> None:
        self.forms = Forms()
        self.warnings: dict[str, None] = {}
        self.library: dict[object, Function] = {}
        self.constants = hazards.SharedConstants()
        # An `OrderedDict` becomes a dict, which shows only when it is printed or compared.
        self.ordered_dicts: dict[Type, Span | None] = {}
        self.shown_dicts: set[Type] = set()
        self._done: dict[Function, Lowered] = {}
        self._open: set[Function] = set()
        self._scanned: set[Function] = set()

    def lowered(self, function: Function) -> Lowered:
        if function in self._open:
            raise UnsavableError(f"recursion, as in `{function.display_name}`")
        if function not in self._done:
            self._note_tests(function)
            self._open.add(function)
            self._done[function] = self._lower(function)
            self._open.remove(function)
        return self._done[function]

    def all_warnings(self, root: ClassType) -> list[str]:
        """For when all that `root` leads to has been lowered."""
        late = [*self.constants.warnings(), *hazards.boundary_warnings(root, self.forms)]
        plain = "this `OrderedDict` prints and compares as a dict once it is saved"
        late += [
            at(span, plain) for each, span in self.ordered_dicts.items() if each in self.shown_dicts
        ]
        for method in root.methods.values():
            late += self._done[method].cautions if isinstance(method, Function) else []
        return list(dict.fromkeys([*self.warnings, *late]))

    def _lower(self, function: Function) -> Lowered:
        walker, schema = Walker(self), function.schema
        graph = walker.function(function)
        self._finish(graph)
        for parameter in graph.parameters:
            parameter.type = self.forms.type(parameter.type)
        self.warnings |= {at(span, message): None for span, message in walker.cautions if span}
        arguments, returns = (
            tuple(map(self._formal, x)) for x in (schema.arguments, schema.returns)
        )
        schema = dataclasses.replace(schema, arguments=arguments, returns=returns)
        cautions = [message for span, message in walker.cautions if not span]
        return Lowered(schema, graph, cautions, fence_loops(graph, self._calls_loop))

    def _note_tests(self, function: Function) -> None:
        """Looks ahead, since a class must have its flags before the first instance is made."""
        nodes = hazards.reached(function.graph.nodes, self._scanned)
        for read in filter(None, map(hazards.tested_read, nodes)):
            self.forms.note_test(read.inputs[0].type, read.name)

    def _calls_loop(self, node: Node) -> bool:
        is_call = node.kind in (kinds.CALL_FUNCTION, kinds.CALL_METHOD)
        callee = static_callee(node) if is_call else None
        return callee in self._done and self._done[callee].has_loop

    def _formal(self, formal: Argument) -> Argument:
        default = (
            self.forms.value(formal.default, formal.type) if formal.has_default else formal.default
        )
        return formal._replace(type=self.forms.type(formal.type), default=default)

    def _finish(self, block: Block) -> None:
        """Drops what the rules took apart, and gives all that is left its form."""
        kept = []
        for node in reversed(block.nodes):
            with located(node):
                if self._is_needed(node):
                    self._give_form(node)
                    kept.append(node)
                else:
                    node.discard()
        block.nodes = kept[::-1]

    def _is_needed(self, node: Node) -> bool:
        if node.kind not in _PURE:
            return True
        if node.kind == kinds.CAST and node.output.uses:
            (source,), form = node.inputs, self.forms.type
            if form(source.type) == form(node.output.type):
                source.name = source.name or node.output.name
                node.output.replace_uses_with(source)
        return any(output.uses for output in node.outputs)

    def _give_form(self, node: Node) -> None:
        if node.kind == kinds.CONSTANT:
            value, type_ = node.output.constant, node.output.type
            formed = Node.constant(self.forms.value(value, type_), self.forms.type(type_))
            node.attributes = formed.attributes
        for block in node.blocks:
            self._finish(block)
        for value in (*node.outputs, *(each for b in node.blocks for each in b.parameters)):
            value.type = self.forms.type(value.type)
