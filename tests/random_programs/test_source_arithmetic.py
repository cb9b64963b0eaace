"""Random typed programs mean the same to CPython and to both engines, with and without passes."""

import pytest
from random_programs.source_arithmetic import PROGRAMS, Writer, reference
from support.against_cpython import define, outcome
from support.engines import ENGINES
from support.graphs import verify_graph

import relight
from relight.ir import kinds
from relight.ir.function import static_callee
from relight.passes import pipeline


def graphs_under(function):
    calls = (node for node in function.graph.walk() if node.kind == kinds.CALL_FUNCTION)
    return [function.graph, *(g for node in calls for g in graphs_under(static_callee(node)))]


def optimize_and_verify(script):
    for graph in graphs_under(script._as_declared().unit.function):
        verify_graph(graph)
        for run in [*pipeline.PASSES.values()] * 2:
            run(graph)
            verify_graph(graph)


@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_agrees_with_cpython(seed):
    writer = Writer(seed)
    source, calls = writer.program(), [writer.arguments() for _ in range(8)]
    print(source)
    cpython = reference(source)
    expected = [outcome(cpython, args) for args in calls]
    for engine in ENGINES:
        for is_optimized in (False, True):
            script = relight.script(define(source)["f"], engine=engine)
            if is_optimized:
                optimize_and_verify(script)
            for args, wanted in zip(calls, expected):
                assert outcome(script, args) == wanted, (engine, is_optimized, args)
            assert len(script._versions) == 1
