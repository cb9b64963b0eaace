"""`functools`, `heapq`, `bisect`, `copy`, `dataclasses`, `warnings`, and the prelude's names."""

from __future__ import annotations

import bisect
import contextlib
import copy
import dataclasses
import functools
import heapq
import itertools
import operator
import warnings
from typing import Any

from relight.errors import an
from relight.frontend.python.core import declarations
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.handlers import RAW, handles
from relight.frontend.python.datamodel import containers, conversions, members, protocols
from relight.frontend.python.inference.bounds import MUTABLE, user_class
from relight.frontend.python.source import prelude, torch_prelude
from relight.frontend.python.source.torch_names import TORCH
from relight.ir.graph import Value
from relight.types.structural import INT, NONE, STR, TENSOR, DictType, ListType

for _function, _body in (
    (contextlib.nullcontext, prelude.NullContext),
    (functools.reduce, prelude.reduce),
    (functools.partial, prelude.partial),
    (operator.itemgetter, prelude.itemgetter),
    (itertools.chain, prelude.chain),
    (itertools.chain.from_iterable, prelude.flatten),
    (functools.wraps, prelude.wraps),
    (itertools.count, prelude.count),
    (itertools.accumulate, prelude.accumulate),
    (itertools.starmap, prelude.starmap),
    (itertools.takewhile, prelude.takewhile),
    (itertools.dropwhile, prelude.dropwhile),
    (TORCH.no_grad, torch_prelude.no_grad),
    (TORCH.inference_mode, torch_prelude.inference_mode),
    (TORCH.enable_grad, torch_prelude.enable_grad),
    (TORCH.set_grad_enabled, torch_prelude.set_grad_enabled),
    (TORCH._assert, torch_prelude.check),
    (TORCH._check, torch_prelude.check_lazily),
    (TORCH.autograd.profiler.record_function, torch_prelude.inert),
    (TORCH.autograd.variable.Variable, torch_prelude.variable),
    (TORCH.backends.cudnn.flags, torch_prelude.inert),
    (TORCH.broadcast_shapes, torch_prelude.broadcast_shapes),
    (TORCH._infer_size, torch_prelude.broadcast_shapes),
    (TORCH.jit.strict_fusion, torch_prelude.inert),
    (TORCH.nn.attention.sdpa_kernel, torch_prelude.inert),
    (TORCH.norm, torch_prelude.norm),
    (TORCH.utils.checkpoint.checkpoint, torch_prelude.checkpoint),
    (TORCH.utils.checkpoint.checkpoint_sequential, torch_prelude.checkpoint_sequential),
):
    handles(_function, style=RAW)(
        functools.partial(lambda body, c, args: c.call_function(body, args), _body)
    )


def _on_ordered_list(function: Any, c: Compiler, items: Value, /, *given: Value) -> Value:
    """The functions of `heapq` and `bisect`, which compare items by `<`."""
    name = function.__name__
    if not isinstance(items.type, ListType) or TENSOR in items.type.walk():
        raise c.error(f"`{name}` takes a list that holds no tensors, not {an(items.type)}")
    if given and not name.startswith("bisect"):
        declarations.stored(c, items.type, 0, given[0])
    held = items.type.element
    protocols.require_comparison(
        c, held, c.facts.unify([held, *(each.type for each in given[:1])]), "lt"
    )
    result = (
        INT if name.startswith("bisect") else held if name.endswith(("pop", "replace")) else NONE
    )
    bounds = [conversions.as_index(c, each) for each in given[1:]]
    c.doubt("[")
    c.program.changed.add(items.type)
    return containers.item_of(
        c, items, c.op("py::apply", c.static(function), items, *given[:1], *bounds, result=result)
    )


for _function in (
    *(heapq.heappush, heapq.heappop, heapq.heapify, heapq.heappushpop, heapq.heapreplace),
    *(bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right),
):
    handles(_function)(functools.partial(_on_ordered_list, _function))


def _copy(is_deep: bool, c: Compiler, x: Value) -> Value:
    if c.must_split(x):
        return c.split(x, lambda one: _copy(is_deep, c, one))
    special = "__deepcopy__" if is_deep else "__copy__"
    if not is_deep and members.has_special(x.type, special):
        return c.call_method(x, special, Arguments())
    holds_objects = is_deep and any(map(user_class, x.type.walk()))
    for owner in c.program.classes.instance_types.values() if holds_objects else [x.type]:
        found = (members.member_of(owner, name) for name in (special, "__getstate__", "__reduce__"))
        if any(each[1].__module__ != "dataclasses" for each in found if each):
            raise c.unsupported(f"copying where `{owner}` has its own way of being copied")
    if x.type is TENSOR and not is_deep:
        return c.op("aten::detach", x)
    result = c.fresh(x.type.with_parts(x.type.parts)) if isinstance(x.type, MUTABLE) else x.type
    return c.op("py::copy_of", x, c.constant(is_deep), result=result)


handles(copy.copy)(functools.partial(_copy, False))
handles(copy.deepcopy)(functools.partial(_copy, True))


def _dataclass_of(c: Compiler, name: str, instance: Value) -> Any:
    class_ = user_class(instance.type)
    if not dataclasses.is_dataclass(class_):
        raise c.error(f"`{name}` takes an instance of a dataclass, not {an(instance.type)}")
    return class_


@handles(dataclasses.replace)
def _replace(c: Compiler, instance: Value, /, **changes: Value) -> Value:
    if c.must_split(instance):
        return c.split(instance, lambda one: _replace(c, one, **changes))
    class_ = _dataclass_of(c, "replace", instance)
    kept = [f.name for f in dataclasses.fields(class_) if f.init and f.name not in changes]
    fields = {name: c.attribute(instance, name) for name in kept}
    return c.call_static(class_, Arguments((), fields | changes))


def _fields(name: str, c: Compiler, instance: Value) -> Value:
    """`asdict` or `astuple`, which go into dataclasses and copy the rest."""
    entries = []
    for field in dataclasses.fields(_dataclass_of(c, name, instance)):
        with c.variant(field.name):
            value = c.attribute(instance, field.name)
            nested = [
                part for part in value.type.walk() if dataclasses.is_dataclass(user_class(part))
            ]
            if nested and (nested != [value.type] or value.type == instance.type):
                raise c.unsupported(f"`{name}` of a field that is {an(value.type)}")
            entries += [
                c.constant(field.name),
                _fields(name, c, value) if nested else _copy(True, c, value),
            ]
    return containers.new_dict(c, entries) if name == "asdict" else c.make_tuple(entries[1::2])


handles(dataclasses.asdict)(functools.partial(_fields, "asdict"))
handles(dataclasses.astuple)(functools.partial(_fields, "astuple"))


@handles(warnings.warn)
def _warn(
    c: Compiler, message: Value, category: Value | None = None, stacklevel: Value | None = None
) -> None:
    text = conversions.as_type(c, message, STR, "a warning")
    c.op("py::warn", text, category or c.static(UserWarning))


@handles(str.maketrans)
def _maketrans(c: Compiler, *given: Value) -> Value:
    held = (
        given[0].type.parts[1] if len(given) == 1 and isinstance(given[0].type, DictType) else INT
    )
    return c.op("py::maketrans", *given, result=DictType(INT, c.facts.unify([held, NONE])))
