"""What `relight inspect` says of the programs of a `.pt2` file, as data."""

from __future__ import annotations

from collections.abc import Iterator

from relight.api.objects import hierarchy
from relight.api.objects.descriptions import value_text
from relight.frontend.exported.composites import COMPOSITES
from relight.frontend.exported.method import ExportedFunction
from relight.frontend.exported.operators import overloads_of
from relight.frontend.exported.program import (
    Application,
    Expression,
    Leaf,
    Nest,
    NestKind,
    OperatorName,
    Program,
    Subgraph,
    Symbol,
    Variable,
)
from relight.types.structural import TENSOR
from relight.values.objects import Object

_SIGNS = {"add": " + ", "mul": "*"}
_BRACKETS = {NestKind.LIST: "[]", NestKind.DICT: "{}"}


def programs_of(root: Object) -> dict[str, ExportedFunction]:
    """By the name that `--method` takes."""
    modules = (("", root), *hierarchy.children(root))
    methods = {name: module.type.methods.get("forward") for name, module in modules}
    return {
        hierarchy.joined(name, "forward"): method
        for name, method in methods.items()
        if isinstance(method, ExportedFunction)
    }


def operators_of(function: ExportedFunction) -> dict[str, bool]:
    """Whether each is missing."""
    names = set(_operator_names(function.program.graph))
    return {
        name: not (name in COMPOSITES or overloads_of(function.context, name)) for name in names
    }


def _operator_names(graph: Subgraph) -> Iterator[str]:
    for call in graph.calls:
        for each in (call.target, *call.operands):
            if isinstance(each, OperatorName):
                yield each.name
            elif isinstance(each, Subgraph):
                yield from _operator_names(each)


def argument_text(program: Program, part: Nest | Leaf | None) -> str:
    """Such as `(float32[s0, 4], 'fast')`."""
    if isinstance(part, Nest):
        items = [argument_text(program, each) for each in part.parts]
        if part.kind in (NestKind.DICT, NestKind.RECORD):
            keys = map(value_text, part.keys) if part.kind is NestKind.DICT else part.keys
            items = [f"{key}: {item}" for key, item in zip(keys, items)]
        return ", ".join(items).join(_BRACKETS.get(part.kind, "()"))
    leaf = part and program.inputs[part.index]
    if not (leaf and isinstance(leaf.operand, Variable)):
        return value_text(leaf and leaf.operand)
    sizes = ", ".join(map(_size_text, leaf.sizes))
    return f"{leaf.operand.dtype}[{sizes}]" if leaf.operand.type is TENSOR else sizes


def conditions_of(program: Program) -> list[str]:
    """What a call must meet, beyond the shapes of its arguments."""
    conditions = []
    for each in program.ranges:
        least = "" if each.least is None else f"{each.least} <= "
        most = "" if each.most is None else f" <= {each.most}"
        conditions.append(f"{least}{_size_text(each.size)}{most}")
    return [*conditions, *(guard.text for guard in program.guards)]


def _size_text(size: Expression) -> str:
    if isinstance(size, Application):
        parts = [_size_text(each) for each in size.operands]
        if size.function == "mul":
            parts = [f"({part})" if " + " in part else part for part in parts]
        if size.function in _SIGNS:
            return _SIGNS[size.function].join(parts).replace("+ -", "- ")
        return f"{size.function}({', '.join(parts)})"
    return size.name if isinstance(size, Symbol) else str(size) if isinstance(size, int) else "?"
