"""Makes identifiers of a program's names, which may be any text."""

from __future__ import annotations

import builtins
import functools
import keyword
import re
from collections.abc import Collection, Iterable

import torch

from relight.bridge.eager import support

# Generated code uses no other built-in functions, so `input` and `filter` are free.
_BUILTINS = """
    abs all any bin bool complex dict divmod enumerate float format frozenset getattr hasattr hex id
    int isinstance issubclass iter len list map max min next object oct ord print property range
    repr set sorted str sum super tuple type vars zip ascii bytes
"""
# Python calls these only where the program would, and they mean the same to it.
_SPECIAL_METHODS = ("__len__", "__getitem__", "__contains__", "__lt__", "__enter__", "__exit__")


@functools.cache
def reserved_globals() -> frozenset[str]:
    classes = (name for name in vars(builtins) if name[0].isupper())
    own = ("_", "self", "module", "build", "load", "_foreign")
    return frozenset((*_BUILTINS.split(), *classes, *support.IMPORTS, *support.definitions(), *own))


@functools.cache
def reserved_members() -> frozenset[str]:
    return frozenset((*dir(torch.nn.Module()), "_device", "_module", "__deepcopy__"))


def is_plain(name: str) -> bool:
    """Python normalises other letters, and two underscores are special or get mangled."""
    return bool(re.fullmatch(r"(?!__)[A-Za-z_]\w*", name, re.ASCII)) and not keyword.iskeyword(name)


def spelled(name: str) -> str:
    """A plain identifier that resembles `name`."""
    text = re.sub(r"\W", "_", name, flags=re.ASCII)
    text = re.sub(r"^_+|^(?=\d)|^$", "_", text)
    return f"{text}_" if keyword.iskeyword(text) else text


def unused(name: str, *taken: Collection[str]) -> str:
    base = candidate = spelled(name)
    count = 0
    while any(candidate in each for each in taken):
        count += 1
        candidate = f"{base}_" if count == 1 and base != "_" else f"{base.rstrip('_')}_{count}"
    return candidate


class Names:
    """Gives each name one identifier. The `known` names that need no change keep theirs."""

    def __init__(self, reserved: Collection[str], known: Iterable[str] = ()) -> None:
        self._given: dict[object, str] = {n: n for n in known if is_plain(n) and n not in reserved}
        self.taken = {*reserved, *self._given.values()}

    def of(self, name: str, key: object = None) -> str:
        """`key` tells apart things of the same name."""
        key = name if key is None else key
        if key not in self._given:
            self._given[key] = unused(name, self.taken)
            self.taken.add(self._given[key])
        return self._given[key]


def method_name(members: Names, name: str, is_module: bool) -> str:
    is_kept = name in ("forward", *_SPECIAL_METHODS) or (name == "__init__" and not is_module)
    return name if is_kept else members.of(name)
