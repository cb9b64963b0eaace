"""Emits the control flow of a graph. Calls are inlined, unless they recur or are outlined."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from relight.interpreter.structure import outputs_of_success
from relight.ir import kinds
from relight.ir.attributes import Kind
from relight.ir.function import Function
from relight.ir.graph import Block, Graph, InlinedCall, Node, Value, kept_output
from relight.native.host import recursion
from relight.native.host.cells import UNSET_OR_NONE
from relight.native.host.emitter import Emitter, Trouble
from relight.native.host.iterator_lowering import lower_iterators
from relight.native.host.joins import Join
from relight.native.host.liveness import Liveness
from relight.native.host.operations import partner_of
from relight.native.host.steps import Activation, NoHostProgramError, Program, Steps
from relight.native.host.values import number, of_constant
from relight.native.llvm.builder import Section, Val
from relight.passes.inlining import compiled_callee
from relight.passes.outlining.outline import OUTLINED
from relight.tensor import budget
from relight.types.nominal import ClassType
from relight.types.structural import ANY, BOOL, INT, NONE, Type
from relight.values.objects import UNINITIALIZED

# Past either, calls go to sites.
_MOST_NODES, _MOST_INLINED_CALLS = 20_000, 40
# Nothing can stop LLVM, whose time grows faster than the code.
_MOST_NODES_IN_ALL = 2 * _MOST_NODES
_NODES_PER_NANOSECOND = 8
_ITERATING = ("py::iter", "py::keys", "py::values", "py::items")

# The values that some code gives, or None if it cannot reach its end.
Outcome = Sequence[Any] | None


def _raising_tail(block: Block) -> Sequence[Node]:
    """The straight run of nodes that ends in a raise. One site does for all, since it is cold."""
    start = 0
    for index, node in enumerate(block.nodes):
        if node.kind in kinds.RAISING:
            return block.nodes[start : index + 1]
        if node.blocks or node.kind in (kinds.KEEP, *kinds.CALLS):
            start = index + 1
    return ()


class Compiler:
    """Emits one native function."""

    def __init__(self, emitter: Emitter, program: Program, is_outermost: bool) -> None:
        self._emitter, self._function, self._program = emitter, emitter.function, program
        self.steps = Steps(emitter, program, is_outermost)
        self._cells = self.steps.cells
        # The outputs of the enclosing `py::try` nodes that their handlers read.
        self._kept: dict[Value, Join] = {}
        # The names of the flags that say whether a `py::try` has caught something.
        self._caught: set[str] = set()

    def _graph_of(self, function: Function) -> tuple[Graph, Liveness]:
        if function not in self._program.graphs:
            graph = function.graph
            if any(node.kind in _ITERATING for node in graph.walk()):
                lower_iterators(graph := graph.copy())
            self._program.graphs[function] = graph, Liveness(graph)
        return self._program.graphs[function]

    def body(
        self, function: Function, args: Sequence[Any], path: tuple[InlinedCall, ...] = ()
    ) -> Outcome:
        graph, liveness = self._graph_of(function)
        self.steps.activations.append(Activation(function, path, liveness))
        self.steps.define(graph.parameters, args, UNSET_OR_NONE)
        results = self._block(graph)
        self.steps.activations.pop()
        return results

    def _join(self, type_: Type) -> Join:
        return Join(self._emitter, self._cells, type_, self.steps.elements)

    def _number(self, value: Any, type_: Type) -> Val:
        return number(self._function, self._cells.conform(value, type_))

    def _block(self, block: Block) -> Outcome:
        self.steps.lists.forget_positions()
        results = self._nodes(block)
        self.steps.lists.forget_positions()
        return results

    def _nodes(self, block: Block) -> Outcome:
        steps, activation = self.steps, self.steps.activations[-1]
        tail = _raising_tail(block)[-1 if self._program.stands_alone else 0 :]
        self._program.node_count += len(block.nodes)
        if self._program.node_count > _MOST_NODES_IN_ALL:
            raise NoHostProgramError
        budget.spend(0)
        waiting: Node | None = None
        for node in block.nodes:
            if tail and node is tail[0]:
                self._program.note_writes(tail)
                steps.fail(tail)
                return None
            if node.kind == kinds.CONSTANT:
                activation.values[node.output] = of_constant(node.output.constant, node.output.type)
            elif partner_of(node):
                waiting = node
            else:
                results = self._pair(waiting, node) if waiting else self._node(node)
                if results is None:
                    return None
                steps.define(node.outputs, results)
                waiting = None
                if node in activation.liveness.closing:
                    self._reach(node)
                    with steps.holding([activation.values[each] for each in node.outputs]):
                        steps.drop_dead()
        return [activation.values[value] for value in block.returns]

    def _reach(self, node: Node) -> Activation:
        activation = self.steps.activations[-1]
        activation.live = activation.liveness.after[node]
        return activation

    def _pair(self, first: Node, second: Node) -> Outcome:
        self._reach(second)
        if (results := self.steps.native(first, second)) is not None:
            return results
        self.steps.define(first.outputs, self._node(first) or ())
        return self._node(second)

    def _node(self, node: Node) -> Outcome:
        values = self._reach(node).values
        self._program.kinds.add(node.kind)
        match node.kind:
            case kinds.UNINITIALIZED:
                return [UNINITIALIZED]
            case kinds.IF:
                return self._if(node, self._cells.conform(values[node.inputs[0]], BOOL))
            case kinds.LOOP:
                return self._loop(node, *(values[value] for value in node.inputs))
            case kinds.TRY:
                return self._try(node)
            case kinds.KEEP:
                if join := self._kept.get(kept_output(node)):
                    join.supply(values[node.inputs[0]])
                return ()
            case kinds.WITH:
                return self._with(node, values[node.inputs[0]])
            case kinds.CALL_FUNCTION | kinds.CALL_METHOD:
                return self._call(node)
        results = self.steps.native(node)
        return self.steps.outside(node) if results is None else results

    def _call(self, node: Node) -> Outcome:
        steps = self.steps
        callee = None if OUTLINED in node.attributes else compiled_callee(node)
        is_recursive = any(callee is each.function for each in steps.activations)
        if callee and is_recursive and not recursion.may_unroll(steps, callee):
            self._program.has_loop = True
            return [recursion.call(steps, node, callee, self._recursive_body)]
        is_too_long = self._program.node_count > _MOST_NODES
        if not callee or is_too_long or len(steps.activations) > _MOST_INLINED_CALLS:
            return steps.outside(node)
        args = [steps.values[value] for value in node.inputs]
        here = InlinedCall(node.span, callee.display_name)
        return self.body(callee, args, (*steps.activations[-1].path, *node.inlined, here))

    def _recursive_body(self, emitter: Emitter) -> tuple[Steps, recursion.Body]:
        inner = Compiler(emitter, self._program, is_outermost=False)
        return inner.steps, inner.body

    @contextmanager
    def _cold(self, is_cold: bool) -> Iterator[None]:
        before, self.steps.is_cold = self.steps.is_cold, self.steps.is_cold or is_cold
        yield
        self.steps.is_cold = before

    def _if(self, node: Node, condition: Val | bool) -> Outcome:
        if isinstance(condition, bool):
            return self._block(node.blocks[not condition])
        sources = map(self._program.forwarding.source_of, node.outputs)
        passed_on = {
            output: self.steps.values[source]
            for output, source in zip(node.outputs, sources)
            if source is not output
        }
        ends: list[tuple[Section, Sequence[Any]]] = []
        for block, arm in zip(node.blocks, self._function.branches(condition)):
            is_handler = condition.ref in self._caught and block is node.blocks[0]
            is_cold = is_handler or bool(_raising_tail(block))
            with arm, self.steps.holding([*passed_on.values()]), self._cold(is_cold):
                if (results := self._block(block)) is not None:
                    ends.append((self._function.section(), results))
        return self._merged(node.outputs, ends, passed_on)

    def _merged(
        self,
        outputs: Sequence[Value],
        ends: Sequence[tuple[Section, Sequence[Any]]],
        passed_on: dict[Value, Any],
    ) -> Outcome:
        """What several paths give, each of which has a section at its end."""
        if not ends:
            self._function.end_block("unreachable")
            return None
        merged = []
        for position, output in enumerate(outputs):
            first = ends[0][1][position]
            if output in passed_on or not output.uses:
                merged.append(passed_on.get(output, UNINITIALIZED))
            elif all(results[position] is first for _, results in ends):
                merged.append(first)
            else:
                join = self._join(output.type)
                for section, results in ends:
                    with self._function.within(section):
                        join.supply(results[position])
                merged.append(join.read())
        return merged

    def _loop(self, node: Node, most_trips: Any, goes_on: Any, *initial: Any) -> Outcome:
        self._program.has_loop = True
        function, emitter, steps, (body,) = self._function, self._emitter, self.steps, node.blocks
        joins = {
            position: self._join(carried.type)
            for position, (carried, last) in enumerate(zip(body.parameters[1:], body.returns[1:]))
            if self._program.forwarding.source_of(last) is not carried
        }

        def supply(state: Sequence[Any]) -> None:
            for position, join in joins.items():
                join.supply(state[position])

        def current() -> list[Any]:
            return [joins[n].read() if n in joins else value for n, value in enumerate(initial)]

        supply(initial)
        index, most_trips = function.variable(function.word(0)), self._number(most_trips, INT)
        condition = function.variable(self._number(goes_on, BOOL))
        allocations, nodes = emitter.allocations, self._program.node_count
        with (
            steps.holding([value for n, value in enumerate(initial) if n not in joins]),
            steps.lists.looping(),
            function.while_(lambda: (index.get() < most_trips) & condition.get()),
        ):
            trip = index.get()
            steps.define(body.parameters, [trip, *current()])
            if (results := self._block(body)) is not None:
                condition.set(self._number(results[0], BOOL))
                supply(results[1:])
                index.set(trip.binary("add nsw", 1))
                activation = steps.activations[-1]
                activation.live = activation.liveness.around[node]
                if allocates := emitter.allocations > allocations:
                    with emitter.collecting() as roots:
                        roots += steps.roots(*current())
                emitter.spend(1 + (self._program.node_count - nodes) // _NODES_PER_NANOSECOND)
                emitter.poll(allocates)
        return current()

    def _guarded(self, node: Node) -> tuple[Outcome, str | None]:
        """The outcome of a node's block, and the label to which an exception in it leads."""
        self._emitter.handlers.append({})
        results = self._block(node.blocks[0])
        self._reach(node)
        return results, self._emitter.close_handler(self.steps.roots)

    def _try(self, node: Node) -> Outcome:
        function, emitter = self._function, self._emitter
        first_result = len(node.outputs) - len(node.blocks[0].returns)
        kept = {
            output: Join(emitter, self._cells, output.type)
            for output in node.outputs[2:first_result]
            if output.uses
        }
        for join in kept.values():
            join.supply(UNINITIALIZED)
        self._kept |= kept
        with self.steps.holding([*kept.values()]):
            results, handler = self._guarded(node)
        self._kept = {output: join for output, join in self._kept.items() if output not in kept}
        ends: list[tuple[Section, Sequence[Any]]] = []
        if results is not None:
            ends.append((function.section(), outputs_of_success(node, results)))
        if handler:
            (after,) = function.labels(1)
            with emitter.aside(handler):
                self.steps.note_others_ran()
                caught = [True, emitter.take_error(), *[UNINITIALIZED] * len(node.outputs[2:])]
                ends.append((function.section(), caught))
                function.jump(after)
            function.place(after)
        merged = self._merged(node.outputs, ends, {out: join.read() for out, join in kept.items()})
        if merged and isinstance(merged[0], Val):
            self._caught.add(merged[0].ref)
        return merged

    def _with(self, node: Node, manager: Any) -> Outcome:
        steps, emitter, activation = self.steps, self._emitter, self.steps.activations[-1]
        with steps.holding([manager]):
            activation.live = activation.liveness.around[node]
            if (entered := self._method(node, "__enter__", manager)) is None:
                return None
            steps.define(node.blocks[0].parameters, entered)
            results, handler = self._guarded(node)
            if handler:
                with emitter.aside(handler), self._cold(True):
                    steps.note_others_ran()
                    with steps.holding([error := emitter.take_error()]):
                        self._method(node, "__exit__", manager, None, None, None)
                    emitter.set_error(error)
                    self._function.jump(emitter.label(Trouble.RAISED))
            if results is None:
                return None
            with steps.holding(results):
                has_left = self._method(node, "__exit__", manager, None, None, None) is not None
        return results if has_left else None

    def _method(self, node: Node, name: str, *args: Any) -> Outcome:
        """Calls a method of the manager of a `with`."""
        owner, scratch = node.inputs[0].type, Graph()
        assert isinstance(owner, ClassType)
        inputs = [scratch.add_parameter(type_) for type_ in (owner, *[NONE] * len(args[1:]))]
        call = scratch.append(Node(kinds.CALL_METHOD, inputs, [ANY], node.span))
        call.attributes.set("name", Kind.STRING, name)
        call.inlined = node.inlined
        self.steps.values.update(zip(inputs, args))
        return self._call(call)
