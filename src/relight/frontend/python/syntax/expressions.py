"""Compiles expressions."""

from __future__ import annotations

import ast

from relight import errors
from relight.errors import CompileError
from relight.frontend.python.core import handlers
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import containers, members, packing, slices, truthiness
from relight.frontend.python.inference.bounds import user_class
from relight.frontend.python.nn import modules
from relight.frontend.python.objects import methods, type_tests
from relight.frontend.python.operators import arithmetic, comparisons, subscripts, text
from relight.frontend.python.syntax import (
    comprehensions,
    conditions,
    displays,
    functions,
    spreading,
    targets,
    variables,
)
from relight.ir.graph import Value
from relight.types.python import NESTED, ExceptionType, StaticType
from relight.types.structural import ANY, alternatives

_REFUSED = {
    ast.Await: "`await`",
    ast.YieldFrom: "using the value of `yield from`",
}


def evaluate(c: Compiler, node: ast.expr) -> Value:
    with c.at(node):
        try:
            return _compile(c, node)
        except CompileError as error:
            error.at = error.at or errors.Label(c.span)
            raise


def _compile(c: Compiler, node: ast.expr) -> Value:
    match node:
        case ast.Name(id=name):
            return packing.as_dict(c, variables.read(c, name))
        case ast.Constant(value=constant):
            return _literal(c, constant)
        case ast.UnaryOp(ast.USub(), ast.Constant(value=int() as size)):
            return _literal(c, -size)
        case ast.Attribute() | ast.Subscript():
            return _member(c, node)
        case ast.Call():
            return _call(c, node)
        case ast.BinOp():
            return _binary(c, node)
        case ast.UnaryOp(ast.Not(), operand):
            return c.negated(truthiness.truth(c, c.evaluate(operand)))
        case ast.UnaryOp(kind, operand):
            return arithmetic.unary(c, type(kind), c.evaluate(operand))
        case ast.Compare(left, [kind], [right]):
            return _comparison(c, kind, left, right)
        case ast.BoolOp() | ast.Compare():
            return conditions.deciding_value(c, node)
        case ast.IfExp():
            return conditions.chosen_value(c, node)
        case ast.NamedExpr(ast.Name(id=name), given):
            variables.assign(c, name, result := c.evaluate(given))
            return result
        case ast.Tuple() | ast.List() | ast.Set() | ast.Dict():
            return displays.display(c, node)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return comprehensions.value(c, node)
        case ast.JoinedStr():
            return _f_string(c, node)
        case ast.Lambda():
            return variables.make_closure(c, node)
        case ast.Slice():
            return slices.key_value(c, targets.key_of(c, node))
        case ast.Yield(value=given):
            functions.emit_yield(c, c.evaluate(given) if given else c.constant(None))
            return c.constant(None)
    raise c.unsupported(_REFUSED.get(type(node), f"this `{type(node).__name__}` expression"))


def _member(c: Compiler, node: ast.Attribute | ast.Subscript) -> Value:
    owner = c.evaluate(node.value)
    if isinstance(node, ast.Attribute):
        name = c.definition.mangled(node.attr)
        is_stored = all(members.is_stored(part, name) for part in alternatives(owner.type))
        result = c.attribute(owner, name, targets.place_of(c, node))
    else:
        is_stored = not any(map(user_class, alternatives(owner.type)))
        result = subscripts.get_item(
            c, owner, targets.key_of(c, node.slice), targets.place_of(c, node)
        )
    if not is_stored:
        c.computed.add(node)
    return result


def _binary(c: Compiler, node: ast.BinOp) -> Value:
    """A long sum leans to the left, and is compiled without recursion."""
    chain = [node]
    while isinstance(chain[-1].left, ast.BinOp):
        chain.append(chain[-1].left)
    result = c.evaluate(chain[-1].left)
    for step in reversed(chain):
        with c.at(step):
            result = arithmetic.binary(c, type(step.op), result, c.evaluate(step.right))
    return result


