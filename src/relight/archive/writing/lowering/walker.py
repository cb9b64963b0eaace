"""Lowers the nodes that are part of the language, and hands operators to their rules."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from relight.archive.writing.lowering.emitter import RULES, Emitter
from relight.archive.writing.lowering.forms import attribute_name
from relight.archive.writing.lowering.protected import lower_try
from relight.archive.writing.problems import UnsavableError
from relight.errors import Span
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function, static_callee
from relight.ir.graph import Block, Graph, Node, Value
from relight.types.nominal import ClassType
from relight.types.python import NESTED
from relight.types.structural import ANY, BOOL, FLOAT, TupleType, Type, alternatives
from relight.types.subtyping import is_generic
from relight.values.capsules import CustomClass
from relight.values.traversal import reachable

_OWN_SOURCE = f"{Path(__file__).parents[3]}{os.sep}"
_OWN_OPERATORS = ("py", "relight", "legacy")


def _authors(span: Span | None) -> Span | None:
    return None if span is None or span.source.name.startswith(_OWN_SOURCE) else span


def _span_of(node: Node) -> Span | None:
    """A constant may have none of its own, and then has that of a reader."""
    readers = (user for each in node.outputs for user, _ in each.uses if isinstance(user, Node))
    return node.span or next((reader.span for reader in readers), None)


def _is_negative_zero(value: object) -> bool:
    return isinstance(value, float) and repr(value) == "-0.0"


class Walker(Emitter):
    def function(self, function: Function) -> Graph:
        self._function = function
        graph = self.block = Graph()
        self._body(function.graph, [function.schema.result])
        return graph

    def _body(self, source: Block, results: Sequence[Type]) -> None:
        for parameter in source.parameters:
            self.values[parameter] = self.block.add_parameter(parameter.type, parameter.name)
        for value, type_ in zip(self.splice(source), results, strict=True):
            self.block.add_return(self.fit(value, type_))

    def splice(self, source: Block) -> list[Value]:
        """Lowers the block's nodes here, and gives what it returns."""
        outer = self.span
        for node in source.nodes:
            self.node, self.span = node, _authors(_span_of(node))
            try:
                outputs = self._lower(node, [self.values[value] for value in node.inputs])
                for old, new in zip(node.outputs, outputs, strict=True):
                    self.values[old] = new = self.retyped(new, old.type)
                    new.name = new.name or old.name
                    if new.uses or not (new.is_constant or node.kind == kinds.UNINITIALIZED):
                        self.form(new.type)
            except UnsavableError as error:
                error.span = error.span or _authors(node.span)
                raise
        self.span = outer
        return [self.values[value] for value in source.returns]

    def _lower(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        results = [output.type for output in node.outputs]
        self.lowering.constants.note(node, self.span)
        if node.kind in RULES or (
            node.kind not in kinds.ALL and node.kind.partition("::")[0] in _OWN_OPERATORS
        ):
            return self.apply_rule(node.kind, results, inputs)
        match node.kind:
            case kinds.IF if inputs[0].is_constant:
                return self.splice(node.blocks[not inputs[0].constant])
            case kinds.IF | kinds.WITH:
                return self._with_blocks(node, inputs, results)
            case kinds.LOOP:
                carried = list(map(self.fit, inputs[2:], results))
                return self._with_blocks(node, [*inputs[:2], *carried], [inputs[1].type, *results])
            case kinds.TRY:
                return lower_try(self, node)
            case kinds.CONSTANT if results == [FLOAT] and _is_negative_zero(node.output.constant):
                return [self._negative_zero()]
            case kinds.CONSTANT if any(map(_is_negative_zero, reachable(node.output.constant))):
                self.caution("PyTorch may take the constant -0.0 for 0.0")
            case "aten::eq" | "aten::ne" if all(each.type is FLOAT for each in inputs):
                return [self.apply(node.kind.removeprefix("aten::"), BOOL, *inputs)]
            case kinds.KEEP:
                return []
            case kinds.GENERATOR | kinds.YIELD:
                raise UnsavableError("a generator")
            case kinds.CAST:
                return [self._cast(inputs[0], results[0])]
            case kinds.TUPLE_UNPACK:
                return self.unpack(inputs[0])
            case kinds.ISINSTANCE:
                return [self._type_test(inputs[0], node.attributes.get("types", Kind.TYPES))]
            case kinds.CALL_FUNCTION:
                return [self.call(node.attributes.get("callee", Kind.VALUE), *inputs)]
            case kinds.GET_ATTR | kinds.SET_ATTR | kinds.CREATE_OBJECT:
                return self._object(node, inputs)
        return self._copy(node, list(map(self.fit, inputs, self._wanted(node, inputs)))).outputs

    def _negative_zero(self) -> Value:
        """Made from what PyTorch cannot fold, or its optimizer would merge it with 0.0."""
        unknown = self.op("Float", FLOAT, self.op("is_grad_enabled", BOOL))
        return self.op("neg", FLOAT, self.op("mul", FLOAT, unknown, 0.0))

    def _copy(self, node: Node, inputs: Sequence[Value]) -> Node:
        new = self.emit(node.kind, inputs, *(output.type for output in node.outputs))
        new.schema, new.attributes = node.schema, node.attributes.copy()
        if node.kind == kinds.FORK:
            new.attributes.set("callee", Kind.VALUE, task := self._function.forked(node))
            self.depend_on(task)
        return new

    def _wanted(self, node: Node, inputs: Sequence[Value]) -> Sequence[Type]:
        """The types that the node takes."""
        if node.kind in (kinds.LIST_CONSTRUCT, kinds.DICT_CONSTRUCT, kinds.TUPLE_CONSTRUCT):
            return node.output.type.parts * len(inputs)
        if node.kind == kinds.CALL_METHOD and (callee := static_callee(node)):
            if not isinstance(inputs[0].type, CustomClass):
                self.depend_on(callee)
            return [formal.type for formal in callee.schema.arguments]
        formals = [formal.type for formal in node.schema.arguments] if node.schema else []
        if node.kind in ("aten::append", "aten::insert"):
            formals[-1] = inputs[0].type.parts[0]
        return [ANY if is_generic(type_) else type_ for type_ in formals] + [ANY] * len(inputs)

    def _with_blocks(
        self, node: Node, inputs: Sequence[Value], results: Sequence[Type]
    ) -> list[Value]:
        new = self._copy(node, inputs)
        for block in node.blocks:
            with self.inside(new.add_block()):
                self._body(block, results)
        return new.outputs

    def _cast(self, value: Value, type_: Type) -> Value:
        """A cast may narrow as well as widen."""
        if value.type is NESTED or isinstance(value.type, TupleType):
            return self.fit(value, type_)
        parts, wanted = set(alternatives(value.type)), set(alternatives(type_))
        if parts >= wanted or value.type is ANY:
            return self.cast(value, type_)
        return self.apply("recast", type_, value)

    def _type_test(self, value: Value, accepted: Sequence[Type]) -> Value:
        if NESTED in value.type.walk():
            return self.apply("is_nested_as", BOOL, value)
        return self.has_type(value, accepted)

    def _object(self, node: Node, inputs: list[Value]) -> list[Value]:
        if node.kind == kinds.CREATE_OBJECT:
            outputs = self._copy(node, inputs).outputs
            for flag in self.lowering.forms.flags(node.output.type).values():
                self.emit(kinds.SET_ATTR, [*outputs, False], name=flag)
            return outputs
        owner = inputs[0].type
        assert isinstance(owner, ClassType)
        name, held = attribute_name(owner, node.name), owner.attribute_type(node.name)
        if node.kind == kinds.GET_ATTR:
            return [
                self._cast(self.emit(node.kind, inputs, held, name=name).output, node.output.type)
            ]
        self.emit(node.kind, [inputs[0], self.fit(inputs[1], held)], name=name)
        if flag := self.lowering.forms.flags(owner).get(node.name, ""):
            self.emit(node.kind, [inputs[0], True], name=flag)
        return []
