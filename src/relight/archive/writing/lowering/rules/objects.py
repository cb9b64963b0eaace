"""Enums, exceptions, shared variables, and the few attributes of built-in values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from relight.archive.writing.lowering.emitter import Emitter, rule
from relight.archive.writing.lowering.forms import keeps_values
from relight.archive.writing.lowering.rules.arithmetic import complex_part
from relight.archive.writing.lowering.survey import tested_read
from relight.archive.writing.problems import UnsavableError
from relight.errors import an
from relight.frontend.python.inference.bounds import DTYPE
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.graph import Value
from relight.tensor import dtypes
from relight.types.nominal import EnumType
from relight.types.python import RANGE, SLICE, ExceptionType, StaticType
from relight.types.structural import BOOL, COMPLEX, DEVICE, INT, STR, DictType, ListType, Type


def by_member(e: Emitter, member: Value, get: Callable[[Any], Any], type_: Type) -> Value:
    """What `get` says of whichever member this is."""
    class_: Any = member.type.python_class
    if class_ is None:
        raise UnsavableError(f"this use of a member of `{member.type}`")
    table = e.value({each.name: get(each) for each in class_}, DictType(STR, type_))
    return e.op("__getitem__", type_, table, e.op("prim::EnumName", STR, member))


def _member_for(e: Emitter, key: Value, keys: dict[str, Any], error: type[Exception]) -> Value:
    enum: Any = e.result
    found = e.value(-1)
    for position, each in enumerate(keys.values()):
        here = functools.partial(e.value, position)
        found = e.choose(
            e.apply("eq", BOOL, key, each), here, functools.partial(e.value, found), INT
        )
    e.fail_if(e.op("lt", BOOL, found, 0), error, f"{enum} has no such member")
    members = [e.value(enum.python_class[name], enum) for name in keys]
    return e.item(e.make_list(members, ListType(enum)), found)


def member_named(e: Emitter, name: Value) -> Value:
    assert isinstance(e.result, EnumType)
    return _member_for(e, name, {each: each for each in e.result.members}, KeyError)


@rule("apply")
def _apply(e: Emitter, function: Value, *args: Value) -> Value:
    target: Any = function.type.value if isinstance(function.type, StaticType) else None
    if isinstance(e.result, EnumType) and target is e.result.python_class:
        bases: Any = getattr(target, "__mro__", ())
        has_hook = any("_missing_" in vars(b) for b in bases if b.__module__ != "enum")
        if not has_hook:
            is_member = args[0].type is e.result
            return args[0] if is_member else _member_for(e, args[0], e.result.members, ValueError)
    raise UnsavableError(f"`{function.type}`")


@rule("field")
def _field(e: Emitter, owner: Value, given: Value) -> Value:
    name, type_ = given.constant, owner.type
    if isinstance(type_, EnumType):
        form = e.form(type_)
        assert isinstance(form, EnumType)
        if name == "name":
            return e.op("prim::EnumName", STR, owner)
        if (
            name in ("value", "_value_")
            and keeps_values(type_, form)
            and e.result is form.value_type
        ):
            return e.op("prim::EnumValue", form.value_type, owner)
        return by_member(e, owner, lambda member: getattr(member, name), e.result)
    if type_ in (RANGE, SLICE):
        return e.unpack(owner)[("start", "stop", "step").index(name)]
    if type_ == DTYPE:
        table = {each.code: getattr(each, name) for each in dtypes.ALL}
        return e.op("__getitem__", e.result, table, owner)
    if type_ is COMPLEX:
        return complex_part(e, owner, name)
    if type_ is DEVICE:
        return e.op(f"prim::{name}", e.result, owner)
    raise UnsavableError(f"`{name}` of {an(type_)}")


@rule("is_set")
def _is_set(e: Emitter, value: Value) -> Value:
    read = tested_read(e.node)
    if not (read and (flag := e.lowering.forms.flags(read.inputs[0].type).get(read.name))):
        raise UnsavableError("asking whether this attribute is set")
    return e.emit(kinds.GET_ATTR, [e.values[read.inputs[0]]], BOOL, name=flag).output


@rule("raise", splits=1)
def _raise(e: Emitter, error: Value) -> None:
    assert isinstance(error.type, ExceptionType)
    e.fail(error.type.python_class, error)


# Nothing can catch an exception, and so nothing reads what these would store in it.
rule("initialise_exception")(lambda e, error, args: None)


@rule("set_state")
def _set_state(e: Emitter, holder: Value, name: Value, value: Value) -> None:
    if not isinstance(holder.type, ExceptionType):
        raise UnsavableError(f"assigning the global or class attribute `{name.constant}`")


@rule("get_state")
def _get_state(e: Emitter, holder: Value, name: Value) -> None:
    raise UnsavableError(
        f"`{name.constant}`, a global or a class attribute that the program assigns"
    )


@rule("call_python")
def _call_python(e: Emitter, *args: Value) -> None:
    raise UnsavableError("a call of an ignored function; mark it `unused` if it is never reached")


@rule("remote")
def _remote(e: Emitter, *args: Value) -> None:
    raise UnsavableError("a remote call or an `RRef`")


@rule(kinds.UNSUPPORTED)
def _unsupported(e: Emitter) -> None:
    """It fails here in relight too."""
    message = f"relight does not support {e.node.attributes.get('message', Kind.STRING)}"
    e.fail(NotImplementedError, message)
