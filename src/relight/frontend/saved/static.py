"""Expressions that are settled at compile time: names, annotations and constants."""

from __future__ import annotations

import ast
from typing import Any

from relight.frontend.context import Context
from relight.frontend.saved.sugared import Constant, Operator, Sugared, TypeValue
from relight.types import structural as types
from relight.types.python import RRefType
from relight.types.structural import Type
from relight.values.objects import Device

_ATOMS: dict[str, Type] = {atom.annotation: atom for atom in types.ATOMS} | {
    "AnyEnumType": types.ANY_ENUM
}


def resolve(context: Context, node: ast.expr) -> Sugared:
    """What a dotted global name stands for."""
    found = None
    if isinstance(node, ast.Name):
        found = context.find_global(node.id)
    elif isinstance(node, ast.Attribute):
        found = resolve(context, node.value).member(node.attr)
    if found is None:
        raise context.error(f"`{ast.unparse(node)}` is not defined", node)
    return found


def annotation(context: Context, node: ast.expr) -> Type:
    match node:
        case ast.Constant(value=None):
            return types.NONE
        case ast.Name(id=name) if name in _ATOMS:
            return _ATOMS[name]
        case ast.Subscript(value=ast.Name(id=head), slice=inner):
            items = inner.elts if isinstance(inner, ast.Tuple) else [inner]
            return _generic(context, node, head, [annotation(context, item) for item in items])
    found = resolve(context, node)
    if not isinstance(found, TypeValue):
        raise context.error(f"`{ast.unparse(node)}` is not a type", node)
    return found.type


def _generic(context: Context, node: ast.expr, head: str, parts: list[Type]) -> Type:
    if head in ("Optional", "Union") and any(part.parts for part in parts):
        # A union hashes every part of its members.
        context.check_size(types.TupleType(*parts), context.span(node))
    match head, parts:
        case "List", [element]:
            return types.ListType(element)
        case "Dict", [key, value]:
            return types.DictType(key, value)
        case "Optional", [inner]:
            return types.optional(inner)
        case "Future", [inner]:
            return types.FutureType(inner)
        case "Await", [inner]:
            return types.AwaitType(inner)
        case "RRef", [inner]:
            return RRefType(inner)
        case "Union", [_, *_]:
            return types.union(parts)
        case "Tuple", _:
            return types.TupleType(*parts)
    raise context.unsupported(f"the type `{ast.unparse(node)}`", node)


def constant(context: Context, node: ast.expr) -> Any:
    """The value of a literal, a default argument or a class constant."""
    match node:
        case ast.Constant(value=int() as number) if number >= 1 << 63:
            raise context.error("this number does not fit in a 64-bit int", node)
        case ast.Constant(value=None | bool() | int() | float() | complex() | str() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() as size)) if (
            size == 1 << 63
        ):
            return -size
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -_number(context, operand)
        case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
            if isinstance(part := _number(context, right), complex):
                imaginary = part.imag if isinstance(sign, ast.Add) else -part.imag
                return complex(_number(context, left), imaginary)
        case ast.Tuple(elts=items):
            return tuple(constant(context, item) for item in items)
        case ast.List(elts=items):
            return [constant(context, item) for item in items]
        case ast.Dict(keys=keys, values=values) if all(keys):
            return {_key(context, k): constant(context, v) for k, v in zip(keys, values) if k}
        case ast.Call(func=ast.Name(id="annotate"), args=[_, inner]):
            return constant(context, inner)
        case ast.Call(func=maker, args=args, keywords=[]):
            made = resolve(context, maker)
            parts = tuple(constant(context, arg) for arg in args)
            if isinstance(made, TypeValue) and isinstance(made.type, types.NamedTupleType):
                return parts
            if isinstance(made, Operator) and made.name == "aten::device" and len(parts) == 1:
                return Device.parse(str(parts[0]))
        case ast.Name() | ast.Attribute():
            if isinstance(found := resolve(context, node), Constant):
                return found.value
    raise context.unsupported(f"the expression `{ast.unparse(node)}`", node)


def _key(context: Context, node: ast.expr) -> Any:
    value = constant(context, node)
    if isinstance(value, (tuple, list, dict)):
        raise context.error("a container cannot be a key", node)
    return value


def _number(context: Context, node: ast.expr) -> Any:
    value = constant(context, node)
    if not isinstance(value, (int, float, complex)):
        raise context.error("expected a number", node)
    return value
