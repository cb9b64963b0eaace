"""Runs a call on a caller's very long lists speculatively in Python, checking only what it reads.

Every other way into a program checks or copies each item, which would dwarf a binary search. So the
Python engine gets stand-ins that check an item as it is read, and a few steps. If it needs more
steps, or more of a list than a stand-in offers, its changes are taken back and it goes native.
"""

from __future__ import annotations

import contextvars
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

from relight.errors import LimitError, raise_if_from_handler
from relight.interpreter.engine import PythonEngine
from relight.ir.function import Function
from relight.native.entry_protocol import MISS
from relight.native.host.long_lists import MOST_ITEMS
from relight.tensor.budget import BUDGET
from relight.types.structural import BOOL, FLOAT, INT, TENSOR, ListType, Type, is_ordinary
from relight.values.traversal import reachable

_CLASSES: dict[Type, type] = {BOOL: bool, INT: int, FLOAT: float}
# A step in Python takes as long as importing about half this many items.
_ITEMS_PER_STEP = 256
_MOST_SKIPPED = 64


class _Steps:
    """The budget of one trial, and its log."""

    memory: int | None = None
    planning_seconds = 0.0

    def __init__(self, left: int) -> None:
        self.left = left
        self.undoing: list[Callable[[], Any]] = []

    def spend(self, size: int = 0) -> None:
        self.left -= 1 + size // 4096
        if self.left < 0:
            self.give_up()

    def give_up(self, *_: object) -> NoReturn:
        raise self.out_of_memory()

    def room(self) -> int:
        return sys.maxsize

    def charge(self, size: int) -> None:
        pass

    def out_of_memory(self) -> LimitError:
        return LimitError("the trial is over")

    def planning(self) -> AbstractContextManager[None]:
        return nullcontext()


def _has_class(value: Any, class_: type) -> bool:
    is_too_large = isinstance(value, int) and not -1 << 63 <= value < 1 << 63
    return type(value) is class_ and not is_too_large


class _StandIn:
    """For a list of numbers. Whatever it lacks raises, which ends the trial."""

    def __init__(self, items: list[Any], class_: type, steps: _Steps) -> None:
        self._items, self._class, self._steps = items, class_, steps

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            return [self[index] for index in range(len(self._items))[key]]
        self._steps.spend()
        item = self._items[key]
        return item if _has_class(item, self._class) else self._steps.give_up()

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self._items)))

    def __setitem__(self, index: int, item: Any) -> None:
        items, index = self._items, index.__index__()
        self._steps.undoing.append(functools.partial(items.__setitem__, index, items[index]))
        items[index] = item

    def append(self, item: Any) -> None:
        self._items.append(item)
        self._steps.undoing.append(self._items.pop)

    def pop(self, index: int = -1) -> Any:
        if index != -1:
            self._steps.give_up()
        item = self[-1]
        self._steps.undoing.append(functools.partial(self._items.append, self._items.pop()))
        return item

    def __eq__(self, other: object) -> NoReturn:
        self._steps.give_up()

    def __repr__(self) -> NoReturn:
        self._steps.give_up()


def _element(type_: Type) -> Type:
    return type_.element if isinstance(type_, ListType) else type_


def may_try(function: Function) -> bool:
    """Whether it takes only numbers and lists of them, and gives only plain values."""
    schema = function.schema
    takes_numbers = all(_element(each.type) in _CLASSES for each in schema.arguments)
    return takes_numbers and is_ordinary(schema.result) and TENSOR not in schema.result.walk()


class Trials:
    """For a function that touches only its arguments, and neither tests types nor catches."""

    def __init__(self, function: Function) -> None:
        self._function, self._python = function, PythonEngine(is_metered=True)
        types = [argument.type for argument in function.schema.arguments]
        self._formals = [(isinstance(each, ListType), _CLASSES[_element(each)]) for each in types]
        # After a trial that came to nothing, ever more calls go without one.
        self._skipping = self._pause = 0

    def __call__(self, args: tuple[Any, ...]) -> Any:
        """The result, or `MISS` with nothing changed."""
        items = sum([len(arg) for arg in args if type(arg) is list])
        if items <= MOST_ITEMS:
            return MISS
        if self._skipping:
            self._skipping -= 1
            return MISS
        steps = _Steps(items // _ITEMS_PER_STEP)
        try:
            result = contextvars.copy_context().run(self._run, args, steps)
        except Exception as error:
            raise_if_from_handler(error)
            for undo in reversed(steps.undoing):
                undo()
            self._skipping = self._pause
            self._pause = min(2 * self._pause + 1, _MOST_SKIPPED)
            return MISS
        self._pause = 0
        return result

    def _run(self, args: tuple[Any, ...], steps: _Steps) -> Any:
        values = []
        for arg, (is_list, class_) in zip(args, self._formals, strict=True):
            if not _has_class(arg, list if is_list else class_):
                steps.give_up()
            values.append(_StandIn(arg, class_, steps) if is_list else arg)
        if len({id(arg) for arg in args if type(arg) is list}) < sum(f for f, _ in self._formals):
            steps.give_up()
        BUDGET.set(steps)
        result = self._python.compiled(self._function)(*values)
        if any(type(part) is _StandIn for part in reachable(result)):
            steps.give_up()
        return result
