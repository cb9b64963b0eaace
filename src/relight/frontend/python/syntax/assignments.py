"""Compiles assignment, unpacking and `del`."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING

from relight.errors import an
from relight.frontend.python.flow import Label
from relight.frontend.python.inference import declarations
from relight.frontend.python.objects import attribute_writes, attributes, members
from relight.frontend.python.syntax import (
    closures,
    containers,
    expressions,
    iteration,
    operators,
    subscripts,
)
from relight.ir import kinds
from relight.ir.graph import Value
from relight.types.structural import DictType, ListType, TupleType, Type, alternatives

if TYPE_CHECKING:
    from relight.frontend.python.compiler import Compiler

_DISPLAYS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)


def statement(c: Compiler, node: ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Delete) -> None:
    match node:
        case ast.Assign([target], value, str() as comment) if not comment.startswith("ignore"):
            _annotated(c, target, ast.copy_location(ast.Constant(comment), node), value)
        case ast.Assign([ast.Tuple(elts=parts) as target], ast.GeneratorExp() as value) if not any(
            isinstance(each, ast.Starred) for each in parts
        ):
            assign(c, target, _first_items(c, iteration.items(c, value), len(parts) + 1))
        case ast.Assign(targets=targets, value=value):
            result = expressions.value(c, value)
            for target in targets:
                assign(c, target, result)
        case ast.AnnAssign(target=target, annotation=annotation, value=given):
            _annotated(c, target, annotation, given)
        case ast.AugAssign():
            _augmented(c, node)
        case ast.Delete(targets=targets):
            _delete(c, targets)


def _first_items(c: Compiler, items: iteration.Items, most: int) -> Value:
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
        return declarations.declared(c, expressions.value(c, node), bound, what)


def _annotated(c: Compiler, target: ast.expr, annotation: ast.expr, given: ast.expr | None) -> None:
    if c.definition.is_library or c.definition.is_internal:
        if given:
            assign(c, target, expressions.value(c, given))
        return
    bound = c.annotations.read(annotation)
    if isinstance(target, ast.Name):
        c.declared[target.id] = bound
    if given:
        assign(c, target, annotated_value(c, given, bound, f"`{ast.unparse(target)}`"), bound)


def assign(c: Compiler, target: ast.expr, value: Value, bound: Type | None = None) -> None:
    match target:
        case ast.Name(id=name):
            closures.assign(c, name, value)
        case ast.Tuple(elts=targets) | ast.List(elts=targets):
            starred = [i for i, each in enumerate(targets) if isinstance(each, ast.Starred)]
            with c.at(target):
                parts = unpack(c, value, len(targets), starred[0] if starred else None)
            for each, part in zip(targets, parts):
                assign(c, each.value if isinstance(each, ast.Starred) else each, part)
        case ast.Attribute(value=holder, attr=name):
            owner = expressions.value(c, holder)
            with c.at(target):
                _set_attribute(c, target, owner, c.definition.mangled(name), value, bound)
        case ast.Subscript(value=holder, slice=index):
            owner, key = expressions.value(c, holder), subscripts.key_of(c, index)
            with c.at(target):
                subscripts.set_item(c, owner, key, value)
            if isinstance(owner.type, (ListType, DictType)):
                c.believe(expressions.place_of(c, target), value.type)


def _set_attribute(
    c: Compiler, target: ast.expr, owner: Value, name: str, value: Value, bound: Type | None
) -> None:
    attribute_writes.set_attribute(c, owner, name, value, bound)
    if all(members.is_stored(part, name) for part in alternatives(owner.type)):
        c.believe(expressions.place_of(c, target), value.type)


def _augmented(c: Compiler, node: ast.AugAssign) -> None:
    def updated(current: Value) -> Value:
        return operators.in_place(c, node.op, current, node.value)

    target = node.target
    if isinstance(target, ast.Name):
        closures.assign(c, target.id, updated(expressions.value(c, target)))
        return
    owner, place = expressions.value(c, target.value), expressions.place_of(c, target)
    if isinstance(target, ast.Attribute):
        name = c.definition.mangled(target.attr)
        with c.at(target):
            current = attributes.attribute(c, owner, name, place)
        _set_attribute(c, target, owner, name, updated(current), None)
    else:
        key = subscripts.key_of(c, target.slice)
        with c.at(target):
            current = subscripts.get_item(c, owner, key, place)
        subscripts.set_item(c, owner, key, updated(current))


def _delete(c: Compiler, targets: Sequence[ast.expr]) -> None:
    for target in targets:
        match target:
            case ast.Name(id=name):
                closures.delete(c, name)
            case ast.Tuple(elts=inner) | ast.List(elts=inner):
                _delete(c, inner)
            case ast.Subscript(value=holder, slice=index):
                subscripts.delete_item(c, expressions.value(c, holder), subscripts.key_of(c, index))
            case _:
                raise c.unsupported("deleting an attribute")


def unpack(c: Compiler, value: Value, count: int, star: int | None = None) -> Sequence[Value]:
    """`count` values. The one at `star` is a list of all that the others leave."""
    if c.must_split(value):
        whole = c.split(value, lambda one: c.make_tuple(unpack(c, one, count, star)))
        return containers.elements(c, whole)
    fixed, after = count - (star is not None), count - (star or 0) - 1
    if isinstance(value.type, TupleType):
        parts = containers.elements(c, value)
        if len(parts) < fixed or (star is None and len(parts) > fixed):
            raise c.error(f"{an(value.type)} cannot be unpacked into {fixed} values")
        if star is None:
            return parts
        end = len(parts) - after
        return [*parts[:star], containers.new_list(c, parts[star:end]), *parts[end:]]
    items = containers.readable_list(c, value, most=fixed + 1 if star is None else None)
    length = c.op("aten::len", items)
    c.op("py::require_length", length, c.constant(fixed), c.constant(star is not None))
    (element,) = items.type.parts
    if star is None:
        found = c.emit(kinds.LIST_UNPACK, [items], [element] * count).outputs
        return [containers.item_of(c, items, part) for part in found]

    def item(index: int) -> Value:
        return containers.item_of(
            c, items, c.op("py::getitem", items, c.constant(index), result=element)
        )

    bounds = map(c.constant, (star, -after or None, None))
    rest = c.op("py::slice", items, *bounds, result=c.fresh(ListType(element), "rest"))
    return [*map(item, range(star)), rest, *map(item, range(-after, 0))]
