"""What a recorded call finds and leaves of gradients: its tape, and its tensors' marks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from relight.interpreter.gradient_use import gradient_use
from relight.interpreter.tracking import needs_tape, start_tape
from relight.ir.function import Function
from relight.native.regions.recording.capture import Capture, Captured
from relight.native.runtime.context import Setting
from relight.tensor.core import UNMARKED, Marks, Tensor, current_tape
from relight.tensor.modes import HAS_TORCH_CALLER, is_inference_mode
from relight.values.objects import Object
from relight.values.traversal import parts_of

if TYPE_CHECKING:
    from relight.tensor.gradients.tape import Tape

Slots = Mapping[tuple[int, int], Any]


def set_marks(tensor: Tensor, *marks: Any) -> None:
    tensor.mark(Marks(*marks))


class RecordedGradients:
    """Made before anything is captured. `start` and `finish` run in the recording's context."""

    def __init__(
        self, capture: Capture, function: Function, receiver: Object | None, args: Sequence[Any]
    ) -> None:
        self._capture = capture
        self._use = use = gradient_use(function, receiver)
        self._needs_tape = use is not None and needs_tape(use, [receiver, args])
        if use:
            capture.marks = {}
        # The tensors that outlast the call with other marks than they had.
        self.changed: list[Tensor] = []
        self.changes_state = False
        # Whether a caller could go on with a gradient that this call has begun.
        self.escapes = False
        # The tensors from outside that it made to require grad.
        self.watched: list[Captured] = []

    def start(self) -> None:
        if self._use and self._needs_tape:
            start_tape(self._use)

    def finish(self, result: Any, slots: Slots) -> None:
        """`slots` has what the call has assigned."""
        capture, tape = self._capture, cast("Tape | None", current_tape())
        if self._use is None or capture.marks is None:
            return
        if self._use.has_layer_queries and not self._use.has_queries:
            capture.guard_setting(Setting.HAS_TORCH_CALLER, HAS_TORCH_CALLER.get())
        outside = list(capture.captured.values())
        state = [*_tensors([each.stand_in for each in outside if each.place.is_state], slots)]
        if tape:
            tape.mark_results(state)
            left = _tensors([result, *capture.stand_ins()], slots)
            self.escapes = any(tape.is_active(tensor) or tensor.marks.grad for tensor in left)
            self.watched = [
                entry
                for entry in outside
                if isinstance(entry.real, Tensor) and tape.has_watched(entry.stand_in)
            ]
            if self._use.has_queries:
                capture.guard_setting(Setting.INFERENCE_MODE, is_inference_mode())
        self.changed = [each for each in state if each.marks != capture.marks.get(each, UNMARKED)]
        self.changes_state = bool(self.changed)
        for tensor, before in capture.marks.items():
            # An argument keeps `requires_grad` only if the code may query it.
            shows = tensor.marks.grad is not before.grad or self._use.has_queries
            if shows and tensor.marks != before and tensor not in self.changed:
                if not self._use.has_queries:
                    tensor.marks = before._replace(grad=tensor.marks.grad)
                self.changed.append(tensor)


def _tensors(roots: list[Any], slots: Slots) -> Iterator[Tensor]:
    """The stand-ins under `roots`, with their gradients. In objects, only what was assigned."""
    assigned: dict[int, list[Any]] = {}
    for (owner, _), value in slots.items():
        assigned.setdefault(owner, []).append(value)
    pending, seen = list(roots), set()
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen.add(id(value))
        if type(value) is Tensor:
            yield value
            pending.append(value.marks.grad)
        else:
            pending += assigned.get(id(value), ()) if isinstance(value, Object) else parts_of(value)
