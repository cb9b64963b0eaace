"""Rewrites a stranger's pickle as one that Python's own reader can be trusted with.

Regular expressions pass over the runs of opcodes that only make plain values or call what the
resolver gave. Each other opcode that libtorch writes becomes a request to `persistent_load`:

    dict MARK key value SETITEMS  ->  dict MARK key value TUPLE <FILL> TUPLE3 BINPERSID

Any opcode beyond those is refused. What the values will take is counted here, before they are made.
"""

from __future__ import annotations

import functools
import re
import struct
from typing import Final, NamedTuple

from relight.archive.allowance import take


class Step:
    """The last of the three items of a request. No enum, whose members are slow to look up."""

    FILL: Final = 0
    CALL: Final = 1
    ALLOCATE: Final = 2
    SET_STATE: Final = 3
    CHECK_LIMITS: Final = 4
    NEXT_NUMBERS: Final = 5


class Vetted(NamedTuple):
    opcodes: bytes
    # For each long list of ints or of floats, that class and runs of their opcodes. A request
    # takes them in turn. Nothing then has to look at each item to learn its class.
    number_lists: list[tuple[type, list[memoryview]]]


def _request(step: int) -> bytes:
    return b"K%c\x87Q" % step


_REQUESTS = {
    ord("u"): b"t" + _request(Step.FILL),  # SETITEMS
    ord("s"): b"\x86" + _request(Step.FILL),  # SETITEM
    ord("R"): _request(Step.CALL),  # REDUCE
    0x81: _request(Step.ALLOCATE),  # NEWOBJ
    ord("b"): _request(Step.SET_STATE),  # BUILD
}
_CHECK_LIMITS = b"NN" + _request(Step.CHECK_LIMITS) + b"0"
_BINUNICODE, _GLOBAL, _LONG1, _LONG_BINPUT, _STOP = b"Xc\x8ar."
# Of the opcodes that a window's end can cut, and of PROTO and STOP.
_WIDTHS = dict(zip(b"JKMGjhq\x80.", (5, 2, 3, 9, 5, 2, 2, 2, 1)))
_LENGTH = struct.Struct("<I").unpack_from

# So many bytes come between checks of the limits.
_WINDOW = 1 << 15
# A regular expression cannot read a length, so `_harmless` has an alternative for each length of
# string below its reach. After `_STRINGS_MISSED` longer strings, the next reach repays compiling.
_REACHES, _STRINGS_MISSED = {32: 256, 256: 1024}, 2000
_SURROGATE = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf]")
_INT, _FLOAT = rb"(?:J....|M..|K.|\x8a\x08........)", b"G........"
_LIST_START = b"]("
# Counting the bytes that could be opcodes which make a value gives an upper bound.
_OTHER_BYTES = bytes(set(range(256)) - set(b"N\x88\x89KMJG\x8aX]})(\x85\x86\x87RQ"))
# A value with its places on the stack and in a container; an index of the memo, which doubles as
# it grows; and what any other byte may make, as a character or as half a reference.
_VALUE_BYTES, _MEMO_BYTES, _BYTES_PER_BYTE = 80, 16, 6
# An int or a float in a list of them.
_NUMBER_BYTES = 48


@functools.cache
def _harmless(reach: int, most_memo_pages: int) -> re.Pattern[bytes]:
    """A run of opcodes. Python's memo is an array, so its indices are bounded, in 65,536s."""
    opcodes = [
        *(b"J....", b"K.", b"M..", rb"r..[\x00-\x%02x]\x00" % most_memo_pages, b"j....", b"h."),
        *(rb"\x86R?+", b"tR?+", b"G........", rb"\(", b"q.", rb"\x8a\x08........"),
        *(rb"[)\x85\x87]R?+", rb"[N\x88\x89\]}eaQ]++"),
    ]
    if reach:
        lengths = (rb"%s.{%d}" % (re.escape(struct.pack("<I", n)), n) for n in range(reach))
        opcodes.insert(0, rb"X(?:%s)(?:%s|)" % (b"|".join(lengths), opcodes[3]))
    return re.compile(b"(?:%s)*+" % b"|".join(opcodes), re.DOTALL)


@functools.cache
def _numbers(class_: type) -> re.Pattern[bytes]:
    """A run of them. Those of one width, as they mostly are, match faster eight at a time."""
    one, alike = (_FLOAT, [_FLOAT]) if class_ is float else (_INT, [b"J....", b"M..", b"K."])
    eights = b"".join(b"(?:%s)*+" % (each * 8) for each in alike)
    return re.compile(b"%s(?:%s)*+" % (eights, one), re.DOTALL)


