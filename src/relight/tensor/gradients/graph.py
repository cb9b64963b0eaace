"""How each tracked value was made, and the walk that takes gradients back through that."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

from relight.errors import unsupported
from relight.tensor.core import Tensor
from relight.tensor.dtypes import FLOAT32, DType
from relight.tensor.gradients.geometry import TensorGeometry, assemble, geometry_of, laid_out, part
from relight.tensor.primitive import Form
from relight.tensor.primitives import movement
from relight.tensor.primitives.pointwise import add

_ORDER = itertools.count()

# The gradient of each source. None stands for zeros, or for one that is not wanted.
Shares = Sequence[Tensor | None]


class Node:
    """One version of one tensor. As it is, a leaf.

    A *passive* node requires grad only because of weights that the call never differentiates by.
    No values are kept for it, and no gradient goes to it.
    """

    __slots__ = ("dtype", "geometry", "is_active", "is_used", "order", "sources")

    def __init__(
        self, dtype: DType, geometry: TensorGeometry, sources: Sequence[Node] = ()
    ) -> None:
        self.dtype = dtype.real if dtype.is_complex else dtype
        self.geometry = geometry
        self.sources = sources
        self.order = next(_ORDER)
        self.is_active = not sources
        self.is_used = False
        for source in sources:
            self.is_active |= source.is_active
            source.is_used = True

    def backward(self, gradient: Tensor, wanted: Sequence[bool]) -> Shares:
        return ()

    def release(self) -> None:
        """Lets go of the values that `backward` needs."""


# The one source of a node whose real sources are not recorded.
UNRECORDED = Node(FLOAT32, TensorGeometry(0, (), ()))
UNRECORDED.is_active = False


class Inherited(Node):
    """Of a tensor that required grad before this call. Unless it is a leaf, its history is lost."""

    __slots__ = ()

    def __init__(self, tensor: Tensor) -> None:
        sources = () if tensor.marks.is_leaf else (UNRECORDED,)
        super().__init__(tensor.dtype, geometry_of(tensor), sources)
        self.is_active = True


class View(Node):
    """Hands its gradient on in pieces, which are added up only where they are needed."""

    __slots__ = ()

    def __init__(self, viewed: Node, view: Tensor) -> None:
        Node.__init__(self, view.dtype, geometry_of(view), (viewed,))


class Copy(Node):
    """Has the values of its first source, if `has_origin`. It only counts as using the others."""

    def __init__(self, tensor: Tensor, origin: Node | None, others: Sequence[Node] = ()) -> None:
        super().__init__(tensor.dtype, geometry_of(tensor), [origin, *others] if origin else others)
        self._has_origin = origin is not None

    def backward(self, gradient: Tensor, wanted: Sequence[bool]) -> Shares:
        return [gradient] if self._has_origin and wanted[0] else ()


class Write(Node):
    """What `before` became when the values of `origin` were put at `target`."""

    def __init__(
        self, whole: TensorGeometry, before: Node | None, target: Tensor, origin: Node | None
    ) -> None:
        super().__init__(target.dtype, whole, [*filter(None, (before, origin))])
        self._target = geometry_of(target)
        self._has_before, self._has_origin = before is not None, origin is not None

    def backward(self, gradient: Tensor, wanted: Sequence[bool]) -> Shares:
        if self._target.overlaps_itself():
            raise unsupported("a gradient through a write to elements that overlap")
        wants_before, wants_origin = self._has_before and wanted[0], self._has_origin and wanted[-1]
        kept, moved = None, gradient
        if self._target != self.geometry:
            kept = laid_out(gradient, self.geometry)
            place = part(kept, self.geometry, self._target)
            moved = movement.convert(place, self.dtype, None)
            if wants_before:
                movement.write(place, movement.full(Form(self.dtype, ()), 0.0))
        shares = [kept if wants_before else None] if self._has_before else []
        if self._has_origin:
            shares.append(moved if wants_origin else None)
        return shares


def ancestry(outputs: Sequence[Node]) -> list[Node]:
    """`outputs` and all that they were made from, oldest first."""
    seen, pending = set(outputs), list(outputs)
    while pending:
        for source in pending.pop().sources:
            if source not in seen:
                seen.add(source)
                pending.append(source)
    return sorted(seen, key=attrgetter("order"))


class Walk(NamedTuple):
    """`gradients` has every input that was reached, with None for zeros."""

    gradients: dict[Node, Tensor | None]
    passed: list[Node]


# The gradients that have reached a node, each summed over the uses of one geometry.
Arrivals = dict[TensorGeometry, Tensor]


def _arrive(arrivals: Arrivals, geometry: TensorGeometry, gradient: Tensor) -> None:
    arrivals[geometry] = add(arrivals[geometry], gradient) if geometry in arrivals else gradient


def propagate(
    seeds: Sequence[tuple[Node, Tensor]], inputs: Collection[Node], keeps_values: bool
) -> Walk:
    """Works out only what lies between the seeds and `inputs`, and frees what it has passed."""
    pending: dict[Node, Arrivals] = {}
    for node in ancestry([node for node, _ in seeds]):
        if node in inputs or not pending.keys().isdisjoint(node.sources):
            pending[node] = {}
    for node, seed in seeds:
        _arrive(pending.get(node, {}), node.geometry, seed)
    walk = Walk({}, [])
    viewed: set[Node] = set()

    # A function of its own, so that each step's gradients are freed before the next.
    def step(node: Node, arrivals: Arrivals) -> None:
        gradient = None
        if arrivals and (node in inputs or not isinstance(node, View)):
            if node in viewed and node.geometry.overlapping_dim() is not None:
                # Strides do not tell which of the elements in one place a view was taken from.
                raise unsupported("a gradient by a tensor whose elements overlap, through views")
            gradient = assemble(arrivals, node.geometry)
        if node in inputs:
            walk.gradients[node] = gradient
        wanted = [source in pending for source in node.sources]
        if not (arrivals and any(wanted)):
            return
        if isinstance(node, View):
            for geometry, piece in arrivals.items():
                _arrive(pending[node.sources[0]], geometry, piece)
            viewed.add(node.sources[0])
            return
        assert gradient
        arrivals.clear()
        walk.passed.append(node)
        shares = node.backward(gradient, wanted)
        if not keeps_values:
            node.release()
        for source, share in zip(node.sources, shares):
            if share:
                _arrive(pending[source], source.geometry, share)

    while pending:
        step(*pending.popitem())
    return walk
