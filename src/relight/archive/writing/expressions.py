"""Spells the nodes that have no blocks."""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence
from typing import TYPE_CHECKING, Any

from relight.archive.writing.lowering.boundary import saved_name
from relight.archive.writing.names import Variables, is_identifier, parameter_names
from relight.archive.writing.problems import UnsavableError, located
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Node, Value
from relight.types.nominal import ClassType
from relight.types.schema import Argument, Schema
from relight.types.structural import (
    BOOL,
    FLOAT,
    INT,
    NONE,
    STR,
    TENSOR,
    AwaitType,
    DictType,
    ListType,
    NamedTupleType,
    Type,
    UnionType,
)
from relight.values.display import tuple_items

if TYPE_CHECKING:
    from relight.archive.writing.program import PrintedCode

_BUILTINS = {"prim::Print": "print", "aten::grad": "torch.autograd.grad"}
_CONVERSIONS = {"aten::Int": INT, "aten::Float": FLOAT, "aten::Bool": BOOL}
_MEMBER_PARTS = {"prim::EnumName": "name", "prim::EnumValue": "value"}
# A literal of these has the type that it seems to have.
_EVIDENT = (TENSOR, INT, FLOAT, BOOL, STR)


class ExpressionPrinter:
    def __init__(self, code: PrintedCode) -> None:
        self.code = code
        self.variables = Variables()
        self.texts: dict[Value, str] = {}

    def text(self, value: Value) -> str:
        if value not in self.texts:
            assert isinstance(value.definer, Node)
            with located(value.definer):
                return self.code.literal(value.constant, value.type)
        return self.texts[value]

    def expression(self, node: Node) -> str:
        with located(node):
            args = list(map(self.text, node.inputs))
            if node.kind in (kinds.LIST_CONSTRUCT, kinds.DICT_CONSTRUCT):
                args = list(map(self.widened, node.inputs, itertools.cycle(node.output.type.parts)))
            return self._structure(node, args) or self._call(node, args)

    def _structure(self, node: Node, args: list[str]) -> str | None:
        type_text = self.code.type_text
        result = node.outputs[0].type if node.outputs else None
        match node.kind, result:
            case kinds.LIST_UNPACK | kinds.TUPLE_UNPACK, _:
                return args[0]
            case kinds.GET_ATTR, _:
                return self._attribute(args[0], node.name)
            case kinds.SET_ATTR, _:
                if not is_identifier(node.name):
                    raise UnsavableError(f"an assignment to an attribute named {node.name!r}")
                return f"{args[0]}.{node.name} = {args[1]}"
            case kinds.TUPLE_CONSTRUCT, NamedTupleType():
                return f"{type_text(node.output.type)}({', '.join(args)})"
            case kinds.TUPLE_CONSTRUCT, _:
                return f"({tuple_items(args)})"
            case kinds.LIST_CONSTRUCT, _:
                return self._literal(node, f"[{', '.join(args)}]")
            case kinds.DICT_CONSTRUCT, _:
                entries = map("{}: {}".format, args[::2], args[1::2])
                return self._literal(node, f"{{{', '.join(entries)}}}")
            case kinds.TUPLE_INDEX, _:
                return f"{args[0]}[{args[1]}]"
            case "aten::__getitem__", _ if isinstance(node.inputs[0].type, (ListType, DictType)):
                return f"{args[0]}[{args[1]}]"
            case kinds.UNINITIALIZED, _:
                return f"uninitialized({type_text(node.output.type)})"
            case kinds.CAST | "prim::unchecked_unwrap_optional", _:
                return f"unchecked_cast({type_text(node.output.type)}, {args[0]})"
            case kinds.CREATE_OBJECT, _:
                return "{0}.__new__({0})".format(type_text(node.output.type))
            case kinds.ISINSTANCE, _:
                types = list(map(type_text, node.attributes.get("types", Kind.TYPES)))
                listed = types[0] if len(types) == 1 else f"({tuple_items(types)})"
                return f"isinstance({args[0]}, {listed})" if types else "False"
            case "aten::tolist", _:
                return f"annotate({type_text(node.output.type)}, {args[0]}.tolist())"
            case kind, _ if kind in _MEMBER_PARTS:
                return f"{args[0]}.{_MEMBER_PARTS[kind]}"
        return None

    def _attribute(self, owner: str, name: str) -> str:
        is_plain = is_identifier(name)
        return (
            f"{owner}.{name}" if is_plain else f"getattr({owner}, {self.code.literal(name, STR)})"
        )

    def widened(self, value: Value, declared: Type) -> str:
        """PyTorch would work out a type of its own for a mixture, and then find it wrong."""
        text = self.text(value)
        is_mixed = any(isinstance(p, UnionType) and not p.optional_of() for p in declared.walk())
        is_cast = is_mixed and value.type not in (declared, NONE)
        return f"unchecked_cast({self.code.type_text(declared)}, {text})" if is_cast else text

    def _literal(self, node: Node, text: str) -> str:
        type_ = node.output.type
        is_evident = node.inputs and all(part in _EVIDENT for part in type_.parts)
        return text if is_evident else f"annotate({self.code.type_text(type_)}, {text})"

    def _call(self, node: Node, args: list[str]) -> str:
        if node.kind in (kinds.CALL_FUNCTION, kinds.FORK):
            callee: Function = node.attributes.get("callee", Kind.VALUE)
            schema = self.code.lowering.lowered(callee).schema
            listed = _arguments(schema, parameter_names(schema), args)
            if node.kind == kinds.FORK:
                start = "awaitable" if isinstance(node.output.type, AwaitType) else "fork"
                return f"{start}({', '.join([self.code.function_name(callee), *listed])})"
            return f"{self.code.function_name(callee)}({', '.join(listed)})"
        if node.kind == kinds.CALL_METHOD:
            owner: Any = node.inputs[0].type
            method = owner.methods[node.name]
            schema = method.schema if isinstance(owner, ClassType) else method
            listed = _arguments(schema, parameter_names(schema), args)[1:]
            name = saved_name(owner, node.name) if isinstance(owner, ClassType) else node.name
            return f"{self._attribute(args[0], name)}({', '.join(listed)})"
        if node.schema:
            formals = node.schema.arguments
            names = [formal.name for formal in formals]
            listed = _arguments(node.schema, names, args, _defaulted(formals, node.inputs))
        else:
            has_keywords = "keywords" in node.attributes
            names = node.attributes.get("keywords", Kind.STRINGS) if has_keywords else []
            count = len(args) - len(names)
            listed = [*args[:count], *map("{}={}".format, names, args[count:])]
        return f"{_operator(node)}({', '.join(listed)})"


