"""Indexing, dtypes as objects, tensors to and from lists, and operators of old formats."""

from __future__ import annotations

import functools

from relight.archive.writing.lowering.emitter import Emitter, rule
from relight.archive.writing.lowering.library import tensors
from relight.archive.writing.lowering.rules.iterators import listed
from relight.archive.writing.problems import UnsavableError
from relight.errors import an
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Value
from relight.ops.python.tensors import limit
from relight.tensor import dtypes
from relight.types.python import NESTED, RANGE, SLICE, StaticType, VarTupleType
from relight.types.structural import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    NEVER,
    NONE,
    NUMBER,
    TENSOR,
    ListType,
    TupleType,
    Type,
    alternatives,
    optional,
)

_WIDEST = {BOOL: dtypes.BOOL, INT: dtypes.INT64, FLOAT: dtypes.FLOAT64}
# The operators whose results do not depend on the type of their number.
_KEEPING_DTYPE = {
    *("eq", "ne", "lt", "le", "gt", "ge", "fill", "masked_fill", "index_fill", "scatter"),
    *("new_full", "full_like", "constant_pad_nd"),
}
_INDICES = ListType(optional(TENSOR))
_OPTIONS = ("dtype", "layout", "device", "pin_memory")

rule("dtype")(lambda e, tensor: e.op("prim::dtype", INT, tensor))
rule("dtype_code", "dtype_of_code")(lambda e, code: code)
rule("tolist")(lambda e, tensor: e.op("clone", TENSOR, e.op("detach", TENSOR, tensor)))
rule("assign")(lambda e, view, value: e.call(tensors.assign, view, value))


@rule("bool_as_number")
def _bool_as_number(e: Emitter, flag: Value) -> Value:
    """Operators take a bool for a number, though TorchScript's types do not allow it."""
    users = [user for user, _ in e.node.output.uses] if e.node.kind == kinds.CAST else [e.node]
    names = {getattr(user, "kind", "").removeprefix("aten::").rstrip("_") for user in users}
    if names <= _KEEPING_DTYPE:
        return e.op("Int", INT, flag)
    # The same bool, in a form that PyTorch cannot fold to a constant, which it would then reject.
    # Not `opaque_false`, which `freeze` would fold.
    unknown = e.op("is_grad_enabled", BOOL)
    return e.cast(e.op("__xor__", BOOL, unknown, e.op("__xor__", BOOL, unknown, flag)), NUMBER)


@rule("view_as_dtype")
def _view_as_dtype(e: Emitter, tensor: Value, dtype: Value) -> Value:
    """TorchScript would take the dtype for a size, so a copy has to stand for the view."""
    view, may_matter = (
        e.node.output,
        e.node.kind == "aten::view" and e.lowering.survey.writes_tensors,
    )
    if may_matter and (e.aliases.is_written(view) or not e.aliases.stays_inside(view)):
        raise UnsavableError("a view of a tensor as another dtype, if either may be written to")
    return e.op("view_copy", TENSOR, tensor, dtype=dtype)


@rule("limit")
def _limit(e: Emitter, dtype: Value, of_floats: Value, name: Value) -> Value:
    table = {}
    for each in dtypes.ALL:
        if (
            each.is_floating == of_floats.constant
            and not each.is_complex
            and each is not dtypes.BOOL
        ):
            table[each.code] = limit(each, of_floats.constant, name.constant)
    return e.op("__getitem__", e.result, table, dtype)


def _nesting(type_: Type) -> tuple[int, Type]:
    depth = 0
    while isinstance(type_, ListType):
        depth, type_ = depth + 1, type_.element
    return depth, type_


@rule("relight::tolist")
def _saved_tolist(e: Emitter, tensor: Value, depth: Value, code: Value) -> Value:
    type_: Type = next(kind for kind, dtype in _WIDEST.items() if dtype.code == code.constant)
    for _ in range(depth.constant):
        type_ = ListType(type_)
    return e.op("tolist", type_, tensor)


@rule("is_nested_as")
def _is_nested_as(e: Emitter, value: Value) -> Value:
    if value.type is not NESTED:
        raise UnsavableError("testing the type of what holds a result of `tolist`")
    result, value = e.value(False), e.cast(value, TENSOR)
    for depth, item in map(_nesting, e.node.attributes.get("types", Kind.TYPES)):
        if item is NESTED and depth == 1:
            test = e.op("gt", BOOL, e.op("dim", INT, value), 0)
        elif set(alternatives(item)) <= _WIDEST.keys():
            tests = [e.call(tensors.lists_as, value, depth, str(p)) for p in alternatives(item)]
            test = functools.reduce(lambda a, b: e.op("__or__", BOOL, a, b), tests)
        else:
            raise UnsavableError(f"testing whether `tolist` gave {an(item)}")
        result = test if result.is_constant else e.op("__or__", BOOL, result, test)
    return result


