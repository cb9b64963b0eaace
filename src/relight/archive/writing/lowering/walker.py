"""Lowers the nodes that are part of the language, and hands operators to their rules."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from relight.archive.writing.lowering import hidden_aliases, snapshots
from relight.archive.writing.lowering.emitter import RULES, Emitter, Lifted
from relight.archive.writing.lowering.forms import attribute_name
from relight.archive.writing.lowering.library import tensors
from relight.archive.writing.lowering.protected import is_followed_by_clean_up, lower_try
from relight.archive.writing.lowering.survey import callee_of, is_negative_zero, written
from relight.archive.writing.problems import UnsavableError
from relight.errors import Span
from relight.frontend.python.core.compiler import uncast
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function, static_callee
from relight.ir.graph import Block, Graph, Node, Value, kept_output
from relight.passes.effects import is_plain
from relight.types.nominal import ClassType
from relight.types.python import NESTED
from relight.types.structural import (
    ANY,
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    TENSOR,
    ListType,
    TupleType,
    Type,
    alternatives,
)
from relight.types.subtyping import is_generic
from relight.values.capsules import CustomClass

if TYPE_CHECKING:
    from relight.archive.writing.lowering.driver import Lowering

_OWN_SOURCE = f"{Path(__file__).parents[3]}{os.sep}"
_OWN_OPERATORS = ("py", "relight", "legacy")

_READERS = (
    *(kinds.LIST_UNPACK, "py::len", "py::getitem", "py::slice", "py::contains", "py::iter"),
    *("py::list", "py::tuple", "py::Size", "py::reversed", "py::sum", "py::min", "py::max"),
)


def _authors(span: Span | None) -> Span | None:
    return None if span is None or span.source.name.startswith(_OWN_SOURCE) else span


def _span_of(node: Node) -> Span | None:
    """A constant may have none of its own, and then has that of a reader."""
    readers = (user for each in node.outputs for user, _ in each.uses if isinstance(user, Node))
    return node.span or next((reader.span for reader in readers), None)


def _is_hook(owner: Type, name: str) -> bool:
    return isinstance(owner, ClassType) and name in (*owner.forward_pre_hooks, *owner.forward_hooks)


def _chooses_a_reader(test: Node) -> bool:
    """Whether it is the compiler's own test, before it reads a list as it would a tuple.

    The author's tests are at another place in the source than what they guard.
    """
    branches = [user for user, _ in test.output.uses]
    if not (len(branches) == 1 and isinstance(branches[0], Node) and branches[0].kind == kinds.IF):
        return False
    casts = [
        n for n in branches[0].blocks[0].nodes if n.kind == kinds.CAST and n.inputs == test.inputs
    ]
    readers = [user for cast in casts for user, _ in cast.output.uses]
    return bool(readers) and all(
        isinstance(reader, Node)
        and (reader.kind in _READERS or reader.kind.startswith("aten::"))
        and reader.span == test.span
        and isinstance(casts[0].output.type, ListType)
        and not written(reader)
        for reader in readers
    )


def _is_gradient(value: Value) -> bool:
    return isinstance(value.definer, Node) and value.definer.kind == "prim::grad"


class Walker(Emitter):
    def __init__(self, lowering: Lowering, source: Function) -> None:
        super().__init__(lowering, source)
        # The guard and its attribute, for each output of a `py::try` that its clean-up reads.
        self.kept: dict[Value, tuple[Value, str]] = {}

    def lowered(self) -> Graph:
        self._body(snapshots.with_fresh_views(self.source.graph), [self.source.schema.result])
        return self.graph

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
                for target in self.lowering.hidden_writes.of(node):
                    self.keep_alive(self.values[target])
                for check in self.checks_after.pop(node, ()):
                    check()
            except UnsavableError as error:
                error.note_place(_authors(_span_of(node)))
                raise
            if is_followed_by_clean_up(node):
                for value in source.returns:
                    if value not in self.values:
                        self.values[value] = self.emit(kinds.UNINITIALIZED, (), value.type).output
                break
        self.span = outer
        return [self.values[value] for value in source.returns]

    def _lower(self, node: Node, inputs: list[Value]) -> Sequence[Value]:
        results = [output.type for output in node.outputs]
        if (
            (target := written(node))
            and NESTED in target.type.parts
            and uncast(target) is not target
        ):
            raise UnsavableError("changing what `tolist` gave, unless it has an annotation")
        if (callee := callee_of(node)) and any(map(snapshots.lazy_parts, results)):
            sources = self.lowering.lowered(callee).snapshots
            if snapshots.last_at_risk(self, sources):
                raise snapshots.stale(sources)
        if node.kind in RULES or (
            node.kind not in kinds.ALL and node.kind.partition("::")[0] in _OWN_OPERATORS
        ):
            return self.apply_rule(node.kind, results, inputs)
        match node.kind:
            case kinds.IF if inputs[0].is_constant:
                return self.splice(node.blocks[not inputs[0].constant])
            case kinds.IF | kinds.WITH:
                return self._with_blocks(node, inputs, results).outputs
            case kinds.LOOP:
                return self._loop(node, inputs, results)
            case kinds.TRY:
                return lower_try(self, node)
            case kinds.CONSTANT if special := self._special_constant(node.output):
                return [special]
            case kinds.DICT_CONSTRUCT if results[0].parts[0] in (FLOAT, COMPLEX):
                entries = self.emit(node.kind, (), *results).output
                for pair in zip(inputs[::2], inputs[1::2]):
                    self.apply_rule("py::setitem", [], [entries, *pair])
                return [entries]
            case "aten::eq" | "aten::ne" if all(each.type is FLOAT for each in inputs):
                return [self.apply(node.kind.removeprefix("aten::"), BOOL, *inputs)]
            case "aten::add" | "aten::mul" | "aten::multiply" if self._may_be_neutral(node):
                inputs[1] = self.op("add", INT, inputs[1], self.op("Int", INT, self.opaque_false()))
            case "aten::view" | "aten::view_copy" if (
                node.schema and node.schema.overload == "dtype"
            ):
                return [self.apply("view_as_dtype", TENSOR, *inputs)]
            case kinds.KEEP:
                if (output := kept_output(node)) in self.kept:
                    guard, name = self.kept[output]
                    self.emit(kinds.SET_ATTR, [guard, self.fit(inputs[0], output.type)], name=name)
                return []
            case kinds.GENERATOR | kinds.YIELD:
                raise UnsavableError("a generator")
            case kinds.CAST if _is_gradient(node.inputs[0]):
                return [self.call(tensors.gradient_or_none, *inputs)]
            case kinds.CAST:
                return [self._cast(inputs[0], results[0])]
            case kinds.TUPLE_UNPACK:
                return self.unpack(inputs[0])
            case kinds.ISINSTANCE:
                return [self._type_test(inputs[0], node.attributes.get("types", Kind.TYPES))]
            case kinds.CALL_FUNCTION:
                return [self.call(node.attributes.get("callee", Kind.VALUE), *inputs)]
            case kinds.CALL_METHOD if callee and _is_hook(inputs[0].type, node.name):
                # Saved code cannot call a hook as a method, so it gets a copy that is a function.
                return [self.call(callee, *inputs)]
            case kinds.GET_ATTR | kinds.SET_ATTR | kinds.CREATE_OBJECT:
                return self._object(node, inputs)
        new = self._copy(node, list(map(self.fit, inputs, self._wanted(node, inputs))))
        if hidden_aliases.hides_written_alias(self, node):
            self._show_aliases([*new.inputs, *new.outputs])
        return new.outputs

    def _loop(self, node: Node, inputs: Sequence[Value], results: Sequence[Type]) -> list[Value]:
        carried = list(map(self.fit, inputs[2:], results))
        new = self._with_blocks(node, [*inputs[:2], *carried], [inputs[1].type, *results])
        with self.inside(body := new.blocks[0]):
            at_risk = hidden_aliases.carried_at_risk(self, node)
            ends = body.parameters[1:], body.returns[1:]
            self._show_aliases([end[position] for position in at_risk for end in ends])
        return new.outputs

    def _show_aliases(self, values: Sequence[Value]) -> None:
        """Tells PyTorch that these may share memory; see `hidden_aliases`."""
        values = [v for v in values if not is_plain(v.type) and not v.is_constant]
        if values:
            with self.never():
                self.emit("prim::Print", [self.make_list([v], ListType(v.type)) for v in values])

    def _may_be_neutral(self, node: Node) -> bool:
        """PyTorch drops `* 1` and `+ 0`, though they turn a tensor of bools into one of ints."""
        if [each.type for each in node.inputs[:2]] != [TENSOR, INT]:
            return False
        if (number := node.inputs[1]).is_constant:
            return bool(number.constant == (0 if node.kind == "aten::add" else 1))
        return number in self.lowering.survey.given_neutral

    def _special_constant(self, constant: Value) -> Value | None:
        """What stands for one that cannot be saved as a constant."""
        value = constant.constant
        if self.lowering.survey.is_lifted(constant):
            return self.lifted(Lifted(id(value), constant.type, value))
        if isinstance(value, complex) and any(map(is_negative_zero, (value.real, value.imag))):
            return self.op("Complex", COMPLEX, self._float(value.real), self._float(value.imag))
        return self._float(value) if is_negative_zero(value) else None

    def _float(self, number: float) -> Value:
        """-0.0 is made from what PyTorch cannot fold, or its optimizer would merge it with 0.0."""
        if not is_negative_zero(number):
            return self.value(number)
        unknown = self.op("Float", FLOAT, self.op("is_grad_enabled", BOOL))
        return self.op("neg", FLOAT, self.op("mul", FLOAT, unknown, 0.0))

    def _copy(self, node: Node, inputs: Sequence[Value]) -> Node:
        attributes = node.attributes.copy()
        if node.kind == kinds.FORK:
            attributes.set("callee", Kind.VALUE, task := self.source.forked(node))
            inputs = [*map(self.lifted, self.lowering.lowered(task).lifted), *inputs]
        new = self.emit(node.kind, inputs, *(output.type for output in node.outputs))
        new.schema, new.attributes = node.schema, attributes
        return new

    def _wanted(self, node: Node, inputs: Sequence[Value]) -> Sequence[Type]:
        """The types that the node takes."""
        if node.kind in (kinds.LIST_CONSTRUCT, kinds.DICT_CONSTRUCT, kinds.TUPLE_CONSTRUCT):
            return node.output.type.parts * len(inputs)
        if node.kind == kinds.CALL_METHOD and (callee := static_callee(node)):
            if not isinstance(inputs[0].type, CustomClass):
                self.lowering.lowered(callee)
            return [formal.type for formal in callee.schema.arguments]
        formals = [formal.type for formal in node.schema.arguments] if node.schema else []
        if node.kind in ("aten::append", "aten::insert"):
            formals[-1] = inputs[0].type.parts[0]
        return [ANY if is_generic(type_) else type_ for type_ in formals] + [ANY] * len(inputs)

    def _with_blocks(self, node: Node, inputs: Sequence[Value], results: Sequence[Type]) -> Node:
        new = self._copy(node, inputs)
        for block in node.blocks:
            with self.inside(new.add_block()):
                self._body(block, results)
        return new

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
        return self.has_type(value, accepted, goes_by_form=_chooses_a_reader(self.node))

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
            return [self._cast(self.attribute(inputs[0], node.name), node.output.type)]
        self.emit(node.kind, [inputs[0], self.fit(inputs[1], held)], name=name)
        if flag := self.lowering.forms.flags(owner).get(node.name, ""):
            self.emit(node.kind, [inputs[0], True], name=flag)
        return []
