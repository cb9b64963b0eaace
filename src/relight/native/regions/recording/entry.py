"""Writes a plan's entry: the Python around its one native call.

`entry(args, export)` checks the guards, allocates the outputs, makes the call, applies the
effects and builds the result, or else returns `MISS` having changed nothing. Given an `export`
function, it takes the caller's own arrays and gives the caller's own result.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from relight.interpreter.writer import tuple_display
from relight.ir.function import Function
from relight.native.entry_protocol import MISS, SEES_MARKS, WRITES_ARGUMENTS, Entry
from relight.native.regions.planning.instances import Instances
from relight.native.regions.recording.capture import Captured, require_replayable
from relight.native.regions.recording.gradients import RecordedGradients
from relight.native.regions.recording.rolling.recorder import RollingRecorder
from relight.native.regions.recording.size_operators import pinned
from relight.native.regions.recording.symbol_choice import CallSymbols
from relight.native.regions.recording.tracer import TracedStorage, storage_of
from relight.native.regions.repetition import unlink_loops
from relight.native.regions.trace import Input
from relight.native.shapes.symbolic import Symbolic
from relight.tensor.core import Number, Storage, Tensor, Watcher
from relight.tensor.interop import Exchange, share, to_numpy
from relight.tensor.primitive import UntraceableError
from relight.tensor.sizes import is_symbolic
from relight.types import structural as types
from relight.types.structural import Type
from relight.values.changes import dict_changes, list_changes
from relight.values.objects import Object
from relight.values.traversal import reachable


class Recording:
    """One recorded call. `finish` makes its entry, once there is native code for its trace."""

    def __init__(self, watcher: Watcher, symbols: CallSymbols, may_roll: bool = True) -> None:
        self._recorder = RollingRecorder(watcher, symbols, may_roll)
        self._capture = self._recorder.capture
        self._writer = self._capture.writer
        self.tracer = self._recorder.tracer
        self._arrays: dict[TracedStorage, tuple[str, Tensor | None]] = {}
        self._allocations: list[str] = []
        self._names: dict[int, str] = {}
        self._storages: dict[TracedStorage, str] = {}
        self._lineages: dict[object, str] = {}
        self._escaped: list[Captured] = []
        self._keep_alive: list[Any] = []
        # A caller's result has a copy of each list and dict, by these ids. That shows if one of
        # them can also be reached in another way.
        self._copied: set[int] = set()
        self._copies_show = False
        # The new storages that the state or several results are on.
        self._shared: set[Storage] = set()
        self.symbols = symbols
        # The names of the symbolic sizes that the entry needs.
        self.sizes: dict[Symbolic, str] = {}

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # While Python exits, the globals of a module may already be None. And a signal may have
        # stopped `__init__`.
        if not is_finalizing() and hasattr(self, "tracer"):
            unlink_loops(self.tracer.nodes)

    @property
    def has_rolled(self) -> bool:
        return self._recorder.has_rolled

    def record(self, function: Function, receiver: Object | None, args: Sequence[Any]) -> None:
        writer, capture = self._writer, self._capture
        names = [writer.fresh_name() for _ in args]
        capture.guard(f"len(args) == {len(args)}")
        writer.line(f"{tuple_display(names)} = args")
        gradients = self._gradients = RecordedGradients(capture, function, receiver, args)
        stand_ins = [capture.receiver(receiver)] if receiver else []
        stand_ins += map(capture.argument, range(len(args)), names, args)
        result = self._recorder.record(function, stand_ins, gradients)
        self.leaves_gradients = gradients.escapes
        self._guard_distinct()
        self._guards, writer.lines = writer.lines, []
        self._write_effects()
        self._write_result(result, function.schema.result)
        self.trace = self.tracer.finish()
        read = set(self.trace.reads())
        self.inputs = [
            leaf
            for leaf in self.tracer.inputs()
            if leaf in read or isinstance(capture.by_leaf[leaf].real, Tensor)
        ]
        self.writes_state = any(entry.place.is_state for entry in self._changed())
        self.writes_state |= gradients.changes_state
        self.reads_state = self.writes_state or capture.reads_state

    def _changed(self) -> list[Captured]:
        """The tensors, containers and objects from outside that the call changes."""
        captured, by_leaf = self._capture.captured, self._capture.by_leaf
        return [
            *(by_leaf[leaf] for leaf in self.trace.written()),
            *self._changed_containers(),
            *(captured[owner] for owner, _ in self._recorder.assigned if owner in captured),
        ]

    def finish(self, instances: Instances, shares_arguments: bool) -> Entry:
        """An instance takes the arrays of `inputs` and of the trace's outputs; 0 is success."""
        writer = self._writer
        ending, writer.lines = writer.lines, self._guards
        keeps_container = any(
            entry.place.is_argument and not isinstance(entry.real, Tensor)
            for entry in self._escaped
        )
        if keeps_container or (shares_arguments and self._copies_show):
            self._capture.guard("export is None")
        written = self.trace.written()
        arrays = [self._input_array(leaf, leaf in written) for leaf in self.inputs]
        run = self._instance(instances)
        for line in self._allocations:
            writer.line(line)
        arrays += [name for name, _ in self._arrays.values()]
        writer.line(f"if {run}({', '.join(arrays)}): return {writer.bind(MISS)}")
        for place, real, _ in {entry.place: entry for entry in self._escaped}.values():
            if place.is_argument and isinstance(real, Tensor):
                take = f"(export.take if {self._is_exchange()} else {writer.bind(share)})"
                writer.line(f"if export: {place.code} = {take}({place.code})")
        writer.lines += ending
        entry = writer.finish(["args", "export"])
        if any(self._capture.by_leaf[leaf].place.is_argument for leaf in written):
            setattr(entry, WRITES_ARGUMENTS, True)
        if self._capture.marks is not None:
            setattr(entry, SEES_MARKS, True)
        return entry

    def _is_exchange(self) -> str:
        return f"type(export) is {self._writer.bind(Exchange)}"

    def _instance(self, instances: Instances) -> str:
        """Finds the native call for this call's sizes, and names those that the entry needs."""
        writer, given = self._writer, []
        if not self.symbols.sources:
            return writer.bind(instances[()][0])
        tensor, array = writer.bind(Tensor), writer.bind(np.ndarray)
        for code, rank, dim, is_stride in self.symbols.sources:
            if is_stride:
                other = f"[s // {code}.itemsize for s in {code}.strides]"
                other += f" if type({code}) is {array} else ()"
                code = writer.assign(f"{code}.strides if type({code}) is {tensor} else {other}")
                self._capture.guard(f"len({code}) == {rank} and {code}[{dim}] >= 0")
            elif rank:
                other = f"{code}.shape if type({code}) is {array} else ()"
                code = writer.assign(f"{code}.sizes if type({code}) is {tensor} else {other}")
                self._capture.guard(f"len({code}) == {rank}")
            given.append(f"{code}[{dim}]" if rank else code)
        instance = writer.assign(f"{writer.bind(instances)}[{tuple_display(given)}]")
        run = writer.fresh_name()
        self._capture.guard(instance)
        writer.line(f"{tuple_display([run, *self.sizes.values()])} = {instance}")
        return run

    def _constant(self, value: Any) -> str:
        """An expression for a value that may be, or hold, a symbolic size."""
        if type(value) is Symbolic:
            return self.sizes.setdefault(value, self._writer.fresh_name())
        if type(value) is tuple and is_symbolic(*value):
            return tuple_display(map(self._constant, value))
        return self._writer.bind(pinned(value) if type(value) is slice else value)

    def _input_array(self, leaf: Input, is_written: bool) -> str:
        (code, _, is_stable, is_argument, _), real, _ = self._capture.by_leaf[leaf]
        writer = self._writer
        if not isinstance(real, Tensor):
            return f"{writer.bind(np.array)}({code}, {writer.bind(leaf.dtype.numpy)})"
        is_tensor = f"type({code}) is {writer.bind(Tensor)}" if is_argument else "True"
        # A quantized tensor has no array to offer.
        has_dtype = f"{code}.dtype is {writer.bind(leaf.dtype)}"
        if not is_stable:
            self._capture.guard(f"not ({is_tensor}) or {has_dtype}" if is_argument else has_dtype)
        if is_written:
            with writer.suite(f"if {is_tensor}:"):
                # A weight has watchers to tell, which recording again will do.
                self._capture.guard(f"{code}.storage.watchers is None")
                writer.line(f"{code}.storage.is_written = True")
        return f"({code}.array if {is_tensor} else {code})" if is_argument else f"{code}.array"

    def _changed_containers(self) -> list[Captured]:
        def listed(container: Any) -> list[Any]:
            return [*container, *container.values()] if isinstance(container, dict) else container

        changed = []
        for key, before in self._capture.contents.items():
            entry = self._capture.captured[key]
            if list(map(id, listed(entry.stand_in))) != list(map(id, listed(before))):
                changed.append(entry)
        return changed

    def _guard_distinct(self) -> None:
        """What the call changes must not turn out to be something else that it reads."""
        captured = self._capture.captured
        owners = {owner for owner, _ in self._recorder.assigned} & captured.keys()
        for changed in [
            *self._changed_containers(),
            *self._gradients.watched,
            *(captured[key] for key in owners),
        ]:
            for other in captured.values():
                is_alike = other is not changed and type(other.real) is type(changed.real)
                if is_alike and not (changed.place.is_stable and other.place.is_stable):
                    self._capture.guard(f"{changed.place.code} is not {other.place.code}")

    def _write_effects(self) -> None:
        writer, captured = self._writer, self._capture.captured
        for entry in self._changed_containers():
            target = self._internal(entry.stand_in)
            before, after = self._capture.contents[id(entry.stand_in)], entry.stand_in
            if isinstance(after, list):
                for bounds, items in list_changes(before, after):
                    contents = self._display(items, self._internal)
                    writer.line(f"{target}[{writer.bind(bounds)}] = {contents}")
                continue
            require_replayable(after)
            removed, changed = dict_changes(before, after)
            for key in removed:
                writer.line(f"{target}.pop({self._internal(key)}, None)")
            writer.line(f"{target}.update({self._display(changed, self._internal)})")
        for owner, slot in self._recorder.assigned:
            if owner in captured:
                place = captured[owner].place
                value = self._internal(self._recorder.slots[owner, slot])
                # The slot is volatile, so a known owner has no watchers to tell.
                action = f"slots[{slot}] = {value}" if place.is_stable else f"set({slot}, {value})"
                writer.line(f"{place.code}.{action}")
        for function, args in self._recorder.outputs:
            writer.line(f"{writer.bind(function)}({', '.join(map(self._internal, args))})")

    def _write_result(self, result: Any, type_: Type) -> None:
        writer = self._writer
        if not types.is_ordinary(type_):
            value = self._internal(result)
            writer.line(f"return export({value}) if export else {value}")
            return
        given = Counter(part.storage for part in reachable(result) if type(part) is Tensor)
        self._shared = {*self._storages, *(each for each in given if given[each] > 1)}
        exported = self._exported(result)
        writer.line(f"if export: return {exported}")
        escaped = len(self._escaped)
        writer.line(f"return {self._internal(result)}")
        # Only the lines above the first `return` run for a caller.
        del self._escaped[escaped:]

    def _display(self, value: Any, show: Callable[[Any], str]) -> str:
        if isinstance(value, dict):
            require_replayable(value)
            return f"{{{', '.join(f'{show(key)}: {show(item)}' for key, item in value.items())}}}"
        items = [show(item) for item in value]
        if isinstance(value, list):
            return f"[{', '.join(items)}]"
        if type(value) is tuple:
            return tuple_display(items)
        return f"{self._writer.bind(type(value))}({tuple_display(items)})"

    def _exported(self, value: Any) -> str:
        if isinstance(value, (list, dict)):
            elsewhere = self._capture.captured, self._names, self._copied
            self._copies_show |= any(id(value) in ids for ids in elsewhere)
            self._copied.add(id(value))
        if isinstance(value, (tuple, list, dict)):
            return self._display(value, self._exported)
        if type(value) is not Tensor:
            return self._internal(value)
        storage = storage_of(value)
        array = None if storage.real else self._own_array(value)
        if array and storage not in self._shared:
            return array
        tensor = self._internal(value)
        array = array or f"{self._writer.bind(to_numpy)}({tensor})"
        return f"({tensor} if {self._is_exchange()} else {array})"

    def _internal(self, value: Any) -> str:
        """An expression for the real counterpart of a stand-in. Each is built once."""
        if isinstance(value, tuple):
            return self._display(value, self._internal)
        if not isinstance(value, (Tensor, Object, list, dict)):
            require_replayable(value)
            return self._constant(value)
        if entry := self._capture.captured.get(id(value)):
            if type(value) is not Number:
                self._escaped.append(entry)
            return entry.place.code
        if id(value) not in self._names:
            self._build(value)
        return self._names[id(value)]

    def _build(self, value: Any) -> None:
        writer = self._writer
        self._keep_alive.append(value)
        name = self._names[id(value)] = writer.assign(self._construction(value))
        if type(value) is Tensor and value.lineage is not None:
            if value.lineage not in self._lineages:
                self._lineages[value.lineage] = writer.assign(writer.call(object))
            writer.line(f"{name}.lineage = {self._lineages[value.lineage]}")
        if isinstance(value, Object):
            for owner, slot in self._recorder.assigned:
                if owner == id(value):
                    item = self._internal(self._recorder.slots[owner, slot])
                    writer.line(f"{name}.slots[{slot}] = {item}")

    def _construction(self, value: Any) -> str:
        bind = self._writer.bind
        if isinstance(value, Object):
            return f"{bind(type(value))}({bind(value.type)})"
        if not isinstance(value, Tensor):
            return self._display(value, self._internal)
        storage = storage_of(value)
        layout = ", ".join(map(self._constant, (value.sizes, value.strides, value.offset)))
        if storage.real:
            viewed = self._capture.by_leaf[storage.leaf].stand_in
            if viewed.dtype.is_complex:
                raise UntraceableError("a part of a complex weight leaves the call")
            return f"{self._internal(viewed)}.view({layout})"
        array = self._own_array(value)
        if type(value) is Number:
            return f"{self._arrays[storage][0]}.item()"
        if storage not in self._storages:
            self._storages[storage] = self._writer.assign(
                f"{bind(Storage)}({self._arrays[storage][0]})"
            )
        return f"{bind(Tensor)}({self._storages[storage]}, {bind(value.dtype)}, {layout}, {array})"

    def _own_array(self, tensor: Tensor) -> str | None:
        """Makes the tensor's storage an output. Gives its array, if that is just this tensor."""
        storage, writer = storage_of(tensor), self._writer
        if storage not in self._arrays:
            count = self.tracer.output(storage).count
            is_whole = tensor.is_contiguous and tensor.numel == count
            name, sizes = writer.fresh_name(), tensor.sizes if is_whole else (count,)
            empty, shape, dtype = map(self._constant, (np.empty, sizes, tensor.dtype.numpy))
            self._allocations.append(f"{name} = {empty}({shape}, {dtype})")
            self._arrays[storage] = name, tensor if is_whole else None
        name, whole = self._arrays[storage]
        return name if whole is tensor else None
