"""A path: one recording of a function for some forms, with the conditions under which it holds."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from relight.errors import Frame
from relight.ir.function import Function
from relight.ir.graph import Node
from relight.native.kernels.checked import CheckSpec
from relight.native.library.coverage import layouts
from relight.native.library.coverage.choices import Choices, Decision, value_of
from relight.native.library.coverage.conditions import LARGEST, Assignment, Expressions
from relight.native.library.coverage.forms import (
    Box,
    Free,
    Memory,
    Outcome,
    Shaped,
    Unknown,
    is_object,
    listed,
    walked,
)
from relight.native.library.coverage.notices import Notice
from relight.native.library.coverage.recorder import FormCapture, PathRecorder
from relight.native.library.coverage.world import Gap, World
from relight.native.regions import constants
from relight.native.regions.assumptions import Assumptions, Reliance
from relight.native.regions.plan import NoPlanError, operands_of, record_and_schedule
from relight.native.regions.planning.schedule import Schedule
from relight.native.regions.planning.steps import every_step
from relight.native.regions.planning.table import TableContents
from relight.native.regions.recording.assembly import Code
from relight.native.regions.recording.call import Recording
from relight.native.regions.recording.gradients import set_marks
from relight.native.regions.recording.tracer import TracedStorage
from relight.native.regions.sample import Sample
from relight.native.regions.trace import Check
from relight.native.runtime.region_code import Op
from relight.native.shapes import polynomials
from relight.native.shapes.symbolic import Symbolic, is_never_below
from relight.tensor.core import Number, Storage, Tensor
from relight.tensor.layout import extent
from relight.values.objects import Object, new_object

# A sample's elements are hardly ever read, so a larger one gets none.
_MOST_BYTES = 1 << 28
_IDENTITY_GUARDS = (Op.IS_CONSTANT, Op.IS, Op.IS_NOT)


class Call(NamedTuple):
    """The forms of a call. `state` has a `Box` for each part of the state that it can reach."""

    receiver: Object | None
    args: tuple[Any, ...]
    state: Box


class Plan(NamedTuple):
    """`failures` has the error and the line of each step that may raise, by its position."""

    code: Code
    table: TableContents
    failures: dict[int, tuple[str, Frame | None]]
    reliance: Reliance


@dataclass
class Path:
    assignment: Assignment
    decisions: list[Decision]
    plan: Plan | None = None
    outcome: Outcome | None = None
    # Why it has no plan, or a plan for fewer values than its conditions allow.
    gap: Gap | None = None
    # Whether the gap would be the same in any smaller region.
    is_hopeless: bool = False
    written_arguments: set[int] = field(default_factory=set)
    last_frame: Frame | None = None
    # Whether it holds for one of many values of a size.
    is_pinned: bool = False

    @property
    def has_raised(self) -> bool:
        return bool(self.outcome and self.outcome.has_raised)


class Samples:
    """Makes a sample of some forms. Numbers stay free, for `FormCapture` to choose."""

    def __init__(self, world: World, call: Call, assignment: Assignment) -> None:
        self._assignment = assignment
        # By id: the form of each tensor that it has made, and the `Box` of each other value.
        self.tensors: dict[int, Shaped] = {}
        self.boxes: dict[int, Box] = {}
        self.memories: dict[Storage, Memory] = {}
        self._storages: dict[Memory, Storage] = {}
        self._made: dict[Any, Any] = {}
        self.args = tuple(map(self._sample, call.args))
        self.snapshot: dict[int, tuple[Any, Any]] = {}
        for key, box in call.state.items.items():
            real = self._made[box] = world.state[key][0]
            self.boxes[key] = box
            self.snapshot[key] = real, self._contents(box, real)

    def _contents(self, box: Box, real: Any) -> Any:
        items = {key: self._sample(item) for key, item in box.items.items()}
        if is_object(box):
            return [items.get(slot, held) for slot, held in enumerate(real.slots)]
        if box.pool:
            # The recorder refuses it for its length.
            return range(LARGEST)
        return items if box.kind is dict else [*items.values()]

    def _sample(self, form: Any) -> Any:
        if type(form) is Shaped:
            return self._tensor(form)
        if isinstance(form, tuple) and type(form) is not Unknown:
            return tuple.__new__(type(form), [*map(self._sample, form)])
        if type(form) is not Box or form.pool:
            return form
        if form not in self._made:
            made = self._made[form] = new_object(form.kind) if is_object(form) else form.kind()
            self.boxes[id(made)] = form
            contents = self._contents(form, made)
            if isinstance(made, dict):
                made.update(contents)
            else:
                (made.slots if isinstance(made, Object) else made)[:] = contents
        return self._made[form]

    def _tensor(self, form: Shaped) -> Tensor:
        sizes = tuple(value_of(size, self._assignment) for size in form.sizes)
        given: Any = form.strides
        strides = layouts.strides_of(
            form, sizes, lambda dim: value_of(given[dim], self._assignment)
        )
        storage = form.memory.storage
        if storage is None:
            storage = self._storages.setdefault(form.memory, Storage(np.zeros(0, np.uint8)))
            size = min(-(-extent(sizes, strides) * form.dtype.size // 16) * 16, _MOST_BYTES)
            if size > storage.data.nbytes:
                storage.data = np.zeros(size, np.uint8)
        tensor = Tensor(storage, form.dtype, sizes, strides)
        self.tensors[id(tensor)], self.memories[storage] = form, form.memory
        # Kept for its id.
        self._made[id(tensor)] = tensor
        return tensor

    def of(self, function: Function, receiver: Object | None) -> Sample:
        return Sample(function, receiver, self.args, self.snapshot)


class Recordings:
    """Records the paths of one function for one `Call`. `on_data` is that of a `Sample`."""

    def __init__(
        self,
        world: World,
        function: Function,
        call: Call,
        on_data: Callable[[Node | None, bool], None] | None,
        asks_about_gradients: bool,
    ) -> None:
        self._world, self._function, self._call = world, function, call
        self._on_data, self._asks_about_gradients = on_data, asks_about_gradients
        self.expressions = Expressions()
        self._shows_views = False

    def record(
        self, assignment: Assignment, seeds: Sequence[Assignment], uses_placeholders: bool = True
    ) -> Path:
        samples = Samples(self._world, self._call, assignment)
        sample = samples.of(self._function, self._call.receiver)._replace(on_data=self._on_data)
        recorders: list[PathRecorder] = []

        def new_recorder(assumptions: Assumptions, may_roll: bool) -> PathRecorder:
            if recorders:
                self._note_state(recorders[-1], samples)
                self._shows_views |= recorders[-1].capture.symbols.history.shows_views
            choices = Choices(self.expressions, assignment, self._shows_views, uses_placeholders)
            recorders.append(
                PathRecorder(FormCapture(assumptions, choices, samples.tensors), may_roll)
            )
            return recorders[-1]

        try:
            recording, steps, assumptions = record_and_schedule(
                sample, new_recorder, self._world.target
            )
        except NoPlanError as refusal:
            gap = Gap(str(refusal), refusal.frame)
            return Path(assignment, recorders[-1].capture.symbols.decisions, gap=gap)
        recorder = recorders[-1]
        choices = recorder.capture.symbols
        if recorder.safe_placeholders < len(choices.placeholders):
            return self.record(assignment, seeds, uses_placeholders=False)
        self._note_state(recorder, samples)
        for entry in recording.changed:
            if id(entry.real) not in samples.boxes and not isinstance(entry.real, Object):
                self._world.note_state(entry.real)
        path = Path(assignment, choices.decisions, gap=self._missing_code(recording, steps))
        path.last_frame = recorder.tracer.frame
        if path.gap:
            path.is_hopeless = True
            return path
        with np.errstate(all="ignore"):
            constants.settle(operands_of(steps))
        given = recording.inputs, choices, recording.sizes
        table = TableContents(recording.trace, steps, *given)
        path.plan = Plan(recording.code, table, _failures(recording, steps), assumptions.recorded)
        path.outcome = _OutcomeBuilder(self._world, recorder, samples, seeds).outcome(
            self._call, recording
        )
        for entry in recording.written:
            if memory := samples.memories.get(entry.real.storage):
                path.written_arguments |= memory.arguments
        for free, frame in choices.held[:1]:
            shown = ", ".join(map(repr, dict.fromkeys(free.values)))
            path.gap = Gap(f"it needs to know a {free.kind.__name__}, and has only {shown}", frame)
        self._note_needed(recorder, samples)
        return path

    def _note_state(self, recorder: PathRecorder, samples: Samples) -> None:
        for (key, slot), owner in recorder.assigned.items():
            is_made = key in samples.boxes and key not in samples.snapshot
            if key in recorder.capture.captured and not is_made:
                self._world.note_state(owner, slot)

    def _missing_code(self, recording: Recording, steps: Schedule) -> Gap | None:
        for step in every_step(steps.steps):
            if step.is_callback:
                return Gap(f"relight has no native code for {step.description}", step.frame)
        for service in recording.code.callees:
            is_unseen = not (recording.marks_state and self._asks_about_gradients)
            if not (
                isinstance(service.function, Notice)
                or (service.function is set_marks and is_unseen)
            ):
                return Gap("it keeps gradients, or compares values, in a way that needs Python")
        return None

    def _note_needed(self, recorder: PathRecorder, samples: Samples) -> None:
        assembler = recorder.capture.assembler
        sections = assembler.guards, assembler.inputs, assembler.ending
        used = {
            operand
            for section in sections
            for each in section.instructions
            if each.op not in _IDENTITY_GUARDS
            for kind, operand in each.described()
            if kind == "value"
        }
        for place, real, _ in recorder.capture.captured.values():
            if (
                isinstance(real, Tensor)
                and place.register in used
                and id(real) not in samples.tensors
            ):
                self._world.need(real)


def _failures(recording: Recording, steps: Schedule) -> dict[int, tuple[str, Frame | None]]:
    """The steps whose failure is the program's error. That of any other selects another plan."""
    checks = (node for node in recording.trace.nodes if isinstance(node, Check))
    errors = {each.operands[0].node: each.error for each in checks if each.error}
    found = {}
    for position, step in enumerate(steps.steps):
        if isinstance(step.kernel, CheckSpec) and step.target.node in errors:
            found[position] = errors[step.target.node], step.frame
        elif (step.target.node.must_run or step.nested or step.store) and step.measured is None:
            name = step.description.partition(" over ")[0]
            reason = f"`{name}` fails over its values, such as an index that is out of range"
            found[position] = reason, step.frame
    return found


