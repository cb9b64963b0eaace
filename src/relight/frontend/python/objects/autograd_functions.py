"""Compiles `Function.apply` of a `torch.autograd.Function`.

`forward` runs with gradients off, and `py::custom_gradient` then ties its results to `backward`.
That is compiled too, but its errors wait until a gradient is asked for.
"""

from __future__ import annotations

import inspect
from dataclasses import replace
from types import FunctionType, MethodType
from typing import Any, cast

from relight.errors import CompileError, an
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.handlers import handles
from relight.frontend.python.datamodel import containers, packing
from relight.frontend.python.inference.classes import OPEN, find_member
from relight.frontend.python.inference.failures import first_error
from relight.frontend.python.objects import binding
from relight.frontend.python.source import torch_prelude
from relight.frontend.python.source.torch_names import TORCH as torch
from relight.ir import kinds
from relight.ir.graph import Value
from relight.types.python import VarTupleType
from relight.types.structural import BOOL, NONE, TENSOR, ListType, TupleType, alternatives, optional

_HOME = "torch.autograd.function"
_TENSORS = ListType(optional(TENSOR))


def is_apply(target: Any) -> bool:
    is_method = isinstance(target, MethodType) and target.__name__ == "apply"
    return is_method and target.__func__.__module__ == _HOME


def _own(class_: type, name: str) -> Any:
    """The function that the class has in place of PyTorch's placeholder."""
    found = find_member(class_, name)
    return getattr(class_, name) if found and found[0].__module__ != _HOME else None


def apply(c: Compiler, class_: type, args: Arguments) -> Value:
    if not _own(class_, "forward"):
        raise c.error(f"`{class_.__name__}` has no `forward`")
    has_setup = _own(class_, "setup_context") is not None
    definition = c.program.definition(inspect.unwrap(_own(class_, "forward")))
    if (has_setup or args.keywords) and not definition.node.args.vararg:
        # Each argument gets its position, as `setup_context` and `backward` need.
        named = replace(args if has_setup else args.after(c.constant(None)), is_unchecked=True)
        args = Arguments(binding.bind(c, definition, named, None)[not has_setup :])
    if args.keywords or args.mapping:
        raise c.error(f"`{class_.__name__}.apply` takes no keyword arguments")
    given = packing.all_positional(c, args)
    backward = _own(class_, "backward") or _own(class_, "vjp")
    # A class for each list of types, since what `forward` stores may depend on them.
    members = {OPEN: True, "_backward": staticmethod(backward)}
    context_class = c.program.once(
        (class_, given.type), lambda: type(f"{class_.__name__}Context", (Context,), members)
    )
    context = c.call_static(context_class, Arguments([given]))
    runner = _forward_then_setup if has_setup else _forward
    result = c.call_static(runner, Arguments([c.static(class_), context, given]))
    marks = [c.attribute(context, name) for name in Context.MARKS]
    title = f"a gradient through `{class_.__name__}`"
    link = (
        _compiled_backward(c, title, context)
        if backward
        else c.constant(f"{title}, which has no `backward`")
    )
    return _linked(c, result, [link, context, c.attribute(context, "_inputs")], marks)


def _compiled_backward(c: Compiler, title: str, context: Value) -> Value:
    """The function for the operator to call, or the reason why there is none."""
    types = [context.type, _TENSORS, ListType(BOOL), _TENSORS]
    try:
        unit = c.program.specialise(
            c.program.definition(cast(FunctionType, _backward)), types, [False, True, False, True]
        )
        error = first_error(unit) if unit.is_done else None
    except CompileError as fault:
        error = fault
    if error:
        place = f" at {error.at.span.location()}" if error.at else ""
        return c.constant(f"{title}, whose `backward` does not compile{place}: {error.message}")
    if not unit.is_done:
        c.unit.events.append((c.span, unit))
    return c.static(unit.function, title)