@rule("unnest")
def _unnest(e: Emitter, tensor: Value) -> Value:
    """What `tolist` gave, now that its type is known."""
    wanted = e.result
    depth, item = _nesting(wanted)
    if item is NESTED and depth == 1:
        return e.cast(e.op("unbind", ListType(TENSOR), tensor), wanted)
    if not depth and set(alternatives(item)) <= {*_WIDEST, NUMBER}:
        return e.cast(e.op("item", NUMBER, tensor), wanted)
    if not depth or item not in _WIDEST:
        raise UnsavableError(f"a result of `tolist` as {an(wanted)}")
    is_copy = e.node.kind == kinds.CAST and not _is_listed_once(e.node.inputs[0])
    if is_copy and e.lowering.survey.may_change(e.node.output):
        raise UnsavableError("changing a result of `tolist` that also goes by another name")
    return e.op("tolist", wanted, e.op("to", TENSOR, tensor, _WIDEST[item].code))


def _is_listed_once(value: Value) -> bool:
    others = [user for user, _ in value.uses if getattr(user, "kind", "") != kinds.ISINSTANCE]
    return getattr(value.definer, "kind", "") == "py::tolist" and len(others) == 1


@rule("recast")
def _recast(e: Emitter, value: Value) -> Value:
    """A cast that is no plain narrowing. Between lists, it changes the type of their items."""
    is_listed = all(isinstance(e.form(each), ListType) for each in (value.type, e.result))
    if is_listed and isinstance(e.result, VarTupleType) and e.form(value.type) != e.form(e.result):
        return e.copied(value, e.result)
    return value


@rule("tensor", splits=1)
def _tensor(e: Emitter, data: Value, dtype: Value, device: Value) -> Value:
    if data.type is NESTED:
        raise UnsavableError("a tensor made of a result of `tolist` that has no annotation")
    if data.type is not TENSOR:
        data = _as_lists(e, data, _list_type(data.type))
    if data.type == ListType(TENSOR):
        data = e.call(tensors.stacked, data)
    if data.type is TENSOR:
        return e.op(
            "to", TENSOR, e.op("detach", TENSOR, data), dtype=dtype, device=device, copy=True
        )
    made = e.op("tensor", TENSOR, data, dtype=dtype, device=device)
    if _nesting(data.type)[1] in (FLOAT, COMPLEX):
        if not (dtype.is_constant and dtype.constant in (None, dtypes.FLOAT32.code)):
            e.call(tensors.refill, made, data)
    elif dtype.type is NONE and isinstance(data.type, ListType):
        return e.call(tensors.floats_if_empty, made)
    return made


def _list_type(type_: Type) -> Type:
    """Nested lists of one kind of number, which is all that TorchScript makes a tensor of."""
    if type_ in (*_WIDEST, TENSOR, COMPLEX):
        return type_
    if type_ == RANGE:
        return ListType(INT)
    if isinstance(type_, (ListType, TupleType, VarTupleType)):
        parts = {_list_type(part) for part in type_.parts if part is not NEVER}
        if isinstance(type_, TupleType) and FLOAT in parts <= set(_WIDEST):
            return ListType(FLOAT)
        if len(parts) <= 1 and ListType(TENSOR) not in parts:
            return ListType(parts.pop() if parts else FLOAT)
    raise UnsavableError(f"a tensor made of {an(type_)}; give the numbers one type")


def _as_lists(e: Emitter, data: Value, wanted: Type) -> Value:
    if e.form(data.type) == wanted:
        return e.cast(data, wanted)
    if wanted is FLOAT:
        return e.apply("float", FLOAT, data)
    if isinstance(data.type, TupleType):
        return e.make_list([_as_lists(e, v, wanted.parts[0]) for v in e.unpack(data)], wanted)
    return e.mapped(listed(e, data), lambda item: _as_lists(e, item, wanted.parts[0]), wanted)


def _entries(e: Emitter, key: Value) -> list[Value]:
    entries = e.unpack(key) if isinstance(key.type, TupleType) else [key]
    for position, entry in enumerate(entries):
        type_ = entry.type
        is_flat = set(type_.parts) <= {INT, BOOL, NEVER}
        if (
            isinstance(type_, (ListType, TupleType)) and (is_flat or entry is not key)
        ) or type_ == RANGE:
            is_empty = set(type_.parts) <= {NEVER} and type_ != RANGE
            data = _as_lists(e, entry, ListType(INT) if is_empty else _list_type(type_))
            code = dtypes.INT64.code if _nesting(data.type)[1] is INT else None
            entries[position] = e.op("tensor", TENSOR, data, dtype=code)
        elif type_ is BOOL:
            entries[position] = e.op("tensor", TENSOR, entry)
        elif type_ not in (INT, NONE, TENSOR, SLICE, StaticType(..., "")):
            raise UnsavableError(f"indexing a tensor by {an(type_)}")
    return entries


