"""Compiles a function for calls like a sample: as a host program, as a region, or outlined.

It touches no dispatcher, so it can run on any thread. A `Compiled` is only a proposal, until the
dispatcher has checked its assumptions and installed it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, TypeVar

from relight.errors import Error, LimitError, raise_if_from_handler
from relight.interpreter.gradient_use import GradientUse
from relight.ir import kinds
from relight.ir.function import Function
from relight.native.cpython import site
from relight.native.dispatch.dumps import dump
from relight.native.dispatch.outcomes import Compiled, Options, Refusal
from relight.native.dispatch.splitting import DataDependentError, Splitting
from relight.native.regions.history import History
from relight.native.regions.plan import Instrument, NoPlanError, OverLimitError, Plan
from relight.native.regions.sample import Sample
from relight.passes.outlining.outline import Outline
from relight.passes.outlining.preparation import reachable_nodes
from relight.values.garbage import collector_paused

if TYPE_CHECKING:
    from relight.native.host.program import Draft

T = TypeVar("T")


class Compilation:
    def __init__(
        self, sample: Sample, history: History, options: Options, gradient_use: GradientUse | None
    ) -> None:
        self._gradient_use = gradient_use
        self._sample, self._history, self._options = sample, history, options

    def stages(self, instrument: Instrument | None) -> Generator[None, None, Compiled | Refusal]:
        """The first stage does all the work whose amount the program decides, but for LLVM's."""
        try:
            with collector_paused(then_collect=True):
                chosen = self.choose(functools.partial(Plan, instrument=instrument))
            yield
            compiled = self._finished(*chosen)
            dump(self._sample.function, *chosen)
            return compiled
        except LimitError as error:
            raise_if_from_handler(error)
            return Refusal("compiling it runs into a limit on time or memory")
        except Error as error:
            # Its own code does not compile, which the Python engine will say.
            return Refusal(str(error).partition("\n")[0], call_fails=True)
        except NoPlanError as refusal:
            return Refusal(str(refusal), refusal.frame, refusal.call_fails, bool(refusal.fault))

    def choose(self, make_plan: Callable[[Sample, History], T]) -> tuple[T | Draft, Outline | None]:
        """Raises `NoPlanError` if the function has to stay in Python. It needs no LLVM."""
        sample, options = self._sample, self._options
        splitting = Splitting(sample, self._gradient_use, options.may_outline)
        if options.may_be_host and (drafted := splitting.host_alone()):
            return drafted, None
        if not options.may_be_region:
            raise NoPlanError("it works on whole tensors")
        if options.prefers_outline and (outlined := splitting.outlined(None)):
            return outlined
        try:
            return make_plan(sample._replace(on_data=splitting.on_data), self._history), None
        except DataDependentError:
            return splitting.outlined(None) or (make_plan(sample, self._history), None)
        except OverLimitError:
            raise
        except NoPlanError as refusal:
            if refusal.fault or (refusal.call_fails and not _has_handlers(sample.function)):
                raise
            if outlined := splitting.outlined(refusal.frame):
                return outlined
            raise

    def _finished(self, made: Plan | Draft, outline: Outline | None) -> Compiled:
        if isinstance(made, Plan):
            with collector_paused(then_collect=True):
                made.finish()
            return Compiled(made.executable, made)
        made.request(*site.code()).wait()
        return Compiled(
            made.executable(),
            None,
            made,
            outline.regions if outline else None,
            self._options.prefers_outline,
        )


def _has_handlers(function: Function) -> bool:
    return any(node.kind == kinds.TRY for node in reachable_nodes(function.graph))
