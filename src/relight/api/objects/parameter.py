"""A module's parameter, as the caller holds it."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from relight.tensor.core import TRAINABLE, UNMARKED, Tensor
from relight.tensor.interop import read_only


def set_requires_grad(parameter: Tensor, requires_grad: bool) -> None:
    if parameter.dtype.is_inexact:
        marks = TRAINABLE if requires_grad else UNMARKED
        parameter.mark(marks._replace(grad=parameter.marks.grad))


class Parameter(np.ndarray[Any, np.dtype[Any]]):
    """A read-only array, with what code written for PyTorch uses to count and freeze parameters."""

    # None in a view or a copy, which belongs to no module.
    _tensor: Tensor | None = None

    @classmethod
    def of(cls, tensor: Tensor) -> Parameter:
        result = read_only(tensor).view(cls)
        result._tensor = tensor
        return result

    def numel(self) -> int:
        return self.size

    @property
    def requires_grad(self) -> bool:
        return self._tensor is not None and self._tensor.marks.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        if self._tensor is not None:
            set_requires_grad(self._tensor, requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """What is computed from it is a plain array."""
        return array[()] if return_scalar else array.view(np.ndarray)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.view(np.ndarray).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))
