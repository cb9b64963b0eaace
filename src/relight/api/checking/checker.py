"""Compiles what a file scripts, again and again, each time without what has failed.

So every error is one that `script` would raise first, once those before it were mended.
"""

from __future__ import annotations

import ast
import builtins
import functools
from collections.abc import Callable
from types import FunctionType
from typing import NamedTuple

from relight.api.checking.marks import Declaration, Marks, methods_of
from relight.api.checking.omissions import Omissions
from relight.api.checking.reading import FileModule
from relight.api.scripting.host import Host
from relight.errors import CompileError, Error, Label, Source, Span, UnsupportedError, suggestion
from relight.frontend.python import entry_points
from relight.frontend.python.core.compiler import MissingAttributeError
from relight.frontend.python.inference.annotations import bounds_of
from relight.frontend.python.inference.examples import Examples, UndeterminedError
from relight.frontend.python.inference.program import PartialResultError, Program, Unit
from relight.frontend.python.source.definitions import (
    Definition,
    Unknown,
    UnknownError,
    default_nodes,
    parameter_nodes,
    span_of,
)
from relight.frontend.python.source.hints import UndefinedNameError
from relight.frontend.python.source.names import names_of
from relight.types.structural import ANY, NONE, TENSOR, Type
from relight.values.instances import InstanceType


class Findings(NamedTuple):
    """Both lists are in line order. `functions` counts those compiled, if only in part."""

    errors: list[CompileError]
    unchecked: list[Label]
    functions: int


def _contains(outer: Span, inner: Span) -> bool:
    return outer[1:3] <= inner[1:3] and inner[3:] <= outer[3:]


def _does_nothing(node: ast.stmt) -> bool:
    is_literal = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_literal or isinstance(node, ast.Pass)


