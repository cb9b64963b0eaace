"""The user's classes, as types: which can be compiled, their members, and their attributes."""

from __future__ import annotations

import abc
import ast
import enum
import inspect
import typing
from collections.abc import Collection, Iterable, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from relight.errors import CompileError, UnsupportedError, an
from relight.frontend.python.inference.annotations import Annotations
from relight.frontend.python.inference.describer import Describer, is_shared_as_it_is
from relight.frontend.python.inference.module_types import NnModuleType
from relight.frontend.python.source import dataclass_methods
from relight.frontend.python.source.definitions import MISSING, Definition, source_of
from relight.types.nominal import EnumType
from relight.types.python import HIDDEN, RecordType
from relight.types.structural import ANY, NEVER, Type
from relight.values.instances import InstanceType
from relight.values.presentation import Record

if TYPE_CHECKING:
    from relight.frontend.python.inference.program import Program


_LIBRARIES = ("builtins", "enum", "collections", "typing", "abc")
# These change what making an instance, or using its attributes, means.
_HOOKS = ("__new__", "__getattr__", "__getattribute__", "__setattr__", "__delattr__", "__del__")
# Marks a class whose instances may be given an attribute anywhere, and not only by `__init__`.
OPEN = "_relight_is_open"
_IMMUTABLE_TYPE = 1 << 8
_WRAPPERS = (staticmethod, classmethod, MethodType)


def _is_users(member: Any) -> bool:
    """Not a slot, a field, or a method that a library has put into the user's class."""
    function = member.__func__ if isinstance(member, _WRAPPERS) else member
    if isinstance(function, FunctionType):
        home = str(function.__globals__.get("__name__"))
        # A `GraphModule` gets a `__call__` that only prints its generated code when that raises.
        if (home, function.__name__) == ("torch.fx.graph_module", "call_wrapped"):
            return False
        return home not in _LIBRARIES and not home.startswith("namedtuple_")
    made_by_c = (
        "member_descriptor",
        "getset_descriptor",
        "wrapper_descriptor",
        "method_descriptor",
        "classmethod_descriptor",
    )
    return (
        type(member).__name__ not in (*made_by_c, "_tuplegetter", "builtin_function_or_method")
        and type(member).__module__ != "enum"
    )


def find_member(class_: type, name: str, after: type | None = None) -> tuple[type, Any] | None:
    """What the user has defined under `name`, and where. `after` is for `super()`."""
    order = class_.__mro__
    for base in order[order.index(after) + 1 :] if after else order:
        if name in vars(base) and base.__module__ not in _LIBRARIES and _is_users(vars(base)[name]):
            return base, vars(base)[name]
    return None


def annotations_of(class_: type) -> dict[str, Any]:
    try:
        return dict(inspect.get_annotations(class_))
    except NameError:  # From Python 3.14 on they are evaluated here, and may look ahead.
        return {}


def require_compilable(class_: type) -> None:
    name = class_.__name__
    for base in class_.__mro__[:-1]:
        if base.__module__.startswith("torch.nn.modules"):
            raise UnsupportedError(
                f"a `torch.nn.Module` that is no submodule of a scripted one, such as `{name}`"
            )
        is_error = base.__module__ == "builtins" and issubclass(base, BaseException)
        is_written_in_c = base.__flags__ & _IMMUTABLE_TYPE
        if is_written_in_c and not is_error and base is not typing.Generic:
            heir = f", which `{name}` derives from" * (base is not class_)
            raise UnsupportedError(f"the class `{base.__name__}`{heir}")
    if type(class_) not in (type, abc.ABCMeta, type(typing.Protocol)):
        raise UnsupportedError(f"metaclasses, as of `{name}`")
    for hook in _HOOKS:
        found = find_member(class_, hook)
        if found and not dataclass_methods.is_generated(found[0], found[1]):
            raise UnsupportedError(f"a class that defines `{hook}`, as `{name}` does")


