"""Evaluates the arguments of a call, with their `*` and `**`."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace

from relight.errors import an
from relight.frontend.python.core.arguments import Arguments, is_keyword_pack, keyword_names
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.items import Elements, value_behind
from relight.frontend.python.datamodel import containers, packing
from relight.frontend.python.syntax import iterables
from relight.ir.graph import Value
from relight.types.structural import NEVER, STR, DictType, ListType, TupleType


def positional_arguments(c: Compiler, nodes: Sequence[ast.expr]) -> Arguments:
    known: list[Value] = []
    rest: containers.Collector | None = None
    for node in nodes:
        with c.at(node):
            if not isinstance(node, ast.Starred):
                values = [c.evaluate(node)]
            else:
                items = iterables.items(c, node.value)
                if known_tuple := value_behind(items, TupleType):
                    values = list(containers.elements(c, known_tuple))
                else:
                    rest, values = rest or containers.Collector(c, ListType, "starred"), []
                    rest.add_all(items)
            for value in values:
                if rest:
                    rest.add(value)
                else:
                    known.append(value)
    return Arguments(known, rest=rest.finish() if rest else None)


def of_call(c: Compiler, node: ast.Call, consumes: bool) -> Arguments:
    consumes = (
        consumes and bool(node.args) and not any(isinstance(n, ast.Starred) for n in node.args)
    )
    items = iterables.items(c, node.args[0]) if consumes else None
    args, keywords = positional_arguments(c, node.args[consumes:]), dict[str, Value]()
    trailing: list[str] = []

    def add(name: str, value: Value) -> None:
        if name in keywords:
            raise c.error(f"the keyword `{name}` is given twice")
        keywords[name] = value
        if args.mapping:
            trailing.append(name)

    def add_entries(given: ast.expr) -> None:
        """A display of literal keys and of `**kwargs` keeps the type of each entry."""
        entries = _static_entries(c, given)
        for name, value in entries.items() if isinstance(entries, dict) else ():
            add(name, value)
        if isinstance(entries, Value):
            if trailing:
                # Keywords between two mappings have to join them, to keep their place.
                between = Arguments((), {name: keywords.pop(name) for name in trailing})
                with c.variant("between"):
                    table = packing.all_keywords(c, between)
                    args.mapping = packing.merged_mapping(c, args.mapping, table)
                trailing.clear()
            args.mapping = packing.merged_mapping(c, args.mapping, entries)

    for keyword in node.keywords:
        with c.at(keyword.value):
            if keyword.arg:
                add(keyword.arg, c.evaluate(keyword.value))
            else:
                add_entries(keyword.value)
    return replace(args, keywords=keywords, items=items, trailing=trailing)


def _static_entries(c: Compiler, node: ast.expr) -> dict[str, Value] | Value:
    if isinstance(node, ast.Dict) and all(
        isinstance(key, ast.Constant) and isinstance(key.value, str) if key else _is_pack(c, item)
        for key, item in zip(node.keys, node.values)
    ):
        entries: dict[str, Value] = {}
        for key, item in zip(node.keys, node.values):
            inner = (
                {getattr(key, "value", ""): c.evaluate(item)} if key else _static_entries(c, item)
            )
            assert isinstance(inner, dict)
            entries |= inner
        return entries
    if isinstance(node, ast.Name) and _is_pack(c, node):
        pack = c.read_variable(c.key_of(node.id), node.id)
        return dict(zip(keyword_names(pack.type), containers.elements(c, pack)))
    value = c.evaluate(node)
    if c.must_split(value):
        value = containers.collect(c, DictType, Elements(value), "keywords")
    if not isinstance(value.type, DictType) or value.type.key not in (STR, NEVER):
        raise c.error(f"`**` takes a dict with strings for keys, not {an(value.type)}")
    return {} if value.type.key is NEVER else value


def _is_pack(c: Compiler, node: ast.expr) -> bool:
    variable = c.scope.variables.get(c.key_of(node.id)) if isinstance(node, ast.Name) else None
    return variable is not None and is_keyword_pack(variable.type)
