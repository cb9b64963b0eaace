"""Which names a piece of code binds, and which it takes from outside."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable, Iterator

from relight.frontend.python.source.definitions import (
    Definition,
    FunctionNode,
    parameter_nodes,
    parse,
)

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Position = tuple[int, int]


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The nodes that run in the scope of `roots`, leaving out the bodies of nested functions."""
    pending = list(roots)[::-1]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, FunctionNode):
            defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
            pending += [*getattr(node, "decorator_list", ()), *defaults]
        elif isinstance(node, ast.comprehension):
            # A comprehension's target is in a scope of its own.
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, ast.ClassDef):
            pending += list(ast.iter_child_nodes(node))[::-1]


def _bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(ctx=ast.Store() | ast.Del()):
            return node.id
        case (
            ast.FunctionDef()
            | ast.AsyncFunctionDef()
            | ast.ClassDef()
            | ast.ExceptHandler()
            | ast.MatchAs()
            | ast.MatchStar()
        ):
            return node.name
        case ast.MatchMapping():
            return node.rest
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    return None


def bound_names(*roots: ast.AST) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_bound_by, own_nodes(roots)))))


def is_defined_later(definition: Definition, name: str) -> bool:
    """Whether a name that has no value yet will get one as its file goes on running."""
    if name in definition.cells:
        return True
    statements = parse(definition.source).body
    return name in bound_names(
        *(s for s in statements if (s.end_lineno or 0) >= definition.node.lineno)
    )


def root_name(node: ast.AST) -> str | None:
    """The `a` of `a.b[0](c)`."""
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None


def body_of(node: FunctionNode) -> list[ast.stmt]:
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node.body)]
    return node.body


class Names:
    """What one function does with names."""

    def __init__(self, function: FunctionNode) -> None:
        self._body = body_of(function)
        nodes = list(own_nodes(self._body))
        self.globals = {name for n in nodes if isinstance(n, ast.Global) for name in n.names}
        self.nonlocals = {name for n in nodes if isinstance(n, ast.Nonlocal) for name in n.names}
        self.parameters = [each.arg for each in parameter_nodes(function)]
        bound = dict.fromkeys([*self.parameters, *bound_names(*self._body)])
        self.locals = [name for name in bound if name not in self.globals | self.nonlocals]
        self.is_generator = any(isinstance(n, (ast.Yield, ast.YieldFrom)) for n in nodes)
        self._nested = [names_of(n) for n in nodes if isinstance(n, FunctionNode)]
        self._nodes = nodes

    @functools.cached_property
    def free(self) -> list[str]:
        """What it, or a function in it, takes from outside."""
        used = {*self.nonlocals, *(name for each in self._body for name in _used_names(each))}
        return sorted(used - {*self.locals, *self.globals})

    @functools.cached_property
    def assigned_outside(self) -> set[str]:
        """The enclosing function's variables that it may assign."""
        return (self.nonlocals | self.shared) - set(self.locals)

    @functools.cached_property
    def shared(self) -> set[str]:
        """The variables that a nested function may assign."""
        return {name for each in self._nested for name in each.assigned_outside}

    @functools.cached_property
    def caught(self) -> set[str]:
        """The names that its `except` clauses bind."""
        return {n.name for n in self._nodes if isinstance(n, ast.ExceptHandler) and n.name}

    @functools.cached_property
    def read_outside_handlers(self) -> set[str]:
        """Those of `caught` that it also uses where a clause may have unbound them."""
        clauses = {
            node
            for handler in self._nodes
            if isinstance(handler, ast.ExceptHandler) and handler.name
            for node in own_nodes(handler.body)
            if handler.name in (getattr(node, "id", None), _bound_by(node))
        }
        nested = {n.name for n in clauses if isinstance(n, ast.ExceptHandler)}
        outside = {n.id for n in self._nodes if isinstance(n, ast.Name) and n not in clauses}
        return self.caught & (outside | nested)

    @functools.cached_property
    def _last_assignments(self) -> dict[str, Position]:
        last: dict[str, Position] = {}
        for node in self._nodes:
            # These do not run in the order of their text.
            is_unordered = isinstance(node, ast.For | ast.While | ast.IfExp | Comprehension)
            is_simple = isinstance(node, ast.stmt) and not hasattr(node, "body")
            if is_unordered or is_simple or _bound_by(node):
                end = getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)
                for name in bound_names(node):
                    last[name] = max(last.get(name, end), end)
        return last

    def is_settled(self, name: str, at: FunctionNode) -> bool:
        """Whether no assignment to `name` can run once the function `at` has been made."""
        is_past = self._last_assignments.get(name, (0, 0)) <= (at.lineno, at.col_offset)
        return is_past and name not in self.shared

    def only_reads_entries(self, name: str) -> bool:
        """Whether no use of a dict, in nested functions too, changes it or keeps it."""
        nodes = [node for statement in self._body for node in ast.walk(statement)]
        read = {each for node in nodes for each in _read_as_dicts(node)}
        return all(n in read for n in nodes if isinstance(n, ast.Name) and n.id == name)


def _read_as_dicts(node: ast.AST) -> list[ast.expr]:
    match node:
        case (
            ast.keyword(None, value)
            | ast.Subscript(value, _, ast.Load())
            | ast.Compare(_, [ast.In() | ast.NotIn()], [value])
            | ast.Call(ast.Attribute(value, "get"))
            | ast.If(value)
            | ast.UnaryOp(ast.Not(), value)
        ):
            return [value]
        case ast.Dict(keys, values):
            return [item for key, item in zip(keys, values) if key is None]
    return []


names_of = functools.lru_cache(maxsize=1024)(Names)


def _used_names(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id}
    if isinstance(node, FunctionNode):
        outside = (each for each in own_nodes([node]) if each is not node)
        return {*names_of(node).free, *(n.id for n in outside if isinstance(n, ast.Name))}
    used = {name for child in ast.iter_child_nodes(node) for name in _used_names(child)}
    if isinstance(node, Comprehension):
        targets = bound_names(*(clause.target for clause in node.generators))
        return used - set(targets) | _used_names(node.generators[0].iter)
    return used
