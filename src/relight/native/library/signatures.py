"""What a library's methods take and give: types, with the dtypes and sizes of tensors."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from relight.errors import CompileError
from relight.native.cpython.atoms import is_atom
from relight.native.library.coverage.examples import ANY_ITEM, Place, Shape
from relight.native.library.coverage.forms import Box, Shaped, Unknown
from relight.native.library.coverage.methods import CoveredMethod
from relight.native.library.coverage.world import World
from relight.native.library.protocol import KIND_OF
from relight.native.library.values import atom_name
from relight.tensor.core import Tensor
from relight.tensor.dtypes import ALL, DType
from relight.types import structural as types
from relight.types.nominal import ClassType, EnumType, type_text
from relight.types.python import FrozenSetType, SetType, VarTupleType
from relight.types.schema import Argument
from relight.types.structural import DictType, ListType, TupleType, Type, UnionType
from relight.values.objects import CPU, EnumMember

_SIMPLE = {
    types.NONE: "none",
    types.NEVER: "none",
    types.BOOL: "bool",
    types.INT: "int",
    types.FLOAT: "float",
    types.STR: "str",
}
_SEQUENCES = {ListType: "list", SetType: "set", FrozenSetType: "set", VarTupleType: "tuples"}
_MOST_DEPTH = 16
ShapesAt = Callable[[Place], list[Shape]]


class Described(NamedTuple):
    """A type. `kind` is as in the JSON, and `tuples` is a tuple of any length."""

    kind: str
    type: Type
    parts: Sequence[Described] = ()
    shapes: Sequence[Shape] = ()
    # The members of an enum.
    atoms: Sequence[Any] = ()
    fields: Sequence[str] = ()

    def __str__(self) -> str:
        inner = ", ".join(map(str, self.parts))
        if self.kind == "tensor":
            return " | ".join(map(str, self.shapes)) or "Tensor"
        if self.kind == "union":
            return " | ".join(map(str, self.parts))
        if self.kind in ("list", "set", "dict", "tuple") and not self.fields:
            return f"{self.kind}[{inner or '()'}]"
        if self.fields:
            named = ", ".join(f"{name}: {part}" for name, part in zip(self.fields, self.parts))
            return f"{self.name}({named})"
        return f"tuple[{inner}, ...]" if self.kind == "tuples" else type_text(self.type)

    @property
    def name(self) -> str:
        return type_text(self.type).partition("[")[0].rpartition(".")[2]

    def json(self) -> dict[str, Any]:
        found: dict[str, Any] = {"kind": self.kind}
        if self.kind == "tensor":
            found["shapes"] = [
                {"dtype": each.dtype.name, "sizes": each.sizes} for each in self.shapes
            ]
        if isinstance(self.type, FrozenSetType):
            found["is_frozen"] = True
        if self.parts:
            found["parts"] = [each.json() for each in self.parts]
        if self.fields or self.kind in ("enum", "object"):
            found |= {"name": self.name, "fields": [*self.fields]}
        if self.kind == "enum":
            values = (getattr(each, "value", None) for each in self.atoms)
            plain = (each if type(each) in (int, str) else None for each in values)
            found["members"] = dict(zip(map(atom_name, self.atoms), plain))
        return found


def described(type_: Type, shapes_at: ShapesAt, place: Place, depth: int = 0) -> Described:
    """Raises `CompileError` for a type that C has no form for."""

    def inner(part: Type, *steps: Any) -> Described:
        return described(part, shapes_at, (*place, *steps), depth + 1)

    if depth > _MOST_DEPTH:
        raise CompileError(f"the type `{type_text(type_)}` nests too deeply for a library")
    if type_ in _SIMPLE:
        return Described(_SIMPLE[type_], type_)
    if type_ is types.TENSOR:
        return Described("tensor", type_, shapes=shapes_at(place))
    if type_ is types.ANY:
        return Described("any", type_, shapes=shapes_at(place))
    if isinstance(type_, UnionType) or type_ is types.NUMBER:
        # `float` takes an int too, so it is tried last, or an int would arrive as a float.
        parts = type_.parts or (types.INT, types.FLOAT)
        options = [inner(each) for each in sorted(parts, key=_union_order)]
        for first, second in itertools.combinations(options, 2):
            if _are_confused(first, second):
                raise CompileError(
                    f"a library cannot tell `{type_text(first.type)}` from "
                    f"`{type_text(second.type)}` in a union, since C has one form for both"
                )
        return Described("union", type_, options)
    if isinstance(type_, DictType):
        return Described("dict", type_, [inner(type_.key, None), inner(type_.value, ANY_ITEM)])
    if isinstance(type_, TupleType):
        parts_ = [inner(part, position) for position, part in enumerate(type_.parts)]
        return Described("tuple", type_, parts_, fields=getattr(type_, "fields", ()))
    for class_, kind in _SEQUENCES.items():
        if isinstance(type_, class_):
            return Described(kind, type_, [inner(type_.parts[0], ANY_ITEM)])
    if isinstance(type_, ClassType) and not type_.is_module:
        slots = [inner(part, position) for position, part in enumerate(type_.slot_types)]
        return Described("object", type_, slots, fields=[*type_.slots])
    if atoms := _atoms(type_):
        return Described("enum" if hasattr(atoms[0], "value") else "str", type_, atoms=atoms)
    raise CompileError(f"a library cannot take or give a value of the type `{type_text(type_)}`")


def _have_one_form(first: Described, second: Described) -> bool:
    """Whether some value in C may be of either type. Empty containers are not counted."""
    if "union" in (first.kind, second.kind):
        options = (each.parts if each.kind == "union" else [each] for each in (first, second))
        return any(itertools.starmap(_have_one_form, itertools.product(*options)))
    if KIND_OF.get(first.kind) != KIND_OF.get(second.kind):
        return "any" in (first.kind, second.kind)
    if first.atoms and second.atoms:
        return not {*map(atom_name, first.atoms)}.isdisjoint(map(atom_name, second.atoms))
    if "tuples" in (first.kind, second.kind):
        return all(itertools.starmap(_have_one_form, itertools.product(first.parts, second.parts)))
    return len(first.parts) == len(second.parts) and all(
        map(_have_one_form, first.parts, second.parts)
    )


def _are_confused(first: Described, second: Described) -> bool:
    """Whether values that a program tells apart may have the same form in C."""
    if first.type == second.type or not _have_one_form(first, second):
        return False
    if first.atoms or second.atoms or first.fields or second.fields:
        return True
    if first.kind != second.kind:
        return {first.kind, second.kind} == {"list", "set"}
    return type(first.type) is not type(second.type) or (
        first.kind != "union" and any(map(_are_confused, first.parts, second.parts))
    )


def _union_order(type_: Type) -> tuple[bool, bool, str]:
    return type_ is types.NONE, types.FLOAT in type_.walk(), str(type_)


def _atoms(type_: Type) -> Sequence[Any]:
    class_ = type_.python_class
    if class_ and issubclass(class_, enum.Enum):
        # Flags combine into members that have no name.
        is_listed = all(map(is_atom, class_)) and not issubclass(class_, enum.Flag)
        return [*class_] if is_listed else ()
    if isinstance(type_, EnumType):
        return [EnumMember(type_, name) for name in type_.members]
    return [CPU] if type_ is types.DEVICE else ALL if class_ is DType else ()


class Signature(NamedTuple):
    name: str
    formals: Sequence[Argument]
    parameters: Sequence[Described]
    result: Described
    written: frozenset[int]

    def __str__(self) -> str:
        given = ", ".join(
            f"{formal.name}: {each}" for formal, each in zip(self.formals, self.parameters)
        )
        return f"{self.name}({given}) -> {self.result}"

    def json(self) -> dict[str, Any]:
        parameters = [
            {
                "name": formal.name,
                "type": each.json(),
                "has_default": formal.has_default,
                "is_written": n in self.written,
            }
            for n, (formal, each) in enumerate(zip(self.formals, self.parameters))
        ]
        return {
            "name": self.name,
            "text": str(self),
            "parameters": parameters,
            "result": self.result.json(),
        }


def signature_of(covered: CoveredMethod, world: World) -> Signature:
    method = covered.method

    def result_shapes(place: Place) -> list[Shape]:
        found: dict[tuple[DType, int], Shape] = {}
        for shape in (each for form in covered.results for each in _shapes_in(form, place, world)):
            known = found.setdefault((shape.dtype, len(shape.sizes)), shape)
            sizes = tuple(a if a == b else None for a, b in zip(known.sizes, shape.sizes))
            found[shape.dtype, len(sizes)] = Shape(shape.dtype, sizes)
        return [*found.values()]

    parameters = [
        described(each.type, covered.examples.shapes, (n,)) for n, each in enumerate(method.formals)
    ]
    result = described(method.function.schema.result, result_shapes, ())
    return Signature(
        method.name, method.formals, parameters, result, frozenset(covered.written_arguments)
    )


def _shapes_in(form: Any, place: Place, world: World) -> Iterator[Shape]:
    if type(form) is Shaped or isinstance(form, Tensor):
        if not place:
            yield Shape.of(form)
        return
    items: dict[Any, Any] = {}
    if type(form) is Box:
        items = dict(enumerate(world.members(form.pool, types.ANY))) if form.pool else form.items
    elif isinstance(form, (tuple, list, dict)) and type(form) is not Unknown:
        items = form if isinstance(form, dict) else dict(enumerate(form))
    for key, item in items.items() if place else ():
        if place[0] is ANY_ITEM or place[0] == key:
            yield from _shapes_in(item, place[1:], world)
