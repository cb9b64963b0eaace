"""Times the lines of the Python engine's generated code, through Python's tracing hook."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from types import FrameType
from typing import Any

from relight.errors import Frame
from relight.interpreter.writer import PLACES, frames_at


class LineTimer:
    """A line's time leaves out its callees in the Python engine, but not those that are native."""

    def __init__(self) -> None:
        # None stands for what comes before the first line.
        self.seconds: dict[Frame | None, float] = defaultdict(float)
        self._stack: list[Frame | None] = [None]
        self._since = 0.0

    def run(self, call: Callable[[], object]) -> None:
        other_tracer, self._since = sys.gettrace(), perf_counter()
        sys.settrace(self._on_call)
        try:
            call()
        finally:
            sys.settrace(other_tracer)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        if PLACES not in frame.f_globals:
            return None
        self._stack.append(self._stack[-1])
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        elapsed = perf_counter() - self._since
        self.seconds[self._stack[-1]] += elapsed
        if event == "return":
            self._stack.pop()
        elif frames := frames_at(frame.f_globals, frame.f_lineno):
            self._stack[-1] = frames[-1]
        self._since = perf_counter()
        return self._on_line
