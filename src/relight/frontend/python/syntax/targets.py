"""What can be assigned to: a name, an attribute, an item, or several of those."""

from __future__ import annotations

import ast

from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import Place
from relight.frontend.python.datamodel import containers, members
from relight.frontend.python.datamodel.slices import Bounds, Key
from relight.frontend.python.objects import attribute_writes
from relight.frontend.python.operators import subscripts
from relight.frontend.python.syntax import variables
from relight.ir.graph import Value
from relight.types.structural import DictType, ListType, Type, alternatives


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


def key_of(c: Compiler, node: ast.expr) -> Key:
    def entry(part: ast.expr) -> Value | Bounds:
        if not isinstance(part, ast.Slice):
            return c.evaluate(part)
        bounds = (part.lower, part.upper, part.step)
        return Bounds(*(c.evaluate(each) if each else c.constant(None) for each in bounds))

    if isinstance(node, ast.Tuple) and not any(isinstance(each, ast.Starred) for each in node.elts):
        return [entry(part) for part in node.elts]
    return entry(node)


def assign(c: Compiler, target: ast.expr, value: Value, bound: Type | None = None) -> None:
    match target:
        case ast.Name(id=name):
            variables.assign(c, name, value)
        case ast.Tuple(elts=targets) | ast.List(elts=targets):
            starred = [i for i, each in enumerate(targets) if isinstance(each, ast.Starred)]
            with c.at(target):
                parts = containers.unpack(c, value, len(targets), starred[0] if starred else None)
            for each, part in zip(targets, parts):
                assign(c, each.value if isinstance(each, ast.Starred) else each, part)
        case ast.Attribute(value=holder, attr=name):
            owner = c.evaluate(holder)
            with c.at(target):
                set_attribute(c, target, owner, c.definition.mangled(name), value, bound)
        case ast.Subscript(value=holder, slice=index):
            owner, key = c.evaluate(holder), key_of(c, index)
            with c.at(target):
                subscripts.set_item(c, owner, key, value)
            if isinstance(owner.type, (ListType, DictType)):
                c.believe(place_of(c, target), value.type)


def set_attribute(
    c: Compiler, target: ast.expr, owner: Value, name: str, value: Value, bound: Type | None
) -> None:
    attribute_writes.set_attribute(c, owner, name, value, bound)
    if all(members.is_stored(part, name) for part in alternatives(owner.type)):
        c.believe(place_of(c, target), value.type)
