"""`relight.grad`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import MethodType
from typing import Any

from relight.api.objects.gradient import Gradient
from relight.api.objects.method import ScriptMethod
from relight.api.objects.module import ScriptModule
from relight.errors import program_error
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Graph, Node, Value
from relight.types.schema import Argument, Schema
from relight.types.structural import BOOL, TENSOR, ListType, TupleType, Type

Positions = int | tuple[int, ...]


def grad(method: Any, argnums: Positions = 0) -> Gradient:
    """The gradient of a scalar result by the tensor argument at position `argnums`.

    `method` is a loaded module, one of its methods, a script, or another gradient. What is given
    back takes the same arguments. A tuple of positions gives a tuple of gradients.
    """
    listed = argnums if isinstance(argnums, tuple) else (argnums,)
    if not listed or not all(type(position) is int for position in listed):
        raise program_error(TypeError, f"`argnums` is an int or a tuple of ints, not {argnums!r}")
    leading: tuple[Any, ...] = ()
    target = method
    if isinstance(method, Gradient):
        target, leading = method._target, method._leading
    elif isinstance(method, MethodType):
        target, leading = method.__func__, (method.__self__,)
    elif isinstance(method, ScriptModule):
        target = method._relight_forward()
    if isinstance(target, ScriptMethod):
        transform = functools.partial(differentiated, argnums=argnums, bound=1)
        return Gradient(target._transformed(transform), ())
    # Imported late, so that a loaded module's gradient does not import the Python frontend.
    from relight.api.scripting.functions import ScriptFunction

    if not isinstance(target, ScriptFunction):
        raise program_error(
            TypeError,
            "grad takes a loaded module, one of its methods or a script, "
            f"not {type(method).__name__}",
        )
    transform = functools.partial(differentiated, argnums=argnums, bound=len(leading))
    return Gradient(target._transformed(transform), leading)


def differentiated(function: Function, argnums: Positions, bound: int) -> Function:
    """`argnums` leaves out the first `bound` arguments."""
    formals, name = function.schema.arguments, function.display_name
    listed = argnums if isinstance(argnums, tuple) else (argnums,)
    positions = [bound + _position(name, formals[bound:], each) for each in listed]
    if function.schema.result is not TENSOR:
        raise program_error(
            TypeError,
            f"grad needs a result that is one tensor, but {name} gives `{function.schema.result}`",
        )
    is_tuple = isinstance(argnums, tuple)
    result = TupleType(*[TENSOR] * len(positions)) if is_tuple else TENSOR
    return function.derived(
        Schema(function.schema.name, formals, (Argument("", result),)),
        _graph(function, positions, result),
    )


def _position(name: str, formals: Sequence[Argument], given: int) -> int:
    if not -len(formals) <= given < len(formals):
        raise program_error(
            ValueError, f"`argnums` has {given}, but {name} takes {len(formals)} arguments"
        )
    if (formal := formals[given]).type is not TENSOR:
        raise program_error(
            TypeError, f"grad needs a tensor argument, but `{formal.name}` is `{formal.type}`"
        )
    return given % len(formals)


def _graph(function: Function, positions: Sequence[int], result: Type) -> Graph:
    graph = Graph()

    def emit(kind: str, inputs: Sequence[Value], *types: Type) -> Node:
        return graph.append(Node(kind, inputs, types))

    args = [graph.add_parameter(formal.type, formal.name) for formal in function.schema.arguments]
    chosen = sorted(set(positions))
    is_nested = emit("relight::tracks_gradients", (), BOOL).output
    # As with `torch.func.grad`, the caller's `no_grad` does not reach inside.
    mode = emit("aten::is_grad_enabled", (), BOOL).output
    emit("aten::set_grad_enabled", [graph.append(Node.constant(True, BOOL)).output])
    for position in chosen:
        args[position] = emit("relight::variable", [args[position]], TENSOR).output
    call = emit(kinds.CALL_FUNCTION, args, TENSOR)
    call.attributes.set("callee", Kind.VALUE, function)
    tensors = ListType(TENSOR)
    variables = emit(kinds.LIST_CONSTRUCT, [args[each] for each in positions], tensors).output
    listed = emit("relight::gradient", [call.output, variables, is_nested], tensors).output
    emit("aten::set_grad_enabled", [mode])
    gradients = emit(kinds.LIST_UNPACK, [listed], *[TENSOR] * len(positions)).outputs
    graph.add_return(
        gradients[0] if result is TENSOR else emit(kinds.TUPLE_CONSTRUCT, gradients, result).output
    )
    return graph
