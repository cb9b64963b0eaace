"""Starts a call's gradient tape at once, where one that began later would miss something."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from relight.tensor.core import Marks, Storage, Tensor, current_tape
from relight.tensor.modes import GRAD_MODE, HAS_TORCH_CALLER
from relight.values.objects import Object
from relight.values.traversal import reachable

if TYPE_CHECKING:
    from relight.interpreter.gradient_use import GradientUse
    from relight.tensor.gradients.tape import Tape

# For the exact test of whether two arrays overlap, beyond which they are taken to.
_MOST_WORK = 10_000


def tensors_under(root: Any) -> list[Tensor]:
    """With their gradients."""
    tensors = [part for part in reachable(root) if type(part) is Tensor]
    return tensors + [tensor.marks.grad for tensor in tensors if tensor.marks.grad]


def needs_tape(use: GradientUse, inputs: Any) -> bool:
    """`inputs` holds the call's receiver and its arguments."""
    parts = list(reachable([inputs, use.constants]))
    marked = [p.marks for p in parts if type(p) is Tensor and p.marks.requires_grad]
    if not marked:
        return use.forks
    if use.forks or use.by_weights or use.has_queries:
        return True
    parameters = (p[name] for p in parts if isinstance(p, Object) for name in p.type.parameters)
    return not all(marks.is_weight for marks in marked) or (
        use.has_layer_queries
        and HAS_TORCH_CALLER.get()
        and any(type(each) is Tensor and not each.marks.requires_grad for each in parameters)
    )


def start_tape(use: GradientUse) -> Tape:
    from relight.tensor.gradients.tape import Tape  # Only a call that needs one pays for it.

    return Tape(use.by_weights).start()


def run_tracked(
    use: GradientUse, function: Callable[..., Any], state: Any, args: tuple[Any, ...]
) -> Any:
    """Calls `function` with the modules in `state`, and then with `args`."""
    overlaps = _overlaps(tensors_under([state, args]))
    if overlaps or needs_tape(use, [state, args]):
        start_tape(use).overlaps = overlaps
    unmarked = [tensor for tensor in tensors_under(args) if not tensor.marks.requires_grad]
    try:
        return function(*state, *args)
    finally:
        if tape := cast("Tape | None", current_tape()):
            kept = tensors_under([state, use.constants])
            tape.mark_results(kept)
            # As in a plan, an argument keeps `requires_grad` only if the code may query it.
            for tensor in () if use.has_queries else set(unmarked).difference(kept):
                tensor.mark(Marks(grad=tensor.marks.grad))


def _overlaps(tensors: Iterable[Tensor]) -> dict[Storage, list[Storage]]:
    """Views of one of the caller's arrays come in on separate storages."""
    bounded = [
        (np.lib.array_utils.byte_bounds(tensor.storage.data), tensor)
        for tensor in tensors
        if tensor.numel and tensor.dtype.is_inexact and not tensor.storage.is_fixed
    ]
    found: dict[Storage, list[Storage]] = defaultdict(list)
    reaching: list[tuple[int, Tensor]] = []
    for (start, end), tensor in sorted(bounded, key=lambda each: each[0]):
        reaching = [each for each in reaching if each[0] > start]
        for _, other in reaching:
            if other.storage is not tensor.storage and _share_elements(tensor, other):
                found[tensor.storage].append(other.storage)
                found[other.storage].append(tensor.storage)
        reaching.append((end, tensor))
    return dict(found)


def _share_elements(first: Tensor, second: Tensor) -> bool:
    try:
        return np.shares_memory(first.array, second.array, _MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def resuming(steps: Generator[Any, None, None]) -> Generator[Any, None, None]:
    """Python runs each step of a generator as a call of its own. This keeps their tape."""

    def resumed(tape: Any) -> Generator[Any, None, None]:
        mode, finished = None, object()
        with contextlib.closing(steps):
            while True:
                if tape and not current_tape():
                    tape.start()
                callers = GRAD_MODE.get()
                if mode is not None and GRAD_MODE.chosen.get() is None:
                    GRAD_MODE.set(mode)
                if (item := next(steps, finished)) is finished:
                    return
                # A `with` around the `yield` is still in force at the next step.
                mode = None if GRAD_MODE.get() == callers else not callers
                tape = current_tape()
                yield item

    return resumed(current_tape())
