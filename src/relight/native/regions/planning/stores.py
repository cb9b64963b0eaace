"""The steps that write to part of an input, and those that undo them if a later step fails."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from relight.native.host.number_kernel import NumberSpec
from relight.native.kernels.loops import LoopsSpec
from relight.native.kernels.masked import MaskedSpec
from relight.native.kernels.scans import RampSpec, ScanSpec
from relight.native.llvm.target import Target
from relight.native.regions.operands import preferred_strides, without_repeats
from relight.native.regions.planning.fusion import Expression
from relight.native.regions.planning.indexing import indexed_step, is_regular
from relight.native.regions.planning.loops import loops_step
from relight.native.regions.planning.steps import Step, describe, loop_nest
from relight.native.regions.trace import Node, Operand, Store
from relight.tensor.dtypes import BOOL
from relight.tensor.primitive import UntraceableError
from relight.tensor.primitives.pointwise import Pointwise
from relight.tensor.sizes import hint, is_symbolic

_NEVER_FAILING = (LoopsSpec, MaskedSpec, RampSpec, ScanSpec)
_ELEMENTS_PER_NANOSECOND = 4


def store_step(node: Store, target: Target) -> Step:
    place, values, selector = node.place, node.values, node.selector
    if node.dim is not None and selector:
        fits = is_regular(place, node.dim, selector, values)
    else:
        fits = (values.dtype, values.sizes) == (place.dtype, place.sizes)
        fits &= not selector or (selector.dtype, selector.sizes) == (BOOL, place.sizes)
    if not fits:
        raise UntraceableError("the sizes or dtypes of a step do not fit together")
    return _writing(node, values, node.combine, target)._replace(store=node)


def _writing(node: Store, values: Operand, combine: Pointwise | None, target: Target) -> Step:
    place = node.place._replace(node=node)
    if node.selector is None:
        # With no pitches it joins no chain, whose other members might read the input.
        return loops_step(Expression(values, place), node.frame, target)._replace(pitches=())
    if node.dim is None:
        return _masked_step(node, place, values, node.selector)
    return indexed_step(node, values, place, node.dim, node.selector, True, combine)


def _masked_step(node: Store, place: Operand, values: Operand, mask: Operand) -> Step:
    order = sorted(range(len(place.sizes)), key=lambda dim: -hint(place.strides[dim]))
    sizes, strides = loop_nest(
        [place.sizes[dim] for dim in order],
        [[each.strides[dim] for dim in order] for each in (place, values, mask)],
    )
    last = tuple(steps[-1] for steps in strides)
    has_vectors = not is_symbolic(*last) and last[0] == 1 and {*last} <= {0, 1}
    spec = MaskedSpec(node.dtype, len(sizes), last if has_vectors else None)
    integers = [*sizes, *strides[0], *strides[1], *strides[2]]
    description, cost = describe(["masked store"], place), prod(sizes) // _ELEMENTS_PER_NANOSECOND
    return Step(spec, place, [values, mask], integers, description, node.frame, sizes[0], cost)


def _reading(node: Store, selector: Operand | None, target: Target) -> Step:
    """Copies the elements that the store is about to change into a buffer of the step's own."""
    if node.dim is not None and selector:
        saved = Node(node.dtype, selector.sizes, None).whole
        step = indexed_step(node, saved, node.place, node.dim, selector)
    else:
        place = node.place
        saved = Node(node.dtype, place.sizes, preferred_strides(place.sizes, [place])).whole
        if selector:
            step = _masked_step(node, saved, place, selector)
        else:
            step = loops_step(Expression(place, saved), node.frame, target)
    return step._replace(description=describe(["read before a store"], saved))


def made_undoable(steps: Sequence[Step], target: Target) -> tuple[list[Step], dict[Store, Step]]:
    """Saves what a store overwrites, if a later step may fail. Also gives the restoring steps.

    A scatter's indices are tried by a gather first, so a store itself never stops halfway.
    """
    backwards: list[Step] = []
    undoing: dict[Store, Step] = {}
    may_fail = False
    for step in reversed(steps):
        backwards.append(step)
        node = step.store
        if node and may_fail:
            backwards.append(_reading(node, node.selector, target))
            undoing[node] = _writing(node, backwards[-1].target, None, target)
        elif node and node.selector and node.dim is not None:
            backwards.append(_reading(node, without_repeats(node.selector), target))
        may_fail |= _may_fail(step.kernel)
    return backwards[::-1], dict(reversed(undoing.items()))


def _may_fail(kernel: object) -> bool:
    if isinstance(kernel, NumberSpec):
        return kernel.may_fail
    return not isinstance(kernel, _NEVER_FAILING)
