"""One compiled piece of scalar code, with the Python that calls it."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

from relight.errors import an
from relight.ir.graph import Node
from relight.native.host import boxing, direct, heap, tagged, undo
from relight.native.host.compiler import Compiler
from relight.native.host.elements import VIEW_IDENTITY, Cell, View
from relight.native.host.lists import Lists
from relight.native.host.values import (
    NotScalarError,
    Owner,
    Path,
    is_storable,
    lists_in,
    number,
)
from relight.native.kernels.abi import NATIVE_DTYPES
from relight.native.kernels.driver import ArrayField, array_field
from relight.native.llvm import jit
from relight.native.llvm.builder import I64, PTR, VOID, Function, Val
from relight.tensor.core import Tensor, adopt
from relight.tensor.dtypes import DType, default_float, watching_default
from relight.types import structural as types
from relight.types.structural import ListType, TupleType, Type
from relight.values.conformance import type_of
from relight.values.objects import UNINITIALIZED, Object

# Emits the code, given the values of the inputs, and gives its result.
Body = Callable[[Compiler, list[Any]], Any]
# Makes a result of its boxed form, given the tensors known so far by their identities.
Finisher = Callable[[Any, dict[int, Any]], Any]

# The result in a tuple, None if the code gave up, or False if it ran out of its allowance.
Outcome = tuple[Any] | Literal[False] | None

_SIGNATURE = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 5, ctypes.c_int64)
_SAMPLED_ITEMS = 4


class Findings:
    """What emitting the body finds out, and the code before the body needs."""

    def __init__(self, input_types: Sequence[Type]) -> None:
        # Where each of the values comes from.
        self.paths = {Path(position): type_ for position, type_ in enumerate(input_types)}
        # The element types of the lists that each loop resizes, and of those that change at all.
        self.resized: dict[Node, set[Type]] = {}
        self.changed: set[Type] = set()
        self.writes_tensors = False


class Draft:
    """The LLVM IR of `(classes, values, seen by arguments, seen by attributes, allowance)`.

    That gives an `Outcome`, and without a result it has changed nothing. The allowance counts the
    items that it may unbox, or if it `is_direct`, the trips that it may take.
    """

    def __init__(
        self,
        findings: Findings,
        samples: tuple[Any, ...],
        result: Type,
        body: Body,
        is_direct: bool,
    ) -> None:
        self.function = function = Function("scalar_code", PTR, [PTR, PTR, PTR, PTR, I64])
        self.paths, self._samples = findings.paths, samples
        self.tensors: dict[int, tuple[DType, int]] = {}
        self.owners: dict[Path, Type] = {}
        self._findings = findings
        self._values: dict[Path, Any] = {}
        self._failed, self._failed_without_gil = function.labels(2)
        self._failure = self._failed
        kind = direct.DirectLists if is_direct else Lists
        lists = self._lists = kind(
            function,
            heap.new_heap(function),
            lambda condition: function.jump_if(condition, self._failure),
        )
        trips_between_polls = lists.fuel.get()
        lists.fuel.set(function.parameters[-1])
        if isinstance(lists, direct.DirectLists):
            self._boxing: boxing.Boxing = lists.boxing
            lists.start(function.parameters[0])
        else:
            self._boxing = boxing.Boxing(lists, findings.changed)
        if findings.writes_tensors:
            undo.start(lists)
        self.classes = self._boxing.classes
        self._compiler = Compiler(lists, self._value_at, findings.resized)
        inputs = [self._value_at(path, type_) for path, type_ in list(self.paths.items())]
        self._compiler.in_scope += inputs
        self.shares_lists = any(
            not path.is_input and lists_in(value) for path, value in self._values.items()
        )
        thread = None if is_direct else self._release_gil(trips_between_polls)
        with watching_default() as self.default_dtypes:
            value = body(self._compiler, inputs[: len(samples)])
        self._compiler.elements.check_copies()
        prepared, boxed_type, self.finish = self._prepare(value, result)
        self._end(thread, (prepared,), TupleType(boxed_type))
        self.has_loop = self._compiler.has_loop
        self.written = {
            each.source for each in self._compiler.elements.written if isinstance(each, View)
        }
        findings.changed |= lists.changed
        findings.writes_tensors = bool(self.written)

    def _release_gil(self, fuel: Val) -> Val:
        self._lists.fuel.set(fuel)
        heap.start_asking(self._lists.heap)
        self._failure = self._failed_without_gil
        return self.function.call(PTR, "PyEval_SaveThread")

    def _end(self, thread: Val | None, result: tuple[Any], type_: Type) -> None:
        function, fuel = self.function, self._lists.fuel

        def take_gil(thread: Val) -> None:
            function.call(VOID, "PyEval_RestoreThread", thread)
            fuel.set(function.word(0))
            self._failure = self._failed

        if thread:
            take_gil(thread)
            self._boxing.check_lengths()
        boxed = self._boxing.box(function, result, type_)
        self._boxing.write_back()
        self._free(restores=False)
        function.return_(boxed)
        if thread:
            function.place(self._failed_without_gil)
            take_gil(thread)
        function.place(self._failed)
        self._free(restores=True)
        outcomes = (boxing.address_of(function, each) for each in (False, None))
        function.return_(boxing.new_reference((fuel.get() < 0).select(*outcomes)))

    def _free(self, restores: bool) -> None:
        if self._findings.writes_tensors:
            undo.end(self._lists.heap, restores)
        if isinstance(self._lists, direct.DirectLists):
            self._lists.end(restores)
        else:
            self.function.call(VOID, "free_all", self._lists.heap)

    def functions(self) -> list[Function]:
        recursive = self._compiler.recursion.functions.values()
        runtime = direct if isinstance(self._lists, direct.DirectLists) else heap
        undoing = undo.runtime_functions() if self.written else []
        boxers = self._boxing.functions()
        return [self.function, *recursive, *boxers, *runtime.runtime_functions(), *undoing]

    def _value_at(self, path: Path, type_: Type) -> Any:
        if path not in self._values:
            self.paths.setdefault(path, type_)
            self._values[path] = self._take(path, type_, list(self.paths).index(path))
        return self._values[path]

    def _take(self, path: Path, type_: Type, position: int) -> Any:
        _, values, *seen, _ = self.function.parameters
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


def draft(
    input_types: Sequence[Type], samples: tuple[Any, ...], result: Type, body: Body, is_direct: bool
) -> Draft:
    """Needs no LLVM, so it is a cheap way to learn whether code is scalar."""
    findings = Findings(input_types)
    Draft(findings, samples, result, body, is_direct)
    return Draft(findings, samples, result, body, is_direct)


def _estimated_items(value: Any) -> int:
    """How many items unboxing it would take, to judge by a few from each list."""
    if type(value) is not list:
        return sum(map(_estimated_items, value)) if isinstance(value, tuple) else 0
    sampled = value[:: len(value) // _SAMPLED_ITEMS + 1] + value[-1:]
    inner = sum(map(_estimated_items, sampled)) * len(value) // max(len(sampled), 1)
    return boxing.ITEMS_PER_LIST + len(value) + inner


class Unit:
    def __init__(self, drafted: Draft) -> None:
        self.shares_lists = drafted.shares_lists
        self._attributes = [path for path in drafted.paths if not path.is_input]
        self._with_lists = [
            position
            for position, type_ in enumerate(drafted.paths.values())
            if is_storable(type_) and any(isinstance(part, ListType) for part in type_.walk())
        ]
        self._owners = drafted.owners
        self._tensors, self._written = drafted.tensors, drafted.written
        self._finish = drafted.finish
        self._default_dtypes = drafted.default_dtypes
        self._is_plain = not (
            self._attributes or self._tensors or self._finish or self._default_dtypes
        )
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

    def estimated_items(self, inputs: tuple[Any, ...]) -> int:
        values = self._fetch(inputs) or ()
        return sum(_estimated_items(values[position]) for position in self._with_lists if values)

    def _fetch(self, inputs: tuple[Any, ...]) -> list[Any] | None:
        if self._default_dtypes and self._default_dtypes != {default_float()}:
            return None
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

    def run(self, inputs: tuple[Any, ...], allowance: int, copies_lists: bool = False) -> Outcome:
        seen: dict[int, int] = {}
        if self._is_plain:
            plain: Outcome = self._call(inputs, None if copies_lists else seen, seen, allowance)
            return plain
        values = self._fetch(inputs)
        if values is None:
            return None
        known = self._tensors_of(values)
        if known is None or not all(known[p].storage.data.flags.writeable for p in self._written):
            return None
        for position, tensor in known.items():
            values[position] = tensor.array
        for position in self._written:
            known[position].storage.prepare_write()
        result: Outcome = self._call(tuple(values), None if copies_lists else seen, seen, allowance)
        return (self._finish(result[0], known),) if result and self._finish else result
