"""PyTorch, which some commands use where it is installed."""

from __future__ import annotations

import importlib.util

from relight.errors import Error


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def require_torch(command: str) -> None:
    if not has_torch():
        raise Error(f"{command} needs PyTorch; install it with `pip install torch`")
