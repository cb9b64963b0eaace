"""Frees the constants of compiled code as soon as no model can run that code."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

from relight.tensor.core import Tensor
from relight.values.capsules import PackedClass
from relight.values.objects import UNINITIALIZED, Object
from relight.values.traversal import reachable


class ConstantPool:
    """Every model that can run the code holds its pool. The pool empties the constants as it goes.

    Classes, methods and graphs refer to each other in circles, which only Python's collector
    frees. A frozen model's weights are constants in those graphs, and must not wait for it.
    """

    def __init__(self, constants: Iterable[Any]) -> None:
        self._constants = tuple(constants)

    def disown(self) -> None:
        """Leaves the constants to the collector, for code that has gone where no model holds it."""
        self._constants = ()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if is_finalizing():  # The globals of this module may already be None.
            return
        # Views have tensors of their own, and keep their storage.
        for part in [*reachable(self._constants)]:
            if isinstance(part, Tensor):
                part.known_storage = part.known_array = None
            elif isinstance(part, Object) and isinstance(part.type, PackedClass):
                part.slots[0] = UNINITIALIZED
