"""Lowers functions, each after those that it calls."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from relight.archive.writing.lowering import rules  # noqa: F401
from relight.archive.writing.lowering.boundary import free_name, saved_methods
from relight.archive.writing.lowering.emitter import Lifted
from relight.archive.writing.lowering.fences import fence_loops
from relight.archive.writing.lowering.forms import Forms
from relight.archive.writing.lowering.hidden_writes import HiddenWrites
from relight.archive.writing.lowering.protected import Guard
from relight.archive.writing.lowering.snapshots import lazy_parts
from relight.archive.writing.lowering.survey import Survey, callee_of
from relight.archive.writing.lowering.walker import Walker
from relight.archive.writing.problems import UnsavableError, located
from relight.errors import an
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Block, Graph, Node, Value
from relight.types.nominal import ClassType
from relight.types.schema import Argument, Schema
from relight.types.structural import Type
from relight.values.capsules import CustomClass
from relight.values.traversal import reachable

_PURE = (
    *(kinds.CONSTANT, kinds.UNINITIALIZED, kinds.CAST, kinds.GET_ATTR),
    *(kinds.TUPLE_CONSTRUCT, kinds.TUPLE_UNPACK, kinds.LIST_CONSTRUCT),
)


class Lowered(NamedTuple):
    schema: Schema
    graph: Graph
    # The lifted constants that it takes before its own arguments.
    lifted: list[Lifted]
    # The types of the containers of which it may return a snapshot.
    snapshots: set[Type]
    has_loop: bool


class Lowering:
    def __init__(self, survey: Survey) -> None:
        self.survey = survey
        self.forms = Forms(survey.tested)
        self.library: dict[object, Function] = {}
        self.warnings: list[str] = []
        self.hidden_writes = HiddenWrites()
        self._added: dict[ClassType, dict[Lifted, str]] = {}
        self._done: dict[Function, Lowered] = {}
        self._open: set[Function] = set()

    def lowered(self, function: Function) -> Lowered:
        if function in self._open:
            raise UnsavableError(f"recursion, as in `{function.display_name}`")
        if function not in self._done:
            self._open.add(function)
            self._done[function] = self._lower(function)
            self._open.remove(function)
        return self._done[function]

    def added_attributes(self, class_: ClassType) -> dict[str, Lifted]:
        """Those that hold the lifted constants which its methods need."""
        if not isinstance(class_, CustomClass):
            for method in saved_methods(class_).values():
                self.lowered(method)
        return {name: each for each, name in self._added.get(class_, {}).items()}

    def _lower(self, function: Function) -> Lowered:
        walker, schema = Walker(self, function), function.schema
        graph, lifted = walker.lowered(), walker.lifted_parameters
        if lifted and (owner := _owner_of(function)):
            self._read_from_self(graph, owner, lifted)
            lifted = {}
        graph.parameters[:0] = lifted.values()
        formals = (*(Argument(each.name, each.type) for each in lifted), *schema.arguments)
        self._finish(graph)
        for parameter in graph.parameters:
            parameter.type = self.forms.type(parameter.type)
        arguments, returns = (tuple(map(self._formal, x)) for x in (formals, schema.returns))
        _require_one_zero(arguments)
        schema = dataclasses.replace(schema, arguments=arguments, returns=returns)
        snapshots = walker.snapshots if lazy_parts(function.schema.result) else set()
        return Lowered(schema, graph, list(lifted), snapshots, fence_loops(graph, self._calls_loop))

    def _read_from_self(self, graph: Graph, owner: ClassType, lifted: dict[Lifted, Value]) -> None:
        restores_itself = {"__getstate__", "__setstate__"} <= owner.methods.keys()
        if restores_itself or not (owner.is_module or isinstance(owner, Guard)):
            raise UnsavableError(
                f"a constant of {an(owner.short_name)} that must be saved as an attribute"
            )
        names = self._added.setdefault(owner, {})
        for each, parameter in lifted.items():
            read = Node(kinds.GET_ATTR, graph.parameters[:1], [each.type])
            name = names.setdefault(each, free_name(owner, f"{each.name}_{len(names)}"))
            read.attributes.set("name", Kind.STRING, name)
            read.block = graph
            graph.nodes.insert(0, read)
            parameter.replace_uses_with(read.output)

    def _calls_loop(self, node: Node) -> bool:
        callee = callee_of(node)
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


def _require_one_zero(formals: Sequence[Argument]) -> None:
    """PyTorch merges the equal constants among a function's defaults."""
    defaults = reachable([formal.default for formal in formals])
    if {"0.0", "-0.0"} <= {repr(each) for each in defaults if isinstance(each, float)}:
        raise UnsavableError("a function that has both 0.0 and -0.0 among its defaults")


def _owner_of(function: Function) -> ClassType | None:
    """The class in which it is saved as a method."""
    owner = function.schema.arguments[0].type if function.schema.arguments else None
    is_method = isinstance(owner, ClassType) and function in saved_methods(owner).values()
    return owner if is_method and isinstance(owner, ClassType) else None
