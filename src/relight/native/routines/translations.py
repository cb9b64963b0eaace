"""Keeps the IR of relight's own modules of routines on disk, since translating them is slow.

An entry holds only while no file of relight changes. So a routine's code must not depend on the
process, except through the address of a global, which is kept as that global's name.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import platform
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType

import numpy as np

import relight.errors
from relight.native.llvm import cache, jit

_ROOT = os.path.dirname(os.path.dirname(relight.errors.__file__))
_IMPORTED_AT = time.time_ns()


def _sources(folder: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                status = entry.stat()
                yield entry.path, status.st_size, status.st_mtime_ns
            elif entry.name.isidentifier() and entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)


@functools.cache
def _stamp() -> str | None:
    """None if the files may not be the ones that this process has imported."""
    try:
        sources = sorted(_sources(_ROOT))
    except OSError:
        return None
    if not sources or max(changed for _, _, changed in sources) > _IMPORTED_AT:
        return None
    version = getattr(sys.modules["relight"], "__version__", "")
    world = version, sys.version, sys.platform, platform.machine(), np.__version__
    return hashlib.sha256(repr((world, sources)).encode()).hexdigest()


def _key(module: str) -> str | None:
    stamp = module.startswith("relight.") and _stamp()
    return hashlib.sha256(f"{stamp} {module}".encode()).hexdigest() if stamp else None


def _globals(modules: Sequence[str]) -> dict[int, list[str]]:
    """A module and a path to each object that these modules can name with at most one dot."""
    direct: dict[int, list[str]] = {}
    dotted: dict[int, list[str]] = {}
    for module in ("builtins", *modules):
        for name, value in [*getattr(sys.modules.get(module), "__dict__", {}).items()]:
            direct.setdefault(id(value), [module, name])
            for inner, held in [*vars(value).items()] if isinstance(value, ModuleType) else ():
                dotted.setdefault(id(held), [module, name, inner])
    return dotted | direct


def read(module: str, symbol_named: Callable[[str], jit.Symbol]) -> jit.Listing | None:
    if not ((key := _key(module)) and (entry := cache.read(key))):
        return None
    head, _, packed = entry.partition(b"\n")
    names, digest, needs_optimising, paths, imports = json.loads(head)
    try:
        found = [functools.reduce(getattr, path, sys.modules[first]) for first, *path in paths]
        symbols = {name: symbol_named(name) for name in imports}
    except (KeyError, AttributeError):
        return None

    def text() -> str:
        return zlib.decompress(packed).decode()

    return jit.Listing(names, text, digest, needs_optimising, [*map(id, found)], symbols)


def write(module: str, listing: jit.Listing, sources: Sequence[str]) -> None:
    """`sources` are the modules whose routines the listing holds."""
    if not (key := _key(module)):
        return
    named = _globals(sources) if listing.pointers else {}
    if named.keys() >= {*listing.pointers}:
        paths = [named[address] for address in listing.pointers]
        head = listing.names, listing.digest, listing.needs_optimising, paths, [*listing.imports]
        packed = zlib.compress(listing.text().encode(), 1)
        cache.write(key, json.dumps(head).encode() + b"\n" + packed)
