"""Turning values into text."""

from __future__ import annotations

import functools
import itertools
import re
import string
from collections.abc import Sequence
from typing import Any

from relight.archive.writing.lowering.emitter import Emitter, rule
from relight.archive.writing.lowering.library import decimals, sequences, strings, tensor_text, text
from relight.archive.writing.lowering.rules.arithmetic import as_float, real
from relight.archive.writing.lowering.rules.iterators import listed
from relight.archive.writing.lowering.rules.objects import by_member
from relight.archive.writing.problems import UnsavableError
from relight.errors import an
from relight.frontend.python.inference.bounds import DTYPE
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Node, Value
from relight.tensor import dtypes
from relight.types.nominal import EnumType
from relight.types.python import SIZE, VarTupleType
from relight.types.structural import (
    BOOL,
    DEVICE,
    FLOAT,
    INT,
    NONE,
    STR,
    TENSOR,
    DictType,
    ListType,
    NamedTupleType,
    TupleType,
)
from relight.values.instances import InstanceType

_SPEC = re.compile(
    r"(?s)(?:(?P<fill>.)?(?P<align>[<>=^]))?(?P<sign>[-+ ])?(?P<zero>0)?(?P<width>\d*)"
    r"(?P<group>[,_])?(?:\.(?P<digits>\d+))?(?P<kind>[sdbxof%e]?)"
)
_PERCENT_FIELD = re.compile(r"(?s)%([-+ 0]*)(\d*)((?:\.\d+)?)(.?)")
_BASES = {"b": 2, "o": 8, "x": 16}
_PASSING_TEXT_ON = (
    *(kinds.TUPLE_CONSTRUCT, "py::concatenate", "py::concat", "py::str_format", "py::percent"),
    "py::format_atom",
)


def is_message(node: Node) -> bool:
    """Whether its text goes only into an exception or a warning, where a likeness will do."""
    if node.kind in ("py::new_exception", "py::warn"):
        return True
    users = [user for output in node.outputs for user, _ in output.uses]
    passing = (*_PASSING_TEXT_ON, "py::new_exception", "py::warn")
    return bool(users) and all(
        isinstance(user, Node) and user.kind in passing and is_message(user) for user in users
    )


@rule("concatenate")
def joined(e: Emitter, *parts: Value | str) -> Value:
    known = [p.constant if isinstance(p, Value) and p.is_constant else p for p in parts]
    merged: list[Value | str] = []
    for is_known, run in itertools.groupby(known, lambda part: isinstance(part, str)):
        items: list[Any] = list(run)
        merged += ["".join(items)] if is_known else items
    merged = [part for part in merged if part]
    if len(merged) < 2:
        return e.value(merged[0] if merged else "")
    return e.op("format", STR, "{}" * len(merged), *merged)


def _shown(e: Emitter, how: str, value: Value) -> Value:
    """`how` is `str` or `repr`."""
    if value.type is STR and how == "str":
        return value
    if is_message(e.node) and not isinstance(value.type, EnumType) and value.type != DTYPE:
        return e.op("str", STR, value)
    return e.apply(f"exact_{how}", STR, value)


def _exactly(how: str, e: Emitter, value: Value) -> Value | str:
    type_ = value.type
    if type_ is STR:
        return value if how == "str" else e.call(text.quoted, value)
    if type_ in (INT, BOOL, NONE) or (type_ is DEVICE and how == "str"):
        return e.op("str", STR, value)
    if type_ is DEVICE:
        return e.call(text.device_text, value)
    if type_ is FLOAT:
        return repr(value.constant) if value.is_constant else e.call(decimals.shortest, value)
    if type_ is TENSOR:
        return e.call(tensor_text.tensor_text, value)
    if type_ == DTYPE:
        names = e.value({each.code: f"torch.{each}" for each in dtypes.ALL})
        return e.op("__getitem__", STR, names, value)
    if isinstance(type_, EnumType):
        return by_member(e, value, str if how == "str" else repr, STR)
    if isinstance(type_, InstanceType):
        name = "__str__" if how == "str" and type_.defines("__str__") else "__repr__"
        if isinstance(method := type_.specials.get((name, None)), Function):
            return e.call(method, value)
    return _container_text(e, value)


