"""Matches a call against an operator's schemas, with the conversions that Python allows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from relight.errors import UnsupportedError, with_suggestion
from relight.frontend.python.core.arguments import Arguments
from relight.frontend.python.core.compiler import Compiler
from relight.frontend.python.core.items import Elements
from relight.frontend.python.datamodel import containers, conversions, packing
from relight.frontend.python.inference.bounds import (
    ANY_REAL,
    DTYPE,
    REALS,
    TUPLES,
    is_numeric,
    mixed_in,
)
from relight.frontend.python.pytorch import lacking
from relight.frontend.python.source.torch_names import TENSOR_CLASSES, TorchName
from relight.ir import kinds
from relight.ir.graph import Node, Value
from relight.ops.registry import table
from relight.tensor import dtypes
from relight.tensor.dtypes import DType
from relight.types.python import NESTED, RANGE, SIZE, StaticType, ViewType
from relight.types.schema import Argument, Schema
from relight.types.structural import (
    ANY,
    BOOL,
    COMPLEX,
    DEVICE,
    FLOAT,
    INT,
    NONE,
    NUMBER,
    STR,
    TENSOR,
    ListType,
    TupleType,
    Type,
    alternatives,
    without_none,
)
from relight.types.subtyping import is_subtype

_CANDIDATES_SHOWN = 4
# Schemas spell a dtype as an int, so only the name tells.
_DTYPE_NAMES = ("dtype", "type1", "type2", "out_dtype", "output_dtype", "input_dtype")
_DTYPES_OF_CLASSES = {
    bool: dtypes.BOOL,
    int: dtypes.INT64,
    float: dtypes.FLOAT64,
    complex: dtypes.COMPLEX128,
}
_SPELLINGS = {
    "self": ("input", "tensor"),
    "input": ("self",),
    "dim": ("axis",),
    "keepdim": ("keepdims",),
    "split_size": ("split_size_or_sections",),
}
# A dict's views are lists to TorchScript.
_SEQUENCES = (ListType, *TUPLES, ViewType)
_EXACT, _CONVERTED, _FROM_TENSOR = range(3)


class _Fit(NamedTuple):
    """Each argument is a value, several that make up a list, or None for the default."""

    cost: int
    schema: Schema
    given: list[Value | Arguments | None]


class _Miss(NamedTuple):
    """`progress` is how many arguments did fit, which says how near a miss it is."""

    progress: int
    schema: Schema
    reason: str


def _named_dtype(type_: Type) -> DType | None:
    """The dtype for which a class such as `float` or `torch.LongTensor` stands."""
    target = type_.value if isinstance(type_, StaticType) else None
    if isinstance(target, TorchName):
        return TENSOR_CLASSES.get(target.path.removeprefix("torch."))
    return _DTYPES_OF_CLASSES.get(target) if isinstance(target, type) else None


def as_dtype(c: Compiler, value: Value) -> Value:
    dtype = _named_dtype(value.type)
    return c.constant(dtype, DTYPE) if dtype else value


def _formals(schema: Schema) -> Sequence[Argument]:
    """The `to` of `can_cast` is a dtype, though that of `uniform_` is a number."""
    if schema.name != "aten::can_cast":
        return schema.arguments
    return [formal._replace(name="dtype") for formal in schema.arguments]


def _cost(formal: Argument, actual: Type) -> int | None:
    wanted = without_none(formal.type)
    actual = DTYPE if _named_dtype(actual) else actual
    if actual == DTYPE or (formal.name in _DTYPE_NAMES and actual not in (INT, NONE)):
        return (
            _EXACT if actual == DTYPE and (formal.name in _DTYPE_NAMES or wanted is ANY) else None
        )
    if is_subtype(actual, formal.type):
        return _EXACT
    if isinstance(wanted, ListType):
        item = Argument("", wanted.element)
        if isinstance(actual, _SEQUENCES) or actual in (RANGE, NESTED):
            costs = [
                _cost(item, part)
                for part in actual.parts or [INT] * (not isinstance(actual, TupleType))
            ]
            return None if None in costs else max(filter(None, costs), default=_EXACT)
        return _cost(item, actual) if formal.length else None
    actual = ANY_REAL if actual is NESTED else mixed_in(actual) or actual
    is_real = all(part in REALS for part in alternatives(actual))
    if actual is TENSOR and wanted in (INT, FLOAT, NUMBER):
        return _FROM_TENSOR
    if is_real and wanted is NUMBER:
        return _EXACT
    is_number = is_real and (wanted in (FLOAT, COMPLEX) or (wanted is INT and actual is not FLOAT))
    is_flag = wanted is BOOL and is_real and BOOL in alternatives(actual)
    return (
        _CONVERTED if is_number or is_flag or (actual is STR and wanted in (DEVICE, STR)) else None
    )


def _convert(c: Compiler, value: Value, formal: Argument, is_torch: bool) -> Value:
    wanted, value = without_none(formal.type), as_dtype(c, value)
    if value.type == DTYPE and wanted is not ANY:
        return c.op("py::dtype_code", value)
    if is_subtype(value.type, formal.type):
        return value
    if isinstance(wanted, ListType):
        return _convert_list(c, value, formal, wanted, is_torch)
    value = conversions.plain(c, value)
    if wanted is INT:
        return conversions.as_index(c, value)
    if value.type is TENSOR:
        value = c.op("aten::ScalarImplicit" if is_torch else "aten::item", value)
    if wanted in (FLOAT, COMPLEX, BOOL):
        return c.op(f"py::{wanted}", value, result=wanted)
    return c.op("aten::device", value) if wanted is DEVICE else c.cast(value, wanted)


def _convert_list(
    c: Compiler, value: Value, formal: Argument, wanted: ListType, is_torch: bool
) -> Value:
    item = Argument("", wanted.element)
    if isinstance(value.type, TupleType):
        items = [_convert(c, part, item, is_torch) for part in containers.elements(c, value)]
    elif not (isinstance(value.type, _SEQUENCES) or value.type in (RANGE, NESTED)):
        items = [_convert(c, value, item, is_torch)] * (formal.length or 0)
    else:
        source = containers.readable_list(c, value)
        if is_subtype(source.type.parts[0], wanted.element):
            # An operator only reads it.
            return c.cast(source, wanted)
        result = c.emit(kinds.LIST_CONSTRUCT, (), [wanted]).output
        Elements(source).each(
            c, lambda each: c.op("aten::append", result, _convert(c, each, item, is_torch)), ()
        )
        return result
    return c.emit(kinds.LIST_CONSTRUCT, items, [wanted]).output


def _gathered(schema: Schema, args: Arguments, receivers: int) -> Arguments | None:
    """The sizes of `x.view(2, 3)`, where a list of ints is all that goes by position."""
    positional = [formal for formal in schema.arguments if not formal.keyword_only]
    if len(positional) != receivers + 1 or positional[-1].type != ListType(INT):
        return None
    sizes = Arguments(args.positional[receivers:], rest=args.rest)
    types = [
        *(value.type for value in sizes.positional),
        *(sizes.rest.type.parts if sizes.rest else ()),
    ]
    is_number = all(_cost(Argument("", INT), type_) is not None for type_ in types)
    return sizes if types and is_number and len(args.positional) >= receivers else None


def _match(schema: Schema, args: Arguments, receivers: int, is_torch: bool) -> _Fit | _Miss:
    sizes = _gathered(schema, args, receivers) if is_torch else None
    waiting: list[Value | Arguments] = (
        [*args.positional[:receivers], sizes] if sizes else [*args.positional]
    )
    if args.rest and not sizes:
        return _Miss(0, schema, "it cannot take a `*` of unknown length")
    keywords, fit = dict(args.keywords), _Fit(_EXACT, schema, [])
    for formal, meant in zip(schema.arguments, _formals(schema)):
        progress = sum(each is not None for each in fit.given)
        spellings = (formal.name, *(_SPELLINGS.get(formal.name, ()) if is_torch else ()))
        named = next((keywords.pop(name) for name in spellings if name in keywords), None)
        given = waiting.pop(0) if waiting and not formal.keyword_only else None
        if given and named:
            return _Miss(progress, schema, f"`{formal.name}` is given twice")
        if not (given := given or named) and not formal.has_default:
            return _Miss(progress, schema, f"`{formal.name}` is missing")
        cost = _cost(meant, given.type) if isinstance(given, Value) else _CONVERTED * bool(given)
        if cost is None:
            assert isinstance(given, Value)
            wanted = "dtype" if meant.name in _DTYPE_NAMES else formal.type
            return _Miss(
                progress, schema, f"`{formal.name}` must be `{wanted}`, not `{given.type}`"
            )
        fit = _Fit(max(cost, fit.cost), schema, [*fit.given, given])
    progress = sum(each is not None for each in fit.given)
    if waiting:
        return _Miss(progress, schema, "it is given too many positional arguments")
    if keywords:
        stray, known = min(keywords), (formal.name for formal in schema.arguments)
        return _Miss(
            progress, schema, with_suggestion(f"it has no argument `{stray}`", stray, known)
        )
    return fit


def _with_outputs(c: Compiler, schema: Schema, args: Arguments) -> Arguments:
    """Python's `out` is None, a tensor or a tuple, where a schema has a parameter for each."""
    keywords = dict(args.keywords)
    if not (out := keywords.pop("out", None)):
        return args
    names = [f.name for f in schema.arguments if f.keyword_only and f.is_written]
    given = containers.elements(c, out) if isinstance(out.type, TupleType) else [out]
    if out.type is NONE:
        return replace(args, keywords=keywords)
    is_fit = len(names) == len(given)
    return replace(args, keywords=keywords | dict(zip(names, given))) if is_fit else args


