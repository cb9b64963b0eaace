"""Calls that are one Python operator, and so are written in line. They are most scalar work."""

from __future__ import annotations

from relight.ir.graph import Node
from relight.types.structural import BOOL, FLOAT, INT

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}

# By the full name of the overload.
_TEMPLATES = {
    **{
        f"aten::{name}.{kind}": f"{{}} {sign} {{}}"
        for name, sign in _COMPARISONS.items()
        for kind in ("int", "float")
    },
    **{
        f"aten::{name}.{kind}": f"{{}} {sign} {{}}"
        for name, sign in _ARITHMETIC.items()
        for kind in ("int", "float", "int_float", "float_int")
    },
    **{f"py::{name}": f"{{}} {sign} {{}}" for name, sign in _COMPARISONS.items()},
    "aten::__not__": "not {}",
    "aten::__and__.bool": "{} & {}",
    "aten::__or__.bool": "{} | {}",
    "aten::len.t": "len({})",
    "aten::dim": "len({}.sizes)",
    "aten::size": "[*{}.sizes]",
    "py::truediv": "{} / {}",
    "py::mod": "{} % {}",
    "py::getitem": "{}[{}]",
    "py::setitem": "{}[{}] = {}",
    "py::contains": "{1} in {0}",
    "py::concat": "{} + {}",
    "aten::Bool.int": "{} != 0",
}
_IDENTITIES = {"aten::__is__": "{} is {}", "aten::__isnot__": "{} is not {}"}
# Each calls the method of its own name.
_METHODS = {f"py::{name}": name for name in ("get", "pop", "setdefault", "remove", "discard")}
_METHODS["py::set_add"] = "add"
# These give an int that has yet to be checked.
_OVERFLOWING = {
    f"py::{name}": f"{{}} {sign} {{}}" for name, sign in (_ARITHMETIC | {"floordiv": "//"}).items()
}
# And these one that has yet to be wrapped around.
_WRAPPING = {f"aten::{name}.int" for name in _ARITHMETIC}


def may_overflow(node: Node) -> bool:
    return node.kind in _OVERFLOWING and node.output.type is INT


def may_wrap(node: Node) -> bool:
    return node.schema is not None and node.schema.full_name in _WRAPPING


def template_of(node: Node) -> str | None:
    """A format string for the node's inputs, which are names or literal ints."""
    if node.kind in _OVERFLOWING and node.output.type in (INT, FLOAT):
        return _OVERFLOWING[node.kind]
    if node.kind in _METHODS:
        return f"{{}}.{_METHODS[node.kind]}({', '.join(['{}'] * len(node.inputs[1:]))})"
    if node.kind == "py::concatenate":
        return f"''.join(({'{}, ' * len(node.inputs)}))"
    if node.kind == "aten::append" and not node.output.uses:
        return "{}.append({})"
    if node.kind in _IDENTITIES and node.inputs[1].is_constant:
        is_singleton = node.inputs[1].constant is None or node.inputs[1].type is BOOL
        return _IDENTITIES[node.kind] if is_singleton and not node.inputs[0].is_constant else None
    return _TEMPLATES.get(node.schema.full_name) if node.schema else None
