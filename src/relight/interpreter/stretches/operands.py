"""The forms in which a translation holds each value: as the program does, or as a bare array."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from relight.interpreter.expressions import expression, range_check
from relight.interpreter.stretches.members import is_literal
from relight.interpreter.writer import FunctionWriter
from relight.ir.graph import Node, Value
from relight.tensor.core import Tensor
from relight.tensor.dtypes import ALL
from relight.tensor.layout import Dims, contiguous_strides
from relight.types.structural import TENSOR

ORDINARY_DTYPES = frozenset(dtype for dtype in ALL if not dtype.is_complex)


class NoSpellingError(Exception):
    """The node is left to its operator."""


@functools.lru_cache(maxsize=4096)
def is_row_major(sizes: Dims, strides: Dims) -> bool:
    """Contiguous but for gaps. Slices of it are so too, and pointwise results are contiguous."""
    spans = [max(size, 1) * stride for size, stride in zip(sizes[1:], strides[1:])]
    return all(stride >= span for stride, span in zip(strides, [*spans, 1]))


class Operands:
    """Each form is made when it is first asked for, and so is each check of what was assumed.

    `samples` has the values of one run. Any run that passes the checks has their dtypes and ranks.
    """

    def __init__(self, writer: FunctionWriter, give_up: str) -> None:
        self.writer = writer
        self.samples: dict[Value, Any] = {}
        self.constants: dict[Value, Any] = {}
        self.lists: dict[Value, list[Value]] = {}
        # The node by which a value would be made, were it ever needed as the program holds it.
        self.deferred: dict[Value, Node] = {}
        self.names: dict[Value, str] = {}
        self.arrays: dict[Value, str] = {}
        self._give_up = give_up
        self._fresh: set[Value] = set()
        # From a view to a value that is row-major only if the view is, or to None if it is anyway.
        self._ordered_as: dict[Value, Value | None] = {}
        self._required: set[str] = set()

    def require(self, condition: str) -> None:
        if condition not in self._required:
            self._required.add(condition)
            self.writer.line(f"if not ({condition}): {self._give_up}")

    def sample(self, value: Value) -> Any:
        return value.constant if is_literal(value) else self.samples[value]

    def drop_elements(self, value: Value) -> None:
        """Keeps only the form of a sample that no later node reads, since it may be large."""
        if type(sample := self.samples.get(value)) is Tensor:
            self.samples[value] = Tensor(None, sample.dtype, sample.sizes, sample.strides)

    def rank(self, value: Value) -> int:
        return len(self.sample(value).sizes)

    def is_known(self, value: Value) -> bool:
        if value in self.lists:
            return all(map(self.is_known, self.lists[value]))
        return is_literal(value) or value in self.constants

    def constant(self, value: Value) -> Any:
        if not self.is_known(value):
            raise NoSpellingError
        return self.sample(value)

    def items(self, value: Value) -> list[Value]:
        if value not in self.lists:
            raise NoSpellingError
        return self.lists[value]

    def plain(self, value: Value) -> str:
        """The value as the program holds it."""
        if is_literal(value) or value in self.constants:
            return self.writer.bind(self.sample(value))
        if value in self._fresh and value not in self.names:
            self.names[value] = self.writer.assign(self._tensor(value))
        elif value not in self.names:
            self.run(self.deferred[value])
        return self.names[value]

    def _tensor(self, value: Value) -> str:
        writer, array, rank = self.writer, self.arrays[value], self.rank(value)
        sizes = f"{array}.shape"
        strides = writer.call(contiguous_strides, sizes) if rank > 1 else repr((1,) * rank)
        dtype = writer.bind(self.sample(value).dtype)
        return writer.call(Tensor, "None", dtype, sizes, strides, "0", array)

    def run(self, node: Node) -> None:
        """Leaves the node to its operator."""
        writer, inputs = self.writer, [self.plain(value) for value in node.inputs]
        name = self.names[node.output] = writer.assign(expression(writer, node, inputs))
        if check := range_check(writer, node, [name]):
            writer.line(check)

    def number(self, value: Value, *classes: type) -> str:
        """It keeps the class that it has now, which must be one of these."""
        name, class_ = self.plain(value), type(self.sample(value))
        if class_ not in classes:
            raise NoSpellingError
        if not self.is_known(value):
            self.require(f"type({name}) is {self.writer.bind(class_)}")
        return name

    def array(self, value: Value) -> str:
        if value not in self.arrays:
            sample, writer = self.sample(value), self.writer
            if type(sample) is not Tensor or sample.dtype not in ORDINARY_DTYPES:
                raise NoSpellingError
            name = self.plain(value)
            if value.type is not TENSOR:
                self.require(f"type({name}) is {writer.bind(Tensor)}")
            dtype = writer.bind(sample.dtype)
            self.require(f"{name}.dtype is {dtype} and len({name}.sizes) == {sample.ndim}")
            array = self.arrays[value] = writer.assign(f"{name}.known_array")
            writer.line(f"if {array} is None: {array} = {name}.array")
        return self.arrays[value]

    def row_major_array(self, value: Value) -> str:
        array = self.array(value)
        origin: Value | None = value
        while origin in self._ordered_as and self.rank(origin) > 1:
            origin = self._ordered_as[origin]
        if origin and origin not in self._fresh and self.rank(origin) > 1:
            sample = self.sample(origin)
            if not is_row_major(sample.sizes, sample.strides):
                raise NoSpellingError
            name = self.plain(origin)
            self.require(self.writer.call(is_row_major, f"{name}.sizes", f"{name}.strides"))
        return array

    def set_fresh(self, value: Value, values: str) -> None:
        """It is a contiguous tensor of `values`, which nothing else holds."""
        if self.rank(value) != 1:
            values = self.writer.call(np.asarray, values, "None", "'C'")
        self.arrays[value] = self.writer.assign(values)
        self._fresh.add(value)

    def set_view(self, value: Value, array: str, ordered_as: Value | None) -> None:
        self.arrays[value] = array if array.isidentifier() else self.writer.assign(array)
        self._ordered_as[value] = ordered_as

    def writable_array(self, value: Value) -> str:
        """The very memory of the tensor, where `array` may be a copy."""
        name = self.plain(value)
        self.require(f"0 not in {name}.strides and not {name}.storage.is_conjugate")
        self.writer.line(f"{name}.storage.prepare_write()")
        return self.writer.assign(f"{name}.array")
