"""Published archives and the language's own test programs, on eager PyTorch."""

import functools

import pytest
import torch
from random_programs import source_control_flow as flow
from support.corpus import CORPUS, corpus_case, needs_corpus
from support.exported_python import export, run_without_relight
from support.language_cases import assert_identical, cases, outcome
from support.values import to_numpy, to_torch

import relight

NAMES = sorted(path.name for path in CORPUS.glob("public/*"))


def is_quantized(case):
    return any(name.startswith("quantized::") for name in case.info["operators"])


@needs_corpus
@pytest.mark.parametrize("name", NAMES)
def test_to_torch_gives_the_recorded_answers(name):
    cases, case = corpus_case(name)
    if is_quantized(case):
        with pytest.raises(relight.Error, match="packed weights"):
            relight.to_torch(relight.load(case.archive))
        return
    module = relight.to_torch(relight.load(case.archive)).eval()
    theirs = torch.jit.load(case.archive, map_location="cpu")
    assert list(module.state_dict()) == list(theirs.state_dict())
    for call in case.calls:
        result = functools.reduce(getattr, call.method.split("."), module)(*to_torch(call.args))
        assert cases.difference(to_numpy(result), call.expected, case.tolerance) is None


@needs_corpus
def test_exported_source_gives_the_recorded_answers_without_relight(tmp_path):
    cases = corpus_case(NAMES[0])[0]
    chosen = [case for _, case in map(corpus_case, NAMES) if not is_quantized(case)]
    assert all(export(case.archive, tmp_path / case.name) == 0 for case in chosen)
    calls = {
        tmp_path / case.name: [(call.method, to_torch(call.args)) for call in case.calls]
        for case in chosen
    }
    for case, results in zip(chosen, run_without_relight(calls, tmp_path), strict=True):
        expected = [call.expected for call in case.calls]
        assert cases.difference(to_numpy(results), expected, case.tolerance, case.name) is None


@needs_corpus
def test_a_policy_is_fine_tuned_as_pytorch_would_do_it():
    _, case = corpus_case("go2-himloco-policy")
    (example,) = to_torch(case.calls[0].args)
    observations = torch.randn(32, example.size(1))
    ours, theirs = relight.to_torch(relight.load(case.archive)), torch.jit.load(case.archive)
    with torch.no_grad():
        wanted = theirs(observations) + 1
    losses = {ours: [], theirs: []}
    for policy, history in losses.items():
        optimizer = torch.optim.SGD(policy.parameters(), lr=1e-4)
        for _ in range(20):
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(policy(observations), wanted)
            loss.backward()
            optimizer.step()
            history.append(loss.item())
    assert losses[ours] == sorted(losses[ours], reverse=True)
    assert losses[ours][-1] < 0.95 * losses[ours][0]
    torch.testing.assert_close(ours.state_dict(), dict(theirs.state_dict()))
    tuned = relight.load(case.archive)
    tuned.load_state_dict(ours.state_dict())
    torch.testing.assert_close(tuned(observations), ours(observations), atol=1e-4, rtol=1e-4)


@needs_corpus
@pytest.mark.parametrize(
    "name",
    [
        "unet-nuclei-scripted",
        "torchsharp-shakespeare-gpt",
        "unitree-g1-lstm-policy",
        "silero-vad-v4",
    ],
)
def test_a_network_passes_through_torch_export(name):
    cases, case = corpus_case(name)
    call, module = case.calls[0], relight.to_torch(relight.load(case.archive)).eval()
    args = tuple(to_torch(call.args))
    result = torch.export.export(module, args).module()(*args)
    assert cases.difference(to_numpy(result), call.expected, case.tolerance) is None


@pytest.mark.parametrize("function", cases())
def test_source_does_what_it_does_in_cpython(function):
    module = relight.to_torch(relight.script(function))
    assert_identical(outcome(module), outcome(function))


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_random_control_flow():
    compiled = 0
    for seed in range(flow.COUNT):
        source, python = flow.Writer(seed).program(), {}
        exec(source, python)
        try:
            module = relight.to_torch(relight.CompilationUnit(source).f)
        except relight.CompileError as error:
            assert "not defined on every path" in str(error), source
            continue
        compiled += 1
        for n in range(5):
            assert flow.outcome(module, n) == flow.outcome(python["f"], n), source
    assert compiled > flow.COUNT * 0.8
