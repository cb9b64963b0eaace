"""Turns a trace into an ordered list of steps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from relight.ir.pacing import give_way
from relight.native.kernels.checked import CheckSpec
from relight.native.kernels.scans import RampSpec
from relight.native.llvm.target import Target
from relight.native.regions.planning import winograd
from relight.native.regions.planning.bounds import check_bounds
from relight.native.regions.planning.calls import call_steps
from relight.native.regions.planning.chaining import chained
from relight.native.regions.planning.epilogues import Epilogue, find_epilogues, plain
from relight.native.regions.planning.folding import fold_into_products
from relight.native.regions.planning.fusion import Expression, Fusion
from relight.native.regions.planning.in_place import update_in_place
from relight.native.regions.planning.indexing import gather_from_panels
from relight.native.regions.planning.loops import loops_step
from relight.native.regions.planning.narrowing import narrow_products
from relight.native.regions.planning.nesting import loop_step
from relight.native.regions.planning.packing import Packed
from relight.native.regions.planning.steps import Step, describe
from relight.native.regions.planning.stores import made_undoable, store_step
from relight.native.regions.planning.tiling import product_step
from relight.native.regions.repetition import Loop
from relight.native.regions.trace import (
    Call,
    Check,
    Contract,
    Measure,
    Node,
    Ramp,
    Store,
    Trace,
)
from relight.tensor.primitives.movement import gather
from relight.tensor.sizes import is_zero


class Schedule(NamedTuple):
    steps: list[Step]
    # Nodes that are made by overwriting part of another node's buffer.
    reuses: dict[Node, Node]
    # In the order of `steps`: what takes each store back, if a later step fails.
    undoing: dict[Store, Step]


def schedule(trace: Trace, target: Target) -> Schedule:
    check_bounds(trace)
    fold_into_products(trace)
    transformed = narrow_products(trace, target)
    fusion = Fusion(trace)
    epilogues = find_epilogues(fusion, target)
    finished = {epilogue.product for epilogue in epilogues.values()}

    def product_steps(epilogue: Epilogue) -> list[Step]:
        if epilogue.product in transformed:
            return winograd.winograd_steps(epilogue, target)
        return [product_step(epilogue, target)]

    steps: list[Step] = []
    for node, expressions in fusion.expressions.items():
        give_way()
        if node in finished or (is_zero(node.count) and not isinstance(node, (Check, Measure))):
            continue
        if isinstance(node, Contract):
            steps += product_steps(plain(node))
        elif not expressions:
            steps += _steps(node, target)
        for expression in expressions:
            if expression in epilogues:
                steps += product_steps(epilogues[expression])
            else:
                steps.append(loops_step(expression, node.frame, target))
    sources = (each.node for step in reversed(steps) for each in step.sources)
    panels = {each.matrix: each for each in sources if isinstance(each, Packed)}
    for position, step in enumerate(steps):
        if isinstance(made := step.target.node, Call) and made.primitive is gather:
            steps[position] = gather_from_panels(made, panels) or step
    steps += [
        loops_step(Expression(source, place), source.node.frame, target)
        for place, source in trace.writes
    ]
    steps, undoing = made_undoable(steps, target)
    lasting = {each.node for step in undoing.values() for each in (step.target, *step.sources)}
    lasting.update(trace.outputs)
    steps, reuses = update_in_place(steps, lasting)
    return Schedule([*chained(steps, lasting, reuses)], reuses, undoing)


def _steps(node: Node, target: Target) -> Iterator[Step]:
    if isinstance(node, Check):
        yield Step(CheckSpec(), node.operands[0], [], [], "check a value", node.frame)
    elif isinstance(node, Measure):
        step = Step(None, node.operands[0], [], [], "measure a size", node.frame)
        yield step._replace(measured=node.size)
    elif isinstance(node, Ramp):
        description = describe([node.name], node.whole)
        yield Step(RampSpec(), node.whole, [], [node.start], description, node.frame, node.count)
    elif isinstance(node, Call):
        yield from call_steps(node, target)
    elif isinstance(node, Store):
        yield store_step(node, target)
    elif isinstance(node, Loop):
        yield loop_step(node, schedule(node.body, target))
