"""Finds the operators and custom classes that code uses, and which of them relight lacks."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from relight.errors import CompileError, ExecutionError
from relight.frontend.saved import static
from relight.frontend.saved.functions import SavedFunction
from relight.frontend.saved.sugared import FunctionValue, Operator, Sugared, TypeValue
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function, method_of, static_callee
from relight.ir.graph import Node
from relight.ops.registry.custom import how_to_register_operator
from relight.tensor.budget import spend
from relight.types.nominal import ClassType
from relight.types.structural import Type, without_none
from relight.types.subtyping import is_subtype
from relight.values.capsules import CLASS_PREFIX


@contextmanager
def listing_needs(function: Function) -> Iterator[None]:
    """Adds to a refusal whatever else is missing, which saves a round of calls for each."""
    try:
        yield
    except ExecutionError as error:
        if error._is_refusal:
            others = [need for need in needs_of(function) if need not in error.args[0]]
            if others:
                heading = (
                    f"`{function.display_name}` and its callees also need these, "
                    "some perhaps in branches that this call would not take:"
                )
                error.args = ("\n  ".join([f"{error.args[0]}\n\n{heading}", *others]),)
        raise


def needs_of(root: Function) -> list[str]:
    """Each thing that is missing, with the way to supply it if there is one."""
    return list(Uses([root]).lacks)


class Uses:
    """Of some functions and their callees. A call through an interface may reach any of `classes`.

    `operators` and `classes` map each name to what `lacks` says of it, if it is missing.
    """

    def __init__(self, roots: Iterable[Function], classes: Iterable[ClassType] = ()) -> None:
        self.operators: dict[str, str] = {}
        self.classes: dict[str, str] = {}
        self.lacks: dict[str, None] = {}
        self.errors: list[CompileError] = []
        self._candidates = list(classes)
        self._functions = list(roots)
        self._seen = set(self._functions)
        for function in self._functions:
            spend(0)
            self._read_graph(function)
            if isinstance(function, SavedFunction):
                _SourceWalk(function, self).block(function.definition.body)

    def note_call(self, function: Function) -> None:
        if function not in self._seen:
            self._seen.add(function)
            self._functions.append(function)

    def note_operator(self, name: str, lack: str) -> None:
        self.operators[name] = lack
        if lack:
            self.lacks[lack] = None

    def note_class(self, class_: ClassType) -> None:
        if class_.name.startswith(CLASS_PREFIX):
            self.classes[class_.name.removeprefix(CLASS_PREFIX).replace(".", "::")] = class_.lack
        if class_.lack:
            self.lacks[class_.lack] = None

    def _read_graph(self, function: Function) -> None:
        """Finds missing overloads too, but only the first missing thing of each block."""
        try:
            graph = function.graph
        except CompileError as error:
            self.errors.append(error)
            return
        for node in graph.every_node():
            if node.kind == kinds.UNSUPPORTED:
                message = node.attributes.get("message", Kind.STRING)
                self.lacks[message.partition("; it knows")[0]] = None
            elif node.kind in kinds.CALLS:
                for callee in self._callees(node):
                    self.note_call(callee)

    def _callees(self, node: Node) -> list[Function]:
        if callee := static_callee(node):
            return [callee]
        fitting = (each for each in self._candidates if is_subtype(each, node.inputs[0].type))
        return [method_of(each, node.name) for each in fitting]


class _SourceWalk:
    """Reads on where compiling stops, and follows no types but those of objects."""

    def __init__(self, function: SavedFunction, uses: Uses) -> None:
        self._context = function.context
        self._variables: dict[str, Type | None] = {}
        self._uses = uses
        with suppress(CompileError):
            self._variables = {each.name: each.type for each in function.schema.arguments}

    def block(self, body: list[ast.stmt]) -> None:
        # Branches may be nested more deeply than Python recurses.
        pending: list[ast.AST] = [*reversed(body)]
        while pending:
            if isinstance(node := pending.pop(), (ast.If, ast.For, ast.While, ast.With)):
                pending += reversed([*ast.iter_child_nodes(node)])
            else:
                self._visit(node)

    def _visit(self, node: ast.AST) -> ClassType | None:
        """Gives the class of an expression's value, where that is plain to see."""
        spend(0)
        type_ = self._type(node)
        class_ = type_ and without_none(type_)
        if not isinstance(class_, ClassType):
            return None
        self._uses.note_class(class_)
        return class_

    def _type(self, node: ast.AST) -> Type | None:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                ast.Name(name), _, ast.expr() as value
            ):
                self._variables[name] = self._visit(value)
                return None
            case ast.Name(name):
                return self._variables.get(name)
            case ast.Call(ast.Name("unchecked_cast" | "annotate"), [_, value]):
                return self._visit(value)
            case ast.Attribute(owner, name) | ast.Call(
                ast.Name("getattr"), [owner, ast.Constant(str() as name)]
            ):
                found = self._global(node)
                return self._use(found) if found else self._member(self._visit(owner), name)
            case ast.Call(ast.Attribute(owner, "__new__")):
                return self._visit(owner)
            case ast.Call(callee, args, keywords):
                for argument in (*args, *keywords):
                    self._visit(argument)
                return self._visit(callee)
        for child in ast.iter_child_nodes(node):
            self._visit(child)
        return None

    def _global(self, node: ast.expr) -> Sugared | None:
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        if isinstance(root, ast.Name) and root.id not in self._variables:
            with suppress(CompileError):
                return static.resolve(self._context, node)
        return None

    def _use(self, found: Sugared) -> Type | None:
        if isinstance(found, Operator):
            advice = how_to_register_operator(found.name)
            lack = "; ".join(filter(None, (found.description, advice)))
            is_known = self._context.find_overloads(found.name)
            self._uses.note_operator(found.name, "" if is_known else lack)
        elif isinstance(found, FunctionValue):
            return self._called(found.function)
        elif isinstance(found, TypeValue) and isinstance(found.type, ClassType):
            self._member(found.type, "__init__")
            return found.type
        return None

    def _member(self, owner: ClassType | None, name: str) -> Type | None:
        if owner is None:
            return None
        if isinstance(method := owner.methods.get(name), Function):
            return self._called(method)
        return owner.attribute_type(name) if name in owner.slots else None

    def _called(self, function: Function) -> Type | None:
        self._uses.note_call(function)
        with suppress(CompileError):
            return function.schema.result
        return None
