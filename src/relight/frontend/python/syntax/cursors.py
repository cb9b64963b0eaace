"""Compiles the loop over a value, or over `range`, `zip` and their kin with no iterator."""

from __future__ import annotations

import ast
import enum
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence

from relight.frontend.python.core import constants, global_values, loops
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import Label
from relight.frontend.python.core.items import Body, Unrolled
from relight.frontend.python.datamodel import containers, conversions, iteration
from relight.frontend.python.inference.bounds import item_types, mixed_in
from relight.frontend.python.nn import modules
from relight.ir.graph import Value
from relight.types.python import RANGE, IteratorType, StaticType, VarTupleType
from relight.types.structural import INT, STR, TENSOR, ListType, TupleType

_MOST_UNROLLED = 64


class Cursor:
    """Items that are asked for by number, so that several can advance together.

    `fetch` jumps to its label if there is no such item. It is never asked for one past `count`.
    With `copies`, that is the most there are, and each is asked for by a constant.
    """

    def __init__(
        self, count: Value | None, fetch: Callable[[Value, Label], Value], copies: int | None = None
    ) -> None:
        self.count = count
        self.copies = copies
        self.fetch = fetch

    def each(self, c: Compiler, body: Body, assigned: Sequence[Hashable]) -> None:
        root, finished = c.block, Label()

        def trip(index: Value) -> None:
            body(self.fetch(index, finished))

        if self.copies is None:
            c.reach(finished, lambda: loops.loop(c, self.count, trip, assigned))
        else:
            indices = Unrolled([c.constant(index) for index in range(self.copies)])
            c.reach(finished, lambda: indices.each(c, trip, assigned))
        c.land(finished, root)


def iterate(c: Compiler, value: Value, body: Body, assigned: Sequence[Hashable]) -> None:
    value = containers.unnested(c, value)
    type_ = value.type
    if c.must_split(value):
        c.split(value, lambda one: c.iterate(one, body, assigned))
    elif (
        isinstance(type_, TupleType)
        and len(set(type_.parts)) != 1
        and len(type_.parts) <= _MOST_UNROLLED
    ):
        Unrolled(containers.elements(c, value)).each(c, body, assigned)
    else:
        cursor(c, value).each(c, body, assigned)


def _is_below(c: Compiler, index: Value, limit: Value) -> Value:
    return c.op("aten::lt", index, limit)


def _range(c: Compiler, start: Value, end: Value, step: Value) -> Cursor:
    if start.is_constant and step.is_constant and (start.constant, step.constant) == (0, 1):
        return Cursor(end, lambda index, _: index)
    if not (step.is_constant and step.constant):
        c.fail_if(
            c.op("aten::eq", step, c.constant(0)), ValueError, "range() arg 3 must not be zero"
        )
    count = c.op("aten::__range_length", start, end, step)
    return Cursor(count, lambda index, _: c.op("aten::__derive_index", index, start, step))


def range_bounds(c: Compiler, given: Sequence[Value]) -> list[Value]:
    if not 1 <= len(given) <= 3:
        raise c.error(f"`range` takes 1 to 3 arguments, not {len(given)}")
    bounds = [conversions.as_index(c, value) for value in given]
    return [*[c.constant(0)] * (len(given) == 1), *bounds, c.constant(1)][:3]


def _unrolled(c: Compiler, value: Value) -> Cursor | None:
    known = modules.unrolled_items(c, value)
    if known is None:
        return None
    return Cursor(c.constant(len(known)), lambda index, _: known[index.constant], len(known))


def _indexed(c: Compiler, value: Value) -> Cursor | None:
    """A cursor over a value whose length cannot change, or None for any other."""
    type_ = value.type
    if type_ == RANGE:
        names = ("start", "stop", "step")
        return _range(
            c, *(c.op("py::field", value, c.constant(name), result=INT) for name in names)
        )
    if type_ is TENSOR:
        c.fail_if(
            c.op("aten::eq", c.op("aten::dim", value), c.constant(0)),
            TypeError,
            "iteration over a 0-d tensor",
        )
        return Cursor(
            c.op("aten::len", value), lambda i, _: c.op("aten::select", value, c.constant(0), i)
        )
    if isinstance(type_, (TupleType, VarTupleType)) or STR in (type_, mixed_in(type_)):
        return Cursor(containers.length(c, value), lambda i, _: containers.item_at(c, value, i))
    if isinstance(type_, StaticType) and isinstance(type_.value, enum.EnumType):
        members = [constants.from_python(c, member) for member in type_.value]  # type: ignore[var-annotated]
        return _indexed(c, c.make_tuple(members))
    return None


