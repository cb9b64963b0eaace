"""Compiles the ways of turning values into text."""

from __future__ import annotations

from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.datamodel import conversions, members, packing, protocols
from relight.frontend.python.inference.bounds import is_numeric, user_class
from relight.frontend.python.source.torch_names import TORCH
from relight.ir.graph import Value
from relight.types.python import ExceptionType, StaticType, VarTupleType
from relight.types.structural import NONE, STR, DictType, Type, alternatives, optional

_ALL_METHODS = ("__str__", "__format__")


def _has_own_text(value: Value) -> bool:
    names = ("__repr__", *_ALL_METHODS)
    return any(
        members.has_special(part, name) for part in alternatives(value.type) for name in names
    )


def _text_of_class(type_: Type) -> str | None:
    """That of `type(x)`, which error messages often hold."""
    target = type_.value if isinstance(type_, StaticType) else None
    if target in (TORCH.Tensor, TORCH.Size, TORCH.dtype, TORCH.device):
        return f"<class '{target}'>"
    return repr(target) if type(target) is type else None


def convert(c: Compiler, value: Value, how: str) -> Value:
    """`how` is `str`, `repr` or `ascii`."""
    value = conversions.plain(c, value) if isinstance(value.type, StaticType) else value
    if value.type is STR and how == "str":
        return value
    if (known := _text_of_class(value.type)) and how != "ascii":
        return c.constant(known)
    if how != "ascii" and is_numeric(value.type):
        return formatted(c, value, c.constant(""))
    if c.must_split(value) and _has_own_text(value):
        return c.split(value, lambda one: convert(c, one, how))
    # An enum and an exception have a `__str__` of their own, which does not use `__repr__`.
    falls_back = how == "repr" or getattr(user_class(value.type), "__str__", None) is object.__str__
    for name in ["__str__"] * (how == "str") + ["__repr__"] * falls_back:
        if members.has_special(value.type, name) and not isinstance(value.type, ExceptionType):
            return conversions.call_special(c, value, name, STR)
    if how == "ascii" or not _has_own_text(value):
        protocols.require_text(c, value.type)
    return c.op(f"py::{how}", value)


def formatted(c: Compiler, value: Value, spec: Value) -> Value:
    value = conversions.plain(c, value) if isinstance(value.type, StaticType) else value
    is_bare = spec.is_constant and not spec.constant
    if c.must_split(value) and _has_own_text(value):
        return c.split(value, lambda one: formatted(c, one, spec))
    if members.has_special(value.type, "__format__"):
        return conversions.call_special(c, value, "__format__", STR, spec)
    if is_bare and (value.type is STR or _has_own_text(value) or _text_of_class(value.type)):
        return convert(c, value, "str")
    if is_numeric(value.type) or value.type is STR:
        return c.op("py::format_atom", value, spec)
    protocols.require_text(c, value.type, "__str__")
    return c.op("py::format", value, spec)


def _require_each(c: Compiler, values: Value) -> None:
    protocols.require_text(c, values.type, "__str__")
    for part in (inner for each in alternatives(values.type) for inner in each.parts):
        protocols.require_text(c, part, *_ALL_METHODS)


def percent(c: Compiler, template: Value, values: Value) -> Value:
    _require_each(c, values)
    return c.op("py::percent", template, values)


def fill(c: Compiler, template: Value, args: Arguments) -> Value:
    """`template.format(...)`."""
    values = packing.all_positional(c, args)
    if args.mapping:
        names = packing.all_keywords(c, args)
        assert isinstance(names.type, DictType)
        named = c.op("py::values", names, result=VarTupleType(names.type.value))
        named = c.op("py::tuple", named, result=named.type)
    else:
        names = c.make_tuple([c.constant(name) for name in args.keywords])
        named = c.make_tuple(list(args.keywords.values()))
    _require_each(c, values)
    _require_each(c, named)
    return c.op("py::str_format", template, values, names, named)


def print_(c: Compiler, args: Arguments) -> Value:
    options = dict.fromkeys(("sep", "end", "file"), c.constant(None)) | {"flush": c.constant(False)}
    if args.mapping or args.keywords.keys() - options.keys():
        raise c.error("`print` takes only the keywords `sep`, `end` and `flush`")
    options |= args.keywords
    if options["file"].type is not NONE:
        raise c.unsupported("printing to a file")
    # A plan prints afterwards, by when an object may have changed.
    early = [
        convert(c, value, "str") if any(map(user_class, value.type.walk())) else value
        for value in args.positional
    ]
    values = packing.all_positional(c, Arguments(early, rest=args.rest))
    _require_each(c, values)
    ends = (
        conversions.as_type(c, options[name], optional(STR), f"`{name}`") for name in ("sep", "end")
    )
    return c.op("py::print", values, *ends, c.op("py::bool", options["flush"]))
