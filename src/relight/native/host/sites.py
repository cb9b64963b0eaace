"""Where a host program that needs no region takes over: a whole function, or a running loop."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from relight.errors import Error
from relight.errors.faults import note_fault
from relight.interpreter.engine import PythonEngine
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Node, kept_output
from relight.native.entry_protocol import MISS, WRITES_ARGUMENTS, Entry
from relight.native.host.free_values import loop_reads
from relight.tensor.budget import may_plan, planning
from relight.tensor.core import Tensor, current_tape
from relight.values.garbage import collector_paused
from relight.values.objects import Object
from relight.values.traversal import reachable

if TYPE_CHECKING:
    from relight.native.cpython.site import Site
    from relight.native.host.excerpts import Excerpt
    from relight.native.host.long_lists import ListsRead
    from relight.native.host.program import Draft
    from relight.native.host.samples import Assumptions
    from relight.native.llvm.jobs import Job

# Versions of one function or loop, for tensors of other dtypes or ranks.
_MOST_UNITS = 8
# A loop is hot once the Python engine has spent this long in it.
_HOT_LOOP_SECONDS = 0.05


def site_of_excerpt(excerpt: Excerpt, python: PythonEngine) -> Site:
    from relight.native.cpython.site import Site

    return Site(
        len(excerpt.reads),
        lambda *values: python.compiled(excerpt)(*values),
        frames=excerpt.frames if excerpt.is_call else (),
        schema=excerpt.schema,
        reaches_globals=excerpt.reaches_globals,
    )


class Unit(NamedTuple):
    """One compiled version."""

    site: Site
    entry: Entry
    assumptions: Assumptions
    lists: ListsRead


class _Takeover:
    """Compiles on request, until it finds that the code would keep going back to Python."""

    def __init__(self, python: PythonEngine, shares_arguments: bool) -> None:
        self._python = python
        self._shares_arguments = shares_arguments
        self.units: list[Unit] = []
        self.pending: tuple[Draft, Job] | None = None
        self.is_refused = False
        self.fault: str | None = None

    def function(self) -> Function:
        raise NotImplementedError

    def try_draft(self, inputs: tuple[Any, ...]) -> Draft | None:
        from relight.native.host import program  # Only hot code pays for this import.

        try:
            drafted = program.draft(self.function(), inputs, needs_no_site=True)
        except (program.NoHostProgramError, Error):
            return None
        except Exception as error:
            self.fault = note_fault(error, "writing its host program")
            return None
        return drafted if drafted.has_loop else None

    def compile(
        self, inputs: tuple[Any, ...], waits: bool, receiver: Object | None = None
    ) -> Unit | None:
        """A new unit, unless there can be none, one already fits, or it is still `pending`."""
        try:
            pending = self.pending = self.pending or self._begin(inputs)
            if pending is None or not (waits or pending[1].poll()):
                return None
            self.pending = None
            self.units.append(unit := self._finish(*pending, receiver))
        except Exception as error:
            self.fault = note_fault(error, "compiling its host program")
            self.pending, self.is_refused = None, True
            return None
        return unit

    def _begin(self, inputs: tuple[Any, ...]) -> tuple[Draft, Job] | None:
        for unit in self.units:
            if unit.assumptions.hold_for(inputs):
                unit.assumptions.prepare_writes(inputs)
                return None
        return None if self.is_refused or len(self.units) >= _MOST_UNITS else self._start(inputs)

    @collector_paused(then_collect=True)
    def _start(self, inputs: tuple[Any, ...]) -> tuple[Draft, Job] | None:
        from relight.native.cpython import site

        if drafted := self.try_draft(inputs):
            drafted.assumptions.prepare_writes(inputs)
            return drafted, drafted.request(*site.code())
        self.is_refused = True
        return None

    def _finish(self, drafted: Draft, job: Job, receiver: Object | None) -> Unit:
        from relight.native.cpython.site import Site

        job.wait()
        executable, schema = drafted.executable(), self.function().schema
        site = Site(len(schema.arguments), _never, receiver, (), schema, self._shares_arguments)
        site.add(executable, [site_of_excerpt(each, self._python) for each in drafted.excerpts])
        return Unit(site, site.entry, drafted.assumptions, drafted.lists)


def _never(*values: Any) -> None:
    raise AssertionError("only Python calls this site, and it gets `MISS`")


class FunctionSite(_Takeover):
    def __init__(self, function: Function, python: PythonEngine, shares_arguments: bool) -> None:
        super().__init__(python, shares_arguments)
        self._function = function

    def function(self) -> Function:
        return self._function

    def entry(
        self,
        unit: Unit,
        leading: Callable[[], tuple[Any, ...]],
        interpret: Callable[[tuple[Any, ...]], Any],
    ) -> Entry:
        """`leading` gives a method's receiver, and `interpret` makes a call in Python."""
        native, lists = unit.entry, unit.lists
        count = len(self._function.schema.arguments)
        # The time that a call in Python takes, less what has gone on importing since; and the last
        # such time, since one alone may include compiling.
        credit = last = 0.0

        def entry(args: tuple[Any, ...], export: Callable[[Any], Any] | None) -> Any:
            nonlocal credit, last
            if len(inputs := leading() + args) != count:
                return MISS
            # On the way to Python, a caller's lists would be checked more slowly than imported.
            if (cost := lists.seconds(inputs, counts_arguments=export is None)) <= credit:
                credit -= cost
                return native(args, export)
            if export:
                return MISS
            start = time.perf_counter()
            result = interpret(args)
            taken = time.perf_counter() - start
            credit, last = min(taken, last), taken
            return result

        vars(entry)[WRITES_ARGUMENTS] = unit.site.writes_arguments
        return entry if lists else native


