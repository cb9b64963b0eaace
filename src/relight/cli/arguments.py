"""Matches the words of a command line to a method's parameters."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from relight.api.objects.descriptions import fields_of
from relight.cli.files import SUFFIXES, Arrays, Sources, suffix_of
from relight.cli.inputs import Reader, fitted, takes_keys
from relight.cli.json_form import is_tensor_form
from relight.errors import Error, with_suggestion
from relight.types import structural as types
from relight.types.schema import Argument
from relight.types.structural import DictType, alternatives


class Word(NamedTuple):
    """`name` is the parameter's, if it was given as `name=text`."""

    name: str | None
    text: str


class Call(NamedTuple):
    args: list[Any]
    keywords: dict[str, Any]


def split_words(texts: Sequence[str], formals: Sequence[Argument]) -> list[Word]:
    names = {formal.name for formal in formals}
    parts = (text.partition("=") for text in texts)
    return [
        Word(name, rest) if sign and name in names else Word(None, f"{name}{sign}{rest}")
        for name, sign, rest in parts
    ]


def find_folder(words: Sequence[Word], formals: Sequence[Argument]) -> int | None:
    """The position of the word that names a folder of inputs. For a `str`, a word is only text."""
    named = {formal.name: formal for formal in formals}
    unnamed = iter(_open(formals, {word.name for word in words}))
    found = []
    for position, word in enumerate(words):
        formal = named[word.name] if word.name else next(unnamed, None)
        is_text = formal and types.STR in alternatives(formal.type)
        if not is_text and _is_folder(word.text):
            found.append(position)
    if len(found) > 1:
        raise Error("only one argument may be a folder; a .npz or .json file can hold several")
    return found[0] if found else None


def _is_folder(text: str) -> bool:
    """A number is a number, even beside a folder of that name."""
    return not text.isdigit() and os.path.isdir(text)


def read_call(
    words: Sequence[Word],
    formals: Sequence[Argument],
    sources: Sources,
    sizes: Mapping[str, int] | None = None,
) -> Call:
    """Words without a name fill the parameters that are left, in order."""
    reader = Reader(sources, sizes)
    by_name = {formal.name: formal for formal in formals}
    given: dict[str, Any] = {}
    surplus = []

    def give(name: str, value: Any, source: str) -> None:
        if name in given:
            raise Error(f"`{name}` is given twice")
        try:
            given[name] = fitted(value, by_name[name].type)
        except (Error, RecursionError) as fault:
            origin = f" in {source!r}" if suffix_of(source) in SUFFIXES else ""
            raise Error(f"`{name}`{origin}: {fault}") from None

    for name, text in sorted(words, key=lambda word: word.name is None):
        left = [by_name[name]] if name else _open(formals, set(given))
        if not name:
            _check_unnamed(text, left[:1], formals)
        if not left:
            surplus.append(text)
            continue
        value = reader.word(text, left[0].type)
        is_bundle = not name and isinstance(value, dict) and suffix_of(text) in SUFFIXES
        pairs = _unbundled(value, text, left, formals) if is_bundle else [(left[0].name, value)]
        for key, item in pairs:
            give(key, item, text)

    args = []
    for formal in formals:
        if formal.keyword_only or formal.name not in given:
            break
        args.append(given.pop(formal.name))
    return Call([*args, *surplus], given)


def _check_unnamed(text: str, next_open: list[Argument], formals: Sequence[Argument]) -> None:
    """Refuses `name=value` with a mistyped name, unless the whole is a file's name or text."""
    name, sign, _ = text.partition("=")
    is_text = any({types.STR, types.ANY} & {*alternatives(each.type)} for each in next_open)
    if sign and name.isidentifier() and not (is_text or os.path.exists(text)):
        names = [formal.name for formal in formals]
        raise Error(with_suggestion(f"the method has no parameter `{name}`", name, names))


def _open(formals: Sequence[Argument], taken: set[Any]) -> list[Argument]:
    return [formal for formal in formals if not (formal.name in taken or formal.keyword_only)]


def _unbundled(
    entries: dict[str, Any], path: str, left: list[Argument], formals: Sequence[Argument]
) -> Iterator[tuple[str, Any]]:
    """A file's entries are several arguments, unless they are the next parameter's value."""
    first, names = left[0], [formal.name for formal in formals]
    is_tensor = types.without_none(first.type) is types.TENSOR
    unknown = [key for key in entries if key not in names]
    if entries and not unknown and not _is_value_of(first, entries):
        yield from entries.items()
    elif not is_tensor or _is_one_tensor(entries):
        yield first.name, entries
    elif list(entries) == [f"arr_{i}" for i in range(min(len(entries), len(left)))]:
        yield from zip((formal.name for formal in left), entries.values())
    else:
        message = f"{path!r} holds {unknown[0]!r}, but the parameters are {', '.join(names)}"
        raise Error(with_suggestion(message, unknown[0], names))


def _is_one_tensor(entries: dict[str, Any]) -> bool:
    return (
        len(entries) <= 1 if isinstance(entries, Arrays) else is_tensor_form(entries) or not entries
    )


def _is_value_of(formal: Argument, entries: dict[str, Any]) -> bool:
    """For entries that all have the names of parameters, which a dict's keys may have too."""
    dicts = [each for each in alternatives(formal.type) if isinstance(each, DictType)]
    if not dicts:
        return any(entries.keys() == fields_of(each).keys() for each in alternatives(formal.type))
    own = entries.get(formal.name)
    is_nested = isinstance(own, dict) and not is_tensor_form(own)
    return not is_nested or any(takes_keys(each.value) for each in dicts)
