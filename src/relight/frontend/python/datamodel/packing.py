"""Packs the arguments of a call into a list, a tuple or a dict."""

from __future__ import annotations

from relight.frontend.python.core.arguments import Arguments, is_keyword_pack, keyword_names
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.items import Elements
from relight.frontend.python.datamodel import containers
from relight.ir.graph import Value
from relight.types.structural import DictType, ListType


def positional_list(c: Compiler, args: Arguments, purpose: str = "arguments") -> Value:
    """A new list of all the positional arguments."""
    result = containers.Collector(c, ListType, purpose)
    for value in args.positional:
        result.add(value)
    if args.rest:
        result.add_all(Elements(args.rest))
    return result.finish()


def all_positional(c: Compiler, args: Arguments) -> Value:
    """A tuple of all the positional arguments."""
    if not args.rest:
        return c.make_tuple(args.positional)
    return containers.frozen(c, positional_list(c, args) if args.positional else args.rest)


def all_keywords(c: Compiler, args: Arguments) -> Value:
    """A new dict of all the keyword arguments, in the order that they are written in."""

    def as_table(is_trailing: bool) -> Value:
        names = [name for name in args.keywords if (name in args.trailing) == is_trailing]
        entries = [part for name in names for part in (c.constant(name), args.keywords[name])]
        return containers.new_dict(c, entries, "keywords")

    result = merged_mapping(c, as_table(False), args.mapping) if args.mapping else as_table(False)
    if args.keywords.keys().isdisjoint(args.trailing):
        return result
    with c.variant("trailing"):
        return merged_mapping(c, result, as_table(True))


def as_dict(c: Compiler, value: Value) -> Value:
    """`value`, or if it is the record that stands for `**kwargs`, a dict of its entries."""
    if not is_keyword_pack(value.type):
        return value
    keywords = dict(zip(keyword_names(value.type), containers.elements(c, value)))
    return all_keywords(c, Arguments((), keywords))


def merged_mapping(c: Compiler, first: Value | None, second: Value) -> Value:
    """A new dict of the keywords in both, of which none may be repeated."""
    result = containers.Collector(c, DictType, "merged keywords")
    for each in filter(None, (first, second)):
        result.add_all(Elements(each))
    merged = result.finish()
    if first:
        total = c.op("aten::add", containers.length(c, first), containers.length(c, second))
        c.fail_if(
            c.op("aten::ne", containers.length(c, merged), total),
            TypeError,
            "got multiple values for a keyword argument",
        )
    return merged
