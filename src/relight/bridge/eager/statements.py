"""Writes lines of Python. A value that is used once goes where it is used, if order allows."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from relight.bridge.eager.syntax import Expression, template
from relight.bridge.eager.tensors import HOME
from relight.bridge.eager.variables import Variables
from relight.ir import kinds
from relight.ir.graph import Block, Node, Value
from relight.types.structural import TENSOR

UNPACKING = (kinds.LIST_UNPACK, kinds.TUPLE_UNPACK)
# These take a tuple as well as a list.
_TAKE_SEQUENCES = (*UNPACKING, "aten::len", "aten::__getitem__", "aten::list")


class StatementWriter:
    def __init__(self, taken: Collection[str], home: str) -> None:
        self.lines: list[str] = []
        self._home = home
        self._indent = ""
        self._variables = Variables(taken)
        self._known: dict[Value, Expression] = {}
        # Values that have yet to be written, in the order that they must be evaluated.
        self._pending: dict[Value, Expression] = {}
        # Those of them that have no effect, and that no effect can change.
        self._timeless: set[Value] = set()

    def _line(self, text: str) -> None:
        self._flush()
        self.lines.append(self._indent + text)

    def _flush(self) -> None:
        pending, self._pending = self._pending, {}
        for value, expression in pending.items():
            self._assign([self._define(value)], [expression])

    def _define(self, value: Value, within: bool = False) -> str:
        self._known[value] = Expression(self._variables.define(value, within))
        return self._known[value].text

    def _assign(self, targets: Sequence[str], sources: Sequence[Expression]) -> None:
        """All at once, where a source reads an earlier target."""
        pairs = [(t, source.text) for t, source in zip(targets, sources) if t != source.text]
        reads = [set(re.findall(r"\w+", text)) for _, text in pairs]
        if any(target in later for i, (target, _) in enumerate(pairs) for later in reads[i + 1 :]):
            pairs = [(", ".join(t for t, _ in pairs), ", ".join(text for _, text in pairs))]
        for target, text in pairs:
            self._line(f"{target} = {text}")

    def _operands(
        self, values: Sequence[Value], order: Sequence[int] | None = None
    ) -> list[Expression]:
        """Takes those that are pending, as far as their order allows, and writes the rest."""
        order = range(len(values)) if order is None else order
        taken: dict[Value, Expression] = {}
        wanted = [values[position] for position in order if values[position] in self._pending]
        latest = list(self._pending)[len(self._pending) - len(wanted) :]
        if {*wanted} == {*latest} and len(latest) == len(wanted):
            in_order = ([v for v in each if v not in self._timeless] for each in (wanted, latest))
            if operator.eq(*in_order):
                taken = {value: self._pending.pop(value) for value in wanted}
        for position in reversed(order):
            if (value := values[position]) in self._pending:
                if value is not next(reversed(self._pending)) or order.count(position) > 1:
                    break
                taken[value] = self._pending.pop(value)
        if any(value in self._pending for value in values):
            self._flush()
        return [taken.get(value) or self._known[value] for value in values]

    def _filled(self, text: str, node: Node) -> Expression:
        text = text.replace(HOME, self._home)
        operands = self._operands(node.inputs, template(text).order)
        takes_tensor = node.kind.startswith("aten::") and any(v.type is TENSOR for v in node.inputs)
        for position, operand in enumerate(operands):
            decoding = f"_decoded(_DTYPES, {{{position}}})"
            if decoding in text and (dtype := operand.inside("_DTYPES.index")):
                text, operands[position] = text.replace(decoding, f"{{{position}}}"), dtype
            elif (takes_tensor or node.kind in _TAKE_SEQUENCES) and (
                items := operand.inside("list")
            ):
                is_sizes = items.text.endswith(".shape")
                operands[position] = items if is_sizes or node.kind in UNPACKING else operand
        return template(text).fill(operands)

    @contextmanager
    def _suite(self, header: str, block: Block | None = None) -> Iterator[None]:
        self._line(header)
        self._indent, start = self._indent + "    ", len(self.lines)
        with self._variables.within(block or Block()):
            yield
            self._flush()
        if len(self.lines) == start:
            self._line("pass")
        self._indent = self._indent[:-4]