def _operator(node: Node) -> str:
    namespace, _, name = node.kind.partition("::")
    if not (is_identifier(namespace) and is_identifier(name)):
        raise UnsavableError(f"the operator `{node.kind}`")
    if node.kind in _CONVERSIONS:
        return str(_CONVERSIONS[node.kind])
    plain = f"torch.{name}" if namespace == "aten" else f"ops.{namespace}.{name}"
    return _BUILTINS.get(node.kind, plain)


def _arguments(
    schema: Schema, names: list[str], args: list[str], left_out: Container[int] = ()
) -> list[str]:
    prefixes = [
        f"{name}=" if each.keyword_only else "" for name, each in zip(names, schema.arguments)
    ]
    pairs = enumerate(itertools.zip_longest(prefixes, args, fillvalue=""))
    return [prefix + text for position, (prefix, text) in pairs if position not in left_out]


def _defaulted(formals: Sequence[Argument], inputs: Sequence[Value]) -> set[int]:
    """The arguments that go without saying, so that releases from before they came can load it."""
    found = set()
    is_trailing = len(formals) == len(inputs)
    for position, (formal, value) in reversed(list(enumerate(zip(formals, inputs)))):
        is_default = value.is_constant and repr(value.constant) == repr(formal.default)
        if is_default and (formal.keyword_only or is_trailing):
            found.add(position)
        elif not formal.keyword_only:
            is_trailing = False
    return found
