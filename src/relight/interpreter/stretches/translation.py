"""Writes the function that runs a stretch on bare arrays."""

from __future__ import annotations

import functools
import operator as python
import re
from collections.abc import Callable, Sequence
from typing import Any

from relight.errors import Error, raise_if_from_handler
from relight.interpreter import structure
from relight.interpreter.stretches import tracing
from relight.interpreter.stretches.members import Role, Runner, Stretch, role_of
from relight.interpreter.stretches.operands import NoSpellingError, Operands
from relight.interpreter.stretches.spellings import SPELLINGS
from relight.interpreter.writer import FunctionWriter, tuple_display
from relight.ir import kinds
from relight.ir.graph import Node
from relight.ops.registry.matching import operator_of
from relight.tensor.dtypes import default_float, watching_default
from relight.tensor.primitive import current_tracer
from relight.types.structural import TENSOR

# What NumPy and the operators raise over their arguments.
_REFUSALS = (
    Error,
    LookupError,
    ValueError,
    TypeError,
    ArithmeticError,
    AttributeError,
    MemoryError,
)
_NEXT = "next_runner"
_VARIABLE = re.compile(r"\bv\d+\b")


def translate(
    stretch: Stretch, function_name: str, inputs: Sequence[Any]
) -> tuple[Runner, Callable[[Runner], None]] | None:
    """A runner for inputs like these, and the way to say whom it asks when it gives up."""
    writer = FunctionWriter()
    parameters = [writer.fresh_name() for _ in inputs]
    give_up = f"return {_NEXT}({', '.join(parameters)})"
    operands = Operands(writer, give_up)
    operands.samples.update(zip(stretch.inputs, inputs))
    operands.names.update(zip(stretch.inputs, parameters))
    writer.line(f"if {writer.call(current_tracer)} is not None: return None")
    with writer.suite("try:"), watching_default() as default_dtypes:
        start = len(writer.lines)
        try:
            outputs = _write_nodes(stretch, function_name, operands)
        except (NoSpellingError, *_REFUSALS) as error:
            raise_if_from_handler(error)
            return None
        writer.line(f"return {tuple_display(outputs)}")
        writer.lines[start:-1] = _freeing(writer.lines[start:-1], {*parameters, *outputs})
    passing_on = writer.call(raise_if_from_handler, "error")
    writer.line(f"except {writer.bind(_REFUSALS)} as error: {passing_on}")
    writer.line(give_up)
    writer.namespace[_NEXT] = lambda *inputs: None
    runner, namespace = writer.finish(parameters), writer.namespace

    def guarded(*inputs: Any) -> Any:
        return (runner if default_dtypes == {default_float()} else namespace[_NEXT])(*inputs)

    set_next = functools.partial(python.setitem, namespace, _NEXT)
    return guarded if default_dtypes else runner, set_next


def _write_nodes(stretch: Stretch, function_name: str, operands: Operands) -> list[str]:
    def outputs() -> list[str]:
        return [operands.plain(value) for value in stretch.outputs]

    last_readers = {value: node for node in stretch.nodes for value in node.inputs}
    for node in stretch.nodes:
        operands.writer.mark(node, function_name)
        if role_of(node) is Role.WRITES:
            # Nothing that could fail may follow the write, which gives its first input.
            operands.names[node.output] = operands.plain(node.inputs[0])
            names = outputs()
            _spell(operands, node, tracing.spell_write)
            return names
        operands.samples[node.output] = _result(node, [*map(operands.sample, node.inputs)])
        operands.deferred[node.output] = node
        _spell(operands, node, tracing.spell_result)
        for value in node.inputs:
            if last_readers[value] is node:
                operands.drop_elements(value)
    return outputs()


def _result(node: Node, inputs: list[Any]) -> Any:
    if node.kind == kinds.GET_ATTR:
        return inputs[0].slots[structure.slot_of(node)]
    return inputs if node.kind == kinds.LIST_CONSTRUCT else operator_of(node).function(*inputs)


def _spell(operands: Operands, node: Node, trace: Callable[[Operands, Node], None]) -> None:
    try:
        if node.kind == kinds.LIST_CONSTRUCT:
            operands.lists[node.output] = list(node.inputs)
        elif node.schema and (spelling := SPELLINGS.get(node.schema.full_name)):
            spelling(operands, node.output, *node.inputs)
        elif node.schema and node.output.type is TENSOR:
            trace(operands, node)
        else:
            operands.run(node)
    except NoSpellingError:
        operands.run(node)


def _freeing(lines: list[str], kept: set[str]) -> list[str]:
    """Deletes each variable after its last use, so that large arrays do not pile up."""
    last_uses = {
        name: place for place, line in enumerate(lines) for name in _VARIABLE.findall(line)
    }
    pending = sorted(last_uses.keys() - kept, key=last_uses.__getitem__, reverse=True)
    result = []
    for place, line in enumerate(lines):
        while pending and last_uses[pending[-1]] <= place and not line.lstrip().startswith("if "):
            line += f"; del {pending.pop()}"
        result.append(line)
    return result
