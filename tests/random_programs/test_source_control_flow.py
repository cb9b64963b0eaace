"""Random programs that mix jumps with changing types. Each does what CPython does, or is refused."""

import pytest
from random_programs.source_control_flow import COUNT, Writer, outcome
from support.graphs import verify_graph

import relight


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_random_flow():
    compiled = 0
    for seed in range(COUNT):
        source, python = Writer(seed).program(), {}
        exec(source, python)
        try:
            script = relight.CompilationUnit(source, engine="python").f
        except relight.CompileError as error:
            assert "not defined on every path" in str(error), source
            continue
        compiled += 1
        for unit in script._as_declared().host.program.units.values():
            if not any(isinstance(event, Exception) for event in unit.events):
                verify_graph(unit.graph)
        for n in range(5):
            assert outcome(script, n) == outcome(python["f"], n), source
    assert compiled > COUNT * 0.8
