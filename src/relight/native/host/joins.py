"""Phi nodes: a value that each path supplies, and that is read where the paths meet."""

from __future__ import annotations

from typing import Any

from relight.native.host.cells import Cells, unflatten
from relight.native.host.elements import Elements, Known
from relight.native.host.emitter import Emitter
from relight.native.host.values import Boxed, Items, is_short_tuple, word_types
from relight.native.host.views import Element, SpecialisationError
from relight.native.kernels.abi import register_type
from relight.native.llvm.builder import I64, PTR, Section, Ty, Val, Variable
from relight.tensor.dtypes import DType
from relight.types.structural import TENSOR, Type
from relight.values.objects import UNINITIALIZED


def _scalar_dtype(value: Any) -> DType | None:
    """Of a tensor that is known to be 0-d."""
    if isinstance(value, Known):
        return None if value.dims else value.dtype
    form = value.origin.form if isinstance(value, Boxed) and value.origin else None
    return form[0] if form and not form[1] else None


class Join:
    """With `elements`, a tensor is passed by value if all before the first read are 0-d."""

    def __init__(
        self, emitter: Emitter, cells: Cells, type_: Type, elements: Elements | None = None
    ) -> None:
        self._function, self._cells, self._type = emitter.function, cells, type_
        self._elements = elements if type_ is TENSOR else None
        self._parts: list[Join] | None = None
        if is_short_tuple(type_):
            self._parts = [Join(emitter, cells, part, elements) for part in type_.parts]
        self._variables: list[Variable] | None = None
        # The dtype of a tensor that is passed by value.
        self._dtype: DType | None = None
        self._waiting: list[tuple[Section, Any]] = []

    def supply(self, value: Any) -> None:
        if self._parts is not None:
            is_unset = value is UNINITIALIZED
            items = (
                [value] * len(self._parts) if is_unset else self._cells.conform(value, self._type)
            )
            for part, item in zip(self._parts, items):
                part.supply(item)
        elif self._elements and self._variables is None:
            self._waiting.append((self._function.section(), value))
        else:
            for variable, word in zip(self._allocated(), self._words(value)):
                variable.set(word)

    def _by_value(self) -> list[Ty]:
        assert self._dtype
        return [register_type(self._dtype, 1), PTR, I64]

    def _allocated(self) -> list[Variable]:
        if self._variables is None:
            words = self._by_value() if self._dtype else word_types(self._type)
            self._variables = [Variable(self._function.slot(8), word) for word in words]
        return self._variables

    def _words(self, value: Any) -> list[Val]:
        if not (self._dtype and self._elements):
            return self._cells.flatten(value, self._type)
        if value is UNINITIALIZED:
            return [Val(self._function, word, "zeroinitializer") for word in self._by_value()]
        if _scalar_dtype(value) is not self._dtype:
            raise SpecialisationError
        element = self._elements.known(value)
        self._elements.copied.add(element)
        return [element.get(), element.home, element.place]

    def read(self) -> Any:
        if self._parts is not None:
            return Items([part.read() for part in self._parts], self._type.python_class)
        waiting, self._waiting = self._waiting, []
        if len(found := {_scalar_dtype(v) for _, v in waiting if v is not UNINITIALIZED}) == 1:
            (self._dtype,) = found
        variables = self._allocated()
        for section, value in waiting:
            with self._function.within(section):
                self.supply(value)
        words = [variable.get() for variable in variables]
        if not (self._dtype and self._elements):
            return unflatten(iter(words), self._type)
        element = Element(self._dtype, *words)
        self._elements.copied.add(element)
        return element