def _is_lacking(name: str, args: Arguments, receivers: int) -> bool:
    """Whether PyTorch takes arguments that none of relight's overloads does."""
    types = [value.type for value in (*args.positional, *args.keywords.values())]
    if any(lacking.is_lacking_constant(each) and not _named_dtype(each) for each in types):
        return True
    known = {each.schema.overload for each in table.overloads(name)}
    others = (schema for schema in lacking.schemas_in_torch(name) if schema.overload not in known)
    return any(isinstance(_match(schema, args, receivers, True), _Fit) for schema in others)


def emit_call(
    c: Compiler, name: str, schemas: Sequence[Schema], args: Arguments, receivers: int = 0
) -> Value:
    """`name` is for errors. The first `receivers` arguments stand before the dot in the source."""
    is_torch = not schemas[0].name.startswith("py::")
    if args.mapping:
        raise c.unsupported(f"`**` of a dict in a call of `{name}`")
    found = [_match(s, _with_outputs(c, s, args), receivers, is_torch) for s in schemas]
    if fits := [each for each in found if isinstance(each, _Fit)]:
        return _emit(c, min(fits, key=lambda fit: fit.cost), is_torch)
    for value in (*args.positional, *args.keywords.values()):
        if c.must_split(value) and not is_numeric(value.type):
            return c.split(
                value,
                lambda one: emit_call(c, name, schemas, args.replacing(value, one), receivers),
            )
    misses = sorted(
        (each for each in found if isinstance(each, _Miss)), key=lambda miss: -miss.progress
    )
    shown = Arguments(args.positional[receivers:], args.keywords, args.rest)
    if is_torch and _is_lacking(schemas[0].name, args, receivers):
        c.defer(UnsupportedError(f"`{name}({shown})`"))
    if len(misses) == 1:
        raise c.error(
            f"`{name}` cannot take ({shown}): {misses[0].reason}",
            f"it is {misses[0].schema}" * is_torch,
        )
    nearest = "".join(
        f"\n  {miss.schema}\n    {miss.reason}" for miss in misses[:_CANDIDATES_SHOWN]
    )
    raise c.error(f"no overload of `{name}` takes ({shown})", f"the nearest are:{nearest}")


