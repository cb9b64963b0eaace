"""Compiles comparisons, `is` and `in`."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Sequence
from types import GenericAlias, MethodType, SimpleNamespace

from relight.errors import CompileError, an
from relight.frontend.python.core import constants, declarations
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler, Test
from relight.frontend.python.core.flow import Label
from relight.frontend.python.core.items import Elements, Items, Unrolled
from relight.frontend.python.datamodel import (
    containers,
    conversions,
    members,
    protocols,
    truthiness,
)
from relight.frontend.python.inference.bounds import (
    DTYPE,
    REALS,
    SETS,
    TUPLES,
    is_numeric,
    item_types,
    mixed_in,
)
from relight.frontend.python.inference.describer import is_shared_as_it_is
from relight.frontend.python.operators import arithmetic, subscripts
from relight.frontend.python.pytorch import tensors
from relight.ir import kinds
from relight.ir.graph import Node, Value
from relight.types.nominal import EnumType
from relight.types.python import HIDDEN, NESTED, SIZE, ItemsType, IteratorType, KeysType, StaticType
from relight.types.structural import (
    ANY,
    BOOL,
    FLOAT,
    INT,
    NONE,
    STR,
    TENSOR,
    DictType,
    ListType,
    TupleType,
    Type,
    alternatives,
    without_none,
)
from relight.values.instances import InstanceType

# Each comparison's name, its sign, and its name with the operands swapped.
RELATIONS: dict[type, tuple[str, str, str]] = {
    ast.Eq: ("eq", "==", "eq"),
    ast.NotEq: ("ne", "!=", "ne"),
    ast.Lt: ("lt", "<", "gt"),
    ast.LtE: ("le", "<=", "ge"),
    ast.Gt: ("gt", ">", "lt"),
    ast.GtE: ("ge", ">=", "le"),
}
_KEYED = (DictType, KeysType, *SETS)


def compare(c: Compiler, kind: ast.cmpop, left: Value, right: Value) -> Value:
    if type(kind) in RELATIONS:
        return relation(c, type(kind), left, right)
    is_identity = isinstance(kind, (ast.Is, ast.IsNot))
    result = identical(c, left, right) if is_identity else contains(c, right, left)
    return c.negated(result) if isinstance(kind, (ast.IsNot, ast.NotIn)) else result


def _is_singleton(type_: Type) -> bool:
    return type_ is NONE or isinstance(type_, StaticType)


def identical(c: Compiler, left: Value, right: Value) -> Value:
    for one, other in ((left, right), (right, left)):
        if _is_singleton(one.type):
            if other.type is ANY or other.type.python_class is type:
                return c.has_type(other, [one.type], other.type)
            return c.has_type(
                other, [part for part in alternatives(other.type) if part == one.type]
            )
    if isinstance(left.type, EnumType) and left.is_constant and right.is_constant:
        return c.constant(left.constant is right.constant)
    if all(isinstance(each.type, EnumType) for each in (left, right)) and left.type == right.type:
        return c.op("py::eq", left, right)
    return c.op("aten::__is__", *(constants.with_identity(c, each) for each in (left, right)))


def _defines(type_: Type, name: str) -> bool:
    return members.has_special(type_, name) or bool(members.of_metaclass(type_, name))


def _needs_own_rule(type_: Type) -> bool:
    """Whether Python's own operator would give a wrong answer for a run-time value of it."""
    special = any(_defines(type_, f"__{name}__") for name, _, _ in RELATIONS.values())
    return special or type_ in (TENSOR, DTYPE)


def _are_ordered(first: Type, second: Type) -> bool:
    first, second = mixed_in(first) or first, mixed_in(second) or second
    if NESTED in (first, second) or (first in REALS and second in REALS):
        return True
    families = (ListType, TUPLES, (*SETS, KeysType, ItemsType))
    return first is second is STR or any(
        isinstance(first, family) and isinstance(second, family) for family in families
    )


def is_natively_ordered(type_: Type) -> bool:
    parts = alternatives(type_)
    is_simple = not any(map(_needs_own_rule, type_.walk()))
    return is_simple and all(_are_ordered(a, b) for a in parts for b in parts)


def _may_be_shapes(c: Compiler, first: Type, second: Type) -> bool:
    """Whether one is a shape, and the other a list that in Python may be a shape too."""
    return any(
        SIZE in alternatives(shape) and declarations.may_be_shape(c, part)
        for shape, other in ((first, second), (second, first))
        for part in alternatives(other)
    )


def _is_display(value: Value) -> bool:
    return isinstance(value.definer, Node) and value.definer.kind == kinds.LIST_CONSTRUCT


