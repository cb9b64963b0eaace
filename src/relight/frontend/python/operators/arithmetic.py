"""Compiles arithmetic: unary, binary and augmented operators."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from relight.errors import an
from relight.frontend.python.core import declarations
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.items import Elements
from relight.frontend.python.datamodel import containers, conversions, members
from relight.frontend.python.inference.bounds import (
    NOT_IMPLEMENTED,
    NUMBERS,
    SETS,
    TUPLES,
    is_numeric,
    user_class,
)
from relight.frontend.python.inference.classes import find_member
from relight.frontend.python.operators import text
from relight.frontend.python.pytorch import tensors
from relight.ir.graph import Value
from relight.types.nominal import EnumType
from relight.types.python import (
    NESTED,
    SIZE,
    ItemsType,
    KeysType,
    SetType,
    SizeType,
    StaticType,
    VarTupleType,
    ViewType,
)
from relight.types.structural import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    STR,
    TENSOR,
    DictType,
    ListType,
    TupleType,
    Type,
    alternatives,
    union,
)


class Operator(NamedTuple):
    """`name` is that of its special method, and `aten` that of its operator on tensors."""

    sign: str
    name: str
    aten: str


BINARY: dict[type, Operator] = {
    ast.Add: Operator("+", "add", "add"),
    ast.Sub: Operator("-", "sub", "sub"),
    ast.Mult: Operator("*", "mul", "mul"),
    ast.Div: Operator("/", "truediv", "div"),
    ast.FloorDiv: Operator("//", "floordiv", "floor_divide"),
    ast.Mod: Operator("%", "mod", "remainder"),
    ast.Pow: Operator("**", "pow", "pow"),
    ast.MatMult: Operator("@", "matmul", "matmul"),
    ast.LShift: Operator("<<", "lshift", "__lshift__"),
    ast.RShift: Operator(">>", "rshift", "__rshift__"),
    ast.BitAnd: Operator("&", "and", "__and__"),
    ast.BitOr: Operator("|", "or", "__or__"),
    ast.BitXor: Operator("^", "xor", "__xor__"),
}
UNARY: dict[object, Operator] = {
    ast.USub: Operator("-", "neg", "neg"),
    ast.UAdd: Operator("+", "pos", ""),
    ast.Invert: Operator("~", "invert", "bitwise_not"),
    abs: Operator("abs", "abs", "abs"),
}
_BITWISE = ("and", "or", "xor")
_SET_UPDATES = {
    "or": "update",
    "and": "intersection_update",
    "sub": "difference_update",
    "xor": "symmetric_difference_update",
}


def _is_flag(type_: Type) -> bool:
    return isinstance(type_, EnumType) and hasattr(type_.python_class, "_flag_mask_")


def unary(c: Compiler, kind: object, operand: Value) -> Value:
    sign, name, aten = UNARY[kind]
    if members.has_special(operand.type, f"__{name}__"):
        return c.call_method(operand, f"__{name}__", Arguments())
    if name == "invert" and _is_flag(operand.type):
        return c.op("py::apply", c.static(operator.invert), operand, result=operand.type)
    operand = conversions.plain(c, operand)
    type_, parts = operand.type, alternatives(operand.type)
    if type_ is TENSOR:
        return c.op(f"aten::{aten}", operand) if aten else operand
    if type_ is FLOAT and name in ("neg", "abs"):
        return c.op("aten::neg" if name == "neg" else "prim::abs", operand)
    if is_numeric(type_) and (name != "invert" or {BOOL, INT} & set(parts)):
        results: dict[Type, Type] = {BOOL: INT, COMPLEX: FLOAT if name == "abs" else COMPLEX}
        result = INT if name == "invert" else union(results.get(part, part) for part in parts)
        return c.op(f"py::{name}", operand, result=result)
    if c.must_split(operand):
        return c.split(operand, lambda one: unary(c, kind, one))
    raise c.error(f"`{sign}` cannot take {an(type_)}")


def _number_result(name: str, left: Type, right: Type, exponent: Value) -> Type | None:
    widest = max(left, right, INT, key=NUMBERS.index)
    if name in (*_BITWISE, "lshift", "rshift"):
        return (
            BOOL if name in _BITWISE and left is right is BOOL else INT if widest is INT else None
        )
    if name == "matmul" or (widest is COMPLEX and name in ("floordiv", "mod")):
        return None
    if widest is not INT or name not in ("truediv", "pow") or (name == "pow" and right is BOOL):
        return widest
    if name == "pow" and not exponent.is_constant:
        return union((INT, FLOAT))
    return INT if name == "pow" and exponent.constant >= 0 else FLOAT


def _numbers(c: Compiler, name: str, left: Value, right: Value) -> Value | None:
    pairs = [(a, b) for a in alternatives(left.type) for b in alternatives(right.type)]
    results = list(filter(None, (_number_result(name, a, b, right) for a, b in pairs)))
    if not results:
        return None
    types = {left.type, right.type}
    if name in ("add", "sub", "mul") and FLOAT in types and types <= {INT, FLOAT}:
        return c.op(f"aten::{name}", left, right)
    if name in _BITWISE and types in ({INT}, {BOOL}):
        return c.op(f"aten::__{name}__", left, right)
    return c.op(f"py::{name}", left, right, result=union(results))


def try_methods(
    c: Compiler, attempts: Sequence[tuple[Value, str, Value]], otherwise: Callable[[bool], Value]
) -> Value:
    """The result of the first special method that does not give `NotImplemented`.

    `otherwise` is told whether only the run will show that none of them takes its operand.
    """

    def attempt(position: int, is_dynamic: bool) -> Value:
        if position == len(attempts):
            return otherwise(is_dynamic)
        receiver, name, other = attempts[position]
        if method := members.of_metaclass(receiver.type, name):
            result = c.call_function(method, Arguments([receiver, other], is_unchecked=True))
        elif members.has_special(receiver.type, name):
            result = c.call_method(receiver, name, Arguments([other], is_unchecked=True))
        else:
            return attempt(position + 1, is_dynamic)
        answers = [part for part in alternatives(result.type) if part != NOT_IMPLEMENTED]
        return c.choose(
            c.has_type(result, answers),
            lambda: c.cast(result, union(answers)),
            lambda: attempt(position + 1, is_dynamic or bool(answers)),
        )

    return attempt(0, False)


def reflected_first(left: Value, right: Value, name: str, if_overridden: bool) -> bool:
    """Whether the right operand's method is tried first, as it is for a subclass of the left."""
    ours, theirs = user_class(left.type), user_class(right.type)
    if not (ours and theirs and ours is not theirs and issubclass(theirs, ours)):
        return False
    return not if_overridden or find_member(ours, name) != find_member(theirs, name)


