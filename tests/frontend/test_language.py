"""Each `case_` function in support/language_programs/ does what it does in CPython, on any engine."""

import numpy as np
import pytest
from support.engines import ENGINES
from support.graphs import verify_graph
from support.language_cases import assert_identical, cases, outcome

import relight
from relight.passes.pipeline import PASSES


def graphs_of(script):
    units = script._as_declared().host.program.units.values()
    return [unit.graph for unit in units if not any(isinstance(e, Exception) for e in unit.events)]


@pytest.mark.parametrize("function", list(cases()))
def test_case(function):
    expected = outcome(function)
    for engine, is_optimized in (*((engine, False) for engine in ENGINES), ("python", True)):
        script = relight.script(function, engine=engine)
        for graph in graphs_of(script):
            verify_graph(graph)
            for run in [*PASSES.values()] * 2 * is_optimized:
                run(graph)
                verify_graph(graph)
        for _ in range(2):
            with np.errstate(all="ignore"):
                assert_identical(outcome(script), expected)
