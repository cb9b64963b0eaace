"""Says how a call runs."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from relight.errors import Frame, counted, printable, raise_if_from_handler
from relight.ir.function import Function
from relight.native.dispatch.detours import DETOURS
from relight.native.dispatch.dispatcher import Dispatcher
from relight.native.dispatch.engine import Mode
from relight.native.dispatch.startup import llvm_fault
from relight.native.regions.history import FROM_DATA, History
from relight.native.regions.sample import Sample
from relight.ops.registry.table import custom_operators
from relight.values.garbage import collector_paused

if TYPE_CHECKING:
    from relight.native.regions.plan import Plan, StepSummary

# Warms a dispatcher up, and gives a call that may be made again and again, and leaves no trace.
DryRun = Callable[[Dispatcher], AbstractContextManager[Callable[[], float]]]
_BACKING_OFF = "most such calls run in the Python engine, as each needs another plan"


@dataclass(frozen=True, repr=False)
class Explanation:
    """How one call runs. Print it for the whole account.

    `steps` describes the steps of its plans, and `fallbacks` gives a reason for each part that is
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


def explain(
    dispatcher: Dispatcher, mode: Mode, args: tuple[Any, ...], dry_run: DryRun
) -> Explanation:
    """Only a function that is outlined is run, since what its regions are given depends on that."""
    name = dispatcher.function.display_name
    if reason := "the engine is 'python'" if mode == "python" else llvm_fault():
        return Explanation(f"{name} runs in the Python engine", (), (reason,))
    when = ", once it is hot or warmed up" if mode == "auto" else ""
    is_outlined = dispatcher.entries and dispatcher.variants.is_outlined
    return (not is_outlined and _drafted(dispatcher, args, when)) or _observed(
        dispatcher, dry_run, when
    )


def _in_python(dispatcher: Dispatcher, reason: str) -> Explanation:
    name = dispatcher.function.display_name
    return Explanation(
        f"{name} runs in the Python engine; its loops and its callees may be native", (), (reason,)
    )


def _native(
    dispatcher: Dispatcher,
    what: str,
    steps: Sequence[StepSummary],
    fallbacks: Sequence[str],
    pins: Iterable[str],
) -> Explanation:
    callbacks = [
        _located(f"{step.description} has no kernel, and goes through NumPy", step.frame)
        for step in steps
        if step.is_callback
    ]
    how = "partly in Python, as native code" if callbacks or fallbacks else "as one native call"
    rounding = "; its products may use bfloat16" * (dispatcher.family.precision == "bfloat16")
    return Explanation(
        f"{dispatcher.function.display_name} runs {how} of {what}{rounding}",
        tuple(_located(step.description, step.frame) for step in steps),
        (*callbacks, *fallbacks),
        tuple(dict.fromkeys(pins)),
    )


@collector_paused(then_collect=True)
def _drafted(dispatcher: Dispatcher, args: tuple[Any, ...], when: str) -> Explanation | None:
    # A call that stays in Python does not pay for importing the planner.
    from relight.native.regions.plan import NoPlanError, draft, summaries

    sample, heat = Sample(dispatcher.function, dispatcher.receiver, args), dispatcher.heats.of(args)
    # A draft compiles nothing, so only a real attempt shows a fault in that.
    if heat.refusal and heat.refusal.is_fault:
        return _in_python(dispatcher, heat.refusal.reason)
    history = copy.deepcopy(dispatcher.history)
    options = dispatcher.options(heat)._replace(prefers_outline=False)
    try:
        made, outline = dispatcher.code.compilation(sample, history, options).choose(draft)
    except NoPlanError as refusal:
        return _in_python(dispatcher, _located(str(refusal), refusal.frame))
    if not isinstance(made, tuple):
        return None if outline else _native(dispatcher, f"a host program{when}", (), (), ())
    steps = summaries(made[1])
    backing_off = [_BACKING_OFF] * heat.is_backing_off
    return _native(
        dispatcher,
        counted(len(steps), "step") + when,
        steps,
        backing_off,
        pinned_sizes(dispatcher, history),
    )


def _observed(dispatcher: Dispatcher, dry_run: DryRun, when: str) -> Explanation:
    def runs() -> Counter[Plan]:
        every = (each.variants for each in dispatcher.with_regions() if each.entries)
        return Counter(
            {plan: each.site.runs(key) for each in every for key, plan in each.plans.items()}
        )

    if calls := _calls_of_python(dispatcher.function):
        # They may have effects that a dry run could not undo.
        return _native(dispatcher, f"a host program{when}", (), calls, ())
    detours: Counter[object] = Counter()
    try:
        with dry_run(dispatcher) as call:
            before = runs()
            DETOURS.set(detours)
            call()
    except Exception as error:
        raise_if_from_handler(error)
        return _in_python(dispatcher, "it raises an error: " + str(error).partition("\n")[0])
    plans = [*(runs() - before)]
    steps = [step for plan in plans for step in plan.steps]
    return _native(
        dispatcher,
        f"a host program and {counted(len(plans), 'plan')}, "
        f"with {counted(len(steps), 'step')}{when}",
        steps,
        [_detour(cause, count) for cause, count in detours.items()],
        (pin for each in dispatcher.with_regions() for pin in pinned_sizes(each, each.history)),
    )


def _calls_of_python(function: Function) -> list[str]:
    """Where it may run the user's own Python."""
    from relight.passes.outlining.preparation import reachable_nodes

    custom = {each.schema.name for each in custom_operators()} | {"py::call_python", "py::remote"}
    return [
        _located(
            f"`{node.kind}` runs in Python", node.span and Frame(function.display_name, node.span)
        )
        for node in reachable_nodes(function.graph)
        if node.kind in custom
    ]


def _detour(cause: object, count: int) -> str:
    from relight.native.host.excerpts import Excerpt

    times = "once" if count == 1 else f"{count} times"
    if isinstance(cause, Excerpt):
        frames = cause.frames
        return _located(
            f"`{cause.nodes[-1].kind}` runs in Python, {times}", frames[-1] if frames else None
        )
    assert isinstance(cause, Dispatcher)
    if refusal := next(cause.heats.refusals(), None):
        return _located(f"a part runs in Python, {times}: {refusal.reason}", refusal.frame)
    frames = [
        f for node in cause.function.graph.nodes for f in node.frames(cause.function.display_name)
    ]
    return _located(f"a part needs another plan, {times}", frames[-1] if frames else None)
