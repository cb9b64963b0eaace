"""Iteration. What a loop consumes directly is compiled into that loop, and makes no iterator."""

from __future__ import annotations

import ast
import enum
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Protocol

from relight.errors import an
from relight.frontend.python import loops
from relight.frontend.python.arguments import Arguments
from relight.frontend.python.flow import Label
from relight.frontend.python.inference import constants, global_reads
from relight.frontend.python.inference.bounds import item_types, mixed_in
from relight.frontend.python.library import prelude
from relight.frontend.python.nn import modules
from relight.frontend.python.objects import members
from relight.frontend.python.syntax import calls, comprehensions, containers, expressions
from relight.ir.graph import Node, Value
from relight.ops.registry.table import overloads
from relight.types.python import RANGE, IteratorType, StaticType, VarTupleType
from relight.types.structural import BOOL, INT, STR, TENSOR, ListType, TupleType, Type

if TYPE_CHECKING:
    from relight.frontend.python.compiler import Compiler

Body = Callable[[Value], object]

_MOST_UNROLLED = 64


class Items(Protocol):
    def each(self, c: Compiler, body: Body, assigned: Sequence[Hashable]) -> None:
        """Compiles `body` for each item. `assigned` are the variables that it may assign."""


# What a function that consumes an iterable is given.
Source = Value | Items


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


class Unrolled:
    """Each item gets a copy of the body, for its own type."""

    def __init__(self, values: Sequence[Value]) -> None:
        self._values = values

    def each(self, c: Compiler, body: Body, assigned: Sequence[Hashable]) -> None:
        root = c.block
        for position, value in enumerate(self._values):
            with c.variant(position):
                body(value)
            c.flatten(root)


class Elements:
    """The items of any value."""

    def __init__(self, value: Value) -> None:
        self.value = value

    def each(self, c: Compiler, body: Body, assigned: Sequence[Hashable]) -> None:
        value = containers.unnested(c, self.value)
        type_ = value.type
        if c.must_split(value):
            c.split(value, lambda one: Elements(one).each(c, body, assigned))
        elif (
            isinstance(type_, TupleType)
            and len(set(type_.parts)) != 1
            and len(type_.parts) <= _MOST_UNROLLED
        ):
            Unrolled(containers.elements(c, value)).each(c, body, assigned)
        else:
            cursor(c, value).each(c, body, assigned)


class _Mapped:
    def __init__(self, function: Value, source: Items, node: ast.expr) -> None:
        self._function = function
        self._source = source
        self._node = node

    def each(self, c: Compiler, body: Body, assigned: Sequence[Hashable]) -> None:
        def step(item: Value) -> None:
            with c.at(self._node):
                result = calls.call(c, self._function, Arguments([item]))
            body(result)

        self._source.each(c, step, assigned)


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
    bounds = [containers.as_index(c, value) for value in given]
    return [*[c.constant(0)] * (len(given) == 1), *bounds, c.constant(1)][:3]


def _unrolled(c: Compiler, value: Value) -> Cursor | None:
    known = modules.unrolled_items(c, value)
    if known is None:
        return None
    return Cursor(c.constant(len(known)), lambda index, _: known[index.constant], len(known))


def _indexed(c: Compiler, value: Value) -> Cursor | None:
    """For what has a length that cannot change."""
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
    """The length is looked at each time, since the loop's body may change it."""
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
    source = iterator(c, value)
    runs_code = item_types(value.type) is None or isinstance(value.type, IteratorType)
    return Cursor(None, lambda _, finished: advance(c, source, finished, runs_code))


def advance(c: Compiler, source: Value, finished: Label, runs_code: bool = True) -> Value:
    (operator,) = overloads("py::next")
    node = Node("py::next", [source], [BOOL, *source.type.parts], c.span, operator.schema)
    has_item, item = c.block.append(node).outputs
    if runs_code:
        c.doubt()
    c.require(has_item, finished)
    return containers.item_of(c, source, c.reachable(item))


