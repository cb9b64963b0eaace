"""Compiles `sum`, `prod`, `any`, `all`, `min`, `max` and sorting."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable

from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.flow import Label
from relight.frontend.python.core.items import (
    Elements,
    Items,
    Source,
    Unrolled,
    as_items,
    value_behind,
)
from relight.frontend.python.datamodel import containers, packing, protocols, truthiness
from relight.frontend.python.inference.bounds import REALS, is_numeric
from relight.frontend.python.operators import arithmetic, comparisons
from relight.ir.graph import Value
from relight.types.structural import (
    FLOAT,
    INT,
    NEVER,
    NONE,
    STR,
    ListType,
    Type,
    alternatives,
    union,
)

# Since Python 3.12, `sum` compensates for the rounding of floats.
_SUM_COMPENSATES = sys.version_info >= (3, 12)


class _Accumulator:
    """A hidden variable, which a reduction's loop carries."""

    def __init__(self, c: Compiler, purpose: str, initial: Value) -> None:
        self._c = c
        self.key = c.stable_key(purpose)
        self.set(initial)

    def get(self) -> Value:
        return self._c.read_variable(self.key)

    def set(self, value: Value) -> None:
        self._c.bind_variable(self.key, value)

    def take(self) -> Value:
        value = self.get()
        self._c.bind_variable(self.key, None)
        return value


def _fold(c: Compiler, items: Items, start: Value, step: Callable[[Value, Value], Value]) -> Value:
    total = _Accumulator(c, "total", start)
    items.each(c, lambda item: total.set(step(total.get(), item)), [total.key])
    return total.take()


def _plain_list(items: Items, kinds: tuple[Type, ...]) -> Value | None:
    """The list behind `items`, if it holds only these kinds."""
    listed = value_behind(items, ListType)
    held = alternatives(listed.type.parts[0]) if listed else ()
    return listed if held and all(part in kinds for part in held) else None


def total(c: Compiler, iterable: Source, /, start: Value | None = None) -> Value:
    items, first = as_items(iterable), start or c.constant(0)
    has_floats = c.stable_key("floats")
    if first.type is STR:
        raise c.error("`sum` cannot add strings", 'use `"".join(...)`')
    if _SUM_COMPENSATES and not _plain_list(items, REALS) and c.facts.holds(has_floats):
        items = Elements(containers.collect(c, ListType, items, "summed"))
    if (numbers := _plain_list(items, REALS)) and is_numeric(first.type):
        kinds = {*alternatives(first.type), *alternatives(numbers.type.parts[0])}
        reached = [FLOAT] if FLOAT in kinds else []
        reached += [INT] * (first.type is not FLOAT and numbers.type.parts[0] is not FLOAT)
        return c.op("py::sum", numbers, first, result=union([first.type, *reached]))

    def add(so_far: Value, item: Value) -> Value:
        if _SUM_COMPENSATES and is_numeric(item.type) and FLOAT in alternatives(item.type):
            c.facts.widen(has_floats)
        return arithmetic.binary(c, ast.Add, so_far, item)

    return _fold(c, items, first, add)


def product(c: Compiler, iterable: Source, /, *, start: Value | None = None) -> Value:
    items = as_items(iterable)
    return _fold(
        c, items, start or c.constant(1), lambda a, b: arithmetic.binary(c, ast.Mult, a, b)
    )


def quantify(stops_at: bool, c: Compiler, iterable: Source, /) -> Value:
    """`any` stops at a true item, and `all` at a false one."""
    root, done = c.block, Label()

    def look(item: Value) -> None:
        truth = truthiness.truth(c, item)
        c.when(truth if stops_at else c.negated(truth), lambda: c.leave(done, c.constant(stops_at)))

    def search() -> Value:
        as_items(iterable).each(c, look, ())
        return c.constant(not stops_at)

    c.reach(done, search)
    return c.land_with_value(done, root)


