"""The built-in functions that make containers, or reduce them."""

from __future__ import annotations

import functools
from collections import OrderedDict

from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.handlers import CONSUMER, RAW_CONSUMER, handles
from relight.frontend.python.core.items import Items, Source, Unrolled, as_items, value_behind
from relight.frontend.python.datamodel import containers, packing, slices
from relight.frontend.python.operators import reductions
from relight.frontend.python.syntax import cursors
from relight.ir.graph import Value
from relight.types.python import RANGE, FrozenSetType, SetType
from relight.types.structural import DictType, ListType, TupleType

for _extreme in (min, max):
    handles(_extreme, style=RAW_CONSUMER)(functools.partial(reductions.extreme, _extreme.__name__))
handles(any, style=CONSUMER)(lambda c, iterable, /: reductions.quantify(True, c, iterable))
handles(all, style=CONSUMER)(lambda c, iterable, /: reductions.quantify(False, c, iterable))
handles(sum, style=CONSUMER)(
    lambda c, iterable, /, start=None: reductions.total(c, iterable, start)
)


@handles(sorted, style=CONSUMER)
def _sorted(
    c: Compiler,
    iterable: Source,
    /,
    *,
    key: Value | None = None,
    reverse: Value | None = None,
) -> Value:
    result = containers.collect(c, ListType, as_items(iterable))
    reductions.sort(c, result, key, reverse)
    return result


@handles(range)
def _range(c: Compiler, *bounds: Value) -> Value:
    return c.op("py::range", *cursors.range_bounds(c, bounds), result=RANGE)


@handles(slice)
def _slice(
    c: Compiler, first: Value, stop: Value | None = None, step: Value | None = None, /
) -> Value:
    none = c.constant(None)
    return slices.key_value(c, slices.Bounds(first if stop else none, stop or first, step or none))


def _items(given: Source | None) -> Items:
    return as_items(given) if given else Unrolled(())


handles(list, style=CONSUMER)(
    lambda c, given=None, /: containers.collect(c, ListType, _items(given))
)
handles(set, style=CONSUMER)(lambda c, given=None, /: containers.collect(c, SetType, _items(given)))


@handles(frozenset, style=CONSUMER)
def _frozenset(c: Compiler, given: Source | None = None, /) -> Value:
    members = containers.collect(c, SetType, _items(given))
    return c.op("py::frozenset", members, result=FrozenSetType(*members.type.parts))


@handles(tuple, style=CONSUMER)
def _tuple(c: Compiler, given: Source | None = None, /) -> Value:
    items = _items(given)
    if not given:
        return c.make_tuple(())
    if known := value_behind(items, TupleType):
        return c.make_tuple(containers.elements(c, known))
    return containers.frozen(c, containers.collect(c, ListType, items))


@handles(dict, style=RAW_CONSUMER)
def _dict(c: Compiler, args: Arguments) -> Value:
    if len(args.positional) > 1 or args.rest:
        raise c.error("`dict` takes one positional argument at most")
    result = containers.Collector(c, DictType)
    result.add_all(_items(args.items or next(iter(args.positional), None)))
    if args.mapping:
        result.add_all(_items(packing.all_keywords(c, args)))
    else:
        for name, value in args.keywords.items():
            result.add(c.constant(name), value)
    return result.finish()


@handles(dict.fromkeys, style=CONSUMER)
def _from_keys(c: Compiler, keys: Source, value: Value | None = None, /) -> Value:
    result = containers.Collector(c, DictType)
    _items(keys).each(c, lambda key: result.add(key, value or c.constant(None)), ())
    return result.finish()


@handles(OrderedDict, style=RAW_CONSUMER)
def _ordered_dict(c: Compiler, args: Arguments) -> Value:
    entries = _dict(c, args)
    c.facts.widen(("may be ordered", entries.type))
    return c.op("py::OrderedDict", entries, result=entries.type)
