"""Where operators are registered and looked up."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from relight.errors import runtime_error
from relight.ops.registry import out_forms
from relight.ops.registry.traits import Trait
from relight.tensor.core import Tensor
from relight.tensor.primitives.movement import write
from relight.tensor.promotion import cast
from relight.types.parsing import parse_schema
from relight.types.schema import Schema
from relight.values.capsules import PACKED_CLASSES

Body = TypeVar("Body", bound=Callable[..., Any])


class Operator:
    """One overload. `function` takes every argument of the schema, in order and by position.

    `operands` names the `Scalar` arguments that may just as well be 0-d tensors, which lets a
    plan take them as inputs.
    """

    def __init__(
        self,
        schema: str | Schema,
        function: Callable[..., Any],
        operands: Sequence[str],
        traits: Trait,
    ) -> None:
        self._schema = schema
        self.function = function
        self.operands = operands
        self.traits = traits

    @functools.cached_property
    def schema(self) -> Schema:
        # Parsed late, since a model uses few of the table's overloads.
        text = self._schema
        if not isinstance(text, str):
            return text
        full_name, _, rest = text.partition("(")
        (name, _, overload), signature = full_name.partition("."), _signature(rest)
        return Schema(name, signature.arguments, signature.returns, overload, signature.is_variadic)


@functools.cache
def _signature(text: str) -> Schema:
    """Cached, since most overloads have the same arguments and results as many others."""
    return parse_schema(f"nameless({text}", PACKED_CLASSES.get)


_TABLE: dict[str, list[Operator]] = {}
# Families with their `out=` forms, which are derived when a name is first looked up.
_COMPLETED: dict[str, list[Operator]] = {}
# The names whose overloads are all there without the rare families.
_COMMON: set[str] = set()
# What imports the rare families, which depend on this table.
_DEFERRED: list[Callable[[], None]] = []
# The user's own operators.
_CUSTOM: dict[str, list[Operator]] = {}
# The traits that in-place and `out=` forms inherit.
_KEPT_BY_WRITERS = ~Trait.NEVER_RAISES


def _name_in(text: str) -> str:
    return text.partition("(")[0].partition(".")[0]


def register(
    text: str,
    function: Callable[..., Any],
    *,
    in_place: bool = False,
    operands: Sequence[str] = (),
    traits: Trait = Trait.NONE,
) -> None:
    """With `in_place`, also derives the form that ends in `_` and writes to `self`."""
    name = _name_in(text)
    _TABLE.setdefault(name, []).append(Operator(text, function, operands, traits))
    _COMPLETED.pop(name, None)
    if in_place:
        writer = writing_to_self(function)
        register(in_place_schema(text), writer, operands=operands, traits=traits & _KEPT_BY_WRITERS)


def register_alias(name: str, original: str, in_place: bool = False) -> None:
    """Gives the overloads of `original` that work on a tensor another name."""
    for each in _TABLE[original]:
        if isinstance(text := each._schema, str) and "(Tensor self" in text:
            renamed = text.replace(original, name, 1)
            register(
                renamed,
                each.function,
                in_place=in_place,
                operands=each.operands,
                traits=each.traits,
            )


def register_custom(schema: Schema, function: Callable[..., Any]) -> None:
    _CUSTOM.setdefault(schema.name, []).append(Operator(schema, function, (), Trait.OPAQUE))


def wrap_operators(name: str, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Puts `wrap(function)` in the place of the function of each overload."""
    _COMMON.add(name)
    for each in _TABLE.get(name, ()):
        each.function = wrap(each.function)


def operator(*schemas: str, **options: Any) -> Callable[[Body], Body]:
    def decorate(function: Body) -> Body:
        for text in schemas:
            register(text, function, **options)
        return function

    return decorate


def in_place_schema(text: str) -> str:
    name = _name_in(text)
    derived = re.sub(r"::__(\w+)__", r"::__i\1__", name) if name.endswith("__") else f"{name}_"
    return text.replace(name, derived, 1).replace("(Tensor ", "(Tensor(a!) ", 1) + "(a!)"


def writing_to_self(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def in_place(self: Tensor, *args: Any) -> Tensor:
        result = function(self, *args)
        if result is self:
            return self
        if result.sizes != self.sizes:
            raise runtime_error(
                f"a result of shape {list(result.sizes)} cannot be written in place "
                f"to a tensor of shape {list(self.sizes)}"
            )
        if result.dtype.category > self.dtype.category:
            raise runtime_error(
                f"a {result.dtype} result cannot be written in place to a {self.dtype} tensor"
            )
        write(self, cast(result, self.dtype))
        return self

    return in_place


def defer_rare_families(import_them: Callable[[], None]) -> None:
    """Counts the names registered so far as common. Looking up any other calls `import_them`."""
    _COMMON.update(_TABLE)
    _DEFERRED.append(import_them)


def _import_rare_families() -> None:
    for import_them in _DEFERRED:
        import_them()


def overloads(name: str) -> Sequence[Operator]:
    if name not in _COMMON and not name.startswith("py::"):
        _import_rare_families()
    if name not in _TABLE:
        return _CUSTOM.get(name, ())
    if name in _CUSTOM:
        # The user's version of an extension's operator wins. Code already compiled keeps ours.
        return [*_CUSTOM[name], *_TABLE[name]]
    # Threads that race must agree, since a node knows its overload by the schema's identity.
    return _COMPLETED.get(name) or _COMPLETED.setdefault(name, _with_out_forms(_TABLE[name]))


def _with_out_forms(family: list[Operator]) -> list[Operator]:
    derived = [
        Operator(*form, each.operands, each.traits & _KEPT_BY_WRITERS)
        for each in family
        if (form := out_forms.derive(each.schema, each.function))
    ]
    return [*family, *derived]


def all_operators() -> Iterator[Operator]:
    _import_rare_families()
    for name in _TABLE:
        yield from overloads(name)


def custom_operators() -> list[Operator]:
    return [each for family in _CUSTOM.values() for each in family]
