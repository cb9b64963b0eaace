"""Writes what a region does after its steps: it makes its values, and then has its effects."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from relight.native.regions.recording.assembly import inline_cell
from relight.native.regions.recording.capture import (
    Captured,
    Viewed,
    class_of_tuple,
    require_replayable,
)
from relight.native.regions.recording.recorder import Recorder
from relight.native.regions.recording.size_operators import pinned
from relight.native.regions.recording.tracer import TracedStorage
from relight.native.runtime.region_code import Op
from relight.native.runtime.values import MIXED, Tag
from relight.native.shapes.symbolic import Symbolic
from relight.tensor.composite import Composite
from relight.tensor.core import Number, Tensor
from relight.tensor.dtypes import BOOL, FLOAT64, INT64
from relight.tensor.primitive import UntraceableError
from relight.tensor.quantization import Quantized
from relight.values.changes import contents_of, dict_changes, same_items
from relight.values.objects import Object

_NUMBER_TAGS = {BOOL: Tag.BOOL, INT64: Tag.INT, FLOAT64: Tag.FLOAT}
_BLOCK_TAGS: dict[type, Tag] = {
    str: Tag.STRING,
    tuple: Tag.TUPLE,
    list: Tag.LIST,
    dict: Tag.DICT,
    Tensor: Tag.TENSOR,
    Object: Tag.OBJECT,
}


def _tag_in_list(value: Any) -> int:
    """The `item_tag` that a list needs for it, unless that is `MIXED`."""
    if type(value) is Number:
        return _NUMBER_TAGS[value.dtype]
    if cell := inline_cell(0 if type(value) is Symbolic else value):
        return cell.tag
    return next((tag for class_, tag in _BLOCK_TAGS.items() if isinstance(value, class_)), MIXED)


class Ending:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._capture = recorder, recorder.capture
        self._assembler = recorder.capture.assembler
        self._emit, self._assign = self._assembler.ending.emit, self._assembler.ending.assign
        # The register of each value that has been made, by its id. Keeping it reserves the id.
        self._made: dict[int, tuple[int, Any]] = {}
        self._outputs: dict[TracedStorage, int] = {}
        # The registers of the tensors that are made on each storage, by their lineage.
        self._families: dict[TracedStorage, dict[object, list[int]]] = defaultdict(dict)
        self._assigned: dict[int, list[int]] = defaultdict(list)
        for owner, slot in recorder.assigned:
            self._assigned[owner].append(slot)

    def write(self, result: Any) -> list[Captured]:
        """Gives the containers and objects from outside that the call changes."""
        captured, contents = self._capture.captured, self._capture.contents
        changed = [
            captured[key]
            for key, before in contents.items()
            if not same_items(contents_of(captured[key].stand_in), contents_of(before))
        ]
        changed += [captured[key] for key in self._assigned if key in captured]
        returned = self._register(result)
        for entry in changed:
            self._change(entry)
        calls = [
            (each.function, [*map(self._register, each.args)]) for each in self._recorder.outputs
        ]
        for storage, families in self._families.items():
            # A new storage whose tensors all share one gradient history needs no detaching.
            if storage.real or len(families) > 1:
                families.pop(None, None)
                for registers in families.values():
                    self._emit(Op.DETACH, *registers)
        for function, args in calls:
            self._assembler.ending.call(function, *args)
        self._emit(Op.RETURN, returned)
        return changed

    def _change(self, entry: Captured) -> None:
        (register, _, is_stable, *_), _, after = entry
        self._capture.guard(Op.MAY_CHANGE, register)
        if isinstance(after, Object):
            for slot in self._assigned[id(after)]:
                if is_stable:
                    # The slot is then volatile, and so has no watchers to tell.
                    self._capture.assumptions.note_assigned(register, slot)
                else:
                    self._capture.guard(Op.MAY_ASSIGN, register, slot)
            self._set_slots(register, after)
        elif isinstance(after, list):
            for tag in sorted({*map(_tag_in_list, after)}):
                self._capture.guard(Op.MAY_HOLD, register, tag)
            self._emit(Op.FILL, register, *map(self._register, after))
        else:
            self._change_dict(register, self._capture.contents[id(after)], after)

    def _change_dict(self, register: int, before: dict[Any, Any], after: dict[Any, Any]) -> None:
        removed, changed = dict_changes(before, after)
        indices = {key: index for index, key in enumerate(before)}
        removed_indices = [indices.pop(key) for key in removed]
        for key, item in changed.items():
            if key in indices:
                self._emit(Op.SET_ENTRY, register, indices[key], self._register(item))
        for index in reversed(removed_indices):
            self._emit(Op.REMOVE_ENTRY, register, index)
        for key, item in changed.items():
            if key not in indices:
                self._emit(Op.ADD_ENTRY, register, self._register(key), self._register(item))

    def _set_slots(self, register: int, owner: Object) -> None:
        for slot in self._assigned.get(id(owner), ()):
            value = self._register(self._recorder.slots[id(owner), slot])
            self._emit(Op.SET_SLOT, register, slot, value)

    def _register(self, value: Any) -> int:
        """That of the real counterpart of a stand-in. Each is made once."""
        if entry := self._capture.captured.get(id(value)):
            return entry.place.register
        if id(value) not in self._made:
            require_replayable(value)
            # A container is noted before it is filled, since it may hold itself.
            register, _ = self._made[id(value)] = self._make(value), value
            self._fill(register, value)
        return self._made[id(value)][0]

    def _make(self, value: Any) -> int:
        if type(value) is Symbolic:
            return self._assign(Op.INT, self._assembler.run_of(value))
        if isinstance(value, Tensor):
            return self._tensor(value)
        if isinstance(value, tuple):
            return self._assign(Op.TUPLE, class_of_tuple(value), *map(self._register, value))
        if isinstance(value, Object):
            return self._assign(Op.OBJECT, value.type, len(value.slots))
        if isinstance(value, (list, dict)):
            return self._assign(Op.LIST if isinstance(value, list) else Op.DICT)
        if cell := inline_cell(value):
            return self._assign(Op.CELL, *cell)
        constant = pinned(value) if type(value) is slice else value
        return self._assembler.guards.assign(Op.CONSTANT, constant)

    def _fill(self, register: int, value: Any) -> None:
        if isinstance(value, Object):
            self._set_slots(register, value)
        elif isinstance(value, list) and value:
            self._emit(Op.FILL, register, *map(self._register, value))
        elif isinstance(value, dict):
            for key, item in value.items():
                self._emit(Op.ADD_ENTRY, register, self._register(key), self._register(item))

    def _tensor(self, tensor: Tensor) -> int:
        if isinstance(tensor, Composite):
            raise UntraceableError("a sparse tensor outlasts it")
        storage, dtype = tensor.storage, tensor.dtype
        assert isinstance(storage, TracedStorage)
        if isinstance(dtype, Quantized):
            raise UntraceableError(f"{dtype} has no native kernels")
        if storage.is_conjugate:
            # Only the Python engine can renew it when its original is written.
            raise UntraceableError("the result of `conj` outlasts it")
        if type(tensor) is Number:
            return self._assign(Op.NUMBER, self._output(storage), _NUMBER_TAGS[dtype])
        offset, lineage = tensor.offset * dtype.size, tensor.lineage
        if storage.real:
            place, real, stand_in = self._capture.by_leaf[storage.leaf]
            # A later call's tensor might not start at a whole element of this dtype.
            if dtype.size > real.dtype.size or isinstance(real.dtype, Quantized):
                raise UntraceableError("a view of a tensor as another dtype leaves the call")
            self._capture.guard(Op.IS_TENSOR, place.register, real.dtype.code, real.ndim)
            viewed = Viewed(storage, place.register, stand_in.offset)
            if isinstance(lineage, Viewed) and lineage.storage is storage:
                viewed, lineage = lineage, None
            op, source, offset = Op.VIEW, viewed.register, offset - viewed.offset * real.dtype.size
        else:
            op, source = Op.TENSOR, self._output(storage)
        layout = self._assembler.run_of(offset, *tensor.sizes, *tensor.strides)
        register = self._assign(op, source, dtype.code, tensor.ndim, layout)
        self._families[storage].setdefault(lineage, []).append(register)
        return register

    def _output(self, storage: TracedStorage) -> int:
        """Its position among the trace's outputs."""
        if storage not in self._outputs:
            tracer = self._recorder.tracer
            self._outputs[storage] = tracer.outputs.index(tracer.output(storage))
        return self._outputs[storage]