class Checker:
    def __init__(self, source: Source, tree: ast.Module) -> None:
        self._source = source
        self._tree = tree
        self._marks = Marks(tree)
        self._module = FileModule(source, tree, self._marks)
        self._omissions = Omissions(tree, self._marks)
        self._errors: dict[Span, CompileError] = {}
        self._unchecked: dict[object, Label] = {}
        # The functions that have been compiled, and all that needs no more attention.
        self._compiled: set[ast.AST] = set()
        self._done: set[ast.AST] = set()

    def findings(self) -> Findings:
        marks, scripted = self._marks, self._marks.scripted
        marked = [each for each in scripted if isinstance(each, Declaration)]
        for each in scripted:
            if isinstance(each, ast.expr):
                self._note(self._span(each), f"what `{ast.unparse(each)}` is when the file runs")
        roots = marked if scripted else [d for d in marks.declarations if d in self._tree.body]
        for node in roots:
            self._check_whole(node, is_marked=bool(scripted))
        pending = [*roots]
        while pending:
            node = pending.pop(0)
            pending += self._check_rest(node, node in marked or not marks.is_mentioned(node))
            pending = pending or self._left_behind()
        if not self._module.has_unknown_names:
            self._find_undefined_names()
        errors = [self._errors[span] for span in sorted(self._errors, key=lambda span: span[1:])]
        unchecked = sorted(self._unchecked.values(), key=lambda label: label.span[1:])
        return Findings(errors, unchecked, len(self._compiled & {*marks.declarations}))

    def _check_whole(self, node: Declaration, is_marked: bool) -> None:
        """Compiles as `script` would, unless it is a helper for the types that its users have."""
        made, marks = self._module.made.get(node), self._marks
        if isinstance(made, type):
            if is_marked or not type.__subclasses__(made):
                self._compile(node, lambda p: entry_points.check_class(p, made, is_marked))
        elif isinstance(made, FunctionType) and not marks.has(node, "ignore", "unused"):
            assert isinstance(node, ast.FunctionDef)
            is_typed = all(each.annotation or each.type_comment for each in parameter_nodes(node))
            if is_marked or is_typed or node.type_comment or not marks.is_mentioned(node):
                self._compile(node, lambda p: entry_points.for_annotations(p, made))

    def _check_rest(self, node: Declaration, guesses: bool) -> list[Declaration]:
        """Checks what can be of that which no caller has reached. Gives what that leads to."""
        marks = self._marks
        if node in self._done:
            return []
        self._done.add(node)
        if node in self._compiled or marks.has(node, "ignore", "unused", "interface"):
            return []
        if isinstance(node, ast.ClassDef):
            return self._parts_of(node, guesses)
        strangers = [each for each in node.decorator_list if not self._module.keeps_meaning(each)]
        if isinstance(node, ast.AsyncFunctionDef):
            self._record(UnsupportedError("`async` functions"), node)
        elif strangers:
            self._note(self._span(strangers[0]), f"what this decorator makes of `{node.name}`")
        elif not isinstance(marks.owner_of(node), ast.ClassDef):
            self._compile(node, functools.partial(self._compile_open, node, guesses))
        elif not all(map(_does_nothing, node.body)):
            self._compile(node, functools.partial(self._compile_open, node, False))
        return []

    def _parts_of(self, node: ast.ClassDef, guesses: bool) -> list[Declaration]:
        marks, lineage = self._marks, self._marks.lineage(node)
        if not marks.is_module(node):
            return [*methods_of(node)]
        methods = [method for each in lineage for method in methods_of(each)]
        forward = [each for each in methods if each.name == "forward"][:1]
        entries = [*forward, *(each for each in methods if marks.has(each, "export"))]
        for entry in entries if guesses else ():
            if all(map(self._module.keeps_meaning, entry.decorator_list)):
                if not marks.has(entry, "ignore", "unused"):
                    self._compile(entry, functools.partial(self._compile_open, entry, True))
        named = marks.mentioned_in(each for each in methods if each.name == "__init__")
        return [*entries, *(d for d in named if isinstance(d, ast.ClassDef) and marks.is_module(d))]

    def _left_behind(self) -> list[Declaration]:
        """What omitted statements would have called, unless they may be for Python alone."""
        omitted = [node for node in self._omissions.statements if node not in self._done]
        self._done.update(node for node in omitted if not isinstance(node, Declaration))
        certain = (node for node in omitted if "is_scripting" not in ast.unparse(node))
        return [each for each in self._marks.mentioned_in(certain) if each not in self._done]

    def _definition(self, node: ast.FunctionDef) -> Definition:
        names, owner = dict(self._module.globals), self._marks.owner_of(node)
        for outer in self._marks.enclosing(node):
            for name in names_of(outer).locals if isinstance(outer, ast.FunctionDef) else ():
                names[name] = Unknown(f"`{name}`, a variable of the enclosing function")
        names["super"] = Unknown("what `super()` gives")
        title = f"{owner.name}.{node.name}" if isinstance(owner, ast.ClassDef) else node.name
        class_name = owner.name if isinstance(owner, ast.ClassDef) else ""
        return Definition(node, self._source, title, names, class_name=class_name)

    def _compile_open(self, node: ast.FunctionDef, guesses: bool, program: Program) -> None:
        """Compiles a function without the statements that use a parameter of an open type."""
        definition = self._definition(node)
        bounds, stand_ins = bounds_of(program, definition), dict[str, Type]()
        is_static = "staticmethod" in map(ast.unparse, node.decorator_list)
        has_receiver = definition.class_name and not is_static
        for position, each in enumerate(parameter_nodes(node)):
            what = f"the type of `{each.arg}`, which is left open until a call"
            if has_receiver and not position:
                what = f"uses of `{each.arg}`, whose attributes only running the file would tell"
            elif each.arg in bounds and _is_settled(program, bounds[each.arg]):
                continue
            elif guesses and each.arg not in (*bounds, *default_nodes(node)):
                stand_ins[each.arg] = TENSOR
                continue
            stand_ins[each.arg] = NONE
            if any(isinstance(n, ast.Name) and n.id == each.arg for n in ast.walk(node)):
                self._note(self._span(each), what)
                self._omissions.omit_uses(node, [each.arg])
        program.compile(lambda: [Examples(program).compile(definition, known=stand_ins)])

    def _compile(self, root: Declaration, compile: Callable[[Program], object]) -> None:
        goes_on = True
        while goes_on:
            program, goes_on = Host("python", {}).program, False
            program.omitted = self._omissions.statements
            try:
                compile(program)
            except UndeterminedError:
                return
            except Error as fault:
                error = fault if isinstance(fault, CompileError) else CompileError(str(fault))
                goes_on = self._get_past(self._record(error, root))
            units = (u for u in program.units.values() if not goes_on or _is_sound(u, set()))
            self._compiled |= {unit.definition.node for unit in units}

    def _record(self, error: CompileError, root: Declaration) -> Span:
        places = [*([error.at.span] if error.at else ()), *(call.span for call in error.calls)]
        span = next((each for each in places if each.source is self._source), self._span(root))
        if not error.at or error.at.span != span:
            error.at, error.notes = Label(span), ()
            error.calls = [call for call in error.calls if call.span.source is self._source][1:]
        if isinstance(error, UnknownError):
            self._note(span, error.what)
        elif isinstance(error, UndefinedNameError) and self._module.has_unknown_names:
            self._note(span, f"`{error.name}`, which an `import *` may give")
        elif not self._is_echo(error):
            self._errors.setdefault(span, error)
        return span

    def _is_echo(self, error: CompileError) -> bool:
        if isinstance(error, MissingAttributeError) and isinstance(error.owner, InstanceType):
            return self._omissions.may_have_declared(error.name)
        return isinstance(error, PartialResultError)

    def _get_past(self, span: Span) -> bool:
        """Removes what has failed, if that has not been done already."""
        node = self._statement_at(span)
        if not isinstance(node, ast.FunctionDef) or not self._drop_annotation(node, span):
            count = len(self._omissions.statements)
            self._omissions.omit(node)
            return len(self._omissions.statements) > count
        return True

    def _drop_annotation(self, node: ast.FunctionDef, span: Span) -> bool:
        """Drops the one at `span`, or all if that is the whole function."""
        is_whole, before = span == self._span(node), ast.dump(node)
        for each in parameter_nodes(node):
            if is_whole or _contains(self._span(each), span):
                each.annotation = each.type_comment = None
                self._omissions.omit_uses(node, [each.arg])
        if is_whole or (node.returns and _contains(self._span(node.returns), span)):
            node.returns = node.type_comment = None
        return ast.dump(node) != before

    def _find_undefined_names(self) -> None:
        """Even a statement that cannot be compiled shows a name that is defined nowhere."""
        known = {*self._module.globals, *vars(builtins), "__class__"}
        for statement in self._omissions.statements:
            around = list(self._marks.enclosing(statement))
            if self._compiled.isdisjoint(around):
                continue
            scopes = [names_of(each) for each in around if isinstance(each, ast.FunctionDef)]
            undefined = {*scopes[0].free} - known - {n for each in scopes for n in each.locals}
            for node in ast.walk(statement):
                if isinstance(node, ast.Name) and node.id in undefined:
                    span, hint = self._span(node), suggestion(node.id, [*scopes[0].locals, *known])
                    error = CompileError(f"`{node.id}` is not defined", Label(span), help=hint)
                    self._errors.setdefault(span, error)

    def _note(self, span: Span, what: str) -> None:
        """Once for each cause in each function."""
        node = self._statement_at(span)
        owner = node if isinstance(node, Declaration) else self._marks.owner_of(node)
        self._unchecked.setdefault((owner, what), Label(span, what))

    def _statement_at(self, span: Span) -> ast.stmt:
        """The innermost. A decorator stands before its statement."""
        return next(
            node
            for node in reversed(self._marks.statements)
            for part in (node, *getattr(node, "decorator_list", ()))
            if part.lineno <= span.line and _contains(self._span(part), span)
        )

    def _span(self, node: ast.AST) -> Span:
        return span_of(self._source, node)


def _is_sound(unit: Unit, seen: set[Unit]) -> bool:
    """Whether neither it nor anything that it calls has an error."""
    if unit in seen:
        return True
    seen.add(unit)
    return all(isinstance(event, tuple) and _is_sound(event[1], seen) for event in unit.events)


def _is_settled(program: Program, bound: Type) -> bool:
    found = []

    def describe() -> list[Unit]:
        found.append(Examples(program).of_bound(bound, bound))
        return []

    try:
        program.compile(describe)
    except UndeterminedError:
        return False
    return ANY not in found[-1].walk()
