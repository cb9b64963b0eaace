"""Symbolic sizes: ints that remember how they were computed, and what was asked of them.

A call is recorded and planned by code that takes these for plain ints. Each comparison answers
for the call at hand and becomes a guard, and whatever needs the very value *pins* it with a guard.
So the plan holds for all sizes that pass the guards, and its words are polynomials in them.
`tensor.sizes` has the questions that need no guard.

This file is the algebra. `recording.symbol_choice` chooses which sizes are symbols, and
`recording.size_operators` says which operators may be given one. `formulas` compiles the atoms and
guards for the runtime.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from relight.native.shapes import polynomials
from relight.native.shapes.operations import COMPUTE, Operation, bits_of
from relight.native.shapes.polynomials import Terms
from relight.tensor.sizes import FreeSize, actual, hint, is_symbolic

if TYPE_CHECKING:
    from relight.native.shapes.symbols import Symbols

# Set while a finished plan goes back to NumPy: the value of each size in that call.
ACTUAL: ContextVar[Mapping[Any, int] | None] = ContextVar("actual", default=None)

_LARGEST_INT = (1 << 63) - 1
# The operands of a `min` or `max` are compared in pairs, to drop those that never win.
_MOST_COMPARED = 4
# A float times a size that memory can hold is exact up to this.
_LARGEST_WHOLE_FACTOR = 1 << 10


def apply(operation: Operation, *operands: Any) -> Any:
    """A formula, or a plain int if the operands are."""
    value = COMPUTE[operation](*map(actual, operands))
    scope = next((size.scope for size in operands if type(size) is Symbolic), None)
    return scope.formula(operation, operands, value) if scope else value


def terms_of(value: Any) -> Terms:
    return value.reduced if type(value) is Symbolic else polynomials.constant(int(value))


def typical(size: Any) -> int:
    """Its value if small sizes were larger. Unlike hints, these add up as the sizes do."""
    return size.typical if type(size) is Symbolic else size


def lower_bound(size: Any) -> int | None:
    """A value that it is never below, given the guards so far."""
    if type(size) is not Symbolic:
        return size  # type: ignore[no-any-return]
    return polynomials.lower_bound(size.reduced, size.scope.lowest)


def is_pinned(symbol: Symbolic) -> bool:
    (atom,) = polynomials.atoms_of(symbol.terms)
    return atom in symbol.scope.pins or polynomials.is_constant(symbol.reduced)


def is_never_below(size: Any, limit: int) -> bool:
    bound = lower_bound(size)
    return bound is not None and bound >= limit


def _on_ints(method: Callable[[Symbolic, Any], Any], plain: Callable[[Any, Any], Any]) -> Any:
    """Caches the results of `method`, and so its guards. A non-int operand pins the size."""

    def remembered(self: Symbolic, other: Any) -> Any:
        if type(other) not in (int, Symbolic, bool):
            return plain(int(self), other) if hasattr(other, "__float__") else NotImplemented
        key = method, other if type(other) is not Symbolic else other.reduced
        answer = self.answers.get(key)
        if answer is None:
            answer = self.answers[key] = method(self, other)
        return answer

    return remembered


def _sum(self: Symbolic, other: Any, sign: int = 1) -> Any:
    return self.scope.polynomial(polynomials.add(self.reduced, terms_of(other), sign))


def _product(self: Symbolic, other: Any) -> Any:
    return self.scope.polynomial(polynomials.multiply(self.reduced, terms_of(other)))


def _quotient(scope: Symbols, dividend: Any, divisor: Any) -> Any:
    if not divisor:
        raise ZeroDivisionError("integer division or modulo by zero")
    exact, rest = map(scope.polynomial, polynomials.divide(terms_of(dividend), terms_of(divisor)))
    divisor = scope.polynomial(terms_of(divisor))
    if type(divisor) is int:
        # So that `(n - 1) // 2 + 1` and `(n + 1) // 2` are one formula.
        whole = dict(terms_of(rest)).get((), 0) // divisor
        exact, rest = exact + whole, rest - whole * divisor
    if type(rest) is int and (type(divisor) is int or not rest):
        return exact
    value = actual(rest) // actual(divisor)
    return exact + scope.formula(Operation.QUOTIENT, (rest, divisor), value)


def _is_at_least(self: Symbolic, other: Any) -> bool:
    excess = self - other
    holds = actual(excess) >= 0
    if type(excess) is Symbolic and not is_never_below(excess if holds else -1 - excess, 0):
        self.scope.guard(excess, ">=" if holds else "<")
    return holds


def _is_equal(self: Symbolic, other: Any) -> bool:
    excess = self - other
    value = actual(excess)
    if type(excess) is Symbolic and not is_never_below(excess if value > 0 else -excess, 1):
        self.scope.guard(excess, "!=" if value else "==")
    return not value


def _swapped(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda first, second: function(second, first)


class Symbolic(FreeSize):
    """Passes for an int, even with `isinstance`. `value` is what it is in the recorded call.

    `terms` say how it is computed, and `reduced` what that comes to under the guards.
    """

    __slots__ = ("answers", "hash", "hint", "reduced", "scope", "terms", "typical", "value")

    def __init__(self, scope: Symbols, terms: Terms, value: int, typical: int) -> None:
        self.scope = scope
        self.terms = self.reduced = terms
        self.value, self.typical = value, typical
        # The typical values of two symbols need not fit together as the real ones do.
        self.hint = typical if typical > 1 or (typical < 0 and value <= 0) else max(value, 2)
        self.hash = object.__hash__(self)
        self.answers: dict[tuple[object, Any], Any] = {}

    def become(self, equal: Any) -> None:
        self.reduced, self.hash, self.typical = terms_of(equal), hash(equal), typical(equal)
        self.hint = hint(equal) or 1
        self.answers.clear()

    def actual(self) -> int:
        values = ACTUAL.get()
        return values[self] if values else self.value

    def extreme(self, is_most: bool, sizes: Sequence[int]) -> Any:
        if not all(isinstance(size, int) for size in sizes):
            # The index of a rolled loop has its own way to compare.
            return max(sizes) if is_most else min(sizes)
        scope, sign = self.scope, 1 if is_most else -1
        kept = [*dict.fromkeys(scope.polynomial(terms_of(size)) for size in sizes)]
        # The largest int is how a slice says that it has no end.
        kept = [n for n in kept if is_symbolic(n) or sign * n > -_LARGEST_INT] or kept
        for size in kept if len(kept) <= _MOST_COMPARED else ():
            rivals = (other for other in kept if other is not size)
            if any(is_never_below(sign * (other - size), 0) for other in rivals):
                kept = [other for other in kept if other is not size]
        if len(kept) == 1:
            return kept[0]
        return apply(Operation.MOST if is_most else Operation.LEAST, *sorted(kept, key=terms_of))

    def scaled(self, factor: float) -> int:
        if float(factor).is_integer() and abs(factor) <= _LARGEST_WHOLE_FACTOR:
            return self * int(factor)  # type: ignore[no-any-return]
        product = apply(Operation.FLOAT_MULTIPLY, apply(Operation.TO_FLOAT, self), bits_of(factor))
        return apply(Operation.TRUNCATE, product)  # type: ignore[no-any-return]

    def __hash__(self) -> int:
        return self.hash

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    __add__ = __radd__ = _on_ints(_sum, operator.add)
    __mul__ = __rmul__ = _on_ints(_product, operator.mul)
    __sub__ = _on_ints(lambda a, b: _sum(a, b, -1), operator.sub)
    __rsub__ = _on_ints(lambda a, b: -_sum(a, b, -1), _swapped(operator.sub))
    __floordiv__ = _on_ints(lambda a, b: _quotient(a.scope, a, b), operator.floordiv)
    __rfloordiv__ = _on_ints(lambda a, b: _quotient(a.scope, b, a), _swapped(operator.floordiv))
    __mod__ = _on_ints(lambda a, b: a - a // b * b, operator.mod)
    __rmod__ = _on_ints(lambda a, b: b - b // a * a, _swapped(operator.mod))
    __divmod__ = _on_ints(lambda a, b: (a // b, a % b), divmod)
    __rdivmod__ = _on_ints(lambda a, b: (b // a, b % a), _swapped(divmod))
    __eq__ = _on_ints(_is_equal, operator.eq)
    __ne__ = _on_ints(lambda a, b: not _is_equal(a, b), operator.ne)
    __ge__ = _on_ints(_is_at_least, operator.ge)
    __gt__ = _on_ints(lambda a, b: _is_at_least(a, b + 1), operator.gt)
    __le__ = _on_ints(lambda a, b: not _is_at_least(a, b + 1), operator.le)
    __lt__ = _on_ints(lambda a, b: not _is_at_least(a, b), operator.lt)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        self.scope.note_needed(self)
        _is_equal(self, self.value)
        return self.value

    def __repr__(self) -> str:
        return self.scope.spelling(self)

    def __format__(self, spec: str) -> str:
        return format(int(self), spec) if spec else repr(self)

    def __getattr__(self, name: str) -> Any:
        # NumPy probes for its protocols, and then falls back on `__index__`.
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(int(self), name)


def _pinning(name: str) -> Callable[..., Any]:
    def pinned(self: Symbolic, *others: Any) -> Any:
        plain = (int(other) if type(other) is Symbolic else other for other in others)
        # An int leaves a float operand to that float, which does not know a size.
        if others and isinstance(others[0], float):
            return getattr(float(int(self)), name)(*plain)
        return getattr(int(self), name)(*plain)

    return pinned


for _name in (
    *("float", "round", "trunc", "floor", "ceil", "invert"),
    *(
        r + op
        for r in ("", "r")
        for op in ("truediv", "pow", "and", "or", "xor", "lshift", "rshift")
    ),
):
    setattr(Symbolic, f"__{_name}__", _pinning(f"__{_name}__"))


class BySize:
    """A table for ints, in which a symbolic one is found under any key that it equals."""

    def __init__(self) -> None:
        self._plain: dict[int, Any] = {}
        # Not in a dict, since a comparison may change their hashes.
        self._symbolic: list[tuple[int, Any]] = []

    def make(self, key: Any, make: Callable[[Any], Any]) -> Any:
        """The value for `key`, which is made if there is none yet."""
        rivals = [*self._symbolic, *(self._plain.items() if is_symbolic(key) else ())]
        for rival, value in rivals:
            if rival == key:
                return value
        if is_symbolic(key):
            self._symbolic.append((key, make(key)))
            return self._symbolic[-1][1]
        if key not in self._plain:
            self._plain[key] = make(key)
        return self._plain[key]

    def values(self) -> list[Any]:
        return [*self._plain.values(), *(value for _, value in self._symbolic)]


def substituted(value: Any, replace: Callable[[Any], Any] = actual) -> Any:
    """`value` with each size in it replaced, through tuples and lists."""
    if type(value) is Symbolic:
        return replace(value)
    if not isinstance(value, (tuple, list)) or not any(True for _ in sizes_in(value)):
        return value
    items = [substituted(item, replace) for item in value]
    return tuple.__new__(type(value), items) if isinstance(value, tuple) else items


def sizes_in(value: Any) -> Iterator[Symbolic]:
    if type(value) is Symbolic:
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from sizes_in(item)
