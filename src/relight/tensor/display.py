"""A tensor as TorchScript prints it, which is libtorch's format and not Python's."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from relight.tensor.core import Array, Tensor

_LINE_WIDTH = 80


def display_tensor(tensor: Tensor) -> str:
    # libtorch shows only the real part of a complex number.
    values = tensor.array.real.astype(np.float64)
    footer = f"[ CPU{tensor.dtype.title}Type{{{','.join(map(str, tensor.sizes))}}} ]"
    if values.ndim == 0:
        return f"{_shortest(float(values))}\n{footer}"
    if values.size == 0:
        return footer
    if values.ndim == 1:
        scale, _, cell = _choose_format(values)
        rows = map(cell, (values / scale).tolist())
        return _heading(scale) + "\n".join([*rows, footer])
    if values.ndim == 2:
        return _matrix(values, "") + footer
    pages = (
        f"({''.join(f'{i + 1},' for i in page)}.,.) = \n{_matrix(values[page], ' ')}"
        for page in np.ndindex(values.shape[:-2])
    )
    return "\n".join(pages) + footer


def _choose_format(values: Array) -> tuple[float, int, Callable[[float], str]]:
    """A common factor, the width of a cell, and how to write one."""
    finite = np.abs(values[np.isfinite(values)])
    extremes = (finite.min(), finite.max()) if finite.size else (1, 1)
    least, most = (math.floor(math.log10(value)) + 1 if value else 1 for value in extremes)
    scale, style = 1.0, ".4f"
    if (finite == np.ceil(finite)).all():
        width, style = (11, ".4e") if most > 9 else (most + 1, "g")
    elif most - least > 4:
        width, style = (12 if max(abs(most), abs(least)) > 99 else 11), ".4e"
    elif most > 5 or most < 0:
        width, scale = 7, 10.0 ** (most - 1)
    else:
        width = max(most + 6, 7)
    return scale, width, f"{{:{width}{style}}}".format


def _shortest(value: float) -> str:
    return repr(value).removesuffix(".0")


def _heading(scale: float) -> str:
    return "" if scale == 1 else f"{_shortest(scale)} *\n"


def _matrix(values: Array, indent: str) -> str:
    scale, width, cell = _choose_format(values)
    columns = values.shape[1]
    per_line = (_LINE_WIDTH - len(indent)) // (width + 1)
    # The uneven indentation and the missing break after the column numbers are libtorch's.
    row_break = f"\n{indent}" if scale == 1 else f"\n{indent} "
    blocks = []
    for first in range(0, columns, per_line):
        last = min(first + per_line, columns)
        text = f"Columns {first + 1} to {last}{indent}" if per_line < columns else ""
        if scale != 1:
            text += _heading(scale) + indent
        rows = (" ".join(map(cell, row)) for row in (values[:, first:last] / scale).tolist())
        blocks.append(text + row_break.join(rows) + "\n")
    return "\n".join(blocks)
