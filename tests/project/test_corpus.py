"""Published archives. PyTorch's recorded answers come with them."""

import copy
import subprocess
import sys

import numpy as np
import pytest
import torch
from support.against_torch import torch_call
from support.comparing import assert_same
from support.corpus import ALWAYS_NATIVE, NAMES, corpus_case, method_of, needs_corpus
from support.engines import ENGINES, no_fallback

import relight

pytestmark = needs_corpus


def quick(names):
    """Silero's many releases take long to compile, so the slow suite has all but one of them."""
    return [name for name in names if not name.startswith("silero-vad-")]


@pytest.mark.parametrize("engine", [*ENGINES, "auto"])
@pytest.mark.parametrize("name", quick(NAMES))
def test_gives_the_recorded_answers(name, engine):
    cases, case = corpus_case(name)
    module = relight.load(case.archive, engine=engine).eval()
    for call in case.calls:
        result = copy.deepcopy(method_of(module, call)(*call.args))
        assert cases.difference(result, call.expected, case.tolerance) is None


@pytest.mark.parametrize("name", quick(ALWAYS_NATIVE))
def test_runs_with_no_fallback_on_fresh_values(name):
    cases, case = corpus_case(name)
    ours = relight.load(case.archive, engine="native").eval()
    theirs = torch.jit.load(case.archive, map_location="cpu").eval()
    rng = np.random.default_rng(0)
    for call in case.calls * 2:
        args = [
            a * rng.uniform(0.9, 1, a.shape).astype(a.dtype) if isinstance(a, np.ndarray) else a
            for a in call.args
        ]
        assert method_of(ours, call).explain(*args).fallbacks == ()
        with no_fallback():
            result = method_of(ours, call)(*args)
        assert (
            cases.difference(result, torch_call(theirs, args, call.method)[0], case.tolerance)
            is None
        )


def test_a_warm_stream_needs_no_more_plans():
    _, case = corpus_case("silero-vad")
    module, cold = (relight.load(case.archive, engine=engine) for engine in ("auto", "python"))
    chunks = np.random.default_rng(0).normal(0, 0.1, (12, 1, 512)).astype(np.float32)
    module.warmup(chunks[0], 16000)
    engine = module._relight_model.engine
    plans = engine.family.plans_made
    with no_fallback():
        results = [module(chunk, 16000) for chunk in chunks]
    assert engine.family.plans_made == plans
    assert_same(results, [cold(chunk, 16000) for chunk in chunks])


def test_a_long_loop_over_a_stateful_callee_is_one_native_call():
    _, case = corpus_case("silero-vad")
    audio = np.random.default_rng(0).normal(0, 0.1, (1, 512 * 400)).astype(np.float32)
    module = relight.load(case.archive, engine="native")
    assert module.audio_forward.explain(audio, 16000).is_native
    expected = torch_call(torch.jit.load(case.archive), (audio, 16000), "audio_forward")[0]
    with no_fallback():
        assert_same(module.audio_forward(audio, 16000), expected)


def test_a_first_answer_imports_neither_torch_nor_llvm():
    program = (
        "import sys, numpy, relight\n"
        "relight.load(sys.argv[1], engine='auto')(numpy.zeros(512, 'f'), 16000)\n"
        "print(*{'torch', 'llvmlite', 'ml_dtypes'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", program, corpus_case("silero-vad")[1].archive]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout == "\n"
