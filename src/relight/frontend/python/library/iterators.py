"""The functions that make iterators: the built-in ones, and those of `itertools`."""

from __future__ import annotations

import functools
import itertools
from typing import Any

from relight.errors import an
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import Label
from relight.frontend.python.core.handlers import RAW, handles, splitting
from relight.frontend.python.core.items import Elements
from relight.frontend.python.datamodel import (
    containers,
    conversions,
    iteration,
    members,
    packing,
    slices,
    truthiness,
)
from relight.frontend.python.inference.bounds import item_types
from relight.frontend.python.nn import modules
from relight.frontend.python.source import prelude
from relight.ir.graph import Value
from relight.types.python import FrozenSetType, IteratorType, SetType, StaticType, VarTupleType
from relight.types.structural import INT, NEVER, TENSOR, ListType, TupleType, Type, alternatives


@handles(iter)
def _iter(c: Compiler, source: Value, sentinel: Value | None = None, /) -> Value:
    if sentinel:
        return iteration.call_prelude(c, prelude.until, source, sentinel)
    if members.has_special(source.type, "__iter__"):
        return c.call_method(source, "__iter__", Arguments())
    return iteration.iterator(c, source)


@handles(next)
@splitting
def _next(c: Compiler, source: Value, default: Value | None = None, /) -> Value:
    if members.has_special(source.type, "__next__"):
        if default:
            return iteration.call_prelude(c, prelude.next_or, source, default)
        return c.call_method(source, "__next__", Arguments())
    if source in c.unrolled and not source.name:
        # As in `next(self.parameters())`.
        return next(iter(containers.elements(c, source)), default) or c.fail(StopIteration, None)
    if not isinstance(source.type, IteratorType):
        raise c.error(
            f"`next` takes an iterator, not {an(source.type)}", "make one with `iter(...)`"
        )
    root, done, finished = c.block, Label(), Label()
    c.reach(done, lambda: iteration.advance(c, source, finished))
    if end := c.take(finished):
        c.resume(end)
        c.reach(done, lambda: default or c.fail(StopIteration, None))
    return c.land_with_value(done, root)


def iterators(c: Compiler, sources: tuple[Value, ...]) -> list[Value]:
    result = []
    for position, source in enumerate(sources):
        with c.variant(position):
            result.append(iteration.iterator(c, source))
    return result


def derived(c: Compiler, name: str, inputs: list[Value], item: Type) -> Value:
    """An iterator over others, whose items are as lenient as theirs."""
    result = c.op(name, *inputs, result=IteratorType(item))
    if not c.lenient.isdisjoint(inputs):
        c.lenient.add(result)
    return result


@handles(enumerate)
def _enumerate(c: Compiler, iterable: Value, start: Value | None = None) -> Value:
    source, first = iteration.iterator(c, iterable), conversions.as_index(c, start or c.constant(0))
    return derived(c, "py::enumerate", [source, first], TupleType(INT, *source.type.parts))


@handles(zip, style=RAW)
def _zip(c: Compiler, args: Arguments) -> Value:
    if args.keywords.keys() - {"strict"} or args.mapping:
        raise c.error("`zip` takes only the keyword `strict`")
    is_strict = truthiness.truth(c, args.keywords.get("strict", c.constant(False)))
    if not args.rest:
        if rows_of_modules := modules.zipped(c, args.positional):
            return rows_of_modules
        sources = iterators(c, tuple(args.positional))
        return derived(
            c, "py::zip", [is_strict, *sources], TupleType(*(s.type.parts[0] for s in sources))
        )
    rows = containers.Collector(c, ListType, "rows")
    Elements(packing.positional_list(c, args)).each(
        c, lambda row: rows.add(iteration.iterator(c, row)), ()
    )
    listed = rows.finish()
    c.lenient.add(listed)
    item = c.facts.unify(part for each in alternatives(listed.type.parts[0]) for part in each.parts)
    return derived(c, "py::zip_rows", [is_strict, listed], VarTupleType(item))


