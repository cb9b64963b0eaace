"""A tensor as `repr` shows it in eager PyTorch, with the default print options."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relight.tensor.core import Array
from relight.tensor.dtypes import DType, default_float, default_of

PREFIX = "tensor("
LINE_WIDTH = 80
MOST_ELEMENTS = 1000
# How many items stand at each end of a dimension that is cut short.
EDGE = 3


def python_text(values: Array, dtype: DType) -> str:
    notes = [] if values.size or values.ndim == 1 else [f"size={values.shape}"]
    if dtype is not (default_of(dtype.category) if values.size else default_float()):
        notes.append(f"dtype=torch.{dtype}")
    text = PREFIX + (_elements(values, dtype) if values.size else "[]")
    used = len(text) - text.rfind("\n") + 1
    for note in notes:
        if used + len(note) + 2 > LINE_WIDTH:
            text, used = f"{text},\n{' ' * len(PREFIX)}{note}", len(PREFIX) + len(note)
        else:
            text, used = f"{text}, {note}", used + len(note) + 2
    return text + ")"


def _elements(values: Array, dtype: DType) -> str:
    is_cut = [values.size > MOST_ELEMENTS and size > 2 * EDGE for size in values.shape]
    for dim in np.flatnonzero(is_cut):
        values = values.take([*range(EDGE), *range(-EDGE, 0)], dim)
    values = values.astype(np.float64) if dtype.is_floating else values
    show, width = _complex_style(values) if dtype.is_complex else _style(values)

    def nested(part: Any, depth: int) -> str:
        if depth == values.ndim:
            return show(part).rjust(0 if dtype.is_complex else width)
        indent, is_row = len(PREFIX) + depth, depth == values.ndim - 1
        items = [nested(item, depth + 1) for item in part]
        if is_cut[depth]:
            items.insert(EDGE, " ..." if is_row else "...")
        if is_row:
            count = max(1, (LINE_WIDTH - indent) // (width + 2))
            items = [", ".join(items[i : i + count]) for i in range(0, len(items), count)]
        gap = "," + "\n" * max(1, values.ndim - depth - 1) + " " * (indent + 1)
        return f"[{gap.join(items)}]"

    return nested(values.tolist(), 0)


def _complex_style(values: Array) -> tuple[Callable[[Any], str], int]:
    """Only the real part is padded."""
    (show_real, real_width), (show_imaginary, imaginary_width) = (
        _style(part.astype(np.float64)) for part in (values.real, values.imag)
    )

    def show(value: complex) -> str:
        imaginary = show_imaginary(value.imag)
        sign = "" if imaginary.startswith("-") else "+"
        return f"{show_real(value.real).rjust(real_width)}{sign}{imaginary}j"

    return show, real_width + imaginary_width + 1


def _style(values: Array) -> tuple[Callable[[Any], str], int]:
    """How to write one element, and the width that all are padded to."""
    if values.dtype.kind != "f":
        return str, max(len(str(value)) for value in values.ravel().tolist())
    telling = values[np.isfinite(values) & (values != 0)]
    is_whole = bool((telling == np.ceil(telling)).all())
    least, most = (np.abs(telling).min(), np.abs(telling).max()) if telling.size else (1, 1)
    is_scientific = most > 1000 * least or most > 1e8 or least < 1e-4

    def show(value: float) -> str:
        if is_scientific or not is_whole:
            return format(value, ".4e" if is_scientific else ".4f")
        return f"{value:.0f}." if math.isfinite(value) else str(value)

    return show, max(map(len, map(show, telling.tolist())), default=1)