class _OutcomeBuilder:
    """Makes forms of the stand-ins that a recording has left."""

    def __init__(
        self, world: World, recorder: PathRecorder, samples: Samples, seeds: Sequence[Assignment]
    ) -> None:
        self._world, self._recorder, self._samples, self._seeds = world, recorder, samples, seeds
        self._capture, self._choices = recorder.capture, recorder.capture.symbols
        self._boxes: dict[Box, Box] = {}
        self._made: dict[Hashable, Any] = {}
        self._stand_ins = {
            samples.boxes[id(each.real)]: each.stand_in
            for each in self._capture.captured.values()
            if id(each.real) in samples.boxes
        }

    def outcome(self, call: Call, recording: Recording) -> Outcome:
        start = Outcome.at_start(call)
        numbers, boxes = self._unchanged((start.numbers, start.boxes))
        ended = start._replace(numbers=numbers, boxes=boxes, result=self._form(recording.result))
        return ended.raised() if self._recorder.has_raised else ended

    def _unchanged(self, form: Any) -> Any:
        """For a part of the arguments, which only a change to a `Box` inside it can affect."""
        if type(form) is Free:
            symbol = self._choices.symbol_of.get(form)
            return form if symbol is None else self._size(symbol)
        if type(form) is Box:
            return self._box(form)
        if isinstance(form, tuple) and type(form) is not Unknown:
            return tuple.__new__(type(form), [*map(self._unchanged, form)])
        return form

    def _box(self, old: Box) -> Box:
        if old not in self._boxes:
            box = self._boxes[old] = Box(old.kind, {}, old.pool, old.home)
            stand_in = self._stand_ins.get(old)
            if isinstance(stand_in, (list, dict)):
                box.items = self._items(stand_in)
            else:
                box.items = {key: self._unchanged(item) for key, item in old.items.items()}
                box.items |= self._assigned(stand_in)
                if box.home and self._assigned(stand_in):
                    self._world.add(box.home, box)
        return self._boxes[old]

    def _items(self, container: Any) -> dict[Any, Any]:
        pairs = container.items() if isinstance(container, dict) else enumerate(container)
        return {key: self._form(item) for key, item in pairs}

    def _assigned(self, owner: Any) -> dict[int, Any]:
        slots = self._recorder.slots.items()
        found = {slot: value for (key, slot), value in slots if key == id(owner)}
        return {slot: self._world.shaped(self._form(found[slot])) for slot in sorted(found)}

    def _size(self, size: Any) -> Any:
        if type(size) is not Symbolic:
            return size
        terms = size.reduced
        if polynomials.is_constant(terms):
            return size.value
        if terms not in self._made:
            expression, expressions = self._choices.expression_of(terms), self._choices.expressions
            found = (expressions.values([expression], seed)[expression] for seed in self._seeds)
            examples = tuple(each for each in found if each >= 0 or size.value < 0) or (size.value,)
            self._made[terms] = Free(int, examples, is_never_below(size, 0))
        return self._made[terms]

    def _extent(self, size: Any) -> Any:
        """A size or a stride of a tensor, which is natural whatever its formula."""
        form = self._size(size)
        if type(form) is Free:
            form.is_natural = True
        return form

    def _form(self, value: Any) -> Any:
        if id(value) in self._capture.frees:
            return self._unchanged(self._capture.frees[id(value)])
        if entry := self._capture.captured.get(id(value)):
            real = entry.real
            if id(real) in self._samples.tensors:
                return self._unchanged(self._samples.tensors[id(real)])
            is_made = id(real) in self._samples.boxes and id(real) not in self._samples.snapshot
            return self._box(self._samples.boxes[id(real)]) if is_made else real
        if type(value) is Symbolic:
            return self._size(value)
        if isinstance(value, tuple):
            return tuple.__new__(type(value), [*map(self._form, value)])
        if not isinstance(value, (Tensor, list, dict, Object)):
            return value
        if id(value) not in self._made:
            self._make(value)
        return self._made[id(value)]

    def _make(self, value: Any) -> None:
        if type(value) is Number:
            self._made[id(value)] = Free(type(value.dtype.wrap(0)))
        elif isinstance(value, Tensor):
            self._made[id(value)] = layouts.shaped(value, self._memory(value.storage), self._extent)
        elif isinstance(value, Object):
            box = self._made[id(value)] = Box(value.type)
            box.items = self._assigned(value)
        else:
            box = self._made[id(value)] = listed(()) if isinstance(value, list) else Box(dict)
            box.items = self._items(value)

    def _memory(self, storage: Storage) -> Memory:
        assert isinstance(storage, TracedStorage)
        if storage.real is None:
            memory: Memory = self._made.setdefault(storage, Memory())
            return memory
        return self._samples.memories.get(storage.real) or self._world.memory_of(storage.real)


def free_numbers(call: Call) -> list[Free]:
    return [*dict.fromkeys(each for each in walked(call).numbers if type(each) is Free)]
