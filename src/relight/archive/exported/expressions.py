"""Parses a program's guards, which are Python text, and its sizes, which are SymPy's.

Nothing here runs the text. What is not arithmetic on sizes becomes a `Lack`.
"""

from __future__ import annotations

import ast
import contextlib
import math
from collections.abc import Callable

from relight.archive import bounds
from relight.archive.parsing import parse
from relight.frontend.exported.program import Application, Expression, Lack, Leaf, Symbol

# Finds the leaf of the arguments at a path such as `["x", 0]`.
FindLeaf = Callable[[list[object]], Leaf | None]

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
    ast.And: "and",
    ast.Or: "or",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Not: "not",
}
_ELEMENTARY = ("sqrt", "log2", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan")
_FUNCTIONS = {
    **{name: name for name in ("abs", "max", "min", "round", "int", "float")},
    **{f"math.{name}": name for name in ("floor", "ceil", "trunc", "isnan", *_ELEMENTARY)},
    **{f"torch.sym_{name}": name for name in ("float", "int", "max", "min", "not", "ite")},
    "torch._sym_sqrt": "sqrt",
    "cast_symbool_to_symint_guardless": "int",
    # SymPy's.
    "Add": "add",
    "Mul": "mul",
    "Pow": "pow",
    "PowByNatural": "pow",
    "Max": "max",
    "Min": "min",
    "FloorDiv": "floordiv",
    "CleanDiv": "floordiv",
    "Mod": "mod",
    "PythonMod": "mod",
    "IntTrueDiv": "truediv",
    "FloatTrueDiv": "truediv",
    "ToFloat": "float",
    "FloorToInt": "floor",
    "CeilToInt": "ceil",
    "TruncToInt": "trunc",
    "RoundToInt": "round",
}
_CONSTANTS = {"inf": math.inf, "math.inf": math.inf, "math.nan": math.nan}


class _UnknownError(Exception):
    pass


def parse_size(text: str) -> Expression:
    """`Mul(Integer(2), Symbol('s0', integer=True))`, or `2*s0`."""
    return _parse(text, None)


def parse_guard(text: str, find_leaf: FindLeaf) -> Expression:
    """`L['x'].size()[0] % 2 == 0`, where `L` holds the arguments."""
    return _parse(text, find_leaf)


def _parse(text: str, find_leaf: FindLeaf | None) -> Expression:
    bounds.check(len(text), bounds.EXPRESSION_CHARACTERS, "the length of a guard or a size")
    with contextlib.suppress(_UnknownError):
        match parse("a guard or a size", text).body:
            case [ast.Expr(node)] if find_leaf and any(map(_is_base, ast.walk(node))):
                return True
            case [ast.Expr(node)]:
                return _Reader(find_leaf).expression(node, 0)
    return Lack(f"the guard `{text[:200]}`")


class _Reader:
    def __init__(self, find_leaf: FindLeaf | None) -> None:
        self._find_leaf = find_leaf

    def expression(self, node: ast.expr, depth: int) -> Expression:
        bounds.check(depth, bounds.NESTING, "the nesting of a guard or a size")

        def applied(function: str | None, *operands: ast.expr) -> Application:
            if not (function and operands):
                raise _UnknownError
            return Application(function, tuple(self.expression(n, depth + 1) for n in operands))

        match node:
            case ast.Constant(bool() | float() as number):
                return number
            case ast.Constant(int() as number):
                # A bound past the range of ints compares as it should as a float.
                return number if number < 1 << 63 else math.inf if number >> 1000 else float(number)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() as number)) if number < 1 << 63:
                return -number
            case ast.UnaryOp(operator, only):
                return applied(_OPERATORS.get(type(operator)), only)
            case ast.BinOp(left, ast.Sub(), ast.Constant(int() as number)):
                return applied("add", left, ast.UnaryOp(ast.USub(), ast.Constant(number)))
            case ast.BinOp(left, operator, right):
                return applied(_OPERATORS.get(type(operator)), left, right)
            case ast.BoolOp(operator, operands):
                return applied(_OPERATORS[type(operator)], *operands)
            case ast.Compare(left, [operator], [right]):
                return applied(_OPERATORS.get(type(operator)), left, right)
            case ast.Compare(left, [first, second], [middle, right]) if not _has_comparison(middle):
                pairs = ast.Compare(left, [first], [middle]), ast.Compare(middle, [second], [right])
                return applied("and", *pairs)
            case ast.IfExp(test, chosen, other):
                return applied("ite", test, chosen, other)
            case ast.Call(ast.Name("Integer"), [number], []):
                return self.expression(number, depth + 1)
            case ast.Call(ast.Name("Symbol"), [ast.Constant(str() as name)]) if not self._find_leaf:
                return Symbol(name)
            case ast.Subscript(
                ast.Call(ast.Attribute(tensor, "size" | "stride" as query), [], []), dim
            ):
                return applied(query, tensor, dim)
            case ast.Call(ast.Attribute(tensor, "storage_offset"), [], []):
                return applied("storage_offset", tensor)
            case ast.Call(callee, operands, []):
                return applied(_FUNCTIONS.get(_dotted(callee)), *operands)
        return self._named(node)

    def _named(self, node: ast.expr) -> Expression:
        if _dotted(node) in _CONSTANTS:
            return _CONSTANTS[_dotted(node)]
        if self._find_leaf is None and isinstance(node, ast.Name):
            return Symbol(node.id)
        if self._find_leaf and (leaf := self._find_leaf(_path(node))):
            return leaf
        raise _UnknownError


def _is_base(node: ast.AST) -> bool:
    """An example that is a view gets guards on the tensor that it views, which no call gives."""
    return isinstance(node, ast.Attribute) and node.attr == "_base"


def _has_comparison(node: ast.expr) -> bool:
    """The middle of `a < b < c` is read twice, so such chains inside each other would double."""
    return any(isinstance(each, ast.Compare) for each in ast.walk(node))


def _dotted(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return name
        case ast.Attribute(ast.Name(module), name):
            return f"{module}.{name}"
    return ""


def _path(node: ast.expr) -> list[object]:
    """`L['x'][0].y` gives `["x", 0, "y"]`."""
    steps: list[object] = []
    while True:
        match node:
            case ast.Name("L"):
                return steps[::-1]
            case ast.Subscript(owner, ast.Constant(key)):
                steps.append(key)
            case ast.Subscript(owner, ast.UnaryOp(ast.USub(), ast.Constant(int() as key))):
                steps.append(-key)
            case ast.Attribute(owner, field):
                steps.append(field)
            case _:
                raise _UnknownError
        node = owner