def iterator(c: Compiler, value: Value) -> Value:
    """A Python iterator over any value."""
    value = containers.unnested(c, value)
    type_ = value.type
    if c.must_split(value):
        return c.split(value, lambda one: iterator(c, one))
    if isinstance(type_, IteratorType):
        return value
    if members.has_special(type_, "__iter__"):
        made = calls.call_method(c, value, "__iter__", Arguments())
        has_next = members.has_special(made.type, "__next__")
        return calls.call_prelude(c, prelude.drive, made) if has_next else iterator(c, made)
    if members.has_special(type_, "__getitem__") and not isinstance(type_, TupleType):
        return calls.call_prelude(c, prelude.count_through, value)
    if type_ is TENSOR or (
        isinstance(type_, StaticType) and isinstance(type_.value, enum.EnumType)
    ):
        return calls.call_prelude(c, prelude.each, value)
    held = item_types(mixed_in(type_) or type_)
    if held is None:
        raise c.error(f"{an(type_)} cannot be iterated over")
    result = c.op("py::iter", value, result=IteratorType(c.facts.unify(held)))
    if containers.has_lenient_items(c, value):
        c.lenient.add(result)
    return result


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
    first = start and containers.as_index(c, start)

    def fetch(index: Value, finished: Label) -> Value:
        item = source.fetch(index, finished)
        return c.make_tuple([c.op("py::add", first, index, result=INT) if first else index, item])

    return Cursor(source.count, fetch, source.copies)


def _built_in_called(c: Compiler, node: ast.expr) -> object:
    """Which of Python's functions a plain call calls, told without compiling anything."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return None
    is_plain = not any(isinstance(each, ast.Starred) for each in node.args) and node.args
    name = node.func.id
    if not is_plain or c.is_local(name):
        return None
    found = c.definition.lookup(name)
    global_reads.note_name(c, name, found)
    return found


def _direct_cursor(c: Compiler, node: ast.expr) -> Cursor | None:
    function = _built_in_called(c, node)
    if not isinstance(node, ast.Call):
        return None
    args, keywords = node.args, [keyword.arg for keyword in node.keywords]
    with c.at(node):
        if function is range and not keywords:
            return _range(c, *range_bounds(c, [expressions.value(c, each) for each in args]))
        if function is itertools.repeat and len(args) == 2 and not keywords:
            item, times = (expressions.value(c, each) for each in args)
            return Cursor(containers.as_index(c, times), lambda index, _: item)
        if function is zip and not keywords:
            return _zipped(c, [_cursor_of(c, each) for each in args])
        if function is enumerate and keywords in ([], ["start"]) and len(args) + len(keywords) <= 2:
            source, starts = _cursor_of(c, args[0]), [*args[1:], *(k.value for k in node.keywords)]
            return _numbered(c, source, expressions.value(c, starts[0]) if starts else None)
        if function is reversed and len(args) == 1 and not keywords:
            if _built_in_called(c, args[0]) is range:
                return _backwards(c, _cursor_of(c, args[0]))
            value = containers.unnested(c, expressions.value(c, args[0]))
            return _reversed(c, value) or cursor(
                c, calls.call_static(c, reversed, Arguments([value]))
            )
    return None


def _cursor_of(c: Compiler, node: ast.expr) -> Cursor:
    with c.at(node):
        return _direct_cursor(c, node) or cursor(c, expressions.value(c, node))


def items(c: Compiler, node: ast.expr) -> Items:
    """Evaluates as much of an iterable as Python does before the first item is asked for."""
    if isinstance(node, ast.GeneratorExp):
        return comprehensions.Generated(c, node)
    if _built_in_called(c, node) is map and isinstance(node, ast.Call):
        if len(node.args) == 2 and not node.keywords:
            return _Mapped(expressions.value(c, node.args[0]), items(c, node.args[1]), node)
    return _direct_cursor(c, node) or Elements(expressions.value(c, node))


def as_items(given: Source) -> Items:
    return Elements(given) if isinstance(given, Value) else given


def value_behind(source: Items, kind: type[Type]) -> Value | None:
    """The value whose items these are, if its type is of that kind."""
    if isinstance(source, Elements) and isinstance(source.value.type, kind):
        return source.value
    return None
