"""The code of an archive, printed from the classes and graphs that a module leads to."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from relight.archive.container import NEWEST_FORMAT
from relight.archive.writing.listing import Listing
from relight.archive.writing.lowering.boundary import (
    boundary_warnings,
    renames_forward,
    saved_methods,
    saved_name,
)
from relight.archive.writing.lowering.driver import Lowering
from relight.archive.writing.lowering.survey import Survey
from relight.archive.writing.names import QualifiedNames, identifier, is_identifier, parameter_names
from relight.archive.writing.pickler import Pickler
from relight.archive.writing.printer import print_function
from relight.archive.writing.problems import UnsavableError, at
from relight.errors import an
from relight.ir.function import Function
from relight.tensor.core import Tensor
from relight.types.nominal import ClassType, EnumType, InterfaceType, NominalType
from relight.types.structural import (
    ANY_ENUM,
    STR,
    Compound,
    NamedTupleType,
    Type,
    UnionType,
)
from relight.values.capsules import CustomClass
from relight.values.objects import Object
from relight.values.source_form import source_form


class PrintedCode:
    """Gives each class and function a name when it is first mentioned, and prints it later."""

    version = NEWEST_FORMAT

    def __init__(self, module: Object | None = None, functions: Iterable[Function] = ()) -> None:
        self.lowering = Lowering(Survey(module, functions))
        self._warnings: dict[str, None] = {}
        self.constants: list[Any] = []
        self._constant_numbers: dict[int, int] = {}
        self._qualified = QualifiedNames()
        self._names: dict[object, str] = {}
        self._pending: list[tuple[str, Callable[[str], Listing]]] = []
        self._files: dict[str, Listing] = {}

    def saved_value(self, value: Any, type_: Type) -> tuple[Any, Type]:
        forms = self.lowering.forms
        return forms.value(value, type_), forms.type(type_)

    def added_attributes(self, class_: ClassType) -> dict[str, tuple[Any, Type]]:
        added = self.lowering.added_attributes(class_)
        return {name: (each.value, each.type) for name, each in added.items()}

    def warnings(self, root: ClassType) -> list[str]:
        """Of the names and types that change. For when all has been printed."""
        return list(
            dict.fromkeys(
                [
                    *self._warnings,
                    *self.lowering.warnings,
                    *boundary_warnings(root, self.lowering.forms),
                ]
            )
        )

    def type_text(self, type_: Type) -> str:
        type_ = self.lowering.forms.type(type_.saved_as if isinstance(type_, ClassType) else type_)
        if isinstance(type_, CustomClass):
            return type_.name
        if isinstance(type_, (NominalType, NamedTupleType)):
            # Named tuples with the same fields are equal, but each keeps its name.
            key = (type_.name, type_)
            return self._name(key, type_.name, lambda name: self._declaration(name, type_))
        if isinstance(type_, UnionType) and (inner := type_.optional_of()):
            return f"Optional[{self.type_text(inner)}]"
        if isinstance(type_, Compound):
            return f"{type_.head}[{', '.join(map(self.type_text, type_.parts)) or '()'}]"
        return "AnyEnumType" if type_ is ANY_ENUM else str(type_)

    def function_name(self, function: Function) -> str:
        return self._name(function, function.name, lambda name: self.definition(name, function))

    def literal(self, value: Any, type_: Type) -> str:
        return source_form(*self.saved_value(value, type_), self._table_entry, self.type_text)

    def definition(self, name: str, function: Function) -> Listing:
        lowered = self.lowering.lowered(function)
        return print_function(self, name, lowered.schema, lowered.graph)

    def finish(self) -> None:
        """Prints all that has been mentioned, and all that this mentions in turn."""
        while self._pending:
            qualified, define = self._pending.pop(0)
            package, _, name = qualified.rpartition(".")
            record = f"code/{package.replace('.', '/')}.py"
            self._files.setdefault(record, Listing()).extend(define(name))

    def records(self) -> dict[str, bytes]:
        records = {}
        for name, listing in self._files.items():
            records[name] = listing.text().encode()
            records[f"{name}.debug_pkl"] = Pickler(self).pickle(listing.debug_records())
        return records

    def _name(self, key: object, wanted: str, define: Callable[[str], Listing]) -> str:
        if key not in self._names:
            self._names[key] = self._qualified.fresh(wanted)
            self._pending.append((self._names[key], define))
        return self._names[key]

    def _table_entry(self, value: Any, type_: Type) -> str | None:
        if not isinstance(value, (Tensor, Object)):
            return None
        if id(value) not in self._constant_numbers:
            self._constant_numbers[id(value)] = len(self.constants)
            self.constants.append(value)
        return f"CONSTANTS.c{self._constant_numbers[id(value)]}"

    def _declaration(self, name: str, type_: Type) -> Listing:
        listing = Listing()
        match type_:
            case ClassType():
                bases = "(Module)" if type_.is_module else ""
                with listing.under(f"class {name}{bases}:"):
                    self._members(listing, type_)
            case InterfaceType():
                base = "ModuleInterface" if type_.is_module else "Interface"
                with listing.under(f"class {name}({base}):"):
                    self._signatures(listing, type_)
            case EnumType():
                with listing.under(f"class {name}(Enum):"):
                    for member, value in type_.members.items():
                        listing.add(
                            f"{_as_it_is(member)} = {self.literal(value, type_.value_type)}"
                        )
            case NamedTupleType():
                with listing.under(f"class {name}(NamedTuple):"):
                    self._fields(listing, type_)
        return listing

    def _fields(self, listing: Listing, type_: NamedTupleType) -> None:
        for position, (field, part) in enumerate(zip(type_.fields, type_.parts)):
            name = field if is_identifier(field) else f"field_{position}_{identifier(field)}"
            if name != field:
                self._warn(f"the field `{field}` of `{type_}` is named `{name}`")
            listing.add(f"{name} : {self.type_text(part)}")

    def _warn(self, difference: str) -> None:
        self._warnings[at(None, f"in the archive, {difference}")] = None

    def _members(self, listing: Listing, class_: ClassType) -> None:
        if class_.lack:
            raise UnsavableError(class_.lack)
        name_lists = {"__parameters__": class_.parameters, "__buffers__": class_.buffers}
        hooks = {
            "__forward_pre_hooks__": class_.forward_pre_hooks,
            "__forward_hooks__": class_.forward_hooks,
        }
        if renames_forward(class_):
            name = saved_name(class_, "forward")
            self._warn(
                f"the `forward` of {an(class_.short_name)} is named `{name}`, "
                "and its `__call__` is named `forward`"
            )
        if class_.is_module:
            for title, names in (name_lists | {k: v for k, v in hooks.items() if v}).items():
                listing.add(f"{title} = [{', '.join(self.literal(each, STR) for each in names)}]")
        if not all(map(is_identifier, class_.slots)):
            listing.add("__annotations__ = []")
        attributes = {name: class_.attribute_type(name) for name in class_.slots}
        attributes |= {name: type_ for name, (_, type_) in self.added_attributes(class_).items()}
        for name, declared in zip(attributes, map(self.type_text, attributes.values())):
            if is_identifier(name):
                listing.add(f"{name} : {declared}")
            else:
                listing.add(f"__annotations__[{self.literal(name, STR)}] = {declared}")
        for name, (value, type_) in class_.constants.items():
            if is_identifier(name):
                listing.add(
                    f"{name} : Final[{self.type_text(type_)}] = {self.literal(value, type_)}"
                )
            else:
                self._warn(f"`{class_.short_name}` has no constant `{name}` for callers to read")
        for name, method in saved_methods(class_).items():
            listing.extend(self.definition(_as_it_is(name), method))

    def _signatures(self, listing: Listing, interface: InterfaceType) -> None:
        for name, schema in interface.methods.items():
            receiver, *rest = parameter_names(schema)
            types = (self.type_text(each.type) for each in schema.arguments[1:])
            formals = map("{}: {}".format, rest, types)
            heading = f"{_as_it_is(name)}({', '.join([receiver, *formals])})"
            with listing.under(f"def {heading} -> {self.type_text(schema.result)}:"):
                pass


def _as_it_is(name: str) -> str:
    """For a name that callers know, and that so cannot be respelled."""
    if not is_identifier(name):
        raise UnsavableError(f"the name {name!r}")
    return name
