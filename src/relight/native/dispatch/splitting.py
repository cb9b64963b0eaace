"""Splits a function that is no single region between a host program and regions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from relight.errors import Error, Frame
from relight.interpreter.gradient_use import GradientUse
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Node
from relight.native.dispatch.startup import import_host_compiler
from relight.native.regions.sample import Sample
from relight.passes.inlining import compiled_callee
from relight.passes.outlining.outline import Outline
from relight.passes.outlining.outliner import Outliner
from relight.passes.outlining.preparation import NoOutlineError, reachable_nodes
from relight.passes.outlining.variation import Varies, is_container
from relight.types import structural as types
from relight.types.python import VarTupleType
from relight.values.objects import Object
from relight.values.traversal import reachable

if TYPE_CHECKING:
    from relight.native.host.program import Draft


class DataDependentError(BaseException):
    """Ends a recording. It is no `Exception`, which the recorder would take for the program's."""


class Splitting:
    """For calls like a sample. With `stands_alone`, its host programs are for a library."""

    def __init__(
        self,
        sample: Sample,
        gradient_use: GradientUse | None,
        may_outline: bool,
        stands_alone: bool = False,
    ) -> None:
        self._sample, self._gradient_use = sample, gradient_use
        self._may_outline, self._stands_alone = may_outline, stands_alone

    def host_alone(self) -> Draft | None:
        """A host program of the function as it is, if it has a loop and needs no region."""
        function, values = self._sample.function, self._sample.values
        if self._gradient_use or not _may_loop(function):
            return None
        import_host_compiler()
        from relight.native.host import program

        try:
            drafted = program.draft(function, values, True, self._stands_alone)
        except (program.NoHostProgramError, Error):
            return None
        return drafted if drafted.has_loop and not compares_tuples(function) else None

    @functools.cached_property
    def _takes_data(self) -> bool:
        formals = self._sample.function.schema.arguments
        return any(
            part is types.STR or is_container(part) for each in formals for part in each.type.walk()
        )

    @functools.cached_property
    def _outliner(self) -> Outliner | None:
        sample, use = self._sample, self._gradient_use
        if not self._may_outline or (use and _needs_one_tape(use, sample.receiver)):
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

    @property
    def can_outline(self) -> bool:
        return self._outliner is not None

    def on_data(self, node: Node | None, has_read_data: bool) -> None:
        """Stops a recording that would hold for these values alone, if the host can take over."""
        if not (has_read_data or (self._takes_data and node and node.blocks[0].parameters)):
            return
        if outliner := self._outliner:
            causes = Varies.DATA | Varies.SIZE if has_read_data else Varies.DATA
            if node is None or outliner.steered.get(node.span, Varies.NEVER) & causes:
                raise DataDependentError

    def outlined(self, culprit: Frame | None) -> tuple[Draft, Outline] | None:
        if not self._outliner or compares_tuples(self._sample.function):
            return None
        from relight.native.host import program
        from relight.native.host.operators.opaque_types import copies_container_each_trip

        try:
            outline = self._outliner.outline(culprit and culprit.span)
            drafted = program.draft(outline.host, None, stands_alone=self._stands_alone)
        except (NoOutlineError, program.NoHostProgramError):
            return None
        is_quadratic = drafted.has_loop and any(map(copies_container_each_trip, drafted.outside))
        return None if is_quadratic else (drafted, outline)


def compares_tuples(function: Function) -> bool:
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