def _container_text(e: Emitter, value: Value) -> Value:
    type_ = value.type
    if isinstance(type_, TupleType):
        is_named = isinstance(type_, NamedTupleType)
        labels = [f"{name}=" for name in getattr(type_, "fields", ())] or [""] * len(type_.parts)
        parts: list[Value | str] = [f"{type_}(" if is_named else "("]
        for position, (label, item) in enumerate(zip(labels, e.unpack(value))):
            parts += [f", {label}" if position else label, e.apply("exact_repr", STR, item)]
        return joined(e, *parts, ",)" if len(labels) == 1 and not is_named else ")")
    if isinstance(type_, ListType) or type_ == SIZE:
        start, end = ("torch.Size([", "])") if type_ == SIZE else "[]"
        return joined(e, start, e.call(sequences.items_text, listed(e, value)), end)
    if isinstance(type_, VarTupleType):
        return e.call(sequences.tuple_text, listed(e, value))
    if isinstance(type_, DictType):
        if type_ in e.lowering.survey.ordered_dicts:
            raise UnsavableError(f"the text of {an(type_)} that may be an `OrderedDict`")
        return e.call(sequences.dict_text, value)
    raise UnsavableError(f"the text of {an(type_)}")


for _how in ("str", "repr"):
    rule(_how)(lambda e, value, how=_how: _shown(e, how, value))
    rule(f"exact_{_how}", splits=1)(functools.partial(_exactly, _how))


def _known(value: Value, what: str) -> str:
    if not value.is_constant:
        raise UnsavableError(f"{what} that is not a literal")
    return str(value.constant)


@rule("format", "format_atom")
def _format(e: Emitter, value: Value, spec: Value) -> Value:
    if is_message(e.node):
        return _shown(e, "str", value)
    return e.apply("by_spec", STR, value, spec)


@rule("by_spec", splits=1)
def _by_spec(e: Emitter, value: Value, given: Value) -> Value | str:
    spec, type_ = _known(given, "a format"), value.type
    if isinstance(type_, EnumType):
        return by_member(e, value, lambda member: format(member, spec), STR)
    if type_ is TENSOR:
        return _tensor_by_spec(e, value, given)
    if isinstance(type_, InstanceType) and type_.defines("__format__"):
        if not isinstance(method := type_.specials.get(("__format__", None)), Function):
            raise UnsavableError(f"the format {spec!r} of {an(type_)}")
        return e.call(method, value, spec)
    if not spec:
        return _shown(e, "str", value)
    found = _SPEC.fullmatch(spec)
    if not found or type_ not in (STR, BOOL, INT, FLOAT) or (found["zero"] and found["group"]):
        raise UnsavableError(f"the format {spec!r} of {an(type_)}")
    try:
        format({STR: "", BOOL: 0, INT: 0}.get(type_, 0.0), spec)
    except ValueError as fault:
        e.fail(ValueError, str(fault))
        return ""
    if type_ is STR:
        result = (
            e.apply("slice", STR, value, None, int(found["digits"]), None)
            if found["digits"]
            else value
        )
    else:
        result = _number(e, value, found)
    if not found["width"]:
        return result
    of_numbers = "=" if found["zero"] else ">"
    alignment = found["align"] or ("<" if type_ is STR else of_numbers)
    fill = found["fill"] or found["zero"] or " "
    return e.call(strings.aligned, result, int(found["width"]), fill, alignment)


def _tensor_by_spec(e: Emitter, tensor: Value, spec: Value) -> Value:
    """One with no dimensions is formatted as its number."""

    def whole() -> Value:
        if not spec.constant:
            return _shown(e, "str", tensor)
        e.fail(TypeError, "unsupported format string passed to Tensor.__format__")
        return e.value("")

    return e.choose(
        e.op("eq", BOOL, e.op("dim", INT, tensor), 0),
        lambda: e.apply("by_spec", STR, e.call(tensor_text.number_in, tensor), spec),
        whole,
        STR,
    )


def _number(e: Emitter, value: Value, spec: re.Match[str]) -> Value:
    kind, digits = spec["kind"], int(spec["digits"] or 6)
    if kind in _BASES and not spec["group"]:
        result = e.call(text.in_base, real(e, value), _BASES[kind])
    elif kind in ("", "d") and not spec["digits"]:
        result = e.apply("exact_str", STR, real(e, value))
    elif kind in ("f", "e", "%"):
        scaled = (
            e.op("mul", FLOAT, as_float(e, value), 100.0) if kind == "%" else as_float(e, value)
        )
        result = e.call(decimals.scientific if kind == "e" else decimals.fixed, scaled, digits)
    else:
        raise UnsavableError(f"the format {spec[0]!r}")
    if spec["group"]:
        result = e.call(text.grouped, result, spec["group"])
    if spec["sign"] in ("+", " "):
        result = e.call(text.signed, result, spec["sign"])
    return joined(e, result, "%") if kind == "%" else result


