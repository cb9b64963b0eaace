"""Prints one function's graph as TorchScript, which compiles back to the same program."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from relight.archive.writing.expressions import ExpressionPrinter
from relight.archive.writing.listing import Listing
from relight.archive.writing.names import identifier, parameter_names
from relight.errors import Span
from relight.ir import kinds
from relight.ir.graph import UNBOUNDED, Block, Graph, Node, Value
from relight.types.nominal import InterfaceType
from relight.types.schema import Schema
from relight.types.structural import ANY, NUMBER, Type, UnionType
from relight.values.display import tuple_items

if TYPE_CHECKING:
    from relight.archive.writing.program import PrintedCode

_MOST_NESTED = 4
# TorchScript would narrow the subject of a test that stood in an `if`, unasked.
_NEVER_NESTED = (kinds.ISINSTANCE, kinds.CREATE_OBJECT, kinds.LIST_UNPACK, kinds.TUPLE_UNPACK)


def print_function(code: PrintedCode, name: str, schema: Schema, graph: Graph) -> Listing:
    return _FunctionPrinter(code).function(name, schema, graph)


class _FunctionPrinter(ExpressionPrinter):
    def __init__(self, code: PrintedCode) -> None:
        super().__init__(code)
        self._listing = Listing()
        self._nested: set[Node] = set()

    def function(self, name: str, schema: Schema, graph: Graph) -> Listing:
        formals = []
        self.texts.update(zip(graph.parameters, parameter_names(schema, self.variables)))
        for formal, value in zip(schema.arguments, graph.parameters, strict=True):
            text = f"{self.texts[value]}: {self.code.type_text(formal.type)}"
            if formal.has_default:
                text += f"={self.code.literal(formal.default, formal.type)}"
            if formal.keyword_only and "*" not in formals:
                formals.append("*")
            formals.append(text)
        result = self.code.type_text(schema.result)
        with self._listing.under(f"def {identifier(name)}({', '.join(formals)}) -> {result}:"):
            self._block(graph)
            (returned,) = graph.returns
            span = returned.definer.span if isinstance(returned.definer, Node) else None
            self._listing.add(f"return {self.text(returned)}", span)
        return self._listing

    def _block(self, block: Block) -> None:
        nodes = [node for node in block.nodes if node.kind != kinds.CONSTANT]
        self._choose_nested(nodes, block)
        for node in nodes:
            if node.kind == kinds.IF:
                self._if(node)
            elif node.kind == kinds.LOOP:
                self._loop(node)
            elif node.kind == kinds.WITH:
                self._with(node)
            else:
                self._statement(node)

    def _choose_nested(self, nodes: list[Node], block: Block) -> None:
        """A value goes inside its reader's expression if that keeps the order of evaluation."""

        def take(inputs: Sequence[Value], span: Span | None) -> None:
            for value in reversed(inputs):
                has_room = pending and count - len(pending) < _MOST_NESTED
                if has_room and _can_nest(pending[-1], value, span):
                    self._nested.add(inner := pending.pop())
                    take(inner.inputs, inner.span)

        pending, count = list(nodes), len(nodes)
        if pending and block.owner is None:
            take(block.returns, pending[-1].span)
        while pending:
            node = pending.pop()
            count = len(pending)
            # An assignment evaluates its value first, and a loop may read its inputs twice.
            if node.kind not in (kinds.SET_ATTR, kinds.LOOP):
                take(node.inputs, node.span)

    def _statement(self, node: Node) -> None:
        text, outputs = self.expression(node), node.outputs
        if node in self._nested:
            self.texts[node.output] = text
            return
        is_unpacked = len(outputs) > 1 or node.kind in (kinds.LIST_UNPACK, kinds.TUPLE_UNPACK)
        if outputs and is_unpacked:
            text = f"{tuple_items(map(self._declare, outputs))} = {text}"
        elif outputs and (outputs[0].uses or node.kind == kinds.CREATE_OBJECT):
            text = f"{self._declare(outputs[0])} = {text}"
        self._listing.add(text, node.span)

    def _declare(self, value: Value) -> str:
        self.texts[value] = self.variables.fresh(value.name)
        return self.texts[value]

    def _assign(
        self, name: str, type_: Type, value: Value, span: Span | None, is_carried: bool = False
    ) -> None:
        """TorchScript would give the variable the narrowest type that it can."""
        text = self.widened(value, type_) if is_carried else self.text(value)
        is_plain = value.type == type_ and not any(map(_is_wide, type_.walk()))
        annotation = "" if is_plain else f" : {self.code.type_text(type_)}"
        self._listing.add(f"{name}{annotation} = {text}", span)

    def _results(self, node: Node, block: Block) -> None:
        self._block(block)
        for output, value in zip(node.outputs, block.returns, strict=True):
            self._assign(self.texts[output], output.type, value, node.span)

    def _if(self, node: Node) -> None:
        for output in node.outputs:
            self._declare(output)
        chosen, otherwise = node.blocks
        with self._listing.under(f"if {self.text(node.inputs[0])}:", node.span):
            self._results(node, chosen)
        if otherwise.nodes or node.outputs:
            with self._listing.under("else:", node.span):
                self._results(node, otherwise)

    def _with(self, node: Node) -> None:
        for output in node.outputs:
            self._declare(output)
        (body,) = node.blocks
        heading = f"with {self.text(node.inputs[0])} as {self._declare(body.parameters[0])}:"
        with self._listing.under(heading, node.span):
            self._results(node, body)

    def _loop(self, node: Node) -> None:
        (body,), (most, starts, *initial) = node.blocks, node.inputs
        (index, *carried), (goes_on, *results) = body.parameters, body.returns
        listing, span = self._listing, node.span
        for parameter, output, value in zip(carried, node.outputs, initial, strict=True):
            self.texts[output] = self._declare(parameter)
            self._assign(self.texts[parameter], parameter.type, value, span, is_carried=True)
        counter, going = self._declare(index), self.variables.fresh("goes_on")
        is_for = all(value.is_constant and value.constant for value in (starts, goes_on))
        is_bounded = not (most.is_constant and most.constant == UNBOUNDED)
        heading = f"for {counter} in range({self.text(most)}):" if is_for else f"while {going}:"

        def condition(holds: Value, trips: str) -> str:
            within = f"torch.__and__({self.text(holds)}, torch.lt({trips}, {self.text(most)}))"
            return within if is_bounded else self.text(holds)

        is_counted = not is_for and (is_bounded or bool(index.uses))
        if is_counted:
            listing.add(f"{counter} = 0", span)
        if not is_for:
            listing.add(f"{going} = {condition(starts, '0')}", span)
        with listing.under(heading, span):
            self._block(body)
            updates = {
                self.texts[p]: self.widened(r, p.type)
                for p, r in zip(carried, results)
                if p is not r
            }
            if is_counted:
                updates[counter] = f"torch.add({counter}, 1)"
            if not is_for:
                updates[going] = condition(goes_on, updates.get(counter, ""))
            # All at once, since one may read another's old value.
            if updates:
                listing.add(f"{', '.join(updates)} = {', '.join(updates.values())}", span)


def _can_nest(node: Node, value: Value, span: Span | None) -> bool:
    """Debug records are kept by the line, so both must come from the same one."""
    is_lone = node.outputs == [value] and len(value.uses) == 1 and not node.blocks
    return is_lone and node.kind not in _NEVER_NESTED and _line(node.span) == _line(span)


def _line(span: Span | None) -> object:
    return span and (span.source, span.line)


def _is_wide(type_: Type) -> bool:
    return isinstance(type_, (UnionType, InterfaceType)) or type_ in (ANY, NUMBER)
