"""The places where scalar code takes over: a whole function, or a loop in the Python engine."""

from __future__ import annotations

import sys
import time
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from relight.errors import Error
from relight.errors.faults import note_fault
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Node, Value, kept_output
from relight.native.entry_protocol import MISS, Entry
from relight.tensor.budget import may_plan, planning
from relight.tensor.core import Tensor, current_tape
from relight.types import structural as types
from relight.types.structural import TupleType, is_ordinary
from relight.values.garbage import collector_paused
from relight.values.objects import Object
from relight.values.traversal import reachable

if TYPE_CHECKING:
    from relight.native.host.compiler import Compiler
    from relight.native.host.unit import Draft, Unit

# Versions of one site, for tensors of other dtypes or ranks.
_MOST_UNITS = 8
# A loop is hot once the Python engine has spent this long in it.
_HOT_LOOP_SECONDS = 0.05
# Lists with more items than this are not unboxed until direct code has been tried.
_MOST_UNBOXED = 8192
# Direct code gets a trip for this many items, so that it adds little to a loop that outlasts it.
_ITEMS_PER_DIRECT_TRIP = 128


class Site:
    """Compiles on request, until it finds that its code is not scalar."""

    def __init__(self) -> None:
        # The same code, as it runs on Python's own lists.
        self._direct: Site | None = None
        self._waits = False
        self.units: list[Unit] = []
        self.pending: Unit | None = None
        self.is_refused = False
        self.fault: str | None = None

    def draft(self, inputs: tuple[Any, ...], is_direct: bool = False) -> Draft:
        raise NotImplementedError

    def try_draft(self, inputs: tuple[Any, ...]) -> Draft | None:
        from relight.native.host.values import NotScalarError

        try:
            return self.draft(inputs)
        except (NotScalarError, Error):
            return None
        except Exception as error:
            self.fault = note_fault(error, "writing its scalar code")
            return None

    def compile(self, inputs: tuple[Any, ...], waits: bool) -> Unit | None:
        """A new unit, unless there can be none, one already fits, or it is still `pending`."""
        try:
            return self._compile(inputs, waits)
        except Exception as error:
            self.fault = note_fault(error, "compiling its scalar code")
            self.pending, self.is_refused = None, True
            return None

    def _compile(self, inputs: tuple[Any, ...], waits: bool) -> Unit | None:
        unit = self.pending = self.pending or self._begin(inputs)
        if unit is None or not (waits or unit.job.poll()):
            return None
        self.pending = None
        unit.finish()
        self.units.append(unit)
        self._waits = waits
        if waits and type(self) is not _DirectSite and unit.estimated_items(inputs) > _MOST_UNBOXED:
            self._direct_unit(inputs)
        return unit

    def _direct_unit(self, inputs: tuple[Any, ...]) -> Unit | None:
        site = self._direct = self._direct or _DirectSite(self)
        unit = next((each for each in site.units if each.fits(inputs)), None)
        if unit or site.is_refused or not may_plan():
            return unit
        with planning():
            return site.compile(inputs, self._waits)

    def _run_on_long_lists(self, unit: Unit, inputs: tuple[Any, ...]) -> tuple[Any] | None:
        """Unboxes them only for a loop that does work in proportion to their length."""
        if direct := self._direct_unit(inputs):
            items = max(unit.estimated_items(inputs), _MOST_UNBOXED)
            if (outcome := direct.run(inputs, items // _ITEMS_PER_DIRECT_TRIP)) is not False:
                return outcome
        return unit.run(inputs, sys.maxsize) or None

    def _begin(self, inputs: tuple[Any, ...]) -> Unit | None:
        if (
            self.is_refused
            or len(self.units) >= _MOST_UNITS
            or any(u.fits(inputs) for u in self.units)
        ):
            return None
        return self._new_unit(inputs)

    @collector_paused(then_collect=True)
    def _new_unit(self, inputs: tuple[Any, ...]) -> Unit | None:
        from relight.native.host.unit import Unit  # Only hot code pays for this import.

        if drafted := self.try_draft(inputs):
            return Unit(drafted)
        self.is_refused = True
        return None


class _DirectSite(Site):
    def __init__(self, owner: Site) -> None:
        super().__init__()
        self._owner = weakref.proxy(owner)

    def draft(self, inputs: tuple[Any, ...], is_direct: bool = True) -> Draft:
        drafted: Draft = self._owner.draft(inputs, is_direct)
        return drafted


class FunctionSite(Site):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self._function = function

    def entry(
        self, unit: Unit, receiver: Callable[[], Any] | None, shares_arguments: bool
    ) -> Entry:
        """Like a plan's entry. `receiver` is a weak reference to a method's first argument."""
        from relight.native.host.values import is_storable

        schema, run = self._function.schema, unit.run
        count = len(schema.arguments) - bool(receiver)
        needs_export = (
            unit.shares_lists
            or types.TENSOR in schema.result.walk()
            or not is_ordinary(schema.result)
        )

        # Unboxing checks only storable values, and knows only the run-time classes of tuples.
        given = TupleType(*(argument.type for argument in schema.arguments))
        needs_import = shares_arguments and (
            not is_storable(given) or any(part.python_class for part in given.walk())
        )

        def entry(args: tuple[Any, ...], export: Callable[[Any], Any] | None) -> Any:
            if export and needs_import:
                return MISS
            copies_lists = export is not None and not shares_arguments
            inputs = (receiver(), *args) if receiver else args
            result = run(inputs, _MOST_UNBOXED, copies_lists) if len(args) == count else None
            # Direct code cannot copy the caller's lists, so the call comes back with copies.
            if result is False and not copies_lists:
                result = self._run_on_long_lists(unit, inputs)
            if not result:
                return MISS
            return export(result[0]) if export and needs_export else result[0]

        return entry

    def draft(self, inputs: tuple[Any, ...], is_direct: bool = False) -> Draft:
        from relight.native.host.unit import draft
        from relight.native.host.values import NotScalarError

        function, schema = self._function, self._function.schema
        input_types = [argument.type for argument in schema.arguments]
        drafted = draft(
            input_types,
            inputs,
            schema.result,
            lambda compiler, args: compiler.call(function, args),
            is_direct,
        )
        if not drafted.has_loop:
            raise NotScalarError("it has no loop")
        return drafted


class LoopSite(Site):
    """The Python engine offers it the loop before trips 0, 1, 2, 4, 8 and so on.

    It is given the trip's number, the node's inputs as they then stand, and the values in `reads`.
    So a long loop turns native part of the way through its first run.
    """

    def __init__(self, node: Node, is_eager: Callable[[], bool]) -> None:
        super().__init__()
        self._node = node
        self._is_eager = is_eager
        self._seconds = self._last_offer = 0.0
        inner = list(node.blocks[0].walk())
        blocks = [block for each in (node, *inner) for block in each.blocks]
        defined = {
            *(v for n in inner for v in n.outputs),
            *(v for b in blocks for v in b.parameters),
        }
        outside = dict.fromkeys(
            v for user in (*inner, *blocks) for v in user.inputs if v not in defined
        )
        self._constants = {
            v: v.constant
            for v in outside
            if v.is_constant and not isinstance(v.constant, (Tensor, Object, list, tuple))
        }
        self.reads = [value for value in outside if value not in self._constants]
        # A handler outside the loop would miss what the native trips had assigned.
        kept = [kept_output(each) for each in inner if each.kind == kinds.KEEP]
        self.is_refused = any(value.uses and value not in defined for value in kept)
        # Even a draft would keep a generator alive, and so put off its `finally`.
        self.is_refused |= any(each.kind == "py::next" for each in inner)

    def __call__(self, *inputs: Any) -> tuple[Any] | None:
        """The carried values after the last trip, in a tuple, or None to go on in Python."""
        if current_tape() and any(isinstance(part, Tensor) for part in reachable(inputs)):
            return None  # The tape has to see what is done to them.
        for unit in self.units:
            outcome = unit.run(inputs, _MOST_UNBOXED)
            if result := self._run_on_long_lists(unit, inputs) if outcome is False else outcome:
                return result
        if self.is_refused:
            return None
        now = time.perf_counter()
        self._seconds += now - self._last_offer if inputs[0] else 0
        self._last_offer = now
        is_eager = self._is_eager()
        is_hot = is_eager or self._seconds > _HOT_LOOP_SECONDS
        if not (is_hot and may_plan()):
            return None
        with planning():
            compiled = self.compile(inputs, is_eager)
        return self(*inputs) if compiled else None

    def draft(self, inputs: tuple[Any, ...], is_direct: bool = False) -> Draft:
        from relight.native.host.unit import draft

        node, count = self._node, len(self._node.inputs)
        carried = [value.type for value in node.blocks[0].parameters[1:]]

        def body(compiler: Compiler, args: list[Any]) -> Any:
            start, *rest = args
            values: dict[Value, Any] = self._constants | dict(zip(self.reads, rest[count:]))
            results = compiler.loop(node, start, rest[:count], values)
            return tuple(
                [result if output.uses else None for result, output in zip(results, node.outputs)]
            )

        input_types = [
            types.INT,
            types.INT,
            types.BOOL,
            *carried,
            *(value.type for value in self.reads),
        ]
        result = TupleType(*(output.type if output.uses else types.NONE for output in node.outputs))
        return draft(input_types, inputs, result, body, is_direct)
