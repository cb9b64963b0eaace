"""Compiles a tree of `nn.Module`s into classes like those of an archive."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType
from typing import Any

from relight.errors import CompileError
from relight.frontend.markers import modifier_of
from relight.frontend.python.inference.failures import raise_first_error, raise_if_hopeless
from relight.frontend.python.inference.global_reads import Varies
from relight.frontend.python.inference.module_types import (
    Blueprint,
    ModuleTypes,
    NnModuleType,
    first_use_refused,
    is_constant,
)
from relight.frontend.python.inference.program import Program, Unit
from relight.frontend.python.nn.module_entries import (
    CALL,
    Entry,
    compile_entry,
    entries_of,
    hook_stages,
    members_of,
)
from relight.frontend.python.source.definitions import Definition
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Graph, Node
from relight.tensor.dtypes import DType
from relight.types.nominal import ClassType
from relight.types.schema import NO_DEFAULT, Schema
from relight.types.structural import Type
from relight.values.conformance import type_of
from relight.values.instances import InstanceType

_CODE = ("methods", "call_with_hooks", "shorter_calls", "forward_pre_hooks", "forward_hooks")
_UNDONE = (*_CODE, "slots", "slot_types", "specials")
Convert = Callable[[Any, Type, str], Any]


def _nodes(graph: Graph) -> Iterator[Node]:
    for each in (graph, *graph.subgraphs()):
        yield from each.walk()


class CompiledModules:
    """`failures` has the errors of the methods that could be done without."""

    def __init__(self, program: Program, root: Blueprint) -> None:
        self._program = program
        self.types = program.modules = ModuleTypes(program, root)
        self._root_type = self.types.add(root)
        program.compile(self._declare_attributes)
        self._units: dict[Entry, Unit] = {}
        self.failures: dict[tuple[NnModuleType, str], CompileError] = {}
        self._failed_calls: dict[Entry, CompileError] = {}
        # What each type has beyond a `ClassType`, while it is one.
        self._put_aside: dict[NnModuleType, dict[str, Any]] = {}
        self.compile()

    def compile(self) -> None:
        program, root_type = self._program, self._root_type
        entries = [each for t in self.types for each in entries_of(t, t is root_type)]
        # The root comes first, so that its errors are shown with the calls that lead to them.
        self._entries = sorted(entries, key=lambda entry: entry.owner is not root_type)
        program.compile(self._compile_entries)
        for entry, unit in list(self._units.items()):
            try:
                raise_first_error(unit, set())
                raise_if_hopeless(unit)
            except CompileError as error:
                del self._units[entry]
                # The module is of use without an exported method that needs what relight lacks.
                is_needed = entry.is_required and entry.name in ("forward", CALL)
                self._fail(entry._replace(is_required=is_needed), error)
        for entry in [each for each in self._units if each.name == "forward"]:
            # Or else calling the module would run `forward` without its hooks.
            if failure := self.failures.get((entry.owner, CALL)):
                del self._units[entry]
                self.failures[entry.owner, entry.name] = failure

    def _declare_attributes(self) -> list[Unit]:
        self.types.declare_plain_attributes()
        return []

    def _fail(self, entry: Entry, error: CompileError) -> None:
        if entry.is_required:
            raise error from None
        if entry.positional is None:
            self.failures[entry.owner, entry.name] = error.with_traceback(None)
        else:
            self._failed_calls[entry] = error.with_traceback(None)

    def _compile_entries(self) -> list[Unit]:
        self._units.clear()
        self.failures.clear()
        self._failed_calls.clear()
        forwards: dict[NnModuleType, Unit] = {}
        for entry in self._entries:
            try:
                unit = compile_entry(self._program, entry, forwards.get(entry.owner))
                self._units[entry] = unit
                if entry.name == "forward":
                    forwards[entry.owner] = unit
            except CompileError as error:
                self._fail(entry, error)
        return [unit for entry, unit in self._units.items() if entry.is_required]

    def python_members(self, type_: NnModuleType) -> dict[str, Any]:
        """The methods that are marked `ignore`, and so stay in Python."""
        functions = {n: m for n, m in members_of(type_).items() if isinstance(m, FunctionType)}
        return {name: each for name, each in functions.items() if modifier_of(each) == "ignore"}

    def finish(self, convert: Convert) -> dict[NnModuleType, dict[str, Any]]:
        """Gives the fields of each type that hold its code. `convert` makes a default's value."""
        if self.types.is_closed:
            self._require_same_attributes()
        else:
            self._name_types()
        for type_ in self.types:
            type_.methods, type_.call_with_hooks, type_.shorter_calls = {}, None, {}
            type_.forward_pre_hooks, type_.forward_hooks = [], []
        for entry, error in self._failed_calls.items():
            entry.owner.shorter_calls[entry.positional or 0] = error
        _Methods(self._program, convert).define(self._units)
        self.types.close()
        self._become_classes()
        return {type_: {name: vars(type_)[name] for name in _CODE} for type_ in self.types}

    def _name_types(self) -> None:
        seen, mangled = set[str](), itertools.count()
        for type_ in reversed(list(self.types)):
            home = f"__torch__.{type_.original.__module__}".removesuffix(".__main__")
            if f"{home}.{type_.name}" in seen:
                home += f".___torch_mangle_{next(mangled)}"
            type_.name = f"{home}.{type_.name}"
            seen.add(type_.name)
            for name, value in type_.fixed.items():
                if is_constant(value):
                    type_.constants[name] = _archived(value), type_of(_archived(value))
        self._attributes = {type_: type_.slots.copy() for type_ in _held_types(self.types)}

    def _become_classes(self) -> None:
        """Turns the types into `ClassType`s in place, since the graphs refer to these objects."""
        kept = vars(ClassType(""))
        for type_ in self.types:
            if isinstance(type_, NnModuleType):
                own = vars(type_)
                self._put_aside[type_] = {name: own.pop(name) for name in own.keys() - kept}
                type_.__class__ = ClassType  # type: ignore[assignment]
        self._program.modules = None

    def _require_same_attributes(self) -> None:
        for type_, slots in self._attributes.items():
            for name in type_.slots.keys() - slots:
                raise first_use_refused(type_, name)

    def layout(self) -> object:
        """The attribute types and special methods. Code is safe only with the layout it was for."""
        specials = (getattr(type_, "specials", {}).copy() for type_ in self._attributes)
        return [(tuple(type_.slot_types), each) for type_, each in zip(self._attributes, specials)]

    @contextlib.contextmanager
    def reopened(self, varies: Varies) -> Iterator[None]:
        """For `compile` and `finish` once more. If either fails, the types are as they were."""
        program = self._program
        for type_, own in self._put_aside.items():
            vars(type_).update(own)
            type_.__class__ = NnModuleType
        fields = {
            type_: {name: _copied(vars(type_)[name]) for name in _UNDONE if name in vars(type_)}
            for type_ in self._attributes
        }
        facts = program.facts.copy()
        program.start_again(varies, self._attributes)
        program.modules = self.types
        try:
            yield
        except BaseException:
            program.facts.restore(facts)
            for held, before in fields.items():
                vars(held).update(before)
            raise
        finally:
            self._become_classes()


