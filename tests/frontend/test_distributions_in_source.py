"""`torch.distributions.Normal` in source. `tests/slow` has the other families."""

import pytest
import torch
from support.against_eager import archive_of, sample
from torch.distributions import Normal

import relight


def test_draws_are_those_of_pytorch():
    def act(x):
        policy = Normal(x, 2.0)
        return policy.log_prob(policy.rsample())

    scripted, draws = relight.script(act), []
    for function in (act, scripted, torch.jit.load(archive_of(scripted))):
        torch.manual_seed(0)
        draws.append(function(sample()))
    torch.testing.assert_close(draws[1:], draws[:1] * 2)


def test_parameters_and_values_are_validated():
    def density(scale, value, validates: bool):
        return Normal(0.0, scale, validate_args=validates).log_prob(value)

    scripted, one = relight.script(density), torch.ones(1)
    with pytest.raises(ValueError, match="`scale` of a `Normal`"):
        scripted(-one, one, True)
    with pytest.raises(ValueError, match="support"):
        scripted(one, one * torch.nan, True)
    assert scripted(-one, one, False).isnan()
