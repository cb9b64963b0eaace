"""Compiles the statements that assign, and `del`."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from relight.frontend.python.core import declarations
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import Label
from relight.frontend.python.core.items import Elements, Items
from relight.frontend.python.datamodel import containers, members
from relight.frontend.python.inference.bounds import is_tensor_for_number
from relight.frontend.python.operators import arithmetic, subscripts
from relight.frontend.python.syntax import iterables, targets, variables
from relight.ir.graph import Value
from relight.types.structural import ListType, Type, alternatives

_DISPLAYS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)


def statement(c: Compiler, node: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete) -> None:
    match node:
        case ast.Assign([ast.Name() | ast.Attribute() as lone], value, str() as comment) if (
            not comment.startswith("ignore")
        ):
            _annotated(c, lone, ast.copy_location(ast.Constant(comment), node), value)
        case ast.Assign([ast.Tuple(elts=parts) as row], ast.GeneratorExp() as value) if not any(
            isinstance(each, ast.Starred) for each in parts
        ):
            targets.assign(c, row, _first_items(c, iterables.items(c, value), len(parts) + 1))
        case ast.Assign(targets=nodes, value=value):
            result = c.evaluate(value)
            for target in nodes:
                targets.assign(c, target, result)
        case ast.AnnAssign(target=target, annotation=annotation, value=given):
            _annotated(c, target, annotation, given)
        case ast.AugAssign():
            _augmented(c, node)
        case ast.Delete(targets=nodes):
            _delete(c, nodes)


def _first_items(c: Compiler, items: Items, most: int) -> Value:
    """A list, so that `q, k = (f(x) for x in xs)` needs no generator."""
    root, done, result = c.block, Label(), containers.Collector(c, ListType)

    def add(item: Value) -> None:
        result.add(item)
        c.require(c.op("aten::lt", c.op("aten::len", result.finish()), c.constant(most)), done)

    c.reach(done, lambda: items.each(c, add, ()))
    c.land(done, root)
    return result.finish()


def annotated_value(c: Compiler, node: ast.expr, bound: Type, what: str) -> Value:
    with c.at(node):
        if isinstance(node, _DISPLAYS):
            declarations.expect(c, bound)
        value = c.evaluate(node)
        if is_tensor_for_number(value.type, bound):
            return value
        return declarations.declared(c, value, bound, what)


def _annotated(c: Compiler, target: ast.expr, annotation: ast.expr, given: ast.expr | None) -> None:
    if c.definition.is_library or c.definition.is_internal:
        if given:
            targets.assign(c, target, c.evaluate(given))
        return
    bound = c.annotations.read(annotation)
    if isinstance(target, ast.Name):
        c.declared[target.id] = bound
    if given:
        targets.assign(
            c, target, annotated_value(c, given, bound, f"`{ast.unparse(target)}`"), bound
        )


def _augmented(c: Compiler, node: ast.AugAssign) -> None:
    def updated(current: Value) -> Value:
        return _updated(c, node.op, current, node.value)

    target = node.target
    if isinstance(target, ast.Name):
        variables.assign(c, target.id, updated(c.evaluate(target)))
        return
    owner, place = c.evaluate(target.value), targets.place_of(c, target)
    if isinstance(target, ast.Attribute):
        name = c.definition.mangled(target.attr)
        with c.at(target):
            current = c.attribute(owner, name, place)
        targets.set_attribute(c, target, owner, name, updated(current), None)
    else:
        key = targets.key_of(c, target.slice)
        with c.at(target):
            current = subscripts.get_item(c, owner, key, place)
        subscripts.set_item(c, owner, key, updated(current))


def _delete(c: Compiler, nodes: Sequence[ast.expr]) -> None:
    for target in nodes:
        match target:
            case ast.Name(id=name):
                variables.delete(c, name)
            case ast.Tuple(elts=inner) | ast.List(elts=inner):
                _delete(c, inner)
            case ast.Subscript(value=holder, slice=index):
                subscripts.delete_item(c, c.evaluate(holder), targets.key_of(c, index))
            case _:
                raise c.unsupported("deleting an attribute")


def _updated(c: Compiler, kind: ast.operator, target: Value, operand: ast.expr) -> Value:
    if isinstance(target.type, ListType) and isinstance(kind, ast.Add):
        items = iterables.items(c, operand)
        if isinstance(items, Elements) and any(
            members.has_special(part, "__radd__") for part in alternatives(items.value.type)
        ):
            return arithmetic.in_place(c, ast.Add, target, items.value)
        containers.extend(c, target, items)
        return target
    return arithmetic.in_place(c, type(kind), target, c.evaluate(operand))
