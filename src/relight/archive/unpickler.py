"""Reads the subset of pickle that libtorch writes.

Python's own reader would import and call whatever a file names, and set attributes on it. This
one builds plain data, and leaves every global to a `Resolver`.
"""

from __future__ import annotations

import itertools
import struct
from typing import Any, Protocol

from relight.archive.allowance import take
from relight.archive.pickle_size import SizeChecker, check_nesting
from relight.errors import ArchiveError, Error, raise_if_from_handler
from relight.values.objects import from_bytes

_INT, _INDEX, _SHORT, _FLOAT = (struct.Struct(c).unpack_from for c in ("<i", "<I", "<H", ">d"))
_CONSTANTS = {b"N": None, b"\x88": True, b"\x89": False, b")": ()}
_SHORT_TUPLES = {b"\x85": 1, b"\x86": 2, b"\x87": 3}
_BINUNICODE, _BININT, _BININT1, _BININT2, _BINFLOAT, _STOP = b"XJKMG."
_BINPUT, _LONG_BINPUT, _BINGET, _LONG_BINGET = b"qrhj"
# What an opcode makes, with its place in a container or the memo; and a tensor or an object.
_OPCODE_BYTES, _OBJECT_BYTES = 100, 1000
# So many opcodes, or entries of a dict, come between checks of the allowance.
_BATCH = 1024
_LONG_TEXT = 32


class Resolver(Protocol):
    def find(self, module: str, name: str) -> Any: ...

    def call(self, callee: Any, args: Any) -> Any: ...

    def allocate(self, class_: Any) -> Any: ...

    def set_state(self, target: Any, state: Any) -> None: ...

    def storage(self, reference: Any) -> Any: ...


def unpickle(data: bytes, record: str, resolver: Resolver) -> Any:
    try:
        return _Machine(data, resolver).run()
    except (struct.error, LookupError, TypeError, ValueError, AttributeError) as fault:
        raise_if_from_handler(fault)
        if isinstance(fault, Error):
            raise
        raise ArchiveError(f"it is damaged: {record} is malformed ({fault})") from None


class _Machine:
    def __init__(self, data: bytes, resolver: Resolver) -> None:
        self._data = data
        self._position = 0
        self._resolver = resolver
        self._stack: list[Any] = []
        self._outer_stacks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._checker = SizeChecker(len(data))

    def run(self) -> Any:
        while self._run_batch():
            take(_BATCH * _OPCODE_BYTES)
        return self._checker.value(self._stack.pop())

    def _run_batch(self) -> bool:
        """Whether more follow. The opcodes of long lists and vocabularies are done in line."""
        data, position, stack, memo = self._data, self._position, self._stack, self._memo
        for _ in range(_BATCH):
            if position >= len(data):
                raise ValueError("it ends too soon")
            opcode, position = data[position], position + 1
            if opcode == _BINUNICODE:
                start = position + 4
                position = start + _INDEX(data, position)[0]
                text = data[start:position]
                if len(text) > _LONG_TEXT:
                    # One wide character makes every other take four bytes.
                    take(len(text) * (1 if text.isascii() else 4))
                stack.append(from_bytes(text))
            elif opcode == _LONG_BINPUT:
                memo[_INDEX(data, position)[0]], position = stack[-1], position + 4
            elif opcode == _LONG_BINGET:
                stack.append(memo[_INDEX(data, position)[0]])
                position += 4
            elif opcode == _BININT:
                stack.append(_INT(data, position)[0])
                position += 4
            elif opcode == _BININT1:
                stack.append(data[position])
                position += 1
            elif opcode == _BINGET:
                stack.append(memo[data[position]])
                position += 1
            elif opcode == _BINPUT:
                memo[data[position]], position = stack[-1], position + 1
            elif opcode == _BININT2:
                stack.append(_SHORT(data, position)[0])
                position += 2
            elif opcode == _BINFLOAT:
                stack.append(_FLOAT(data, position)[0])
                position += 8
            elif opcode == _STOP:
                return False
            else:
                self._position = position
                self._step(data[position - 1 : position])
                position, stack = self._position, self._stack
        self._position = position
        return True

    def _take(self, count: int) -> bytes:
        chunk = self._data[self._position : self._position + count]
        if len(chunk) < count:
            raise ValueError("it ends too soon")
        self._position += count
        return chunk

    def _line(self) -> str:
        length = self._data.index(b"\n", self._position) - self._position
        return self._take(length + 1)[:length].decode()

    def _since_mark(self) -> list[Any]:
        items, self._stack = self._stack, self._outer_stacks.pop()
        return self._checker.enclosed(items)

    def _last(self, count: int) -> list[Any]:
        return self._checker.enclosed([self._stack.pop() for _ in range(count)][::-1])

    def _step(self, opcode: bytes) -> None:
        stack = self._stack
        if opcode in _CONSTANTS:
            stack.append(_CONSTANTS[opcode])
        elif opcode in _SHORT_TUPLES:
            stack.append(tuple(self._last(_SHORT_TUPLES[opcode])))
        else:
            self._structure(opcode, stack)

    def _structure(self, opcode: bytes, stack: list[Any]) -> None:
        match opcode:
            case b"\x80":  # PROTO
                self._take(1)
            case b"\x8a":  # LONG1
                stack.append(_int64(self._take(self._take(1)[0])))
            case b"(":  # MARK
                self._outer_stacks.append(stack)
                # A list takes two marks, with the one for its type.
                check_nesting(len(self._outer_stacks) // 2)
                self._stack = []
            case b"]":
                stack.append([])
            case b"}":
                stack.append({})
            case b"t":  # TUPLE
                items = self._since_mark()
                self._stack.append(tuple(items))
            case b"e" | b"a":  # APPENDS, APPEND
                items = self._since_mark() if opcode == b"e" else self._last(1)
                list.extend(self._checker.unfinished(self._stack[-1]), items)
            case b"u" | b"s":  # SETITEMS, SETITEM
                items = self._since_mark() if opcode == b"u" else self._last(2)
                keys = items[::2]
                # One that mentions another many times would take for ever to hash.
                if tuple in map(type, keys):
                    raise ValueError("a tuple is a key")
                entries = zip(keys, items[1::2], strict=True)
                target = self._checker.unfinished(self._stack[-1])
                # In batches, as keys that are chosen to collide take quadratic time.
                for _ in range(0, len(items) + 1, 2 * _BATCH):
                    dict.update(target, itertools.islice(entries, _BATCH))
                    take(0)
            case _:
                self._object(opcode, stack, self._resolver)

    def _object(self, opcode: bytes, stack: list[Any], resolver: Resolver) -> None:
        take(_OBJECT_BYTES)
        match opcode:
            case b"c":  # GLOBAL
                stack.append(resolver.find(self._line(), self._line()))
            case b"R":  # REDUCE
                stack.append(resolver.call(stack.pop(-2), self._checker.arguments(stack.pop())))
            case b"\x81":  # NEWOBJ
                stack.pop()
                stack.append(resolver.allocate(stack.pop()))
            case b"b":  # BUILD
                self._checker.note_state(stack[-2], stack[-1])
                resolver.set_state(stack[-2], stack.pop())
            case b"Q":  # BINPERSID
                stack.append(resolver.storage(self._checker.arguments(stack.pop())))
            case _:
                raise ValueError(f"unexpected opcode {opcode!r}")


def _int64(data: bytes) -> int:
    if len(data) > 8:
        raise ValueError("an int has more than 64 bits")
    return int.from_bytes(data, "little", signed=True)