class LoopSite(_Takeover):
    """The Python engine offers it the loop before trips 0, 1, 2, 4, 8 and so on.

    It is given the trip's number, the node's inputs as they then stand, and the values in `reads`.
    So a long loop turns native part of the way through its first run.
    """

    def __init__(
        self, owner: Function, node: Node, python: PythonEngine, is_eager: Callable[[], bool]
    ) -> None:
        super().__init__(python, shares_arguments=True)
        self._owner, self._node = owner, node
        self._function: Function | None = None
        self._is_eager = is_eager
        # In all its runs, and when this run began and was last offered.
        self._seconds = self._start_time = self._last_offer = 0.0
        self.reads = loop_reads(node)
        inner = list(node.blocks[0].walk())
        # A handler outside the loop would miss what the native trips had assigned.
        kept = (kept_output(each) for each in inner if each.kind == kinds.KEEP)
        self.is_refused = any(value.uses and value.definer not in inner for value in kept)
        # Even a draft would keep a generator alive, and so put off its `finally`.
        advanced = (each.inputs[0] for each in inner if each.kind == "py::next")
        self.is_refused |= any(value.definer not in inner for value in advanced)

    def function(self) -> Function:
        from relight.native.host.excerpts import loop_function

        self._function = self._function or loop_function(self._owner, self._node)[0]
        return self._function

    def __call__(self, *inputs: Any) -> tuple[Any] | None:
        """The carried values after the last trip, in a tuple, or None to go on in Python."""
        if self.is_refused and not self.units:
            return None
        if current_tape() and any(isinstance(part, Tensor) for part in reachable(inputs)):
            return None  # The tape has to see what is done to them.
        now = time.perf_counter()
        self._seconds += now - self._last_offer if inputs[0] else 0
        self._start_time, self._last_offer = self._start_time if inputs[0] else now, now
        for unit in self.units:
            if unit.lists and unit.lists.seconds(inputs) > now - self._start_time:
                return None
            if (result := unit.entry(inputs, None)) is not MISS:
                return (result,)
        is_eager = self._is_eager()
        if not ((is_eager or self._seconds > _HOT_LOOP_SECONDS) and may_plan()):
            return None
        with planning():
            compiled = self.compile(inputs, is_eager)
        return self(*inputs) if compiled else None
