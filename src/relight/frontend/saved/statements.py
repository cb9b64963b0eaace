"""Compiles the statements of saved code, and builds SSA form where control flow joins."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from relight.errors import LimitError, UnsupportedError
from relight.frontend.builder import Arguments, Builder
from relight.frontend.saved import autocast, static
from relight.frontend.saved.expressions import Expressions
from relight.frontend.saved.scope import Scope
from relight.frontend.saved.sugared import GraphValue, Sugared
from relight.ir import kinds
from relight.ir.function import method_of
from relight.ir.graph import UNBOUNDED, Block, Node, Value
from relight.tensor.budget import spend
from relight.types import structural as types
from relight.types.nominal import ClassType
from relight.types.schema import Schema
from relight.types.subtyping import is_subtype, join

# Nested functions that each call the last one twice would take for ever to inline.
MOST_INLINED_CALLS = 1000
# Loops and `with` blocks inside each other. Python compiles no more.
MOST_NESTED_LOOPS = 20
# A variable takes an output of each branch around its assignment.
_OUTPUT_BYTES = 500

# Compiles as it is iterated, and yields each block within, which has to be compiled next.
_Steps = Iterator["_Steps"]


def _complete(steps: _Steps) -> None:
    """Without recursion, since a long `elif` chain is saved as branches inside each other."""
    pending = [steps]
    while pending:
        if inner := next(pending[-1], None):
            pending.append(inner)
        else:
            pending.pop()


class Statements(Expressions):
    def __init__(self, builder: Builder, inlined: Iterator[int] | None = None) -> None:
        super().__init__(builder)
        self._inlined = inlined or itertools.count(1)
        self._loop_depth = 0

    def function_body(self, schema: Schema, body: Sequence[ast.stmt]) -> None:
        builder = self.builder
        for argument in schema.arguments:
            parameter = builder.block.add_parameter(argument.type, argument.name)
            self.scope.assigned[argument.name] = GraphValue(parameter)
        *leading, last = body
        self._statements(leading if isinstance(last, ast.Return) else body)
        result = None
        if not self.scope.has_exited:
            with self._deferring_unsupported():
                builder.span = self.context.span(last)
                returned = last.value if isinstance(last, ast.Return) else None
                value = self.value(returned, schema.result) if returned else builder.constant(None)
                result = builder.convert(value, schema.result, "the result")
        builder.block.add_return(result or builder.uninitialized(schema.result))

    def inline_body(self, body: Sequence[ast.stmt]) -> Value:
        """What relight lacks is not deferred here, since it leaves the result's type unknown."""
        builder = self.builder
        for statement in body:
            builder.span = self.context.span(statement)
            if isinstance(statement, ast.Return):
                return self.value(statement.value) if statement.value else builder.constant(None)
            self._statement(statement)
            if self.scope.has_exited:
                raise builder.unsupported("something on every path through this statement")
        return builder.constant(None)

    @contextmanager
    def _deferring_unsupported(self) -> Iterator[None]:
        """What relight lacks fails only if it is reached: archives are full of untaken branches."""
        try:
            yield
        except UnsupportedError as error:
            self.builder.defer(error)
            self.scope.has_exited = True

    def _statements(self, body: Sequence[ast.stmt]) -> None:
        _complete(self._steps(body))

    def _body(self, body: Sequence[ast.stmt]) -> None:
        """Of a loop or a `with`."""
        if self._loop_depth == MOST_NESTED_LOOPS:
            raise LimitError(f"the nesting of its loops is past the limit of {MOST_NESTED_LOOPS}")
        self._loop_depth += 1
        self._statements(body)
        self._loop_depth -= 1

    def _steps(self, body: Sequence[ast.stmt]) -> _Steps:
        for statement in body:
            if self.scope.has_exited:
                return
            self.builder.span = self.context.span(statement)
            with self._deferring_unsupported():
                if isinstance(statement, ast.If):
                    yield from self._if(statement)
                else:
                    self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        builder = self.builder
        match node:
            case ast.Assign(targets=[target], value=value):
                self._assign(target, self.sugared(value))
            case ast.AnnAssign(target=target, annotation=declared, value=ast.expr() as value):
                type_ = static.annotation(self.context, declared)
                converted = builder.convert(self.value(value, type_), type_, "the value")
                self._assign(target, GraphValue(builder.cast(converted, type_)))
            case ast.Expr(value=value):
                self.sugared(value)
            case ast.Pass():
                pass
            case ast.If():
                _complete(self._if(node))
            case ast.For(target=target, iter=items, orelse=[]):
                count, item_at = self.sugared(items).iterate(builder)
                self._loop(node, count, None, lambda index: self._assign(target, item_at(index)))
            case ast.While(test=test, orelse=[]):
                self._loop(node, builder.constant(UNBOUNDED), test, lambda index: None)
            case ast.With(items=[item]):
                self._with(item, node.body)
            case ast.FunctionDef(name=name):
                self.scope.assigned[name] = Closure(node, self.scope.snapshot(), self._inlined)
            case _:
                raise builder.unsupported(f"this `{type(node).__name__}` statement")

    def _assign(self, target: ast.expr, source: Sugared) -> None:
        match target:
            case ast.Name(id=name):
                # A function or a class stays what it is; anything else is computed here, once.
                if source.is_value:
                    value = source.as_value(self.builder)
                    self.context.check_size(value.type, self.builder.span)
                    value.name = value.name or name
                    source = GraphValue(value)
                self.scope.assigned[name] = source
            case ast.Tuple(elts=targets):
                for inner, part in zip(targets, source.unpack(self.builder, len(targets))):
                    self._assign(inner, part)
            case ast.Attribute(value=owner, attr=name):
                self.sugared(owner).set_attribute(self.builder, name, source.as_value(self.builder))
            case ast.Subscript(value=owner, slice=key):
                operands = [self.value(owner), self.value(key), source.as_value(self.builder)]
                self.builder.call_operator("aten::_set_item", Arguments(operands))
            case _:
                raise self.builder.unsupported(f"assigning to `{ast.unparse(target)}`")

    @contextmanager
    def _nested(self, block: Block) -> Iterator[Scope]:
        outer, span = self.scope, self.builder.span
        self.scope = Scope(outer)
        try:
            with self.builder.inside(block):
                yield self.scope
        finally:
            self.scope, self.builder.span = outer, span

    def _condition(self, test: ast.expr) -> Value:
        value = self.value(test)
        return value if value.type is types.BOOL else self.builder.call("aten::Bool", value)

    def _if(self, node: ast.If) -> _Steps:
        branch = self.builder.emit(kinds.IF, [self._condition(node.test)], ())
        scopes = []
        for body in (node.body, node.orelse):
            with self._nested(branch.add_block()) as scope:
                yield self._steps(body)
            scopes.append(scope)
        self._merge(branch, scopes)

    def _merge(self, node: Node, scopes: Sequence[Scope]) -> None:
        """Makes outputs of the variables that the node's blocks assign."""
        live = [scope for scope in scopes if not scope.has_exited]
        self.scope.has_exited = not live
        for name in dict.fromkeys(name for scope in live for name in scope.assigned):
            spend(_OUTPUT_BYTES)
            found = [scope.find(name) for scope in live]
            values = [each.value for each in found if isinstance(each, GraphValue)]
            if len(values) < len(found):
                if self.scope.find(name):
                    raise self.builder.error(f"`{name}` is not a plain value on every path")
                continue
            type_ = join(values[0].type, values[-1].type)
            self.context.check_size(type_, self.builder.span)
            for block, scope in zip(node.blocks, scopes):
                with self.builder.inside(block):
                    exited = scope.has_exited
                    block.add_return(self.builder.uninitialized(type_) if exited else values.pop(0))
            self.scope.assigned[name] = GraphValue(node.add_output(type_, name))

    def _loop(
        self,
        node: ast.For | ast.While,
        most_trips: Value,
        test: ast.expr | None,
        bind_index: Callable[[Value], None],
    ) -> None:
        builder = self.builder
        starts = self._condition(test) if test else builder.constant(True)
        before = {name: self.scope.find(name) for name in _assigned_names(node)}
        carried = {
            name: each.value for name, each in before.items() if isinstance(each, GraphValue)
        }
        loop = builder.emit(kinds.LOOP, [most_trips, starts, *carried.values()], ())
        body = loop.add_block()
        with self._nested(body) as scope:
            index = body.add_parameter(types.INT)
            for name, value in carried.items():
                scope.assigned[name] = GraphValue(body.add_parameter(value.type, name))
            bind_index(index)
            self._body(node.body)
            goes_on = self._condition(test) if test else starts
            body.add_return(goes_on)
            for name, first in carried.items():
                last = scope.assigned[name].as_value(builder)
                if not is_subtype(last.type, first.type):
                    raise builder.error(
                        f"`{name}` is `{first.type}` before the loop but `{last.type}` in it"
                    )
                body.add_return(last)
        for name, value in carried.items():
            self.scope.assigned[name] = GraphValue(loop.add_output(value.type, name))

    def _with(self, item: ast.withitem, body: Sequence[ast.stmt]) -> None:
        manager = self.value(item.context_expr)
        owner = manager.type
        if (
            not isinstance(owner, ClassType)
            or not {"__enter__", "__exit__"} <= owner.methods.keys()
        ):
            raise self.builder.error(f"`{owner}` is not a context manager")
        node = self.builder.emit(kinds.WITH, [manager], ())
        with self._nested(node.add_block()) as scope:
            entered = node.blocks[0].add_parameter(method_of(owner, "__enter__").schema.result)
            autocast.mark_block(self.builder, manager)
            if item.optional_vars:
                self._assign(item.optional_vars, GraphValue(entered))
            self._body(body)
        self._merge(node, [scope])


class Closure(Sugared):
    """A nested function, with the variables that it saw where it was defined. Calls inline it."""

    def __init__(self, node: ast.FunctionDef, scope: Scope, inlined: Iterator[int]) -> None:
        self.description = f"the nested function `{node.name}`"
        self._node = node
        self._scope = scope
        self._inlined = inlined

    def call(self, builder: Builder, arguments: Arguments) -> Sugared:
        node = self._node
        if ast.unparse(node.args) or node.decorator_list:
            raise builder.unsupported("a nested function with parameters or decorators")
        if arguments.positional or arguments.keywords:
            raise builder.error(f"{self.description} takes no arguments")
        if next(self._inlined) > MOST_INLINED_CALLS:
            raise builder.error(f"nested functions are called over {MOST_INLINED_CALLS:,} times")
        compiler = Statements(Builder(builder.context, builder.block, builder.span), self._inlined)
        compiler.scope = Scope(self._scope)
        return GraphValue(compiler.inline_body(node.body))


def _assigned_names(node: ast.stmt) -> list[str]:
    stores = (n for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    return list(dict.fromkeys(store.id for store in stores))
