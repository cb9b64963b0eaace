"""Translates a routine's expressions. One with only constants in it is worked out by Python."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Mapping, Sequence
from typing import Any

from relight.native.llvm.builder import I8, Function, Val
from relight.native.routines import arithmetic
from relight.native.routines.kinds import (
    BOOL,
    FLOAT,
    INT,
    NOTHING,
    Bindings,
    FunctionPointer,
    PointerTo,
    Real,
    Record,
    RoutineError,
    StructPointer,
    kind_of,
    layout_of,
)
from relight.native.routines.values import (
    Callee,
    Place,
    Typed,
    coerced,
    common_kind,
    converted,
    is_constant,
    parts_of,
    truth,
    typed,
)

# `address_of(place)` is the one call that takes a place, and not the value in it.
ADDRESS_OF = Callee()


def call_function(
    function: Function, callee: str | Val, kind: FunctionPointer, args: Sequence[Any]
) -> Any:
    formals = zip(args, kind.parameters, strict=True)
    given = [wanted.narrow(coerced(function, arg, wanted)) for arg, wanted in formals]
    result = function.call(kind.result.stored, callee, *given)
    return None if kind.result == NOTHING else Typed(kind.result.widen(result), kind.result.widened)


class Expressions:
    """`names` has the constants, and `variables` each local variable that has been assigned."""

    def __init__(self, function: Function, names: Mapping[str, Any], bindings: Bindings) -> None:
        self.function = function
        self.bindings = bindings
        self.names = dict(names)
        self.variables: dict[str, Place] = {}

    def decline_if(self, condition: Val) -> None:
        raise NotImplementedError

    def value(self, node: ast.expr) -> Any:
        found = self.place_or_value(node)
        return found.load() if isinstance(found, Place) else found

    def place_or_value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self.variables:
                return self.variables[name]
            case ast.Name(name):
                return self.names[name] if name in self.names else getattr(builtins, name)
            case ast.Tuple(items):
                return tuple([self.value(item) for item in items])
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.Subscript(owner, index):
                return self._item(self.value(owner), self.value(index))
            case ast.BinOp(left, operation, right):
                return arithmetic.binary(
                    self.function, operation, self.value(left), self.value(right)
                )
            case ast.UnaryOp(operation, operand):
                return self._unary(operation, self.value(operand))
            case ast.BoolOp(operation, operands):
                return self._logical(isinstance(operation, ast.And), operands)
            case ast.Compare(left, operations, others):
                return self._comparisons(operations, [*map(self.value, (left, *others))])
            case ast.IfExp(test, then, otherwise):
                return self._choice(self.value(test), then, otherwise)
            case ast.Call(callee, args, []):
                return self._call(self.value(callee), args)
        raise RoutineError(f"`{ast.unparse(node)}` is outside the language")

    def _attribute(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, Typed):
            return getattr(owner, name)
        if isinstance(owner.kind, Record):
            return parts_of(owner)[owner.kind.names.index(name)]
        if not isinstance(owner.kind, StructPointer):
            raise RoutineError(f"{owner.kind} has no fields")
        offset, kind, is_inline = layout_of(owner.kind.struct).fields[name]
        address = owner.val.at(I8, offset)
        return Typed(address, PointerTo(kind)) if is_inline else Place(address, kind)

    def _item(self, owner: Any, index: Any) -> Any:
        if is_constant(index) and isinstance(getattr(owner, "kind", None), Record):
            return parts_of(owner)[index]
        if is_constant(index) and not isinstance(owner, Typed):
            return owner[index]
        pointer = typed(self.function, owner)
        address = arithmetic.element_address(pointer, index)
        assert isinstance(pointer.kind, PointerTo)
        return Place(address, pointer.kind.element)

    def _unary(self, operation: ast.unaryop, operand: Any) -> Any:
        is_known = is_constant(operand)
        if isinstance(operation, ast.Not):
            return not operand if is_known else Typed(~truth(self.function, operand), BOOL)
        if isinstance(operation, ast.USub):
            return -operand if is_known else Typed(-operand.val, operand.kind)
        return arithmetic.binary(self.function, ast.BitXor(), operand, -1)

    def _logical(self, is_and: bool, operands: Sequence[ast.expr]) -> Any:
        """Gives a bool, where Python would give one of the operands."""
        first, rest = self.value(operands[0]), operands[1:]
        if is_constant(first):
            return self._logical(is_and, rest) if rest and bool(first) == is_and else bool(first)
        result = self.function.variable(truth(self.function, first))
        if rest:
            with self.function.when(result.get() if is_and else ~result.get()):
                result.set(truth(self.function, self._logical(is_and, rest)))
        return Typed(result.get(), BOOL)

    def _comparisons(self, operations: Sequence[ast.cmpop], operands: Sequence[Any]) -> Any:
        result: Any = True
        for operation, left, right in zip(operations, operands, operands[1:]):
            holds = arithmetic.compare(self.function, operation, left, right)
            result = (
                holds
                if result is True
                else arithmetic.binary(self.function, ast.BitAnd(), result, holds)
            )
        return result

    def _choice(self, test: Any, then: ast.expr, otherwise: ast.expr) -> Any:
        if is_constant(test):
            return self.value(then if test else otherwise)
        # Each arm is converted in a block of its own, once both are known.
        function, arms, endings = self.function, self.function.labels(2), self.function.labels(2)
        function.branch(truth(function, test), *arms)
        values = []
        for node, arm, ending in zip((then, otherwise), arms, endings):
            function.place(arm)
            value = self.value(node)
            values.append(typed(function, value) if isinstance(value, tuple) else value)
            function.jump(ending)
        kind, (after,) = common_kind(function, *values), function.labels(1)
        result = Place(function.slot(kind.size), kind)
        for value, ending in zip(values, endings):
            function.place(ending)
            result.store(value)
            function.jump(after)
        function.place(after)
        return result.load()

    def _call(self, callee: Any, nodes: Sequence[ast.expr]) -> Any:
        if callee is ADDRESS_OF:
            place = self.place_or_value(nodes[0])
            return Typed(place.address, PointerTo(place.kind))
        args = [self.value(node) for node in nodes]
        if isinstance(callee, Callee):
            return callee.call(self, args)
        if isinstance(callee, Typed) and isinstance(callee.kind, FunctionPointer):
            return call_function(self.function, callee.val, callee.kind, args)
        if isinstance(callee, type) and issubclass(callee, tuple):
            kind = kind_of(callee)
            return Typed(coerced(self.function, tuple(args), kind), kind)
        return callee(*args) if is_constant(tuple(args)) else self._built_in(callee, *args)

    def _built_in(self, callee: Any, first: Any, *others: Any) -> Any:
        if callee in (min, max):
            return arithmetic.extreme(
                self.function, ast.Lt() if callee is min else ast.Gt(), first, *others
            )
        if callee is abs and isinstance(first.kind, Real):
            return Typed(first.val.intrinsic("fabs"), first.kind)
        if callee is abs:
            return Typed((first.val < 0).select(-first.val, first.val), INT)
        if callee not in (bool, int, float):
            raise RoutineError(f"{callee} is no routine")
        kind = {bool: BOOL, int: INT, float: FLOAT}[callee]
        return Typed(converted(first, kind), kind)
