"""The notice for each site of a host program that has no plans.

Such a site is called to raise or to print, or because a node's native code has declined.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from relight.errors import Error
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Node, Value
from relight.native.host.excerpts import Excerpt
from relight.native.library.coverage.notices import Action, Argument, Notice
from relight.native.library.coverage.recorder import WARNINGS, gives_text, is_only_text_for
from relight.native.library.coverage.tensor_rules import JOINS, STACK
from relight.ops.builtins.runtime import BUILTIN_ERRORS
from relight.ops.registry.matching import operator_of
from relight.types import structural as types
from relight.types.structural import DictType, ListType, TupleType

_IGNORED = (*WARNINGS, "py::initialise_exception", kinds.CONSTANT)
_ON_ERRORS = ("prim::RaiseException", "py::raise", "py::new_exception", "py::catches")
_PRINTS = ("prim::Print", "py::print")
_KEYED = {"__getitem__", "getitem", "pop", "Delete", "delitem"}
_INDEXED = {*_KEYED, "select", "_set_item", "setitem", "TupleIndex", "tensor_getitem"}
_DIVISIONS = {"div", "floordiv", "remainder", "mod", "divmod", "truediv"}


def stands_in_for(node: Node) -> bool:
    """Whether a notice does the work of a node that has no native code."""
    return node.kind in (*_ON_ERRORS, *_PRINTS) or _is_ignored(node) or _is_message(node)


def _is_ignored(node: Node) -> bool:
    """A `with` gives `__exit__` the class of an error, which few of them look at."""
    return node.kind in _IGNORED or (node.kind == "py::class_of" and not node.output.uses)


def _is_message(node: Node) -> bool:
    return gives_text(node) and is_only_text_for(node.output, may_be_printed=True)


def notice_of(excerpt: Excerpt) -> Notice:
    node, stack = excerpt.nodes[-1], excerpt.frames

    def parts(values: Sequence[Value], is_spread: bool = False) -> list[Any]:
        return [
            _constant(each, is_spread)
            if each.is_constant
            else Argument(excerpt.reads.index(each), is_spread)
            for each in values
            if each.is_constant or each in excerpt.reads
        ]

    first = node.inputs[0] if node.inputs else None
    match node.kind:
        case "prim::RaiseException":
            name = node.inputs[1].constant if node.inputs[1].is_constant else None
            prefix = [f"{name}: "] if name and name not in BUILTIN_ERRORS else []
            class_ = BUILTIN_ERRORS.get(name, Exception)
            return Notice(Action.RAISE, [*prefix, *parts(node.inputs[:1])], [class_], stack)
        case "py::new_exception" if first and first.is_constant:
            return Notice(Action.MAKE_ERROR, parts(node.inputs[1:], True), [first.constant], stack)
        case "py::raise":
            return Notice(Action.RAISE_ERROR, stack=stack)
        case "py::catches" if node.inputs[1].is_constant:
            wanted = node.inputs[1].constant
            return Notice(Action.CATCH, (), wanted if isinstance(wanted, tuple) else [wanted])
        case "prim::Print":
            spaced = [piece for each in parts(node.inputs) for piece in (" ", each)]
            return Notice(Action.PRINT, spaced[1:])
        case "py::print":
            return Notice(Action.PRINT, parts(node.inputs[:1], True))
        case kinds.UNSUPPORTED:
            message = node.attributes.get("message", Kind.STRING)
            return Notice(Action.REFUSE, [f"relight does not support {message}"], stack=stack)
    if _is_ignored(node):
        return Notice(Action.IGNORE)
    if _is_message(node):
        return Notice(
            Action.FORMAT,
            _filled(parts(node.inputs)) if node.kind == "aten::format" else parts(node.inputs[:1]),
        )
    if node.kind in (*JOINS, STACK) and first and not first.is_constant:
        action = Action.STACK if node.kind == STACK else Action.JOIN
        return Notice(action, parts(node.inputs), [RuntimeError], stack)
    return _failure(node, parts(node.inputs), excerpt)


def _constant(value: Value, is_spread: bool) -> Any:
    return " ".join(map(str, value.constant)) if is_spread else value.constant


def _filled(parts: list[Any]) -> list[Any]:
    template, *values = parts
    if type(template) is not str:
        return parts
    first, *texts = template.split("{}")
    return [first, *(piece for pair in zip(values, texts) for piece in pair)]


def _failure(node: Node, parts: list[Any], excerpt: Excerpt) -> Notice:
    """A class is given only where native code declines for no other reason than that error."""
    name, given = node.kind.partition("::")[2], [each.type for each in node.inputs]
    stack, is_source = excerpt.frames, node.kind.startswith("py::")
    if name in _KEYED and isinstance(given[0], DictType):
        return Notice(Action.RAISE, parts[1:2], [KeyError], stack)
    is_sequence = isinstance(given[0] if given else None, (ListType, TupleType))
    has_index = given[1:2] == [types.INT] or (name == "pop" and len(given) == 1)
    is_row = name in ("select", "tensor_getitem") and given[:2] == [types.TENSOR, types.INT]
    if is_row or (name in _INDEXED and is_sequence and has_index):
        return Notice(Action.RAISE, ["an index is out of range"], [IndexError], stack)
    if name in _DIVISIONS and excerpt.is_failure and is_source:
        return Notice(Action.RAISE, ["division by zero"], [ZeroDivisionError], stack)
    try:
        title = operator_of(node).schema.name if node.kind not in kinds.ALL else node.kind
    except Error:
        title = node.kind
    values = [piece for each in parts for piece in (", ", each)][1:]
    if excerpt.is_failure:
        return Notice(Action.FAIL, [f"`{title}` fails for (", *values, ")"], stack=stack)
    reason = [f"`{title}` fails, or has no native code, for (", *values, ")"]
    return Notice(Action.REFUSE, reason, stack=stack)
