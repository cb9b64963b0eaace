"""The types that annotations suggest, for compiling an entry point before anyone calls it."""

from __future__ import annotations

import inspect
from collections.abc import Hashable
from typing import TYPE_CHECKING

from relight.frontend.python.inference.annotations import bounds_of
from relight.frontend.python.inference.bounds import CALLABLE, MUTABLE, ClassBound, IterableBound
from relight.frontend.python.inference.classes import find_member
from relight.frontend.python.inference.describer import Describer
from relight.frontend.python.inference.facts import least_type
from relight.frontend.python.source.definitions import Definition
from relight.types.python import VarTupleType
from relight.types.structural import ANY, NEVER, NONE, STR, TENSOR, DictType, ListType, Type, union
from relight.values.instances import InstanceType

if TYPE_CHECKING:
    from relight.frontend.python.inference.program import Program, Unit


class UndeterminedError(Exception):
    """The annotations leave a type open, as `Callable` does. Only a call will settle it."""


class Examples:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._started: set[type] = set()
        # The constructors that were compiled to learn the attributes of their classes.
        self.units: list[Unit] = []

    def of_bound(self, bound: Type, origin: Hashable) -> Type:
        facts = self._program.facts
        if bound == CALLABLE:
            raise UndeterminedError
        if isinstance(bound, ClassBound):
            return self._of_class(bound, origin)
        if isinstance(bound, IterableBound):
            bound = ListType(*bound.parts)
        parts = [self.of_bound(part, (origin, i)) for i, part in enumerate(bound.parts)]
        if isinstance(bound, MUTABLE):
            least_type(facts, bound, origin)
            return facts.container(origin, bound.with_parts(parts))
        return bound.with_parts(parts)

    def _of_class(self, bound: ClassBound, origin: Hashable) -> Type:
        class_, classes = bound.python_class, self._program.classes
        if bound.required_methods is not None or inspect.isabstract(class_):
            raise UndeterminedError
        if not (issubclass(class_, tuple) and hasattr(class_, "_fields")):
            type_ = classes.instance_type(class_)
            self.declare_attributes(type_, guesses=False)
            return type_
        if class_ in self._started:
            return classes.record_type(class_, [NEVER] * len(class_._fields))
        self._started.add(class_)
        bounds = {name: classes.field_bound(class_, name) for name in class_._fields}
        parts = [self.of_bound(each or TENSOR, (origin, name)) for name, each in bounds.items()]
        self._started.remove(class_)
        return classes.record_type(class_, parts)

    def declare_attributes(self, type_: InstanceType, guesses: bool = True) -> None:
        """Compiles `__init__` for its annotations. With `guesses`, what has none is a tensor."""
        class_, classes = type_.original, self._program.classes
        found = find_member(class_, "__init__")
        if class_ in self._started or not found:
            return
        self._started.add(class_)
        definition = classes.method_definition(*found)
        fields = {
            name: classes.field_bound(class_, name) for name in definition.signature.parameters
        }
        known = {name: bound for name, bound in fields.items() if bound and definition.is_internal}
        unit = self.compile(definition, type_, known, guesses)
        self.units.append(unit)
        if unit.is_done:
            classes.note_instance(type_, unit.initialised)

    def compile(
        self,
        definition: Definition,
        receiver: Type | None = None,
        known: dict[str, Type] | None = None,
        guesses: bool = True,
    ) -> Unit:
        bounds = bounds_of(self._program, definition) | (known or {})
        types = [receiver] if receiver else []
        for name, parameter in list(definition.signature.parameters.items())[len(types) :]:
            origin, default = (definition, name), definition.defaults.get(name, ...)
            is_starred = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if name in bounds and not (is_starred and bounds[name] is ANY):
                type_ = self.of_bound(bounds[name], origin)
                type_ = union((type_, NONE)) if default is None and type_ is not ANY else type_
            elif default is not ...:
                type_ = Describer(self._program).describe(default, origin)
            elif guesses and not is_starred:
                type_ = TENSOR
            else:
                raise UndeterminedError
            if parameter.kind is parameter.VAR_POSITIONAL:
                type_ = VarTupleType(type_)
            elif parameter.kind is parameter.VAR_KEYWORD:
                type_ = self._program.facts.container((origin, "all"), DictType(STR, type_))
            types.append(type_)
        return self._program.specialise(definition, types)
