"""Python's strings, which are code points, on TorchScript's, which are bytes of UTF-8."""

from __future__ import annotations

from typing import Any

from relight.archive.writing.lowering.library.primitives import aten

BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001))))
_LINE_ENDS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"


def characters(text: str) -> list[str]:
    result: list[str] = []
    for byte in aten("list", text):
        if aten("ord", byte) & 0xC0 == 0x80 and result:
            result[-1] += byte
        else:
            result.append(byte)
    return result


def code_point(text: str) -> Any:
    if len(text) != 1:
        raise TypeError("ord() expected a character")
    data = aten("list", text)
    code = aten("ord", data[0])
    if len(data) > 1:
        code &= 0x7F >> len(data)
    for byte in data[1:]:
        code = code * 64 + (aten("ord", byte) & 0x3F)
    return code


def character(code: int) -> Any:
    if not 0 <= code <= 0x10FFFF:
        raise ValueError("chr() arg not in range(0x110000)")
    if code < 0x80:
        return aten("chr", code)
    tail, room = "", 0x40
    while code >= room:
        tail, code, room = aten("chr", 0x80 | code % 64) + tail, code // 64, room // 2
    return aten("chr", 0x100 - 2 * room + code) + tail


def repeated(text: str, count: int) -> str:
    return "".join([text] * count)


def window(text: str, start: int | None, end: int | None) -> tuple[int, str | None]:
    """Where the searched part starts, and that part, which is None if the bounds cross."""
    if start is None and end is None:
        return 0, text
    count = len(text)
    first = 0 if start is None else max(start + count, 0) if start < 0 else start
    last = count if end is None else max(end + count, 0) if end < 0 else min(end, count)
    return first, text[first:last] if first <= last else None


def find(text: str, part: str, start: int | None, end: int | None, is_last: bool) -> int:
    first, searched = window(text, start, end)
    if searched is None:
        return -1
    found = aten("rfind", searched, part) if is_last else aten("find", searched, part)
    return -1 if found < 0 else first + len(aten("slice", searched, 0, found, 1))


def index(text: str, part: str, start: int | None, end: int | None, is_last: bool) -> int:
    found = find(text, part, start, end, is_last)
    if found < 0:
        raise ValueError("substring not found")
    return found


def count(text: str, part: str, start: int | None, end: int | None) -> int:
    searched = window(text, start, end)[1]
    if searched is None:
        return 0
    return len(aten("split", searched, part, -1)) - 1 if part else len(searched) + 1


def has_affix(text: str, affixes: Any, start: int | None, end: int | None, is_last: bool) -> bool:
    searched = window(text, start, end)[1]
    if searched is None:
        return False
    for affix in affixes:
        spare = aten("len", searched) - aten("len", affix)
        first = spare if is_last else 0
        if spare >= 0 and aten("slice", searched, first, first + aten("len", affix), 1) == affix:
            return True
    return False


def removeprefix(text: str, affix: str) -> str:
    return text[len(affix) :] if text.startswith(affix) else text


def removesuffix(text: str, affix: str) -> str:
    return text[: -len(affix)] if affix and text.endswith(affix) else text


def strip(text: str, unwanted: str | None, left: bool, right: bool) -> str:
    chosen, letters = BLANKS if unwanted is None else unwanted, characters(text)
    start, end = 0, len(letters)
    while left and start < end and letters[start] in chosen:
        start += 1
    while right and start < end and letters[end - 1] in chosen:
        end -= 1
    return "".join(letters[start:end])


def isspace(text: str) -> bool:
    return bool(text) and not text.strip()


def isascii(text: str) -> Any:
    return all(aten("ord", byte) < 0x80 for byte in aten("list", text))


def split(text: str, separator: str | None, most: int) -> Any:
    if separator is not None:
        if not separator:
            raise ValueError("empty separator")
        return aten("split", text, separator, most)
    words: list[str] = []
    is_inside = False
    for letter in characters(text):
        if is_inside and 0 <= most < len(words):
            words[-1] += letter
        elif letter in BLANKS:
            is_inside = False
        elif is_inside:
            words[-1] += letter
        else:
            words.append(letter)
            is_inside = True
    return words


def rsplit(text: str, separator: str | None, most: int) -> list[str]:
    backwards = split(text[::-1], None if separator is None else separator[::-1], most)
    return [word[::-1] for word in backwards[::-1]]


def splitlines(text: str, keeps_ends: bool) -> list[str]:
    lines: list[str] = []
    line = previous = ""
    for letter in characters(text):
        end = letter if keeps_ends else ""
        if previous == "\r" and letter == "\n":
            lines[-1] += end
        elif letter in _LINE_ENDS:
            lines.append(line + end)
            line = ""
        else:
            line += letter
        previous = letter
    return [*lines, line] if line else lines


def partition(text: str, separator: str) -> tuple[str, str, str]:
    parts = text.split(separator, 1)
    return (parts[0], separator, parts[1]) if len(parts) > 1 else (text, "", "")


def rpartition(text: str, separator: str) -> tuple[str, str, str]:
    parts = text.rsplit(separator, 1)
    return (parts[0], separator, parts[1]) if len(parts) > 1 else ("", "", text)


def replace(text: str, old: str, new: str, most: int) -> str:
    if old:
        return new.join(text.split(old, most))
    parts = ["", *characters(text), ""]
    return new.join(parts) if most < 0 else new.join(parts[: most + 1]) + "".join(parts[most + 1 :])


def aligned(text: str, width: int, fill: str, alignment: str) -> str:
    """`alignment` is a format's, or "|" for `center`, which shares out an odd space otherwise."""
    if len(fill) != 1:
        raise TypeError("The fill character must be exactly one character long")
    spare = max(width - len(text), 0)
    if alignment == "=" and text[:1] in ("+", "-", " "):
        return text[0] + fill * spare + text[1:]
    left = 0 if alignment == "<" else spare // 2 if alignment in "^|" else spare
    left += spare & width & 1 if alignment == "|" else 0
    return fill * left + text + fill * (spare - left)


def zfill(text: str, width: int) -> str:
    return aligned(text, width, "0", "=" if text[:1] in ("+", "-") else ">")


def expandtabs(text: str, size: int) -> str:
    result, column = "", 0
    for letter in characters(text):
        if letter == "\t":
            letter = " " * (size - column % size) if size > 0 else ""
        result += letter
        column = 0 if letter in ("\n", "\r") else column + len(letter)
    return result
