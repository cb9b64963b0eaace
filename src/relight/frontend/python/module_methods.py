"""Compiles a tree of `nn.Module`s into classes like those of an archive."""

from __future__ import annotations

import ast
import inspect
import itertools
import typing
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

from relight.errors import CompileError, Label, Span
from relight.frontend.markers import modifier_of
from relight.frontend.python import modules
from relight.frontend.python.annotations import Annotations
from relight.frontend.python.classes import find_member
from relight.frontend.python.entry_points import Program, UndeterminedError, Unit
from relight.frontend.python.examples import Examples
from relight.frontend.python.module_types import Blueprint, ModuleTypes, NnModuleType, is_constant
from relight.frontend.python.program import raise_first_error, with_calls
from relight.frontend.python.sources import Definition, source_of
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Graph, Node
from relight.tensor.dtypes import DType
from relight.types.nominal import ClassType
from relight.types.schema import NO_DEFAULT, Schema
from relight.types.structural import NEVER, TENSOR, Type, optional
from relight.values.conformance import type_of

_CALL = "__call__"
Convert = Callable[[Any, Type, str], Any]


class _Entry(NamedTuple):
    """A method that Python may call. Unless it is required, an error waits for that call."""

    owner: NnModuleType
    name: str
    function: FunctionType
    is_required: bool


def _members(type_: NnModuleType) -> Iterator[tuple[str, Any]]:
    """What its class defines, apart from what every module has."""
    own = dict(type_.outline.bound_methods)
    yield from own.items()
    for name in dir(type_.original):
        found = find_member(type_.original, name)
        if found and not (name in own or type_.has(name) or modules.is_built_in(found[0], name)):
            yield name, found[1]


def _entries(type_: NnModuleType, is_root: bool) -> Iterator[_Entry]:
    unused = getattr(type_.original, "__jit_unused_properties__", ())
    for name, member in _members(type_):
        is_torchs = str(getattr(getattr(member, "fget", None), "__module__", "")).startswith(
            "torch."
        )
        if isinstance(member, property) and name not in unused and not is_torchs:
            for part, function in (("getter", member.fget), ("setter", member.fset)):
                if isinstance(function, FunctionType) and modifier_of(function) != "unused":
                    yield _Entry(type_, f"__{name}_{part}", function, False)
        elif isinstance(member, FunctionType) and name == "forward":
            yield _Entry(type_, name, member, is_root)
            if type_.outline.pre_hooks or type_.outline.hooks:
                yield _Entry(type_, _CALL, member, is_root)
        elif isinstance(member, FunctionType) and modifier_of(member) == "export":
            yield _Entry(type_, name, member, True)


def _caller(program: Program, entry: _Entry, declared: Definition) -> Definition:
    """A method that only makes the call, with the parameters of `declared` that have names."""
    parameters = list(declared.signature.parameters.values())
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    if len(named) < 2 <= len(parameters) and parameters[1].kind is parameters[1].VAR_POSITIONAL:
        raise UndeterminedError
    receiver, *passed = (
        f"{each.name}={each.name}" if each.kind is each.KEYWORD_ONLY else each.name
        for each in named
    )
    callee = receiver if entry.name == _CALL else f"{receiver}.{entry.name}"
    text = f"def {entry.name}{inspect.Signature(named)}: return {callee}({', '.join(passed)})"
    (node,) = ast.parse(text).body
    assert isinstance(node, ast.FunctionDef)
    name, defaults = f"{entry.owner}.{entry.name}", declared.defaults
    return Definition(node, source_of(name, text), name, {}, defaults=defaults, is_internal=True)


def _compile_entry(program: Program, entry: _Entry) -> Unit:
    """A parameter with no annotation is a tensor, unless its default says otherwise."""
    definition = program.definition(entry.function)
    # A recurrent layer declares its types only in its overloads.
    overloads = typing.get_overloads(entry.function) if definition.is_library else ()
    signed: Any = inspect.unwrap(overloads[0] if overloads else entry.function)
    declared = program.definition(signed)
    bounds = {name: optional(TENSOR) for name, each in declared.defaults.items() if each is None}
    bounds |= Annotations(program, declared, trusts_library=True).of_signature()
    is_direct = not (declared.node.args.vararg or declared.node.args.kwarg)
    is_direct &= definition.signature == declared.signature
    try:
        if entry.name == _CALL or not is_direct or modifier_of(signed) in ("ignore", "unused"):
            key = entry.owner, entry.name, "caller"
            definition = program.once(key, lambda: _caller(program, entry, declared))
        return Examples(program).compile(definition, entry.owner, bounds)
    except UndeterminedError:
        raise CompileError(
            f"the annotations of `{declared.name}` do not say what it takes",
            Label(declared.span(declared.node)),
            help="name each parameter and give it a type, or call it from another module",
        ) from None