def binary(c: Compiler, kind: type, left: Value, right: Value) -> Value:
    sign, name, _ = BINARY[kind]
    if left.type is STR and name == "mod":
        return text.percent(c, left, right)
    if is_numeric(left.type) and is_numeric(right.type):
        if result := _numbers(c, name, left, right):
            return result
    elif c.must_split(left) and not is_numeric(left.type):
        return c.split(left, lambda one: binary(c, kind, one, right))
    elif c.must_split(right) and not is_numeric(right.type):
        return c.split(right, lambda one: binary(c, kind, left, one))

    def built_in(is_dynamic: bool) -> Value:
        if result := _built_in(c, kind, left, right):
            return result
        if is_dynamic:
            c.fail(
                TypeError,
                f"unsupported operand type(s) for {sign}: '{left.type}' and '{right.type}'",
            )
        has_text = name == "add" and STR in (left.type, right.type)
        raise c.error(
            f"`{sign}` cannot take {an(left.type)} and {an(right.type)}",
            "convert one of them, as with `str(...)`" if has_text else "",
        )

    attempts = [(left, f"__{name}__", right), (right, f"__r{name}__", left)]
    if reflected_first(left, right, f"__r{name}__", if_overridden=True):
        attempts.reverse()
    return try_methods(c, attempts[: 1 if left.type == right.type else 2], built_in)


def _built_in(c: Compiler, kind: type, left: Value, right: Value) -> Value | None:
    name = BINARY[kind].name
    if name in _BITWISE and (flags := [v.type for v in (left, right) if _is_flag(v.type)]):
        return c.op(f"py::{name}", left, right, result=flags[0])
    if name == "add" and NESTED in (left.type, right.type):
        if any(isinstance(each.type, ListType) for each in (left, right)):
            left, right = containers.unnested(c, left), containers.unnested(c, right)
    simple = conversions.plain(c, left), conversions.plain(c, right)
    if simple != (left, right):
        return binary(c, kind, *simple)
    if name == "mul":
        for items, count in (simple, simple[::-1]):
            if isinstance(items.type, (ListType, *TUPLES)) or items.type is STR:
                return _repeated(c, items, count)
    if TENSOR in (left.type, right.type):
        return tensors.binary(c, BINARY[kind].aten, left, right)
    if name == "add":
        return _concatenated(c, left, right)
    if name == "or" and isinstance(left.type, DictType) and isinstance(right.type, DictType):
        merged = c.op("py::copy", left, result=c.fresh(DictType(*left.type.parts)))
        containers.update_dict(c, merged, Elements(right))
        return merged
    if name == "or" and isinstance(left.type, StaticType):
        return c.make_tuple([left, right])
    sets = (*SETS, KeysType, ItemsType)
    if name in _SET_UPDATES and isinstance(left.type, sets) and isinstance(right.type, sets):
        return containers.set_algebra(c, f"py::{name}", left, [right], keeps_left=name == "sub")
    return None


