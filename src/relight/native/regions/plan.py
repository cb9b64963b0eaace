"""A plan: one recorded call, compiled so that it serves every call which passes its guards.

`draft` records the call and schedules its steps. `Plan` then asks LLVM for the kernels, and
`Plan.finish` makes the variant that runs them.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from relight.errors import Frame, LimitError, raise_if_from_handler
from relight.errors.faults import note_fault
from relight.native.cpython import site
from relight.native.executable import Executable
from relight.native.llvm import jit
from relight.native.llvm.target import Target, host
from relight.native.regions import constants
from relight.native.regions.assumptions import Assumptions
from relight.native.regions.history import History
from relight.native.regions.planning.schedule import Schedule, schedule
from relight.native.regions.planning.steps import every_step
from relight.native.regions.planning.table import Table, kernels_of, runtime_code
from relight.native.regions.recording.call import Recording
from relight.native.regions.recording.capture import Capture
from relight.native.regions.recording.overlaps import OverlapError
from relight.native.regions.recording.rolling.recorder import RollingRecorder
from relight.native.regions.recording.symbol_choice import CallSymbols
from relight.native.regions.sample import Sample
from relight.native.regions.trace import Node
from relight.native.routines.language import address_of_routine
from relight.native.runtime.regions import run_region
from relight.tensor.core import Storage
from relight.tensor.primitive import UntraceableError

# A recording that writes to something that it took for a constant breaks its own assumptions. The
# call is then recorded again, with that thing treated as state.
_MOST_RECORDINGS = 4


class NoPlanError(Exception):
    """Why a call has no plan. With `call_fails`, the call itself raises, in any engine."""

    def __init__(self, reason: str, frame: Frame | None = None, call_fails: bool = False) -> None:
        super().__init__(reason)
        self.frame = frame
        self.call_fails = call_fails
        # Set to the reason if the cause is an internal fault, and not something the program does.
        self.fault: str | None = None


class OverLimitError(NoPlanError):
    """The cause is this call's sizes or its limits, and not what the program does."""


class _FaultError(NoPlanError):
    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.fault = reason


# Gives the steps that a plan runs in place of those that were scheduled, as `profile` does.
Instrument = Callable[[Schedule], Schedule]
Draft = tuple[Recording, Schedule, Assumptions]


@contextlib.contextmanager
def _refusing_on_faults(activity: str) -> Iterator[None]:
    try:
        yield
    except NoPlanError:
        raise
    except UntraceableError as refusal:
        raise NoPlanError(str(refusal)) from None
    except Exception as error:
        raise _FaultError(note_fault(error, activity)) from None


@_refusing_on_faults("recording it")
def draft(sample: Sample, history: History) -> Draft:
    """Records and schedules a call, without running or compiling anything."""
    tried: list[CallSymbols] = []

    def drafted_with(has_symbols: bool) -> Draft:
        def new_recorder(assumptions: Assumptions, may_roll: bool) -> RollingRecorder:
            tried.append(CallSymbols(history, has_symbols))
            return RollingRecorder(Capture(assumptions, tried[-1]), may_roll)

        target = host()._replace(may_use_bfloat16=sample.may_use_bfloat16)
        return record_and_schedule(sample, new_recorder, target)

    try:
        drafted: Draft | None = drafted_with(has_symbols=True)
    except NoPlanError:
        if not tried[-1].symbols:
            raise
        drafted = None
    symbols, has_failed = tried[-1], drafted is None
    if drafted is None or (symbols.symbols and symbols.are_all_pinned):
        # Symbols failed, or were all pinned. Recording with plain sizes folds more into constants,
        # such as a table that is computed from the sizes.
        drafted = drafted_with(has_symbols=False)
    symbols.note_outcome(has_failed)
    return drafted


