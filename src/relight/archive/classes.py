"""Reads the class declarations of an archive, which spell out every attribute and its type."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from relight.frontend.context import Context
from relight.frontend.saved import static
from relight.frontend.saved.functions import SavedFunction, define_call_with_hooks, signature
from relight.ops.registry.custom import class_named
from relight.tensor.budget import spend
from relight.types.nominal import ClassType, EnumType, InterfaceType
from relight.types.structural import FLOAT, INT, STR, TENSOR, NamedTupleType, Type
from relight.values.conformance import type_of

_QUANTIZED_LAYER = (
    r"__torch__\.torch\.nn\.(?:intrinsic\.)?quantized\..*"
    r"\.(Linear|Conv)(?:PackedParams|ReLU)?([23]d)?"
)


def define_type(
    context: Context, node: ast.ClassDef, name: str, declare: Callable[[Type], None]
) -> None:
    """A class is declared before its body is read, since its methods mention it."""
    match [ast.unparse(base) for base in node.bases]:
        case [] | ["Module"] as bases:
            class_ = ClassType(name, is_module=bool(bases))
            declare(class_)
            for statement in node.body:
                _add_member(context, class_, statement)
            if class_.forward_pre_hooks or class_.forward_hooks:
                class_.call_with_hooks = define_call_with_hooks(context, node, class_)
        case ["Interface" | "ModuleInterface" as base]:
            interface = InterfaceType(name, is_module=base == "ModuleInterface")
            declare(interface)
            for method in node.body:
                if isinstance(method, ast.FunctionDef):
                    interface.methods[method.name] = signature(
                        context, method, method.name, interface
                    )
        case ["NamedTuple"]:
            declare(_named_tuple(context, node, name))
        case ["Enum"]:
            declare(_enum(context, node, name))
        case _:
            raise context.unsupported("a class with these bases", node)


def _add_member(context: Context, class_: ClassType, statement: ast.stmt) -> None:
    spend(0)
    name_lists = {
        "__parameters__": class_.parameters,
        "__buffers__": class_.buffers,
        "__forward_pre_hooks__": class_.forward_pre_hooks,
        "__forward_hooks__": class_.forward_hooks,
    }
    match statement:
        case ast.FunctionDef(name=name):
            class_.methods[name] = SavedFunction(context, statement, f"{class_}.{name}", class_)
        case ast.AnnAssign(ast.Name(id=name), declared, None):
            type_ = static.annotation(context, declared)
            is_old = name == "_packed_params" and type_ is TENSOR
            class_.add_attribute(name, _packed_type(class_) if is_old else type_)
        case ast.AnnAssign(
            ast.Name(id=name), ast.Subscript(ast.Name("Final"), declared), ast.expr() as value
        ):
            class_.constants[name] = (
                static.constant(context, value),
                static.annotation(context, declared),
            )
        # This is how a name that is no identifier, such as "0", is declared.
        case ast.Assign(
            [ast.Subscript(ast.Name("__annotations__"), ast.Constant(str() as name))], declared
        ):
            class_.add_attribute(name, static.annotation(context, declared))
        case ast.Assign([ast.Name(id=name)], ast.List() as names) if name in name_lists:
            name_lists[name] += map(str, static.constant(context, names))
        case ast.Assign([ast.Name("__annotations__")]) | ast.Pass():
            pass
        case _:
            raise context.unsupported("this statement in a class", statement)


def _packed_type(owner: ClassType) -> Type:
    """Before 1.6, PyTorch's quantized layers held their packed weights in a tensor."""
    found = re.fullmatch(_QUANTIZED_LAYER, owner.name)
    if not found:
        return TENSOR
    return class_named(f"quantized::{found[1]}{found[2] or ''}PackedParamsBase") or TENSOR


def _named_tuple(context: Context, node: ast.ClassDef, name: str) -> NamedTupleType:
    fields = {}
    for statement in node.body:
        match statement:
            case ast.AnnAssign(ast.Name(id=field), declared):
                fields[field] = static.annotation(context, declared)
            case _:
                raise context.unsupported("this statement in a named tuple", statement)
    type_ = NamedTupleType(name, list(fields), list(fields.values()))
    context.check_size(type_, context.span(node))
    return type_


def _enum(context: Context, node: ast.ClassDef, name: str) -> EnumType:
    members = {}
    for statement in node.body:
        match statement:
            case ast.Assign([ast.Name(id=member)], value):
                # The caller gets a Python enum, to which these would be settings.
                if re.fullmatch("_.+_|mro", member):
                    raise context.error(f"`{member}` cannot name a member of an enum", statement)
                members[member] = static.constant(context, value)
            case _:
                raise context.unsupported("this statement in an enum", statement)
    value_types = set(map(type_of, members.values()))
    if len(value_types) != 1 or not value_types <= {INT, FLOAT, STR}:
        raise context.error("an enum's values must be all ints, all floats or all strings", node)
    return EnumType(name, value_types.pop(), members)
