"""The methods of strings."""

from __future__ import annotations

import functools
from typing import Any

from relight.archive.writing.lowering.emitter import Emitter, rule
from relight.archive.writing.lowering.library import letters, strings
from relight.archive.writing.lowering.rules.iterators import listed
from relight.ir.graph import Value
from relight.types.structural import STR, ListType


def _calling(function: Any, extra: tuple[Any, ...], e: Emitter, *args: Value) -> Value:
    return e.call(function, *args, *extra)


for _name, (_function, *_extra) in {
    **{
        name: [getattr(strings, name)]
        for name in (
            *("count", "removeprefix", "removesuffix", "isspace", "isascii", "split", "rsplit"),
            *("splitlines", "partition", "rpartition", "replace", "zfill", "expandtabs"),
        )
    },
    "find": [strings.find, False],
    "rfind": [strings.find, True],
    "index": [strings.index, False],
    "rindex": [strings.index, True],
    "strip": [strings.strip, True, True],
    "lstrip": [strings.strip, True, False],
    "rstrip": [strings.strip, False, True],
    "ljust": [strings.aligned, "<"],
    "rjust": [strings.aligned, ">"],
    "center": [strings.aligned, "|"],
}.items():
    rule(f"str_{_name}")(functools.partial(_calling, _function, tuple(_extra)))
rule("ord")(functools.partial(_calling, strings.code_point, ()))
rule("chr")(functools.partial(_calling, strings.character, ()))


def _has_affix(is_last: bool, e: Emitter, text: Value, affix: Value, *bounds: Value) -> Value:
    affixes = e.make_list([affix], ListType(STR)) if affix.type is STR else listed(e, affix)
    return e.call(strings.has_affix, text, affixes, *bounds, is_last)


rule("str_startswith", splits=2)(functools.partial(_has_affix, False))
rule("str_endswith", splits=2)(functools.partial(_has_affix, True))
rule("str_join")(
    lambda e, glue, parts: e.op("join", STR, glue, e.fit(listed(e, parts), ListType(STR)))
)


for _name in (
    *("lower", "upper", "casefold", "swapcase", "capitalize", "title", "isalnum", "isalpha"),
    *("isdecimal", "isdigit", "isnumeric", "islower", "isupper", "istitle", "isprintable"),
    "isidentifier",
):
    rule(f"str_{_name}")(functools.partial(_calling, getattr(letters, _name), ()))
