"""The statements to leave out so that compiling gets past a problem, and meets no echo of it."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable, Iterator, Sequence

from relight.api.checking.marks import Marks
from relight.frontend.python.source.names import bound_names, names_of, own_nodes, root_name

_JUMPS = (ast.Return, ast.Raise, ast.Break, ast.Continue)


def _head_of(node: ast.stmt) -> Iterator[ast.AST]:
    """The nodes of a statement, without those of the statements in it."""
    pending = list(ast.iter_child_nodes(node))
    while pending:
        if not isinstance(each := pending.pop(), ast.stmt):
            yield each
            pending += ast.iter_child_nodes(each)


def _always_jumps(body: Sequence[ast.stmt]) -> bool:
    match body[-1:]:
        case [ast.If(body=then, orelse=otherwise)]:
            return _always_jumps(then) and _always_jumps(otherwise)
        case [ast.With(body=inner)]:
            return _always_jumps(inner)
        case [ast.Try(body=inner, handlers=handlers, orelse=otherwise)]:
            return all(map(_always_jumps, [otherwise or inner, *(h.body for h in handlers)]))
        case [ast.Match(cases=cases)]:
            return all(_always_jumps(case.body) for case in cases)
        case [ast.While(test=ast.Constant(value=True)) | ast.For(orelse=[_, *_]) as loop]:
            ends = isinstance(loop, ast.While) or _always_jumps(loop.orelse)
            return ends and not any(isinstance(each, ast.Break) for each in ast.walk(loop))
    return any(isinstance(each, _JUMPS) for each in body[-1:])


def _affected_variables(node: ast.stmt, parameters: Sequence[str]) -> set[str]:
    """Those that it assigns, those that it narrows, and the containers that it may fill."""
    affected, nodes = set(bound_names(node)), list(own_nodes([node]))
    narrows = any(isinstance(each, (*_JUMPS, ast.Assert)) for each in nodes)
    for each in nodes:
        if narrows and isinstance(each, (ast.If, ast.While, ast.Assert, ast.Match)):
            affected |= {n.id for n in _head_of(each) if isinstance(n, ast.Name)}
        elif isinstance(each, ast.Expr):
            affected |= {n.id for n in ast.walk(each) if isinstance(n, ast.Name)} - {*parameters}
        elif isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Store):
            affected |= {root_name(each) or ""} - {*parameters}
    return affected


def _assigned_attributes(root: ast.AST) -> set[str]:
    stores = (n for n in ast.walk(root) if isinstance(getattr(n, "ctx", None), ast.Store))
    targets = (each.value if isinstance(each, ast.Subscript) else each for each in stores)
    return {each.attr for each in targets if isinstance(each, ast.Attribute)}


def _uses(function: ast.FunctionDef, name: str) -> list[ast.Name]:
    nodes = (node for statement in function.body for node in ast.walk(statement))
    return [node for node in nodes if isinstance(node, ast.Name) and node.id == name]


class Omissions:
    def __init__(self, tree: ast.Module, marks: Marks) -> None:
        self._tree = tree
        self._marks = marks
        # Whether each ends its path.
        self.statements: dict[ast.stmt, bool] = {}
        self._unknown_from: dict[tuple[ast.FunctionDef, str], int] = {}

    def omit(self, node: ast.stmt) -> None:
        """Leaves out a statement, and every other that depends on it."""
        around = list(self._marks.enclosing(node))
        functions = [each for each in around if isinstance(each, ast.FunctionDef)]
        if node in self.statements or not functions:
            return
        self.statements[node] = _always_jumps([node])
        names = names_of(functions[0])
        affected = _affected_variables(node, names.parameters)
        # A loop brings what it assigns round to its start.
        inside = around[: around.index(functions[0])]
        start = [node, *(each for each in inside if isinstance(each, (ast.For, ast.While)))][-1]
        self.omit_uses(functions[0], affected & {*names.locals}, start.lineno)
        for outer in functions[1:]:
            self.omit_uses(outer, affected & names.nonlocals)
        if attributes := _assigned_attributes(node):
            for each in self._marks.attributes:
                if each.attr in attributes:
                    self._omit_around(each)

    def omit_uses(self, function: ast.FunctionDef, names: Iterable[str], line: int = 0) -> None:
        """Of variables, from `line` on. A nested function may run at any time."""
        for name in names:
            if self._unknown_from.get((function, name), math.inf) > line:
                self._unknown_from[function, name] = line
                for each in _uses(function, name):
                    if each.lineno >= line or self._marks.owner_of(each) is not function:
                        self._omit_around(each)

    def _omit_around(self, node: ast.AST) -> None:
        self.omit(next(n for n in self._marks.enclosing(node) if isinstance(n, ast.stmt)))

    def may_have_declared(self, attribute: str) -> bool:
        """Whether an omitted call, as of `super().__init__`, may be why an attribute is missing."""
        owners = map(self._marks.owner_of, self.statements)
        has_gaps = any(each and each.name.endswith("init__") for each in owners)
        return has_gaps and attribute in _assigned_attributes(self._tree)
