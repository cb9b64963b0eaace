"""Parses the text form of a graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Block, Graph, Node, Value
from relight.tensor import dtypes
from relight.tensor.core import adopt
from relight.types.nominal import EnumType
from relight.types.parsing import TypeParser
from relight.types.structural import Type
from relight.types.tokens import Tokens
from relight.values.objects import Device, EnumMember

Names = Mapping[str, Type | Function]

_SIMPLE_KINDS = {float: Kind.FLOAT, int: Kind.INT, str: Kind.STRING}
_LIST_KINDS = {kind.value: kind for kind in Kind if kind.element}
_LITERAL_WORDS = ("None", "True", "False", "inf", "nan")


def parse_graph(text: str, names: Names | None = None) -> Graph:
    """`names` holds the classes and functions that the text mentions."""
    tokens = Tokens(text, "<graph>")
    try:
        graph = _Parser(tokens, names or {}).graph()
    except RecursionError:
        raise tokens.error("the text is nested too deeply") from None
    tokens.expect("")
    return graph


class _Parser:
    def __init__(self, tokens: Tokens, names: Names) -> None:
        self._tokens = tokens
        self._names = names
        self._types = TypeParser(tokens, self._find_type)
        self._values: dict[str, Value] = {}

    def _find_type(self, name: str) -> Type | None:
        found = self._names.get(name)
        return found if isinstance(found, Type) else None

    def graph(self) -> Graph:
        graph = Graph()
        self._tokens.expect("graph")
        self._block(graph, "return")
        return graph

    def _block(self, block: Block, closer: str) -> None:
        tokens = self._tokens
        tokens.expect("(")
        for name, type_ in tokens.separated(self._definition, ")"):
            self._define(name, block.add_parameter(type_))
        tokens.expect(":")
        while not tokens.accept(closer):
            block.append(self._node())
        for value in self._uses():
            block.add_return(value)

    def _definition(self) -> tuple[str, Type]:
        tokens = self._tokens
        if not tokens.peek().startswith("%"):
            raise tokens.error(f"expected a value such as `%x`, found `{tokens.peek()}`")
        if tokens.peek() in self._values:
            raise tokens.error(f"`{tokens.peek()}` is defined twice")
        name = tokens.take()
        tokens.expect(":")
        return name, self._types.type()

    def _define(self, name: str, value: Value) -> None:
        hint = name[1:].partition(".")[0]
        value.name = "" if hint.isdigit() else hint
        self._values[name] = value

    def _uses(self) -> list[Value]:
        def use() -> Value:
            if self._tokens.peek() not in self._values:
                raise self._tokens.error(f"`{self._tokens.peek()}` is not defined")
            return self._values[self._tokens.take()]

        self._tokens.expect("(")
        return self._tokens.separated(use, ")")

    def _node(self) -> Node:
        tokens = self._tokens
        outputs = tokens.separated(self._definition, "=")
        namespace = tokens.name()
        tokens.expect("::")
        node = Node(f"{namespace}::{tokens.name()}")
        if tokens.accept("["):
            for name, kind, value in tokens.separated(self._named_attribute, "]"):
                node.attributes.set(name, kind, value)
        for value in self._uses():
            node.add_input(value)
        while tokens.accept(f"block{len(node.blocks)}"):
            self._block(node.add_block(), "->")
        for name, type_ in outputs:
            self._define(name, node.add_output(type_))
        return node

    def _named_attribute(self) -> tuple[str, Kind, Any]:
        name = self._tokens.name()
        self._tokens.expect("=")
        return name, *self._attribute()

    def _attribute(self) -> tuple[Kind, Any]:
        tokens = self._tokens
        token = tokens.peek()
        if tokens.accept("ival"):
            tokens.expect("(")
            value = self._constant()
            tokens.expect(")")
            return Kind.VALUE, value
        if token in _LIST_KINDS and tokens.peek(1) == "[":
            tokens.take()
            return _LIST_KINDS[token], self._constant()
        if tokens.accept("["):
            items = tokens.separated(self._attribute, "]")
            kind = items[0][0] if items else Kind.INT
            if kind is Kind.VALUE or kind.element or any(k is not kind for k, _ in items):
                raise tokens.error("a list attribute holds items of one simple kind", back=1)
            return kind.listed, [value for _, value in items]
        if tokens.accept("<"):
            if tokens.peek() == "Tensor":
                raise tokens.error("this tensor was elided when the graph was printed")
            graph = _Parser(tokens, self._names).graph()
            tokens.expect(">")
            return Kind.GRAPH, graph
        if token == "tensor":
            return Kind.TENSOR, self._constant()
        if token == "(" or (token.isidentifier() and token not in _LITERAL_WORDS):
            return Kind.TYPE, self._types.type()
        value = tokens.literal()
        return _SIMPLE_KINDS.get(type(value), Kind.VALUE), value

    def _constant(self) -> Any:
        tokens = self._tokens
        if tokens.accept("("):
            return tuple(tokens.separated(self._constant, ")"))
        if tokens.accept("["):
            return tokens.separated(self._constant, "]")
        if tokens.accept("{"):
            return dict(tokens.separated(self._entry, "}"))
        if tokens.peek(1) != "(":
            return tokens.literal()
        maker, args = tokens.name(), self._constant()
        try:
            return self._make(maker, args)
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            raise tokens.error(f"`{maker}{args}` is not a known constant", back=1) from None

    def _entry(self) -> tuple[Any, Any]:
        key = self._constant()
        if isinstance(key, (tuple, list, dict)):
            raise self._tokens.error("a container cannot be a key", back=1)
        self._tokens.expect(":")
        return key, self._constant()

    def _make(self, maker: str, args: tuple[Any, ...]) -> Any:
        match maker, args:
            case "tensor", (dtype, sizes, values):
                return adopt(np.reshape(values, sizes), dtypes.BY_NAME[dtype])
            case "complex", (real, imaginary):
                return complex(real, imaginary)
            case "device", (name,):
                return Device.parse(name)
            case "function", (name,) if isinstance(self._names[name], Function):
                return self._names[name]
            case "member", (owner, name):
                enum = self._names[owner]
                if isinstance(enum, EnumType) and name in enum.members:
                    return EnumMember(enum, name)
        raise KeyError(maker)
