"""Counts the runs of a stretch, and has it translated when it is hot."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from relight.errors.faults import note_fault
from relight.interpreter.stretches.members import Runner, Stretch
from relight.tensor.primitive import current_tracer

# A translation costs about as much as this many runs gain by it.
HOT_RUNS = 32
# The operators that index by tensors are so slow that a run with one counts as this many.
_WEIGHT_OF_INDEXING = 4
_MOST_TRANSLATIONS = 6


class CountingStub:
    """Stands where the next translation will, and counts the runs that reach it."""

    def __init__(
        self, stretch: Stretch, function_name: str, install: Callable[[Runner], None]
    ) -> None:
        self._stretch = stretch
        self._function_name = function_name
        self._install = install
        self._runs = self._attempts = 0
        indexes = any(node.kind.startswith("aten::index") for node in stretch.nodes)
        self._weight = _WEIGHT_OF_INDEXING if indexes else 1

    def run(self, *inputs: Any) -> tuple[Any, ...] | None:
        if current_tracer() is not None or self._attempts >= _MOST_TRANSLATIONS:
            return None
        self._runs += self._weight
        if self._runs < HOT_RUNS << self._attempts:
            return None
        from relight.interpreter.stretches.translation import translate

        self._attempts += 1
        try:
            translated = translate(self._stretch, self._function_name, inputs)
        except Exception as error:
            note_fault(error, "translating a stretch")
            return None
        if not translated:
            return None
        runner, set_next = translated
        # One that gives up on the very inputs that it was made for would only be in the way.
        if (outputs := runner(*inputs)) is not None:
            set_next(self.run)
            install, self._install = self._install, set_next
            install(runner)
        return outputs
