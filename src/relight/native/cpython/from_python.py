"""The few functions of CPython's C API that Python code calls."""

from __future__ import annotations

import ctypes
from typing import Any, TypeVar

T = TypeVar("T")


def python_api(name: str, result: Any, *parameters: Any) -> Any:
    """Setting types on `ctypes.pythonapi` would change them for everyone."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def never_freed(owner: T) -> T:
    """Native code may still use it while the interpreter shuts down."""
    python_api("Py_IncRef", None, ctypes.py_object)(owner)
    return owner
