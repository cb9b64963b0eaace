"""Says how a call runs."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from relight.errors import Frame, printable
from relight.native.dispatch.dispatcher import Dispatcher
from relight.native.dispatch.engine import Mode
from relight.native.dispatch.startup import llvm_fault
from relight.native.regions.history import FROM_DATA, History
from relight.native.regions.sample import Sample
from relight.values.garbage import collector_paused


@dataclass(frozen=True, repr=False)
class Explanation:
    """How one call runs. Print it for the whole account.

    `steps` describes the steps of its plan, and `fallbacks` gives a reason for each part that is
    not native code. `pins` names each size that changes, but has a plan for each of its values.
    """

    _heading: str
    steps: tuple[str, ...] = ()
    fallbacks: tuple[str, ...] = ()
    pins: tuple[str, ...] = ()

    @property
    def is_native(self) -> bool:
        """Whether the whole call is one native call, with no way back to Python."""
        return not self.fallbacks

    def __repr__(self) -> str:
        steps = (f"{number:4}. {step}" for number, step in enumerate(self.steps, 1))
        fallbacks = (f"not native: {reason}" for reason in self.fallbacks)
        pins = (f"pinned: {pin}" for pin in self.pins)
        return printable("\n".join([self._heading, *steps, *fallbacks, *pins]))


def location_of(frame: Frame) -> str:
    return f"{(frame.span.original() or frame.span).location()}, in {frame.function}"


def _located(text: str, frame: Frame | None) -> str:
    return f"{text}  ({location_of(frame)})" if frame else text


def pinned_sizes(dispatcher: Dispatcher, history: History) -> Iterator[str]:
    names = [each.name for each in dispatcher.function.schema.arguments][
        bool(dispatcher.receiver) :
    ]
    for (key, dim, is_stride), frame in history.pinned_at.items():
        if key == FROM_DATA:
            yield _located("a size that comes from data", frame)
            continue
        root = key
        while isinstance(root, tuple):
            root = root[0]
        if isinstance(root, int) and root < len(names):
            owner = f"`{names[root]}`" if root is key else f"an item of `{names[root]}`"
        else:
            owner = "an attribute"
        kind = "stride" if is_stride else "size"
        yield _located(owner if dim is None else f"{kind} {dim} of {owner}", frame)


@collector_paused(then_collect=True)
def explain(dispatcher: Dispatcher, mode: Mode, args: tuple[Any, ...]) -> Explanation:
    name = dispatcher.function.display_name
    if reason := "the engine is 'python'" if mode == "python" else llvm_fault():
        return Explanation(f"{name} runs in the Python engine", (), (reason,))
    # A call that stays in Python does not pay for importing the planner.
    from relight.native.dispatch.compiling import host_alone
    from relight.native.regions.plan import NoPlanError, draft
    from relight.native.regions.planning.steps import every_step

    when = ", once it is hot or warmed up" if mode == "auto" else ""
    sample, heat = Sample(dispatcher.function, dispatcher.receiver, args), dispatcher.heats.of(args)
    in_python = f"{name} runs in the Python engine; its scalar loops and its callees may be native"
    # A draft compiles nothing, so only a real attempt shows a fault in that.
    if heat.refusal and heat.refusal.is_fault:
        return Explanation(in_python, (), (heat.refusal.reason,))
    if host_alone(sample):
        return Explanation(f"{name} runs as one native call of scalar code{when}")
    try:
        history = copy.deepcopy(dispatcher.history)
        _, schedule, _ = draft(sample, history)
    except NoPlanError as refusal:
        return Explanation(in_python, (), (_located(str(refusal), refusal.frame),))
    steps = list(every_step(schedule.steps))
    fallbacks = [
        _located(f"{step.description} has no kernel, and goes through NumPy", step.frame)
        for step in steps
        if step.is_callback
    ]
    if heat.is_backing_off:
        fallbacks.append("most such calls run in the Python engine, as each needs another plan")
    return Explanation(
        f"{name} runs as one native call of {len(steps)} steps{when}",
        tuple(_located(step.description, step.frame) for step in steps),
        tuple(fallbacks),
        tuple(pinned_sizes(dispatcher, history)),
    )
