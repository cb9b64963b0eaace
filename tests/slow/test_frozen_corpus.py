"""Published archives, frozen, against PyTorch's recorded answers."""

import copy

import pytest
from support.corpus import ALWAYS_NATIVE, NAMES, corpus_case, method_of, needs_corpus
from support.engines import ENGINES, no_fallback
from support.graphs import verify_graph

import relight

pytestmark = needs_corpus


def frozen(case, engine):
    module = relight.load(case.archive, engine=engine).eval()
    return relight.freeze(module, [call.method for call in case.calls])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", NAMES)
def test_gives_the_recorded_answers(name, engine):
    cases, case = corpus_case(name)
    module = frozen(case, engine)
    for call in case.calls:
        method = method_of(module, call)
        verify_graph(method._function.graph)
        result = copy.deepcopy(method(*call.args))
        assert cases.difference(result, call.expected, case.tolerance) is None


@pytest.mark.parametrize("name", ALWAYS_NATIVE)
def test_still_runs_with_no_fallback(name):
    cases, case = corpus_case(name)
    module = frozen(case, "native")
    for call in case.calls:
        assert method_of(module, call).explain(*call.args).fallbacks == ()
        with no_fallback():
            result = copy.deepcopy(method_of(module, call)(*call.args))
        assert cases.difference(result, call.expected, case.tolerance) is None
