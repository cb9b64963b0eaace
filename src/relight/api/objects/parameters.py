"""The arrays that `parameters()` gives, through which a caller can freeze each parameter."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from relight.errors import program_error, runtime_error
from relight.tensor.core import TRAINABLE, UNMARKED, Tensor
from relight.tensor.interop import read_only


class ParameterArray(np.ndarray[Any, Any]):
    """A read-only array, with what loaders use of `torch.nn.Parameter` on each of a model's.

    A view or a copy of one stands for no parameter, and arithmetic gives plain arrays.
    """

    _tensor: Tensor | None = None

    def _parameter(self) -> Tensor:
        if self._tensor is None:
            message = "a view or a copy of a parameter has no `requires_grad`"
            raise program_error(AttributeError, message)
        return self._tensor

    @property
    def requires_grad(self) -> bool:
        """What the model's own code finds."""
        return self._parameter().marks.requires_grad

    @requires_grad.setter
    def requires_grad(self, requires_grad: bool) -> None:
        set_requires_grad(self._parameter(), requires_grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def numel(self) -> int:
        return self.size

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array) if array.ndim else array[()]

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A plain array, so that loading the pickle needs no relight.
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def parameter_array(tensor: Tensor) -> Any:
    if not isinstance(array := read_only(tensor), np.ndarray):
        return array
    result = array.view(ParameterArray)
    result._tensor = tensor
    return result


def set_requires_grad(parameter: Tensor, requires_grad: bool) -> None:
    if requires_grad and not parameter.dtype.is_inexact:
        raise runtime_error(f"a parameter of dtype {parameter.dtype} cannot require grad")
    marks = TRAINABLE if requires_grad else UNMARKED
    parameter.mark(marks._replace(grad=parameter.marks.grad))