def _key_of(c: Compiler, key: Value | None, item: Value) -> Value:
    if key and NONE in key.type.parts:
        return c.split(key, lambda one: _key_of(c, one, item))
    return c.call_value(key, Arguments([item])) if key and key.type is not NONE else item


def extreme(name: str, c: Compiler, args: Arguments) -> Value:
    """`min` or `max`. Of equal items, the first wins."""
    key, default = (args.keywords.get(option) for option in ("key", "default"))
    has_values = args.positional or args.rest or args.items
    if args.keywords.keys() - {"key", "default"} or args.mapping or not has_values:
        raise c.error(
            f"`{name}` takes an iterable or several values, and the keywords `key` and `default`"
        )

    if default and (len(args.positional) > 1 or args.rest):
        raise c.error(f"`{name}` takes a `default` only with one iterable")

    def beats(challenger: Value, best: Value) -> Value:
        return truthiness.truth(
            c, comparisons.relation(c, ast.Gt if name == "max" else ast.Lt, challenger, best)
        )

    if len(args.positional) > 1 and not args.rest:
        best, *others = args.positional
        if not key:
            for other in others:
                best = c.choose(beats(other, best), lambda: other, lambda: best)
            return best
    if args.rest:
        several = packing.positional_list(c, args)
        c.when(
            c.op("aten::eq", c.op("aten::len", several), c.constant(1)),
            lambda: c.refuse(f"`{name}(*values)` of a single value"),
        )
        items: Items = Elements(several)
    elif len(args.positional) > 1:
        items = Unrolled(args.positional)
    else:
        items = args.items or Elements(args.positional[0])
    simple = _plain_list(items, REALS) or _plain_list(items, (STR,))
    if simple and not key and not default:
        return c.op(f"py::{name}", simple, result=simple.type.parts[0])
    return _search(c, name, items, key, default, beats)


def _search(
    c: Compiler,
    name: str,
    items: Items,
    key: Value | None,
    default: Value | None,
    beats: Callable[[Value, Value], Value],
) -> Value:
    is_found = _Accumulator(c, "is found", c.constant(False))
    best, best_key = (
        _Accumulator(c, purpose, c.uninitialized(NEVER)) for purpose in ("best", "its key")
    )

    def look(item: Value) -> None:
        measure = _key_of(c, key, item)

        def take() -> None:
            best.set(item)
            best_key.set(measure)
            is_found.set(c.constant(True))

        c.when(
            c.choose(
                is_found.get(), lambda: beats(measure, best_key.get()), lambda: c.constant(True)
            ),
            take,
        )

    def empty() -> Value:
        # Python's own `min` or `max` of nothing raises the error, in its own words.
        return default or c.op(f"py::{name}", c.make_tuple([]), result=NEVER)

    items.each(c, look, [is_found.key, best.key, best_key.key])
    result = c.choose(is_found.take(), best.get, empty)
    for variable in (best, best_key):
        c.bind_variable(variable.key, None)
    return result


def sort(c: Compiler, items: Value, key: Value | None, reverse: Value | None) -> None:
    descending = truthiness.truth(c, reverse or c.constant(False))
    keys = items
    if key and key.type is not NONE:
        measures = containers.Collector(c, ListType, "keys")
        Elements(items).each(c, lambda item: measures.add(_key_of(c, key, item)), ())
        keys = measures.finish()
    (held,) = keys.type.parts
    if held is not NEVER and not comparisons.is_natively_ordered(held):
        _check_order(c, held)
    protocols.require_comparison(c, held, held, "lt")
    (compared,) = comparisons.comparable(c, keys)
    c.op("py::sort", items, c.constant(None) if compared is items else compared, descending)


def _check_order(c: Compiler, held: Type) -> None:
    """Compiles one comparison for its errors alone. Of a union, Python's own sort reports them."""
    if len(alternatives(held)) == 1:
        mark, scope, sample = c.mark(), c.scope.copy(), c.uninitialized(held)
        c.reach(Label(), lambda: comparisons.relation(c, ast.Lt, sample, sample))
        c.roll_back(mark, scope)
