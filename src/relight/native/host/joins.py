"""Where control flow meets: a value that each path supplies, and that is read after them."""

from __future__ import annotations

from typing import Any

from relight.native.host.elements import Cell, Elements, View
from relight.native.host.lists import Lists
from relight.native.host.values import (
    NotScalarError,
    flatten,
    is_storable,
    number,
    unflatten,
)
from relight.native.llvm.builder import Val, Variable
from relight.types import structural as types
from relight.types.structural import TupleType, Type
from relight.values.objects import UNINITIALIZED


class Join:
    """With `is_loop`, it is read before its last value is supplied."""

    def __init__(self, lists: Lists, elements: Elements, type_: Type, is_loop: bool) -> None:
        self._lists = lists
        self._function = lists.function
        self._elements = elements
        self._type = type_
        self._is_loop = is_loop
        is_mixed_tuple = isinstance(type_, TupleType) and not is_storable(type_)
        self._parts = (
            [Join(lists, elements, part, is_loop) for part in type_.parts] if is_mixed_tuple else []
        )
        self._variables: list[Variable] | None = None
        self._supplied: list[Any] = []

    def supply(self, value: Any) -> None:
        if is_storable(self._type):
            self._store(
                flatten(self._function, self._lists.conformed(value, self._type), self._type)
            )
        elif value is UNINITIALIZED:
            return
        elif self._parts and type(value) is tuple:
            for part, item in zip(self._parts, value):
                part.supply(item)
        else:
            self._supplied.append(value)
            self._supply_loose(value)

    def _supply_loose(self, value: Any) -> None:
        """A tensor or a `number`, whose words only the value itself tells."""
        first = self._supplied[0]
        if self._type is types.NUMBER:
            self._store([number(self._function, value)])
        elif (
            isinstance(value, (View, Cell))
            and not value.dims
            and value.dtype is getattr(first, "dtype", None)
            and not first.dims
        ):
            self._store([value.get(), value.identity])
            if self._is_loop:
                self._elements.copied.add(value)
        elif self._is_loop or value is not first:
            raise NotScalarError(f"a branch or a loop chooses between values of `{self._type}`")

    def _store(self, words: list[Val]) -> None:
        if self._variables is None:
            self._variables = [self._function.variable(word) for word in words]
            return
        if [variable.type for variable in self._variables] != [word.type for word in words]:
            raise NotScalarError("a number is an int on one path and a float on another")
        for variable, word in zip(self._variables, words):
            variable.set(word)

    def read(self) -> Any:
        if self._parts:
            return tuple([part.read() for part in self._parts])
        if (
            len(self._supplied) > 1
            and not self._is_loop
            and all(v is self._supplied[0] for v in self._supplied)
        ):
            return self._supplied[0]
        if self._variables is None:
            # It was made in a branch, if at all, and cannot be reached from here.
            if self._is_loop or self._supplied:
                raise NotScalarError(f"a branch or a loop chooses between values of `{self._type}`")
            return UNINITIALIZED
        words = [variable.get() for variable in self._variables]
        if is_storable(self._type):
            return unflatten(iter(words), self._type)
        if self._type is types.NUMBER:
            return words[0]
        cell = Cell(self._supplied[0].dtype, *words)
        self._elements.copied.update([cell, *self._supplied])
        return cell
