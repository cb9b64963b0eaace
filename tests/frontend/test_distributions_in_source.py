"""The commonest of `torch.distributions` in source. `tests/slow` has the others."""

import pytest
import torch
from support.against_eager import archive_of, check_answers, sample
from torch import nn
from torch.distributions import Categorical, Normal, kl_divergence

import relight


class Policy(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.prior = Normal(torch.zeros(4), 1.0)

    def forward(self, x):
        action = torch.distributions.Normal(self.layer(x), x.exp())
        choice, other = Categorical(logits=x), Categorical(x.abs())
        divergences = kl_divergence(action, self.prior), kl_divergence(choice, other)
        return action.log_prob(x), action.entropy(), choice.log_prob(x.argmax(1)), divergences


def test_densities_and_divergences():
    check_answers(Policy)


def test_draws_are_those_of_pytorch():
    def act(x):
        return Normal(x, 2.0).rsample(), Categorical(logits=x).sample((2,))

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
