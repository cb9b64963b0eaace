"""PyTorch's higher-order operators as branches and loops.

A body is a function that emits the nodes of one branch or one trip, and returns their results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from relight.frontend.builder import Builder
from relight.frontend.exported.operands import operand, require, truth
from relight.ir import kinds
from relight.ir.graph import UNBOUNDED, Block, Graph, Node, Value
from relight.types.structural import INT, TENSOR, ListType

Body = Callable[[Sequence[Value]], Sequence[Value]]


def cond(
    b: Builder, predicate: Any, then: Body, otherwise: Body, operands: Sequence[Value] = ()
) -> list[Value]:
    node = b.emit(kinds.IF, [truth(b, predicate)], ())
    with b.inside(node.add_block()):
        for result in then(operands):
            b.block.add_return(result)
            node.add_output(result.type)
    with b.inside(node.add_block()):
        _end_block(b, otherwise(operands), node.outputs)
    return node.outputs


def _end_block(b: Builder, results: Sequence[Value], like: Sequence[Value]) -> None:
    if [each.type for each in results] != [each.type for each in like]:
        given, wanted = (", ".join(str(v.type) for v in each) for each in (results, like))
        raise b.error(f"a branch or the body of a loop gives ({given}), and not ({wanted})")
    for result in results:
        b.block.add_return(result)


def _loop(
    b: Builder, trips: Value, proceeds: Value, carried: Sequence[Value]
) -> tuple[Node, Block]:
    node = b.emit(kinds.LOOP, [trips, proceeds, *carried], [each.type for each in carried])
    block = node.add_block()
    for type_ in (INT, *(each.type for each in carried)):
        block.add_parameter(type_)
    return node, block


def while_loop(
    b: Builder, test: Body, step: Body, carried: Sequence[Value], extra: Sequence[Value] = ()
) -> list[Value]:
    """Both bodies take the carried values and then the `extra` ones. `test` is emitted twice."""

    def proceeds(values: Sequence[Value]) -> Value:
        if len(results := test([*values, *extra])) != 1:
            raise b.error(f"the condition of a loop gives {len(results)} values")
        return truth(b, results[0])

    # After no trip the results are copies, which the program may write to.
    carried = [b.call("aten::clone", each) if each.type is TENSOR else each for each in carried]
    first = proceeds(carried)
    node, block = _loop(b, b.constant(UNBOUNDED), first, carried)
    with b.inside(block):
        results = step([*block.parameters[1:], *extra])
        _end_block(b, [proceeds(results), *results], [first, *carried])
    return node.outputs


def scan(
    b: Builder,
    step: Body,
    carried: Sequence[Value],
    sequences: Sequence[Value],
    extra: Sequence[Value] = (),
) -> list[Value]:
    """`step` takes the carried values, a row of each sequence, and the `extra` values.

    It gives the next carried values, and then rows, which are stacked. `map` carries nothing.
    """
    if not sequences:
        raise b.error("`scan` or `map` has nothing to go through")
    zero, always = b.constant(0), b.constant(True)
    count = b.call("aten::size", sequences[0], zero)
    require(b, b.call("aten::gt", count, zero), "`scan` and `map` need a row or more", RuntimeError)
    before = Block()
    node, block = _loop(b, count, always, carried)
    index, *current = block.parameters
    with b.inside(block):
        rows = [b.call("aten::select", each, zero, index) for each in sequences]
        results = step([*current, *rows, *extra])
        stacks = []
        for row in results[len(carried) :]:
            with b.inside(before):
                stacks.append(operand(b, [], ListType(TENSOR)))
            b.call("aten::append", stacks[-1], row)
        _end_block(b, [always, *results[: len(carried)]], [always, *carried])
    # Only the body tells how many lists the loop needs.
    b.block.nodes.pop().block = None
    _splice(b, [*before.nodes, node])
    return [*node.outputs, *(b.call("aten::stack", each) for each in stacks)]


def associative_scan(
    b: Builder, combine: Body, sequences: Sequence[Value], extra: Sequence[Value] = ()
) -> list[Value]:
    """Row `i` of the results is `combine` of their row `i - 1` and row `i` of the sequences."""
    count, zero = len(sequences), b.constant(0)

    def step(values: Sequence[Value]) -> list[Value]:
        is_first, totals, rows = values[0], values[1 : count + 1], values[count + 1 :]
        totals = cond(b, is_first, lambda _: rows, combine, [*totals, *rows, *extra])
        return [b.constant(False), *totals, *totals]

    firsts = [b.call("aten::select", each, zero, zero) for each in sequences]
    return scan(b, step, [b.constant(True), *firsts], sequences)[count + 1 :]


def under_autocast(
    b: Builder, is_on: Value, dtype: Value, body: Body, operands: Sequence[Value] = ()
) -> list[Value]:
    """Emits `body` with the casts that `torch.autocast("cpu")` makes."""
    # Imported late, since few programs have such a block.
    from relight.passes.autocast import apply_autocast
    from relight.passes.autocast_policies import EAGER

    subgraph = Graph()
    with b.inside(subgraph):
        b.emit(kinds.AUTOCAST, [is_on, dtype], ())
        for result in body(operands):
            subgraph.add_return(result)
    apply_autocast(subgraph, EAGER)
    _splice(b, subgraph.nodes)
    results = list(subgraph.returns)
    subgraph.drop_inputs()
    return results


def _splice(b: Builder, nodes: Sequence[Node]) -> None:
    for node in nodes:
        node.block = None
        b.block.append(node)
