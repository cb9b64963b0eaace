"""A step that keeps only its arguments, and is run again for its gradient (checkpointing)."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Collection, Sequence
from typing import Any

from relight.tensor.core import Tensor, current_tape
from relight.tensor.gradients.blocks import blocks_of
from relight.tensor.gradients.calls import Call, Saved, tensors_in
from relight.tensor.gradients.graph import Node, Shares, propagate
from relight.tensor.primitive import Form

# Takes the step's arguments, and which of its tensors need a gradient, and records the step anew.
# Gives the node of the result, and a new node for each tensor that needs a gradient.
Rerun = Callable[[Sequence[Any], Sequence[bool]], tuple[Node | None, list[Node | None]]]


def run_in_blocks(mixed: int, function: Callable[..., Tensor], *args: Any) -> Tensor:
    first, shapes = args[0], [tensor.sizes for tensor in tensors_in(args)]
    # Blocks are joined contiguously, where the function may follow its input's layout.
    blocks = blocks_of(first.sizes, shapes, mixed) if first.is_contiguous else None
    if blocks is None:
        return function(*args)
    (result,) = blocks.joined(lambda at: [function(*[blocks.part(a, at) for a in args])], [True])
    assert result
    return result


class Recomputed(Call):
    def __init__(
        self,
        name: str,
        run_again: Rerun,
        args: Sequence[Any],
        nodes: Sequence[Node | None],
        result: Tensor,
        save: Callable[[Tensor], Saved],
        mixed: int,
    ) -> None:
        super().__init__(name, None, args, nodes, result, save, mixed)
        self._run_again = run_again

    def _positions_read(self) -> Collection[int]:
        return range(1, len(self._counts) + 1)

    def _shares(
        self, gradient: Tensor, values: Sequence[Any], forms: Sequence[Form], needs: Sequence[bool]
    ) -> Shares:
        end, starts = contextvars.copy_context().run(self._run_again, values[1:], needs)
        # While the backward pass is itself recorded, the new steps are on the call's own tape.
        keeps_values = current_tape() is not None
        walk = propagate([(end, gradient)] if end else [], {*filter(None, starts)}, keeps_values)
        return [walk.gradients.get(start) if start else None for start in starts]
