"""Reads the fields of a NumPy array."""

from __future__ import annotations

import enum

from relight.native.llvm.builder import I8, Val


class ArrayField(enum.IntEnum):
    """Words after the object header in `PyArrayObject`, which is part of NumPy's stable ABI."""

    TYPE = -1
    DATA = 0
    RANK = 1
    SIZES = 2
    STRIDES = 3
    DTYPE = 5
    FLAGS = 6


def array_field(array: Val, field: ArrayField) -> Val:
    return array.at(I8, object.__basicsize__ + 8 * field)
