"""Finds the custom classes and operators that an archive's code names and nobody has registered."""

from __future__ import annotations

import re
from collections.abc import Iterable

from relight.errors import UnsupportedError
from relight.ops import custom
from relight.ops.table import overloads
from relight.values.capsules import CLASS_PREFIX

_CLASS = re.compile(rf"\b{re.escape(CLASS_PREFIX)}(\w+)\.(\w+)")
_OPERATOR = re.compile(r"(?<![\w.])ops\.(\w+)\.(\w+)\(")
_MOST_LISTED = 20


def missing_class(name: str, files: Iterable[bytes]) -> UnsupportedError:
    """The error for `namespace::Name`. It lists the rest, to save a round of loading for each."""
    code = b"\n".join(files).decode(errors="replace")
    classes = {"::".join(parts) for parts in _CLASS.findall(code)} - {name}
    operators = {
        "::".join(parts)
        for parts in _OPERATOR.findall(code)
        if parts[0] not in custom.RESERVED_NAMESPACES
    }
    advice = f'before loading, define it in Python with `@relight.custom_class("{name}")`'
    for kind, missing in (
        ("classes", sorted(each for each in classes if not custom.class_named(each))),
        ("operators", sorted(each for each in operators if not overloads(each))),
    ):
        if missing:
            more = ", ..." * (len(missing) > _MOST_LISTED)
            advice += (
                f". Its code also names these {kind}: {', '.join(missing[:_MOST_LISTED])}{more}"
            )
    return UnsupportedError(f"the custom class `{name.replace('::', '.')}`", help=advice)