def relation(c: Compiler, kind: type, left: Value, right: Value) -> Value:
    name, sign, mirror = RELATIONS[kind]
    is_equality = name in ("eq", "ne")
    ours, theirs = alternatives(left.type), alternatives(right.type)
    if _are_compared_statically(left.type, right.type):
        return _of_statics(c, kind, left, right)
    if _may_be_shapes(c, left.type, right.type) and not any(map(_is_display, (left, right))):
        return _of_shapes(c, kind, left, right)
    # No tensor equals None, so `mask != None` narrows as `is not None` does.
    has_methods = any(_needs_own_rule(t) for t in (*ours, *theirs) if t not in (TENSOR, DTYPE))
    if is_equality and NONE in (left.type, right.type) and not has_methods:
        return _native(c, name, left, right)
    subject = left if right.type is NONE else right
    if (
        is_equality
        and NONE in (left.type, right.type)
        and NONE in subject.type.parts
        and c.must_split(subject)
    ):
        return _with_own_equality(c, kind, subject, right if subject is left else left)
    if not any(map(_needs_own_rule, (*ours, *theirs))):
        if is_equality or all(_are_ordered(a, b) for a in ours for b in theirs):
            return _native(c, name, left, right)
    if c.must_split(left) and not is_numeric(left.type):
        return c.split(left, lambda one: relation(c, kind, one, right))
    if c.must_split(right) and not is_numeric(right.type):
        return c.split(right, lambda one: relation(c, kind, left, one))
    defines_ne = any(_defines(each.type, "__ne__") for each in (left, right))
    if name == "ne" and not defines_ne and (has_methods or TENSOR not in (left.type, right.type)):
        return c.negated(truthiness.truth(c, relation(c, ast.Eq, left, right)))

    def built_in(is_dynamic: bool) -> Value:
        for tensor, other, aten in ((left, right, name), (right, left, mirror)):
            number = conversions.plain(c, other)
            if tensor.type is TENSOR and (number.type is TENSOR or is_numeric(number.type)):
                return tensors.call_operator(c, aten, Arguments([tensor, number]))
        if is_equality and {left.type, right.type} == {DTYPE, INT}:
            codes = (c.op("py::dtype_code", v) if v.type == DTYPE else v for v in (left, right))
            return c.op(f"aten::{name}", *codes)
        if is_equality and any(isinstance(v.type, StaticType) for v in (left, right)):
            return _native(c, name, left, right)
        if is_equality and any(
            isinstance(v.type, InstanceType) or v.type is TENSOR for v in (left, right)
        ):
            same = identical(c, left, right) if left.type == right.type else c.constant(False)
            return same if name == "eq" else c.negated(same)
        if is_equality or _are_ordered(left.type, right.type):
            return c.op(f"py::{name}", left, right)
        if is_dynamic:
            c.fail(
                TypeError,
                f"'{sign}' not supported between instances of '{left.type}' and '{right.type}'",
            )
        wanted = f"define `__{name}__(self, other: {left.type}) -> bool` in `{left.type}`"
        raise c.error(
            f"`{sign}` cannot compare {an(left.type)} with {an(right.type)}",
            wanted if isinstance(left.type, InstanceType) else "",
        )

    attempts = [(left, f"__{name}__", right), (right, f"__{mirror}__", left)]
    if arithmetic.reflected_first(left, right, f"__{mirror}__", if_overridden=False):
        attempts.reverse()
    return arithmetic.try_methods(c, attempts, built_in)


def _of_shapes(c: Compiler, kind: type, left: Value, right: Value) -> Value:
    """Compares by items, without asking which is a shape, since saved code cannot tell."""
    if not _is_sizes(left.type):
        return c.split(left, lambda one: relation(c, kind, one, right))
    if not _is_sizes(right.type):
        return c.split(right, lambda one: relation(c, kind, left, one))
    lists = (c.op("py::list", each, result=ListType(INT)) for each in (left, right))
    return _native(c, RELATIONS[kind][0], *lists)


def _is_sizes(type_: Type) -> bool:
    return all(part in (SIZE, ListType(INT)) for part in alternatives(type_))


def _are_compared_statically(left: Type, right: Type) -> bool:
    """Whether `torch.__version__` is compared, or two objects that have their own `==`."""
    parts = (*alternatives(left), *alternatives(right))
    if any(isinstance(part, StaticType) and mixed_in(part) for part in parts):
        return NONE not in (left, right)
    kinds = (MethodType, GenericAlias, SimpleNamespace)
    return all(
        isinstance(each, StaticType) and isinstance(each.value, kinds) for each in (left, right)
    )


