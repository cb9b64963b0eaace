"""Calls the routine that `operators.table` has for an operation."""

from __future__ import annotations

import functools
import typing
from collections.abc import Sequence
from typing import Any

from relight.native.host.cells import Cells
from relight.native.host.emitter import Emitter, read, store_cells
from relight.native.host.lists import Lists
from relight.native.host.operations import Operation
from relight.native.host.operators.lists import ListOrTuple, tuple_of
from relight.native.host.operators.opaque_types import always_declines
from relight.native.host.operators.table import routines_for
from relight.native.host.values import (
    Boxed,
    Items,
    ListRef,
    NoNativeCodeError,
    item_tag_of,
    number,
    tag_of,
)
from relight.native.llvm.builder import I8, Val
from relight.native.routines.language import emit_call
from relight.native.runtime import values as blocks
from relight.native.runtime.values import FIRST_BLOCK_TAG, MIXED, Cell, Tag
from relight.types.structural import BOOL, FLOAT, INT, ListType, Type, alternatives

_NUMBERS = {bool: BOOL, int: INT, float: FLOAT}
# The tags that each kind of parameter takes.
_TAGS: dict[Any, tuple[int, ...]] = {
    blocks.String: (Tag.STRING,),
    blocks.Tuple: (Tag.TUPLE,),
    blocks.List: (Tag.LIST,),
    blocks.Dict: (Tag.DICT,),
    blocks.Set: (Tag.SET,),
    blocks.Object: (Tag.OBJECT,),
    blocks.Tensor: (Tag.TENSOR,),
    blocks.Block: tuple(tag for tag in Tag if tag >= FIRST_BLOCK_TAG),
    ListOrTuple: (Tag.LIST, Tag.TUPLE),
}
_NOT_INPUTS = ("context", "item_tag", "rest", "rest_count")
# The time of a call that does little.
_NANOSECONDS = 20


def _takes(hint: Any, type_: Type) -> bool:
    if hint in _NUMBERS or hint is Cell:
        return hint is Cell or _NUMBERS[hint] is type_
    return bool(alternatives(type_)) and all(tag_of(t) in _TAGS[hint] for t in alternatives(type_))


def _fits(routine: Any, inputs: Sequence[Type]) -> bool:
    hints = [hint for name, hint in routine.formals.items() if name not in _NOT_INPUTS]
    extra = len(inputs) - len(hints)
    has_room = extra == 0 or (extra > 0 and "rest" in routine.formals)
    return has_room and all(map(_takes, hints, inputs)) and not always_declines(routine, inputs)


@functools.cache
def _result_hint(routine: Any) -> Any:
    return typing.get_type_hints(routine.source)["return"]


class RoutineCalls:
    def __init__(self, emitter: Emitter, cells: Cells, lists: Lists) -> None:
        self._emitter, self._function = emitter, emitter.function
        self._cells, self._lists = cells, lists

    def emit(self, operation: Operation, args: Sequence[Any]) -> list[Any]:
        given = [value.type for value in operation.inputs]
        routine = next((each for each in routines_for(operation.name) if _fits(each, given)), None)
        if routine is None:
            raise NoNativeCodeError
        emitter, outputs = self._emitter, [value.type for value in operation.outputs]
        passed = self._arguments(routine, [*zip(args, given)], outputs)
        result = emit_call(self._function, routine, *passed, on_decline=emitter.exits.decline_if)
        emitter.allocations += "context" in routine.formals
        emitter.spend(_NANOSECONDS)
        if operation.writes_input:
            self._lists.note_resize()
        if not outputs:
            return []
        hint = _result_hint(routine)
        if hint is blocks.List and tag_of(outputs[0]) == Tag.TUPLE:
            class_ = self._cells.atom(outputs[0].python_class)
            result = emitter.call(tuple_of, emitter.context, result, class_)
            hint = blocks.Tuple
        value = self._result(result, hint, outputs[0].python_class)
        return [*value] if outputs[1:] else [value]

    def _arguments(
        self, routine: Any, inputs: list[tuple[Any, Type]], outputs: Sequence[Type]
    ) -> list[Any]:
        passed: list[Any] = []
        for name, hint in routine.formals.items():
            if name == "context":
                passed.append(self._emitter.context)
            elif name == "item_tag":
                is_list = isinstance(outputs[0], ListType)
                passed.append(item_tag_of(outputs[0].parts[0]) if is_list else MIXED)
            elif name == "rest":
                passed.append(self._function.slot(16 * len(inputs)))
                store_cells(passed[-1], [self._cells.box(value) for value, _ in inputs])
            elif name == "rest_count":
                passed.append(len(inputs))
            else:
                passed.append(self._argument(*inputs.pop(0), hint))
        return passed

    def _argument(self, value: Any, type_: Type, hint: Any) -> Val | tuple[Val, Val]:
        if hint in _NUMBERS:
            return number(self._function, self._cells.conform(value, type_))
        if isinstance(type_, ListType):
            value = self._cells.conform(value, type_)
        if isinstance(value, ListRef) and hint is blocks.List and not value.may_be_unset:
            return self._cells.header_of(value)
        boxed = self._cells.box(value)
        if hint is not Cell:
            self._emitter.exits.decline_if(boxed.lacks_tag(*_TAGS[hint]))
        return boxed.cell if hint in (Cell, ListOrTuple) else boxed.address

    def _result(self, result: Any, hint: Any, class_: type | None = None) -> Any:
        if hint in _NUMBERS:
            return result
        if hint is Cell:
            return Boxed(*result)
        if typing.get_origin(hint) is tuple:
            return Items(map(self._result, result, typing.get_args(hint)), class_)
        if hint is type(None):
            return None
        if hint in (blocks.Block, blocks.Dict):
            tag = read(result, blocks.Block, "tag", I8).cast("zext", "i64")
            return Boxed(tag, result.cast("ptrtoint", "i64"))
        return self._cells.block(_TAGS[hint][0], result)
