"""Compiles expressions."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

from relight import errors
from relight.errors import CompileError
from relight.frontend.python.inference.bounds import user_class
from relight.frontend.python.objects import attributes, members
from relight.frontend.python.syntax import (
    calls,
    closures,
    comparisons,
    comprehensions,
    conditions,
    containers,
    functions,
    operators,
    subscripts,
    text,
)
from relight.ir.graph import Value
from relight.types.structural import alternatives

if TYPE_CHECKING:
    from relight.frontend.python.compiler import Compiler, Place

_REFUSED = {
    ast.Await: "`await`",
    ast.YieldFrom: "using the value of `yield from`",
}


def value(c: Compiler, node: ast.expr) -> Value:
    with c.at(node):
        try:
            return _compile(c, node)
        except CompileError as error:
            error.at = error.at or errors.Label(c.span)
            raise


def _compile(c: Compiler, node: ast.expr) -> Value:
    match node:
        case ast.Name(id=name):
            return closures.read(c, name)
        case ast.Constant(value=constant):
            return _literal(c, constant)
        case ast.UnaryOp(ast.USub(), ast.Constant(value=int() as size)):
            return _literal(c, -size)
        case ast.Attribute() | ast.Subscript():
            return _member(c, node)
        case ast.Call():
            return calls.call_node(c, node)
        case ast.BinOp():
            return _binary(c, node)
        case ast.UnaryOp(ast.Not(), operand):
            return c.negated(conditions.truth(c, value(c, operand)))
        case ast.UnaryOp(kind, operand):
            return operators.unary(c, type(kind), value(c, operand))
        case ast.Compare(left, [kind], [right]):
            return comparisons.compare_nodes(c, kind, left, right)
        case ast.BoolOp() | ast.Compare():
            return conditions.deciding_value(c, node)
        case ast.IfExp():
            return conditions.chosen_value(c, node)
        case ast.NamedExpr(ast.Name(id=name), given):
            closures.assign(c, name, result := value(c, given))
            return result
        case ast.Tuple() | ast.List() | ast.Set() | ast.Dict():
            return containers.display(c, node)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return comprehensions.value(c, node)
        case ast.JoinedStr():
            return text.joined(c, node)
        case ast.Lambda():
            return closures.make_closure(c, node)
        case ast.Slice():
            return subscripts.key_value(c, subscripts.key_of(c, node))
        case ast.Yield(value=given):
            functions.emit_yield(c, value(c, given) if given else c.constant(None))
            return c.constant(None)
    raise c.unsupported(_REFUSED.get(type(node), f"this `{type(node).__name__}` expression"))


def _member(c: Compiler, node: ast.Attribute | ast.Subscript) -> Value:
    owner = value(c, node.value)
    if isinstance(node, ast.Attribute):
        name = c.definition.mangled(node.attr)
        is_stored = all(members.is_stored(part, name) for part in alternatives(owner.type))
        result = attributes.attribute(c, owner, name, place_of(c, node))
    else:
        is_stored = not any(map(user_class, alternatives(owner.type)))
        result = subscripts.get_item(c, owner, subscripts.key_of(c, node.slice), place_of(c, node))
    if not is_stored:
        c.computed.add(node)
    return result


def _binary(c: Compiler, node: ast.BinOp) -> Value:
    """A long sum leans to the left, and is compiled without recursion."""
    chain = [node]
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    result = value(c, chain[-1].left)
    for step in reversed(chain):
        with c.at(step):
            result = operators.binary(c, type(step.op), result, value(c, step.right))
    return result


def _literal(c: Compiler, constant: object) -> Value:
    if isinstance(constant, bytes):
        raise c.unsupported("`bytes`")
    if isinstance(constant, int) and not -1 << 63 <= constant < 1 << 63:
        raise c.error("this literal does not fit in a 64-bit int")
    return c.static(..., "ellipsis") if constant is ... else c.constant(constant)


def place_of(c: Compiler, node: ast.expr) -> Place | None:
    """Names what an expression reads, if it is simple enough for a test of it to be remembered."""
    match node:
        case _ if node in c.computed:
            return None
        case ast.Name(id=name):
            return (c.key_of(name),)
        case ast.Attribute(value=owner, attr=name) if start := place_of(c, owner):
            return (*start, f".{c.definition.mangled(name)}")
        case ast.Subscript(value=owner, slice=ast.Constant(value=key)) if start := place_of(
            c, owner
        ):
            return (*start, "[", (repr(key),))
        case ast.Subscript(value=owner, slice=ast.Name(id=name)) if start := place_of(c, owner):
            return (*start, "[", c.key_of(name))
    return None
