"""Tells from a file's syntax what it scripts, and what that may reach."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from relight.frontend.python.source.names import names_of, root_name

Declaration = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

_MODULE_BASES = ("torch.nn.", "torch.jit.ScriptModule")


class Marks:
    def __init__(self, tree: ast.Module) -> None:
        self._nodes = list(ast.walk(tree))
        self.parents = {child: n for n in self._nodes for child in ast.iter_child_nodes(n)}
        # From the outside in.
        self.statements = [node for node in self._nodes if isinstance(node, ast.stmt)]
        self.declarations = [node for node in self._nodes if isinstance(node, Declaration)]
        self.attributes = [node for node in self._nodes if isinstance(node, ast.Attribute)]
        # The dotted name behind each imported one. A `CompilationUnit` has `torch` unasked.
        self._imported = {"torch": "torch"}
        self._assigned: dict[str, list[ast.expr]] = {}
        for node in self.statements:
            self._note_names(node)
        # An expression is one whose value only running the file would tell.
        self.scripted = list(self._scripted())

    def _note_names(self, node: ast.stmt) -> None:
        match node:
            case ast.Import(names=aliases):
                self._imported |= {each.asname: each.name for each in aliases if each.asname}
            case ast.ImportFrom(module=str() as home, names=aliases, level=0):
                for each in aliases:
                    for name in ("script", "ignore", "unused") if each.name == "*" else [each.name]:
                        self._imported.setdefault(each.asname or name, f"{home}.{name}")
            case ast.Assign([ast.Name(id=name)], ast.Attribute() as value) if self.mark_of(value):
                self._imported[name] = self.path_of(value)
            case ast.Assign([ast.Name(id=name)], value):
                self._assigned.setdefault(name, []).append(value)
            case ast.AnnAssign(ast.Name(id=name), value=ast.expr() as value):
                self._assigned.setdefault(name, []).append(value)

    def path_of(self, node: ast.expr) -> str:
        """The dotted name of a decorator, a base or a callee, whatever it was imported as."""
        written = ast.unparse(node.func if isinstance(node, ast.Call) else node)
        first, dot, rest = written.partition(".")
        return self._imported.get(first, first) + dot + rest

    def mark_of(self, node: ast.expr) -> str:
        """Its name in `relight` or `torch.jit`, if it has one."""
        home, _, name = self.path_of(node).rpartition(".")
        return name if home in ("relight", "torch.jit") else ""

    def has(self, node: Declaration, *marks: str) -> bool:
        return any(self.mark_of(each) in marks for each in node.decorator_list)

    def scripted_by(self, node: ast.AST) -> ast.expr | None:
        if not (isinstance(node, ast.Call) and self.mark_of(node) == "script"):
            return None
        return next(iter([*node.args, *(k.value for k in node.keywords if k.arg == "obj")]), None)

    def enclosing(self, node: ast.AST) -> Iterator[ast.AST]:
        """Innermost first."""
        while node in self.parents:
            yield (node := self.parents[node])

    def owner_of(self, node: ast.AST) -> Declaration | None:
        return next((each for each in self.enclosing(node) if isinstance(each, Declaration)), None)

    def named(self, name: str | None, place: ast.AST) -> list[Declaration]:
        """What `name` may mean at `place`."""
        for scope in (*self.enclosing(place), None):
            if scope is None or isinstance(scope, ast.FunctionDef):
                found = [
                    d for d in self.declarations if d.name == name and self.owner_of(d) is scope
                ]
                if found or (scope and name in names_of(scope).locals):
                    return found
        return []

    def _scripted(self) -> Iterator[Declaration | ast.expr]:
        yield from (node for node in self.declarations if self.has(node, "script"))
        for node in self._nodes:
            if given := self.scripted_by(node):
                origins: list[Declaration | ast.expr] = [*self._origins(given)]
                yield from origins or [given]

    def _origins(self, given: ast.expr) -> list[Declaration]:
        """The `f` of `script(f)`, or the class in `script(Net())` and `model = Net().eval()`."""
        values = self._assigned.get(root_name(given) or "", [])
        return [
            each
            for value in (given, *values)
            for each in self.named(root_name(value), value)
            if isinstance(value, ast.Name)
            or (isinstance(each, ast.ClassDef) and self.is_module(each))
        ]

    def lineage(self, node: ast.ClassDef) -> list[ast.ClassDef]:
        """The class, and then those of its bases that the file defines."""
        bases = (each for base in node.bases for each in self.named(root_name(base), node))
        earlier = [b for b in bases if isinstance(b, ast.ClassDef) and b.lineno < node.lineno]
        return [node, *(each for base in earlier for each in self.lineage(base))]

    def is_module(self, node: ast.ClassDef) -> bool:
        bases = (base for each in self.lineage(node) for base in each.bases)
        return any(self.path_of(base).startswith(_MODULE_BASES) for base in bases)

    def is_mentioned(self, node: Declaration) -> bool:
        """Whether another function or class may give it types of its own."""
        uses = (n for n in self._nodes if isinstance(n, ast.Name) and n.id == node.name)
        return any(self.owner_of(use) and node not in self.enclosing(use) for use in uses)

    def mentioned_in(self, roots: Iterable[ast.AST]) -> Iterator[Declaration]:
        """The functions and classes that they name, and the methods that they take from `self`."""
        for node in (each for root in roots for each in ast.walk(root)):
            if isinstance(node, ast.Name):
                yield from self.named(node.id, node)
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) in ("self", "super()"):
                classes = [each for each in self.enclosing(node) if isinstance(each, ast.ClassDef)]
                for class_ in self.lineage(classes[0]) if classes else ():
                    yield from (each for each in methods_of(class_) if each.name == node.attr)


def methods_of(node: ast.ClassDef) -> list[ast.FunctionDef]:
    return [each for each in node.body if isinstance(each, ast.FunctionDef)]
