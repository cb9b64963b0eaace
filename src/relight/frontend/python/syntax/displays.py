"""Compiles displays: `(a, b)`, `[a, *b]`, `{a}` and `{k: v}`."""

from __future__ import annotations

import ast

from relight.errors import an
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.items import Elements
from relight.frontend.python.datamodel import containers, packing
from relight.frontend.python.datamodel.containers import Collector
from relight.frontend.python.inference.bounds import item_types
from relight.frontend.python.syntax import iterables, spreading
from relight.ir.graph import Value
from relight.types.python import SetType
from relight.types.structural import DictType


def display(c: Compiler, node: ast.Tuple | ast.List | ast.Set | ast.Dict) -> Value:
    if isinstance(node, ast.Dict):
        return _dict_display(c, node)
    if isinstance(node, ast.Set):
        result = Collector(c, SetType)
        for each in node.elts:
            with c.at(each):
                if isinstance(each, ast.Starred):
                    result.add_all(iterables.items(c, each.value))
                else:
                    result.add(c.evaluate(each))
        return result.finish()
    args = spreading.positional_arguments(c, node.elts)
    if isinstance(node, ast.Tuple):
        return packing.all_positional(c, args)
    return (
        packing.positional_list(c, args, "made")
        if args.rest
        else containers.new_list(c, args.positional)
    )


def _mapping(c: Compiler, node: ast.expr) -> Value:
    value = c.evaluate(node)
    if item_types(value.type) is not None and not isinstance(value.type, DictType):
        raise c.error(f"`**` takes a mapping, not {an(value.type)}")
    return value


def _dict_display(c: Compiler, node: ast.Dict) -> Value:
    if None in node.keys:
        result = Collector(c, DictType)
        for key, item in zip(node.keys, node.values):
            with c.at(item):
                if key:
                    result.add(c.evaluate(key), c.evaluate(item))
                else:
                    result.add_all(Elements(_mapping(c, item)))
        return result.finish()
    return containers.new_dict(
        c,
        [c.evaluate(part) for pair in zip(node.keys, node.values) for part in pair if part],
    )