def _resolve(e: Emitter, view: Value, key: Value) -> tuple[Value, Value | None]:
    """The view that the ints and slices give, and the indices that are left for it."""
    entries = _entries(e, key)
    has_tensors = any(entry.type is TENSOR for entry in entries)
    indices = e.make_list([], _INDICES) if has_tensors else None

    def plus(a: Value, b: Value) -> Value:
        return (
            e.value(a.constant + b.constant)
            if a.is_constant and b.is_constant
            else e.op("add", INT, a, b)
        )

    def taken(entry: Value) -> Value:
        if entry.type is TENSOR:
            return e.call(tensors.dims_taken, entry)
        return e.value(int(entry.type in (INT, SLICE)))

    dim = e.value(0)
    for position, entry in enumerate(entries):
        width = e.value(1)
        if entry.type is INT:
            view = e.op("select", TENSOR, view, dim, entry)
            continue
        if indices and entry.type is TENSOR:
            view, dim = e.unpack(e.call(tensors.take, view, dim, indices, entry))
            continue
        if entry.type is NONE:
            view = e.op("unsqueeze", TENSOR, view, dim)
        elif entry.type == SLICE:
            start, stop, step = e.unpack(entry)
            step = e.split(step, lambda one: e.value(1) if one.type is NONE else one, INT)
            view = e.op("slice", TENSOR, view, dim, start, stop, step)
        else:
            used = functools.reduce(plus, map(taken, entries[position + 1 :]), dim)
            width = e.call(tensors.spare_dims, view, used)
        if indices:
            e.call(tensors.skip, indices, width)
        dim = plus(dim, width)
    return view, indices


@rule("tensor_getitem", splits=2)
def _get_item(e: Emitter, tensor: Value, key: Value) -> Value:
    view, indices = _resolve(e, tensor, key)
    if indices:
        return e.call(tensors.gather, view, indices)
    return e.op("alias", TENSOR, view) if view is tensor else view


@rule("tensor_setitem", splits=3)
def _set_item(e: Emitter, tensor: Value, key: Value, value: Value) -> None:
    view, indices = _resolve(e, tensor, key)
    if value.type is not TENSOR:
        number = e.op("Int", INT, value) if value.type is BOOL else value
        value = e.op("new_full", TENSOR, view, e.make_list([], ListType(INT)), number)
    if indices:
        e.call(tensors.scatter, view, indices, value)
    else:
        e.call(tensors.assign, view, value)


def _old_divide(name: str, e: Emitter, a: Value, b: Value, *out: Value) -> Value:
    """Integers divided to an integer."""

    def is_inexact(value: Value) -> Value:
        if value.type is TENSOR:
            return e.call(tensors.is_inexact, value)
        return e.has_type(value, [FLOAT]) if value.type is NUMBER else e.value(value.type is FLOAT)

    named = dict(zip(["out"], out))
    return e.choose(
        functools.reduce(functools.partial(e.op, "__or__", BOOL), map(is_inexact, (a, b, *out))),
        lambda: e.op(name, TENSOR, a, b, **named),
        lambda: e.op(name, TENSOR, a, b, rounding_mode="trunc", **named),
        TENSOR,
    )


for _name in ("div", "div_"):
    rule(f"legacy::{_name}")(functools.partial(_old_divide, _name))


@rule("legacy::full", splits=3)
def _old_full(e: Emitter, size: Value, value: Value, *options: Value) -> Value:
    number = e.apply("float", FLOAT, value) if options[0].type is NONE else value
    return e.op("full", TENSOR, size, number, **dict(zip(_OPTIONS, options)))


def _old_steps(
    name: str, e: Emitter, start: Value, end: Value, steps: Value, *rest: Value
) -> Value:
    count = e.split(steps, lambda one: e.value(100) if one.type is NONE else one, INT)
    names = _OPTIONS if len(rest) >= len(_OPTIONS) else ["out"]
    base, options = rest[: -len(names)], rest[-len(names) :]
    return e.op(name, TENSOR, start, end, count, *base, **dict(zip(names, options)))


for _name in ("linspace", "logspace"):
    rule(f"legacy::{_name}")(functools.partial(_old_steps, _name))
rule("legacy::list_with_default")(lambda e, *lists: e.op("list_with_default", e.result, *lists))
rule("legacy::frobenius_norm")(lambda e, tensor: e.op("norm", TENSOR, tensor, 2))
