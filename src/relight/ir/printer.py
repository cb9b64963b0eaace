"""Prints a graph in PyTorch's text form."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Block, Graph, Node, Value
from relight.tensor.composite import Composite
from relight.tensor.core import Tensor
from relight.tensor.quantization import Quantized
from relight.types.structural import Type
from relight.values.display import display, float_literal
from relight.values.objects import Device, EnumMember

_MOST_ELEMENTS_SHOWN = 10


def print_graph(graph: Graph, elide_tensors: bool = True) -> str:
    """With `elide_tensors` off, the text parses back to the same graph."""
    return _Printer(elide_tensors).graph(graph)


class _Printer:
    def __init__(self, elide_tensors: bool) -> None:
        self._elide_tensors = elide_tensors
        self._names: dict[Value, str] = {}
        self._hints: Counter[str] = Counter()

    def graph(self, graph: Graph) -> str:
        lines = [f"graph({self._definitions(graph.parameters)}):", *self._nodes(graph, "  ")]
        return "\n".join([*lines, f"  return ({self._uses(graph.returns)})\n"])

    def _name(self, value: Value) -> str:
        if value not in self._names:
            hint = value.name if value.name.isidentifier() and value.name.isascii() else ""
            count = self._hints[hint]
            self._hints[hint] += 1
            numbered = f"%{hint}.{count}" if hint else f"%{count}"
            self._names[value] = f"%{hint}" if hint and not count else numbered
        return self._names[value]

    def _definitions(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self._name(value)} : {value.type.schema_text()}" for value in values)

    def _uses(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self._name, values))

    def _nodes(self, block: Block, indent: str) -> Iterable[str]:
        for node in block.nodes:
            outputs = self._definitions(node.outputs)
            call = f"{node.kind}{self._attributes(node)}({self._uses(node.inputs)})"
            yield f"{indent}{outputs} = {call}".replace("\n", f"\n{indent}  ")
            for number, inner in enumerate(node.blocks):
                yield f"{indent}  block{number}({self._definitions(inner.parameters)}):"
                yield from self._nodes(inner, indent + "    ")
                yield f"{indent}    -> ({self._uses(inner.returns)})"

    def _attributes(self, node: Node) -> str:
        entries = [
            f"{name}={self._attribute(kind, value)}" for name, kind, value in node.attributes
        ]
        return f"[{', '.join(entries)}]" if entries else ""

    def _attribute(self, kind: Kind, value: Any) -> str:
        if kind is Kind.VALUE:
            return f"ival({self._constant(value)})"
        if not kind.element:
            return self._constant(float(value) if kind is Kind.FLOAT else value)
        # An empty list cannot show its kind by its items.
        items = ", ".join(self._attribute(kind.element, item) for item in value)
        return f"[{items}]" if value else f"{kind.value}[]"

    def _constant(self, value: Any) -> str:
        show = self._constant
        if isinstance(value, str):
            return json.dumps(value)
        if isinstance(value, float):
            return float_literal(value)
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, Graph):
            return f"<{print_graph(value, self._elide_tensors).rstrip()}>"
        if isinstance(value, Type):
            return value.schema_text()
        if isinstance(value, tuple):
            return f"({', '.join(map(show, value))})"
        if isinstance(value, list):
            return f"[{', '.join(map(show, value))}]"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{show(k)}: {show(v)}' for k, v in value.items())}}}"
        if isinstance(value, complex):
            return f"complex({show(value.real)}, {show(value.imag)})"
        if isinstance(value, Device):
            return f"device({show(str(value))})"
        if isinstance(value, EnumMember):
            return f"member({show(value.type.name)}, {show(value.name)})"
        if isinstance(value, Function):
            return f"function({show(value.name)})"
        return display(value)

    def _tensor(self, tensor: Tensor) -> str:
        is_long = tensor.numel > _MOST_ELEMENTS_SHOWN or isinstance(tensor.dtype, Quantized)
        if self._elide_tensors and (is_long or isinstance(tensor, Composite)):
            return "<Tensor>"
        values = tensor.array.astype(np.float64) if tensor.dtype.is_floating else tensor.array
        parts = (tensor.dtype.name, list(tensor.sizes), values.ravel().tolist())
        return f"tensor{self._constant(parts)}"