def _nodes(graph: Graph) -> Iterator[Node]:
    for each in (graph, *graph.subgraphs()):
        yield from each.walk()


def _raise_if_hopeless(unit: Unit, callers: list[tuple[Span, Unit]]) -> None:
    """torch.nn's rare paths may fail when they are reached. That will not do for its only path."""
    if unit.result is not NEVER or any(unit is caller for _, caller in callers):
        return
    for event in unit.events:
        if isinstance(event, tuple):
            _raise_if_hopeless(event[1], [(event[0], unit), *callers])
    for error in unit.refusals[-1:]:
        assert error.at
        raise with_calls(error, [(error.at.span, unit), *callers])


class CompiledModules:
    """`failures` has the errors of the methods that could be done without."""

    def __init__(self, program: Program, root: Blueprint) -> None:
        self._program = program
        self.types = program.modules = ModuleTypes(program)
        root_type = self.types.add(root)
        program.compile(self._declare_attributes)
        entries = [each for t in self.types for each in _entries(t, t is root_type)]
        # The root comes first, so that its errors are shown with the calls that lead to them.
        self._entries = sorted(entries, key=lambda entry: entry.owner is not root_type)
        self._units: dict[_Entry, Unit] = {}
        self.failures: dict[tuple[NnModuleType, str], CompileError] = {}
        program.compile(self._compile_entries)
        for entry, unit in list(self._units.items()):
            try:
                raise_first_error(unit, set())
                _raise_if_hopeless(unit, [])
            except CompileError as error:
                del self._units[entry]
                self._fail(entry, error)

    def _declare_attributes(self) -> list[Unit]:
        self.types.declare_plain_attributes()
        return []

    def _fail(self, entry: _Entry, error: CompileError) -> None:
        if entry.is_required:
            raise error from None
        self.failures[entry.owner, entry.name] = error.with_traceback(None)

    def _compile_entries(self) -> list[Unit]:
        self._units.clear()
        self.failures.clear()
        for entry in self._entries:
            try:
                self._units[entry] = _compile_entry(self._program, entry)
            except CompileError as error:
                self._fail(entry, error)
        return [unit for entry, unit in self._units.items() if entry.is_required]

    def python_members(self, type_: NnModuleType) -> dict[str, Any]:
        """Those that the class keeps in Python."""
        functions = {n: m for n, m in _members(type_) if isinstance(m, FunctionType)}
        return {name: each for name, each in functions.items() if modifier_of(each) == "ignore"}

    def finish(self, convert: Convert) -> None:
        """Gives each type its name and its methods. `convert` makes the value of a default."""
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
        _Methods(self._program, convert).define(self._units)
        kept = vars(ClassType(""))
        for type_ in self.types:
            # The graphs are full of this very object, and nothing will be compiled for it again.
            type_.__dict__ = {name: vars(type_)[name] for name in kept}
            type_.__class__ = ClassType  # type: ignore[assignment]
        self._program.modules = None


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

    def define(self, entries: dict[_Entry, Unit]) -> None:
        for entry, unit in entries.items():
            function = self._function(unit, entry.name, has_defaults=True)
            if entry.name == _CALL:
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
        for entry, unit in entries.items():
            if entry.name == _CALL:
                self._list_hooks(entry.owner, unit)

    def _callee(self, node: Node) -> Unit | None:
        is_call = node.kind == kinds.CALL_FUNCTION
        return self._units.get(node.attributes.get("callee", Kind.VALUE)) if is_call else None

    def _name_of(self, unit: Unit) -> str | None:
        owner, definition = unit.types[0] if unit.types else None, unit.definition
        if not isinstance(owner, NnModuleType) or definition.is_internal:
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

    def _list_hooks(self, owner: NnModuleType, caller: Unit) -> None:
        """An archive has no call with hooks, only their names."""
        called = [event[1] for event in caller.events if isinstance(event, tuple)]
        names = [self._names.get(unit, "") for unit in called]
        count = len(owner.outline.pre_hooks)
        if len(names) == count + 1 + len(owner.outline.hooks) and all(names):
            owner.forward_pre_hooks, owner.forward_hooks = names[:count], names[count + 1 :]
