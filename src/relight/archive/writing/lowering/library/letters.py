"""The methods of strings that depend on a letter's case or class, for all of Unicode."""

from __future__ import annotations

from typing import Any

from relight.archive.writing.lowering.library.primitives import aten, table
from relight.archive.writing.lowering.library.strings import characters
from relight.archive.writing.lowering.library.unicode_tables import OFFSET, SEPARATOR, WIDTH

_SIGMA = "\N{GREEK CAPITAL LETTER SIGMA}"
_FINAL_SIGMA = "\N{GREEK SMALL LETTER FINAL SIGMA}"


def _has(letter: str, bounds: str) -> bool:
    """Whether an odd number of the bounds are at or below the letter."""
    key, low, high = str(OFFSET + ord(letter)), 0, aten("len", bounds) // WIDTH
    while low < high:
        middle = (low + high) // 2
        if aten("slice", bounds, middle * WIDTH, (middle + 1) * WIDTH, 1) <= key:
            low = middle + 1
        else:
            high = middle
    return low % 2 == 1


def _all_have(text: str, bounds: str) -> bool:
    return all(_has(letter, bounds) for letter in characters(text))


def _mapped(letter: str, mapping: str) -> Any:
    found = aten("find", mapping, SEPARATOR + letter)
    if found < 0:
        return letter
    start = found + 1 + aten("len", letter)
    return aten("slice", mapping, start, aten("find", mapping, SEPARATOR, start), 1)


def _is_small(letter: str) -> Any:
    return "a" <= letter <= "z" or (letter > "~" and _has(letter, table("islower")))


def _is_capital(letter: str) -> Any:
    return "A" <= letter <= "Z" or (letter > "~" and _has(letter, table("isupper")))


def _starts_title(letter: str) -> Any:
    return "A" <= letter <= "Z" or (letter > "~" and _has(letter, table("istitle")))


def _is_cased(letter: str) -> Any:
    return _is_small(letter) or _starts_title(letter)


def _meets_cased(letters: list[str], place: int, step: int) -> Any:
    """Whether the word goes on from `place`, past any accents and apostrophes."""
    place += step
    while 0 <= place < len(letters) and _has(letters[place], table("is_case_ignorable")):
        place += step
    return 0 <= place < len(letters) and _is_cased(letters[place])


def _lowered(letters: list[str], place: int) -> Any:
    if letters[place] == _SIGMA:
        before, after = [_meets_cased(letters, place, step) for step in range(-1, 2, 2)]
        if before and not after:
            return _FINAL_SIGMA
    return _mapped(letters[place], table("lower"))


def _titled(letter: str) -> Any:
    return _mapped(letter, table("title"))


def lower(text: str) -> Any:
    if text.isascii():
        return aten("lower", text)
    letters = characters(text)
    return "".join([_lowered(letters, place) for place in range(len(letters))])


def upper(text: str) -> Any:
    if text.isascii():
        return aten("upper", text)
    return "".join([_mapped(letter, table("upper")) for letter in characters(text)])


def casefold(text: str) -> Any:
    if text.isascii():
        return aten("lower", text)
    return "".join([_mapped(letter, table("casefold")) for letter in characters(text)])


def swapcase(text: str) -> str:
    letters, result = characters(text), ""
    for place, letter in enumerate(letters):
        if _is_capital(letter):
            result += _lowered(letters, place)
        else:
            result += upper(letter) if _is_small(letter) else letter
    return result


def capitalize(text: str) -> str:
    letters, result = characters(text), ""
    for place, letter in enumerate(letters):
        result += _lowered(letters, place) if place else _titled(letter)
    return result


def title(text: str) -> str:
    letters, result, is_inside = characters(text), "", False
    for place, letter in enumerate(letters):
        result += _lowered(letters, place) if is_inside else _titled(letter)
        is_inside = _is_cased(letter)
    return result


def islower(text: str) -> bool:
    cased = [letter for letter in characters(text) if _is_cased(letter)]
    return bool(cased) and not any(_starts_title(letter) for letter in cased)


def isupper(text: str) -> bool:
    cased = [letter for letter in characters(text) if _is_cased(letter)]
    return bool(cased) and all(_is_capital(letter) for letter in cased)


def istitle(text: str) -> bool:
    has_word = is_inside = False
    for letter in characters(text):
        is_cased = _is_cased(letter)
        if is_cased and _starts_title(letter) == is_inside:
            return False
        has_word, is_inside = has_word or is_cased, is_cased
    return has_word


def isalnum(text: str) -> Any:
    return aten("isalnum", text) if text.isascii() else _all_have(text, table("isalnum"))


def isalpha(text: str) -> Any:
    return aten("isalpha", text) if text.isascii() else _all_have(text, table("isalpha"))


def isdecimal(text: str) -> Any:
    return aten("isdecimal", text) if text.isascii() else _all_have(text, table("isdecimal"))


def isdigit(text: str) -> Any:
    return aten("isdigit", text) if text.isascii() else _all_have(text, table("isdigit"))


def isnumeric(text: str) -> Any:
    return aten("isnumeric", text) if text.isascii() else _all_have(text, table("isnumeric"))


def isprintable(text: str) -> Any:
    return aten("isprintable", text) if text.isascii() else _all_have(text, table("isprintable"))


def isidentifier(text: str) -> bool:
    starts_well = bool(text) and _has(text[0], table("isidentifier"))
    return starts_well and _all_have(text, table("continues_identifier"))
