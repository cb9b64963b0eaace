"""Writes covered sites into an image, with their plans, host programs and notices."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from relight.errors import Frame
from relight.native.library.coverage.notices import Action, Argument, Notice
from relight.native.library.coverage.paths import Plan
from relight.native.library.coverage.sites import Host, Site
from relight.native.library.image import Image, Reference, Word
from relight.native.library.interface.records import Handler
from relight.native.library.objects import Objects
from relight.native.library.values import Cell, Values
from relight.native.llvm.linker import Effort
from relight.native.regions.trace import Constant
from relight.native.runtime import context
from relight.native.runtime.regions import run_region
from relight.native.runtime.table_layout import TableData
from relight.native.runtime.values import Tag

_MOST_GAPS = 3


def _stack_text(stack: Sequence[Frame]) -> str:
    lines = "\n".join(map(str, stack))
    return f"\n\nCall stack of the model (most recent call last):\n{lines}" if stack else ""


class Sites:
    def __init__(self, image: Image, objects: Objects, values: Values) -> None:
        self._image, self._objects, self._values = image, objects, values
        self.table_count = 0
        self._written: dict[object, Reference] = {}

    def site(self, site: Site) -> Reference:
        if site not in self._written:
            plans = [self._plan(each) for each in site.plans]
            variants = [*plans, *(self._host(site, each) for each in site.hosts), None]
            self._written[site] = self._site(_refusal(site), self._image.words(variants))
        return self._written[site]

    def _callee(self, callee: object) -> Reference:
        if isinstance(callee, Site):
            return self.site(callee)
        # Gradient marks on the arguments end with the call.
        notice = callee if isinstance(callee, Notice) else Notice(Action.IGNORE)
        return self._site(notice, self._image.constant(np.zeros(1, np.int64), alignment=8))

    def _site(self, notice: Notice, variants: Reference) -> Reference:
        image, parts = self._image, [*map(self._part, notice.parts)]
        classes, stack = (
            [*map(self._values.atom, notice.classes)],
            image.text(_stack_text(notice.stack)),
        )
        key = notice.action, *parts, None, *classes, stack, variants
        if key not in self._written:
            handler = image.record(
                Handler,
                action=notice.action,
                count=len(parts),
                parts=self._cells(parts),
                classes=image.words([*classes, None]),
                stack=stack,
            )
            self._written[key] = image.record(context.Site, variants=variants, handle=handler)
        return self._written[key]

    def _part(self, part: Any) -> Cell:
        if isinstance(part, Argument):
            return Tag.UNINITIALIZED if part.is_spread else Tag.UNFETCHED, part.position
        is_simple = type(part) in (type(None), bool, int, float, str)
        return self._values.cell(
            part if is_simple else repr(part) if isinstance(part, (list, tuple)) else "?"
        )

    def _cells(self, cells: Iterable[Cell]) -> Reference:
        return self._image.words(word for cell in cells for word in cell)

    def _variant(
        self, run: Reference, data: Word, constants: Iterable[Cell], callees: Iterable[object]
    ) -> Reference:
        sites = self._image.words([*map(self._callee, callees)])
        return self._image.record(
            context.Variant, run=run, data=data, constants=self._cells([*constants]), sites=sites
        )

    def _host(self, site: Site, host: Host) -> Reference:
        pool = host.draft.pool
        constants = map(self._values.constant, pool.constants, pool.constant_types)
        callees = (site.callee(host, each) for each in pool.callees)
        return self._variant(
            self._objects.function(host.draft.native, Effort.FULL), None, constants, callees
        )

    def _plan(self, plan: Plan) -> Reference:
        code, objects = plan.code, self._objects
        run_rare = code.rare_routine()
        words = self._table(plan), objects.routine(run_rare) if run_rare else None, *code.words()
        constants, callees = (
            map(self._values.constant, code.constants),
            (each.function for each in code.callees),
        )
        return self._variant(
            objects.routine(run_region), self._image.words(words), constants, callees
        )

    def _table(self, plan: Plan) -> Reference:
        image, table = self._image, plan.table
        bases: list[Word] = [None] * table.base_count
        for held, base in table.bases.items():
            assert isinstance(held, Constant)
            bases[base] = self._constant(held)
        failures: list[Word] = [None] * table.counts["steps"]
        for position, (reason, frame) in plan.failures.items():
            failures[position] = image.text(reason + _stack_text([frame] if frame else []))
        self.table_count += 1
        return image.record(
            TableData,
            number=self.table_count - 1,
            bases=image.words(bases),
            kernels=image.words([self._objects.kernel(spec) for _, spec in table.kernels]),
            failures=image.words(failures) if plan.failures else None,
            **{name: image.constant(array, alignment=8) for name, array in table.arrays().items()},
            **table.counts,
        )

    def _constant(self, constant: Constant) -> Reference:
        """Many plans hold the same weights, whose digest is slow to take."""
        data = constant.data
        if (key := (data.ctypes.data, data.nbytes)) not in self._written:
            self._written[key] = self._image.constant(data)
        return self._written[key]


def _refusal(site: Site) -> Notice:
    """For a call that none of its variants fits."""
    count = len(site.function.schema.arguments)
    values = [piece for position in range(count) for piece in (", ", Argument(position))][1:]
    gaps = [f"\n\nWhen it was compiled, {gap}" for gap in site.gaps[:_MOST_GAPS]]
    spans = (node for node in site.function.graph.walk() if node.span)
    stack = next((node.frames(site.function.display_name) for node in spans), [])
    start = f"the library has no code for this call of `{site.function.display_name}`, on ("
    return Notice(Action.REFUSE, [start, *values, ")", *gaps], stack=() if gaps else stack)
