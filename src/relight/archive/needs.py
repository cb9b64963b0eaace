"""Finds all that a method needs and relight lacks, so that one error can list it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from relight.errors import CompileError, ExecutionError
from relight.frontend import static
from relight.frontend.definitions import SavedFunction
from relight.frontend.sugared import FunctionValue, Operator, Sugared, TypeValue
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function, static_callee
from relight.ops.custom import how_to_register_operator
from relight.types.nominal import ClassType
from relight.types.structural import Type, without_none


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
    needs: dict[str, None] = {}
    functions = [root]
    for function in functions:
        found = [*_in_graph(function)]
        if isinstance(function, SavedFunction):
            found += _SourceWalk(function).block(function.definition.body)
        for each in found:
            if isinstance(each, str):
                needs[each] = None
            elif each not in functions:
                functions.append(each)
    return list(needs)


def _in_graph(function: Function) -> Iterator[str | Function]:
    """Finds missing overloads too, but only the first missing thing of each block."""
    with suppress(CompileError):
        for node in function.graph.walk():
            if node.kind == kinds.UNSUPPORTED:
                yield node.attributes.get("message", Kind.STRING).partition("; it knows")[0]
            elif node.kind in (kinds.CALL_FUNCTION, kinds.CALL_METHOD):
                yield from filter(None, [static_callee(node)])


class _SourceWalk:
    """Reads on where compiling stops, and follows no types but those of objects."""

    def __init__(self, function: SavedFunction) -> None:
        self._context = function.context
        self._variables: dict[str, Type | None] = {}
        self._found: list[str | Function] = []
        with suppress(CompileError):
            self._variables = {each.name: each.type for each in function.schema.arguments}

    def block(self, body: list[ast.stmt]) -> list[str | Function]:
        for statement in body:
            self._visit(statement)
        return self._found

    def _visit(self, node: ast.AST) -> ClassType | None:
        """Gives the class of an expression's value, where that is plain to see."""
        type_ = self._type(node)
        class_ = type_ and without_none(type_)
        if not isinstance(class_, ClassType):
            return None
        if class_.lack:
            self._found.append(class_.lack)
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
        if isinstance(found, Operator) and not self._context.find_overloads(found.name):
            advice = how_to_register_operator(found.name)
            self._found.append("; ".join(filter(None, (found.description, advice))))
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
        self._found.append(function)
        with suppress(CompileError):
            return function.schema.result
        return None
