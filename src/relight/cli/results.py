"""A method's result, part by part."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from relight.api.conversion.futures import ScriptFuture
from relight.api.objects.module import ScriptObject


class Fields(dict[str, Any]):
    """A named tuple or an object."""


def settled(value: Any) -> Any:
    """With futures waited for and objects opened, so that only data is left."""
    if isinstance(value, ScriptFuture):
        return settled(value.wait())
    if isinstance(value, ScriptObject):
        names = value._relight_object.type.slots
        return Fields((name, settled(value.__getattr__(name))) for name in names)
    if isinstance(value, dict):
        return {key: settled(item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return Fields(zip(value._fields, map(settled, value)))
    if isinstance(value, (list, tuple)):
        return type(value)(map(settled, value))
    return value


def leaves(value: Any, path: tuple[object, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each with a name such as `1.logits`. A container that holds no tensor stays whole."""
    if isinstance(value, Fields) or (isinstance(value, (tuple, list, dict)) and _has_array(value)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield ".".join(map(str, path)), value


def _has_array(value: Any) -> bool:
    if isinstance(value, (tuple, list, dict)):
        return any(map(_has_array, value.values() if isinstance(value, dict) else value))
    return isinstance(value, np.ndarray)


def result_lines(result: Any) -> Iterator[str]:
    for name, value in leaves(result):
        is_array = isinstance(value, np.ndarray)
        text = f"{value.dtype}{list(value.shape)}\n{value}" if is_array else repr(value)
        yield f"{name}: {text}" if name else text
