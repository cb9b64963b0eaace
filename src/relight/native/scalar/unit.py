"""One compiled piece of scalar code, with the Python that calls it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relight.errors import an
from relight.ir.graph import Node
from relight.native.kernels import jit
from relight.native.kernels.abi import NATIVE_DTYPES
from relight.native.kernels.driver import ArrayField, array_field
from relight.native.kernels.llvm import I64, PTR, VOID, Function
from relight.native.scalar import boxing, heap, tagged
from relight.native.scalar.compiler import Compiler
from relight.native.scalar.elements import VIEW_IDENTITY, Cell, View
from relight.native.scalar.lists import Lists
from relight.native.scalar.values import (
    NotScalarError,
    Owner,
    Path,
    is_storable,
    lists_in,
    number,
)
from relight.tensor.core import Tensor, adopt
from relight.tensor.dtypes import DType
from relight.types import structural as types
from relight.types.structural import TupleType, Type
from relight.values.conformance import type_of
from relight.values.objects import UNINITIALIZED, Object

# Emits the code, given the values of the inputs, and gives its result.
Body = Callable[[Compiler, list[Any]], Any]
# Makes a result of its boxed form, given the tensors known so far by their identities.
Finisher = Callable[[Any, dict[int, Any]], Any]

_SIGNATURE = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 5)


class Draft:
    """The LLVM IR of `(classes, values, seen by arguments, seen by attributes)`.

    That gives `(result,)` or None. `paths` says where each of the values comes from. Emitting the
    body finds the attributes that it reads and the lists that its loops resize, so `draft` emits
    twice.
    """

    def __init__(
        self,
        paths: dict[Path, Type],
        resized: dict[Node, set[Type]],
        samples: tuple[Any, ...],
        result: Type,
        body: Body,
    ) -> None:
        self.function = function = Function("scalar_code", PTR, [PTR, PTR, PTR, PTR])
        self.paths, self._samples = paths, samples
        self.tensors: dict[int, tuple[DType, int]] = {}
        self.owners: dict[Path, Type] = {}
        self._values: dict[Path, Any] = {}
        self._failed, self._failed_without_gil = function.labels(2)
        self._failure = self._failed
        state = heap.new_heap(function)
        lists = self._lists = Lists(
            function, state, lambda condition: function.jump_if(condition, self._failure)
        )
        self._boxing = boxing.Boxing(lists)
        self.classes = self._boxing.classes
        self._compiler = Compiler(lists, self._value_at, resized)
        inputs = [self._value_at(path, type_) for path, type_ in list(paths.items())]
        self._compiler.in_scope += inputs
        self.shares_lists = any(
            not path.is_input and lists_in(value) for path, value in self._values.items()
        )
        heap.start_asking(state)
        thread, self._failure = function.call(PTR, "PyEval_SaveThread"), self._failed_without_gil
        value = body(self._compiler, inputs[: len(samples)])
        self._compiler.elements.check_copies()
        prepared, boxed_type, self.finish = self._prepare(value, result)
        function.call(VOID, "PyEval_RestoreThread", thread)
        boxed = self._boxing.box(function, (prepared,), TupleType(boxed_type))
        self._boxing.write_back()
        function.call(VOID, "free_all", state)
        function.return_(boxed)
        function.place(self._failed_without_gil)
        function.call(VOID, "PyEval_RestoreThread", thread)
        function.place(self._failed)
        function.call(VOID, "free_all", state)
        function.return_(boxing.none(function))
        self.has_loop = self._compiler.has_loop
        self.written = {
            each.source for each in self._compiler.elements.written if isinstance(each, View)
        }

    def functions(self) -> list[Function]:
        recursive = self._compiler.recursion.functions.values()
        return [self.function, *recursive, *self._boxing.functions(), *heap.runtime_functions()]

    def _value_at(self, path: Path, type_: Type) -> Any:
        if path not in self._values:
            self.paths.setdefault(path, type_)
            self._values[path] = self._take(path, type_, list(self.paths).index(path))
        return self._values[path]

    def _take(self, path: Path, type_: Type, position: int) -> Any:
        _, values, *seen = self.function.parameters
        sample, python_object = path.follow(self._samples), boxing.tuple_item(values, position)
        if type_ is types.NUMBER and type(sample) in (int, float):
            type_ = type_of(sample)
        if is_storable(type_) and not path.is_input and sample is not UNINITIALIZED:
            return self._boxing.unbox(python_object, type_, seen[1])
        if is_storable(type_) and path.is_input:
            # A loop with an early exit carries values that are not set until it is taken.
            return self._boxing.unbox_unless(UNINITIALIZED, python_object, type_, seen[0]).value
        for absent in (None, UNINITIALIZED):
            is_absent = boxing.is_object(python_object, absent)
            self.function.jump_if(~is_absent if sample is absent else is_absent, self._failure)
        if sample is None or sample is UNINITIALIZED:
            return sample
        if isinstance(sample, Object) and sample.type is type_:
            self.owners[path] = type_
            return Owner(path)
        if not isinstance(sample, Tensor) or sample.dtype not in NATIVE_DTYPES:
            return _Opaque()
        self.tensors[position] = sample.dtype, sample.ndim
        data, sizes, strides = (
            array_field(python_object, field).load(PTR)
            for field in (ArrayField.DATA, ArrayField.SIZES, ArrayField.STRIDES)
        )
        dims = [
            (sizes.at(I64, d).load(I64), strides.at(I64, d).load(I64)) for d in range(sample.ndim)
        ]
        return View(sample.dtype, position, data, dims, position)

    def _prepare(self, value: Any, type_: Type) -> tuple[Any, Type, Finisher | None]:
        """`value` in a form that can be boxed, that form's type, and how Python completes it."""
        if is_storable(type_):
            return self._lists.conformed(value, type_), type_, None
        if value is UNINITIALIZED:
            return None, types.NONE, None
        if isinstance(type_, TupleType) and type(value) is tuple:
            parts, part_types, finishers = zip(*map(self._prepare, value, type_.parts))
            finish = functools.partial(_finish_tuple, type_.python_class or tuple, finishers)
            return parts, TupleType(*part_types), finish
        if isinstance(value, View) and value.is_whole:
            return value.identity, types.INT, lambda identity, known: known[identity]
        if isinstance(value, Cell):
            # The result would have to be a view, which only the Python engine can make.
            self.function.jump_if(value.identity.equals(VIEW_IDENTITY), self._failure)
            content = self._compiler.elements.to_number(value)
            pair = TupleType(types.INT, tagged.kind_of(content))
            return (value.identity, content), pair, functools.partial(_finish_cell, value.dtype)
        if type_ is not types.NUMBER:
            raise NotScalarError(f"its result holds {an(type_)}")
        return value, tagged.kind_of(number(self.function, value)), None