def converted_arguments(c: Compiler, name: str, schema: Schema, args: Arguments) -> list[Value]:
    """For a method that has only a schema."""
    found = _match(schema, args, 1, is_torch=False)
    if isinstance(found, _Miss) or args.mapping:
        raise c.error(f"`{name}` cannot take ({args}): {getattr(found, 'reason', 'it has a `**`')}")
    return _inputs(c, found, is_torch=True)


def _inputs(c: Compiler, fit: _Fit, is_torch: bool) -> list[Value]:
    schema, inputs = fit.schema, []
    for position, (formal, given) in enumerate(zip(schema.arguments, fit.given)):
        with c.variant(position):
            if isinstance(given, Arguments):
                given = (
                    packing.positional_list(c, given)
                    if given.rest
                    else c.make_tuple(given.positional)
                )
            inputs.append(
                _convert(c, given, formal, is_torch)
                if given
                else c.constant(formal.default, formal.type)
            )
    return inputs


def _emit(c: Compiler, fit: _Fit, is_torch: bool) -> Value:
    schema, inputs = fit.schema, _inputs(c, fit, is_torch)
    types = [each.type for each in schema.returns]
    node = c.block.append(Node(schema.name, inputs, types, c.span, schema))
    results = [_as_in_python(c, value, schema, is_torch) for value in node.outputs]
    if len(results) < 2:
        return results[0] if results else c.constant(None)
    fields = [each.name for each in schema.returns]
    if not all(fields):
        return c.make_tuple(results)
    title = f"torch.return_types.{schema.name.partition('::')[2]}"
    return c.emit(
        kinds.TUPLE_CONSTRUCT, results, [c.program.classes.record(title, fields, types, None)]
    ).output


def _as_in_python(c: Compiler, value: Value, schema: Schema, is_torch: bool) -> Value:
    if value.type is NUMBER:
        return c.cast(value, ANY_REAL)
    if schema.name in ("aten::result_type", "aten::promote_types", "aten::get_autocast_dtype"):
        return c.op("py::dtype_of_code", value, result=DTYPE)
    if not isinstance(value.type, ListType):
        return value
    if is_torch and schema.name.startswith("aten::"):
        return containers.operator_result(
            c, value, SIZE if schema.name in ("aten::size", "aten::broadcast_shapes") else None
        )
    return c.emit(kinds.CAST, [value], [c.fresh(value.type)]).output
