"""Tensors that are held as other tensors: sparse ones, and those that relight can only keep."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NoReturn, Self

from relight.tensor.core import Array, Marks, Tensor
from relight.tensor.dtypes import DType
from relight.tensor.layout import Dims


class Composite(Tensor):
    """It has a dtype and sizes, but no storage or strides. So an operator that does not know it
    cannot misread it, and is refused. It never gets other `parts`, though they may be written."""

    __slots__ = ("__dict__", "parts")

    def __init__(self, dtype: DType, sizes: Dims, parts: Iterable[Tensor]) -> None:
        self.dtype, self.sizes = dtype, sizes
        self.parts = tuple(parts)

    def refuse(self) -> NoReturn:
        raise NotImplementedError

    def exported(self, to_array: Callable[[Tensor], Array]) -> Any:
        """What stands for it in a process that has only NumPy."""
        raise NotImplementedError

    def form(self) -> Hashable:
        """All about it but its parts."""
        return type(self), self.dtype, self.sizes, *vars(self).values()

    def with_parts(self, parts: Iterable[Tensor]) -> Self:
        result = copy.copy(self)
        result.parts = tuple(parts)
        return result

    def __copy__(self) -> Self:
        result = object.__new__(type(self))
        Composite.__init__(result, self.dtype, self.sizes, self.parts)
        vars(result).update(vars(self))
        return result

    def __getattr__(self, name: str) -> Any:
        if name not in Tensor.__slots__:
            raise AttributeError(name)
        self.refuse()

    def detached(self) -> Self:
        return self.with_parts(part.detached() for part in self.parts)

    def fix(self) -> None:
        for part in self.parts:
            part.fix()

    @property
    def marks(self) -> Marks:  # type: ignore[override]
        """They are kept on its last part, which has its values, since a tape follows only parts."""
        return self.parts[-1].marks

    def mark(self, marks: Marks) -> None:
        self.parts[-1].mark(marks)