def _list_item(c: Compiler, items: Value, index: Value, finished: Label) -> Value:
    """Reads the list's length on each trip, since the loop's body may change it."""
    c.require(_is_below(c, index, c.op("aten::len", items)), finished)
    return containers.item_at(c, items, index)


def cursor(c: Compiler, value: Value) -> Cursor:
    value = containers.unnested(c, value)
    if found := _unrolled(c, value):
        return found
    if isinstance(value.type, ListType):
        return Cursor(None, functools.partial(_list_item, c, value))
    if found := _indexed(c, value):
        return found
    source = iteration.iterator(c, value)
    runs_code = item_types(value.type) is None or isinstance(value.type, IteratorType)
    return Cursor(None, lambda _, finished: iteration.advance(c, source, finished, runs_code))


def _reversed(c: Compiler, value: Value) -> Cursor | None:
    if isinstance(value.type, ListType):
        count = c.op("aten::len", value)
        return _backwards(c, Cursor(count, functools.partial(_list_item, c, value)))
    found = None if value.type is TENSOR else _unrolled(c, value) or _indexed(c, value)
    return found and _backwards(c, found)


def _backwards(c: Compiler, forward: Cursor) -> Cursor:
    assert forward.count
    last = c.op("aten::sub", forward.count, c.constant(1))
    return Cursor(
        forward.count,
        lambda i, finished: forward.fetch(c.op("aten::sub", last, i), finished),
        forward.copies,
    )


def _zipped(c: Compiler, cursors: Sequence[Cursor]) -> Cursor:
    counts = [each.count for each in cursors if each.count]
    copies = min((each.copies for each in cursors if each.copies is not None), default=None)
    count = counts[0] if len(counts) == len(cursors) and copies is None else None
    for other in counts[1:] if count else ():
        count = c.op("prim::min", count, other)  # type: ignore[arg-type]

    def fetch(index: Value, finished: Label) -> Value:
        row = []
        for each in cursors:
            if each.count and not count:
                c.require(_is_below(c, index, each.count), finished)
            row.append(each.fetch(index, finished))
        return c.make_tuple(row)

    return Cursor(count, fetch, copies)


def _numbered(c: Compiler, source: Cursor, start: Value | None) -> Cursor:
    first = start and conversions.as_index(c, start)

    def fetch(index: Value, finished: Label) -> Value:
        item = source.fetch(index, finished)
        return c.make_tuple([c.op("py::add", first, index, result=INT) if first else index, item])

    return Cursor(source.count, fetch, source.copies)


def built_in_called(c: Compiler, node: ast.expr) -> object:
    """Which of Python's functions a plain call calls, told without compiling anything."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return None
    is_plain = not any(isinstance(each, ast.Starred) for each in node.args) and node.args
    name = node.func.id
    if not is_plain or c.is_local(name):
        return None
    found = c.definition.lookup(name)
    global_values.note_name(c, name, found)
    return found


def direct_cursor(c: Compiler, node: ast.expr) -> Cursor | None:
    function = built_in_called(c, node)
    if not isinstance(node, ast.Call):
        return None
    args, keywords = node.args, [keyword.arg for keyword in node.keywords]
    with c.at(node):
        if function is range and not keywords:
            return _range(c, *range_bounds(c, [c.evaluate(each) for each in args]))
        if function is itertools.repeat and len(args) == 2 and not keywords:
            item, times = (c.evaluate(each) for each in args)
            return Cursor(conversions.as_index(c, times), lambda index, _: item)
        if function is zip and not keywords:
            return _zipped(c, [_cursor_of(c, each) for each in args])
        if function is enumerate and keywords in ([], ["start"]) and len(args) + len(keywords) <= 2:
            source, starts = _cursor_of(c, args[0]), [*args[1:], *(k.value for k in node.keywords)]
            return _numbered(c, source, c.evaluate(starts[0]) if starts else None)
        if function is reversed and len(args) == 1 and not keywords:
            if built_in_called(c, args[0]) is range:
                return _backwards(c, _cursor_of(c, args[0]))
            value = containers.unnested(c, c.evaluate(args[0]))
            return _reversed(c, value) or cursor(c, c.call_static(reversed, Arguments([value])))
    return None


def _cursor_of(c: Compiler, node: ast.expr) -> Cursor:
    with c.at(node):
        return direct_cursor(c, node) or cursor(c, c.evaluate(node))
