"""Finds the NumPy calls that an operator comes to, by tracing the operator itself."""

from __future__ import annotations

import contextvars
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from relight.errors import Error
from relight.interpreter.stretches.members import TAKING_ANY_NUMBER, plain_name
from relight.interpreter.stretches.operands import ORDINARY_DTYPES, NoSpellingError, Operands
from relight.ir.graph import Node, Value
from relight.ops.registry.matching import operator_of
from relight.tensor.core import Array, Storage, Tensor, adopt
from relight.tensor.dtypes import INT64, DType
from relight.tensor.primitive import TRACER, Primitive, UntraceableError
from relight.tensor.primitives import movement
from relight.tensor.primitives.pointwise import Pointwise
from relight.tensor.primitives.reductions import Reduction
from relight.tensor.updates import Update, store_where

# What stands for a number that changes. No narrower integer dtype would leave it as it is.
_STAND_IN = (1 << 40) + 12345
# Other than 1, so that a dimension of size 1 is known to have been reduced.
_SIZE = 2
_MOST_DIMENSIONS = 8


class _Step(NamedTuple):
    function: Callable[..., Any]
    operands: list[str]


class _Probe:
    """A tracer that runs each primitive on stand-ins, and notes it as a step."""

    def __init__(self, operands: Operands) -> None:
        self._operands, self._writer = operands, operands.writer
        self._known: dict[Storage, tuple[str, Tensor]] = {}
        self.steps: dict[str, _Step] = {}
        # The numbers that no step has yet been seen to take.
        self.unseen: dict[float, str] = {}
        self.written: tuple[Tensor, str] | None = None
        # Where it is written, if not everywhere.
        self.mask: str | None = None

    def tensor(self, value: Value, array: str) -> Tensor:
        sample = self._operands.sample(value)
        if sample.ndim > _MOST_DIMENSIONS:
            raise NoSpellingError
        return self._named(array, adopt(np.ones((_SIZE,) * sample.ndim), sample.dtype))

    def number(self, value: Value) -> float:
        name = self._operands.number(value, int, float)
        stand_in: float = type(self._operands.sample(value))(_STAND_IN + len(self.unseen))
        self.unseen[stand_in] = name
        return stand_in

    def _named(self, name: str, tensor: Tensor) -> Tensor:
        self._known[tensor.storage] = name, tensor
        return tensor

    def name_of(self, tensor: Tensor) -> str:
        name, whole = self._known[tensor.storage]
        if (tensor.sizes, tensor.strides) == (whole.sizes, whole.strides):
            return name
        if tensor.sizes != tuple(size for size in whole.sizes if size != 1):
            raise NoSpellingError
        return f"{name}.squeeze({tuple(dim for dim, n in enumerate(whole.sizes) if n == 1)})"

    def apply(self, primitive: Primitive, args: tuple[Any, ...]) -> Tensor:
        result, bind = primitive.run(*args), self._writer.bind
        if result.dtype not in ORDINARY_DTYPES or not result.is_contiguous:
            raise NoSpellingError
        if primitive is movement.full and not result.sizes:
            return self._named(bind(result.array), result)
        if primitive is movement.convert:
            truncates = movement.truncates(args[0].dtype, result.dtype)
            function: Callable[..., Any] = movement.truncated if truncates else np.array
            step = _Step(function, [self.name_of(args[0]), bind(result.dtype.numpy)])
        elif isinstance(primitive, Reduction):
            step = _Step(primitive.function, [self.name_of(args[0]), bind(args[1])])
        elif isinstance(primitive, Pointwise) and primitive.body(*args).dtype == result.dtype.numpy:
            dtype = [arg for arg in args if isinstance(arg, Tensor)][-1].dtype
            step = _Step(primitive.function, [self._operand(arg, dtype) for arg in args])
        else:
            raise NoSpellingError
        name = self._writer.fresh_name()
        self.steps[name] = step
        return self._named(name, result)

    def _operand(self, arg: Any, dtype: DType) -> str:
        if isinstance(arg, Tensor):
            return self.name_of(arg)
        if arg in self.unseen and (dtype.is_floating or dtype is INT64):
            return f"float({self.unseen.pop(arg)})" if dtype.is_floating else self.unseen.pop(arg)
        # NumPy takes twice as long over a Python number as over a 0-d array.
        return self._writer.bind(np.array(arg, dtype.numpy))

    def write(self, target: Tensor, source: Tensor) -> None:
        # The source has been broadcast, which NumPy will do again.
        self.written = target, self._known[source.storage][0]

    def write_part(self, target: Tensor, update: Update) -> None:
        update.store()

    def write_where(self, target: Tensor, mask: Tensor, values: Tensor) -> None:
        self.write(target, values)
        self.mask = self._known[mask.storage][0]

    def read(self, tensor: Tensor) -> Array:
        raise NoSpellingError

    def emit(self) -> None:
        for name, step in self.steps.items():
            self._writer.line(f"{name} = {self._writer.call(step.function, *step.operands)}")


def _traced(operands: Operands, node: Node, writes: bool) -> tuple[_Probe, list[Any], Tensor]:
    probe, operator = _Probe(operands), operator_of(node)
    args: list[Any] = []
    for value, formal in zip(node.inputs, operator.schema.arguments):
        if operands.is_known(value):
            args.append(operands.constant(value))
        elif isinstance(operands.sample(value), Tensor):
            array = operands.array(value) if writes else operands.row_major_array(value)
            args.append(probe.tensor(value, array))
        elif plain_name(node) in TAKING_ANY_NUMBER and formal.name in ("other", "min", "max"):
            args.append(probe.number(value))
        else:
            raise NoSpellingError
    context = contextvars.copy_context()
    context.run(TRACER.set, probe)
    try:
        result = context.run(operator.function, *args)
    except (Error, UntraceableError):
        raise NoSpellingError from None
    if probe.unseen:
        raise NoSpellingError
    return probe, args, result


def spell_result(operands: Operands, node: Node) -> None:
    probe, args, result = _traced(operands, node, writes=False)
    if probe.written:
        raise NoSpellingError
    if result is args[0]:
        return operands.set_view(node.output, operands.array(node.inputs[0]), node.inputs[0])
    values = probe.name_of(result)
    if values.partition(".")[0] not in probe.steps:
        raise NoSpellingError
    probe.emit()
    operands.set_fresh(node.output, values)


def _fits(mask: Array, target: Array) -> bool:
    return bool(np.broadcast_shapes(mask.shape, target.shape) == target.shape)


def spell_write(operands: Operands, node: Node) -> None:
    probe, args, _ = _traced(operands, node, writes=True)
    if not probe.written or probe.written[0].storage is not args[0].storage:
        raise NoSpellingError
    writer, source = operands.writer, probe.written[1]
    last = None if probe.mask else probe.steps.get(source)
    if last and isinstance(last.function, np.ufunc):
        del probe.steps[source]
    probe.emit()
    target = operands.writable_array(node.inputs[0])
    if last and isinstance(last.function, np.ufunc):
        writer.line(writer.call(last.function, *last.operands, f"out={target}"))
    elif probe.mask:
        for operand in (probe.mask, source):
            operands.require(f"not {writer.call(np.may_share_memory, target, operand)}")
        operands.require(
            f"{probe.mask}.shape == {target}.shape or " + writer.call(_fits, probe.mask, target)
        )
        writer.line(writer.call(store_where, target, probe.mask, source))
    else:
        writer.line(f"{target}[...] = {source}")