def _repeated(c: Compiler, items: Value, count: Value) -> Value | None:
    if count.type is FLOAT or not (is_numeric(count.type) or count.type is TENSOR):
        return None
    count = conversions.as_index(c, count)
    if isinstance(items.type, ListType):
        return c.op("py::repeat", items, count, result=c.fresh(ListType(items.type.element)))
    if isinstance(items.type, TupleType) and count.is_constant and count.constant <= 32:
        return c.make_tuple(list(containers.elements(c, items)) * count.constant)
    kind = STR if items.type is STR else VarTupleType(c.facts.unify(items.type.parts))
    result = c.op("py::repeat", items, count, result=kind)
    return c.op("py::Size", result, result=SIZE) if items.type == SIZE else result


def _concatenated(c: Compiler, left: Value, right: Value) -> Value | None:
    types = left.type, right.type
    if types == (STR, STR):
        return c.op("py::concat", left, right, result=STR)
    if any(isinstance(type_, ListType) for type_ in types):
        # A size, a dict's view and an operator's tuple are lists too, to TorchScript.
        # Any tuple can be added to a list that in Python may be a shape.
        has_shape = any(declarations.may_be_shape(c, type_) for type_ in types)
        kinds = (ViewType, SizeType, *(TUPLES if has_shape else ()))
        left, right = (
            containers.readable_list(c, v) if isinstance(v.type, kinds) or v in c.list_facts else v
            for v in (left, right)
        )
        if not (isinstance(left.type, ListType) and isinstance(right.type, ListType)):
            return None
        joined = c.fresh(ListType(c.facts.unify([*left.type.parts, *right.type.parts])))
        return c.op("py::concat", left, right, result=joined)
    if isinstance(left.type, TupleType) and isinstance(right.type, TupleType):
        return c.make_tuple([*containers.elements(c, left), *containers.elements(c, right)])
    if not all(isinstance(type_, TUPLES) for type_ in types):
        return None
    item = c.facts.unify([*left.type.parts, *right.type.parts])
    result = c.op("py::concat", left, right, result=VarTupleType(item))
    return c.op("py::Size", result, result=SIZE) if SIZE in types and item is INT else result


def in_place(c: Compiler, kind: type, target: Value, operand: Value) -> Value:
    type_, (_, name, aten) = target.type, BINARY[kind]
    if is_numeric(type_) or type_ is STR:
        return binary(c, kind, target, operand)
    if c.must_split(target):
        return c.split(target, lambda one: in_place(c, kind, one, operand))
    if c.must_split(operand) and not is_numeric(operand.type):
        return c.split(operand, lambda one: in_place(c, kind, target, one))
    if type_ is TENSOR and name != "matmul" and not user_class(conversions.plain(c, operand).type):
        written = f"__i{aten[2:]}" if aten.startswith("__") else f"{aten}_"
        return tensors.call_operator(c, written, Arguments([target, operand]))
    if isinstance(type_, ListType) and name == "add":

        def extended(_: bool) -> Value:
            containers.extend(c, target, Elements(operand))
            return target

        # A list's `+=` is a sequence's, which Python tries after the methods of numbers.
        return try_methods(c, [(operand, "__radd__", target)], extended)
    if isinstance(type_, ListType) and name == "mul":
        c.op("aten::mul_", target, conversions.as_index(c, operand))
    elif isinstance(type_, DictType) and name == "or":
        containers.update_dict(c, target, Elements(operand))
    elif isinstance(type_, SetType) and name in _SET_UPDATES and isinstance(operand.type, SETS):
        c.call_method(target, _SET_UPDATES[name], Arguments([operand]))
    else:
        attempts = [(target, f"__i{name}__", operand)]
        return try_methods(c, attempts, lambda _: binary(c, kind, target, operand))
    return target
