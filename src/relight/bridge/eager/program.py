"""Puts the source of a whole module together."""

from __future__ import annotations

import itertools
import linecache
import re
import sys
import types as python_types
import weakref
from collections.abc import Iterable, Sequence

import torch

from relight.bridge.eager import names, support
from relight.bridge.eager.functions import BodyWriter
from relight.bridge.eager.scope import Scope
from relight.bridge.eager.state import StateWriter
from relight.bridge.eager.survey import Survey, has_identity
from relight.bridge.eager.syntax import literal, quoted
from relight.errors import LimitError
from relight.ir import kinds
from relight.ir.function import Function
from relight.types import structural as types
from relight.types.nominal import ClassType, EnumType
from relight.types.schema import Argument
from relight.values.objects import Object

_NUMBERS = itertools.count()


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines]


class Translation:
    """`build(state, others)`, in the source, makes the module.

    With `checks_arguments`, the root's methods refuse values of other types than theirs.
    """

    def __init__(self, root: Object, checks_arguments: bool = False) -> None:
        self._checked = root.type if checks_arguments else None
        try:
            self._survey = survey = Survey(root)
            self._scope = scope = Scope(survey)
            classes = [self._class(each) for each in survey.methods]
            functions = [self._function(each, name) for each, name in scope.functions.items()]
            builder = StateWriter(scope, root)
        except RecursionError:
            raise LimitError("the program or its state is nested too deeply") from None
        self.state, self.others, self.foreign = builder.state, builder.others, scope.foreign
        build = ["def build(state, others):", *_indented(builder.lines)]
        self._parts = [*scope.declarations.values(), *map("\n".join, (*classes, *functions, build))]

    def source(self, heading: str = "", ending: str = "") -> str:
        program = "\n\n\n".join(filter(None, (*self._parts, ending)))
        try:
            imports, definitions = support.needed_by(support.names_in(program))
            compile(program, "<relight>", "exec", dont_inherit=True)
        except (SyntaxError, RecursionError, MemoryError) as fault:
            raise LimitError(f"Python cannot compile this program: {fault}") from None
        # The base classes have to come first.
        bases = [text for text in definitions if text.startswith(("class ", "_DEFAULT"))]
        rest = [text for text in definitions if text not in bases]
        opening = filter(None, (heading, "from __future__ import annotations", "\n".join(imports)))
        return "\n\n\n".join(["\n\n".join(opening), *bases, program, *rest]) + "\n"

    def instantiate(self) -> torch.nn.Module:
        source, name = self.source(), f"relight_to_torch_{next(_NUMBERS)}"
        module, file = python_types.ModuleType(name), f"<{name}>"
        vars(module)["_foreign"] = self.foreign
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        result: torch.nn.Module = module.build(self.state, self.others)
        # For tracebacks, `inspect` and PyTorch's compilers, as long as the result lives.
        sys.modules[name] = module
        linecache.cache[file] = len(source), None, source.splitlines(True), file
        weakref.finalize(result, sys.modules.pop, name, None)
        weakref.finalize(result, linecache.cache.pop, file, None)
        return result

    def _class(self, class_: ClassType) -> list[str]:
        scope, methods = self._scope, self._survey.methods[class_]
        constants = [
            f"{name} = {text.text}"
            for name, (value, _) in class_.constants.items()
            if (text := literal(value)) and scope.members.of(name) == name
            if name not in class_.slots and name not in methods
        ]
        members = [constants]
        for name, method in methods.items():
            spelling = names.method_name(scope.members, name, class_.is_module)
            members.append(self._function(method, spelling, is_method=True))
        if isinstance(class_.call_with_hooks, Function):
            members.append(self._function(class_.call_with_hooks, "__call__", is_method=True))
        members += self._properties(class_)
        for name, member in class_.python_members.items():
            if ignored := getattr(member, "original", None):
                members.append([f"{scope.members.of(name)} = {scope.bind(ignored)}"])
        body = [line for member in members if member for line in ("", *member)][1:]
        base = "_Module" if class_.is_module else "_Object"
        return [f"class {scope.class_name(class_)}({base}):", *_indented(body or ["pass"])]

    def _properties(self, class_: ClassType) -> Iterable[list[str]]:
        scope, methods = self._scope, self._survey.methods[class_]
        for name in class_.slots:
            if listed := self._survey.parameter_list(class_, name):
                items = ", ".join(f"self{scope.attribute(class_, each)}" for each in listed)
                yield ["@property", f"def {scope.members.of(name)}(self):", f"    return [{items}]"]
        for name in methods:
            found = re.fullmatch(r"__(.+)_getter", name)
            if found and found[1] not in (*class_.slots, *methods):
                pair = [each for each in (name, f"__{found[1]}_setter") if each in methods]
                accessors = ", ".join(map(scope.members.of, pair))
                yield [f"{scope.members.of(found[1])} = property({accessors})"]

    def _function(self, function: Function, name: str, is_method: bool = False) -> list[str]:
        scope, survey, schema = self._scope, self._survey, function.schema
        receiver = ["self"] if is_method else []
        formals = schema.arguments[len(receiver) :]
        own = scope.parameters([formal.name.lstrip("*") or "x" for formal in formals])
        parameters, opening = receiver + own, list[str]()
        if survey.is_at_home(function):
            home, leading = parameters[0], receiver
        elif is_method:
            home, leading = "self._module", receiver
        else:
            home, leading = "module", ["module"] if survey.takes_module(function) else []
        if is_method:
            declared = self._signature(formals, own, home, opening)
            if schema.arguments[0].type is self._checked:
                opening += map(self._check, own, formals)
        else:
            declared = [f"{n}: {scope.annotation(formal.type)}" for n, formal in zip(own, formals)]
        graph = survey.graphs[function]
        if any(
            node.kind == kinds.GENERATOR and each is function
            for node, each in survey.subgraphs.items()
        ):
            opening.append("yield from ()")
        header = (
            f"def {name}({', '.join(leading + declared)}) -> {scope.annotation(schema.result)}:"
        )
        return [header, *_indented([*opening, *BodyWriter(scope, graph, parameters, home).lines])]

    def _signature(
        self, formals: Sequence[Argument], own: Sequence[str], home: str, opening: list[str]
    ) -> list[str]:
        """For what Python may call. `opening` gets the lines that prepare the arguments."""
        scope, declared = self._scope, list[str]()
        for name, formal in zip(own, formals):
            stars = formal.name[: len(formal.name) - len(formal.name.lstrip("*"))]
            if formal.keyword_only and not any(each.startswith("*") for each in declared):
                declared.append("*")
            declared.append(f"{stars}{name}: {scope.annotation(formal.type)}")
            if formal.has_default:
                simple = literal(formal.default)
                declared[-1] += f" = {simple.text if simple else '_DEFAULT'}"
                if not simple:
                    is_held = has_identity(formal.default)
                    default = (
                        f"{home}.{scope.constant_name(formal.default)}"
                        if is_held
                        else scope.value(formal.default).text
                    )
                    opening += [f"if {name} is _DEFAULT:", f"    {name} = {default}"]
            opening += self._conversion(name, formal.type)
        return declared

    def _check(self, name: str, formal: Argument) -> str:
        complaint = f"`{name}` was compiled as {formal.type}; annotate it to pass anything else"
        return f"_checked({name}, {self._scope.kind(formal.type)}, {quoted(complaint)})"

    def _conversion(self, name: str, type_: types.Type) -> list[str]:
        """An int becomes a float, and the caller's enum member the program's, as in `load`."""
        inner = types.without_none(type_)
        if inner is types.FLOAT:
            text = f"torch.sym_float({name})"
        elif isinstance(inner, EnumType) and not inner.python_class:
            text = f"{self._scope.class_name(inner)}({name}.value)"
        else:
            return []
        return [
            f"{name} = {text}" if inner is type_ else f"{name} = None if {name} is None else {text}"
        ]
