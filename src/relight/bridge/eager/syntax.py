"""Python expressions as text that knows how tightly it binds."""

from __future__ import annotations

import ast
import functools
import math
import string
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from relight.values.display import tuple_items
from relight.values.objects import Device

LOOSEST, _NOT, _COMPARISON, _UNARY, ATOM = 0, 2, 3, 10, 12
# No generated identifier starts with it, since they are all ASCII.
_OPERAND = "\N{GREEK SMALL LETTER LAMDA}"
_BINARY = {
    ast.BitOr: 4,
    ast.BitXor: 5,
    ast.BitAnd: 6,
    ast.LShift: 7,
    ast.RShift: 7,
    ast.Add: 8,
    ast.Sub: 8,
    ast.Mult: 9,
    ast.MatMult: 9,
    ast.Div: 9,
    ast.FloorDiv: 9,
    ast.Mod: 9,
}


class Expression(NamedTuple):
    text: str
    precedence: int = ATOM

    @staticmethod
    def parse(text: str) -> Expression:
        return Expression(text, _precedence(ast.parse(text, mode="eval").body))

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"

    def inside(self, function: str) -> Expression | None:
        """The argument, if this is a call of `function` with just that."""
        if self.text.startswith(f"{function}("):
            match ast.parse(self.text, mode="eval").body:
                case ast.Call(callee, [argument], []) if ast.unparse(callee) == function:
                    return Expression(self.text[len(function) + 1 : -1], _precedence(argument))
        return None


def _precedence(node: ast.AST) -> int:
    match node:
        case ast.BinOp(op=operator):
            return _BINARY[type(operator)]
        case ast.UnaryOp(op=operator):
            return _NOT if isinstance(operator, ast.Not) else _UNARY
        case ast.Compare():
            return _COMPARISON
    return LOOSEST if isinstance(node, (ast.IfExp, ast.BoolOp, ast.Lambda)) else ATOM


def _wanted(parent: ast.AST, child: ast.AST) -> int:
    match parent:
        case ast.BinOp(left=left):
            return _precedence(parent) + (child is not left)
        case ast.UnaryOp() | ast.Compare():
            return _precedence(parent) + 1
        case ast.Attribute(value=value) | ast.Subscript(value=value) | ast.Call(func=value):
            return ATOM if child is value else LOOSEST
    return _NOT if isinstance(parent, (ast.IfExp, ast.BoolOp)) else LOOSEST


class Template:
    """An expression with `{0}`, `{1}` and so on for its operands. It is never a program's text."""

    def __init__(self, text: str) -> None:
        self.text = text
        # The operands in the order that they are evaluated, if each is evaluated just once.
        self.order = [int(field) for _, field, _, _ in string.Formatter().parse(text) if field]
        count = max(self.order, default=-1) + 1
        tree = ast.parse(text.format(*(f"{_OPERAND}{i}" for i in range(count))), mode="eval")
        self.precedence = _precedence(tree.body)
        self._wanted = [LOOSEST] * count
        for parent in ast.walk(tree):
            for child in ast.iter_child_nodes(parent):
                if isinstance(child, ast.Name) and child.id[0] == _OPERAND:
                    position = int(child.id[1:])
                    self._wanted[position] = max(self._wanted[position], _wanted(parent, child))

    def fill(self, operands: Sequence[Expression]) -> Expression:
        texts = map(Expression.within, operands, self._wanted)
        return Expression(self.text.format(*texts), self.precedence)


template = functools.lru_cache(maxsize=4096)(Template)


def fields(positions: Iterable[int]) -> str:
    return ", ".join(f"{{{position}}}" for position in positions)


def tuple_of(items: Sequence[str]) -> str:
    return f"({tuple_items(items)})"


def quoted(text: str) -> str:
    """A literal in ASCII, so that nothing in it is invisible or changes how a line reads."""
    written = ascii(text)
    return written if '"' in text or "'" in text else f'"{written[1:-1]}"'


def literal(value: Any) -> Expression | None:
    """For a value that nothing can change."""
    if type(value) is str:
        return Expression(quoted(value))
    if type(value) is float and not math.isfinite(value):
        sign = "-" if math.copysign(1, value) < 0 else ""
        return Expression(f"{sign}math.{abs(value)}", _UNARY if sign else ATOM)
    if type(value) in (int, float):
        # Not an atom, since `1.real` does not parse.
        return Expression(repr(value), _UNARY if repr(value)[0] == "-" else ATOM - 1)
    if type(value) is complex:
        parts = filter(None, map(literal, (value.real, value.imag)))
        return Expression(f"complex({', '.join(part.text for part in parts)})")
    if isinstance(value, Device):
        return Expression(f"torch.device({quoted(str(value))})")
    return Expression(repr(value)) if value is None or type(value) is bool else None