def vetted(data: bytes, is_utf8: bool) -> Vetted:
    """With `is_utf8`, which is quicker, reading the result fails on a string that is not."""
    rewriter = _Rewriter(data, min(_REACHES) if is_utf8 else 0)
    while rewriter.rewrite_window():
        rewriter.result += _CHECK_LIMITS
    return Vetted(bytes(rewriter.result), rewriter.number_lists)


class _Rewriter:
    def __init__(self, data: bytes, reach: int) -> None:
        # An index of more than one byte takes a LONG_BINPUT to set.
        indices = min(data.count(_LONG_BINPUT), len(data) // 5)
        take(2 * len(data) + _MEMO_BYTES * indices)
        self.result, self.number_lists = bytearray(), list[tuple[type, list[memoryview]]]()
        self._data, self._position = data, 0
        self._most_memo_pages = min(indices >> 16, 255)
        self._reach, self._strings_missed = reach, 0

    def rewrite_window(self) -> bool:
        """Whether another follows."""
        data, result, start = self._data, self.result, self._position
        if data.startswith(_LIST_START, start) and self._set_numbers_apart():
            return True
        if self._strings_missed > _STRINGS_MISSED:
            self._reach, self._strings_missed = _REACHES[self._reach], 0
        harmless = _harmless(self._reach, self._most_memo_pages).match
        # BINUNICODE would take these bytes for a character, so no run may pass over them.
        surrogate = _SURROGATE.search(data, start + 1, start + _WINDOW)
        end = surrogate.start() if surrogate else start + _WINDOW
        # A long list is best met at the start of a window. The MARK of the call that it is an
        # argument of tells its start from most numbers that have the same bytes.
        end = data.rfind(b"(" + _LIST_START, start, end) + 1 or end
        position, opcode = start, 0
        while position < end and opcode != _STOP:
            if position >= len(data):
                raise ValueError("it ends too soon")
            if (opcode := data[position]) in _REQUESTS:
                result += _REQUESTS[opcode]
                position += 1
            else:
                found = harmless(data, position, end)
                result += (run := (found and found[0]) or self._one_opcode(position))
                position += len(run)
        # What reaches past the end has been counted by itself.
        window = data[start : min(position, end)]
        values = len(window.translate(None, _OTHER_BYTES))
        take(_VALUE_BYTES * values + _BYTES_PER_BYTE * len(window))
        self._position = position
        return opcode != _STOP

    def _set_numbers_apart(self) -> bool:
        """Takes the list that starts here, if it has only ints or only floats."""
        data, position, runs = self._data, self._position + len(_LIST_START), []
        class_ = float if data.startswith(b"G", position) else int
        numbers = _numbers(class_).match
        while (run := numbers(data, position, position + _WINDOW)) and run.end() > position:
            # An int that needs memory of its own takes three bytes or more.
            take(_NUMBER_BYTES * (run.end() - position) // (9 if class_ is float else 3))
            runs.append(memoryview(data)[position : run.end()])
            position = run.end()
        if not (runs and data.startswith(b"e", position)):
            return False
        self.number_lists.append((class_, runs))
        self.result += b"NN" + _request(Step.NEXT_NUMBERS)
        self._position = position + 1
        return True

    def _one_opcode(self, position: int) -> bytes:
        """The opcode at `position`, which `_harmless` did not match, or one of the same length."""
        data = self._data
        opcode = data[position]
        if opcode == _BINUNICODE:
            return self._string(position)
        if opcode in _WIDTHS:
            return _exactly(data, position, _WIDTHS[opcode])
        if opcode == _GLOBAL:
            return data[position : data.index(b"\n", data.index(b"\n", position) + 1) + 1]
        if opcode == _LONG1:
            if data[position + 1] > 8:
                raise ValueError("an int has more than 64 bits")
            return _exactly(data, position, 2 + data[position + 1])
        if opcode == _LONG_BINPUT:
            if _LENGTH(data, position + 1)[0] >> 16 > self._most_memo_pages:
                raise ValueError("an index of its memo is larger than their number")
            return _exactly(data, position, 5)
        raise ValueError(f"unexpected opcode {bytes([opcode])!r}")

    def _string(self, position: int) -> bytes:
        """As a BINSTRING, which has the layout of a BINUNICODE and may hold any bytes."""
        text = _exactly(self._data, position + 5, _LENGTH(self._data, position + 1)[0])
        # One wide character makes every other take four bytes.
        take(len(text) if text.isascii() else 4 * len(text))
        self._strings_missed += self._reach <= len(text) < _REACHES.get(self._reach, 0)
        return b"T%s%s" % (self._data[position + 1 : position + 5], text)


def _exactly(data: bytes, start: int, count: int) -> bytes:
    if start + count > len(data):
        raise ValueError("it ends too soon")
    return data[start : start + count]