@handles(reversed)
@splitting
def _reversed(c: Compiler, source: Value, /) -> Value:
    source = containers.unnested(c, source)
    type_ = source.type
    if members.has_special(type_, "__reversed__"):
        return c.call_method(source, "__reversed__", Arguments())
    if type_ is TENSOR:
        return c.call_method(source, "flip", Arguments([c.constant(0)]))
    if members.has_special(type_, "__getitem__"):
        return iteration.call_prelude(c, prelude.count_down, source, containers.length(c, source))
    if isinstance(type_, StaticType):
        source = containers.readable_list(c, source)
    held = item_types(source.type)
    if held is None or isinstance(type_, (IteratorType, SetType, FrozenSetType)):
        raise c.error(f"{an(type_)} cannot be reversed")
    return derived(c, "py::reversed", [source], c.facts.unify(held))


@handles(map)
def _map(c: Compiler, function: Value, first: Value, /, *others: Value) -> Value:
    rows = _zip(c, Arguments([first, *others]))
    return iteration.call_prelude(c, prelude.starmap, function, rows)


handles(filter)(
    lambda c, function, source, /: iteration.call_prelude(
        c, prelude.keep, function, iteration.iterator(c, source)
    )
)


def _from_library(c: Compiler, function: Any, inputs: list[Value], item: Type) -> Value:
    return derived(c, "py::apply", [c.static(function), *inputs], item)


def _row(count: Value | None, item: Type) -> Type:
    is_short = count and count.is_constant and count.type is INT and 0 <= count.constant <= 16
    return TupleType(*[item] * count.constant) if count and is_short else VarTupleType(item)


@handles(itertools.islice)
def _islice(c: Compiler, iterable: Value, /, *bounds: Value) -> Value:
    source = iteration.iterator(c, iterable)
    limits = [slices.as_bound(c, each) for each in bounds]
    return _from_library(c, itertools.islice, [source, *limits], source.type.parts[0])


@handles(itertools.repeat)
def _repeat(c: Compiler, object: Value, times: Value | None = None) -> Value:
    count = [conversions.as_index(c, times)] if times else []
    return _from_library(c, itertools.repeat, [object, *count], object.type)


@handles(itertools.cycle)
def _cycle(c: Compiler, iterable: Value, /) -> Value:
    source = iteration.iterator(c, iterable)
    return _from_library(c, itertools.cycle, [source], source.type.parts[0])


@handles(itertools.pairwise)
def _pairwise(c: Compiler, iterable: Value, /) -> Value:
    source = iteration.iterator(c, iterable)
    return _from_library(c, itertools.pairwise, [source], TupleType(*source.type.parts * 2))


@handles(itertools.product)
def _product(c: Compiler, *iterables: Value, repeat: Value | None = None) -> Value:
    sources, times = iterators(c, iterables), conversions.as_index(c, repeat or c.constant(1))
    items = [source.type.parts[0] for source in sources]
    row = _row(times, NEVER)
    row = (
        TupleType(*items * len(row.parts))
        if isinstance(row, TupleType)
        else VarTupleType(c.facts.unify(items))
    )
    return _from_library(c, _cartesian, [times, *sources], row)


def _cartesian(repeat: int, *sources: Any) -> Any:
    return itertools.product(*sources, repeat=repeat)


def _selections(function: Any, c: Compiler, iterable: Value, r: Value | None = None) -> Value:
    source, size = iteration.iterator(c, iterable), [conversions.as_index(c, r)] if r else []
    return _from_library(c, function, [source, *size], _row(r, source.type.parts[0]))


for _function in (
    itertools.combinations,
    itertools.combinations_with_replacement,
    itertools.permutations,
):
    handles(_function)(functools.partial(_selections, _function))


@handles(itertools.zip_longest)
def _zip_longest(c: Compiler, *iterables: Value, fillvalue: Value | None = None) -> Value:
    sources, filler = iterators(c, iterables), fillvalue or c.constant(None)
    row = TupleType(*(c.facts.unify([*source.type.parts, filler.type]) for source in sources))
    return _from_library(c, _padded, [filler, *sources], row)


def _padded(filler: Any, *sources: Any) -> Any:
    return itertools.zip_longest(*sources, fillvalue=filler)
