"""The names that every function can use."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable

from relight.frontend.builder import Arguments, Builder
from relight.frontend.saved import static
from relight.frontend.saved.expressions import Expressions, SpecialForm
from relight.frontend.saved.forking import emit_fork
from relight.frontend.saved.sugared import Constant, GraphValue, Operator, Range, Sugared
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.types import structural as types
from relight.types.structural import Type

Form = Callable[[Expressions, ast.Call], Sugared]

_BARE_CONTAINERS = {"list": types.ListType, "tuple": types.TupleType, "dict": types.DictType}


class Conversion(Operator):
    """`int(x)` and its kin, which leave a value of their own type alone."""

    def __init__(self, name: str, result: Type) -> None:
        super().__init__(name)
        self._result = result

    def call(self, builder: Builder, arguments: Arguments) -> Sugared:
        if [value.type for value in arguments.positional] == [self._result]:
            return GraphValue(arguments.positional[0])
        return super().call(builder, arguments)


BUILTINS: dict[str, Sugared] = {
    "int": Conversion("aten::Int", types.INT),
    "float": Conversion("aten::Float", types.FLOAT),
    "bool": Conversion("aten::Bool", types.BOOL),
    "str": Conversion("aten::str", types.STR),
    "sorted": Operator("aten::sorted"),
    "len": Operator("aten::len"),
    "print": Operator("prim::Print"),
    "unchecked_unwrap_optional": Operator("prim::unchecked_unwrap_optional"),
    "range": Range(),
    "inf": Constant(math.inf),
    "nan": Constant(math.nan),
    "infj": Constant(complex(0, math.inf)),
    "nanj": Constant(complex(0, math.nan)),
}


def _special_form(name: str, arity: int) -> Callable[[Form], Form]:
    def register(compile: Form) -> Form:
        def checked(compiler: Expressions, call: ast.Call) -> Sugared:
            if len(call.args) != arity or call.keywords:
                raise compiler.builder.error(f"`{name}` takes {arity} positional arguments")
            return compile(compiler, call)

        BUILTINS[name] = SpecialForm(name, checked)
        return compile

    return register


@_special_form("annotate", 2)
def _annotate(compiler: Expressions, call: ast.Call) -> Sugared:
    builder, type_ = compiler.builder, static.annotation(compiler.context, call.args[0])
    value = builder.convert(compiler.value(call.args[1], type_), type_, "the annotated value")
    return GraphValue(builder.cast(value, type_) if value.type is types.NONE else value)


@_special_form("unchecked_cast", 2)
def _unchecked_cast(compiler: Expressions, call: ast.Call) -> Sugared:
    type_ = static.annotation(compiler.context, call.args[0])
    return GraphValue(compiler.builder.cast(compiler.value(call.args[1]), type_))


@_special_form("uninitialized", 1)
def _uninitialized(compiler: Expressions, call: ast.Call) -> Sugared:
    type_ = static.annotation(compiler.context, call.args[0])
    return GraphValue(compiler.builder.uninitialized(type_))


@_special_form("getattr", 2)
def _getattr(compiler: Expressions, call: ast.Call) -> Sugared:
    name = static.constant(compiler.context, call.args[1])
    if not isinstance(name, str):
        raise compiler.builder.error("`getattr` needs a literal name")
    return compiler.sugared(call.args[0]).attribute(compiler.builder, name)


@_special_form("isinstance", 2)
def _isinstance(compiler: Expressions, call: ast.Call) -> Sugared:
    subject, named = call.args
    listed = named.elts if isinstance(named, ast.Tuple) else [named]
    value = compiler.value(subject)
    candidates = [type_ for item in listed for type_ in _types_meant(compiler, item, value.type)]
    node = compiler.builder.emit(kinds.ISINSTANCE, [value], [types.BOOL])
    node.attributes.set("types", Kind.TYPES, candidates)
    return GraphValue(node.output)


def _fork(kind: type[types.FutureType], compiler: Expressions, call: ast.Call) -> Sugared:
    if not call.args:
        raise compiler.builder.error(f"`{ast.unparse(call.func)}` needs a function to call")
    callee = compiler.sugared(call.args[0])
    arguments = compiler.arguments(call.args[1:], call.keywords)
    return GraphValue(emit_fork(compiler.builder, kind, callee, arguments))


for _name, _kind in (("fork", types.FutureType), ("awaitable", types.AwaitType)):
    BUILTINS[_name] = SpecialForm(_name, functools.partial(_fork, _kind))


def _types_meant(compiler: Expressions, named: ast.expr, subject: Type) -> list[Type]:
    """A bare `list`, `tuple` or `dict` means each such type that the subject may have."""
    kind = _BARE_CONTAINERS.get(ast.unparse(named))
    if kind is None:
        return [static.annotation(compiler.context, named)]
    if subject is types.ANY:
        raise compiler.builder.unsupported(f"`isinstance` of an `Any` with `{ast.unparse(named)}`")
    return [part for part in types.alternatives(subject) if isinstance(part, kind)]
