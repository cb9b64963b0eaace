"""What is learned about types while compiling, and the joins that learn it.

A fact starts as `Never` and only widens. Code that was compiled on a narrower fact is compiled
again, so the finished program has been checked against the final types throughout.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable

from relight.errors import CompileError
from relight.frontend.python.inference.bounds import (
    CALLABLE,
    MUTABLE,
    TUPLES,
    ClassBound,
    IterableBound,
    admits,
    are_related,
)
from relight.types.python import (
    ExceptionType,
    FrozenSetType,
    IteratorType,
    RRefType,
    VarTupleType,
    ViewType,
)
from relight.types.structural import (
    ANY,
    BOOL,
    NEVER,
    FutureType,
    TupleType,
    Type,
    UnionType,
    alternatives,
    union,
)
from relight.types.subtyping import is_subtype

_MOST_DEPTH, _MOST_PARTS = 16, 2000
_COVARIANT = (*TUPLES, FrozenSetType, FutureType, IteratorType, RRefType, ViewType)


class Restart(Exception):
    """A fact has widened, and `readers` were compiled on what it was."""

    def __init__(self, readers: set[Hashable]) -> None:
        self.readers = readers


class Facts:
    def __init__(self) -> None:
        # The unit being compiled, which restarts if a fact that it has read widens.
        self.reader: Hashable = None
        # The annotations of containers and of attributes.
        self.bounds: dict[Hashable, Type] = {}
        self._types: dict[Hashable, Type] = {}
        self._readers: dict[Hashable, set[Hashable]] = {}
        self._stale: set[Hashable] = set()

    def copy(self) -> Facts:
        result = Facts()
        result.restore(self)
        return result

    def restore(self, earlier: Facts) -> None:
        self.bounds, self._types, self._stale = earlier.bounds.copy(), earlier._types.copy(), set()

    def forget_readers(self) -> None:
        self._readers.clear()

    def get(self, key: Hashable) -> Type:
        self._readers.setdefault(key, set()).add(self.reader)
        return self.refreshed(self._types.get(key, NEVER))

    def peek(self, key: Hashable) -> Type:
        """Like `get`, but the reader does not restart if the fact widens."""
        return self.refreshed(self._types.get(key, NEVER))

    def holds(self, key: Hashable) -> bool:
        return self.get(key) is not NEVER

    def learn(self, key: Hashable, type_: Type = BOOL) -> None:
        """Widens a fact, or makes it hold. Call `settle` before going on."""
        self._store(key, self._unify(self.peek(key), type_))

    def widen(self, key: Hashable, type_: Type = BOOL) -> None:
        self.learn(key, type_)
        self.settle()

    def settle(self) -> None:
        stale, self._stale = self._stale, set()
        if stale:
            raise Restart(stale)

    def _store(self, key: Hashable, type_: Type) -> None:
        if type_ != self.peek(key):
            require_finite(type_)
            self._types[key] = type_
            self._stale |= self._readers.pop(key, set())

    def refreshed(self, type_: Type, depth: int = 0) -> Type:
        """`type_` with each inferred container as it is known now."""
        if not type_.parts:
            return type_
        if depth > _MOST_DEPTH:
            raise _endless()
        origin = type_.origin
        if origin:
            self._readers.setdefault(origin, set()).add(self.reader)
            type_ = self._types.get(origin, type_)
        return with_origin(type_, [self.refreshed(p, depth + 1) for p in type_.parts], origin)

    def container(self, origin: Hashable, least: Type) -> Type:
        """The type of the list, dict or set that is made at `origin`, and holds at least that."""
        known, bound = self._types.get(origin), self.bounds.get(origin)
        if bound and not all(map(admits, bound.parts, least.parts)):
            raise CompileError(f"this must be `{bound}`, not `{least}`")
        parts = least.parts
        if known:
            known_parts = [self.refreshed(part) for part in known.parts]
            parts = tuple(map(self._unify, known_parts, parts))
        self._store(origin, with_origin(least, parts, origin))
        self.settle()
        return self.get(origin)

    def grow(self, container: Type, parts: Iterable[Type]) -> bool:
        """Makes `container` hold `parts` too, if it can."""
        wanted = tuple(map(self._unify, container.parts, parts))
        can_grow = self._can_become(container, wanted)
        if can_grow:
            self._become(container, wanted)
        self.settle()
        return can_grow

    def is_open(self, container: Type) -> bool:
        """Whether only inference, and no annotation, says what the container holds."""
        bound = self.bounds.get(container.origin)
        return bool(container.origin) and (bound is None or ANY in bound.parts)

    def _can_become(self, container: Type, parts: tuple[Type, ...]) -> bool:
        if parts == container.parts:
            return True
        bound = self.bounds.get(container.origin)
        return bool(container.origin) and (not bound or all(map(admits, bound.parts, parts)))

    def _become(self, container: Type, parts: tuple[Type, ...]) -> Type:
        result = with_origin(container, parts, container.origin)
        if parts != container.parts:
            self._store(container.origin, result)
        return result

    def unify(self, types: Iterable[Type]) -> Type:
        """The narrowest type that holds them all. Inferred containers widen to meet."""
        result = functools.reduce(self._unify, types, union(()))
        self.settle()
        return result

    def _unify(self, first: Type, second: Type) -> Type:
        if first is second or ANY in (first, second):
            return first if first is second else ANY
        parts = list(alternatives(first))
        for new in alternatives(second):
            if new in parts:
                continue
            for old in list(parts):
                if merged := self._merged(old, new):
                    parts.remove(old)
                    new = merged
            parts.append(new)
        return union(parts)

    def _merged(self, first: Type, second: Type) -> Type | None:
        """One type for two that are no unions, unless they are better kept apart."""
        if is_subtype(second, first):
            return first
        if is_subtype(first, second):
            return second
        if first.python_class is not second.python_class:
            return None
        is_alike = type(first) is type(second) and len(first.parts) == len(second.parts)
        if is_alike and isinstance(first, _COVARIANT):
            if type(first) is TupleType and not are_related(first, second):
                return None
            return first.with_parts(list(map(self._unify, first.parts, second.parts)))
        if not are_related(first, second):
            return None
        if isinstance(first, TUPLES) and isinstance(second, TUPLES):
            items = (*first.parts, *second.parts)
            is_uniform = all(are_related(items[0], item) for item in items)
            return VarTupleType(functools.reduce(self._unify, items)) if is_uniform else None
        if is_alike and isinstance(first, MUTABLE):
            parts = tuple(map(self._unify, first.parts, second.parts))
            if self._can_become(first, parts) and self._can_become(second, parts):
                self._become(second, parts)
                return self._become(first, parts)
        return None


def with_origin(container: Type, parts: Iterable[Type], origin: Hashable) -> Type:
    result = container.with_parts(list(parts))
    if origin:
        result.origin = origin
    return result


def require_finite(type_: Type) -> None:
    level, depth, count = [type_], 0, 0
    while level:
        depth += any(not isinstance(each, UnionType) for each in level)
        count += len(level)
        if depth > _MOST_DEPTH or count > _MOST_PARTS:
            raise _endless()
        level = [part for each in level for part in each.parts]


def _endless() -> CompileError:
    return CompileError(
        "the type of this value keeps growing, as that of a container which holds its own kind",
        help="build recursive data out of a class, whose attributes may hold the same class",
    )


def least_type(facts: Facts, bound: Type, origin: Hashable) -> Type:
    """The narrowest type for an annotation. Its classes and functions are left to inference."""
    if bound in (ANY, CALLABLE) or isinstance(bound, (ClassBound, IterableBound, ExceptionType)):
        return NEVER
    parts = [least_type(facts, part, (origin, i)) for i, part in enumerate(bound.parts)]
    if isinstance(bound, MUTABLE):
        facts.bounds[origin] = bound
        return facts.container(origin, bound.with_parts(parts))
    return NEVER if isinstance(bound, TupleType) and NEVER in parts else bound.with_parts(parts)
