"""Compiles a function for calls like a sample: as a host program, as a region, or outlined.

It touches no dispatcher, so it can run on any thread. A `Compiled` is only a proposal, until the
dispatcher has checked its assumptions and installed it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from relight.errors import Error, Frame, LimitError, raise_if_from_handler
from relight.interpreter.gradient_use import GradientUse
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Node
from relight.native.cpython import site
from relight.native.dispatch.dumps import dump
from relight.native.dispatch.outcomes import Compiled, Options, Refusal
from relight.native.dispatch.startup import import_host_compiler
from relight.native.regions.history import History
from relight.native.regions.plan import Instrument, NoPlanError, OverLimitError, Plan
from relight.native.regions.sample import Sample
from relight.passes.inlining import compiled_callee
from relight.passes.outlining.outline import Outline
from relight.passes.outlining.outliner import Outliner
from relight.passes.outlining.preparation import NoOutlineError, reachable_nodes
from relight.passes.outlining.variation import Varies, is_container
from relight.types import structural as types
from relight.types.python import VarTupleType
from relight.values.garbage import collector_paused
from relight.values.objects import Object
from relight.values.traversal import reachable

if TYPE_CHECKING:
    from relight.native.host.program import Draft

T = TypeVar("T")


class _SteeredError(BaseException):
    """Ends a recording. It is no `Exception`, which the recorder would take for the program's."""


class Compilation:
    def __init__(
        self, sample: Sample, history: History, options: Options, gradient_use: GradientUse | None
    ) -> None:
        self._gradient_use = gradient_use
        self._sample, self._history, self._options = sample, history, options

    @functools.cached_property
    def _takes_data(self) -> bool:
        formals = self._sample.function.schema.arguments
        return any(
            part is types.STR or is_container(part) for each in formals for part in each.type.walk()
        )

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
        if options.may_be_host and not self._gradient_use and (drafted := _host_alone(sample)):
            return drafted, None
        if not options.may_be_region:
            raise NoPlanError("it works on whole tensors")
        if options.prefers_outline and (outlined := self._outlined(None)):
            return outlined
        try:
            return make_plan(sample._replace(on_data=self._on_data), self._history), None
        except _SteeredError:
            return self._outlined(None) or (make_plan(sample, self._history), None)
        except OverLimitError:
            raise
        except NoPlanError as refusal:
            if refusal.fault or (refusal.call_fails and not _has_handlers(sample.function)):
                raise
            if outlined := self._outlined(refusal.frame):
                return outlined
            raise

    @functools.cached_property
    def _outliner(self) -> Outliner | None:
        sample, use = self._sample, self._gradient_use
        if not self._options.may_outline or (use and _needs_one_tape(use, sample.receiver)):
            return None
        import_host_compiler()
        from relight.native.host import program

        try:
            is_method = sample.receiver is not None
            return Outliner(
                sample.function, sample.values, is_method, program.has_native_code, bool(use)
            )
        except NoOutlineError:
            return None

    def _on_data(self, node: Node | None, has_read_data: bool) -> None:
        """Stops a recording that would hold for these values alone, if the host can take over."""
        if not (has_read_data or (self._takes_data and node and node.blocks[0].parameters)):
            return
        if outliner := self._outliner:
            causes = Varies.DATA | Varies.SIZE if has_read_data else Varies.DATA
            if node is None or outliner.steered.get(node.span, Varies.NEVER) & causes:
                raise _SteeredError

    def _outlined(self, culprit: Frame | None) -> tuple[Draft, Outline] | None:
        if not self._outliner or _compares_tuples(self._sample.function):
            return None
        from relight.native.host import program
        from relight.native.host.operators.opaque_types import copies_container_each_trip

        try:
            outline = self._outliner.outline(culprit and culprit.span)
            drafted = program.draft(outline.host, None)
        except (NoOutlineError, program.NoHostProgramError):
            return None
        is_quadratic = drafted.has_loop and any(map(copies_container_each_trip, drafted.outside))
        return None if is_quadratic else (drafted, outline)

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


def _host_alone(sample: Sample) -> Draft | None:
    """A host program of the function as it is, if it has a loop and needs no region."""
    if not _may_loop(sample.function):
        return None
    import_host_compiler()
    from relight.native.host import program

    try:
        drafted = program.draft(sample.function, sample.values, needs_no_site=True)
    except (program.NoHostProgramError, Error):
        return None
    return drafted if drafted.has_loop and not _compares_tuples(sample.function) else None


def _compares_tuples(function: Function) -> bool:
    """Whether it asks if two tuples are one, which host code and regions do not keep track of."""
    return any(
        node.kind in ("aten::__is__", "aten::__isnot__")
        and all(any(map(_is_tuple, types.alternatives(each.type))) for each in node.inputs)
        for node in reachable_nodes(function.graph)
    )


def _is_tuple(type_: types.Type) -> bool:
    return isinstance(type_, (types.TupleType, VarTupleType))


def _may_loop(function: Function) -> bool:
    """Whether it, or any function that it is known to call, has a loop or is recursive."""
    unfinished, finished = {function: function.graph.walk()}, set[Function]()
    while unfinished:
        node = next(unfinished[next(reversed(unfinished))], None)
        if node is None:
            finished.add(unfinished.popitem()[0])
        elif node.kind == kinds.LOOP or (callee := compiled_callee(node)) in unfinished:
            return True
        elif callee and callee not in finished:
            unfinished[callee] = callee.graph.walk()
    return False


def _has_handlers(function: Function) -> bool:
    return any(node.kind == kinds.TRY for node in reachable_nodes(function.graph))


def _needs_one_tape(use: GradientUse, receiver: Object | None) -> bool:
    """Whether it matters that a tensor requires grad because of what an earlier region did."""
    if use.has_queries or use.by_weights or use.forks:
        return True
    # A fused layer asks about its input only if none of its own weights requires grad.
    return use.has_layer_queries and len(set(_requires_grad(receiver))) > 1


def _requires_grad(receiver: Object | None) -> Sequence[bool]:
    modules = [part for part in reachable(receiver) if isinstance(part, Object)]
    weights: list[Any] = [module[name] for module in modules for name in module.type.parameters]
    return [each.marks.requires_grad for each in weights if hasattr(each, "marks")]
