"""A library's static data: records that hold addresses, and constants, which hold none."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from relight.errors import LimitError
from relight.native.routines.kinds import Record, layout_of
from relight.native.runtime.making import ALIGNMENT
from relight.tensor.core import Array

RECORDS, CONSTANTS = "records", "constants"
_WORD = 8
# Code reaches its data by 32-bit offsets, and the linker may put the constants between the two.
_MOST_CONSTANT_BYTES = (1 << 31) - (1 << 26)


class Reference(NamedTuple):
    """An address: an offset from `RECORDS`, from `CONSTANTS`, or from the symbol of a function."""

    symbol: str
    offset: int = 0

    def shifted(self, count: int) -> Reference:
        return Reference(self.symbol, self.offset + count)


Word = int | Reference | None


class Image:
    def __init__(self) -> None:
        self._records = bytearray()
        self._references: dict[int, Reference] = {}
        # By their offsets.
        self.constants: dict[int, Array] = {}
        self._constants_end = 0
        self._by_digest: dict[tuple[bytes, int], Reference] = {}

    def reserve(self, size: int) -> Reference:
        self._records += bytes(size + -size % _WORD)
        return Reference(RECORDS, len(self._records) - size - -size % _WORD)

    def put(self, place: Reference, value: Word | bytes, size: int = _WORD) -> None:
        if isinstance(value, Reference):
            self._references[place.offset] = value
            return
        if not isinstance(value, bytes):
            value = (int(value or 0) % (1 << 8 * size)).to_bytes(size, "little")
        self._records[place.offset : place.offset + len(value)] = value

    def put_words(self, place: Reference, words: Iterable[Word]) -> None:
        for position, word in enumerate(words):
            self.put(place.shifted(position * _WORD), word)

    def fill(self, place: Reference, struct: type, **fields: Any) -> Reference:
        """An inline field takes words, and so does a tuple such as a cell."""
        for name, value in fields.items():
            offset, kind, is_inline = layout_of(struct).fields[name]
            if (is_inline or isinstance(kind, Record)) and not isinstance(value, bytes):
                self.put_words(place.shifted(offset), value)
            else:
                self.put(place.shifted(offset), value, kind.size)
        return place

    def record(self, struct: type, extra_bytes: int = 0, /, **fields: Any) -> Reference:
        return self.fill(self.reserve(layout_of(struct).size + extra_bytes), struct, **fields)

    def words(self, words: Iterable[Word]) -> Reference:
        listed = [*words]
        self.put_words(place := self.reserve(_WORD * len(listed)), listed)
        return place

    def constant(self, values: Array, alignment: int = ALIGNMENT) -> Reference:
        """Equal bytes are held once."""
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        key = hashlib.sha256(data.data).digest(), alignment
        if key not in self._by_digest:
            start = self._constants_end + -self._constants_end % alignment
            self.constants[start], self._constants_end = data, start + data.size
            self._by_digest[key] = Reference(CONSTANTS, start)
            if self._constants_end > _MOST_CONSTANT_BYTES:
                raise LimitError(
                    f"a library holds at most {_MOST_CONSTANT_BYTES >> 20:,} MB of weights"
                )
        return self._by_digest[key]

    def text(self, text: str | bytes) -> Reference:
        """A zero byte follows it."""
        data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
        return self.constant(np.frombuffer(data + b"\0", np.uint8), alignment=1)

    @property
    def constant_bytes(self) -> int:
        """With padding, since a kernel may load a whole vector at the end of its operand."""
        return self._constants_end + -self._constants_end % ALIGNMENT + ALIGNMENT

    @property
    def functions(self) -> list[str]:
        symbols = (each.symbol for each in self._references.values())
        return [each for each in dict.fromkeys(symbols) if each not in (RECORDS, CONSTANTS)]

    def definition(self, constants: str) -> str:
        """LLVM IR for the records. `constants` is the symbol that the constants have."""
        parts, start = [], 0
        for offset in (*sorted(self._references), len(self._records)):
            if offset > start:
                parts.append(byte_array(self._records[start:offset]))
            if reference := self._references.get(offset):
                symbol = constants if reference.symbol == CONSTANTS else reference.symbol
                shift = reference.offset
                address = (
                    f"getelementptr (i8, ptr @{symbol}, i64 {shift})" if shift else f"@{symbol}"
                )
                parts.append(("ptr", address))
            start = offset + _WORD
        types, values = ", ".join(type_ for type_, _ in parts), ", ".join(map(" ".join, parts))
        return f"@{RECORDS} = internal global <{{{types}}}> <{{{values}}}>, align 16"


def byte_array(data: bytes | bytearray) -> tuple[str, str]:
    """Its type and its value in LLVM IR."""
    escaped = f"\\{data.hex(chr(92))}" if data else ""
    return f"[{len(data)} x i8]", f'c"{escaped}"'