def _of_statics(c: Compiler, kind: type, left: Value, right: Value) -> Value:
    """Compares now if it can, so that a branch for another version of PyTorch is dead."""
    if c.must_split(left):
        return c.split(left, lambda one: relation(c, kind, one, right))
    if c.must_split(right):
        return c.split(right, lambda one: relation(c, kind, left, one))
    name, sign, _ = RELATIONS[kind]
    compare, types = getattr(operator, name), (left.type, right.type)
    with contextlib.suppress(CompileError, TypeError):
        operands = [subscripts.static_object(c, each) for each in (left, right)]
        # A namespace may change after this.
        if not isinstance(operands[0], SimpleNamespace):
            return c.constant(compare(*operands))
    if not all(isinstance(each, StaticType) or is_shared_as_it_is(each) for each in types):
        raise c.error(f"`{sign}` cannot compare {an(left.type)} with {an(right.type)}")
    return c.op("py::apply", c.static(compare), left, right, result=BOOL)


def _with_own_equality(c: Compiler, kind: type, subject: Value, none: Value) -> Value:
    """An object may claim to equal None, but one that is unequal to None is not None."""
    result = c.split(subject, lambda one: relation(c, kind, one, none))
    if result.type is BOOL and not result.is_constant:
        types = subject.type, without_none(subject.type)
        c.tests[result] = Test(subject, *(types if kind is ast.Eq else types[::-1]))
    return result


def _native(c: Compiler, name: str, left: Value, right: Value) -> Value:
    types, is_equality = (left.type, right.type), name in ("eq", "ne")
    if {left, right} & c.unrolled and any(isinstance(each, (KeysType, *SETS)) for each in types):
        raise c.unsupported("comparing a module's keys with a set", "convert them with `set(...)`")
    if is_equality and any(map(_is_singleton, types)):
        same = identical(c, left, right)
        return same if name == "eq" else c.negated(same)
    if types in ((INT, INT), (FLOAT, FLOAT)):
        return c.op(f"aten::{name}", left, right)
    # A small int is a float exactly, so `x > 0` needs no comparison of mixed kinds.
    if set(types) == {INT, FLOAT}:
        whole = left if left.type is INT else right
        if whole.is_constant and abs(whole.constant) <= 1 << 53:
            exact = c.constant(float(whole.constant))
            return c.op(f"aten::{name}", *(exact if v is whole else v for v in (left, right)))
    protocols.require_comparison(c, left.type, right.type, name)
    return c.op(f"py::{name}", *comparable(c, left, right))


def contains(c: Compiler, container: Value, item: Value) -> Value:
    container = containers.unnested(c, container)
    type_ = container.type
    if c.must_split(container):
        return c.split(container, lambda one: contains(c, one, item))
    if members.has_special(type_, "__contains__"):
        return truthiness.truth(c, c.call_method(container, "__contains__", Arguments([item])))
    if type_ is TENSOR:
        return truthiness.truth(c, c.op("aten::any", relation(c, ast.Eq, container, item)))
    if STR in (type_, mixed_in(type_)):
        return c.op(
            "py::contains",
            conversions.plain(c, container),
            conversions.as_type(c, item, STR, "what is looked for in a string"),
        )
    if isinstance(type_, _KEYED):
        return c.op("py::contains", container, protocols.as_key(c, item, type_.parts[0]))
    if isinstance(type_, EnumType):
        return c.op("py::contains", container, item)
    if type(type_) is TupleType and len(type_.parts) <= 8 and is_numeric(item.type):
        parts = containers.elements(c, container)
        if all(part.type in (INT, BOOL) for part in parts):
            return _search(c, Unrolled(parts), item)
    if type(type_) is TupleType and item.type == DTYPE and INT in type_.parts:
        return _search(c, Unrolled(containers.elements(c, container)), item)
    held = item_types(type_)
    if held is None or isinstance(type_, IteratorType):
        return _search(c, Elements(container), item)
    if any(_may_be_shapes(c, part, item.type) for part in held):
        return _search(c, Elements(container), item)
    for part in held:
        protocols.require_comparison(c, part, item.type, "eq")
    return c.op("py::contains", *comparable(c, container, item))


def _search(c: Compiler, items: Items, wanted: Value) -> Value:
    root, done = c.block, Label()

    def look(item: Value) -> None:
        if isinstance(item.type, InstanceType) or item.type is TENSOR:
            c.when(identical(c, item, wanted), lambda: c.leave(done, c.constant(True)))
        is_equal = truthiness.truth(c, relation(c, ast.Eq, item, wanted))
        c.when(is_equal, lambda: c.leave(done, c.constant(True)))

    def search() -> Value:
        items.each(c, look, ())
        return c.constant(False)

    c.reach(done, search)
    return c.land_with_value(done, root)


def comparable(c: Compiler, *values: Value) -> Sequence[Value]:
    """The values, or if they hold tensors, stand-ins in which those compare by their elements."""
    if not any({TENSOR, HIDDEN} & {*value.type.walk()} for value in values):
        return values
    return containers.elements(
        c, c.op("py::compared", *values, result=TupleType(*[ANY] * len(values)))
    )
