"""Reads the subset of pickle that libtorch writes.

Python's reader does the work, since one written in Python is ten times slower. It would import and
call whatever a file names, and set attributes on it. So it is given only the opcodes that `vetted`
lets through, and it leaves every global, object and dict to this module and a `Resolver`.
"""

from __future__ import annotations

import io
import itertools
import pickle
import struct
from collections.abc import Mapping
from typing import Any, Protocol

from relight.archive.allowance import take
from relight.archive.pickle_opcodes import Step, Vetted, vetted
from relight.archive.pickle_size import Column, SizeChecker
from relight.errors import ArchiveError, Error, raise_if_from_handler
from relight.values.garbage import collector_paused
from relight.values.objects import Object

_FAULTS = (
    *(pickle.UnpicklingError, struct.error, EOFError, OverflowError),
    *(LookupError, TypeError, ValueError, AttributeError),
)
# For an object, a class or the result of a call; and for a key or a value in a dict.
_OBJECT_BYTES, _ITEM_BYTES = 1000, 30
# So many entries of a dict come between checks of the allowance.
_BATCH = 1024

_States = list[tuple[Object, Any]]


class Resolver(Protocol):
    def find(self, module: str, name: str) -> Any:
        """The pickle may call what this gives with any values, which nothing has measured yet."""

    def call(self, callee: Any, args: Any) -> Any:
        """For a call whose arguments are no new tuple, as with an enum's."""

    def allocate(self, class_: Any) -> Any: ...

    def set_state(self, target: Any, state: Any, columns: Mapping[int, Column]) -> None:
        """Comes after the last opcode, so the pickle cannot change a value that this checks.

        `columns` describes containers, by their ids.
        """

    def storage(self, reference: Any) -> Any: ...


def unpickle(data: bytes, record: str, resolver: Resolver) -> Any:
    try:
        checker = SizeChecker(len(data))
        value, states = _read(data, resolver, checker)
        for target, state in states:
            resolver.set_state(target, state, checker.columns)
        return value
    except _FAULTS as fault:
        raise_if_from_handler(fault)
        if isinstance(fault, Error):
            raise
        raise ArchiveError(f"it is damaged: {record} is malformed ({fault})") from None


@collector_paused(then_collect=False)
def _read(data: bytes, resolver: Resolver, checker: SizeChecker) -> tuple[Any, _States]:
    try:
        value = (reader := _Reader(vetted(data, is_utf8=True), resolver)).load()
    except UnicodeDecodeError:
        value = (reader := _Reader(vetted(data, is_utf8=False), resolver)).load()
    for items, class_, count in reader.numbers:
        # All that a pickle can do to a list is to append to it.
        if len(items) == count:
            checker.note_uniform(items, class_)
    for target, state in reader.states:
        checker.check_state(target, state)
    checker.check(value)
    return value, reader.states


class _Reader(pickle.Unpickler):
    def __init__(self, source: Vetted, resolver: Resolver) -> None:
        # Without a buffer to peek into, it would ask the file for each opcode.
        file = io.BufferedReader(io.BytesIO(source.opcodes), 1 << 16)
        super().__init__(file, encoding="utf-8", errors="surrogateescape")
        self._resolver = resolver
        self._number_lists = source.number_lists[::-1]
        self.states: _States = []
        # Each list of numbers that has been made, with their class and their count.
        self.numbers: list[tuple[list[Any], type, int]] = []

    def find_class(self, module: str, name: str) -> Any:
        take(_OBJECT_BYTES)
        return self._resolver.find(module, name)

    def persistent_load(self, request: Any) -> Any:
        """A storage, or a `Step`. A forged step does no more than the opcode that it stands for."""
        if len(request) != 3:
            return self._resolver.storage(request)
        first, second, step = request
        if step == Step.FILL:
            return _filled(first, second)
        take(_OBJECT_BYTES)
        match step:
            case Step.CALL:
                return self._resolver.call(first, second)
            case Step.ALLOCATE:
                return self._resolver.allocate(first)
            case Step.SET_STATE:
                self.states.append((first, second))
            case Step.NEXT_NUMBERS:
                (class_, runs), items = self._number_lists.pop(), list[Any]()
                for run in runs:
                    items += pickle.loads(b"(%st." % run)
                    take(0)
                self.numbers.append((items, class_, len(items)))
                return items
        return first


def _filled(target: dict[Any, Any], items: tuple[Any, ...]) -> dict[Any, Any]:
    take(_ITEM_BYTES * len(items))
    keys = items[::2]
    # A tuple that repeats another at each level takes exponential time to hash.
    if tuple in map(type, keys):
        raise ValueError("a tuple is a key")
    entries = zip(keys, items[1::2], strict=True)
    # In batches, as keys that are chosen to collide take quadratic time.
    for _ in range(len(keys) // _BATCH):
        dict.update(target, itertools.islice(entries, _BATCH))
        take(0)
    dict.update(target, entries)
    return target