def _copied(field: Any) -> Any:
    return field.copy() if isinstance(field, (list, dict)) else field


def _held_types(modules: Iterable[InstanceType]) -> list[InstanceType]:
    """The types of the modules, and of the objects in their attributes."""
    found = list(modules)
    for type_ in found:
        parts = (part for each in type_.slot_types for part in each.walk())
        found += {part for part in parts if isinstance(part, InstanceType)}.difference(found)
    return found


def _archived(constant: Any) -> Any:
    if isinstance(constant, tuple):
        return tuple(map(_archived, constant))
    return constant.code if isinstance(constant, DType) else constant


class _Methods:
    """Each version of a function whose first argument is a module becomes a method of that."""

    def __init__(self, program: Program, convert: Convert) -> None:
        self._program = program
        self._convert = convert
        self._units = {unit.function: unit for unit in program.units.values()}
        self._names: dict[Unit, str] = {}

    def define(self, entries: dict[Entry, Unit]) -> None:
        for entry, unit in entries.items():
            function = self._function(unit, entry.name, has_defaults=True)
            if entry.positional is not None:
                entry.owner.shorter_calls[entry.positional] = function
            elif entry.name == CALL:
                entry.owner.call_with_hooks = function
            else:
                entry.owner.methods[entry.name] = function
                self._names.setdefault(unit, entry.name)
        pending, seen = list(entries.values()), set(entries.values())
        while pending:
            for node in _nodes(pending.pop(0).graph):
                callee = self._callee(node)
                if callee and callee not in seen:
                    seen.add(callee)
                    pending.append(callee)
                if callee and (name := self._name_of(callee)):
                    node.kind, node.attributes = kinds.CALL_METHOD, type(node.attributes)()
                    node.attributes.set("name", Kind.STRING, name)
        for owner in {entry.owner for entry in entries}:
            _list_hooks(owner)

    def _callee(self, node: Node) -> Unit | None:
        is_call = node.kind == kinds.CALL_FUNCTION
        return self._units.get(node.attributes.get("callee", Kind.VALUE)) if is_call else None

    def _name_of(self, unit: Unit) -> str | None:
        owner, definition = unit.types[0] if unit.types else None, unit.definition
        if not isinstance(owner, NnModuleType) or definition.is_internal or unit.borrowed:
            return None
        if unit not in self._names:
            name = self._free_name(owner, definition)
            owner.methods[name] = self._function(unit, name, has_defaults=False)
            self._names[unit] = name
        return self._names[unit]

    def _free_name(self, owner: NnModuleType, definition: Definition) -> str:
        """Only a method keeps its name, and `forward` only for the types that it declares."""
        written = getattr(definition.node, "name", "hook")
        member = getattr(owner.original, written, None)
        is_own = isinstance(member, FunctionType) and self._program.definition(member) is definition
        # Python would mangle a name that starts with two underscores.
        stem = written.strip("_") if written.startswith("__") else written
        is_plain = (is_own or not member) and stem == written != "forward"
        names = (f"{stem}{number or ''}" for number in itertools.count(not is_plain))
        return next(name for name in names if name not in owner.methods and not owner.has(name))

    def _function(self, unit: Unit, name: str, has_defaults: bool) -> Function:
        definition, full_name = unit.definition, f"{unit.types[0]}.{name}"
        arguments = []
        for formal in unit.function.schema.arguments:
            default = (
                definition.defaults.get(formal.name, NO_DEFAULT) if has_defaults else NO_DEFAULT
            )
            if default is not NO_DEFAULT:
                default = self._convert(default, formal.type, formal.name)
            is_named = any(each.arg == formal.name for each in definition.node.args.kwonlyargs)
            arguments.append(
                formal._replace(default=default, keyword_only=has_defaults and is_named)
            )
        schema = Schema(full_name, tuple(arguments), unit.function.schema.returns)
        graph = unit.graph
        return Function(full_name, lambda: schema, lambda _: graph, self._program.runner)


def _list_hooks(owner: NnModuleType) -> None:
    names = [stage.__name__ for stage in hook_stages(owner)]
    if all(name in owner.methods for name in names):
        owner.forward_pre_hooks = names[:1] * bool(owner.outline.pre_hooks)
        owner.forward_hooks = names[-1:] * bool(owner.outline.hooks)
