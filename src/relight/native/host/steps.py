"""Emits the nodes that have no blocks: their native code, or a call of a site, or both."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from relight.errors import Error
from relight.interpreter.structure import slot_of
from relight.ir import kinds
from relight.ir.function import Function
from relight.ir.graph import Graph, InlinedCall, Node, Value
from relight.native.host.cells import UNSET, Cells, Excused
from relight.native.host.emitter import Emitter, write
from relight.native.host.excerpts import Excerpt, is_opaque
from relight.native.host.forwarding import Forwarding, returns_self
from relight.native.host.joins import Join
from relight.native.host.lists import Lists
from relight.native.host.liveness import TESTS_OF_CELLS, Live, Liveness, stays_boxed
from relight.native.host.native_nodes import NativeNodes
from relight.native.host.operations import Operation, written_by
from relight.native.host.prologue import Prologue
from relight.native.host.values import Boxed, Constant
from relight.native.host.views import Element, SpecialisationError
from relight.native.llvm.builder import Function as NativeFunction
from relight.native.runtime.context import Context
from relight.native.runtime.values import FIRST_BLOCK_TAG
from relight.passes.outlining.outline import OUTLINED
from relight.types.structural import ANY, NONE, Type
from relight.values.objects import UNINITIALIZED


class NoHostProgramError(Exception):
    """The graph yields or is too long, or it needs a site and its caller wants none."""


class Program:
    """What the native functions of one host program share, and what emitting them finds out."""

    def __init__(self, prologue: Prologue, needs_no_site: bool, stands_alone: bool) -> None:
        self.prologue = prologue
        self.specialises = prologue.specialises
        self.needs_no_site = needs_no_site
        # Whether there is no Python to put the text of an error together.
        self.stands_alone = stands_alone
        self.forwarding = Forwarding()
        self.graphs: dict[Function, tuple[Graph, Liveness]] = {}
        self.recursive: dict[Function, NativeFunction] = {}
        self.node_count = 0
        self.has_loop = False
        self.kinds: set[str] = set()
        # The types of what it may change. `ANY` stands for all.
        self.written: set[Type] = set()
        self.outside: list[Node] = []
        # All the nodes that have no native code. `outside` leaves out those on cold paths.
        self.without_code: set[Node] = set()
        self.slots_read: set[tuple[Type, int]] = set()
        self.slots_assigned: set[tuple[Type, int]] = set()

    def note_writes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.written.update([ANY] if is_opaque(node) else (v.type for v in written_by(node)))

    def note_slots(self, operation: Operation) -> None:
        if operation.name in (kinds.GET_ATTR, kinds.SET_ATTR):
            slots = self.slots_read if operation.name == kinds.GET_ATTR else self.slots_assigned
            slots.add((operation.inputs[0].type, slot_of(operation.last)))


class Activation:
    """A function whose body is being emitted, at the end of the inlined calls in `path`."""

    def __init__(self, function: Function, path: tuple[InlinedCall, ...], live: Liveness) -> None:
        self.function, self.path, self.liveness = function, path, live
        self.values: dict[Value, Any] = {}
        # What will be read after the node that is being emitted.
        self.live = Live()


class Steps:
    def __init__(self, emitter: Emitter, program: Program, is_outermost: bool) -> None:
        self.emitter, self.function, self.program = emitter, emitter.function, program
        self.cells = Cells(emitter, program.prologue)
        self.lists = Lists(emitter, self.cells)
        self._has_views = is_outermost and program.specialises
        self._native = NativeNodes(
            emitter, self.cells, self.lists, program.prologue, self._has_views
        )
        self.elements = self._native.elements
        self.activations: list[Activation] = []
        # Roots that no graph shows to be live. A `Join` stands for what it has at the time.
        self._held: list[Any] = []
        # Whether the code being emitted runs only on the way to an exception or from one.
        self.is_cold = False

    @property
    def values(self) -> dict[Value, Any]:
        return self.activations[-1].values

    def define(
        self, names: Sequence[Value], found: Sequence[Any], excused: Excused = UNSET
    ) -> None:
        for name, value in zip(names, found):
            is_lazy = isinstance(value, Constant) or (
                isinstance(value, Boxed) and stays_boxed(name)
            )
            if name.uses and not is_lazy and value is not UNINITIALIZED:
                value = self.cells.conform(value, name.type, excused)
            self.values[name] = value

    @contextmanager
    def holding(self, values: Sequence[Any]) -> Iterator[None]:
        count = len(self._held)
        self._held += values
        yield
        del self._held[count:]

    def roots(self, *others: Any) -> list[Boxed]:
        # In the order of their definitions, so that the same program always gives the same code.
        live = (x for each in self.activations for v, x in each.values.items() if v in each.live)
        held = (each.read() if isinstance(each, Join) else each for each in self._held)
        return self.cells.roots([*live, *held, *others])

    def excerpt(self, nodes: Sequence[Node]) -> Excerpt:
        return Excerpt(self.activations[0].function, self.activations[-1].path, nodes)

    def _boxed(self, reads: Sequence[Value], may_copy: bool) -> list[Boxed]:
        with self.cells.copying_elements() if may_copy else nullcontext():
            return [self.cells.box(self.values[value]) for value in reads]

    def fail(self, nodes: Sequence[Node], shown: Callable[[Any], Any] = lambda x: x) -> None:
        """Has Python run nodes that are sure to raise. The site collects what this allocates."""
        excerpt = self.excerpt(nodes)
        excerpt.is_failure = True
        with self.emitter.leaving_no_garbage(), self.cells.copying_elements():
            args = [self.cells.box(shown(self.values[value])) for value in excerpt.reads]
        self.emitter.fail_at_site(excerpt, args)

    def note_others_ran(self) -> None:
        """The code goes on after a callee, which may have changed any list or tensor."""
        self.lists.note_resize()
        if self._has_views:
            self.program.prologue.recheck_storages()

    def _call_site(self, callee: Function, args: Sequence[Boxed]) -> Boxed:
        result = self.emitter.call_site(callee, args, self.roots())
        is_closed = isinstance(callee, Excerpt) and not callee.reaches_globals
        if not (is_closed and all(arg.tag in range(FIRST_BLOCK_TAG) for arg in args)):
            self.note_others_ran()
        return result

    def drop_dead(self) -> None:
        """Frees what is dead now, for the sake of a generator's `finally`.

        That is Python code, so sites that do nothing come before and after, to bring both sides
        up to date. A site collects first if the heap is over its threshold.
        """
        nothing = self.excerpt([Node.constant(None, NONE)])
        nothing.reaches_globals = True
        self._call_site(nothing, ())
        write(self.emitter.context, Context, "threshold", self.function.word(-1))
        self._call_site(nothing, ())

    def in_python(self, nodes: Sequence[Node], may_copy: bool = False) -> Sequence[Any]:
        """The last node's outputs, from a site."""
        excerpt = self.excerpt(nodes)
        result = self._call_site(excerpt, self._boxed(excerpt.reads, may_copy))
        return self.cells.items(result, excerpt.result) if nodes[-1].outputs[1:] else [result]

    def outside(self, *nodes: Node) -> Sequence[Any]:
        """For nodes that have no native code."""
        last = nodes[-1]
        self.program.outside += () if self.is_cold else nodes
        self.program.without_code.update(nodes)
        self.program.note_writes(nodes)
        if self.program.specialises and self.excerpt(nodes).may_reach_tensors:
            raise SpecialisationError
        if self.program.needs_no_site and self.program.outside:
            raise NoHostProgramError
        if last.kind == kinds.CALL_FUNCTION and OUTLINED in last.attributes:
            callee = last.attributes.get("callee", last.attributes.kind("callee"))
            return [self._call_site(callee, self._boxed(last.inputs, may_copy=False))]
        results = self.in_python(nodes)
        return [self.values[last.inputs[0]]] if returns_self(last) else results

    def native(self, *nodes: Node) -> Sequence[Any] | None:
        """The last node's outputs, or None if these nodes have no native code."""
        try:
            operation = Operation(*nodes)
        except Error:  # No operator fits, and Python will say so.
            return None
        args = [self._operand(value, operation) for value in operation.inputs]
        results = self._native.emit(operation, args)
        if results is None:
            return None
        self.program.note_slots(operation)
        if not (args and isinstance(args[0], Element)):
            self.program.note_writes(nodes)
        exits = self.emitter.exits
        if exits.failed:
            # Unlike CPython's, TorchScript's errors tell the length of a list.
            tells_length = not operation.name.startswith("py::")
            with self.emitter.aside(exits.failed):
                self.fail(nodes, lambda value: self.lists.stand_in(value, tells_length))
        if returns_self(operation.last):
            results = [self.values[operation.last.inputs[0]]]
        return self._rejoined(operation, results, exits.declined) if exits.declined else results

    def _operand(self, value: Value, operation: Operation) -> Any:
        found = self.values[value]
        is_raw = found is UNINITIALIZED or isinstance(found, Boxed)
        is_needed = operation.name not in TESTS_OF_CELLS and operation.name != kinds.TUPLE_CONSTRUCT
        return self.cells.conform(found, value.type) if is_raw and is_needed else found

    def _rejoined(self, operation: Operation, results: Sequence[Any], label: str) -> Sequence[Any]:
        """The outputs of native code that may decline: its own, or Python's."""
        function, elements, outputs = self.function, self.elements, operation.outputs
        is_self, (after,) = returns_self(operation.last), function.labels(1)
        if elements and outputs and isinstance(element := results[0], Element):
            content = function.variable(element.get())
            with self.emitter.aside(label):
                (given,) = self.in_python(operation.nodes, may_copy=True)
                content.set(elements.content(given, element.dtype))
                function.jump(after)
            function.place(after)
            element = element if is_self else elements.computed(element.dtype, content.get())
            element.set(content.get())
            return [element]
        joins = {
            position: Join(self.emitter, self.cells, ANY if stays_boxed(output) else output.type)
            for position, output in enumerate(outputs)
            if output.uses and not is_self
        }
        for position, join in joins.items():
            join.supply(results[position])
        with self.emitter.aside(label):
            given = self.in_python(operation.nodes, may_copy=True)
            for position, join in joins.items():
                join.supply(given[position])
            function.jump(after)
        function.place(after)
        return [
            joins[n].read() if n in joins else results[n] if is_self else UNINITIALIZED
            for n in range(len(outputs))
        ]