def _items(e: Emitter, values: Value) -> list[Value]:
    if not isinstance(values.type, TupleType):
        raise UnsavableError("formatting a number of values that is not known")
    return e.unpack(values)


def _parsed(template: str) -> list[tuple[str, str | None, str | None, str | None]]:
    try:
        pieces = list(string.Formatter().parse(template))
    except ValueError as fault:
        raise UnsavableError(f"the malformed template {template!r}: {fault}") from None
    fields = [field for _, field, _, _ in pieces]
    if "" in fields and any(field and field.isdigit() for field in fields):
        raise UnsavableError(f"the template {template!r}, which numbers only some of its fields")
    return pieces


@rule("str_format")
def _fill(e: Emitter, template: Value, values: Value, names: Value, named: Value) -> Value:
    if is_message(e.node) and not (template.is_constant and isinstance(values.type, TupleType)):
        return template
    fields = {str(number): value for number, value in enumerate(_items(e, values))}
    fields |= {name.constant: value for name, value in zip(_items(e, names), _items(e, named))}
    parts: list[Value | str] = []
    numbers = map(str, itertools.count())
    for literal, field, spec, conversion in _parsed(_known(template, "a template")):
        parts.append(literal)
        if field is None:
            continue
        value = fields.get(field or next(numbers))
        if value is None or conversion not in (None, "r", "s") or "{" in (spec or ""):
            raise UnsavableError(f"the field {{{field}}} of this template")
        if conversion:
            value = _shown(e, "repr" if conversion == "r" else "str", value)
        parts.append(_format(e, value, e.value(spec)))
    return joined(e, *parts)


def _start_of_spec(flags: str, width: str) -> str:
    """The flags and the width of a `%` field, as `format` has them."""
    sign = next((each for each in "+ " if each in flags), "")
    if not width:
        return sign
    if "-" in flags:
        return f"<{sign}{width}"
    return f"{sign}0{width}" if "0" in flags else f">{sign}{width}"


@rule("percent", splits=2)
def _percent(e: Emitter, template: Value, values: Value) -> Value:
    is_several = isinstance(values.type, (TupleType, VarTupleType))
    pending = _items(e, values) if is_several else [values]
    first, *rest = _PERCENT_FIELD.split(_known(template, "a template"))
    parts: list[Value | str] = [first]
    for flags, width, digits, kind, literal in zip(*[iter(rest)] * 5):
        if kind == "%":
            parts += ["%", literal]
            continue
        if not pending or kind not in tuple("srdixofe") or (digits and kind in "dixo"):
            raise UnsavableError(f"the field %{kind} of this template")
        value = pending.pop(0)
        if kind in "sr":
            value, flags = _shown(e, "repr" if kind == "r" else "str", value), flags.strip("0+ ")
        elif kind in "di":
            if value.type is STR:
                raise UnsavableError("a string in a field for a number")
            value = e.apply("int", INT, value)
        elif value.type is TENSOR and kind in "fe":
            value = e.op("Float", FLOAT, value)
        spec = _start_of_spec(flags, width) + digits + ("" if kind in "srdi" else kind)
        parts += [_format(e, value, e.value(spec)), literal]
    if pending:
        raise UnsavableError("more values than the template has fields")
    return joined(e, *parts)


@rule("print")
def _print(e: Emitter, values: Value, sep: Value, end: Value, flush: Value) -> None:
    if end.is_constant and end.constant is not None and not end.constant.endswith("\n"):
        raise UnsavableError("a `print` that does not end its line")
    texts = e.make_list([_shown(e, "str", each) for each in _items(e, values)], ListType(STR))
    glue = e.split(sep, lambda one: e.value(" ") if one.type is NONE else one, STR)
    line = e.op("join", STR, glue, texts)
    e.emit("prim::Print", [line if end.type is NONE else e.call(text.line_of, line, end)])


rule("warn")(lambda e, message, category: e.emit("aten::warn", [message]))


@rule("new_exception")
def _new_exception(e: Emitter, class_: Value, args: Value) -> Any:
    """An exception is its message. Its class is known from its type."""
    parts: Sequence[Value] = e.unpack(args) if isinstance(args.type, TupleType) else [args]
    return _shown(e, "str", parts[0] if len(parts) == 1 else args) if parts else ""
