"""On-stack replacement: a loop that is running in the Python engine goes on as a host program."""

from __future__ import annotations

import time
from typing import Any

from relight.ir import kinds
from relight.ir.free_values import loop_reads
from relight.ir.function import Function
from relight.ir.graph import Node, kept_output
from relight.native.dispatch.dispatcher import Dispatcher, urgency_in
from relight.native.dispatch.heat import Heat
from relight.native.dispatch.sharing import FamilyState, Role, SharedCode
from relight.native.entry_protocol import MISS
from relight.tensor.core import Tensor, current_tape
from relight.values.traversal import reachable


class RunningLoop:
    """The Python engine offers it the loop before trips 0, 1, 2, 4, 8 and so on.

    It is given the trip's number, the node's inputs as they then stand, and the values in `reads`.
    So a long loop turns native part of the way through its first run.
    """

    def __init__(self, family: FamilyState, owner: Function, node: Node) -> None:
        self._family, self._owner, self._node = family, owner, node
        self.dispatcher: Dispatcher | None = None
        self._heat = Heat()
        # When this run began, and when it was last offered.
        self._start_time = self._last_offer = 0.0
        self.reads = loop_reads(node)
        inner = list(node.blocks[0].walk())
        # A handler outside the loop would miss what the native trips had assigned.
        kept = (kept_output(each) for each in inner if each.kind == kinds.KEEP)
        self._is_refused = any(value.uses and value.definer not in inner for value in kept)
        # Even a draft would keep a generator alive, and so put off its `finally`.
        advanced = (each.inputs[0] for each in inner if each.kind == "py::next")
        self._is_refused |= any(value.definer not in inner for value in advanced)

    def clear(self) -> None:
        if self.dispatcher:
            self.dispatcher.clear()
            self.dispatcher.code.clear()

    def __call__(self, *inputs: Any) -> tuple[Any] | None:
        """The carried values after the last trip, in a tuple, or None to go on in Python."""
        heat, dispatcher = self._heat, self.dispatcher
        if self._is_refused or (heat.is_refused and not (dispatcher and dispatcher.entries)):
            return None
        if current_tape() and any(isinstance(part, Tensor) for part in reachable(inputs)):
            return None  # The tape has to see what is done to them.
        now = time.perf_counter()
        heat.note_trips(now - self._last_offer if inputs[0] else 0)
        self._start_time, self._last_offer = self._start_time if inputs[0] else now, now
        if dispatcher and dispatcher.entries:
            lists = dispatcher.variants.lists
            if lists and lists.seconds(inputs) > now - self._start_time:
                return None
            if (result := dispatcher.entries[0](inputs, None)) is not MISS:
                return (result,)
        if not dispatcher:
            if not heat.wants_code(urgency_in(self._family)):
                return None
            from relight.native.host.excerpts import loop_function  # Only hot code pays for it.

            function = loop_function(self._owner, self._node)
            code = SharedCode(self._family, function, Role.LOOP)
            dispatcher = self.dispatcher = Dispatcher(code, None)
        result = dispatcher.compile_and_call(inputs, True, heat)
        return None if result is MISS else (result,)