class _Opaque:
    """An input that the code may pass around, but not look into."""


def _finish_tuple(
    class_: type, finishers: Sequence[Finisher | None], boxed: Any, known: dict[int, Any]
) -> Any:
    return class_(
        [finish(part, known) if finish else part for finish, part in zip(finishers, boxed)]
    )


def _finish_cell(dtype: DType, boxed: Any, known: dict[int, Any]) -> Any:
    identity, content = boxed
    if identity not in known:
        known[identity] = adopt(content, dtype)
    return known[identity]


def draft(input_types: Sequence[Type], samples: tuple[Any, ...], result: Type, body: Body) -> Draft:
    """Needs no LLVM, so it is a cheap way to learn whether code is scalar."""
    paths = {Path(position): type_ for position, type_ in enumerate(input_types)}
    resized: dict[Node, set[Type]] = {}
    Draft(paths, resized, samples, result, body)
    return Draft(paths, resized, samples, result, body)


class Unit:
    def __init__(self, drafted: Draft) -> None:
        self.shares_lists = drafted.shares_lists
        self._attributes = [path for path in drafted.paths if not path.is_input]
        self._owners = drafted.owners
        self._tensors, self._written = drafted.tensors, drafted.written
        self._finish = drafted.finish
        self._code = jit.Code(drafted.functions(), optimise=True)
        self._classes = tuple(drafted.classes)
        self.job = self._code.request()

    def finish(self) -> None:
        """Waits for `job`. Only then can the unit run."""
        self.job.wait()
        self._call = functools.partial(_SIGNATURE(self._code.addresses[0]), self._classes)

    def fits(self, inputs: tuple[Any, ...]) -> bool:
        """Whether the objects and tensors are like those that the code was compiled for."""
        values = self._fetch(inputs)
        return values is not None and self._tensors_of(values) is not None

    def _fetch(self, inputs: tuple[Any, ...]) -> list[Any] | None:
        # An owner comes before those that it holds, so each path can be followed.
        for path, type_ in self._owners.items():
            if not isinstance(owner := path.follow(inputs), Object) or owner.type is not type_:
                return None
        return [*inputs, *(path.follow(inputs) for path in self._attributes)]

    def _tensors_of(self, values: list[Any]) -> dict[int, Any] | None:
        for position, form in self._tensors.items():
            if (
                type(tensor := values[position]) is not Tensor
                or (tensor.dtype, tensor.ndim) != form
            ):
                return None
        return {position: values[position] for position in self._tensors}

    def run(self, inputs: tuple[Any, ...], copies_lists: bool = False) -> tuple[Any] | None:
        """The result in a tuple, or None if nothing was done."""
        seen: dict[int, int] = {}
        if not (self._attributes or self._tensors or self._finish):
            plain: tuple[Any] | None = self._call(inputs, None if copies_lists else seen, seen)
            return plain
        values = self._fetch(inputs)
        if values is None:
            return None
        known = self._tensors_of(values)
        if known is None or not all(known[p].storage.data.flags.writeable for p in self._written):
            return None
        for position, tensor in known.items():
            values[position] = tensor.array
        before = {position: values[position].copy() for position in self._written}
        for position in self._written:
            known[position].storage.prepare_write()
        result = None
        try:
            result = self._call(tuple(values), None if copies_lists else seen, seen)
        finally:
            if result is None:
                for position, contents in before.items():
                    np.copyto(values[position], contents)
        return (self._finish(result[0], known),) if result and self._finish else result
