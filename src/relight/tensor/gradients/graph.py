"""How each tracked value was made, and the walk that takes gradients back through that."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import NamedTuple

from relight.errors import unsupported
from relight.tensor import movement
from relight.tensor.core import Tensor
from relight.tensor.dtypes import DType
from relight.tensor.gradients.regions import Piece, Region, assemble, laid_out, part, region_of
from relight.tensor.primitive import Form

_ORDER = itertools.count()

# The gradient of each source. None stands for zeros, or for one that is not wanted.
Shares = Sequence[Tensor | None]


class Node:
    """One version of one tensor. As it is, a leaf."""

    __slots__ = ("dtype", "order", "region", "sources")

    def __init__(self, dtype: DType, region: Region, sources: Sequence[Node] = ()) -> None:
        self.dtype = dtype.real if dtype.is_complex else dtype
        self.region = region
        self.sources = sources
        self.order = next(_ORDER)

    def backward(self, gradient: Tensor, wanted: Sequence[bool]) -> Shares:
        return ()


class View(Node):
    """Hands its gradient on in pieces, which are added up only where they are needed."""

    __slots__ = ()

    def __init__(self, viewed: Node, view: Tensor) -> None:
        Node.__init__(self, view.dtype, region_of(view), (viewed,))


class Copy(Node):
    """Has the values of its first source, if `has_origin`. It only counts as using the others."""

    def __init__(self, tensor: Tensor, origin: Node | None, others: Sequence[Node] = ()) -> None:
        super().__init__(tensor.dtype, region_of(tensor), [origin, *others] if origin else others)
        self._has_origin = origin is not None

    def backward(self, gradient: Tensor, wanted: Sequence[bool]) -> Shares:
        return [gradient] if self._has_origin and wanted[0] else ()


class Write(Node):
    """What `before` became when the values of `origin` were put at `target`."""

    def __init__(
        self, whole: Region, before: Node | None, target: Tensor, origin: Node | None
    ) -> None:
        super().__init__(target.dtype, whole, [*filter(None, (before, origin))])
        self._target = region_of(target)
        self._has_before, self._has_origin = before is not None, origin is not None

    def backward(self, gradient: Tensor, wanted: Sequence[bool]) -> Shares:
        if self._target.overlaps_itself():
            raise unsupported("a gradient through a write to elements that overlap")
        wants_before, wants_origin = self._has_before and wanted[0], self._has_origin and wanted[-1]
        kept, moved = None, gradient
        if self._target != self.region:
            kept = laid_out(gradient, self.region)
            place = part(kept, self.region, self._target)
            moved = movement.convert(place, self.dtype, None)
            if wants_before:
                movement.write(place, movement.full(Form(self.dtype, ()), 0.0))
        shares = [kept if wants_before else None] if self._has_before else []
        if self._has_origin:
            shares.append(moved if wants_origin else None)
        return shares


def _ancestry(outputs: Sequence[Node]) -> list[Node]:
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


def propagate(seeds: Sequence[tuple[Node, Tensor]], inputs: Collection[Node]) -> Walk:
    """Works out only what lies between the seeds and `inputs`."""
    pieces: dict[Node, list[Piece]] = {}
    for node in _ancestry([node for node, _ in seeds]):
        if node in inputs or not pieces.keys().isdisjoint(node.sources):
            pieces[node] = []
    for node, seed in seeds:
        pieces.get(node, []).append((node.region, seed))
    walk, viewed = Walk({}, []), set()
    while pieces:
        node, arrived = pieces.popitem()
        gradient = None
        if arrived and (node in inputs or not isinstance(node, View)):
            if node in viewed and node.region.overlapping_dim() is not None:
                # Strides do not tell which of the elements in one place a view was taken from.
                raise unsupported("a gradient by a tensor whose elements overlap, through views")
            gradient = assemble(arrived, node.region)
        if node in inputs:
            walk.gradients[node] = gradient
        wanted = [source in pieces for source in node.sources]
        if not (arrived and any(wanted)):
            continue
        if isinstance(node, View):
            pieces[node.sources[0]] += arrived
            viewed.add(node.sources[0])
            continue
        assert gradient
        walk.passed.append(node)
        for source, share in zip(node.sources, node.backward(gradient, wanted)):
            if share:
                pieces[source].append((source.region, share))
    return walk