def record_and_schedule(
    sample: Sample,
    new_recorder: Callable[[Assumptions, bool], RollingRecorder],
    target: Target,
    may_roll: bool = True,
    whole_storages: Collection[Storage] = (),
) -> Draft:
    for _ in range(_MOST_RECORDINGS):
        assumptions = Assumptions()
        recording = Recording(new_recorder(assumptions, may_roll), whole_storages)
        try:
            recording.record(sample)
        except UntraceableError as refusal:
            if isinstance(refusal, OverlapError) and refusal.storages:
                return record_and_schedule(sample, new_recorder, target, may_roll, refusal.storages)
            if recording.has_rolled:
                # Try again with loops unrolled, which keeps floats' values and identities known.
                with contextlib.suppress(NoPlanError):
                    return record_and_schedule(sample, new_recorder, target, False, whole_storages)
            raise NoPlanError(str(refusal), recording.tracer.frame) from None
        except (LimitError, MemoryError) as error:
            raise_if_from_handler(error)
            reason = "recording it runs into a limit on time or memory"
            raise OverLimitError(reason, recording.tracer.frame) from None
        except Exception as error:
            raise_if_from_handler(error)
            # The Python engine will raise this error itself, after the effects that precede it.
            reason = "it raises an error: " + str(error).partition("\n")[0]
            raise NoPlanError(reason, recording.tracer.frame, call_fails=True) from None
        if assumptions.recorded.is_valid:
            with _refusing_on_faults("planning it"):
                steps = schedule(recording.trace, target)
                constants.require_room(operands_of(steps))
            return recording, steps, assumptions
    raise NoPlanError("the model kept changing while it was recorded")


class StepSummary(NamedTuple):
    description: str
    frame: Frame | None
    is_callback: bool


def summaries(steps: Schedule) -> list[StepSummary]:
    return [StepSummary(s.description, s.frame, s.is_callback) for s in every_step(steps.steps)]


def operands_of(steps: Schedule) -> list[Node]:
    return [each.node for step in every_step(steps.steps) for each in (step.target, *step.sources)]


class Plan:
    """Making a plan only requests its kernels. `finish` gives it a `table` and an `executable`."""

    @_refusing_on_faults("preparing its weights and kernels")
    def __init__(
        self,
        sample: Sample,
        history: History,
        instrument: Instrument | None = None,
    ) -> None:
        self._recording, steps, self.assumptions = draft(sample, history)
        with np.errstate(all="ignore"):
            constants.settle(operands_of(steps))
        self.steps = summaries(steps)
        self._schedule = instrument(steps) if instrument else steps
        # Whether it may miss only after running some of its steps.
        self.reads_data = self._recording.has_read_data
        self.leaves_gradients = self._recording.leaves_gradients
        self.reads_state = self._recording.reads_state
        self.writes_state = self._recording.writes_state
        runtime = [*runtime_code(), *self._recording.code.runtime(), *site.code()]
        self.job = jit.request(kernels_of(self._schedule), host(), *runtime)

    @_refusing_on_faults("compiling it")
    def finish(self) -> None:
        """Waits for `job`, and frees the recording."""
        recording, steps = self._recording, self._schedule
        del self._recording, self._schedule
        try:
            self.job.wait()
            self.table = Table(
                recording.trace, steps, recording.inputs, recording.symbols, recording.sizes, host()
            )
        except jit.LinkError as fault:
            raise NoPlanError(f"its kernels do not link on this system: {fault}") from None
        except OverflowError:
            raise NoPlanError("its sizes do not fit in 64 bits") from None
        self.code = code = recording.code
        self.assumptions.finish(code.constants)
        region = code.linked(self.table.address)
        self.executable = Executable(
            address_of_routine(run_region),
            region.ctypes.data,
            code.constants,
            code.callees,
            (region, self.table),
            reads_state=self.reads_state,
            writes_state=self.writes_state,
            writes_arguments=recording.writes_arguments,
            sees_marks=recording.sees_marks,
            reads_receiver=any(("value", 0) in each.described() for each in code.instructions),
        )
