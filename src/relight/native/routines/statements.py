"""Translates a routine's statements."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from relight.native.llvm.builder import I1, Function, Val
from relight.native.routines import arithmetic
from relight.native.routines.expressions import Expressions
from relight.native.routines.kinds import (
    BOOL,
    INT,
    NOTHING,
    Bindings,
    Kind,
    Record,
    RoutineError,
    kind_of,
)
from relight.native.routines.values import (
    Place,
    Typed,
    coerced,
    is_constant,
    parts_of,
    truth,
    typed,
)


def returned_kind(result: Kind, declines: bool) -> Kind:
    """A routine that may decline first says whether it has."""
    if not declines:
        return result
    return BOOL if result == NOTHING else Record((BOOL, result))


class Translation(Expressions):
    def __init__(
        self,
        function: Function,
        names: Mapping[str, Any],
        bindings: Bindings,
        result: Kind,
        declines: bool,
    ) -> None:
        super().__init__(function, names, bindings)
        self._result, self._declines = result, declines
        # Where `continue` and `break` go, and where a routine that declines sends its caller.
        self._loops: list[Sequence[str]] = []
        self._handlers = function.labels(1) if declines else []

    def translate(self, body: Sequence[ast.stmt]) -> None:
        function = self.function
        self._block(body)
        if self._result == NOTHING:
            self._return(None)
        if self._declines:
            function.line(f"unreachable\n{self._handlers[0]}:")
            declined = (
                "true"
                if self._result == NOTHING
                else f"{{i1 true, {self._result.widened.stored} undef}}"
            )
            function.return_(Val(function, function.result, declined))

    def decline_if(self, condition: Val) -> None:
        if not self._handlers:
            raise RoutineError("it may decline, but does not say so")
        self.function.jump_if(condition, self._handlers[-1])

    def declare(self, name: str, kind: Kind) -> Place:
        if name not in self.variables:
            self.variables[name] = Place(self.function.slot(kind.size), kind)
        return self.variables[name]

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            try:
                self._statement(statement)
            except Exception as error:
                error.add_note(f"in {self.function.name}: {ast.unparse(statement).splitlines()[0]}")
                raise

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                found = self.value(value)
                for target in targets:
                    self._assign(target, found)
            case ast.AnnAssign(ast.Name(name), annotation, value):
                place = self.declare(name, kind_of(self.value(annotation), self.bindings))
                if value:
                    place.store(self.value(value))
            case ast.AugAssign(target, operation, value):
                place = self.place_or_value(target)
                place.store(
                    arithmetic.binary(self.function, operation, place.load(), self.value(value))
                )
            case ast.If(test, then, otherwise):
                self._if(self.value(test), then, otherwise)
            case ast.While(test, body, []):
                self._while(test, body)
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), bounds), body, []):
                self._for(name, [self.value(bound) for bound in bounds], body)
            case ast.Match(subject, cases):
                self._match(coerced(self.function, self.value(subject), INT), cases)
            case ast.Continue() | ast.Break():
                self.function.jump(self._loops[-1][isinstance(statement, ast.Break)])
            case ast.Return(value):
                self._return(value and self.value(value))
            case ast.Raise(ast.Name("Decline")):
                self.decline_if(self.function.constant(I1, True))
            case ast.Try(body, [ast.ExceptHandler(ast.Name("Decline"), None, handler)], [], []):
                self._try(body, handler)
            case ast.Pass():
                pass
            case _:
                raise RoutineError("this statement is outside the language")

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            for item, part in zip(target.elts, parts_of(value), strict=True):
                self._assign(item, part)
        elif not isinstance(target, ast.Name) or target.id in self.variables:
            self.place_or_value(target).store(value)
        elif target.id != "_":
            value = typed(self.function, value)
            self.declare(target.id, value.kind).store(value)

    def _return(self, value: Any) -> None:
        kind = returned_kind(self._result, self._declines)
        if self._declines:
            value = False if self._result == NOTHING else (False, value)
        self.function.return_(
            None if kind == NOTHING else kind.narrow(coerced(self.function, value, kind))
        )

    def _if(self, test: Any, then: Sequence[ast.stmt], otherwise: Sequence[ast.stmt]) -> None:
        if is_constant(test):
            self._block(then if test else otherwise)
            return
        for block, arm in zip(
            (then, otherwise), self.function.branches(truth(self.function, test))
        ):
            with arm:
                self._block(block)

    @contextmanager
    def _loop(self) -> Iterator[Sequence[str]]:
        """Gives the labels of the test, the body, the end of a trip and the exit."""
        test, _, ending, after = labels = self.function.labels(4)
        self._loops.append((ending, after))
        self.function.place(test)
        yield labels
        self.function.jump(test)
        self.function.place(after)
        self._loops.pop()

    def _while(self, test: ast.expr, statements: Sequence[ast.stmt]) -> None:
        with self._loop() as (_, body, ending, after):
            self.function.branch(truth(self.function, self.value(test)), body, after)
            self.function.place(body)
            self._block(statements)
            self.function.place(ending)

    def _for(self, name: str, bounds: Sequence[Any], statements: Sequence[ast.stmt]) -> None:
        """A step that is no constant must be positive."""
        function = self.function
        given = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)
        start, end, step = (coerced(function, each, INT) for each in given[:3])
        is_backward = is_constant(given[2]) and given[2] < 0
        counter = function.variable(start)
        with self._loop() as (_, body, ending, after):
            index = counter.get()
            function.branch(index > end if is_backward else index < end, body, after)
            function.place(body)
            self.declare(name, INT).store(Typed(index, INT))
            self._block(statements)
            function.place(ending)
            counter.set(index.binary("add nsw", step))

    def _match(self, subject: Val, cases: Sequence[ast.match_case]) -> None:
        function = self.function
        *labels, after = function.labels(len(cases) + 1)
        targets, default = [], after
        for case, label in zip(cases, labels):
            for pattern in getattr(case.pattern, "patterns", [case.pattern]):
                if isinstance(pattern, ast.MatchValue) and not case.guard:
                    targets.append(f"i64 {int(self.value(pattern.value))}, label %{label}")
                elif ast.unparse(pattern) == "_" and not case.guard:
                    default = label
                else:
                    raise RoutineError("a case must be a constant or `_`")
        function.end_block(f"switch {subject}, label %{default} [{' '.join(targets)}]")
        for case, label in zip(cases, labels):
            function.place(label)
            self._block(case.body)
            function.jump(after)
        function.place(after)

    def _try(self, body: Sequence[ast.stmt], handler: Sequence[ast.stmt]) -> None:
        declined, after = self.function.labels(2)
        self._handlers.append(declined)
        self._block(body)
        self._handlers.pop()
        self.function.jump(after)
        self.function.place(declined)
        self._block(handler)
        self.function.place(after)