def _literal(c: Compiler, constant: object) -> Value:
    if isinstance(constant, bytes):
        raise c.unsupported("`bytes`")
    if isinstance(constant, int) and not -1 << 63 <= constant < 1 << 63:
        raise c.error("this literal does not fit in a 64-bit int")
    return c.static(..., "ellipsis") if constant is ... else c.constant(constant)


def _call(c: Compiler, node: ast.Call) -> Value:
    if isinstance(node.func, ast.Attribute):
        receiver, name = c.evaluate(node.func.value), c.definition.mangled(node.func.attr)
        if name in methods.LIST_METHODS and not hasattr(tuple, name):
            containers.expect_list(c, receiver)
        if any(methods.is_method(c, part, name) for part in alternatives(receiver.type)):
            return c.call_method(
                receiver, name, spreading.of_call(c, node, methods.consumes(receiver.type, name))
            )
        with c.at(node.func):
            callee = c.attribute(receiver, name, targets.place_of(c, node.func))
    else:
        callee = c.evaluate(node.func)
    target = callee.type.value if isinstance(callee.type, StaticType) else None
    if form := handlers.special_form(target):
        return form(c, node)
    return c.call_value(callee, spreading.of_call(c, node, handlers.consumes(target, node)))


def _comparison(c: Compiler, kind: ast.cmpop, left: ast.expr, right: ast.expr) -> Value:
    match left, kind, right:
        case ast.Constant(str() as name), ast.In() | ast.NotIn(), ast.Attribute(owner, "__dict__"):
            value = c.evaluate(owner)
            if any(map(modules.is_module, alternatives(value.type))):
                raise c.unsupported("`__dict__` of a module", "use `hasattr`")
            is_there = members.is_assigned(c, value, name)
            return is_there if isinstance(kind, ast.In) else c.negated(is_there)
    if test := _class_comparison(c, kind, left, right):
        return test
    return comparisons.compare(c, kind, c.evaluate(left), c.evaluate(right))


def _class_comparison(
    c: Compiler, kind: ast.cmpop, left: ast.expr, right: ast.expr
) -> Value | None:
    """`type(x) is C`, which narrows `x`."""
    match left, kind:
        case ast.Call(
            ast.Name("type"), [subject], []
        ), ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq() if (
            not c.is_local("type")
            and c.definition.lookup("type") is type
            and isinstance(right, (ast.Name, ast.Attribute))
        ):
            value, class_ = c.evaluate(subject), c.evaluate(right)
            is_open = any(
                p is ANY or p is NESTED or isinstance(p, ExceptionType)
                for p in alternatives(value.type)
            )
            if isinstance(class_.type, StaticType) and not is_open:
                test = type_tests.has_class(c, value, type_tests.classes_in(c, class_))
            else:
                test = comparisons.identical(c, type_tests.type_of(c, value), class_)
            return c.negated(test) if isinstance(kind, (ast.IsNot, ast.NotEq)) else test
    return None


_CONVERSIONS = {ord("s"): "str", ord("r"): "repr", ord("a"): "ascii"}


def _f_string(c: Compiler, node: ast.JoinedStr) -> Value:
    parts = []
    for piece in node.values:
        if not isinstance(piece, ast.FormattedValue):
            assert isinstance(piece, ast.Constant)
            parts.append(c.constant(piece.value))
            continue
        # Before Python 3.12 the parts of an f-string may share one span.
        with c.variant(len(parts)):
            value = c.evaluate(piece.value)
            spec = c.evaluate(piece.format_spec) if piece.format_spec else c.constant("")
            if piece.conversion in _CONVERSIONS:
                value = text.convert(c, value, _CONVERSIONS[piece.conversion])
            parts.append(text.formatted(c, value, spec))
    return parts[0] if len(parts) == 1 else c.op("py::concatenate", *parts)
