"""The C library that CPython and NumPy call."""

from __future__ import annotations

import ctypes
import functools
import os


@functools.cache
def c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
