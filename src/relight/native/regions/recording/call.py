"""One recorded call: its trace, and the instructions that run around the steps."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence

from relight.native.regions.recording.capture import Captured, leaf_of
from relight.native.regions.recording.ending import Ending
from relight.native.regions.recording.gradients import RecordedGradients
from relight.native.regions.recording.overlaps import refuse_overlaps
from relight.native.regions.recording.rolling.recorder import RollingRecorder
from relight.native.regions.repetition import unlink_loops
from relight.native.regions.sample import Sample
from relight.native.regions.trace import Input
from relight.native.runtime.region_code import Op
from relight.tensor.core import Storage, Tensor


class Recording:
    """`record` gives it a `trace`, the `inputs` and `sizes` that its table needs, and `code`.

    `result` is a stand-in. `changed` has the containers and objects from outside that the call
    changes, and `written` the tensors.
    """

    def __init__(self, recorder: RollingRecorder, whole_storages: Collection[Storage]) -> None:
        self._recorder = recorder
        self._capture = self._recorder.capture
        self._capture.whole_storages = whole_storages
        self.tracer = self._recorder.tracer
        self.symbols = self._capture.symbols

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # While Python exits, the globals of a module may already be None. And a signal may have
        # stopped `__init__`.
        if not is_finalizing() and hasattr(self, "tracer"):
            unlink_loops(self.tracer.nodes)

    @property
    def has_rolled(self) -> bool:
        return self._recorder.has_rolled

    @property
    def has_read_data(self) -> bool:
        return self._recorder.has_read_data

    def record(self, sample: Sample) -> None:
        (function, receiver, args, *_), capture, recorder = sample, self._capture, self._recorder
        capture.sample = sample
        gradients = RecordedGradients(capture, function, receiver, args)
        stand_ins = [capture.receiver(receiver)] if receiver else []
        stand_ins += [capture.argument(position, arg) for position, arg in enumerate(args)]
        self.result = result = recorder.record(function, stand_ins, gradients)
        if self.tracer.has_read_numbers:
            sample.note_pin()
        self.changed = changed = Ending(recorder).write(result)
        self._guard_distinct([*changed, *gradients.watched])
        self.trace = self.tracer.finish()
        self.written = written = self._write_inputs()
        self._write_symbols()
        for entry in written:
            capture.assumptions.note_written(entry.place.register)
        self.sizes, self.code = capture.assembler.sizes, capture.assembler.assemble()
        self.leaves_gradients, self.sees_marks = gradients.escapes, capture.marks is not None
        self.writes_arguments = any(not entry.place.is_state for entry in (*written, *changed))
        self.writes_state = any(entry.place.is_state for entry in (*written, *changed))
        self.marks_state = gradients.changes_state
        self.writes_state |= self.marks_state
        self.reads_state = self.writes_state or capture.reads_state

    def _guard_distinct(self, changed: Sequence[Captured]) -> None:
        """What the call changes must not turn out to be something else that it reads."""
        for entry in changed:
            for other in self._capture.captured.values():
                is_alike = other is not entry and type(other.real) is type(entry.real)
                if is_alike and not (entry.place.is_stable and other.place.is_stable):
                    self._capture.guard(Op.IS_NOT, entry.place.register, other.place.register)

    def _write_symbols(self) -> None:
        for register, rank, dim, is_stride in self.symbols.sources:
            if rank:
                self._capture.guard(Op.DIM_SYMBOL, register, dim + rank * is_stride)
            else:
                self._capture.guard(Op.INT_SYMBOL, register)

    def _write_inputs(self) -> list[Captured]:
        """Gives every tensor that is on an input which the steps write."""
        capture, assembler = self._capture, self._capture.assembler
        written, emit = self.trace.written(), assembler.inputs.emit
        used = written.union(self.trace.reads())
        generator = capture.generator and leaf_of(capture.generator)
        self.inputs = [
            leaf for leaf in self.tracer.inputs() if leaf in used and leaf is not generator
        ]
        refuse_overlaps(capture, self.inputs, written)
        for leaf in self.inputs:
            place, real, _ = capture.by_leaf[leaf]
            if isinstance(real, Tensor):
                is_whole = real.storage in capture.whole_storages
                emit(
                    Op.STORAGE_INPUT if is_whole else Op.TENSOR_INPUT,
                    place.register,
                    leaf.dtype.size,
                )
            else:
                emit(Op.NUMBER_INPUT, place.register)
        registers = [capture.by_leaf[leaf].place.register for leaf in self.inputs]
        positions = [position for position, leaf in enumerate(self.inputs) if leaf in written]
        if positions:
            sizes = assembler.run_of(*(leaf.count * leaf.dtype.size for leaf in self.inputs))
            for position in positions:
                emit(Op.MAY_WRITE, registers[position], position, sizes)
        if isinstance(generator, Input) and generator in used:
            self.inputs.append(generator)
            emit(Op.GENERATOR_INPUT)
        emit(Op.RUN, *(registers[position] for position in positions))
        storages = {
            capture.by_leaf[leaf].stand_in.storage for leaf in written if leaf is not generator
        }
        tensors = (each for each in capture.captured.values() if isinstance(each.real, Tensor))
        return [each for each in tensors if each.stand_in.storage in storages]