class Classes:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._facts = program.facts
        self.instance_types: dict[type, InstanceType] = {}
        self._all: dict[InstanceType, None] = {}
        # The attributes that each way of making an instance is sure to set.
        self._makings: dict[InstanceType, set[frozenset[str]]] = {}
        self._meanings: dict[type, Any] = {}

    def register(self, type_: InstanceType) -> None:
        self._all[type_] = None

    def keep_only(self, kept: Collection[InstanceType]) -> None:
        self._all = dict.fromkeys(kept)
        self._makings = {type_: each for type_, each in self._makings.items() if type_ in kept}
        self.instance_types = {
            c: type_ for c, type_ in self.instance_types.items() if type_ in kept
        }

    def forget_specials(self) -> None:
        for type_ in self._all:
            type_.specials.clear()

    def finish(self) -> None:
        for type_ in self._all:
            type_.slot_types[:] = [self._facts.peek((type_, name)) for name in type_.slots]

    def instance_type(self, class_: type) -> InstanceType:
        if class_ not in self.instance_types:
            require_compilable(class_)
            self.register(self.instance_types.setdefault(class_, InstanceType(class_)))
            self._announce(class_)
        return self.instance_types[class_]

    def _announce(self, class_: type) -> None:
        """Lets annotations name the class, as one that is local to a function otherwise cannot."""
        for base in class_.__mro__:
            self._program.type_names.setdefault(base.__name__, base)

    def enum_type(self, class_: Any) -> EnumType:
        def make() -> EnumType:
            values = {name: member._value_ for name, member in class_.__members__.items()}
            type_ = EnumType(class_.__name__, ANY, values)
            type_.python_class = class_
            self._announce(class_)
            return type_

        return self._program.once(class_, make)

    def record(
        self, name: str, fields: Sequence[str], parts: Sequence[Type], meaning: Any
    ) -> RecordType:
        members = {"__slots__": (), "_fields": tuple(fields)}
        key = name, tuple(fields), meaning
        class_ = self._program.once(key, lambda: type(name, (Record,), members))
        self._meanings[class_] = meaning
        return RecordType(class_, fields, parts, meaning)

    def record_type(self, class_: Any, parts: Sequence[Type]) -> RecordType:
        self._announce(class_)
        if find_member(class_, "__iter__"):
            raise UnsupportedError(
                f"a named tuple that defines `__iter__`, as `{class_.__name__}` does"
            )
        if self._program.once((class_, "is recursive"), lambda: self._holds_itself(class_)):
            for name, part in zip(class_._fields, parts):
                self._facts.widen((class_, name, "field"), part)
            parts = [HIDDEN] * len(parts)
        return self.record(class_.__name__, class_._fields, parts, class_)

    def _holds_itself(self, class_: type) -> bool:
        """Whether the annotations of a named tuple lead back to it through named tuples alone."""
        pending, seen = [class_], set[type]()
        while pending:
            owner = pending.pop()
            bounds = filter(
                None, (self.field_bound(owner, n) for n in getattr(owner, "_fields", ()))
            )
            named = {part.python_class for each in bounds for part in each.walk()}
            found = {each for each in named if each and issubclass(each, tuple)} - seen
            pending += found
            seen |= found
        return class_ in seen

    def parts_of(self, type_: Type) -> Sequence[Type]:
        """The real types of the items of a tuple."""
        if not isinstance(type_, RecordType) or HIDDEN not in type_.parts:
            return type_.parts
        return [self._facts.get((type_.meaning, name, "field")) for name in type_.fields]

    def has_attribute(self, owner: InstanceType, name: str) -> bool:
        if isinstance(owner, NnModuleType):
            return owner.has(name)
        return self._facts.holds((owner, name, "is declared"))

    def attribute_type(self, owner: InstanceType, name: str) -> Type:
        self._add_slot(owner, name)
        return self._facts.get((owner, name))

    def _add_slot(self, owner: InstanceType, name: str) -> None:
        if name not in owner.slots:
            owner.add_attribute(name, ANY)
            self._note_gaps(owner)

    def declare(self, owner: InstanceType, name: str, type_: Type) -> None:
        self._add_slot(owner, name)
        self._facts.learn((owner, name, "is declared"))
        self._facts.widen((owner, name), type_)

    def note_instance(self, owner: InstanceType, assigned: frozenset[str]) -> None:
        """Says that some instance starts with only these attributes."""
        self._makings.setdefault(owner, set()).add(assigned)
        self._note_gaps(owner)
        self._facts.settle()

    def _note_gaps(self, owner: InstanceType) -> None:
        for assigned in self._makings.get(owner, ()):
            for name in owner.slots.keys() - assigned:
                self._facts.learn((owner, name, "may be unset"))

    def may_be_unset(self, owner: InstanceType, name: str) -> bool:
        return self._facts.holds((owner, name, "may be unset"))

    def may_lack(self, owner: InstanceType, names: Iterable[str]) -> bool:
        """Like `may_be_unset`, for when the program is finished."""
        return all(self._facts.peek((owner, name, "may be unset")) is not NEVER for name in names)

    def is_written_by_user(self, owner: type, function: FunctionType) -> bool:
        return _is_users(function) and not dataclass_methods.is_generated(owner, function)

    def meaning_of(self, record_class: type) -> Any:
        return self._meanings[record_class]

    def is_announced(self, class_: type, name: str) -> bool:
        """Whether the class body annotates the attribute, or has a value for it to start with."""
        is_annotated = any(name in annotations_of(base) for base in class_.__mro__)
        return is_annotated or hasattr(class_, OPEN) or find_member(class_, name) is not None

    def field_bound(self, class_: type, name: str) -> Type | None:
        """The annotation in the class body."""
        for base in class_.__mro__:
            # torch.nn's own annotations say less than the values do.
            is_loose = base.__module__.startswith("torch.") and not issubclass(base, tuple)
            if not is_loose and (hint := annotations_of(base).get(name, MISSING)) is not MISSING:
                hint = hint.type if type(hint).__name__ == "InitVar" else hint
                return self._program.once((base, name, "bound"), lambda: self.read_hint(base, hint))
        return None

    def read_hint(self, class_: type, hint: Any) -> Type:
        return Annotations(self._program, self._surroundings(class_)).bound(hint)

    def _surroundings(self, class_: type) -> Definition:
        """A definition whose names are those that the class body saw."""
        node = ast.parse("lambda: None", mode="eval").body
        assert isinstance(node, ast.Lambda)
        module = getattr(class_, "_relight_globals", None) or getattr(
            inspect.getmodule(class_), "__dict__", {}
        )
        parameters = {each.__name__: Any for each in getattr(class_, "__type_params__", ())}
        return Definition(node, source_of("", ""), class_.__name__, {**module, **parameters})

    def method_definition(self, owner: type, function: FunctionType) -> Definition:
        if dataclass_methods.is_generated(owner, function):
            name = next(name for name, member in vars(owner).items() if member is function)
            return self._program.once(function, lambda: dataclass_methods.define(owner, name))
        return self._program.definition(function)

    def member_types(self, class_: type[enum.Enum], name: str) -> Type:
        """The type of an attribute that every member of an enum has, such as its value."""
        describer = Describer(self._program)
        found = [
            describer.describe(getattr(m, name), (class_, name))
            for m in class_.__members__.values()
        ]
        type_ = self._facts.unify(found)
        if not is_shared_as_it_is(type_):
            raise CompileError(f"relight does not support enum members that hold {an(type_)}")
        return type_