def _linked(c: Compiler, result: Value, leading: list[Value], marks: list[Value]) -> Value:
    """`result` again, with each tensor of it passed through the operator."""
    if c.must_split(result):
        return c.split(result, lambda one: _linked(c, one, leading, marks))
    type_ = result.type
    whole = result if isinstance(type_, (TupleType, VarTupleType)) else c.make_tuple([result])
    outputs = c.call_static(_tensors, Arguments([whole]))
    linked = c.op("py::custom_gradient", *leading, outputs, *marks)
    if isinstance(type_, VarTupleType):
        if not set(alternatives(type_.parts[0])) <= {TENSOR, NONE}:
            raise c.unsupported(f"an `autograd.Function` that gives {an(type_)}")
        return c.call_static(_relinked, Arguments([whole, linked]))
    parts = []
    for position, part in enumerate(containers.elements(c, whole)):
        with c.variant(position):
            new = containers.item_at(c, linked, c.constant(position))
            parts.append(_either(c, part, new))
    return c.make_tuple(parts) if whole is result else parts[0]


def _either(c: Compiler, old: Value, new: Value) -> Value:
    if TENSOR not in alternatives(old.type):
        return old
    return (
        c.cast(new, TENSOR)
        if old.type is TENSOR
        else c.split(old, lambda one: _either(c, one, new))
    )


@handles(torch_prelude.refuse_gradient)
def _refuse_gradient(c: Compiler, reason: Value, inputs: Value, result: Value) -> Value:
    none = c.emit(kinds.LIST_CONSTRUCT, (), [_TENSORS]).output
    leading = [reason, c.constant(None), c.call_static(_tensors, Arguments([inputs]))]
    return _linked(c, result, leading, [none, none, none, c.constant(False)])


def is_once_differentiable(function: FunctionType) -> bool:
    return function.__code__.co_qualname == "once_differentiable.<locals>.wrapper"


# Like those of the prelude, the class and the functions below are compiled and never called.


class Context:
    """`ctx`. The program may give it any other attribute."""

    MARKS = ("_saved", "_dirty", "_constant", "_materializes")
    _backward: Any

    def __init__(self, args: Any) -> None:
        self._inputs = _tensors(args)
        self._saved = _tensors(())
        self._dirty = _tensors(())
        self._constant = _tensors(())
        self._materializes = True
        self._needs: Any = None

    def save_for_backward(self, *tensors: Any) -> None:
        self._saved = _tensors(tensors)

    def save_for_forward(self, *tensors: Any) -> None:
        """Only forward-mode differentiation reads them."""

    def mark_dirty(self, *tensors: Any) -> None:
        self._dirty = _tensors(tensors)

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self._constant = _tensors(tensors)

    def set_materialize_grads(self, value: bool) -> None:
        self._materializes = value

    @property
    def saved_tensors(self) -> Any:
        return tuple(self._saved)

    @property
    def needs_input_grad(self) -> Any:
        if self._needs is not None:
            return tuple(self._needs)
        return tuple([each is not None and each.requires_grad for each in self._inputs])


def _tensors(values: Any) -> Any:
    """Stands for the handler below, since a list has one type whatever is put in it."""


@handles(_tensors)
def _tensors_or_none(c: Compiler, values: Value) -> Value:
    result = c.emit(kinds.LIST_CONSTRUCT, (), [_TENSORS]).output

    def add(item: Value) -> None:
        if c.must_split(item) and item.type not in (NONE, optional(TENSOR)):
            c.split(item, add)
        else:
            c.op(
                "aten::append",
                result,
                item if TENSOR in alternatives(item.type) else c.constant(None),
            )

    c.iterate(values, add, ())
    c.lenient.add(result)
    return result


def _forward(function: Any, context: Any, args: Any) -> Any:
    with torch.no_grad():
        return function.forward(context, *args)


def _forward_then_setup(function: Any, context: Any, args: Any) -> Any:
    with torch.no_grad():
        result = function.forward(*args)
        function.setup_context(context, args, result)
        return result


def _backward(context: Any, saved: Any, needs: Any, gradients: Any) -> Any:
    context._saved, context._needs = saved, needs
    shares = context._backward(context, *gradients)
    return _tensors(shares if isinstance(shares, (tuple, list)) else (shares,))


def _relinked(outputs: Any, linked: Any) -> Any:
    return tuple([old if new is None else new for old, new in zip(outputs, linked)])


def call_once_differentiable(backward: Any, context: Any, /, *gradients: Any) -> Any:
    with torch.no_grad():
        shares = backward(context, *gradients)
    reason = "a second gradient through a `backward` that is marked `once_differentiable`"
    return torch_prelude.refuse_gradient(reason, gradients, shares)
