"""The trace nodes of a loop whose body is recorded once.

The body is a trace of its own. All that it shares with the trace around it are constants and
*loop buffers*, whose place is worked out anew for each trip. That one rule gives a sequence that
is read piece by piece, a stack of results, and two buffers that take turns holding a carried value.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from relight.native.regions.trace import (
    Check,
    Constant,
    Known,
    Leaf,
    Node,
    Operand,
    Trace,
    evaluate,
)
from relight.native.shapes.symbolic import Symbolic, sizes_in
from relight.tensor.budget import spend
from relight.tensor.core import Array
from relight.tensor.dtypes import UINT8, DType
from relight.tensor.sizes import actual

_WIDEST_ELEMENT = 8


class FailedCheckError(Exception):
    """A later trip takes another course than the one that was recorded."""


def flat(node: Node, start: int = 0, count: int | None = None) -> Operand:
    """A run of the node's buffer, by default all of it."""
    return Operand(node, start, (node.count if count is None else count,), (1,))


class Port(Leaf):
    """A buffer that a body reads. In the first trip it holds `first`, a run of an outer buffer."""

    name = "port"

    def __init__(self, first: Operand, known: Known) -> None:
        Node.__init__(self, first.dtype, first.sizes, None)
        self.first = first
        self._known = known

    @property
    def data(self) -> Array:  # type: ignore[override]
        return self.first.within(evaluate(self.first.node, self._known))


class Window(Port):
    """Shows an outer buffer that the loop leaves alone, `step` elements further on in each trip."""

    def __init__(self, first: Operand, step: int, known: Known) -> None:
        super().__init__(first, known)
        self.step = step


class Result(Node):
    """A buffer that a loop fills. It gets its one operand, that loop, when the loop is made."""

    name = "loop"

    def __init__(self, dtype: DType, count: int) -> None:
        super().__init__(dtype, (count,), None)
        self.first_byte = 0

    def compute(self, *arrays: Array) -> Any:
        return arrays[0][actual(self.first_byte) :][: actual(self.count) * self.dtype.size].view(
            self.dtype.numpy
        )


class LoopBuffer(NamedTuple):
    """Where the buffer of `node` lies: in the first trip, at `home`.

    In each later trip it lies `step` elements on from where `follows`, or else itself, lay in the
    trip before. One that follows another is copied back home after the last trip, if it has an
    `initial` value, which is copied there before the first.
    """

    node: Node
    home: Operand
    step: int = 0
    follows: Node | None = None
    initial: Operand | None = None

    @property
    def returns_home(self) -> bool:
        return self.follows is not None and self.initial is not None


class Loop(Node):
    """Only NumPy uses its own buffer, in which the bytes of all its results lie end to end."""

    name = "loop"

    def __init__(
        self, trips: int, body: Trace, buffers: Sequence[LoopBuffer], results: Sequence[Result]
    ) -> None:
        size = 0
        for result in results:
            result.first_byte = size
            size += result.count * result.dtype.size
            size += -size % _WIDEST_ELEMENT
        places = [place for buffer in buffers for place in (buffer.home, buffer.initial) if place]
        read = dict.fromkeys(place.node for place in places if place.node not in results)
        super().__init__(UINT8, (size + 1,), None, [flat(node) for node in read])
        self.trips = trips
        self.body = body
        self.buffers = buffers
        self.results = results
        self.must_run = any(node.must_run for node in body.nodes)

    def checks_alone(self) -> Loop:
        """A loop that fails when this one does, and is often far quicker for NumPy to run."""
        nodes, _, writes = self.body
        followed = {buffer.node: buffer.follows for buffer in self.buffers if buffer.follows}
        pending: list[Node] = [node for node in nodes if has_checks(node)]
        pending += [write.source.node for write in writes]
        needed = set()
        while pending:
            if (node := pending.pop()) not in needed:
                needed.add(node)
                pending += [operand.node for operand in node.operands]
                pending += [followed[node]] if node in followed else []
        body = Trace([node for node in nodes if node in needed], [], writes)
        return Loop(self.trips, body, self.buffers, self.results)

    def symbolic_sizes(self) -> Iterator[Symbolic]:
        inner = [size for node in self.body.nodes for size in node.symbolic_sizes()]
        return sizes_in(
            [*super().symbolic_sizes(), self.trips, self.buffers, self.body.writes, inner]
        )

    def fill(self, data: Array, arrays: Sequence[Array]) -> None:
        contents = {operand.node: array for operand, array in zip(self.operands, arrays)}
        contents |= {result: result.compute(data) for result in self.results}
        homes = {
            buffer.node: (buffer.home.node, actual(buffer.home.offset)) for buffer in self.buffers
        }

        def located(places: dict[Node, tuple[Node, int]]) -> dict[Node, Array]:
            return {
                n: contents[outer][start:][: actual(n.count)]
                for n, (outer, start) in places.items()
            }

        at_home, places = located(homes), homes
        read = self.body.reads()
        constants = {node: node.data for node in dict.fromkeys(read) if isinstance(node, Constant)}
        for buffer in self.buffers:
            if buffer.initial:
                at_home[buffer.node][...] = buffer.initial.within(contents[buffer.initial.node])
        for _ in range(actual(self.trips)):
            spend(0)
            self._run_trip(constants | located(places))
            followed = [places[buffer.follows or buffer.node] for buffer in self.buffers]
            places = {
                buffer.node: (outer, start + actual(buffer.step))
                for buffer, (outer, start) in zip(self.buffers, followed)
            }
        at_end = located(places)
        for buffer in self.buffers:
            if buffer.returns_home:
                at_home[buffer.node][...] = at_end[buffer.node]

    def _run_trip(self, known: dict[Node, Array]) -> None:
        def values(operand: Operand) -> Array:
            return operand.within(known[operand.node])

        for node in self.body.nodes:
            arrays = [values(operand) for operand in node.operands]
            if not isinstance(node, Check):
                node.fill(
                    known.setdefault(node, np.empty(actual(node.count), node.dtype.numpy)), arrays
                )
            elif not arrays[0].all():
                raise FailedCheckError
        for target, source in self.body.writes:
            values(target)[...] = values(source)


def has_checks(node: Node) -> bool:
    return (
        any(map(has_checks, node.body.nodes)) if isinstance(node, Loop) else isinstance(node, Check)
    )


def unlink_loops(nodes: Iterable[Node]) -> None:
    """Breaks the reference cycle between each loop and its results, which holds weights."""
    for node in nodes:
        if isinstance(node, Loop):
            unlink_loops(node.body.nodes)
            for result in node.results:
                result.operands = ()
