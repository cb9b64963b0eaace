"""`math`, `cmath` and `operator`."""

from __future__ import annotations

import ast
import cmath
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.handlers import CONSUMER, RAW, handles
from relight.frontend.python.core.items import as_items
from relight.frontend.python.datamodel import containers, conversions, members, packing, truthiness
from relight.frontend.python.inference.bounds import is_numeric
from relight.frontend.python.operators import arithmetic, comparisons, reductions, subscripts
from relight.frontend.python.pytorch import overloads
from relight.ir.graph import Value
from relight.ops.python.checked_arithmetic import CMATH, MATH
from relight.ops.registry import table
from relight.types.python import NESTED
from relight.types.structural import STR, ListType


def _numbers(c: Compiler, name: str, values: Value) -> Value:
    """A sequence that holds only numbers."""
    items = containers.readable_list(c, values)
    if not is_numeric(items.type.parts[0]) and items.type.parts[0] is not NESTED:
        raise c.error(f"`{name}` takes numbers, not `{items.type.parts[0]}`")
    return items


def _math(module: str, name: str, c: Compiler, args: Arguments) -> Value:
    title, operator_name = f"{module}.{name}", f"py::{module}_{name}"
    schemas = [each.schema for each in table.overloads(operator_name)]
    if args.lone and members.has_special(args.lone.type, f"__{name}__"):
        return c.call_method(args.lone, f"__{name}__", Arguments())
    if not schemas[0].is_variadic:
        return overloads.emit_call(c, title, schemas, args)
    if args.keywords or args.mapping:
        raise c.error(f"`{title}` takes no keywords")
    if name in ("dist", "fsum"):
        if args.rest:
            raise c.unsupported(f"`*` of unknown length in a call of `{title}`")
        return c.op(operator_name, *(_numbers(c, title, each) for each in args.positional))
    if args.rest:
        spread = c.static(_spread), c.static(table.overloads(operator_name)[0].function, name)
        return c.op(
            "py::apply",
            *spread,
            _numbers(c, title, packing.positional_list(c, args)),
            result=schemas[0].result,
        )
    given = [conversions.plain(c, each) for each in args.positional]
    if not all(is_numeric(each.type) for each in given):
        raise c.error(f"`{title}` takes numbers, not ({args})")
    return c.op(operator_name, *given)


def _spread(function: Callable[..., Any], values: list[Any]) -> Any:
    return function(*values)


for _module, _names in ((math, MATH), (cmath, CMATH)):
    for _name in _names:
        handles(getattr(_module, _name), style=RAW)(
            functools.partial(_math, _module.__name__, _name)
        )
handles(math.prod, style=CONSUMER)(
    lambda c, iterable, /, *, start=None: reductions.product(c, iterable, start=start)
)
handles(math.fsum, style=CONSUMER)(
    lambda c, iterable, /: _math(
        "math",
        "fsum",
        c,
        Arguments([containers.collect(c, ListType, as_items(iterable))]),
    )
)

for _kind, _operator in arithmetic.BINARY.items():
    handles(getattr(operator, f"__{_operator.name}__"))(
        functools.partial(lambda kind, c, a, b, /: arithmetic.binary(c, kind, a, b), _kind)
    )
for _kind, (_name, _, _) in comparisons.RELATIONS.items():
    handles(getattr(operator, _name))(
        functools.partial(lambda kind, c, a, b, /: comparisons.relation(c, kind, a, b), _kind)
    )
handles(operator.neg)(lambda c, a, /: arithmetic.unary(c, ast.USub, a))
handles(operator.not_)(lambda c, a, /: c.negated(truthiness.truth(c, a)))
handles(operator.index)(lambda c, a, /: conversions.as_index(c, a))
handles(operator.getitem)(lambda c, a, key, /: subscripts.get_item(c, a, key))


@handles(operator.attrgetter)
def _attribute_getter(c: Compiler, *names: Value) -> Value:
    paths = [name.constant if name.is_constant and name.type is STR else "" for name in names]
    if not paths or not all(part.isidentifier() for path in paths for part in path.split(".")):
        raise c.unsupported("`attrgetter` of anything but names that are spelled out")
    return c.static(_getter_of(tuple(paths)), "attrgetter")


@functools.cache
def _getter_of(paths: tuple[str, ...]) -> Callable[..., Any]:
    def compile(c: Compiler, owner: Value, /) -> Value:
        step = functools.partial(c.attribute)
        found = [functools.reduce(step, path.split("."), owner) for path in paths]
        return found[0] if len(found) == 1 else c.make_tuple(found)

    getter = operator.attrgetter(*paths)
    handles(getter)(compile)
    return getter
