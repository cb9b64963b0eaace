"""Which stream a call draws from, and what seeds it."""

import concurrent.futures
import io

import numpy as np
import pytest
import torch
from support.engines import ENGINES, load, saved

import relight

# One normal number in float64 leaves a spare, and the loop is a host program's.
ARCHIVE = saved(
    "def f(x: Tensor, steps: int):\n"
    "  for _ in range(steps):\n"
    "    x = x + torch.rand(312)[:3] + torch.randn(1, dtype=torch.double).float()\n"
    "  return torch.dropout(x, 0.25, True)"
)
THEIRS = torch.jit.load(io.BytesIO(ARCHIVE))


def session(module, seed):
    """The caller's own draws come between the model's."""
    seed(5)
    return [(module(torch.randn(3), steps), torch.randn(1).double()) for steps in (1, 1, 1, 4, 3)]


@pytest.mark.parametrize("seed", [torch.manual_seed, relight.manual_seed])
@pytest.mark.parametrize("engine", [*ENGINES, "auto"])
def test_a_torch_caller_shares_its_stream_with_the_model(engine, seed):
    module, expected = load(ARCHIVE, engine), session(THEIRS, torch.manual_seed)
    for _ in range(2):
        torch.testing.assert_close(session(module, seed), expected)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_script_shares_it_too(engine):
    def noisy(x: torch.Tensor, steps: int) -> torch.Tensor:
        return x + torch.rand(3) * steps

    scripted = relight.script(noisy, engine=engine)
    expected = session(noisy, torch.manual_seed)
    torch.testing.assert_close(session(scripted, torch.manual_seed), expected)


@pytest.mark.parametrize("seed", [0, -3, (1 << 64) - 1, np.int64(7)])
@pytest.mark.parametrize("engine", ENGINES)
def test_a_call_with_arrays_has_a_stream_apart(engine, seed):
    module = load(ARCHIVE, engine)
    torch.manual_seed(seed)
    expected = [THEIRS(torch.ones(3), 2).numpy() for _ in range(3)]
    relight.manual_seed(seed)
    before = torch.get_rng_state()
    np.testing.assert_allclose([module(np.ones(3, "f"), 2) for _ in range(3)], expected, 1e-5)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_warmup_leaves_pytorchs_stream_alone():
    before = torch.get_rng_state()
    load(ARCHIVE).warmup(torch.ones(3), 2)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("engine", ENGINES)
def test_threads_never_draw_the_same_numbers(engine):
    module = load("def f(x):\n  return torch.rand_like(x)", engine)
    x = torch.ones(2000, dtype=torch.double)
    module(x)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        drawn = torch.cat([*pool.map(module, [x] * 40)])
    assert len(drawn.unique()) == len(drawn)


@pytest.mark.parametrize(("seed", "error"), [(1.5, TypeError), (1 << 64, ValueError)])
def test_refuses_what_is_no_seed(seed, error):
    with pytest.raises(error, match="seed"):
        relight.manual_seed(seed)


def test_a_trace_of_random_fills_draws_what_its_source_does():
    def fills(x, steps=None):
        return x.clone().random_(5), x.clone().random_(2, 9), x.long().random_(-3, to=4)

    traced = relight.trace(lambda x: fills(x), torch.ones(3), check_trace=False, engine="python")
    expected = session(fills, torch.manual_seed)
    torch.testing.assert_close(session(lambda x, _: traced(x), torch.manual_seed), expected)


def test_a_script_in_a_trace_makes_no_torch_caller_of_later_calls():
    @relight.script
    def doubled(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    relight.trace(lambda x: doubled(x) + 1, (torch.ones(3),))
    before = torch.get_rng_state()
    load(ARCHIVE, "python")(np.ones(3, np.float32), 1)
    assert torch.equal(torch.get_rng_state(), before)
