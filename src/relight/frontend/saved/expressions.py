"""Compiles the expressions of saved code."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence

from relight.frontend.builder import Arguments, Builder
from relight.frontend.saved import static
from relight.frontend.saved.scope import Scope
from relight.frontend.saved.sugared import (
    Constant,
    GraphValue,
    Operator,
    Several,
    Sugared,
    TypeValue,
)
from relight.ir import kinds
from relight.ir.graph import Value
from relight.tensor import dtypes
from relight.tensor.budget import spend
from relight.types import structural as types
from relight.types.structural import DictType, ListType, TupleType, Type, alternatives
from relight.types.subtyping import join

# What its nodes take. Nested functions are inlined, so the length of the code does not bound them.
_EXPRESSION_BYTES = 1000
_ELEMENT_DTYPES: dict[Type, dtypes.DType] = {
    types.BOOL: dtypes.BOOL,
    types.INT: dtypes.INT64,
    types.FLOAT: dtypes.FLOAT64,
}


class SpecialForm(Sugared):
    """A built-in that looks at its arguments' syntax, since some of them are types or names."""

    def __init__(self, name: str, compile: Callable[[Expressions, ast.Call], Sugared]) -> None:
        self.description = f"`{name}`"
        self.compile = compile


class Expressions:
    """A `hint` is the type that the context expects, which tells a literal its own type."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.context = builder.context
        self.scope = Scope()

    def value(self, node: ast.expr, hint: Type | None = None) -> Value:
        return self.sugared(node, hint).as_value(self.builder)

    def sugared(self, node: ast.expr, hint: Type | None = None) -> Sugared:
        spend(_EXPRESSION_BYTES)
        outer, self.builder.span = self.builder.span, self.context.span(node)
        result = self._compile(node, hint)
        self.builder.span = outer
        return result

    def _compile(self, node: ast.expr, hint: Type | None) -> Sugared:
        builder = self.builder
        match node:
            case ast.Name(id=name):
                return self.scope.find(name) or static.resolve(self.context, node)
            case ast.Attribute(value=owner, attr=name):
                return self.sugared(owner).attribute(builder, name)
            case ast.Call():
                return self._call(node, hint)
            case ast.Subscript(value=owner, slice=ast.Slice() as bounds):
                return self._tuple_slice(self.value(owner), bounds)
            case ast.Subscript(value=owner, slice=key):
                return self.sugared(owner).index(builder, self.value(key))
            case ast.Tuple(elts=items):
                return Several([self.value(item) for item in items])
            case ast.List(elts=items):
                return self._list(items, _hinted(hint, ListType))
            case ast.Dict(keys=keys, values=values) if all(keys):
                entries = [part for pair in zip(keys, values) for part in pair if part]
                return self._dict(entries, _hinted(hint, DictType))
        return Constant(static.constant(self.context, node))

    def _elements(self, values: list[Value], declared: Type | None, otherwise: Type) -> Type:
        """The element type of a literal. Converts `values`, in place, to a declared one."""
        if declared:
            values[:] = [self.builder.convert(value, declared, "an element") for value in values]
            return declared
        return functools.reduce(join, [value.type for value in values]) if values else otherwise

    def _list(self, items: Sequence[ast.expr], hint: Type | None) -> Sugared:
        declared = hint and hint.parts[0]
        values = [self.value(item, declared) for item in items]
        type_ = ListType(self._elements(values, declared, types.TENSOR))
        return GraphValue(self.builder.emit(kinds.LIST_CONSTRUCT, values, [type_]).output)

    def _dict(self, entries: Sequence[ast.expr], hint: Type | None) -> Sugared:
        declared = hint.parts if hint else (None, None)
        flat = [self.value(entry, declared[index % 2]) for index, entry in enumerate(entries)]
        keys, values = flat[::2], flat[1::2]
        key_type = self._elements(keys, declared[0], types.STR)
        type_ = DictType(key_type, self._elements(values, declared[1], types.TENSOR))
        inputs = [part for pair in zip(keys, values) for part in pair]
        return GraphValue(self.builder.emit(kinds.DICT_CONSTRUCT, inputs, [type_]).output)

    def _tuple_slice(self, owner: Value, bounds: ast.Slice) -> Sugared:
        if not isinstance(owner.type, TupleType):
            raise self.builder.unsupported(f"slice syntax on `{owner.type}`")
        parts = (bounds.lower, bounds.upper, bounds.step)
        numbers = [static.constant(self.context, part) if part else None for part in parts]
        if not all(each is None or type(each) is int for each in numbers) or numbers[2] == 0:
            raise self.builder.error("a slice takes ints, and a step other than 0")
        chosen = slice(*numbers)
        return Several(
            self.builder.emit(kinds.TUPLE_UNPACK, [owner], owner.type.parts).outputs[chosen]
        )

    def _call(self, node: ast.Call, hint: Type | None) -> Sugared:
        match node.func:
            case ast.Attribute(value=owner, attr="__new__"):
                if isinstance(class_ := self.sugared(owner), TypeValue):
                    return class_.allocate(self.builder)
        callee = self.sugared(node.func)
        if isinstance(callee, SpecialForm):
            return callee.compile(self, node)
        positional, named = self.arguments(node.args, node.keywords)
        keywords = dict(named)
        if isinstance(callee, Operator):
            if callee.name == "aten::tolist" and callee.receiver and hint:
                return self._tolist(callee.receiver, hint)
            if callee.name in ("aten::tensor", "aten::as_tensor") and positional:
                self._default_dtype(positional[0].type, keywords)
        return callee.call(self.builder, Arguments(positional, keywords))

    def arguments(self, args: Sequence[ast.expr], keywords: Sequence[ast.keyword]) -> Arguments:
        if any(keyword.arg is None for keyword in keywords):
            raise self.builder.unsupported("`**` in a call")
        positional = [self.value(argument) for argument in args]
        return Arguments(positional, {each.arg or "": self.value(each.value) for each in keywords})

    def _tolist(self, tensor: Value, wanted: Type) -> Sugared:
        depth, element = _nesting(wanted)
        if element not in _ELEMENT_DTYPES:
            raise self.builder.unsupported(f"`tolist` to `{wanted}`")
        dtype = _ELEMENT_DTYPES[element]
        details = map(self.builder.constant, (depth, dtype.code))
        result = self.builder.call("relight::tolist", tensor, *details)
        return GraphValue(self.builder.cast(result, wanted))

    def _default_dtype(self, data: Type, keywords: dict[str, Value]) -> None:
        """An empty list does not know its element type at run time, so say it now."""
        builder, (depth, element) = self.builder, _nesting(data)
        if "dtype" in keywords and keywords["dtype"].type is not types.NONE:
            return
        if element is types.FLOAT:
            if depth:
                sample = builder.call("aten::tensor", builder.constant(0.0))
                keywords["dtype"] = builder.call("prim::dtype", sample)
        elif dtype := _ELEMENT_DTYPES.get(element):
            keywords["dtype"] = builder.constant(dtype.code)


def _nesting(type_: Type) -> tuple[int, Type]:
    """How many lists deep `type_` is, and what the innermost holds."""
    depth = 0
    while isinstance(type_, ListType):
        depth, type_ = depth + 1, type_.element
    return depth, type_


def _hinted(hint: Type | None, kind: type[Type]) -> Type | None:
    candidates = [part for part in alternatives(hint) if isinstance(part, kind)] if hint else []
    return candidates[0] if len(candidates) == 1 else None
