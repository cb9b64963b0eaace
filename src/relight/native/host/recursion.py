"""Recursive functions, which cannot be inlined, and so become native functions of their own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from relight.ir.function import Function as GraphFunction
from relight.native.host.lists import Lists
from relight.native.host.values import NotScalarError, flatten, unflatten, word_types
from relight.native.llvm.builder import I1, I64, PTR, Function, Ty, Val, Variable
from relight.types.structural import ListType, TupleType

# Well short of Python's own limit, so that the Python engine says what is too deep.
_MOST_DEPTH = 500

# Emits a function's body for these arguments at this depth, and gives its result.
Body = Callable[[Lists, GraphFunction, Sequence[Any], Val], Any]


def _parameters(callee: GraphFunction) -> TupleType:
    return TupleType(*(value.type for value in callee.graph.parameters))


class Recursion:
    """Each function is `(heap, fuel, depth, *words) -> (whether it succeeded, *words)`."""

    def __init__(self) -> None:
        self.functions: dict[GraphFunction, Function] = {}

    def call(
        self, lists: Lists, callee: GraphFunction, args: Sequence[Any], depth: Val, body: Body
    ) -> Any:
        if callee not in self.functions:
            self._define(lists, callee, body)
        function, target = lists.function, self.functions[callee]
        parameters, result = _parameters(callee), callee.schema.result
        words = flatten(function, lists.conformed(tuple(args), parameters), parameters)
        # The callee may not be complete yet, so nothing tells which lists it leaves as they are.
        lists.resized += [part.element for part in parameters.walk() if isinstance(part, ListType)]
        leading = lists.heap, lists.fuel.address, depth + 1
        packed = function.call(target.result, target.name, *leading, *words)
        succeeded, *results = (
            function.emit(word, f"extractvalue {packed}, {position}")
            for position, word in enumerate([I1, *word_types(result)])
        )
        lists.give_up_if(~succeeded)
        return unflatten(iter(results), result)

    def _define(self, caller: Lists, callee: GraphFunction, body: Body) -> None:
        parameters, result = _parameters(callee), callee.schema.result
        packed_type = Ty(f"{{{', '.join(map(str, [I1, *word_types(result)]))}}}")
        function = self.functions[callee] = Function(
            f"recursive{len(self.functions)}", packed_type, [PTR, PTR, I64, *word_types(parameters)]
        )
        heap, fuel, depth, *words = function.parameters
        (failed,) = function.labels(1)
        lists = caller.within(function, heap, lambda condition: function.jump_if(condition, failed))
        lists.fuel, lists.changed = Variable(fuel, I64), caller.changed
        lists.give_up_if(depth > _MOST_DEPTH)
        lists.check_signals()
        value = body(lists, callee, unflatten(iter(words), parameters), depth)
        results = flatten(function, lists.conformed(value, result), result)
        if lists.made:
            # The collector could not see the lists that the callers hold.
            raise NotScalarError("a recursive function makes lists")
        packed = Val(function, packed_type, "zeroinitializer")
        for position, word in enumerate([function.constant(I1, True), *results]):
            packed = function.emit(packed_type, f"insertvalue {packed}, {word}, {position}")
        function.return_(packed)
        function.place(failed)
        function.return_(Val(function, packed_type, "zeroinitializer"))
